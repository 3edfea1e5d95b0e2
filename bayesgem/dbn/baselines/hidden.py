"""Unrecorded drivers that move many variables at once: a factor analysis of the residuals."""

from typing import NamedTuple

import numpy as np

_LEAST_UNIQUENESS = 0.005
_ITERATIONS = 25


class Drivers(NamedTuple):
    """A factor model of standardised residuals.

    Attributes
    ----------
    loadings : shape (columns, drivers)
    uniqueness : shape (columns,)
    gain, most_gain : float
        In log-likelihood over independent residuals, and what any correlations could gain.
    """

    loadings: np.ndarray
    uniqueness: np.ndarray
    gain: float
    most_gain: float

    def values(self, residuals: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """The drivers at each row, shape (drivers, rows), as a step of expectation-maximisation needs them.

        To their posterior means comes noise of the posterior's variance, unrelated to the data. Without it each
        column's own noise would help to explain itself.
        """
        weights = self.loadings / self.uniqueness[:, None]
        covariance = np.linalg.inv(np.eye(weights.shape[1]) + self.loadings.T @ weights)
        n_rows = residuals.shape[1]
        data = np.vstack([np.ones(n_rows), residuals, windows])[: n_rows // 2]
        noise = np.random.default_rng(0).normal(size=(len(covariance), n_rows))
        noise -= np.linalg.solve(data @ data.T + 1e-3 * np.eye(len(data)), data @ noise.T).T @ data
        noise = np.linalg.qr(noise.T)[0].T * np.sqrt(n_rows)
        return covariance @ weights.T @ _standardised(residuals) + np.linalg.cholesky(covariance) @ noise

    def traces(self, residuals: np.ndarray, windows: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The combinations of past inputs, shape (a few, inputs), that show the drivers' last values.

        A driver may move the variables' levels, or only their steps.
        """
        n_columns, past = len(residuals), windows[len(residuals) :]
        weights, max_lag = (
            (self.loadings / (self.uniqueness * (residuals.std(axis=1) + 1e-3))[:, None]).T,
            len(past) // n_columns,
        )
        steps = np.zeros((len(weights), rows[-1] + 1 + max_lag))
        steps[:, rows] = weights @ residuals
        earlier = steps[:, rows - np.arange(1, max_lag + 1)[:, None]].reshape(-1, len(rows))
        of_steps = np.linalg.solve(past @ past.T + np.eye(len(past)), past @ earlier.T).T
        traces = np.vstack([np.kron(np.eye(max_lag), weights), of_steps])
        return np.pad(traces / ((traces @ past).std(axis=1, keepdims=True) + 1e-9), [(0, 0), (n_columns, 0)])


def _standardised(residuals: np.ndarray) -> np.ndarray:
    return (residuals - residuals.mean(axis=1, keepdims=True)) / (residuals.std(axis=1, keepdims=True) + 1e-12)


def factor_analysis(residuals: np.ndarray, n_drivers: int) -> Drivers:
    """Maximum likelihood, by Lawley's iteration between the loadings and the uniquenesses."""
    scaled, n_rows = _standardised(residuals), residuals.shape[1]
    correlation = scaled @ scaled.T / n_rows
    np.fill_diagonal(correlation, 1)
    uniqueness = 1 / np.diagonal(np.linalg.inv(correlation + _LEAST_UNIQUENESS * np.eye(len(correlation))))
    for _ in range(_ITERATIONS):
        sd = np.sqrt(uniqueness)[:, None]
        sizes, directions = np.linalg.eigh(correlation / sd / sd.T)
        loadings = sd * directions[:, -n_drivers:] * np.sqrt(np.maximum(sizes[-n_drivers:] - 1, 0))
        uniqueness = np.maximum(1 - np.square(loadings).sum(axis=1), _LEAST_UNIQUENESS)
    model = loadings @ loadings.T + np.diag(uniqueness)
    misfit = np.linalg.slogdet(model)[1] + np.trace(np.linalg.solve(model, correlation)) - len(model)
    return Drivers(loadings, uniqueness, -n_rows / 2 * misfit, -n_rows / 2 * np.linalg.slogdet(correlation)[1])
