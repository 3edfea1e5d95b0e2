"""The compiled inner loop of the event simulator.

Between two changes of any label's state all intensities are constant, so the wait for the next event is exponential
and nothing is approximated. The loop knows a state only by a hash of the recent events behind it. When it meets a new
one it returns to Python, which asks the summary for the state and its rates, and then resumes: that is how summaries
written in Python, and labels with more states than could be listed, run at compiled speed.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

# Why `advance` returned. A value from 0 up is a label whose state is new.
DONE, PAUSED = -1, -2

# Positions in `Progress.cursor`: the run, its current piece (-1 before it starts), three places in the buffer,
# and the steps taken.
RUN, PIECE, FIRST, VISIBLE, SIZE, STEPS = range(6)

CACHE_BITS = 12
# Returning now and then lets Python see a keyboard interrupt.
_STEPS_PER_CALL = 2**18


class Wiring(NamedTuple):
    """The graph. Label l owns the edges `edge_offset[l]:edge_offset[l + 1]`, sorted by cause and then by window."""

    edge_offset: np.ndarray
    cause: np.ndarray
    window: np.ndarray
    is_parent: np.ndarray  # (causes, effects)
    proximal: bool
    # Times are then whole ticks, and an event first acts on the tick after its own.
    rounded: bool


class Stage(NamedTuple):
    """What each stream starts from and when it is observed, in runs of rows given by the offsets."""

    history_offset: np.ndarray
    history_time: np.ndarray
    history_label: np.ndarray
    piece_offset: np.ndarray
    piece_start: np.ndarray
    piece_end: np.ndarray
    piece_phase: np.ndarray  # time t of a piece lies t * speed + phase slots into the period
    speed: float  # 0 without a period
    slot_part: np.ndarray
    slots_left: np.ndarray  # from the start of each slot to the next change of part
    stream_multiplier: np.ndarray  # (draws, streams, labels)
    part_multiplier: np.ndarray  # (draws, parts + 1, labels): the last row is the largest of the others
    max_events: int
    keep_events: bool


class Progress(NamedTuple):
    """Everything that changes, so that the loop can stop and resume anywhere. A run is one draw of one stream."""

    cursor: np.ndarray
    clock: np.ndarray  # (1,)
    onset: np.ndarray  # (capacity,): when each buffered event starts to act
    label: np.ndarray  # (capacity,)
    run: np.ndarray  # (capacity,): -1 for history
    latest: np.ndarray  # (labels,): the onset of each label's latest event that acts
    expires: np.ndarray  # (labels,): until when each label's state holds, unless a parent occurs
    code: np.ndarray  # (labels,): the hash of that state
    level: np.ndarray  # (labels,): its rate times the stream's multiplier
    cache_code: np.ndarray  # (labels, entries): a direct-mapped cache from hashes ...
    cache_cell: np.ndarray  # (labels, entries): ... to rows of `rates`
    rates: np.ndarray  # (cells, draws)
    counts: np.ndarray  # (runs, labels)
    capped: np.ndarray  # (runs,)


@njit(cache=True, inline="always")
def _mix(code: np.uint64, digit: int) -> np.uint64:
    code = (code + np.uint64(digit + 1)) * np.uint64(0x9E3779B97F4A7C15)
    return code ^ (code >> np.uint64(29))


@njit(cache=True, inline="always")
def _hash_recent(
    causes: np.ndarray, windows: np.ndarray, onsets: np.ndarray, labels: np.ndarray, now: float
) -> tuple[np.uint64, float]:
    """Hash the sequence of the parents' events inside their windows; also return when the first of them leaves."""
    code, expiry, reach = _mix(np.uint64(0), 0), np.inf, windows.max() if len(windows) else 0.0
    for event in range(len(onsets) - 1, -1, -1):
        if onsets[event] + reach <= now:
            break
        for edge in range(len(causes)):
            if causes[edge] == labels[event] and onsets[event] + windows[edge] > now:
                code, expiry = _mix(code, edge), min(expiry, onsets[event] + windows[edge])
    return code, expiry


@njit(cache=True, inline="always")
def _slot_at(time: float, speed: float, phase: float, rounded: bool) -> int:
    """The slot, counted on through the periods, that holds a time or the middle of its tick."""
    # The nudge carries a time that was rounded down from a slot's edge across that edge.
    return int((np.floor(time) + 0.5 if rounded else time) * speed + phase + 1e-7)


@njit(cache=True)
def _start_run(stage: Stage, progress: Progress, stream: int) -> None:
    cursor = progress.cursor
    first = cursor[SIZE] if stage.keep_events else 0
    begin, end = stage.history_offset[stream], stage.history_offset[stream + 1]
    for row in range(begin, end):
        progress.onset[first + row - begin] = stage.history_time[row]
        progress.label[first + row - begin] = stage.history_label[row]
        progress.run[first + row - begin] = -1
    progress.latest[:] = -np.inf
    progress.expires[:] = -np.inf
    progress.clock[0] = -np.inf
    cursor[PIECE] = stage.piece_offset[stream]
    cursor[FIRST], cursor[VISIBLE], cursor[SIZE] = first, first, first + end - begin


