"""Propose a better shape for one curve, given the rest of the fit."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from bayesgem.compiled import inner, loop
from bayesgem.gem.arrays import running
from bayesgem.gem.model.structure import Term
from bayesgem.gem.search.candidate import Candidate
from bayesgem.gem.search.curves.delays import Delays
from bayesgem.gem.search.curves.screen import trigger_gain
from bayesgem.gem.search.moves import Move
from bayesgem.gem.search.partitions import CUT, best_pieces, log_gain, refined
from bayesgem.gem.search.scanning import expected_by_delay, observed_by_delay, pairs_by_delay

_MOST_OVERLAP = 0.9


def reshape(candidate: Candidate, terms: Sequence[Term], delays: Delays) -> Move:
    timeline, (kind, cause) = candidate.data.blocks.timeline, terms[0][:2]
    bounds = np.array([term[2:] for term in terms])
    grid = refined(delays.grid, bounds.ravel(), timeline.step(candidate.data.effect))
    held, values = np.searchsorted(grid, bounds), np.array([candidate.values[term] for term in terms])
    shape = _triggers if kind == "trigger" else _factors
    gain, pieces, values = shape(candidate, kind, cause, grid, delays.log_prior_of_end(cause, grid), held, values)
    return Move(kind, cause, gain, False, _terms(kind, cause, grid[pieces], values))


def first_shape(candidate: Candidate, term: Term, delays: Delays) -> Move:
    """Give a new factor, which starts as one piece, as many as it is worth."""
    (kind, cause), grid = term[:2], delays.grid
    ending, box = delays.log_prior_of_end(cause, grid), np.searchsorted(grid, term[2:])
    gain, pieces, values = _factors(candidate, kind, cause, grid, ending, np.zeros((0, 2), np.int64), np.zeros(0), box)
    return Move(kind, cause, gain, True, _terms(kind, cause, grid[pieces], values))


def _terms(kind: str, cause: str, bounds: np.ndarray, values: np.ndarray) -> dict[Hashable, float]:
    return {Term(kind, cause, *piece): value for piece, value in zip(bounds.tolist(), values.tolist(), strict=True)}


def _factors(
    candidate: Candidate,
    kind: str,
    cause: str,
    grid: np.ndarray,
    ending: np.ndarray,
    held: np.ndarray,
    values: np.ndarray,
    box: np.ndarray | None = None,
) -> tuple[float, np.ndarray, np.ndarray]:
    origins, ticks = candidate.data.history.origins(kind, cause), candidate.data.blocks.timeline.to_ticks(grid)
    count = observed_by_delay(*origins, ticks, candidate.layout.outcomes)
    expected = expected_by_delay(*origins, ticks, candidate.rate_measure)
    for (lower, upper), value in zip(held, values, strict=True):
        bins = slice(lower, upper)
        expected[bins] = expected[bins] / value
    count, expected, now = running(count), running(expected), 0.0
    if box is not None:
        n_events, total = len(candidate.layout.outcomes), candidate.rate_measure.before[-1]
        level = (n_events - np.ptp(count[box]) + 1) / (max(total - np.ptp(expected[box]), 0) + 1)
        expected, now = expected * level, -(n_events * np.log(level) + total * (1 - level))
    else:
        now = sum(log_gain(count[b] - count[a], expected[b] - expected[a], 0.0) for a, b in held.tolist())
        now += ending[held.max()] + CUT * (len(set(held.ravel().tolist()) - {0}) - 1)
    gain, pieces = best_pieces(count, expected, 0.0, ending)
    count, expected = (values[pieces[:, 1]] - values[pieces[:, 0]] for values in (count, expected))
    return gain - now, pieces, (count + 0.5) / (expected + 0.5 * np.minimum(expected / np.maximum(count, 1), 1))


def _triggers(
    candidate: Candidate,
    kind: str,
    cause: str,
    grid: np.ndarray,
    ending: np.ndarray,
    held: np.ndarray,
    values: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Move each bound of the cause's triggers to its best place, and add the best one more."""
    layout, (onset, _, until) = candidate.layout, candidate.data.history.origins(kind, cause)
    ticks, weight = candidate.data.blocks.timeline.to_ticks(grid), candidate.event_weights
    first, second = pairs_by_delay(onset, ticks, layout.outcomes, weight)
    exposure = running(expected_by_delay(onset, onset, until, ticks, candidate.factor_measure))
    sums, n_events = (first, second, exposure), max(len(weight), 1.0)
    shifted, end = held.copy(), int(held.max())
    gain = _shift(*sums, ending, end, values, shifted)
    lower, upper = held.T
    # The held triggers' covariances with each running sum and with each other, once the overall level is free.
    centred = second - np.outer(first, first) / n_events
    across = centred[upper] - centred[lower]
    among = across[:, upper] - across[:, lower]
    whitened = np.linalg.solve(np.linalg.cholesky(among + np.diag(1e-9 * np.diag(second)[upper] + values**-2)), across)
    typical = candidate.data.typical_events[layout.blocks.timeline.index[cause]]
    added, value, *piece = _best_addition(*sums, np.ascontiguousarray(whitened.T), ending, end, n_events, typical)
    if added > gain and not (held == piece).all(axis=1).any():
        return added, np.vstack([held, piece]), np.append(values, value)
    return gain, shifted, values


