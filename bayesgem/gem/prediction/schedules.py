"""The logs and timelines that simulations run over, and the log that their events make."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.prediction.simulation import Simulation
from bayesgem.gem.states.timeline import Conventions, Timeline, lay_out


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    """Names for simulated streams and labels, padded so that they sort in their order."""
    return tuple(f"{prefix}{index:0{len(str(count - 1))}d}" for index in range(count))


def stream_ends(log: EventLog) -> np.ndarray:
    return log.span_end[np.searchsorted(log.span_stream, np.arange(log.n_streams), side="right") - 1]


def lay_out_whole(log: EventLog, like: Conventions, start: Any = None) -> Timeline:
    """Lay out a log whose streams run to the ends of their spans, whatever their last events are."""
    unclosed = like._replace(endings=like.endings._replace(final=()))
    return lay_out(replace(log, end_declared=np.ones(len(log.span_end), bool)), like=unclosed, start=start)


def future_of(log: EventLog, fitted: Timeline, length: float) -> Timeline:
    """The timeline of the given length that follows the end of each stream, with the log as its history."""
    end, is_last = stream_ends(log), np.diff(log.span_stream, append=-1) != 0
    span_end = np.where(
        is_last, later(log, fitted.resolution, end, np.full(len(end), length))[log.span_stream], log.span_end
    )
    return lay_out_whole(replace(log, span_end=span_end), fitted.conventions, start=end)


def new_streams(fitted: Timeline, n_streams: int, duration: Any, rng: np.random.Generator) -> EventLog:
    """A log without events, whose streams start when the fitted log does and have covariates drawn from its own."""
    log, none = fitted.log, np.zeros(0, np.int32)
    length = max(fitted.exposure / fitted.n_streams, fitted.tick) if duration is None else None
    length = whole_steps(fitted, length or duration, "duration")
    # Rounded events keep to the lattice of the fitted ones.
    start = np.full(n_streams, (log.times if fitted.rounded and log.n_events else log.span_start).min())
    prefix = "simulated "
    while any(name.startswith(prefix) for name in log.streams):
        prefix = "re" + prefix
    names = numbered(prefix, n_streams)
    return replace(
        log,
        streams=names,
        stream_index=none,
        label_index=none,
        times=log.times[:0],
        span_stream=np.arange(n_streams, dtype=np.int32),
        span_start=start,
        span_end=later(log, fitted.resolution, start, np.full(n_streams, length)),
        start_declared=np.ones(n_streams, bool),
        end_declared=np.ones(n_streams, bool),
        covariates=log.covariates.iloc[rng.integers(log.n_streams, size=n_streams)].set_axis(pd.Index(names)),
    )


def times_of(timeline: Timeline, stream: np.ndarray, tick: np.ndarray) -> np.ndarray:
    """The times of simulated ticks, as the log writes them. None lies before its stream's first span."""
    tick = np.maximum(tick, (timeline.openings + timeline.rounded - timeline.stream_zero)[stream])
    return later(timeline.log, timeline.resolution, timeline.stream_origin[stream], tick * timeline.tick)


def as_log(timeline: Timeline, drawn: Simulation) -> EventLog:
    """The log of one draw with its history. A stream that closed or reached the cap ends with its last event."""
    log = timeline.log
    early = timeline.event_ticks <= timeline.openings[log.stream_index]
    stream, label = np.append(log.stream_index[early], drawn.stream), np.append(log.label_index[early], drawn.label)
    last = stream_ends(log)
    times = np.append(log.times[early], np.minimum(times_of(timeline, drawn.stream, drawn.tick), last[drawn.stream]))
    order = np.lexsort((label, times, stream))
    stream, label, times = stream[order].astype(np.int32), label[order].astype(np.int32), times[order]
    last, cut = last.astype(np.result_type(times, last)), np.isfinite(drawn.end[0])[stream]
    last[stream[cut]] = times[cut]
    ended = replace(
        log,
        stream_index=stream,
        label_index=label,
        times=times,
        span_end=np.minimum(log.span_end, last[log.span_stream]),
    )
    return ended.subset(np.ones(len(times), bool), ended.span_start <= ended.span_end)


def whole_steps(fitted: Timeline, value: Any, name: str) -> float:
    length = fitted.log.to_length(value)
    if not fitted.rounded:
        return length
    if (steps := np.floor(length / fitted.tick + 1e-6)) < 1:
        step = fitted.log.from_length(fitted.tick)
        raise InputError(f"{name}={value!r} is shorter than {step}, the step to which the log's times are rounded.")
    return steps * fitted.tick


def later(log: EventLog, step: float | None, origin: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Add lengths to instants, in whole steps where the times are rounded so that no error builds up."""
    if log.time_unit is None:
        is_whole = step is not None and origin.dtype.kind == "i" and abs(step - round(step)) < 1e-9
        return origin + (np.rint(length).astype(np.int64) if is_whole else length)
    if step is None:
        return origin + np.rint(length * (log.time_unit.value / 1000)).astype("m8[us]")
    unit = "ns" if origin.dtype == "M8[ns]" else "us"
    return origin + np.rint(length / step).astype(np.int64) * log.from_length(step).as_unit(unit).to_timedelta64()
