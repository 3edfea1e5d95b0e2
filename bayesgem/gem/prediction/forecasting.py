"""Simulate from the posterior: the futures that may follow a history, and whole logs."""

import warnings
import zlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.arguments import known_name, whole_number
from bayesgem.errors import DataWarning, InputError
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.model.average import ModelAverage
from bayesgem.gem.model.label_model import INTERVAL, LabelModel, Setting
from bayesgem.gem.model.measure import integral
from bayesgem.gem.prediction.histories import Placed, aligned, setting_of, with_fitted_past
from bayesgem.gem.prediction.schedules import as_log, future_of, lay_out_whole, new_streams, times_of, whole_steps
from bayesgem.gem.prediction.simulation import Simulation, Simulator, Variant
from bayesgem.gem.states.timeline import Timeline
from bayesgem.messages import counted
from bayesgem.parallel import run_tasks
from bayesgem.progress import progress_bar
from bayesgem.tables.instants import shown

MAX_EVENTS = 100_000_000
MAX_COUNTS = 250_000_000
# By default the draws of a forecast or a check cost about this many visits to a label or a term: a second or two.
_EFFORT = 40_000_000
# Triggers and factors can combine in ways that the log never showed, and then feed on each other without end. A run
# with so many times the events of the busiest stream is taken for that, and is drawn again.
_RUNAWAY, _ATTEMPTS = 2, 5
# One task simulates about this many runs times labels.
_TASK = 200_000


