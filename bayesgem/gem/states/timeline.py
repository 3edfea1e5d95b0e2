"""Lay a log's streams end to end on one integer axis, and decide what was observed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.states.endings import Endings, find_endings
from bayesgem.gem.states.heaping import find_heaps, spread
from bayesgem.gem.states.lattices import Lattice, find_lattices
from bayesgem.gem.states.resolution import find_resolution
from bayesgem.tables.instants import shown

# Continuous times get ticks this much finer than the longest stream, which is about all that float64 holds.
_MAX_TICKS_PER_STREAM = 2**50
_MAX_TICKS = 2**61


class Conventions(NamedTuple):
    """What a model takes over from the log that it was fitted on.

    Attributes
    ----------
    resolution : float or None
        The step to which all times were rounded.
    heaps : tuple of float
        The steps to which some runs of times were rounded.
    anchor
        The instant from which calendar time counts, as the log writes it.
    births : Series, optional
        When each fitted stream began, in time units since the anchor. `lay_out` fills them in.
    """

    resolution: float | None
    endings: Endings
    lattices: Mapping[str, Lattice]
    heaps: tuple[float, ...]
    anchor: Any
    births: pd.Series | None = None


@dataclass(frozen=True, eq=False)
class Timeline:
    """A log in whole ticks, so that ties and window edges are compared exactly.

    Streams lie further apart than any window reaches. A span covers the ticks in ``(span_start, span_end]``, and an
    onset at tick ``p`` makes its label active in ``(p, p + window]``.

    Attributes
    ----------
    tick : float
        The length of a tick, in the log's time unit.
    rounded : bool
        Whether a tick is the step to which the times were rounded, rather than too short to matter.
    event_ticks : int64 array
        In the order of the log.
    history, outcomes : tuple of int64 arrays
        Per label, the sorted ticks of all its events, and of those inside a span.
    stream_zero, stream_birth, stream_anchor : (streams,) int64 arrays
        On each stream's part of the axis, the ticks of its ``stream_origin``, of its beginning, and of the anchor.
    stream_origin : (streams,) array
        An instant of each stream, as the log writes it.
    reach : int
        A window of this many ticks covers any stream.
    """

    log: EventLog
    conventions: Conventions
    tick: float
    rounded: bool
    event_ticks: np.ndarray
    history: tuple[np.ndarray, ...]
    outcomes: tuple[np.ndarray, ...]
    span_start: np.ndarray
    span_end: np.ndarray
    span_stream: np.ndarray
    stream_zero: np.ndarray
    stream_birth: np.ndarray
    stream_anchor: np.ndarray
    stream_origin: np.ndarray
    reach: int

    @property
    def labels(self) -> tuple[str, ...]:
        return self.log.labels

    @cached_property
    def index(self) -> dict[str, int]:
        return {label: at for at, label in enumerate(self.labels)}

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each label's events, those of the history too."""
        return np.array([len(ticks) for ticks in self.history])

    @property
    def n_streams(self) -> int:
        return len(self.stream_zero)

    @property
    def resolution(self) -> float | None:
        return self.tick if self.rounded else None

    @property
    def span(self) -> float:
        """The length of the longest stream."""
        return (self.reach - 2) * self.tick

    @cached_property
    def exposure(self) -> float:
        """The observed time of all streams together."""
        return float((self.span_end - self.span_start).sum()) * self.tick

    @cached_property
    def span_offsets(self) -> np.ndarray:
        """When each span starts, in time units since the earliest one, on the clock that all streams share."""
        start = self.span_start - self.stream_anchor[self.span_stream]
        return (start - start.min()) * self.tick

    @cached_property
    def openings(self) -> np.ndarray:
        """Where each stream's first span starts; beyond all of its events if it has none."""
        opening = self.stream_zero + self.reach
        opening[self.span_stream[::-1]] = self.span_start[::-1]
        return opening

    def step(self, label: str) -> float | None:
        """The step to which a label's times keep. Windows into the label are multiples of it."""
        lattice = self.conventions.lattices.get(label)
        return self.resolution if lattice is None else lattice.step

    def outcomes_of(self, label: str) -> np.ndarray:
        return self.outcomes[self.index[label]]

    def onsets(self, cause: str, effect: str) -> np.ndarray:
        """The ticks after which the events of a cause act on an effect.

        An event that is known only to a step acts once that step is over, and a label that keeps to steps sees only
        what came before each of them, but for its `leaders`. Otherwise an effect could seem to precede its cause.
        """
        ticks, delay, (step, edge) = (
            self.history[self.index[cause]],
            self.delay(cause, effect),
            self.edges_of(effect),
        )
        if not delay and not step:
            return ticks
        stream, ticks = self.stream_of(ticks), ticks + round(delay)
        if step:
            anchor = self.stream_anchor[stream]
            ticks = anchor + np.rint(edge + step * np.ceil((ticks - anchor - edge) / step - 1e-9)).astype(np.int64)
        return np.clip(ticks, self.stream_zero[stream] - self.reach, self.stream_zero[stream] + self.reach)

    def delay(self, cause: str, effect: str) -> float:
        """The ticks by which a cause's events are moved before the effect's next step sees them."""
        lattices = self.conventions.lattices
        if effect in lattices and cause in lattices[effect].leaders:
            return -self.edges_of(effect)[0]
        step = self.edges_of(cause)[0] if cause in lattices and lattices[cause].is_rounding else 0
        return max(step - 1, 0) if self.rounded else step * (1 - 2e-6)

    def edges_of(self, label: str) -> tuple[float, float]:
        """In ticks, a label's own step and the edge just before one of its instants, after the anchor; or zeros."""
        if (lattice := self.conventions.lattices.get(label)) is None:
            return 0.0, 0.0
        step, phase = lattice.step / self.tick, lattice.phase / self.tick
        return (round(step), round(phase)) if self.rounded else (step, phase - 1e-6 * step)

    def to_ticks(self, windows: Any) -> np.ndarray:
        """Turn window lengths into ticks, such that an event exactly one window ago is still inside."""
        return self.ticks_in(windows, self.reach)

    def ticks_in(self, lengths: Any, most: int = 2 * _MAX_TICKS) -> np.ndarray:
        """The same for lengths that may reach beyond a stream, such as calendar times."""
        ticks = np.divide(lengths, self.tick)
        whole = np.floor(ticks * (1 + 1e-9)) if self.rounded else np.rint(ticks) + (ticks > 0)
        return np.minimum(np.maximum(whole, -2.0 * _MAX_TICKS), float(most)).astype(np.int64)

    def span_of(self, ticks: np.ndarray) -> np.ndarray:
        """Return the index of the span that holds each observed tick."""
        return np.searchsorted(self.span_end, ticks)

    def stream_of(self, ticks: np.ndarray) -> np.ndarray:
        return (ticks // (3 * self.reach)).clip(0, self.n_streams - 1)

    def to_times(self, ticks: np.ndarray, stream: Any) -> np.ndarray:
        """Turn ticks of the given streams back into times as the log writes them."""
        length = (ticks - self.stream_zero[stream]) * self.tick
        if self.log.time_unit is None:
            return self.stream_origin[stream] + length
        return self.stream_origin[stream] + np.asarray(self.log.from_length(length), dtype="timedelta64[us]")

    def cut_at(self, ticks: np.ndarray) -> Timeline:
        """The same, with the spans cut after the given ticks."""
        if not len(ticks) or not len(self.span_end):
            return self
        end = np.union1d(self.span_end, ticks)
        span = self.span_of(end).clip(max=len(self.span_end) - 1)
        inside = (end > self.span_start[span]) & (end <= self.span_end[span])
        end, span = end[inside], span[inside]
        start = np.maximum(np.append(0, end[:-1]), self.span_start[span])
        return replace(self, span_start=start, span_end=end, span_stream=self.span_stream[span])


def elapsed(log: EventLog, later: Any, earlier: Any) -> np.ndarray:
    """Subtract times before they become floats, so that a distant origin costs no precision."""
    difference = np.asarray(later - earlier)
    return difference.astype(float) if log.time_unit is None else difference / log.time_unit.to_timedelta64()


def lay_out(log: EventLog, *, like: Conventions | None = None, start: Any = None) -> Timeline:
    """Put a log on the integer axis.

    Where a stream's start is not declared, its first instant is history and not an outcome. The same holds for its
    last instant, because between a first and a last event a Poisson process is still Poisson, so the cut cannot fake
    an edge. `Endings` has the exceptions.

    Parameters
    ----------
    like : Conventions, optional
        Of the log that a model was fitted on. They are used instead of this log's.
    start : optional
        An instant, as ``log.to_time`` gives it. Earlier events serve as history only. With one instant per stream, the
        events at that instant do too.
    """
    n_streams, anchor = len(log.streams), like.anchor if like else log.span_start.min()
    first_event = np.flatnonzero(np.diff(log.stream_index, prepend=-1))
    origin = np.full(n_streams, log.span_start[0])
    origin[log.span_stream] = log.span_start
    origin[log.stream_index[first_event]] = log.times[first_event]
    offsets, calendar = elapsed(log, log.times, origin[log.stream_index]), elapsed(log, origin, anchor)
    lower = elapsed(log, log.span_start, origin[log.span_stream])
    upper = elapsed(log, log.span_end, origin[log.span_stream])

    resolution = like.resolution if like else _resolution_of(log, offsets)
    longest = float(upper.max() - lower.min()) or 1.0
    finest = longest / min(_MAX_TICKS_PER_STREAM, _MAX_TICKS // (6 * n_streams + 6))
    finest = max(finest, 2 * float(np.abs(calendar).max()) / _MAX_TICKS)
    rounded = resolution is not None and resolution > finest
    tick = resolution if resolution is not None and rounded else finest

    events = np.rint(offsets / tick).astype(np.int64)
    first, last = _ticks_inside(lower / tick, upper / tick, rounded)
    latest = np.zeros(n_streams, np.int64)
    latest[log.stream_index] = events
    # Calendar steps put an event a little off its tick, and its span must still hold it.
    span = np.searchsorted(log.span_stream, log.stream_index[first_event], side="right") - 1
    last[span] = np.maximum(last[span], latest[log.stream_index[first_event]])
    reach = int(last.max() - first.min()) + 2
    zero = 3 * reach * np.arange(n_streams, dtype=np.int64) + reach
    events, latest = events + zero[log.stream_index], latest + zero
    first, last = first + zero[log.span_stream], last + zero[log.span_stream]

    opening = _events_on(events, first)
    # A declared start that no event ever falls on is the edge of the first tick, not a tick of its own.
    on_edge = np.abs(lower / tick - (first - zero[log.span_stream])) < 0.25
    span_start = first - (log.start_declared & (log.start_declared[opening[opening >= 0]].any() | ~on_edge))

    is_last = events == latest[log.stream_index]
    endings = like.endings if like else find_endings(log, is_last, last - first)
    counts_last, is_over = (
        np.isin(log.span_stream, log.stream_index[is_last & np.isin(log.labels, labels)[log.label_index]])
        for labels in (endings.counted, endings.final)
    )
    span_end = np.where(is_over, np.minimum(last, latest[log.span_stream]), last - ~(log.end_declared | counts_last))

    stream_anchor = zero - np.rint(calendar / tick).astype(np.int64) - rounded
    birth = zero.copy()
    birth[log.span_stream[::-1]] = span_start[::-1]
    births = pd.Series((birth - stream_anchor) * tick, log.streams)
    if like and like.births is None:
        like = like._replace(births=births)
    elif like and like.births is not None:
        earlier = np.fmin(like.births.reindex(log.streams).to_numpy() - births.to_numpy(), 0)
        birth += np.rint(earlier / tick).astype(np.int64)

    if like is None:
        lattices = find_lattices(log, events - stream_anchor[log.stream_index] - rounded, tick, rounded, reach)
        heaps = find_heaps(log, tick, np.isin(log.labels, list(lattices)))
        like = Conventions(resolution if rounded else None, endings, lattices, heaps, anchor, births)
    events = spread(log, events, tick, like.heaps, np.isin(log.labels, list(like.lattices)))

    if start is not None:
        cut = np.clip(elapsed(log, start, origin)[log.span_stream] / tick, -reach, reach)
        scored, passed = _ticks_inside(cut, cut, rounded)
        span_start = np.maximum(span_start, (passed if np.ndim(start) else scored - 1) + zero[log.span_stream])
    # Rounding can make neighbouring spans share a tick.
    span_start[1:] = np.maximum(span_start[1:], span_end[:-1])
    kept = span_end > span_start
    span_start, span_end = span_start[kept], span_end[kept]
    span = np.searchsorted(span_end, events)
    observed = events > np.append(span_start, np.iinfo(np.int64).max)[span]
    timeline = Timeline(
        log=log,
        conventions=like,
        tick=tick,
        rounded=rounded,
        event_ticks=events,
        history=_by_label(events, log.label_index, len(log.labels)),
        outcomes=_by_label(events[observed], log.label_index[observed], len(log.labels)),
        span_start=span_start,
        span_end=span_end,
        span_stream=log.span_stream[kept].astype(np.int64),
        stream_zero=zero,
        stream_birth=birth,
        stream_anchor=stream_anchor,
        stream_origin=origin,
        reach=reach,
    )
    return timeline if log.timezone is None else timeline.cut_at(_clock_changes(timeline))


def _clock_changes(timeline: Timeline) -> np.ndarray:
    """The ticks at which the log's time zone moves its clocks, so that no span has two offsets."""
    log = timeline.log
    first, last = np.array([log.span_start.min(), log.span_end.max()], "M8[D]").astype("M8[s]")
    hours = np.arange(first, last + np.timedelta64(1, "D"), np.timedelta64(30, "m"))
    changes = hours[1:][np.diff(utc_offsets(log, hours)) != 0]
    ticks = timeline.ticks_in(elapsed(log, changes[:, None], timeline.stream_origin)) - timeline.rounded
    return (timeline.stream_zero + ticks)[np.abs(ticks) < timeline.reach]


def utc_offsets(log: EventLog, times: np.ndarray) -> np.ndarray:
    """How far the log's local clock is ahead at some instants, in its time unit."""
    return elapsed(log, shown(times, log.timezone).tz_localize(None).to_numpy(), times)


def require_exposure(timeline: Timeline, start: Any = None) -> Timeline:
    if len(timeline.span_end):
        return timeline
    if start is not None:
        raise InputError(
            f"Nothing was observed after start={start}, so there is nothing to score. Give an earlier one."
        )
    raise InputError(
        "The log has no observed time: no stream has anything between its start and its end. "
        "Say when the streams were observed with start= and end=, or with spans=."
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


def _by_label(ticks: np.ndarray, label: np.ndarray, n_labels: int) -> tuple[np.ndarray, ...]:
    order = np.argsort(label.astype(np.int16), kind="stable")
    return tuple(np.split(ticks[order], np.cumsum(np.bincount(label, minlength=n_labels))[:-1]))
