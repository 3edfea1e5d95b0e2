"""One label's counts and durations, kept up to date while a search adds and removes its parents."""

from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Protocol

import numpy as np

from bayesgem.gem.arrays import total_by
from bayesgem.gem.states.exposure import Exposure
from bayesgem.gem.states.kernels import accumulate, count_by_age
from bayesgem.gem.states.paths import Path, flat_path
from bayesgem.gem.states.summaries import MAX_COMPLETE_TABLE, Parents, ProximalStates, Summary, Trace, check_size, trace


class States(Protocol):
    """What a score may ask about the columns of `Cells`; see `Trace`."""

    @property
    def states(self) -> tuple[Hashable, ...]: ...
    @property
    def n_possible(self) -> int: ...
    @property
    def contrasts(self) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True, eq=False)
class Cells:
    """All that a score sees: counts and weighted durations, of shape (alternatives, states)."""

    count: np.ndarray
    duration: np.ndarray
    layout: States


class StateTable(Protocol):
    """An immutable set of parents with one window each, and the cells that they give."""

    @property
    def windows(self) -> Mapping[str, float]: ...
    @property
    def path(self) -> Path: ...
    @property
    def cells(self) -> Cells: ...
    def without(self, cause: str) -> StateTable: ...
    def adding(self, cause: str, window: float) -> StateTable: ...
    def scan(self, cause: str, windows: np.ndarray) -> Sequence[Cells]:
        """Return the cells with one more parent, for each of its windows in turn."""

    def cost_of_scan(self, cause: str, n_windows: int) -> float:
        """Estimate the microseconds that a scan and its scoring take."""


def empty_table(
    exposure: Exposure, effect: str, summary: Summary | None = None, *, complete: bool = False
) -> StateTable:
    """Return the table of a label without parents. A `complete` one also lists the states that never occur."""
    timeline = exposure.timeline
    onsets, outcomes = cache(partial(timeline.onsets, effect=effect)), timeline.outcomes_of(effect)
    if summary is not None:
        return _TracedTable.of(
            {}, exposure, outcomes, lru_cache(4096)(partial(trace, timeline, effect, summary=summary))
        )
    path, first = flat_path(timeline), np.zeros(1, dtype=np.int64)
    cells = _cells(exposure, path, first, np.zeros(len(outcomes), dtype=np.int64), ProximalStates({}, first))
    return _ProximalTable({}, path, first, cells, first, np.zeros_like(outcomes), outcomes, onsets, exposure, complete)


def fixed_table(exposure: Exposure, effect: str, parents: Parents, summary: Summary | None) -> StateTable:
    """Return the table of parents that no search changes, which may then have several windows each."""
    timeline, traced = exposure.timeline, trace(exposure.timeline, effect, parents, summary)
    return _TracedTable.of({}, exposure, timeline.outcomes_of(effect), lambda _: traced)


def _cells(exposure: Exposure, path: Path, row_of_state: np.ndarray, outcome_row: np.ndarray, layout: States) -> Cells:
    n_rows = len(layout.codes if isinstance(layout, ProximalStates) else layout.states)
    count = np.bincount(outcome_row, minlength=n_rows).astype(float)
    return Cells(count[None], exposure.by_row(path, row_of_state[path.state], n_rows)[None], layout)


def _layout(windows: Mapping[str, float], codes: np.ndarray) -> ProximalStates:
    return ProximalStates({name: (window,) for name, window in windows.items()}, codes)


