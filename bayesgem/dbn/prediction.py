"""Predictions, forecasts and response curves of a network, on standardised values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgem.dbn import missing
from bayesgem.dbn.design import Design
from bayesgem.dbn.network import Network, forward

N_PATHS = 1000
_BACKGROUND_ROWS = 200
_ROWS_AT_ONCE = 4096


class Surroundings(NamedTuple):
    """What predictions need of the training data.

    Attributes
    ----------
    noise : shape (variables, N_PATHS)
        Evenly spaced quantiles of each variable's errors.
    covariance : shape (inputs, inputs)
        Of the windows, to fill holes in a history.
    background : shape (inputs, rows)
        Windows over which a response is averaged.
    rows_used : int, shape (variables,)
    """

    noise: np.ndarray
    covariance: np.ndarray
    background: np.ndarray
    rows_used: np.ndarray


def surroundings_of(network: Network, design: Design) -> Surroundings:
    windows, observed, n_rows = design.windows, design.observed, design.windows.shape[1]
    parts = [windows[:, start : start + _ROWS_AT_ONCE] for start in range(0, n_rows, _ROWS_AT_ONCE)]
    errors = windows[: design.n_variables] - np.hstack([forward(network, part) for part in parts])
    levels = (np.arange(N_PATHS) + 0.5) / N_PATHS
    ordered = (np.sort(own[seen]) for own, seen in zip(errors, observed, strict=True))
    noise = np.array([np.interp(levels, np.linspace(0, 1, len(own)), own) for own in ordered])
    # Errors on new rows exceed those on the fitted rows, by Akaike's final prediction error.
    rows_used = observed.sum(axis=1)
    spent = np.minimum((np.count_nonzero(network.kernel, axis=(1, 2)) + 1) / rows_used, 1 / 3)
    noise = (noise - noise.mean(axis=1, keepdims=True)) * np.sqrt((1 + spent) / (1 - spent))[:, None]
    background = windows[:, np.unique(np.linspace(0, n_rows - 1, _BACKGROUND_ROWS).astype(int))]
    return Surroundings(noise, missing.window_covariance(windows, design.n_variables), background, rows_used)


def completed(past: np.ndarray, surroundings: Surroundings) -> np.ndarray:
    """Replace NaN in the lagged inputs, shape (inputs - variables, rows), by its mean given the others."""
    n_variables = len(surroundings.noise)
    return missing.fill(past, np.isnan(past), surroundings.covariance[n_variables:, n_variables:])


def advance(network: Network, order: np.ndarray, past: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
    """The next values, shape (variables, rows), each variable taking the lag-0 effects of those before it."""
    windows = np.vstack([np.zeros((len(order), past.shape[1])), past])
    for effect in order:
        own = network.take(slice(effect, effect + 1))
        used = np.flatnonzero(own.kernel[0].any(axis=0))
        windows[effect] = forward(own._replace(kernel=own.kernel[..., used]), windows[used])[0]
        if noise is not None:
            windows[effect] += noise[effect]
    return windows[: len(order)]


def simulate_paths(
    members: Sequence[tuple[Network, np.ndarray]], past: np.ndarray, noise: np.ndarray, steps: int, seed: int
) -> np.ndarray:
    """Paths, shape (steps, variables, N_PATHS), from one history, shared out among networks with their orders.

    Every step deals out all the quantiles of the noise, which makes means and intervals far steadier than free draws.
    """
    rng = np.random.default_rng(seed)
    paths = np.stack([rng.permuted(noise, axis=1) for _ in range(steps)])
    for (network, order), share in zip(members, np.array_split(np.arange(N_PATHS), len(members)), strict=True):
        state = np.repeat(past[:, None], len(share), axis=1)
        for step in paths:
            step[:, share] = advance(network, order, state, step[:, share])
            state = np.vstack([step[:, share], state])[: len(past)]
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
