"""Orders of the variables, which keep the lag-0 graph acyclic. Matrices have the axes (effect, cause)."""

import numpy as np


def ancestors(graph: np.ndarray) -> np.ndarray:
    """Whether a directed path leads from each cause to each effect, shape (..., variables, variables)."""
    reach = graph.astype(bool)
    for _ in range(graph.shape[-1].bit_length()):
        steps = reach.astype(np.float32)
        reach = reach | (steps @ steps > 0)
    return reach


def is_acyclic(graph: np.ndarray) -> np.ndarray:
    return np.trace(ancestors(graph), axis1=-2, axis2=-1) == 0


def greedy_order(strengths: np.ndarray, required: np.ndarray) -> np.ndarray:
    """Accept edges, the required ones and then from the strongest down, unless they close a cycle.

    Returns the variables in an order in which every accepted cause comes before its effect.
    """
    reach = np.eye(len(strengths), dtype=bool)
    priority = np.where(required, np.inf, strengths)
    effects, causes = np.nonzero(priority > 0)
    ranking = np.argsort(-priority[effects, causes], kind="stable")
    for effect, cause in zip(effects[ranking].tolist(), causes[ranking].tolist(), strict=True):
        if not (reach[cause, effect] or reach[effect, cause]):
            reach[reach[:, effect]] |= reach[cause]
    return np.argsort(reach.sum(axis=1), kind="stable")


def permitted_by(order: np.ndarray, n_inputs: int) -> np.ndarray:
    """The inputs that each variable may use: all lagged ones, and the present of those before it in the order."""
    place = np.argsort(order)
    permitted = np.ones((len(order), n_inputs), dtype=bool)
    permitted[:, : len(order)] = place[None, :] < place[:, None]
    return permitted
