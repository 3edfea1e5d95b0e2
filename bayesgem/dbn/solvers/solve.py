"""Minimise a batch of objectives with either solver."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from bayesgem.dbn.devices import on_cpu
from bayesgem.dbn.network import Array
from bayesgem.dbn.programs import jit
from bayesgem.dbn.solvers import device_lbfgs, lbfgsb
from bayesgem.dbn.solvers.lbfgsb import Solution
from bayesgem.dbn.solvers.objective import Blocks, Layout, Objective, value_and_gradient


class Effort(NamedTuple):
    """How hard one solve tries: a tolerance per column of the series, and a cap on evaluations."""

    tolerance: float
    max_evaluations: int


def solve(
    objective: Objective,
    vectors: np.ndarray,
    bounds: list[tuple[np.ndarray, np.ndarray]],
    layout: Layout,
    solver: str,
    effort: Effort,
    active: np.ndarray | bool = True,
) -> Solution:
    """Minimise from each of the ``vectors``. Members that are not ``active`` stay put.

    The members differ in the objective's ``row_weights``, ``rho`` and ``alpha``, which have them on a first axis.
    """
    tolerance = np.float32(effort.tolerance * layout.n_columns)
    budgets = np.where(np.broadcast_to(active, len(vectors)), effort.max_evaluations, 0).astype(np.int32)
    if solver == "device" or (solver == "auto" and not on_cpu()):
        lower, upper = map(np.stack, zip(*bounds, strict=True))
        return Solution(
            *map(np.asarray, _solve_on_device(objective, vectors, lower, upper, tolerance, budgets, layout))
        )
    solutions = []
    for at, (vector, (lower, upper)) in enumerate(zip(vectors, bounds, strict=True)):
        function = functools.partial(_evaluate, member(objective, at), layout)
        solutions.append(lbfgsb.minimise(function, vector, lower, upper, float(tolerance), int(budgets[at])))
    return Solution(*map(np.array, zip(*solutions, strict=True)))


def _evaluate(objective: Objective, layout: Layout, vector: Array) -> tuple[Array, Array]:
    return value_and_gradient(vector, objective, layout)


def member(objective: Objective, at: int) -> Objective:
    """One objective of a batch, on the device."""
    row_weights, rho, alpha = jax.tree.map(
        lambda array: array[at], (objective.blocks.row_weights, objective.rho, objective.alpha)
    )
    return jax.device_put(
        objective._replace(blocks=objective.blocks._replace(row_weights=row_weights), rho=rho, alpha=alpha)
    )


@jit("layout")
def _solve_on_device(
    objective: Objective, vectors: Array, lower: Array, upper: Array, tolerance: Array, budgets: Array, layout: Layout
) -> Solution:
    def solve_one(objective: Objective, vector: Array, lower: Array, upper: Array, budget: Array) -> Solution:
        function = functools.partial(value_and_gradient.__wrapped__, objective=objective, layout=layout)
        return device_lbfgs.minimise(function, vector, lower, upper, tolerance, budget, batch_axis="batch")

    shared = Objective._make([None] * len(objective))
    axes = shared._replace(blocks=Blocks(None, None, None, row_weights=0), rho=0, alpha=0)
    return jax.vmap(solve_one, in_axes=(axes, 0, 0, 0, 0), axis_name="batch")(objective, vectors, lower, upper, budgets)
