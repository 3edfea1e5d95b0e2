"""The tables of a fit, from what the search found for each label."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.model.label_model import INTERVAL, LabelModel
from bayesgem.gem.search.findings import Findings, Pair
from bayesgem.gem.search.verdicts import Judge

_EDGE_COLUMNS = (
    *("cause", "effect", "window", "rate_ratio", "probability"),
    *("window_lower", "window_upper", "rate_ratio_lower", "rate_ratio_upper"),
)
COVARIATE_COLUMNS = ("covariate", "level", "effect", "rate_ratio", "lower", "upper", "probability")
_RULED_OUT = Pair(-np.inf, np.nan)


def graph_tables(log: EventLog, findings: Mapping[str, Findings], judge: Judge) -> dict[str, pd.DataFrame]:
    """Return the attributes of `GEMFit` that describe the graph."""
    labels = log.labels
    pairs = [findings[effect].pairs.get(cause, _RULED_OUT) for cause in labels for effect in labels]
    odds, evidence, size, error, spread = np.array(
        [(p.log_odds, p.evidence, p.size, p.error, p.spread) for p in pairs]
    ).T
    rows = [
        (
            edge.cause,
            effect,
            edge.window[0],
            edge.rate_ratio[0],
            expit(finding.pairs[edge.cause].log_odds),
            *edge.window[1:],
            *edge.rate_ratio[1:],
        )
        for effect, finding in findings.items()
        for edge in finding.edges
    ]
    edges = typed_frame(rows, _EDGE_COLUMNS, 2).sort_values(["cause", "effect", "window"], ignore_index=True)
    edges["opinion_only"] = np.array(
        list(map(judge.rests_on_opinion, edges["cause"], edges["effect"], strict=True)), dtype=bool
    )
    windows = [
        (cause, effect, *row)
        for effect, finding in findings.items()
        for cause, pair in finding.pairs.items()
        for row in (() if pair.windows is None else pair.windows.T.tolist())
    ]
    window_table = typed_frame(windows, ("cause", "effect", "window", "probability"), 2)
    covariates = [
        (name, level, effect, *ratio, p)
        for effect, finding in findings.items()
        for name, level, ratio, p in finding.covariates
    ]
    return {
        "edges": _with_lengths(edges, log),
        "edge_probabilities": by_pair(labels, expit(odds)),
        "window_probabilities": _with_lengths(
            window_table.sort_values(["cause", "effect", "window"], ignore_index=True), log
        ),
        "chain_spread": by_pair(labels, spread),
        "ranking": ranking(labels, odds, evidence, size, error),
        "covariates": typed_frame(covariates, COVARIATE_COLUMNS, 3).sort_values(
            "covariate", kind="stable", ignore_index=True
        ),
    }


def by_pair(labels: Sequence[str], values: np.ndarray) -> pd.DataFrame:
    axes = {"index": pd.Index(labels, name="cause"), "columns": pd.Index(labels, name="effect")}
    return pd.DataFrame(values.reshape(len(labels), len(labels)), **axes)


def ranking(
    labels: Sequence[str], log_odds: np.ndarray, evidence: np.ndarray, size: np.ndarray, error: np.ndarray
) -> pd.DataFrame:
    """Order the pairs, which come by cause and then by effect. A size is normal if its edge is there, and else 0."""
    probability, levels = expit(log_odds), np.array(INTERVAL)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        negative = probability * ndtr(np.nan_to_num(-size / error))
        within = np.where(levels < negative, levels, levels - (1 - probability)) / probability
        bounds = np.where(
            (levels < negative) | (levels > negative + 1 - probability), size + error * ndtri(within), 0.0
        )
    mean = probability * size
    table = pd.DataFrame({"cause": np.repeat(labels, len(labels)), "effect": np.tile(labels, len(labels))}, dtype=str)
    table = table.assign(probability=probability, evidence=evidence, size=mean)
    table = table.assign(size_lower=np.minimum(bounds[0], mean), size_upper=np.maximum(bounds[1], mean))
    return table.iloc[np.lexsort((np.nan_to_num(-evidence.round(6), nan=np.inf), -log_odds))].reset_index(drop=True)


def rate_table(models: Sequence[LabelModel]) -> pd.DataFrame:
    """One row per label and rate: its data, its prior, and its MAP, posterior mean and 90% interval."""
    columns = []
    for model in models:
        rates, (count, duration), posterior = slice(model.n_rates), model.counts_and_durations, model.posterior
        columns.append(
            {
                "effect": [model.effect] * model.n_rates,
                "state": np.fromiter(model.rate_names, object),
                "count": np.rint(count).astype(np.int64),
                "duration": duration,
                "map": posterior.map[rates],
                "mean": model.mean[rates],
                "lower": model.interval[0, rates],
                "upper": model.interval[1, rates],
                "prior_only": duration == 0,
                "prior_count": posterior.shape[rates],
                "prior_duration": posterior.rate[rates],
            }
        )
    joined = {name: np.concatenate([table[name] for table in columns]) for name in columns[0]}
    return pd.DataFrame({**joined, "state": pd.Series(joined["state"], dtype=object)})


def baseline_table(models: Sequence[LabelModel]) -> pd.DataFrame:
    """Per label, the prior standard deviation of each kind of multiplier."""
    rows = []
    for structure in (model.structure for model in models):
        frailty = structure.frailty
        variance = {profile.kind: 1 / profile.concentration + profile.centre.var() for profile in structure.profiles}
        stream = 1 / frailty.concentration if frailty else 0.0
        drift = variance.get("drift", 0.0) + (stream if frailty and frailty.renewal else 0.0)
        rows.append([stream, 1 / (structure.period or np.inf), drift, variance.get("age", 0.0)])
    index = pd.Index([model.effect for model in models], name="effect")
    return pd.DataFrame(np.sqrt(rows), index=index, columns=["stream_sd", "period_sd", "drift_sd", "age_sd"])


def typed_frame(rows: Sequence[tuple[Any, ...]], columns: Sequence[str], n_text: int) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(columns)).astype(
        {name: str if at < n_text else float for at, name in enumerate(columns)}
    )


def _with_lengths(table: pd.DataFrame, log: EventLog) -> pd.DataFrame:
    return table.assign(
        **{name: log.from_length(table[name].to_numpy()) for name in table if name.startswith("window")}
    )
