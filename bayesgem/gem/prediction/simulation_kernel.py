"""The compiled loop of the event simulator. Times are ticks since each stream's zero, as floats.

Between two changes of its inputs a label's rate is constant but for the period, whose integral can be inverted. So
each label's next event is drawn exactly, and drawn again whenever an input changes.

Labels that tend to occur at once put a share of their rates into common visits. Visits come at the largest of those
rates, and each label joins one with the probability that keeps its own rate as it is.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesgem.compiled import inner, loop
from bayesgem.gem.prediction.simulation_inputs import (
    AGE,
    DRIFT,
    Network,
    StateCache,
    acts_from,
    start_input,
    state_rate,
    update_inputs,
)

# When the events of a label's step are drawn. One on a schedule has them at its start. One that the step's other events
# may act on has them at its end, and is dated back.
ANY_TIME, AT_START, AT_END = range(3)
_SURE = 0.98


class Calendar(NamedTuple):
    """How time is divided. A run of the period is a stretch of slots with the same part."""

    run_edges: np.ndarray  # in slots, with both ends
    run_part: np.ndarray
    slot_run: np.ndarray  # (slots + 1,)
    speed: float  # slots per tick
    block: float
    rounded: bool


class Stage(NamedTuple):
    """What each stream starts from, when it is simulated, and what is done to it."""

    history_offset: np.ndarray  # (streams * labels + 1,)
    span_offset: np.ndarray  # (streams + 1,)
    spans: np.ndarray  # (spans, 3): start, end, and the slot at the start
    streams: np.ndarray  # (streams, 3): birth, anchor, and the probability that it is still open
    forced_delay: np.ndarray
    forced_label: np.ndarray
    max_events: np.ndarray  # (labels + 1,): of each label, and of all
    attempts: int  # at a run that stays below that cap
    keep_events: bool


class Draws(NamedTuple):
    """The parameters of each draw. Rates and triggers are per tick."""

    model: np.ndarray  # (draws, labels)
    values: np.ndarray  # (draws, columns)
    fixed: np.ndarray  # (draws, streams, labels): the multipliers that never change
    level: np.ndarray  # (draws, streams, labels): those that may be renewed


class Room(NamedTuple):
    """The results of `simulate_runs`, and what it works in."""

    counts: np.ndarray  # (draws, streams, labels): zeros
    ends: np.ndarray  # (draws, streams, 2): each run's end, and whether the cap was its cause
    kept: np.ndarray  # (events, 3): run, tick and label
    area: np.ndarray  # (labels, runs + 1): zeros, for the integral of the period's multipliers up to each run
    due: np.ndarray  # infinities, for a tournament tree of the times at which the labels change or fire ...
    winner: np.ndarray  # ... and the label at each of its nodes


@inner
def _schedule(room: Room, index: Any, label: Any, now: float) -> None:
    """Put a label in its place in the tree, whose root is node 1. The first label wins a tie."""
    one, due = np.uint64(1), max(min(label.changes, label.fires), now)
    node, winner = np.uint64(len(room.due) // 2 + index), np.int64(index)
    room.due[node], room.winner[node] = due, winner
    while node > one:
        rival, other = room.due[node ^ one], room.winner[node ^ one]
        winner += (other - winner) * ((rival < due) | ((rival == due) & (other < winner)))
        node, due = node >> one, min(due, rival)
        room.due[node], room.winner[node] = due, winner


@inner
def _area_up_to(area: np.ndarray, calendar: Calendar, slots: float) -> float:
    """The integral of the period's multipliers up to a position."""
    edges = calendar.run_edges
    cycles = np.floor(slots / edges[-1])
    slot = max(slots - cycles * edges[-1], 0.0)
    run = calendar.slot_run[int(slot)]
    inside = (slot - edges[run]) * (area[run + 1] - area[run]) / (edges[run + 1] - edges[run])
    return cycles * area[-1] + area[run] + inside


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
def _part_multiplier(model: Any, values: np.ndarray, calendar: Calendar, slot: float) -> float:
    return values[model.first_part + calendar.run_part[calendar.slot_run[int(slot)]]] if model.first_part >= 0 else 1.0


