"""The posterior of one label's parameters given its structure, as arrays: its mode, and its likelihood by stream."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bayesgem.gem.arrays import owners
from bayesgem.gem.model.design import Design, block_matrix, cell_matrix, mixed_matrix
from bayesgem.gem.model.frailty import log_survival
from bayesgem.gem.model.hinges import Inequalities
from bayesgem.gem.model.laplace import MOST_PARAMETERS, Likelihood, Mode, Point, SoftPenalty, find_mode
from bayesgem.gem.model.penalised_map import penalised_map
from bayesgem.gem.model.structure import Frailty

# The MAP is approached through priors with so much more shape, and hinges rounded over so many nats.
_BARRIERS = 10.0 ** -np.arange(0.5, 7, 1.25)
_CONDITIONAL_STEPS = 30
# The `cost` of 3,000 spells. Beyond it a chain must renew their multipliers rarely, and then mixes badly.
_COSTLY = 60_000


@dataclass(frozen=True, eq=False)
class Posterior:
    """Gamma(`shape`, `rate`) priors, a design whose blocks are spells, and the statements.

    Attributes
    ----------
    n_rates : int
        So many parameters are the states' rates and the curves' terms. The others are baseline multipliers.
    concentration : float or None
        Of each spell's multiplier.
    start : array or None
        Values near the mode.
    """

    design: Design
    shape: np.ndarray
    rate: np.ndarray
    inequalities: Inequalities
    n_rates: int
    concentration: float | None = None
    start: np.ndarray | None = None

    @property
    def is_plain_table(self) -> bool:
        """Whether each event belongs to a single parameter, and nothing multiplies those."""
        design = self.design
        return self.concentration is None and design.n_additive == design.n_parameters and not design.mixed_block.size

    @property
    def is_conjugate(self) -> bool:
        return self.is_plain_table and len(self.inequalities.hinges) == 0

    @property
    def is_near_normal(self) -> bool:
        """Whether uneven streams hold so much data that Laplace's approximation is as good as a chain."""
        return self.cost > _COSTLY and len(self.inequalities.hinges) == 0 and len(self.shape) <= MOST_PARAMETERS

    @property
    def cost(self) -> int:
        """The work of renewing the spells' multipliers, which matter least in a large log, in visits to an entry."""
        return len(self.design.duration) + 20 * len(self.design.block_offset) if self.concentration else 1

    @cached_property
    def likelihood(self) -> Likelihood:
        spells = self.design._replace(stream_offset=np.arange(len(self.design.block_offset)))
        return Likelihood.of(spells, self.concentration and Frailty(self.concentration))  # type: ignore[arg-type]

    @cached_property
    def mode(self) -> Mode | None:
        """That of the log-parameters, if it takes Newton's method and their number allows it."""
        if self.is_plain_table or len(self.shape) > MOST_PARAMETERS:
            return None
        start = self.likelihood.at(self._conditional_mode(self.shape, self.start, 1))
        return find_mode(start, self.shape, self.rate, penalty=self._penalty(1.0), tolerance=1e-9)

    @cached_property
    def centre(self) -> np.ndarray:
        """The mode of the log-parameters, which is never 0."""
        return (
            self.mode.point.values if self.mode else self._conditional_mode(self.shape, self.start, _CONDITIONAL_STEPS)
        )

    @cached_property
    def map(self) -> np.ndarray:
        """The mode of the rates and of the multipliers' logarithms, as in the NumPyro model."""
        is_rate, counts = np.arange(len(self.shape)) < self.n_rates, self.likelihood.counts
        shape = np.where(is_rate, np.maximum(self.shape - 1, -counts), self.shape)
        if self.mode is None:
            return self._conditional_mode(shape, self.centre, _CONDITIONAL_STEPS)
        point = self.mode.point
        for barrier in _BARRIERS:
            penalty = self._penalty(barrier)
            point = find_mode(
                point, shape + barrier * is_rate, self.rate, penalty=penalty, tolerance=barrier / 100
            ).point
        values = self._conditional_mode(shape, point.values, 1)
        return np.where(is_rate & (values * (self.rate + self._exposure(point)) < 100 * _BARRIERS[-1]), 0.0, values)

    def stream_log_likelihood(self, values: np.ndarray) -> np.ndarray:
        """The log-likelihood of each stream's events under draws (draws, parameters), of shape (draws, streams)."""
        design, logs = self.design, np.log(np.maximum(values.T, 1e-300))
        cells, (counts, durations, mixed, by_stream, mixed_by_stream) = (
            np.exp(cell_matrix(design) @ logs),
            self._matrices,
        )
        expected = durations @ (cells[design.monomial_cell] * values.T[design.monomial_rate])
        survival = log_survival(self.likelihood.block_counts[:, None], expected, self.concentration)
        return (counts @ logs + by_stream @ survival + mixed_by_stream @ np.log(mixed @ values.T)).T

    @cached_property
    def _matrices(self) -> tuple[csr_array, ...]:
        design, stream = self.design, owners(self.design.stream_offset)
        n_streams, cells = len(design.stream_offset) - 1, cell_matrix(design)

        def indicator(column: np.ndarray, n_columns: int) -> csr_array:
            return csr_array((np.ones(len(column)), column, np.arange(len(column) + 1)), (len(column), n_columns))

        by_stream, mixed_by_stream = (
            indicator(values, n_streams).T.tocsr() for values in (stream, stream[design.mixed_block])
        )
        members = cells[design.monomial_cell] + indicator(design.monomial_rate, design.n_parameters)
        counts = by_stream @ block_matrix(design, design.count) @ members + mixed_by_stream @ cells[design.mixed_cell]
        return counts, block_matrix(design, design.duration), mixed_matrix(design), by_stream, mixed_by_stream

    def _penalty(self, width: float) -> SoftPenalty | None:
        if not len(hinges := self.inequalities.hinges):
            return None
        columns, named = hinges.dense()
        matrix = np.zeros((len(hinges), len(self.shape)))
        matrix[:, columns] = named
        return SoftPenalty(matrix, hinges.constant, width)

    def _exposure(self, point: Point) -> np.ndarray:
        return point.counts_and_loads[1] / np.maximum(point.values, 1e-300)

    def _conditional_mode(self, shape: np.ndarray, values: np.ndarray | None, steps: int) -> np.ndarray:
        """Set a table's rates to their exact optimum given the multipliers, in turn with the streams' own."""
        rates, counts = slice(self.n_rates), self.likelihood.counts
        if self.is_plain_table:
            return penalised_map(shape + counts, self.rate + self.likelihood.durations, self.inequalities).rate
        values = self.shape / self.rate if values is None else values.copy()
        for _ in range(steps if self.n_rates == self.design.n_additive and not self.design.mixed_block.size else 0):
            exposure = self._exposure(self.likelihood.at(np.maximum(values, 1e-100)))
            values[rates] = penalised_map(
                (shape + counts)[rates], (self.rate + exposure)[rates], self.inequalities
            ).rate
        return values
