"""The NTS-NOTEARS objective and its gradient, in JAX, for all columns at once."""

from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgem.dbn.devices import on_cpu
from bayesgem.dbn.likelihoods import LIKELIHOODS
from bayesgem.dbn.network import Array, Network, flatten, forward, padded_length, unflatten
from bayesgem.dbn.programs import jit

# Activations held at once. A CPU is fastest when they stay in its cache; a GPU wants large products.
_BLOCK_ACTIVATIONS = {"cpu": 2**20, "accelerator": 2**26}
_SQUARINGS = 6


class Layout(NamedTuple):
    """What compiled code depends on: the sizes of a network, and the likelihoods that its columns use."""

    n_columns: int
    n_inputs: int
    hidden: tuple[int, ...]
    n_features: int = 0
    likelihoods: tuple[str, ...] = ("squares",)

    @classmethod
    def of(cls, network: Network, likelihoods: tuple[str, ...] = ("squares",)) -> Layout:
        n_columns, _, n_inputs = network.kernel.shape
        hidden = tuple(bias.shape[1] for bias in network.biases[:-1])
        return cls(n_columns, n_inputs, hidden, network.baseline.shape[1], likelihoods)

    @property
    def sizes(self) -> Layout:
        """For code that all likelihoods share."""
        return self._replace(likelihoods=())

    def filled(self, value: float) -> Network:
        """A network's parameters, all with one value."""
        widths = (*self.hidden, 1)

        def array(*shape: int) -> np.ndarray:
            return np.full((self.n_columns, *shape), value, np.float32)

        weights = tuple(array(after, before) for before, after in pairwise(widths))
        return Network(
            array(widths[0], self.n_inputs), tuple(map(array, widths)), weights, array(self.n_features), None
        )


class Blocks(NamedTuple):
    """The data, with the rows cut into blocks along the first axis.

    Attributes
    ----------
    windows : shape (blocks, inputs, rows)
    targets, row_weights : shape (blocks, columns, rows)
        A row's weight is ``1 / n``, or 0 for padding and for a missing target.
    features : shape (blocks, columns, features, rows)
    """

    windows: Array
    targets: Array
    features: Array
    row_weights: Array


class Objective(NamedTuple):
    """The data and the penalties.

    Attributes
    ----------
    l1 : a scalar, or the shape of the kernel
        XLA would broadcast any other shape one element at a time.
    l2 : Network
        The penalty on each parameter.
    tail : shape (columns, units), or None if all are sigmoids
    likelihood, noise, rounding : shape (columns, ...)
        Each column's place among the layout's likelihoods, and what that takes.
    rho, alpha : scalars, or None where bounds keep lag 0 acyclic
        The augmented Lagrangian's weights on ``h**2 / 2`` and ``h``.
    """

    blocks: Blocks
    l1: Array
    l2: Network
    tail: Array
    likelihood: Array
    noise: Array
    rounding: Array
    rho: Array = None
    alpha: Array = None


def to_vector(network: Network) -> np.ndarray:
    """A solver's vector. The kernel is split into its positive and negative parts, so that the L1 term is linear."""
    parts = network.parameters._replace(kernel=np.maximum(network.kernel, 0)), np.maximum(-network.kernel, 0)
    return flatten(parts).astype(np.float32)


def unsplit_vector(network: Network) -> np.ndarray:
    """Without an L1 term, the kernel's first part can take both signs. A solver then has half as much to move."""
    return flatten((network.parameters, np.zeros(network.kernel.shape))).astype(np.float32)


def split(vector: Array, layout: Layout) -> tuple[Network, Array]:
    like = layout.filled(0)
    return unflatten(vector, (like, like.kernel))


def to_network(vector: Array, layout: Layout, tail: Array) -> Network:
    positive, negative = split(vector, layout)
    return positive._replace(kernel=positive.kernel - negative, tail=tail)


def vector_bounds(lowest: Network, highest: Network) -> tuple[np.ndarray, np.ndarray]:
    """Bounds on each parameter as bounds on a solver's vector."""

    def bound(side: Network, other: Network) -> np.ndarray:
        return flatten((side._replace(kernel=np.maximum(side.kernel, 0)), np.maximum(-other.kernel, 0))).astype(
            np.float32
        )

    return bound(lowest, highest), bound(highest, lowest)


