"""Observed and expected events by delay, under a fitted rate: what a new curve or baseline would have to explain."""

from typing import NamedTuple

import numpy as np

from bayesgem.compiled import kernel
from bayesgem.gem.states.cycle import Clock
from bayesgem.gem.states.kernels import area_up_to, slots_between
from bayesgem.gem.states.paths import Path


class Measure(NamedTuple):
    """A step function along a path, times the period's multipliers, set up to be integrated.

    Attributes
    ----------
    start, end, height : shape (segments,)
        The height is per tick.
    before : shape (segments + 1,)
        The integral up to each segment.
    slot, area, speed
        Where in the period each segment starts, and the rest of the clock of `states.kernels`.
    """

    start: np.ndarray
    end: np.ndarray
    height: np.ndarray
    before: np.ndarray
    slot: np.ndarray
    area: np.ndarray
    speed: float


def measure(path: Path, height: np.ndarray, clock: Clock | None, parts: np.ndarray | None) -> Measure:
    ticks, slot, area, speed = (path.end - path.start).astype(float), height, np.zeros(2), 0.0
    if clock is not None and parts is not None:
        slot, area, speed = clock.slots(path.start, path.span) % clock.cycle.n_slots, clock.area(parts), clock.speed
        ticks = slots_between(slot, ticks * speed, area) / speed
    return Measure(path.start, path.end, height, _running_product(height, ticks), slot, area, speed)


@kernel
def _running_product(height: np.ndarray, width: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(height) + 1)
    for at in range(len(height)):
        sums[at + 1] = sums[at] + height[at] * width[at]
    return sums


def integral(along: Measure, ticks: np.ndarray) -> np.ndarray:
    """The integral up to each tick."""
    if not len(along.end):
        return np.zeros(np.shape(ticks))
    segment = np.minimum(np.searchsorted(along.end, ticks), len(along.end) - 1)
    inside = np.maximum(np.minimum(ticks, along.end[segment]) - along.start[segment], 0).astype(float)
    if along.speed:
        inside = (
            slots_between(along.slot[segment].ravel(), inside.ravel() * along.speed, along.area).reshape(inside.shape)
            / along.speed
        )
    return along.before[segment] + along.height[segment] * inside


@kernel
def first_at_least(values: np.ndarray, target: int, index: int) -> int:
    """Search sorted values from an index on. Galloping is quick whether the answer is near or far."""
    stride = 1
    while index < len(values) and values[index] < target:
        if index + stride < len(values) and values[index + stride] < target:
            index, stride = index + stride + 1, 2 * stride
        elif stride > 1:
            stride //= 4
        else:
            index += 1
        stride = max(stride, 1)
    return index


@kernel
def _bin_of(cuts: np.ndarray, delay: int) -> int:
    """How many cuts lie below a delay. Without a branch to mispredict, this beats a binary search."""
    count = 0
    for at in range(len(cuts)):
        count += cuts[at] < delay
    return count


