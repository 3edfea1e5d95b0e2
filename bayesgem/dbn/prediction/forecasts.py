"""Predictions of each next row, and simulated futures, as tables in the user's names and units."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.dbn.design import window_ends
from bayesgem.dbn.outcome import Model
from bayesgem.dbn.prediction.history import History
from bayesgem.dbn.prediction.interventions import held_values
from bayesgem.dbn.prediction.paths import Stepper
from bayesgem.dbn.prediction.predictive import Predictive
from bayesgem.dbn.prediction.simulation import N_PATHS, expected_rows
from bayesgem.errors import InputError
from bayesgem.progress import progress_bar

MAX_FORECAST_VALUES = 100_000  # steps times columns


def predict(fit: Predictive, history: History) -> pd.DataFrame:
    series, n_columns = history.series, history.columns.shape[1]
    predicted = np.full(series.values.shape, np.nan)
    if len(ends := window_ends(series.recording_index, series.position, fit.max_lag)):
        # With max_lag=0 a window can start its recording, and then no earlier row tells its level.
        starts = (np.diff(series.recording_index, prepend=-1) != 0)[ends, None]
        centres = np.where(starts, fit.encoding.centres.mean(axis=0), history.centres[ends - 1])
        offsets = fit.model.baseline.at(fit.calendar, history.clock[ends], history.recording[ends])
        offsets += np.where(starts, 0, history.shifts[ends - 1]).T
        past = fit.completed(history.windows(fit, ends, centres)[n_columns:])
        targets = expected_rows(fit.model, fit.encoding, fit.training.errors, past, offsets)
        predicted[ends] = fit.by_variable(fit.in_units(targets.T, centres, are_means=True))
    named = {name: levels for name, levels in series.categories.items() if fit.encoding.kind_of(name) == "categorical"}
    return replace(series, values=predicted, categories=named).to_frame()


def forecast(
    fit: Predictive,
    models: Model,
    history: History,
    steps: int,
    do: Any,
    level: float,
    seed: int,
    progress: bool | None,
) -> pd.DataFrame:
    quantiles, paths = tails(level), _simulate(fit, models, history, steps, N_PATHS, do, seed, progress)
    lower, upper = bounds(fit, fit.by_variable(paths), quantiles)
    mean = fit.by_variable(paths.mean(axis=1))
    return _named(
        fit,
        _places(fit, history, len(paths)).assign(mean=mean.ravel(), lower=lower.ravel(), upper=upper.ravel()),
        "mean",
    )


def paths(
    fit: Predictive, models: Model, history: History, steps: int, draws: int, do: Any, seed: int, progress: bool | None
) -> pd.DataFrame:
    simulated = _simulate(fit, models, history, steps, draws, do, seed, progress)
    # A few paths should come from as many different models.
    chosen = np.linspace(0, simulated.shape[1], draws, endpoint=False).astype(int)
    values, places = fit.as_recorded(fit.by_variable(simulated[:, chosen])), _places(fit, history, len(simulated))
    table = places.iloc[np.tile(places.index, draws)].reset_index(drop=True)
    table.insert(0, "draw", np.repeat(np.arange(draws), len(places)))
    return _named(fit, table.assign(value=values.swapaxes(0, 1).ravel()), "value")


def bounds(fit: Predictive, values: np.ndarray, quantiles: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """Of ``values`` (steps, paths, variables). Those of a discrete variable are values that it can take."""
    lower, upper = (np.asarray(bound) for bound in np.quantile(values, quantiles, axis=1))
    is_discrete = [fit.encoding.kind_of(name) in ("count", "binary", "categorical") for name in fit.series.variables]
    is_rounded = np.array(is_discrete) & (lower < upper)
    return np.where(is_rounded, np.floor(lower), lower), np.where(is_rounded, np.ceil(upper), upper)


def checked_steps(steps: int, n_columns: int) -> int:
    return whole_number("steps", steps, 1, MAX_FORECAST_VALUES // n_columns)


def _simulate(
    fit: Predictive, models: Model, history: History, steps: int, draws: int, do: Any, seed: int, progress: bool | None
) -> np.ndarray:
    """At least ``draws`` paths, shape (steps, paths, columns)."""
    steps, rng = (
        checked_steps(steps, n_columns := history.columns.shape[1]),
        np.random.default_rng(whole_number("seed", seed, 0)),
    )
    most = N_PATHS * (MAX_FORECAST_VALUES // (steps * n_columns))
    rounds, held = -(-whole_number("draws", draws, 1, most) // N_PATHS), held_values(fit, do, steps)
    with progress_bar(rounds * steps, "Simulating", progress) as bar:
        stepper = Stepper(fit, models)
        return np.concatenate([stepper.paths(history, held, rng, bar.update) for _ in range(rounds)], axis=1)


def _places(fit: Predictive, history: History, steps: int) -> pd.DataFrame:
    variables = fit.series.variables
    table = pd.DataFrame({"step": np.repeat(np.arange(1, steps + 1), len(variables))})
    if history.series.times is not None:
        table["time"] = history.series.future_times(steps).repeat(len(variables))
    return table.assign(variable=list(variables) * steps)


def _named(fit: Predictive, table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Add the name of the level that a code stands for; for a binary variable, that of the more probable one."""
    if fit.series.categories:
        table["level"] = pd.Series(index=table.index, dtype=str)
    for name, levels in fit.series.categories.items():
        codes = table.loc[table["variable"] == name, column].dropna()
        table.loc[codes.index, "level"] = np.array(levels)[codes.round().astype(int)]
    return table


def tails(level: float) -> list[float]:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level={level!r} cannot be used. Give a number between 0 and 1, such as 0.9.")
    return [(1 - level) / 2, (1 + level) / 2]


def band(draws: np.ndarray, quantiles: list[float]) -> np.ndarray:
    """Quantiles over the models on the first axis. One model alone tells nothing of the doubt."""
    return np.quantile(draws, quantiles, axis=0, method="weibull") + (0 if len(draws) > 1 else np.nan)
