"""Simulate from the posterior: whole logs, and the counts that may follow a history."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.errors import DataWarning, InputError
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.prediction.intensity import Graph, aligned, tallied_on
from bayesgem.gem.prediction.simulation import Dynamics, Schedule, Simulation, numbered, simulate
from bayesgem.gem.rates.estimates import INTERVAL, budgeted_draws
from bayesgem.gem.rates.label_model import LabelModel
from bayesgem.gem.rates.multipliers import Parameters, expected_counts
from bayesgem.gem.search.model_builder import ModelBuilder
from bayesgem.gem.states.timeline import Timeline, elapsed, lay_out
from bayesgem.messages import counted

MAX_EVENTS = 100_000_000
MAX_COUNTS = 250_000_000
# By default the draws of a forecast or a check cost about this many visits to a label: a few seconds.
_EFFORT = 200_000_000


def forecast(
    builder: ModelBuilder,
    graphs: Sequence[Graph],
    history: Any,
    horizon: Any,
    *,
    draws: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Count each label's events within `horizon` after the end of each stream of `history`.

    Each draw takes a graph, its rates, and the stream's multipliers given its history, and then simulates the stream.

    Returns
    -------
    DataFrame
        stream, label, mean, and the central 90% interval of the count from lower to upper.
    """
    whole_number("seed", seed, 0)
    fitted = builder.problem.timeline
    log = aligned(fitted.log, history)
    schedule = _after(builder, log, _whole_steps(fitted, horizon, "horizon"))
    evidence = None
    # A history of single instants says nothing about the multipliers.
    with contextlib.suppress(InputError):
        evidence = lay_out(log, like=fitted)
    n_draws = number_of_draws(builder, schedule, log.n_streams, draws, 200, 2000)
    counts = draw_counts(builder, graphs, schedule, evidence, log.n_streams, n_draws, np.random.default_rng(seed))
    names = {"stream": np.repeat(log.streams, len(log.labels)), "label": np.tile(log.labels, log.n_streams)}
    return pd.DataFrame({**names, **summarise_counts(counts)})


def simulate_log(
    builder: ModelBuilder,
    graphs: Sequence[Graph],
    *,
    n_streams: int | None = None,
    duration: Any = None,
    max_events: int | None = None,
    seed: int = 0,
) -> EventLog:
    """Draw one graph and its parameters from the posterior, and a log from those.

    Parameters
    ----------
    n_streams, duration : optional
        With neither, the fitted streams are drawn again, with their own spans, opening events and multipliers. With
        either, the streams are new and start without a history; the other defaults to that of the fitted log.
    max_events : int, optional
        A stream that reaches this many events ends there, with a warning. By default it is far above what the fitted
        log suggests.
    """
    for name, value in (("n_streams", n_streams), ("max_events", max_events)):
        if value is not None:
            whole_number(name, value, 1)
    whole_number("seed", seed, 0)
    fitted, rng = builder.problem.timeline, np.random.default_rng(seed)
    is_replica = n_streams is None and duration is None
    layout = fitted.log if is_replica else _new_streams(fitted, n_streams or fitted.n_streams, duration)
    layout = replace(layout, end_declared=np.ones(len(layout.span_end), bool), notes=("Simulated from the posterior.",))
    timeline = lay_out(layout, like=fitted)
    schedule = schedule_of(builder, timeline)
    if (expected := _expected_events(builder, schedule)) > MAX_EVENTS:
        raise InputError(f"That would be about {expected:,.0f} events; the limit is {MAX_EVENTS:,}. Ask for less.")
    graph = graphs[int(rng.integers(len(graphs)))]
    (dynamics,) = _posterior_dynamics(builder, [graph], fitted if is_replica else None, layout.n_streams, 1, rng)
    cap = max_events or _cap(builder, schedule)
    drawn = simulate(dynamics, schedule, rng, max_events=cap)
    _warn_if_capped(drawn.capped, cap, "Their spans end there. Raise max_events to go on.")
    return _as_log(timeline, schedule, drawn)


