"""All that is believed about one label's rates before the data: their prior, and the statements on them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesgem.gem.model.hinges import NO_INEQUALITIES, Inequalities
from bayesgem.gem.model.inequalities import RateStatement, build_inequalities
from bayesgem.gem.model.priors import Mixture, RatePrior
from bayesgem.gem.model.structure import Term
from bayesgem.gem.states.counting import Cells, States
from bayesgem.knowledge import Inequality, MoreLikely

Gammas = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class RateBeliefs:
    """`pooled` says whether the incompatibility is the paper's printed one."""

    prior: RatePrior
    statements: Sequence[RateStatement]
    pooled: bool

    def mixture(self, layout: States) -> Mixture:
        return self.prior.mixture(lambda: layout.states, layout.n_possible)

    def gammas(self, cells: Cells) -> Gammas:
        """One Gamma prior per state: of a mixture, the component that suits the state's data best."""
        mixture = self.mixture(cells.layout)
        return mixture.component(mixture.likeliest(cells.count[0], cells.duration[0]))

    def on_table(self, layout: States, prior_count: np.ndarray, prior_duration: np.ndarray) -> Inequalities:
        if not self.statements:
            return NO_INEQUALITIES
        return build_inequalities(
            self.statements, layout.states, layout.contrasts, prior_count, prior_duration, pooled=self.pooled
        )

    def on_curves(self, terms: Sequence[Term], prior_count: np.ndarray, prior_duration: np.ndarray) -> Inequalities:
        """A direction puts each trigger of its cause on one side of 0, and each factor on one side of 1."""
        rows, sources = [], []
        for source, s in enumerate(self.statements):
            for column, term in enumerate(terms, 1):
                if not isinstance(s, Inequality) and term.cause == s.cause:
                    # A weight is a duration, so a factor counts as the rate that it would make of the overall one.
                    unit, bound = (1.0, 0.0) if term.kind == "trigger" else (self.prior.overall_rate, 1.0)
                    slope = unit if isinstance(s, MoreLikely) else -unit
                    strength = {"confidence": s.confidence} if s.weight is None else {"weight": s.weight}
                    rows.append(
                        Inequality(effect=s.effect, coefficients={column: slope}, constant=-slope * bound, **strength)
                    )
                    sources.append(source)
        columns: list[Hashable] = list(range(len(terms) + 1))
        built = build_inequalities(rows, columns, {}, prior_count, prior_duration, pooled=self.pooled)
        return replace(built, source=np.array(sources, np.int64)[built.source])
