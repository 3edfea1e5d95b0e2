"""Run a model forward under ``jit``: the next row, paths of rows, and predictors with some inputs set."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from bayesgem.dbn.encoding import Encoding
from bayesgem.dbn.likelihoods import count_shape
from bayesgem.dbn.network import Array, predictor, take
from bayesgem.dbn.outcome import Model
from bayesgem.dbn.programs import jit

N_PATHS = 1000
_ROWS_AT_ONCE = 1024
_CASES_AT_ONCE = 16
_LARGE_MEAN, _MOST_TERMS = 200, 20_000  # of a count, and of the sum of its probabilities


class Errors(NamedTuple):
    """The errors that a fit made on each continuous or positive column. Forecasts draw from them.

    Attributes
    ----------
    mean : shape (columns,)
    quantiles : shape (columns, bands, N_PATHS)
        Evenly spaced, around that mean, in bands of the predicted value.
    band_edges : shape (columns, bands - 1)
    """

    mean: Array
    quantiles: Array
    band_edges: Array


class Columns(NamedTuple):
    """What a step needs to know of the encoding; shapes (columns,)."""

    is_count: Array
    is_indicator: Array
    origin: Array
    width: Array
    centre: Array
    scale: Array
    held: Array
    earlier_levels: Array

    @classmethod
    def of(cls, encoding: Encoding) -> Columns:
        scale, held = np.where(encoding.scales > 0, encoding.scales, np.inf), encoding.held[encoding.variable]
        kinds = encoding.are("count"), encoding.are("binary", "categorical")
        return cls(
            *kinds, encoding.origin, encoding.width, encoding.centres[0], scale, held, 1.0 * encoding.earlier_levels
        )


class Shocks(NamedTuple):
    """The chance in one step, and what is done from outside; shapes (columns, paths).

    Attributes
    ----------
    rank : int
        Of each column's error, from 0 to N_PATHS - 1.
    holds
        Uniform; a slow sensor holds its value where this is below its share.
    floor
        The lowest standardised value.
    forced, nudge
        The target that replaces the drawn one, or NaN; and what is then added.
    limits : shape (2, columns)
        The range of inputs that a curved network is given. Beyond the data its units no longer balance each other, and
        a loop through it can run away.
    """

    rank: Array
    holds: Array
    floor: Array
    forced: Array
    nudge: Array
    limits: Array


class Row(NamedTuple):
    """A row as the likelihoods' targets and as their means given the columns before, and the past that it leaves."""

    targets: Array
    means: Array
    past: Array


