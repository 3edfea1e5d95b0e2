"""Exact simulation of piecewise-constant event models, for examples, posterior simulation and forecasts."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bayesgem.gem.prediction import simulation_kernel as kernel
from bayesgem.gem.states.cycle import Cycle
from bayesgem.gem.states.summaries import Parents, Summary, level_names, windows_by_parent


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A graph with one or more draws of its parameters.

    Attributes
    ----------
    labels : tuple of str
    parents : one tuple of (name, window) per label
    rates : callable
        Maps a label's index and a state to its rate in each draw, shape (draws,). It is called once per state met.
    stream_multiplier : array, shape (draws, streams, labels)
    part_multiplier : array, shape (draws, parts, labels)
    summary : callable or None
        Maps the parents' events inside their windows, oldest first, to a state. None is the proximal summary.
    resolution : float or None
        If given, times are multiples of it, and events of one tick do not influence each other.
    cycle : Cycle or None
        Says which part applies when. Without it there is one part.
    """

    labels: tuple[str, ...]
    parents: Sequence[Parents]
    rates: Callable[[int, Hashable], np.ndarray | float]
    stream_multiplier: np.ndarray
    part_multiplier: np.ndarray
    summary: Summary | None = None
    resolution: float | None = None
    cycle: Cycle | None = None

    def scaled(self, factors: np.ndarray | float) -> "Dynamics":
        """The same, with each label's rates times its factor."""
        return replace(self, stream_multiplier=self.stream_multiplier * factors)


