"""A bound-constrained L-BFGS that stays on the device, under ``jit`` and ``vmap``."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from bayesgem.dbn.network import Array
from bayesgem.dbn.solvers.lbfgsb import PATIENCE, Solution

_MEMORY = 6
_SUFFICIENT_DECREASE = 1e-4
_SMALLEST_STEP = 1e-7


class _State(NamedTuple):
    vector: Array
    value: Array
    gradient: Array
    step: Array
    pairs: Array  # (memory, 2, size), a ring of moves and the changes of the gradient along them
    products: Array  # (memory, 2, memory): each of those times each change of the gradient
    recent_values: Array  # the values before the last accepted steps, oldest first
    evaluations: Array
    passes: Array  # the same for all members of a batch


def minimise(
    function: Callable[[Array], tuple[Array, Array]],
    start: Array,
    lower: Array,
    upper: Array,
    tolerance: Array,
    max_evaluations: Array,
    batch_axis: str | None = None,
) -> Solution:
    """Minimise a function under bounds, by projected L-BFGS with backtracking.

    Variables that the gradient presses against a bound are held; the others follow the L-BFGS direction, and the
    result is clipped to the bounds. Each pass of the one loop evaluates the function once and accepts or shortens the
    step, so the members of a batch never wait for one another's line searches.

    The parameters are those of `bayesgem.dbn.solvers.lbfgsb.minimise`; ``function`` must be traceable. Under
    ``vmap``, give its ``axis_name`` as ``batch_axis``: the loop then has one counter, and updates its history in
    place.
    """

    def settled(state: _State) -> Array:
        return (state.recent_values[0] - state.value <= tolerance) | (state.step < _SMALLEST_STEP)

    def running(state: _State) -> Array:
        return ~settled(state) & (state.evaluations < max_evaluations)

    def any_running(state: _State) -> Array:
        return running(state) if batch_axis is None else jax.lax.psum(running(state).astype(jnp.int32), batch_axis) > 0

    def advance(state: _State) -> _State:
        at_lower, at_upper = state.vector <= lower, state.vector >= upper
        free = ~((at_lower & (state.gradient >= 0)) | (at_upper & (state.gradient <= 0)))
        direction = _direction(state, jnp.where(free, -state.gradient, 0))
        trial = jnp.clip(state.vector + state.step * jnp.where(free, direction, 0), lower, upper)
        value, gradient = function(trial)
        move = trial - state.vector
        promised = jnp.minimum(state.gradient @ move, 0)
        accept = running(state) & jnp.isfinite(value) & (value <= state.value + _SUFFICIENT_DECREASE * promised)
        # A rejected trial tells of the curvature too.
        turn = jnp.where(move != 0, gradient - state.gradient, 0)
        useful = jnp.isfinite(value) & (move @ turn > 1e-20)
        pair = jnp.where(useful, jnp.stack([move, turn]), 0)
        slot = state.passes % _MEMORY
        pairs = jax.lax.dynamic_update_index_in_dim(state.pairs, pair, slot, 0)
        with_turn = pairs @ pair[1]
        return _State(
            vector=jnp.where(accept, trial, state.vector),
            value=jnp.where(accept, value, state.value),
            gradient=jnp.where(accept, gradient, state.gradient),
            step=jnp.where(accept, 1, jnp.where(running(state), state.step * 0.3, state.step)),
            pairs=pairs,
            products=state.products.at[:, :, slot].set(with_turn).at[slot, 1].set(with_turn[:, 1]),
            recent_values=jnp.where(accept, jnp.append(state.recent_values[1:], state.value), state.recent_values),
            evaluations=state.evaluations + running(state),
            passes=state.passes + 1,
        )

    # With a zero gradient and an infinite value, the first pass evaluates the start: the function is traced only once.
    infinity = jnp.full((), jnp.inf, start.dtype)
    initial = _State(
        vector=jnp.clip(start, lower, upper),
        value=infinity,
        gradient=jnp.zeros_like(start),
        step=jnp.ones_like(infinity),
        pairs=jnp.zeros((_MEMORY, 2, len(start)), start.dtype),
        products=jnp.zeros((_MEMORY, 2, _MEMORY), start.dtype),
        recent_values=jnp.full(PATIENCE, infinity),
        evaluations=jnp.int32(0),
        passes=jnp.int32(0),
    )
    with jax.default_matmul_precision("highest"):
        state = jax.lax.while_loop(any_running, advance, initial)
    return Solution(state.vector, state.value, settled(state) & jnp.isfinite(state.value), state.evaluations)


def _direction(state: _State, steepest: Array) -> Array:
    """The L-BFGS estimate of the inverse Hessian times ``steepest``, in its compact form.

    Two passes over the history then replace the twenty-four of the two-loop recursion.
    """
    by_age = (state.passes + jnp.arange(_MEMORY)) % _MEMORY
    products = state.products[by_age][:, :, by_age]
    curvatures = jnp.diagonal(products[:, 0])
    triangle = jnp.triu(products[:, 0]) + jnp.diag(curvatures == 0)
    cautious = 1 / jnp.maximum(jnp.sqrt(steepest @ steepest), 1)
    scale = jnp.where(curvatures[-1] > 0, curvatures[-1] / products[-1, 1, -1], cautious)

    along_moves, along_turns = (state.pairs @ steepest)[by_age].T
    inner = solve_triangular(triangle, along_moves)
    outer = solve_triangular(triangle, curvatures * inner + scale * (products[:, 1] @ inner - along_turns), trans="T")
    shares = jnp.roll(jnp.stack([outer, -scale * inner], axis=1), state.passes % _MEMORY, axis=0)
    return scale * steepest + jnp.tensordot(shares, state.pairs, 2)
