"""Levenberg-Marquardt steps to the posterior modes of small networks.

JAX sums over the rows. The steps themselves are loops on the host, in double precision and over the free weights
alone: under ``jit`` they would be compiled again for every size of network.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesgem.compiled import loop
from bayesgem.dbn.search import kernels
from bayesgem.dbn.search.kernels import ROUNDING
from bayesgem.dbn.search.stack import Stack

_HOPE = 0.1  # a fit also ends when a step gains less than this share of what it lacks to its rival


class Effort(NamedTuple):
    """For each column, the log-likelihood of its ``rival`` and the gain below which its fit ends; and its steps."""

    rival: np.ndarray
    tolerance: np.ndarray
    fewest: int
    most: int


class Mode(NamedTuple):
    """The best point of each column so far, and the step that would come next.

    Attributes
    ----------
    point, precision, gradient, step : shape (columns, weights + noise)
        The prior's precision is 0 for a weight that is fixed.
    hessian : shape (columns, weights + noise, weights + noise)
        The Gauss-Newton matrix of the weights, which is the identity for fixed ones, and the noise's information.
    log_determinant
        Of the weights' part of that.
    gain
        What the step promises.
    n_trials
        Negative once the fit has ended.
    needed
        The log-likelihood with which the step would be taken.
    """

    point: np.ndarray
    precision: np.ndarray
    gradient: np.ndarray
    step: np.ndarray
    hessian: np.ndarray
    log_likelihood: np.ndarray
    log_posterior: np.ndarray
    log_determinant: np.ndarray
    gain: np.ndarray
    damping: np.ndarray
    n_trials: np.ndarray
    needed: np.ndarray


def find_mode(stack: Stack, effort: Effort | None = None) -> Mode:
    """Without an ``effort``, stay at the stack's weights and say where a full step would lead."""
    batch, layout, rows = stack.batch, stack.layout.sizes, stack.sample.rows
    (n, n_weights), n_noise = batch.weights.shape, batch.noise.shape[1]
    point = np.hstack([batch.weights, batch.noise], dtype=float)
    mode = Mode(
        point=point,
        precision=np.hstack([stack.precision(), np.ones((n, n_noise))]),
        gradient=np.zeros_like(point),
        step=np.zeros_like(point),
        hessian=np.tile(np.eye(point.shape[1], dtype=np.float32), (n, 1, 1)),
        log_likelihood=np.full(n, -np.inf),
        log_posterior=np.full(n, -np.inf),
        log_determinant=np.zeros(n),
        gain=np.zeros(n),
        damping=1e-3 * (batch.tail != 1).any(axis=1) * (effort is not None),
        n_trials=np.zeros(n, int),
        needed=np.full(n, -np.inf, np.float32),
    )
    effort = effort or Effort(np.zeros(n), np.zeros(n), 0, 0)
    work, free = np.empty((point.shape[1],) * 2), np.empty(point.shape[1], int)
    while len(active := np.flatnonzero(mode.n_trials >= 0)[: stack.part_size]):
        trial = (mode.point + mode.step).astype(np.float32)
        part = stack.part(active, trial[:, :n_weights], trial[:, n_weights:])
        *terms, working = stack.weigh(part, kernels.predictors(part, rows, layout))
        needed = mode.needed[stack.padded(active)]
        gram = kernels.normal_equations(part, working, terms[0], needed, rows, layout)
        log_likelihood, by_noise, information, gram = map(np.asarray, (*terms, gram))
        _advance(mode, effort, active, log_likelihood, by_noise, information, gram, layout.hidden[0], work, free)
    return mode


