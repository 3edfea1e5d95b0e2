"""What the searches of all labels share: the timeline, the user's wishes, and the grids that follow from them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesgem.gem.model.beliefs import RateBeliefs
from bayesgem.gem.model.layout import EventHistory, StreamBlocks, cut_blocks
from bayesgem.gem.search.candidate import LabelData
from bayesgem.gem.search.curves.delays import Delays, build_delays
from bayesgem.gem.specification import Specification
from bayesgem.gem.states.counting import StateTable, empty_table
from bayesgem.gem.states.cycle import Cycle
from bayesgem.gem.states.exposure import Exposure
from bayesgem.gem.states.timeline import Timeline
from bayesgem.gem.states.windows import Grid, Ladder, ladder, pair_grid

_GRID_SIZE = 28
# A summary of the user's own is traced in Python for every window, so it gets few of them.
_CUSTOM_GRID_SIZE = 8
# A stream's multiplier may change after blocks that hold about this many events, and the longest has at most so many.
_EVENTS_PER_BLOCK, _MAX_BLOCKS = 40.0, 24


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """The input of the searches. `baselines` has the prior probability of each kind that is allowed."""

    timeline: Timeline
    asked: Specification
    baselines: Mapping[str, float]
    cycle: Cycle | None
    _histories: dict[object, EventHistory] = field(default_factory=dict)
    _delays: dict[float | None, Delays] = field(default_factory=dict)
    _ladders: dict[str, Ladder] = field(default_factory=dict)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.timeline.labels

    @property
    def has_own_grids(self) -> bool:
        """Whether the grids of windows are the package's, and cheap to make finer."""
        return self.asked.windows is None and self.asked.summary is None

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Each label's events, or 1 if it has none."""
        return dict(zip(self.labels, np.maximum(self.timeline.sizes, 1).tolist(), strict=True))

    @cached_property
    def block_length(self) -> float | None:
        timeline = self.timeline
        longest = float((timeline.span_end - timeline.stream_birth[timeline.span_stream]).max()) * timeline.tick
        usual = timeline.exposure * _EVENTS_PER_BLOCK / max(sum(map(len, timeline.outcomes)), 1)
        # The odd factor keeps the last block from being a sliver, or absent, by rounding alone.
        length = max(usual, longest / _MAX_BLOCKS, 2 * timeline.tick) * 1.0137
        return length if "drift" in self.baselines and longest > 2 * length else None

    @cached_property
    def blocks(self) -> StreamBlocks:
        return cut_blocks(self.timeline, self.block_length, self.cycle)

    @cached_property
    def streams_begin_together(self) -> bool:
        """Whether a stream's age is calendar time."""
        return bool(np.ptp(self.timeline.stream_birth - self.timeline.stream_anchor) < 1e-3 * self.timeline.reach)

    def beliefs(self, effect: str) -> RateBeliefs:
        return self.asked.beliefs(self.timeline, effect)

    def ignored(self, effect: str) -> tuple[str, ...]:
        allowed = set(self.asked.candidates(effect))
        return tuple(label for label in self.labels if label not in allowed) if allowed else ()

    def data(self, effect: str, activity: np.ndarray | None = None) -> LabelData:
        key = self.timeline.conventions.lattices.get(effect), self.ignored(effect)
        history = self._histories.get(key) or EventHistory(self.timeline, effect, key[1])
        if key == (None, ()):
            self._histories[key] = history
        baselines = dict(self.baselines)
        if self.cycle is None or self.cycle.period < 1.99 * (self.timeline.step(effect) or 0):
            baselines.pop("period", None)
        profiles = tuple(kind for kind in ("age", "drift") if kind in baselines)
        profiles = profiles[:1] if self.streams_begin_together else profiles
        prior = self.beliefs(effect).prior
        return LabelData(effect, self.blocks, history, prior, self.asked.summary, baselines, profiles, activity)

    def delays(self, effect: str) -> Delays:
        if (step := self.timeline.step(effect)) not in self._delays:
            self._delays[step] = build_delays(self.timeline, step, self.asked.max_window, self.labels)
        return self._delays[step]

    def grid(self, cause: str, effect: str, size: int = _GRID_SIZE, shared: Callable[..., Any] | None = None) -> Grid:
        """A table's candidate windows for an edge, given `shared_cdf` of other labels' effects."""
        asked, step = self.asked, self.timeline.step(effect)
        size = len(asked.windows) if asked.windows else size if asked.summary is None else _CUSTOM_GRID_SIZE
        if cause not in self._ladders:
            self._ladders[cause] = ladder(self.timeline, cause, asked.windows, asked.max_window)
        rungs = self._ladders[cause]
        if asked.windows is None and step != self.timeline.resolution:
            rungs = rungs.in_steps_of(step)
        grid = pair_grid(self.timeline, cause, effect, rungs, size)
        if asked.windows or shared is None:
            return grid
        mass = grid.mass + shared(grid.upper) - shared(grid.lower)
        return replace(grid, mass=mass / mass.sum())

    def table(self, effect: str, exposure: Exposure, windows: Iterable[tuple[str, float]] = ()) -> StateTable:
        # An inequality also binds a state that never occurs.
        table = empty_table(exposure, effect, self.asked.summary, complete=bool(self.beliefs(effect).statements))
        for cause, window in windows:
            table = table.adding(cause, window)
        return table
