"""A fitted model with what predictions need of its training data, and the way back to the user's units."""

from typing import Any, NamedTuple

import numpy as np

from bayesgem.dbn import missing
from bayesgem.dbn.baselines.calendar import Calendar, clock_of
from bayesgem.dbn.design import Design
from bayesgem.dbn.encoding import MIN_OBSERVATIONS, Encoding
from bayesgem.dbn.network import take
from bayesgem.dbn.outcome import Model, Outcome
from bayesgem.dbn.prediction.simulation import N_PATHS, Errors, predictors
from bayesgem.dbn.series.series import Series

_MOST_BANDS, _ROWS_PER_BAND = 8, 120
_UNEVEN_NOISE = 2.0
_BACKGROUND_ROWS = 400


class Training(NamedTuple):
    """What is kept of the fitted rows.

    Attributes
    ----------
    covariance : shape (inputs, inputs)
        Of the windows, to fill holes in a history.
    background, background_rows
        Windows (inputs, rows) over which an effect is averaged, and their rows in the series.
    rows_used : int, shape (variables,)
    extent : shape (2, columns), optional
        The lowest and the highest standardised value.
    """

    errors: Errors
    covariance: np.ndarray
    background: np.ndarray
    background_rows: np.ndarray
    rows_used: np.ndarray
    extent: np.ndarray | None = None

    @classmethod
    def of(cls, series: Series, design: Design, outcome: Outcome) -> Training:
        model, calendar = outcome.model, outcome.baselines.calendar
        n_rows, is_real = len(design.rows), design.encoding.likelihoods == "t"
        predicted = predictors(model, design.windows) + offsets_of(series, design.rows, model, calendar)
        errors = (design.targets - predicted) * is_real[:, None]
        counts = np.maximum(design.observed.sum(axis=1), 1)
        mean, n_bands = (
            (errors * design.observed).sum(axis=1) / counts,
            int(np.clip(n_rows // _ROWS_PER_BAND, 1, _MOST_BANDS)),
        )
        columns = zip(
            predicted + mean[:, None], errors - mean[:, None], design.observed | ~is_real[:, None], strict=True
        )
        quantiles, band_edges = map(
            np.array,
            zip(*(_by_band(predicted[seen], error[seen], n_bands) for predicted, error, seen in columns), strict=True),
        )
        # Errors on new rows exceed those on the fitted rows, by Akaike's final prediction error.
        spent = np.minimum(
            (np.count_nonzero(model.network.kernel, axis=(1, 2)) + 1) / counts + outcome.baselines.spent, 1 / 3
        )
        # Draws from the posterior bring the doubt about the network with them.
        doubt = spent if outcome.draws is None else np.minimum(outcome.baselines.spent, spent)
        quantiles *= np.sqrt((1 + doubt) / (1 - spent))[:, None, None]
        # Evenly spaced rows could all fall on one phase of a cycle.
        kept = np.sort(np.random.default_rng(0).permutation(n_rows)[:_BACKGROUND_ROWS])
        return cls(
            Errors(mean, quantiles, band_edges),
            missing.window_covariance(design.windows, design.n_columns),
            design.windows.take(kept, axis=1),
            design.rows[kept],
            design.observed.sum(axis=1)[design.encoding.first_columns],
            np.quantile(design.windows[: design.n_columns], [0, 1], axis=1),
        )


def offsets_of(series: Series, rows: np.ndarray, model: Model, calendar: Calendar) -> np.ndarray:
    """The baseline by time and by recording at some rows of the fitted series."""
    return model.baseline.at(calendar, clock_of(series.index.get_level_values(-1))[rows], series.recording_index[rows])


def _by_band(predicted: np.ndarray, errors: np.ndarray, n_bands: int) -> tuple[np.ndarray, np.ndarray]:
    """One column's errors by band. Bands differ only if the errors' size does, as between a flood and low water."""

    def quantiles(errors: np.ndarray) -> np.ndarray:
        return np.interp((np.arange(N_PATHS) + 0.5) / N_PATHS, np.linspace(0, 1, len(errors)), np.sort(errors))

    order = np.argsort(predicted)
    errors, edges = errors[order], predicted[order][len(order) * np.arange(1, n_bands) // n_bands]
    bands = np.array_split(errors, n_bands)
    if 2 * len(bands[-1]) >= _ROWS_PER_BAND and len(np.unique(edges)) == len(edges):
        sizes = [np.abs(band).mean() for band in bands]
        if max(sizes) > _UNEVEN_NOISE * min(sizes):
            return np.array([quantiles(band) for band in bands]), edges
    pooled = quantiles(errors)
    return np.tile(pooled - pooled.mean(), (n_bands, 1)), edges


class Predictive(NamedTuple):
    """All that predictions draw on."""

    series: Series
    encoding: Encoding
    max_lag: int
    model: Model
    calendar: Calendar
    loadings: np.ndarray
    training: Training

    @property
    def places(self) -> list[int]:
        """Each of the user's variables' place in the core's order."""
        return [self.encoding.names.index(name) for name in self.series.variables]

    def completed(self, windows: np.ndarray) -> np.ndarray:
        """Replace NaN in windows, or in their lagged inputs alone, by its mean given the others."""
        first = len(self.training.covariance) - len(windows)
        return missing.fill(windows, np.isnan(windows), self.training.covariance[first:, first:])

    def with_error_scales(self, models: Model) -> Model:
        """Stacked models, each with the size of its errors on the background against that of the fit's."""
        windows, rows, is_real = (
            self.training.background,
            self.training.background_rows,
            self.encoding.likelihoods == "t",
        )
        modes, clock = models._replace(deviation=None), clock_of(self.series.index.get_level_values(-1))[rows]
        spreads = []
        for model in (self.model, *(take(modes, i) for i in range(len(modes.order)))):
            offsets = model.baseline.at(self.calendar, clock, self.series.recording_index[rows])
            spreads.append((windows[: len(is_real)] - predictors(model, windows) - offsets).std(axis=1) + 1e-9)
        return models._replace(error_scale=np.where(is_real, np.divide(spreads[1:], spreads[0]), 1))

    def as_recorded(self, values: np.ndarray) -> np.ndarray:
        """Turn the indicators among ``values`` (..., variables in the user's order) into the two recorded values."""
        encoding = self.encoding
        columns = encoding.first_columns[self.places]
        return np.where(
            encoding.are("binary")[columns], encoding.origin[columns] + encoding.width[columns] * values, values
        )

    def in_units(
        self, targets: np.ndarray, centres: np.ndarray, *, are_means: bool, columns: Any = slice(None)
    ) -> np.ndarray:
        """Targets (..., columns) in the user's units; an indicator stays as it is.

        The mean of a positive variable exceeds the value at its mean logarithm, by Duan's smearing factor.
        """
        encoding, is_positive = self.encoding, self.encoding.are("positive")
        values = np.where(encoding.likelihoods[columns] == "t", centres + encoding.scales[columns] * targets, targets)
        if (logged := np.arange(len(is_positive))[columns][is_positive[columns]]).size:
            growth = np.exp(np.minimum(values[..., is_positive[columns]], 300))
            if are_means:
                growth *= np.exp(encoding.scales[logged, None, None] * self.training.errors.quantiles[logged]).mean(
                    axis=(1, 2)
                )
            values[..., is_positive[columns]] = np.maximum(
                encoding.origin[logged] + encoding.width[logged] * (growth - 1), 0
            )
        # Nothing can be predicted of a variable that was hardly ever observed.
        is_unknown = np.zeros(len(is_positive), dtype=bool)
        for column in np.flatnonzero(encoding.scales == 0):
            recorded = self.series.values[:, self.series.variables.index(encoding.names[encoding.variable[column]])]
            is_unknown[column] = np.count_nonzero(~np.isnan(recorded)) < MIN_OBSERVATIONS
        return np.where(is_unknown[columns], np.nan, values)

    def by_variable(self, values: np.ndarray) -> np.ndarray:
        """From (..., columns) to (..., variables) in the user's order. A category gets its most probable level."""
        encoding, result = self.encoding, values[..., self.encoding.first_columns]
        for variable in np.flatnonzero(np.equal(encoding.kinds, "categorical")).tolist():
            chances = values[..., encoding.variable == variable]
            likeliest = np.concatenate([chances, 1 - chances.sum(axis=-1, keepdims=True)], axis=-1).argmax(axis=-1)
            result[..., variable] = np.where(np.isnan(chances[..., 0]), np.nan, encoding.levels(variable)[likeliest])
        return result[..., self.places]
