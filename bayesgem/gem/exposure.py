"""Time at risk, weighted by a label's baseline multipliers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .cycle import Clock
from .kernels import time_by_age
from .label_model import total_by
from .paths import Path
from .timeline import Timeline


@dataclass(frozen=True, eq=False)
class Exposure:
    """How much a tick counts: its length, times its stream's multiplier, times its part's multiplier.

    Attributes
    ----------
    stream : (streams,) array or None
    part : (parts,) array or None
        None means that all multipliers are 1. Parts need the `clock`.
    """

    timeline: Timeline
    stream: np.ndarray | None = None
    part: np.ndarray | None = None
    clock: Clock | None = None

    @cached_property
    def _span_weight(self) -> np.ndarray:
        stream = np.ones(self.timeline.n_streams) if self.stream is None else self.stream
        return stream[self.timeline.span_stream] * self.timeline.tick

    @cached_property
    def _clock_arguments(self) -> tuple[np.ndarray, float, np.ndarray]:
        if self.part is None or self.clock is None:
            return self._span_weight, 0.0, np.zeros(2)
        return self.clock.shift, self.clock.speed, np.cumsum(np.append(0.0, self.part[self.clock.cycle.slot_part]))

    def by_row(self, path: Path, row: np.ndarray, n_rows: int) -> np.ndarray:
        """Sum the weighted time of a path's segments by their `row`."""
        weight = self._span_weight[path.span]
        if self.part is None or self.clock is None:
            return total_by(row, (path.end - path.start) * weight, n_rows)
        return self.clock.ticks_by_part(path, row, n_rows, weight) @ self.part

    def add_by_age(
        self, path: Path, row_of_state: np.ndarray, parent: np.ndarray, windows: np.ndarray, out: np.ndarray
    ) -> None:
        """Sum the weighted time by row, and by the shortest window that holds the parent's latest event."""
        segments = path.start, path.end, path.span, path.state, row_of_state
        weights = self.timeline.span_start, self._span_weight, *self._clock_arguments
        time_by_age(*segments, *weights, parent, windows, out)
