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

# Positions in `Progress.cursor`: the run, its current piece (-1 before it starts), and three places in the buffer.
RUN, PIECE, FIRST, VISIBLE, SIZE = range(5)

SLOT_BITS = 12
# Returning now and then lets Python see a keyboard interrupt.
_STEPS_PER_CALL = 200_000


class Wiring(NamedTuple):
    """The graph. Label l owns the edges `edge_offset[l]:edge_offset[l + 1]`, sorted by cause and then by window."""

    edge_offset: np.ndarray
    cause: np.ndarray
    window: np.ndarray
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
    code: np.ndarray  # (labels,): the hash of each label's current state
    slot_code: np.ndarray  # (labels, slots): a direct-mapped cache from hashes ...
    slot_cell: np.ndarray  # (labels, slots): ... to rows of `rates`
    rates: np.ndarray  # (cells, draws)
    counts: np.ndarray  # (runs, labels)
    capped: np.ndarray  # (runs,)


@njit(cache=True, inline="always")
def _mix(code: np.uint64, digit: int) -> np.uint64:
    code = (code + np.uint64(digit + 1)) * np.uint64(0x9E3779B97F4A7C15)
    return code ^ (code >> np.uint64(29))


@njit(cache=True)
def _hash_states(wiring: Wiring, progress: Progress, now: float) -> float:
    """Write the hash of every label's state into `progress.code`; return when the first of these states expires."""
    edge_offset, causes, windows = wiring.edge_offset, wiring.cause, wiring.window
    latest, onsets, labels, codes = progress.latest, progress.onset, progress.label, progress.code
    first, visible = progress.cursor[FIRST], progress.cursor[VISIBLE]
    expiry = np.inf
    for effect in range(len(codes)):
        code = _mix(np.uint64(0), 0)
        edges = range(edge_offset[effect], edge_offset[effect + 1])
        if wiring.proximal:
            for edge in edges:
                closes = latest[causes[edge]] + windows[edge]
                if closes > now:
                    code, expiry = _mix(code, edge), min(expiry, closes)
        else:
            for event in range(visible - 1, first - 1, -1):
                within_reach = False
                for edge in edges:
                    closes = onsets[event] + windows[edge]
                    within_reach |= closes > now
                    if closes > now and causes[edge] == labels[event]:
                        code, expiry = _mix(code, edge), min(expiry, closes)
                if not within_reach:
                    break
        codes[effect] = code
    return expiry


@njit(cache=True, inline="always")
def _part_at(stage: Stage, piece: int, time: float, rounded: bool) -> tuple[int, float]:
    """Return the part of the period that holds a time (or the middle of its tick), and when that part ends."""
    phase = stage.piece_phase[piece]
    # The nudge carries a time that was rounded down from a slot's edge across that edge.
    slot = int((np.floor(time) + 0.5 if rounded else time) * stage.speed + phase + 1e-7)
    end = (slot + stage.slots_left[slot % len(stage.slot_part)] - phase) / stage.speed
    return stage.slot_part[slot % len(stage.slot_part)], np.ceil(end - 0.5 - 1e-8 / stage.speed) if rounded else end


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
    progress.clock[0] = -np.inf
    cursor[PIECE] = stage.piece_offset[stream]
    cursor[FIRST], cursor[VISIBLE], cursor[SIZE] = first, first, first + end - begin


@njit(cache=True)
def advance(wiring: Wiring, stage: Stage, progress: Progress, rng: np.random.Generator) -> int:
    """Simulate until all runs are done, a state is new, the buffer is nearly full or enough steps have passed."""
    cursor, onsets, labels, latest = progress.cursor, progress.onset, progress.label, progress.latest
    codes, slot_code, slot_cell, rates = progress.code, progress.slot_code, progress.slot_cell, progress.rates
    stream_multiplier, part_multiplier = stage.stream_multiplier, stage.part_multiplier
    n_streams, n_labels = len(stage.piece_offset) - 1, len(codes)
    cumulative, level, highest = np.empty(n_labels), np.empty(n_labels), part_multiplier.shape[1] - 1
    for _step in range(_STEPS_PER_CALL):
        run = cursor[RUN]
        if run == len(progress.capped):
            return DONE
        draw, stream = run // n_streams, run % n_streams
        n_history = stage.history_offset[stream + 1] - stage.history_offset[stream]
        if cursor[SIZE] + (n_history if cursor[PIECE] < 0 else 0) >= len(onsets):
            return PAUSED
        if cursor[PIECE] < 0:
            _start_run(stage, progress, stream)
        piece = cursor[PIECE]
        if piece == stage.piece_offset[stream + 1] or progress.capped[run]:
            cursor[RUN], cursor[PIECE] = run + 1, -1
            continue
        now = max(progress.clock[0], stage.piece_start[piece])
        progress.clock[0] = now
        if now >= stage.piece_end[piece]:
            cursor[PIECE] += 1
            continue

        while cursor[VISIBLE] < cursor[SIZE] and onsets[cursor[VISIBLE]] <= now:
            latest[labels[cursor[VISIBLE]]] = onsets[cursor[VISIBLE]]
            cursor[VISIBLE] += 1
        change = min(_hash_states(wiring, progress, now), stage.piece_end[piece])
        if cursor[VISIBLE] < cursor[SIZE]:
            change = min(change, onsets[cursor[VISIBLE]])

        total, part = 0.0, highest
        for label in range(n_labels):
            slot = codes[label] >> np.uint64(64 - SLOT_BITS)
            if slot_code[label, slot] != codes[label]:
                return label
            level[label] = rates[slot_cell[label, slot], draw] * stream_multiplier[draw, stream, label]
            total += level[label] * part_multiplier[draw, highest, label]
            cumulative[label] = total
        # Where events are rarer than changes of part, propose at the highest multiplier and thin; else step by part.
        if stage.speed > 0:
            current, part_end = _part_at(stage, piece, now, wiring.rounded)
            if total * (part_end - now) > 1:
                total, part, change = 0.0, current, min(change, part_end)
                for label in range(n_labels):
                    total += level[label] * part_multiplier[draw, part, label]
                    cumulative[label] = total

        arrival = now + rng.standard_exponential() / total if total > 0 else np.inf
        progress.clock[0] = min(arrival, change)
        if arrival >= change:
            continue
        size = cursor[SIZE]
        if size - cursor[FIRST] - n_history == stage.max_events:
            progress.capped[run] = True
            continue
        label = int(np.searchsorted(cumulative, (1.0 - rng.random()) * total))
        if stage.speed > 0 and part == highest:
            current, _ = _part_at(stage, piece, arrival, wiring.rounded)
            if rng.random() * part_multiplier[draw, highest, label] >= part_multiplier[draw, current, label]:
                continue
        onsets[size] = np.floor(arrival) + 1 if wiring.rounded else arrival
        labels[size], progress.run[size] = label, run
        cursor[SIZE] += 1
        progress.counts[run, label] += 1
    return PAUSED
