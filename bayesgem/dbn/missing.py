"""Fill the holes in lagged windows from a normal model of the whole window.

Filling with means, or by interpolation, changes the covariances and so makes false edges. Random draws given the
rest of the window keep them. A row whose target was drawn is then left out for that variable.
"""

import numpy as np
import pandas as pd

_ROUNDS = 5
_VALUES_AT_ONCE = 2**22
_JITTER = 1e-6


def window_covariance(windows: np.ndarray, n_columns: int) -> np.ndarray:
    """Second moments of (inputs, rows), with those between variables shrunk where rows are few."""
    n_inputs, n_rows = windows.shape
    variable = np.arange(n_inputs) % n_columns
    kept = np.where(variable[:, None] == variable, 1, 1 - n_inputs / (n_inputs + 2 * n_rows))
    return windows @ windows.T / n_rows * kept + _JITTER * np.eye(n_inputs)


def first_guesses(values: np.ndarray) -> np.ndarray:
    """Interpolate standardised values, (rows, columns), as far as each variable persists between observations.

    What the guesses say of two lags that are never observed together is not corrected later.
    """
    observed = (column[~np.isnan(column)] for column in values.T)
    persistence = np.array(
        [
            column_values[1:] @ column_values[:-1] / (column_values @ column_values + _JITTER)
            for column_values in observed
        ]
    ).clip(0, 1)
    interpolated = pd.DataFrame(values).interpolate(limit_direction="both").to_numpy()
    return np.where(np.isnan(values), persistence * interpolated, values)


def impute(windows: np.ndarray, holes: np.ndarray, n_columns: int, rng: np.random.Generator) -> np.ndarray:
    """Alternate between the covariance and draws from it. ``windows`` holds first guesses in its ``holes``."""
    for _ in range(_ROUNDS if holes.any() else 0):
        windows = fill(windows, holes, window_covariance(windows, n_columns), rng)
    return windows


def fill(
    windows: np.ndarray, holes: np.ndarray, covariance: np.ndarray, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Replace the holes, shape (inputs, rows), by draws given the rest of their row, or without ``rng`` by means."""
    filled = np.where(holes, 0, windows)
    counts = holes.sum(axis=0)
    if not counts.any():
        return filled
    precision = np.linalg.inv(covariance)
    root = np.linalg.cholesky(precision)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        n_parts = -(-len(alike) * max(count**2, len(windows)) // _VALUES_AT_ONCE)
        for rows in np.array_split(alike, min(n_parts, len(alike))):
            places = np.nonzero(holes[:, rows].T)[1].reshape(len(rows), count)
            gradient = -filled[:, rows].T @ precision
            if rng is not None:
                gradient += rng.standard_normal(gradient.shape) @ root.T
            blocks = precision[places[:, :, None], places[:, None, :]]
            values = np.linalg.solve(blocks, np.take_along_axis(gradient, places, axis=1)[..., None])
            filled[places, rows[:, None]] = values[..., 0]
    return filled
