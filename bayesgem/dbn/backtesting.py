"""Fit again on earlier rows, and score forecasts of the rows that followed."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.dbn.constraints import EdgeStatement
from bayesgem.dbn.design import window_ends
from bayesgem.dbn.devices import run_on_device
from bayesgem.dbn.encoding import SHORT_RECORDING
from bayesgem.dbn.fitted import Fitted
from bayesgem.dbn.pipeline import learn
from bayesgem.dbn.prediction.forecasts import bounds, checked_steps, tails
from bayesgem.dbn.prediction.paths import Stepper
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import Settings
from bayesgem.errors import InputError
from bayesgem.messages import counted
from bayesgem.progress import progress_bar

MAX_FOLDS = 100
_MOST_ORIGINS, _FEWEST_ORIGINS, _MOST_STEPS = 50, 5, 500  # in one fold


def backtest(
    fitted: Fitted,
    statements: tuple[EdgeStatement, ...],
    settings: Settings,
    steps: int,
    folds: int,
    level: float,
    seed: int,
    n_jobs: int | None,
    progress: bool | None,
) -> pd.DataFrame:
    series, encoding, quantiles = fitted.series, fitted.encoding, tails(level)
    steps, folds = checked_steps(steps, len(encoding.variable)), whole_number("folds", folds, 1, MAX_FOLDS)
    rngs = np.random.default_rng(whole_number("seed", seed, 0)).spawn(folds)
    kinds = dict(zip(encoding.names, encoding.kinds, strict=True)) if settings.threshold is None else {}
    kinds = {name: kind for name, kind in kinds.items() if kind != "continuous" or name not in series.categories}
    settings, fold_of = replace(settings, max_lag=fitted.max_lag, kinds=kinds), _folds(series, folds)
    # The first row of each forecast that has a whole window before it and all its steps after it.
    firsts = window_ends(series.recording_index, series.position, max(fitted.max_lag, 1) + steps - 1) - steps + 1
    tasks = [
        (series, statements, settings, fold_of < fold, firsts[fold_of[firsts] == fold], steps, quantiles, rng)
        for fold, rng in enumerate(rngs)
        if fold in fold_of[firsts]
    ]
    if not tasks:
        raise InputError(
            f"The later half of the series has no unbroken run of {counted(steps, 'step')}. Give fewer steps."
        )
    scores = []
    with progress_bar(len(tasks), "Backtesting", progress) as bar:
        for score in run_on_device(_score_fold, tasks, n_jobs):
            scores.append(score)
            bar.update()
    means = np.ma.masked_invalid(np.concatenate(scores, axis=1)).mean(axis=1).filled(np.nan)
    return pd.DataFrame(
        {"variable": series.variables, **dict(zip(("error", "naive_error", "coverage"), means, strict=True))}
    )


def _folds(series: Series, n_folds: int) -> np.ndarray:
    """Each row's fold; negative in the earlier half."""
    recording = series.recording_index
    if 1 < len(series.recordings) > len(recording) / (2 * SHORT_RECORDING):
        share = recording / len(series.recordings)
    else:
        share = (np.arange(len(recording)) - np.searchsorted(recording, recording)) / np.bincount(recording)[recording]
    return np.floor((2 * share - 1) * n_folds).astype(int)


def _score_fold(
    series: Series,
    statements: tuple[EdgeStatement, ...],
    settings: Settings,
    is_earlier: np.ndarray,
    firsts: np.ndarray,
    steps: int,
    quantiles: list[float],
    rng: np.random.Generator,
) -> np.ndarray:
    """The errors, the naive errors and the hits, shape (3, forecast rows, variables)."""
    n_windows = len(window_ends(series.recording_index, series.position, settings.max_lag or 0))
    try:
        fitted = learn(series.take(is_earlier), statements, settings, 1, lambda: None, {}, n_windows).fitted
    except InputError as error:
        raise InputError(
            f"A backtest cannot be fitted to the first {is_earlier.mean():.0%} of the series. {error}"
        ) from None
    fit, values = fitted.predictive, series.values.copy()
    is_category = np.array([settings.kinds.get(name) == "categorical" for name in series.variables])
    # A level that had not yet occurred cannot be an input.
    values[:, is_category] = np.where(
        np.transpose([np.isin(variable_values, variable_values[is_earlier]) for variable_values in values.T])[
            :, is_category
        ],
        values[:, is_category],
        np.nan,
    )
    history, stepper = fitted.history(replace(series, values=values), {}), Stepper(fit, fitted.models)
    latest = pd.DataFrame(series.values).groupby(series.recording_index).ffill().to_numpy()
    n_origins = min(len(firsts), int(np.clip(_MOST_STEPS // steps, _FEWEST_ORIGINS, _MOST_ORIGINS)))
    left_alone, scores = np.full((steps, len(series.variables)), np.nan), []
    # One origin from each part: evenly spaced ones could all fall on one phase of a cycle.
    for first in map(rng.choice, np.array_split(firsts, n_origins)):
        paths, actual = stepper.paths(history.until(first), left_alone, rng), series.values[first : first + steps]
        simulated = fit.by_variable(paths)
        lower, upper = map(fit.as_recorded, bounds(fit, simulated, quantiles))
        guess = np.where(
            is_category, fit.by_variable(paths.mean(axis=1)), fit.as_recorded(np.median(simulated, axis=1))
        )
        errors = np.abs(np.stack([guess - actual, latest[first - 1] - actual]))
        score = np.stack([*np.where(is_category, errors > 0, errors), (lower <= actual) & (actual <= upper)])
        scores.append(np.where(np.isnan(errors).any(axis=0), np.nan, score))
    return np.concatenate(scores, axis=1)
