"""What a fit leaves unexplained, and whether that looks like the noise which it assumes."""

import numpy as np
import pandas as pd
from scipy.special import betainc, chdtrc

from bayesgem.dbn.design import window_ends
from bayesgem.dbn.likelihoods import count_shape, mean_and_derivative
from bayesgem.dbn.prediction.forecasts import tails
from bayesgem.dbn.prediction.history import History
from bayesgem.dbn.prediction.predictive import Predictive
from bayesgem.dbn.prediction.simulation import N_PATHS
from bayesgem.errors import InputError
from bayesgem.messages import counted

_LAGS_TESTED = 10


def check(fit: Predictive, history: History, level: float) -> pd.DataFrame:
    """A category is judged by its most common level against the others."""
    encoding, series, (low, high) = fit.encoding, history.series, tails(level)
    if not len(ends := window_ends(series.recording_index, series.position, fit.max_lag)):
        raise InputError(f"No row of this series has {counted(fit.max_lag, 'step')} before it. Give a longer one.")
    predicted, targets, observed = history.predicted(fit, ends)
    values, rows = encoding.values_of(series), []
    # Steps of different recordings are never within the tested lags of each other.
    places = (series.position + series.recording_index * np.int64(series.position.max() + 1 + _LAGS_TESTED))[ends]
    for name in series.variables:
        variable = encoding.names.index(name)
        column = encoding.first_columns[variable]
        is_fresh = (np.diff(values[:, variable], prepend=np.nan) != 0)[ends] | (encoding.held[variable] == 0)
        if not (seen := observed[column] & is_fresh & (encoding.scales[column] > 0)).any():
            rows.append([np.nan] * 5)
            continue
        target, mean = (
            targets[column, seen],
            mean_and_derivative(encoding.likelihoods[column], predicted[column, seen])[0],
        )
        below, up_to = _probabilities(fit, column, target, mean)
        inside = (np.clip(up_to, low, high) - np.clip(below, low, high)) / np.maximum(up_to - below, 1e-300)
        centres = history.centres[ends[seen]][:, [column]]
        actual, expected = (
            fit.in_units(side[:, None], centres, are_means=is_mean, columns=[column])
            for side, is_mean in ((target, False), (mean, True))
        )
        # The residuals' ranks in their own distributions, which no spike dominates.
        ranks = (below + up_to) / 2 - 0.5
        correlations, n_pairs = _autocorrelations(ranks, places[seen])
        p_value = chdtrc(np.count_nonzero(n_pairs), np.nansum(n_pairs * correlations**2))
        of_sizes = _autocorrelations(np.abs(ranks), places[seen])[0][0]
        rows.append([correlations[0], p_value, np.sqrt(np.mean((actual - expected) ** 2)), of_sizes, inside.mean()])
    table = pd.DataFrame(rows, columns=["autocorrelation", "p_value", "spread", "spread_autocorrelation", "coverage"])
    table.insert(0, "variable", series.variables)
    return table


def _probabilities(fit: Predictive, column: int, target: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The model's probability of a value below each target, and of one up to it."""
    likelihood, errors = fit.encoding.likelihoods[column], fit.training.errors
    if likelihood == "bernoulli":
        return target * (1 - mean), 1 - (1 - target) * mean
    if likelihood == "negative binomial":
        shape = float(count_shape(fit.model.noise[column]))
        return betainc(shape, target, shape / (shape + mean)) * (target > 0), betainc(
            shape, target + 1, shape / (shape + mean)
        )
    band, ranks = np.searchsorted(errors.band_edges[column], mean, side="right"), np.zeros(len(mean))
    for at, quantiles in enumerate(errors.quantiles[column]):
        ranks[band == at] = np.searchsorted(quantiles, (target - mean)[band == at])
    return ranks / (N_PATHS + 1), (ranks + 1) / (N_PATHS + 1)


def _autocorrelations(values: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At the lags from 1 on, with the number of pairs behind each."""
    centred, wanted = values - values.mean(), places + np.arange(1, _LAGS_TESTED + 1)[:, None]
    later = np.searchsorted(places, wanted).clip(max=len(places) - 1)
    is_pair = places[later] == wanted
    scale = is_pair.sum(axis=1) * centred.var()
    return (is_pair * centred * centred[later]).sum(axis=1) / np.where(scale > 0, scale, np.nan), is_pair.sum(axis=1)
