"""One variable's network on a few parents, fitted by Gauss-Newton steps and scored by its marginal likelihood.

With a handful of parents the network has tens of weights, so second-order steps are cheap. They also give the
Laplace approximation, which weighs a better fit against the weights it took. Units are written with ``tanh`` here;
`to_network` converts them to the sigmoid form.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from bayesgem.dbn.network import Network

# Every weight has a standard normal prior, on standardised data.
SMALLEST_VARIANCE = 1e-7  # below the precision of most recordings, and keeps an exact relation finite
_ROWS_PER_WEIGHT, _LEAST_ROWS = 10, 1000
_MOST_WEIGHTS = 130  # time grows with their square
_CURVE_COST = 1.5  # log prior odds of a straight line against each curved shape
_GAIN_TO_GO_ON = 0.2  # in log-likelihood per thousand rows


class Shape(NamedTuple):
    """A variable's parents and weights.

    Attributes
    ----------
    parents : int, shape (parents,)
        Indices of inputs, ascending.
    kernel : shape (units, parents + 1)
        The last column holds the biases.
    outer : shape (curved units + 1,)
        The weight of each curved unit, then the intercept.
    """

    parents: np.ndarray
    kernel: np.ndarray
    outer: np.ndarray

    @property
    def n_straight(self) -> int:
        """1 if the first unit is a plain linear term, else 0."""
        return len(self.kernel) - self.n_curved

    @property
    def n_curved(self) -> int:
        return len(self.outer) - 1


class Fitted(NamedTuple):
    """A shape at its posterior mode, with the linearisation around it.

    Attributes
    ----------
    residuals : shape (rows,)
    slopes : shape (units, rows)
        The prediction's derivative by each unit's drive.
    jacobian : shape (weights, rows)
    precision, pull : shapes (weights, weights) and (weights,)
        Gauss-Newton curvature and gradient of the log posterior.
    """

    shape: Shape
    log_evidence: float
    variance: float
    residuals: np.ndarray
    slopes: np.ndarray
    jacobian: np.ndarray
    precision: np.ndarray
    pull: np.ndarray


def linear(parents: np.ndarray) -> Shape:
    return Shape(parents, np.zeros((1, len(parents) + 1)), np.zeros(1))


def fit(windows: np.ndarray, target: np.ndarray, shape: Shape, max_steps: int = 30) -> Fitted:
    """Levenberg-Marquardt from ``shape``, with the noise variance profiled out. ``windows`` is (inputs, rows)."""
    n_rows, straight, n_kernel = len(target), shape.n_straight, shape.kernel.size
    inputs = np.vstack([windows[shape.parents], np.ones(n_rows)])

    def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, float]:
        activity = weights[:n_kernel].reshape(shape.kernel.shape) @ inputs
        np.tanh(activity[straight:], out=activity[straight:])
        residuals = target - np.concatenate([np.ones(straight), weights[n_kernel:-1]]) @ activity - weights[-1]
        variance = residuals @ residuals / n_rows + SMALLEST_VARIANCE
        return (n_rows * np.log(variance) + weights @ weights) / 2, activity[straight:], residuals, variance

    weights = np.concatenate([shape.kernel.ravel(), shape.outer])
    cost, curves, residuals, variance = evaluate(weights)
    identity, slopes = np.eye(len(weights)), np.ones((len(shape.kernel), n_rows))

    def linearise(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        own = inputs[:, rows]
        jacobian = np.ones((len(weights), own.shape[1]))
        np.multiply(slopes[:, None, rows], own, out=jacobian[:n_kernel].reshape(*shape.kernel.shape, -1))
        jacobian[n_kernel:-1] = curves[:, rows]
        return jacobian, jacobian @ jacobian.T * (n_rows / own.shape[1] / variance) + identity

    # The steps need only a rough curvature, which a part of a long series gives.
    stride = max(n_rows // max(_ROWS_PER_WEIGHT * len(weights), _LEAST_ROWS), 1) if shape.n_curved else 1
    damping, settled = 1e-3 * bool(shape.n_curved), False
    for step in range(max_steps + 1):
        slopes[straight:] = weights[n_kernel:-1, None] * (1 - curves**2)
        by_kernel = (slopes * residuals) @ inputs.T
        pull = np.concatenate([by_kernel.ravel(), curves @ residuals, [residuals.sum()]]) / variance - weights
        if settled or step == max_steps:
            break
        _, precision = linearise(slice(step % stride, None, stride))
        for _ in range(8):
            trial = weights + dposv(precision + damping * n_rows / variance * identity, pull)[1]
            outcome = evaluate(trial)
            if outcome[0] < cost:
                break
            damping = max(5 * damping, 1e-6)
        else:
            break
        # New units start next to a saddle, where the first steps gain little.
        settled = cost - outcome[0] < _GAIN_TO_GO_ON * max(1, n_rows / 1000) and (step >= 2 or not shape.n_curved)
        weights, (cost, curves, residuals, variance), damping = trial, outcome, damping / 4

    jacobian, precision = linearise(slice(None))
    log_evidence = -cost - np.linalg.slogdet(precision)[1] / 2 - _CURVE_COST * bool(shape.n_curved)
    shape = Shape(shape.parents, weights[:n_kernel].reshape(shape.kernel.shape), weights[n_kernel:])
    return Fitted(shape, log_evidence, variance, residuals, slopes, jacobian, precision, pull)


def best_shape(windows: np.ndarray, target: np.ndarray, parents: np.ndarray, width: int, seed: int) -> Fitted:
    """Try a line, one curve and then ever more units, up to ``width``, for as long as the evidence rises."""
    best = line = fit(windows, target, linear(parents))
    if not len(parents):
        return line
    slopes = line.shape.kernel[:, :-1]
    spread = np.std(slopes @ windows[parents]) + 1e-9
    for bias in (-0.7, 0.7):
        start = Shape(parents, np.column_stack([slopes / spread, [bias]]), np.array([1.5, -bias]) * spread)
        best = max(best, fit(windows, target, start), key=lambda fitted: fitted.log_evidence)
    rng = np.random.default_rng(seed)
    n_curved, width = 3, min(width, max(_MOST_WEIGHTS // (len(parents) + 1), 3))
    while best.shape.n_curved < width:
        wider = fit(windows, target, _widened(windows, best, min(n_curved, width), rng))
        if wider.log_evidence <= best.log_evidence:
            break
        best, n_curved = wider, 2 * n_curved
    return best


def _widened(windows: np.ndarray, fitted: Fitted, n_curved: int, rng: np.random.Generator) -> Shape:
    """Add a linear term if there is none, and units that barely change the prediction yet.

    The first new units face the directions in which the residuals bend most; the others are random.
    """
    shape, inputs = fitted.shape, windows[fitted.shape.parents]
    n_new, n_parents = n_curved - shape.n_curved, len(inputs)
    new = rng.normal(size=(n_new, n_parents + 1)) * np.append(np.full(n_parents, n_parents**-0.5), 0.7)
    bends, directions = np.linalg.eigh((inputs * fitted.residuals) @ inputs.T)
    directions = directions.T[np.argsort(-np.abs(bends))[: min(2, n_new)]]
    new[: len(directions), :-1] = 0.6 * directions * np.sign(directions.sum(axis=1, keepdims=True))
    new[: len(directions), -1] = 1.0
    kernel = np.vstack([np.zeros((1 - shape.n_straight, n_parents + 1)), shape.kernel, new])
    return Shape(shape.parents, kernel, np.insert(shape.outer, shape.n_curved, np.full(n_new, 0.02)))


def contribution(windows: np.ndarray, shape: Shape, parent: int) -> np.ndarray:
    """What a parent adds to the prediction, against that parent at its mean; shape (rows,)."""
    inputs, straight = windows[shape.parents], shape.n_straight
    drive = shape.kernel[:, :-1] @ inputs + shape.kernel[:, -1:]

    def prediction(drive: np.ndarray) -> np.ndarray:
        return drive[:straight].sum(axis=0) + shape.outer[:-1] @ np.tanh(drive[straight:])

    own = np.outer(shape.kernel[:, np.searchsorted(shape.parents, parent)], windows[parent])
    return prediction(drive) - prediction(drive - own)


def sensitivities(fitted: Fitted) -> np.ndarray:
    """The mean squared derivative of the prediction by each parent, shape (parents,)."""
    return np.square(fitted.shape.kernel[:, :-1].T @ fitted.slopes).mean(axis=1)


def non_gaussianity(residuals: np.ndarray) -> float:
    """A credit, in log-likelihood, for residuals that are not normal.

    The full gain is the number of rows times the maximum-entropy approximation of negentropy, whose slowly growing
    test functions keep single outliers from deciding it. Such noise tells cause from effect, but only if it is
    additive and the mean is right. Counts and misfit break both, so large gains are discounted: they settle
    near-ties and do not overrule the graph's structure.
    """
    scaled = residuals - residuals.mean()
    scaled /= np.sqrt(scaled @ scaled / len(scaled) + SMALLEST_VARIANCE)
    size = np.abs(scaled)
    peakedness = (size + np.log1p(np.exp(-2 * size))).mean() - np.log(2) - 0.37457
    skew = scaled @ np.exp(-(scaled**2) / 2) / len(scaled)
    gain = len(scaled) * (79.047 * peakedness**2 + 7.4129 * skew**2)
    return 0.1 * gain + 2 * np.log1p(gain / 3)


def to_network(shapes: list[Shape], n_inputs: int) -> Network:
    """Join the variables' shapes, using ``tanh(z) = 2 (sigmoid(2 z) - 1/2)``."""
    size = (len(shapes), max(len(shape.kernel) for shape in shapes))
    kernel, biases, outer = np.zeros((*size, n_inputs)), np.zeros(size), np.zeros(size)
    straight = np.zeros(size, dtype=bool)
    for effect, shape in enumerate(shapes):
        units = slice(len(shape.kernel))
        kernel[effect, units][:, shape.parents] = 2 * shape.kernel[:, :-1]
        biases[effect, units] = 2 * shape.kernel[:, -1]
        outer[effect, units] = 2 * np.concatenate([np.ones(shape.n_straight), shape.outer[:-1]])
        straight[effect, : shape.n_straight] = True
    intercepts = np.array([shape.outer[-1:] for shape in shapes])
    return Network(kernel, (biases, intercepts), (outer[:, None, :],), straight)
