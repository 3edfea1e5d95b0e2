"""The convolutional network that predicts each variable from a window of all of them.

Arrays over edges have the axes (effect, input) throughout the package's core. With ``d`` variables, the input
``lag * d + cause`` is that cause, that many steps back. Nothing here imports JAX: the same functions run on NumPy
arrays for predictions and on JAX arrays under ``jit``.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Array = Any  # NumPy or JAX


class Network(NamedTuple):
    """One small network per variable, stacked on the first axis.

    The activation is the sigmoid less one half. The next layer's bias absorbs the shift, so the model and its
    penalties are those of the plain sigmoid, but weights and biases no longer pull against each other in the solver.

    Attributes
    ----------
    kernel : shape (variables, units, inputs)
    biases : one array (variables, units) per layer; the last layer has one unit
    weights : one array (variables, units, units before) per layer after the first
    straight : bool, shape (variables, units)
        First-layer units that follow the sigmoid's tangent at zero, and so carry a purely linear effect.
    """

    kernel: Array
    biases: tuple[Array, ...]
    weights: tuple[Array, ...]
    straight: Array

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.kernel, *self.biases, *self.weights, self.straight

    @classmethod
    def of_arrays(cls, arrays: Sequence[Array]) -> "Network":
        kernel, *layers, straight = arrays
        n_biases = (len(layers) + 1) // 2
        return cls(kernel, tuple(layers[:n_biases]), tuple(layers[n_biases:]), straight)

    def take(self, index: Any) -> "Network":
        """Index the first axis of every array."""
        return Network.of_arrays([array[index] for array in self.arrays])


class Layout(NamedTuple):
    """The sizes that say how a solver's flat vector holds a network."""

    n_variables: int
    n_inputs: int
    hidden: tuple[int, ...]

    @property
    def kernel_shape(self) -> tuple[int, int, int]:
        return self.n_variables, self.hidden[0], self.n_inputs


def layout_of(network: Network) -> Layout:
    n_variables, _, n_inputs = network.kernel.shape
    return Layout(n_variables, n_inputs, tuple(bias.shape[1] for bias in network.biases[:-1]))


def forward(network: Network, windows: Array) -> Array:
    """Predict every variable, shape (variables, rows), from ``windows`` of shape (inputs, rows)."""
    xp = windows.__array_namespace__()
    n_variables, n_units, n_inputs = network.kernel.shape
    # One matrix product serves all variables.
    drive = (network.kernel.reshape(n_variables * n_units, n_inputs) @ windows).reshape(n_variables, n_units, -1)
    drive = drive + network.biases[0][..., None]
    activity = xp.where(network.straight[..., None], 0.25 * drive, 0.5 * xp.tanh(0.5 * drive))
    for weight, bias in zip(network.weights[:-1], network.biases[1:-1], strict=True):
        activity = 0.5 * xp.tanh(0.5 * (weight @ activity + bias[..., None]))
    return (network.weights[-1] @ activity)[:, 0] + network.biases[-1]


def edge_strengths(network: Network) -> np.ndarray:
    """The norm of each edge's kernel weights, shape (..., variables, inputs)."""
    return np.sqrt(np.square(network.kernel, dtype=float).sum(axis=-2))


def flatten(network: Network) -> np.ndarray:
    """A solver's vector: the kernel's positive part, its negative part, the biases and the other weights."""
    parts = (np.maximum(network.kernel, 0), np.maximum(-network.kernel, 0), *network.biases, *network.weights)
    return np.concatenate([part.ravel() for part in parts], dtype=np.float32)


def split(vector: Array, layout: Layout) -> tuple[Array, Array, tuple[Array, ...], tuple[Array, ...]]:
    """Views of a solver's vector: positive part, negative part, biases, weights."""
    widths = (*layout.hidden, 1)
    shapes: list[tuple[int, ...]] = [layout.kernel_shape] * 2
    shapes += [(layout.n_variables, width) for width in widths]
    shapes += [(layout.n_variables, width, before) for width, before in zip(widths[1:], layout.hidden, strict=True)]
    parts, start = [], 0
    for shape in shapes:
        parts.append(vector[start : start + math.prod(shape)].reshape(shape))
        start += math.prod(shape)
    return parts[0], parts[1], tuple(parts[2 : 2 + len(widths)]), tuple(parts[2 + len(widths) :])


def unflatten(vector: Array, layout: Layout, straight: Array) -> Network:
    positive, negative, biases, weights = split(vector, layout)
    return Network(positive - negative, biases, weights, straight)


def stack(networks: list[Network]) -> Network:
    """Put networks of one layout along a new first axis."""
    return Network.of_arrays([np.stack(parts) for parts in zip(*(one.arrays for one in networks), strict=True)])


def units_in_use(network: Network) -> int:
    """The most first-layer units with weights that any variable has."""
    return int((np.abs(network.kernel).max(axis=2) > 1e-3).sum(axis=1).max())


def resize(network: Network, width: int) -> Network:
    """Give the first layer ``width`` units, by dropping each variable's faintest or by adding idle ones."""
    size = np.abs(network.kernel).sum(axis=2)
    kept = np.sort(np.argsort(-size, axis=1, kind="stable")[:, :width], axis=1)
    rows = np.arange(len(kept))[:, None]

    def units(array: np.ndarray) -> np.ndarray:
        idle = np.zeros((len(array), width - kept.shape[1], *array.shape[2:]), array.dtype)
        return np.concatenate([array[rows, kept], idle], axis=1)

    return Network(
        units(network.kernel),
        (units(network.biases[0]), *network.biases[1:]),
        (units(network.weights[0].swapaxes(1, 2)).swapaxes(1, 2), *network.weights[1:]),
        units(network.straight),
    )
