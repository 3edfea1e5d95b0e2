"""The grid of delays, and each cause's prior of the delay at which its effect ends.

The grid is geometric and depends on how often the labels occur, never on the lags between two labels' events.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesgem.gem.model.structure import Term
from bayesgem.gem.search.partitions import CUT
from bayesgem.gem.search.sharing import shared_density
from bayesgem.gem.states.timeline import Timeline
from bayesgem.gem.states.windows import TAPER

# The shortest delay is the one within which a cause that multiplies a rate by this much would show a single event.
_LARGEST_RATIO = 100.0
# The prior thins out on both sides of the cause's own mean gap, as that of a table's windows does. These shares of it
# are spread evenly over all octaves, and lie on effects that never end.
_EVEN, _ENDLESS = 0.1, 0.05
# The octaves that a cut stands for once it has been placed.
_PRECISION = 0.25


@dataclass(frozen=True, eq=False)
class Delays:
    """A grid from 0 to infinity, or to the user's limit.

    Attributes
    ----------
    width : shape (points,)
        The octaves that each point stands for; 0 at 0 and at infinity.
    density : shape (causes, points)
        Each cause's prior per octave.
    """

    index: Mapping[str, int]
    grid: np.ndarray
    width: np.ndarray
    density: np.ndarray

    @cached_property
    def mass(self) -> np.ndarray:
        return np.where(self.width > 0, self.width * self.density, _ENDLESS)

    def log_prior_of_end(self, cause: str, delay: np.ndarray) -> np.ndarray:
        inner = self.width > 0
        octaves, known = np.log2(np.maximum(delay, 1e-300)), np.log2(self.grid[inner])
        density = np.interp(octaves, known, self.density[self.index[cause], inner])
        return np.log(np.where(np.isinf(delay), _ENDLESS, density * _PRECISION))

    def log_prior(self, terms: Iterable[Term]) -> float:
        """The log prior of the cuts of one curve."""
        terms = list(terms)
        cuts = {bound for term in terms for bound in term[2:]} - {0.0}
        return float(self.log_prior_of_end(terms[0].cause, np.array(max(cuts))) + CUT * (len(cuts) - 1))

    def given(self, ends: Sequence[float]) -> Delays:
        """The prior once it is known where the other labels' effects end."""
        if not len(ends):
            return self
        inner, density = self.width > 0, self.density.copy()
        density[:, inner] += shared_density(np.log2(self.grid[inner]), ends)
        return replace(self, density=density * (self.density @ self.width / (density @ self.width))[:, None])


def build_delays(timeline: Timeline, step: float | None, limit: float | None, causes: Sequence[str]) -> Delays:
    """Build the grid of some causes, for an effect whose times keep to a `step`."""
    n_events, longest = sum(map(len, timeline.outcomes)) + 10, min(timeline.reach * timeline.tick, limit or np.inf)
    gaps = timeline.exposure / np.maximum(timeline.sizes[[timeline.index[cause] for cause in causes]], 1)
    centres = np.log2(np.minimum(gaps, longest / 4))[:, None]
    lowest = np.log2(min(max(gaps.min() / n_events / _LARGEST_RATIO, step or 1000 * timeline.tick), longest / 2))
    # Whole octaves far below every centre, and halves from there on. The shift keeps round ratios off the grid.
    octaves = centres.min() + np.append(np.arange(-80, -6), np.arange(-6, 80, 0.5)) + 0.0731
    points = 2 ** octaves[(octaves > lowest - 1) & (octaves < np.log2(longest))]
    points = points if limit is None else np.append(points, longest)
    if step is not None:
        points = np.unique(np.maximum(np.floor(points / step + 1e-6), 1)) * step
    octaves = np.log2(points)
    width = np.gradient(octaves) if len(points) > 1 else np.ones(1)
    tapered = (2 + 2 ** (octaves - centres) + 2 ** (centres - octaves)) ** -TAPER
    density = (1 - _EVEN) * tapered / (tapered @ width)[:, None] + _EVEN / width.sum()
    ends = 1, int(limit is None)
    grid, density = np.pad(points, ends, constant_values=(0, np.inf)), np.pad(density, ((0, 0), ends))
    index = {cause: row for row, cause in enumerate(causes)}
    return Delays(index, grid, np.pad(width, ends), density * (1 - _ENDLESS * (limit is None)))
