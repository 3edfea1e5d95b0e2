"""How well a table of counts and durations explains a label, given the statements about its rates.

A score maps `Cells` to one number per alternative. It sees no events, so it works under any summary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from bayesgem.gem.rates.expected_factor import log_expected_factor
from bayesgem.gem.rates.inequalities import RateStatement, build_inequalities
from bayesgem.gem.rates.label_model import NO_INEQUALITIES, Inequalities
from bayesgem.gem.rates.penalised_map import penalised_map
from bayesgem.gem.rates.priors import Mixture, RatePrior
from bayesgem.gem.states.counting import Cells, States

Score = Callable[[Cells], np.ndarray]
Gammas = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class RateKnowledge:
    """All that is believed about one label's rates before the data: their prior, and the statements on them."""

    prior: RatePrior
    statements: Sequence[RateStatement]
    pooled: bool

    def mixture(self, layout: States) -> Mixture:
        return self.prior.mixture(lambda: layout.states, layout.n_possible)

    def gammas(self, cells: Cells) -> Gammas:
        """One Gamma prior per state: of a mixture, the component that suits the state's data best."""
        mixture = self.mixture(cells.layout)
        return mixture.component(mixture.likeliest(cells.count[0], cells.duration[0]))

    def inequalities(self, layout: States, prior_count: np.ndarray, prior_duration: np.ndarray) -> Inequalities:
        if not self.statements:
            return NO_INEQUALITIES
        return build_inequalities(
            self.statements, layout.states, layout.contrasts, prior_count, prior_duration, pooled=self.pooled
        )


@dataclass(frozen=True, eq=False)
class MarginalScore:
    """The log-likelihood with the rates integrated out.

    Statements on the rates multiply it by E_posterior[exp(-penalty)] / E_prior[exp(-penalty)], so that a statement
    which the data do not test costs nothing. Under a mixture prior, that factor uses each state's likeliest component.
    A `dispersion` above 1 discounts data that the model fits badly.
    """

    knowledge: RateKnowledge
    dispersion: float = 1.0

    def __call__(self, cells: Cells) -> np.ndarray:
        cells, mixture = cells.discounted(self.dispersion), self.knowledge.mixture(cells.layout)
        score = mixture.log_marginal(cells.count, cells.duration)
        if not self.knowledge.statements:
            return score
        likeliest, group = np.unique(mixture.likeliest(cells.count, cells.duration), axis=0, return_inverse=True)
        for number, components in enumerate(likeliest):
            count, duration = mixture.component(components)
            inequalities = self.knowledge.inequalities(cells.layout, count, duration)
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

    knowledge: RateKnowledge
    at_posterior_mode: bool
    cost_per_rate: float

    def __call__(self, cells: Cells) -> np.ndarray:
        count, duration, inequalities = cells.count, cells.duration, NO_INEQUALITIES
        if self.at_posterior_mode or self.knowledge.statements:
            prior = self.knowledge.mixture(cells.layout).component(np.zeros(count.shape[1], dtype=int))
            inequalities = self.knowledge.inequalities(cells.layout, *prior)
            if self.at_posterior_mode:
                count, duration = np.maximum(count + prior[0] - 1, 0), duration + prior[1]
        if len(inequalities):
            rate = penalised_map(count, duration, inequalities).rate
            penalty = inequalities.penalty(rate)
        else:
            rate, penalty = count / np.maximum(duration, 1e-200), np.zeros(1)
        fit = (xlogy(cells.count, rate) - cells.duration * rate).sum(axis=1)
        return fit - penalty - self.cost_per_rate * cells.layout.n_possible
