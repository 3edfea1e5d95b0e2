"""What is to be learned: the data, the statements and the settings, checked and in the log's time unit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgem.gem.rates.inequalities import RateStatement
from bayesgem.gem.rates.priors import Prior, RatePrior
from bayesgem.gem.search.scores import RateKnowledge, Score
from bayesgem.gem.states.counting import Table, empty_table
from bayesgem.gem.states.exposure import Exposure
from bayesgem.gem.states.summaries import MAX_PARENTS, MAX_STATES, Parents, Summary
from bayesgem.gem.states.timeline import Timeline
from bayesgem.gem.states.windows import Grid, Ladder, ladder, pair_grid
from bayesgem.knowledge import Forbid, Require, Statement

_GRID_SIZE = 28
# A summary of the user's own is traced in Python for every window, so it gets few of them.
_CUSTOM_GRID_SIZE = 8


@dataclass(frozen=True, eq=False)
class Problem:
    """The input of a search or a sampler.

    Attributes
    ----------
    parents
        The whole graph, if it is given with its windows.
    causes
        The whole graph, if it is given without them.
    windows, max_window
        The user's candidate windows, or the limit of the grids.
    pooled : bool
        Whether the incompatibility is the paper's printed one.
    """

    timeline: Timeline
    statements: Sequence[Statement]
    summary: Summary | None
    prior: Prior | None
    kappa: float | None
    parents: Mapping[str, Parents] | None
    causes: Mapping[str, Sequence[str]] | None
    windows: Sequence[float] | None
    max_window: float | None
    pooled: bool

    @property
    def labels(self) -> tuple[str, ...]:
        return self.timeline.labels

    @property
    def graph_is_given(self) -> bool:
        return self.parents is not None or self.causes is not None

    @property
    def has_own_grids(self) -> bool:
        """Whether the grids are the package's, and cheap to make finer."""
        return self.windows is None and self.summary is None

    @property
    def may_discount(self) -> bool:
        """Whether lack of fit discounts the evidence. A user's graph, prior or windows ask for just that model."""
        return self.has_own_grids and self.prior is None and not self.graph_is_given

    @cached_property
    def overall_rates(self) -> dict[str, float]:
        """Each label's events per time unit; a label without any gets half an event."""
        sizes = zip(self.labels, map(len, self.timeline.outcomes), strict=True)
        return {label: max(size, 0.5) / self.timeline.exposure for label, size in sizes}

    @cached_property
    def ladders(self) -> dict[str, Ladder]:
        return {cause: ladder(self.timeline, cause, self.windows, self.max_window) for cause in self.labels}

    @cached_property
    def _statements_by_effect(self) -> dict[str, list[Statement]]:
        by_effect: dict[str, list[Statement]] = {label: [] for label in self.labels}
        for statement in self.statements:
            by_effect[statement.effect].append(statement)
        return by_effect

    @cached_property
    def has_separation_claims(self) -> bool:
        """Whether a label's best parents can depend on those of the others."""
        return any(getattr(statement, "given", None) is not None for statement in self.statements)

    def required(self, effect: str) -> list[str]:
        if self.causes is not None:
            return sorted(self.causes[effect])
        return sorted({s.cause for s in self._statements_by_effect[effect] if isinstance(s, Require)})

    def mentioned(self, effect: str) -> set[str]:
        """The causes on which the expert has an opinion."""
        return {getattr(s, "cause", "") for s in self._statements_by_effect[effect]}

    def rate_knowledge(self, effect: str) -> RateKnowledge:
        prior = RatePrior(self.prior, effect, self.overall_rates[effect], self.timeline.log)
        statements = [s for s in self._statements_by_effect[effect] if isinstance(s, RateStatement)]
        return RateKnowledge(prior, statements, self.pooled)

    def grid(self, cause: str, effect: str, size: int = _GRID_SIZE) -> Grid:
        size = len(self.windows) if self.windows else size if self.summary is None else _CUSTOM_GRID_SIZE
        rungs, step = self.ladders[cause], self.timeline.steps[effect]
        if self.windows is None and step != self.timeline.resolution:
            rungs = rungs.in_steps_of(step)
        return pair_grid(self.timeline, cause, effect, rungs, size)

    def grids(self, effect: str, size: int = _GRID_SIZE) -> dict[str, Grid]:
        """The candidate windows of each label that may be a parent."""
        forbidden = {s.cause for s in self._statements_by_effect[effect] if isinstance(s, Forbid)}
        causes = self.labels if self.causes is None else self.required(effect)
        if self.parents is not None:
            return {}
        return {cause: self.grid(cause, effect, size) for cause in causes if cause not in forbidden}

    def table(self, effect: str, exposure: Exposure, windows: Iterable[tuple[str, float]] = ()) -> Table:
        # An inequality also binds a state that never occurs.
        table = empty_table(exposure, effect, self.summary, complete=bool(self.rate_knowledge(effect).statements))
        for cause, window in windows:
            table = table.adding(cause, window)
        return table


def window_scores(table: Table, cause: str, grid: Grid, score: Score) -> np.ndarray:
    """Score a table with one more parent, for each of its windows."""
    if len(table.windows) >= MAX_PARENTS or 2 * table.cells.count.size > MAX_STATES:
        return np.full(len(grid), -np.inf)
    return np.concatenate([score(cells) for cells in table.scan(cause, grid.windows)])
