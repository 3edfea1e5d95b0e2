"""Time at risk, weighted by a label's baseline multipliers."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesgem.gem.rates.label_model import total_by
from bayesgem.gem.states.cycle import Clock
from bayesgem.gem.states.kernels import time_by_age
from bayesgem.gem.states.paths import Path
from bayesgem.gem.states.timeline import Timeline


class Multipliers(NamedTuple):
    """A label's multipliers per stream, per part of the period and per span; None means that they are all 1."""

    stream: np.ndarray | None = None
    part: np.ndarray | None = None
    drift: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Exposure:
    """How much a tick counts: its length times the multipliers that apply to it. Those of parts need the `clock`."""

    timeline: Timeline
    multipliers: Multipliers = Multipliers()  # noqa: RUF009  (a tuple)
    clock: Clock | None = None

    @cached_property
    def span_multiplier(self) -> np.ndarray:
        stream, _, drift = self.multipliers
        multiplier = np.ones(len(self.timeline.span_stream)) if drift is None else drift
        return multiplier if stream is None else multiplier * stream[self.timeline.span_stream]

    @cached_property
    def _span_weight(self) -> np.ndarray:
        return self.span_multiplier * self.timeline.tick

    @cached_property
    def _clock_arguments(self) -> tuple[np.ndarray, float, np.ndarray]:
        if (part := self.multipliers.part) is None or self.clock is None:
            return self._span_weight, 0.0, np.zeros(2)
        return self.clock.shift, self.clock.speed, np.cumsum(np.append(0.0, part[self.clock.cycle.slot_part]))

    def by_row(self, path: Path, row: np.ndarray, n_rows: int, scale: np.ndarray | float = 1.0) -> np.ndarray:
        """Sum the weighted time of a path's segments, times their `scale`, by their `row`."""
        weight = self._span_weight[path.span] * scale
        if (part := self.multipliers.part) is None or self.clock is None:
            return total_by(row, (path.end - path.start) * weight, n_rows)
        return self.clock.ticks_by_part(path, row, n_rows, weight) @ part

    def add_by_age(
        self, path: Path, row_of_state: np.ndarray, parent: np.ndarray, windows: np.ndarray, out: np.ndarray
    ) -> None:
        """Sum the weighted time by row, and by the shortest window that holds the parent's latest event."""
        segments = path.start, path.end, path.span, path.state, row_of_state
        weights = self.timeline.span_start, self._span_weight, *self._clock_arguments
        time_by_age(*segments, *weights, parent, windows, out)
