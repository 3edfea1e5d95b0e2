"""Predictions, forecasts and response curves of a network, on standardised values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesgem.dbn import missing
from bayesgem.dbn.design import Design
from bayesgem.dbn.network import Network, forward

N_PATHS = 1000
_MOST_BANDS, _ROWS_PER_BAND = 8, 120
_UNEVEN_NOISE = 2.0
_BACKGROUND_ROWS = 200
_ROWS_AT_ONCE = 4096

# From a variable and its predicted values to values with noise.
Disturb = Callable[[int, np.ndarray], np.ndarray]


class Surroundings(NamedTuple):
    """What predictions need of the training data.

    Attributes
    ----------
    noise : shape (variables, bands, N_PATHS)
        Evenly spaced quantiles of each variable's errors, in bands of the predicted value.
    band_edges : shape (variables, bands - 1)
    covariance : shape (inputs, inputs)
        Of the windows, to fill holes in a history.
    background : shape (inputs, rows)
        Windows over which a response is averaged.
    rows_used : int, shape (variables,)
    """

    noise: np.ndarray
    band_edges: np.ndarray
    covariance: np.ndarray
    background: np.ndarray
    rows_used: np.ndarray


class Start(NamedTuple):
    """Where a forecast begins: the lagged inputs, and per variable its level's standard error and its lowest value."""

    past: np.ndarray
    level_error: np.ndarray
    floor: np.ndarray


def surroundings_of(network: Network, design: Design) -> Surroundings:
    windows, observed, n_rows = design.windows, design.observed, design.windows.shape[1]
    parts = [windows[:, start : start + _ROWS_AT_ONCE] for start in range(0, n_rows, _ROWS_AT_ONCE)]
    predicted = np.hstack([forward(network, part) for part in parts])
    n_bands = int(np.clip(n_rows // _ROWS_PER_BAND, 1, _MOST_BANDS))
    tables = [
        _errors(own[seen], real[seen], n_bands) for own, real, seen in zip(predicted, windows, observed, strict=False)
    ]
    noise, band_edges = map(np.array, zip(*tables, strict=True))
    # Errors on new rows exceed those on the fitted rows, by Akaike's final prediction error.
    rows_used = observed.sum(axis=1)
    spent = np.minimum((np.count_nonzero(network.kernel, axis=(1, 2)) + 1) / rows_used, 1 / 3)
    noise *= np.sqrt((1 + spent) / (1 - spent))[:, None, None]
    background = windows[:, np.unique(np.linspace(0, n_rows - 1, _BACKGROUND_ROWS).astype(int))]
    covariance = missing.window_covariance(windows, design.n_variables)
    return Surroundings(noise, band_edges, covariance, background, rows_used)


def _errors(predicted: np.ndarray, actual: np.ndarray, n_bands: int) -> tuple[np.ndarray, np.ndarray]:
    """One variable's errors by band. Bands differ only if the errors' size does, as between a flood and low water."""

    def quantiles(errors: np.ndarray) -> np.ndarray:
        return np.interp((np.arange(N_PATHS) + 0.5) / N_PATHS, np.linspace(0, 1, len(errors)), np.sort(errors))

    order = np.argsort(predicted)
    errors, edges = (actual - predicted)[order], predicted[order][len(order) * np.arange(1, n_bands) // n_bands]
    bands = np.array_split(errors, n_bands)
    if 2 * len(bands[-1]) >= _ROWS_PER_BAND and len(np.unique(edges)) == len(edges):
        sizes = [np.abs(band).mean() for band in bands]
        if max(sizes) > _UNEVEN_NOISE * min(sizes):
            return np.array([quantiles(band) for band in bands]), edges
    pooled = quantiles(errors)
    return np.tile(pooled - pooled.mean(), (n_bands, 1)), edges


def completed(past: np.ndarray, surroundings: Surroundings) -> np.ndarray:
    """Replace NaN in the lagged inputs, shape (inputs - variables, rows), by its mean given the others."""
    n_variables = len(surroundings.noise)
    return missing.fill(past, np.isnan(past), surroundings.covariance[n_variables:, n_variables:])


def advance(network: Network, order: np.ndarray, past: np.ndarray, disturb: Disturb | None = None) -> np.ndarray:
    """The next values, shape (variables, rows), each variable taking the lag-0 effects of those before it."""
    windows = np.vstack([np.zeros((len(order), past.shape[1])), past])
    for effect in order:
        own = network.take(slice(effect, effect + 1))
        used = np.flatnonzero(own.kernel[0].any(axis=0))
        windows[effect] = forward(own._replace(kernel=own.kernel[..., used]), windows[used])[0]
        if disturb is not None:
            windows[effect] = disturb(effect, windows[effect])
    return windows[: len(order)]


def simulate_paths(
    members: Sequence[tuple[Network, np.ndarray]], start: Start, surroundings: Surroundings, steps: int, seed: int
) -> np.ndarray:
    """Paths, shape (steps, variables, N_PATHS), from one history, shared out among networks with their orders.

    Every step deals out all the quantiles of the noise, which makes means and intervals far steadier than free draws.
    """
    rng = np.random.default_rng(seed)
    n_variables = len(start.floor)
    ranks = rng.permuted(np.broadcast_to(np.arange(N_PATHS, dtype=np.int16), (steps, n_variables, N_PATHS)), axis=2)
    level = start.level_error[:, None] * rng.standard_normal((n_variables, N_PATHS))
    paths = np.empty(ranks.shape)

    def disturb(step: int, share: np.ndarray, effect: int, predicted: np.ndarray) -> np.ndarray:
        band = np.searchsorted(surroundings.band_edges[effect], predicted, side="right")
        noise = surroundings.noise[effect, band, ranks[step, effect, share]]
        return np.maximum(predicted + noise, start.floor[effect] - level[effect, share])

    for (network, order), share in zip(members, np.array_split(np.arange(N_PATHS), len(members)), strict=True):
        state = start.past[:, None] - np.tile(level[:, share], (len(start.past) // n_variables, 1))
        for step in range(steps):
            values = advance(network, order, state, partial(disturb, step, share))
            paths[step][:, share] = values + level[:, share]
            state = np.vstack([values, state])[: len(start.past)]
    return paths


def response_curve(network: Network, effect: int, input_: int, grid: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The mean prediction for the effect, shape (grid,), with one input set to each value and the others as seen."""
    own = network.take(slice(effect, effect + 1))
    used = np.union1d(np.flatnonzero(own.kernel[0].any(axis=0)), [input_])
    windows = np.tile(background[used], len(grid))
    windows[np.searchsorted(used, input_)] = np.repeat(grid, background.shape[1])
    return forward(own._replace(kernel=own.kernel[..., used]), windows).reshape(len(grid), -1).mean(axis=1)


def effect_size(network: Network, effect: int, input_: int, background: np.ndarray) -> float:
    """How much an input moves the prediction, in standard deviations of the effect, as it varies by itself."""
    own = network.take(slice(effect, effect + 1))
    swapped = background.copy()
    swapped[input_] = np.random.default_rng(0).permutation(background[input_])
    return float(np.sqrt(np.mean(np.square(forward(own, background) - forward(own, swapped))) / 2))
