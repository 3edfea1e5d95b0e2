"""The best way to join neighbouring bins into pieces, by dynamic programming, and the grids that it works on."""

import math

import numpy as np

from bayesgem.compiled import loop
from bayesgem.gem.model.priors import MEANS, WEIGHTS

# The log prior odds of one more cut at a given place.
CUT = -2.5
# A start whose best case lies so many nats below a cut here is dropped, as in Killick's PELT (2012).
_HOPELESS = 10.0
_FACTORIALS = np.array([math.factorial(n) for n in range(20)], float)
_ZOOM = np.array([1 / 3, 1 / 10, 1 / 40])


def refined(grid: np.ndarray, cuts: np.ndarray, step: float | None) -> np.ndarray:
    """Add the `cuts` to a grid, and points on both sides of each at several fractions of the pieces beside it."""
    cuts = np.unique(cuts[(cuts > grid[0]) & (cuts < grid[-1])])
    gaps = np.diff([grid[0], *cuts, grid[-1]])
    offsets = np.minimum(gaps[:-1], gaps[1:])[:, None] * np.append(_ZOOM, -_ZOOM)
    if step is not None:
        offsets = np.sign(offsets) * np.ceil(np.abs(offsets) / step - 1e-6) * step
    points = np.append(grid[1:-1], (cuts[:, None] + offsets).ravel())
    points = np.unique(np.concatenate([grid[[0, -1]], cuts, points[(points > grid[0]) & (points < grid[-1])]]))
    # Points that differ by rounding alone give way to the cuts.
    is_twin = np.diff(points) < 1e-9 * np.abs(points[:-1])
    is_cut = np.isin(points, cuts)
    return points[is_cut | ~(np.append(False, is_twin) | np.append(is_twin & is_cut[1:], False))]


@loop
def log_gain(count: float, expected: float, concentration: float) -> float:
    """The log Bayes factor of a multiplier against 1, under Gamma(a, a), or with an a of 0 the default prior."""
    if concentration > 0:
        a = concentration
        rising = math.lgamma(a + count) - math.lgamma(a) - count * math.log(a)
        return rising - (a + count) * math.log1p(expected / a) + expected
    top, mass = -np.inf, 0.0
    if count < len(_FACTORIALS) and count == int(count):
        # Whole powers are far quicker than logarithms, and for such counts they cannot overflow.
        for part in range(len(MEANS)):
            mass += WEIGHTS[part] / MEANS[part] * (1 / (1 / MEANS[part] + expected)) ** (int(count) + 1)
        return math.log(mass * _FACTORIALS[int(count)]) + expected
    for part in range(len(MEANS)):
        term = -(count + 1) * math.log(1 / MEANS[part] + expected)
        if term > top:
            top, mass = term, mass * math.exp(top - term)
        mass += WEIGHTS[part] / MEANS[part] * math.exp(term - top)
    return math.lgamma(count + 1) + top + math.log(mass) + expected


def best_pieces(
    count: np.ndarray, expected: np.ndarray, concentration: float, ending: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the highest sum of the pieces' gains and their cuts' prior, and the pieces' bounds, (pieces, 2).

    `count` and `expected` are running sums from 0, and `ending` is the log prior of the last piece's end. Under the
    default prior there may be gaps, in which the multiplier is 1.
    """
    scores, links = np.zeros((2, len(count))), np.zeros((3, len(count)), np.int64)
    _partition(count, expected, concentration, scores, links)
    totals, (start_of, end_before) = scores[0] + ending, links[:2].tolist()
    upper, pieces = int(totals.argmax()), []
    while upper > 0:
        pieces.append((start_of[upper], upper))
        upper = end_before[start_of[upper]]
    return float(totals.max()), np.array(pieces[::-1], np.int64).reshape(-1, 2)


@loop
def _partition(
    count: np.ndarray, expected: np.ndarray, concentration: float, scores: np.ndarray, links: np.ndarray
) -> None:
    """Find the best score of pieces that end at each point, and of those after which another starts there."""
    ends, starts, start_of, end_before, alive = scores[0], scores[1], links[0], links[1], links[2]
    ends[0], best_end, n_alive = -np.inf, 0, 1
    for upper in range(1, len(count)):
        # The last point's best start is nearly always close to the best again, and so rules out most others.
        lower, ends[upper], n_kept = start_of[upper - 1], -np.inf, 0
        n, e = count[upper] - count[lower], expected[upper] - expected[lower]
        known = starts[lower] + log_gain(n, e, concentration) - 1e-6 if e > 0 else -np.inf
        for at in range(n_alive):
            lower = alive[n_kept] = alive[at]
            n, e = count[upper] - count[lower], expected[upper] - expected[lower]
            # No prior can beat the likelihood's maximum, which is far quicker to find.
            bound = starts[lower] + e - n + (n * math.log(n / e) if n > 0 else 0.0)
            if e > 0 and bound > known:
                value = starts[lower] + log_gain(n, e, concentration)
                if value > ends[upper] + 1e-7:
                    ends[upper], start_of[upper], known = value, lower, max(known, value)
            n_kept += bound > known + CUT - _HOPELESS
        starts[upper], end_before[upper], alive[n_kept], n_alive = ends[upper] + CUT, upper, upper, n_kept + 1
        after_gap = CUT + (ends[best_end] + CUT if best_end else 0.0)
        if concentration == 0 and after_gap > starts[upper] + 1e-7:
            starts[upper], end_before[upper] = after_gap, best_end
        if ends[upper] + CUT > (ends[best_end] + CUT if best_end else 0.0) + 1e-7:
            best_end = upper