@dataclass(frozen=True, eq=False)
class _ProximalTable:
    """The proximal summary, where one pass over a candidate's events gives the cells for all of its windows."""

    windows: Mapping[str, float]
    path: Path
    row_of_state: np.ndarray
    cells: Cells
    codes: np.ndarray
    outcome_row: np.ndarray
    outcomes: np.ndarray
    onsets: Callable[[str], np.ndarray]
    exposure: Exposure
    complete: bool
    # A parent is nearly always added right after its scan, which then holds the new cells already.
    _scans: deque[tuple[str, np.ndarray, Cells]] = field(init=False, default_factory=lambda: deque(maxlen=2))

    def without(self, cause: str) -> StateTable:
        bit = list(self.windows).index(cause)
        windows = {name: window for name, window in self.windows.items() if name != cause}
        codes, row = np.unique(self.codes >> (bit + 1) << bit | self.codes & ((1 << bit) - 1), return_inverse=True)
        count, duration = (
            total_by(row, values[0], len(codes))[None] for values in (self.cells.count, self.cells.duration)
        )
        cells = Cells(count, duration, _layout(windows, codes))
        # The path keeps its needless cuts until the next parent is added, which saves a pass.
        rows = {"row_of_state": row[self.row_of_state], "outcome_row": row[self.outcome_row]}
        return replace(self, windows=windows, cells=cells, codes=codes, **rows)

    def adding(self, cause: str, window: float) -> StateTable:
        windows, n_rows = {**self.windows, cause: window}, len(self.codes)
        ticks = int(self.exposure.timeline.to_ticks(window))
        path, listed = self.path.split(self.onsets(cause), ticks, self.row_of_state, n_rows)
        listed |= self.complete and 2 ** len(windows) <= MAX_COMPLETE_TABLE
        codes, row_of_state = self._codes_with_one_more()[listed], np.maximum(np.cumsum(listed) - 1, 0)
        check_size(len(codes), windows)
        outcome_row = row_of_state[path.state_at(self.outcomes)]
        layout = _layout(windows, codes)
        for scanned, candidates, known in self._scans:
            if scanned == cause and len(row := np.flatnonzero(candidates == window)):
                cells = Cells(known.count[row[0], listed][None], known.duration[row[0], listed][None], layout)
                break
        else:
            cells = _cells(self.exposure, path, row_of_state, outcome_row, layout)
        rows = {"row_of_state": row_of_state, "outcome_row": outcome_row}
        return replace(self, windows=windows, path=path, cells=cells, codes=codes, **rows)

    def scan(self, cause: str, windows: np.ndarray) -> Sequence[Cells]:
        ticks = self.exposure.timeline.to_ticks(windows)
        count, duration = np.zeros((2, len(windows), 2 * len(self.codes)))
        count_by_age(self.outcomes, self.outcome_row, self.onsets(cause), ticks, count)
        self.exposure.add_by_age(self.path, self.row_of_state, self.onsets(cause), ticks, duration)
        accumulate(self.cells.count[0], count)
        accumulate(self.cells.duration[0], duration)
        cells = Cells(count, duration, _layout({**self.windows, cause: np.nan}, self._codes_with_one_more()))
        self._scans.append((cause, windows, cells))
        return [cells]

    def cost_of_scan(self, cause: str, n_windows: int) -> float:
        per_window = 0.1 * len(self.codes) + 0.001 * len(self.onsets(cause))
        return 50 + n_windows * per_window + 0.003 * (len(self.path.start) + len(self.outcomes))

    def _codes_with_one_more(self) -> np.ndarray:
        return np.concatenate([self.codes, self.codes + (1 << len(self.windows))])


@dataclass(frozen=True, eq=False)
class _TracedTable:
    """Any other summary, traced anew for each set of parents and windows."""

    windows: Mapping[str, float]
    path: Path
    cells: Cells
    outcomes: np.ndarray
    exposure: Exposure
    tracer: Callable[[Parents], Trace]

    @classmethod
    def of(
        cls, windows: Mapping[str, float], exposure: Exposure, outcomes: np.ndarray, tracer: Callable[[Parents], Trace]
    ) -> StateTable:
        traced = tracer(tuple(sorted(windows.items())))
        rows = np.arange(len(traced.states))
        cells = _cells(exposure, traced.path, rows, traced.path.state_at(outcomes), traced)
        return cls(windows, traced.path, cells, outcomes, exposure, tracer)

    def without(self, cause: str) -> StateTable:
        windows = {name: window for name, window in self.windows.items() if name != cause}
        return self.of(windows, self.exposure, self.outcomes, self.tracer)

    def adding(self, cause: str, window: float) -> StateTable:
        return self.of({**self.windows, cause: window}, self.exposure, self.outcomes, self.tracer)

    def scan(self, cause: str, windows: np.ndarray) -> Sequence[Cells]:
        return [self.adding(cause, window).cells for window in windows]

    def cost_of_scan(self, cause: str, n_windows: int) -> float:
        return n_windows * (100 + 0.5 * len(self.path.start))
