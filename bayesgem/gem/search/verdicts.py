"""What the data alone say about each of the expert's statements, and which edges rest on opinion."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgem.gem.search.findings import Findings
from bayesgem.gem.search.separation import is_separated
from bayesgem.gem.specification import Specification
from bayesgem.knowledge import Depends, Forbid, Independent, Inequality, MoreLikely, Require, Statement, statement_table

# To contradict an expert takes more evidence than to agree with one. Under a true statement, evidence of 1 in k against
# it turns up at most once in k times.
_SUPPORTS, _CONTRADICTS = math.log(3), math.log(10)
_CLEAR_PROBABILITY = 0.95


class _Verdict(NamedTuple):
    verdict: str
    holds: bool
    log_bayes_factor: float = np.nan
    probability: float = np.nan


@dataclass(frozen=True, eq=False)
class Judge:
    """`has_posterior` is false under the paper's scores, where a direction does not say that its edge exists."""

    asked: Specification
    findings: Mapping[str, Findings]
    has_posterior: bool

    def table(self, statements: tuple[Statement, ...]) -> pd.DataFrame:
        found = [self._judge(statement) for statement in statements]
        types = {"holds": bool, "log_bayes_factor": float, "probability": float}
        evidence = {name: np.array([getattr(finding, name) for finding in found], kind) for name, kind in types.items()}
        rests = [self._has_edge(s) and self.rests_on_opinion(getattr(s, "cause", ""), s.effect) for s in statements]
        return statement_table(
            statements, [finding.verdict for finding in found], **evidence, opinion_only=np.array(rests, bool)
        )

    def rests_on_opinion(self, cause: str, effect: str) -> bool:
        """Whether a selected edge would be dropped without the statements."""
        testimony = self.findings[effect].testimony.get(cause)
        return testimony is not None and not self.asked.graph_is_given and testimony.gain < 0

    def _judge(self, statement: Statement) -> _Verdict:
        found = self.findings[statement.effect]
        if isinstance(statement, Inequality):
            if (obeyed := found.obeyed[statement]) is None:
                return _Verdict("inactive", False)
            return _Verdict(
                _by_probability(obeyed[0]) if obeyed[1] else "uninformed", obeyed[0] > 0.5, np.nan, obeyed[0]
            )
        if isinstance(statement, Depends | Independent) and statement.given is not None:
            return self._judge_separation(statement, statement.given)
        (evidence, _, raises), present = found.testimony[statement.cause], self._has_edge(statement)
        if isinstance(statement, Require | Forbid | Depends | Independent):
            wanted = isinstance(statement, Require | Depends)
            return _Verdict(_by_evidence(evidence if wanted else -evidence), present == wanted, evidence)

        if np.isnan(raises):
            return _Verdict("inactive", False, evidence)
        probability = raises if isinstance(statement, MoreLikely) else 1 - raises
        is_given = self.asked.graph_is_given or statement.cause in self.asked.required(statement.effect)
        verdict, holds = _by_probability(probability), present and probability > 0.5
        if not (present and is_given) and evidence < (_SUPPORTS if probability > 0.5 else _CONTRADICTS):
            # The best of many windows always leans one way; that means nothing unless the edge is real.
            probability = np.nan
            if self.has_posterior and not is_given:
                verdict = "contradicted" if evidence < -_CONTRADICTS else "uninformed"
            else:
                verdict = "uninformed" if present else "inactive"
        return _Verdict(verdict, holds, evidence, probability)

    def _judge_separation(self, statement: Depends | Independent, given: tuple[str, ...]) -> _Verdict:
        """More edges only connect more, so the edges that the data demand and those they allow bracket the truth."""
        wanted, found = isinstance(statement, Depends), self.findings.items()
        least = -_CONTRADICTS if wanted else -_SUPPORTS
        demanded = {x: [y for y, said in finding.testimony.items() if said.gain > 0] for x, finding in found}
        allowed = {x: [y for y, said in finding.testimony.items() if said.evidence > least] for x, finding in found}
        selected = {x: finding.estimate.structure.causes for x, finding in found}
        surely, possibly, actually = (
            not is_separated(graph, statement.cause, statement.effect, given) for graph in (demanded, allowed, selected)
        )
        verdict = "uninformed" if possibly and not surely else "supported" if surely == wanted else "contradicted"
        return _Verdict(verdict, actually == wanted)

    def _has_edge(self, statement: Statement) -> bool:
        return getattr(statement, "cause", None) in self.findings[statement.effect].estimate.structure.causes


def _by_evidence(log_bayes_factor: float) -> str:
    if log_bayes_factor < -_CONTRADICTS:
        return "contradicted"
    return "supported" if log_bayes_factor > _SUPPORTS else "uninformed"


def _by_probability(probability: float) -> str:
    if max(probability, 1 - probability) < _CLEAR_PROBABILITY:
        return "uninformed"
    return "supported" if probability > 0.5 else "contradicted"