def block_shape(n_rows: int, layout: Layout) -> tuple[int, int]:
    """The number of blocks, and the rows in each."""
    budget = _BLOCK_ACTIVATIONS["cpu" if on_cpu() else "accelerator"]
    n_blocks = -(-n_rows // max(256, budget // (layout.n_columns * max(layout.hidden))))
    return n_blocks, padded_length(-(-n_rows // n_blocks))


def into_blocks(array: np.ndarray, layout: Layout) -> np.ndarray:
    """Cut (..., rows) into (blocks, ..., rows per block), padded with zeros."""
    n_blocks, rows = block_shape(array.shape[-1], layout)
    blocks = np.zeros((n_blocks, *array.shape[:-1], rows), np.float32)
    for block in range(n_blocks):
        part = array[..., block * rows : (block + 1) * rows]
        blocks[block, ..., : part.shape[-1]] = part
    return blocks


def _excess_of_exponential(matrix: Array) -> Array:
    """``exp(A) - I`` by scaling and squaring. That keeps a small trace exact in single precision, and compiles far
    faster than a general matrix exponential."""
    scaled = matrix / 2**_SQUARINGS
    square = scaled @ scaled
    excess = scaled + square / 2 + square @ (scaled / 6 + square / 24)
    return jax.lax.fori_loop(0, _SQUARINGS, lambda _, excess: 2 * excess + excess @ excess, excess)


@jax.custom_gradient
def cyclicity(squared_strengths: Array) -> Array:
    """``h = tr exp(A) - d`` for the squared lag-0 strengths ``A``. Its gradient is the transpose of ``exp(A)``."""
    excess = _excess_of_exponential(squared_strengths)
    return jnp.trace(excess), lambda slope: slope * (excess.T + jnp.eye(len(excess), dtype=excess.dtype))


@jit("layout")
def value_and_gradient(vector: Array, objective: Objective, layout: Layout) -> tuple[Array, Array]:
    """``loss + sum(l1 * |kernel|) + sum(l2 * parameters**2) / 2 + rho / 2 * h**2 + alpha * h`` at a solver's vector.

    The loss is minus the mean log-likelihood, summed over the columns.
    """
    positive, negative = split(vector, layout)
    parameters = positive._replace(kernel=positive.kernel - negative)

    def loss(parameters: Network, block: Blocks) -> Array:
        predictors = forward(parameters._replace(tail=objective.tail), block.windows, block.features)
        arguments = block.targets, predictors, objective.noise.T[..., None], objective.rounding[:, None]
        densities = [LIKELIHOODS[name].log_density(*arguments) for name in layout.likelihoods]
        chosen = jax.lax.select_n(jnp.broadcast_to(objective.likelihood[:, None], predictors.shape), *densities)
        return -(block.row_weights * chosen).sum()

    def penalty(parameters: Network) -> Array:
        value = sum(
            jax.tree.leaves(jax.tree.map(lambda l2, values: (l2 * values**2).sum() / 2, objective.l2, parameters))
        )
        if objective.rho is None:
            return value
        h = cyclicity(jnp.square(parameters.kernel[..., : layout.n_columns]).sum(axis=1))
        return value + (objective.rho / 2 * h + objective.alpha) * h

    # Each block is differentiated by itself, so that memory does not grow with the series.
    def add_block(total: tuple, block: Blocks) -> tuple[tuple, None]:
        return jax.tree.map(jnp.add, total, jax.value_and_grad(loss)(parameters, block)), None

    # A GPU's default products (TF32) keep three digits, too few for a line search.
    with jax.default_matmul_precision("highest"):
        value, gradient = jax.lax.scan(add_block, jax.value_and_grad(penalty)(parameters), objective.blocks)[0]
    l1 = objective.l1
    parts = jax.tree.leaves((gradient._replace(kernel=l1 + gradient.kernel), l1 - gradient.kernel))
    return value + (l1 * (positive.kernel + negative)).sum(), jnp.concatenate([part.ravel() for part in parts])
