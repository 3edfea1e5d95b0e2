"""A fitted cause's effect in the terms that users see: its size, its window, and the rate ratio within that."""

from collections.abc import Mapping

import numpy as np

from bayesgem.gem.arrays import running
from bayesgem.gem.model.design import evaluate, loads
from bayesgem.gem.model.label_model import INTERVAL, Z
from bayesgem.gem.model.structure import Term
from bayesgem.gem.search.candidate import Candidate
from bayesgem.gem.search.curves.delays import Delays
from bayesgem.gem.search.curves.shapes import shift_gain
from bayesgem.gem.search.findings import Edge, Interval
from bayesgem.gem.search.partitions import log_gain
from bayesgem.gem.search.scanning import expected_by_delay, observed_by_delay, pairs_by_delay

# The share of an effect that its window holds at least.
_MOST = 0.9
# The octaves around a window at which its posterior is evaluated: densely near it, and ever more thinly.
_AROUND = 3 * np.linspace(-1, 1, 25) ** 3


def closing_term(candidate: Candidate, cause: str) -> Term:
    """The term at whose end most of a cause's effect has happened, in the direction that has the most evidence."""
    if not (terms := _acting(candidate, cause)):
        silence = min(term.lower for term in candidate.structure.terms if term.cause == cause)
        return Term("factor", cause, 0.0, silence)
    longest, columns = candidate.data.blocks.timeline.span, [candidate.columns[term] for term in terms]
    lower, upper = np.array([term[2:] for term in terms]).T
    upper = np.where(np.isinf(upper), lower + longest, upper)
    extra, load = candidate.extra_events[columns], candidate.point.derivatives[1][columns]
    distance = np.where([term.kind == "trigger" for term in terms], 1, np.log(candidate.point.values[columns]))
    wald = np.sign(extra) * distance**2 / np.diag(candidate.mode.covariance)[columns]
    sizes = np.maximum(extra * (1 if wald.sum() >= 0 else -1), 0) + 1e-12 * load
    reached = np.clip((upper[:, None] - lower) / (upper - lower), 0, 1) @ sizes
    return terms[int(np.where(reached >= _MOST * sizes.sum() * (1 - 1e-9), upper, np.inf).argmin())]


def _acting(candidate: Candidate, cause: str) -> list[Term]:
    """A cause's terms, but for the factors at ages that few of its events reach: those describe its absence."""
    history, timeline = candidate.data.history, candidate.data.blocks.timeline

    def is_reached(term: Term) -> bool:
        onsets, _, until = history.origins("factor", cause)
        return bool((until - onsets > timeline.to_ticks(term.lower)).mean() >= 1 - _MOST)

    terms = (term for term in candidate.structure.terms if term.cause == cause)
    return [term for term in terms if term.kind == "trigger" or term.lower == 0 or is_reached(term)]


def _is_rebound(candidate: Candidate, term: Term, last: Term) -> bool:
    """Whether a term acts against the one that closes the window, and mostly after that."""
    extra, closing = candidate.extra_events[[candidate.columns[term], candidate.columns.get(last, 0)]]
    return bool(extra * closing < 0 and term.lower + term.upper > 2 * last.upper)


def _with_end(candidate: Candidate, term: Term, delays: Delays) -> Term:
    """End a lasting term where most of its events have happened."""
    if np.isfinite(term.upper):
        return term
    timeline, grid = candidate.data.blocks.timeline, delays.grid
    cuts = np.concatenate([[term.lower], grid[(grid > term.lower) & (grid < timeline.span)], [timeline.span]])
    origins = candidate.data.history.origins(*term[:2])
    along = candidate.factor_measure if term.kind == "trigger" else candidate.rate_measure
    reached = expected_by_delay(*origins, timeline.to_ticks(cuts), along).cumsum()
    return term._replace(upper=float(cuts[1 + np.searchsorted(reached, _MOST * reached[-1])]))


def _inside(candidate: Candidate, term: Term) -> tuple[float, float, float]:
    """The events expected in a cause's window, those without its terms, and the factor that its absence brings."""
    cause, rest = term.cause, candidate.held_without(candidate.columns_of(term.cause))
    origins, cuts = (
        candidate.data.history.origins("factor", cause),
        candidate.data.blocks.timeline.to_ticks([0, term.upper]),
    )
    inside, without = (
        max(expected_by_delay(*origins, cuts, values.rate_measure)[0], 1e-9) for values in (candidate, rest)
    )
    if len(_acting(candidate, cause)) == len(candidate.columns_of(cause)):
        return inside, without, 1.0
    outside = max(candidate.rate_measure.before[-1] - inside, 0), max(rest.rate_measure.before[-1] - without, 0)
    return inside, without, (outside[0] + 0.5) / (outside[1] + 0.5)


