"""Observed and expected events by delay, under a fitted rate: what a new curve or baseline would have to explain."""

import numpy as np

from bayesgem.compiled import loop
from bayesgem.gem.model.measure import Measure, ticks_into
from bayesgem.gem.states.kernels import count_below, first_at_least


def expected_by_delay(
    origin: np.ndarray, begin: np.ndarray, until: np.ndarray, cuts: np.ndarray, along: Measure
) -> np.ndarray:
    """Integrate between each two neighbouring cuts after every origin, from its `begin` and up to its `until`."""
    sums = np.zeros((3, len(cuts) + 1))
    _integrate(origin, begin, until, cuts, along, np.zeros(len(cuts), np.int64), sums)
    return sums[0, : len(cuts) - 1]


def observed_by_delay(
    origin: np.ndarray, begin: np.ndarray, until: np.ndarray, cuts: np.ndarray, outcomes: np.ndarray
) -> np.ndarray:
    """Count the outcomes likewise, for origins whose times do not overlap."""
    out = np.zeros(len(cuts) + 1)
    _count(origin, begin, until, cuts, outcomes, out)
    return out[1:-1]


def pairs_by_delay(
    onset: np.ndarray, cuts: np.ndarray, outcomes: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sum x and its outer product over the outcomes, where x is the weight times the earlier onsets by delay.

    Both results are running sums over the bins, from 0, so that any range of bins is a difference.
    """
    first, half = np.zeros(len(cuts)), np.zeros((len(cuts), len(cuts)))
    _pair(onset, cuts, outcomes, weight, np.zeros((2, len(cuts)), np.int64), np.empty(len(cuts)), first, half)
    return first.cumsum(), (half + half.T - np.diag(half.diagonal())).cumsum(axis=0).cumsum(axis=1)


@loop
def _integrate(
    origin: np.ndarray,
    begin: np.ndarray,
    until: np.ndarray,
    cuts: np.ndarray,
    along: Measure,
    reached: np.ndarray,
    sums: np.ndarray,
) -> None:
    """The rows of `sums` gather the integral up to each cut, up to all cuts from one on, and its slope below a cut."""
    ruler, height, before = along
    start, end, last, first = ruler.start, ruler.end, len(height) - 1, 0
    for index in range(len(origin)):
        zero, now, stop = origin[index], max(begin[index], origin[index] + cuts[0]), until[index]
        if now >= stop:
            continue
        segment = first = min(first_at_least(end, now + 1, first), last)
        base, flat = before[segment] + height[segment] * ticks_into(ruler, segment, now), now
        if ruler.speed == 0 and now == zero + cuts[0] and start[segment] <= now < end[segment]:
            flat = min(end[segment], stop - 1)
        low, high = count_below(cuts, flat - zero + 1), count_below(cuts, stop - zero)
        sums[2, low] += height[segment] * (flat > now)
        for edge in range(low, min(high + 1, len(cuts))):
            tick = min(zero + cuts[edge], stop)
            segment = reached[edge] = min(first_at_least(end, tick, max(segment, reached[edge])), last)
            sums[int(edge == high), edge] += before[segment] - base + height[segment] * ticks_into(ruler, segment, tick)
    slope = 0.0
    for edge in range(len(cuts) - 1, -1, -1):
        slope += sums[2, edge + 1]
        sums[0, edge] += slope * (cuts[edge] - cuts[0])
    for edge in range(len(cuts) - 1):
        sums[0, edge] = max(sums[0, edge + 1] - sums[0, edge] + sums[1, edge + 1], 0.0)


@loop
def _count(
    origin: np.ndarray, begin: np.ndarray, until: np.ndarray, cuts: np.ndarray, outcomes: np.ndarray, out: np.ndarray
) -> None:
    index = 0
    for event in range(len(outcomes)):
        index = first_at_least(until, outcomes[event], index)
        if index < len(origin) and outcomes[event] > begin[index]:
            out[count_below(cuts, outcomes[event] - origin[index])] += 1.0


@loop
def _pair(
    onset: np.ndarray,
    cuts: np.ndarray,
    outcomes: np.ndarray,
    weight: np.ndarray,
    room: np.ndarray,
    sizes: np.ndarray,
    first: np.ndarray,
    half: np.ndarray,
) -> None:
    oldest, bins, upcoming = room[0], room[1], 0
    for event in range(len(outcomes)):
        now = outcomes[event]
        upcoming = first_at_least(onset, now, upcoming)
        latest, n_used = upcoming - 1, 0
        while latest >= 0 and now - onset[latest] <= cuts[-1]:
            column = count_below(cuts, now - onset[latest])
            earliest = oldest[column] = first_at_least(onset, now - cuts[column], oldest[column])
            size = sizes[n_used] = (latest - earliest + 1) * weight[event]
            bins[n_used], latest, n_used = column, earliest - 1, n_used + 1
            first[column] += size
            for other in range(n_used):
                half[column, np.uint64(bins[other])] += size * sizes[other]