def schedule_of(builder: ModelBuilder, timeline: Timeline) -> Schedule:
    """The spans of a timeline, and the events that precede each stream's first, in time since the stream's origin."""
    stream, zero = timeline.span_stream, timeline.stream_zero
    start, end = (
        (ticks - zero[stream] + timeline.rounded) * timeline.tick for ticks in (timeline.span_start, timeline.span_end)
    )
    log, opening = timeline.log, np.full(timeline.n_streams, np.inf)
    opening[stream[::-1]] = start[::-1] - timeline.tick * (0.5 if timeline.rounded else -0.5)
    offsets = elapsed(log, log.times, timeline.stream_origin[log.stream_index])
    early = offsets < opening[log.stream_index]
    since_anchor = _since_anchor(builder, log, timeline.stream_origin)[stream] + start
    return Schedule(stream, start, end, since_anchor, log.stream_index[early], offsets[early], log.label_index[early])


def number_of_draws(
    builder: ModelBuilder, schedule: Schedule, n_streams: int, asked: int | None, least: int, most: int
) -> int:
    """The draws asked for, or else as many as a few seconds allow, within limits."""
    n_labels, expected = len(builder.problem.labels), _expected_events(builder, schedule)
    if asked is not None:
        whole_number("draws", asked, 1)
    draws = asked or int(np.clip(_EFFORT / ((3 * expected + 15 * n_streams) * (n_labels + 10)), least, most))
    if draws * expected > 10 * MAX_EVENTS or draws * n_streams * n_labels > MAX_COUNTS:
        raise InputError(
            f"{counted(draws, 'draw')} of {counted(n_streams, 'stream')} would simulate about {draws * expected:,.0f} "
            f"events into {draws * n_streams * n_labels:,} counts; the limits are {10 * MAX_EVENTS:,} and "
            f"{MAX_COUNTS:,}. Ask for fewer draws, fewer streams or less time."
        )
    return draws