def size_of(candidate: Candidate, cause: str, doubts: Mapping[int, float]) -> tuple[float, float]:
    """The events that the cause adds per event of its own, and their standard error by the delta method.

    `doubts` has, by column, the probability that a trigger is not there at all.
    """
    point, design = candidate.point, candidate.point.likelihood.design
    acting, last = [candidate.columns[term] for term in _acting(candidate, cause)], closing_term(candidate, cause)
    columns = [candidate.columns[term] for term in _acting(candidate, cause) if not _is_rebound(candidate, term, last)]
    expected, products, _ = evaluate(design, candidate.nulled(columns))
    load, rest = loads(design, products, point.smoothed.mean), expected @ point.smoothed.mean
    total, load[columns] = point.expected @ point.smoothed.mean, 0
    # The share that would be left is free of the level, which the streams' multipliers make uncertain.
    gradient = load - rest / total * point.derivatives[1]
    added, variance = total - rest, gradient @ candidate.mode.covariance @ gradient + (total - rest) ** 2 / (total + 1)
    for at in doubts.keys() & set(columns):
        variance += doubts[at] * (gradient @ candidate.mode.covariance[at] / candidate.mode.covariance[at, at]) ** 2
    if silent := [at for at in candidate.columns_of(cause) if at not in acting]:
        _, without, absent = _inside(candidate, last)
        added += without * (1 - absent)
        variance += (without * absent) ** 2 * np.diag(candidate.mode.covariance)[silent].min()
    n_causes = max(len(candidate.data.history.origins("trigger", cause)[0]), 1)
    return float(added) / n_causes, float(np.sqrt(variance)) / n_causes


def describe_edge(candidate: Candidate, cause: str, delays: Delays) -> tuple[Edge, np.ndarray, float]:
    """Return the edge, the posterior of its window as in `Pair`, and the standard error that this gives its size."""
    timeline, columns, term = (
        candidate.data.blocks.timeline,
        candidate.columns_of(cause),
        closing_term(candidate, cause),
    )
    ended = _with_end(candidate, term, delays)
    window, (inside, without, absent) = min(ended.upper, timeline.span), _inside(candidate, ended)
    outside = candidate.rate_measure.before[-1] - inside
    # Poisson errors, widened by as much as the other parameters widen those of the cause's own.
    widened = np.maximum(np.diag(candidate.mode.covariance) * np.diag(candidate.point.derivatives[2]), 1)
    inflation = np.average(widened[columns], weights=np.abs(candidate.extra_events[columns]) + 1e-9)
    error = min(np.sqrt(min(inflation, 10) / max(inside, 1) + 1 / max(outside, min(without, inside), 1)), 3)
    ratio = Interval(*(inside / without / absent * np.exp(Z * error * np.array([0, -1, 1]))))

    windows, doubt = np.array([[window], [1.0]]), 0.0
    if np.isfinite(term.upper) and term in candidate.columns:
        windows = _window_posterior(candidate, term, delays)
        if term.kind == "trigger":
            # A trigger's events are in proportion to its width.
            log_error = np.sqrt(windows[1] @ np.log((windows[0] - term.lower) / (term.upper - term.lower)) ** 2)
            doubt = log_error * candidate.extra_events[candidate.columns[term]] / timeline.sizes[timeline.index[cause]]
    first, last = np.searchsorted(windows[1].cumsum(), INTERVAL).clip(max=windows.shape[1] - 1)
    bounds = min(windows[0, first], window), max(windows[0, last], window)
    return Edge(cause, Interval(window, *bounds), ratio), windows, float(doubt)


def _window_posterior(candidate: Candidate, term: Term, delays: Delays) -> np.ndarray:
    """Let one term's end move. A factor's value is integrated out, and a trigger keeps its own."""
    data, timeline, outcomes = candidate.data, candidate.data.blocks.timeline, candidate.layout.outcomes
    width, step = (term.upper - term.lower) * 2**_AROUND, timeline.step(data.effect)
    ends = term.lower + (width if step is None else np.unique(np.maximum(np.rint(width / step), 1)) * step)
    ends = ends[ends <= max(delays.grid[-1], term.upper) * (1 + 1e-9)]
    origins, cuts = data.history.origins(*term[:2]), timeline.to_ticks(np.append(term.lower, ends))
    value, now = candidate.values[term], int(np.abs(ends - term.upper).argmin()) + 1
    if term.kind == "trigger":
        cuts = np.append(0, cuts)
        sums = pairs_by_delay(origins[0], cuts, outcomes, candidate.event_weights)
        exposure = running(expected_by_delay(*origins, cuts, candidate.factor_measure))
        gains = [shift_gain(*sums, exposure, now + 1, place, value) for place in range(2, len(cuts))]
    else:
        expected = expected_by_delay(*origins, cuts, candidate.rate_measure) / np.where(
            np.arange(len(ends)) < now, value, 1
        )
        sums = observed_by_delay(*origins, cuts, outcomes).cumsum(), expected.cumsum()
        gains = [log_gain(*totals, 0.0) for totals in zip(*sums, strict=True)]
    widths = np.gradient(np.log(ends)) if len(ends) > 1 else 1.0
    log_weight = np.array(gains) + delays.log_prior_of_end(term.cause, ends) + np.log(widths)
    weight = np.exp(log_weight - log_weight.max())
    return np.array([ends, weight / weight.sum()])
