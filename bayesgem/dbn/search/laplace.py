"""Laplace's approximation to a family's posterior and its marginal likelihood."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgem.dbn.network import STRAIGHT_WEIGHT, Network
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.kernels import as_network
from bayesgem.dbn.search.marquardt import Mode, find_mode
from bayesgem.dbn.search.sample import Sample
from bayesgem.dbn.search.stack import Stack

CURVE_COST = 1.5  # the log prior odds of a line against each curved network
_WALK_LOG_ODDS = -1.0  # that a variable which follows its own past is a random walk


def predicted_evidence(sample: Sample, families: Sequence[Family]) -> list[float]:
    """The log evidence that one Newton step promises. It starts near the mode if the rows are a resample."""
    stack = Stack.of(sample, families)
    mode = find_mode(stack)
    stack.batch.weights[:] += mode.step[:, : stack.batch.weights.shape[1]]
    log_evidence = mode.log_posterior + mode.gain + log_occam_factor(stack, mode)
    return [
        log_evidence[at].sum() - CURVE_COST * (not family.is_line)
        for family, at in zip(families, stack.parts(), strict=True)
    ]


def log_occam_factor(stack: Stack, mode: Mode) -> np.ndarray:
    log_factor = (np.log(np.where(mode.precision > 0, mode.precision, 1)).sum(axis=1) - mode.log_determinant) / 2
    return log_factor + np.logaddexp(0, _random_walks(stack, *_of_weights(stack, mode)).log_odds)


def _of_weights(stack: Stack, mode: Mode) -> tuple[np.ndarray, np.ndarray]:
    """The prior's and the posterior's precision, without the noise."""
    weights = slice(stack.batch.weights.shape[1])
    return mode.precision[:, weights], mode.hessian[:, weights, weights]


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
    at, walks.sums[:, -n_inputs:] = is_own.any(axis=1), is_own * STRAIGHT_WEIGHT / 4
    sums = walks.sums[at]
    covariance = np.linalg.solve(hessian[at], sums[..., None])[..., 0]
    after, before = np.vecdot(sums, covariance), (sums**2 / (precision[at] + (sums == 0))).sum(axis=1)
    log_ratio = (1 / before - (np.vecdot(sums, batch.weights[at]) - 1) ** 2 / after + np.log(before / after)) / 2
    walks.log_odds[at], walks.regression[at] = _WALK_LOG_ODDS + log_ratio, covariance / after[:, None]
    return walks


def deviations(sample: Sample, families: Sequence[Family], n_draws: int, seed: int) -> list[Network]:
    """Draws of each family's weights, less their mode. They come in opposite pairs, which keeps their mean exact."""
    stack, results = Stack.of(sample, families), []
    precision, hessian = _of_weights(stack, find_mode(stack))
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
