"""Which way a lag-0 edge points, and whether the data decide it."""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn.acyclic import ancestors
from bayesgem.dbn.selection.parents import Family, Sample, assess_parents, choose_parents, graph_of

DECISIVE = 3.0  # in log-likelihood: odds of twenty to one
# Rows times squared weights of all the networks that one pass over the edges may refit: some seconds.
_WORK = 1e9

Edges = list[tuple[int, int]]


class Turn(NamedTuple):
    """Two variables' families with the edge between them reversed, and the change in their score."""

    gain: float
    former_effect: Family
    former_cause: Family


def without_descendants(costs: np.ndarray, present: np.ndarray, effect: int) -> np.ndarray:
    """One variable's costs, with its descendants in the lag-0 graph ``present`` ruled out."""
    own = costs[effect].copy()
    own[np.flatnonzero(ancestors(present)[:, effect])] = np.inf
    return own


def worth_turning(families: list[Family], costs: np.ndarray, effect: int, cause: int) -> bool:
    """Whether an edge is there, may turn, and could plausibly do better the other way round."""
    if cause not in families[effect].shape.parents or np.isinf(costs[[effect, cause], [cause, effect]]).any():
        return False
    # A product ties its two factors and its result alike, and no test of a single edge shows which is which.
    in_product = len(families[effect].paired) > 1 and cause in families[effect].paired
    return in_product or families[cause].tests.evidence[effect] > 0.4 * families[effect].tests.evidence[cause] - 4


def turns_worth_trying(sample: Sample, families: list[Family], costs: np.ndarray) -> tuple[Edges, Edges]:
    """The lag-0 edges (effect, cause) that are `worth_turning`: the likeliest, and those beyond the budget of work."""
    present = np.argwhere(graph_of(families)[:, : len(families)]).tolist()
    edges = [(effect, cause) for effect, cause in present if worth_turning(families, costs, effect, cause)]
    edges.sort(key=lambda edge: families[edge[0]].tests.evidence[edge[1]] - families[edge[1]].tests.evidence[edge[0]])
    work = np.cumsum([len(sample.rows) * sum(families[end].shape.kernel.size ** 2 for end in edge) for edge in edges])
    within = int(np.searchsorted(work, _WORK))
    return edges[:within], edges[within:]


def turn(sample: Sample, families: list[Family], costs: np.ndarray, effect: int, cause: int) -> Turn | None:
    """Reverse an edge and choose both variables' other parents again; None if that would close a cycle."""
    present = graph_of(families)[:, : len(families)]
    present[effect, cause] = False
    if ancestors(present)[effect, cause]:
        return None
    own = without_descendants(costs, present, cause)
    own[effect] = -np.inf
    former_cause = choose_parents(sample, cause, own, families[cause])
    present[cause] = np.isin(np.arange(len(families)), former_cause.shape.parents)
    former_effect = choose_parents(sample, effect, without_descendants(costs, present, effect), families[effect])
    gain = former_cause.score(costs[cause]) - families[cause].score(costs[cause])
    gain += former_effect.score(costs[effect]) - families[effect].score(costs[effect])
    return Turn(gain, former_effect, former_cause)


def undecided_edges(sample: Sample, families: list[Family], costs: np.ndarray) -> np.ndarray:
    """The lag-0 edges, shape (effect, cause), whose direction neither the data nor a hard statement decide.

    A direction is decided by the graph's structure (a collider, or what follows from directions that are decided),
    provided that the reversed edge does clearly worse; or by the shape of the effect and of the noise.
    """
    graph, n_variables = graph_of(families), len(families)
    present = graph[:, :n_variables]
    stated = present & ((costs[:, :n_variables] == -np.inf) | (np.inf == costs[:, :n_variables].T))
    close_call = np.zeros_like(present)
    tried, untried = turns_worth_trying(sample, families, costs)
    for effect, cause in tried:
        turned = turn(sample, families, costs, effect, cause)
        close_call[effect, cause] = turned is not None and turned.gain > -DECISIVE
    for edge in untried:
        close_call[edge] = True
    decided = _implied(graph, stated, present & ~close_call)
    for effect, cause in np.argwhere(present & ~decided & ~close_call):
        decided[effect, cause] = _asymmetry(sample, graph, effect, cause) > DECISIVE
    return present & ~_implied(graph, decided, present & ~close_call)


def _implied(graph: np.ndarray, decided: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Add the eligible edges whose reversal would change the graph's independences, given the decided ones."""
    n_variables = len(graph)
    present, decided = graph[:, :n_variables], decided.copy()
    linked = present | present.T | np.eye(n_variables, dtype=bool)
    while True:
        before, paths = decided.sum(), ancestors(decided)
        for effect, cause in np.argwhere(eligible & ~decided):
            decided[effect, cause] = (
                (graph[effect, n_variables:] != graph[cause, n_variables:]).any()
                or (present[effect] & ~linked[cause]).any()
                or (decided[cause] & ~linked[effect]).any()
                or paths[effect, cause]
            )
        if decided.sum() == before:
            return decided


def _asymmetry(sample: Sample, graph: np.ndarray, effect: int, cause: int) -> float:
    """How much better an edge fits than its reverse when both ends have the same other parents."""
    shared = np.setdiff1d(np.flatnonzero(graph[effect] | graph[cause]), [effect, cause])

    def score(first: int, second: int) -> float:
        with_edge = assess_parents(sample, second, np.union1d(shared, [first]))
        return assess_parents(sample, first, shared).log_evidence + with_edge.log_evidence

    return score(cause, effect) - score(effect, cause)
