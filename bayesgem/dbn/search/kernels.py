"""All of the search that touches the rows: small networks, their likelihoods and their derivatives, under ``jit``.

Each function takes a batch of columns. They are compiled apart, so that a new size of network reuses the likelihood.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesgem.dbn.devices import on_cpu
from bayesgem.dbn.likelihoods import LIKELIHOODS
from bayesgem.dbn.network import STRAIGHT_WEIGHT, Array, Network, predictor
from bayesgem.dbn.programs import jit
from bayesgem.dbn.solvers.objective import Layout

ROUNDING = 3e-6  # of a sum of squares in single precision
_CURVATURE_ROWS = 1024
_FEW_INPUTS = (4, 8)  # the smallest layout has code for these numbers too
_MOST_MULTIPLIED = 256  # inputs whose products are tested; the work grows with their square


class DeviceData(NamedTuple):
    """The data on the device, padded with zeros.

    Attributes
    ----------
    windows : shape (inputs, rows)
        The last input is padding.
    targets, counts : shape (columns, rows)
        How often each row counts: 0 or 1, or more in a resample.
    features : shape (columns, features, rows)
    rounding : shape (columns,)
    """

    windows: Array
    targets: Array
    counts: Array
    features: Array
    rounding: Array


class Batch(NamedTuple):
    """Networks of one layout, each for its own column and inputs. Padding has the column -1."""

    column: Array
    inputs: Array
    weights: Array
    tail: Array
    noise: Array


class Working(NamedTuple):
    """A likelihood as weighted least squares: the root of each row's weight, and its weighted residual."""

    root: Array
    residual: Array


class Prediction(NamedTuple):
    """By row: the predictor, its derivative by each unit's drive, and its sensitivity to the inputs over the mean."""

    values: Array
    slopes: Array
    sensitivity: Array


def by_column(network: Network) -> np.ndarray:
    """Each column's weights as a vector. The kernel comes last, input by input, so that padding is at the end."""
    return np.hstack([part.reshape(len(part), -1) for part in _in_order(network, -2)])


def _in_order(network: Network, units: int) -> list[Array]:
    return [*network.biases, *network.weights, network.baseline, network.kernel.swapaxes(units, units + 1)]


def as_network(weights: Array, layout: Layout) -> Network:
    """Invert `by_column`, for ``weights`` of the shape (..., weights), on the host or under ``jit``."""
    (width,), shape = layout.hidden, weights.shape[:-1]
    first = 2 * width + 1 + layout.n_features
    return Network(
        kernel=weights[..., first:].reshape(*shape, -1, width).swapaxes(-1, -2),
        biases=(weights[..., :width], weights[..., width : width + 1]),
        weights=(weights[..., None, width + 1 : 2 * width + 1],),
        baseline=weights[..., 2 * width + 1 : first],
        tail=None,
    )


def _each(function: Callable[..., Any], column: Array, *arguments: Any) -> Any:
    """Map over a batch: at once on an accelerator; on a CPU one by one, within its cache and without padding."""
    with jax.default_matmul_precision("highest"):
        if not on_cpu():
            return jax.vmap(function)(*arguments)
        traced_once = jax.jit(function, inline=True)

        def of_one(at: Array) -> Any:
            return traced_once(*jax.tree.map(lambda whole: lax.dynamic_index_in_dim(whole, at, 0, False), arguments))

        def step(at: Array, results: Any) -> Any:
            return jax.tree.map(
                lambda whole, one: lax.dynamic_update_index_in_dim(whole, one, at, 0), results, of_one(at)
            )

        # An unsigned index needs no code for counting from the end.
        first, end = np.uint32(0), (column >= 0).sum(dtype=np.uint32)
        blank = jax.tree.map(lambda one: jnp.zeros((len(column), *one.shape), one.dtype), jax.eval_shape(of_one, first))
        return lax.fori_loop(first, end, step, blank)


def _values(weights: Array, one: Batch, rows: DeviceData, layout: Layout) -> Array:
    network = as_network(weights, layout)._replace(tail=one.tail)
    return predictor(network, rows.windows[one.inputs], rows.features[one.column])


def _by_row(one: Batch, rows: DeviceData, layout: Layout, stride: int = 1) -> tuple[Array, Network]:
    """The predictor, and its derivative by each parameter, with the rows on the last axis."""

    def of_row(parameters: Network, inputs: Array, features: Array) -> Array:
        return predictor(parameters._replace(tail=one.tail), inputs[:, None], features[:, None])[0]

    by_row = jax.vmap(jax.value_and_grad(of_row), (None, 1, 1), (0, -1))
    inputs, features = rows.windows[one.inputs][:, ::stride], rows.features[one.column][:, ::stride]
    return by_row(as_network(one.weights, layout), inputs, features)


@jit("layout")
def predictors(batch: Batch, rows: DeviceData, layout: Layout) -> Array:
    return _each(lambda one: _values(one.weights, one, rows, layout), batch.column, batch)


@jit("layout")
def predict(batch: Batch, rows: DeviceData, layout: Layout) -> Prediction:
    def of_one(one: Batch) -> Prediction:
        values, derivatives = _by_row(one, rows, layout)
        kernel, slopes = as_network(one.weights, layout).kernel, derivatives.biases[0]
        squares = (slopes * (kernel @ kernel.T @ slopes)).sum(axis=0) + 1e-12
        counts = rows.counts[one.column]
        relative = jnp.sqrt(jnp.abs(squares) * counts.sum() / (counts @ squares + 1e-12))
        # A new parent may act where the network is steep, or everywhere alike.
        return Prediction(values, slopes, (1 + relative) / 2)

    return _each(of_one, batch.column, batch)


