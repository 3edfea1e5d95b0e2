"""The compiled loop of the event simulator. Times are ticks since each stream's zero, as floats.

Between two changes of its inputs a label's rate is constant but for the period, whose integral can be inverted. So
each label's next event is drawn exactly, and drawn again whenever an input changes.

Labels that tend to occur at once put a share of their rates into common visits. Visits come at the largest of those
rates, and each label joins one with the probability that keeps its own rate as it is.

A table knows a state only by a hash of the recent events behind it. When it meets a new one it calls back to Python
for the state's rates: that is how summaries written in Python, and tables with more states than could be listed, run
at compiled speed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesgem.compiled import inner, loop
from bayesgem.gem.states.coincidence import Coincidence

# The kinds of input: those of `KINDS`, a table's parent, a parent under the user's summary, and the two clocks.
TRIGGER, FACTOR, SEQUEL, PARENT, SUMMARISED, AGE, DRIFT = range(7)
# When the events of a label's step are drawn. One on a schedule has them at its start. One that the step's other events
# may act on has them at its end, and is dated back.
ANY_TIME, AT_START, AT_END = range(3)
_SURE = 0.98


class Wiring(NamedTuple):
    """All models of all labels. A model has inputs, and an input has pieces of delay; both are compressed rows."""

    input_offset: np.ndarray
    first_sequel: np.ndarray  # (models,)
    input_kind: np.ndarray
    input_cause: np.ndarray
    input_delay: np.ndarray
    piece_offset: np.ndarray
    piece_lower: np.ndarray
    piece_upper: np.ndarray
    piece_column: np.ndarray  # in `Draws.values`
    background: np.ndarray  # (models,): its column, or -1 for a table
    first_part: np.ndarray  # (models,): the column of the period's first multiplier, or -1
    listens: np.ndarray  # (models, labels): whether it has the label as an input
    frailty: np.ndarray  # (labels, 2): concentration and renewal
    lattice: np.ndarray  # (labels, 3): step or 0, first edge after the anchor, and when its events are drawn
    closing: np.ndarray  # (labels,)
    ties: Coincidence
    run_edges: np.ndarray  # the slots at which the period's part changes, with both ends
    run_part: np.ndarray
    slot_run: np.ndarray  # (slots + 1,)
    speed: float  # slots per tick
    block: float
    rounded: bool


class Stage(NamedTuple):
    """What each stream starts from, when it is simulated, and what is done to it."""

    history_offset: np.ndarray  # (streams * labels + 1,)
    history_tick: np.ndarray
    span_offset: np.ndarray  # (streams + 1,)
    spans: np.ndarray  # (spans, 3): start, end, and the slot at the start
    streams: np.ndarray  # (streams, 3): birth, anchor, and the probability that it is still open
    forced_delay: np.ndarray
    forced_label: np.ndarray
    is_blocked: np.ndarray
    max_events: np.ndarray  # (labels + 1,): of each label, and of all
    attempts: int  # at a run that stays below that cap
    keep_events: bool


class Draws(NamedTuple):
    """The parameters of each draw. Rates and triggers are per tick."""

    model: np.ndarray  # (draws, labels)
    values: np.ndarray  # (draws, columns)
    fixed: np.ndarray  # (draws, streams, labels): the multipliers that never change
    level: np.ndarray  # (draws, streams, labels): those that may be renewed
    cache_code: np.ndarray  # (slots,): a direct-mapped cache of the tables' states ...
    cache_row: np.ndarray  # (slots,): ... and their rows in `cache_rate`, which fills from the top
    cache_rate: np.ndarray  # (slots, draws)
    recent: np.ndarray  # where a new state's pieces, or its parents' inputs in order of time, are handed over


class Room(NamedTuple):
    """The results of `simulate_runs`, and the zeros that it works in."""

    counts: np.ndarray  # (draws, streams, labels)
    ends: np.ndarray  # (draws, streams, 2): each run's end, and whether the cap was its cause
    kept: np.ndarray  # (events, 3): run, tick and label
    made: np.ndarray  # (labels, events): the ticks of one run
    area: np.ndarray  # (labels, runs + 1): the integral of the period's multipliers up to each run
    order: np.ndarray  # the ticks of `Draws.recent`
    integers: np.ndarray  # (7, the number of labels, inputs and bounds of pieces)
    floats: np.ndarray  # (15, as many)


@inner
def _scrambled(number: int) -> int:
    """A hash whose bits all look random, so that sums of hashes tell sets apart."""
    code = np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    code = (code ^ (code >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(code ^ (code >> np.uint64(27)))  # type: ignore[return-value]


@inner
def _area_up_to(area: np.ndarray, edges: np.ndarray, slot_run: np.ndarray, slots: float) -> float:
    """The integral of the period's multipliers up to a position."""
    cycles = np.floor(slots / edges[-1])
    slot = max(slots - cycles * edges[-1], 0.0)
    run = slot_run[int(slot)]
    return (
        cycles * area[-1]
        + area[run]
        + (slot - edges[run]) * (area[run + 1] - area[run]) / (edges[run + 1] - edges[run])
    )