@dataclass(frozen=True, eq=False)
class Schedule:
    """When each stream is simulated, and what happened before. Both tables are sorted by stream and time.

    Attributes
    ----------
    stream, start, end : arrays, shape (pieces,)
        Half-open pieces of time. Nothing happens between a stream's pieces.
    since_anchor : array, shape (pieces,)
        How long after the anchor of the cycle each piece starts.
    history_stream, history_time, history_label : arrays, shape (events,)
        Events up to the start of their stream's first piece.
    """

    stream: np.ndarray
    start: np.ndarray
    end: np.ndarray
    since_anchor: np.ndarray
    history_stream: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    history_time: np.ndarray = field(default_factory=lambda: np.zeros(0))
    history_label: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated events, sorted by draw, stream and time.

    Attributes
    ----------
    draw, stream, time, label : arrays, shape (events,)
        Empty when only the counts were asked for.
    counts : int array, shape (draws, streams, labels)
    capped : bool array, shape (draws, streams)
        Where a stream was cut short because it reached the cap.
    """

    draw: np.ndarray
    stream: np.ndarray
    time: np.ndarray
    label: np.ndarray
    counts: np.ndarray
    capped: np.ndarray


def simulate(
    dynamics: Dynamics, schedule: Schedule, rng: np.random.Generator, *, max_events: int, keep_events: bool = True
) -> Simulation:
    """Simulate every stream once per draw, with at most `max_events` events each."""
    n_draws, n_streams, n_labels = dynamics.stream_multiplier.shape
    tick = dynamics.resolution or 1.0
    edges = [tuple(sorted(parents)) for parents in dynamics.parents]
    names = [level for own in edges for item in windows_by_parent(own).items() for level in level_names(*item)]
    wiring = _wiring(dynamics, edges)
    stage = _stage(dynamics, schedule, max_events, keep_events)
    progress = _fresh_progress(n_draws, n_streams, n_labels)
    room = int(np.diff(stage.history_offset).max(initial=0)) + 1
    cells: dict[tuple[int, Hashable], int] = {}
    while (outcome := kernel.advance(wiring, stage, progress, rng)) != kernel.DONE:
        if outcome == kernel.PAUSED:
            if progress.cursor[kernel.SIZE] + room >= len(progress.onset):
                progress = _grown(progress, "onset", "label", "run")
            continue
        key = (outcome, _current_state(dynamics, names, wiring, progress, outcome))
        if key not in cells:
            if len(cells) == len(progress.rates):
                progress = _grown(progress, "rates")
            progress.rates[len(cells)] = dynamics.rates(*key)
            progress.rates[len(cells)] *= tick
            cells[key] = len(cells)
        code = progress.code[outcome]
        entry = int(code) >> (64 - kernel.CACHE_BITS)
        progress.cache_code[outcome, entry], progress.cache_cell[outcome, entry] = code, cells[key]

    kept = np.flatnonzero(progress.run[: progress.cursor[kernel.SIZE] if keep_events else 0] >= 0)
    draw, stream = np.divmod(progress.run[kept], max(n_streams, 1))
    return Simulation(
        draw=draw,
        stream=stream,
        time=(progress.onset[kept] - wiring.rounded) * tick,
        label=progress.label[kept],
        counts=progress.counts.reshape(n_draws, n_streams, n_labels),
        capped=progress.capped.reshape(n_draws, n_streams),
    )


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    """Names for simulated streams and labels, padded so that they sort in their order."""
    return tuple(f"{prefix}{index:0{len(str(count - 1))}d}" for index in range(count))


def _wiring(dynamics: Dynamics, edges: list[Parents]) -> kernel.Wiring:
    position = {label: index for index, label in enumerate(dynamics.labels)}
    window = np.array([window for parents in edges for _, window in parents], np.float64)
    cause = np.array([position[name] for parents in edges for name, _ in parents], np.int64)
    is_parent = np.zeros((len(edges), len(edges)), np.bool_)
    is_parent[cause, np.repeat(np.arange(len(edges)), list(map(len, edges)))] = True
    return kernel.Wiring(
        edge_offset=np.cumsum([0, *map(len, edges)]),
        cause=cause,
        # The nudge keeps a window of 0.3 at three ticks of 0.1.
        window=window if dynamics.resolution is None else np.floor(window / dynamics.resolution + 1e-6),
        is_parent=is_parent,
        proximal=dynamics.summary is None,
        rounded=dynamics.resolution is not None,
    )


def _stage(dynamics: Dynamics, schedule: Schedule, max_events: int, keep_events: bool) -> kernel.Stage:
    def ticks(time: np.ndarray) -> np.ndarray:
        time = np.array(time, np.float64)
        return time if dynamics.resolution is None else np.rint(time / dynamics.resolution)

    streams = np.arange(dynamics.stream_multiplier.shape[1] + 1)
    cycle = dynamics.cycle or Cycle(np.inf, 0.0, np.zeros(1, np.int64))
    speed = cycle.n_slots / cycle.period * (dynamics.resolution or 1.0)
    slots, part_multiplier = np.arange(cycle.n_slots), np.asarray(dynamics.part_multiplier, np.float64)
    changes = np.append(np.flatnonzero(np.diff(cycle.slot_part)) + 1, cycle.n_slots)
    phase = schedule.since_anchor * cycle.n_slots / cycle.period % cycle.n_slots - ticks(schedule.start) * speed
    # Copies give the kernel the same array types on every call, so that it compiles once.
    return kernel.Stage(
        history_offset=np.searchsorted(schedule.history_stream, streams),
        history_time=ticks(schedule.history_time) + (dynamics.resolution is not None),
        history_label=np.array(schedule.history_label, np.int64),
        piece_offset=np.searchsorted(schedule.stream, streams),
        piece_start=ticks(schedule.start),
        piece_end=ticks(schedule.end),
        piece_phase=phase,
        speed=float(speed),
        slot_part=np.array(cycle.slot_part, np.int64),
        slots_left=changes[np.searchsorted(changes, slots, side="right")] - slots,
        stream_multiplier=np.array(dynamics.stream_multiplier, np.float64, order="C"),
        part_multiplier=np.hstack([part_multiplier, part_multiplier.max(axis=1, keepdims=True)]).copy(order="C"),
        max_events=int(max_events),
        keep_events=bool(keep_events),
    )


def _fresh_progress(n_draws: int, n_streams: int, n_labels: int) -> kernel.Progress:
    cursor = np.zeros(6, np.int64)
    cursor[kernel.PIECE] = -1
    return kernel.Progress(
        cursor=cursor,
        clock=np.zeros(1),
        onset=np.empty(1024),
        label=np.empty(1024, np.int32),
        run=np.empty(1024, np.int64),
        latest=np.empty(n_labels),
        expires=np.empty(n_labels),
        code=np.zeros(n_labels, np.uint64),
        level=np.empty(n_labels),
        cache_code=np.zeros((n_labels, 2**kernel.CACHE_BITS), np.uint64),
        cache_cell=np.zeros((n_labels, 2**kernel.CACHE_BITS), np.int32),
        rates=np.empty((4 * n_labels, n_draws)),
        counts=np.zeros((n_draws * n_streams, n_labels), np.int32),
        capped=np.zeros(n_draws * n_streams, np.bool_),
    )


def _grown(progress: kernel.Progress, *names: str) -> kernel.Progress:
    return progress._replace(**{name: np.concatenate([getattr(progress, name)] * 2) for name in names})


def _current_state(
    dynamics: Dynamics, names: list[str], wiring: kernel.Wiring, progress: kernel.Progress, effect: int
) -> Hashable:
    own = slice(wiring.edge_offset[effect], wiring.edge_offset[effect + 1])
    causes, windows, now = wiring.cause[own], wiring.window[own], progress.clock[0]
    if dynamics.summary is None:
        terms = zip(causes.tolist(), names[own], (progress.latest[causes] + windows > now).tolist(), strict=True)
        # Going backwards leaves each parent with its shortest open window.
        return tuple(sorted({cause: name for cause, name, is_open in reversed(list(terms)) if is_open}.values()))
    reach = np.full(len(dynamics.labels), -np.inf)
    np.maximum.at(reach, causes, windows)
    seen = slice(progress.cursor[kernel.FIRST], progress.cursor[kernel.VISIBLE])
    onset, label = progress.onset[seen], progress.label[seen]
    first = np.searchsorted(onset, now - 2 * windows.max(initial=0.0))
    onset, label = onset[first:], label[first:]
    # Tied events are listed by label, as they are in a log.
    order = np.lexsort((label, onset))
    return dynamics.summary(tuple(dynamics.labels[label[i]] for i in order if onset[i] + reach[label[i]] > now))
