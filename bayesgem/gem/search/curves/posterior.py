"""The probability of each edge under curves, from the evidence with and without it around the best structure."""

from collections.abc import Mapping
from functools import cache

import numpy as np
from scipy.special import expit

from bayesgem.gem.model.structure import Structure
from bayesgem.gem.search.candidate import Candidate
from bayesgem.gem.search.climb import doubts, log_posterior
from bayesgem.gem.search.curves.choices import CurveChoices
from bayesgem.gem.search.curves.effects import describe_edge, size_of
from bayesgem.gem.search.curves.screen import Screened
from bayesgem.gem.search.findings import Edge, Pair
from bayesgem.gem.search.moves import applied

# The log odds that an edge keeps at least if it is selected, and at most minus this if it is not.
_MARGIN = 0.01
# Beyond these log odds, a rough figure will do.
_SURE = 6.0
_RIVALS, _MOST_ALTERNATIVES, _NEGLIGIBLE, _WEIGHTY = 2, 3, 0.1, 0.02


def weigh_curves(candidate: Candidate, curves: CurveChoices, alone: Mapping[str, float]) -> dict[str, Pair]:
    """Weigh every cause, given the evidence for each as the only parent."""
    ceiling = curves.ceiling
    if unseen := [
        cause for cause in curves.causes if cause not in curves.best and cause not in candidate.structure.causes
    ]:
        curves.scan(candidate, unseen)
    structure, pairs, n_events = candidate.structure, {}, curves.data.blocks.timeline.sizes.tolist()
    gained: dict[str, float] = {}
    others = sorted(
        (cause for cause in curves.causes if cause not in structure.causes), key=lambda c: -round(alone[c], 6)
    )
    beside = cache(lambda rival: np.logaddexp.reduce(curves.screen(candidate, [rival])[1][0]))
    by_itself, doubtful = (
        np.array([alone[other] for other in others]),
        doubts(candidate, curves) if set(structure.causes) <= set(curves.causes) else {},
    )
    for cause in (cause for cause in structure.causes if cause in curves.log_odds):
        needed = curves.log_prior(structure.without(cause)) - curves.log_prior(structure) + _SURE
        rest = candidate.without(candidate.columns_of(cause), structure.without(cause), needed)
        odds = log_posterior(candidate, curves) - log_posterior(rest, curves)
        evidence = min(odds - curves.log_odds[cause], ceiling.get(cause, np.inf))
        against = -evidence - curves.log_odds[cause]
        # A label that says the same as a parent adds nothing to it, yet could take its place.
        if rivals := others[: min(int((by_itself > max(evidence - 5, alone[cause] / 2, 0)).sum()), _RIVALS)]:
            own_score, *scores = np.logaddexp.reduce(curves.screen(rest, [cause, *rivals])[1], axis=1)
            # What a rival has beside the parent, yet was not selected for, does not count.
            prior = np.array([curves.log_odds[rival] for rival in rivals])
            scores = scores + prior - np.maximum(np.array([beside(rival) for rival in rivals]) + prior, 0)
            relative = np.minimum(
                scores - max(own_score + curves.log_odds[cause], evidence + curves.log_odds[cause]), 0
            )
            against = np.logaddexp.reduce([against, *relative])
            for rival, share in zip(rivals, relative - np.logaddexp(0, against), strict=True):
                gained[rival] = np.logaddexp(gained.get(rival, -np.inf), share)
        pairs[cause] = Pair(max(-float(against), _MARGIN), evidence, *size_of(candidate, cause, doubtful))
    for cause in others:
        evidence = min(curves.evidence.get(cause, np.inf), ceiling.get(cause, np.inf))
        odds = evidence + curves.log_odds[cause]
        odds = np.logaddexp(odds, gained[cause]) if cause in gained else odds
        row, size = curves.best[cause].tolist(), max(n_events[curves.index[cause]], 1)
        added, error = row[Screened.ADDED] / size, row[Screened.ERROR] / size
        # An edge that no fit would take stays below one half, and keeps its place among those.
        pairs[cause] = Pair(float(odds if odds < -1 else -1 / (2 + odds)), evidence, added, error)
    return pairs


def describe_curves(candidate: Candidate, curves: CurveChoices, pairs: Mapping[str, Pair]) -> list[Edge]:
    """Return the selected edges, and give their pairs the posterior of the window and its doubt on the size."""
    edges = []
    for cause in candidate.structure.causes:
        pair = pairs[cause]
        edge, pair.windows, error = describe_edge(candidate, cause, curves.delays)
        pair.error = float(np.hypot(pair.error, error))
        edges.append(edge)
    return edges


def alternatives(
    candidate: Candidate, curves: CurveChoices, pairs: Mapping[str, Pair]
) -> list[tuple[float, Structure]]:
    """The structures that differ in one of the most doubtful edges."""
    structure, found = candidate.structure, []
    # A doubt matters if it concerns a fair share of the effect's events, or of the cause's.
    n_events, n_causes = max(len(candidate.layout.outcomes), 1), curves.data.blocks.timeline.sizes
    weighty = [
        c for c, pair in pairs.items() if abs(pair.size) * max(n_causes[curves.index[c]] / n_events, 0.2) > _WEIGHTY
    ]
    for cause in sorted(weighty, key=lambda cause: round(abs(pairs[cause].log_odds), 6))[:_MOST_ALTERNATIVES]:
        if expit(-abs(pairs[cause].log_odds)) < _NEGLIGIBLE:
            break
        if cause in structure.causes:
            found.append((np.exp(-pairs[cause].log_odds), structure.without(cause)))
            continue
        (row,), (by_kind,) = curves.screen(candidate, [cause])
        if (move := curves.entry(candidate, cause, row, by_kind)) and by_kind.max() + curves.log_odds[cause] > -4:
            found.append((np.exp(pairs[cause].log_odds), applied(structure, move)))
    total = 1 + sum(odds for odds, _ in found)
    return [(float(odds / total), other) for odds, other in found]
