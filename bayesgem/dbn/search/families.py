"""A variable with a set of parents and a small network on them, and the starts from which such networks are fitted."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np

from bayesgem.dbn import likelihoods
from bayesgem.dbn.baselines.features import Features
from bayesgem.dbn.design import Design
from bayesgem.dbn.network import STRAIGHT_WEIGHT, Network, padded_length
from bayesgem.dbn.search.kernels import Rows

MAX_ROWS = 50_000
_GLIMPSE = 1000  # rows that suffice to choose a start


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
    """

    rows: Rows
    kept: np.ndarray
    windows: np.ndarray
    counts: np.ndarray
    edge: np.ndarray
    inputs: list[np.ndarray]
    columns: list[np.ndarray]
    likelihoods: np.ndarray
    mean_predictors: np.ndarray
    slope_sd: np.ndarray

    @classmethod
    def of(cls, design: Design, features: Features, rng: np.random.Generator) -> "Sample":
        """Take all rows, or a random part of a very long series in which the rarely observed come first.

        A row counts for less by the share of the degrees of freedom that its baseline has spent, and twice by the
        share of imputed inputs: they tell nothing, and the draws add noise of their own.
        """
        worth = (1 - features.spent[:, None]) * (1 - design.imputed) ** 2
        counts, kept = design.observed * worth, np.arange(len(design.rows))
        if len(kept) > MAX_ROWS:
            rarity = np.where(design.observed, design.observed.mean(axis=1, keepdims=True), 1).min(axis=0)
            kept = np.sort(np.argsort(rng.random(len(kept)) * np.sqrt(rarity))[:MAX_ROWS])

        def padded(array: np.ndarray) -> np.ndarray:
            ends = [
                padded_length(len(array) + 1, 32) - len(array),
                *[0] * (array.ndim - 2),
                padded_length(max(len(kept), min(design.room, MAX_ROWS))) - len(kept),
            ]
            return np.pad(array[..., kept].astype(np.float32), [(0, end) for end in ends])

        rounding = np.pad(design.rounding(), (0, len(padded(counts)) - len(counts)), constant_values=1).astype(
            np.float32
        )
        rows = Rows(
            *jax.device_put([*map(padded, (design.windows, design.targets, counts, features.values)), rounding])
        )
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
        )

    def reweighted(self, weights: np.ndarray | float) -> "Sample":
        """With each of the kept rows counted this often."""
        counts, padded = self.counts * weights, np.zeros(self.rows.counts.shape, np.float32)
        padded[: len(counts), : len(self.kept)] = counts
        return self._replace(rows=self.rows._replace(counts=jax.device_put(padded)), counts=counts)

    @property
    def least_information(self) -> float:
        """The rows of the column that has the fewest. Those of a rare event are worth less, by its variance."""
        targets = np.asarray(self.rows.targets)[: len(self.counts), : len(self.kept)]
        worth = self.counts.sum(axis=1) * np.minimum(4 * targets.var(axis=1), 1)
        return float(worth[worth > 0].min()) if worth.any() else 0.0

    def inputs_of(self, edges: Iterable[int]) -> np.ndarray:
        return np.concatenate([np.zeros(0, dtype=int), *(self.inputs[edge] for edge in edges)])

    def edges_of(self, inputs: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(int(self.edge[k]) for k in inputs if k >= 0))

    def glimpse(self, inputs: np.ndarray) -> np.ndarray:
        return self.windows[inputs, :: -(-self.windows.shape[1] // _GLIMPSE)]


class Family(NamedTuple):
    """A variable's parents and weights; once fitted, also their evidence and the rest of a `Scored`.

    Attributes
    ----------
    parents : tuple of int
        Edges, ascending.
    network, noise
        For each of the variable's columns, on the inputs of its parents.
    log_likelihood
        Before the fit, that of the family to beat. One that falls far short of it need not be fitted precisely.
    """

    effect: int
    parents: tuple[int, ...]
    network: Network
    noise: np.ndarray
    log_likelihood: float = -np.inf
    log_evidence: float = -np.inf
    linearised: tuple = ()

    @property
    def width(self) -> int:
        return self.network.kernel.shape[1]

    @property
    def n_inputs(self) -> int:
        return self.network.kernel.shape[2]

    @property
    def is_line(self) -> bool:
        return bool(self.network.straight.all())

    def with_linear_term(self, edge: int) -> float:
        """The log evidence with one more parent in the linear term alone; minus infinity if it was no candidate."""
        candidates, gram, _ = self.linearised
        at = np.flatnonzero(candidates == edge)
        information = 1 + gram[at, at]
        return self.log_evidence + np.max(gram[-1, at] ** 2 / information - np.log(information), initial=-np.inf) / 2


def line(sample: Sample, effect: int, parents: Iterable[int]) -> Family:
    """The linear term alone, flat at the variable's mean."""
    parents, columns = tuple(sorted(parents)), sample.columns[effect]
    n = len(columns)
    network = Network(
        kernel=np.zeros((n, 1, len(sample.inputs_of(parents)))),
        biases=(np.zeros((n, 1)), sample.mean_predictors[columns, None]),
        weights=(np.full((n, 1, 1), STRAIGHT_WEIGHT),),
        baseline=np.zeros((n, sample.rows.features.shape[1])),
        straight=np.ones((n, 1), dtype=bool),
    )
    return Family(effect, parents, network, np.zeros((n, likelihoods.N_NOISE)))


def curve(sample: Sample, family: Family, bend: float) -> Family:
    """One sigmoid along a line's direction, with its middle off to the side by ``bend``."""
    network = family.network
    spread = (network.kernel[:, 0] @ sample.glimpse(sample.inputs_of(family.parents))).std(
        axis=1, keepdims=True
    ) / 2 + 1e-6
    bent = network._replace(
        kernel=network.kernel / spread[..., None],
        biases=(np.full_like(spread, 2 * bend), network.biases[1] - bend * spread),
        weights=(3 * spread[..., None],),
        straight=~network.straight,
    )
    return Family(family.effect, family.parents, bent, family.noise, family.log_likelihood)


def widened(family: Family, width: int) -> Family:
    """Add a linear term if there is none, and units that face all ways and barely change the predictor yet."""
    network, (n_columns, n_units, n_inputs) = family.network, family.network.kernel.shape
    n_straight = int(not network.straight[0, 0])
    # The same directions for every seed: the evidence for an edge should not depend on it.
    rng = np.random.default_rng(width)
    shape = (n_columns, width - n_units - n_straight)

    def joined(before: float, old: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.concatenate([np.full((n_columns, n_straight, *old.shape[2:]), before, old.dtype), old, after], axis=1)

    wider = network._replace(
        kernel=joined(0, network.kernel, 2 * rng.normal(size=(*shape, n_inputs)) / np.sqrt(n_inputs)),
        biases=(
            joined(0, network.biases[0], np.broadcast_to(np.resize([2.0, -2.0, 0.5], shape[1]), shape)),
            network.biases[1],
        ),
        weights=(joined(STRAIGHT_WEIGHT, network.weights[0][:, 0], np.full(shape, 0.04))[:, None],),
        straight=joined(True, network.straight, np.zeros(shape, dtype=bool)),
    )
    # Each new weight costs about one unit of evidence.
    return Family(family.effect, family.parents, wider, family.noise, family.log_likelihood + shape[1] * (n_inputs + 2))


def with_parents(sample: Sample, family: Family, parents: Iterable[int]) -> Family:
    """Go on from a family with other parents. They take over the part of a dropped one that they predict."""
    parents = tuple(sorted(parents))
    if not parents:
        return line(sample, family.effect, parents)
    old, new = sample.inputs_of(family.parents), sample.inputs_of(parents)
    takeover = 1.0 * (old[:, None] == new)
    if (dropped := ~takeover.any(axis=1)).any():
        kept = sample.glimpse(new)
        takeover[dropped] = np.linalg.solve(kept @ kept.T + np.eye(len(new)), kept @ sample.glimpse(old[dropped]).T).T
    return Family(
        family.effect, parents, family.network._replace(kernel=family.network.kernel @ takeover), family.noise
    )
