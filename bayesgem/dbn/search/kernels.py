"""All of the search that touches the rows: small networks, their likelihoods and their derivatives, under ``jit``.

Each function takes a batch of columns. They are compiled apart, so that a new size of network reuses the likelihood.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesgem.dbn.devices import jit, on_cpu
from bayesgem.dbn.likelihoods import LIKELIHOODS
from bayesgem.dbn.network import STRAIGHT_WEIGHT, Array, Network, predictor, take, unflatten
from bayesgem.dbn.solvers.objective import Layout

_CURVATURE_ROWS = 1024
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


def _each(function: Callable[..., Any], column: Array, *arguments: Any) -> Any:
    """Map over a batch: at once on an accelerator; on a CPU one by one, within its cache and without padding."""
    with jax.default_matmul_precision("highest"):
        if not on_cpu():
            return jax.vmap(function)(*arguments)
        shapes = jax.eval_shape(jax.vmap(function), *arguments)

        def step(at: Array, results: Any) -> Any:
            return jax.tree.map(
                lambda whole, one_result: whole.at[at].set(one_result), results, function(*take(arguments, at))
            )

        return jax.lax.fori_loop(0, (column >= 0).sum(), step, jax.tree.map(jnp.zeros_like, shapes))


def _values(one: Batch, weights: Array, rows: DeviceData, layout: Layout) -> Array:
    network = unflatten(weights, take(layout.filled(0), 0))._replace(tail=one.tail)
    return predictor(network, rows.windows[one.inputs], rows.features[one.column])


def _by_row(one: Batch, rows: DeviceData, layout: Layout) -> tuple[Array, Network]:
    """The predictor, and its derivative by each parameter, with the rows on the last axis."""

    def of_row(parameters: Network, inputs: Array, features: Array) -> Array:
        return predictor(parameters._replace(tail=one.tail), inputs[:, None], features[:, None])[0]

    parameters = unflatten(one.weights, take(layout.filled(0), 0))
    by_row = jax.vmap(jax.value_and_grad(of_row), (None, 1, 1), (0, -1))
    return by_row(parameters, rows.windows[one.inputs], rows.features[one.column])


@jit("layout")
def predict(batch: Batch, rows: DeviceData, layout: Layout) -> tuple[Array, Array, Array]:
    """The predictor, its derivative by each unit's drive, and its sensitivity to the inputs, relative to the mean."""

    def of_one(one: Batch) -> tuple[Array, Array, Array]:
        values, derivatives = _by_row(one, rows, layout)
        kernel, slopes = unflatten(one.weights, take(layout.filled(0), 0)).kernel, derivatives.biases[0]
        squares = (slopes * (kernel @ kernel.T @ slopes)).sum(axis=0) + 1e-12
        counts = rows.counts[one.column]
        # A new parent may act where the network is steep, or everywhere alike.
        return values, slopes, (1 + jnp.sqrt(jnp.abs(squares) * counts.sum() / (counts @ squares + 1e-12))) / 2

    return _each(of_one, batch.column, batch)


@jit("likelihood")
def weigh(
    column: Array, noise: Array, predictors: Array, rows: DeviceData, likelihood: str
) -> tuple[Array, Array, Array, Working]:
    """The log-likelihood, its gradient and information for the noise parameters, and its working form."""
    log_density, curvature = LIKELIHOODS[likelihood]

    def of_one(column: Array, noise: Array, predictor: Array) -> tuple[Array, Array, Array, Working]:
        targets, counts = rows.targets[column], rows.counts[column]

        def densities(point: Array) -> Array:
            return log_density(targets, predictor + point[0], point[1:], rows.rounding[column])

        # Unlike `jax.jacfwd`, this keeps the rows on the last axis, which is several times faster.
        values, tangent = jax.linearize(densities, jnp.append(0.0, noise))
        derivatives = jax.vmap(tangent)(jnp.eye(1 + len(noise), dtype=noise.dtype))
        score, by_noise = derivatives[0], derivatives[1:]
        weight = curvature(targets, predictor, noise, score)
        working = Working(jnp.sqrt(counts * weight), score * jnp.sqrt(counts / weight))
        return counts @ values, by_noise @ counts, (by_noise * counts) @ by_noise.T, working

    return _each(of_one, column, column, noise, predictors)


@jit("layout")
def normal_equations(batch: Batch, working: Working, rows: DeviceData, layout: Layout) -> Array:
    """The cross-products of the weighted Jacobian and, last, the residual.

    The curvature of a network with several units takes most of the time, and a part of a long series gives it.
    """
    stride = max(rows.windows.shape[1] // _CURVATURE_ROWS, 1) if layout.hidden[0] > 1 else 1
    some = jax.tree.map(lambda array: array[..., ::stride], rows._replace(rounding=None))

    def of_one(one: Batch, working: Working) -> Array:
        scale = working.root[::stride]
        parts = [leaf.reshape(-1, len(scale)) for leaf in jax.tree.leaves(_by_row(one, some, layout)[1]) if leaf.size]
        stacked = jnp.concatenate([jnp.concatenate(parts) * scale, working.residual[None, ::stride]])
        if stride == 1:
            return stacked @ stacked.T
        gradient = jax.grad(
            lambda weights_at: _values(one, weights_at, rows, layout) @ (working.root * working.residual)
        )(one.weights)
        return (stride * stacked @ stacked.T).at[-1, :-1].set(gradient)

    return _each(of_one, batch.column, batch, working)


@jit()
def screen(
    batch: Batch, working: Working, sensitivity: Array, slopes: Array, rows: DeviceData, n_columns: int
) -> tuple[Array, ...]:
    """What score tests of all inputs need.

    Returns the cross-products of the parents, an intercept, the features and the residual with themselves and with all
    inputs; the inputs' sums of squares; the gradient of each input's weights into the units, and those units'
    information; and the chi-squares of the inputs' squares, of their last changes, and of their products.
    """
    bounded = jnp.tanh(rows.windows / 2)
    bowls, first = bounded**2 - (bounded**2).mean(axis=1, keepdims=True), bounded[:_MOST_MULTIPLIED]
    changes = rows.windows - jnp.roll(rows.windows, -n_columns, axis=0)

    def of_one(one: Batch, working: Working, sensitivity: Array, slopes: Array) -> tuple[Array, ...]:
        scale, score = working.root * sensitivity, working.root * working.residual
        fitted = (
            jnp.concatenate([rows.windows[one.inputs], jnp.ones((1, len(scale))), rows.features[one.column]]) * scale
        )
        fitted = jnp.concatenate([fitted, working.residual[None]])
        slopes = jnp.where(one.tail[:, None] == 1, 1 / STRAIGHT_WEIGHT, slopes)
        return (
            fitted @ fitted.T,
            (fitted * scale) @ rows.windows.T,
            rows.windows**2 @ scale**2,
            (slopes * score) @ rows.windows.T,
            (slopes * working.root**2) @ slopes.T,
            jnp.stack([(form @ score) ** 2 / (form**2 @ score**2 + 1e-9) for form in (bowls, changes)]),
            ((first * score) @ first.T) ** 2 / ((first * score) ** 2 @ (first**2).T + 1e-9),
        )

    return _each(of_one, batch.column, batch, working, sensitivity, slopes)
