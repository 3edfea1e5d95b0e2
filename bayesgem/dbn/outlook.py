"""Predictions, forecasts and responses as tables in the user's names and units."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgem.arguments import known_name, whole_number
from bayesgem.dbn import prediction
from bayesgem.dbn.design import lagged, window_ends
from bayesgem.dbn.network import Network
from bayesgem.dbn.scaling import MIN_OBSERVATIONS, centres_from_the_past
from bayesgem.dbn.series.reading import read_series
from bayesgem.dbn.series.series import Series, describe_step
from bayesgem.errors import InputError
from bayesgem.messages import counted

if TYPE_CHECKING:
    from bayesgem.dbn.fit import DBNFit

MAX_FORECAST_VALUES = 100_000  # steps times variables
_GRID_POINTS = 41
_FEW_ROWS = 10
_OFF_GRID = 0.1  # of a step


def predict(fit: "DBNFit", source: Any, reading: dict[str, Any]) -> pd.DataFrame:
    series, scaling = _read_like(fit, source, reading), fit._scaling
    values, centres = scaling.values_of(series), centres_from_the_past(scaling, fit.series, series)[0]
    ends, n_variables = window_ends(series, fit.max_lag), len(scaling.names)
    # With max_lag=0 a window can start its recording, and then no earlier row tells its level.
    starts = np.diff(series.recording_index, prepend=-1) != 0
    levels = np.where(starts[ends, None], scaling.centres.mean(axis=0), centres[ends - 1])
    raw = lagged(values, ends, fit.max_lag)[n_variables:].reshape(fit.max_lag, n_variables, len(ends))
    past = scaling.standardise(raw.swapaxes(1, 2), levels).swapaxes(1, 2).reshape(fit.max_lag * n_variables, len(ends))
    predicted = np.full(values.shape, np.nan)
    if len(ends):
        step = prediction.advance(
            fit._outcome.network, fit._outcome.order, prediction.completed(past, fit._surroundings)
        )
        predicted[ends] = levels + _units(fit) * step.T
    return pd.DataFrame(predicted, index=series.index, columns=list(scaling.names))[list(fit.variables)]


def forecast(
    fit: "DBNFit",
    members: Sequence[tuple[Network, np.ndarray]],
    source: Any,
    steps: int,
    level: float,
    seed: int,
    reading: dict[str, Any],
) -> pd.DataFrame:
    steps = whole_number("steps", steps, 1, MAX_FORECAST_VALUES // len(fit.variables))
    seed, tails = whole_number("seed", seed, 0), _tails(level)
    series, scaling = _read_like(fit, source, reading), fit._scaling
    last = series.recording_index == series.recording_index[-1]
    ago = series.position[-1] - series.position[last]
    if ago[0] + 1 < fit.max_lag:
        raise InputError(
            f"The history spans {counted(int(ago[0]) + 1, 'step')}, and this fit looks {fit.max_lag} back. "
            "Give a longer history."
        )
    centre, error = (own[-1] for own in centres_from_the_past(scaling, fit.series, series))
    recent = np.full((fit.max_lag, len(centre)), np.nan)
    recent[ago[ago < fit.max_lag]] = scaling.values_of(series)[last][ago < fit.max_lag]
    past = prediction.completed(scaling.standardise(recent, centre).reshape(-1, 1), fit._surroundings)[:, 0]
    # A variable that has never been negative, such as a count or a flow, is not forecast to be.
    is_amount = ~(scaling.values_of(fit.series) < 0).any(axis=0) & ~(recent < 0).any(axis=0) & (scaling.scales > 0)
    floor = np.where(is_amount, scaling.standardise(0 * centre, centre), -np.inf)
    start = prediction.Start(past, scaling.standardise(error, 0 * centre), floor)
    paths = prediction.simulate_paths(members[: prediction.N_PATHS], start, fit._surroundings, steps, seed)

    columns = [scaling.names.index(name) for name in fit.variables]
    summaries = centre + _units(fit) * np.stack([paths.mean(axis=2), *np.quantile(paths, tails, axis=2)])
    mean, lower, upper = summaries[:, :, columns].reshape(3, -1)
    table = pd.DataFrame({"step": np.repeat(np.arange(1, steps + 1), len(columns))})
    if series.times is not None:
        table["time"] = series.future_times(steps).repeat(len(columns))
    return table.assign(variable=list(fit.variables) * steps, mean=mean, lower=lower, upper=upper)


def response(
    fit: "DBNFit", cause: str, effect: str, lag: int | None, others: Sequence[Network] = (), level: float = 0.9
) -> pd.DataFrame:
    """The fit's response curve, with a band over the ``others`` if there are any."""
    scaling, background = fit._scaling, fit._surroundings.background
    source, target = (scaling.names.index(known_name(name, fit.variables, "variable")) for name in (cause, effect))
    inputs = source + len(scaling.names) * np.arange(fit.max_lag + 1)
    if lag is None:
        lag = int(fit._outcome.strengths[target, inputs].argmax())
    input_ = inputs[whole_number("lag", lag, 0, fit.max_lag)]
    seen = scaling.standardise(scaling.values_of(fit.series), scaling.centres[fit.series.recording_index])[:, source]
    low, high = np.nanquantile(seen, [0.025, 0.975])
    # A switch that is rarely on has the same value at both quantiles.
    grid = np.linspace(*((low, high) if low < high else (np.nanmin(seen), np.nanmax(seen))), _GRID_POINTS)

    centre = scaling.centres.mean(axis=0)
    curves = [
        centre[target] + scaling.scales[target] * prediction.response_curve(network, target, input_, grid, background)
        for network in (fit._outcome.network, *others)
    ]
    table = pd.DataFrame({"value": centre[source] + scaling.scales[source] * grid, "response": curves[0]})
    if others:
        table["lower"], table["upper"] = np.quantile(curves[1:], _tails(level), axis=0)
    return table


