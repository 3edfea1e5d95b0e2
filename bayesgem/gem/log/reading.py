"""Read an event log from a table."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesgem.arguments import known_name
from bayesgem.errors import InputError
from bayesgem.gem.log.covariates import IfPresent, covariate_columns, per_stream
from bayesgem.gem.log.event_log import EventLog, default_time_unit
from bayesgem.gem.log.spans import ONLY_STREAM, STREAM_NAMES, open_spans, own_spans, with_bounds, with_spans
from bayesgem.messages import counted, listed, quoted
from bayesgem.tables import (
    Column,
    FileOptions,
    Source,
    Table,
    TimeOptions,
    name_key,
    open_table,
    read_names,
)
from bayesgem.tables.cells import joined_names
from bayesgem.tables.instants import read_duration
from bayesgem.tables.roles import (
    TIME_NAMES,
    TimeColumns,
    given_names,
    read_time_columns,
    refuse_no_rows,
    time_columns,
    valid_rows,
)
from bayesgem.tables.table import as_names

MAX_LABELS = 1000
# Past this many labels, a column in which most values occur once is taken for ids.
_MAX_SINGLE_LABELS = 100
_LABEL_NAMES = ("label", "concept:name", "Activity")
_LIFECYCLE_NAMES = ("lifecycle:transition", "lifecycle", "lifecycle_id")


def read_events(
    source: Source | EventLog,
    *,
    stream: str | Literal[False] | None = None,
    time: TimeColumns = None,
    label: str | Sequence[str] | None = None,
    start: object = None,
    end: object = None,
    spans: Source | None = None,
    labels: Iterable[object] = (),
    covariates: Iterable[str] | None = None,
    closing: Iterable[object] | None = None,
    unit: str | None = None,
    time_unit: str | pd.Timedelta | None = None,
    dayfirst: bool | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    missing: object = None,
    drop_invalid: bool = False,
    merge_repeats: bool = False,
    **file_options: Any,
) -> EventLog:
    """Read an event log, with one row per event.

    Parameters
    ----------
    source
        A path (CSV, TSV, compressed CSV, Parquet, xlsx, XES), a pandas or Polars data frame, or an `EventLog`.
    stream, time, label
        Column names. Columns named like the keyword are found unasked, and so are the process-mining names
        (``case:concept:name``, ``time:timestamp``, ``concept:name``; ``Case ID``, ``Activity``). `time` can name
        several columns, such as the date and the hour, and so can `label`. A ``lifecycle:transition`` other than
        complete joins the label unasked. A log without a stream column is one stream; ``stream=False`` says so.
    start, end
        When the observation of every stream began and ended. By default, at its first and last event.
    spans
        A table (stream, start, end) with one or more rows per stream. It declares outages and streams without events.
    labels
        Labels to include even if they have no events.
    covariates
        Columns of `source` or `spans` that describe a stream, such as its ward. One filled row per stream is enough.
    closing
        Labels that end a stream. By default a fit finds them where the data are clear; ``[]`` says there are none.
    unit
        Says that numeric times count from 1970, in this unit: D, h, min, s, ms, us or ns.
    time_unit
        For date-times, the unit of rates and raw weights, such as ``"1h"``. The default is one day.
    dayfirst
        Whether 01/02/2024 is the first of February. Needed only if no date in the column settles it.
    time_format
        A ``strptime`` format, for spellings that are not recognised.
    timezone
        The zone of the times that have no UTC offset, such as ``"Europe/Berlin"``.
    missing
        Values that stand for a missing time or covariate, such as ``["1970-01-01", -9999]``. Rows with such a time are
        dropped and counted. Other values that look like placeholders are refused, unless this is ``[]``.
    drop_invalid
        Drop and count rows with an empty or impossible time, label or stream, and events outside the declared spans,
        instead of refusing them.
    merge_repeats
        Keep one of the rows that have the same stream, time and label.
    **file_options
        ``sheet`` (its name), ``header`` (its row number, from 1), ``delimiter``, ``encoding`` and ``decimal``.
        All are detected unless given.

    Returns
    -------
    EventLog
        Its ``summary()`` shows what was read and what was assumed.

    Raises
    ------
    InputError
        If the source is invalid or ambiguous, or has more than 1000 labels.

    Examples
    --------
    >>> rows = pd.DataFrame({"stream": list("aab"), "time": [1, 4, 2], "label": list("xyx"), "age": [61, None, 35]})
    >>> log = read_events(rows, covariates=["age"], closing=["y"])
    >>> log
    <EventLog: 3 events, 2 streams, 2 labels>
    >>> log.covariates["age"].tolist()
    [61.0, 35.0]
    """
    options = TimeOptions(unit=unit, dayfirst=dayfirst, time_format=time_format, timezone=timezone)
    layout = FileOptions.from_keywords(file_options | {"missing": missing}, read_events)
    described, stream_names = as_names(covariates), [*given_names(stream), *STREAM_NAMES]
    if taken := [name for name in described if name in ("stream", "time", "label")]:
        raise InputError(f"A covariate cannot be named {listed(taken)}, like a column of every log. Rename it.")
    if isinstance(source, EventLog):
        if options != TimeOptions():
            raise InputError("This log is read already. Give unit, dayfirst, time_format or timezone with its source.")
        log, offered = source, list(source.covariates)
    else:
        expected = [*given_names(stream, time, label), *STREAM_NAMES, *TIME_NAMES, *_LABEL_NAMES]
        table = open_table(source, expected, layout)
        # A frame without events still means something if its spans are declared: a stream in which nothing happened.
        may_be_empty = table.is_typed and (spans is not None or (start is not None and end is not None))
        log = _read_table(table, stream, time, label, described, options, drop_invalid, may_be_empty)
        offered = list(table.columns)
    if merge_repeats:
        log = _without_repeats(log)
    if labels := as_names(labels):
        log = _with_labels(log, labels)
    if closing is not None:
        names = (known_name(name, log.labels, "label", "closing=") for name in as_names(closing))
        log = replace(log, closing=tuple(sorted(names)))
    if spans is None and not log.streams:
        spans, start, end = pd.DataFrame({"start": [start], "end": [end]}), None, None
    if spans is not None:
        table = open_spans(spans, stream_names, layout.missing)
        log = with_spans(log, table, stream_names, described, options, drop_outside=drop_invalid)
        offered += table.columns
    if covariates is not None and not isinstance(covariates, IfPresent):
        for name in described:
            known_name(name, [name] if name in log.covariates else offered, "column", "covariates=")
        log = replace(log, covariates=log.covariates[described])
    if start is not None or end is not None:
        has_spans = spans is not None or len(log.span_stream) > log.n_streams
        log = with_bounds(log, start, end, options, cut_only=has_spans, drop_outside=drop_invalid)
    if time_unit is not None:
        log = _with_time_unit(log, time_unit)
    if log.start_declared.all() and log.end_declared.all() and (log.span_start == log.span_end).all():
        raise InputError("The declared spans have no length, so there is no exposure. Check start=, end= or spans=.")
    return log


def _read_table(
    table: Table,
    stream: str | Literal[False] | None,
    time: TimeColumns,
    label: str | Sequence[str] | None,
    covariates: Sequence[str],
    options: TimeOptions,
    drop_invalid: bool,
    may_be_empty: bool,
) -> EventLog:
    described = covariate_columns(table, covariates)
    taken = [*described.values(), *map(table.find, given_names(stream, label))]
    free = [number for number in range(len(table.columns)) if number not in taken]
    time_numbers, *rivals = time_columns(table, time, free) or [[]]
    if rivals or not time_numbers:
        table.require("time", None, ["time"])
    label_numbers = [table.require("label", name) for name in given_names(label)] or [
        table.require("label", None, _LABEL_NAMES)
    ]
    used = [*label_numbers, *time_numbers]
    stream_number = (
        None if stream is False else table.require("stream", stream) if stream else table.find(*STREAM_NAMES)
    )
    if stream is None and stream_number in used:
        stream_number = None
    if len({stream_number, *used}) <= len(used):
        raise InputError(f"One column of {table.name} is named for two of stream, time and label. Name three.")
    lifecycle = _lifecycle_column(table)
    if lifecycle is not None and lifecycle not in (*used, stream_number):
        label_numbers.append(lifecycle)
    numbers = [*label_numbers, *time_numbers, *described.values(), *([] if stream_number is None else [stream_number])]
    columns = dict(zip(numbers, table.read(numbers), strict=True))
    label_column = columns[label_numbers[0]]
    if not may_be_empty:
        refuse_no_rows(label_column)

    if len(label_column.values) > 100 * MAX_LABELS:  # A glance spares the sorting of millions of ids.
        first = label_column.where(np.arange(len(label_column.values)) < 20 * MAX_LABELS)
        _refuse_ids_as_labels(first, read_names(first)[1])
    parts = [
        _stages(columns[n]) if i and n == lifecycle else read_names(columns[n]) for i, n in enumerate(label_numbers)
    ]
    label_index, labels = joined_names(parts, "+")
    _refuse_ids_as_labels(label_column, labels)
    _, times, _ = timing = read_time_columns([columns[number] for number in time_numbers], options)
    names = {"label": (label_column, label_index)}
    if stream_number is None:
        stream_index, streams = np.zeros(len(label_index), dtype=np.int32), [ONLY_STREAM]
        if stream is None:
            _refuse_missed_stream(table, numbers, times.values)
    else:
        stream_index, streams = read_names(columns[stream_number])
        names["stream"] = columns[stream_number], stream_index
    is_valid = valid_rows(timing, names, drop_invalid)

    stream_index, streams = _used_names(stream_index[is_valid], streams)
    label_index, labels = _used_names(label_index[is_valid], labels)
    values = times.values[is_valid]
    about_streams = per_stream(
        {name: columns[n].where(is_valid) for name, n in described.items()}, stream_index, streams
    )
    order = _event_order(stream_index, values, label_index)
    stream_index, values = stream_index[order], values[order]
    roles = {"time": time_numbers, "label": label_numbers, "stream": [] if stream_number is None else [stream_number]}
    sources = (f"{role} from {listed(table.columns[n] for n in numbers)}" for role, numbers in roles.items() if numbers)
    return EventLog(
        labels=tuple(labels),
        streams=tuple(streams),
        stream_index=stream_index,
        label_index=label_index[order],
        times=values,
        **own_spans(stream_index, values),
        time_unit=default_time_unit(values),
        timezone=times.timezone,
        epoch_unit=options.unit,
        notes=(f"Read {', '.join(sources)}.", *dict.fromkeys(table.notes), *_notes_on_look_alikes(labels)),
        covariates=about_streams,
    )


def _lifecycle_column(table: Table) -> int | None:
    """Under a name other than the standard one, it must show that it is about activities."""
    number = table.find(*_LIFECYCLE_NAMES)
    if number is None or table.find(_LIFECYCLE_NAMES[0]) == number:
        return number
    return number if table.sample(number).text.str.lower().isin(("start", "complete")).any() else None


def _stages(lifecycle: Column) -> tuple[np.ndarray, list[str]]:
    """Name the stages other than complete. As one label, an activity's start would seem to cause its end."""
    index, names = read_names(lifecycle)
    is_end = np.array([name.lower() in ("complete", "na") for name in names] + [True])
    return np.where(is_end[index], -1, index), [name.lower() for name in names]


