"""An expert's statements as arrays over the edges, of shape (variables, inputs)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from bayesgem.dbn.acyclic import is_acyclic
from bayesgem.dbn.design import Design
from bayesgem.dbn.selection.edge_prior import Beliefs
from bayesgem.errors import InputError
from bayesgem.knowledge import Depends, Forbid, Independent, Require

EdgeStatement = Require | Forbid | Depends | Independent

DEFAULT_MIN_STRENGTH = 0.05
_ROWS_AT_FULL_WEIGHT = 1000


class Constraints(NamedTuple):
    """The statements that name a lag, and those that hold for all lags.

    Attributes
    ----------
    required : bool
    least, most
        Stated bounds on the strength; ``most`` is 0 for an edge that is ruled out.
    l1_factor
        What the soft statements multiply the L1 penalty by.
    """

    required: np.ndarray
    least: np.ndarray
    most: np.ndarray
    l1_factor: np.ndarray
    beliefs: Beliefs


def inputs_of(statement: EdgeStatement, design: Design) -> tuple[int, np.ndarray]:
    """The effect that a statement is about, and its inputs."""
    names = design.scaling.names
    lags = np.arange(design.max_lag + 1) if statement.lag is None else np.array([statement.lag])
    return names.index(statement.effect), lags * len(names) + names.index(statement.cause)


def constraints_of(statements: Sequence[EdgeStatement], design: Design) -> Constraints:
    """Gather the statements. One that asks for an edge at some lag counts in full only after `with_lags`."""
    shape = design.possible.shape
    required, least = np.zeros(shape, dtype=bool), np.zeros(shape)
    most, ceiling = np.full(shape, np.inf), np.full(shape, np.inf)
    doubt, shift = np.zeros(shape), np.zeros(shape)
    for statement in statements:
        edge = inputs_of(statement, design)
        if isinstance(statement, Forbid):
            most[edge] = np.minimum(most[edge], statement.max_strength or 0)
        elif isinstance(statement, Require):
            _check_varying(statement, design)
            if statement.lag is not None:
                required[edge] = True
                least[edge] = np.maximum(least[edge], statement.min_strength or 0)
                most[edge] = np.minimum(most[edge], statement.max_strength or np.inf)
        else:
            weight = logit(statement.confidence) if statement.weight is None else statement.weight
            doubt[edge] += weight if isinstance(statement, Independent) else -weight
            if isinstance(statement, Independent):
                shift[edge] += weight
            elif statement.lag is not None and statement.confidence is not None:
                ceiling[edge] = np.minimum(ceiling[edge], -weight)
            elif statement.lag is not None:
                shift[edge] -= weight
    most[~design.possible & ~required] = 0
    shift[most == 0], shift[required] = np.inf, -np.inf
    # The loss is a mean over the rows, so a fixed factor would never give way to more data.
    fading = min(1, np.sqrt(_ROWS_AT_FULL_WEIGHT / design.windows.shape[1]))
    return Constraints(required, least, most, np.exp(np.clip(fading * doubt, -20, 20)), Beliefs(ceiling, shift))


def _check_varying(statement: Require, design: Design) -> None:
    for name in (statement.cause, statement.effect):
        if design.scaling.scales[design.scaling.names.index(name)] == 0:
            raise InputError(
                f"{statement!r} cannot hold: {name!r} is constant or hardly ever observed. Drop the statement."
            )


def with_lags(
    statements: Sequence[EdgeStatement], kinds: tuple[type, ...], design: Design, support: np.ndarray
) -> list[EdgeStatement]:
    """Give each statement of these ``kinds`` that has no lag the possible lag with the most ``support``."""
    known = constraints_of(statements, design)
    n_variables = design.n_variables
    required, least, most = known.required.copy(), known.least.copy(), known.most.copy()

    def open_inputs(statement: EdgeStatement) -> list[int]:
        effect, inputs = inputs_of(statement, design)
        low, high = getattr(statement, "min_strength", None) or 0, getattr(statement, "max_strength", None) or np.inf
        inputs = inputs[(most[effect, inputs] > 0) & (most[effect, inputs] >= low) & (least[effect, inputs] <= high)]
        if len(inputs) and inputs[0] < n_variables:
            present = required[:, :n_variables].copy()
            present[effect, inputs[0]] = True
            inputs = inputs if is_acyclic(present) else inputs[1:]
        return inputs.tolist()

    placed = list(statements)
    waiting = [i for i, statement in enumerate(placed) if isinstance(statement, kinds) and statement.lag is None]
    # Hard statements go first, and among them those with the least choice.
    for i in sorted(waiting, key=lambda i: (isinstance(placed[i], Depends), len(open_inputs(placed[i])))):
        statement, inputs = placed[i], open_inputs(placed[i])
        if not inputs:
            if isinstance(statement, Require):
                raise InputError(
                    f"{statement!r} has no lag left at which it can hold, given the other statements and any columns "
                    "that are multiples of each other. Give it a lag, or drop it."
                )
            continue
        effect = design.scaling.names.index(statement.effect)
        best = max(inputs, key=lambda candidate: support[effect, candidate])
        placed[i] = replace(statement, lag=best // n_variables)
        if isinstance(statement, Require):
            required[effect, best] = True
            least[effect, best] = max(least[effect, best], statement.min_strength or 0)
            most[effect, best] = min(most[effect, best], statement.max_strength or np.inf)
    return placed
