"""Fit families by Levenberg-Marquardt steps, and score them by Laplace's approximation to their marginal likelihood."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesgem.dbn.devices import on_cpu
from bayesgem.dbn.likelihoods import N_NOISE
from bayesgem.dbn.network import STRAIGHT_WEIGHT, WEIGHT_SD, Network, take
from bayesgem.dbn.search import kernels
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.kernels import Batch
from bayesgem.dbn.search.sample import Sample
from bayesgem.dbn.solvers.objective import Layout

INTERCEPT_SD = 5.0
ROUNDING = 3e-6  # of a sum of squares in single precision
_CURVE_COST = 1.5  # the log prior odds of a line against each curved network
_WALK_LOG_ODDS = -1.0  # that a variable which follows its own past is a random walk
FEW_UNITS = 4
_LINEAR_NEWCOMERS = 12  # the fewest candidates in which a family is linearised
_SIZES = (6, 12, 20, 32, 64, 128, 256, 512, 4096)  # of the inputs; few, so that compiled code is reused
_ROWS_AT_ONCE = {"cpu": 2**15, "accelerator": 2**20}
# A fit ends when a step gains less log-likelihood per row than this, plus this share of what it lacks to its rival.
_TOLERANCE, _HOPE = 3e-4, 0.1


def layout_of(sample: Sample, family: Family) -> Layout:
    likelihood, n_features = str(sample.likelihoods[sample.columns[family.effect][0]]), family.network.baseline.shape[1]
    return Layout(1, padded_size(family.n_inputs, family.width), (family.width,), n_features, (likelihood,))


def padded_size(n_inputs: int, width: int) -> int:
    """The padded number of inputs. The work grows with the square of the weights, so wider networks get more sizes."""
    skipped = {6: width <= FEW_UNITS, 20: width == 1}
    return next(size for size in _SIZES if size >= n_inputs and not skipped.get(size))


class Stack(NamedTuple):
    """The columns of some families of one layout, on the host, and where each family's columns start."""

    sample: Sample
    layout: Layout
    batch: Batch
    first: np.ndarray

    @classmethod
    def of(cls, sample: Sample, families: Sequence[Family]) -> "Stack":
        layout, first = layout_of(sample, families[0]), np.cumsum([0, *(len(own.noise) for own in families)])
        kernel, inputs = (
            np.zeros((first[-1], *layout.hidden, layout.n_inputs)),
            np.full((first[-1], layout.n_inputs), -1),
        )
        for family, at, end in zip(families, first, first[1:], strict=False):
            kernel[at:end, :, : family.n_inputs] = family.network.kernel
            inputs[at:end, : family.n_inputs] = sample.inputs_of(family.parents)
        rest = [(own.network._replace(kernel=None), own.noise, sample.columns[own.effect]) for own in families]
        network, noise, columns = jax.tree.map(lambda *parts: np.concatenate(parts), *rest)
        weights = _by_column(network._replace(kernel=kernel))
        return cls(sample, layout, Batch(columns, inputs, weights, network.straight, noise), first)

    @property
    def part_size(self) -> int:
        """The columns that one compiled call takes."""
        return int(
            np.clip(_ROWS_AT_ONCE["cpu" if on_cpu() else "accelerator"] // self.sample.rows.windows.shape[1], 1, 128)
        )

    def parts(self) -> list[slice]:
        return list(map(slice, self.first, self.first[1:]))

    def network(self) -> Network:
        return _as_network(self.batch.weights, self.layout)._replace(straight=self.batch.straight)

    def with_baseline_prior(self, gram: np.ndarray) -> np.ndarray:
        """Add the prior's gradient to cross-products that end with the baseline's features and the residual."""
        coefficients, features = self.network().baseline, slice(-1 - self.layout.n_features, -1)
        gram[:, -1, features] = gram[:, features, -1] = gram[:, -1, features] - coefficients
        gram[:, -1, -1] += np.square(coefficients).sum(axis=1)
        return gram

    def run(self, function: Callable[..., Any], batch: Batch, *extras: np.ndarray) -> Any:
        """Join the results of ``function(batch, weigh's results, predict's results, *extras)`` on parts of one size."""
        rows, n_columns, results = self.sample.rows, len(batch.column), []
        # The likelihood compiles slowly, so it is kept from the shapes that it does not need.
        size, outcomes = self.part_size, rows._replace(windows=None, features=None)
        whole = jax.tree.map(lambda array: _padded(array, -n_columns % size), (batch, extras))
        whole[0].column[n_columns:] = -1
        for first in range(0, n_columns, size):
            part, others = take(whole, slice(first, first + size))
            predictions = kernels.predict(part, rows, self.layout.sizes)
            terms = kernels.weigh(part.column, part.noise, predictions[0], outcomes, self.layout.likelihoods[0])
            results.append(function(part, terms, predictions, *others))
        ends = range(n_columns, 0, -size)
        return jax.tree.map(
            lambda *parts: np.concatenate(
                [np.asarray(own)[:end] for own, end in zip(parts, ends, strict=True)], dtype=float
            ),
            *results,
        )


def _padded(array: np.ndarray, n_more: int) -> np.ndarray:
    dtype = {"f": np.float32, "i": np.int32, "b": np.bool_}[array.dtype.kind]
    return np.concatenate([array, np.zeros((n_more, *array.shape[1:]))], dtype=dtype, casting="unsafe")


def _by_column(network: Network) -> np.ndarray:
    return np.hstack([part.reshape(len(part), -1) for part in jax.tree.leaves(network.parameters)])


def _as_network(weights: np.ndarray, layout: Layout) -> Network:
    """Invert `_by_column`, for ``weights`` of the shape (..., columns, weights)."""
    leaves, structure = jax.tree.flatten(layout.filled(0))
    parts = np.split(weights, np.cumsum([own.size for own in leaves])[:-1], axis=-1)
    shaped = (part.reshape(*part.shape[:-1], *own.shape[1:]) for part, own in zip(parts, leaves, strict=True))
    return jax.tree.unflatten(structure, shaped)


def prior_precision(network: Network, slope_sd: np.ndarray) -> Network:
    """Of each parameter, given ``slope_sd`` (columns, inputs). It is 0 for those that a straight unit leaves fixed."""
    curved, (first, *later) = ~network.straight / WEIGHT_SD**2, network.weights
    return Network(
        kernel=np.where(network.straight[..., None], (STRAIGHT_WEIGHT / 4 / slope_sd[:, None]) ** 2, WEIGHT_SD**-2),
        biases=(curved, *(np.full(own.shape, INTERCEPT_SD**-2) for own in network.biases[1:])),
        weights=(np.broadcast_to(curved[:, None], first.shape), *(np.full(own.shape, WEIGHT_SD**-2) for own in later)),
        baseline=np.ones(network.baseline.shape),
        straight=None,
    )


def fit_families(
    sample: Sample, starts: Sequence[Family], candidates: Sequence[list[int]], n_steps: int, has_new_units: bool
) -> list[Family]:
    """Fit families of one layout, and linearise each in its variable's ``candidates``."""
    stack, fitted = Stack.of(sample, starts), []
    rivals = np.repeat([own.log_likelihood if len(own.noise) == 1 else -np.inf for own in starts], np.diff(stack.first))
    log_likelihood, log_evidence = _levenberg_marquardt(stack, rivals, n_steps, has_new_units)
    network = stack.network()
    for start, own, linearised in zip(starts, stack.parts(), _linearise(stack, starts, candidates), strict=True):
        weights = take(network, own)._replace(kernel=network.kernel[own, :, : start.n_inputs])
        scores = log_likelihood[own].sum(), log_evidence[own].sum() - _CURVE_COST * (not start.is_line)
        fitted.append(Family(start.effect, start.parents, weights, stack.batch.noise[own], *scores, linearised))
    return fitted


def predicted_evidence(sample: Sample, families: Sequence[Family]) -> list[float]:
    """The log evidence that one Newton step promises. It starts near the mode if the rows are a resample."""
    stack = Stack.of(sample, families)
    precision = _precision(stack)
    log_posterior, _, gradient, hessian, by_noise, information = _derivatives(stack, stack.batch, precision)
    step, noise_step = np.linalg.solve(hessian, gradient[..., None]), np.linalg.solve(information, by_noise[..., None])
    stack.batch.weights[:] += step[..., 0]
    log_posterior += (np.vecdot(gradient, step[..., 0]) + np.vecdot(by_noise, noise_step[..., 0])) / 2
    log_evidence = log_posterior + _log_occam_factor(stack, precision, hessian)
    return [
        log_evidence[at].sum() - _CURVE_COST * (not own.is_line)
        for own, at in zip(families, stack.parts(), strict=True)
    ]


def _log_occam_factor(stack: Stack, precision: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    log_factor = (np.log(np.where(precision > 0, precision, 1)).sum(axis=1) - np.linalg.slogdet(hessian)[1]) / 2
    return log_factor + np.logaddexp(0, _random_walks(stack, precision, hessian).log_odds)


class RandomWalks(NamedTuple):
    """A line's prior has a point mass on own slopes that sum to 1, or any two walks would seem to pull each other back.

    Attributes
    ----------
    log_odds : shape (columns,)
        Of that point, by Savage and Dickey's ratio.
    sums : shape (columns, weights)
        What gives the sum of the own slopes.
    regression : shape (columns, weights)
        How far each weight moves with that sum.
    """

    log_odds: np.ndarray
    sums: np.ndarray
    regression: np.ndarray


def _random_walks(stack: Stack, precision: np.ndarray, hessian: np.ndarray) -> RandomWalks:
    batch, n_inputs = stack.batch, stack.layout.n_inputs
    walks = RandomWalks(np.full(len(precision), -np.inf), 0 * precision, 0 * precision)
    if stack.layout.hidden != (1,) or stack.layout.likelihoods != ("t",):
        return walks
    is_own = (batch.inputs >= 0) & (batch.inputs % len(stack.sample.counts) == batch.column[:, None]) & batch.straight
    at, walks.sums[:, :n_inputs] = is_own.any(axis=1), is_own * STRAIGHT_WEIGHT / 4
    sums = walks.sums[at]
    covariance = np.linalg.solve(hessian[at], sums[..., None])[..., 0]
    after, before = np.vecdot(sums, covariance), (sums[:, :n_inputs] ** 2 / precision[at, :n_inputs]).sum(axis=1)
    log_ratio = (1 / before - (np.vecdot(sums, batch.weights[at]) - 1) ** 2 / after + np.log(before / after)) / 2
    walks.log_odds[at], walks.regression[at] = _WALK_LOG_ODDS + log_ratio, covariance / after[:, None]
    return walks


def deviations(sample: Sample, families: Sequence[Family], n_draws: int, seed: int) -> list[Network]:
    """Draws of each family's weights, less their mode. They come in opposite pairs, which keeps their mean exact."""
    stack, results = Stack.of(sample, families), []
    precision = _precision(stack)
    hessian = _derivatives(stack, stack.batch, precision)[3]
    walks = _random_walks(stack, precision, hessian)
    roots = np.linalg.cholesky(hessian * (1 + 1e-4 * np.eye(precision.shape[1])))
    for family, part in zip(families, stack.parts(), strict=True):
        rng = np.random.default_rng([seed, family.effect, *family.parents])
        normal = rng.standard_normal((*precision[part].shape, -(-n_draws // 2)))
        half = np.linalg.solve(roots[part].swapaxes(1, 2), normal) * (precision[part] > 0)[..., None]
        draws = np.stack([half, -half], axis=-1).reshape(*half.shape[:2], -1).transpose(2, 0, 1)
        is_walk = rng.logistic(size=(half.shape[2], 1)).repeat(2, axis=0) < walks.log_odds[part]
        lacking = 1 - np.vecdot(walks.sums[part], stack.batch.weights[part] + draws)
        network = _as_network(draws + (is_walk * lacking)[..., None] * walks.regression[part], stack.layout)
        results.append(network._replace(kernel=network.kernel[..., : family.n_inputs]))
    return results


def _precision(stack: Stack) -> np.ndarray:
    batch = stack.batch
    return _by_column(prior_precision(stack.network(), stack.sample.slope_sd[batch.column[:, None], batch.inputs]))


def _derivatives(stack: Stack, batch: Batch, precision: np.ndarray) -> list[np.ndarray]:
    """The log posterior and log-likelihood; the gradient and Gauss-Newton matrix of the weights; those of the noise."""

    def linearised(part: Batch, terms: tuple, predictions: tuple) -> tuple:
        return *terms[:3], kernels.normal_equations(part, terms[3], stack.sample.rows, stack.layout.sizes)

    log_likelihood, by_noise, information, gram = stack.run(linearised, batch)
    penalty = (precision * batch.weights**2).sum(axis=1) + (batch.noise**2).sum(axis=1)
    (column, weight), diagonal = np.nonzero(precision == 0), np.arange(precision.shape[1])
    gram[column, weight], gram[column, :, weight] = 0, 0
    gram[:, diagonal, diagonal] += ROUNDING * gram[:, diagonal, diagonal] + np.where(precision > 0, precision, 1)
    of_weights = gram[:, -1, :-1] - precision * batch.weights, gram[:, :-1, :-1]
    return [
        log_likelihood - penalty / 2,
        log_likelihood,
        *of_weights,
        by_noise - batch.noise,
        information + np.eye(N_NOISE),
    ]


def _levenberg_marquardt(
    stack: Stack, rivals: np.ndarray, n_steps: int, has_new_units: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Move the stack's weights and noise to the posterior mode; return the log-likelihood and log evidence there."""
    batch, layout, precision = stack.batch, stack.layout, _precision(stack)
    diagonal, intercept = np.arange(precision.shape[1]), layout.hidden[0] * (layout.n_inputs + 1)
    active, damping = np.arange(len(rivals)), 1e-3 * ~batch.straight.all(axis=1)
    tolerance = _TOLERANCE * max(stack.sample.counts.sum(axis=1).max(), 1000)
    log_posterior, log_likelihood, gradient, hessian, by_noise, information = state = _derivatives(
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
        promise = (np.vecdot(gradient[active], move) + np.vecdot(by_noise[active], shift)) / 2
        # New units start next to a saddle, where the first steps gain little.
        is_early = step < 4 * has_new_units
        is_small = (promise < tolerance) & (not is_early)
        # The last small step is taken on trust. Several units have flat directions, in which it could go far.
        log_posterior[active[is_small]] += promise[is_small]
        if layout.hidden == (1,):
            batch.weights[active[is_small]], batch.noise[active[is_small]] = (
                trial.weights[is_small],
                trial.noise[is_small],
            )
        hopeless = _HOPE * np.maximum(rivals - log_likelihood, 0)[active] * (not is_early)
        goes_on = ~is_small & (promise >= hopeless * (step > 0))
        if not goes_on.any():
            break
        active, trial = active[goes_on], take(trial, goes_on)
        outcome = _derivatives(stack, trial, precision[active])
        gain = outcome[0] - log_posterior[active]
        for old, new in zip([*state, batch.weights, batch.noise], [*outcome, trial.weights, trial.noise], strict=True):
            old[active[gain > 0]] = new[gain > 0]
        damping[active] = np.where(gain > 0, damping[active] / 4, 6 * damping[active] + 1e-3)
        if not len(active := active[~(np.abs(gain) < tolerance + hopeless[goes_on]) | is_early]):
            break
    return log_likelihood, log_posterior + _log_occam_factor(stack, precision, hessian)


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
    flat = _by_column(layout.filled(0)._replace(weights=(np.full((1, 1), np.float32(STRAIGHT_WEIGHT)),)))

    def as_line(part: Batch, terms: tuple, predictions: tuple, inputs: np.ndarray) -> Any:
        line = part._replace(
            inputs=inputs, weights=flat.repeat(len(inputs), 0), straight=np.ones((len(inputs), 1), bool)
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
        own, squares = gram[at, kept[:, None], kept], abs(gram[at, -1, -1]) + 1
        n_rows = min(sample.counts[batch.column[at]].sum(), squares) if has_scale else squares
        # A scale that has not caught up with the residuals would overstate every gain.
        own[-1] = own[:, -1] = own[-1] * np.sqrt(n_rows / squares)
        # Only a line with a scale to estimate is sure to gain more than half the chi-square.
        own[-1, -1] = n_rows if has_scale and family.is_line else 1e9
        results.append((newcomers, own, own[-1, -1]))
    return results
