"""The plain baseline: the published schedule on the package's own objective, in float64, with SciPy's defaults."""

from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg
import scipy.optimize

from bayesgem.dbn.design import lagged
from bayesgem.dbn.network import Network, input_strengths
from bayesgem.dbn.solvers.objective import Blocks, Layout, Objective, split, to_network, value_and_gradient


class Baseline(NamedTuple):
    strengths: np.ndarray  # (lag, cause, effect)
    objective: float
    evaluations: int


def fit_baseline(
    values: np.ndarray, max_lag: int, l1: float = 0.005, l2: float = 0.01, hidden: int = 10, seed: int = 0
) -> Baseline:
    """Drive h to 1e-8, raising rho tenfold whenever a solve fails to cut it to a quarter."""
    n_variables = values.shape[1]
    windows = lagged((values - values.mean(0)) / values.std(0), np.arange(max_lag, len(values)), max_lag)
    n_inputs, n_rows = windows.shape
    layout, tail = Layout(n_variables, n_inputs, (hidden,)), np.zeros((n_variables, hidden), np.float32)

    size = n_variables * (2 * hidden * n_inputs + 2 * hidden + 1)
    vector = np.random.default_rng(seed).uniform(-1, 1, size) / np.sqrt(n_inputs)
    split(vector, layout)[0].weights[0][...] *= np.sqrt(n_inputs / hidden)
    lower, upper = np.full(size, -np.inf), np.full(size, np.inf)
    for (positive, negative), where in (
        (split(lower, layout), ...),
        (split(upper, layout), (range(n_variables), slice(None), range(n_variables))),
    ):
        positive.kernel[where] = negative[where] = 0

    with jax.enable_x64(True):
        weights, zeros = np.full((1, n_variables, n_rows), 1 / n_rows), np.zeros((n_variables, 1))
        blocks = Blocks(windows[None], windows[None, :n_variables], np.zeros((1, n_variables, 0, n_rows)), weights)
        ridge = Network(l2, (0.0, 0.0), (l2,), 0.0, None)
        data = jax.device_put(
            Objective(blocks, np.float32(l1), ridge, tail, np.zeros(n_variables, np.int32), zeros, zeros[:, 0])
        )

        def function(vector: np.ndarray, rho: float, alpha: float) -> tuple[float, np.ndarray]:
            value, gradient = value_and_gradient(np.array(vector), data._replace(rho=rho, alpha=alpha), layout)
            return float(value), np.asarray(gradient)

        rho, alpha, h, evaluations = 1.0, 0.0, np.inf, 0
        while h > 1e-8 and rho < 1e16:
            while rho < 1e16:
                result = scipy.optimize.minimize(
                    function, vector, (rho, alpha), "L-BFGS-B", jac=True, bounds=scipy.optimize.Bounds(lower, upper)
                )
                vector, evaluations = result.x, evaluations + result.nfev
                strengths = input_strengths(to_network(vector, layout, tail))
                new_h = np.trace(scipy.linalg.expm(strengths[:, :n_variables] ** 2)) - n_variables
                if new_h <= h / 4:
                    break
                rho *= 10
            h = new_h
            alpha += rho * h
        objective = function(vector, 0.0, 0.0)[0]
    return Baseline(strengths.T.reshape(max_lag + 1, n_variables, n_variables), objective, evaluations)
