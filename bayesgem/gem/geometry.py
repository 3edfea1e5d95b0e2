"""Coordinates in which the posterior is close to a standard normal, so that NUTS needs few steps and does not diverge.

Three maps lead from a position to the positive variables. Each is one-to-one and its Jacobian is accounted for, so how
well they are tuned changes the sampler's speed and never its target.

1. A linear map, from the mean and covariance of a short pilot run.
2. Walls. A strong penalty is a cliff that a leapfrog step falls off. Each is assigned to the least certain rate that
   it names, and that rate's coordinate is squeezed beyond the cliff until the slope there is gentle.
3. ``scale * softplus(x) ** 2``. It is a logarithm near 0 and a square root above, which spares states without events
   the doubly exponential tail that they have on the log scale.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .label_model import LabelModel
from .model import (
    Likelihood,
    as_variables,
    build_likelihood,
    gamma_priors,
    hinge_penalty,
    log_likelihood_ratio,
    variable_indices,
)
from .multipliers import LEAST_RATE, Parameters

# Where a rate has no wall on one side, that wall stands at this coordinate.
_FAR = 1e7
_MAX_WALLS_PER_SIDE = 8


class Walls(NamedTuple):
    """Bounds ``coefficients @ variables[columns] + constant``, (walls, terms), that variables should not pass.

    `table` (2, variables, slots) lists each variable's lower and upper walls, `present` (2, variables) says which
    sides have any, and `weight` (2, variables) is the penalty's slope beyond them.
    """

    columns: np.ndarray
    coefficients: np.ndarray
    constant: np.ndarray
    table: np.ndarray
    present: np.ndarray
    weight: np.ndarray
    softness: np.ndarray  # (variables,): the width over which the squeeze sets in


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
    coordinate, log_slope = _squeeze(problem.walls, problem.scale, free)
    log_root = _log_softplus(coordinate)
    variables = problem.scale * jnp.exp(2 * log_root)
    log_prior = (2 * problem.prior_shape - 1) * log_root - problem.prior_duration * variables
    density = jnp.where(problem.is_variable, log_prior + jax.nn.log_sigmoid(coordinate) + log_slope, -0.5 * free**2)
    data = log_likelihood_ratio(problem.likelihood, variables)
    return hinge_penalty(problem.hinges, variables) - data - jnp.sum(density)


def constrain(problem: Problem, position: jax.Array) -> jax.Array:
    """Map a position to the variables."""
    coordinate, _ = _squeeze(problem.walls, problem.scale, problem.mean + problem.spread @ position)
    return jnp.maximum(problem.scale * jax.nn.softplus(coordinate) ** 2, LEAST_RATE)


def _log_softplus(x: jax.Array) -> jax.Array:
    return jnp.where(x < -30, x, jnp.log(jax.nn.softplus(jnp.maximum(x, -30))))


def _coordinate_of(variables: Any, scale: Any, xp: Any) -> Any:
    root = xp.sqrt(xp.maximum(variables / scale, 1e-200))
    return root + xp.log(-xp.expm1(-root))


def _wall_places(walls: Walls, scale: Any, variables: Any, xp: Any) -> tuple[Any, Any, Any, Any]:
    """Return the coordinates of each variable's two walls, in order, and the squeeze beyond each."""
    bounds = ((variables[..., walls.columns] * walls.coefficients).sum(axis=-1) + walls.constant)[..., walls.table]
    bounds = xp.stack([bounds[..., 0, :, :].max(axis=-1), bounds[..., 1, :, :].min(axis=-1)], axis=-2)
    root = xp.sqrt(xp.maximum(bounds / scale, 1e-200))
    opening = -xp.expm1(-root)
    place = xp.where(walls.present, root + xp.log(opening), np.array([[-_FAR], [_FAR]]))
    squeeze = 1 / (1 + walls.softness * walls.weight * 2 * scale * root * opening)
    return place.min(axis=-2), place.max(axis=-2), squeeze[..., 0, :], squeeze[..., 1, :]


def _warp(free: Any, places: tuple[Any, Any, Any, Any], softness: Any, xp: Any) -> tuple[Any, Any]:
    """The identity between the walls and a shallow line beyond each, joined smoothly; with its slope."""
    low, high, squeeze_low, squeeze_high = places
    below, above = (low - free) / softness, (free - high) / softness
    under, over = xp.logaddexp(below, 0.0), xp.logaddexp(above, 0.0)
    coordinate = free + softness * ((1 - squeeze_low) * under - (1 - squeeze_high) * over)
    # Written as a sum of positive terms, because the slope may be far below the rounding error of 1.
    between = -xp.exp(-under - over) * xp.expm1((low - high) / softness)
    return coordinate, between - squeeze_low * xp.expm1(-under) - squeeze_high * xp.expm1(-over)


