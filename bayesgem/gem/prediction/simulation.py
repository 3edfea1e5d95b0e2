"""Exact simulation of piecewise-constant event models, for examples, posterior simulation and forecasts."""

import ctypes
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesgem.errors import InputError
from bayesgem.gem.arrays import running
from bayesgem.gem.model.structure import Structure
from bayesgem.gem.prediction import simulation_inputs as wired
from bayesgem.gem.prediction import simulation_kernel as kernel
from bayesgem.gem.states.coincidence import Coincidence
from bayesgem.gem.states.cycle import Cycle, place
from bayesgem.gem.states.summaries import Summary, level_names, windows_by_parent
from bayesgem.gem.states.timeline import Timeline

_CACHE_SLOTS = 2**14
_MAX_RECENT = 100_000
_ROOM = 4_000_000
_LookUp = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
# The upper bound of a step, its column in the draws' values, and the name of the parent's level that it stands for.
_Step = tuple[float, int, str]


class Variant(NamedTuple):
    """One structure of a label, and the draws that have it.

    Attributes
    ----------
    rows : int array
    rate_of : callable
        Maps a state to its rate in each of those draws.
    values : shape (rows, parameters)
        Of the terms, the profiles and the period's parts.
    """

    structure: Structure
    rows: np.ndarray
    rate_of: Callable[[Hashable], np.ndarray | float]
    values: np.ndarray


class Simulation(NamedTuple):
    """Simulated streams. Ticks are floats on the timeline's axis, less the stream's zero.

    Attributes
    ----------
    counts : int array, shape (draws, streams, labels)
    end, capped : shape (draws, streams)
        Where a stream closed or reached the cap, and infinity otherwise; and which of the two it was.
    draw, stream, tick, label : shape (events,)
        Empty when only the counts were asked for.
    """

    counts: np.ndarray
    end: np.ndarray
    capped: np.ndarray
    draw: np.ndarray
    stream: np.ndarray
    tick: np.ndarray
    label: np.ndarray


