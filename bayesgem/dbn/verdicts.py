"""What the data say to each of an expert's statements."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgem.dbn.acyclic import ancestors
from bayesgem.dbn.constraints import EdgeStatement, inputs_of
from bayesgem.dbn.design import Design
from bayesgem.dbn.outcome import Outcome, sample_of
from bayesgem.dbn.prediction import effect_size
from bayesgem.dbn.selection.directions import DECISIVE, turn
from bayesgem.dbn.selection.edge_prior import initial_cost
from bayesgem.dbn.selection.parents import Family, Sample, assess_parents
from bayesgem.dbn.settings import Settings
from bayesgem.knowledge import Depends, Forbid, Require, statement_table

# Absence is slower to show than presence: a Bayes factor against an edge grows only with the root of the rows.
_FOR_THE_EDGE = np.log(20)
_AGAINST_THE_EDGE = -np.log(3)


def reassess(design: Design, settings: Settings, outcome: Outcome) -> tuple[Sample, list[Family], np.ndarray]:
    """Fit a family to each variable's parents in a finished graph; return these with the sample and the costs."""
    sample = sample_of(design, settings.hidden, settings.seed)
    families = [assess_parents(sample, effect, np.flatnonzero(edges)) for effect, edges in enumerate(outcome.graph)]
    usual = np.where(design.possible | outcome.graph, initial_cost(design.n_variables), np.inf)
    return sample, families, np.where(np.isnan(outcome.costs), usual, outcome.costs)


def judge(
    statements: Sequence[EdgeStatement], design: Design, settings: Settings, outcome: Outcome, background: np.ndarray
) -> pd.DataFrame:
    """One row per statement, with its verdict and the lag, evidence, strength and effect size of its edge."""
    evidence = _evidence(statements, design, settings, outcome) if statements else outcome.evidence
    verdicts, columns = [], np.full((4, len(statements)), np.nan)
    for row, (statement, lag) in enumerate(zip(statements, outcome.lags, strict=True)):
        effect, inputs = inputs_of(statement, design)
        tested = inputs[~np.isnan(evidence[effect, inputs])]
        # The statement is about any of its lags, so their Bayes factors are averaged.
        overall = np.logaddexp.reduce(evidence[effect, tested]) - np.log(len(tested)) if len(tested) else np.nan
        if isinstance(statement, Require):
            shown = lag * design.n_variables + inputs[0] % design.n_variables
        else:
            shown = inputs[np.nan_to_num(evidence[effect, inputs], nan=-np.inf).argmax()]
        strength = outcome.strengths[effect, shown]
        if isinstance(statement, Forbid) and statement.max_strength is not None:
            verdicts.append("contradicted" if strength > 0.9 * statement.max_strength else "inactive")
        else:
            verdicts.append(_verdict(overall, isinstance(statement, Require | Depends)))
        size = effect_size(outcome.network, effect, shown, background)
        columns[:, row] = shown // design.n_variables, overall, strength, size
    lags, overall, strengths, sizes = columns
    return statement_table(
        statements, verdicts, lag=lags.astype(np.int64), evidence=overall, strength=strengths, effect_size=sizes
    )


def _verdict(evidence: float, claims_edge: bool) -> str:
    if np.isnan(evidence):
        return "inactive"
    if _AGAINST_THE_EDGE < evidence < _FOR_THE_EDGE:
        return "uninformed"
    return "supported" if (evidence > 0) == claims_edge else "contradicted"


def _evidence(statements: Sequence[EdgeStatement], design: Design, settings: Settings, outcome: Outcome) -> np.ndarray:
    """Log Bayes factors, shape (variables, inputs), from the data alone; NaN for an edge that cannot be tested."""
    n_variables = design.n_variables
    present = outcome.graph[:, :n_variables]
    sample, families, _ = reassess(design, settings, outcome)
    evidence = np.where(np.isnan(outcome.evidence), [family.tests.evidence for family in families], outcome.evidence)
    evidence[~design.possible] = np.nan
    evidence[:, :n_variables][ancestors(present).T] = np.nan

    # A lag-0 edge and its reverse both show that two variables are related. A statement on one of them is about the
    # direction too, which is tested by turning the edge round.
    named = np.zeros(outcome.graph.shape, dtype=bool)
    for statement in statements:
        named[inputs_of(statement, design)] = True
    costs = np.where(design.possible, initial_cost(n_variables), np.inf)
    for effect, cause in np.argwhere(present & (named[:, :n_variables] | named[:, :n_variables].T)):
        if design.possible[cause, effect] and (turned := turn(sample, families, costs, effect, cause)) is not None:
            clear = abs(turned.gain) > DECISIVE
            evidence[cause, effect] = min(turned.gain if clear else 0, turned.former_cause.tests.evidence[effect])
            if clear and turned.gain > 0:
                evidence[effect, cause] = -turned.gain
    return evidence
