"""A penalty in the form that solvers and samplers work on: a sum of hinges on linear functions of the rates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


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

    def select(self, rows: np.ndarray) -> "Hinges":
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