def draw_counts(
    builder: ModelBuilder,
    graphs: Sequence[Graph],
    schedule: Schedule,
    evidence: Timeline | None,
    n_streams: int,
    n_draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Posterior predictive counts, (draws, streams, labels), with the streams' multipliers given `evidence`."""
    cap = _cap(builder, schedule)
    runs = [
        simulate(dynamics, schedule, rng, max_events=cap, keep_events=False)
        for dynamics in _posterior_dynamics(builder, graphs, evidence, n_streams, n_draws, rng)
    ]
    advice = "The counts are too low there. A state that was never observed may need a narrower prior."
    _warn_if_capped(np.concatenate([run.capped for run in runs]), cap, advice)
    return np.concatenate([run.counts for run in runs])


def summarise_counts(counts: np.ndarray) -> dict[str, np.ndarray]:
    """The mean and an interval that holds at least 90% of the draws, which lie along the first axis; flattened."""
    flat = counts.reshape(len(counts), -1)
    lower, upper = np.quantile(flat, INTERVAL, axis=0, method="inverted_cdf").astype(np.int64)
    return {"mean": flat.mean(axis=0), "lower": lower, "upper": upper}


@dataclass(frozen=True, eq=False)
class _LabelDraws:
    """Rates by state, (draws,), and multipliers per stream and part, (draws, streams) and (draws, parts)."""

    rate: Callable[[Hashable], np.ndarray]
    streams: np.ndarray
    parts: np.ndarray


def _posterior_dynamics(
    builder: ModelBuilder,
    graphs: Sequence[Graph],
    evidence: Timeline | None,
    n_streams: int,
    n_draws: int,
    rng: np.random.Generator,
) -> Iterator[Dynamics]:
    """Share the draws evenly among the graphs. A label's model that several graphs have is sampled once for all."""
    shares = Counter(builder.models(graphs[at]) for at in np.resize(rng.permutation(len(graphs)), n_draws).tolist())
    totals: Counter[LabelModel] = Counter()
    for models, share in shares.items():
        totals.update(dict.fromkeys(models, share))
    drawn = {model: _draw_label(builder, model, evidence, n_streams, total, rng) for model, total in totals.items()}
    for models, share in shares.items():
        own = [(drawn[model], slice(totals[model] - share, totals[model])) for model in models]
        totals.subtract(dict.fromkeys(models, share))
        yield Dynamics(
            labels=builder.problem.labels,
            parents=[model.parents for model in models],
            rates=lambda label, state, own=own: own[label][0].rate(state)[own[label][1]],  # type: ignore[misc]
            stream_multiplier=np.stack([draws.streams[rows] for draws, rows in own], axis=-1),
            part_multiplier=np.stack([draws.parts[rows] for draws, rows in own], axis=-1),
            summary=builder.problem.summary,
            resolution=builder.problem.timeline.resolution,
            cycle=builder.cycle,
        )


def _draw_label(
    builder: ModelBuilder,
    model: LabelModel,
    evidence: Timeline | None,
    n_streams: int,
    n_draws: int,
    rng: np.random.Generator,
) -> _LabelDraws:
    rate, parts = budgeted_draws(model, n_draws, rng)
    by_state = dict(zip(model.tally.states, rate.T, strict=True))

    def rate_of(state: Hashable) -> np.ndarray:
        if state not in by_state:
            count, duration = model.state_prior(state)
            by_state[state] = rng.gamma(count, 1 / duration, n_draws)
        return by_state[state]

    streams = np.broadcast_to(1.0, (n_draws, n_streams))
    if (concentration := model.stream_concentration) is not None:
        count, expected = np.zeros(n_streams), np.zeros(n_streams)
        if evidence is not None:
            own = model if evidence is builder.problem.timeline else tallied_on(builder, model, evidence)
            rates = np.stack([rate_of(state) for state in own.tally.states], axis=-1)
            count, expected = own.stream_counts, expected_counts(own, Parameters(rates, parts))
        streams = rng.standard_gamma(concentration + count, (n_draws, n_streams)) / (concentration + expected)
    return _LabelDraws(rate_of, streams, np.broadcast_to(parts, (n_draws, model.n_parts)))


def _whole_steps(fitted: Timeline, value: Any, name: str) -> float:
    length = fitted.log.to_length(value)
    if not fitted.rounded:
        return length
    if (steps := np.floor(length / fitted.tick + 1e-6)) < 1:
        step = fitted.log.from_length(fitted.tick)
        raise InputError(f"{name}={value!r} is shorter than {step}, the step to which the log's times are rounded.")
    return steps * fitted.tick


def _since_anchor(builder: ModelBuilder, log: EventLog, instants: np.ndarray) -> np.ndarray:
    return np.zeros(len(instants)) if builder.cycle is None else elapsed(log, instants, builder.cycle.anchor)


def _after(builder: ModelBuilder, log: EventLog, length: float) -> Schedule:
    """One piece per stream, from the end of its last span, which is time 0."""
    fitted, streams = builder.problem.timeline, np.arange(log.n_streams)
    end = log.span_end[np.searchsorted(log.span_stream, streams, side="right") - 1]
    age, lead = elapsed(log, end[log.stream_index], log.times), np.zeros(log.n_streams)
    if fitted.rounded:
        # The first tick to come is the next one on the lattice of the stream's events.
        lead[:] = fitted.tick
        lead[log.stream_index] = (np.floor(age / fitted.tick + 1e-6) + 1) * fitted.tick - age
    history_time = -(age + lead[log.stream_index])
    since_anchor = _since_anchor(builder, log, end) + lead
    start, finish = np.zeros(log.n_streams), np.full(log.n_streams, length)
    return Schedule(streams, start, finish, since_anchor, log.stream_index, history_time, log.label_index)


def _expected_events(builder: ModelBuilder, schedule: Schedule) -> float:
    fitted = builder.problem.timeline
    return fitted.log.n_events / fitted.exposure * float((schedule.end - schedule.start).sum())


def _cap(builder: ModelBuilder, schedule: Schedule) -> int:
    """Events per stream: a hundred times what the longest stream would get, and ten times the busiest fitted one."""
    fitted, longest = builder.problem.timeline, np.bincount(schedule.stream, schedule.end - schedule.start).max()
    busiest = np.bincount(fitted.log.stream_index, minlength=1).max()
    return int(min(1000 + 10 * busiest + 100 * fitted.log.n_events / fitted.exposure * longest, MAX_EVENTS))


def _warn_if_capped(capped: np.ndarray, cap: int, advice: str) -> None:
    if capped.any():
        share = f"{capped.sum():,} of {counted(capped.size, 'simulated stream')}"
        warnings.warn(f"{share} reached the cap of {cap:,} events. {advice}", DataWarning, stacklevel=5)


def _new_streams(fitted: Timeline, n_streams: int, duration: Any) -> EventLog:
    """A log without events, whose streams all start when the fitted log does."""
    log, none = fitted.log, np.zeros(0, np.int32)
    length = max(fitted.exposure / fitted.n_streams, fitted.tick) if duration is None else None
    length = _whole_steps(fitted, length or duration, "duration")
    # Rounded events keep to the lattice of the fitted ones.
    start = np.full(n_streams, (log.times if fitted.rounded and log.n_events else log.span_start).min())
    prefix = "simulated "
    while any(name.startswith(prefix) for name in log.streams):
        prefix = "re" + prefix
    return replace(
        log,
        streams=numbered(prefix, n_streams),
        stream_index=none,
        label_index=none,
        times=log.times[:0],
        span_stream=np.arange(n_streams, dtype=np.int32),
        span_start=start,
        span_end=_later(fitted, start, np.full(n_streams, length)),
        start_declared=np.ones(n_streams, bool),
        end_declared=np.ones(n_streams, bool),
    )


def _later(timeline: Timeline, origin: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Add lengths to instants, in whole steps where the times are rounded so that no error builds up."""
    log, step = timeline.log, timeline.resolution
    if log.time_unit is None:
        is_whole = step is not None and origin.dtype.kind == "i" and abs(step - round(step)) < 1e-9
        return origin + (np.rint(length).astype(np.int64) if is_whole else length)
    if step is None:
        return origin + np.rint(length * (log.time_unit.value / 1000)).astype("m8[us]")
    unit = "ns" if origin.dtype == "M8[ns]" else "us"
    return origin + np.rint(length / step).astype(np.int64) * log.from_length(step).as_unit(unit).to_timedelta64()


def _as_log(timeline: Timeline, schedule: Schedule, drawn: Simulation) -> EventLog:
    log = timeline.log
    stream, label = np.append(schedule.history_stream, drawn.stream), np.append(schedule.history_label, drawn.label)
    times = _later(timeline, timeline.stream_origin[stream], np.append(schedule.history_time, drawn.time))
    order = np.lexsort((label, times, stream))
    stream, label, times = stream[order].astype(np.int32), label[order].astype(np.int32), times[order]
    last = np.full(log.n_streams, log.span_end.max(), np.result_type(times, log.span_end))
    cut = drawn.capped[0][stream]
    last[stream[cut]] = times[cut]
    kept = log.span_start <= last[log.span_stream]
    return replace(
        log,
        stream_index=stream,
        label_index=label,
        times=times,
        span_stream=log.span_stream[kept],
        span_start=log.span_start[kept],
        span_end=np.minimum(log.span_end, last[log.span_stream])[kept],
        start_declared=log.start_declared[kept],
        end_declared=log.end_declared[kept],
    )