@loop
def _advance(
    mode: Mode,
    effort: Effort,
    active: np.ndarray,
    log_likelihood: np.ndarray,
    by_noise: np.ndarray,
    information: np.ndarray,
    gram: np.ndarray,
    intercept: int,
    work: np.ndarray,
    free: np.ndarray,
) -> None:
    """Take or refuse each ``active`` column's step, given the sums at its end, and propose the next."""
    n_weights, n_noise = gram.shape[1] - 1, by_noise.shape[1]
    for slot in range(len(active)):
        at, n_free = active[slot], 0
        point, precision, gradient, step = mode.point[at], mode.precision[at], mode.gradient[at], mode.step[at]
        for k in range(len(point)):
            free[n_free] = k
            n_free += precision[k] > 0
        weights, noise, hessian = free[: n_free - n_noise], free[n_free - n_noise : n_free], mode.hessian[at]
        trial, gain = mode.n_trials[at], log_likelihood[slot] - mode.needed[at]
        slight = effort.tolerance[at] + _HOPE * max(effort.rival[at] - mode.log_likelihood[at], 0.0)
        if gain > 0:
            mode.log_likelihood[at] = log_likelihood[slot]
            mode.log_posterior[at] = log_likelihood[slot] - _penalty(point, step, precision)
            for k in free[:n_free]:
                point[k] += step[k]
                slope = gram[slot, 0, 1 + k] if k < n_weights else by_noise[slot, k - n_weights]
                gradient[k] = slope - precision[k] * point[k]
            for k in weights:
                for other in weights:
                    hessian[k, other] = gram[slot, 1 + k, 1 + other]
                hessian[k, k] += ROUNDING * hessian[k, k] + precision[k]
            for k in noise:
                for other in noise:
                    hessian[k, other] = information[slot, k - n_weights, other - n_weights] + (k == other)
        if trial:
            mode.damping[at] = mode.damping[at] / 4 if gain > 0 else 6 * mode.damping[at] + 1e-3
        damping, longest = mode.damping[at], 0.5
        ridge = damping * hessian[intercept, intercept] / 4
        mode.log_determinant[at] = _solve(hessian, ridge, gradient, weights, step, work)
        _solve(hessian, 0.0, gradient, noise, step, work)
        for k in noise:
            longest = max(longest, abs(step[k]) / (1 + 10 * damping))
        mode.gain[at] = 0
        for k in free[:n_free]:
            if k >= n_weights:
                step[k] /= (1 + 10 * damping) * 2 * longest
            mode.gain[at] += gradient[k] * step[k] / 2
        mode.needed[at], mode.n_trials[at] = mode.log_posterior[at] + _penalty(point, step, precision), trial + 1
        hopeless = _HOPE * max(effort.rival[at] - mode.log_likelihood[at], 0.0) if trial else 0.0
        has_settled = trial > effort.fewest and abs(gain) < slight
        is_small = trial >= effort.fewest and mode.gain[at] < max(effort.tolerance[at], hopeless)
        if has_settled or is_small or trial >= effort.most:
            mode.n_trials[at] = -1
            if ridge:
                mode.log_determinant[at] = _factorise(hessian, 0.0, weights, work)


@loop
def _penalty(point: np.ndarray, step: np.ndarray, precision: np.ndarray) -> float:
    total = 0.0
    for k in range(len(point)):
        total += precision[k] * (point[k] + step[k]) * (point[k] + step[k]) / 2
    return total


@loop
def _factorise(matrix: np.ndarray, ridge: float, free: np.ndarray, work: np.ndarray) -> float:
    """Gaussian elimination on the upper triangle of the ``free`` rows and columns; returns their log determinant.

    The column of ``work`` after them is carried along.
    """
    size, log_determinant = len(free), 0.0
    for row in range(size):
        for column in range(row, size):
            work[row, column] = matrix[free[row], free[column]]
        work[row, row] += ridge
    for row in range(size):
        # Rounding can leave less of a pivot than the ridge that was added for it.
        work[row, row] = max(work[row, row], ROUNDING * matrix[free[row], free[row]] / 2)
        log_determinant += math.log(work[row, row])
        for later in range(row + 1, size):
            share, source, target = work[row, later] / work[row, row], work[row, later:], work[later, later:]
            for column in range(size + 1 - later):
                target[column] -= share * source[column]
    return log_determinant


@loop
def _solve(
    matrix: np.ndarray, ridge: float, right: np.ndarray, free: np.ndarray, solution: np.ndarray, work: np.ndarray
) -> float:
    """Solve for the ``free`` unknowns; returns the log determinant."""
    size = len(free)
    for row in range(size):
        work[row, size] = right[free[row]]
    log_determinant = _factorise(matrix, ridge, free, work)
    for row in range(size - 1, -1, -1):
        value = solution[free[row]] = work[row, size] / work[row, row]
        for earlier in range(row):
            work[earlier, size] -= work[earlier, row] * value
    return log_determinant
