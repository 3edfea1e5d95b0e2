"""The tables of a fit that take more than looking up; `DBNFit` describes their columns."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from bayesgem.dbn.baselines.terms import KINDS
from bayesgem.dbn.fitted import Fitted
from bayesgem.dbn.prediction import effects

_N_REJECTED = 20


def baselines(fitted: Fitted) -> pd.DataFrame:
    encoding, spreads = fitted.encoding, fitted.outcome.baselines.spreads.copy()
    centred = (encoding.centres / np.where(encoding.scales > 0, encoding.scales, np.inf)).std(
        axis=0
    ) * encoding.has_levels
    spreads[:, KINDS.index("recording")] += centred[encoding.first_columns]
    index = pd.Index(fitted.series.variables, name="effect")
    return pd.DataFrame(spreads[fitted.predictive.places], index=index, columns=[f"{kind}_sd" for kind in KINDS])


def ranking(fitted: Fitted) -> pd.DataFrame:
    beliefs, n_variables = fitted.outcome.beliefs, len(fitted.series.variables)
    graph, slopes, strengths, evidence = (
        by_edge.reshape(n_variables, -1, n_variables)
        for by_edge in (fitted.outcome.graph, fitted.slopes, fitted.outcome.strengths, beliefs.evidence)
    )
    units = effects.unit_slopes(fitted.predictive)
    size, margin = (
        np.where(graph.any(axis=1), slopes.sum(axis=1), units * beliefs.estimate),
        ndtri(0.95) * units * beliefs.error,
    )
    keys = {
        "log_odds": beliefs.pair_log_odds,
        "best_lag": np.fmax.reduce(evidence, axis=1),
        "strength": strengths.max(axis=1),
    }
    columns = {"probability": expit(beliefs.pair_log_odds), "evidence": beliefs.pair_evidence, "size": size}
    table = fitted.table(
        np.ones(size.shape, dtype=bool),
        list(keys),
        **keys,
        **columns,
        size_lower=size - margin,
        size_upper=size + margin,
    )
    return table.drop(columns=["lag", *keys])


def rejected(fitted: Fitted, has_threshold: bool) -> pd.DataFrame:
    outcome, beliefs = fitted.outcome, fitted.outcome.beliefs
    if has_threshold:
        near = ~outcome.graph & (outcome.strengths > 0)
        return fitted.table(near, ["strength"], strength=outcome.strengths).head(_N_REJECTED)
    near = ~outcome.graph & ~np.isnan(beliefs.evidence) & outcome.allowed
    columns = {"strength": outcome.strengths, "evidence": beliefs.evidence, "needed": beliefs.needed}
    return fitted.table(near, ["evidence"], **columns, probability=beliefs.probability).head(_N_REJECTED)
