"""From the user's variables and units to the standardised columns of the network, and back."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgem.dbn import kinds as variable_kinds
from bayesgem.dbn.likelihoods import OF_KIND
from bayesgem.dbn.series.series import Series
from bayesgem.errors import InputError
from bayesgem.messages import quoted

MIN_OBSERVATIONS = 10
SHORT_RECORDING = 30
_ROUNDING = 1e-13  # a spread this small against the values themselves is rounding error


class Encoding(NamedTuple):
    """How a series became columns. Arrays have the shape (columns,) unless stated.

    Attributes
    ----------
    names, kinds : tuple of str
        The variables in the core's order, which depends on their values alone. Random starts and ties therefore fall
        the same way however the columns were arranged or named.
    variable : int
        Whose column each is.
    origin, width
        A positive variable or a count becomes ``log(1 + (x - origin) / width)``, and a binary one
        ``(x - origin) / width``. A categorical one has a column ``x == origin`` for each level but its last.
    last_level : shape (variables,)
    held : shape (variables,)
        The share of rows in which a sensor only held its last reading.
    centres : shape (recordings, columns)
    scales
        Zero for a column that is constant or hardly ever observed.
    """

    names: tuple[str, ...]
    kinds: tuple[str, ...]
    variable: np.ndarray
    origin: np.ndarray
    width: np.ndarray
    last_level: np.ndarray
    held: np.ndarray
    centres: np.ndarray
    scales: np.ndarray

    @classmethod
    def plain(cls, names: tuple[str, ...], centres: np.ndarray, scales: np.ndarray) -> Encoding:
        """For continuous variables alone."""
        zeros = np.zeros(len(names))
        return cls(
            names, ("continuous",) * len(names), np.arange(len(names)), zeros, zeros + 1, zeros, zeros, centres, scales
        )

    @property
    def likelihoods(self) -> np.ndarray:
        return np.array([OF_KIND[kind] for kind in self.kinds])[self.variable]

    @property
    def earlier_levels(self) -> np.ndarray:
        """For each column, the columns of the same variable before it; shape (columns, columns)."""
        return np.tril(self.variable[:, None] == self.variable, -1)

    @property
    def first_columns(self) -> np.ndarray:
        return np.searchsorted(self.variable, np.arange(len(self.names)))

    @property
    def has_levels(self) -> np.ndarray:
        """Whether each column's centre differs between the recordings."""
        return np.ptp(self.centres, axis=0) > 0

    def kind_of(self, name: str) -> str:
        return self.kinds[self.names.index(name)]

    def levels(self, variable: int) -> np.ndarray:
        """A categorical variable's codes, in the order of its columns."""
        return np.append(self.origin[self.variable == variable], self.last_level[variable])

    def are(self, *kinds: str) -> np.ndarray:
        """Whether each column is of one of these kinds."""
        return np.isin(self.kinds, kinds)[self.variable]

    def edge_of_input(self, max_lag: int) -> np.ndarray:
        """For each input, its place ``lag * variables + cause`` in an array over the edges."""
        return (len(self.names) * np.arange(max_lag + 1)[:, None] + self.variable).ravel()

    def values_of(self, series: Series) -> np.ndarray:
        """A copy, shape (rows, variables), in the core's order, with a slow sensor's last reading held."""
        values = series.values[:, [series.variables.index(name) for name in self.names]]
        if (slow := self.held > 0).any():
            values[:, slow] = pd.DataFrame(values[:, slow]).groupby(series.recording_index).ffill()
        return values

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Columns (..., columns) of values (..., variables). Below its origin a logarithm goes on as a line."""
        by_column = values[..., self.variable]
        columns = (by_column - self.origin) / self.width
        logged, coded = self.are("positive", "count"), self.are("categorical")
        columns[..., logged] = np.minimum(columns[..., logged], 0) + np.log1p(np.maximum(columns[..., logged], 0))
        columns[..., coded] = np.where(np.isnan(by_column[..., coded]), np.nan, columns[..., coded] == 0)
        return columns

    def standardise(self, columns: np.ndarray, centres: np.ndarray) -> np.ndarray:
        varying = self.scales > 0
        return np.where(varying, (columns - centres) / np.where(varying, self.scales, 1), 0)

    def targets(self, values: np.ndarray, standardised: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the likelihoods describe, and whether each is observed; shapes (columns, rows) like ``standardised``.

        Counts and indicators stay as they are. A level of a category is in question only if none before it applies.
        """
        recorded = np.where(self.are("count"), values[:, self.variable], self.transform(values)).T
        targets = np.nan_to_num(np.where(self.likelihoods[:, None] == "t", standardised, recorded))
        return targets, (~np.isnan(recorded) | (self.scales == 0)[:, None]) & (
            self.earlier_levels @ (recorded == 1) == 0
        )

    def check_levels(self, values: np.ndarray) -> None:
        """Refuse a code that the fitted series did not have."""
        for variable in np.flatnonzero(np.equal(self.kinds, "categorical")).tolist():
            unknown = np.setdiff1d(values[~np.isnan(values[:, variable]), variable], self.levels(variable))
            if len(unknown):
                raise InputError(
                    f"{quoted(self.names[variable])} was fitted as categorical, without the value {unknown[0]:g}. "
                    "Empty those cells, or fit again with them or with another kind in kinds=."
                )


