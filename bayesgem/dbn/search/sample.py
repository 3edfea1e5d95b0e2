"""The rows on which the search weighs edges, and how much each counts."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np

from bayesgem.dbn import likelihoods
from bayesgem.dbn.baselines.features import Features
from bayesgem.dbn.design import Design
from bayesgem.dbn.network import padded_length
from bayesgem.dbn.search.kernels import DeviceData

MAX_ROWS = 50_000
# Lines can be exactly right. A small network or a few drivers cannot, and enough rows make edges of what they miss.
# So their likelihood is raised to a power that leaves it this many rows: Miller and Dunson's coarsening.
COARSE_ROWS = 2000
_SURPLUS = 4  # rows that are kept for each that counts; more would take out little more chance
_ROW_GRAIN = 512  # short series share compiled code, as compiling takes them longer than running
_THINNED_ROWS = 1000  # rows that suffice to choose a start


class Sample(NamedTuple):
    """The rows on which families are fitted, and what each edge and variable stands for in them.

    Attributes
    ----------
    kept : int
        Their places in the design.
    windows, counts
        The host's copies of those in ``rows``, without padding.
    edge : int, shape (inputs,)
    inputs, columns : list of int arrays
        Those of each edge, and of each variable.
    likelihoods, mean_predictors : shape (columns,)
    slope_sd : shape (columns, inputs + 1)
    powers : shape (variables,)
        Of the likelihoods; they are part of the counts.
    """

    rows: DeviceData
    kept: np.ndarray
    windows: np.ndarray
    counts: np.ndarray
    edge: np.ndarray
    inputs: list[np.ndarray]
    columns: list[np.ndarray]
    likelihoods: np.ndarray
    mean_predictors: np.ndarray
    slope_sd: np.ndarray
    powers: np.ndarray

    @classmethod
    def of(cls, design: Design, features: Features, rng: np.random.Generator, is_exact: np.ndarray) -> Sample:
        """Take all rows, or a random part of a long series in which the rarely observed come first.

        A row counts for less by the share of the degrees of freedom that its baseline has spent, and twice by the
        share of imputed inputs: they tell nothing, and the draws add noise of their own. The rows of a variable
        are coarsened too, unless it ``is_exact``.
        """
        counts = design.observed * (1 - features.spent[:, None]) * (1 - design.imputed) ** 2
        kept, n_rows = np.arange(len(design.rows)), len(design.rows)
        n_kept = int(min(np.inf if is_exact.any() else _SURPLUS * _power(design.targets, counts) * n_rows, MAX_ROWS))
        if n_rows > n_kept:
            rarity = np.where(design.observed, design.observed.mean(axis=1, keepdims=True), 1).min(axis=0)
            kept = np.sort(np.argsort(rng.random(n_rows) * np.sqrt(rarity))[:n_kept])
        powers = np.where(is_exact, 1, _power(design.targets[:, kept], counts[:, kept]))
        counts *= powers[design.encoding.variable, None]
        length = padded_length(max(len(kept), min(design.room, n_kept)), _ROW_GRAIN)

        def padded(array: np.ndarray) -> np.ndarray:
            ends = [padded_length(len(array) + 1, 32) - len(array), *[0] * (array.ndim - 2), length - len(kept)]
            return np.pad(array[..., kept].astype(np.float32), [(0, end) for end in ends])

        arrays = [padded(array) for array in (design.windows, design.targets, counts, features.values)]
        rounding = np.pad(design.rounding(), (0, len(arrays[1]) - len(counts)), constant_values=1)
        rows = DeviceData(*jax.device_put([*arrays, rounding.astype(np.float32)]))
        means = ((design.targets * counts).sum(axis=1) + 0.5) / (counts.sum(axis=1) + 1)
        names, edge, variable = design.encoding.likelihoods, design.edge_of_input, design.encoding.variable
        return cls(
            rows,
            kept,
            design.windows[:, kept],
            counts[:, kept],
            edge,
            np.split(np.arange(len(edge)), np.flatnonzero(np.diff(edge)) + 1),
            np.split(np.arange(len(variable)), np.flatnonzero(np.diff(variable)) + 1),
            names,
            np.array([likelihoods.link(name, mean) for name, mean in zip(names, means, strict=True)]),
            np.pad(design.slope_sd(), [(0, 0), (0, 1)], constant_values=1),
            powers,
        )

    def reweighted(self, weights: np.ndarray) -> Sample:
        """With each of the kept rows counted this often."""
        counts, padded = self.counts * weights, np.zeros(self.rows.counts.shape, np.float32)
        padded[: len(counts), : len(self.kept)] = counts
        return self._replace(rows=self.rows._replace(counts=jax.device_put(padded)), counts=counts)

    def inputs_of(self, edges: Iterable[int]) -> np.ndarray:
        return np.concatenate([np.zeros(0, dtype=int), *(self.inputs[edge] for edge in edges)])

    def edges_of(self, inputs: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(int(self.edge[k]) for k in inputs if k >= 0))

    def thinned(self, inputs: np.ndarray) -> np.ndarray:
        return self.windows[inputs, :: -(-self.windows.shape[1] // _THINNED_ROWS)]


def _power(targets: np.ndarray, counts: np.ndarray) -> float:
    """What leaves the least informed column the worth of `COARSE_ROWS`. A rare event has less, by its variance."""
    worth = counts.sum(axis=1) * np.minimum(4 * targets.var(axis=1), 1)
    return min(COARSE_ROWS / worth[worth > 0].min(), 1.0) if worth.any() else 1.0
