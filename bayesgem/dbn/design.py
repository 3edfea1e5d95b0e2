"""Turn a series into the lagged windows that the learners see."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgem.dbn import missing
from bayesgem.dbn.scaling import MIN_OBSERVATIONS, SHORT_RECORDING, Scaling, measure
from bayesgem.dbn.series.series import Series
from bayesgem.errors import InputError
from bayesgem.messages import counted, listed, quoted

MAX_INPUTS = 4000
MAX_VALUES = 250_000_000
MIN_WINDOWS = 15
_SPIKE = 0.95  # of the variance
_SAME = 1e-9  # one minus the correlation of two columns that are multiples of each other


class Design(NamedTuple):
    """Standardised windows, one per row of the series whose history is unbroken.

    Attributes
    ----------
    windows : shape (inputs, rows)
        With missing values imputed.
    holes : bool, shape (inputs, rows)
    recording, position : int, shape (rows,)
        Each row's recording, and its step within that.
    possible : bool, shape (variables, inputs)
        The edges that the data allow: no lag-0 self-loop, and none at a constant or from a duplicate.
    notes, cautions : tuple of str
        What was done to the data; the cautions deserve a warning.
    """

    scaling: Scaling
    max_lag: int
    windows: np.ndarray
    holes: np.ndarray
    recording: np.ndarray
    position: np.ndarray
    possible: np.ndarray
    notes: tuple[str, ...]
    cautions: tuple[str, ...]

    @property
    def n_variables(self) -> int:
        return len(self.scaling.names)

    @property
    def observed(self) -> np.ndarray:
        """Whether each target is a real value, shape (variables, rows)."""
        return ~self.holes[: self.n_variables]


def row_weights(observed: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """The loss's weights, shape (batch, variables, rows), for resamples that hold each row ``counts`` times."""
    counts = np.ones((1, observed.shape[1])) if counts is None else counts
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)[:, None, :] * observed


def window_ends(series: Series, max_lag: int) -> np.ndarray:
    """The rows that have ``max_lag`` steps before them in their recording, without a gap."""
    rows = np.arange(max_lag, len(series.values))
    same_recording = series.recording_index[rows] == series.recording_index[rows - max_lag]
    return rows[same_recording & (series.position[rows] - series.position[rows - max_lag] == max_lag)]


def lagged(values: np.ndarray, ends: np.ndarray, max_lag: int) -> np.ndarray:
    """Windows, shape (inputs, ends), of ``values`` (rows, variables)."""
    windows = np.empty((max_lag + 1, values.shape[1], len(ends)), values.dtype)
    for lag in range(max_lag + 1):
        windows[lag] = values[ends - lag].T
    return windows.reshape((max_lag + 1) * values.shape[1], len(ends))


def build_design(series: Series, max_lag: int, seed: int, scaling: Scaling | None = None) -> Design:
    """Build the windows; with the ``scaling`` of an earlier fit, exactly those that it saw."""
    ends = window_ends(series, max_lag)
    _check_size(series, max_lag, len(ends))
    scaling = scaling or measure(series)
    n_variables = len(scaling.names)
    values = scaling.standardise(scaling.values_of(series), scaling.centres[series.recording_index])
    holes = lagged(np.isnan(values), ends, max_lag)
    usable = 2 * holes.sum(axis=0) <= (max_lag + 1) * np.count_nonzero(scaling.scales)
    _check_size(series, max_lag, int(usable.sum()))
    ends, holes = ends[usable], holes[:, usable]

    # A variable whose few values all fall outside the windows is as good as never observed.
    unseen = (~holes[:n_variables]).sum(axis=1) < MIN_OBSERVATIONS
    scaling = scaling._replace(scales=np.where(unseen, 0, scaling.scales))
    values[:, unseen], holes[np.tile(unseen, max_lag + 1)] = 0, False

    rng = np.random.default_rng(seed)
    guesses = missing.first_guesses(values) if holes.any() else values
    windows = missing.impute(lagged(guesses, ends, max_lag), holes, n_variables, rng)
    if len(series.recordings) > 1:
        _restore_level_noise(windows, series, ends, scaling.has_levels, rng)
    possible, cautions = _possible_edges(series, scaling, values, max_lag)
    notes = _notes(series, scaling, max_lag, holes[:n_variables])
    cautions += _cautions_on_values(scaling.names, values)
    places = series.recording_index[ends], series.position[ends]
    return Design(scaling, max_lag, windows, holes, *places, possible, notes, cautions)


def _check_size(series: Series, max_lag: int, n_windows: int) -> None:
    n_rows, n_variables = series.values.shape
    n_inputs, needed = n_variables * (max_lag + 1), max(MIN_WINDOWS, 2 * (max_lag + 1))
    if n_windows < needed:
        raise InputError(
            f"Too few rows for max_lag={max_lag}: {n_windows:,} of {counted(n_rows, 'row')} have "
            f"{counted(max_lag, 'step')} before them in the same recording, without a gap and with at least half the "
            f"values present, and {needed} are needed. Give longer recordings or a smaller max_lag."
        )
    if n_inputs > MAX_INPUTS or n_inputs * n_windows > MAX_VALUES:
        raise InputError(
            f"{counted(n_variables, 'variable')} at max_lag={max_lag} make {n_inputs:,} inputs over "
            f"{counted(n_windows, 'row')}. The limits are {MAX_INPUTS:,} inputs, and {MAX_VALUES:,} for inputs times "
            "rows. Choose fewer variables with variables=, lower max_lag, or average the rows over longer steps."
        )


