"""Flatten the cliffs that strong penalties put in a posterior, off which a leapfrog step would fall.

Each steep inequality becomes a wall: a bound on the least certain variable that it names, given the others. That
variable's coordinate is squeezed beyond the wall until the slope there is gentle. A variable is
``scale * softplus(coordinate) ** 2``. Functions with an argument `xp` run under NumPy and under JAX.
"""

from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgem.gem.inference.padding import Row, pack_rows, padded, round_up

# Where a variable has no wall on one side, that wall stands at this coordinate.
_FAR = 1e7
_MAX_WALLS_PER_SIDE = 8


class Walls(NamedTuple):
    """The bounds ``coefficients @ variables[columns] + constant``, and the variables that they confine.

    Attributes
    ----------
    columns, coefficients : shape (walls, terms)
    constant : shape (walls,)
    variable, scale : shape (confined,)
        Padding names a variable past the last.
    softness : shape (confined,)
        The width over which the squeeze sets in.
    present : shape (2, confined)
        Whether the variable has lower and upper walls.
    table, depth : shape (2, confined, slots)
        Those walls, and how far beyond each the penalty reaches 1.
    """

    columns: np.ndarray
    coefficients: np.ndarray
    constant: np.ndarray
    variable: np.ndarray
    scale: np.ndarray
    softness: np.ndarray
    present: np.ndarray
    table: np.ndarray
    depth: np.ndarray


class _Places(NamedTuple):
    """The coordinates of each confined variable's two walls, in order, and the slope of the map beyond each."""

    low: Any
    high: Any
    squeeze_low: Any
    squeeze_high: Any


def coordinate_of(variables: np.ndarray, scale: np.ndarray) -> np.ndarray:
    root = np.sqrt(np.maximum(variables / scale, 1e-200))
    return root + np.log(-np.expm1(-root))


def squeeze(walls: Walls, scale: np.ndarray, free: jax.Array) -> tuple[jax.Array, jax.Array | float]:
    """Map free coordinates through the walls; also return the log of the Jacobian's determinant.

    Walls depend on more certain variables alone, so the Jacobian is triangular however many passes are made.
    """
    if len(walls.constant) == 0:
        return free, 0.0
    held = free.at[walls.variable].get(mode="fill", fill_value=0.0)

    def one_pass(coordinate: jax.Array) -> tuple[jax.Array, _Places]:
        places = _places(walls, scale * jax.nn.softplus(coordinate) ** 2, jnp)
        return free.at[walls.variable].set(_warp(held, places, walls.softness, jnp), mode="drop"), places

    # A chain of walls is about as long as a variable has walls.
    n_passes = walls.table.shape[2]
    coordinate, _ = jax.lax.scan(lambda before, _: (one_pass(before)[0], None), free, length=n_passes - 1)
    coordinate, (low, high, squeeze_low, squeeze_high) = one_pass(coordinate)
    under, over = jax.nn.softplus((low - held) / walls.softness), jax.nn.softplus((held - high) / walls.softness)
    # Written as a sum of positive terms, because the slope may be far below the rounding error of 1.
    between = -jnp.exp(-under - over) * jnp.expm1((low - high) / walls.softness)
    return coordinate, jnp.log(between - squeeze_low * jnp.expm1(-under) - squeeze_high * jnp.expm1(-over)).sum()


def unsqueeze(walls: Walls, scale: np.ndarray, variables: np.ndarray) -> np.ndarray:
    """Find the free coordinates of draws (draws, variables), roughly, by bisection."""
    free = coordinate_of(variables, scale)
    if not (real := walls.present.any(axis=0)).any():
        return free
    places = _Places(*(values[:, real] for values in _places(walls, variables, np)))
    wanted, softness = free[:, walls.variable[real]], walls.softness[real]
    guess = wanted.copy()
    for step in 2.0 ** np.arange(5, -8, -1):
        guess -= np.sign(_warp(guess, places, softness, np) - wanted) * step * softness
    free[:, walls.variable[real]] = guess
    return free


def _places(walls: Walls, variables: Any, xp: Any) -> _Places:
    inward = np.array([[1.0], [-1.0]])
    bounds = ((variables[..., walls.columns] * walls.coefficients).sum(axis=-1) + walls.constant)[..., walls.table]
    bounds = bounds * inward[..., None]
    innermost = bounds.max(axis=-1)
    depth = (innermost[..., None] - bounds + walls.depth).min(axis=-1)
    root = xp.sqrt(xp.maximum(inward * innermost / walls.scale, 1e-200))
    opening = -xp.expm1(-root)
    place = xp.where(walls.present, root + xp.log(opening), -_FAR * inward)
    slope = depth / (depth + walls.softness * 2 * walls.scale * root * opening)
    return _Places(place.min(axis=-2), place.max(axis=-2), slope[..., 0, :], slope[..., 1, :])


def _warp(free: Any, places: _Places, softness: Any, xp: Any) -> Any:
    """The identity between the walls and a shallow line beyond each, joined smoothly."""
    under = xp.logaddexp((places.low - free) / softness, 0.0)
    over = xp.logaddexp((free - places.high) / softness, 0.0)
    return free + softness * ((1 - places.squeeze_low) * under - (1 - places.squeeze_high) * over)


def build_walls(rows: list[Row], pilot: np.ndarray, uncertainty: np.ndarray, scale: np.ndarray, size: int) -> Walls:
    """Choose the walls for hinges `rows` from pilot draws (draws, variables); `size` is the padded number of those."""
    found = _find_walls(rows, pilot, uncertainty)
    confined = sorted({variable for variable, _ in found})
    # Which walls are found depends on the data, so the shapes leave room.
    n_confined = round_up(len(confined), size // 2)
    slots = 2 if max(map(len, found.values()), default=0) <= 2 else _MAX_WALLS_PER_SIDE
    table, depth = np.zeros((2, n_confined, slots), np.int32), np.ones((2, n_confined, slots))
    present = np.zeros((2, n_confined), bool)
    bounds: list[Row] = []
    for (variable, side), own in found.items():
        at = side, confined.index(variable)
        table[at], present[at] = len(bounds) + np.arange(slots) % len(own), True
        depth[at] = np.resize([1 / abs(terms[variable]) for terms, _ in own], slots)
        for terms, constant in own:
            others = {other: -a / terms[variable] for other, a in terms.items() if other != variable}
            bounds.append((others, -constant / terms[variable]))
    centre = pilot.mean(axis=0)
    natural = coordinate_of(centre + uncertainty, scale) - coordinate_of(centre, scale)
    softness = np.minimum(natural, 2 * coordinate_of(pilot, scale).std(axis=0))
    columns, coefficients, constants = pack_rows(bounds, round_up(len(bounds), size) if rows else 0)
    return Walls(
        columns=columns,
        coefficients=coefficients,
        constant=constants,
        variable=padded(np.array(confined, np.int32), n_confined, size),
        scale=padded(scale[confined], n_confined, 1.0),
        softness=padded(softness[confined], n_confined, 1.0),
        present=present,
        table=table,
        depth=depth,
    )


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
            if len(side) < _MAX_WALLS_PER_SIDE and all(row[0].keys() != other[0].keys() for other in side):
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