@inner
def _slots_until(area: np.ndarray, edges: np.ndarray, reached: float) -> float:
    """The position at which that integral reaches some value."""
    cycles, run, n_left = np.floor(reached / area[-1]), 0, len(area) - 1
    reached -= cycles * area[-1]
    while n_left > 1:
        run, n_left = run + (n_left >> 1) * (area[run + (n_left >> 1)] <= reached), n_left - (n_left >> 1)
    share = (reached - area[run]) / (area[run + 1] - area[run])
    return cycles * edges[-1] + edges[run] + share * (edges[run + 1] - edges[run])


@inner
def _blocks_kept(renewal: float, rng: np.random.Generator) -> float:
    """For how many further blocks a multiplier is not renewed, which is geometric."""
    return np.floor(-rng.standard_exponential() / math.log1p(-renewal))


@loop
def simulate_runs(
    wiring: Wiring,
    stage: Stage,
    draws: Draws,
    room: Room,
    look_up: Callable[[int, int, int], int],
    rng: np.random.Generator,
) -> int:
    """Simulate each stream once per draw. Returns how many events were kept, or -1 if the room ran out.

    `look_up(model, size, slot)` fills a slot of the cache. Numba copies an inner function to wherever it is called, so
    the long ones are called from one place.
    """
    input_offset, first_sequel, kinds, causes, delays, piece_offset, lowers, uppers, columns, background = wiring[:10]
    first_part, listens, frailty, lattice, closing, ties, edges, run_part, slot_run, speed, block, rounded = wiring[10:]
    history_offset, history, span_offset, spans, streams, forced_delay, forced_label = stage[:7]
    is_blocked, max_events, attempts, keep_events = stage[7:]
    model_of, values, fixed, first_level, cache_code, cache_row, cache_rate, recent = draws
    counts, ends, kept, made, area, order, integers, floats = room
    (n_draws, n_streams, n_labels), (group, joint_share, seat, is_single), n_slots = fixed.shape, ties, edges[-1]
    # Per label: its model; its events in all and in the history; and when its multiplier, its rate, its next event and
    # the end of its rest after the last one are due.
    model, size, past, base = integers[0], integers[1], integers[2], integers[3]
    level, renews, rates, changes = floats[0], floats[1], floats[2], floats[3]
    fires, rests, joint, by_seat = floats[4], floats[5], floats[6], floats[7]
    sequels, sequel_ends, peaks = floats[12], floats[13], floats[14]
    # Per input: its sum, factor or open piece, until when that holds, and what it has seen of its cause.
    value, expires, latest, seen, current = floats[8], floats[9], floats[10], integers[4], integers[5]
    # Per bound of a piece, and then per input for the delay 0: the events that are so old, and when the next one is.
    passed, due, n_bounds, n_kept = integers[6], floats[11], 2 * len(lowers), 0

    def onset(source: int, index: int, step: float, edge: float) -> float:
        """When an event of an input's cause starts to act, as in `Timeline.onsets`."""
        cause = causes[source]
        tick = history[base[cause] + index] if index < past[cause] else made[cause, index - past[cause]]
        tick += delays[source]
        return edge + step * np.ceil((tick - edge) / step - 1e-9) if step > 0 else tick

    def renew_input(source: int, draw: int, now: float, origin: float, step: float, edge: float) -> None:
        """Find a trigger's sum, a factor, or a parent's open piece or -1. `origin` is where a clock starts."""
        kind, soonest, first, last = kinds[source], np.inf, piece_offset[source], piece_offset[source + 1]
        is_sum, is_fresh = (kind == TRIGGER) | (kind == SUMMARISED), seen[source] < 0
        seen[source], value[source] = size[causes[source]], 0.0 if kind == TRIGGER else -1.0 if kind == PARENT else 1.0
        for bound in range(
            2 * first if is_sum else n_bounds + source, 2 * last if is_sum else n_bounds + source + (kind < AGE)
        ):
            if is_fresh or not now < due[bound] < np.inf:
                delay = (uppers[bound >> 1] if bound & 1 else lowers[bound >> 1]) if is_sum else 0.0
                low, high, due[bound] = 0 if is_fresh else passed[bound], seen[source], np.inf
                while low < high:
                    probe = (low + high) >> 1 if is_fresh else low
                    tick = onset(source, probe, step, edge) + delay
                    if tick <= now:
                        low, latest[source], current[source] = probe + 1, tick, first
                    else:
                        high, due[bound] = probe, tick
                passed[bound] = low
            soonest = min(soonest, due[bound])
            if is_sum and bound & 1:
                value[source] += (passed[bound - 1] - passed[bound]) * values[draw, columns[bound >> 1]]
        if not is_sum and (kind >= AGE or latest[source] > -np.inf):
            piece, origin = current[source], latest[source] if kind < AGE else origin
            while piece < last and now >= origin + uppers[piece]:
                piece += 1
            current[source] = piece
            if piece < last and now >= origin + lowers[piece]:
                value[source] = piece if kind == PARENT else values[draw, columns[piece]]
                soonest = min(soonest, origin + uppers[piece])
            elif piece < last:
                soonest = min(soonest, origin + lowers[piece])
        expires[source] = soonest

    def state_rate(label: int, draw: int, step: float, edge: float) -> float:
        """The rate of a table's state, or NaN if looking it up failed."""
        n_recent = 0
        for source in range(input_offset[model[label]], input_offset[model[label] + 1]):
            piece = piece_offset[source]
            if kinds[source] == PARENT and value[source] >= 0:
                recent[n_recent], n_recent = int(value[source]), n_recent + 1
            if kinds[source] != SUMMARISED:
                continue
            for index in range(passed[2 * piece + 1], passed[2 * piece]):
                place, n_recent, tick = min(n_recent, len(recent) - 1), n_recent + 1, onset(source, index, step, edge)
                while place > 0 and order[place - 1] > tick:
                    order[place], recent[place], place = order[place - 1], recent[place - 1], place - 1
                order[place], recent[place] = tick, piece
        code = _scrambled(model[label])
        for place in range(min(n_recent, len(recent))):
            code = _scrambled(code + recent[place])
        row = code & (len(cache_code) - 1)
        if cache_code[row] != code and look_up(model[label], n_recent, row):
            return np.nan
        cache_code[row] = code
        return cache_rate[cache_row[row], draw]

    def part_multiplier(label: int, draw: int, slot: float) -> float:
        column = first_part[model[label]]
        return values[draw, column + run_part[slot_run[int(slot)]]] if column >= 0 else 1.0

    def plain_rate(label: int, draw: int, stream: int, now: float, step: float, edge: float) -> float:
        """A label's rate but for the period. `changes` gets the time until which that holds."""
        birth, anchor = streams[stream, 0], streams[stream, 1]
        if renews[label] <= now:
            level[label] = rng.standard_gamma(frailty[label, 0]) / frailty[label, 0]
            renews[label] = (
                birth + (np.floor((now - birth) / block + 1e-9) + 1 + _blocks_kept(frailty[label, 1], rng)) * block
            )
        added, product, change = 0.0, level[label] * fixed[draw, stream, label], renews[label]
        # Every label can end a sequel, so those inputs are many. They come last, and are mostly left as they are.
        variant, is_stale = model[label], sequel_ends[label] <= now
        newest, sequel, sequel_end, arrival = -np.inf, 1.0, np.inf, np.inf
        for source in range(
            np.uint64(input_offset[variant]),
            np.uint64(input_offset[variant + 1] if is_stale else first_sequel[variant]),
        ):
            kind = kinds[source]
            if expires[source] <= now or (is_stale and seen[source] != size[causes[source]]):
                renew_input(int(source), draw, now, birth if kind == AGE else anchor, step, edge)
            if kind != SEQUEL:
                change = min(change, expires[source])
                added += value[source] if kind == TRIGGER else 0.0
                product *= value[source] if (kind == FACTOR) | (kind >= AGE) else 1.0
                continue
            arrival = min(arrival, due[n_bounds + np.int64(source)])
            if latest[source] >= newest:
                # Only the newest cause's sequel is running, so the others' cuts are of no concern.
                is_tied, newest = latest[source] == newest, latest[source]
                sequel = value[source] * (sequel if is_tied else 1.0)
                sequel_end = min(expires[source], sequel_end if is_tied else np.inf)
        if is_stale:
            sequels[label], sequel_ends[label] = sequel, min(sequel_end, arrival)
        column, changes[label] = background[variant], min(change, sequel_ends[label])
        base_rate = values[draw, column] if column >= 0 else state_rate(label, draw, step, edge)
        return (added + base_rate) * product * sequels[label]

    def renew_rate(label: int, draw: int, stream: int, now: float, slot: float) -> None:
        """Bring a label's rate up to date, and draw its next event."""
        step = lattice[label, 0]
        edge, width = (streams[stream, 1] + lattice[label, 1], step) if step > 0 else (0.0, 1.0 * rounded)
        rate = plain_rate(label, draw, stream, now, step, edge) * (not is_blocked[label])
        change, is_periodic = changes[label], first_part[model[label]] >= 0
        if lattice[label, 2] != ANY_TIME:
            opening, width = edge + step * np.floor((now - edge) / step + 1e-9), 1.0 if rounded else 1e-6 * step
            weight, moment = step, opening + (step - width) * (lattice[label, 2] == AT_END)
            if is_periodic:
                first = slot + (opening - now) * speed
                weight = (
                    _area_up_to(area[label], edges, slot_run, first + step * speed)
                    - _area_up_to(area[label], edges, slot_run, first)
                ) / speed
            change = min(change, moment if now < moment else moment + width if now < moment + width else opening + step)
            rate, is_periodic = rate * weight / width * (moment <= now < moment + width), False
        chance = rate * width * (part_multiplier(label, draw, slot) if is_periodic else 1.0)
        if now < rests[label]:
            rate, change = 0.0, min(change, rests[label])
        elif is_single[label] and chance > 1 - _SURE:
            # At most one event in a step, with the probability that keeps the mean.
            rate *= -math.log1p(-min(chance, _SURE)) / chance
            if is_periodic:
                # That probability holds for the steps of this part of the period.
                last = now + (edges[slot_run[int(slot)] + 1] - slot) / speed
                change = min(
                    change,
                    edge + width * max(np.floor((now - edge) / width + 1e-9) + 1, np.floor((last - edge) / width)),
                )
        rates[label], changes[label], fires[label] = rate, change, np.inf
        if rate > 0:
            wait = rng.standard_exponential() / rate
            if is_periodic:
                # Mostly the rate changes first, even at the period's peak, and then its integral need not be inverted.
                if wait > peaks[label] * (change - now):
                    return
                reached = _area_up_to(area[label], edges, slot_run, slot) + wait * speed
                wait = (_slots_until(area[label], edges, reached) - slot) / speed
            fires[label] = now + max(wait, 0.0)

    def choose_visitors(label: int, draw: int, slot: float) -> None:
        """Set `joint` to 1 for the labels that occur when one fires, and to 0 for the others."""
        is_alone, total, largest = joint_share[label] == 0 or rng.random() > joint_share[label], 0.0, 0.0
        for other in range(n_labels):
            joint[other], by_seat[other] = is_alone and other == label, 0.0
        if is_alone:
            return
        for other in range(n_labels):
            if group[other] == group[label]:
                joint[other] = joint_share[other] * rates[other] * part_multiplier(other, draw, slot)
                by_seat[seat[other]] += joint[other]
                total, largest = total + joint[other], max(largest, by_seat[seat[other]])
        is_visit = rng.random() * total < largest
        for other in range(n_labels):
            by_seat[other] = rng.random() * largest if is_visit and by_seat[other] > 0 else -1.0
        for other in range(n_labels):
            point = by_seat[seat[other]]
            by_seat[seat[other]], joint[other] = point - joint[other], 0 <= point < joint[other]

    def begin_run(stream: int, draw: int, now: float) -> None:
        birth = streams[stream, 0]
        for label in range(n_labels):
            base[label] = history_offset[stream * n_labels + label]
            size[label] = past[label] = history_offset[stream * n_labels + label + 1] - base[label]
            level[label], renews[label], changes[label] = first_level[draw, stream, label], np.inf, now
            rests[label] = sequel_ends[label] = -np.inf
            if frailty[label, 1] > 0:
                renews[label] = (
                    birth + (np.ceil((now - birth) / block - 1e-9) + _blocks_kept(frailty[label, 1], rng)) * block
                )
            for source in range(input_offset[model[label]], input_offset[model[label] + 1]):
                seen[source], latest[source], current[source] = -1, -np.inf, piece_offset[source]

    def record(label: int, stream: int, now: float, earliest: float, is_forced: bool) -> float:
        """Make an event, and return its tick."""
        step, edge = lattice[label, 0], streams[stream, 1] + lattice[label, 1]
        tick = end = max(np.ceil(now), earliest) if rounded else now
        if step > 0 and not is_forced:
            opening = edge + step * np.floor((now - edge) / step)
            tick, end = opening + (1.0 if rounded else 1e-6 * step), opening + step
        if is_single[label]:
            rests[label], changes[label] = end, now
        made[label, size[label] - past[label]] = tick
        size[label] += 1
        for other in range(n_labels):
            if listens[model[other], label]:
                # A rounded event acts only once its tick is over.
                acts = max(tick, now) if lattice[other, 0] == 0 else now
                changes[other], sequel_ends[other] = min(changes[other], acts), min(sequel_ends[other], acts)
        return tick

    for draw in range(n_draws):
        for label in range(n_labels):
            model[label], peaks[label] = model_of[draw, label], 0.0
            for run in range(len(run_part) if first_part[model[label]] >= 0 else 0):
                height = values[draw, first_part[model[label]] + run_part[run]]
                area[label, run + 1] = area[label, run] + height * (edges[run + 1] - edges[run])
                peaks[label] = max(peaks[label], height)
        stream, attempt = 0, 1
        while stream < n_streams:
            span, last_span = span_offset[stream], span_offset[stream + 1]
            now = zero = spans[span, 0] if span < last_span else np.inf
            close, n_made, forced, is_capped = np.inf if rng.random() < streams[stream, 2] else now, 0, 0, False
            is_running = now < close
            if is_running:
                begin_run(stream, draw, now)
            while now < close:
                label, when = 0, np.inf
                for other in range(n_labels):
                    change, fire = changes[np.uint64(other)], fires[np.uint64(other)]
                    soonest = -np.inf if change <= now else change if change < fire else fire
                    label, when = other if soonest < when else label, soonest if soonest < when else when
                stop = min(spans[span, 1], close)
                is_forced = forced < len(forced_delay) and zero + forced_delay[forced] <= min(when, stop)
                if is_forced:
                    label, when, forced = forced_label[forced], zero + forced_delay[forced], forced + 1
                elif when >= stop:
                    span += 1
                    if span == last_span:
                        break
                    for other in range(n_labels):
                        now = changes[other] = spans[span, 0]
                    continue
                now = max(now, when)
                slot = (now - spans[span, 0]) * speed + spans[span, 2]
                slot = max(slot - n_slots * np.floor(slot * (1 / n_slots)), 0.0)
                if changes[label] <= now and not is_forced:
                    renew_rate(label, draw, stream, now, slot)
                    if math.isnan(rates[label]):
                        return 0
                    continue

                if not is_forced:
                    choose_visitors(label, draw, slot)
                changes[label] = now
                for cause in range(n_labels):
                    if not (cause == label if is_forced else joint[cause] > 0):
                        continue
                    if n_made == max_events[-1] or size[cause] - past[cause] == max_events[cause]:
                        close, is_capped = now, True
                        break
                    if size[cause] - past[cause] == made.shape[1]:
                        return -1
                    tick, n_made = record(cause, stream, now, spans[span, 0] + 1 - is_forced, is_forced), n_made + 1
                    if closing[cause] > 0 and rng.random() < closing[cause]:
                        # What is tied with the closing event can still happen, but for a second one of its own.
                        close, level[cause], renews[cause], changes[cause] = (
                            min(close, max(tick, now)),
                            0.0,
                            np.inf,
                            now,
                        )
            if is_capped and attempt < attempts:
                attempt += 1
                continue
            if keep_events and n_kept + n_made > len(kept):
                return -1
            for label in range(n_labels * is_running):
                counts[draw, stream, label], run = size[label] - past[label], draw * n_streams + stream
                for index in range(counts[draw, stream, label] * keep_events):
                    kept[n_kept, 0], kept[n_kept, 1], kept[n_kept, 2] = run, made[label, index], label
                    n_kept += 1
            ends[draw, stream, 0], ends[draw, stream, 1], stream, attempt = close, is_capped, stream + 1, 1
    return n_kept
