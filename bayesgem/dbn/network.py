"""The convolutional network that predicts each variable from a window of all of them.

A variable is one *column* of the network's data, or one indicator column per level but the last if it is categorical.
With ``c`` columns, the input ``lag * c + column`` is that column, that many steps back.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Array = Any  # NumPy or JAX

STRAIGHT_WEIGHT = 2.0  # the fixed output weight of a straight unit, whose slope is therefore half its kernel
WEIGHT_SD = 2.0  # of the normal prior on a curved unit's weights: 1 for a tanh unit on standardised data
INTERCEPT_SD = 5.0


class Network(NamedTuple):
    """One small network per column, stacked on the first axis.

    The activation is the sigmoid less one half. The next layer's bias absorbs the shift, so the model and its
    penalties are those of the plain sigmoid, but weights and biases no longer pull against each other in the solver.

    Attributes
    ----------
    kernel : shape (columns, units, inputs)
    biases : one array (columns, units) per layer; the last layer has one unit
    weights : one array (columns, units, units before) per layer after the first
    baseline : shape (columns, features)
        The coefficients of the baseline's features. The published method has none.
    tail : shape (columns, units)
        A first-layer unit's slope far from zero, over that at zero. The sigmoid has 0. With 1 a unit is the linear
        term, and with more it is the linear term less a sigmoid: a curve that grows steeper. It is not fitted.
    """

    kernel: Array
    biases: tuple[Array, ...]
    weights: tuple[Array, ...]
    baseline: Array
    tail: Array

    @property
    def straight(self) -> Array:
        return self.tail == 1

    @property
    def parameters(self) -> Network:
        """The part that is fitted."""
        return self._replace(tail=None)


def predictor(network: Network, inputs: Array, features: Array) -> Array:
    """One column's predictor, shape (rows,), from its ``inputs`` (inputs, rows) and ``features`` (features, rows)."""
    drive = network.kernel @ inputs + network.biases[0][:, None]
    activity = 0.5 * jnp.tanh(0.5 * drive)
    if network.tail is not None:
        activity = (1 - network.tail[:, None]) * activity + network.tail[:, None] * 0.25 * drive
    for weight, bias in zip(network.weights[:-1], network.biases[1:-1], strict=True):
        activity = 0.5 * jnp.tanh(0.5 * (weight @ activity + bias[:, None]))
    return network.weights[-1][0] @ activity + network.biases[-1] + network.baseline @ features


def forward(network: Network, windows: Array, features: Array | None = None) -> Array:
    """Every column's predictor, shape (columns, rows). One matrix product with the ``windows`` serves all."""
    if features is None:
        features = jnp.zeros((*network.baseline.shape, windows.shape[1]))
    return jax.vmap(predictor, (0, None, 0))(network, windows, features)


def prior_precision(network: Network, slope_sd: np.ndarray) -> Network:
    """Of each parameter, given ``slope_sd`` (columns, inputs). It is 0 for those that a straight unit leaves fixed."""
    curved, (first, *later) = ~network.straight / WEIGHT_SD**2, network.weights
    return Network(
        kernel=np.where(network.straight[..., None], (STRAIGHT_WEIGHT / 4 / slope_sd[:, None]) ** 2, WEIGHT_SD**-2),
        biases=(curved, *(np.full(bias.shape, INTERCEPT_SD**-2) for bias in network.biases[1:])),
        weights=(
            np.broadcast_to(curved[:, None], first.shape),
            *(np.full(layer.shape, WEIGHT_SD**-2) for layer in later),
        ),
        baseline=np.ones(network.baseline.shape),
        tail=None,
    )


def input_strengths(network: Network) -> np.ndarray:
    """The norm of each input's kernel weights, shape (..., columns, inputs)."""
    return np.sqrt(np.square(network.kernel, dtype=float).sum(axis=-2))


def take[Tree](tree: Tree, index: Any) -> Tree:
    """Index the first axis of every array."""
    return jax.tree.map(lambda array: array[index], tree)


def stack[Tree](trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


def flatten(tree: Any) -> np.ndarray:
    """Join a tree's arrays into a vector. JAX's `ravel_pytree` would compile on the host for every new shape."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def unflatten[Tree](vector: Array, like: Tree) -> Tree:
    """Invert `flatten`, on the host or under ``jit``."""
    leaves, structure = jax.tree.flatten(like)
    ends = np.cumsum([leaf.size for leaf in leaves])
    parts = (vector[end - leaf.size : end].reshape(leaf.shape) for end, leaf in zip(ends, leaves, strict=True))
    return jax.tree.unflatten(structure, parts)


def units_in_use(network: Network) -> np.ndarray:
    """How many first-layer units with weights each column has."""
    return (np.abs(network.kernel).max(axis=2) > 1e-3).sum(axis=1)


def resize(network: Network, width: int) -> Network:
    """Give the first layer ``width`` units, by dropping each column's faintest or by adding idle ones."""
    size = np.abs(network.kernel).sum(axis=2)
    kept = np.sort(np.argsort(-size, axis=1, kind="stable")[:, :width], axis=1)
    rows = np.arange(len(kept))[:, None]

    def units(array: np.ndarray) -> np.ndarray:
        idle = np.zeros((len(array), width - kept.shape[1], *array.shape[2:]), array.dtype)
        return np.concatenate([array[rows, kept], idle], axis=1)

    return network._replace(
        kernel=units(network.kernel),
        biases=(units(network.biases[0]), *network.biases[1:]),
        weights=(units(network.weights[0].swapaxes(1, 2)).swapaxes(1, 2), *network.weights[1:]),
        tail=units(network.tail),
    )


def padded_length(length: int, least: int = 64) -> int:
    """Round up to four significant bits, so that data of similar size share compiled code."""
    grain = max(least, 2 ** (length.bit_length() - 4))
    return -(-length // grain) * grain
