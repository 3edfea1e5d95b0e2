"""Fit families by Levenberg-Marquardt steps, and score them by Laplace's approximation to their marginal likelihood."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesgem.dbn.likelihoods import N_NOISE
from bayesgem.dbn.network import STRAIGHT_WEIGHT, WEIGHT_SD, Network, on_cpu, take
from bayesgem.dbn.search import kernels
from bayesgem.dbn.search.families import Family, Sample
from bayesgem.dbn.search.kernels import Batch, Working
from bayesgem.dbn.solvers.objective import Layout
from bayesgem.parallel import run_tasks

INTERCEPT_SD = 5.0
STEPS = 12
# Misfit reaches this share of a function's curved part; a slope is steady if less than this share of its square varies.
_MISFIT, _STEADY = 1 / 3, 1 / 3
_SHARPNESS = 8.0  # of that bound, in log odds per factor of e
_CURVE_COST = 1.5  # the log prior odds of a line against each curved network
_SIZES = (12, 32, 64, 128, 256, 512, 4096)  # of the inputs; few, so that compiled code is reused
_ROWS_AT_ONCE = {"cpu": 2**14, "accelerator": 2**20}
_FAMILIES_PER_TASK = 48
_WORTH_THREADS = 50_000  # families times rows
_TOLERANCE = 3e-4  # in log-likelihood per row, from 1,000 rows on
_ROUNDING = 3e-6  # of a sum of squares in single precision


class Stack(NamedTuple):
    """The columns of some families of one layout and likelihood, on the host."""

    sample: Sample
    layout: Layout
    batch: Batch
    family: np.ndarray

    @classmethod
    def of(cls, sample: Sample, families: Sequence[Family]) -> "Stack":
        size, columns = _size(families[0].network.kernel.shape[2]), [sample.columns[own.effect] for own in families]
        owner = np.repeat(np.arange(len(families)), [len(own) for own in columns])
        kernel, inputs = np.zeros((len(owner), families[0].width, size)), np.full((len(owner), size), -1)
        for i, family in enumerate(families):
            own = sample.inputs_of(family.parents)
            kernel[owner == i, :, : len(own)], inputs[owner == i, : len(own)] = family.network.kernel, own
        rest = [(own.network._replace(kernel=None), own.noise) for own in families]
        network, noise = jax.tree.map(lambda *parts: np.concatenate(parts), *rest)
        network = network._replace(kernel=kernel)
        layout = Layout(
            1, size, (families[0].width,), network.baseline.shape[1], (str(sample.likelihoods[columns[0][0]]),)
        )
        return cls(
            sample, layout, Batch(np.concatenate(columns), inputs, _by_column(network), network.straight, noise), owner
        )

    def run(self, function: Callable[..., Any], batch: Batch, *extras: np.ndarray) -> Any:
        """Call ``function(batch, likelihood's terms, predictions, *extras)`` on parts of one size, and join the results."""
        rows, results = self.sample.rows, []
        size = (
            int(
                np.clip(
                    2 ** (_ROWS_AT_ONCE["cpu" if on_cpu() else "accelerator"] // rows.windows.shape[1]).bit_length(),
                    2,
                    256,
                )
            )
            // 2
        )
        n_columns = len(batch.column)
        whole = jax.tree.map(lambda array: _padded(array, -n_columns % size), (batch, extras))
        whole[0].column[n_columns:] = -1
        for first in range(0, n_columns, size):
            part, others = take(whole, slice(first, first + size))
            predictions = kernels.predict(part, rows, self.layout)
            terms = kernels.weigh(part.column, part.noise, predictions[0], rows, self.layout.likelihoods[0])
            results.append(function(part, terms, predictions, *others))
        return jax.tree.map(lambda *parts: np.concatenate(parts, dtype=float)[:n_columns], *results)


def _padded(array: np.ndarray, n_more: int) -> np.ndarray:
    dtype = {"f": np.float32, "i": np.int32, "b": np.bool_}[array.dtype.kind]
    return np.concatenate([array, np.zeros((n_more, *array.shape[1:]))], dtype=dtype, casting="unsafe")


def _size(n_inputs: int) -> int:
    return next(size for size in _SIZES if size >= n_inputs)


def _by_column(network: Network) -> np.ndarray:
    return np.hstack([part.reshape(len(part), -1) for part in jax.tree.leaves(network.parameters)])


def prior_precision(network: Network, slope_sd: np.ndarray) -> Network:
    """Of each parameter, given ``slope_sd`` (columns, inputs). It is 0 for those that a straight unit leaves fixed."""
    curved = ~network.straight / WEIGHT_SD**2
    of_slopes = (STRAIGHT_WEIGHT / 4 / slope_sd[:, None, :]) ** 2
    return Network(
        kernel=np.where(network.straight[..., None], of_slopes, WEIGHT_SD**-2),
        biases=(curved, *(np.full(bias.shape, INTERCEPT_SD**-2) for bias in network.biases[1:])),
        weights=tuple(
            np.broadcast_to(curved[:, None] if i == 0 else WEIGHT_SD**-2, own.shape)
            for i, own in enumerate(network.weights)
        ),
        baseline=np.ones(network.baseline.shape),
        straight=None,
    )


def in_groups(
    function: Callable[..., list], sample: Sample, families: Sequence[Family], n_jobs: int | None, *arguments: Any
) -> list:
    """Apply ``function(sample, families, *arguments)`` to the families of each layout; the results keep their order."""
    groups = defaultdict(list)
    for i, family in enumerate(families):
        groups[
            sample.likelihoods[sample.columns[family.effect][0]], family.width, _size(family.network.kernel.shape[2])
        ].append(i)
    parts = [
        own[first : first + _FAMILIES_PER_TASK]
        for own in groups.values()
        for first in range(0, len(own), _FAMILIES_PER_TASK)
    ]
    tasks: Iterator[tuple] = ((sample, [families[i] for i in part], *arguments) for part in parts)
    is_large = n_jobs != 1 and len(parts) > 1 and len(families) * sample.windows.shape[1] > _WORTH_THREADS
    done = run_tasks(function, tasks, n_jobs, is_large=True) if is_large else (function(*task) for task in tasks)
    results = {i: result for part, own in zip(parts, done, strict=True) for i, result in zip(part, own, strict=True)}
    return [results[i] for i in range(len(families))]


def fit_families(
    sample: Sample, starts: Sequence[Family], candidates: Sequence[np.ndarray], max_steps: int
) -> list[Family]:
    """Fit families of one layout, and linearise each in its variable's ``candidates``."""
    stack = Stack.of(sample, starts)
    like, batch = stack.layout.filled(0), stack.batch
    rivals = np.array([own.log_likelihood if len(own.noise) == 1 else -np.inf for own in starts])[stack.family]
    shapes = jax.tree.map(lambda part: np.broadcast_to(part, (len(rivals), *part.shape[1:])), like)._replace(
        straight=batch.straight
    )
    precision = _by_column(prior_precision(shapes, sample.slope_sd[batch.column[:, None], batch.inputs]))
    log_likelihood, log_evidence = _levenberg_marquardt(stack, precision, rivals, max_steps)

    ends = np.cumsum([part.size for part in jax.tree.leaves(like)])[:-1]
    parts = jax.tree.unflatten(jax.tree.structure(like), np.split(batch.weights, ends, axis=1))
    network = jax.tree.map(lambda part, own: part.reshape(len(part), *own.shape[1:]), parts, like)._replace(
        straight=batch.straight
    )
    fitted = []
    for i, (start, linearised) in enumerate(zip(starts, _linearise(stack, starts, candidates), strict=True)):
        own = stack.family == i
        weights = take(network, own)
        weights = weights._replace(kernel=weights.kernel[..., : start.network.kernel.shape[2]])
        evidence = log_evidence[own].sum() - _CURVE_COST * (not start.is_line)
        fitted.append(
            Family(
                start.effect, start.parents, weights, batch.noise[own], log_likelihood[own].sum(), evidence, linearised
            )
        )
    return fitted


def _levenberg_marquardt(
    stack: Stack, precision: np.ndarray, rivals: np.ndarray, max_steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Move the stack's weights and noise to the posterior mode, in place; return its log-likelihood and log evidence."""
    batch, rows, is_free = stack.batch, stack.sample.rows, precision > 0
    n_columns, n_weights = precision.shape
    diagonal, ridge = np.arange(n_weights), np.where(is_free, precision, 1)

    def linearised(part: Batch, terms: tuple, predictions: tuple) -> tuple:
        ones = np.ones(predictions[0].shape, np.float32)
        return *terms[:3], kernels.normal_equations(part, terms[3], ones, rows, stack.layout)

    def evaluate(at: np.ndarray, trial: Batch) -> list[np.ndarray]:
        log_likelihood, by_noise, information, gram = stack.run(linearised, trial)
        log_posterior = (
            log_likelihood - ((precision[at] * trial.weights**2).sum(axis=1) + (trial.noise**2).sum(axis=1)) / 2
        )
        hessian = gram[:, :-1, :-1] * (is_free[at, None] & is_free[at, :, None])
        hessian[:, diagonal, diagonal] = hessian[:, diagonal, diagonal] * (1 + _ROUNDING) + ridge[at]
        gradient = is_free[at] * gram[:, -1, :-1] - precision[at] * trial.weights
        return [
            log_posterior,
            log_likelihood,
            gradient,
            hessian,
            by_noise - trial.noise,
            information + np.eye(N_NOISE),
            gram[:, -2, -2],
        ]

    active, is_curved = np.arange(n_columns), ~batch.straight.all(axis=1)
    log_posterior, log_likelihood, gradient, hessian, by_noise, information, _ = state = evaluate(active, batch)
    damping, tolerance = 1e-3 * is_curved, _TOLERANCE * max(stack.sample.windows.shape[1], 1000)
    for step in range(max_steps):
        damped = hessian[active]
        damped[:, diagonal, diagonal] += (
            damping[active] * hessian[active, _intercept(stack.layout), _intercept(stack.layout)]
        )[:, None] / 4
        move = np.linalg.solve(damped, gradient[active, :, None])[..., 0]
        noise_move = np.linalg.solve(information[active], by_noise[active, :, None])[..., 0] / (
            1 + 10 * damping[active, None]
        )
        noise_move /= np.maximum(2 * np.abs(noise_move).max(axis=1, keepdims=True), 1)
        trial = take(batch, active)
        trial = trial._replace(weights=trial.weights + move, noise=trial.noise + noise_move)
        outcome = evaluate(active, trial)
        gain = outcome[0] - log_posterior[active]
        is_better = gain > 0
        for old, new in zip([*state, batch.weights, batch.noise], [*outcome, trial.weights, trial.noise], strict=True):
            old[active[is_better]] = new[is_better]
        enough = tolerance + 0.03 * np.maximum(rivals[active] - log_likelihood[active], 0)
        # New units start next to a saddle, where the first steps gain little.
        is_settled = (np.abs(gain) < enough) & (step >= 3 * (max_steps > STEPS))
        damping[active] = np.where(is_better, damping[active] / 4, 6 * damping[active] + 1e-3)
        if not len(active := active[~is_settled]):
            break
    occam = (np.log(ridge).sum(axis=1) - np.linalg.slogdet(hessian)[1]) / 2
    return log_likelihood, np.nan_to_num(log_posterior + occam, nan=-np.inf, neginf=-np.inf)


def _intercept(layout: Layout) -> int:
    return layout.hidden[0] * (layout.n_inputs + 1)


def _linearise(
    stack: Stack, families: Sequence[Family], candidates: Sequence[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """For each family, the linear model in which candidates join its parents. Categories join by a fit of their own."""
    sample, batch = stack.sample, stack.batch
    n_parents = (batch.inputs >= 0).sum(axis=1)
    size = _SIZES[_SIZES.index(stack.layout.n_inputs) + 1]
    inputs, offered = np.full((len(n_parents), size), -1), []
    inputs[:, : batch.inputs.shape[1]] = batch.inputs
    firsts = np.searchsorted(stack.family, np.arange(len(families)))
    for family, at in zip(families, firsts, strict=True):
        edges = [
            edge for edge in candidates[family.effect] if edge not in family.parents and len(sample.inputs[edge]) == 1
        ]
        offered.append(np.array(edges[: (size - n_parents[at]) * (len(family.noise) == 1)], dtype=int))
        inputs[at, n_parents[at] :][: len(offered[-1])] = sample.inputs_of(offered[-1])
    layout = stack.layout._replace(n_inputs=size, hidden=(1,))
    flat = layout.filled(0)
    flat.weights[0][:] = STRAIGHT_WEIGHT

    def as_line(part: Batch, terms: tuple, predictions: tuple, inputs: np.ndarray) -> Any:
        weights = np.tile(_by_column(flat), (len(inputs), 1))
        line = part._replace(inputs=inputs, weights=weights, straight=np.ones((len(inputs), 1), dtype=bool))
        return kernels.normal_equations(line, terms[3], predictions[2], sample.rows, layout)

    gram = stack.run(as_line, batch, inputs)
    sd = np.ones(gram.shape[:2])
    sd[:, :size] = sample.slope_sd[batch.column[:, None], inputs] * 4 / STRAIGHT_WEIGHT
    gram *= sd[:, None] * sd[..., None] * (1 + _ROUNDING * np.eye(len(sd[0])))
    # The parents' weights, the intercept and the baseline adjust to a newcomer.
    place = np.arange(gram.shape[1])
    adjusts = (place < n_parents[:, None]) | ((place >= size) & (place < place[-1]))
    cross = gram * adjusts[..., None]
    cross[:, size:, -1] = 0  # at the mode, the prior balances this gradient
    gram -= cross.swapaxes(1, 2) @ np.linalg.solve(cross * adjusts[:, None] + np.eye(len(place)), cross)
    results = []
    for family, edges, at in zip(families, offered, firsts, strict=True):
        kept = np.append(n_parents[at] + np.arange(len(edges)), -1)
        own = gram[at][kept][:, kept]
        n_rows = min(sample.counts[batch.column[at]].sum(), own[-1, -1] + 1)
        if stack.layout.likelihoods == ("t",):
            # A scale that has not caught up with the residuals would overstate every gain.
            own[-1] = own[:, -1] = own[-1] * (n_rows / (own[-1, -1] + 1)) ** 0.5
        # Only a line with a scale to estimate gains more than half the chi-square, and surely so.
        own[-1, -1] = n_rows if family.is_line and stack.layout.likelihoods == ("t",) else 1e9
        results.append((edges, own, own[-1, -1]))
    return results


class Screen(NamedTuple):
    """Score tests of every edge into a fitted family's variable; shapes (edges,).

    Attributes
    ----------
    evidence
        The log Bayes factor for adding the edge as a linear term.
    promise
        The same or, if higher, that for adding it to every unit.
    estimate
        Its coefficient then. For a parent this and the above mean nothing.
    covariance : shape (parents' inputs, parents' inputs)
    error
        The standard error of the estimate.
    interactions : list of tuples of edges
        Those whose square, product or difference explains the residuals beyond chance, the clearest first.
    """

    evidence: np.ndarray
    promise: np.ndarray
    estimate: np.ndarray
    error: np.ndarray
    covariance: np.ndarray
    interactions: list[tuple[int, ...]]


def screen_families(sample: Sample, families: Sequence[Family], width: int) -> list[Screen]:
    stack, n_inputs, n_columns = Stack.of(sample, families), len(sample.windows), len(sample.counts)
    edge = np.repeat(np.arange(len(sample.inputs)), [len(own) for own in sample.inputs])

    def sums(part: Batch, terms: tuple[Any, Any, Any, Working], predictions: tuple) -> tuple:
        # All widths share one compiled screen.
        idle = [(0, 0), (0, width - part.straight.shape[1])]
        part = part._replace(weights=None, straight=np.pad(part.straight, idle))
        return kernels.screen(part, terms[3], predictions[2], np.pad(predictions[1], [*idle, (0, 0)]), sample.rows, n_columns)

    gram, cross, squares, by_unit, units, bowls, products = stack.run(sums, stack.batch)
    cross, squares, by_unit = cross[..., :n_inputs], squares[:, :n_inputs], by_unit[..., :n_inputs]
    prior = np.ones((len(gram), gram.shape[1] - 1))
    slope_sd = sample.slope_sd[stack.batch.column]
    prior[:, : stack.layout.n_inputs] = np.take_along_axis(slope_sd, stack.batch.inputs, axis=1) ** -2
    covariance = np.linalg.inv(
        gram[:, :-1, :-1] * (1 + _ROUNDING * np.eye(prior.shape[1])) + prior[:, None] * np.eye(prior.shape[1])
    )
    mimicry = covariance @ cross[:, :-1]
    information = np.maximum(squares - (mimicry * cross[:, :-1]).sum(axis=1), 0) + _ROUNDING * squares
    gradient = cross[:, -1] - np.einsum("cp,cpi->ci", gram[:, -1, : stack.layout.n_inputs], mimicry[:, : stack.layout.n_inputs])
    precision = information + slope_sd[:, :-1] ** -2
    evidence = (gradient**2 / precision - np.log(precision * slope_sd[:, :-1] ** 2)) / 2

    sizes, directions = np.linalg.eigh(units * WEIGHT_SD**2)
    of_parents = np.take_along_axis(np.pad(by_unit, [(0, 0), (0, 0), (0, 1)]), stack.batch.inputs[:, None], axis=2)
    by_unit = directions.swapaxes(1, 2) @ (by_unit - of_parents @ mimicry[:, : stack.layout.n_inputs]) * WEIGHT_SD
    spread = 1 + np.maximum(sizes, 0)[..., None] * (information / (squares + 1e-9))[:, None]
    through_units = (by_unit**2 / spread - np.log(spread) / 2).sum(axis=1) / 2

    screens = []
    for i, family in enumerate(families):
        own, n_parents = np.flatnonzero(stack.family == i), family.network.kernel.shape[2]
        linear, curved = (np.bincount(edge, values[own].sum(axis=0)) for values in (evidence, through_units))
        chi_squares = np.triu(products[own].max(axis=0)[:n_inputs, :n_inputs], 1)
        beyond_chance = 4 * np.log(n_inputs) + 4
        found = [(chi_squares[pair], pair) for pair in zip(*np.nonzero(chi_squares > beyond_chance), strict=True)]
        of_squares, of_changes = bowls[own].max(axis=0)[:, :n_inputs]
        found += [(value, (k,)) for k, value in enumerate(of_squares) if value > beyond_chance]
        found += [(value, (k, k + n_columns)) for k, value in enumerate(of_changes[:-n_columns]) if value > beyond_chance]
        first = np.searchsorted(edge, np.arange(len(linear)))
        screens.append(
            Screen(
                evidence=linear,
                promise=np.maximum(linear, curved) if family.width > 1 else linear,
                estimate=(gradient / precision)[own[0], first],
                error=precision[own[0], first] ** -0.5,
                covariance=covariance[own[0], :n_parents, :n_parents],
                interactions=[
                    tuple(edge[list(inputs)].tolist()) for _, inputs in sorted(found, reverse=True)[:n_inputs]
                ],
            )
        )
    return screens


def sizes_that_matter(sample: Sample, families: Sequence[Family]) -> list[np.ndarray]:
    """For each family's parents, the log odds that the effect is more than the network's own misfit could make it.

    A small network misses part of a curved function, and with enough rows any related input that makes up for that
    part looks like a cause. Such an input's slope swings about, and is small against the function's curved part.
    """
    stack = Stack.of(sample, families)
    predictors, slopes = stack.run(lambda part, terms, predictions: predictions[:2], stack.batch)
    features, results = np.asarray(sample.rows.features), []
    for i, family in enumerate(families):
        inputs, squares, misfit = sample.inputs_of(family.parents), 0.0, 0.0
        for at, column, kernel in zip(
            np.flatnonzero(stack.family == i), sample.columns[family.effect], family.network.kernel, strict=True
        ):
            rows = np.flatnonzero(sample.counts[column])
            linear = np.vstack([sample.windows[inputs][:, rows], features[column][:, rows], np.ones(len(rows))])
            values, gradients = predictors[at, rows], kernel.T @ slopes[at][:, rows]
            curved = values - np.linalg.lstsq(linear @ linear.T, linear @ values)[0] @ linear
            own = (gradients**2).mean(axis=1)
            largest = np.minimum(_MISFIT * curved.std(), np.sqrt(own / _STEADY))
            squares, misfit = squares + own, misfit + largest * gradients.std(axis=1)
        parent = np.repeat(np.arange(len(family.parents)), [len(sample.inputs[edge]) for edge in family.parents])
        results.append(
            _SHARPNESS * np.log(np.bincount(parent, squares) / (np.bincount(parent, misfit) + 1e-12) + 1e-12)
        )
    return results
