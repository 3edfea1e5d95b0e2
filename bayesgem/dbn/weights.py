"""The whole network on a chosen graph, fitted to all rows with the graph and the hard statements as bounds."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from bayesgem.dbn.constraints import Constraints
from bayesgem.dbn.design import Design, row_weights
from bayesgem.dbn.network import Network, prior_precision, resize
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.graphs import as_graph
from bayesgem.dbn.settings import Settings
from bayesgem.dbn.solvers.lagrangian import starting_network
from bayesgem.dbn.solvers.objective import Blocks, Layout, Objective, into_blocks, to_network, unsplit_vector
from bayesgem.dbn.solvers.solve import Effort, solve

_TOLERANCE = 0.1  # in each column's log posterior, up to 10,000 rows
_RESAMPLE_TOLERANCE = 0.5  # what each single weight loses by being resampled
MAX_EVALUATIONS = 5000


class Weights(NamedTuple):
    network: Network
    noise: np.ndarray
    objective: float
    converged: bool


class WeightFitter:
    """Finds the posterior mode of all weights at once, starting from the families' own."""

    def __init__(self, design: Design, features: np.ndarray, settings: Settings, width: int) -> None:
        self.design, self.settings = design, settings
        names, self.likelihood = np.unique(design.encoding.likelihoods, return_inverse=True)
        hidden = settings.hidden if len(settings.hidden) > 1 else (width,)
        self.layout = Layout(design.n_columns, len(design.windows), hidden, features.shape[1], tuple(names.tolist()))
        self.data = jax.device_put(
            [into_blocks(array, self.layout) for array in (design.windows, design.targets, features)]
        )
        self.rounding, self.slope_sd = design.rounding(), design.slope_sd()

    def fit(
        self, families: Sequence[Family], graph: np.ndarray, constraints: Constraints, counts: np.ndarray | None = None
    ) -> Weights:
        design, layout, n_rows = self.design, self.layout, len(self.design.rows)
        start, noise = self._joined(families), np.concatenate([family.noise for family in families])
        if len(layout.hidden) > 1:
            deep = starting_network(design.windows, design.by_input(graph), layout.hidden, self.settings.seed)
            start = deep._replace(baseline=start.baseline)
        precision = prior_precision(start, self.slope_sd)
        l2 = jax.tree.map(lambda value: value / n_rows, precision)
        if self.settings.l2 is not None:
            l2 = l2._replace(kernel=l2.kernel * 0 + self.settings.l2)
        weights = row_weights(design.observed, None if counts is None else counts[None])
        blocks = Blocks._make([*self.data, into_blocks(weights, layout).swapaxes(0, 1)])
        terms = np.float32(0), l2, start.tail, self.likelihood, noise, self.rounding
        objective = Objective(blocks, *terms)

        # What has no prior is fixed, and so are the units that a narrower family lacks.
        lowest, highest = (
            jax.tree.map(lambda value, free: np.where(free > 0, sign * np.inf, value), start.parameters, precision)  # noqa: B023
            for sign in (-1, 1)
        )
        low, high = self._kernel_bounds(start, graph, constraints)
        vector, lower, upper = map(unsplit_vector, (start, lowest._replace(kernel=low), highest._replace(kernel=high)))
        effort = Effort((_TOLERANCE if counts is None else _RESAMPLE_TOLERANCE) / min(n_rows, 10_000), MAX_EVALUATIONS)
        solution = solve(objective, vector[None], [(lower, upper)], layout, self.settings.solver, effort)
        network = to_network(solution.vector[0], layout, start.tail)
        return Weights(network, noise, float(solution.value[0]), bool(solution.converged[0]))

    def _joined(self, families: Sequence[Family]) -> Network:
        networks, edges = [], self.design.edge_of_input
        for family in families:
            kernel = np.zeros((*family.network.kernel.shape[:2], len(edges)))
            kernel[..., as_graph([family.parents], edges[-1] + 1)[0, edges]] = family.network.kernel
            networks.append(resize(family.network._replace(kernel=kernel), self.layout.hidden[0]))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *networks)

    def _kernel_bounds(
        self, start: Network, graph: np.ndarray, constraints: Constraints
    ) -> tuple[np.ndarray, np.ndarray]:
        """Zero outside the graph. An edge with a stated strength keeps its direction among the units, within a box."""
        design, in_use = self.design, start.weights[0].any(axis=1)[..., None]
        is_free = design.by_input(graph)[:, None] & in_use
        direction = np.where(is_free, start.kernel + 1e-6, 0)
        direction /= design.by_input(np.sqrt(design.by_edge(np.square(direction).sum(axis=1))) + 1e-30)[:, None]
        least, most = (
            design.by_input(bound)[:, None] for bound in (constraints.least * (1 + 1e-5), constraints.most * (1 - 1e-5))
        )
        near, far = least * direction, np.maximum(least, np.minimum(most, 1e30)) * direction
        is_bounded, unbounded = (least > 0) | (most < np.inf), np.where(is_free, np.inf, 0)
        return np.where(is_bounded, np.minimum(near, far), -unbounded), np.where(
            is_bounded, np.maximum(near, far), unbounded
        )
