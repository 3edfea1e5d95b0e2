"""The penalised fit of NTS-NOTEARS: an augmented Lagrangian that ends in an exactly acyclic solve."""

import functools
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg

from bayesgem.dbn.acyclic import greedy_order, is_acyclic, permitted_by
from bayesgem.dbn.network import Array, Layout, Network, edge_strengths, flatten, layout_of, split, unflatten
from bayesgem.dbn.penalised import device_lbfgs, lbfgsb
from bayesgem.dbn.penalised.lbfgsb import Solution
from bayesgem.dbn.penalised.objective import Problem, into_blocks, value_and_gradient

STRONG = 0.1  # Cycles among weaker lag-0 edges are cut rather than squeezed out.
MAX_ROUNDS = 7
_STARTING_INPUTS = 12


class Limits(NamedTuple):
    """Bounds on the size of each of an edge's kernel weights, shape (variables, inputs). ``most = 0`` forbids it."""

    least: np.ndarray
    most: np.ndarray

    def within(self, permitted: np.ndarray) -> "Limits":
        return Limits(np.where(permitted, self.least, 0), np.where(permitted, self.most, 0))


class Effort(NamedTuple):
    """How hard one solve tries: a tolerance per variable of the series, and a cap on evaluations."""

    tolerance: float
    max_evaluations: int


class Schedule(NamedTuple):
    """The effort of the rounds that find the order, the factor on rho between them, and the last solve's effort."""

    rounds: Effort
    growth: float
    last: Effort


EXACTING = Schedule(Effort(2e-5, 400), 10.0, Effort(1.5e-6, 5000))
THOROUGH = Schedule(Effort(6e-5, 200), 10.0, Effort(4e-6, 5000))
QUICK = Schedule(Effort(2e-4, 40), 30.0, Effort(1e-4, 1000))


class PenalisedFit(NamedTuple):
    network: Network
    order: np.ndarray
    objective: float
    converged: bool
    unordered_strengths: np.ndarray  # after the first round, while lag-0 edges may still point both ways


def fit_penalised(
    problem: Problem,
    start: Network,
    limits: Limits,
    solver: str,
    schedule: Schedule,
    on_round: Callable[[], object] = lambda: None,
) -> list[PenalisedFit]:
    """Fit a batch of problems, which differ in their ``row_weights``, shape (batch, blocks, variables, rows).

    Driving ``h`` to zero takes most of the time of the published schedule, and only settles weights far below any
    threshold. Here the rounds stop once the strong lag-0 edges are acyclic. They then give an order, and a last solve
    holds every edge against that order at zero.
    """
    layout, batch = layout_of(start), len(problem.row_weights)
    present = np.s_[..., : layout.n_variables]
    vectors = np.tile(flatten(start), (batch, 1))
    rho, alpha = np.ones(batch, np.float32), np.zeros(batch, np.float32)
    bounds = [vector_bounds(limits, start)] * batch
    cyclic = np.ones(batch, dtype=bool)
    for round_ in range(MAX_ROUNDS):
        vectors = solve(
            problem._replace(rho=rho, alpha=alpha), vectors, bounds, layout, solver, schedule.rounds, cyclic
        ).vector
        strengths = np.stack([edge_strengths(unflatten(vector, layout, start.straight)) for vector in vectors])
        if round_ == 0:
            unordered = strengths
        on_round()
        cyclic &= ~is_acyclic(strengths[present] > STRONG)
        if not cyclic.any():
            break
        h = np.trace(scipy.linalg.expm(np.square(strengths[present])), axis1=1, axis2=2) - layout.n_variables
        rho, alpha = rho * np.float32(schedule.growth), alpha + (rho * np.minimum(h, 1e6)).astype(np.float32)

    orders = [greedy_order(member[present], limits.least[present] > 0) for member in strengths]
    bounds = [vector_bounds(limits.within(permitted_by(order, layout.n_inputs)), start) for order in orders]
    last = solve(problem, vectors, bounds, layout, solver, schedule.last)
    return [
        PenalisedFit(unflatten(vector, layout, start.straight), order, float(value), bool(converged), first)
        for vector, order, value, converged, first in zip(
            last.vector, orders, last.value, last.converged, unordered, strict=True
        )
    ]


def restarted(
    problem: Problem, fit: PenalisedFit, start: Network, limits: Limits, solver: str, effort: Effort
) -> PenalisedFit:
    """Solve again from another start, with ``limits`` in the fit's order; keep each variable's better network."""
    layout = layout_of(start)
    (other,), converged = refit(problem, start, [limits], solver, effort)
    single = jax.device_put(_member(problem, 0))
    # Under a fixed order the variables' terms are separate, so each can be exchanged by itself.
    for variable in range(layout.n_variables if converged[0] else 0):
        mixed = Network.of_arrays([array.copy() for array in fit.network.arrays])
        for own, theirs in zip(mixed.arrays, other.arrays, strict=True):
            own[variable] = theirs[variable]
        if (value := float(value_and_gradient(flatten(mixed), single, layout)[0])) < fit.objective:
            fit = fit._replace(network=mixed, objective=value)
    return fit


def make_problem(windows: np.ndarray, weights: np.ndarray, l1: np.ndarray, l2: np.ndarray, start: Network) -> Problem:
    """Put ``windows`` (inputs, rows) and a batch of row ``weights`` (batch, variables, rows) on the device, h off."""
    layout = layout_of(start)
    zero = np.zeros(len(weights), np.float32)
    return Problem(
        jax.device_put(into_blocks(windows, layout)),
        into_blocks(weights, layout),
        l1.astype(np.float32),
        l2.astype(np.float32),
        start.straight,
        rho=zero,
        alpha=zero,
    )


