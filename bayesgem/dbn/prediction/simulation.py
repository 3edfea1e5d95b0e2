"""Run a model forward under ``jit``: the next row, paths of rows, and predictors with some inputs set."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgem.dbn.encoding import Encoding
from bayesgem.dbn.likelihoods import count_shape
from bayesgem.dbn.network import Array, forward, predictor, take
from bayesgem.dbn.outcome import Model

N_PATHS = 1000
_ROWS_AT_ONCE = 1024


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
    def of(cls, encoding: Encoding) -> "Columns":
        scale, held = np.where(encoding.scales > 0, encoding.scales, np.inf), encoding.held[encoding.variable]
        kinds = encoding.are("count"), encoding.are("binary", "categorical")
        return cls(
            *kinds, encoding.origin, encoding.width, encoding.centres[0], scale, held, 1.0 * encoding.earlier_levels
        )


class Shocks(NamedTuple):
    """The chance in one step; shapes (columns, paths), but for the key.

    Attributes
    ----------
    rank : int
        Of each column's error, from 0 to N_PATHS - 1.
    holds
        Uniform; a slow sensor holds its value where this is below its share.
    floor
        The lowest standardised value.
    """

    rank: Array
    holds: Array
    floor: Array
    key: Array


def _column_predictor(model: Model, column: Array, windows: Array) -> Array:
    """The network and the part of the baseline that depends on the window."""
    by_input = model.baseline.by_input[column]
    return predictor(take(model.network, column), windows, windows[:0]) + by_input @ windows[: len(by_input)]


def advance(
    model: Model, columns: Columns, errors: Errors, past: Array, offsets: Array, shocks: Shocks | None, has_counts: bool
) -> tuple[Array, Array]:
    """The next row, each column taking the lag-0 effects of those before it: drawn, or without ``shocks`` expected.

    Returns it as the likelihoods' targets, shape (columns, paths), and the whole window that it ends.
    """

    def of_column(state: tuple[Array, Array], at: Array) -> tuple[tuple[Array, Array], None]:
        targets, windows = state
        own = take(columns, at)
        value = _column_predictor(model, at, windows) + offsets[at] + errors.mean[at]
        count, chance, held = jnp.exp(jnp.minimum(value, 30)), jax.nn.sigmoid(value), own.held
        if shocks is not None:
            band = (errors.band_edges[at][:, None] <= value).sum(axis=0)
            value = jnp.maximum(value + errors.quantiles[at, band, shocks.rank[at]], shocks.floor[at])
            chance, held = shocks.rank[at] + shocks.holds[at] > N_PATHS * (1 - chance), shocks.holds[at] < own.held
            if has_counts:
                first, second = jax.random.split(jax.random.fold_in(shocks.key, at))
                shape = count_shape(model.noise[at])
                count = jax.random.poisson(second, count * jax.random.gamma(first, shape, count.shape) / shape)
        value += held * (past[at] - value) if len(past) else 0
        target = jnp.where(
            own.is_count, count, jnp.where(own.is_indicator, chance * (1 - own.earlier_levels @ targets), value)
        )
        excess = (count - own.origin) / own.width
        transformed = jnp.where(own.is_count, jnp.minimum(excess, 0) + jnp.log1p(jnp.maximum(excess, 0)), target)
        encoded = jnp.where(own.is_count | own.is_indicator, (transformed - own.centre) / own.scale, value)
        return (targets.at[at].set(target), windows.at[at].set(encoded)), None

    blank = jnp.zeros_like(offsets)
    return jax.lax.scan(of_column, (blank, jnp.concatenate([blank, past])), model.order)[0]


@jax.jit
def _expected(model: Model, columns: Columns, errors: Errors, past: Array, offsets: Array) -> Array:
    return advance(model, columns, errors, past, offsets, None, False)[0]


@functools.partial(jax.jit, static_argnames="has_counts")
def draw_row(
    models: Model, columns: Columns, errors: Errors, past: Array, offsets: Array, shocks: Shocks, has_counts: bool
) -> tuple[Array, Array]:
    """`advance` for stacked models, each with its own paths. Returns the targets and the next ``past``."""
    step = functools.partial(advance, has_counts=has_counts)
    targets, windows = jax.vmap(step, (0, None, None, 0, 0, 0))(models, columns, errors, past, offsets, shocks)
    return targets, windows[:, : past.shape[1]]


@jax.jit
def _predictors(model: Model, windows: Array) -> Array:
    return forward(model.network, windows) + model.baseline.by_input @ windows[: model.baseline.by_input.shape[1]]


@jax.jit
def _altered(model: Model, background: Array, columns: Array, inputs: Array, values: Array) -> Array:
    return jax.lax.map(
        lambda own: _column_predictor(model, own[0], background.at[own[1]].set(own[2])), (columns, inputs, values)
    )


def _in_parts(function: functools.partial, size: int, axis: int, *arrays: np.ndarray) -> np.ndarray:
    """Apply a compiled function, in double precision, to parts of one size along an axis of the arrays."""
    length = arrays[0].shape[axis]
    places = np.arange(-(-length // size) * size).reshape(-1, size).clip(max=length - 1)
    with jax.enable_x64(True):
        parts = [np.asarray(function(*(array.take(own, axis) for array in arrays))) for own in places]
    return np.concatenate(parts, axis).take(np.arange(length), axis)


def expected_rows(
    model: Model, encoding: Encoding, errors: Errors, past: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    return _in_parts(functools.partial(_expected, model, Columns.of(encoding), errors), _ROWS_AT_ONCE, 1, past, offsets)


def predictors(model: Model, windows: np.ndarray) -> np.ndarray:
    """Each column's predictor given whole windows, without the baseline's parts by time and by recording."""
    return _in_parts(functools.partial(_predictors, model), _ROWS_AT_ONCE, 1, windows)


def altered_predictors(
    model: Model, background: np.ndarray, columns: np.ndarray, inputs: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """As `predictors`, for some ``columns`` (cases,), with ``inputs`` (cases, k) set to ``values`` (cases, k, rows)."""
    return _in_parts(functools.partial(_altered, model, background), 48, 0, columns, inputs, values)
