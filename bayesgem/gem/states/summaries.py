"""Summaries map the recent history to a state. This module traces them over a timeline."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from bayesgem.errors import InputError
from bayesgem.gem.states.paths import Path, flat_path
from bayesgem.gem.states.timeline import Timeline

Parents = tuple[tuple[str, float], ...]
Summary = Callable[[tuple[str, ...]], Hashable]

MAX_PARENTS = 20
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


def trace(timeline: Timeline, effect: str, parents: Parents, summary: Summary | None = None) -> Trace:
    """Follow the state of a set of parents through a timeline; no summary means the proximal one."""
    if summary is None:
        return _trace_proximal(timeline, effect, parents)
    return _trace_custom(timeline, effect, parents, summary)


def windows_by_parent(parents: Parents) -> dict[str, list[float]]:
    """Group the windows by parent, with names and windows in order."""
    return {name: [window for _, window in terms] for name, terms in groupby(sorted(parents), key=lambda term: term[0])}


def number_of_states(parents: Parents) -> int:
    """How many states the proximal summary has."""
    return prod(len(lengths) + 1 for lengths in windows_by_parent(parents).values())


def level_names(name: str, windows: Sequence[float]) -> list[str]:
    """How the proximal summary writes an active parent, for each of its windows."""
    return [name] if len(windows) == 1 else [f"{name}<={window:g}" for window in windows]


@dataclass(frozen=True, eq=False)
class ProximalStates:
    """States of the proximal summary as numbers, which get their names only when someone asks.

    A code has one digit per parent, the first parent lowest: 0 if it is inactive, else how many of its windows hold
    its latest event.
    """

    windows: Mapping[str, Sequence[float]]
    codes: np.ndarray

    @property
    def n_possible(self) -> int:
        return prod(len(lengths) + 1 for lengths in self.windows.values())

    @cached_property
    def states(self) -> tuple[Hashable, ...]:
        active: list[list[str]] = [[] for _ in self.codes]
        for name, (_, digits) in self._digits.items():
            names = level_names(name, self.windows[name])
            for row in np.flatnonzero(digits):
                active[row].append(names[-digits[row]])
        return tuple(tuple(sorted(names)) for names in active)

    @cached_property
    def contrasts(self) -> dict[str, np.ndarray]:
        order = np.argsort(self.codes)
        pairs = {}
        for name, (place, digits) in self._digits.items():
            without = self.codes - digits * place
            partner = order[np.searchsorted(self.codes, without, sorter=order)]
            rows = np.flatnonzero((digits > 0) & (self.codes[partner] == without))
            pairs[name] = np.column_stack([rows, partner[rows]])
        return pairs

    @cached_property
    def _digits(self) -> dict[str, tuple[int, np.ndarray]]:
        digits, place = {}, 1
        for name, lengths in self.windows.items():
            digits[name] = place, self.codes // place % (len(lengths) + 1)
            place *= len(lengths) + 1
        return digits


def _trace_proximal(timeline: Timeline, effect: str, parents: Parents) -> Trace:
    windows = windows_by_parent(parents)
    path, codes, place = flat_path(timeline), np.zeros(1, dtype=np.int64), 1
    for name, lengths in windows.items():
        for window in timeline.to_ticks(lengths):
            parent = timeline.onsets(name, effect)
            path, visited = path.split(parent, window, np.arange(len(codes)), len(codes))
            path, codes = path.renamed(np.cumsum(visited) - 1), np.concatenate([codes, codes + place])[visited]
            check_size(len(codes), windows)
        place *= len(lengths) + 1

    listed = np.arange(place) if place <= MAX_COMPLETE_TABLE else np.unique(codes)
    names: Sequence[Any] = ProximalStates(windows, listed).states
    order = np.array(sorted(range(len(names)), key=lambda row: (len(names[row]), names[row])))
    table = ProximalStates(windows, listed[order])
    return Trace(path.renamed(np.argsort(order)[np.searchsorted(listed, codes)]), table.states, place, table.contrasts)


def _trace_custom(timeline: Timeline, effect: str, parents: Parents, summary: Summary) -> Trace:
    """Call the summary once for each distinct sequence of recent events."""
    names = sorted(name for name, _ in parents)
    ticks = [timeline.onsets(name, effect) for name in names]
    reach = timeline.to_ticks([window for _, window in sorted(parents)])
    cuts = np.unique(
        np.concatenate([timeline.span_start, timeline.span_end, *ticks, *map(np.add, ticks, reach, strict=True)])
    )
    span = timeline.span_of(cuts[1:]).clip(max=len(timeline.span_end) - 1)
    observed = (cuts[:-1] >= timeline.span_start[span]) & (cuts[1:] <= timeline.span_end[span])
    start, end = cuts[:-1][observed], cuts[1:][observed]

    events = deque(
        sorted(
            (tick, name, tick + int(w)) for name, onsets, w in zip(names, ticks, reach, strict=True) for tick in onsets
        )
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
    check_size(len(states), names)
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


def check_size(n_states: int, names: Iterable[str]) -> None:
    if n_states > MAX_STATES:
        raise InputError(
            f"The parents {', '.join(names)} give more than {MAX_STATES:,} states, which is the limit for one label. "
            "Give the label fewer parents or windows."
        )
