"""Bayesian linear regression on a Gram matrix. It finds a first graph, the baselines and exact relations."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesgem.compiled import loop

_EXACT = 1e-12  # of a sum of squares: what is left of it below this share is rounding error


class Regression(NamedTuple):
    """The cross-products of some rows of data, less what the regressors that were integrated out account for.

    Every coefficient has a normal prior, whose variance is given as a multiple of the noise variance.

    Attributes
    ----------
    gram : shape (series, series)
    n_rows : int
    factor : shape (regressors, series)
        What is left is ``gram - factor.T @ factor``.
    occam : float
        The log Occam factor of the regressors so far.
    """

    gram: np.ndarray
    n_rows: int
    factor: np.ndarray
    occam: float = 0.0

    @classmethod
    def of(cls, data: np.ndarray) -> Regression:
        """Start from ``data`` (series, rows), with an intercept."""
        centred = data - data.mean(axis=1, keepdims=True)
        return cls(centred @ centred.T, data.shape[1], np.zeros((0, len(data))))

    def block(self, rows: Any, columns: Any = slice(None)) -> np.ndarray:
        left = self.factor[:, rows]
        return self.gram[rows][..., columns] - left.T @ (left if columns is rows else self.factor[:, columns])

    def squares(self, series: Any = slice(None)) -> np.ndarray:
        """The residual sums of squares."""
        total = np.diagonal(self.gram)[series]
        return np.maximum(total - np.square(self.factor[:, series]).sum(axis=0), _EXACT * (total + 1))

    def log_evidence(self, target: int) -> float:
        return self.occam - self.n_rows / 2 * float(np.log(self.squares(target) / self.n_rows))

    def given(self, regressors: Sequence[int] | np.ndarray, variance: Any, n_kept: int | None = None) -> Regression:
        """Integrate out the coefficients of more regressors. It is quicker if only the first series are kept."""
        kept = slice(n_kept)
        gram, factor = self.gram[kept, kept], self.factor[:, kept]
        if not len(regressors):
            return self._replace(gram=gram, factor=factor)
        sd = np.sqrt(np.broadcast_to(variance, len(regressors)))[:, None]
        cross = sd * self.block(regressors, kept)
        precision = (cross[:, regressors] if n_kept is None else sd * self.block(regressors, regressors)) * sd.T
        precision.flat[:: len(sd) + 1] += 1 + _EXACT * np.diagonal(self.gram)[regressors] * sd[:, 0] ** 2
        root = np.linalg.cholesky(precision)
        factor = np.vstack([factor, lapack.dtrtrs(root.T, cross, trans=True)[0]])
        return Regression(gram, self.n_rows, factor, self.occam - np.log(np.diagonal(root)).sum())

    def coefficients(self, target: int, regressors: Sequence[int] | np.ndarray, variance: Any) -> np.ndarray:
        precision = self.block(regressors, regressors) + np.eye(len(regressors)) / variance
        return np.linalg.solve(precision, self.block(target, regressors))

    def log_bayes_factors(self, target: int, variance: np.ndarray) -> np.ndarray:
        """For adding each of the first ``len(variance)`` series by itself."""
        first = slice(len(variance))
        information = self.squares(first) * variance
        explained = self.block(target, first) ** 2 * variance / (1 + information) / self.squares(target)
        return -(self.n_rows * np.log(np.maximum(1 - explained, _EXACT)) + np.log1p(information)) / 2

    def log_bayes_factors_together(self, target: int, regressors: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """For adding all the ``regressors``, under each of some ``variances`` that they share.

        Householder's rotations leave each regressor related only to the next, and the target only to the first.
        """
        series, evidence = np.append(target, regressors), np.empty(len(variances))
        _, diagonal, beside, _, _ = lapack.dsytrd(self.block(series, series), lower=True, lwork=32 * len(series))
        diagonal[0] = max(diagonal[0], _EXACT * (self.gram[target, target] + 1))
        _eliminate(diagonal, beside, variances, self.n_rows, evidence)
        return evidence

    def select(
        self, target: int, variance: np.ndarray, costs: np.ndarray, most: int = 10
    ) -> tuple[list[int], np.ndarray]:
        """Add regressors while their evidence exceeds their ``costs``, then drop those that later ones replaced.

        Returns them, and each series' log Bayes factor given the others.
        """
        chosen: list[int] = []
        regression, evidence = self, self.log_bayes_factors(target, variance)
        while len(chosen) < most:
            margins = evidence - costs
            margins[chosen] = -np.inf
            if margins[best := int(margins.argmax())] <= 0:
                break
            chosen.append(best)
            regression = regression.given([best], variance[best])
            evidence = regression.log_bayes_factors(target, variance)
        while chosen:
            covariance = np.linalg.inv(self.block(chosen, chosen) + np.diag(1 / variance[chosen]))
            cross, spread = self.block(target, chosen), np.diagonal(covariance)
            slopes = covariance @ cross
            left = max(self.squares(target) - slopes @ cross, _EXACT * self.n_rows)
            evidence[chosen] = (
                self.n_rows * np.log1p(slopes**2 / spread / left) + np.log(spread / variance[chosen])
            ) / 2
            if (margins := evidence[chosen] - costs[chosen]).min() > 0:
                break
            del chosen[margins.argmin()]
        return chosen, evidence


@loop
def _eliminate(diagonal: np.ndarray, beside: np.ndarray, variances: np.ndarray, n_rows: int, out: np.ndarray) -> None:
    """The log Bayes factors from a tridiagonal Gram matrix with the target first, by elimination from its far end."""
    for at in range(len(variances)):
        variance, explained, log_determinant = variances[at], 0.0, 0.0
        for k in range(len(diagonal) - 1, 0, -1):
            pivot = 1 + variance * max(diagonal[k] - explained, 0.0)
            explained, log_determinant = variance * beside[k - 1] ** 2 / pivot, log_determinant + math.log(pivot)
        out[at] = -(n_rows * math.log(max(1 - explained / diagonal[0], _EXACT)) + log_determinant) / 2