@dataclass(frozen=True, eq=False)
class Scenario:
    """What is to be simulated from a posterior.

    Attributes
    ----------
    timeline
        The spans to simulate, with their history.
    evidence
        What the streams' multipliers are learned from.
    renewing : bool
        Whether the simulation goes on from the evidence, rather than repeats it.
    """

    average: ModelAverage
    timeline: Timeline
    evidence: Setting
    renewing: bool = True
    forced: Mapping[str, Sequence[float]] = field(default_factory=dict)
    is_open: np.ndarray | float = 1.0

    @cached_property
    def expected_events(self) -> float:
        return expected_events(self.average, self.timeline.exposure)

    def number_of_draws(self, asked: int | None, least: int, most: int) -> int:
        """The draws asked for, or else as many as the effort allows, within limits."""
        n_streams, n_labels = self.timeline.n_streams, len(self.timeline.labels)
        work = n_labels + 10 + sum(len(model.structure.terms) for model in self.average.selected.values())
        draws = int(np.clip(_EFFORT / ((self.expected_events + 2 * n_streams) * work), least, most))
        draws = draws if asked is None else whole_number("draws", asked, 1)
        _check_size(draws, n_streams, n_labels, self.expected_events)
        return draws

    def run(
        self, n_draws: int, seed: int, *, keep_events: bool, max_events: int | None = None, progress: bool | None = None
    ) -> Iterator[Simulation]:
        """Yield the simulations of one group of streams after the other."""
        average, timeline, setting = self.average, self.timeline, self.average.setting
        sequence = np.random.SeedSequence(whole_number("seed", seed, 0))
        tasks = zip(average.weighted.values(), sequence.spawn(len(timeline.labels)), strict=True)
        is_large = (setting.timeline.log.n_events + n_draws * self.expected_events) * len(timeline.labels) > 10 * _TASK
        drawn = list(run_tasks(_draw_label, ((self, n_draws, *task) for task in tasks), None, is_large=is_large))
        variants = [[variant for variant, _, _ in of_label] for of_label in drawn]
        simulator = Simulator(
            timeline,
            variants,
            n_draws,
            setting.asked.summary,
            setting.cycle,
            setting.block_length,
            self.forced,
            average.ties,
        )
        cap, n_streams, n_capped = max_events or self._caps, timeline.n_streams, 0
        size = max(min(_TASK // (n_draws * len(timeline.labels)), -(-n_streams // 8)), 1)
        groups = [slice(first, min(first + size, n_streams)) for first in range(0, n_streams, size)]
        run = partial(
            self._run_group,
            simulator,
            drawn,
            max_events=cap,
            attempts=1 if max_events else _ATTEMPTS,
            keep_events=keep_events,
        )
        with progress_bar(n_streams, "simulating", progress) as bar:
            for found in run_tasks(run, zip(groups, sequence.spawn(len(groups)), strict=True), None, is_large=is_large):
                n_capped += int(found.capped.sum())
                bar.update(found.counts.shape[1])
                yield found
        if n_capped > (0 if max_events else 0.01 * n_draws * n_streams):
            share = f"{n_capped:,} of {counted(n_draws * n_streams, 'simulated stream')}"
            limit = f"the cap of {cap:,} events" if max_events else f"{_RUNAWAY} times the events of any real one"
            warnings.warn(f"{share} reached {limit}, and end there.", DataWarning, stacklevel=4)

    def _run_group(
        self,
        simulator: Simulator,
        drawn: Sequence[Sequence[tuple[Variant, Placed, np.ndarray]]],
        streams: slice,
        seed: np.random.SeedSequence,
        **options: Any,
    ) -> Simulation:
        rng = np.random.default_rng(seed)
        level = np.ones((simulator.n_draws, streams.stop - streams.start, len(drawn)))
        for label, of_label in enumerate(drawn):
            for variant, placed, values in (each for each in of_label if each[1].model.structure.frailty):
                level[variant.rows, :, label] = placed.draw_levels(values, streams, rng, self.renewing)
        return simulator.run(streams, level, rng, is_open=self.is_open, **options)

    @property
    def _caps(self) -> np.ndarray:
        """The events of each label, and of all, beyond which a run has run away.

        That is several times the most that any stream had in as long a time. What an intervention reaches may go far
        beyond that.
        """
        timeline, fitted = self.timeline, self.average.setting.timeline
        length = np.bincount(timeline.span_stream, timeline.span_end - timeline.span_start, 1).max() * timeline.tick

        def busiest(known: Timeline) -> list[int]:
            width, each = known.to_ticks(length), (*known.history, known.event_ticks)
            return [
                (np.searchsorted(ticks, ticks + width, side="right") - np.arange(len(ticks))).max(initial=0)
                for ticks in each
            ]

        most = np.maximum(
            np.multiply(busiest(fitted), max(length / (fitted.reach * fitted.tick), 1)), busiest(self.evidence.timeline)
        )
        if self.forced:
            reached = self.average.reached_by(self.forced)
            most[[*(label in reached for label in timeline.labels), True]] = most[-1] + 10 * sum(
                map(len, self.forced.values())
            )
        return np.minimum(_RUNAWAY * (most + 10), MAX_EVENTS).astype(np.int64)


def expected_events(average: ModelAverage, exposure: float) -> float:
    fitted = average.setting.timeline
    return fitted.log.n_events / fitted.exposure * exposure


def after(average: ModelAverage, history: Any, horizon: Any, do: Mapping[str, Any] | None = None) -> Scenario:
    """The scenario of the `horizon` that follows each stream of a history."""
    fitted = average.setting.timeline
    log, length = with_fitted_past(fitted.log, aligned(fitted.log, history)), whole_steps(fitted, horizon, "horizon")
    _check_size(1, log.n_streams, len(log.labels), expected_events(average, length * log.n_streams))
    evidence = setting_of(average.setting, log)
    forced, future = _interventions(fitted.log, do), future_of(log, fitted, length)
    return Scenario(average, future, evidence, forced=forced, is_open=still_open(average, evidence))


def still_open(average: ModelAverage, evidence: Setting) -> np.ndarray:
    """The probability that each stream has not closed, given its last events and the silence since."""
    timeline = evidence.timeline
    log, ticks = timeline.log, timeline.event_ticks
    latest = np.zeros(log.n_streams, np.int64)
    latest[log.stream_index] = ticks
    chance = np.array([timeline.conventions.endings.closing.get(label, 0.0) for label in log.labels])
    is_open = np.ones(log.n_streams)
    np.multiply.at(
        is_open, log.stream_index, np.where(ticks == latest[log.stream_index], 1 - chance[log.label_index], 1)
    )
    doubtful = np.flatnonzero((is_open > 0) & (is_open < 1))
    end = timeline.stream_zero[doubtful] + timeline.reach
    if len(doubtful) and (timeline.span_end[np.searchsorted(timeline.span_end, end) - 1] > latest[doubtful]).any():
        silence = np.zeros(len(doubtful))
        for placed in (Placed(model, evidence) for model in average.selected.values()):
            along = placed.measure(placed.point.smoothed.mean)
            silence += integral(along, end) - integral(along, latest[doubtful])
        quiet = is_open[doubtful] * np.exp(-silence)
        is_open[doubtful] = quiet / (quiet + 1 - is_open[doubtful])
    return is_open


def forecast(scenario: Scenario, draws: int | None, seed: int, progress: bool | None) -> pd.DataFrame:
    log, n_draws = scenario.timeline.log, scenario.number_of_draws(draws, 100, 2000)
    groups = [
        summarise_counts(found.counts) | {"probability": (found.counts > 0).mean(axis=0).ravel()}
        for found in scenario.run(n_draws, seed, keep_events=False, progress=progress)
    ]
    names = {"stream": np.repeat(log.streams, len(log.labels)), "label": np.tile(log.labels, log.n_streams)}
    return pd.DataFrame(names | {name: np.concatenate([group[name] for group in groups]) for name in groups[0]})


def paths(scenario: Scenario, draws: int, seed: int, progress: bool | None) -> pd.DataFrame:
    timeline, n_draws = scenario.timeline, scenario.number_of_draws(draws, 1, 1)
    if (expected := n_draws * scenario.expected_events) > MAX_EVENTS:
        raise InputError(
            f"These paths would hold about {expected:,.0f} events; the limit is {MAX_EVENTS:,}. Ask for less."
        )
    found = list(scenario.run(n_draws, seed, keep_events=True, progress=progress))
    draw, stream, tick, label = (np.concatenate([result[at] for result in found]) for at in range(3, 7))
    order, log = np.lexsort((label, tick, stream, draw)), timeline.log
    return pd.DataFrame(
        {
            "draw": draw[order],
            "stream": pd.Index(log.streams, dtype=str).take(stream[order]),
            "time": shown(times_of(timeline, stream[order], tick[order]), log.timezone),
            "label": pd.Index(log.labels, dtype=str).take(label[order]),
        }
    )


def replica(average: ModelAverage) -> Scenario:
    """The fitted streams once more, with their own spans, opening events and multipliers.

    A stream that closed might have gone on, so it may run for as long as the longest one did.
    """
    fitted = average.setting.timeline
    log = replace(fitted.log, notes=("Simulated from the posterior.",))
    if (closed := still_open(average, average.setting) < 1).any():
        is_extended = closed[log.span_stream] & (np.diff(log.span_stream, append=-1) != 0) & ~log.end_declared
        log = replace(
            log, span_end=np.where(is_extended, log.span_start + (log.span_end - log.span_start).max(), log.span_end)
        )
    return Scenario(average, lay_out_whole(log, fitted.conventions), average.setting, renewing=False)


def simulate_log(
    average: ModelAverage, n_streams: int | None, duration: Any, max_events: int | None, seed: int
) -> EventLog:
    for name, value in (("n_streams", n_streams), ("max_events", max_events)):
        if value is not None:
            whole_number(name, value, 1)
    fitted = average.setting.timeline
    if n_streams is None and duration is None:
        scenario = replica(average)
    else:
        length = fitted.exposure / fitted.n_streams if duration is None else fitted.log.to_length(duration)
        if (
            expected := expected_events(average, length * (n_streams := n_streams or fitted.n_streams))
        ) + n_streams > MAX_EVENTS:
            raise InputError(f"That would be about {expected:,.0f} events; the limit is {MAX_EVENTS:,}. Ask for less.")
        log = new_streams(fitted, n_streams, duration, np.random.default_rng(whole_number("seed", seed, 0)))
        timeline = lay_out_whole(replace(log, notes=("Simulated from the posterior.",)), fitted.conventions)
        none = timeline.span_start[:0]
        unseen = replace(timeline, span_start=none, span_end=none, span_stream=none)
        scenario = Scenario(average, timeline, replace(average.setting, timeline=unseen))
    found = list(scenario.run(1, seed, keep_events=True, max_events=max_events))
    joined = [np.concatenate([result[at] for result in found], axis=int(at < 3)) for at in range(len(found[0]))]
    return as_log(scenario.timeline, Simulation(*joined))


def summarise_counts(counts: np.ndarray) -> dict[str, np.ndarray]:
    """The mean and the shortest interval that holds 90% of the draws, which lie along the first axis; flattened.

    With small counts, an interval that left 5% on either side would hold far more.
    """
    flat = np.sort(counts.reshape(len(counts), -1), axis=0)
    n_inside = min(int(np.ceil((INTERVAL[1] - INTERVAL[0]) * (len(flat) + 1))) + 1, len(flat))
    widths = flat[n_inside - 1 :] - flat[: len(flat) - n_inside + 1]
    off_centre = np.abs(np.linspace(-0.5, 0.5, len(widths)))[:, None]
    first, column = (widths + off_centre).argmin(axis=0), np.arange(flat.shape[1])
    bounds = {"lower": flat[first, column], "upper": flat[first + n_inside - 1, column]}
    return {"mean": flat.mean(axis=0)} | {name: bound.astype(np.int64) for name, bound in bounds.items()}


def _check_size(draws: int, n_streams: int, n_labels: int, expected: float) -> None:
    if draws * expected > 10 * MAX_EVENTS or draws * n_streams * n_labels > MAX_COUNTS:
        raise InputError(
            f"{counted(draws, 'draw')} of {counted(n_streams, 'stream')} would simulate about {draws * expected:,.0f} "
            f"events into {draws * n_streams * n_labels:,} counts; the limits are {10 * MAX_EVENTS:,} and "
            f"{MAX_COUNTS:,}. Ask for fewer draws, fewer streams or less time."
        )


def _interventions(log: EventLog, do: Mapping[str, Any] | None) -> dict[str, list[float]]:
    if do is not None and not isinstance(do, Mapping):
        raise InputError(
            f"do must map labels to the delays at which they occur, such as {{'A': [1, 2.5]}}, not {do!r}."
        )
    forced = {}
    for label, delays in (do or {}).items():
        delays = delays if isinstance(delays, Iterable) and not isinstance(delays, str) else [delays]
        forced[known_name(label, log.labels, "label", "do")] = [log.to_length(delay, or_zero=True) for delay in delays]
    return forced


def _draw_label(
    scenario: Scenario, n_draws: int, weighted: Sequence[tuple[float, LabelModel]], seed: np.random.SeedSequence
) -> list[tuple[Variant, Placed, np.ndarray]]:
    """Share the draws among a label's models, evenly, and draw each one's parameters."""
    rng, found = np.random.default_rng(seed), []
    bounds = np.cumsum([share for share, _ in weighted[:-1]])
    chosen = rng.permutation(np.searchsorted(bounds, (np.arange(n_draws) + rng.random()) / n_draws))
    for at, (_, model) in enumerate(weighted):
        if len(rows := np.flatnonzero(chosen == at)):
            values, placed, structure = model.draws(len(rows), rng), Placed(model, scenario.evidence), model.structure
            if structure.frailty:
                placed.prepare_levels()
                structure = structure if scenario.renewing else replace(structure, frailty=None)
            rate_of = partial(
                _rate_of, model, dict(zip(model.states, values.T, strict=False)), len(rows), int(rng.integers(2**32))
            )
            found.append((Variant(structure, rows, rate_of, values[:, len(model.states) :]), placed, values))
    return found


def _rate_of(
    model: LabelModel, known: Mapping[Hashable, np.ndarray], size: int, seed: int, state: Hashable
) -> np.ndarray:
    if state in known:
        return known[state]
    count, duration = model.state_prior(state)
    return np.random.default_rng([seed, zlib.crc32(repr(state).encode())]).gamma(count, 1 / duration, size)
