"""Time at risk, weighted by a label's baseline multipliers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgem.gem.arrays import total_by
from bayesgem.gem.states.cycle import Clock, ruler
from bayesgem.gem.states.kernels import time_by_age
from bayesgem.gem.states.paths import Path
from bayesgem.gem.states.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Exposure:
    """How much a tick counts: its length, times a `multiplier` per span, times one of `parts` as the `clock` says."""

    timeline: Timeline
    multiplier: np.ndarray | float = 1.0
    clock: Clock | None = None
    parts: np.ndarray | None = None

    @cached_property
    def _span_weight(self) -> np.ndarray:
        return np.full(len(self.timeline.span_start), self.timeline.tick) * self.multiplier

    @cached_property
    def _clock_arguments(self) -> tuple[np.ndarray, float, np.ndarray]:
        if self.parts is None or self.clock is None:
            return self._span_weight, 0.0, np.zeros(2)
        return self.clock.shift, self.clock.speed, self.clock.area(self.parts)

    def by_row(self, path: Path, row: np.ndarray, n_rows: int) -> np.ndarray:
        """Sum the weighted time of a path's segments by their `row`."""
        return total_by(row, ruler(path, self.clock, self.parts).width * self._span_weight[path.span], n_rows)

    def add_by_age(
        self, path: Path, row_of_state: np.ndarray, parent: np.ndarray, windows: np.ndarray, out: np.ndarray
    ) -> None:
        """Sum the weighted time by row, and by the shortest window that holds the parent's latest event."""
        segments = path.start, path.end, path.span, path.state, row_of_state
        weights = self.timeline.span_start, self._span_weight, *self._clock_arguments
        time_by_age(*segments, *weights, parent, windows, np.zeros((len(windows) + 1, out.shape[1] // 2)), out)
