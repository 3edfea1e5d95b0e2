"""Lay a log's streams end to end on one integer axis, and decide what was observed."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtrc

from bayesgem.errors import InputError
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.states.resolution import find_resolution, usual_step

# Continuous times get ticks this much finer than the longest stream, which is about all that float64 holds.
_MAX_TICKS_PER_STREAM = 2**50
_MAX_TICKS = 2**61
_GAPS_EXAMINED = 20_000
_MANY_STREAMS = 50


class Conventions(NamedTuple):
    """What a model takes over from the log that it was fitted on; see `Timeline`."""

    resolution: float | None
    closers: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Timeline:
    """A log in whole ticks, so that ties and window edges are compared exactly.

    Streams lie further apart than any window reaches. A span covers the ticks in ``(span_start, span_end]``, and an
    event at tick ``p`` makes its label active in ``(p, p + window]``.

    Attributes
    ----------
    tick : float
        The length of a tick, in the log's time unit.
    rounded : bool
        Whether a tick is the step to which the times were rounded, rather than too short to matter.
    history, outcomes : tuple of int64 arrays
        Per label, the sorted ticks of all its events, and of those inside a span.
    stream_zero : (streams,) int64 array
        The tick of each stream's ``stream_origin``.
    stream_origin : (streams,) array
        An instant of each stream, as the log writes it.
    reach : int
        A window of this many ticks covers any stream.
    closers : tuple of str
        The labels that end a stream by occurring.
    """

    log: EventLog
    tick: float
    rounded: bool
    history: tuple[np.ndarray, ...]
    outcomes: tuple[np.ndarray, ...]
    span_start: np.ndarray
    span_end: np.ndarray
    span_stream: np.ndarray
    stream_zero: np.ndarray
    stream_origin: np.ndarray
    reach: int
    closers: tuple[str, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        return self.log.labels

    @property
    def n_streams(self) -> int:
        return len(self.stream_zero)

    @property
    def resolution(self) -> float | None:
        return self.tick if self.rounded else None

    @cached_property
    def steps(self) -> dict[str, float | None]:
        """The step to which each label's times were rounded. Windows into a label must be multiples of it."""
        steps, grain = {}, 1 if self.rounded else max(self.reach >> 30, 2)
        for label, ticks in zip(self.labels, self.history, strict=True):
            gaps = np.diff(ticks)
            gaps = gaps[(gaps > 0) & (gaps < self.reach)]
            own = usual_step(gaps[:: len(gaps) // _GAPS_EXAMINED + 1], grain)
            steps[label] = self.resolution if own is None else own * self.tick
        return steps

    @cached_property
    def exposure(self) -> float:
        """The observed time of all streams together."""
        return float((self.span_end - self.span_start).sum()) * self.tick

    @cached_property
    def span_offsets(self) -> np.ndarray:
        """When each span starts, in time units since the earliest one, on the clock that all streams share."""
        origin = elapsed(self.log, self.stream_origin, self.stream_origin.min())
        start = origin[self.span_stream] + (self.span_start - self.stream_zero[self.span_stream]) * self.tick
        return start - start.min()

    def to_ticks(self, windows: Any) -> np.ndarray:
        """Turn window lengths into ticks, such that an event exactly one window ago is still inside."""
        ticks = np.divide(windows, self.tick)
        whole = np.floor(ticks * (1 + 1e-9)) if self.rounded else np.rint(ticks) + 1
        return np.minimum(whole, self.reach).astype(np.int64)

    def span_of(self, ticks: np.ndarray) -> np.ndarray:
        """Return the index of the span that holds each observed tick."""
        return np.searchsorted(self.span_end, ticks)

    def to_times(self, ticks: np.ndarray, stream: Any) -> np.ndarray:
        """Turn ticks of the given streams back into times as the log writes them."""
        length = (ticks - self.stream_zero[stream]) * self.tick
        if self.log.time_unit is None:
            return self.stream_origin[stream] + length
        return self.stream_origin[stream] + np.asarray(self.log.from_length(length), dtype="timedelta64[us]")


def elapsed(log: EventLog, later: Any, earlier: Any) -> np.ndarray:
    """Subtract times before they become floats, so that a distant origin costs no precision."""
    difference = np.asarray(later - earlier)
    return difference.astype(float) if log.time_unit is None else difference / log.time_unit.to_timedelta64()


def lay_out(log: EventLog, *, like: Timeline | Conventions | None = None, start: Any = None) -> Timeline:
    """Put a log on the integer axis.

    Where a stream's start is not declared, its first instant is history and not an outcome. The same holds for its
    last instant, because between a first and a last event a Poisson process is still Poisson, so the cut cannot fake
    an edge. A label that closes cases is the exception: there the stream really ends, and its last instant counts.
    So does every label if the streams were cut by their number of events.

    Parameters
    ----------
    like : Timeline or Conventions, optional
        Of the log that a model was fitted on. Its resolution and its closing labels are used instead of this log's.
    start : optional
        An instant, as ``log.to_time`` gives it. Earlier events serve as history only.
    """
    n_streams = len(log.streams)
    first_event = np.flatnonzero(np.diff(log.stream_index, prepend=-1))
    origin = np.full(n_streams, log.span_start[0])
    origin[log.span_stream] = log.span_start
    origin[log.stream_index[first_event]] = log.times[first_event]
    offsets = elapsed(log, log.times, origin[log.stream_index])
    lower = elapsed(log, log.span_start, origin[log.span_stream])
    upper = elapsed(log, log.span_end, origin[log.span_stream])

    resolution = like.resolution if like else _resolution_of(log, offsets)
    longest = float(upper.max() - lower.min()) or 1.0
    finest = longest / min(_MAX_TICKS_PER_STREAM, _MAX_TICKS // (2 * n_streams + 2))
    rounded = resolution is not None and resolution > finest
    tick = resolution if resolution is not None and rounded else finest

    events = np.rint(offsets / tick).astype(np.int64)
    first, last = _ticks_inside(lower / tick, upper / tick, rounded)
    # Calendar steps put an event a little off its tick, and its span must still hold it.
    span = np.searchsorted(log.span_stream, log.stream_index[first_event], side="right") - 1
    last[span] = np.maximum(last[span], np.maximum.reduceat(events, first_event) if len(events) else 0)
    reach = int(last.max() - first.min()) + 2
    zero = 2 * reach * np.arange(n_streams, dtype=np.int64) + reach
    events += zero[log.stream_index]
    first += zero[log.span_stream]
    last += zero[log.span_stream]

    opening, closing = _events_on(events, first), _events_on(events, last)
    # A declared start that no event ever falls on is the edge of the first tick, not a tick of its own.
    on_edge = np.abs(lower / tick - (first - zero[log.span_stream])) < 0.25
    counts_first = log.start_declared & (log.start_declared[opening[opening >= 0]].any() | ~on_edge)
    span_start = first - counts_first

    closing = np.where((closing >= 0) & ~log.end_declared[closing], closing, -1)
    if like:
        closers = like.closers
    else:
        closers = _closing_labels(log, closing >= 0) or (log.labels if _is_cut_by_count(log, last - first) else ())
    span_end = last - ~_really_ends(log, closing, closers)

    if start is not None:
        cut = np.clip(elapsed(log, start, origin[log.span_stream]) / tick, -reach, reach)
        span_start = np.maximum(span_start, _ticks_inside(cut, cut, rounded)[0] + zero[log.span_stream] - 1)
    # Rounding can make neighbouring spans share a tick.
    span_start[1:] = np.maximum(span_start[1:], span_end[:-1])
    kept = span_end > span_start
    if not kept.any() and start is not None:
        raise InputError(
            f"Nothing was observed after start={start}, so there is nothing to score. Give an earlier one."
        )
    if not kept.any():
        raise InputError(
            "The log has no observed time: no stream has anything between its start and its end. "
            "Say when the streams were observed with start= and end=, or with spans=."
        )
    span_start, span_end = span_start[kept], span_end[kept]

    span = np.minimum(np.searchsorted(span_end, events), len(span_end) - 1)
    observed = (events > span_start[span]) & (events <= span_end[span])
    return Timeline(
        log=log,
        tick=tick,
        rounded=rounded,
        history=_by_label(events, log.label_index, len(log.labels)),
        outcomes=_by_label(events[observed], log.label_index[observed], len(log.labels)),
        span_start=span_start,
        span_end=span_end,
        span_stream=log.span_stream[kept].astype(np.int64),
        stream_zero=zero,
        stream_origin=origin,
        reach=reach,
        closers=closers,
    )


def _resolution_of(log: EventLog, offsets: np.ndarray) -> float | None:
    if len(offsets) < 2:
        return None
    gaps = np.diff(offsets)[np.diff(log.stream_index) == 0]
    size = float(np.abs(log.times if log.times.dtype.kind == "f" else offsets).max())
    return find_resolution(gaps, offsets, noise=4 * float(np.spacing(size)))


def _ticks_inside(lower: np.ndarray, upper: np.ndarray, rounded: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and last tick of closed intervals; a bound close to a tick is on it."""
    # The last second of a day is close to the next date, yet does not include it.
    first, last = (np.ceil(lower - 0.2), np.floor(upper + 1e-6)) if rounded else (np.rint(lower), np.rint(upper))
    return first.astype(np.int64), last.astype(np.int64)


def _events_on(events: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """For each event, the index of the equal entry of the sorted `ticks`, or -1."""
    index = np.minimum(np.searchsorted(ticks, events), len(ticks) - 1)
    return np.where(ticks[index] == events, index, -1)


def _closing_labels(log: EventLog, is_last: np.ndarray) -> tuple[str, ...]:
    """Return the labels that end a stream at least twice as often as the others do, beyond chance."""
    total = np.bincount(log.label_index, minlength=len(log.labels))
    last = np.bincount(log.label_index[is_last], minlength=len(log.labels))
    others = (last.sum() - last + 1) / (total.sum() - total + 2)
    closes = (last > 2 * others * total) & (bdtrc(last - 1, total, others) < 1e-3 / len(total))
    return tuple(label for label, closer in zip(log.labels, closes, strict=True) if closer)


def _is_cut_by_count(log: EventLog, length: np.ndarray) -> bool:
    """Whether streams end after some number of events, as in an export of each patient's first five.

    Their counts then vary less than a cut in time allows, and their lengths as much as sums of gaps do.
    """
    is_open = ~log.end_declared & (length > 0)
    if is_open.sum() < _MANY_STREAMS:
        return False
    n_gaps = np.bincount(log.stream_index, minlength=log.n_streams)[log.span_stream[is_open]] - 1
    spread = np.var(length[is_open] / length[is_open].mean())
    # Under a cut in time, the events between a first and a last one have at least a Poisson's variance.
    most = (1 - 3 * np.sqrt(2 / len(n_gaps))) * 0.95 * (n_gaps.mean() - 1)
    return bool(n_gaps.var() < most and spread > 0.7 / n_gaps.mean())


def _really_ends(log: EventLog, closing: np.ndarray, closers: Collection[str]) -> np.ndarray:
    is_closer = np.array([label in closers for label in log.labels], dtype=bool)
    ends = log.end_declared.copy()
    ends[closing[(closing >= 0) & is_closer[log.label_index]]] = True
    return ends


def _by_label(ticks: np.ndarray, label: np.ndarray, n_labels: int) -> tuple[np.ndarray, ...]:
    order = np.argsort(label.astype(np.int16), kind="stable")
    return tuple(np.split(ticks[order], np.cumsum(np.bincount(label, minlength=n_labels))[:-1]))
