"""The compiled loops that touch every event. Each merges sorted tick arrays in one pass.

A path is four arrays with one entry per segment ``(start, end]``: start, end, span and state. A clock describes a
periodic multiplier: a span's tick ``t`` lies ``(t - span_start) * speed + shift`` slots after the period's anchor, and
``area`` is the multiplier's running sum over one period's slots. A speed of 0 means no period.
"""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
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
) -> int:
    """Cut a path where a parent turns on or off, rename its states, and join equal neighbours.

    Fills the rows of `out`, of shape (4, segments + 2 * parent events), and returns the number of segments.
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
                size += 1
            out[1, size - 1] = now = until
    return size


@njit(cache=True, nogil=True)
def count_by_age(
    outcomes: np.ndarray, row: np.ndarray, parent: np.ndarray, windows: np.ndarray, out: np.ndarray
) -> None:
    """Count outcomes by row, and by the shortest window that holds the parent's latest event; see `accumulate`."""
    upcoming, offset = 0, out.shape[1] // 2
    for index in range(len(outcomes)):
        while upcoming < len(parent) and parent[upcoming] < outcomes[index]:
            upcoming += 1
        if upcoming > 0 and outcomes[index] - parent[upcoming - 1] <= windows[-1]:
            age, shorter = outcomes[index] - parent[upcoming - 1], 0
            for column in range(len(windows)):
                shorter += windows[column] < age
            out[shorter, offset + row[index]] += 1.0


@njit(cache=True, nogil=True)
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
    out: np.ndarray,
) -> None:
    """Add up weighted ticks as `count_by_age` counts outcomes."""
    n_segments, per_slot = len(start), 1.0 / (len(area) - 1)
    segment, offset = 0, out.shape[1] // 2
    for index in range(len(parent)):
        latest = parent[index]
        horizon = latest + windows[-1]
        if index + 1 < len(parent) and parent[index + 1] < horizon:
            horizon = parent[index + 1]
        # Galloping makes a rare parent cheap on a long path.
        stride = 1
        while segment < n_segments and end[segment] <= latest:
            if segment + stride < n_segments and end[segment + stride] <= latest:
                segment, stride = segment + stride + 1, 2 * stride
            elif stride > 1:
                stride = 1
            else:
                segment += 1
        column = 0
        while segment < n_segments and start[segment] < horizon:
            now, stop = max(start[segment], latest), min(end[segment], horizon)
            row, scale = offset + row_of_state[state[segment]], weight[span[segment]]
            while column < len(windows) - 1 and latest + windows[column] <= now:
                column += 1
            if speed > 0:
                origin, phase, scale = span_start[span[segment]], shift[span[segment]], scale / speed
                clock = _clock((now - origin) * speed + phase, per_slot, area)
                while latest + windows[column] < stop:
                    before, clock = clock, _clock((latest + windows[column] - origin) * speed + phase, per_slot, area)
                    out[column, row] += scale * (clock - before)
                    column += 1
                out[column, row] += scale * (_clock((stop - origin) * speed + phase, per_slot, area) - clock)
            else:
                while latest + windows[column] < stop:
                    out[column, row] += scale * (latest + windows[column] - now)
                    now = latest + windows[column]
                    column += 1
                out[column, row] += scale * (stop - now)
            if end[segment] > horizon:
                break
            segment += 1


@njit(cache=True, nogil=True)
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


@njit(cache=True, nogil=True)
def _clock(slots: float, per_slot: float, area: np.ndarray) -> float:
    """The area under the periodic multiplier up to a non-negative position."""
    n_slots = len(area) - 1
    whole = int(slots)
    cycles = int((whole + 0.5) * per_slot)
    slot = whole - cycles * n_slots
    return cycles * area[n_slots] + area[slot] + (slots - whole) * (area[slot + 1] - area[slot])


@njit(cache=True, nogil=True)
def add_slots_by_part(
    lower: np.ndarray,
    upper: np.ndarray,
    group: np.ndarray,
    weight: np.ndarray,
    slot_part: np.ndarray,
    slots_before: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each interval's weighted slots in each part of a period to its group's row of `out`, (groups, parts).

    ``slots_before[s, p]`` is the number of slots of part p before slot s.
    """
    n_slots = len(slot_part)
    for index in range(len(lower)):
        first, last, row, scale = int(lower[index]), int(upper[index]), group[index], weight[index]
        if first == last:
            out[row, slot_part[first % n_slots]] += scale * (upper[index] - lower[index])
            continue
        out[row, slot_part[first % n_slots]] += scale * (first + 1 - lower[index])
        out[row, slot_part[last % n_slots]] += scale * (upper[index] - last)
        cycles, begin, finish = last // n_slots - (first + 1) // n_slots, (first + 1) % n_slots, last % n_slots
        for part in range(out.shape[1]):
            between = cycles * slots_before[n_slots, part] + slots_before[finish, part] - slots_before[begin, part]
            out[row, part] += scale * between