@dataclass(frozen=True, eq=False)
class Simulator:
    """Draws of all labels' parameters, set to run over the spans of a timeline.

    Events up to the start of each stream's first span are its history.

    Attributes
    ----------
    variants : one list per label
    forced : mapping
        Labels that occur at these delays after the start, and not otherwise.
    """

    timeline: Timeline
    variants: Sequence[Sequence[Variant]]
    n_draws: int
    summary: Summary | None = None
    cycle: Cycle | None = None
    block_length: float | None = None
    forced: Mapping[str, Sequence[float]] = field(default_factory=dict)
    ties: Coincidence | None = None

    def run(
        self,
        streams: slice,
        level: np.ndarray,
        rng: np.random.Generator,
        *,
        max_events: int | np.ndarray,
        attempts: int = 1,
        keep_events: bool = True,
        is_open: np.ndarray | float = 1.0,
    ) -> Simulation:
        """Simulate some streams from their multipliers' first `level`, (draws, streams, labels).

        A run that reaches `max_events`, which may be one number for each label and a last for all, is drawn again, up
        to so many `attempts`.
        """
        (models, inputs, steps), model, values, names = self._wired
        flat, failures = [variant for label in self.variants for variant in label], []
        cache = wired.StateCache(
            code=np.zeros(_CACHE_SLOTS, np.int64),
            row=np.zeros(_CACHE_SLOTS, np.int64),
            rate=np.empty((_CACHE_SLOTS, self.n_draws)),
            recent=np.zeros(_MAX_RECENT, np.int64),
            order=np.empty(_MAX_RECENT),
        )
        rows = itertools.cycle(range(_CACHE_SLOTS))

        def look_up(number: int, size: int, slot: int) -> int:
            # An exception cannot pass through compiled code, so it is raised once that has returned.
            try:
                if size > _MAX_RECENT:
                    raise InputError(f"A summary would be given more than {_MAX_RECENT:,} events. Use shorter windows.")
                active = tuple(names[step] for step in cache.recent[:size].tolist())
                state = tuple(sorted(active)) if self.summary is None else self.summary(active)
                if (row := next(rows)) == 0:
                    cache.code[:] = 0
                cache.row[slot] = row
                cache.rate[row, flat[number].rows] = flat[number].rate_of(state) * self.timeline.tick
            except BaseException as error:
                failures.append(error)
            return len(failures)

        fixed, level = self._covariate_multipliers(streams, level.shape), np.array(level, np.float64, order="C")
        draws, calendar = kernel.Draws(model, values, fixed, level), self._calendar
        stage = self._stage(streams, is_open, max_events, attempts, keep_events)
        n_labels, state, n_kept = level.shape[2], rng.bit_generator.state, -1
        per_label, n_events = min(np.max(max_events), _ROOM // n_labels) + 1, _ROOM * keep_events
        n_nodes = 2 << (n_labels - 1).bit_length()
        while n_kept < 0:
            made = np.empty((n_labels, per_label))
            network = wired.Network(self._labels.copy(), models, inputs.copy(), steps.copy(), self._tables[1], made)
            room = kernel.Room(
                *(np.zeros(level.shape, np.int32), np.zeros((*level.shape[:2], 2)), np.empty((n_events, 3))),
                *(np.zeros((n_labels, len(calendar.run_edges))), np.full(n_nodes, np.inf), np.zeros(n_nodes, np.int64)),
            )
            # The same random numbers again, so that long runs are no less likely for having needed more room.
            rng.bit_generator.state, per_label, n_events = state, 4 * per_label, 4 * n_events
            n_kept = kernel.simulate_runs(network, calendar, stage, draws, room, cache, _LookUp(look_up), rng)
            if failures:
                raise failures[0]
        counts, ends, events = room.counts, room.ends, room.kept[:n_kept].copy()
        draw, stream = np.divmod(events[:, 0].astype(np.int64), max(level.shape[1], 1))
        stream += streams.start
        return Simulation(
            counts, ends[..., 0], ends[..., 1] > 0, draw, stream, events[:, 1], events[:, 2].astype(np.int32)
        )

    @cached_property
    def _wired(self) -> tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray, list[str]]:
        """The records of the models, their inputs and their steps; each draw's models and values; the steps' names."""
        timeline, chosen, n_columns = self.timeline, np.zeros((self.n_draws, len(self.variants)), np.int64), 0
        blocks: list[np.ndarray] = []
        models: list[tuple[int, ...]] = []
        inputs: list[tuple[float, ...]] = []
        steps: list[_Step] = []
        for label, (structure, rows, rate_of, values) in (
            (at, variant) for at, each in enumerate(self.variants) for variant in each
        ):
            chosen[rows, label], is_table = len(models), bool(structure.parents) or self.summary is not None
            table = np.zeros((self.n_draws, 1 + values.shape[1]))
            table[rows, 0], table[rows, 1:] = 0.0 if is_table else rate_of(()), values
            table[:, : 1 + structure.n_triggers] *= timeline.tick
            found = sorted(self._inputs(structure, n_columns + 1), key=lambda row: row[0])
            ranges = np.searchsorted([row[0] for row in found], [0, wired.PARENT, wired.SEQUEL, np.inf]) + len(inputs)
            first_part = n_columns + table.shape[1] - self.cycle.n_parts if self.cycle and structure.period else -1
            models.append((*ranges, -1 if is_table else n_columns, first_part))
            for kind, cause, lower, own in found:
                delay, first = timeline.delay(cause, structure.effect), len(steps)
                steps += own
                inputs.append((kind, timeline.index[cause], label, first, len(steps) - 1, lower, delay))
            blocks.append(table)
            n_columns += table.shape[1]
        # A parent multiplies by 1, and one under a summary adds 0.
        rows_of_steps = [
            (upper, column, at if name else -1, not name or self.summary is None)
            for at, (upper, column, name) in enumerate(steps)
        ]
        records = _records(wired.MODEL, models), _records(wired.INPUT, inputs), _records(wired.STEP, rows_of_steps)
        for bounds in (records[1]["lower"], records[2]["upper"]):
            bounds[:] = np.where(np.isinf(bounds), bounds, timeline.ticks_in(bounds))
        return records, chosen, np.hstack(blocks), [name for *_, name in steps]

    @cached_property
    def _labels(self) -> np.ndarray:
        timeline, rows = self.timeline, []
        ties, closing = self.ties or Coincidence.by_chance(len(self.variants)), timeline.conventions.endings.closing
        for label, variants, *tied in zip(timeline.labels, self.variants, *ties, strict=True):
            (step, phase), frailty = timeline.edges_of(label), variants[0].structure.frailty or (1.0, 0.0)
            lattice = step, phase, self._moment(label), 1.0 if timeline.rounded else 1e-6 * step
            rows.append((*frailty, closing.get(label, 0.0), *lattice, *tied, label in self.forced))
        return _records(wired.LABEL, rows)

    @cached_property
    def _calendar(self) -> kernel.Calendar:
        timeline, cycle = self.timeline, self.cycle or Cycle(np.inf, 0.0, np.zeros(1, np.int64))
        edges = np.flatnonzero(np.diff(cycle.slot_part, prepend=-1, append=-1))
        return kernel.Calendar(
            run_edges=edges.astype(float),
            run_part=np.array(cycle.slot_part[edges[:-1]], np.int64),
            slot_run=np.searchsorted(edges[:-1], np.arange(cycle.n_slots + 1), side="right") - 1,
            speed=float(timeline.tick * cycle.n_slots / cycle.period),
            block=max(float(timeline.ticks_in(self.block_length or 0)), 1.0),
            rounded=bool(timeline.rounded),
        )

    def _moment(self, label: str) -> int:
        lattice = self.timeline.conventions.lattices.get(label)
        return (
            kernel.ANY_TIME
            if lattice is None
            else kernel.AT_END
            if lattice.leaders
            else kernel.ANY_TIME
            if lattice.is_rounding
            else kernel.AT_START
        )

    def _inputs(self, structure: Structure, column: int) -> Iterator[tuple[int, str, float, list[_Step]]]:
        """Each input's kind, its cause, the delay at which it opens, and its steps."""
        rest: _Step = np.inf, -1, ""
        for cause, windows in windows_by_parent(structure.parents).items():
            levels = [(window, -1, name) for window, name in zip(windows, level_names(cause, windows), strict=True)]
            yield (
                (wired.SUMMARISED, cause, 0.0, levels[:1])
                if self.summary is not None
                else (wired.PARENT, cause, 0.0, [*levels, rest])
            )
        for (kind, cause), terms in structure.curves.items():
            steps: list[_Step] = []
            for term in terms:
                if kind == "trigger":
                    yield wired.TRIGGER, cause, term.lower, [(term.upper, column, "")]
                else:
                    steps += [(term.lower, -1, "")] * (term.lower > (steps[-1][0] if steps else 0))
                    steps.append((term.upper, column, ""))
                column += 1
            if steps:
                yield wired.FACTOR if kind == "factor" else wired.SEQUEL, cause, 0.0, [*steps, rest]
        if sequels := {cause for kind, cause in structure.curves if kind == "sequel"}:
            for label in self.timeline.labels:
                if label not in (*sequels, *structure.ignored):
                    yield wired.SEQUEL, label, 0.0, [rest]
        for profile in structure.profiles:
            if profile.kind != "covariate":
                steps = [(upper, column + at, "") for at, upper in enumerate([*profile.cuts, np.inf])]
                yield wired.AGE if profile.kind == "age" else wired.DRIFT, structure.effect, 0.0, steps
            column += profile.size

    def _covariate_multipliers(self, streams: slice, shape: tuple[int, ...]) -> np.ndarray:
        fixed, covariates = np.ones(shape), self.timeline.log.covariates.iloc[streams]
        for label, (structure, rows, _, values) in (
            (at, variant) for at, each in enumerate(self.variants) for variant in each
        ):
            column = len(structure.terms)
            for profile in structure.profiles:
                if profile.kind == "covariate":
                    factors = np.column_stack([values[:, column : column + profile.size], np.ones(len(values))])
                    fixed[rows, :, label] *= factors[:, profile.levels_in(covariates)]
                column += profile.size
        return fixed

    @cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        """The histories, and the fields of `Stage` that describe all streams."""
        timeline, n_labels = self.timeline, len(self.timeline.labels)
        stream, zero = timeline.span_stream, timeline.stream_zero
        ticks, label = (
            np.concatenate(timeline.history),
            np.repeat(np.arange(n_labels), list(map(len, timeline.history))),
        )
        owner = timeline.stream_of(ticks)
        early = np.flatnonzero(ticks <= timeline.openings[owner])
        key = owner[early] * n_labels + label[early]
        early = early[np.argsort(key, kind="stable")]
        slot = place(self.cycle, timeline).shift if self.cycle else np.zeros(len(stream))
        return (
            running(np.bincount(key, minlength=timeline.n_streams * n_labels)),
            (ticks[early] - zero[owner[early]]).astype(float),
            np.searchsorted(stream, np.arange(timeline.n_streams + 1)),
            np.column_stack([timeline.span_start - zero[stream], timeline.span_end - zero[stream], slot]),
            np.column_stack([timeline.stream_birth - zero, timeline.stream_anchor - zero]),
        )

    def _stage(
        self, streams: slice, is_open: np.ndarray | float, max_events: Any, attempts: int, keep_events: bool
    ) -> kernel.Stage:
        (history_offset, _, span_offset, spans, clocks), labels = self._tables, self.timeline.labels
        forced = sorted(
            (delay / self.timeline.tick, labels.index(label))
            for label, delays in self.forced.items()
            for delay in delays
        )
        delay, label = np.array(forced, float).reshape(-1, 2).T
        return kernel.Stage(
            history_offset=history_offset[streams.start * len(labels) : streams.stop * len(labels) + 1],
            span_offset=span_offset[streams.start : streams.stop + 1],
            spans=spans,
            streams=np.column_stack([clocks, np.broadcast_to(is_open, len(clocks))])[streams].astype(float),
            forced_delay=np.ceil(delay - 1e-6) if self.timeline.rounded else delay.copy(),
            forced_label=label.astype(np.int64),
            max_events=np.full(len(labels) + 1, max_events, np.int64),
            attempts=attempts,
            keep_events=bool(keep_events),
        )


def _records(dtype: np.dtype, rows: Sequence[tuple[Any, ...]]) -> np.ndarray:
    """Records whose first fields are given, and whose others are 0."""
    records = np.zeros(len(rows), dtype)
    for name, column in zip(dtype.names or (), zip(*rows, strict=True), strict=False):
        records[name] = column
    return records
