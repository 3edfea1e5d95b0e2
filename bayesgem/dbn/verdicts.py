"""What the data say to each of an expert's statements."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from bayesgem.dbn.constraints import EdgeStatement, edges_of
from bayesgem.dbn.design import DECISIVE, Design
from bayesgem.dbn.outcome import Beliefs, Outcome
from bayesgem.dbn.prediction.effects import effect_size
from bayesgem.dbn.prediction.predictive import Predictive
from bayesgem.knowledge import Depends, Forbid, Require, statement_table

# Absence is slower to show than presence: a Bayes factor against an edge grows only with the root of the rows.
_AGAINST_THE_EDGE = -np.log(3)
_LEAST_PROBABILITY = 0.005  # that the sampled orders can tell from none


def judge(
    statements: Sequence[EdgeStatement],
    design: Design,
    outcome: Outcome,
    fit: Predictive,
    unadvised: Callable[[], Beliefs],
) -> pd.DataFrame:
    """One row per statement, with its verdict and the lag, evidence, strength and effect size of its edge.

    ``unadvised`` gives the beliefs without any statement; it is called only if they are needed.
    """
    evidence = _evidence(statements, design, outcome, unadvised)
    verdicts, columns = [], np.full((4, len(statements)), np.nan)
    for row, (statement, lag) in enumerate(zip(statements, outcome.lags, strict=True)):
        effect, edges = edges_of(statement, design)
        tested = edges[~np.isnan(evidence[effect, edges])]
        # The statement is about any of its lags, so their Bayes factors are averaged.
        overall = np.logaddexp.reduce(evidence[effect, tested]) - np.log(len(tested)) if len(tested) else np.nan
        if isinstance(statement, Require):
            shown = lag * design.n_variables + edges[0] % design.n_variables
        else:
            shown = edges[np.nan_to_num(evidence[effect, edges], nan=-np.inf).argmax()]
        strength = outcome.strengths[effect, shown]
        if isinstance(statement, Forbid) and statement.max_strength is not None:
            verdicts.append("contradicted" if strength > 0.9 * statement.max_strength else "inactive")
        else:
            verdicts.append(_verdict(overall, isinstance(statement, Require | Depends)))
        size = effect_size(fit, effect, shown) if strength else 0.0
        columns[:, row] = shown // design.n_variables, overall, strength, size
    lags, overall, strengths, sizes = columns
    return statement_table(
        statements, verdicts, lag=lags.astype(np.int64), evidence=overall, strength=strengths, effect_size=sizes
    )


def _verdict(evidence: float, claims_edge: bool) -> str:
    if np.isnan(evidence):
        return "inactive"
    if _AGAINST_THE_EDGE < evidence < DECISIVE:
        return "uninformed"
    return "supported" if (evidence > 0) == claims_edge else "contradicted"


def _evidence(
    statements: Sequence[EdgeStatement], design: Design, outcome: Outcome, unadvised: Callable[[], Beliefs]
) -> np.ndarray:
    """Log Bayes factors over the edges, from the data alone; NaN for an edge that cannot be tested."""
    named, n_variables = np.zeros(outcome.graph.shape, dtype=bool), design.n_variables
    for statement in statements:
        named[edges_of(statement, design)] = True
    evidence = outcome.beliefs.evidence.copy()
    if named.any() and np.isnan(evidence).all():
        evidence = unadvised().evidence.copy()
    # A lag-0 edge and its reverse both show that two variables are related. A statement on one of them is about the
    # direction too.
    instant = named[:, :n_variables]
    for effect, cause in np.argwhere(outcome.graph[:, :n_variables] & (instant | instant.T)):
        beliefs = unadvised()
        turned, kept = np.log(beliefs.probability[[cause, effect], [effect, cause]] + _LEAST_PROBABILITY)
        evidence[cause, effect] = turned - kept if abs(turned - kept) > DECISIVE else 0
        if turned - kept > DECISIVE or np.isnan(evidence[effect, cause]):
            evidence[effect, cause] = -evidence[cause, effect]
    return np.where(design.possible, evidence, np.nan)
