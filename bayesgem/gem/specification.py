"""What the user asked of a fit, checked and in the log's time unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bayesgem.gem.model.beliefs import RateBeliefs
from bayesgem.gem.model.inequalities import RateStatement
from bayesgem.gem.model.priors import Prior, RatePrior
from bayesgem.gem.states.summaries import Parents, Summary
from bayesgem.gem.states.timeline import Timeline
from bayesgem.knowledge import Forbid, Inequality, Require, Statement


@dataclass(frozen=True, eq=False)
class Specification:
    """The options of `fit_gem` that shape the model.

    Attributes
    ----------
    statements : mapping
        By effect.
    parents
        The whole graph, if it is given with its windows.
    causes
        The whole graph, if it is given without them.
    windows, max_window
        The user's candidate windows, or the limit of the grids.
    pooled : bool
        Whether the incompatibility is the paper's printed one.
    form : {"auto", "table", "curves"}
    """

    statements: Mapping[str, Sequence[Statement]]
    summary: Summary | None
    prior: Prior | None
    kappa: float | None
    parents: Mapping[str, Parents] | None
    causes: Mapping[str, Sequence[str]] | None
    windows: Sequence[float] | None
    max_window: float | None
    pooled: bool
    form: str

    @property
    def all_statements(self) -> list[Statement]:
        return [statement for statements in self.statements.values() for statement in statements]

    @property
    def graph_is_given(self) -> bool:
        return self.parents is not None or self.causes is not None

    @property
    def has_separation_claims(self) -> bool:
        """Whether a label's best parents can depend on those of the others."""
        return any(getattr(statement, "given", None) is not None for statement in self.all_statements)

    def form_of(self, effect: str) -> str:
        return "table" if any(isinstance(s, Inequality) for s in self.statements[effect]) else self.form

    def required(self, effect: str) -> list[str]:
        if self.causes is not None:
            return sorted(self.causes[effect])
        return sorted({s.cause for s in self.statements[effect] if isinstance(s, Require)})

    def candidates(self, effect: str) -> list[str]:
        """The labels among which a search may choose the parents."""
        if self.graph_is_given:
            return [] if self.causes is None else self.required(effect)
        forbidden = {s.cause for s in self.statements[effect] if isinstance(s, Forbid)}
        return [label for label in self.statements if label not in forbidden]

    def mentioned(self, effect: str) -> set[str]:
        """The causes on which the expert has an opinion."""
        return {getattr(s, "cause", "") for s in self.statements[effect]}

    def beliefs(self, timeline: Timeline, effect: str) -> RateBeliefs:
        # A label without any events gets half of one.
        overall_rate = max(len(timeline.outcomes_of(effect)), 0.5) / timeline.exposure
        statements = [s for s in self.statements[effect] if isinstance(s, RateStatement)]
        return RateBeliefs(RatePrior(self.prior, effect, overall_rate, timeline.log), statements, self.pooled)


def by_effect(statements: Sequence[Statement], labels: Sequence[str]) -> dict[str, list[Statement]]:
    grouped: dict[str, list[Statement]] = {label: [] for label in labels}
    for statement in statements:
        grouped[statement.effect].append(statement)
    return grouped