@inner
def _next_renewal(label: Any, birth: float, first: float, block: float, rng: np.random.Generator) -> float:
    """When a multiplier is drawn anew. The number of blocks that it lasts beyond the `first` is geometric."""
    return birth + (first + np.floor(-rng.standard_exponential() / math.log1p(-label.renewal))) * block


@inner
def _keep_to_steps(
    label: Any, model: Any, values: np.ndarray, area: np.ndarray, calendar: Calendar, now: float, slot: float
) -> bool:
    """Fit a label's rate to the way in which it is recorded. Returns whether the period is still to be applied."""
    step, speed, is_periodic = label.step, calendar.speed, model.first_part >= 0
    edge, width = (label.edge, step) if step > 0 else (0.0, 1.0 * calendar.rounded)
    if label.moment != ANY_TIME:
        opening, width = edge + step * np.floor((now - edge) / step + 1e-9), 1.0 if calendar.rounded else 1e-6 * step
        weight, moment = step, opening + (step - width) * (label.moment == AT_END)
        if is_periodic:
            first = slot + (opening - now) * speed
            weight = (_area_up_to(area, calendar, first + step * speed) - _area_up_to(area, calendar, first)) / speed
        change = moment if now < moment else moment + width if now < moment + width else opening + step
        label.rate, label.changes = (
            label.rate * weight / width * (moment <= now < moment + width),
            min(label.changes, change),
        )
        is_periodic = False
    if now < label.rests:
        label.rate, label.changes = 0.0, min(label.changes, label.rests)
    elif label.is_single and label.rate * width * max(label.peak, 1.0) > 1 - _SURE:
        chance = label.rate * width * (_part_multiplier(model, values, calendar, slot) if is_periodic else 1.0)
        if chance > 1 - _SURE:
            # At most one event in a step, with the probability that keeps the mean.
            label.rate *= -math.log1p(-min(chance, _SURE)) / chance
            if is_periodic:
                # That probability holds for the steps of this part of the period.
                last = now + (calendar.run_edges[calendar.slot_run[int(slot)] + 1] - slot) / speed
                n_steps = max(np.floor((now - edge) / width + 1e-9) + 1, np.floor((last - edge) / width))
                label.changes = min(label.changes, edge + width * n_steps)
    return is_periodic


@inner
def _next_event(
    label: Any, is_periodic: bool, area: np.ndarray, calendar: Calendar, now: float, slot: float, rng: Any
) -> float:
    if not label.rate > 0:
        return np.inf
    wait = rng.standard_exponential() / label.rate
    if is_periodic:
        # Mostly the rate changes first, even at the period's peak, and then its integral need not be inverted.
        if wait > label.peak * (label.changes - now):
            return np.inf
        reached = _area_up_to(area, calendar, slot) + wait * calendar.speed
        wait = (_slots_until(area, calendar.run_edges, reached) - slot) / calendar.speed
    return now + max(wait, 0.0)


@inner
def _choose_visitors(
    labels: Any, models: Any, fired: Any, values: np.ndarray, calendar: Calendar, slot: float, rng: Any
) -> None:
    """Set `joint` to 1 for the labels that occur in a visit, if one takes place, and to 0 for the others."""
    total, largest = 0.0, 0.0
    for index in range(len(labels)):
        labels[index].joint = labels[index].by_seat = 0.0
    for index in range(len(labels)):
        label = labels[index]
        if label.group == fired.group:
            label.joint = label.share * label.rate * _part_multiplier(models[label.model], values, calendar, slot)
            labels[label.seat].by_seat += label.joint
            total, largest = total + label.joint, max(largest, labels[label.seat].by_seat)
    is_visit = rng.random() * total < largest
    for index in range(len(labels)):
        labels[index].by_seat = rng.random() * largest if is_visit and labels[index].by_seat > 0 else -1.0
    for index in range(len(labels)):
        label = labels[index]
        point = labels[label.seat].by_seat
        labels[label.seat].by_seat, label.joint = point - label.joint, 0 <= point < label.joint