def encode(series: Series, kinds: Mapping[str, str], *, by_recording: bool, find_held: bool) -> Encoding:
    """Measure a series. With ``by_recording``, continuous and positive variables get a centre in each recording."""
    order = _canonical_order(series)
    names = tuple(series.variables[i] for i in order)
    columns, last_level, held = [], np.zeros(len(names)), np.zeros(len(names))
    for variable, (name, column) in enumerate(zip(names, series.values.T[order], strict=True)):
        values = column[~np.isnan(column)]
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) < 2:
            kinds = {**kinds, name: "continuous"}
        if kinds[name] == "categorical":
            *common, last_level[variable] = levels[np.argsort(-counts, kind="stable")]
            columns += [(variable, level, 1.0) for level in common]
        elif kinds[name] == "binary":
            columns.append((variable, levels[0], levels[1] - levels[0]))
        elif kinds[name] == "continuous":
            columns.append((variable, 0.0, 1.0))
        else:
            columns.append(
                (variable, levels[0], variable_kinds.log_width(values, series.recording_index[~np.isnan(column)]))
            )
        if find_held and OF_KIND[kinds[name]] == "t":
            held[variable] = variable_kinds.held_share(column)
    owner, origin, width = map(np.array, zip(*columns, strict=True))
    unset = np.zeros(0)
    encoding = Encoding(
        names, tuple(kinds[name] for name in names), owner, origin, width, last_level, held, unset, unset
    )

    transformed = encoding.transform(encoding.values_of(series))
    # Dividing first keeps squares of very large or very small values finite.
    size = np.fmax.reduce(np.abs(transformed), axis=0, initial=np.finfo(float).tiny)
    frame = pd.DataFrame(transformed / size)
    own_means = frame.groupby(series.recording_index).mean().reindex(range(len(series.recordings))).to_numpy()
    is_own = by_recording & (encoding.likelihoods == "t") & ~np.isnan(own_means)
    centres = np.where(is_own, own_means, frame.mean().fillna(0).to_numpy())
    scales = np.sqrt(((frame - centres[series.recording_index]) ** 2).mean().fillna(0).to_numpy())
    scales = np.where((scales > _ROUNDING) & (frame.count() >= MIN_OBSERVATIONS), scales, 0)
    return encoding._replace(centres=np.ascontiguousarray(centres * size), scales=scales * size)


def _canonical_order(series: Series) -> list[int]:
    """Sort the variables by their ups and downs, which no change of units alters."""
    within = np.diff(series.recording_index) == 0
    moves = np.nan_to_num(np.sign(np.diff(series.values, axis=0)[within])).astype(np.int8)
    keys = [(moves[:, i].tobytes(), name) for i, name in enumerate(series.variables)]
    return sorted(range(len(keys)), key=keys.__getitem__)
