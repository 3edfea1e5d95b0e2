"""What the data alone say about each of the expert's statements, and which edges rest on opinion."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from bayesgem.gem.rates.inequalities import RateStatement, build_inequalities, probability_obeyed
from bayesgem.gem.search.edges import draw_rates, pooled_ratio
from bayesgem.gem.search.graph_prior import LogOdds
from bayesgem.gem.search.problem import Problem, window_scores
from bayesgem.gem.search.scores import MarginalScore, RateKnowledge, Score
from bayesgem.gem.search.separation import is_separated
from bayesgem.gem.states.counting import Cells, Table, fixed_table
from bayesgem.gem.states.exposure import Exposure
from bayesgem.gem.states.summaries import Parents
from bayesgem.gem.states.windows import Grid
from bayesgem.knowledge import Depends, Forbid, Independent, Inequality, MoreLikely, Require, Statement, statement_table

_CLEAR_FACTOR = math.log(3)
_DECISIVE_FACTOR = math.log(10)
_CLEAR_PROBABILITY = 0.95


class _Verdict(NamedTuple):
    verdict: str
    holds: bool
    log_bayes_factor: float = np.nan
    probability: float = np.nan


@dataclass(frozen=True, eq=False)
class Judge:
    """Weighs one edge at a time, without any statement, given the effect's other selected parents.

    Attributes
    ----------
    log_odds
        The log-odds of each edge that the fit's prior gives without statements.
    point_score : callable or None
        Makes the fit's score for a label, if that is one of the paper's.
    """

    problem: Problem
    graph: Mapping[str, Parents]
    exposures: Mapping[str, Exposure]
    grids: Mapping[str, Mapping[str, Grid]]
    log_odds: LogOdds
    dispersion: float
    point_score: Callable[[RateKnowledge], Score] | None
    _tables: dict[str, Table] = field(default_factory=dict)
    _weighed: dict[tuple[str, str], tuple[float, float, float]] = field(default_factory=dict)

    def table(self) -> pd.DataFrame:
        statements = self.problem.statements
        found = [self._judge(statement) for statement in statements]
        types = {"holds": bool, "log_bayes_factor": float, "probability": float}
        evidence = {name: np.array([getattr(own, name) for own in found], kind) for name, kind in types.items()}
        rests = [self._has_edge(s) and self.rests_on_opinion(getattr(s, "cause", ""), s.effect) for s in statements]
        return statement_table(
            statements, [own.verdict for own in found], **evidence, opinion_only=np.array(rests, bool)
        )

    def rests_on_opinion(self, cause: str, effect: str) -> bool:
        """Whether a selected edge would be dropped without the statements."""
        indirect = self.problem.has_separation_claims
        stated = not self.problem.graph_is_given and (indirect or cause in self.problem.mentioned(effect))
        return stated and self._weigh(cause, effect)[1] < 0

    def _judge(self, statement: Statement) -> _Verdict:
        if isinstance(statement, Inequality):
            return self._judge_inequality(statement)
        if isinstance(statement, Depends | Independent) and statement.given is not None:
            return self._judge_separation(statement, statement.given)
        factor = self._weigh(statement.cause, statement.effect)[0]
        if isinstance(statement, Require | Forbid | Depends | Independent):
            wanted = isinstance(statement, Require | Depends)
            holds = self._has_edge(statement) == wanted
            verdict = _by_factor(factor if wanted else -factor, holds and isinstance(statement, Depends))
            return _Verdict(verdict, holds, factor)

        cause, effect, present = statement.cause, statement.effect, self._has_edge(statement)
        # A strong statement can push its edge into a window too short to refute it, so the data choose their own.
        is_fixed = present and self.problem.parents is not None
        cells = self._cells(effect) if is_fixed else self._cells_with(cause, effect)
        pairs = cells.layout.contrasts.get(cause, ())
        if len(pairs) == 0:
            return _Verdict("inactive", False, factor)
        rates = draw_rates(self._plain(effect), cells, 1000, np.random.default_rng(0))
        raises = float(np.mean(pooled_ratio(rates, cells.duration[0], np.asarray(pairs)) > 1))
        probability = raises if isinstance(statement, MoreLikely) else 1 - raises
        is_given = self.problem.graph_is_given or cause in self.problem.required(effect)
        verdict, holds = _by_probability(probability), present and probability > 0.5
        if not (present and is_given) and factor < _CLEAR_FACTOR:
            # The best of many windows always leans one way; that means nothing unless the edge is real.
            probability = np.nan
            if self.point_score is None and not is_given:
                verdict = _by_factor(factor, present)
            else:
                verdict = "uninformed" if present else "inactive"
        return _Verdict(verdict, holds, factor, probability)

    def _judge_inequality(self, statement: RateStatement) -> _Verdict:
        cells = self._cells(statement.effect)
        count, duration = self._plain(statement.effect).gammas(cells)
        rows = build_inequalities([statement], cells.layout.states, {}, count, duration)
        if len(rows) == 0:
            return _Verdict("inactive", False)
        probability = float(probability_obeyed(count + cells.count[0], duration + cells.duration[0], rows)[0])
        seen = cells.duration[0][rows.columns[rows.coefficients != 0]].all()
        return _Verdict(_by_probability(probability) if seen else "uninformed", probability > 0.5, np.nan, probability)

    def _judge_separation(self, statement: Depends | Independent, given: tuple[str, ...]) -> _Verdict:
        """More edges only connect more, so the edges that the data demand and those they allow bracket the truth."""
        labels, wanted = self.problem.labels, isinstance(statement, Depends)
        demanded = {x: [y for y in labels if self._weigh(y, x)[1] > 0] for x in labels}
        allowed = {x: [y for y in labels if self._weigh(y, x)[0] > -_CLEAR_FACTOR] for x in labels}
        selected = {effect: dict(parents) for effect, parents in self.graph.items()}
        surely, possibly, actually = (
            not is_separated(graph, statement.cause, statement.effect, given) for graph in (demanded, allowed, selected)
        )
        verdict = "uninformed" if possibly and not surely else "supported" if surely == wanted else "contradicted"
        return _Verdict(verdict, actually == wanted)

    def _weigh(self, cause: str, effect: str) -> tuple[float, float, float]:
        """The edge's log Bayes factor, its gain under the fit's own score and prior, and its best window."""
        if (cause, effect) not in self._weighed:
            rest, grid = self._rest(cause, effect), self.grids[effect].get(cause) or self.problem.grid(cause, effect)
            marginal, own = MarginalScore(self._plain(effect), self.dispersion), self.point_score
            weights = window_scores(rest, cause, grid, marginal) + np.log(grid.mass)
            factor = float(logsumexp(weights) - marginal(rest.cells)[0])
            gain = factor
            if own is not None:
                score = own(self._plain(effect))
                gain = window_scores(rest, cause, grid, score).max() - score(rest.cells)[0]
            self._weighed[cause, effect] = factor, gain + self.log_odds[effect][cause], grid.windows[weights.argmax()]
        return self._weighed[cause, effect]

    def _rest(self, cause: str, effect: str) -> Table:
        if effect not in self._tables:
            self._tables[effect] = self.problem.table(effect, self.exposures[effect], dict(self.graph[effect]).items())
        table = self._tables[effect]
        return table.without(cause) if cause in table.windows else table

    def _cells(self, effect: str) -> Cells:
        return fixed_table(self.exposures[effect], effect, self.graph[effect], self.problem.summary).cells

    def _cells_with(self, cause: str, effect: str) -> Cells:
        return self._rest(cause, effect).adding(cause, self._weigh(cause, effect)[2]).cells

    def _plain(self, effect: str) -> RateKnowledge:
        return replace(self.problem.rate_knowledge(effect), statements=())

    def _has_edge(self, statement: Statement) -> bool:
        return getattr(statement, "cause", None) in dict(self.graph[statement.effect])


def _by_factor(log_factor: float, keeps_edge: bool) -> str:
    """A real but weak edge often has a Bayes factor below 1 in a small log, so one that is kept is given more room."""
    if log_factor < -(_DECISIVE_FACTOR if keeps_edge else _CLEAR_FACTOR):
        return "contradicted"
    return "supported" if log_factor > _CLEAR_FACTOR else "uninformed"


def _by_probability(probability: float) -> str:
    if max(probability, 1 - probability) < _CLEAR_PROBABILITY:
        return "uninformed"
    return "supported" if probability > 0.5 else "contradicted"
