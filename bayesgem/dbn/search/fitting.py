"""Fit families by Levenberg-Marquardt steps, and linearise each in the candidates that might join it."""

from collections.abc import Sequence

import numpy as np

from bayesgem.dbn.network import Array, take
from bayesgem.dbn.search import kernels
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.kernels import ROUNDING, Batch, Prediction, Working
from bayesgem.dbn.search.laplace import CURVE_COST, log_occam_factor
from bayesgem.dbn.search.marquardt import Effort, find_mode
from bayesgem.dbn.search.sample import Sample
from bayesgem.dbn.search.stack import Stack, padded_size

_LINEAR_NEWCOMERS = 12  # the fewest candidates in which a family is linearised
_TOLERANCE = 3e-4  # of the log-likelihood per row


def fit_families(
    sample: Sample, starts: Sequence[Family], candidates: Sequence[list[int]], n_steps: int, has_new_units: bool
) -> list[Family]:
    """Fit families of one layout, and linearise each in its variable's ``candidates``."""
    stack, fitted = Stack.of(sample, starts), []
    rivals = [start.log_likelihood if len(start.noise) == 1 else -np.inf for start in starts]
    batch, tolerance = stack.batch, _TOLERANCE * np.maximum(sample.counts.sum(axis=1), 1000)[stack.batch.column]
    # New units start next to a saddle, where the first steps gain little.
    steps = (4, 2 * n_steps) if has_new_units else (0, n_steps)
    mode = find_mode(stack, Effort(np.repeat(rivals, np.diff(stack.first)).astype(float), tolerance, *steps))
    # The last small step is taken on trust. Several units have flat directions, in which it could go far.
    is_small = mode.gain < tolerance
    point = mode.point + np.where(is_small[:, None] & (stack.layout.hidden == (1,)), mode.step, 0)
    batch.weights[:], batch.noise[:] = np.split(point, [batch.weights.shape[1]], axis=1)
    log_evidence = mode.log_posterior + np.where(is_small, mode.gain, 0) + log_occam_factor(stack, mode)
    network = stack.network()
    for start, columns, linearised in zip(starts, stack.parts(), _linearise(stack, starts, candidates), strict=True):
        weights = take(network, columns)._replace(kernel=network.kernel[columns, :, : start.n_inputs])
        scores = mode.log_likelihood[columns].sum(), log_evidence[columns].sum() - CURVE_COST * (not start.is_line)
        fitted.append(Family(start.effect, start.parents, weights, batch.noise[columns], *scores, linearised))
    return fitted


def _newcomers(
    stack: Stack, families: Sequence[Family], candidates: Sequence[list[int]]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each column's inputs with candidates after them, and each family's such edges. Categories need their own fit."""
    sample, batch = stack.sample, stack.batch
    size = padded_size(
        max(max(family.n_inputs for family in families) + _LINEAR_NEWCOMERS, stack.layout.n_inputs, 32), 1
    )
    inputs, offered = np.pad(batch.inputs, [(0, 0), (0, size - batch.inputs.shape[1])], constant_values=-1), []
    for family, at in zip(families, stack.first, strict=False):
        edges = [k for k in candidates[family.effect] if k not in family.parents and len(sample.inputs[k]) == 1]
        offered.append(np.array(edges[: (size - family.n_inputs) * (len(family.noise) == 1)], dtype=int))
        inputs[at, family.n_inputs :][: len(offered[-1])] = np.searchsorted(sample.edge, offered[-1])
    return inputs, offered


def _linearise(stack: Stack, families: Sequence[Family], candidates: Sequence[list[int]]) -> list[tuple]:
    """For each family, the linear model in which candidates join its parents."""
    sample, batch, has_scale = stack.sample, stack.batch, stack.layout.likelihoods == ("t",)
    inputs, offered = _newcomers(stack, families, candidates)
    n_parents, size = (batch.inputs >= 0).sum(axis=1), inputs.shape[1]

    def sums(part: Batch, working: Working, prediction: Prediction, inputs: np.ndarray) -> Array:
        return kernels.cross_products(part.column, inputs, working, prediction.sensitivity, sample.rows)

    gram = stack.with_baseline_prior(stack.run(sums, inputs))
    sd, place = np.ones(gram.shape[:2]), np.arange(gram.shape[1])
    sd[:, :size] = sample.slope_sd[batch.column[:, None], inputs]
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
