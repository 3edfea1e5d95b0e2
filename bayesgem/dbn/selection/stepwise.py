"""Stepwise linear regression on a matrix of second moments, by the sweep operator."""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn.selection.child import SMALLEST_VARIANCE

_COLLINEAR = 1e-9
_CLEARLY = 12.0  # as a chi-square


class Regression(NamedTuple):
    """A covariance matrix, the target last, swept on the ``chosen`` features."""

    swept: np.ndarray
    chosen: np.ndarray

    @property
    def variance(self) -> float:
        return max(self.swept[-1, -1], 0) + SMALLEST_VARIANCE

    @property
    def coefficients(self) -> np.ndarray:
        return self.swept[-1, :-1] * self.chosen

    def gains(self, n_rows: int) -> np.ndarray:
        """The change in log-likelihood from adding each feature, or removing it if it is chosen."""
        pivots = self.swept.diagonal()[:-1]
        explained = self.swept[-1, :-1] ** 2 / np.where(self.chosen | (pivots > _COLLINEAR), pivots, np.inf)
        return -n_rows / 2 * np.log(np.maximum(1 - explained / self.variance, SMALLEST_VARIANCE))

    def toggled(self, feature: int) -> "Regression":
        row = self.swept[feature]
        pivot = row[feature] if self.chosen[feature] else max(row[feature], _COLLINEAR)
        swept = self.swept - row[:, None] * (row / pivot)
        swept[feature] = swept[:, feature] = row / abs(pivot)
        swept[feature, feature] = -1 / pivot
        chosen = self.chosen.copy()
        chosen[feature] ^= True
        return Regression(swept, chosen)


class Moments(NamedTuple):
    """The covariance of all inputs, with the pairs that are `jointly_significant`, from which regressions start."""

    covariance: np.ndarray
    significant: np.ndarray
    n_rows: int

    @classmethod
    def of(cls, windows: np.ndarray) -> "Moments":
        covariance = np.cov(windows, bias=True).reshape(len(windows), -1)
        return cls(covariance, jointly_significant(covariance, windows.shape[1]), windows.shape[1])

    def parents(self, target: int, costs: np.ndarray) -> np.ndarray:
        """Which inputs a stepwise regression of one of them keeps."""
        start = for_target(self.covariance, target, self.significant[target] & (costs < np.inf))
        return improve(start, self.n_rows, costs).chosen


def on_features(covariance: np.ndarray, chosen: np.ndarray) -> Regression:
    regression = Regression(covariance, np.zeros_like(chosen))
    for feature in np.flatnonzero(chosen).tolist():
        regression = regression.toggled(feature)
    return regression


def for_target(covariance: np.ndarray, target: int, chosen: np.ndarray) -> Regression:
    """The regression of one of the features on some of the others."""
    columns = np.append(np.arange(len(covariance)), target)
    return on_features(covariance[np.ix_(columns, columns)], chosen)


def jointly_significant(covariance: np.ndarray, n_rows: int) -> np.ndarray:
    """Which features, shape (targets, features), clearly matter when each is regressed on all the others.

    Adding one feature at a time cannot find those that matter only together, as two lags of a random walk do when
    its change is the cause. This is a start that has them.
    """
    precision = np.linalg.inv(covariance + SMALLEST_VARIANCE * np.eye(len(covariance)))
    partial = precision**2 / np.outer(precision.diagonal(), precision.diagonal())
    np.fill_diagonal(partial, 0)
    return partial * (n_rows - len(covariance)) > _CLEARLY


def improve(regression: Regression, n_rows: int, costs: np.ndarray) -> Regression:
    """Add or remove the feature that raises log-likelihood less ``costs`` most, until none does.

    A cost of infinity keeps a feature out, and minus infinity forces it in.
    """
    for _ in range(4 * len(costs)):
        gains = regression.gains(n_rows) + np.where(regression.chosen, costs, -costs)
        # Each feature needs several rows, or chance alone would fit the target exactly.
        if 3 * np.count_nonzero(regression.chosen) >= n_rows:
            gains[~regression.chosen & (costs > -np.inf)] = 0
        best = int(gains.argmax())
        if gains[best] <= 1e-9:
            break
        regression = regression.toggled(best)
    return regression
