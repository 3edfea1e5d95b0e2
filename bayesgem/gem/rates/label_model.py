"""One label's model once its parents and windows are chosen: all that inference and prediction need to know.

Lengths and rates are float64 in the log's time unit.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bayesgem.gem.rates.hinges import Hinges, canonical_hinges


@dataclass(frozen=True, eq=False)
class Tally:
    """Counts and durations of one label, with one entry per (state, stream, part of the period) that occurs.

    Attributes
    ----------
    states : tuple of hashable
    state, stream, part : int arrays, shape (entries,)
    count, duration : float arrays, shape (entries,)
    """

    states: tuple[Hashable, ...]
    state: np.ndarray
    stream: np.ndarray
    part: np.ndarray
    count: np.ndarray
    duration: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        """Events per state, shape (states,)."""
        return total_by(self.state, self.count, len(self.states))

    @cached_property
    def durations(self) -> np.ndarray:
        """Plain time per state, without multipliers, shape (states,)."""
        return total_by(self.state, self.duration, len(self.states))


def total_by(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sum `values` by `index` into `size` floats (`bincount` alone gives integers when there are no values)."""
    return np.bincount(index, values, size).astype(np.float64, copy=False)


@dataclass(frozen=True, eq=False)
class Inequalities:
    """Soft linear inequalities on one label's rates, stored row by row because a row names few states.

    Row i says ``sum(coefficients[i] * rate[columns[i]]) + constant[i] >= 0``, and that sum is its slack. The penalty
    is the sum over groups of ``max(0, -sum(weight * slack))``, the inner sum running over the group's rows.

    Attributes
    ----------
    columns : int array, shape (rows, terms)
        Indices of states. There are at least two terms; shorter rows are padded with coefficients of 0.
    coefficients : float array, shape (rows, terms)
    constant, weight : float arrays, shape (rows,)
    group : int array, shape (rows,)
        Numbered from 0 without gaps: one group per row, or a single one under the pooled incompatibility.
    source : int array, shape (rows,)
        The position of the statement that gave the row.
    """

    columns: np.ndarray
    coefficients: np.ndarray
    constant: np.ndarray
    weight: np.ndarray
    group: np.ndarray
    source: np.ndarray

    def __len__(self) -> int:
        return len(self.weight)

    @cached_property
    def hinges(self) -> Hinges:
        """One hinge per group, leaving out those that the rates cannot change."""
        coefficients, constant = self.weight[:, None] * self.coefficients, self.weight * self.constant
        if len(self) < 2 or self.group.any():
            return canonical_hinges(self.columns, coefficients, constant)
        summed = total_by(self.columns.ravel(), coefficients.ravel(), 2)
        return canonical_hinges(np.arange(len(summed))[None], summed[None], constant.sum(keepdims=True))

    def slack(self, rate: np.ndarray) -> np.ndarray:
        """Map rates (..., states) to each row's slack (..., rows), which is negative where the row is violated."""
        return (rate[..., self.columns] * self.coefficients).sum(axis=-1) + self.constant

    def penalty(self, rate: np.ndarray) -> np.ndarray:
        """Map rates (..., states) to the penalty (...)."""
        return self.hinges.penalty(rate)


NO_INEQUALITIES = Inequalities(
    columns=np.zeros((0, 2), np.int64),
    coefficients=np.zeros((0, 2)),
    constant=np.zeros(0),
    weight=np.zeros(0),
    group=np.zeros(0, np.int64),
    source=np.zeros(0, np.int64),
)


@dataclass(frozen=True, eq=False)
class LabelModel:
    """The prior and the data of one label's rates.

    In a stream and a part of the period, the intensity is the state's rate times the stream's multiplier times the
    part's multiplier.

    Attributes
    ----------
    effect : str
    parents : tuple of (name, window)
        A name repeats when the parent has several windows.
    tally : Tally
    prior_count, prior_duration : float arrays, shape (states,)
        Shape and rate of each state's Gamma prior.
    inequalities : Inequalities
    stream_concentration, part_concentration : float or None
        Multipliers are Gamma(a, a) with this a. None means that they are all 1.
    n_streams, n_parts : int
    state_prior : callable
        Shape and rate of the Gamma prior of a state that `tally.states` does not list.
    """

    effect: str
    parents: tuple[tuple[str, float], ...]
    tally: Tally
    prior_count: np.ndarray
    prior_duration: np.ndarray
    inequalities: Inequalities
    stream_concentration: float | None
    part_concentration: float | None
    n_streams: int
    n_parts: int
    state_prior: Callable[[Hashable], tuple[float, float]]

    @property
    def has_multipliers(self) -> bool:
        return self.stream_concentration is not None or self.part_concentration is not None

    @property
    def is_conjugate(self) -> bool:
        """Whether the posterior of the rates is exactly a product of Gammas."""
        return not self.has_multipliers and len(self.inequalities.hinges) == 0

    @property
    def n_baselines(self) -> int:
        """How many parts of the period this label tells apart."""
        return 1 if self.part_concentration is None else self.n_parts

    @cached_property
    def stream_counts(self) -> np.ndarray:
        return total_by(self.tally.stream, self.tally.count, self.n_streams)

    @cached_property
    def part_counts(self) -> np.ndarray:
        return total_by(self.tally.part % self.n_baselines, self.tally.count, self.n_baselines)

    @cached_property
    def durations_by_stream(self) -> csr_array:
        """Time spent, with a row per stream and a column per state and baseline, the baseline running fastest."""
        return self._by_stream(self.tally.duration)

    @cached_property
    def counts_by_stream(self) -> csr_array:
        return self._by_stream(self.tally.count)

    def _by_stream(self, values: np.ndarray) -> csr_array:
        column = self.tally.state * self.n_baselines + self.tally.part % self.n_baselines
        shape = (self.n_streams, len(self.tally.states) * self.n_baselines)
        return csr_array((values, (self.tally.stream, column)), shape=shape)
