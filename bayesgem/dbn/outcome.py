"""What learning leaves behind, as plain data in the core's order."""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn.baselines.calendar import Calendar
from bayesgem.dbn.baselines.features import Baseline
from bayesgem.dbn.baselines.terms import KINDS
from bayesgem.dbn.likelihoods import N_NOISE
from bayesgem.dbn.network import Network


class Model(NamedTuple):
    """One set of parameters: all that predicts a row. An ensemble stacks them on a first axis.

    Attributes
    ----------
    order : int, shape (columns,)
        The network uses no lag-0 input that comes later than its effect.
    noise : shape (columns, N_NOISE)
    inputs : int, shape (columns, k), optional
        The inputs that each column's kernel is for; by default all.
    deviation : optional
        For a draw from the posterior, how far its weights are from the ``network``, which is their mode.
    error_scale : shape (columns,), optional
        The size of its errors against that of the fit's. A variable with other parents has other errors.
    """

    network: Network
    order: np.ndarray
    noise: np.ndarray
    baseline: Baseline
    inputs: np.ndarray | None = None
    deviation: Network | None = None
    error_scale: np.ndarray | None = None

    @classmethod
    def plain(cls, network: Network, order: np.ndarray) -> Model:
        """With squared errors and no baseline."""
        return cls(network, order, np.zeros((len(order), N_NOISE)), Baseline.none(len(order)))


class Member(NamedTuple):
    """What one resample learned; ``graph`` is over the edges."""

    model: Model
    graph: np.ndarray
    converged: bool


class Beliefs(NamedTuple):
    """How sure the data and the statements leave one. All NaN where a threshold chose the edges.

    Attributes
    ----------
    probability, evidence, needed : over the edges
        The log Bayes factor given the other edges is NaN where an edge would close a cycle. It has to beat ``needed``.
    pair_log_odds, pair_evidence : shape (effect, cause)
        For an edge at any lag.
    undecided : bool, shape (effect, cause)
        The lag-0 edges that are not decisively more probable than their reverse, or fit the data no better.
    estimate, error : shape (effect, cause)
        The linear effect on the predictor that a pair outside the graph would have at its likeliest lag; and the
        standard error of that or, within the graph, of the sum over its lags.
    """

    probability: np.ndarray
    evidence: np.ndarray
    needed: np.ndarray
    pair_log_odds: np.ndarray
    pair_evidence: np.ndarray
    undecided: np.ndarray
    estimate: np.ndarray
    error: np.ndarray

    @classmethod
    def unknown(cls, n_variables: int, n_edges: int) -> Beliefs:
        of_edges, of_pairs = np.full((3, n_variables, n_edges), np.nan), np.full((2, n_variables, n_variables), np.nan)
        return cls._make([*of_edges, *of_pairs, np.isnan(of_pairs[0]), *of_pairs])


class Baselines(NamedTuple):
    """What the baselines are made of, and how large they are.

    Attributes
    ----------
    chosen : tuple of str
        In words.
    spreads : shape (variables, kinds)
        The standard deviation of each kind of baseline, on the predictor's scale.
    loadings : shape (columns, hidden drivers)
        The correlation of each column's errors with each driver.
    spent : shape (columns,)
        The baseline's degrees of freedom, as a share of the rows.
    """

    calendar: Calendar
    chosen: tuple[str, ...]
    spreads: np.ndarray
    loadings: np.ndarray
    spent: np.ndarray

    @classmethod
    def none(cls, n_variables: int) -> Baselines:
        return cls(
            Calendar(), (), np.zeros((n_variables, len(KINDS))), np.zeros((n_variables, 0)), np.zeros(n_variables)
        )


class Outcome(NamedTuple):
    """A learned DBN.

    Attributes
    ----------
    graph, allowed, strengths : over the edges
        The edges, those that neither the data nor a statement ruled out, and the norms of their kernel weights.
    lags : int, shape (statements,)
        The lag at which each statement was applied, or -1 for all lags.
    draws : optional
        Stacked models from the posterior.
    """

    model: Model
    baselines: Baselines
    beliefs: Beliefs
    graph: np.ndarray
    allowed: np.ndarray
    strengths: np.ndarray
    lags: np.ndarray
    objective: float
    converged: bool
    draws: Model | None = None
