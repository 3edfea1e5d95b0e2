"""The distribution of a column given its predictor.

Each takes the column's ``noise``, shape (N_NOISE,): free parameters with standard normal priors, of which it uses as
many as it needs.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import softplus
from scipy.special import logit

from bayesgem.dbn.network import Array

N_NOISE = 4
LOG_SCALE_SD = 3.0


class Likelihood(NamedTuple):
    """Functions of one row: ``log_density(value, predictor, noise, rounding)``, and the weight of that row in a
    Gauss-Newton step, ``curvature(value, predictor, noise, score)``."""

    log_density: Callable[[Array, Array, Array, Array], Array]
    curvature: Callable[[Array, Array, Array, Array], Array]


def log_rising(start: Array, count: Array) -> Array:
    """``log Gamma(start + count) - log Gamma(start)``, by Stirling's series two steps further on.

    The difference of two `gammaln` loses its digits in single precision, and takes long to compile.
    """
    low, high = start + 2, start + count + 2
    series = (1 / high - 1 / low) / 12 - (1 / high**3 - 1 / low**3) / 360
    stirling = (low - 0.5) * jnp.log1p(count / low) + count * (jnp.log(high) - 1) + series
    return stirling - jnp.log1p(count / start) - jnp.log1p(count / (start + 1))


def t_parameters(noise: Array) -> tuple[Array, Array, Array, Array]:
    """The log scale, the degrees of freedom, the skew and the power. At zero the noise is t with ten degrees."""
    return (
        LOG_SCALE_SD * noise[0],
        2.5 + jnp.exp(2 + 2 * noise[1]),
        0.3 * noise[2],
        2 + 8 * jax.nn.sigmoid(2 * noise[3] - 5.5),
    )


def _skewed_t(value: Array, predictor: Array, noise: Array, rounding: Array) -> Array:
    """Theodossiou's skewed generalised t: Student's t with a scale for each side, and a power of 2 or more.

    The error of ``rounding`` is added to the residual, or the scale would collapse on a value that often repeats.
    """
    log_scale, freedom, skew, power = t_parameters(noise)
    residual = value - predictor
    squared = residual**2 * jnp.where(residual > 0, jnp.exp(-2 * skew), jnp.exp(2 * skew)) + rounding**2
    spread = softplus(power * (jnp.log(squared) / 2 - log_scale) - jnp.log(freedom))
    normaliser = log_rising(freedom / power, 1 / power) - log_rising(1.0, 1 / power) - jnp.log(freedom) / power
    return normaliser - log_scale - jnp.log(2 * jnp.cosh(skew)) - (freedom + 1) / power * spread


def _t_curvature(value: Array, predictor: Array, noise: Array, score: Array) -> Array:
    """The weight of iteratively reweighted least squares."""
    residual = value - predictor
    typical = jnp.exp(-2 * t_parameters(noise)[0])
    return jnp.where(residual == 0, typical, (t_parameters(noise)[3] - 1) * score / residual) + 1e-6 * typical


def count_shape(noise: Array) -> Array:
    """The negative binomial's shape: a count with mean ``m`` has the variance ``m + m**2 / shape``."""
    return jnp.exp(3 + 2 * noise[0])


def _negative_binomial(value: Array, predictor: Array, noise: Array, rounding: Array) -> Array:
    shape = count_shape(noise)
    log_odds = predictor - jnp.log(shape)
    return log_rising(shape, value) - log_rising(1.0, value) + value * log_odds - (shape + value) * softplus(log_odds)


def _blended(information: Array, score: Array) -> Array:
    """Fisher's information alone overstates what a rare coincidence proves. This blend follows the likelihood ratio."""
    return (2 * information + score**2) / 3 + 1e-9


LIKELIHOODS = {
    "squares": Likelihood(
        lambda value, predictor, *_: -((value - predictor) ** 2) / 2, lambda value, *_: 1 + 0 * value
    ),
    "t": Likelihood(_skewed_t, _t_curvature),
    "negative binomial": Likelihood(
        _negative_binomial,
        lambda _, predictor, noise, score: _blended(1 / (jnp.exp(-predictor) + 1 / count_shape(noise)), score),
    ),
    "bernoulli": Likelihood(
        lambda value, predictor, *_: value * predictor - softplus(predictor),
        lambda _, predictor, noise, score: _blended(jax.nn.sigmoid(predictor) * jax.nn.sigmoid(-predictor), score),
    ),
}
# A categorical variable is a sequence of yes-or-no questions, one per level: the continuation-ratio logit.
OF_KIND = {
    "continuous": "t",
    "positive": "t",
    "count": "negative binomial",
    "binary": "bernoulli",
    "categorical": "bernoulli",
}


def link(likelihood: str, mean: np.ndarray) -> np.ndarray:
    """The predictor that gives this mean."""
    if likelihood == "t":
        return mean
    return logit(mean) if likelihood == "bernoulli" else np.log(mean)


def mean_and_derivative(likelihood: str, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `link`, and its derivative."""
    if likelihood == "t":
        return predictor, np.ones_like(predictor)
    growth = np.exp(np.clip(predictor, -30, 30))
    return (growth / (1 + growth), growth / (1 + growth) ** 2) if likelihood == "bernoulli" else (growth, growth)