@inner
def _record(network: Network, room: Room, index: int, now: float, tick: float, is_forced: bool) -> float:
    """Make an event, tell the inputs that it acts on, and return the tick that it gets on its label's lattice."""
    label, end = network.labels[index], tick
    if label.step > 0 and not is_forced:
        opening = label.edge + label.step * np.floor((now - label.edge) / label.step)
        tick, end = opening + label.lead, opening + label.step
    if label.is_single:
        label.rests, label.changes = end, now
    network.made[index, label.n_events - label.n_past] = tick
    label.n_events, listener = label.n_events + 1, label.first_listener
    while listener >= 0:
        source = network.inputs[np.uint64(listener)]
        effect, listener = network.labels[source.effect], source.next_listener
        source.arrival = min(source.arrival, acts_from(source, effect, tick) + source.lower)
        source.expires = min(source.expires, source.arrival)
        # A rounded event acts only once its tick is over.
        acts = max(tick, now) if effect.step == 0 else now
        effect.sequel_ends = min(effect.sequel_ends, acts)
        if acts < effect.changes:
            effect.changes = acts
            _schedule(room, np.int64(source.effect), effect, now)
    return tick


@inner
def _begin_draw(network: Network, chosen: np.ndarray, values: np.ndarray, calendar: Calendar, area: np.ndarray) -> None:
    labels, steps, edges = network.labels, network.steps, calendar.run_edges
    for index in range(len(steps)):
        if steps[index].column >= 0:
            steps[index].value = values[steps[index].column]
    for index in range(len(labels)):
        labels[index].first_listener = -1
    for index in range(len(labels)):
        label, model = labels[index], network.models[chosen[index]]
        label.model, label.peak = chosen[index], 0.0
        for run in range(len(calendar.run_part) if model.first_part >= 0 else 0):
            height = values[model.first_part + calendar.run_part[run]]
            area[index, run + 1] = area[index, run] + height * (edges[run + 1] - edges[run])
            label.peak = max(label.peak, height)
        for listener in range(model.first_input, model.end):
            source = network.inputs[listener]
            if source.kind not in (AGE, DRIFT):
                source.next_listener = labels[source.cause].first_listener
                labels[source.cause].first_listener = listener


@inner
def _begin_run(network: Network, stage: Stage, stream: int, block: float, now: float, rng: Any) -> None:
    labels, birth, anchor = network.labels, stage.streams[stream, 0], stage.streams[stream, 1]
    for index in range(len(labels)):
        label, row = labels[index], stream * len(labels) + index
        label.first_past, label.edge = stage.history_offset[row], anchor + label.phase
        label.n_events = label.n_past = stage.history_offset[row + 1] - label.first_past
        label.rests, label.sequel_ends, label.renews = -np.inf, -np.inf, np.inf
        if label.renewal > 0:
            label.renews = _next_renewal(label, birth, np.ceil((now - birth) / block - 1e-9), block, rng)
    for index in range(len(labels)):
        model = network.models[labels[index].model]
        for source in range(model.first_input, model.end):
            start_input(network, network.inputs[source], now, birth, anchor)


