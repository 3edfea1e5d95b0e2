"""Run PCMCI+ or VARLiNGAM on a series, in an environment that has them: peers_series.py METHOD FILE.npy MAX_LAG.

Prints the seconds of the fit, without imports, and the edges as [cause, effect, lag].
"""

import json
import sys
import time

import numpy as np
from lingam import VARLiNGAM
from tigramite.data_processing import DataFrame
from tigramite.independence_tests.parcorr import ParCorr
from tigramite.pcmci import PCMCI


def pcmci(values: np.ndarray, max_lag: int) -> np.ndarray:
    """Partial correlation at the level 0.01. A link without a direction counts both ways."""
    graph = PCMCI(DataFrame(values), ParCorr()).run_pcmciplus(tau_max=max_lag, pc_alpha=0.01)["graph"]
    return np.argwhere((graph != "") & (graph != "<--"))


def varlingam(values: np.ndarray, max_lag: int) -> np.ndarray:
    """All lags up to max_lag, and a threshold of 0.05."""
    weights = VARLiNGAM(lags=max_lag, criterion=None, random_state=0).fit(values).adjacency_matrices_
    return np.argwhere(np.abs(weights).transpose(2, 1, 0) > 0.05)


if __name__ == "__main__":
    method, path, max_lag = sys.argv[1:]
    values = np.load(path)
    started = time.perf_counter()
    edges = {"pcmci": pcmci, "varlingam": varlingam}[method]((values - values.mean(0)) / values.std(0), int(max_lag))
    seconds = time.perf_counter() - started
    print(json.dumps({"first": seconds, "edges": [[f"x{i}", f"x{j}", lag] for i, j, lag in edges.tolist()]}))
