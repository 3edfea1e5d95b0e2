"""A family's prior, and Laplace's approximation to its posterior and its marginal likelihood."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgem.dbn.likelihoods import N_NOISE
from bayesgem.dbn.network import STRAIGHT_WEIGHT, WEIGHT_SD, Network
from bayesgem.dbn.search import kernels
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.kernels import Batch
from bayesgem.dbn.search.sample import Sample
from bayesgem.dbn.search.stack import Stack, as_network, by_column

INTERCEPT_SD = 5.0
ROUNDING = 3e-6  # of a sum of squares in single precision
CURVE_COST = 1.5  # the log prior odds of a line against each curved network
_WALK_LOG_ODDS = -1.0  # that a variable which follows its own past is a random walk


def prior_precision(network: Network, slope_sd: np.ndarray) -> Network:
    """Of each parameter, given ``slope_sd`` (columns, inputs). It is 0 for those that a straight unit leaves fixed."""
    curved, (first, *later) = ~network.straight / WEIGHT_SD**2, network.weights
    return Network(
        kernel=np.where(network.straight[..., None], (STRAIGHT_WEIGHT / 4 / slope_sd[:, None]) ** 2, WEIGHT_SD**-2),
        biases=(curved, *(np.full(bias.shape, INTERCEPT_SD**-2) for bias in network.biases[1:])),
        weights=(
            np.broadcast_to(curved[:, None], first.shape),
            *(np.full(layer.shape, WEIGHT_SD**-2) for layer in later),
        ),
        baseline=np.ones(network.baseline.shape),
        tail=None,
    )


def predicted_evidence(sample: Sample, families: Sequence[Family]) -> list[float]:
    """The log evidence that one Newton step promises. It starts near the mode if the rows are a resample."""
    stack = Stack.of(sample, families)
    precision = precision_of(stack)
    log_posterior, _, gradient, hessian, by_noise, information = derivatives(stack, stack.batch, precision)
    step, noise_step = np.linalg.solve(hessian, gradient[..., None]), np.linalg.solve(information, by_noise[..., None])
    stack.batch.weights[:] += step[..., 0]
    log_posterior += (np.vecdot(gradient, step[..., 0]) + np.vecdot(by_noise, noise_step[..., 0])) / 2
    log_evidence = log_posterior + log_occam_factor(stack, precision, hessian)
    return [
        log_evidence[at].sum() - CURVE_COST * (not family.is_line)
        for family, at in zip(families, stack.parts(), strict=True)
    ]


def log_occam_factor(stack: Stack, precision: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    log_factor = (np.log(np.where(precision > 0, precision, 1)).sum(axis=1) - np.linalg.slogdet(hessian)[1]) / 2
    return log_factor + np.logaddexp(0, _random_walks(stack, precision, hessian).log_odds)


class RandomWalks(NamedTuple):
    """A line's prior has a point mass on own slopes that sum to 1, or any two walks would seem to pull each other back.

    Attributes
    ----------
    log_odds : shape (columns,)
        Of that point, by Savage and Dickey's ratio.
    sums : shape (columns, weights)
        What gives the sum of the own slopes.
    regression : shape (columns, weights)
        How far each weight moves with that sum.
    """

    log_odds: np.ndarray
    sums: np.ndarray
    regression: np.ndarray


def _random_walks(stack: Stack, precision: np.ndarray, hessian: np.ndarray) -> RandomWalks:
    batch, n_inputs = stack.batch, stack.layout.n_inputs
    walks = RandomWalks(np.full(len(precision), -np.inf), 0 * precision, 0 * precision)
    if stack.layout.hidden != (1,) or stack.layout.likelihoods != ("t",):
        return walks
    is_own = (
        (batch.inputs >= 0) & (batch.inputs % len(stack.sample.counts) == batch.column[:, None]) & (batch.tail == 1)
    )
    at, walks.sums[:, :n_inputs] = is_own.any(axis=1), is_own * STRAIGHT_WEIGHT / 4
    sums = walks.sums[at]
    covariance = np.linalg.solve(hessian[at], sums[..., None])[..., 0]
    after, before = np.vecdot(sums, covariance), (sums[:, :n_inputs] ** 2 / precision[at, :n_inputs]).sum(axis=1)
    log_ratio = (1 / before - (np.vecdot(sums, batch.weights[at]) - 1) ** 2 / after + np.log(before / after)) / 2
    walks.log_odds[at], walks.regression[at] = _WALK_LOG_ODDS + log_ratio, covariance / after[:, None]
    return walks


def deviations(sample: Sample, families: Sequence[Family], n_draws: int, seed: int) -> list[Network]:
    """Draws of each family's weights, less their mode. They come in opposite pairs, which keeps their mean exact."""
    stack, results = Stack.of(sample, families), []
    precision = precision_of(stack)
    hessian = derivatives(stack, stack.batch, precision)[3]
    walks = _random_walks(stack, precision, hessian)
    roots = np.linalg.cholesky(hessian * (1 + 1e-4 * np.eye(precision.shape[1])))
    for family, part in zip(families, stack.parts(), strict=True):
        rng = np.random.default_rng([seed, family.effect, *family.parents])
        normal = rng.standard_normal((*precision[part].shape, -(-n_draws // 2)))
        half = np.linalg.solve(roots[part].swapaxes(1, 2), normal) * (precision[part] > 0)[..., None]
        draws = np.stack([half, -half], axis=-1).reshape(*half.shape[:2], -1).transpose(2, 0, 1)
        is_walk = rng.logistic(size=(half.shape[2], 1)).repeat(2, axis=0) < walks.log_odds[part]
        lacking = 1 - np.vecdot(walks.sums[part], stack.batch.weights[part] + draws)
        network = as_network(draws + (is_walk * lacking)[..., None] * walks.regression[part], stack.layout)
        results.append(network._replace(kernel=network.kernel[..., : family.n_inputs]))
    return results


def precision_of(stack: Stack) -> np.ndarray:
    batch = stack.batch
    return by_column(prior_precision(stack.network(), stack.sample.slope_sd[batch.column[:, None], batch.inputs]))


def derivatives(stack: Stack, batch: Batch, precision: np.ndarray) -> list[np.ndarray]:
    """The log posterior and log-likelihood; the gradient and Gauss-Newton matrix of the weights; those of the noise."""

    def linearised(part: Batch, terms: tuple, predictions: tuple) -> tuple:
        return *terms[:3], kernels.normal_equations(part, terms[3], stack.sample.rows, stack.layout.sizes)

    log_likelihood, by_noise, information, gram = stack.run(linearised, batch)
    penalty = (precision * batch.weights**2).sum(axis=1) + (batch.noise**2).sum(axis=1)
    (column, weight), diagonal = np.nonzero(precision == 0), np.arange(precision.shape[1])
    gram[column, weight], gram[column, :, weight] = 0, 0
    gram[:, diagonal, diagonal] += ROUNDING * gram[:, diagonal, diagonal] + np.where(precision > 0, precision, 1)
    of_weights = gram[:, -1, :-1] - precision * batch.weights, gram[:, :-1, :-1]
    return [
        log_likelihood - penalty / 2,
        log_likelihood,
        *of_weights,
        by_noise - batch.noise,
        information + np.eye(N_NOISE),
    ]
