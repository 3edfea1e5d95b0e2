"""Learn a DBN from a design: the penalised fit, then a threshold or the selection by evidence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesgem.dbn.acyclic import ancestors, greedy_order, permitted_by
from bayesgem.dbn.constraints import (
    DEFAULT_MIN_STRENGTH,
    Constraints,
    EdgeStatement,
    constraints_of,
    inputs_of,
    with_lags,
)
from bayesgem.dbn.design import Design, row_weights
from bayesgem.dbn.network import Network, edge_strengths, resize, units_in_use
from bayesgem.dbn.outcome import Outcome, sample_of
from bayesgem.dbn.penalised import lagrangian
from bayesgem.dbn.penalised.lagrangian import Limits, PenalisedFit
from bayesgem.dbn.penalised.objective import Problem
from bayesgem.dbn.selection.child import to_network
from bayesgem.dbn.selection.graph import Selection, select_graph
from bayesgem.dbn.selection.parents import graph_of
from bayesgem.dbn.settings import PerLag, Settings, by_input
from bayesgem.knowledge import Depends, Require

# The published settings, which suit a thousand rows. The noise in a gradient falls with the root of their number.
_PUBLISHED_L1, _PUBLISHED_L2, _PUBLISHED_ROWS, _PUBLISHED_THRESHOLD = 0.005, 0.01, 1000, 0.3
_RELAXED = 0.1
_FULL_REACH = 2.0  # the output weight of a straight unit
_PROPOSED = 0.25
_FEW_UNITS = 4
_SMALL_DESIGN = 60_000  # inputs times rows


class Task(NamedTuple):
    design: Design
    settings: Settings
    n_jobs: int | None = None
    on_stage: Callable[[], object] = lambda: None

    @property
    def l1(self) -> PerLag:
        return self._scaled(_PUBLISHED_L1) if self.settings.l1 is None else self.settings.l1

    @property
    def l2(self) -> float:
        return self._scaled(_PUBLISHED_L2) if self.settings.l2 is None else self.settings.l2

    def _scaled(self, penalty: float) -> float:
        return float(f"{penalty * np.sqrt(_PUBLISHED_ROWS / max(self.design.windows.shape[1], 100)):.2g}")

    @property
    def solver(self) -> str:
        if self.settings.solver != "auto":
            return self.settings.solver
        return "lbfgsb" if lagrangian.on_cpu() else "device"

    def by_input(self, value: PerLag) -> np.ndarray:
        return by_input(value, self.design.max_lag, self.design.n_variables)

    def start(self, allowed: np.ndarray, width: int, attempt: int = 0) -> Network:
        hidden = (width, *self.settings.hidden[1:])
        return lagrangian.starting_network(self.design.windows, allowed, hidden, self.settings.seed + attempt)

    def problem(self, l1: np.ndarray, l2: np.ndarray, start: Network) -> Problem:
        return lagrangian.make_problem(self.design.windows, row_weights(self.design.observed), l1, l2, start)


def learn_structure(task: Task, statements: Sequence[EdgeStatement]) -> tuple[Outcome, PerLag]:
    """Return the outcome and the threshold that its edges pass."""
    constraints = constraints_of(statements, task.design)
    if task.settings.threshold is None:
        return _by_evidence(task, statements, constraints)
    threshold = task.by_input(task.settings.threshold)
    fit = _fit_penalised(task, constraints, lagrangian.THOROUGH)
    kept = edge_strengths(fit.network) > threshold
    placed = with_lags(statements, (Require,), task.design, fit.unordered_strengths + 1e6 * kept)
    if placed != list(statements):
        constraints = constraints_of(placed, task.design)
        fit = _fit_penalised(task, constraints, lagrangian.THOROUGH)
    strengths = edge_strengths(fit.network)
    graph, unknown = (strengths > threshold) | constraints.required, np.full(strengths.shape, np.nan)
    l1, l2 = _penalties(task, constraints)
    outcome = Outcome(
        network=fit.network,
        order=fit.order,
        graph=graph,
        allowed=constraints.most > 0,
        strengths=strengths,
        lags=_lags(placed),
        l1=l1,
        l2=l2,
        evidence=unknown,
        costs=unknown,
        objective=fit.objective,
        converged=fit.converged,
    )
    return outcome, task.settings.threshold


def kernel_limits(constraints: Constraints, hidden: tuple[int, ...], default: float = DEFAULT_MIN_STRENGTH) -> Limits:
    """Bounds on strengths as bounds on single weights, drawn in a little against rounding."""
    least = np.where(constraints.least > 0, constraints.least, np.minimum(default, constraints.most))
    least = np.where(constraints.required, least, 0) * (1 + 1e-6) / np.sqrt(hidden[0])
    return Limits(least, np.maximum(least, constraints.most * (1 - 1e-6) / np.sqrt(hidden[0])))


def _lags(statements: Sequence[EdgeStatement]) -> np.ndarray:
    return np.array([-1 if statement.lag is None else statement.lag for statement in statements], dtype=np.int64)


def _penalties(task: Task, constraints: Constraints) -> tuple[np.ndarray, np.ndarray]:
    return task.by_input(task.l1) * constraints.l1_factor, np.full(task.design.n_variables, task.l2)


def unordered_network(task: Task, l1: np.ndarray, l2: np.ndarray, limits: Limits, width: int) -> Network:
    """A rough fit with ``width`` units in which lag-0 edges may point both ways."""
    start = task.start(limits.most > 0, width)
    problem = task.problem(l1, l2, start)
    return lagrangian.refit(problem, start, [limits], task.solver, lagrangian.THOROUGH.rounds)[0][0]


def _fit_penalised(task: Task, constraints: Constraints, schedule: lagrangian.Schedule) -> PenalisedFit:
    """Fit with a few units, and with all of them only if the few are nearly all in use.

    The L1 penalty leaves most variables one or two units, and a unit without weights is a local minimum. So a narrow
    solution is a solution of the full problem, at a fraction of the cost.
    """
    hidden, penalties = task.settings.hidden, _penalties(task, constraints)
    limits = kernel_limits(constraints, hidden)
    # Bounds on a strength are shared out over all units.
    bounded = constraints.required.any() or np.any((limits.most > 0) & (limits.most < np.inf))
    # A small problem is cheap, and one variable's poor minimum is a large share of its objective.
    is_small = schedule is lagrangian.THOROUGH and task.design.windows.size < _SMALL_DESIGN
    schedule = lagrangian.EXACTING if is_small else schedule
    width = hidden[0] if bounded or is_small or len(hidden) > 1 else min(hidden[0], _FEW_UNITS)
    start = task.start(limits.most > 0, width)
    problem = task.problem(*penalties, start)
    if width < hidden[0] and schedule is lagrangian.THOROUGH:
        first_round = problem._replace(rho=problem.rho + 1)
        (start,), _ = lagrangian.refit(first_round, start, [limits], task.solver, schedule.rounds)
        if units_in_use(start) >= width - 1:
            start = task.start(limits.most > 0, hidden[0])
            problem = task.problem(*penalties, start)
    (fit,) = lagrangian.fit_penalised(problem, start, limits, task.solver, schedule, task.on_stage)
    if not is_small or units_in_use(fit.network) < _FEW_UNITS - 1:
        return fit
    # Networks with several units in use have local minima that differ by a few per cent.
    ordered = limits.within(permitted_by(fit.order, limits.most.shape[1]))
    second = task.start(ordered.most > 0, start.kernel.shape[1], attempt=1)
    return lagrangian.restarted(problem, fit, second, ordered, task.solver, schedule.last)


def _by_evidence(task: Task, statements: Sequence[EdgeStatement], constraints: Constraints) -> tuple[Outcome, float]:
    design, n_variables = task.design, task.design.n_variables
    screen = _fit_penalised(task, constraints, lagrangian.QUICK)
    selection = _select(task, constraints, screen)
    graph = graph_of(selection.families)
    wanted = np.zeros_like(graph)
    for statement in statements:
        wanted[inputs_of(statement, design)] |= isinstance(statement, Require | Depends) and statement.lag is None
    placed = with_lags(statements, (Require, Depends), design, selection.support(wanted) + 1e12 * graph)
    constraints = constraints_of(placed, design)
    if any(not graph[inputs_of(new, design)].any() for old, new in zip(statements, placed, strict=True) if new != old):
        selection = _select(task, constraints, screen)
        graph = graph_of(selection.families)

    network, l1, l2, converged = _final_network(task, constraints, selection)
    # Without an L1 penalty, a unit that barely reaches the output can have a kernel of any size.
    reach = np.minimum(np.linalg.norm(network.weights[0], axis=1) / _FULL_REACH, 1)
    reach[_has_bounds(constraints, graph)] = 1
    strengths = edge_strengths(network._replace(kernel=network.kernel * reach[:, :, None]))
    trial = np.array([2 * np.linalg.norm(family.tests.weights, axis=1) for family in selection.families])
    evidence = np.array([family.tests.evidence for family in selection.families])
    evidence[:, :n_variables][ancestors(graph[:, :n_variables]).T | np.eye(n_variables, dtype=bool)] = np.nan
    costs = np.where(constraints.required, -np.inf, selection.costs)

    # The threshold is a summary here: the highest round number that all selected edges pass.
    chosen = strengths[graph & ~constraints.required & (strengths > 0)]
    threshold = _rounded_down(chosen.min()) if len(chosen) else _PUBLISHED_THRESHOLD
    expected = trial * expit(np.nan_to_num(evidence, nan=-np.inf) - np.maximum(costs, 0))
    strengths = np.where(graph, strengths, np.minimum(expected, 0.99 * threshold))
    outcome = Outcome(
        network=network,
        order=greedy_order(strengths[:, :n_variables], graph[:, :n_variables]),
        graph=graph,
        allowed=constraints.most > 0,
        strengths=strengths,
        lags=_lags(placed),
        l1=l1,
        l2=l2,
        evidence=evidence,
        costs=costs,
        objective=screen.objective,
        converged=screen.converged and converged,
    )
    return outcome, threshold


def _rounded_down(value: float) -> float:
    digits = 1 - int(np.floor(np.log10(value)))
    return round(float(np.ceil(value * 10**digits) - 1) / 10**digits, digits)


def _select(task: Task, constraints: Constraints, screen: PenalisedFit) -> Selection:
    n_variables = task.design.n_variables
    strengths, beliefs = edge_strengths(screen.network), constraints.beliefs
    if task.settings.l1 is not None:
        # An L1 penalty that the user chose has the last word on what it removed.
        alive = (strengths > 0) | (screen.unordered_strengths > 0)
        alive[:, :n_variables] |= alive[:, :n_variables].T
        beliefs = beliefs._replace(shift=np.where(alive | constraints.required, beliefs.shift, np.inf))
    order = greedy_order(strengths[:, :n_variables], constraints.required[:, :n_variables])
    sample = sample_of(task.design, task.settings.hidden, task.settings.seed)
    return select_graph(sample, beliefs, order, strengths > _PROPOSED, task.n_jobs, task.on_stage)


def _has_bounds(constraints: Constraints, graph: np.ndarray) -> np.ndarray:
    """Whether a statement bounds the strength of any of each variable's edges."""
    return (graph & ((constraints.least > 0) | (constraints.most < np.inf))).any(axis=1)


