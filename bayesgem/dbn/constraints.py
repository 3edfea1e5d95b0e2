"""An expert's statements as arrays over the edges, of shape (variables, edges)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from bayesgem.dbn.acyclic import is_acyclic
from bayesgem.dbn.design import Design
from bayesgem.errors import InputError
from bayesgem.knowledge import Depends, Forbid, Independent, Require

EdgeStatement = Require | Forbid | Depends | Independent

CERTAIN = 1e7  # the prior log odds of a required edge, beyond any evidence
_ROWS_AT_FULL_WEIGHT = 1000


class Belief(NamedTuple):
    """What soft statements do to prior log odds: raise them to the ``floor``, and then add the ``shift``."""

    floor: np.ndarray
    shift: np.ndarray

    def applied_to(self, log_odds: np.ndarray) -> np.ndarray:
        return np.maximum(log_odds, self.floor) + self.shift


class Constraints(NamedTuple):
    """The statements that name a lag, and those that hold for all lags.

    Attributes
    ----------
    required : bool
    least, most
        Stated bounds on the strength; ``most`` is 0 for an edge that is ruled out.
    l1_factor
        What the soft statements multiply the L1 penalty by.
    on_edges, on_pairs
        The latter have the shape (effect, cause), and are about an edge at any lag.
    """

    required: np.ndarray
    least: np.ndarray
    most: np.ndarray
    l1_factor: np.ndarray
    on_edges: Belief
    on_pairs: Belief

    @property
    def allowed(self) -> np.ndarray:
        return self.most > 0


def edges_of(statement: EdgeStatement, design: Design) -> tuple[int, np.ndarray]:
    """The effect that a statement is about, and its edges."""
    names = design.encoding.names
    lags = np.arange(design.max_lag + 1) if statement.lag is None else np.array([statement.lag])
    return names.index(statement.effect), lags * len(names) + names.index(statement.cause)


def constraints_of(statements: Sequence[EdgeStatement], design: Design) -> Constraints:
    """Gather the statements. One that asks for an edge at some lag bounds nothing before `with_lags`."""
    shape, n_variables = design.possible.shape, design.n_variables
    required, least, most, doubt = design.exact.copy(), np.zeros(shape), np.full(shape, np.inf), np.zeros(shape)
    on_edges, on_pairs = (
        Belief(np.full(size, -np.inf), np.zeros(size)) for size in (shape, (n_variables, n_variables))
    )
    for statement in statements:
        edge = edges_of(statement, design)
        belief, about = (on_pairs, (edge[0], edge[1][0])) if statement.lag is None else (on_edges, edge)
        if isinstance(statement, Forbid):
            most[edge] = np.minimum(most[edge], statement.max_strength or 0)
        elif isinstance(statement, Require):
            _check_varying(statement, design)
            belief.floor[about] = CERTAIN
            if statement.lag is not None:
                required[edge] = True
                least[edge] = np.maximum(least[edge], statement.min_strength or 0)
                most[edge] = np.minimum(most[edge], statement.max_strength or np.inf)
        else:
            weight = logit(statement.confidence) if statement.weight is None else statement.weight
            weight = -weight if isinstance(statement, Independent) else weight
            doubt[edge] -= weight
            if isinstance(statement, Depends) and statement.confidence is not None:
                belief.floor[about] = np.maximum(belief.floor[about], weight)
            else:
                belief.shift[about] += weight
    # A formula's edges give way to statements, and are otherwise certain.
    stated = on_edges.floor == CERTAIN
    required = stated | (required & (most > 0) & is_acyclic(required[:, :n_variables]))
    on_edges.floor[required] = CERTAIN
    most[~design.possible & ~required] = 0
    # The loss is a mean over the rows, so a fixed factor would never give way to more data.
    fading = min(1, np.sqrt(_ROWS_AT_FULL_WEIGHT / design.windows.shape[1]))
    return Constraints(required, least, most, np.exp(np.clip(fading * doubt, -20, 20)), on_edges, on_pairs)


def _check_varying(statement: Require, design: Design) -> None:
    for name in (statement.cause, statement.effect):
        if not design.encoding.scales[design.encoding.variable == design.encoding.names.index(name)].any():
            raise InputError(
                f"{statement!r} cannot hold: {name!r} is constant or hardly ever observed. Drop the statement."
            )


def with_lags(statements: Sequence[EdgeStatement], design: Design, support: np.ndarray) -> list[EdgeStatement]:
    """Give each `Require` that has no lag the possible lag with the most ``support``."""
    known = constraints_of(statements, design)
    n_variables = design.n_variables
    required, least, most = known.required.copy(), known.least.copy(), known.most.copy()

    def open_edges(statement: Require) -> list[int]:
        effect, edges = edges_of(statement, design)
        low, high = statement.min_strength or 0, statement.max_strength or np.inf
        edges = edges[(most[effect, edges] > 0) & (most[effect, edges] >= low) & (least[effect, edges] <= high)]
        if len(edges) and edges[0] < n_variables:
            present = required[:, :n_variables].copy()
            present[effect, edges[0]] = True
            edges = edges if is_acyclic(present) else edges[1:]
        return edges.tolist()

    placed = list(statements)
    waiting = {
        i: statement for i, statement in enumerate(placed) if isinstance(statement, Require) and statement.lag is None
    }
    # Those with the least choice go first.
    for i, statement in sorted(waiting.items(), key=lambda item: len(open_edges(item[1]))):
        if not (edges := open_edges(statement)):
            raise InputError(
                f"{statement!r} has no lag left at which it can hold, given the other statements and any columns "
                "that are exact functions of others. Give it a lag, or drop it."
            )
        effect = design.encoding.names.index(statement.effect)
        best = max(edges, key=lambda candidate: support[effect, candidate])
        placed[i] = replace(statement, lag=best // n_variables)
        required[effect, best] = True
        least[effect, best] = max(least[effect, best], statement.min_strength or 0)
        most[effect, best] = min(most[effect, best], statement.max_strength or np.inf)
    return placed


def lags_of(statements: Sequence[EdgeStatement]) -> np.ndarray:
    return np.array([-1 if statement.lag is None else statement.lag for statement in statements], dtype=np.int64)
