"""The compiled loops that touch every event. Each merges sorted tick arrays in one pass.

A path is four arrays with one entry per segment ``(start, end]``: start, end, span and state. A clock describes a
periodic multiplier: a span's tick ``t`` lies ``(t - span_start) * speed + shift`` slots after the period's anchor, and
``area`` is the multiplier's running sum over one period's slots. ``run`` says for how many slots, from each one on, the
part stays the same. A speed of 0 means no period.
"""

import numpy as np

from bayesgem.compiled import inner, loop


@loop
def split_path(
    start: np.ndarray,
    end: np.ndarray,
    span: np.ndarray,
    state: np.ndarray,
    if_inactive: np.ndarray,
    if_active: np.ndarray,
    parent: np.ndarray,
    window: int,
    out: np.ndarray,
    visited: np.ndarray,
) -> int:
    """Cut a path where a parent turns on or off, rename its states, and join equal neighbours.

    Fills the rows of `out`, of shape (4, segments + 2 * parent events), marks the new states that are `visited`, and
    returns the number of segments.
    """
    size, upcoming = 0, 0
    for segment in range(len(start)):
        now, stop = start[segment], end[segment]
        while now < stop:
            while upcoming < len(parent) and parent[upcoming] <= now:
                upcoming += 1
            until = parent[upcoming] if upcoming < len(parent) and parent[upcoming] < stop else stop
            renamed = if_inactive[state[segment]]
            if upcoming > 0 and parent[upcoming - 1] + window > now:
                renamed = if_active[state[segment]]
                if parent[upcoming - 1] + window < until:
                    until = parent[upcoming - 1] + window
            if size == 0 or out[2, size - 1] != span[segment] or out[3, size - 1] != renamed:
                out[0, size], out[2, size], out[3, size] = now, span[segment], renamed
                size, visited[renamed] = size + 1, True
            out[1, size - 1] = now = until
    return size


@loop
def count_by_age(
    outcomes: np.ndarray, row: np.ndarray, parent: np.ndarray, windows: np.ndarray, out: np.ndarray
) -> None:
    """Count outcomes by row, and by the shortest window that holds the parent's latest event; see `accumulate`."""
    upcoming, offset = 0, out.shape[1] // 2
    for index in range(len(outcomes)):
        while upcoming < len(parent) and parent[upcoming] < outcomes[index]:
            upcoming += 1
        if upcoming > 0 and outcomes[index] - parent[upcoming - 1] <= windows[-1]:
            out[count_below(windows, outcomes[index] - parent[upcoming - 1]), offset + row[index]] += 1.0


@inner
def count_below(values: np.ndarray, target: int) -> int:
    """How many of a few values lie below a target. Without a branch to mispredict, this beats a binary search."""
    count = 0
    for at in range(len(values)):
        count += values[at] < target
    return count


@inner
def first_at_least(values: np.ndarray, target: int, index: int) -> int:
    """Search sorted values from an index on. Galloping is quick whether the answer is near or far."""
    stride = 8
    while index + stride <= len(values) and values[np.uint64(index + stride - 1)] < target:
        index, stride = index + stride, 4 * stride
    # Halving by arithmetic leaves no branch to mispredict. Unsigned indices spare the test for negative ones.
    if stride == 8 and index + 8 <= len(values):
        index += 4 * (values[np.uint64(index + 3)] < target)
        index += 2 * (values[np.uint64(index + 1)] < target)
        return index + (values[np.uint64(index)] < target)
    stride = min(stride, len(values) - index + 1)
    while stride > 1:
        index += (stride >> 1) * (values[np.uint64(index + (stride >> 1) - 1)] < target)
        stride -= stride >> 1
    return index


@loop
def locate(end: np.ndarray, ticks: np.ndarray, out: np.ndarray) -> None:
    """Find the first segment that ends at or after each tick, or else the last one. Sorted ticks are quickest."""
    segment = 0
    for index in range(len(ticks)):
        if index > 0 and ticks[index] < ticks[index - 1]:
            segment = 0
        if end[segment] < ticks[index]:
            segment = min(first_at_least(end, ticks[index], segment), len(end) - 1)
        out[index] = segment


