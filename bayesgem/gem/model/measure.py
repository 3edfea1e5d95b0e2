"""A rate along a path, set up to be integrated."""

from typing import NamedTuple

import numpy as np

from bayesgem.compiled import inner, loop
from bayesgem.gem.states.cycle import Ruler
from bayesgem.gem.states.kernels import area_up_to
from bayesgem.gem.states.paths import segments_of


class Measure(NamedTuple):
    """A step function, times the period's multipliers that its ruler holds.

    Attributes
    ----------
    height : shape (segments,)
        Per tick.
    before : shape (segments + 1,)
        The integral up to each segment.
    """

    ruler: Ruler
    height: np.ndarray
    before: np.ndarray


def integral(along: Measure, ticks: np.ndarray) -> np.ndarray:
    """The integral up to each tick."""
    out, flat = np.zeros(ticks.size), ticks.ravel()
    if len(along.height):
        _integrate(along, flat, segments_of(along.ruler.end, flat), out)
    return out.reshape(ticks.shape)


@inner
def ticks_into(ruler: Ruler, segment: int, tick: int) -> float:
    """The weighted ticks of a segment that lie before a tick."""
    at = np.uint64(segment)
    ticks = float(max(min(tick, ruler.end[at]) - ruler.start[at], 0))
    if ruler.speed > 0 and ticks > 0:
        area = area_up_to(ruler.slot[at] + ticks * ruler.speed, 1.0 / (len(ruler.area) - 1), ruler.area)
        return (area - ruler.below[at]) * (1 / ruler.speed)
    return ticks


@loop
def _integrate(along: Measure, ticks: np.ndarray, segments: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(ticks)):
        at = segments[index]
        out[index] = along.before[at] + along.height[at] * ticks_into(along.ruler, at, ticks[index])
