"""How well a table of counts and durations explains a label, given the statements about its rates.

A score maps `Cells` to one number per alternative. It sees no events, so it works under any summary.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from bayesgem.gem.model.beliefs import RateBeliefs
from bayesgem.gem.model.expected_factor import log_expected_factor
from bayesgem.gem.model.hinges import NO_INEQUALITIES
from bayesgem.gem.model.penalised_map import penalised_map
from bayesgem.gem.states.counting import Cells, StateTable
from bayesgem.gem.states.summaries import MAX_PARENTS, MAX_STATES
from bayesgem.gem.states.windows import Grid

Score = Callable[[Cells], np.ndarray]


def window_scores(table: StateTable, cause: str, grid: Grid, score: Score) -> np.ndarray:
    """Score a table with one more parent, for each of its windows."""
    if len(table.windows) >= MAX_PARENTS or 2 * table.cells.count.size > MAX_STATES:
        return np.full(len(grid), -np.inf)
    return np.concatenate([score(cells) for cells in table.scan(cause, grid.windows)])


@dataclass(frozen=True, eq=False)
class MarginalScore:
    """The log-likelihood with the rates integrated out.

    Statements on the rates multiply it by E_posterior[exp(-penalty)] / E_prior[exp(-penalty)], so that a statement
    which the data do not test costs nothing. Under a mixture prior, that factor uses each state's likeliest component.
    """

    beliefs: RateBeliefs

    def __call__(self, cells: Cells) -> np.ndarray:
        mixture = self.beliefs.mixture(cells.layout)
        score = mixture.log_marginal(cells.count, cells.duration)
        if not self.beliefs.statements:
            return score
        likeliest, group = np.unique(mixture.likeliest(cells.count, cells.duration), axis=0, return_inverse=True)
        for number, components in enumerate(likeliest):
            count, duration = mixture.component(components)
            inequalities = self.beliefs.on_table(cells.layout, count, duration)
            if len(inequalities) == 0:
                break
            rows = group == number
            counts = count + np.vstack([np.zeros_like(count), cells.count[rows]])
            durations = duration + np.vstack([np.zeros_like(count), cells.duration[rows]])
            factor = log_expected_factor(counts, durations, inequalities)
            score[rows] += factor[1:] - factor[0]
        return score


@dataclass(frozen=True, eq=False)
class PointScore:
    """The paper's scores: the penalised log-likelihood at estimated rates, less a cost per intensity.

    BIC and AIC use the maximum-likelihood rates, at a cost of log T* and 1. BG and BGPi use the posterior mode, at no
    cost.
    """

    beliefs: RateBeliefs
    at_posterior_mode: bool
    cost_per_rate: float

    def __call__(self, cells: Cells) -> np.ndarray:
        count, duration, inequalities = cells.count, cells.duration, NO_INEQUALITIES
        if self.at_posterior_mode or self.beliefs.statements:
            prior = self.beliefs.mixture(cells.layout).component(np.zeros(count.shape[1], dtype=int))
            inequalities = self.beliefs.on_table(cells.layout, *prior)
            if self.at_posterior_mode:
                count, duration = np.maximum(count + prior[0] - 1, 0), duration + prior[1]
        if len(inequalities):
            rate = penalised_map(count, duration, inequalities).rate
            penalty = inequalities.penalty(rate)
        else:
            rate, penalty = count / np.maximum(duration, 1e-200), np.zeros(1)
        fit = (xlogy(cells.count, rate) - cells.duration * rate).sum(axis=1)
        return fit - penalty - self.cost_per_rate * cells.layout.n_possible