@loop
def time_by_age(
    start: np.ndarray,
    end: np.ndarray,
    span: np.ndarray,
    state: np.ndarray,
    row_of_state: np.ndarray,
    span_start: np.ndarray,
    weight: np.ndarray,
    shift: np.ndarray,
    speed: float,
    area: np.ndarray,
    parent: np.ndarray,
    windows: np.ndarray,
    covering: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add up weighted ticks as `count_by_age` counts outcomes.

    Ages that cover whole steps between windows are marked at their two ends in the zeros of `covering`,
    (windows + 1, rows), and filled in last.
    """
    n_segments, per_slot = len(start), 1.0 / (len(area) - 1)
    segment, offset = 0, out.shape[1] // 2
    for index in range(len(parent)):
        latest = parent[index]
        horizon = latest + windows[-1]
        if index + 1 < len(parent) and parent[index + 1] < horizon:
            horizon = parent[index + 1]
        segment = first_at_least(end, latest + 1, segment)
        column, reached, clock = 0, -1, 0.0
        while segment < n_segments and start[segment] < horizon:
            young, old = max(start[segment] - latest, 0), min(end[segment], horizon) - latest
            row, of_span = row_of_state[state[segment]], span[segment]
            while windows[column] <= young:
                column += 1
            if speed > 0:
                slots, scale = (latest - span_start[of_span]) * speed + shift[of_span], weight[of_span] / speed
                if reached != of_span:
                    reached, clock = of_span, area_up_to(max(slots + young * speed, 0.0), per_slot, area)
                while windows[column] < old:
                    before, clock = clock, area_up_to(slots + windows[column] * speed, per_slot, area)
                    out[column, offset + row] += scale * (clock - before)
                    column += 1
                before, clock = clock, area_up_to(slots + old * speed, per_slot, area)
                out[column, offset + row] += scale * (clock - before)
            elif old <= windows[column]:
                out[column, offset + row] += weight[of_span] * (old - young)
            else:
                first, column = column, count_below(windows, old)
                out[first, offset + row] += weight[of_span] * (windows[first] - young)
                out[column, offset + row] += weight[of_span] * (old - windows[column - 1])
                covering[first + 1, row] += weight[of_span]
                covering[column, row] -= weight[of_span]
            if end[segment] > horizon:
                break
            segment += 1
    for row in range(offset):
        level, largest = 0.0, 0.0
        for column in range(1, len(windows)):
            level += covering[column, row]
            largest = max(largest, level)
            # What rounding leaves of marks that cancel must not pass for time.
            if level > 1e-12 * largest:
                out[column, offset + row] += level * (windows[column] - windows[column - 1])


@loop
def accumulate(total: np.ndarray, table: np.ndarray) -> None:
    """Turn amounts by age in the right half of `table`, (windows, 2 * rows), into amounts by window.

    Afterwards the right half is what each window holds, and the left half is the rest of `total`, (rows,).
    """
    n_rows = len(total)
    for column in range(len(table)):
        for row in range(n_rows):
            if column > 0:
                table[column, n_rows + row] += table[column - 1, n_rows + row]
            table[column, row] = max(total[row] - table[column, n_rows + row], 0.0)


@inner
def _slot(slots: float, per_slot: float, n_slots: int) -> int:
    """The slot of a non-negative position, without a slow integer division."""
    return int(slots) - int((int(slots) + 0.5) * per_slot) * n_slots


@inner
def area_up_to(slots: float, per_slot: float, area: np.ndarray) -> float:
    """The area under the periodic multiplier up to a non-negative position."""
    slot = _slot(slots, per_slot, len(area) - 1)
    lower, upper = area[np.uint64(slot)], area[np.uint64(slot + 1)]
    return (int(slots) - slot) * per_slot * area[-1] + lower + (slots - int(slots)) * (upper - lower)


@loop
def weigh_by_period(
    start: np.ndarray,
    end: np.ndarray,
    span: np.ndarray,
    span_start: np.ndarray,
    shift: np.ndarray,
    speed: float,
    area: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the rows of `out` with each segment's weighted ticks, its place in the period, and the area up to that."""
    per_slot = 1.0 / (len(area) - 1)
    for index in range(len(start)):
        first = (start[index] - span_start[span[index]]) * speed + shift[span[index]]
        slot, ticks = _slot(first, per_slot, len(area) - 1), end[index] - start[index]
        lower, level = slot + (first - int(first)), area[slot + 1] - area[slot]
        below, upper = area[slot] + (lower - slot) * level, lower + ticks * speed
        across = (area_up_to(upper, per_slot, area) - below) / speed
        out[0, index], out[1, index], out[2, index] = ticks * level if upper <= slot + 1 else across, lower, below


@loop
def add_slots_by_part(
    start: np.ndarray,
    end: np.ndarray,
    span: np.ndarray,
    group: np.ndarray,
    weight: np.ndarray,
    span_start: np.ndarray,
    shift: np.ndarray,
    speed: float,
    slot_part: np.ndarray,
    run: np.ndarray,
    slots_before: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each segment's weighted slots in each part of a period to its group's row of `out`, (groups, parts).

    ``slots_before[s, p]`` is the number of slots of part p before slot s.
    """
    n_slots, per_slot = len(slot_part), 1.0 / len(slot_part)
    for index in range(len(start)):
        row, scale = group[index], weight[index]
        lower = (start[index] - span_start[span[index]]) * speed + shift[span[index]]
        length, first = (end[index] - start[index]) * speed, _slot(lower, per_slot, n_slots)
        if lower + length <= int(lower) + run[first]:
            out[row, slot_part[first]] += scale * length
            continue
        upper = lower + length
        last = _slot(upper, per_slot, n_slots)
        cycles = round(((int(upper) - last) - (int(lower) - first)) * per_slot)
        for part in range(out.shape[1]):
            between = cycles * slots_before[n_slots, part] + slots_before[last, part] - slots_before[first + 1, part]
            out[row, part] += scale * between
        out[row, slot_part[first]] += scale * (int(lower) + 1 - lower)
        out[row, slot_part[last]] += scale * (upper - int(upper))
