"""Predictions of each next row, and simulated futures, as tables in the user's names and units."""

from dataclasses import replace
from numbers import Real

import jax
import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.dbn.design import window_ends
from bayesgem.dbn.network import take
from bayesgem.dbn.outcome import Model
from bayesgem.dbn.prediction.history import History
from bayesgem.dbn.prediction.predictive import Predictive
from bayesgem.dbn.prediction.simulation import N_PATHS, Columns, Shocks, draw_row, expected_rows
from bayesgem.errors import InputError
from bayesgem.messages import counted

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
    named = {name: own for name, own in series.categories.items() if fit.encoding.kind_of(name) == "categorical"}
    return replace(series, values=predicted, categories=named).to_frame()


def forecast(fit: Predictive, models: Model, history: History, steps: int, level: float, seed: int) -> pd.DataFrame:
    steps, quantiles = whole_number("steps", steps, 1, MAX_FORECAST_VALUES // history.columns.shape[1]), tails(level)
    paths = simulate_paths(fit, models, history, steps, whole_number("seed", seed, 0))
    values, variables = fit.by_variable(paths), fit.series.variables
    lower, upper = np.quantile(values, quantiles, axis=1)
    is_discrete = [fit.encoding.kind_of(name) in ("count", "binary", "categorical") for name in variables]
    lower, upper = np.where(is_discrete, np.floor(lower), lower), np.where(is_discrete, np.ceil(upper), upper)
    table = pd.DataFrame({"step": np.repeat(np.arange(1, steps + 1), len(variables))})
    if history.series.times is not None:
        table["time"] = history.series.future_times(steps).repeat(len(variables))
    mean = fit.by_variable(paths.mean(axis=1))
    return table.assign(variable=list(variables) * steps, mean=mean.ravel(), lower=lower.ravel(), upper=upper.ravel())


def simulate_paths(fit: Predictive, models: Model, history: History, steps: int, seed: int) -> np.ndarray:
    """Futures of the last recording, shape (steps, N_PATHS, columns), shared out among the stacked ``models``.

    Every step deals out all the quantiles of the errors, which makes means and intervals far steadier than free draws.
    """
    encoding, centre, rng = fit.encoding, history.centres[-1], np.random.default_rng(seed)
    models, n_columns = take(models, slice(N_PATHS)), len(centre)
    recent = _recent(fit, history)
    ranks = rng.permuted(np.broadcast_to(np.arange(N_PATHS, dtype=np.int16), (steps, n_columns, N_PATHS)), axis=2)
    level = history.centre_errors[-1][:, None] * rng.standard_normal((n_columns, N_PATHS))
    shift = history.shifts[-1][:, None] + history.shift_errors[-1][:, None] * rng.standard_normal(level.shape)
    past = fit.completed(encoding.standardise(recent, centre).reshape(-1, 1)) - np.tile(level, (fit.max_lag, 1))
    # A variable that has never been negative, such as a flow, is not forecast to be.
    is_amount = ~(encoding.transform(encoding.values_of(fit.series)) < 0).any(axis=0) & ~(recent < 0).any(axis=0)
    floor = np.where(
        is_amount & encoding.are("continuous") & (encoding.scales > 0),
        encoding.standardise(0 * centre, centre),
        -np.inf,
    )

    shares = np.array_split(np.arange(N_PATHS), len(models.order))
    dealt = np.array([np.pad(share, (0, len(shares[0]) - len(share)), mode="edge") for share in shares])
    is_path = np.diff(dealt, axis=1, prepend=-1) > 0

    def by_model(values: np.ndarray) -> np.ndarray:
        return values[:, dealt].swapaxes(0, 1)

    offsets = models.baseline.at(fit.calendar, history.future_clock(fit, steps), np.full(steps, history.recording[-1]))
    paths, state = np.empty((steps, N_PATHS, n_columns)), by_model(past)
    with jax.enable_x64(True):
        constants = jax.device_put((models, Columns.of(encoding), fit.training.errors))
        for step in range(steps):
            rank = _correlated_ranks(fit.loadings, rng) if fit.loadings.size else ranks[step]
            keys = rng.integers(2**32, size=(len(dealt), 2), dtype=np.uint32)
            shocks = Shocks(*map(by_model, (rank, rng.random(level.shape), floor[:, None] - level)), keys)
            targets, state = draw_row(
                *constants, state, offsets[..., [step]] + by_model(shift), shocks, bool(encoding.are("count").any())
            )
            paths[step] = np.asarray(targets).swapaxes(1, 2)[is_path] + level.T
    return fit.in_units(paths, centre, are_means=False)


def _recent(fit: Predictive, history: History) -> np.ndarray:
    """The last ``max_lag`` steps, latest first, with NaN in a gap."""
    series = history.series
    last = series.recording_index == series.recording_index[-1]
    ago = series.position[-1] - series.position[last]
    if ago[0] + 1 < fit.max_lag:
        raise InputError(
            f"The history spans {counted(int(ago[0]) + 1, 'step')}, and this fit looks {fit.max_lag} back. "
            "Give a longer history."
        )
    recent = np.full((fit.max_lag, history.columns.shape[1]), np.nan)
    recent[ago[ago < fit.max_lag]] = history.columns[last][ago < fit.max_lag]
    return recent


def _correlated_ranks(loadings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Ranks of errors that share hidden drivers, by a normal copula."""
    own = np.sqrt(np.maximum(1 - np.square(loadings).sum(axis=1, keepdims=True), 0)) * rng.standard_normal(
        (len(loadings), N_PATHS)
    )
    return (loadings @ rng.standard_normal((loadings.shape[1], N_PATHS)) + own).argsort(axis=1).argsort(axis=1)


def tails(level: float) -> list[float]:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level={level!r} cannot be used. Give a number between 0 and 1, such as 0.9.")
    return [(1 - level) / 2, (1 + level) / 2]
