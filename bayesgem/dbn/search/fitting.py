"""Fit families by Levenberg-Marquardt steps, and linearise each in the candidates that might join it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesgem.dbn.network import STRAIGHT_WEIGHT, take
from bayesgem.dbn.search import kernels
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.kernels import Batch
from bayesgem.dbn.search.laplace import CURVE_COST, ROUNDING, derivatives, log_occam_factor, precision_of
from bayesgem.dbn.search.sample import Sample
from bayesgem.dbn.search.stack import Stack, by_column, padded_size

_LINEAR_NEWCOMERS = 12  # the fewest candidates in which a family is linearised
# A fit ends when a step gains less log-likelihood per row than this, plus this share of what it lacks to its rival.
_TOLERANCE, _HOPE = 3e-4, 0.1


def fit_families(
    sample: Sample, starts: Sequence[Family], candidates: Sequence[list[int]], n_steps: int, has_new_units: bool
) -> list[Family]:
    """Fit families of one layout, and linearise each in its variable's ``candidates``."""
    stack, fitted = Stack.of(sample, starts), []
    rivals = np.repeat(
        [start.log_likelihood if len(start.noise) == 1 else -np.inf for start in starts], np.diff(stack.first)
    )
    log_likelihood, log_evidence = _levenberg_marquardt(stack, rivals, n_steps, has_new_units)
    network = stack.network()
    for start, columns, linearised in zip(starts, stack.parts(), _linearise(stack, starts, candidates), strict=True):
        weights = take(network, columns)._replace(kernel=network.kernel[columns, :, : start.n_inputs])
        scores = log_likelihood[columns].sum(), log_evidence[columns].sum() - CURVE_COST * (not start.is_line)
        fitted.append(Family(start.effect, start.parents, weights, stack.batch.noise[columns], *scores, linearised))
    return fitted


