"""The sums by delay that the screen needs, for many causes in one pass over their events in the order of time."""

from typing import NamedTuple

import numpy as np

from bayesgem.compiled import loop
from bayesgem.gem.model.layout import Onsets
from bayesgem.gem.model.measure import Measure, ticks_into
from bayesgem.gem.search.candidate import Candidate
from bayesgem.gem.states.kernels import count_below, first_at_least

# A piece that does not start at once covers at most so many bins.
WIDEST = 3


class Sums(NamedTuple):
    """Running sums up to each cut.

    Attributes
    ----------
    count, expected : shape (kinds, causes, cuts)
        The label's events and those expected. For a trigger, the sum of x over those events, as in `pairs_by_delay`,
        and the integral of the rate's multipliers.
    square : shape (WIDEST + 1, causes, cuts)
        The sum of x squared: for all delays up to the cut, and then for the last one, two and three bins.
    """

    count: np.ndarray  # type: ignore[assignment]
    expected: np.ndarray
    square: np.ndarray


def sums_by_cause(candidate: Candidate, causes: np.ndarray, cuts: np.ndarray) -> Sums:
    """`causes` are the labels' numbers, and `cuts` are ticks from 0 on."""
    history, size = candidate.data.history, len(causes) * len(cuts)
    row = np.full(len(history.timeline.labels), -1)
    row[causes] = np.arange(len(causes))
    onsets = history.merged._replace(cause=row[history.merged.cause])
    if len(causes) < len(row):
        chosen = np.flatnonzero(onsets.cause >= 0)
        onsets = Onsets(*(column.take(chosen) for column in onsets))
    flat, pointers = np.zeros((7 + WIDEST, size)), np.zeros((2, len(cuts)), np.int64)
    events = candidate.layout.outcomes, candidate.event_weights
    _observe(onsets, cuts, *events, pointers[0], np.zeros(len(causes), np.int64), np.zeros(size + WIDEST), flat)
    sums = flat.reshape(-1, len(causes), len(cuts))
    _expect(onsets, cuts, *candidate.measures, pointers[1], np.zeros((3, len(cuts))), sums[-3:])
    return Sums(sums[:3], sums[-3:], sums[3:-3])


@loop
def _observe(
    onsets: Onsets,
    cuts: np.ndarray,
    outcomes: np.ndarray,
    weight: np.ndarray,
    oldest: np.ndarray,
    sequel_until: np.ndarray,
    padded: np.ndarray,
    out: np.ndarray,
) -> None:
    """Keep count of each cause's events `within` each cut before the present outcome, as they enter and leave."""
    tick, cause, n_cuts, entered, within = onsets.tick, onsets.cause, len(cuts), 0, padded[WIDEST:]
    for event in range(len(outcomes)):
        now, scale = outcomes[event], weight[event]
        for edge in range(n_cuts):
            at, limit = oldest[edge], now - cuts[edge]
            while at < entered and tick[np.uint64(at)] < limit:
                within[np.uint64(cause[np.uint64(at)] * n_cuts + edge)] -= 1
                at += 1
            oldest[edge] = at
        while entered < len(tick) and tick[entered] < now:
            age, first = now - tick[entered], np.uint64(cause[entered] * n_cuts)
            for edge in range(n_cuts):
                within[first + np.uint64(edge)] += cuts[edge] >= age
                oldest[edge] += cuts[edge] < age
            sequel_until[cause[entered]], entered = onsets.sequel_until[entered], entered + 1
        for at in range(len(within)):
            out[0, at] += scale * within[at]
            out[1, at] += within[at] > 0
            out[3, at] += (scale * within[at]) ** 2
        for width in range(1, WIDEST + 1):
            earlier, square = padded[WIDEST - width :], out[3 + width]
            for at in range(len(within)):
                square[at] += (scale * (within[at] - earlier[at])) ** 2
        for source in range(len(sequel_until)):
            if sequel_until[source] >= now:
                for at in range(source * n_cuts, (source + 1) * n_cuts):
                    out[2, np.uint64(at)] += within[np.uint64(at)] > 0


@loop
def _expect(
    onsets: Onsets,
    cuts: np.ndarray,
    rate: Measure,
    factors: Measure,
    reached: np.ndarray,
    room: np.ndarray,
    out: np.ndarray,
) -> None:
    """All causes share the cuts, so each cut's segment is never far from where it was for the previous event."""
    ruler, tick, by_factors, by_rate, widths = rate.ruler, onsets.tick, room[0], room[1], room[2]
    start, end, last, first = ruler.start, ruler.end, len(ruler.end) - 1, 0
    for edge in range(len(cuts)):
        widths[edge] = cuts[edge]
    for index in range(len(tick)):
        zero, source = tick[index], onsets.cause[index]
        if index == 0 or zero != tick[index - 1]:
            first = min(first_at_least(end, zero + 1, first), last)
            into, low = ticks_into(ruler, first, zero), 1
            base, factor_base = (
                rate.before[first] + rate.height[first] * into,
                factors.before[first] + factors.height[first] * into,
            )
            if ruler.speed == 0 and start[first] <= zero < end[first]:
                low, height, factor_height = (
                    count_below(cuts, end[first] - zero + 1),
                    rate.height[first],
                    factors.height[first],
                )
                for edge in range(len(cuts)):
                    by_factors[edge], by_rate[edge] = factor_height * widths[edge], height * widths[edge]
            for edge in range(np.uint64(low), np.uint64(len(cuts))):
                segment = reached[edge] = min(first_at_least(end, zero + cuts[edge], max(reached[edge], first)), last)
                into, at = ticks_into(ruler, segment, zero + cuts[edge]), np.uint64(segment)
                by_factors[edge] = factors.before[at] + factors.height[at] * into - factor_base
                by_rate[edge] = rate.before[at] + rate.height[at] * into - base
        for edge in range(len(cuts)):
            out[0, source, edge] += by_factors[edge]
        for kind in range(1, 3):
            stop = onsets.factor_until[index] if kind == 1 else onsets.sequel_until[index]
            segment = min(first_at_least(end, stop, first), last)
            most = rate.before[segment] + rate.height[segment] * ticks_into(ruler, segment, stop) - base
            for edge in range(len(cuts)):
                out[kind, source, edge] += by_rate[edge] if by_rate[edge] < most else most
