"""Coordinates in which the posterior is close to a standard normal, so that NUTS needs few steps and does not diverge.

Three maps lead from a position to the positive variables. Each is one-to-one and its Jacobian is accounted for, so how
well they are tuned changes the sampler's speed and never its target.

1. A linear map, from the mean and covariance of a short pilot run.
2. The squeeze of `walls.py`, which flattens the cliffs of strong penalties.
3. ``scale * softplus(x) ** 2``. It is a logarithm near 0 and a square root above, which spares states without events
   the doubly exponential tail that they have on the log scale.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgem.gem.inference.model import (
    Likelihood,
    as_variables,
    build_likelihood,
    gamma_priors,
    hinge_penalty,
    log_likelihood_ratio,
    variable_indices,
)
from bayesgem.gem.inference.padding import pack_rows, padded, round_up
from bayesgem.gem.inference.walls import Walls, build_walls, squeeze, unsqueeze
from bayesgem.gem.rates.label_model import LabelModel
from bayesgem.gem.rates.multipliers import LEAST_RATE, Parameters


class Problem(NamedTuple):
    """A posterior and its coordinates. Every axis is padded to a round size, so that compiled code is used again."""

    likelihood: Likelihood
    prior_shape: np.ndarray
    prior_duration: np.ndarray
    hinges: tuple[np.ndarray, np.ndarray, np.ndarray]
    is_variable: np.ndarray
    scale: np.ndarray
    walls: Walls
    mean: np.ndarray
    spread: np.ndarray


def potential(problem: Problem, position: jax.Array) -> jax.Array:
    """Minus the log density of a position, up to a constant."""
    free = problem.mean + problem.spread @ position
    coordinate, log_slope = squeeze(problem.walls, problem.scale, free)
    log_root = _log_softplus(coordinate)
    variables = problem.scale * jnp.exp(2 * log_root)
    log_prior = (2 * problem.prior_shape - 1) * log_root - problem.prior_duration * variables
    density = jnp.where(problem.is_variable, log_prior + jax.nn.log_sigmoid(coordinate), -0.5 * free**2)
    data = log_likelihood_ratio(problem.likelihood, variables)
    return hinge_penalty(problem.hinges, variables) - data - jnp.sum(density) - log_slope


def constrain(problem: Problem, position: jax.Array) -> jax.Array:
    """Map a position to the variables."""
    coordinate, _ = squeeze(problem.walls, problem.scale, problem.mean + problem.spread @ position)
    return jnp.maximum(problem.scale * jax.nn.softplus(coordinate) ** 2, LEAST_RATE)


def _log_softplus(x: jax.Array) -> jax.Array:
    return jnp.where(x < -30, x, jnp.log(jax.nn.softplus(jnp.maximum(x, -30))))


def build_problem(models: Sequence[LabelModel], pilots: Sequence[Parameters]) -> tuple[Problem, np.ndarray]:
    """Tune the coordinates to pilot draws of each label; also return those draws as positions, (draws, padded)."""
    pilot, indices = as_variables(models, pilots), variable_indices(models)
    n_variables = pilot.shape[1]
    size = round_up(n_variables, 32)
    likelihood = build_likelihood(models, [Parameters(*(own.mean(axis=0) for own in draws)) for draws in pilots])
    prior_shape, prior_duration = gamma_priors(models)
    shape, centre = prior_shape + likelihood.events, likelihood.centre
    scale = 0.5 * centre * (pilot / centre).var(axis=0)
    for model, own in zip(models, map(np.concatenate, indices), strict=True):
        if model.has_multipliers:
            # The ridge along which rates trade against multipliers is straight only on the log scale.
            scale[own] = np.where(shape[own] >= 3, 1e4 * centre[own], scale[own])
    scale = np.maximum(scale, LEAST_RATE)

    rows = [
        ({int(rates[state]): a for state, a in zip(columns, coefficients, strict=True) if a}, constant)
        for hinges, (rates, _) in zip((model.inequalities.hinges for model in models), indices, strict=True)
        for columns, coefficients, constant in zip(hinges.columns, hinges.coefficients, hinges.constant, strict=True)
    ]
    walls = build_walls(rows, pilot, centre / np.sqrt(shape), scale, size)
    free = unsqueeze(walls, scale, pilot)

    mean, spread = padded(free.mean(axis=0), size), np.eye(size)
    for model, own in zip(models, map(np.concatenate, indices), strict=True):
        deviation = free[:, own].std(axis=0)
        correlation = np.eye(len(own)) if model.is_conjugate else np.atleast_2d(np.corrcoef(free[:, own].T))
        spread[np.ix_(own, own)] = deviation[:, None] * np.linalg.cholesky(correlation + 1e-12 * np.eye(len(own)))
    problem = Problem(
        likelihood=_padded_likelihood(likelihood, size),
        prior_shape=padded(prior_shape, size, 1.0),
        prior_duration=padded(prior_duration, size),
        hinges=pack_rows(rows, round_up(len(rows), size) if rows else 0),
        is_variable=np.arange(size) < n_variables,
        scale=padded(scale, size, 1.0),
        walls=walls,
        mean=mean,
        spread=spread,
    )
    return problem, np.linalg.solve(spread, padded(free.T, size) - mean[:, None]).T


def _padded_likelihood(likelihood: Likelihood, size: int) -> Likelihood:
    n_entries, n_streams = len(likelihood.entry_share), len(likelihood.stream_power)
    if n_streams:
        n_entries = round_up(n_entries, 256 if n_entries <= 256 else 1024)
        n_streams = round_up(n_streams, n_entries // 4)
    return Likelihood(
        centre=padded(likelihood.centre, size, 1.0),
        events=padded(likelihood.events, size),
        expected=padded(likelihood.expected, size),
        entry_rate=padded(likelihood.entry_rate, n_entries),
        entry_part=padded(likelihood.entry_part, n_entries),
        entry_stream=padded(likelihood.entry_stream, n_entries, n_streams - 1),
        entry_share=padded(likelihood.entry_share, n_entries),
        stream_power=padded(likelihood.stream_power, n_streams),
    )