@kernel
def expected_by_delay(
    origin: np.ndarray, begin: np.ndarray, until: np.ndarray, cuts: np.ndarray, along: Measure
) -> np.ndarray:
    """Integrate between each two neighbouring cuts after every origin, from its `begin` and up to its `until`."""
    start, end, height, before, slot, area, speed = along
    n_bins, per_slot = len(cuts) - 1, 1.0 / (len(area) - 1)
    out, covering, reached = np.zeros(n_bins), np.zeros(n_bins + 1), np.zeros(n_bins + 1, np.int64)
    first = 0
    for index in range(len(origin)):
        zero, now, stop = origin[index], max(begin[index], origin[index] + cuts[0]), until[index]
        segment = first = first_at_least(end, now + 1, first)
        if segment == len(end):
            break
        if start[segment] >= stop or now >= stop:
            continue
        column = _bin_of(cuts, now - zero + 1) - 1
        if column == 0 and now == zero + cuts[0]:
            # Short delays all lie in one segment. They are marked at their end, and filled in last.
            level, flat = (0.0, start[segment]) if start[segment] > now else (height[segment], end[segment])
            if speed > 0 and level > 0:
                position = slot[segment] + (now - start[segment]) * speed
                own = int(position) % (len(area) - 1)
                level, flat = level * (area[own + 1] - area[own]), min(flat, now + int((1 - position % 1.0) / speed))
            column = max(_bin_of(cuts, min(flat, stop) - zero) - 1, 0)
            covering[column] += level
            now = zero + cuts[column]
        whole = partial = 0.0
        for edge in range(column, n_bins + 1):
            if edge > column:
                now = min(zero + cuts[edge], stop)
            segment = first_at_least(end, now, max(segment, reached[edge]))
            reached[edge] = min(segment, len(end) - 1) if edge > column else reached[edge]
            inside = 0.0
            if segment < len(end) and now > start[segment]:
                inside = float(now - start[segment])
                if speed > 0:
                    lower = area_up_to(slot[segment], per_slot, area)
                    inside = (area_up_to(slot[segment] + inside * speed, per_slot, area) - lower) / speed
                inside *= height[segment]
            if edge > column:
                out[edge - 1] += (before[segment] - whole) + (inside - partial)
            whole, partial = before[segment], inside
            if now == stop:
                break
    level = 0.0
    for column in range(n_bins - 1, -1, -1):
        level += covering[column + 1]
        out[column] = max(out[column] + level * (cuts[column + 1] - cuts[column]), 0.0)
    return out


@kernel
def observed_by_delay(
    origin: np.ndarray, begin: np.ndarray, until: np.ndarray, cuts: np.ndarray, outcomes: np.ndarray
) -> np.ndarray:
    """Count the outcomes likewise, for origins whose times do not overlap."""
    out, event = np.zeros(len(cuts) + 1), 0
    for index in range(len(origin)):
        event = first_at_least(outcomes, begin[index] + 1, event)
        while event < len(outcomes) and outcomes[event] <= until[index]:
            out[_bin_of(cuts, outcomes[event] - origin[index])] += 1.0
            event += 1
    return out[1:-1]


@kernel
def pairs_by_delay(
    onset: np.ndarray, until: np.ndarray, cuts: np.ndarray, outcomes: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sum x and its outer product over the outcomes, where x is the weight times the earlier onsets by delay.

    Both results are running sums over the bins, from 0, so that any range of bins is a difference.
    """
    n_bins = len(cuts) - 1
    first, second = np.zeros(n_bins + 1), np.zeros((n_bins + 1, n_bins + 1))
    oldest, bins, sizes = np.zeros(n_bins + 1, np.int64), np.empty(n_bins, np.int64), np.empty(n_bins)
    upcoming = 0
    for event in range(len(outcomes)):
        now = outcomes[event]
        upcoming = first_at_least(onset, now, upcoming)
        latest, n_used = upcoming - 1, 0
        while latest >= 0 and until[latest] >= now and now - onset[latest] <= cuts[-1]:
            column = _bin_of(cuts, now - onset[latest]) if n_used == 0 else bins[n_used - 1] + 1
            while cuts[column] < now - onset[latest]:
                column += 1
            earliest = latest
            if latest > 0 and now - onset[latest - 1] <= cuts[column]:
                earliest = oldest[column] = first_at_least(onset, now - cuts[column], oldest[column])
            size = sizes[n_used] = (latest - earliest + 1) * weight[event]
            bins[n_used], latest = column, earliest - 1
            first[column] += size
            for other in range(n_used + 1):
                second[column, bins[other]] += size * sizes[other]
            n_used += 1
    for row in range(1, n_bins + 1):
        first[row] += first[row - 1]
        running = 0.0
        for column in range(1, n_bins + 1):
            # The upper triangle is still empty, and is read from the lower one before that is overwritten.
            running += second[row, column] if column <= row else second[column, row]
            sizes[column - 1] = running
        for column in range(1, n_bins + 1):
            second[row, column] = second[row - 1, column] + sizes[column - 1]
    return first, second