def _network_output(model: Model, column: Array, windows: Array, limits: Array = None) -> Array:
    """A posterior draw follows the network's tangent, since only on that is Laplace's approximation right."""
    network = take(model.network, column)
    chosen = slice(None) if model.inputs is None else jnp.asarray(model.inputs)[column]
    inputs = windows[chosen]
    if limits is not None:
        low, high = jnp.tile(limits, len(windows) // limits.shape[1])[:, chosen, None]
        is_curved = (~network.straight & network.kernel.any(axis=1)).any()
        inputs = jnp.where(is_curved, jnp.clip(inputs, low, high), inputs)

    def output(parameters: Array) -> Array:
        return predictor(parameters._replace(tail=network.tail), inputs, inputs[:0])

    if model.deviation is None:
        return output(network)
    return sum(jax.jvp(output, (network.parameters,), (take(model.deviation.parameters, column),)))


def _drivers(model: Model, past: Array) -> Array:
    """The part of the hidden drivers that the past shows, shape (columns, rows)."""
    weights = model.baseline.by_input[:, len(model.order) :]
    return weights @ past[: weights.shape[1]]


def count_quantile(uniform: Array, mean: Array, shape: Array) -> Array:
    """The negative binomial's quantile: by summing its probabilities or, for a large mean, by Wilson and Hilferty."""
    small = jnp.where(mean < _LARGE_MEAN, mean, 0)
    ratio = small / (small + shape)

    def add_term(state: tuple) -> tuple:
        k, mass, total, count = state
        mass *= ratio * (k + shape) / (k + 1)
        return k + 1, mass, total + mass, count + (total < uniform)

    none = jnp.exp(shape * jnp.log1p(-ratio))
    summed = jax.lax.while_loop(
        lambda state: (state[2] < uniform).any() & (state[0] < _MOST_TERMS), add_term, (0.0, none, none, 0 * none)
    )[3]
    variance = (1 / jnp.maximum(mean, 1) + 1 / shape) / 9
    cube = jnp.maximum(1 - variance + ndtri(uniform) * jnp.sqrt(variance), 0) ** 3
    return jnp.where(mean < _LARGE_MEAN, summed, jnp.round(mean * cube))


def advance(
    model: Model, columns: Columns, errors: Errors, past: Array, offsets: Array, shocks: Shocks | None, has_counts: bool
) -> Row:
    """The next row, each column taking the lag-0 effects of those before it: drawn, or without ``shocks`` expected."""

    def of_column(state: tuple, at: Array) -> tuple[tuple, None]:
        (targets, means, windows), column = state, take(columns, at)
        scale = 1 if model.error_scale is None else model.error_scale[at]
        limits = None if shocks is None else shocks.limits
        value = _network_output(model, at, windows, limits) + offsets[at] + scale * errors.mean[at]
        count, chance = jnp.exp(jnp.minimum(value, 30)), jax.nn.sigmoid(value)

        def of_kind(value: Array, count: Array, chance: Array, held: Array) -> Array:
            value += held * (past[at] - value) if len(past) else 0
            indicator = chance * (1 - column.earlier_levels @ targets)
            return jnp.where(column.is_count, count, jnp.where(column.is_indicator, indicator, value))

        mean = target = of_kind(value, count, chance, column.held)
        if shocks is not None:
            band = (errors.band_edges[at][:, None] <= value).sum(axis=0)
            value = jnp.maximum(value + scale * errors.quantiles[at, band, shocks.rank[at]], shocks.floor[at])
            uniform = (shocks.rank[at] + shocks.holds[at]) / N_PATHS
            if has_counts:
                count = count_quantile(uniform, count * column.is_count, count_shape(model.noise[at]))
            target = of_kind(value, count, uniform > 1 - chance, shocks.holds[at] < column.held)
            target = jnp.where(jnp.isnan(shocks.forced[at]), target, shocks.forced[at]) + shocks.nudge[at]
        excess = (target - column.origin) / column.width
        transformed = jnp.where(column.is_count, jnp.minimum(excess, 0) + jnp.log1p(jnp.maximum(excess, 0)), target)
        encoded = jnp.where(column.is_count | column.is_indicator, (transformed - column.centre) / column.scale, target)
        return (targets.at[at].set(target), means.at[at].set(mean), windows.at[at].set(encoded)), None

    blank = jnp.zeros_like(offsets)
    targets, means, windows = jax.lax.scan(of_column, (blank, blank, jnp.concatenate([blank, past])), model.order)[0]
    return Row(targets, means, windows[: len(past)])


@jit()
def _expected(model: Model, columns: Columns, errors: Errors, past: Array, offsets: Array) -> Array:
    return advance(model, columns, errors, past, offsets + _drivers(model, past), None, False).targets


@jit("has_counts")
def draw_row(
    models: Model,
    columns: Columns,
    errors: Errors,
    past: Array,
    undisturbed: Array,
    offsets: Array,
    shocks: Shocks,
    has_counts: bool,
) -> Row:
    """`advance` for stacked models, each with its own paths.

    An intervention does not move the hidden drivers, so they are read off the past that was left ``undisturbed``.
    """

    def of_model(model: Model, past: Array, undisturbed: Array, offsets: Array, shocks: Shocks) -> Row:
        return advance(model, columns, errors, past, offsets + _drivers(model, undisturbed), shocks, has_counts)

    return jax.lax.map(lambda one: of_model(*one), (models, past, undisturbed, offsets, shocks))


@jit()
def _predictors(model: Model, windows: Array) -> Array:
    outputs = jax.lax.map(lambda column: _network_output(model, column, windows), jnp.arange(len(model.order)))
    return outputs + _drivers(model, windows[len(model.order) :])


@jit()
def _altered(model: Model, background: Array, columns: Array, inputs: Array, values: Array) -> Array:
    outputs = jax.lax.map(
        lambda case: _network_output(model, case[0], background.at[case[1]].set(case[2])), (columns, inputs, values)
    )
    return outputs + _drivers(model, background[len(model.order) :])[columns]


def _in_parts(function: functools.partial, size: int, axis: int, *arrays: np.ndarray) -> np.ndarray:
    """Apply a compiled function, in double precision, to parts of one size along an axis of the arrays."""
    length = arrays[0].shape[axis]
    places = np.arange(-(-length // size) * size).reshape(-1, size).clip(max=length - 1)
    with jax.enable_x64(True):
        parts = [np.asarray(function(*(array.take(place, axis) for array in arrays))) for place in places]
    return np.concatenate(parts, axis).take(np.arange(length), axis)


def expected_rows(
    model: Model, encoding: Encoding, errors: Errors, past: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    return _in_parts(functools.partial(_expected, model, Columns.of(encoding), errors), _ROWS_AT_ONCE, 1, past, offsets)


def predictors(model: Model, windows: np.ndarray) -> np.ndarray:
    """Each column's predictor given whole windows, without the baseline's parts by time and by recording."""
    return _in_parts(functools.partial(_predictors, model), _ROWS_AT_ONCE // 2, 1, windows)


def altered_predictors(
    model: Model, background: np.ndarray, columns: np.ndarray, inputs: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """As `predictors`, for some ``columns`` (cases,), with ``inputs`` (cases, k) set to ``values`` (cases, k, rows).

    The hidden drivers stay as the ``background`` shows them.
    """
    return _in_parts(functools.partial(_altered, model, background), _CASES_AT_ONCE, 0, columns, inputs, values)
