"""Regression on a Gram matrix, against normal densities of the rows themselves."""

import numpy as np
import pytest

from bayesgem.dbn.regression import Regression


def log_evidence(data, target, regressors, variances):
    """With the noise variance at its best."""
    centred = data - data.mean(axis=1, keepdims=True)
    covariance = np.eye(data.shape[1]) + centred[regressors].T * variances @ centred[regressors]
    squares = centred[target] @ np.linalg.solve(covariance, centred[target])
    return -(np.linalg.slogdet(covariance)[1] + data.shape[1] * np.log(squares)) / 2


@pytest.mark.parametrize("n_regressors", [1, 2, 9, 40])
@pytest.mark.parametrize("seed", range(3))
def test_the_bayes_factor_of_a_term_under_each_variance(n_regressors, seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(3 + n_regressors, 5)) @ rng.normal(size=(5, 30)) + rng.normal(size=(3 + n_regressors, 30))
    term, variances = 3 + np.arange(n_regressors), np.geomspace(1e-3, 1e3, 5)
    found = Regression.of(data).given([1, 2], 0.5).log_bayes_factors_together(0, term, variances)
    expected = [log_evidence(data, 0, [1, 2, *term], [0.5, 0.5, *[variance] * len(term)]) for variance in variances]
    np.testing.assert_allclose(found, expected - log_evidence(data, 0, [1, 2], 0.5), atol=1e-6)
