"""The prior odds of an edge, learned from the evidence for all edges and moved by an expert's statements.

A *cost* is the log Bayes factor that an edge needs to enter the graph.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

# However dense the graph, the data must favour an edge two to one. Where most edges are clear, as the expected F1
# shows, a faint one is more often misfit, and needs six to one.
_EXPECTED_F1, _LOWEST_COST = (0.7, 0.9), (0.7, 1.8)
_LOWEST_CHANCE = 0.2
_CLEAR_STRUCTURE = 3.0
_CAUTION = 0.5
# The prior, as counts of absent edges and of each size. Faint edges are hard to tell from none, so few are assumed.
_LEAST_ABSENT = 20
_SIZE_COUNTS = np.array([0.01, 0.05, 0.2, 0.2])


class Beliefs(NamedTuple):
    """What the statements say of each edge, shape (variables, inputs).

    Attributes
    ----------
    ceiling
        The most that the edge may cost, before the shift.
    shift
        Added to the cost: infinity for a forbidden edge, minus infinity for a required one.
    """

    ceiling: np.ndarray
    shift: np.ndarray

    def applied_to(self, costs: np.ndarray) -> np.ndarray:
        hard = np.isinf(self.shift)
        return np.where(hard, self.shift, np.minimum(costs, self.ceiling) + np.where(hard, 0, self.shift))


def initial_cost(n_variables: int) -> float:
    """The cost if each variable has about one parent per lag."""
    return float(np.log(max(n_variables, 4)))


def learned_costs(by_scale: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Estimate how common edges are, per lag and size, and turn that into costs of shape (variables, inputs).

    Parameters
    ----------
    by_scale : shape (variables, inputs, scales)
        Log Bayes factors for each size of effect.
    counted : bool, shape (variables, inputs)
        The edges that were free to enter or leave.
    """
    n_variables, n_inputs, n_scales = by_scale.shape
    lag, cause = np.divmod(np.arange(n_inputs), n_variables)
    self_loop = cause == np.arange(n_variables)[:, None]
    between = counted & ~self_loop

    # The shares of absent edges and of each size, by expectation-maximisation.
    factors = np.column_stack([np.zeros(between.sum()), by_scale[between]])
    prior = np.append(max(n_variables, _LEAST_ABSENT), _SIZE_COUNTS)
    shares = prior / prior.sum()
    for _ in range(100):
        shares = softmax(factors + np.log(shares), axis=1).sum(axis=0) + prior
        shares /= shares.sum()
    density = 1 - shares[0]
    evidence = np.logaddexp.reduce(by_scale + np.log(shares[1:] / density), axis=2)
    kinds = 2 * lag + self_loop
    log_odds = logit(_densities(evidence[counted], kinds[counted], density, kinds.max() + 1))[kinds]

    # The expected F1 is highest with the edges whose chance exceeds half of it. That is lenient for weak data, so it
    # applies only once the edges together show that there is something to find.
    chances = np.sort(expit(evidence + log_odds)[counted])[::-1]
    best_f1 = np.max(2 * np.cumsum(chances) / (np.arange(1, len(chances) + 1) + chances.sum()), initial=0)
    structure = np.logaddexp.reduce(factors + np.log(shares), axis=1).sum()
    cut = logit(max(best_f1 / 2, _LOWEST_CHANCE)) if structure > _CLEAR_STRUCTURE else _CAUTION
    # Costs are compared with the evidence under equal shares of the sizes.
    equal_shares = np.logaddexp.reduce(by_scale, axis=2) - np.log(n_scales)
    return np.maximum(cut - log_odds + equal_shares - evidence, np.interp(best_f1, _EXPECTED_F1, _LOWEST_COST))


def _densities(evidence: np.ndarray, kinds: np.ndarray, overall: float, n_kinds: int) -> np.ndarray:
    """The share of edges present among each kind, drawn towards the overall share by a prior worth two edges."""
    densities, totals = np.full(n_kinds, overall), np.bincount(kinds, minlength=n_kinds)
    for _ in range(30):
        expected = np.bincount(kinds, expit(evidence + logit(densities)[kinds]), n_kinds)
        densities = (expected + 2) / (totals + 2 / overall)
    return np.minimum(densities, 0.5)