def _event_order(streams: np.ndarray, times: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.lexsort((labels, times.view(np.int64) if times.dtype.kind == "M" else times, streams))


def _used_names(index: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Drop the names that only invalid rows had."""
    is_used = np.bincount(index, minlength=len(names)) > 0
    return (np.cumsum(is_used, dtype=np.int32) - 1)[index], [n for n, used in zip(names, is_used, strict=True) if used]


def _refuse_ids_as_labels(column: Column, labels: Sequence[str]) -> None:
    n_rows = len(column.values)
    if len(labels) > MAX_LABELS or len(labels) > max(_MAX_SINGLE_LABELS, 0.9 * n_rows):
        raise InputError(
            f"{column.table.name}, column {quoted(column.name)}: {len(labels):,} different labels in "
            f"{counted(n_rows, 'row')}, such as {listed(labels[:3])}. The limit is {MAX_LABELS} labels, or "
            f"{_MAX_SINGLE_LABELS} if nearly every row has its own. If these are ids, name the column of event types "
            "with label=; otherwise merge rare labels."
        )


def _refuse_missed_stream(table: Table, used: Sequence[int], times: np.ndarray) -> None:
    """Refuse to pour separate streams into one, where events of different streams would seem to cause each other."""
    others = [number for number in range(len(table.columns)) if number not in used]
    goes_back = times[1:] < times[:-1]
    *columns, _ = table.read([*others, used[0]])
    for number, column in zip(others, columns, strict=True):
        index, names = read_names(column)
        changes = np.diff(index) != 0
        is_grouped = changes.sum() < len(names) and goes_back.any() and not (goes_back & ~changes).any()
        if 1 < len(names) <= 0.9 * len(index) and (is_grouped or table.is_named_like_id(number)):
            raise InputError(
                f"{table.name} has no stream column, but {quoted(column.name)} seems to tell {len(names):,} streams "
                f"apart. Give stream={quoted(column.name)}, or stream=False if all rows are one stream."
            )
        if 1 < len(names) <= len(index) / 2:
            table.notes.append(f"All rows are one stream. If {quoted(column.name)} tells streams apart, use stream=.")


def _notes_on_look_alikes(labels: Sequence[str]) -> list[str]:
    keys = [name_key(label) for label in labels]
    alike = [label for label, key in zip(labels, keys, strict=True) if keys.count(key) > 1]
    return [f"Labels are kept as typed, so these count as different: {listed(alike)}."] if alike else []


def _without_repeats(log: EventLog) -> EventLog:
    is_new = np.ones(log.n_events, dtype=bool)
    is_new[1:] = (np.diff(log.stream_index) != 0) | (log.times[1:] != log.times[:-1]) | (np.diff(log.label_index) != 0)
    note = f"Merged {counted(int((~is_new).sum()), 'repeated row')}."
    return replace(log.subset(is_new, np.ones(len(log.span_stream), dtype=bool)), notes=(*log.notes, note))


def _with_labels(log: EventLog, labels: Sequence[object]) -> EventLog:
    names = sorted({*log.labels, *map(str, labels)})
    if len(names) > MAX_LABELS:
        raise InputError(f"labels= brings the log to {len(names):,} labels. The limit is {MAX_LABELS}.")
    renumbered = np.array([names.index(label) for label in log.labels], dtype=np.int32)
    return replace(log, labels=tuple(names), label_index=renumbered[log.label_index])


def _with_time_unit(log: EventLog, time_unit: object) -> EventLog:
    if log.time_unit is None:
        raise InputError(
            f"time_unit={time_unit!r} needs date-times, but the times are plain numbers, which are their own unit. "
            "If they count from 1970, say so with unit=, such as unit='s'."
        )
    if (duration := read_duration(time_unit)) <= pd.Timedelta(0):
        raise InputError(f"time_unit must be positive, not {time_unit!r}.")
    return replace(log, time_unit=duration)
