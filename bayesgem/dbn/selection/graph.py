"""Choose the graph by evidence, in place of a threshold on the weights.

The penalised fit proposes an order and parents. The order is improved on linear regressions, which are cheap; then
each variable's network is refitted without the L1 penalty, and edges enter, leave or turn round by their evidence.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesgem.dbn.acyclic import ancestors, permitted_by
from bayesgem.dbn.selection import stepwise
from bayesgem.dbn.selection.directions import turn, turns_worth_trying, without_descendants, worth_turning
from bayesgem.dbn.selection.drifts import screen_drifts
from bayesgem.dbn.selection.edge_prior import Beliefs, initial_cost, learned_costs
from bayesgem.dbn.selection.flows import indirect_edges
from bayesgem.dbn.selection.ordering import Candidates, search_order
from bayesgem.dbn.selection.parents import Family, Sample, choose_parents, graph_of, unexplained_pair
from bayesgem.parallel import run_tasks

_SCREENING_COST = 1.5
_SWEEPS = 3


class Selection(NamedTuple):
    """Each variable's family, and the costs (variables, inputs) that its edges had to beat."""

    families: list[Family]
    costs: np.ndarray
    sample: Sample

    def support(self, wanted: np.ndarray) -> np.ndarray:
        """What each edge would gain if it came free. A ``wanted`` lag-0 edge may take the place of its reverse."""
        present = graph_of(self.families)[:, : len(self.families)]
        support = np.array([family.tests.evidence for family in self.families])
        support[:, : len(present)][ancestors(present).T] = -1e6
        for effect, cause in np.argwhere(wanted[:, : len(present)] & present.T):
            is_free = np.isfinite(self.costs[[effect, cause], [cause, effect]]).all()
            if is_free and (turned := turn(self.sample, self.families, self.costs, cause, effect)) is not None:
                support[effect, cause] = turned.gain + self.costs[effect, cause]
        return support


def select_graph(
    sample: Sample,
    beliefs: Beliefs,
    order: np.ndarray,
    proposed: np.ndarray,
    n_jobs: int | None,
    on_stage: Callable[[], object],
) -> Selection:
    """Select edges, starting from the penalised fit's ``order`` and ``proposed`` edges (variables, inputs)."""
    n_variables, n_inputs = proposed.shape
    costs = beliefs.applied_to(np.full(proposed.shape, initial_cost(n_variables)))
    # An expert who expects an edge may know of one that acts through the trend.
    screen = screen_drifts(sample, costs, n_jobs)
    screen.proxies[(beliefs.shift < 0) | (beliefs.ceiling < np.inf)] = False
    costs = screen.applied_to(costs)
    covariance, significant, _ = stepwise.Moments.of(sample.windows)
    clear = significant[:n_variables] & (costs < np.inf)
    candidates = [_linear_candidates(sample, j, costs[j], covariance, clear[j]) for j in range(n_variables)]
    order, regressions = search_order(candidates, order)
    on_stage()

    starts = [
        np.union1d(own.inputs[regression.chosen], np.flatnonzero(edges))
        for own, regression, edges in zip(candidates, regressions, proposed, strict=True)
    ]
    permitted = np.where(permitted_by(order, n_inputs), costs, np.inf)
    tasks = ((sample, effect, permitted[effect], starts[effect]) for effect in range(n_variables))
    families = list(run_tasks(choose_parents, tasks, n_jobs, is_large=sample.is_large))
    indirect = indirect_edges(sample, families, costs)
    on_stage()

    tried: set[tuple] = set()
    for _ in range(_SWEEPS):
        before = graph_of(families)
        # Hard statements say nothing of how common edges are, and a lag-0 edge counts where it closes no cycle.
        counted = np.isfinite(beliefs.shift) & ~indirect & ~screen.proxies
        counted[:, :n_variables] &= ~ancestors(before[:, :n_variables]).T
        learned = learned_costs(np.array([family.tests.by_scale for family in families]), counted)
        costs = beliefs.applied_to(np.where(indirect, np.inf, screen.applied_to(learned)))
        _update_parents(sample, families, costs)
        _turn_edges(sample, families, costs, tried)
        on_stage()
        if np.array_equal(before, graph_of(families)):
            break
    return Selection(families, costs, sample)


def _linear_candidates(
    sample: Sample, effect: int, costs: np.ndarray, covariance: np.ndarray, clear: np.ndarray
) -> Candidates:
    """The inputs that matter to a linear regression at the start, the end or anywhere else in the order."""
    n_variables, n_rows = len(sample.observed), int(sample.observed[effect].sum())
    present = np.arange(len(costs)) < n_variables
    lenient = np.where(np.isfinite(costs), _SCREENING_COST + np.log1p(len(costs) / n_rows), costs)
    first = stepwise.improve(
        stepwise.for_target(covariance, effect, clear & ~present), n_rows, np.where(present, np.inf, lenient)
    )
    last = stepwise.improve(stepwise.for_target(covariance, effect, clear | first.chosen), n_rows, lenient)
    related = present & (first.gains(n_rows) > lenient + _SCREENING_COST)
    inputs = np.flatnonzero(first.chosen | last.chosen | related)
    # With its weight integrated out, a linear edge of a middling size pays this much for it.
    occam = np.log1p(0.015 * n_rows) / 2
    columns = sample.windows[np.append(inputs, effect)][:, sample.observed[effect]]
    return Candidates(inputs, columns, costs[inputs] + occam, last.chosen[inputs])


def _update_parents(sample: Sample, families: list[Family], costs: np.ndarray) -> None:
    """Choose again, in place, for the variables whose tests call for a change under the present costs and graph."""
    for effect, family in enumerate(families):
        graph = graph_of(families)
        own = without_descendants(costs, graph[:, : len(families)], effect)
        # A U-shaped effect at lag 0 had no say in the order, which may then have kept it from being seen.
        has_unseen = not family.searched[own < np.inf].all()
        is_outdated = not np.array_equal(family.tests.evidence > own, graph[effect])
        if is_outdated or (has_unseen and len(unexplained_pair(sample, effect, family, own))):
            families[effect] = choose_parents(sample, effect, own, family)


def _turn_edges(sample: Sample, families: list[Family], costs: np.ndarray, tried: set[tuple]) -> None:
    """Reverse lag-0 edges, in place, wherever the two variables together then score higher."""
    for effect, cause in turns_worth_trying(sample, families, costs)[0]:
        state = (effect, cause, *(tuple(families[end].shape.parents) for end in (effect, cause)))
        if state in tried or not worth_turning(families, costs, effect, cause):
            continue
        tried.add(state)
        turned = turn(sample, families, costs, effect, cause)
        if turned is not None and turned.gain > 0:
            families[effect], families[cause] = turned.former_effect, turned.former_cause