@jit("likelihood")
def weigh(
    column: Array, noise: Array, predictors: Array, rows: DeviceData, likelihood: str
) -> tuple[Array, Array, Array, Working]:
    """The log-likelihood, its gradient and information for the noise parameters, and its working form."""
    log_density, curvature = LIKELIHOODS[likelihood]
    by_row = jax.vmap(jax.value_and_grad(log_density, (1, 2)), (0, 0, None, None))

    def of_one(column: Array, noise: Array, predictor: Array) -> tuple[Array, Array, Array, Working]:
        targets, counts = rows.targets[column], rows.counts[column]
        # With the noise as scalars, each derivative is a loop of its own over the rows, which XLA vectorises.
        values, (score, of_each) = by_row(targets, predictor, tuple(noise), rows.rounding[column])
        weight, by_noise = curvature(targets, predictor, noise, score), jnp.stack(of_each)
        working = Working(jnp.sqrt(counts * weight), score * jnp.sqrt(counts / weight))
        return counts @ values, by_noise @ counts, (by_noise * counts) @ by_noise.T, working

    return _each(of_one, column, column, noise, predictors)


@jit("layout")
def normal_equations(
    batch: Batch, working: Working, log_likelihood: Array, needed: Array, rows: DeviceData, layout: Layout
) -> Array:
    """The cross-products of the residual and the weighted Jacobian, where the log-likelihood is above the ``needed``.

    The curvature of a network with several units takes most of the time. A part of a long series gives it, and on a CPU
    most of the padding is left out.
    """
    (width,), size = layout.hidden, layout.n_inputs
    stride = max(rows.windows.shape[1] // _CURVATURE_ROWS, 1) if width > 1 else 1

    def of_first(n_inputs: int, one: Batch, working: Working) -> Array:
        idle, scale = width * (size - n_inputs), working.root[::stride]
        one = one._replace(inputs=one.inputs[:n_inputs], weights=one.weights[: len(one.weights) - idle])
        parts = [
            part.reshape(-1, len(scale)) for part in _in_order(_by_row(one, rows, layout, stride)[1], 0) if part.size
        ]
        stacked = jnp.concatenate([working.residual[None, ::stride], jnp.concatenate(parts) * scale])
        gram = stacked @ stacked.T
        if stride > 1:
            pullback = jax.vjp(lambda weights: _values(weights, one, rows, layout), one.weights)[1]
            gram = (stride * gram).at[0, 1:].set(pullback(working.root * working.residual)[0])
        return jnp.pad(gram, (0, idle))

    def of_one(one: Batch, working: Working, is_needed: Array) -> Array:
        if width == 1 or not on_cpu():
            return of_first(size, one, working)
        sizes = np.array([*(_FEW_INPUTS if size <= 2 * _FEW_INPUTS[-1] else ()), size])
        branches: list[Callable[..., Array]] = [
            lambda *_: jnp.zeros((1 + len(one.weights),) * 2, one.weights.dtype),
            *(functools.partial(of_first, k) for k in sizes),
        ]
        return lax.switch(is_needed * (1 + (sizes < (one.inputs >= 0).sum()).sum()), branches, one, working)

    return _each(of_one, batch.column, batch, working, log_likelihood > needed)


def _regression(column: Array, inputs: Array, working: Working, sensitivity: Array, rows: DeviceData) -> Array:
    """The inputs, an intercept and the features, weighted; and last the residual."""
    terms = jnp.concatenate([rows.windows[inputs], jnp.ones((1, len(sensitivity))), rows.features[column]])
    return jnp.concatenate([terms * (working.root * sensitivity), working.residual[None]])


@jit()
def cross_products(column: Array, inputs: Array, working: Working, sensitivity: Array, rows: DeviceData) -> Array:
    """Of the inputs, an intercept, the features and the residual, for adding linear terms to a network of any width."""

    def of_one(column: Array, inputs: Array, working: Working, sensitivity: Array) -> Array:
        fitted = _regression(column, inputs, working, sensitivity, rows)
        return fitted @ fitted.T

    return _each(of_one, column, column, inputs, working, sensitivity)


@jit()
def screen(
    batch: Batch, working: Working, prediction: Prediction, rows: DeviceData, n_columns: int
) -> tuple[Array, ...]:
    """What score tests of all inputs need.

    Returns the cross-products of the parents, an intercept, the features and the residual with themselves and with all
    inputs; the inputs' sums of squares; the gradient of each input's weights into the units, and those units'
    information; and the chi-squares of the inputs' squares, of their last changes, and of their products.
    """
    bounded = jnp.tanh(rows.windows / 2)
    bowls, first = bounded**2 - (bounded**2).mean(axis=1, keepdims=True), bounded[:_MOST_MULTIPLIED]
    changes = rows.windows - jnp.roll(rows.windows, -n_columns, axis=0)

    def of_one(one: Batch, working: Working, prediction: Prediction) -> tuple[Array, ...]:
        fitted = _regression(one.column, one.inputs, working, prediction.sensitivity, rows)
        scale, score = working.root * prediction.sensitivity, working.root * working.residual
        slopes = jnp.where(one.tail[:, None] == 1, 1 / STRAIGHT_WEIGHT, prediction.slopes)
        return (
            fitted @ fitted.T,
            (fitted * scale) @ rows.windows.T,
            rows.windows**2 @ scale**2,
            (slopes * score) @ rows.windows.T,
            (slopes * working.root**2) @ slopes.T,
            jnp.stack([(form @ score) ** 2 / (form**2 @ score**2 + 1e-9) for form in (bowls, changes)]),
            ((first * score) @ first.T) ** 2 / ((first * score) ** 2 @ (first**2).T + 1e-9),
        )

    return _each(of_one, batch.column, batch, working, prediction)
