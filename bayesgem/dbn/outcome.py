"""What learning leaves behind, as arrays in the core's order."""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn.design import Design
from bayesgem.dbn.network import Network
from bayesgem.dbn.selection.evidence import InputTraits
from bayesgem.dbn.selection.parents import Sample

MAX_SELECTION_ROWS = 50_000
_LEAST_NOVELTY = 1e-4


class Outcome(NamedTuple):
    """A learned DBN. Arrays have the shape (variables, inputs) unless stated.

    Attributes
    ----------
    order : int, shape (variables,)
        The network uses no lag-0 input that comes later than its effect.
    graph, allowed : bool
        The edges, and those that neither the data nor a statement ruled out.
    strengths
    lags : int, shape (statements,)
        The lag at which each statement was applied, or -1 for all lags.
    l1, l2
        The penalties under which the final network was fitted; ``l2`` has the shape (variables,).
    evidence, costs
        After selection by evidence: each edge's log Bayes factor (NaN where it would close a cycle), and what it had
        to beat. All NaN after a given threshold.
    """

    network: Network
    order: np.ndarray
    graph: np.ndarray
    allowed: np.ndarray
    strengths: np.ndarray
    lags: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    evidence: np.ndarray
    costs: np.ndarray
    objective: float
    converged: bool


def sample_of(design: Design, hidden: tuple[int, ...], seed: int, most_rows: int = MAX_SELECTION_ROWS) -> Sample:
    """The rows on which edges are weighed: all of them, or a random part of a very long series."""
    windows, observed, rows = design.windows, design.observed, np.arange(design.windows.shape[1])
    persistence = np.einsum("ir,ir->i", windows[:, 1:], windows[:, :-1]) / (
        np.einsum("ir,ir->i", windows, windows) + 1e-9
    )
    traits = InputTraits(1 - design.holes.mean(axis=1), np.maximum(1 - persistence**2, _LEAST_NOVELTY))
    if windows.shape[1] > most_rows:
        # The rows of a rarely observed variable come first.
        priority = np.random.default_rng(seed).random(windows.shape[1])
        priority *= np.where(observed, observed.mean(axis=1, keepdims=True), 1).min(axis=0) ** 0.5
        rows = np.sort(np.argsort(priority)[:most_rows])
        windows, observed = windows[:, rows], observed[:, rows]
    return Sample(windows, observed, rows, design.position[rows], traits, hidden[0] - 1, seed)
