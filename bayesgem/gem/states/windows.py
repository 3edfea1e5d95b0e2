"""Grids of candidate windows.

A cause's ladder depends on its own events alone. Its steps are even in the log-odds of the share of time that the
cause is active: that is even in log(window) for short windows, and finer where the cause is nearly always active and
a small change of the window matters most.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesgem.gem.arrays import running
from bayesgem.gem.states.kernels import count_by_age
from bayesgem.gem.states.timeline import Timeline

_STEP = 0.2
# Keeps the ladder rising where the active share levels off, as it does when some streams lack the cause.
_LOG_WINDOW_SLOPE = 0.5
# The shortest window is the one in which a cause that multiplies a rate by this much would show a single event.
_LARGEST_RATIO = 1000.0
# The prior thins out towards windows that are almost never or always open. A flat one would keep so much mass on
# barely testable windows that no amount of data could refute an edge.
TAPER = 0.6
_PIECES = 5


@dataclass(frozen=True, eq=False)
class Grid:
    """Rising windows. Each stands for the log-windows from `lower` to `upper`, which have the prior `mass`."""

    windows: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    mass: np.ndarray

    def __len__(self) -> int:
        return len(self.windows)

    def subset(self, kept: np.ndarray) -> Grid:
        return Grid(self.windows[kept], self.lower[kept], self.upper[kept], self.mass[kept] / self.mass[kept].sum())

    def merged(self, group: np.ndarray) -> Grid:
        """Join neighbours with the same `group` number, keeping the middle window of each."""
        bounds = np.concatenate([[True], group[1:] != group[:-1], [True]]).nonzero()[0]
        first, last = bounds[:-1], bounds[1:] - 1
        windows = self.windows[(first + last) // 2]
        return Grid(windows, self.lower[first], self.upper[last], np.add.reduceat(self.mass, first))

    def thinned(self, size: int) -> Grid:
        return self if len(self) <= size else self.merged(np.arange(len(self)) * size // len(self))

    def refined(self, around: int, resolution: float | None) -> Grid:
        """Cut a cell and its two neighbours into finer ones, with the same prior mass in all."""
        pieces = np.where(np.abs(np.arange(len(self)) - around) <= 1, _PIECES, 1)
        cell = np.repeat(np.arange(len(self)), pieces)
        width = ((self.upper - self.lower) / pieces)[cell]
        lower = self.lower[cell] + width * (np.arange(len(cell)) - (pieces.cumsum() - pieces)[cell])
        windows = np.where(pieces[cell] > 1, np.exp(lower + width / 2), self.windows[cell])
        return _snapped(Grid(windows, lower, lower + width, (self.mass / pieces)[cell]), resolution)


@dataclass(frozen=True, eq=False)
class Ladder:
    """All of a cause's candidate windows, with the share of the observed time that each keeps it active."""

    grid: Grid
    active_share: np.ndarray

    def in_steps_of(self, step: float | None) -> Ladder:
        grid = _snapped(self.grid, step)
        return Ladder(grid, np.interp(grid.windows, self.grid.windows, self.active_share))


def ladder(timeline: Timeline, cause: str, given: Sequence[float] | None, max_window: float | None) -> Ladder:
    """Return the `given` windows, or build the cause's own up to `max_window`."""
    ticks = timeline.history[timeline.labels.index(cause)]
    span_end = timeline.span_end[timeline.span_of(ticks).clip(max=len(timeline.span_end) - 1)]
    lives = np.minimum(np.append(ticks[1:], span_end[-1:]), span_end) - ticks
    lives = np.sort(lives[(lives > 0) & (span_end - ticks < timeline.reach)]) * timeline.tick
    lived = running(lives)

    def active_share(windows: np.ndarray) -> np.ndarray:
        ended = np.searchsorted(lives, windows)
        return (lived[ended] + windows * (len(lives) - ended)) / timeline.exposure

    if given is not None:
        windows = np.unique(given)
        grid = Grid(windows, np.log(windows), np.log(windows), np.full(len(windows), 1 / len(windows)))
        return Ladder(grid, active_share(windows))

    n_events = sum(map(len, timeline.outcomes)) + 10
    longest = min(timeline.reach * timeline.tick, max_window or np.inf)
    shortest = timeline.exposure / (max(len(lives), 1) * n_events * _LARGEST_RATIO)
    shortest = min(max(shortest, timeline.tick * (0.6 if timeline.rounded else 1000)), longest / 1.5)
    log_window = np.linspace(np.log(shortest), np.log(longest), 400)
    share = active_share(np.exp(log_window)).clip(1e-300, 1 - 0.1 / n_events)
    height = np.log(share / (1 - share)) + _LOG_WINDOW_SLOPE * log_window
    n_steps = int((height[-1] - height[0]) / _STEP) + 1
    edges = np.interp(np.linspace(height[0], height[-1], n_steps + 1), height, log_window)
    middle = (edges[:-1] + edges[1:]) / 2
    share = np.interp(middle, log_window, share)
    mass = (share * (1 - share)) ** TAPER
    grid = _snapped(Grid(np.exp(middle), edges[:-1], edges[1:], mass / mass.sum()), timeline.resolution)
    return Ladder(grid, active_share(grid.windows))


def pair_grid(timeline: Timeline, cause: str, effect: str, rungs: Ladder, size: int) -> Grid:
    """Keep at most `size` windows that leave both states an expected or observed count above 1.

    A window that is always or never open cannot be tested, and would pass the prior off as evidence. Where no window
    can be tested, all stay.
    """
    outcomes, parent = timeline.outcomes_of(effect), timeline.onsets(cause, effect)
    by_age = np.zeros((len(rungs.grid), 2))
    count_by_age(outcomes, np.zeros_like(outcomes), parent, timeline.to_ticks(rungs.grid.windows), by_age)
    observed, expected = by_age[:, 1].cumsum(), len(outcomes) * rungs.active_share
    # The margin keeps an expected count of exactly 1 out, however floating point rounds it.
    testable = np.minimum(np.maximum(observed, expected), len(outcomes) - np.minimum(observed, expected)) > 1 + 1e-6
    return (rungs.grid.subset(testable) if testable.any() else rungs.grid).thinned(size)


def _snapped(grid: Grid, resolution: float | None) -> Grid:
    if resolution is None:
        return grid
    # No window may pass the ladder's top, which can be the user's limit.
    top = max(np.floor(np.exp(grid.upper[-1]) / resolution + 1e-6), 1)
    steps = np.rint(grid.windows / resolution).clip(1, top)
    return Grid(steps * resolution, grid.lower, grid.upper, grid.mass).merged(steps)
