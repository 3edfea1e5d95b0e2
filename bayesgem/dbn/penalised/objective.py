"""The NTS-NOTEARS objective and its gradient, in JAX, for all variables at once."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgem.dbn.network import Array, Layout, Network, forward, split, unflatten

# Activations held at once. A CPU is fastest when they stay in its cache; a GPU wants large products.
_BLOCK_ACTIVATIONS = {"cpu": 2**20, "accelerator": 2**26}
_SQUARINGS = 6


class Problem(NamedTuple):
    """The data and the penalties.

    Attributes
    ----------
    windows : shape (blocks, inputs, rows)
        The first ``variables`` inputs, lag 0, are also the targets.
    row_weights : shape (blocks, variables, rows)
        The weight of each squared error: ``1 / n``, or 0 for padding and missing targets.
    l1 : shape (variables, inputs)
    l2 : shape (variables,)
    straight : bool, shape (variables, units)
    rho, alpha : scalars
        The augmented Lagrangian's weights on ``h**2 / 2`` and ``h``.
    """

    windows: Array
    row_weights: Array
    l1: Array
    l2: Array
    straight: Array
    rho: Array
    alpha: Array


def into_blocks(array: np.ndarray, layout: Layout) -> np.ndarray:
    """Cut (..., k, rows) into (..., blocks, k, rows per block), padded with zeros.

    The padded length has at most four significant bits, so that series of similar length share compiled code.
    """
    n_rows = array.shape[-1]
    budget = _BLOCK_ACTIVATIONS["cpu" if jax.default_backend() == "cpu" else "accelerator"]
    most_rows = max(256, budget // (layout.n_variables * max(layout.hidden)))
    n_blocks = -(-n_rows // most_rows)
    rows = -(-n_rows // n_blocks)
    grain = max(64, 2 ** (rows.bit_length() - 4))
    rows = -(-rows // grain) * grain
    blocks = np.zeros((*array.shape[:-2], n_blocks, array.shape[-2], rows), np.float32)
    for block in range(n_blocks):
        part = array[..., block * rows : (block + 1) * rows]
        blocks[..., block, :, : part.shape[-1]] = part
    return blocks


def cyclicity(squared_strengths: Array) -> tuple[Array, Array]:
    """``h = tr exp(A) - d`` and its gradient, for the squared lag-0 strengths ``A``.

    Scaling and squaring runs on ``exp(A) - I``, which keeps a small ``h`` exact in single precision, and compiles
    far faster than a general matrix exponential.
    """
    scaled = squared_strengths / 2**_SQUARINGS
    square = scaled @ scaled
    excess = scaled + square / 2 + square @ (scaled / 6 + square / 24)
    excess = jax.lax.fori_loop(0, _SQUARINGS, lambda _, excess: 2 * excess + excess @ excess, excess)
    return jnp.trace(excess), excess.T + jnp.eye(len(excess), dtype=excess.dtype)


@functools.partial(jax.jit, static_argnames="layout")
def value_and_gradient(vector: Array, problem: Problem, layout: Layout) -> tuple[Array, Array]:
    """The augmented Lagrangian at a solver's vector, in that vector's precision.

    It is ``loss + sum(l1 * |kernel|) + l2 / 2 * (|kernel|**2 + |weights|**2) + rho / 2 * h**2 + alpha * h``.
    """
    # A GPU's default products (TF32) keep three digits, too few for a line search.
    with jax.default_matmul_precision("highest"):
        positive, negative, _, _ = split(vector, layout)
        network = unflatten(vector, layout, problem.straight)
        loss, (by_kernel, by_biases, by_weights) = _loss_and_gradient(network, problem)
        present = network.kernel[..., : layout.n_variables]
        h, by_squares = cyclicity(jnp.square(present).sum(axis=1))

    l1, l2 = problem.l1[:, None, :], problem.l2[:, None, None]
    value = loss + (l1 * (positive + negative) + l2 / 2 * jnp.square(network.kernel)).sum()
    value += sum((l2 / 2 * jnp.square(weight)).sum() for weight in network.weights)
    value += (problem.rho / 2 * h + problem.alpha) * h

    by_present = 2 * (problem.rho * h + problem.alpha) * by_squares[:, None, :] * present
    by_kernel = (by_kernel + l2 * network.kernel).at[..., : layout.n_variables].add(by_present)
    by_weights = [slope + l2 * weight for slope, weight in zip(by_weights, network.weights, strict=True)]
    parts = (l1 + by_kernel, l1 - by_kernel, *by_biases, *by_weights)
    return value, jnp.concatenate([part.ravel() for part in parts])


def _loss_and_gradient(network: Network, problem: Problem) -> tuple[Array, tuple]:
    """Sum over blocks of rows, differentiating each by itself so that memory does not grow with the series."""

    def block_loss(parameters: tuple, windows: Array, row_weights: Array) -> Array:
        errors = forward(Network._make((*parameters, network.straight)), windows) - windows[: len(row_weights)]
        return (row_weights * jnp.square(errors)).sum() / 2

    def add_block(total: tuple, block: tuple) -> tuple[tuple, None]:
        return jax.tree.map(jnp.add, total, jax.value_and_grad(block_loss)(network[:3], *block)), None

    zero = (jnp.zeros((), network.kernel.dtype), jax.tree.map(jnp.zeros_like, network[:3]))
    return jax.lax.scan(add_block, zero, (problem.windows, problem.row_weights))[0]
