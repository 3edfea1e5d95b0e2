"""Each cause's grid of delays, and the prior of the delay at which its effect ends.

A grid is geometric and depends on how often its cause occurs, never on the lags between two labels' events.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesgem.gem.arrays import owners, running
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
    """The grids of all labels, end to end. Each runs from 0 to infinity, or to the user's limit.

    Attributes
    ----------
    width, density : shape (points,)
        The octaves that each point stands for, and the prior per octave. Both are 0 at 0 and at infinity.
    """

    labels: tuple[str, ...]
    offset: np.ndarray
    grid: np.ndarray
    width: np.ndarray
    density: np.ndarray

    @cached_property
    def log_mass(self) -> np.ndarray:
        return np.log(np.where(self.width > 0, self.width * self.density, _ENDLESS))

    @cached_property
    def _rows(self) -> dict[str, slice]:
        return {label: slice(*self.offset[at : at + 2]) for at, label in enumerate(self.labels)}

    def grid_of(self, cause: str) -> np.ndarray:
        return self.grid[self._rows[cause]]

    def log_prior_of_end(self, cause: str, delay: np.ndarray) -> np.ndarray:
        row = self._rows[cause]
        inner = slice(row.start + 1, row.stop - (self.width[row.stop - 1] == 0))
        density = np.interp(np.log2(np.maximum(delay, 1e-300)), np.log2(self.grid[inner]), self.density[inner])
        return np.log(np.where(np.isinf(delay), _ENDLESS, density * _PRECISION))

    def log_prior(self, terms: Iterable[Term]) -> float:
        """The log prior of the cuts of one curve."""
        terms = list(terms)
        cuts = {bound for term in terms for bound in term[2:]} - {0.0}
        return float(self.log_prior_of_end(terms[0].cause, np.array(max(cuts))) + CUT * (len(cuts) - 1))

    def given(self, ends: Sequence[float]) -> "Delays":
        """The prior once it is known where the other labels' effects end."""
        if not len(ends):
            return self
        inner, cause = self.width > 0, owners(self.offset)
        density = self.density.copy()
        density[inner] += shared_density(np.log2(self.grid[inner]), ends)
        before, after = (np.bincount(cause, values * self.width) for values in (self.density, density))
        return replace(self, density=density * (before / after)[cause])


def build_delays(timeline: Timeline, step: float | None, limit: float | None) -> Delays:
    """Build the grids for an effect whose times keep to a `step`."""
    n_events, longest = sum(map(len, timeline.outcomes)) + 10, min(timeline.reach * timeline.tick, limit or np.inf)
    # Whole octaves far below the centre, and halves from there on. The shift keeps round ratios off the grid.
    octaves = np.append(np.arange(-80, -6), np.arange(-6, 80, 0.5)) + 0.0731
    rows = []
    for ticks in timeline.history:
        gap = timeline.exposure / max(len(ticks), 1)
        centre = np.log2(min(gap, longest / 4))
        lowest = np.log2(min(max(gap / n_events / _LARGEST_RATIO, step or 1000 * timeline.tick), longest / 2))
        points = 2 ** (centre + octaves[(centre + octaves > lowest - 1) & (centre + octaves < np.log2(longest))])
        points = points if limit is None else np.append(points, longest)
        if step is not None:
            points = np.unique(np.maximum(np.floor(points / step + 1e-6), 1)) * step
        octave = np.log2(points)
        width = np.gradient(octave) if len(points) > 1 else np.ones(1)
        tapered = (2 + 2 ** (octave - centre) + 2 ** (centre - octave)) ** -TAPER
        density = (1 - _EVEN) * tapered / (tapered @ width) + _EVEN / width.sum()
        endless = [[np.inf], [0.0], [0.0]] if limit is None else np.zeros((3, 0))
        inner = [points, width, density * (1 - _ENDLESS * (limit is None))]
        rows.append(np.hstack([np.zeros((3, 1)), inner, endless]))
    return Delays(timeline.labels, running(np.array([row.shape[1] for row in rows])), *np.hstack(rows))
