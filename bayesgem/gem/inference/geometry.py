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

from bayesgem.gem.inference.padding import Row
from bayesgem.gem.inference.walls import Walls, build_walls, squeeze, unsqueeze
from bayesgem.gem.model.gibbs_kernel import LEAST_VALUE
from bayesgem.gem.model.posterior import Posterior


class Geometry(NamedTuple):
    scale: np.ndarray
    walls: Walls
    mean: np.ndarray
    spread: np.ndarray


def constrain(geometry: Geometry, position: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Map a position to the variables; also return the log of the Jacobian's determinant, up to a constant."""
    coordinate, log_slope = squeeze(geometry.walls, geometry.scale, geometry.mean + geometry.spread @ position)
    log_root = _log_softplus(coordinate)
    variables = jnp.maximum(geometry.scale * jnp.exp(2 * log_root), 1e-300)
    return variables, jnp.sum(log_root + jax.nn.log_sigmoid(coordinate)) + log_slope


def _log_softplus(x: jax.Array) -> jax.Array:
    return jnp.where(x < -30, x, jnp.log(jax.nn.softplus(jnp.maximum(x, -30))))


def tune(
    posteriors: Sequence[Posterior], columns: Sequence[np.ndarray], rows: list[Row], pilot: np.ndarray
) -> tuple[Geometry, np.ndarray]:
    """Tune the coordinates to pilot draws, (draws, variables), and also return those draws as positions.

    Each label has some `columns`. The other variables are padding.
    """
    size, centre = pilot.shape[1], pilot.mean(axis=0)
    scale, shape = 0.5 * centre * (pilot / centre).var(axis=0), 1 / (pilot / centre).var(axis=0)
    for posterior, places in zip(posteriors, columns, strict=True):
        shape[places] = posterior.shape + posterior.likelihood.counts
        if not posterior.is_plain_table:
            # The ridges along which parameters trade against each other are straight only on the log scale.
            scale[places] = np.where(shape[places] >= 3, 1e4 * centre[places], scale[places])
    scale = np.maximum(scale, LEAST_VALUE)
    walls = build_walls(rows, pilot, centre / np.sqrt(shape), scale, size)
    free = unsqueeze(walls, scale, pilot)
    mean, spread = free.mean(axis=0), np.diag(free.std(axis=0))
    for posterior, places in zip(posteriors, columns, strict=True):
        if not posterior.is_conjugate:
            correlation = np.atleast_2d(np.corrcoef(free[:, places].T)) + 1e-12 * np.eye(len(places))
            spread[np.ix_(places, places)] = free[:, places].std(axis=0)[:, None] * np.linalg.cholesky(correlation)
    return Geometry(scale, walls, mean, spread), np.linalg.solve(spread, (free - mean).T).T