def _levenberg_marquardt(
    stack: Stack, rivals: np.ndarray, n_steps: int, has_new_units: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Move the stack's weights and noise to the posterior mode; return the log-likelihood and log evidence there."""
    batch, layout, precision = stack.batch, stack.layout, precision_of(stack)
    diagonal, intercept = np.arange(precision.shape[1]), layout.hidden[0] * (layout.n_inputs + 1)
    active, damping = np.arange(len(rivals)), 1e-3 * (batch.tail != 1).any(axis=1)
    tolerance = _TOLERANCE * np.maximum(stack.sample.counts.sum(axis=1), 1000)[batch.column]
    log_posterior, log_likelihood, gradient, hessian, by_noise, information = state = derivatives(
        stack, batch, precision
    )
    for step in range(n_steps * (1 + has_new_units)):
        damped = hessian[active]
        damped[:, diagonal, diagonal] += (damping * hessian[:, intercept, intercept] / 4)[active, None]
        move = np.linalg.solve(damped, gradient[active, :, None])[..., 0]
        shift = np.linalg.solve(information[active], by_noise[active, :, None])[..., 0] / (
            1 + 10 * damping[active, None]
        )
        shift /= np.maximum(2 * np.abs(shift).max(axis=1, keepdims=True), 1)
        trial = take(batch, active)
        trial.weights[:] += move
        trial.noise[:] += shift
        predicted = (np.vecdot(gradient[active], move) + np.vecdot(by_noise[active], shift)) / 2
        # New units start next to a saddle, where the first steps gain little.
        is_early = step < 4 * has_new_units
        is_small = (predicted < tolerance[active]) & (not is_early)
        # The last small step is taken on trust. Several units have flat directions, in which it could go far.
        log_posterior[active[is_small]] += predicted[is_small]
        if layout.hidden == (1,):
            batch.weights[active[is_small]], batch.noise[active[is_small]] = (
                trial.weights[is_small],
                trial.noise[is_small],
            )
        hopeless = _HOPE * np.maximum(rivals - log_likelihood, 0)[active] * (not is_early)
        goes_on = ~is_small & (predicted >= hopeless * (step > 0))
        if not goes_on.any():
            break
        active, trial = active[goes_on], take(trial, goes_on)
        outcome = derivatives(stack, trial, precision[active])
        gain = outcome[0] - log_posterior[active]
        for old, new in zip([*state, batch.weights, batch.noise], [*outcome, trial.weights, trial.noise], strict=True):
            old[active[gain > 0]] = new[gain > 0]
        damping[active] = np.where(gain > 0, damping[active] / 4, 6 * damping[active] + 1e-3)
        if not len(active := active[~(np.abs(gain) < tolerance[active] + hopeless[goes_on]) | is_early]):
            break
    return log_likelihood, log_posterior + log_occam_factor(stack, precision, hessian)


def _linearise(stack: Stack, families: Sequence[Family], candidates: Sequence[list[int]]) -> list[tuple]:
    """For each family, the linear model in which candidates join its parents. Categories need a fit of their own."""
    sample, batch, has_scale = stack.sample, stack.batch, stack.layout.likelihoods == ("t",)
    n_parents = (batch.inputs >= 0).sum(axis=1)
    size = padded_size(max(n_parents.max() + _LINEAR_NEWCOMERS, stack.layout.n_inputs, 32), 1)
    inputs, offered = np.pad(batch.inputs, [(0, 0), (0, size - batch.inputs.shape[1])], constant_values=-1), []
    for family, at in zip(families, stack.first, strict=False):
        edges = [k for k in candidates[family.effect] if k not in family.parents and len(sample.inputs[k]) == 1]
        offered.append(np.array(edges[: (size - family.n_inputs) * (len(family.noise) == 1)], dtype=int))
        inputs[at, family.n_inputs :][: len(offered[-1])] = np.searchsorted(sample.edge, offered[-1])
    layout = stack.layout._replace(n_inputs=size, hidden=(1,))
    flat = by_column(layout.filled(0)._replace(weights=(np.full((1, 1), np.float32(STRAIGHT_WEIGHT)),)))

    def as_line(part: Batch, terms: tuple, predictions: tuple, inputs: np.ndarray) -> Any:
        line = part._replace(
            inputs=inputs, weights=flat.repeat(len(inputs), 0), tail=np.ones((len(inputs), 1), np.float32)
        )
        working = terms[3]._replace(root=terms[3].root * predictions[2])
        return kernels.normal_equations(line, working, sample.rows, layout.sizes)

    gram = stack.with_baseline_prior(stack.run(as_line, batch, inputs))
    sd, place = np.ones(gram.shape[:2]), np.arange(gram.shape[1])
    sd[:, :size] = sample.slope_sd[batch.column[:, None], inputs] * 4 / STRAIGHT_WEIGHT
    gram *= sd[:, None] * sd[..., None] * (1 + ROUNDING * np.eye(len(place)))
    # The parents' weights, the intercept and the baseline adjust to a newcomer.
    nuisance = np.concatenate([place[: n_parents.max()], place[size:-1]])
    adjusts = (nuisance < n_parents[:, None]) | (nuisance >= size)
    cross = gram[:, nuisance] * adjusts[..., None]
    gram -= cross.swapaxes(1, 2) @ np.linalg.solve(
        cross[..., nuisance] * adjusts[:, None] + np.eye(len(nuisance)), cross
    )
    results = []
    for family, newcomers, at in zip(families, offered, stack.first, strict=False):
        kept = np.append(family.n_inputs + np.arange(len(newcomers)), -1)
        block, squares = gram[at, kept[:, None], kept], abs(gram[at, -1, -1]) + 1
        n_rows = min(sample.counts[batch.column[at]].sum(), squares) if has_scale else squares
        # A scale that has not caught up with the residuals would overstate every gain.
        block[-1] = block[:, -1] = block[-1] * np.sqrt(n_rows / squares)
        # Only a line with a scale to estimate is sure to gain more than half the chi-square.
        block[-1, -1] = n_rows if has_scale and family.is_line else 1e9
        results.append((newcomers, block, block[-1, -1]))
    return results