def _squeeze(walls: Walls, scale: np.ndarray, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Apply the walls. They depend on more certain rates alone, so the Jacobian is triangular after any pass."""
    if len(walls.constant) == 0:
        return free, jnp.zeros_like(free)

    def one_pass(coordinate: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        places = _wall_places(walls, scale, scale * jax.nn.softplus(coordinate) ** 2, jnp)
        return _warp(free, places, walls.softness, jnp)

    # A chain of walls is about as long as a rate has walls.
    coordinate, slopes = jax.lax.scan(one_pass, free, length=walls.table.shape[2] + 1)
    return coordinate, jnp.log(slopes[-1])


def build_problem(models: Sequence[LabelModel], pilots: Sequence[Parameters]) -> tuple[Problem, np.ndarray]:
    """Tune the coordinates to pilot draws of each label; also return those draws as positions, (draws, padded)."""
    pilot, indices = as_variables(models, pilots), variable_indices(models)
    n_variables = pilot.shape[1]
    size = _round_up(n_variables, 32)
    likelihood = build_likelihood(models, [Parameters(*(own.mean(axis=0) for own in draws)) for draws in pilots])
    prior_shape, prior_duration = gamma_priors(models)
    shape, centre = prior_shape + likelihood.events, likelihood.centre
    scale = 0.5 * centre * (pilot / centre).var(axis=0)
    for model, own in zip(models, map(np.concatenate, indices), strict=True):
        if model.has_multipliers:
            # The ridge along which rates trade against multipliers is straight only on the log scale.
            scale[own] = np.where(shape[own] >= 3, 1e4 * centre[own], scale[own])
    scale = np.maximum(scale, LEAST_RATE)
    coordinate = _coordinate_of(pilot, scale, np)

    rows = [
        ({int(rates[state]): a for state, a in zip(columns, coefficients, strict=True) if a}, constant)
        for hinges, (rates, _) in zip((model.inequalities.hinges for model in models), indices, strict=True)
        for columns, coefficients, constant in zip(hinges.columns, hinges.coefficients, hinges.constant, strict=True)
    ]
    uncertainty = centre / np.sqrt(shape)
    natural = _coordinate_of(centre + uncertainty, scale, np) - _coordinate_of(centre, scale, np)
    softness = np.minimum(natural, 2 * coordinate.std(axis=0))
    walls = _pack_walls(_find_walls(rows, pilot, uncertainty), _padded(softness, size, 1.0), any_rows=bool(rows))
    free = _unsqueeze(walls, _padded(scale, size, 1.0), _padded(pilot.T, size, 1.0).T)[:, :n_variables]

    mean, spread = _padded(free.mean(axis=0), size), np.eye(size)
    for model, own in zip(models, map(np.concatenate, indices), strict=True):
        deviation = free[:, own].std(axis=0)
        correlation = np.eye(len(own)) if model.is_conjugate else np.atleast_2d(np.corrcoef(free[:, own].T))
        spread[np.ix_(own, own)] = deviation[:, None] * np.linalg.cholesky(correlation + 1e-12 * np.eye(len(own)))
    problem = Problem(
        likelihood=_padded_likelihood(likelihood, size),
        prior_shape=_padded(prior_shape, size, 1.0),
        prior_duration=_padded(prior_duration, size),
        hinges=_pack_rows(rows, _round_up(len(rows), size) if rows else 0),
        is_variable=np.arange(size) < n_variables,
        scale=_padded(scale, size, 1.0),
        walls=walls,
        mean=mean,
        spread=spread,
    )
    return problem, np.linalg.solve(spread, _padded(free.T, size) - mean[:, None]).T


# The coefficient of each variable that a linear function names, and its constant.
Row = tuple[dict[int, float], float]


def _find_walls(rows: list[Row], pilot: np.ndarray, uncertainty: np.ndarray) -> dict[tuple[int, int], list[Row]]:
    """Assign each steep row to its least certain variable and side (0 for a lower bound), from the last backwards.

    A rate caught between two others implies a wall between those, which is added as in Fourier-Motzkin elimination.
    """
    order = np.argsort(uncertainty, kind="stable")
    rank = np.argsort(order)
    waiting: dict[int, list[Row]] = {}

    def offer(row: Row) -> None:
        slack = pilot[:, list(row[0])] @ list(row[0].values()) + row[1]
        # Where the data win against the penalty, or stay far from it, there is no cliff in the way.
        if slack.std() > 1 and 0 < np.median(slack) < 8 * slack.std():
            waiting.setdefault(max(row[0], key=lambda variable: rank[variable]), []).append(row)

    for row in rows:
        offer(row)
    found = {}
    for variable in order[::-1].tolist():
        sides: list[list[Row]] = [[], []]
        for row in sorted(waiting.get(variable, []), key=lambda row: -abs(row[0][variable])):
            side = sides[int(row[0][variable] < 0)]
            # A side's walls share one squeeze, which would trap the sampler beyond a much gentler wall.
            alike = not side or abs(row[0][variable]) > abs(side[0][0][variable]) / 20
            if alike and len(side) < _MAX_WALLS_PER_SIDE and all(row[0].keys() != other[0].keys() for other in side):
                side.append(row)
        found.update({(variable, number): side for number, side in enumerate(sides) if side})
        for (lower, lower_constant), (upper, upper_constant) in product(*sides):
            weight = min(lower[variable], -upper[variable])
            a, b = weight / lower[variable], -weight / upper[variable]
            if 0 < len(others := sorted({*lower, *upper} - {variable})) <= 2:
                terms = {other: a * lower.get(other, 0.0) + b * upper.get(other, 0.0) for other in others}
                if all(terms.values()):
                    offer((terms, a * lower_constant + b * upper_constant))
    return found


def _pack_walls(found: dict[tuple[int, int], list[Row]], softness: np.ndarray, *, any_rows: bool) -> Walls:
    size = len(softness)
    slots = 2 if max(map(len, found.values()), default=0) <= 2 else _MAX_WALLS_PER_SIDE
    table, weight = np.zeros((2, size, slots), np.int32), np.zeros((2, size))
    bounds: list[Row] = []
    for (variable, side), rows in found.items():
        table[side, variable] = len(bounds) + np.arange(slots) % len(rows)
        weight[side, variable] = np.exp(np.mean([np.log(abs(terms[variable])) for terms, _ in rows]))
        for terms, constant in rows:
            others = {other: -a / terms[variable] for other, a in terms.items() if other != variable}
            bounds.append((others, -constant / terms[variable]))
    # Whether walls were found depends on the data, so the shapes follow the statements instead.
    return Walls(
        *_pack_rows(bounds, _round_up(len(bounds), size) if any_rows else 0), table, weight > 0, weight, softness
    )


def _pack_rows(rows: list[Row], size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n_terms = _round_up(max((len(terms) for terms, _ in rows), default=0), 2)
    columns, coefficients, constants = np.zeros((size, n_terms), np.int32), np.zeros((size, n_terms)), np.zeros(size)
    for at, (terms, constant) in enumerate(rows):
        columns[at, : len(terms)], coefficients[at, : len(terms)] = list(terms), list(terms.values())
        constants[at] = constant
    return columns, coefficients, constants


def _unsqueeze(walls: Walls, scale: np.ndarray, variables: np.ndarray) -> np.ndarray:
    """Invert the walls for draws of the variables, (draws, variables), by bisection."""
    free = _coordinate_of(variables, scale, np)
    if not (walled := walls.present.any(axis=0)).any():
        return free
    own = walls._replace(table=walls.table[:, walled], present=walls.present[:, walled], weight=walls.weight[:, walled])
    own = own._replace(softness=walls.softness[walled])
    places, wanted = _wall_places(own, scale[walled], variables, np), free[:, walled]
    guess, step = wanted.copy(), 32 * own.softness
    for _ in range(13):
        guess -= np.sign(_warp(guess, places, own.softness, np)[0] - wanted) * step
        step = step / 2
    free[:, walled] = guess
    return free


def _padded_likelihood(likelihood: Likelihood, size: int) -> Likelihood:
    n_entries, n_streams = len(likelihood.entry_share), len(likelihood.stream_power)
    if n_streams:
        n_entries = _round_up(n_entries, 1024)
        n_streams = _round_up(n_streams, n_entries // 8)
    return Likelihood(
        centre=_padded(likelihood.centre, size, 1.0),
        events=_padded(likelihood.events, size),
        expected=_padded(likelihood.expected, size),
        entry_rate=_padded(likelihood.entry_rate, n_entries),
        entry_part=_padded(likelihood.entry_part, n_entries),
        entry_stream=_padded(likelihood.entry_stream, n_entries, n_streams - 1),
        entry_share=_padded(likelihood.entry_share, n_entries),
        stream_power=_padded(likelihood.stream_power, n_streams),
    )


def _round_up(size: int, least: int) -> int:
    return max(least, 1 << max(size - 1, 0).bit_length())


def _padded(values: np.ndarray, size: int, fill: float = 0) -> np.ndarray:
    """Lengthen the first axis."""
    return np.concatenate([values, np.full((size - len(values), *values.shape[1:]), fill, values.dtype)])
