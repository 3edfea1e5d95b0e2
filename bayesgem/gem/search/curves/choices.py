"""The curves that one label may have: their prior, the moves among them, and the evidence on each cause."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from bayesgem.gem.model.structure import KINDS, Structure, Term
from bayesgem.gem.search.candidate import Candidate, LabelData
from bayesgem.gem.search.curves.delays import Delays
from bayesgem.gem.search.curves.screen import Screened, screen
from bayesgem.gem.search.curves.shapes import first_shape, reshape
from bayesgem.gem.search.curves.sums import sums_by_cause
from bayesgem.gem.search.moves import Move

# The prior of an edge's kind of curve, and the prior odds of each further kind on the same edge.
_LOG_KIND = np.log([0.5, 0.4, 0.1])
_LOG_FURTHER = np.log(0.05)
# Between thorough scans, only the causes whose log odds were above this are scanned again.
_IN_REACH = -1.0
# A scan holds the rest of the fit fixed and so understates a gain, by about this much for a doubtful edge.
_BENEFIT_OF_DOUBT = 0.5


class CurveChoices:
    """The prior of one label's curves, and what the scans have found.

    Parameters
    ----------
    log_odds : mapping
        The prior log odds of each cause that is allowed.
    leaning : mapping
        For causes with a stated direction, the prior probability that they raise the rate.

    Attributes
    ----------
    evidence, first_evidence : dict
        The log Bayes factor of each cause when it was last, and first, scanned as no parent.
    best : dict
        The screen's row of each cause.
    spread : dict
        Per parent, the log of its evidence summed over all shapes over that of the shape that it entered with. A weak
        edge has many shapes that fit about alike.
    """

    def __init__(
        self,
        data: LabelData,
        delays: Delays,
        log_odds: Mapping[str, float],
        leaning: Mapping[str, float],
        spread: Mapping[str, float],
    ) -> None:
        self.data, self.delays, self.log_odds, self.leaning = data, delays, log_odds, leaning
        self.causes, self.spread = list(log_odds), dict(spread)
        self.evidence: dict[str, float] = {}
        self.first_evidence: dict[str, float] = {}
        self.ceiling: dict[str, float] = {}
        self.failed: set[tuple[str, str]] = set()
        self.best: dict[str, np.ndarray] = {}
        self._reach: dict[str, float] = {}
        self._rejected: dict[str, float] = {}
        self._curve_prior = cache(delays.log_prior)
        timeline = data.blocks.timeline
        self.index = timeline.index
        self._ticks = timeline.to_ticks(delays.grid)

    def reject(self, cause: str, log_odds: float) -> None:
        """Note that a fit gave an edge these posterior log odds, whatever a scan says."""
        self._rejected[cause] = self.evidence[cause] = log_odds - self.log_odds[cause]

    def limit(self, ceiling: Mapping[str, float]) -> list[str]:
        """Put a ceiling on the evidence for some causes. Returns those that this rules out."""
        self.ceiling |= ceiling
        return [cause for cause, most in ceiling.items() if cause in self.log_odds and most + self.log_odds[cause] < 0]

    def log_prior(self, structure: Structure) -> float:
        curves = structure.curves
        total = sum(_LOG_KIND[KINDS.index(kind)] + self._curve_prior(terms) for (kind, _), terms in curves.items())
        total += sum(self.log_odds[cause] + self.spread.get(cause, 0.0) for cause in structure.causes)
        return float(total + _LOG_FURTHER * (len(curves) - len(structure.causes)))

    def log_prior_of_part(self, structure: Structure, removal: Move) -> float:
        """What the log prior has from the terms that a move would take from a curve."""
        kind, cause = removal[:2]
        whole = self._curve_prior(structure.curves[kind, cause])
        if removal.values:
            return whole - self._curve_prior(tuple(removal.values))
        is_alone = sum(other == cause for _, other in structure.curves) == 1
        edge = self.log_odds[cause] + self.spread.get(cause, 0.0) if is_alone else _LOG_FURTHER
        return float(whole + _LOG_KIND[KINDS.index(kind)] + edge)

    def screen(self, candidate: Candidate, causes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the screen's rows, and the log Bayes factor of each kind of curve times its prior, (causes, kinds)."""
        index = np.array([self.index[cause] for cause in causes], np.int64)
        sums, mass = (
            sums_by_cause(candidate, index, self._ticks),
            self.delays.mass[[self.delays.index[cause] for cause in causes]],
        )
        rows, events = (
            np.zeros((len(index), len(KINDS), len(Screened))),
            max(float(len(candidate.layout.outcomes)), 1e-9),
        )
        screen(
            sums, mass, np.log(mass), self.data.typical_events[index], events, candidate.rate_measure.before[-1], rows
        )
        up = np.array([self.leaning.get(cause, 0.5) for cause in causes])[:, None]
        sides = rows[..., Screened.RAISING] + np.log(2 * up), rows[..., Screened.LOWERING] + np.log(2 - 2 * up)
        return rows, np.logaddexp(*sides) + _LOG_KIND

    def scan(self, candidate: Candidate, causes: Sequence[str]) -> list[tuple[str, np.ndarray, np.ndarray, float]]:
        """Screen for further curves. Returns `screen`'s results and the prior log odds of the promising causes."""
        structure, promising = candidate.structure, []
        rows, by_kind = self.screen(candidate, causes)
        for kind, cause in structure.curves:
            if cause in causes:
                by_kind[causes.index(cause), KINDS.index(kind)] = -np.inf
        totals, likeliest = np.logaddexp.reduce(by_kind, axis=1).tolist(), by_kind.argmax(axis=1).tolist()
        for at, (cause, total) in enumerate(zip(causes, totals, strict=True)):
            odds = _LOG_FURTHER if cause in structure.causes else self.log_odds[cause]
            if cause not in structure.causes:
                self.evidence[cause], self.best[cause] = (
                    min(total, self._rejected.get(cause, total)),
                    rows[at, likeliest[at]],
                )
                self.first_evidence.setdefault(cause, total)
                total = min(total, self.ceiling.get(cause, np.inf) - _BENEFIT_OF_DOUBT)
            self._reach[cause] = total + odds
            if total + odds + _BENEFIT_OF_DOUBT > 0:
                promising.append((cause, rows[at], by_kind[at], odds))
        return promising

    def moves(
        self, candidate: Candidate, skipped: Collection[tuple[str, str]], thorough: bool, most: int
    ) -> Iterator[Move]:
        """Reshape each curve, and add at `most` so many."""
        for key, terms in candidate.structure.curves.items():
            if key not in skipped:
                yield reshape(candidate, terms, self.delays)
        causes = [cause for cause in self.causes if thorough or self._reach.get(cause, 0.0) > _IN_REACH]
        promising = (
            sorted(self.scan(candidate, causes), key=lambda entry: -round(self._reach[entry[0]], 6)) if causes else []
        )
        for cause, row, by_kind, odds in promising:
            # What a fit has turned down is not tried again.
            untried = np.where([(kind, cause) in self.failed for kind in KINDS], -np.inf, by_kind)
            if most and untried.max() > by_kind.max() - 3 and (move := self.entry(candidate, cause, row, untried)):
                yield move._replace(gain=move.gain + odds + _BENEFIT_OF_DOUBT)
                most -= 1

    def entry(self, candidate: Candidate, cause: str, row: np.ndarray, by_kind: np.ndarray) -> Move | None:
        """The move that adds a cause's likeliest curve, with its gain before the prior odds of the edge."""
        usable = np.where(row[:, Screened.VALUE] > 0, by_kind, -np.inf)
        if usable[kind := int(usable.round(6).argmax())] == -np.inf:
            return None
        bounds = self.delays.grid[row[kind, [Screened.LOWER, Screened.UPPER]].astype(int)]
        term = Term(KINDS[kind], cause, *bounds.tolist())
        single = row[kind, Screened.GAIN] + self._curve_prior((term,))
        move = Move(term.kind, cause, single, True, {term: row[kind, Screened.VALUE]})
        if term.kind != "trigger":
            move = max(move, first_shape(candidate, term, self.delays), key=lambda move: round(move.gain, 6))
        spread = 0.0
        if cause not in candidate.structure.causes:
            spread = self.spread[cause] = float(np.logaddexp.reduce(by_kind) - single - _LOG_KIND[kind])
        return move._replace(gain=move.gain + _LOG_KIND[kind] + spread)
