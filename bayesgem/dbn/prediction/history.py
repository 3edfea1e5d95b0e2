"""New data as a fit sees them: on its grid and its clock, and at their recordings' levels."""

from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgem.dbn.baselines.calendar import clock_of
from bayesgem.dbn.design import lagged, window_ends
from bayesgem.dbn.likelihoods import mean_and_derivative
from bayesgem.dbn.prediction.predictive import Predictive
from bayesgem.dbn.prediction.simulation import predictors
from bayesgem.dbn.series.reading import read_series
from bayesgem.dbn.series.series import Series, describe_step
from bayesgem.errors import InputError

_FEW_ROWS = 10
_OFF_GRID = 0.1  # of a step
_OPENING = 20  # rows, by which a recording is recognised


class History(NamedTuple):
    """A series placed beside the fitted one. Arrays have a row for each of its rows.

    Attributes
    ----------
    columns : shape (rows, columns)
        Transformed, and not yet standardised.
    recording : int
        The fitted recording that the row belongs to, or -1.
    centres, shifts, errors : shape (rows, columns)
        As known after that row: its recording's centre, what its offset adds to the usual one, and the standard error
        of both on the standardised scale.
    """

    series: Series
    columns: np.ndarray
    clock: np.ndarray
    recording: np.ndarray
    centres: np.ndarray
    centre_errors: np.ndarray
    shifts: np.ndarray
    shift_errors: np.ndarray

    def windows(self, fit: Predictive, ends: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Standardised around ``centres`` (ends, columns), with NaN for missing values."""
        raw = lagged(self.columns, ends, fit.max_lag).reshape(fit.max_lag + 1, self.columns.shape[1], len(ends))
        return (
            fit.encoding.standardise(raw.swapaxes(1, 2), centres)
            .swapaxes(1, 2)
            .reshape(raw.shape[0] * raw.shape[1], len(ends))
        )

    def until(self, end: int) -> History:
        """The part of one recording that precedes a row."""
        rows = slice(np.searchsorted(self.series.recording_index, self.series.recording_index[end - 1]), end)
        return History(self.series.take(rows), *(field[rows] for field in self[1:]))

    def predicted(self, fit: Predictive, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The predictor given whole windows, the targets and whether each is observed; shapes (columns, ends)."""
        windows = self.windows(fit, ends, self.centres[ends])
        offsets = fit.model.baseline.at(fit.calendar, self.clock[ends], self.recording[ends]) + self.shifts[ends].T
        predicted = predictors(fit.model, fit.completed(windows)) + offsets + fit.training.errors.mean[:, None]
        return predicted, *fit.encoding.targets(fit.encoding.values_of(self.series)[ends], windows[: len(offsets)])

    def future_clock(self, fit: Predictive, steps: int) -> np.ndarray:
        if self.series.times is None or fit.series.times is None or self.series.step is None:
            return self.clock[-1] + fit.calendar.step * np.arange(1, steps + 1)
        return _on_clock(self.series.future_times(steps), fit.series)


def read_history(fit: Predictive, source: Any, reading: dict[str, Any]) -> History:
    """Read new data as the fit's were read. Columns are matched by name, and those of a bare array by position."""
    if isinstance(source, Real):
        raise InputError(f"The first argument is the data, not {source!r}. For a number of steps, give steps={source}.")
    series, place = fit.series, np.arange(len(fit.series.values))
    if source is not None:
        reading = reading | {"variables": fit.series.variables}
        series = read_series(source, **reading).with_categories(fit.series.categories)
        series = _on_step(series, fit.series.step)
        place = _places(series.values, series.recording_index, fit.series.values)
    values = fit.encoding.values_of(series)
    fit.encoding.check_levels(values)
    columns, recording = fit.encoding.transform(values), np.where(place >= 0, fit.series.recording_index[place], -1)
    zeros = np.zeros(columns.shape)
    history = History(
        series, columns, _clock(fit, series, place), recording, *_centres(fit, series, columns, recording), zeros, zeros
    )
    return (
        _with_shifts(fit, history)
        if fit.model.baseline.by_recording.shape[1] > 1 and np.any(recording < 0)
        else history
    )


def _places(values: np.ndarray, recording: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """For each row, a fitted row of the same recording, or -1; exact for the first row of each recording.

    Names such as "0" recur from one list of recordings to the next, so the values identify a recording.
    """
    known, given = (
        pd.util.hash_pandas_object(pd.DataFrame(table), index=False).to_numpy() for table in (fitted, values)
    )
    place = np.full(len(given), -1)
    for rows in pd.Series(given).groupby(recording).indices.values():
        opening = given[rows[:_OPENING]]
        starts = np.flatnonzero(known == opening[0])
        for ahead, key in enumerate(opening):
            starts = starts[
                (known[np.minimum(starts + ahead, len(known) - 1)] == key)
                | (starts + ahead >= len(known)) & (len(starts) == 1)
            ]
        place[rows] = starts[0] if len(starts) == 1 else -1
    return place


def _on_clock(times: pd.Index, fitted: Series) -> np.ndarray:
    return clock_of(times.tz_convert(fitted.timezone) if getattr(times, "tz", None) and fitted.timezone else times)


def _clock(fit: Predictive, series: Series, place: np.ndarray) -> np.ndarray:
    """Without times, rows that were not fitted follow the fitted series, or start a new one of its recordings."""
    if series.times is not None and fit.series.times is not None:
        return _on_clock(series.index.get_level_values(-1), fit.series)
    fitted, first = (
        clock_of(fit.series.index.get_level_values(-1)),
        np.searchsorted(series.recording_index, series.recording_index),
    )
    unknown = fitted.max() + fit.calendar.step if len(fit.series.recordings) == 1 else fitted.min()
    return np.where(place >= 0, fitted[place[first]], unknown) + fit.calendar.step * (
        series.position - series.position[first]
    )


def _running_sums(values: np.ndarray, series: Series) -> np.ndarray:
    return pd.DataFrame(np.nan_to_num(values)).groupby(series.recording_index).cumsum().to_numpy()


def _centres(
    fit: Predictive, series: Series, columns: np.ndarray, recording: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A fitted recording keeps its centre. A new one gets its mean so far, drawn towards those that were seen."""
    encoding = fit.encoding
    if not encoding.has_levels.any():
        return np.broadcast_to(encoding.centres[0], columns.shape), np.zeros(columns.shape)
    usual, unit = encoding.centres.mean(axis=0), np.where(encoding.scales > 0, encoding.scales, 1)
    counts = _running_sums(1.0 * ~np.isnan(columns), series)
    offset = _running_sums((columns - usual) / unit, series) / np.maximum(counts, 1)
    noise = (encoding.scales > 0) / np.maximum(counts, 1e-9)
    trust = _trust(offset, noise, (encoding.centres / unit).var(axis=0, ddof=1)) * (encoding.likelihoods == "t")
    is_new = recording[:, None] < 0
    return np.where(is_new, usual + unit * trust * offset, encoding.centres[recording]), is_new * np.sqrt(trust * noise)


def _trust(estimate: np.ndarray, variance: np.ndarray, prior_variance: np.ndarray) -> np.ndarray:
    """The share of an estimate to keep. Beyond four standard errors it speaks for itself, whatever the prior."""
    spread = np.maximum(prior_variance, estimate**2 - 16 * variance) + 1e-12
    return spread / (spread + variance)


def _with_shifts(fit: Predictive, history: History) -> History:
    """Estimate the offset of each new recording from the errors that the model has made on it so far."""
    encoding, series = fit.encoding, history.series
    surprise, information = np.zeros((2, *history.columns.shape))
    if len(ends := window_ends(series.recording_index, series.position, fit.max_lag)):
        predicted, targets, observed = history.predicted(fit, ends)
        for column, likelihood in enumerate(encoding.likelihoods):
            mean, derivative = mean_and_derivative(likelihood, predicted[column])
            surprise[ends, column], information[ends, column] = (
                observed[column] * (targets[column] - mean),
                observed[column] * derivative,
            )
    is_real, total = encoding.likelihoods == "t", np.maximum(_running_sums(information, series), 1e-9)
    estimate, variance = (
        _running_sums(surprise, series) / total,
        np.where(is_real, fit.training.errors.quantiles.var(axis=(1, 2)), 1) / total,
    )
    spread = fit.model.baseline.by_recording.var(axis=1)
    trust = _trust(estimate * is_real, variance, spread) * (history.recording[:, None] < 0)
    # On a log scale one Newton step overshoots; the ratio of the observed to the expected does not.
    shifts = np.where(is_real, trust * estimate, np.log1p(np.maximum(trust * estimate, -0.95)))
    return history._replace(shifts=shifts, shift_errors=np.sqrt(trust * variance))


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
