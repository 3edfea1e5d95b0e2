"""The prior over graphs: a logistic model of which edges are there, learned from the graphs that are drawn."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesgem.dbn.constraints import Constraints

# The means and standard deviations of the normal priors on the model's coefficients.
_DENSITY_SD, _LAG_SD, _HUB_SD = 2.0, 1.0, 0.7
_SIBLING_MEAN, _SIBLING_SD = 1.5, 1.0
_USUAL_LAGS = 4
_ITERATIONS = 8


class EdgePrior(NamedTuple):
    """The log odds of each edge, shape (variables, edges), and what they gain if its cause acts at another lag too."""

    log_odds: np.ndarray
    sibling: float = _SIBLING_MEAN

    @classmethod
    def initial(cls, n_variables: int, n_edges: int) -> EdgePrior:
        """About one parent per lag, and four at most. One variable in five follows its own last value."""
        log_odds = np.full(
            (n_variables, n_edges), -np.log(max(n_variables, 4) * max(n_edges / n_variables / _USUAL_LAGS, 1))
        )
        np.fill_diagonal(log_odds[:, n_variables : 2 * n_variables], -np.log(4))
        return cls(log_odds)

    def with_statements(self, constraints: Constraints) -> tuple[np.ndarray, np.ndarray]:
        """The log odds of each edge, and what is added for the first edge of each pair (effect, cause)."""
        n_variables = len(self.log_odds)
        sibling = self.sibling * ~np.eye(n_variables, dtype=bool)
        alone = np.where(constraints.allowed, constraints.on_edges.applied_to(self.log_odds), -np.inf)
        log_odds = alone + np.tile(sibling, alone.shape[1] // n_variables)
        of_any = odds_of_any(log_odds.reshape(n_variables, -1, n_variables)) - sibling
        stated = np.subtract(constraints.on_pairs.applied_to(of_any), of_any, where=of_any > -np.inf, out=0 * sibling)
        return log_odds, stated - sibling

    def learned(self, chances: np.ndarray, present: np.ndarray, constraints: Constraints) -> EdgePrior:
        """Maximise the pseudo-likelihood of some graphs, with terms for the density, the lag, the cause and siblings.

        Parameters
        ----------
        chances : shape (2, variables, edges)
            How often each edge was free to be there, without and with a sibling.
        present : shape (2, variables, edges)
            How often it was.
        """
        n_variables, n_edges = self.log_odds.shape
        lag, cause = np.divmod(np.arange(n_edges), n_variables)
        is_other, has_sibling = cause != np.arange(n_variables)[:, None], np.arange(2)[:, None, None]
        # What a statement has put in or kept out says nothing of how common edges are.
        stated = [
            (belief.floor > -np.inf) | (belief.shift != 0) for belief in (constraints.on_edges, constraints.on_pairs)
        ]
        free = ~stated[0] & ~stated[1][:, cause]
        terms = [
            (0, is_other, _DENSITY_SD),
            (2 * lag + is_other, True, _LAG_SD),
            (cause, is_other, _HUB_SD),
            (0, is_other & (has_sibling == 1), _SIBLING_SD),
        ]
        start = self.initial(n_variables, n_edges).log_odds + _SIBLING_MEAN * is_other * has_sibling
        # Each term has one coefficient per group, so an edge's row of the design has one entry per term.
        firsts = np.cumsum([0, *(np.max(group) + 1 for group, _, _ in terms)])
        places = np.stack(
            [
                np.broadcast_to(group + first, start.shape).ravel()
                for (group, *_), first in zip(terms, firsts, strict=False)
            ]
        )
        values = np.stack([np.broadcast_to(sd * applies, start.shape).ravel() for _, applies, sd in terms])
        size, chances, present = firsts[-1], (free * chances).ravel(), (free * present).ravel()
        pairs, products, coefficients = places * size + places[:, None], values * values[:, None], np.zeros(size)
        for _ in range(_ITERATIONS):
            expected = expit(start.ravel() + (values * coefficients[places]).sum(axis=0))
            residual, weight = present - chances * expected, chances * expected * (1 - expected)
            information = np.bincount(pairs.ravel(), (products * weight).ravel(), size**2).reshape(size, size)
            covariance = np.linalg.inv(information + np.eye(size))
            step = covariance @ (np.bincount(places.ravel(), (values * residual).ravel(), size) - coefficients)
            coefficients += step / max(np.abs(step).max(), 1)
        # Each edge's prior leaves out what that edge contributed, or a chance finding would reinforce itself.
        variance = (covariance.take(pairs) * products).sum(axis=(0, 1))
        influence = (residual * variance / (1 - weight * variance)).reshape(start.shape).sum(axis=0)
        log_odds = (start + (values * coefficients[places]).sum(axis=0).reshape(start.shape))[0]
        return EdgePrior(log_odds - influence, _SIBLING_MEAN + _SIBLING_SD * float(coefficients[-1]))


def odds_of_any(log_odds: np.ndarray) -> np.ndarray:
    """The log odds of at least one among independent edges, whose lags are on the second axis."""
    total = np.logaddexp(0, log_odds).sum(axis=1)
    with np.errstate(divide="ignore"):
        return total + np.log(-np.expm1(-total))
