"""A small system with a known graph. Most tests share its size, and so its compiled code."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

PUBLISHED = {"l1": 0.005, "l2": 0.01, "threshold": 0.3}
MODES = {"auto": {}, "published": PUBLISHED}
CATCHMENT_EDGES = {("rain", "river", 2), ("river", "level", 0), ("level", "level", 1)}


def catchment(n_rows=500, seed=0):
    """Rain raises the river two steps later; the river lowers the level at once; the wind does nothing."""
    rain, wind, first, second = np.random.default_rng(seed).normal(size=(4, n_rows))
    river = 2 * np.tanh(np.roll(rain, 2)) + 0.5 * first
    level = np.zeros(n_rows)
    for row in range(n_rows):
        level[row] = 0.5 * level[row - 1] - 0.7 * river[row] + second[row]
    return pd.DataFrame({"rain": 5 + 2 * rain, "river": 100 + 10 * river, "wind": wind, "level": level})


def noise(n_rows=500, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(n_rows, 4)), columns=list("abcd"))


def smooth(shocks, memory, axis=0):
    return lfilter([1], [1, -memory], shocks, axis=axis)


def rate(check, n_seeds=10):
    """The share of the seeds 0, 1, ... for which a check holds."""
    return np.mean([bool(check(seed)) for seed in range(n_seeds)])


def edge_set(result):
    return set(result.edges[["cause", "effect", "lag"]].itertuples(index=False, name=None))


def edge(result, cause, effect, lag):
    """One row of the edges."""
    return result.edges.set_index(["cause", "effect", "lag"]).loc[cause, effect, lag]


def cross_pairs(result):
    return {(cause, effect) for cause, effect, _ in edge_set(result) if cause != effect}