def _units(fit: "DBNFit") -> np.ndarray:
    """The variables' scales; NaN for one that was hardly ever observed, of which nothing can be predicted."""
    n_observed = np.count_nonzero(~np.isnan(fit._scaling.values_of(fit.series)), axis=0)
    return np.where(n_observed < MIN_OBSERVATIONS, np.nan, fit._scaling.scales)


def _tails(level: float) -> list[float]:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level={level!r} cannot be used. Give a number between 0 and 1, such as 0.9.")
    return [(1 - level) / 2, (1 + level) / 2]


def _read_like(fit: "DBNFit", source: Any, reading: dict[str, Any]) -> Series:
    """Read new data as the fit's were read. Columns are matched by name, and those of a bare array by position."""
    if source is None:
        return fit.series
    if isinstance(source, Real):
        raise InputError(f"The first argument is the data, not {source!r}. For a number of steps, give steps={source}.")
    keywords: dict[str, Any] = fit._reading | reading | {"variables": fit.variables}
    return _on_step(read_series(source, **keywords), fit.series.step)


def _on_step(series: Series, step: Any) -> Series:
    """Place a series on the fit's grid. A few rows do not show their own step, such as whether weekends count."""
    if series.times is None or step is None or series.step == step:
        return series
    when = series.index.get_level_values(-1)
    places = np.full(len(when), np.nan)
    if isinstance(when, pd.DatetimeIndex) and isinstance(step, pd.offsets.BaseOffset):
        found = pd.date_range(when.min(), when.max(), freq=step).get_indexer(when)
        places[found >= 0] = found[found >= 0]
    elif isinstance(when, pd.DatetimeIndex) == isinstance(step, pd.Timedelta | pd.offsets.BaseOffset):
        places = np.asarray((when - when.min()) / step)
    places -= places[np.searchsorted(series.recording_index, series.recording_index)]
    skips_every_step = len(when) > _FEW_ROWS and not np.any(np.diff(places.round()) == 1)
    if skips_every_step or not np.all(np.abs(places - places.round()) < _OFF_GRID):
        raise InputError(
            f"These data have a step of {describe_step(series.step)}, and the fit one of {describe_step(step)}. "
            "Resample them to the fit's step."
        )
    return replace(series, step=step, position=places.round().astype(np.int64))