@inner
def shift_gain(
    first: np.ndarray, second: np.ndarray, exposure: np.ndarray, now: int, place: int, value: float
) -> float:
    """What the log-likelihood gains if a trigger's end moves; for its start, give minus its value."""
    low, high, change = min(place, now), max(place, now), value if place > now else -value
    gain, size = -change * (exposure[high] - exposure[low]), first[high] - first[low]
    square = second[high, high] - 2 * second[high, low] + second[low, low]
    if size > 0 and square > 0:
        gain += size**2 / square * math.log(max(1 + change * square / size, 1e-12))
    return gain


@loop
def _shift(
    first: np.ndarray,
    second: np.ndarray,
    exposure: np.ndarray,
    ending: np.ndarray,
    end: int,
    values: np.ndarray,
    pieces: np.ndarray,
) -> float:
    """Move each bound of the `pieces` to its best place, and return the gain."""
    total = 0.0
    for piece in range(len(pieces)):
        for side in range(2):
            now, best = pieces[piece, side], 0.1
            for place in range(pieces[piece, 0] + 1 if side else 0, len(first) if side else pieces[piece, 1]):
                gain = shift_gain(first, second, exposure, now, place, values[piece] * (1 if side else -1))
                gain += CUT * (int(place > 0) - int(now > 0)) + (ending[place] - ending[now] if now == end else 0)
                if gain > best:
                    best, pieces[piece, side] = gain + 1e-7, place
            total += best if pieces[piece, side] != now else 0.0
    return total


@loop
def _best_addition(
    first: np.ndarray,
    second: np.ndarray,
    exposure: np.ndarray,
    whitened: np.ndarray,
    ending: np.ndarray,
    end: int,
    n_events: float,
    typical: float,
) -> tuple[float, float, int, int]:
    """Return the gain, the value and the bounds of the best further trigger."""
    best = -np.inf, 0.0, 0, 0
    for upper in range(1, len(first)):
        for lower in range(upper):
            size, time = first[upper] - first[lower], exposure[upper] - exposure[lower]
            square = second[upper, upper] - 2 * second[upper, lower] + second[lower, lower]
            if size <= time or (size - time) ** 2 < 0.5 * (square - size**2 / n_events):
                continue
            explained = 0.0
            for held in range(whitened.shape[1]):
                explained += (whitened[upper, held] - whitened[lower, held]) ** 2
            overlap = min(explained / max(square - size**2 / n_events, 1e-300), _MOST_OVERLAP)
            gain, rate = trigger_gain(size, square, time, n_events, typical, overlap)
            gain += CUT * (1 + (lower > 0)) + (ending[upper] - ending[end] if upper > end else 0.0)
            if gain > best[0] + 1e-7:
                best = gain, rate, lower, upper
    return best
