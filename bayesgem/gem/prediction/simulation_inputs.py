"""A label's rate in a simulation, kept up to date as time passes. Times are ticks since a stream's zero, as floats.

A label's model has *inputs*. A *window* counts a cause's events between two delays: a trigger, or a parent under the
user's summary. A *curve* is a step function of the age of a cause's latest event, or of a clock: a factor, a sequel, a
profile or a table's parent. Each input knows until when its value holds, and is left alone until then.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesgem.compiled import inner

# The kinds of input, in the order in which a model lists them. The first two are windows.
TRIGGER, SUMMARISED, PARENT, FACTOR, AGE, DRIFT, SEQUEL = range(7)

# A record holds what the model says, and after that what a run keeps of it. Unsigned indices are quicker.
STEP = np.dtype(
    [
        ("upper", "f8"),
        ("column", "i4"),  # in the draws' values; -1 for a multiplier of 1
        ("name", "i4"),  # the number of a parent's level; -1 for none
        ("value", "f8"),
    ],
    align=True,
)
INPUT = np.dtype(
    [
        *((name, "u4") for name in ("kind", "cause", "effect", "first_step", "last_step")),
        ("lower", "f8"),  # where a window opens; its one step says where it closes
        ("delay", "f8"),  # as in `Timeline.delay`
        ("step", "u4"),  # the one that applies now
        ("value", "f8"),
        ("expires", "f8"),
        ("n_entered", "i8"),  # the cause's events that have begun to act ...
        ("n_left", "i8"),  # ... and those that have left a window
        ("arrival", "f8"),  # when the next one begins to
        ("origin", "f8"),  # of a curve's steps
        ("next_listener", "i8"),  # the next input with the same cause, or -1
    ],
    align=True,
)
MODEL = np.dtype(
    [
        *((name, "u4") for name in ("first_input", "first_curve", "first_sequel", "end")),
        ("background", "i8"),  # its column, or -1 for a table
        ("first_part", "i8"),  # the column of the period's first multiplier, or -1
    ],
    align=True,
)
LABEL = np.dtype(
    [
        *((name, "f8") for name in ("concentration", "renewal", "closing")),
        *(("step", "f8"), ("phase", "f8"), ("moment", "i8")),  # its lattice, and when a step's events are drawn
        ("lead", "f8"),  # how far into its step an event is dated
        *(("group", "u4"), ("share", "f8"), ("seat", "u4"), ("is_single", "?")),  # as in `Coincidence`
        ("is_blocked", "?"),
        ("model", "u4"),
        ("first_listener", "i8"),
        ("peak", "f8"),  # of the period's multipliers
        ("edge", "f8"),  # of one step of its lattice
        *(("first_past", "i8"), ("n_past", "i8"), ("n_events", "i8")),  # the history is among the events
        *(("fixed", "f8"), ("level", "f8"), ("renews", "f8")),  # the stream's multipliers, and when the second ends
        *(("sequel", "f8"), ("sequel_ends", "f8")),
        *(("rate", "f8"), ("changes", "f8")),  # but for the period
        ("fires", "f8"),
        ("rests", "f8"),  # until when it cannot occur again
        *(("joint", "f8"), ("by_seat", "f8")),  # its rate in a visit, and that of the seat with its number
    ],
    align=True,
)


class Network(NamedTuple):
    """Record arrays of the types above, the ticks of all histories, and those `made` in a run, (labels, events)."""

    labels: Any
    models: Any
    inputs: Any
    steps: Any
    history: np.ndarray
    made: np.ndarray


class StateCache(NamedTuple):
    """The rates of the tables' states, in a direct-mapped cache."""

    code: np.ndarray  # (slots,): a state's hash ...
    row: np.ndarray  # (slots,): ... and its row in `rate`, which fills from the top
    rate: np.ndarray  # (slots, draws)
    recent: np.ndarray  # where the names behind a new state are handed over, under a summary in order of time
    order: np.ndarray  # their ticks


@inner
def acts_from(source: Any, effect: Any, tick: float) -> float:
    """When an event of an input's cause starts to act, as in `Timeline.onsets`."""
    tick += source.delay
    return effect.edge + effect.step * np.ceil((tick - effect.edge) / effect.step - 1e-9) if effect.step > 0 else tick


@inner
def _onset(network: Network, source: Any, index: int) -> float:
    cause = network.labels[source.cause]
    if index >= cause.n_events:
        return np.inf
    if index < cause.n_past:
        tick = network.history[np.uint64(cause.first_past + index)]
    else:
        tick = network.made[source.cause, np.uint64(index - cause.n_past)]
    return acts_from(source, network.labels[source.effect], tick)


@inner
def _events_older(network: Network, source: Any, delay: float, now: float) -> int:
    low, high = 0, network.labels[source.cause].n_events
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if _onset(network, source, middle) + delay <= now else (low, middle)
    return low


