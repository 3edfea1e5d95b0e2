"""How one input moves the prediction, with the others as they were in the data: response curves and slopes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgem.dbn.likelihoods import mean_and_derivative
from bayesgem.dbn.outcome import Model
from bayesgem.dbn.prediction.forecasts import tails
from bayesgem.dbn.prediction.predictive import Predictive, offsets_of
from bayesgem.dbn.prediction.simulation import altered_predictors, predictors

_GRID_POINTS = 41
_STEP = 1e-3  # of a difference quotient, on the standardised scale


def response(
    fit: Predictive, cause: int, effect: int, lag: int, others: Sequence[Model] = (), level: float = 0.9
) -> pd.DataFrame:
    """The fit's response curve, with a band over the ``others`` if there are any."""
    encoding, n_rows = fit.encoding, fit.training.background.shape[1]
    sources, targets = (np.flatnonzero(encoding.variable == variable) for variable in (cause, effect))
    values, settings = _grid(fit, cause)
    cases = (
        np.tile(targets, len(values)),
        np.tile(lag * len(encoding.variable) + sources, (len(values) * len(targets), 1)),
    )
    settings = np.broadcast_to(np.repeat(settings, len(targets), axis=0)[..., None], (*cases[1].shape, n_rows))
    curves = []
    for model in (fit.model, *others):
        means = _means(fit, model, *cases, settings).reshape(len(values), len(targets), n_rows)
        if encoding.kinds[effect] == "categorical":
            means = -np.diff(np.cumprod(1 - means, axis=1), axis=1, prepend=1, append=0)
        curves.append(means.mean(axis=2).ravel())
    table = pd.DataFrame({"value": _named(fit, cause, values).repeat(len(curves[0]) // len(values))})
    if encoding.kinds[effect] == "categorical":
        table["level"] = np.tile(_named(fit, effect, encoding.levels(effect)), len(values))
    table["response"] = curves[0]
    if others:
        table["lower"], table["upper"] = np.quantile(curves[1:], tails(level), axis=0)
    return table


def _named(fit: Predictive, variable: int, values: np.ndarray) -> np.ndarray:
    names = fit.series.categories.get(fit.encoding.names[variable])
    return values if names is None else np.array(names)[values.astype(int)]


def _grid(fit: Predictive, cause: int) -> tuple[np.ndarray, np.ndarray]:
    """A cause's levels, or points across its usual range at the recordings' average level; and its inputs there."""
    encoding, columns = fit.encoding, fit.encoding.variable == cause
    values, centre, column = (
        encoding.values_of(fit.series),
        encoding.centres.mean(axis=0),
        encoding.first_columns[cause],
    )
    if encoding.kinds[cause] in ("binary", "categorical"):
        grid = np.unique(values[~np.isnan(values[:, cause]), cause])
    else:
        seen = (
            encoding.transform(values)[:, column]
            - encoding.centres[fit.series.recording_index, column]
            + centre[column]
        )
        seen = (
            seen
            if encoding.kinds[cause] == "continuous"
            else encoding.origin[column] + encoding.width[column] * np.expm1(seen)
        )
        low, high = np.nanquantile(seen, [0.025, 0.975]) if encoding.scales[column] else [centre[column]] * 2
        # An amount that is rarely above zero has the same value at both quantiles.
        grid = np.linspace(
            *((low, high) if low < high or not encoding.scales[column] else (np.nanmin(seen), np.nanmax(seen))),
            _GRID_POINTS,
        )
    rows = np.tile(grid[:, None], len(encoding.names))
    return grid, encoding.standardise(encoding.transform(rows), centre)[:, columns]


def _means(fit: Predictive, model: Model, columns: np.ndarray, inputs: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean of some columns in the user's units, shape (cases, rows), on the background with some inputs set."""
    return _in_units(fit, model, columns, altered_predictors(model, fit.training.background, columns, inputs, values))


def _in_units(fit: Predictive, model: Model, columns: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    offsets = (
        offsets_of(fit.series, fit.training.background_rows, model, fit.calendar) + fit.training.errors.mean[:, None]
    )
    predicted, likelihoods = predicted + offsets[columns], fit.encoding.likelihoods[columns]
    for likelihood in set(likelihoods):
        predicted[likelihoods == likelihood] = mean_and_derivative(likelihood, predicted[likelihoods == likelihood])[0]
    return fit.in_units(predicted.T, fit.encoding.centres.mean(axis=0)[columns], are_means=True, columns=columns).T


def _steps(fit: Predictive) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each input and background row a low and a high value, and the distance between them in the cause's units."""
    encoding, background = fit.encoding, fit.training.background
    fields = (
        encoding.are("binary"),
        encoding.are("positive", "count"),
        encoding.centres.mean(axis=0),
        encoding.scales,
        encoding.width,
    )
    is_binary, is_logged, centre, scale, width = (np.tile(field, fit.max_lag + 1)[:, None] for field in fields)
    scale = np.where(scale > 0, scale, np.nan)
    low, high = (
        np.where(is_binary, -centre / scale, background - _STEP),
        np.where(is_binary, (1 - centre) / scale, background + _STEP),
    )
    derivative = np.exp(np.where(is_logged, np.maximum(centre + scale * background, 0), 0))
    return np.nan_to_num(low), np.nan_to_num(high), (high - low) * scale * width * derivative


def slopes(fit: Predictive, graph: np.ndarray) -> np.ndarray:
    """Each edge's average slope, in units of the effect per unit of the cause. A category has none."""
    result, (effects, edges) = (
        np.where(graph, np.nan, 0),
        np.nonzero(graph & ~np.tile(_has_category(fit), fit.max_lag + 1)),
    )
    if len(edges):
        columns, inputs = fit.encoding.first_columns[effects], _first_inputs(fit)[edges]
        low, high, distance = (step[inputs] for step in _steps(fit))
        means = _means(
            fit, fit.model, np.tile(columns, 2), np.tile(inputs, 2)[:, None], np.vstack([low, high])[:, None]
        )
        result[effects, edges] = ((means[len(edges) :] - means[: len(edges)]) / distance).mean(axis=1)
    return result


def unit_slopes(fit: Predictive) -> np.ndarray:
    """The average slope, shape (effect, cause), that a linear coefficient of 1 in the predictor stands for."""
    columns, predicted = fit.encoding.first_columns, predictors(fit.model, fit.training.background)
    low, high = (_in_units(fit, fit.model, columns, predicted[columns] + step) for step in (-_STEP, _STEP))
    lowest, highest, distance = (step[columns] for step in _steps(fit))
    per_unit = np.outer((high - low).mean(axis=1) / (2 * _STEP), ((highest - lowest) / distance).mean(axis=1))
    return np.where(_has_category(fit), np.nan, np.nan_to_num(per_unit))


def effect_size(fit: Predictive, effect: int, edge: int) -> float:
    """How much an edge moves the predictor as its cause varies by itself: a continuous effect's standard deviations."""
    encoding, background = fit.encoding, fit.training.background
    columns, inputs = (
        np.flatnonzero(encoding.variable == effect),
        np.flatnonzero(encoding.edge_of_input(fit.max_lag) == edge),
    )
    values = background[inputs], background[inputs][:, np.random.default_rng(0).permutation(background.shape[1])]
    cases = np.tile(columns, 2), np.tile(inputs, (2 * len(columns), 1)), np.repeat(values, len(columns), axis=0)
    before, after = np.split(altered_predictors(fit.model, background, *cases), 2)
    return float(np.sqrt(np.mean(np.square(before - after)) / 2))


def _has_category(fit: Predictive) -> np.ndarray:
    is_category = np.equal(fit.encoding.kinds, "categorical")
    return is_category[:, None] | is_category


def _first_inputs(fit: Predictive) -> np.ndarray:
    return np.flatnonzero(np.diff(fit.encoding.edge_of_input(fit.max_lag), prepend=-1))
