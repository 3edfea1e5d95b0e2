"""Indirect effects in nonlinear systems that run in continuous time with little noise.

Between two samples of such a system an effect travels on through its effect's effects. Every variable within a few
links then predicts every other, and tests of significance accept them all. These second-hand effects have a known
size, though: they are bounded by the product of the links that they pass through.
"""

import numpy as np

from bayesgem.dbn.acyclic import ancestors
from bayesgem.dbn.selection import child
from bayesgem.dbn.selection.parents import Family, Sample, choose_parents, graph_of

# A variable flows if the network on the last step leaves less than this share of what a linear model leaves.
_UNEXPLAINED = 0.6
_UNEXPLAINED_NEARBY = 0.8
_PASSED_ON = 1.0
_STRONGER = 1.2


def indirect_edges(sample: Sample, families: list[Family], costs: np.ndarray) -> np.ndarray:
    """The edges, shape (variables, inputs), that a faster path between flowing variables accounts for."""
    n_variables, n_inputs = costs.shape
    links = np.zeros((n_variables, n_variables))
    flowing = np.zeros(n_variables, dtype=bool)
    neighbours = graph_of(families).reshape(n_variables, -1, n_variables).max(axis=1)
    neighbours |= neighbours.T
    # One clear case is enough to look at its neighbours, for which a curved dependence on their own past will do.
    waiting = [(effect, _UNEXPLAINED) for effect in range(n_variables) if _may_flow(sample, effect, families[effect])]
    seen = set(waiting)
    while waiting and n_inputs > n_variables:
        effect, unexplained = waiting.pop()
        if flowing[effect] or (found := _links(sample, effect, families[effect], costs[effect], unexplained)) is None:
            continue
        links[effect], flowing[effect] = found, True
        new = {(other, _UNEXPLAINED_NEARBY) for other in np.flatnonzero(neighbours[effect]).tolist()}
        waiting += sorted(new - seen)
        seen |= new
    links[:, ~flowing] = 0

    # A path counts only if both its links are clearly stronger than the edge that it is to explain.
    passed_on = np.zeros_like(links)
    for effect, into in enumerate(links):
        passed_on[effect] = into @ (links * (np.minimum(links, into[:, None]) > _STRONGER * into))
    connected = ancestors(links > 0) & ~np.eye(n_variables, dtype=bool)
    indirect = np.tile(connected & (links <= _PASSED_ON * passed_on), n_inputs // n_variables)
    # What looks instantaneous in a flow happened between the samples, and the lag-1 edge stands for it.
    indirect[:, :n_variables] = connected | connected.T
    return indirect


def _may_flow(sample: Sample, effect: int, family: Family) -> bool:
    parents = family.shape.parents
    if family.shape.n_curved < 2 or len(sample.observed) + effect not in parents:
        return False
    windows = sample.rows_of(effect)
    return family.variance < _UNEXPLAINED * child.fit(windows, windows[effect], child.linear(parents)).variance


def _links(sample: Sample, effect: int, family: Family, costs: np.ndarray, unexplained: float) -> np.ndarray | None:
    """A variable's sensitivity to the others' last values, or None if it does not flow."""
    n_variables, windows = len(sample.observed), sample.rows_of(effect)
    start = np.union1d(family.shape.parents % n_variables, effect) + n_variables
    last_step = np.arange(len(costs)) // n_variables == 1
    shape = choose_parents(sample, effect, np.where(last_step, costs, np.inf), start).shape
    curved = child.fit(windows, windows[effect], shape, max_steps=0)
    straight = child.fit(windows, windows[effect], child.linear(shape.parents))
    if n_variables + effect not in shape.parents or curved.variance > unexplained * straight.variance:
        return None
    links = np.zeros(n_variables)
    links[shape.parents - n_variables] = child.sensitivities(curved)
    links[effect] = 0
    return links
