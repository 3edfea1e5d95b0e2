"""Families as padded arrays, in the few sizes for which the kernels are compiled."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesgem.dbn.devices import on_cpu
from bayesgem.dbn.network import Network, take
from bayesgem.dbn.search import kernels
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.kernels import Batch
from bayesgem.dbn.search.sample import Sample
from bayesgem.dbn.solvers.objective import Layout

FEW_UNITS = 4
_SIZES = (6, 12, 20, 32, 64, 128, 256, 512, 4096)  # of the inputs; few, so that compiled code is reused
_ROWS_AT_ONCE = {"cpu": 2**15, "accelerator": 2**20}


def layout_of(sample: Sample, family: Family) -> Layout:
    likelihood, n_features = str(sample.likelihoods[sample.columns[family.effect][0]]), family.network.baseline.shape[1]
    return Layout(1, padded_size(family.n_inputs, family.width), (family.width,), n_features, (likelihood,))


def padded_size(n_inputs: int, width: int) -> int:
    """The padded number of inputs. The work grows with the square of the weights, so wider networks get more sizes."""
    skipped = {6: width <= FEW_UNITS, 20: width == 1}
    return next(size for size in _SIZES if size >= n_inputs and not skipped.get(size))


class Stack(NamedTuple):
    """The columns of some families of one layout, on the host, and where each family's columns start."""

    sample: Sample
    layout: Layout
    batch: Batch
    first: np.ndarray

    @classmethod
    def of(cls, sample: Sample, families: Sequence[Family]) -> "Stack":
        layout, first = layout_of(sample, families[0]), np.cumsum([0, *(len(family.noise) for family in families)])
        kernel, inputs = (
            np.zeros((first[-1], *layout.hidden, layout.n_inputs)),
            np.full((first[-1], layout.n_inputs), -1),
        )
        for family, at, end in zip(families, first, first[1:], strict=False):
            kernel[at:end, :, : family.n_inputs] = family.network.kernel
            inputs[at:end, : family.n_inputs] = sample.inputs_of(family.parents)
        rest = [
            (family.network._replace(kernel=None), family.noise, sample.columns[family.effect]) for family in families
        ]
        network, noise, columns = jax.tree.map(lambda *parts: np.concatenate(parts), *rest)
        weights = by_column(network._replace(kernel=kernel))
        return cls(sample, layout, Batch(columns, inputs, weights, network.tail, noise), first)

    @property
    def part_size(self) -> int:
        """The columns that one compiled call takes."""
        return int(
            np.clip(_ROWS_AT_ONCE["cpu" if on_cpu() else "accelerator"] // self.sample.rows.windows.shape[1], 1, 128)
        )

    def parts(self) -> list[slice]:
        return list(map(slice, self.first, self.first[1:]))

    def network(self) -> Network:
        return as_network(self.batch.weights, self.layout)._replace(tail=self.batch.tail)

    def with_baseline_prior(self, gram: np.ndarray) -> np.ndarray:
        """Add the prior's gradient to cross-products that end with the baseline's features and the residual."""
        coefficients, features = self.network().baseline, slice(-1 - self.layout.n_features, -1)
        gram[:, -1, features] = gram[:, features, -1] = gram[:, -1, features] - coefficients
        gram[:, -1, -1] += np.square(coefficients).sum(axis=1)
        return gram

    def run(self, function: Callable[..., Any], batch: Batch, *extras: np.ndarray) -> Any:
        """Join the results of ``function(batch, weigh's results, predict's results, *extras)`` on parts of one size."""
        rows, n_columns, results = self.sample.rows, len(batch.column), []
        # The likelihood compiles slowly, so it is kept from the shapes that it does not need.
        size, outcomes = self.part_size, rows._replace(windows=None, features=None)
        whole = jax.tree.map(lambda array: _padded(array, -n_columns % size), (batch, extras))
        whole[0].column[n_columns:] = -1
        for first in range(0, n_columns, size):
            part, others = take(whole, slice(first, first + size))
            predictions = kernels.predict(part, rows, self.layout.sizes)
            terms = kernels.weigh(part.column, part.noise, predictions[0], outcomes, self.layout.likelihoods[0])
            results.append(function(part, terms, predictions, *others))
        ends = range(n_columns, 0, -size)
        return jax.tree.map(
            lambda *parts: np.concatenate(
                [np.asarray(result)[:end] for result, end in zip(parts, ends, strict=True)], dtype=float
            ),
            *results,
        )


def _padded(array: np.ndarray, n_more: int) -> np.ndarray:
    dtype = {"f": np.float32, "i": np.int32, "b": np.bool_}[array.dtype.kind]
    return np.concatenate([array, np.zeros((n_more, *array.shape[1:]))], dtype=dtype, casting="unsafe")


def by_column(network: Network) -> np.ndarray:
    return np.hstack([part.reshape(len(part), -1) for part in jax.tree.leaves(network.parameters)])


def as_network(weights: np.ndarray, layout: Layout) -> Network:
    """Invert `by_column`, for ``weights`` of the shape (..., columns, weights)."""
    leaves, structure = jax.tree.flatten(layout.filled(0))
    parts = np.split(weights, np.cumsum([leaf.size for leaf in leaves])[:-1], axis=-1)
    shaped = (part.reshape(*part.shape[:-1], *leaf.shape[1:]) for part, leaf in zip(parts, leaves, strict=True))
    return jax.tree.unflatten(structure, shaped)
