"""When simulated streams run, and the log that their events make."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesgem.errors import InputError
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.prediction.simulation import Schedule, Simulation, numbered
from bayesgem.gem.search.model_builder import ModelBuilder
from bayesgem.gem.states.timeline import Timeline, elapsed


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


def schedule_after(builder: ModelBuilder, log: EventLog, length: float) -> Schedule:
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


def new_streams(fitted: Timeline, n_streams: int, duration: Any) -> EventLog:
    """A log without events, whose streams all start when the fitted log does."""
    log, none = fitted.log, np.zeros(0, np.int32)
    length = max(fitted.exposure / fitted.n_streams, fitted.tick) if duration is None else None
    length = whole_steps(fitted, length or duration, "duration")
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


def as_log(timeline: Timeline, schedule: Schedule, drawn: Simulation) -> EventLog:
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


def whole_steps(fitted: Timeline, value: Any, name: str) -> float:
    length = fitted.log.to_length(value)
    if not fitted.rounded:
        return length
    if (steps := np.floor(length / fitted.tick + 1e-6)) < 1:
        step = fitted.log.from_length(fitted.tick)
        raise InputError(f"{name}={value!r} is shorter than {step}, the step to which the log's times are rounded.")
    return steps * fitted.tick


def _since_anchor(builder: ModelBuilder, log: EventLog, instants: np.ndarray) -> np.ndarray:
    return np.zeros(len(instants)) if builder.cycle is None else elapsed(log, instants, builder.cycle.anchor)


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
