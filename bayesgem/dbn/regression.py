"""Bayesian linear regression on a Gram matrix. It finds a first graph, the baselines and exact relations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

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

    def first(self, n_series: int) -> Regression:
        """Without the later series, which every step would otherwise carry along."""
        return self._replace(gram=self.gram[:n_series, :n_series], factor=self.factor[:, :n_series].copy())

    def squares(self, series: Any = slice(None)) -> np.ndarray:
        """The residual sums of squares."""
        total = np.diagonal(self.gram)[series]
        return np.maximum(total - np.square(self.factor[:, series]).sum(axis=0), _EXACT * (total + 1))

    def log_evidence(self, target: int) -> float:
        return self.occam - self.n_rows / 2 * float(np.log(self.squares(target) / self.n_rows))

    def given(self, regressors: Sequence[int] | np.ndarray, variance: Any) -> Regression:
        """Integrate out the coefficients of more regressors."""
        if not len(regressors):
            return self
        sd = np.sqrt(np.broadcast_to(variance, len(regressors)))[:, None]
        cross = sd * self.block(regressors)
        precision = cross[:, regressors] * sd.T
        root = np.linalg.cholesky(precision + np.diag(1 + _EXACT * np.diagonal(self.gram)[regressors] * sd[:, 0] ** 2))
        factor = np.vstack([self.factor, lapack.dtrtrs(root.T, cross, trans=True)[0]])
        return self._replace(factor=factor, occam=self.occam - np.log(np.diagonal(root)).sum())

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

        Householder's rotations leave each regressor related only to the next, and the target only to the first. The
        systems of all variances then make one tridiagonal matrix, which is factorised from its far end.
        """
        series = np.append(target, regressors)
        _, diagonal, beside, _, _ = lapack.dsytrd(self.block(series, series), lower=True, lwork=32 * len(series))
        scaled = np.outer(variances, np.append(beside[:0:-1], 0)).ravel()[:-1]
        pivots = lapack.dpttrf(1 + np.outer(variances, diagonal[:0:-1]).ravel(), scaled)[0].reshape(len(variances), -1)
        left = np.maximum(1 - beside[0] ** 2 * variances / pivots[:, -1] / self.squares(target), _EXACT)
        return -(self.n_rows * np.log(left) + np.log(pivots).sum(axis=1)) / 2

    def select(
        self, target: int, variance: np.ndarray, costs: np.ndarray, most: int = 10
    ) -> tuple[list[int], np.ndarray]:
        """Add regressors while their evidence exceeds their ``costs``, then drop those that later ones replaced.

        Returns them, and each series' log Bayes factor given the others.
        """
        chosen: list[int] = []
        regression = self.first(max(len(variance), target + 1))
        evidence = regression.log_bayes_factors(target, variance)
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