@inner
def start_input(network: Network, source: Any, now: float, birth: float, anchor: float) -> None:
    """Skip the part of a history that is over, and leave the rest to the next update."""
    source.expires = -np.inf
    if source.kind in (AGE, DRIFT):
        source.step, source.origin, source.arrival = source.first_step, birth if source.kind == AGE else anchor, np.inf
        return
    reach = network.steps[source.first_step].upper if source.kind <= SUMMARISED else 0.0
    source.n_left = _events_older(network, source, reach, now)
    source.n_entered = source.n_left if source.kind <= SUMMARISED else max(source.n_left - 1, 0)
    # A curve's last step never ends, and has a multiplier of 1.
    source.step, source.origin = source.last_step, -1e300
    source.arrival = _onset(network, source, source.n_entered) + source.lower


@inner
def _update_window(network: Network, source: Any, now: float) -> None:
    step = network.steps[source.first_step]
    while source.arrival <= now:
        source.n_entered += 1
        source.arrival = _onset(network, source, source.n_entered) + source.lower
    while True:
        departure = _onset(network, source, source.n_left) + step.upper
        if departure > now:
            break
        source.n_left += 1
    source.value, source.expires = (source.n_entered - source.n_left) * step.value, min(source.arrival, departure)


@inner
def _admit(network: Network, source: Any, now: float) -> None:
    """Start a curve anew with each event that has arrived."""
    while source.arrival <= now:
        source.step, source.origin, source.n_entered = source.first_step, source.arrival, source.n_entered + 1
        source.arrival = _onset(network, source, source.n_entered)


@inner
def _move_on(steps: Any, source: Any, now: float) -> None:
    at = np.uint64(source.step)
    while source.origin + steps[at].upper <= now:
        at += np.uint64(1)
    source.step, source.value = at, steps[at].value
    source.expires = min(source.arrival, source.origin + steps[at].upper)


@inner
def _update_sequels(network: Network, label: Any, now: float) -> None:
    """Every label can end a sequel, so these inputs are many. Only those of the newest events are running."""
    model, newest, product, change = network.models[label.model], -np.inf, 1.0, np.inf
    for index in range(model.first_sequel, model.end):
        source = network.inputs[index]
        _admit(network, source, now)
        newest, change = max(newest, source.origin), min(change, source.arrival)
    for index in range(model.first_sequel, model.end):
        source = network.inputs[index]
        if source.origin == newest:
            _move_on(network.steps, source, now)
            product, change = product * source.value, min(change, source.expires)
    label.sequel, label.sequel_ends = product, change


@inner
def update_inputs(network: Network, label: Any, now: float) -> tuple[float, float, float]:
    """Return the sum of a label's triggers, the product of its multipliers, and until when both hold."""
    if label.sequel_ends <= now:
        _update_sequels(network, label, now)
    model, added, product, change = network.models[label.model], 0.0, label.level * label.fixed, label.sequel_ends
    for index in range(model.first_input, model.first_curve):
        source = network.inputs[index]
        if source.expires <= now:
            _update_window(network, source, now)
        added, change = added + source.value, min(change, source.expires)
    for index in range(model.first_curve, model.first_sequel):
        source = network.inputs[index]
        if source.expires <= now:
            _admit(network, source, now)
            _move_on(network.steps, source, now)
        product, change = product * source.value, min(change, source.expires)
    return added, product, change


@inner
def _scrambled(number: Any) -> int:
    """A hash whose bits all look random."""
    code = np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    code = (code ^ (code >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(code ^ (code >> np.uint64(27)))  # type: ignore[return-value]


@inner
def state_rate(network: Network, label: Any, cache: StateCache, look_up: Any, draw: int) -> float:
    """The rate of a table's state, or NaN if looking it up failed.

    A table knows a state only by a hash of the recent events behind it. For a new one, `look_up(model, size, slot)`
    calls back to Python: that is how summaries written in Python, and tables with more states than could be listed, run
    at compiled speed.
    """
    model, recent, order, size = network.models[label.model], cache.recent, cache.order, 0
    for index in range(model.first_input, model.first_sequel):
        source = network.inputs[index]
        name = network.steps[source.step].name
        if source.kind == PARENT and name >= 0:
            recent[size], size = name, size + 1
        for event in range(source.n_left, source.n_entered if source.kind == SUMMARISED else 0):
            place, size, tick = min(size, len(recent) - 1), size + 1, _onset(network, source, event)
            while place > 0 and order[place - 1] > tick:
                order[place], recent[place], place = order[place - 1], recent[place - 1], place - 1
            order[place], recent[place] = tick, name
    code = _scrambled(np.int64(label.model))
    for place in range(min(size, len(recent))):
        code = _scrambled(code + recent[place])
    slot = code & (len(cache.code) - 1)
    if cache.code[slot] != code and look_up(np.int64(label.model), size, slot):
        return np.nan
    cache.code[slot] = code
    return cache.rate[cache.row[slot], draw]
