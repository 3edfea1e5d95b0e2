"""Prepare what all resamples of a fit share."""

from dataclasses import replace

import numpy as np

from bayesgem.dbn.bootstrap.resampling import Scheme, Template
from bayesgem.dbn.constraints import constraints_of
from bayesgem.dbn.design import Design
from bayesgem.dbn.fit import DBNFit
from bayesgem.dbn.network import Network, resize, units_in_use
from bayesgem.dbn.outcome import Outcome
from bayesgem.dbn.penalised.lagrangian import Limits
from bayesgem.dbn.selection import child, stepwise
from bayesgem.dbn.selection.directions import undecided_edges
from bayesgem.dbn.selection.ordering import Candidates
from bayesgem.dbn.selection.parents import Family, Sample
from bayesgem.dbn.structure import Task, kernel_limits, unordered_network
from bayesgem.dbn.verdicts import reassess

_WIDTHS = (1, 2, 4, 6)  # few, so that compiled code is reused
_NEAR_MISSES = 8
_LEAST_DISCOUNT = 1e-4


def prepare(fit: DBNFit, design: Design, scheme: Scheme) -> tuple[Template, np.ndarray]:
    """Return the template, and the fit's lag-0 edges (effect, cause) whose direction the full data leave open."""
    outcome, settings = fit._outcome, fit.settings
    placed = [
        statement if lag < 0 else replace(statement, lag=int(lag))
        for statement, lag in zip(fit.knowledge, outcome.lags, strict=True)
    ]
    constraints, task = constraints_of(placed, design), Task(design, settings)
    sample, families, costs = reassess(design, settings, outcome)
    undecided = undecided_edges(sample, families, constraints.beliefs.applied_to(costs))

    choice: np.ndarray | list[tuple[Candidates, np.ndarray]]
    if settings.threshold is None:
        limits, start = kernel_limits(constraints, settings.hidden, default=0), _narrowed(outcome.network, 1)
        choice = [
            (_linearised(sample, effect, family, outcome), sample.rows[sample.observed[effect]])
            for effect, family in enumerate(families)
        ]
    else:
        limits, choice = kernel_limits(constraints, settings.hidden), task.by_input(settings.threshold)
        start = _common_start(task, outcome, limits)
    solver = "lbfgsb" if settings.solver == "lbfgsb" else "device"
    shared = (design.windows.astype(np.float32), design.observed, scheme, start, outcome.order, outcome.l1, outcome.l2)
    return Template(*shared, limits, constraints.required, solver, choice), undecided


def _common_start(task: Task, outcome: Outcome, limits: Limits) -> Network:
    """The fit to the full data with lag-0 edges free to point both ways, so that a resample inherits no order."""
    network = unordered_network(task, outcome.l1, outcome.l2, limits, outcome.network.kernel.shape[1])
    network = _narrowed(network, units_in_use(outcome.network))
    if len(network.weights) == 1:
        # A unit without weights has no gradient. Each variable gets one back, in case a resample has an edge for it.
        idle = ~network.kernel.any(axis=(1, 2))
        network.weights[0][idle, 0, 0], network.biases[0][idle, 0] = 1.0, 0.0
    return network


def _narrowed(network: Network, least_width: int) -> Network:
    """Drop the first-layer units that no variable uses. The L1 penalty leaves few, and resamples gain by it."""
    needed = max(least_width, units_in_use(network))
    return resize(network, min([network.kernel.shape[1], *(width for width in _WIDTHS if width >= needed)]))


def _linearised(sample: Sample, effect: int, family: Family, outcome: Outcome) -> Candidates:
    """A variable's edges and near misses as one feature each: what the edge adds to its network.

    Stepwise regression on these repeats the selection by evidence at a small part of its cost. The costs are set
    so that, on the full data, each edge wins or loses by the same margin as it did there.
    """
    n_variables, windows = len(outcome.order), sample.rows_of(effect)
    is_parent, costs = outcome.graph[effect], outcome.costs[effect]
    evidence = np.where(np.isnan(outcome.evidence[effect]), family.tests.evidence, outcome.evidence[effect])
    margins = np.where(is_parent | (costs == np.inf), -np.inf, evidence - np.maximum(costs, 0))
    near = np.zeros_like(is_parent)
    for part in (np.arange(n_variables), np.arange(n_variables, len(costs))):
        near[part[np.argsort(-margins[part], kind="stable")[:_NEAR_MISSES]]] = True
    near[:n_variables] |= outcome.graph[:, effect]
    inputs = np.flatnonzero(is_parent | (near & (costs < np.inf)))

    fitted = child.fit(windows, windows[effect], family.shape, max_steps=0)
    features = windows[inputs] * (family.tests.weights[inputs] @ fitted.slopes)
    for parent in family.shape.parents:
        features[np.searchsorted(inputs, parent)] = child.contribution(windows, family.shape, parent)
    columns = np.vstack([features, fitted.residuals + features[is_parent[inputs]].sum(axis=0)])
    columns[:-1] /= columns[:-1].std(axis=1, keepdims=True) + 1e-300
    regression = stepwise.on_features(np.cov(columns, bias=True).reshape(len(columns), -1), is_parent[inputs])
    gains, discount = np.abs(regression.gains(windows.shape[1])), family.tests.discount[inputs]
    margins = np.where(np.isfinite(costs[inputs]), evidence[inputs] - costs[inputs], 0)
    # Where a few rows carry a gain, it swings between resamples by as much as the selection discounted it.
    needed = np.maximum(
        gains - margins / np.maximum(discount, _LEAST_DISCOUNT), np.minimum(gains - margins, gains / 20)
    )
    offsets = needed - np.where(np.isfinite(costs[inputs]), costs[inputs], 0)
    # Far from the margin the two measures drift apart, and that must not tilt the choice of a direction.
    offsets = np.where(
        evidence[inputs] < np.maximum(costs[inputs], 0) + 10,
        offsets,
        np.minimum(family.tests.occam[inputs], np.where(is_parent[inputs], offsets, np.inf)),
    )
    return Candidates(inputs, columns.astype(np.float32), costs[inputs] + offsets, is_parent[inputs])
