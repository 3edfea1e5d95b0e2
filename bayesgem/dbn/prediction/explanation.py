"""One observed value as the sum of a baseline, its parents' Shapley values and a surprise."""

from typing import Any

import numpy as np
import pandas as pd

from bayesgem.dbn.design import window_ends
from bayesgem.dbn.likelihoods import mean_and_derivative
from bayesgem.dbn.network import take
from bayesgem.dbn.outcome import Model
from bayesgem.dbn.prediction.forecasts import band, tails
from bayesgem.dbn.prediction.history import History
from bayesgem.dbn.prediction.predictive import Predictive
from bayesgem.dbn.prediction.simulation import altered_predictors
from bayesgem.dbn.series.series import Series
from bayesgem.errors import InputError
from bayesgem.messages import counted, quoted


def explain(
    fit: Predictive, models: Model, history: History, time: Any, effect: int, edges: np.ndarray, level: float
) -> pd.DataFrame:
    """Each row of the background turns into the observed window one parent at a time, in an order of its own."""
    encoding, series, name, quantiles = fit.encoding, history.series, fit.encoding.names[effect], tails(level)
    row = _row(series, time, name, fit.max_lag)
    window = fit.completed(history.windows(fit, np.array([row]), history.centres[[row]]))
    background, columns = fit.training.background, np.flatnonzero(encoding.variable == effect)
    n_rows, edge_of_input = background.shape[1], encoding.edge_of_input(fit.max_lag)
    inputs = np.flatnonzero(np.isin(edge_of_input, edges))
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(len(edges))[:, None], n_rows), axis=0)
    has_turned = turns[np.searchsorted(edges, edge_of_input[inputs])] < np.arange(len(edges) + 1)[:, None, None]
    stages = np.where(has_turned, window[inputs], background[inputs])
    cases = (
        np.repeat(columns, len(stages)),
        np.tile(inputs, (len(columns) * len(stages), 1)),
        np.tile(stages, (len(columns), 1, 1)),
    )
    value, kind = series.values[row, series.variables.index(name)], encoding.kinds[effect]
    observed = 1.0 if kind == "categorical" else value

    def parts(model: Model) -> np.ndarray:
        offsets = model.baseline.at(fit.calendar, history.clock[[row]], history.recording[[row]])[:, 0]
        predicted = altered_predictors(model, np.tile(window, n_rows), *cases).reshape(len(columns), -1, n_rows)
        predicted += (offsets + history.shifts[row] + fit.training.errors.mean)[columns, None, None]
        means = mean_and_derivative(encoding.likelihoods[columns[0]], predicted)[0]
        if kind == "categorical":
            chances = -np.diff(np.cumprod(1 - means, axis=0), axis=0, prepend=1, append=0)
            means = chances[encoding.levels(effect).tolist().index(value)]
        elif kind == "binary":
            means = encoding.origin[columns] + encoding.width[columns] * means[0]
        else:
            means = fit.in_units(means[0, ..., None], history.centres[row, columns], are_means=True, columns=columns)[
                ..., 0
            ]
        shares = np.take_along_axis(np.diff(means, axis=0), turns, axis=0).mean(axis=1)
        return np.append(shares, [means[0].mean(), observed - means[-1].mean()])

    lags, causes = np.divmod(edges, len(encoding.names))
    contributions = parts(fit.model)
    lower, upper = band(np.array([parts(take(models, i)) for i in range(len(models.order))]), quantiles)
    table = pd.DataFrame(
        {
            "cause": [*(encoding.names[i] for i in causes), "baseline", "surprise"],
            "lag": pd.array([*lags.tolist(), None, None], dtype="Int64"),
            "contribution": contributions,
            "lower": np.minimum(lower, contributions),
            "upper": np.maximum(upper, contributions),
        }
    )
    order = np.append(np.argsort(-np.abs(contributions[:-2]), kind="stable"), [-2, -1])
    table = table.iloc[order].reset_index(drop=True)
    table.attrs = {"time": series.index[row], "variable": name, "value": float(observed)}
    return table


def _row(series: Series, time: Any, name: str, max_lag: int) -> int:
    values, ends = (
        series.values[:, series.variables.index(name)],
        window_ends(series.recording_index, series.position, max_lag),
    )
    if time is None and len(seen := ends[~np.isnan(values[ends])]):
        return int(seen[np.abs(values[seen] - np.median(values[seen])).argmax()])
    index = series.index
    rows = _matches(index.get_level_values(-1), time[-1] if isinstance(time, tuple) and time else time)
    if isinstance(time, tuple):
        rows = (
            rows[np.equal(series.recordings, str(time[0]))[series.recording_index[rows]]]
            if len(time) == 2
            else rows[:0]
        )
    if len(rows) != 1:
        fault = f"{len(rows):,} rows" if len(rows) else "no row"
        first, last = (tuple(map(str, label)) if isinstance(label, tuple) else str(label) for label in index[[0, -1]])
        raise InputError(
            f"time={time!r} matches {fault} of the series. Give one label of its index, from {first} to {last}."
        )
    if np.isnan(values[rows[0]]):
        raise InputError(f"{quoted(name)} is missing at time={time!r}, so there is nothing to explain.")
    if rows[0] not in ends:
        raise InputError(f"time={time!r} follows a start or a gap, and this fit looks {counted(max_lag, 'step')} back.")
    return int(rows[0])


def _matches(times: pd.Index, time: Any) -> np.ndarray:
    """A time without a zone is on the series' own clock."""
    try:
        if not isinstance(times, pd.DatetimeIndex):
            return np.flatnonzero(np.isclose(times, float(time), rtol=1e-14, atol=0))
        stamp = pd.Timestamp(time)
        return np.flatnonzero((times if stamp.tz else times.tz_localize(None)) == stamp)
    except TypeError, ValueError:
        return np.zeros(0, dtype=int)