def _final_network(
    task: Task, constraints: Constraints, selection: Selection
) -> tuple[Network, np.ndarray, np.ndarray, bool]:
    """The selected families as one network, with the penalties that it minimises.

    Deeper layers and bounds on strengths are beyond the families' small networks. The variables concerned are
    refitted on their selected edges by the bounded solver, with a light L2 penalty alone.
    """
    design, hidden, families = task.design, task.settings.hidden, selection.families
    graph = graph_of(families)
    network = to_network([family.shape for family in families], graph.shape[1])
    # A standard normal prior on tanh weights, against the mean squared error, in the sigmoid's scale.
    l1, l2 = np.zeros(graph.shape), np.array([family.variance for family in families]) / (4 * design.windows.shape[1])
    refitted = _has_bounds(constraints, graph) | (len(hidden) > 1)
    if not refitted.any():
        return network, l1, l2, True

    l2[refitted] = _RELAXED * task.l2
    start = task.start(graph & refitted[:, None], hidden[0])
    problem = task.problem(l1, l2, start)
    limits = kernel_limits(constraints, hidden, default=0).within(graph & refitted[:, None])
    (bounded,), converged = lagrangian.refit(problem, start, [limits], task.solver, lagrangian.THOROUGH.last)
    if len(hidden) == 1:
        network = resize(network, hidden[0])
        for own, other in zip(network.arrays, bounded.arrays, strict=True):
            own[refitted] = other[refitted]
        return network, l1, l2, bool(converged[0])
    return bounded, l1, l2, bool(converged[0])
