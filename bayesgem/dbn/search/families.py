"""A variable with a set of parents and a small network on them, and the starts from which such networks are fitted."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesgem.dbn import likelihoods
from bayesgem.dbn.network import STRAIGHT_WEIGHT, Network
from bayesgem.dbn.search.sample import Sample

_STEEP = 5.0  # the tail of a curve that grows steeper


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
        return self.width == 1 and self.network.tail.item(0) == 1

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
        tail=np.ones((n, 1)),
    )
    return Family(effect, parents, network, np.zeros((n, likelihoods.N_NOISE)))


def curves(sample: Sample, family: Family) -> list[Family]:
    """One unit along a line's direction: a curve that grows steeper, and a sigmoid with its middle off to either side.

    Without the first, the inverse of a sigmoid would cost far more than a sigmoid, and decide the direction of an edge.
    """
    network, starts = family.network, []
    drive = network.kernel[:, 0] @ sample.thinned(sample.inputs_of(family.parents))
    size = drive.std(axis=1, keepdims=True) / 2 + 1e-6
    # The bend, the drive's standard deviation, and the output weight that keeps the line's slope.
    for tail, bend, scale, weight in ((_STEEP, 0.0, 0.6, 5), (0.0, -0.7, 2, 3), (0.0, 0.7, 2, 3)):
        bent = network._replace(
            kernel=network.kernel * scale / 2 / size[..., None],
            biases=(np.full_like(size, 2 * bend), network.biases[1] - bend * size),
            weights=(weight * size[..., None],),
            tail=np.full_like(size, tail),
        )
        starts.append(Family(family.effect, family.parents, bent, family.noise, family.log_likelihood))
    return starts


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
        tail=joined(1, network.tail, np.zeros(shape)),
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
        kept = sample.thinned(new)
        takeover[dropped] = np.linalg.solve(kept @ kept.T + np.eye(len(new)), kept @ sample.thinned(old[dropped]).T).T
    return Family(
        family.effect, parents, family.network._replace(kernel=family.network.kernel @ takeover), family.noise
    )
