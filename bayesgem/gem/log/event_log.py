"""An event log: what happened when in which stream, and when each stream was being watched."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.display import Summary, short
from bayesgem.errors import InputError
from bayesgem.messages import counted, listed, suggestion
from bayesgem.storage import Record, from_json, to_json
from bayesgem.tables import TimeOptions
from bayesgem.tables.instants import read_duration, read_instant, shown
from bayesgem.tables.values import Values

_TIME_FIELDS = ("times", "span_start", "span_end")


@dataclass(frozen=True, eq=False, repr=False)
class EventLog:
    """Events and the spans in which they were observed. `read_events` makes one.

    Attributes
    ----------
    labels, streams : tuple of str
        Sorted. Both can hold names without events.
    stream_index, label_index : ndarray of int32, shape (events,)
        Events are sorted by stream, time and label.
    times : ndarray, shape (events,)
        float64, int64 or datetime64. Date-times are in UTC if `timezone` is set.
    span_stream, span_start, span_end : ndarray, shape (spans,)
        Closed intervals that do not overlap, sorted by stream and start.
    start_declared, end_declared : ndarray of bool, shape (spans,)
        False where the bound is merely the stream's first or last event.
    time_unit : Timedelta or None
        The unit of rates and raw weights; None for numeric times, which are their own unit.
    timezone : str or None
        The zone in which times are shown.
    epoch_unit : str or None
        The unit in which the source's numbers counted from 1970; instants may be given in it too.
    notes : tuple of str
        What the reader assumed.
    covariates : DataFrame
        One row per stream, indexed by `streams`. Numbers are float64 and text is categorical; NaN is missing.
    closing : tuple of str or None
        The labels that end a stream; None if that is left to the data.
    """

    labels: tuple[str, ...]
    streams: tuple[str, ...]
    stream_index: np.ndarray
    label_index: np.ndarray
    times: np.ndarray
    span_stream: np.ndarray
    span_start: np.ndarray
    span_end: np.ndarray
    start_declared: np.ndarray
    end_declared: np.ndarray
    time_unit: pd.Timedelta | None = None
    timezone: str | None = None
    epoch_unit: str | None = None
    notes: tuple[str, ...] = ()
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    closing: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        dtype = np.result_type(*(getattr(self, name) for name in _TIME_FIELDS))
        for name, array in self._arrays().items():
            view = array.astype(dtype if name in _TIME_FIELDS else array.dtype, copy=False).view()
            view.flags.writeable = False
            object.__setattr__(self, name, view)
        # Rows follow their streams by name, so that no change to the streams can leave them behind.
        object.__setattr__(self, "covariates", self.covariates.reindex(pd.Index(self.streams, str, name="stream")))

    @property
    def n_events(self) -> int:
        """The number of events."""
        return len(self.times)

    @property
    def n_streams(self) -> int:
        """The number of streams, with or without events."""
        return len(self.streams)

    @property
    def spans(self) -> pd.DataFrame:
        """When each stream was observed: stream, start, end."""
        bounds = {"start": shown(self.span_start, self.timezone), "end": shown(self.span_end, self.timezone)}
        return pd.DataFrame({"stream": _names(self.streams, self.span_stream), **bounds})

    def to_frame(self) -> pd.DataFrame:
        """Return the events as a table.

        Returns
        -------
        DataFrame
            The columns stream, time and label, sorted in that order, and then the covariates.

        Examples
        --------
        >>> import bayesgem as bg
        >>> bg.read_events(pd.DataFrame({"time": [2, 1], "label": ["b", "a"]})).to_frame()["label"].tolist()
        ['a', 'b']
        """
        return pd.DataFrame(
            {
                "stream": _names(self.streams, self.stream_index),
                "time": shown(self.times, self.timezone),
                "label": _names(self.labels, self.label_index),
                **{name: column.array.take(self.stream_index) for name, column in self.covariates.items()},
            }
        )

    def select(self, streams: Iterable[object] | str | int) -> EventLog:
        """Return the log of these streams alone. It keeps all labels, so that fits on parts stay comparable.

        Parameters
        ----------
        streams : a name, or several

        Returns
        -------
        EventLog

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.read_events(pd.DataFrame({"stream": list("aab"), "time": [1, 4, 2], "label": list("xyx")}))
        >>> log.select("a")
        <EventLog: 2 events, 1 stream, 2 labels>
        """
        is_many = isinstance(streams, Iterable) and not isinstance(streams, str)
        wanted = {str(stream) for stream in streams} if is_many else {str(streams)}  # type: ignore[union-attr]
        if not wanted:
            raise InputError("select() needs at least one stream.")
        if unknown := sorted(wanted.difference(self.streams)):
            raise InputError(
                f"The log has no stream {listed(unknown)}.{suggestion(unknown[0], self.streams[:1000])} "
                f"Its streams are {listed(self.streams)}."
            )
        is_kept = np.array([stream in wanted for stream in self.streams])
        return self.subset(is_kept[self.stream_index], is_kept[self.span_stream])

    def between(self, start: object = None, end: object = None) -> EventLog:
        """Return the part from `start` to `end`, both included. Streams that were not observed then are left out.

        Parameters
        ----------
        start, end : number, str or Timestamp, optional
            A bound that cuts a stream declares its observation up to there.

        Returns
        -------
        EventLog

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.read_events(pd.DataFrame({"stream": list("aab"), "time": [1, 4, 2], "label": list("xyx")}))
        >>> log.between(end=3).spans["end"].tolist()
        [3, 2]
        """
        first = self.span_start.min() if start is None else self.to_time(start)
        last = self.span_end.max() if end is None else self.to_time(end)
        is_observed = (self.span_end >= first) & (self.span_start <= last) & (first <= last)
        if not is_observed.any():
            raise InputError(f"Nothing was observed between {start} and {end}. The log covers {self._period()}.")
        cut = replace(
            self,
            span_start=np.maximum(self.span_start, first),
            span_end=np.minimum(self.span_end, last),
            start_declared=self.start_declared | (self.span_start < first),
            end_declared=self.end_declared | (self.span_end > last),
        )
        return cut.subset((self.times >= first) & (self.times <= last), is_observed)

    def to_time(self, value: object) -> Any:
        """Return a user's instant as a scalar that compares with `times`.

        Parameters
        ----------
        value : number, str or Timestamp

        Returns
        -------
        NumPy scalar

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.read_events(pd.DataFrame({"time": ["2026-01-13", "2026-01-15"], "label": "x"}))
        >>> (log.times > log.to_time("2026-01-14")).tolist()
        [False, True]
        """
        if self.time_unit is not None:
            return read_instant(
                value, self.timezone, TimeOptions(unit=self.epoch_unit if isinstance(value, Real) else None)
            )
        number = _to_number(value)
        if number is None:
            raise InputError(f"The log's times are numbers, so {value!r} cannot be one of them. Give a number.")
        is_exact = self.times.dtype.kind == "i" and number == int(number) and abs(number) < 2**63
        return np.int64(number) if is_exact else np.float64(number)

    def to_length(self, value: object, *, or_zero: bool = False) -> float:
        """Return a window or duration ("4h", a Timedelta, or a number of time units) in the log's time unit.

        Parameters
        ----------
        value : number, str or Timedelta
        or_zero : bool
            Whether 0 is allowed.

        Returns
        -------
        float

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.read_events(pd.DataFrame({"time": ["2026-01-13", "2026-01-15"], "label": "x"}))
        >>> log.to_length("6h")
        0.25
        """
        length = _to_number(value)
        if length is None and self.time_unit is None:
            raise InputError(
                f"The log's times are plain numbers, so a length must be a finite number too, not {value!r}. "
                "If the times count from 1970, read them with unit=, such as unit='s'."
            )
        if length is None:
            length = read_duration(value) / self.time_unit
        if length < 0 or (length == 0 and not or_zero):
            raise InputError(f"A window or duration must be positive, not {value!r}.")
        return float(length)

    def from_length(self, length: Any) -> Any:
        """Invert `to_length`, for a number or an array: Timedeltas for date-time data, else the numbers as given.

        Parameters
        ----------
        length : float or array
            In the log's time unit.

        Returns
        -------
        Timedelta, TimedeltaIndex, or `length` itself

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.read_events(pd.DataFrame({"time": ["2026-01-13", "2026-01-15"], "label": "x"}))
        >>> log.from_length(0.25)
        Timedelta('0 days 06:00:00')
        """
        if self.time_unit is None:
            return length
        nanoseconds = np.asarray(length, dtype=float) * self.time_unit.value
        # Round away the error of the floats, so that a window of an hour is not 59:59.999999999.
        grain = 10 ** np.maximum(np.ceil(np.log10(np.fmax(np.abs(nanoseconds), 1))) - 14, 0)
        nanoseconds = np.rint(nanoseconds / grain) * grain
        # Nanoseconds overflow at 292 years, which the total exposure of many streams can pass.
        unit, scale = ("ns", 1) if not (np.abs(nanoseconds) > 9e18).any() else ("s", 1e9)
        durations = pd.TimedeltaIndex(np.atleast_1d(np.rint(nanoseconds / scale)).astype(f"m8[{unit}]"))
        return durations if np.ndim(length) else durations[0]

    def summary(self) -> Summary:
        """Return what was read and what was assumed.

        Returns
        -------
        Summary
            Text, which a notebook shows as HTML.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.read_events(pd.DataFrame({"stream": list("aab"), "time": [1, 4, 2], "label": list("xyx")}))
        >>> log.summary().facts["period"]
        '1 to 4'
        """
        same_instant = (np.diff(self.stream_index) == 0) & (self.times[1:] == self.times[:-1])
        n_tied = np.count_nonzero(np.r_[same_instant, False] | np.r_[False, same_instant])
        n_repeated = np.count_nonzero(same_instant & (np.diff(self.label_index) == 0))
        n_silent = self.n_streams - len(np.unique(self.stream_index))
        observed = ((self.span_end - self.span_start) / (1 if self.time_unit is None else self.time_unit)).sum()
        facts = {
            "events": f"{self.n_events:,}",
            "streams": f"{self.n_streams:,}" + (f" ({n_silent:,} without events)" if n_silent else ""),
            "labels": f"{len(self.labels):,}",
            "period": self._period(),
            "time unit": "that of the numbers" if self.time_unit is None else short(self.time_unit),
            "observed": f"{short(self.from_length(float(observed)))} in {counted(len(self.span_stream), 'span')}",
            "tied events": f"{n_tied:,} ({n_tied / max(self.n_events, 1):.0%})",
            "repeated rows": f"{n_repeated:,}",
        }
        if self.closing is not None:
            facts["closing labels"] = listed(self.closing) or "none"
        notes = list(self.notes)
        if n_repeated:
            notes.append("Repeated rows count as separate events; merge_repeats=True keeps one of each.")
        if not self.start_declared.all():
            notes.append(
                "No start was declared (start= or spans=): each stream starts at its first event, "
                "which is history and not an outcome."
            )
        if not self.end_declared.all():
            notes.append(
                "No end was declared (end= or spans=): each stream ends at its last event, "
                "which is an outcome only if its label closes cases."
            )
        counts = pd.DataFrame(
            {"label": self.labels, "events": np.bincount(self.label_index, minlength=len(self.labels))}
        )
        tables = {"Labels": counts}
        if rows := [(name, _extent(column), column.isna().sum()) for name, column in self.covariates.items()]:
            tables["Covariates"] = pd.DataFrame(rows, columns=["covariate", "values", "missing"])
        return Summary("Event log", facts, notes, tables)

    def to_record(self) -> Record:
        """Describe the log for `storage`."""
        settings = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in self._arrays()}
        covariates = {name: Values.from_column(column) for name, column in settings["covariates"].items()}
        settings["covariates"] = {name: values.levels for name, values in covariates.items()}
        arrays = self._arrays() | {f"covariate_{i}": values.numbers for i, values in enumerate(covariates.values())}
        return Record("event_log", arrays, {name: to_json(value) for name, value in settings.items()})

    @classmethod
    def from_record(cls, record: Record) -> EventLog:
        """Invert `to_record`."""
        values: dict[str, Any] = record.arrays | {name: from_json(value) for name, value in record.settings.items()}
        levels = values.pop("covariates", {})
        columns = {name: Values(values.pop(f"covariate_{i}"), levels[name]) for i, name in enumerate(levels)}
        covariates = pd.DataFrame({name: c.to_column() for name, c in columns.items()}, list(values["streams"]))
        return cls(**values, covariates=covariates)

    def __repr__(self) -> str:
        sizes = counted(self.n_events, "event"), counted(self.n_streams, "stream"), counted(len(self.labels), "label")
        return f"<EventLog: {', '.join(sizes)}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def _period(self) -> str:
        first, last = shown(np.array([self.span_start.min(), self.span_end.max()]), self.timezone)
        return f"{first} to {last}"

    def subset(self, events: np.ndarray, spans: np.ndarray) -> EventLog:
        """Keep these events and spans, and the streams that still have a span."""
        kept = np.unique(self.span_stream[spans])
        per_event = ("stream_index", "label_index", "times")
        values: dict[str, Any] = {n: array[events if n in per_event else spans] for n, array in self._arrays().items()}
        for name in ("stream_index", "span_stream"):
            values[name] = np.searchsorted(kept, values[name]).astype(np.int32)
        return replace(self, streams=tuple(self.streams[i] for i in kept), **values)


def default_time_unit(times: np.ndarray) -> pd.Timedelta | None:
    """Return one day for date-times, and None for numbers."""
    return pd.Timedelta(days=1) if times.dtype.kind == "M" else None


def _extent(covariate: pd.Series) -> str:
    if isinstance(covariate.dtype, pd.CategoricalDtype):
        return listed(covariate.cat.categories, 5)
    return f"{short(covariate.min())} to {short(covariate.max())}"


def _to_number(value: object) -> float | None:
    if isinstance(value, str):
        value = pd.to_numeric(value, errors="coerce")
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, Real) or not math.isfinite(value):
        return None
    return int(value) if isinstance(value, Integral) else float(value)


def _names(names: tuple[str, ...], index: np.ndarray) -> pd.Index:
    return pd.Index(names, dtype=str).take(index)
