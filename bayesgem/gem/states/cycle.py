"""A period, such as a day, cut into parts that may each have their own baseline."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesgem.gem.states.kernels import add_slots_by_part, weigh_by_period
from bayesgem.gem.states.paths import Path
from bayesgem.gem.states.timeline import Timeline, elapsed, utc_offsets


@dataclass(frozen=True, eq=False)
class Cycle:
    """A period of equal slots, each of which belongs to one part.

    Attributes
    ----------
    period : float
        In the log's time unit.
    anchor
        An instant at which slot 0 begins, as the log writes it.
    slot_part : (slots,) int64 array
    """

    period: float
    anchor: Any
    slot_part: np.ndarray

    @property
    def n_slots(self) -> int:
        return len(self.slot_part)

    @property
    def n_parts(self) -> int:
        return int(self.slot_part.max()) + 1

    @cached_property
    def run(self) -> np.ndarray:
        """For how many slots, from each one on, the part stays the same within the period."""
        ends, slots = np.flatnonzero(np.diff(self.slot_part, append=-1)), np.arange(self.n_slots)
        return ends[np.searchsorted(ends, slots)] + 1 - slots

    @cached_property
    def slots_before(self) -> np.ndarray:
        """How many slots of each part precede each slot, of shape (slots + 1, parts)."""
        return np.vstack([np.zeros(self.n_parts), np.eye(self.n_parts)[self.slot_part].cumsum(axis=0)])


@dataclass(frozen=True, eq=False)
class Clock:
    """A cycle placed on a timeline: tick t of a span lies ``(t - span_start) * speed + shift`` slots into it."""

    cycle: Cycle
    span_start: np.ndarray
    shift: np.ndarray
    speed: float

    def slots(self, ticks: np.ndarray, span: np.ndarray) -> np.ndarray:
        return (ticks - self.span_start[span]) * self.speed + self.shift[span]

    def slot_of(self, ticks: np.ndarray, span: np.ndarray) -> np.ndarray:
        """Return the slot that holds the middle of each tick."""
        return (self.slots(ticks, span) - self.speed / 2).astype(np.int64) % self.cycle.n_slots

    def part_of(self, ticks: np.ndarray, span: np.ndarray) -> np.ndarray:
        return self.cycle.slot_part[self.slot_of(ticks, span)]

    def area(self, parts: np.ndarray) -> np.ndarray:
        """The running sum of the parts' multipliers over the slots of one period."""
        return np.cumsum(np.append(0.0, parts[self.cycle.slot_part]))

    def ticks_by_part(self, path: Path, group: np.ndarray, n_groups: int, weight: np.ndarray) -> np.ndarray:
        """Sum the weighted ticks of a path's segments per group and part, of shape (groups, parts)."""
        total = np.zeros((n_groups, self.cycle.n_parts))
        clock = self.span_start, self.shift, self.speed, self.cycle.slot_part, self.cycle.run, self.cycle.slots_before
        add_slots_by_part(path.start, path.end, path.span, group, weight, *clock, total)
        return total / self.speed


class Ruler(NamedTuple):
    """The segments of a path, with their ticks weighted by the multipliers of a period.

    Attributes
    ----------
    start, end, width : shape (segments,)
    slot, below : shape (segments,)
        Where in the period each starts, and the `area` up to there.
    area, speed
        As in `states.kernels`.
    """

    start: np.ndarray
    end: np.ndarray
    width: np.ndarray
    slot: np.ndarray
    below: np.ndarray
    area: np.ndarray
    speed: float


def ruler(path: Path, clock: Clock | None, parts: np.ndarray | None) -> Ruler:
    if clock is None or parts is None:
        width = np.empty(len(path.start))
        return Ruler(path.start, path.end, np.subtract(path.end, path.start, out=width), width, width, np.zeros(2), 0.0)
    rows, area = np.empty((3, len(path.start))), clock.area(parts)
    weigh_by_period(path.start, path.end, path.span, clock.span_start, clock.shift, clock.speed, area, rows)
    return Ruler(path.start, path.end, rows[0], rows[1], rows[2], area, clock.speed)


def place(cycle: Cycle, timeline: Timeline) -> Clock:
    """Find where in the cycle each span of a timeline begins."""
    stream = timeline.span_stream
    # A rounded time stands for the step that begins with it, while on the axis a tick is the step that ends with it.
    ticks = timeline.span_start - timeline.stream_zero[stream] + timeline.rounded
    since_anchor = elapsed(timeline.log, timeline.stream_origin[stream], cycle.anchor) + ticks * timeline.tick
    if timeline.log.timezone is not None:
        # People keep to the local clock.
        times = timeline.to_times((timeline.span_start + timeline.span_end + 1) // 2, stream)
        since_anchor += utc_offsets(timeline.log, times) - utc_offsets(timeline.log, np.array([cycle.anchor]))
    slots_per_time = cycle.n_slots / cycle.period
    shift = since_anchor * slots_per_time % cycle.n_slots
    return Clock(cycle, timeline.span_start, shift, timeline.tick * slots_per_time)