def _restore_level_noise(
    windows: np.ndarray, series: Series, ends: np.ndarray, has_levels: np.ndarray, rng: np.random.Generator
) -> None:
    """Add to each recording, in place, a draw of the error in its estimated level.

    Values less their own mean are negatively correlated, by one over their number. Across many short recordings that
    would make self-loops out of pure noise.
    """
    n_variables = len(series.variables)
    noise = 1 / np.linalg.inv(missing.window_covariance(windows, n_variables)).diagonal()[:n_variables]
    lengths = np.maximum(np.bincount(series.recording_index, minlength=len(series.recordings)) - 1, 1)
    errors = rng.standard_normal((n_variables, len(lengths))) * np.sqrt(noise[:, None] / lengths)
    errors[~has_levels | ~windows[:n_variables].any(axis=1)] = 0
    windows.reshape(-1, n_variables, len(ends))[...] += errors[:, series.recording_index[ends]]


def _possible_edges(
    series: Series, scaling: Scaling, values: np.ndarray, max_lag: int
) -> tuple[np.ndarray, tuple[str, ...]]:
    names, varying = scaling.names, scaling.scales > 0
    possible = np.tile(varying[:, None] & varying, max_lag + 1)
    cautions = []
    if not varying.all():
        idle = [name for name in series.variables if not varying[names.index(name)]]
        within = " within each recording" * (len(series.recordings) > 1)
        cautions.append(
            f"{listed(idle)}: constant{within}, or observed fewer than {MIN_OBSERVATIONS} times, and so kept in the "
            "graph without edges."
        )
    likeness = np.abs(_correlations(values))
    by_name = sorted(np.flatnonzero(varying), key=names.__getitem__)
    for place, copy in enumerate(by_name):
        originals = np.flatnonzero(likeness[copy, by_name[:place]] > 1 - _SAME)
        if len(originals):
            original = by_name[originals[0]]
            possible[copy], possible[:, copy :: len(names)], possible[copy, original] = False, False, True
            cautions.append(
                f"{quoted(names[original])} and {quoted(names[copy])} are multiples of each other, so their effects "
                f"cannot be told apart. {quoted(names[original])} stands for both; leave one out with variables=."
            )
    np.fill_diagonal(possible, False)
    return possible, tuple(cautions)


def _cautions_on_values(names: tuple[str, ...], values: np.ndarray) -> tuple[str, ...]:
    cautions = []
    for name, column in zip(names, values.T, strict=True):
        seen = np.flatnonzero(~np.isnan(column))
        squares = np.square(column[seen])
        if len(seen) < len(column) and np.diff(seen).min() > 1:
            cautions.append(
                f"{quoted(name)} is never observed in two rows in a row, so its edges at neighbouring lags cannot be "
                "told apart. Resample the series to its step."
            )
        if squares.max() > _SPIKE * squares.sum() and len(np.unique(squares)) > MIN_OBSERVATIONS:
            cautions.append(
                f"One value of {quoted(name)}, in row {seen[squares.argmax()] + 1:,} of the series, holds nearly all "
                "its variance, which hides its edges. If it is a code for a missing value, such as -9999, empty it."
            )
    return tuple(cautions)


def _correlations(values: np.ndarray) -> np.ndarray:
    """Between the columns, over the rows where both are present; zero if those are few."""
    if np.isnan(values).any():
        return pd.DataFrame(values).corr(min_periods=3 * MIN_OBSERVATIONS).fillna(0).to_numpy()
    return values.T @ values / len(values)


def _notes(series: Series, scaling: Scaling, max_lag: int, missing_targets: np.ndarray) -> tuple[str, ...]:
    n_rows, n_windows = len(series.values), missing_targets.shape[1]
    notes = []
    if scaling.has_levels.any():
        notes.append(f"Each of the {len(series.recordings):,} recordings was centred on its own mean.")
        if n_rows < SHORT_RECORDING * len(series.recordings):
            notes.append("Centring recordings this short can add a faint edge against the direction of a real one.")
    if n_windows < n_rows - max_lag * len(series.recordings):
        notes.append(
            f"{n_windows:,} of {n_rows:,} rows are predicted; the others follow a start or a gap, or their window "
            "is mostly missing."
        )
    if missing_targets.any():
        losses = missing_targets.mean(axis=1)
        worst = ", ".join(f"{quoted(scaling.names[i])} {losses[i]:.1%}" for i in np.argsort(-losses)[:5] if losses[i])
        notes.append(
            "Missing inputs were drawn from the rest of their window, and a row is left out only for the variables "
            f"that it lacks (most: {worst})."
        )
    return tuple(notes)
