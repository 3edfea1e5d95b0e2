"""Summaries map the recent history to a state. This module traces them over a timeline and tallies the states."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from math import prod

import numpy as np

from ..errors import InputError
from .cycle import Clock
from .label_model import Tally, total_by
from .paths import Path, flat_path
from .timeline import Timeline

Parents = tuple[tuple[str, float], ...]
Summary = Callable[[tuple[str, ...]], Hashable]

MAX_PARENTS = 40
MAX_STATES = 100_000
# Up to this size a table lists every state; a larger one lists those that occur.
MAX_COMPLETE_TABLE = 256


@dataclass(frozen=True, eq=False)
class Trace:
    """A path with the names of its states.

    Attributes
    ----------
    n_possible : int
        How many states the summary has, listed or not.
    contrasts : dict of int arrays, shape (pairs, 2)
        Per parent, the pairs of states that differ by that parent alone: first with it, then without.
    """

    path: Path
    states: tuple[Hashable, ...]
    n_possible: int
    contrasts: dict[str, np.ndarray]


def trace(timeline: Timeline, parents: Parents, summary: Summary | None = None) -> Trace:
    """Follow the state of a set of parents through a timeline; no summary means the proximal one."""
    return _trace_proximal(timeline, parents) if summary is None else _trace_custom(timeline, parents, summary)


def tally(timeline: Timeline, effect: str, traced: Trace, clock: Clock | None = None) -> Tally:
    """Count an effect's outcomes, and the time spent, per state, stream and part of the period."""
    path, n_streams = traced.path, timeline.n_streams
    outcomes = timeline.outcomes[timeline.labels.index(effect)]
    keys, group = np.unique(path.state * n_streams + timeline.span_stream[path.span], return_inverse=True)
    segment = np.searchsorted(path.end, outcomes)
    if clock is None:
        ticks, part = total_by(group, path.end - path.start, len(keys))[:, None], np.zeros(len(outcomes), dtype=int)
    else:
        ticks = clock.ticks_by_part(path.start, path.end, path.span, group, np.ones(len(group)))
        part = clock.part_of(outcomes, path.span[segment])
    count = np.bincount(group[segment] * ticks.shape[1] + part, minlength=ticks.size).reshape(ticks.shape)
    row, part = np.nonzero((ticks > 0) | (count > 0))
    state, stream = np.divmod(keys[row], n_streams)
    return Tally(traced.states, state, stream, part, count[row, part].astype(float), ticks[row, part] * timeline.tick)


def windows_by_parent(parents: Parents) -> dict[str, list[float]]:
    """Group the windows by parent, with names and windows in order."""
    return {name: [window for _, window in terms] for name, terms in groupby(sorted(parents), key=lambda term: term[0])}


def level_names(name: str, windows: Sequence[float]) -> list[str]:
    """How the proximal summary writes an active parent, for each of its windows."""
    return [name] if len(windows) == 1 else [f"{name}<={window:g}" for window in windows]


def _trace_proximal(timeline: Timeline, parents: Parents) -> Trace:
    windows = windows_by_parent(parents)
    n_possible = prod(len(own) + 1 for own in windows.values())
    # A row holds one level per parent: 0 if it is inactive, else the number of its windows that hold its latest event.
    path, levels = flat_path(timeline), np.zeros((1, len(windows)), dtype=np.int64)
    for column, (name, own) in enumerate(windows.items()):
        for window in timeline.to_ticks(own):
            index = np.arange(len(levels))
            path = path.split(timeline.history[timeline.labels.index(name)], window, index, index + len(levels))
            levels = np.vstack([levels, levels + (np.arange(len(windows)) == column)])
            visited = np.bincount(path.state, minlength=len(levels)) > 0
            path, levels = path.renamed(np.cumsum(visited) - 1), levels[visited]
            _check_size(len(levels), windows)

    visited_rows = list(map(tuple, levels.tolist()))
    rows = visited_rows
    if n_possible <= MAX_COMPLETE_TABLE:
        rows = list(product(*(range(len(own) + 1) for own in windows.values())))
    names = [["", *reversed(level_names(name, own))] for name, own in windows.items()]
    state_of = {row: tuple(sorted(names[at][level] for at, level in enumerate(row) if level)) for row in rows}
    rows = sorted(rows, key=lambda row: (len(state_of[row]), state_of[row]))
    position = {row: index for index, row in enumerate(rows)}
    contrasts = {
        name: _pairs((position[row], position.get((*row[:at], 0, *row[at + 1 :]))) for row in rows)
        for at, name in enumerate(windows)
    }
    path = path.renamed(np.array([position[row] for row in visited_rows]))
    return Trace(path, tuple(state_of[row] for row in rows), n_possible, contrasts)


def _trace_custom(timeline: Timeline, parents: Parents, summary: Summary) -> Trace:
    """Call the summary once for each distinct sequence of recent events."""
    names = sorted(name for name, _ in parents)
    ticks = [timeline.history[timeline.labels.index(name)] for name in names]
    reach = timeline.to_ticks([window for _, window in sorted(parents)])
    cuts = np.unique(np.concatenate([timeline.span_start, timeline.span_end, *ticks, *map(np.add, ticks, reach)]))
    span = timeline.span_of(cuts[1:]).clip(max=len(timeline.span_end) - 1)
    observed = (cuts[:-1] >= timeline.span_start[span]) & (cuts[1:] <= timeline.span_end[span])
    start, end = cuts[:-1][observed], cuts[1:][observed]

    events = deque(
        sorted((tick, name, tick + int(w)) for name, own, w in zip(names, ticks, reach, strict=True) for tick in own)
    )
    inside: list[tuple[int, str, int]] = []
    recents: dict[tuple[str, ...], int] = {}
    which = np.empty(len(start), dtype=np.int64)
    for segment, now in enumerate(start.tolist()):
        while events and events[0][0] <= now:
            inside.append(events.popleft())
        inside = [event for event in inside if event[2] > now]
        which[segment] = recents.setdefault(tuple(event[1] for event in inside), len(recents))

    found = [summary(recent) for recent in recents]
    states = tuple(sorted(set(found), key=repr))
    _check_size(len(states), names)
    position = {state: index for index, state in enumerate(states)}
    contrasts = {
        name: _pairs(
            (position[state], position.get(summary(tuple(label for label in recent if label != name))))
            for recent, state in zip(recents, found, strict=True)
        )
        for name in names
    }
    path = Path(start, end, span[observed], np.array([position[state] for state in found])[which])
    return Trace(path, states, len(states), contrasts)


def _pairs(pairs: Iterable[tuple[int, int | None]]) -> np.ndarray:
    distinct = sorted({(first, second) for first, second in pairs if second is not None and second != first})
    return np.array(distinct, dtype=np.int64).reshape(-1, 2)


def _check_size(n_states: int, names: Iterable[str]) -> None:
    if n_states > MAX_STATES:
        raise InputError(
            f"The parents {', '.join(names)} give more than {MAX_STATES:,} states, which is the limit for one label. "
            "Give the label fewer parents or windows."
        )
