"""Families as padded arrays, in the few sizes for which the kernels are compiled."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesgem.dbn.devices import on_cpu
from bayesgem.dbn.network import Array, Network, prior_precision
from bayesgem.dbn.search import kernels
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.kernels import Batch, Working, as_network, by_column
from bayesgem.dbn.search.sample import Sample
from bayesgem.dbn.solvers.objective import Layout

FEW_UNITS = 4
_SIZES = (12, 20, 32, 64, 128, 256, 512, 4096)  # of the inputs; few, so that compiled code is reused
_ROWS_AT_ONCE = {"cpu": 2**14, "accelerator": 2**20}


def layout_of(sample: Sample, family: Family) -> Layout:
    likelihood, n_features = str(sample.likelihoods[sample.columns[family.effect][0]]), family.network.baseline.shape[1]
    return Layout(1, padded_size(family.n_inputs, family.width), (family.width,), n_features, (likelihood,))


def padded_size(n_inputs: int, width: int) -> int:
    """The padded number of inputs. The work grows with the square of the weights, so wider networks get more sizes."""
    return next(size for size in _SIZES if size >= n_inputs and (size, width) != (20, 1))


class Stack(NamedTuple):
    """The columns of some families of one layout, on the host, where each family's columns start, and how many
    columns one compiled call takes."""

    sample: Sample
    layout: Layout
    batch: Batch
    first: np.ndarray
    part_size: int

    @classmethod
    def of(cls, sample: Sample, families: Sequence[Family]) -> Stack:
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
        arrays = (columns, inputs, weights, network.tail, noise)
        batch = Batch._make(array.astype(np.int32 if array.dtype.kind == "i" else np.float32) for array in arrays)
        n_at_once = _ROWS_AT_ONCE["cpu" if on_cpu() else "accelerator"] // sample.rows.windows.shape[1]
        return cls(sample, layout, batch, first, min(max(n_at_once, 4), 128))

    def parts(self) -> list[slice]:
        return list(map(slice, self.first[:-1], self.first[1:], strict=True))

    def network(self) -> Network:
        return as_network(self.batch.weights, self.layout)._replace(tail=self.batch.tail)

    def with_baseline_prior(self, gram: np.ndarray) -> np.ndarray:
        """Add the prior's gradient to cross-products that end with the baseline's features and the residual."""
        coefficients, features = self.network().baseline, slice(-1 - self.layout.n_features, -1)
        gram[:, -1, features] = gram[:, features, -1] = gram[:, -1, features] - coefficients
        gram[:, -1, -1] += np.square(coefficients).sum(axis=1)
        return gram

    def precision(self) -> np.ndarray:
        """Of each weight's prior; 0 for padding."""
        batch = self.batch
        precision = prior_precision(self.network(), self.sample.slope_sd[batch.column[:, None], batch.inputs])
        return by_column(precision._replace(kernel=precision.kernel * (batch.inputs >= 0)[:, None]))

    def padded(self, columns: np.ndarray) -> np.ndarray:
        """With the last repeated up to the size that compiled code takes."""
        return columns.take(np.arange(self.part_size), mode="clip")

    def part(self, columns: np.ndarray, weights: np.ndarray, noise: np.ndarray) -> Batch:
        """Some columns, padded, with their rows of ``weights`` and ``noise``."""
        at, batch = self.padded(columns), self.batch
        column = batch.column[at]
        column[len(columns) :] = -1
        return Batch(column, batch.inputs[at], weights[at], batch.tail[at], noise[at])

    def weigh(self, part: Batch, predictors: Array) -> tuple[Array, Array, Array, Working]:
        """`kernels.weigh` compiles slowly, so it is kept from the shapes that it does not need."""
        outcomes = self.sample.rows._replace(windows=None, features=None)
        return kernels.weigh(part.column, part.noise, predictors, outcomes, self.layout.likelihoods[0])

    def run(self, function: Callable[..., Any], *extras: np.ndarray) -> Any:
        """Join the results of ``function(part, its Working, its Prediction, *its extras)`` over all parts."""
        columns, size, results = np.arange(len(self.batch.column)), self.part_size, []
        for first in range(0, len(columns), size):
            part = self.part(some := columns[first : first + size], self.batch.weights, self.batch.noise)
            prediction = kernels.predict(part, self.sample.rows, self.layout.sizes)
            working = self.weigh(part, prediction.values)[3]
            results.append(function(part, working, prediction, *(extra[self.padded(some)] for extra in extras)))
        return jax.tree.map(lambda *parts: np.concatenate(parts, dtype=float)[: len(columns)], *results)
