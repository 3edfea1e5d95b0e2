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
def bin_by_age(
    start: np.ndarray,
    end: np.ndarray,
    span: np.ndarray,
    state: np.ndarray,
    span_start: np.ndarray,
    weight: np.ndarray,
    shift: np.ndarray,
    speed: float,
    area: np.ndarray,
    outcomes: np.ndarray,
    outcome_state: np.ndarray,
    parent: np.ndarray,
    windows: np.ndarray,
    count: np.ndarray,
    duration: np.ndarray,
) -> None:
    """Add up outcomes and weighted ticks by state and by the age of a parent's latest event.

    `count` and `duration` have shape (states, windows + 1): column g holds the ages above window g - 1 and up to
    window g, and the last column all older ones.
    """
    n_windows, n_slots = len(windows), len(area) - 1
    upcoming = 0
    for index in range(len(outcomes)):
        while upcoming < len(parent) and parent[upcoming] < outcomes[index]:
            upcoming += 1
        low, high = n_windows, n_windows
        if upcoming > 0 and outcomes[index] - parent[upcoming - 1] <= windows[-1]:
            low = 0
            while low < high:
                middle = (low + high) >> 1
                if windows[middle] < outcomes[index] - parent[upcoming - 1]:
                    low = middle + 1
                else:
                    high = middle
        count[outcome_state[index], low] += 1.0

    upcoming, column, latest = 0, n_windows, 0
    per_slot, per_tick = 1.0 / n_slots, 1.0 / speed if speed > 0 else 0.0
    for segment in range(len(start)):
        now, stop, row, scale = start[segment], end[segment], state[segment], weight[span[segment]]
        origin, phase = span_start[span[segment]], shift[span[segment]]
        clock = _clock((now - origin) * speed + phase, per_slot, area) if speed > 0 else 0.0
        while now < stop:
            while upcoming < len(parent) and parent[upcoming] <= now:
                latest, column = parent[upcoming], 0
                upcoming += 1
            while column < n_windows and latest + windows[column] <= now:
                column += 1
            until = parent[upcoming] if upcoming < len(parent) and parent[upcoming] < stop else stop
            while True:
                inner = column < n_windows and latest + windows[column] < until
                edge = latest + windows[column] if inner else until
                if speed > 0:
                    before, clock = clock, _clock((edge - origin) * speed + phase, per_slot, area)
                    duration[row, column] += scale * per_tick * (clock - before)
                else:
                    duration[row, column] += scale * (edge - now)
                now = edge
                if not inner:
                    break
                column += 1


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
