"""SciPy's L-BFGS-B, handed only the variables that can move."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize

from bayesgem.dbn.network import Array

# A run has settled when this many iterations together gain less than the tolerance.
PATIENCE = 5
_FIRST_RUN = 25


class Solution(NamedTuple):
    """Where a solver stopped. Under ``vmap`` every field gains a first axis."""

    vector: Array
    value: Array
    converged: Array
    evaluations: Array


def minimise(
    function: Callable[[np.ndarray], tuple[Array, Array]],
    start: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    tolerance: float,
    max_evaluations: int,
) -> Solution:
    """Minimise a function under bounds.

    L-BFGS-B pays for every variable in every iteration, also for those that rest on a bound, as nearly all kernel
    weights do. So it gets a working set: the variables that are off their bounds or that the gradient pulls off them.
    The set is drawn up anew from the full gradient after each run, and runs double in length.

    Parameters
    ----------
    function
        Returns the value and the gradient at a vector of the dtype of ``start``.
    tolerance
        The search ends when the last iterations gained less than this, and the gradient outside the working set
        promises no more.
    """
    vector = np.clip(start, lower, upper)
    value, gradient = map(np.asarray, function(vector))
    evaluations, iterations = 1, _FIRST_RUN
    finished, moved = False, np.zeros(len(vector), dtype=bool)
    while np.isfinite(value):
        free = ~(((vector <= lower) & (gradient >= 0)) | ((vector >= upper) & (gradient <= 0)))
        if not free.any() or (finished and np.square(gradient[free & ~moved]).sum() <= tolerance / 4):
            return Solution(vector, float(value), True, evaluations)
        if evaluations >= max_evaluations:
            break
        run = _Run(function, vector, value, gradient, np.flatnonzero(free), tolerance)
        finished, moved = run.search(lower, upper, min(iterations, max_evaluations - evaluations)), free
        vector, value, gradient = run.best
        evaluations += run.evaluations
        iterations *= 2
    return Solution(vector, float(value), False, evaluations)


class _Run:
    """One call of L-BFGS-B on a working set. It keeps the best point with its full gradient."""

    def __init__(
        self,
        function: Callable,
        vector: np.ndarray,
        value: Array,
        gradient: Array,
        moving: np.ndarray,
        tolerance: float,
    ) -> None:
        self.function, self.moving, self.tolerance = function, moving, tolerance
        self.best = (vector, value, gradient)
        self.values = [float(value)]
        self.evaluations = 0

    def search(self, lower: np.ndarray, upper: np.ndarray, iterations: int) -> bool:
        """Run, and say whether the search came to rest before it ran out of iterations."""
        limits = lower[self.moving], upper[self.moving]
        result = scipy.optimize.minimize(
            self._evaluate,
            self.best[0][self.moving].astype(float),
            jac=True,
            method="L-BFGS-B",
            # SciPy reads bounds one by one, which takes as long as a short run.
            bounds=scipy.optimize.Bounds(*limits) if np.isfinite(limits).any() else None,
            callback=self._stop_when_settled,
            options={"maxiter": iterations, "ftol": 0.0, "gtol": 0.0, "maxls": 12},
        )
        return result.nit < iterations

    def _evaluate(self, part: np.ndarray) -> tuple[float, np.ndarray]:
        vector = self.best[0].copy()
        vector[self.moving] = part
        value, gradient = map(np.asarray, self.function(vector))
        self.evaluations += 1
        if not np.isfinite(value):
            # SciPy takes an infinite value for success; a large one makes it step back.
            return 1e3 * (1 + abs(self.values[0])), np.zeros(len(part))
        if value < self.best[1]:
            self.best = (vector, value, gradient)
        return float(value), gradient[self.moving].astype(float)

    def _stop_when_settled(self, intermediate_result: scipy.optimize.OptimizeResult) -> None:
        self.values.append(intermediate_result.fun)
        if len(self.values) > PATIENCE and self.values[-1 - PATIENCE] - self.values[-1] <= self.tolerance:
            raise StopIteration