def refit(
    problem: Problem, start: Network, limits: list[Limits], solver: str, effort: Effort
) -> tuple[list[Network], np.ndarray]:
    """Minimise each member of a batch under its own limits, with no term for cycles; say which ones converged."""
    vectors, layout = np.tile(flatten(start), (len(limits), 1)), layout_of(start)
    solution = solve(problem, vectors, [vector_bounds(own, start) for own in limits], layout, solver, effort)
    return [unflatten(vector, layout, start.straight) for vector in solution.vector], solution.converged


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def vector_bounds(limits: Limits, network: Network) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper bounds on a solver's vector."""
    layout, vector = layout_of(network), flatten(network)
    lower, upper = np.full_like(vector, -np.inf), np.full_like(vector, np.inf)
    least, most = limits.least[:, None, :], limits.most[:, None, :]
    positive, negative, _, weights = split(lower, layout)
    positive[:], negative[:] = least, 0
    # A straight unit's scale lies in its kernel, so the weight after it stays as it is.
    fixed = network.straight[:, None, :]
    np.copyto(weights[0], network.weights[0], where=fixed)
    positive, negative, _, weights = split(upper, layout)
    # A lower bound needs a sign. Positive loses nothing, as a unit's next weight can turn it round.
    positive[:], negative[:] = most, np.where(least > 0, 0, most)
    np.copyto(weights[0], network.weights[0], where=fixed)
    return lower, upper


def solve(
    problem: Problem,
    vectors: np.ndarray,
    bounds: list[tuple[np.ndarray, np.ndarray]],
    layout: Layout,
    solver: str,
    effort: Effort,
    active: np.ndarray | None = None,
) -> Solution:
    """Minimise each member of a batch with ``"lbfgsb"`` or ``"device"``. Members that are not ``active`` stay put."""
    tolerance = np.float32(effort.tolerance * layout.n_variables)
    budgets = np.where(np.ones(len(vectors)) if active is None else active, effort.max_evaluations, 0).astype(np.int32)
    if solver == "device":
        lower, upper = map(np.stack, zip(*bounds, strict=True))
        return Solution(*map(np.asarray, _solve_on_device(problem, vectors, lower, upper, tolerance, budgets, layout)))
    solutions = []
    for member, (vector, (lower, upper)) in enumerate(zip(vectors, bounds, strict=True)):
        function = functools.partial(
            value_and_gradient, problem=jax.device_put(_member(problem, member)), layout=layout
        )
        solutions.append(lbfgsb.minimise(function, vector, lower, upper, float(tolerance), int(budgets[member])))
    return Solution(*map(np.array, zip(*solutions, strict=True)))


def _member(problem: Problem, at: int) -> Problem:
    return problem._replace(row_weights=problem.row_weights[at], rho=problem.rho[at], alpha=problem.alpha[at])


@functools.partial(jax.jit, static_argnames="layout")
def _solve_on_device(
    problem: Problem, vectors: Array, lower: Array, upper: Array, tolerance: Array, budgets: Array, layout: Layout
) -> Solution:
    def solve_one(problem: Problem, vector: Array, lower: Array, upper: Array, budget: Array) -> Solution:
        function = functools.partial(value_and_gradient, problem=problem, layout=layout)
        return device_lbfgs.minimise(function, vector, lower, upper, tolerance, budget, batch_axis="batch")

    axes = Problem(windows=None, row_weights=0, l1=None, l2=None, straight=None, rho=0, alpha=0)
    return jax.vmap(solve_one, in_axes=(axes, 0, 0, 0, 0), axis_name="batch")(problem, vectors, lower, upper, budgets)


def starting_network(windows: np.ndarray, allowed: np.ndarray, hidden: tuple[int, ...], seed: int) -> Network:
    """Random units around a linear fit, on each variable's most promising inputs.

    A sparse start keeps the working set small from the first iteration; the gradient brings in any other input.
    """
    rng = np.random.default_rng(seed)
    (n_variables, n_inputs), n_rows = allowed.shape, windows.shape[1]
    precision = np.linalg.inv(windows @ windows.T / n_rows + 0.1 * np.eye(n_inputs))
    slopes = -precision[:n_variables] / np.diag(precision)[:n_variables, None]
    # A U-shaped effect has no slope, but shows against the input's size.
    bends = windows[:n_variables] @ (np.abs(windows) - np.abs(windows).mean(axis=1, keepdims=True)).T / n_rows
    promise = np.where(allowed, np.abs(slopes) + np.abs(bends), 0)
    cutoff = np.sort(promise, axis=1)[:, -min(_STARTING_INPUTS, n_inputs), None]
    chosen = allowed & (promise >= cutoff)

    width = hidden[0]
    signs = rng.choice([-1.0, 1.0], (n_variables, 1, width))
    scatter = rng.normal(size=(n_variables, width, n_inputs)) * (0.1 + 2 * np.abs(bends))[:, None, :]
    kernel = (signs.swapaxes(1, 2) * slopes[:, None, :] + scatter) * chosen[:, None, :]
    widths = (*hidden, 1)
    weights = [rng.normal(size=(n_variables, after, before)) * 4 / before**0.5 for before, after in pairwise(widths)]
    if len(hidden) == 1:
        weights[0] = signs * 4 / width * rng.uniform(0.2, 1.8, signs.shape)
    biases = [rng.normal(size=(n_variables, width)) * 0.5, *(np.zeros((n_variables, after)) for after in widths[1:])]
    return Network(kernel, tuple(biases), tuple(weights), np.zeros((n_variables, width), dtype=bool))
