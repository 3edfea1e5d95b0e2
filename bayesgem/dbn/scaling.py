"""From the user's columns and units to the standardised variables of the core, and back."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgem.dbn.series.series import Series

_ROUNDING = 1e-13  # a spread this small against the values themselves is rounding error
MIN_OBSERVATIONS = 10
SHORT_RECORDING = 30
# Without offsets, recordings' means vary about as much as their halves differ, or more if values persist.
_LEVELS_DIFFER = 3.0
_MANY_RECORDINGS = 10


class Scaling(NamedTuple):
    """How a series was standardised.

    Attributes
    ----------
    names : tuple of str
        The variables in the core's order, which depends on their values alone. Random starts and ties therefore fall
        the same way however the columns were arranged or named.
    centres : shape (recordings, variables)
        Each recording has its own, so that offsets between recordings make no edges.
    scales : shape (variables,)
        Zero for a variable that is constant or hardly ever observed.
    """

    names: tuple[str, ...]
    centres: np.ndarray
    scales: np.ndarray

    @property
    def has_levels(self) -> np.ndarray:
        """Whether each variable's centre differs between the recordings."""
        return np.ptp(self.centres, axis=0) > 0

    def values_of(self, series: Series) -> np.ndarray:
        """A copy of the values, shape (rows, variables), in the core's order."""
        return series.values[:, [series.variables.index(name) for name in self.names]]

    def standardise(self, values: np.ndarray, centres: np.ndarray) -> np.ndarray:
        varying = self.scales > 0
        return np.where(varying, (values - centres) / np.where(varying, self.scales, 1), 0)


def measure(series: Series) -> Scaling:
    # Dividing first keeps squares of very large or very small values finite.
    size = np.fmax.reduce(np.abs(series.values), axis=0, initial=np.finfo(float).tiny)
    frame = pd.DataFrame(series.values / size)
    centres = frame.groupby(series.recording_index).mean().reindex(range(len(series.recordings)))
    centres = centres.fillna(frame.mean()).fillna(0).to_numpy()
    if _MANY_RECORDINGS <= len(centres) > len(frame) / SHORT_RECORDING and not _levels_differ(frame, series):
        # A short recording's own mean holds its future, which would leak into every row.
        centres = np.broadcast_to(frame.mean().fillna(0).to_numpy(), centres.shape)
    deviations = frame - centres[series.recording_index]
    scales = np.sqrt((deviations**2).mean().fillna(0).to_numpy())
    scales = np.where((scales > _ROUNDING) & (frame.count() >= MIN_OBSERVATIONS), scales, 0)

    within = np.diff(series.recording_index) == 0
    moves = np.nan_to_num(np.sign(np.diff(series.values, axis=0)[within])).astype(np.int8)
    opening = np.nan_to_num(deviations.to_numpy()[:50] / np.where(scales > 0, scales, np.inf)).round(3)
    keys = [(moves[:, i].tobytes(), opening[:, i].tolist(), name) for i, name in enumerate(series.variables)]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return Scaling(tuple(series.variables[i] for i in order), (centres * size)[:, order], (scales * size)[order])


def _levels_differ(frame: pd.DataFrame, series: Series) -> bool:
    recording = series.recording_index
    is_late = 2 * series.position >= np.bincount(recording)[recording]
    early, late = (frame[half].groupby(recording[half]).mean() for half in (~is_late, is_late))
    return bool(((early + late).var() > _LEVELS_DIFFER * (early - late).var()).any())


def centres_from_the_past(scaling: Scaling, trained_on: Series, series: Series) -> tuple[np.ndarray, np.ndarray]:
    """The level of each row's recording as known after that row, and its standard error; shapes (rows, variables).

    A fit on one recording has one level. After a fit on several, a recording that was among them keeps its level, and
    a new one gets the mean of its values so far, drawn towards the levels that were seen.
    """
    values = scaling.values_of(series)
    if not scaling.has_levels.any():
        return np.broadcast_to(scaling.centres[0], values.shape), np.zeros(values.shape)
    usual, unit = scaling.centres.mean(axis=0), np.where(scaling.scales > 0, scaling.scales, 1)
    sums = pd.DataFrame(np.nan_to_num((values - usual) / unit)).groupby(series.recording_index).cumsum().to_numpy()
    counts = pd.DataFrame(~np.isnan(values)).groupby(series.recording_index).cumsum().to_numpy()
    offset, noise = sums / np.maximum(counts, 1), (scaling.scales > 0) / np.maximum(counts, 1e-9)
    # An offset beyond four standard errors speaks for itself, however alike the fitted recordings were.
    spread = np.maximum((scaling.centres / unit).var(axis=0, ddof=1), offset**2 - 16 * noise) + 1e-12
    trust = spread / (spread + noise)
    centres, errors = usual + unit * trust * offset, np.sqrt(trust * noise) * scaling.scales

    known = _row_keys(scaling.values_of(trained_on))
    given = _row_keys(values)
    for rows in pd.Series(given).groupby(series.recording_index).indices.values():
        # Names such as "0" recur from one list of recordings to the next, so the values identify a recording.
        opening = given[rows[:20]]
        for start in np.flatnonzero(known == opening[0]):
            if np.array_equal(known[start : start + len(opening)], opening):
                centres[rows], errors[rows] = scaling.centres[trained_on.recording_index[start]], 0
                break
    return centres, errors


def _row_keys(values: np.ndarray) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()