@njit(cache=True)
def advance(wiring: Wiring, stage: Stage, progress: Progress, rng: np.random.Generator) -> int:
    """Simulate until all runs are done, a state is new, the buffer is nearly full or enough steps have passed."""
    cursor, n_streams = progress.cursor, len(stage.piece_offset) - 1
    history_offset, piece_offset, capped = stage.history_offset, stage.piece_offset, progress.capped
    while cursor[RUN] < len(capped):
        stream = cursor[RUN] % n_streams
        if cursor[PIECE] < 0:
            if cursor[SIZE] + history_offset[stream + 1] - history_offset[stream] >= len(progress.onset):
                return PAUSED
            _start_run(stage, progress, stream)
        while cursor[PIECE] < piece_offset[stream + 1] and not capped[cursor[RUN]]:
            outcome = _run_piece(wiring, stage, progress, rng, cursor[RUN] // n_streams, stream)
            if outcome != DONE:
                return outcome
            cursor[PIECE] += 1
        cursor[RUN], cursor[PIECE] = cursor[RUN] + 1, -1
    return DONE


@njit(cache=True)
def _run_piece(
    wiring: Wiring, stage: Stage, progress: Progress, rng: np.random.Generator, draw: int, stream: int
) -> int:
    # Local names, because numba counts a reference at every access to a tuple's field.
    edge_offset, causes, windows, is_parent, proximal, rounded = wiring
    cursor, clock, onsets, labels, runs, latest, expires, codes, level, cache_code, cache_cell, rates = progress[:12]
    run, piece, counts = cursor[RUN], cursor[PIECE], progress.counts[cursor[RUN]]
    speed, phase, slot_part, slots_left = stage.speed, stage.piece_phase[piece], stage.slot_part, stage.slots_left
    by_stream, by_part, end = stage.stream_multiplier[draw, stream], stage.part_multiplier[draw], stage.piece_end[piece]
    full = cursor[FIRST] + stage.history_offset[stream + 1] - stage.history_offset[stream] + stage.max_events
    highest, clock[0] = len(by_part) - 1, max(clock[0], stage.piece_start[piece])
    while clock[0] < end:
        now = clock[0]
        cursor[STEPS] += 1
        if cursor[SIZE] == len(onsets) or cursor[STEPS] % _STEPS_PER_CALL == 0:
            return PAUSED
        while cursor[VISIBLE] < cursor[SIZE] and onsets[cursor[VISIBLE]] <= now:
            cause = labels[cursor[VISIBLE]]
            latest[cause] = onsets[cursor[VISIBLE]]
            for label in range(len(level)):
                expires[label] = -np.inf if is_parent[cause, label] else expires[label]
            cursor[VISIBLE] += 1

        change = min(end, onsets[cursor[VISIBLE]]) if cursor[VISIBLE] < cursor[SIZE] else end
        total, part = 0.0, highest
        for label in range(len(level)):
            if expires[label] <= now:
                code, expiry = _mix(np.uint64(0), 0), np.inf
                if proximal:
                    for edge in range(edge_offset[label], edge_offset[label + 1]):
                        closes = latest[causes[edge]] + windows[edge]
                        if closes > now:
                            code, expiry = _mix(code, edge), min(expiry, closes)
                else:
                    own, seen = slice(edge_offset[label], edge_offset[label + 1]), slice(cursor[FIRST], cursor[VISIBLE])
                    code, expiry = _hash_recent(causes[own], windows[own], onsets[seen], labels[seen], now)
                codes[label], entry = code, code >> np.uint64(64 - CACHE_BITS)
                if cache_code[label, entry] != code:
                    return label
                expires[label], level[label] = expiry, rates[cache_cell[label, entry], draw] * by_stream[label]
            change = min(change, expires[label])
            total += level[label] * by_part[highest, label]

        # Where events are rarer than changes of part, propose at the highest multiplier and thin; else step by part.
        if speed > 0:
            slot = _slot_at(now, speed, phase, rounded)
            part_end = (slot + slots_left[slot % len(slot_part)] - phase) / speed
            part_end = np.ceil(part_end - 0.5 - 1e-8 / speed) if rounded else part_end
            if total * (part_end - now) > 1:
                total, part, change = 0.0, slot_part[slot % len(slot_part)], min(change, part_end)
                for label in range(len(level)):
                    total += level[label] * by_part[part, label]

        arrival = now + rng.standard_exponential() / total if total > 0 else np.inf
        clock[0] = min(arrival, change)
        if arrival >= change:
            continue
        # Under thinning, the labels' actual shares leave a remainder of the total that belongs to none.
        if speed > 0 and part == highest:
            part = slot_part[_slot_at(arrival, speed, phase, rounded) % len(slot_part)]
        chosen, remaining = -1, rng.random() * total
        while remaining >= 0 and chosen + 1 < len(level):
            chosen += 1
            remaining -= level[chosen] * by_part[part, chosen]
        if remaining >= 0:
            continue
        if cursor[SIZE] == full:
            progress.capped[run] = True
            break
        onsets[cursor[SIZE]] = np.floor(arrival) + 1 if rounded else arrival
        labels[cursor[SIZE]], runs[cursor[SIZE]] = chosen, run
        cursor[SIZE] += 1
        counts[chosen] += 1
    return DONE
