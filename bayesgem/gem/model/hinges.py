"""Soft inequalities, and their penalty as solvers and samplers see it: a sum of hinges on linear functions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayesgem.gem.arrays import total_by


@dataclass(frozen=True, eq=False)
class Hinges:
    """The penalty ``sum(max(0, -slack))``, with the weights inside the coefficients and constants.

    Attributes
    ----------
    columns : int array, shape (hinges, terms)
        Indices of states. A short row repeats its first state, with a coefficient of 0.
    coefficients : float array, shape (hinges, terms)
    constant : float array, shape (hinges,)
    """

    columns: np.ndarray
    coefficients: np.ndarray
    constant: np.ndarray

    def __len__(self) -> int:
        return len(self.constant)

    def slack(self, rate: np.ndarray) -> np.ndarray:
        """Map rates (..., states) to slacks (..., hinges)."""
        return (rate[..., self.columns] * self.coefficients).sum(axis=-1) + self.constant

    def penalty(self, rate: np.ndarray) -> np.ndarray:
        """Map rates (..., states) to the penalty (...)."""
        return np.maximum(-self.slack(rate), 0.0).sum(axis=-1)

    def select(self, rows: np.ndarray) -> Hinges:
        return Hinges(self.columns[rows], self.coefficients[rows], self.constant[rows])

    def dense(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the states that are named, and the coefficients on them, of shape (hinges, named states)."""
        states, column = np.unique(self.columns, return_inverse=True)
        matrix = np.zeros((len(self), len(states)))
        np.add.at(matrix, (np.arange(len(self))[:, None], column), self.coefficients)
        return states, matrix

    @cached_property
    def is_pair(self) -> np.ndarray:
        """Which hinges only say that their first state's rate is at least their second's."""
        first, second, rest = self.coefficients[:, 0], self.coefficients[:, 1], self.coefficients[:, 2:]
        return (first > 0) & (first == -second) & (self.constant == 0) & ~rest.any(axis=1)

    @cached_property
    def is_alone(self) -> np.ndarray:
        """Which hinges share no state with another."""
        uses = np.bincount(self.columns[self.coefficients != 0], minlength=self.columns.max(initial=0) + 1)
        return (uses[self.columns] <= 1).all(axis=1)

    @cached_property
    def component(self) -> np.ndarray:
        """A number for each hinge, equal for those that are linked through shared states."""
        if self.is_alone.all():
            return np.arange(len(self))
        size = self.columns.max() + 1
        first = np.repeat(self.columns[:, 0], self.columns.shape[1])
        links = coo_array((np.ones(len(first)), (first, self.columns.ravel())), shape=(size, size))
        return connected_components(links, directed=False)[1][self.columns[:, 0]].astype(np.int64)


def canonical_hinges(columns: np.ndarray, coefficients: np.ndarray, constant: np.ndarray) -> Hinges:
    """Drop the rows that name no state, and order each row's terms: positive ones, negative ones, padding."""
    kept = coefficients.any(axis=1)
    columns, coefficients = columns[kept], coefficients[kept]
    row = np.arange(len(columns))[:, None]
    order = np.argsort((coefficients < 0) + 2 * (coefficients == 0), axis=1, kind="stable")
    columns, coefficients = columns[row, order], coefficients[row, order]
    return Hinges(np.where(coefficients != 0, columns, columns[:, :1]), coefficients, constant[kept])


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
