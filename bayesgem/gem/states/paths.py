"""The state of a label's parents over the observed time, as a piecewise-constant path."""

from dataclasses import dataclass

import numpy as np

from bayesgem.gem.states.kernels import locate, split_path
from bayesgem.gem.states.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Path:
    """Sorted segments ``(start, end]`` of ticks that cover the spans, each with its span and its state's index."""

    start: np.ndarray
    end: np.ndarray
    span: np.ndarray
    state: np.ndarray

    def state_at(self, ticks: np.ndarray) -> np.ndarray:
        """Return the state at sorted, observed ticks."""
        return self.state[segments_of(self.end, ticks)]

    def split(self, parent: np.ndarray, window: int, row: np.ndarray, n_rows: int) -> tuple[Path, np.ndarray]:
        """Rename each state to its `row`, plus `n_rows` where an event of `parent` lies at most `window` ticks back.

        Also returns which of the new states occur.
        """
        out, visited = (
            np.empty((4, len(self.start) + 2 * len(parent)), dtype=np.int64),
            np.zeros(2 * n_rows, dtype=bool),
        )
        size = split_path(self.start, self.end, self.span, self.state, row, row + n_rows, parent, window, out, visited)
        return Path(*out[:, :size]), visited

    def renamed(self, new_state: np.ndarray) -> Path:
        return Path(self.start, self.end, self.span, new_state[self.state])


def segments_of(end: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """The first segment that ends at or after each tick, or else the last one."""
    found = np.zeros(len(ticks), np.int64)
    if len(end):
        locate(end, ticks, found)
    return found


def flat_path(timeline: Timeline) -> Path:
    """The path of a label without parents."""
    n_spans = len(timeline.span_start)
    return Path(timeline.span_start, timeline.span_end, np.arange(n_spans), np.zeros(n_spans, dtype=np.int64))