@inner
def _run(
    network: Network,
    calendar: Calendar,
    stage: Stage,
    room: Room,
    cache: StateCache,
    look_up: Callable[[int, int, int], int],
    values: np.ndarray,
    draw: int,
    stream: int,
    rng: np.random.Generator,
) -> tuple[float, bool, int]:
    """Simulate one stream. Returns where it closed, whether at the cap, and its events; -1 if it could not go on."""
    labels, spans, n_slots, birth = network.labels, stage.spans, calendar.run_edges[-1], stage.streams[stream, 0]
    close, n_made, forced, zero = np.inf, 0, 0, spans[stage.span_offset[stream], 0]
    _begin_run(network, stage, stream, calendar.block, zero, rng)
    for span in range(stage.span_offset[stream], stage.span_offset[stream + 1]):
        now, end = spans[span, 0], spans[span, 1]
        for index in range(len(labels)):
            labels[index].changes = now
            _schedule(room, index, labels[index], now)
        while now < close:
            index, when, stop = room.winner[1], room.due[1], min(end, close)
            moment = zero + stage.forced_delay[forced] if forced < len(stage.forced_delay) else np.inf
            is_forced = moment <= min(when, stop) and labels[index].changes > now
            if is_forced:
                index, when, forced = stage.forced_label[forced], moment, forced + 1
            elif when >= stop and labels[index].changes > now:
                break
            label, now = labels[np.uint64(index)], max(now, when)
            slot = (now - spans[span, 0]) * calendar.speed + spans[span, 2]
            slot = max(slot - n_slots * np.floor(slot * (1 / n_slots)), 0.0)

            if label.changes <= now and not is_forced:
                if label.renews <= now:
                    label.level = rng.standard_gamma(label.concentration) / label.concentration
                    first = np.floor((now - birth) / calendar.block + 1e-9) + 1
                    label.renews = _next_renewal(label, birth, first, calendar.block, rng)
                (added, product, change), model = update_inputs(network, label, now), network.models[label.model]
                base = (
                    values[model.background]
                    if model.background >= 0
                    else state_rate(network, label, cache, look_up, draw)
                )
                if math.isnan(base):
                    return close, False, -1
                label.rate = (added + base) * product * label.sequel * (not label.is_blocked)
                label.changes, area = min(change, label.renews), room.area[np.uint64(index)]
                is_periodic = _keep_to_steps(label, model, values, area, calendar, now, slot)
                label.fires = _next_event(label, is_periodic, area, calendar, now, slot, rng)
                _schedule(room, index, label, now)
                continue

            is_alone, label.changes = is_forced or label.share == 0 or rng.random() > label.share, now
            _schedule(room, index, label, now)
            if not is_alone:
                _choose_visitors(labels, network.models, label, values, calendar, slot, rng)
            rounded = max(np.ceil(now), spans[span, 0] + 1 - is_forced) if calendar.rounded else now
            for cause in range(index if is_alone else 0, index + 1 if is_alone else len(labels)):
                label = labels[cause]
                if not (is_alone or label.joint > 0):
                    continue
                if n_made == stage.max_events[-1] or label.n_events - label.n_past == stage.max_events[cause]:
                    return now, True, n_made
                if label.n_events - label.n_past == network.made.shape[1]:
                    return close, False, -1
                tick, n_made = _record(network, room, cause, now, rounded, is_forced), n_made + 1
                if label.closing > 0 and rng.random() < label.closing:
                    # What is tied with the closing event can still happen, but for a second one of its own.
                    close, label.level, label.renews, label.changes = min(close, max(tick, now)), 0.0, np.inf, now
                _schedule(room, cause, label, now)
    return close, False, n_made


@loop
def simulate_runs(
    network: Network,
    calendar: Calendar,
    stage: Stage,
    draws: Draws,
    room: Room,
    cache: StateCache,
    look_up: Callable[[int, int, int], int],
    rng: np.random.Generator,
) -> int:
    """Simulate each stream once per draw.

    Returns how many events were kept, or -1 if the room ran out or a state could not be looked up.
    """
    (n_draws, n_streams, n_labels), labels, n_kept = draws.fixed.shape, network.labels, 0
    for draw in range(n_draws):
        values = draws.values[draw]
        _begin_draw(network, draws.model[draw], values, calendar, room.area)
        for stream in range(n_streams):
            span, close, is_capped, n_made = stage.span_offset[stream], np.inf, False, 0
            for _ in range(stage.attempts):
                start = stage.spans[span, 0] if span < stage.span_offset[stream + 1] else np.inf
                if rng.random() >= stage.streams[stream, 2] or start == np.inf:
                    close, is_capped, n_made = start, False, 0
                    break
                for index in range(n_labels):
                    labels[index].fixed = draws.fixed[draw, stream, index]
                    labels[index].level = draws.level[draw, stream, index]
                close, is_capped, n_made = _run(
                    network, calendar, stage, room, cache, look_up, values, draw, stream, rng
                )
                if not is_capped:
                    break
            if n_made < 0 or (stage.keep_events and n_kept + n_made > len(room.kept)):
                return -1
            room.ends[draw, stream, 0], room.ends[draw, stream, 1] = close, is_capped
            for index in range(n_labels if n_made else 0):
                count = room.counts[draw, stream, index] = labels[index].n_events - labels[index].n_past
                for event in range(count * stage.keep_events):
                    row, n_kept = room.kept[n_kept], n_kept + 1
                    row[0], row[1], row[2] = draw * n_streams + stream, network.made[index, event], index
    return n_kept
