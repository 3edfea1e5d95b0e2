"""When each stream was observed: from a table of spans, from common bounds, or else from its own events."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.gem.log.covariates import combined, covariate_columns, per_stream
from bayesgem.gem.log.event_log import EventLog, default_time_unit
from bayesgem.messages import counted, listed, quoted
from bayesgem.tables import FileOptions, Source, Table, TimeOptions, open_table, read_names, read_times
from bayesgem.tables.instants import check_same_kind, read_instant, shown
from bayesgem.tables.placeholders import far_dates

STREAM_NAMES = ("stream", "case:concept:name", "Case ID", "CaseID")
ONLY_STREAM = "0"


def own_spans(stream_index: np.ndarray, times: np.ndarray) -> dict[str, Any]:
    """Return the span fields of a log in which each stream runs from its first event to its last."""
    streams, first, count = np.unique(stream_index, return_index=True, return_counts=True)
    undeclared = np.zeros(len(streams), dtype=bool)
    bounds = {"span_start": times[first], "span_end": times[first + count - 1]}
    return {"span_stream": streams, **bounds, "start_declared": undeclared, "end_declared": undeclared}


def with_bounds(
    log: EventLog, start: object, end: object, options: TimeOptions, *, cut_only: bool, drop_outside: bool
) -> EventLog:
    """Declare one start or end for all streams. With `cut_only` the bounds shorten spans and never lengthen them."""
    first, last = (None if value is None else _to_time(log, value, options) for value in (start, end))
    if first is not None and last is not None and first >= last:
        raise InputError(f"start={start!r} is not before end={end!r}, so nothing was observed.")
    lows, highs = log.span_start, log.span_end
    if first is not None:
        lows = np.maximum(lows, first) if cut_only else np.full(len(lows), first)
    if last is not None:
        highs = np.minimum(highs, last) if cut_only else np.full(len(highs), last)
    declared = log.start_declared | (first is not None), log.end_declared | (last is not None)
    bounded = replace(log, span_start=lows, span_end=highs, start_declared=declared[0], end_declared=declared[1])
    return _inside(bounded, drop_outside)


def open_spans(source: Source, stream_names: Sequence[str], missing: object) -> Table:
    """Open a table of spans."""
    table = open_table(source, [*stream_names, "start", "end"], FileOptions(missing=missing))
    return replace(table, name="The table of spans") if isinstance(source, pd.DataFrame) else table


def with_spans(
    log: EventLog,
    table: Table,
    stream_names: Sequence[str],
    covariates: Sequence[str],
    options: TimeOptions,
    *,
    drop_outside: bool,
) -> EventLog:
    """Declare the spans in a table (stream, start, end). Without a stream column its rows hold for every stream."""
    advice = "A table of spans needs the columns start and end, and stream unless its rows hold for all streams."
    numbers = [table.require(name, None, [name], advice=advice) for name in ("start", "end")]
    others = [number for number in range(len(table.columns)) if number not in numbers]
    described = covariate_columns(table, covariates)
    if described or any(map(table.is_named_like_id, others)) or table.find(*stream_names) is not None:
        numbers.append(table.require("stream", None, stream_names, advice=advice))
    starts, ends, *owners = table.read(numbers)
    if starts.values.empty:
        raise InputError(f"{table.name} has no rows, so nothing was observed. {advice}")

    # One column of both bounds, so that a date in either settles the order of day and month for the other.
    both = replace(starts, name="start, end", values=pd.concat([starts.values, ends.values], ignore_index=True))
    rows = np.tile(starts.values.index, 2)
    both = replace(both, table=replace(table, locate=lambda positions: table.locate(list(rows[positions]))))
    times = read_times(both, replace(options, timezone=log.timezone or options.timezone))
    both.refuse(times.is_invalid, "an empty or impossible time", "Give each span a start and an end.")
    if not log.streams:
        # Without a single event, it is the spans that say what kind of time this is.
        none = times.values[:0]
        kind: dict[str, Any] = {"time_unit": default_time_unit(none), "timezone": times.timezone}
        log = replace(log, times=none, span_start=none, span_end=none, **kind)
    check_same_kind(times, log.times, log.timezone, table.name)
    if log.time_unit is not None and log.n_events and table.options.missing != ():
        seconds = (values.astype("M8[s]").astype(float) for values in (times.values, log.times))
        advice = "Give the time at which the observation really began or ended; missing=[] takes them as they are."
        both.refuse(far_dates(*seconds), "a placeholder far from all events", advice)
    lows, highs = np.split(times.values, 2)
    ends.refuse(highs < lows, "an end before its start", "Correct or remove them.")

    if owners:
        index, names = read_names(owners[0])
        owners[0].refuse(index < 0, "no stream", "Name the stream of each span.")
        if described:
            columns = dict(zip(described, table.read(list(described.values())), strict=True))
            covariates_here = per_stream(columns, index, names)
    else:
        names = list(log.streams) or [ONLY_STREAM]
        index = np.repeat(np.arange(len(names)), len(lows))
        lows, highs = np.tile(lows, len(names)), np.tile(highs, len(names))
    if missing := sorted(set(log.streams).difference(names)):
        raise InputError(
            f"{table.name} has no span for {counted(len(missing), 'stream')} with events: {listed(missing, 5)}. "
            f"Add a row for each; its streams are {listed(names, 5)}."
        )
    declared = replace(
        log,
        streams=tuple(names),
        stream_index=pd.Index(names).get_indexer(log.streams).astype(np.int32)[log.stream_index],
        **_merged(index, lows, highs),
        covariates=combined(log.covariates, covariates_here) if described else log.covariates,
    )
    return _inside(declared, drop_outside)


def _to_time(log: EventLog, value: object, options: TimeOptions) -> Any:
    return log.to_time(value) if log.time_unit is None else read_instant(value, log.timezone, options)


def _merged(streams: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> dict[str, Any]:
    """Join the spans of a stream that touch or overlap."""
    order = np.lexsort((starts, streams))
    streams, starts = streams[order], starts[order]
    reach = pd.Series(ends[order]).groupby(streams).cummax().to_numpy()
    is_first = np.r_[True, (np.diff(streams) != 0) | (starts[1:] > reach[:-1])]
    declared = np.ones(np.count_nonzero(is_first), dtype=bool)
    bounds = {"span_start": starts[is_first], "span_end": reach[np.r_[is_first[1:], True]]}
    return {
        "span_stream": streams[is_first].astype(np.int32),
        **bounds,
        "start_declared": declared,
        "end_declared": declared,
    }


def _inside(log: EventLog, drop_outside: bool) -> EventLog:
    """Refuse or drop the events outside the spans, and drop the spans that bounds have emptied."""
    span = _latest_span(log)
    is_outside = (span < 0) | (log.span_stream[span] != log.stream_index) | (log.times > log.span_end[span])
    if is_outside.any() and drop_outside:
        log = replace(log, notes=(*log.notes, f"Dropped {counted(int(is_outside.sum()), 'event')} outside the spans."))
    elif is_outside.any():
        first = np.flatnonzero(is_outside)[:1]
        label, stream = log.labels[log.label_index[first[0]]], log.streams[log.stream_index[first[0]]]
        raise InputError(
            f"The log has {counted(int(is_outside.sum()), 'event')} outside the declared spans, such as "
            f"{quoted(label)} at {shown(log.times[first], log.timezone)[0]} in stream {quoted(stream)}. "
            "Widen start=, end= or spans=; a date without a time means its midnight."
        )
    return log.subset(~is_outside, log.span_start <= log.span_end)


def _latest_span(log: EventLog) -> np.ndarray:
    """Return, per event, the last span that comes before it in the order of stream and time; -1 if none does."""
    starts = np.unique(log.span_start)

    def keys(streams: np.ndarray, times: np.ndarray) -> np.ndarray:
        return streams.astype(np.int64) * (len(starts) + 1) + np.searchsorted(starts, times, side="right")

    return np.searchsorted(keys(log.span_stream, log.span_start), keys(log.stream_index, log.times), side="right") - 1
