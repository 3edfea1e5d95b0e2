"""What the search learned about one label, as plain data. Lengths are in the log's time unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesgem.gem.model.label_model import Estimate
from bayesgem.gem.model.structure import Structure
from bayesgem.knowledge import Statement


class Interval(NamedTuple):
    """An estimate and its 90% interval."""

    estimate: float
    lower: float
    upper: float


class Edge(NamedTuple):
    cause: str
    window: Interval
    rate_ratio: Interval


@dataclass
class Pair:
    """What is known of one cause of a label.

    Attributes
    ----------
    log_odds, evidence : float
        The edge's posterior log odds, and its log Bayes factor.
    size, error : float
        The events that each event of the cause adds, and their standard error, if the edge is there.
    spread : float
        How far the chains of a sampler differ on the edge's probability.
    windows : array, shape (2, windows), or None
        Windows and their probabilities, given the edge.
    """

    log_odds: float
    evidence: float
    size: float = 0.0
    error: float = 0.0
    spread: float = 0.0
    windows: np.ndarray | None = None


class Testimony(NamedTuple):
    """What the data alone say of an edge that a statement names, given the effect's other parents.

    Attributes
    ----------
    evidence, gain : float
        The log Bayes factor, and the log odds under the fit's own score and prior.
    raises : float
        The probability that the cause raises the rate; NaN if the model has no states to compare.
    """

    evidence: float
    gain: float
    raises: float


@dataclass(frozen=True)
class Findings:
    """One label's selected model, and the doubt about it.

    Attributes
    ----------
    pairs : mapping
        By cause, for those that were allowed.
    alternatives : list of (probability, Structure)
        Other structures that the posterior gives weight to. The rest of the weight is the selected one's.
    covariates : list of (covariate, level, ratio, probability)
    obeyed : mapping
        Per inequality, its probability from the data alone and whether all its states occurred; None if one is lacking.
    """

    form: str
    estimate: Estimate
    pairs: Mapping[str, Pair]
    edges: Sequence[Edge]
    alternatives: Sequence[tuple[float, Structure]] = ()
    covariates: Sequence[tuple[str, str, Interval, float]] = ()
    testimony: Mapping[str, Testimony] = field(default_factory=dict)
    obeyed: Mapping[Statement, tuple[float, bool] | None] = field(default_factory=dict)
