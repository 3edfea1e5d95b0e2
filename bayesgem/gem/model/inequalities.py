"""Turn an expert's statements about one label into soft inequalities on its rates."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq

from bayesgem.gem.model.expected_factor import log_hinge_masses
from bayesgem.gem.model.hinges import NO_INEQUALITIES, Hinges, Inequalities, canonical_hinges
from bayesgem.knowledge.statements import Inequality, LessLikely, MoreLikely

RateStatement = MoreLikely | LessLikely | Inequality

# A prior of lower shape piles both rates up at 0, where only an enormous weight would reorder them; no amount of
# data could then outvote the statement. Such a prior sets the weight as one of this shape and the same mean would.
_LEAST_SHAPE = 0.5


def build_inequalities(
    statements: Sequence[RateStatement],
    states: Sequence[Hashable],
    contrasts: Mapping[str, np.ndarray],
    prior_count: np.ndarray | float,
    prior_duration: np.ndarray | float,
    *,
    pooled: bool = False,
) -> Inequalities:
    """Write down the inequalities that statements about one label imply for its states.

    A statement whose cause is not a parent, or that names a state which `states` lacks, gives no row. A confidence c
    becomes the weight that multiplies the prior odds of obeying a row by c / (1 - c). Two rates with equal priors
    then obey it with probability c; for exponential priors of mean r that weight is (2c - 1) / ((1 - c) r).

    Parameters
    ----------
    statements : sequence
        Without wildcards. ``source`` in the result indexes this sequence.
    contrasts : mapping from parent to int array, shape (pairs, 2)
        The states that differ by that parent alone: first with it, then without.
    prior_count, prior_duration : positive, broadcast to shape (states,)
        The Gamma prior under which confidences are read.
    pooled : bool
        Take the positive part after summing all rows, so that one which holds makes up for one which does not.
    """
    count, duration = np.broadcast_to(prior_count, len(states)), np.broadcast_to(prior_duration, len(states))
    blocks = [(at, *rows) for at, statement in enumerate(statements) if (rows := _rows(statement, states, contrasts))]
    if not blocks:
        return NO_INEQUALITIES
    source = np.concatenate([np.full(len(named), at) for at, named, _, _ in blocks])
    n_terms = max(2, *(named.shape[1] for _, named, _, _ in blocks))
    columns, coefficients = np.zeros((len(source), n_terms), np.int64), np.zeros((len(source), n_terms))
    constants, weights = np.empty(len(source)), np.empty(len(source))
    for at, named, factors, constant in blocks:
        rows, statement = source == at, statements[at]
        columns[rows, : len(factors)], coefficients[rows, : len(factors)], constants[rows] = named, factors, constant
        if statement.confidence is None:
            weights[rows] = statement.weight
        else:
            weights[rows] = _weights(statement.confidence, count[named], duration[named], factors, constant)
    group = np.zeros(len(source), np.int64) if pooled else np.arange(len(source))
    return Inequalities(columns, coefficients, constants, weights, group, source)


def probability_obeyed(count: np.ndarray, duration: np.ndarray, inequalities: Inequalities) -> np.ndarray:
    """Return each row's probability of holding, (..., rows), for independent rates that are Gamma(count, duration).

    The weights play no part, so under the posterior without the statements this is what the data say about each row.
    """
    rows = canonical_hinges(inequalities.columns, inequalities.coefficients, inequalities.constant)
    return np.exp(log_hinge_masses(count, duration, rows)[0])


def _rows(
    statement: RateStatement, states: Sequence[Hashable], contrasts: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, tuple[float, ...], float] | None:
    """Return the states of each row, shape (rows, terms), and the coefficients and the constant that they share."""
    if isinstance(statement, Inequality):
        terms = {state: factor for state, factor in statement.coefficients.items() if factor}
        if not all(state in states for state in terms):
            return None
        return np.array([[states.index(state) for state in terms]]), tuple(terms.values()), statement.constant
    pairs = contrasts.get(statement.cause)
    if pairs is None or len(pairs) == 0:
        return None
    return pairs if isinstance(statement, MoreLikely) else pairs[:, ::-1], (1.0, -1.0), 0.0


def _weights(
    confidence: float, count: np.ndarray, duration: np.ndarray, factors: tuple[float, ...], constant: float
) -> np.ndarray:
    """Return the weight of each row, given the priors of its states, of shape (rows, terms)."""
    if factors == (1.0, -1.0) and constant == 0 and np.all(count[:, 1] == 1):
        # An exponential exceeds the other rate by an amount with its own distribution.
        return (2 * confidence - 1) / (1 - confidence) * duration[:, 1]
    shape = np.maximum(count, _LEAST_SHAPE)
    scale = factors * (count / duration) / shape
    spread = np.sqrt((shape * scale**2).sum(axis=1))
    rows = zip(shape.tolist(), (scale / spread[:, None]).tolist(), (constant / spread).tolist(), strict=True)
    return np.array([_standard_weight(confidence, tuple(a), tuple(b), c) for a, b, c in rows]) / spread


@lru_cache(maxsize=4096)
def _standard_weight(confidence: float, shape: tuple[float, ...], scale: tuple[float, ...], constant: float) -> float:
    """Solve for the weight of ``scale @ Gamma(shape, 1) + constant >= 0``, where the left side has variance 1."""
    columns = np.arange(len(shape))[None]

    def log_violated(log_weight: float) -> float:
        weight = np.exp(log_weight)
        row = Hinges(columns, weight * np.array([scale]), np.array([weight * constant]))
        return log_hinge_masses(np.array(shape), np.ones(len(shape)), row)[1][0]

    lowest, highest = -30.0, 16.0
    wanted = log_violated(lowest) + np.log((1 - confidence) / confidence)
    if confidence == 0.5 or wanted == -np.inf:
        return 0.0
    if log_violated(highest) >= wanted:
        return float(np.exp(highest))
    return float(np.exp(brentq(lambda log_weight: log_violated(log_weight) - wanted, lowest, highest)))
