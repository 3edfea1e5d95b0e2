"""Sparse, mostly linear systems, recorded as real ones are: on other scales, in panels, under shared baselines."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit, softmax

KINDS = (
    "linear",
    "heavy_tailed",
    "log_normal",
    "mixed",
    "games",
    "panel",
    "cycle",
    "schedule",
    "steps",
    "hidden",
    "held",
    "delayed",
)

_BURN_IN = 30
_LENGTHS = {"games": 40, "panel": 8}  # of a recording
_MIXED = ("continuous", "binary", "count", "categorical", "positive")
_LEVELS = np.array(["a", "b", "c", "d"])
_LONG_DELAY = 20
_HELD_FOR = 5


def draw(
    kind: str, n_variables: int, n_rows: int, max_lag: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """A series of one of the `KINDS`, and its graph with the axes lag, cause, effect."""
    order = rng.permutation(n_variables)
    slopes = _slopes(order, max_lag, kind == "delayed", rng)
    length = min(_LENGTHS.get(kind, n_rows), n_rows)
    shape = (len(slopes) + _BURN_IN + length, -(-n_rows // length), n_variables)
    noise = rng.standard_t(3, shape) if kind == "heavy_tailed" else rng.normal(size=shape)
    time = np.arange(-shape[0] + length, length)[:, None, None]
    sizes = rng.uniform(1, 2, n_variables) * rng.choice([-1, 1], n_variables)
    if kind == "cycle":
        noise += 2 * sizes * np.sin(2 * np.pi * time / 24 + rng.uniform(0, 2 * np.pi, n_variables))
    elif kind == "schedule":
        noise += 2 * sizes * ((time % 24 >= 8) & (time % 24 < 18) & (time // 24 % 7 < 5))
    elif kind == "steps":
        noise += (
            2
            * sizes
            * sum(
                sign * (time > at * length)
                for sign, at in zip((1, -1, 1), np.sort(rng.uniform(0.1, 0.9, 3)), strict=True)
            )
        )
    elif kind == "hidden":
        memory = rng.uniform(0, 0.8)
        noise += sizes * lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(*shape[:2], 1)), axis=0)

    kinds = np.resize(_MIXED, n_variables) if kind in ("mixed", "games") else np.full(n_variables, "continuous")
    values = _run(slopes, order, kinds, noise, rng)[-length:]
    if kind == "panel":
        values += rng.normal(size=shape[1:])
    values = values.swapaxes(0, 1).reshape(-1, n_variables)[:n_rows]
    if kind == "log_normal":
        values = np.exp(0.7 * values)
    elif kind == "held":
        values[:, ::4] = values[np.arange(n_rows) // _HELD_FOR * _HELD_FOR, ::4]

    series = pd.DataFrame(values, columns=[f"x{i}" for i in range(n_variables)])
    for name in series.columns[kinds == "categorical"]:
        series[name] = _LEVELS[series[name].astype(int)]
    if kind in _LENGTHS:
        series["recording"] = np.arange(n_rows) // length
    elif kind in ("cycle", "schedule"):
        series.index = pd.date_range("2024-01-01", periods=n_rows, freq="h", name="time")
    return series, slopes != 0


def _slopes(order: np.ndarray, max_lag: int, is_delayed: bool, rng: np.random.Generator) -> np.ndarray:
    """Each variable follows its own last value, and there are as many edges between variables. They form no loop."""
    slopes = np.zeros((max(max_lag, _LONG_DELAY * is_delayed) + 1, len(order), len(order)))
    slopes[1:2] = np.diag(rng.uniform(0.4, 0.8, len(order)))
    earlier, later = np.triu_indices(len(order), 1)
    chosen = rng.permutation(len(earlier))[: len(order)]
    lags = rng.integers(max_lag + 1, size=len(chosen))
    lags[: int(is_delayed)] = len(slopes) - 1
    slopes[lags, order[earlier[chosen]], order[later[chosen]]] = rng.uniform(0.3, 0.6, len(chosen)) * rng.choice(
        [-1, 1], len(chosen)
    )
    return slopes


def _run(
    slopes: np.ndarray, order: np.ndarray, kinds: np.ndarray, noise: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Values of the shape of ``noise``: (steps, recordings, variables). A variable acts through its ``state``."""
    values, states = np.zeros((2, *noise.shape))
    scores = rng.permuted(np.tile([-1.5, -0.5, 0.5, 1.5], (len(order), 1)), axis=1)
    for step in range(len(slopes), len(noise)):
        for j in order:
            drive = np.einsum("lrc,lc->r", states[step - np.arange(len(slopes))], slopes[..., j])
            if kinds[j] == "binary":
                value = rng.random(len(drive)) < expit(1.5 * drive - 1)
                state = 2 * value - 0.6
            elif kinds[j] == "count":
                value = rng.poisson(3 * np.exp(np.tanh(drive / 2)) * rng.gamma(10, 0.1, len(drive)))
                state = 2 * np.log((1 + value) / 4)
            elif kinds[j] == "categorical":
                value = (
                    softmax(drive[:, None] * scores[j], axis=1).cumsum(axis=1)[:, :-1] < rng.random((len(drive), 1))
                ).sum(axis=1)
                state = scores[j, value]
            else:
                state = drive + noise[step, :, j]
                value = np.exp(0.6 * state) if kinds[j] == "positive" else state
            values[step, :, j], states[step, :, j] = value, state
    return values
