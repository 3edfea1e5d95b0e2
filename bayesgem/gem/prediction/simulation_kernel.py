"""The compiled loop of the event simulator. Times are ticks since each stream's zero, as floats.

Between two changes of its inputs a label's rate is constant but for the period, whose integral can be inverted. So
each label's next event is drawn exactly, and drawn again whenever an input changes.

Labels that tend to occur at once put a share of their rates into common visits. Visits come at the largest of those
rates, and each label joins one with the probability that keeps its own rate as it is.

A table knows a state only by a hash of the recent events behind it. When it meets a new one it calls back to Python
for the state's rates: that is how summaries written in Python, and tables with more states than could be listed, run
at compiled speed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesgem.compiled import kernel
from bayesgem.gem.model.sweep import scrambled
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


@kernel
def simulate_runs(
    wiring: Wiring,
    stage: Stage,
    draws: Draws,
    made: np.ndarray,
    look_up: Callable[[int, int, int], int],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """Simulate each stream once per draw. `made` is room for one run's events, (labels, events).

    Returns the counts (draws, streams, labels); each run's end (draws, streams, 2) with whether the cap was its
    cause; the events' run, tick and label, if they are kept; and whether the room ran out, which voids the rest.
    `look_up(model, size, slot)` fills a slot of the cache. The inner functions take no slices of arrays, as counting
    references to those would take most of the time.
    """
    input_offset, kinds, causes, delays, piece_offset, lowers, uppers, columns, background, first_part = wiring[:10]
    listens, frailty, lattice, closing, ties, edges, run_part, slot_run, speed, block, rounded = wiring[10:]
    history_offset, history, span_offset, spans, streams, forced_delay, forced_label, is_blocked, max_events = stage[:9]
    model_of, values, fixed, first_level, cache_code, cache_row, cache_rate, recent = draws
    (n_draws, n_streams, n_labels), (group, joint_share, seat, is_single), n_slots = fixed.shape, ties, edges[-1]
    counts, ends = np.zeros((n_draws, n_streams, n_labels), np.int32), np.zeros((n_draws, n_streams, 2))
    kept, n_kept = np.empty((1024, 3)), 0
    # Per label: its model; its events in all and in the history; and when its multiplier, its rate, its next event and
    # the end of its rest after the last one are due.
    model, size, past, base = np.zeros((4, n_labels), np.int64)
    level, renews, rates, changes, fires, rests, joint, by_seat = np.zeros((8, n_labels))
    # Per input: its sum, factor or open piece, until when that holds, and what it has seen of its cause.
    value, expires, latest = np.zeros((3, len(kinds)))
    seen, visible, current = np.zeros((3, len(kinds)), np.int64)
    passed, area, order = np.zeros((len(lowers), 2), np.int64), np.zeros((n_labels, len(edges))), np.empty(len(recent))

    def onset(own: int, index: int, step: float, edge: float) -> float:
        """When an event of an input's cause starts to act, as in `Timeline.onsets`."""
        cause = causes[own]
        if index >= size[cause]:
            return np.inf
        tick = history[base[cause] + index] if index < past[cause] else made[cause, index - past[cause]]
        tick += delays[own]
        return edge + step * np.ceil((tick - edge) / step - 1e-9) if step > 0 else tick

    def advanced(own: int, index: int, delay: float, now: float, step: float, edge: float) -> int:
        """How many of an input's events are at least `delay` old, from an earlier such count, or -1 for none."""
        if index < 0:
            index, above = 0, size[causes[own]]
            while index < above:
                middle = (index + above) // 2
                index, above = (middle + 1, above) if onset(own, middle, step, edge) + delay <= now else (index, middle)
        while onset(own, index, step, edge) + delay <= now:
            index += 1
        return index

    def renew_input(own: int, draw: int, now: float, origin: float, step: float, edge: float) -> None:
        """Find a trigger's sum, a factor, or a parent's open piece or -1. `origin` is where a clock starts."""
        kind, soonest, first, last = kinds[own], np.inf, piece_offset[own], piece_offset[own + 1]
        seen[own], value[own] = size[causes[own]], 0.0 if kind == TRIGGER else -1.0 if kind == PARENT else 1.0
        if kind in (TRIGGER, SUMMARISED):
            for piece in range(first, last):
                for side in range(2):
                    delay = uppers[piece] if side else lowers[piece]
                    passed[piece, side] = advanced(own, passed[piece, side], delay, now, step, edge)
                    soonest = min(soonest, onset(own, passed[piece, side], step, edge) + delay)
                value[own] += (passed[piece, 0] - passed[piece, 1]) * values[draw, columns[piece]]
        else:
            if kind < AGE:
                visible[own] = advanced(own, visible[own], 0.0, now, step, edge)
                soonest = onset(own, visible[own], step, edge)
                origin = onset(own, visible[own] - 1, step, edge) if visible[own] else -np.inf
            piece = last if origin == -np.inf else current[own] if origin == latest[own] else first
            while piece < last and now >= origin + uppers[piece]:
                piece += 1
            latest[own], current[own] = origin, piece
            if piece < last and now >= origin + lowers[piece]:
                value[own] = piece if kind == PARENT else values[draw, columns[piece]]
                soonest = min(soonest, origin + uppers[piece])
            elif piece < last:
                soonest = min(soonest, origin + lowers[piece])
        expires[own] = soonest

    def state_rate(label: int, draw: int, step: float, edge: float) -> float:
        """The rate of a table's state, or NaN if looking it up failed."""
        n_recent = 0
        for source in range(input_offset[model[label]], input_offset[model[label] + 1]):
            piece = piece_offset[source]
            if kinds[source] == PARENT and value[source] >= 0:
                recent[n_recent], n_recent = int(value[source]), n_recent + 1
            for index in range(passed[piece, 1], passed[piece, 0]) if kinds[source] == SUMMARISED else range(0):
                place, n_recent, tick = min(n_recent, len(recent) - 1), n_recent + 1, onset(source, index, step, edge)
                while place > 0 and order[place - 1] > tick:
                    order[place], recent[place], place = order[place - 1], recent[place - 1], place - 1
                order[place], recent[place] = tick, piece
        code = scrambled(model[label])
        for place in range(min(n_recent, len(recent))):
            code = scrambled(code + recent[place])
        row = code & (len(cache_code) - 1)
        if cache_code[row] != code and look_up(model[label], n_recent, row):
            return np.nan
        cache_code[row] = code
        return cache_rate[cache_row[row], draw]

    def part_multiplier(label: int, draw: int, slot: float) -> float:
        column = first_part[model[label]]
        return values[draw, column + run_part[slot_run[int(slot)]]] if column >= 0 else 1.0

    def area_up_to(label: int, draw: int, slot: float) -> float:
        """The integral of the period's multipliers over the slots of one period."""
        run = slot_run[int(slot)]
        return area[label, run] + (slot - edges[run]) * part_multiplier(label, draw, slot)

    def slots_until(label: int, slot: float, reached: float) -> float:
        """How long after a slot that integral has reached some value."""
        cycles, run = np.floor(reached / area[label, -1]), 0
        reached -= cycles * area[label, -1]
        while run < len(run_part) - 1 and area[label, run + 1] <= reached:
            run += 1
        share = (reached - area[label, run]) / (area[label, run + 1] - area[label, run])
        return cycles * n_slots + edges[run] + share * (edges[run + 1] - edges[run]) - slot

    def plain_rate(label: int, draw: int, stream: int, now: float, step: float, edge: float) -> float:
        """A label's rate but for the period. `changes` gets the time until which that holds."""
        birth, anchor = streams[stream, 0], streams[stream, 1]
        if renews[label] <= now:
            level[label] = rng.standard_gamma(frailty[label, 0]) / frailty[label, 0]
            renews[label] = birth + (np.floor((now - birth) / block + 1e-9) + rng.geometric(frailty[label, 1])) * block
        added, product, change = 0.0, level[label] * fixed[draw, stream, label], renews[label]
        newest, sequel, sequel_change = -np.inf, 1.0, np.inf
        for source in range(input_offset[model[label]], input_offset[model[label] + 1]):
            kind = kinds[source]
            if seen[source] != size[causes[source]] or expires[source] <= now:
                renew_input(source, draw, now, birth if kind == AGE else anchor, step, edge)
            if kind == SEQUEL and (step == 0 and delays[source] == 0):
                # Only the newest cause's sequel is running, so the others' cuts are of no concern.
                if latest[source] >= newest:
                    sequel_change = min(sequel_change, expires[source]) if latest[source] == newest else expires[source]
                if visible[source] < seen[source]:
                    change = min(change, expires[source])
            else:
                change = min(change, expires[source])
            if kind == TRIGGER:
                added += value[source]
            elif kind == SEQUEL and latest[source] >= newest:
                newest, sequel = latest[source], value[source] * (sequel if latest[source] == newest else 1.0)
            elif kind == FACTOR or kind >= AGE:
                product *= value[source]
        column, changes[label] = background[model[label]], min(change, sequel_change)
        return (
            (added + (values[draw, column] if column >= 0 else state_rate(label, draw, step, edge))) * product * sequel
        )

    def renew_rate(label: int, draw: int, stream: int, now: float, slot: float) -> None:
        """Bring a label's rate up to date, and draw its next event."""
        step = lattice[label, 0]
        edge, width = (streams[stream, 1] + lattice[label, 1], step) if step > 0 else (0.0, 1.0 * rounded)
        rate = plain_rate(label, draw, stream, now, step, edge) * (not is_blocked[label])
        change, is_periodic = changes[label], first_part[model[label]] >= 0
        if lattice[label, 2] != ANY_TIME:
            opening, width = edge + step * np.floor((now - edge) / step + 1e-9), 1.0 if rounded else 1e-6 * step
            weight, due = step, opening + (step - width) * (lattice[label, 2] == AT_END)
            if is_periodic:
                first = (slot + (opening - now) * speed) % n_slots
                cycles, last = divmod(first + step * speed, n_slots)
                weight = (
                    cycles * area[label, -1] + area_up_to(label, draw, last) - area_up_to(label, draw, first)
                ) / speed
            change = min(change, due if now < due else due + width if now < due + width else opening + step)
            rate, is_periodic = rate * weight / width * (due <= now < due + width), False
        chance = rate * width * (part_multiplier(label, draw, slot) if is_periodic else 1.0)
        if now < rests[label]:
            rate, change = 0.0, min(change, rests[label])
        elif is_single[label] and chance > 1 - _SURE:
            # At most one event in a step, with the probability that keeps the mean.
            rate *= -np.log1p(-min(chance, _SURE)) / chance
            if is_periodic:
                change = min(change, edge + width * (np.floor((now - edge) / width + 1e-9) + 1))
        rates[label], changes[label], fires[label] = rate, change, np.inf
        if rate > 0:
            wait = rng.standard_exponential() / rate
            if is_periodic:
                most = wait * speed < area[label, -1] * np.ceil((change - now) * speed / n_slots)
                wait = (
                    slots_until(label, slot, area_up_to(label, draw, slot) + wait * speed) / speed if most else np.inf
                )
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
            rests[label] = -np.inf
            if frailty[label, 1] > 0:
                n_blocks = np.ceil((now - birth) / block - 1e-9) + rng.geometric(frailty[label, 1]) - 1
                renews[label] = birth + n_blocks * block
            for source in range(input_offset[model[label]], input_offset[model[label] + 1]):
                seen[source], visible[source], latest[source] = -1, -1, np.nan
                for piece in range(piece_offset[source], piece_offset[source + 1]):
                    passed[piece, 0] = passed[piece, 1] = -1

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
                changes[other] = now
        return tick

    for draw in range(n_draws):
        for label in range(n_labels):
            model[label] = model_of[draw, label]
            for run in range(len(run_part) if first_part[model[label]] >= 0 else 0):
                length = edges[run + 1] - edges[run]
                area[label, run + 1] = area[label, run] + part_multiplier(label, draw, edges[run]) * length
        stream, attempt = 0, 1
        while stream < n_streams:
            span, last_span = span_offset[stream], span_offset[stream + 1]
            now = zero = spans[span, 0] if span < last_span else np.inf
            close, n_made, forced, is_capped = np.inf if rng.random() < streams[stream, 2] else now, 0, 0, False
            if now < close:
                begin_run(stream, draw, now)
            else:
                size[:] = past
            while now < close:
                label, when = 0, np.inf
                for other in range(n_labels):
                    soonest = -np.inf if changes[other] <= now else min(changes[other], fires[other])
                    if soonest < when:
                        label, when = other, soonest
                stop = min(spans[span, 1], close)
                is_forced = forced < len(forced_delay) and zero + forced_delay[forced] <= min(when, stop)
                if is_forced:
                    label, when, forced = forced_label[forced], zero + forced_delay[forced], forced + 1
                elif when >= stop:
                    span += 1
                    if span == last_span:
                        break
                    now = changes[:] = spans[span, 0]
                    continue
                now = max(now, when)
                slot = (now - spans[span, 0]) * speed + spans[span, 2]
                slot = max(slot - n_slots * np.floor(slot / n_slots), 0.0)
                if changes[label] <= now and not is_forced:
                    renew_rate(label, draw, stream, now, slot)
                    if np.isnan(rates[label]):
                        return counts, ends, kept[:0], False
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
                        return counts, ends, kept[:0], True
                    tick, n_made = record(cause, stream, now, spans[span, 0] + 1 - is_forced, is_forced), n_made + 1
                    if closing[cause] > 0 and rng.random() < closing[cause]:
                        # What is tied with the closing event can still happen, but for a second one of its own.
                        close, level[cause], renews[cause], changes[cause] = (
                            min(close, max(tick, now)),
                            0.0,
                            np.inf,
                            now,
                        )
            if is_capped and attempt < stage.attempts:
                attempt += 1
                continue
            if stage.keep_events and n_kept + n_made > len(kept):
                kept = np.concatenate((kept, np.empty((n_kept + n_made, 3))))
            for label in range(n_labels):
                counts[draw, stream, label] = size[label] - past[label]
                for index in range(counts[draw, stream, label] * stage.keep_events):
                    kept[n_kept, 0], kept[n_kept, 1], kept[n_kept, 2] = (
                        draw * n_streams + stream,
                        made[label, index],
                        label,
                    )
                    n_kept += 1
            ends[draw, stream, 0], ends[draw, stream, 1], stream, attempt = close, is_capped, stream + 1, 1
    return counts, ends, kept[:n_kept], False
