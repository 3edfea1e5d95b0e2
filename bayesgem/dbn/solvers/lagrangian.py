"""The penalised fit of NTS-NOTEARS: an augmented Lagrangian that ends in an exactly acyclic solve."""

from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg

from bayesgem.dbn.acyclic import greedy_order, is_acyclic, permitted_by
from bayesgem.dbn.likelihoods import N_NOISE
from bayesgem.dbn.network import Network, input_strengths, resize, take
from bayesgem.dbn.solvers.objective import (
    Blocks,
    Layout,
    Objective,
    into_blocks,
    to_network,
    to_vector,
    value_and_gradient,
    vector_bounds,
)
from bayesgem.dbn.solvers.solve import Effort, member, solve

STRONG = 0.1  # Cycles among weaker lag-0 edges are cut rather than squeezed out.
MAX_ROUNDS = 7
_STARTING_INPUTS = 12


class Limits(NamedTuple):
    """Bounds on the size of each of an edge's kernel weights, shape (columns, inputs). ``most = 0`` forbids it."""

    least: np.ndarray
    most: np.ndarray

    def within(self, permitted: np.ndarray) -> Limits:
        return Limits(np.where(permitted, self.least, 0), np.where(permitted, self.most, 0))

    def on_vector(self, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        lowest, highest = layout.filled(-np.inf), layout.filled(np.inf)
        # A lower bound needs a sign. Positive loses nothing, as a unit's next weight can turn it round.
        lowest.kernel[:], highest.kernel[:] = (
            np.where(self.least > 0, self.least, -self.most)[:, None],
            self.most[:, None],
        )
        return vector_bounds(lowest, highest)


class Schedule(NamedTuple):
    """The effort of the rounds that find the order, the factor on rho between them, and the last solve's effort."""

    rounds: Effort
    growth: float
    last: Effort


EXACTING = Schedule(Effort(2e-5, 400), 10.0, Effort(1.5e-6, 5000))
THOROUGH = Schedule(Effort(6e-5, 200), 10.0, Effort(4e-6, 5000))
RESAMPLING = Schedule(Effort(2e-4, 24), 40.0, Effort(4e-5, 300))


class PenalisedFit(NamedTuple):
    network: Network
    order: np.ndarray
    objective: float
    converged: bool
    unordered_strengths: np.ndarray  # after the first round, while lag-0 edges may still point both ways


def least_squares(windows: np.ndarray, weights: np.ndarray, l1: np.ndarray, l2: float, start: Network) -> Objective:
    """The published objective on ``windows`` (inputs, rows), for a batch of row ``weights`` (batch, columns, rows)."""
    layout, zero = Layout.of(start), np.zeros(len(weights), np.float32)
    n_columns, n_rows = layout.n_columns, windows.shape[1]
    shared = [into_blocks(array, layout) for array in (windows, windows[:n_columns], np.zeros((n_columns, 0, n_rows)))]
    blocks = Blocks._make([*jax.device_put(shared), into_blocks(weights, layout).swapaxes(0, 1)])
    on, off = np.float32(l2), np.float32(0)
    ridge = Network(on, (off,) * len(start.biases), (on,) * len(start.weights), off, None)
    unused = np.zeros(n_columns, np.int32), np.zeros((n_columns, N_NOISE), np.float32), np.zeros(n_columns, np.float32)
    return Objective(blocks, _by_unit(l1, layout.hidden[0]), ridge, None, *unused, rho=zero, alpha=zero)


def _by_unit(l1: np.ndarray, width: int) -> np.ndarray:
    return l1[:, None].repeat(width, axis=1).astype(np.float32)


def fit_penalised(
    objective: Objective, start: Network, limits: Limits, solver: str, schedule: Schedule
) -> list[PenalisedFit]:
    """Fit a batch of objectives.

    Driving ``h`` to zero takes most of the time of the published schedule, and only settles weights far below any
    threshold. Here the rounds stop once the strong lag-0 edges are acyclic. They then give an order, and a last solve
    holds every edge against that order at zero.
    """
    layout, batch = Layout.of(start), len(objective.rho)
    present = np.s_[..., : layout.n_columns]
    vectors = np.tile(to_vector(start), (batch, 1))
    rho, alpha = np.ones(batch, np.float32), np.zeros(batch, np.float32)
    bounds = [limits.on_vector(layout)] * batch
    cyclic = np.ones(batch, dtype=bool)
    for round_ in range(MAX_ROUNDS):
        augmented = objective._replace(rho=rho, alpha=alpha)
        vectors = solve(augmented, vectors, bounds, layout, solver, schedule.rounds, cyclic).vector
        strengths = np.stack([input_strengths(to_network(vector, layout, start.tail)) for vector in vectors])
        if round_ == 0:
            unordered = strengths
        cyclic &= ~is_acyclic(strengths[present] > STRONG)
        if not cyclic.any():
            break
        h = np.trace(scipy.linalg.expm(np.square(strengths[present])), axis1=1, axis2=2) - layout.n_columns
        rho, alpha = rho * np.float32(schedule.growth), alpha + (rho * np.minimum(h, 1e6)).astype(np.float32)

    orders = [greedy_order(strength[present], limits.least[present] > 0) for strength in strengths]
    bounds = [limits.within(permitted_by(order, layout.n_inputs)).on_vector(layout) for order in orders]
    last = solve(objective, vectors, bounds, layout, solver, schedule.last)
    return [
        PenalisedFit(to_network(vector, layout, start.tail), order, float(value), bool(converged), first)
        for vector, order, value, converged, first in zip(
            last.vector, orders, last.value, last.converged, unordered, strict=True
        )
    ]


def refit(objective: Objective, start: Network, limits: Limits, solver: str, effort: Effort) -> tuple[Network, bool]:
    """Minimise one objective, and say whether that converged."""
    layout = Layout.of(start)
    solution = solve(objective, to_vector(start)[None], [limits.on_vector(layout)], layout, solver, effort)
    return to_network(solution.vector[0], layout, start.tail), bool(solution.converged[0])


def restarted(
    objective: Objective,
    fit: PenalisedFit,
    columns: np.ndarray,
    start: Network,
    limits: Limits,
    solver: str,
    effort: Effort,
) -> PenalisedFit:
    """Solve some columns again from another start, with ``limits`` in the fit's order; keep each one's better network.

    Under a fixed order the columns' terms are separate, so each can be exchanged by itself.
    """
    width = start.kernel.shape[1]
    objective, network = _of_columns(objective, columns, width), resize(fit.network, width)
    other, converged = refit(objective, take(start, columns), take(limits, columns), solver, effort)
    layout, single = Layout.of(other), member(objective, 0)

    def value_of(network: Network) -> float:
        return float(value_and_gradient(to_vector(take(network, columns)), single, layout)[0])

    before = best = value_of(network)
    for at, column in enumerate(columns if converged else ()):
        mixed = jax.tree.map(np.copy, network)
        for ours, theirs in zip(jax.tree.leaves(mixed), jax.tree.leaves(other), strict=True):
            ours[column] = theirs[at]
        if (value := value_of(mixed)) < best:
            network, best = mixed, value
    return fit._replace(network=network, objective=fit.objective + best - before)


def _of_columns(objective: Objective, columns: np.ndarray, width: int) -> Objective:
    """Their terms of `least_squares` for another ``width``, without the one that keeps lag 0 acyclic."""
    windows, targets, features, row_weights = objective.blocks
    blocks = Blocks(
        windows, np.asarray(targets)[:, columns], np.asarray(features)[:, columns], row_weights[:, :, columns]
    )
    by_column = take((objective.likelihood, objective.noise, objective.rounding), columns)
    return Objective(blocks, _by_unit(objective.l1[columns, 0], width), objective.l2, None, *by_column)


def starting_network(windows: np.ndarray, allowed: np.ndarray, hidden: tuple[int, ...], seed: int) -> Network:
    """Random units around a linear fit, on each column's most promising inputs.

    A sparse start keeps the working set small from the first iteration; the gradient brings in any other input.
    """
    rng = np.random.default_rng(seed)
    (n_columns, n_inputs), n_rows = allowed.shape, windows.shape[1]
    precision = np.linalg.inv(windows @ windows.T / n_rows + 0.1 * np.eye(n_inputs))
    slopes = -precision[:n_columns] / np.diag(precision)[:n_columns, None]
    # A U-shaped effect has no slope, but shows against the input's size.
    bends = windows[:n_columns] @ (np.abs(windows) - np.abs(windows).mean(axis=1, keepdims=True)).T / n_rows
    promise = np.where(allowed, np.abs(slopes) + np.abs(bends), 0)
    cutoff = np.sort(promise, axis=1)[:, -min(_STARTING_INPUTS, n_inputs), None]
    chosen = allowed & (promise >= cutoff)

    width = hidden[0]
    signs = rng.choice([-1.0, 1.0], (n_columns, 1, width))
    scatter = rng.normal(size=(n_columns, width, n_inputs)) * (0.1 + 2 * np.abs(bends))[:, None, :]
    kernel = (signs.swapaxes(1, 2) * slopes[:, None, :] + scatter) * chosen[:, None, :]
    widths = (*hidden, 1)
    weights = [rng.normal(size=(n_columns, after, before)) * 4 / before**0.5 for before, after in pairwise(widths)]
    if len(hidden) == 1:
        weights[0] = signs * 4 / width * rng.uniform(0.2, 1.8, signs.shape)
    biases = [rng.normal(size=(n_columns, width)) * 0.5, *(np.zeros((n_columns, after)) for after in widths[1:])]
    return Network(
        kernel, tuple(biases), tuple(weights), np.zeros((n_columns, 0)), np.zeros((n_columns, width), np.float32)
    )
