"""Check statements against the data's names and against each other, before any fitting."""

import graphlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import product
from typing import Any

from bayesgem.errors import InputError
from bayesgem.knowledge.reading import read_knowledge
from bayesgem.knowledge.statements import (
    TYPES_BY_RELATION,
    WILDCARD,
    Exogenous,
    Forbid,
    Inequality,
    LessLikely,
    MoreLikely,
    Require,
    Statement,
)
from bayesgem.messages import counted, listed, quoted, suggestion
from bayesgem.tables import Source, is_source
from bayesgem.tables.cells import as_seen

Knowledge = Statement | Source | Iterable[Statement | Source] | None


def resolve(knowledge: Knowledge, names: Sequence[str], *, max_lag: int | None = None) -> tuple[Statement, ...]:
    """Return the statements without wildcards or duplicates, in an order that does not depend on the given one.

    Parameters
    ----------
    knowledge
        A statement, a knowledge table (a path or a data frame), or any number of these.
    names
        The labels or variables in the data.
    max_lag
        The largest lag of a DBN; None for an event model.

    Raises
    ------
    InputError
        For an unknown name, a statement that this kind of model cannot use, or hard statements that cannot all hold.
    """
    spellings = {as_seen(name): name for name in names}
    given = [_respelled(statement, spellings) for statement in _collect(knowledge)]
    _check_names(given, names)
    origins: dict[Statement, Statement] = {}
    for statement in given:
        if max_lag is None:
            _check_for_events(statement)
        else:
            _check_for_series(statement, max_lag)
        origins.update(dict.fromkeys(_expand(statement, names, max_lag), statement))
    _check_hard_statements(origins, max_lag)
    relations = list(TYPES_BY_RELATION)
    return tuple(sorted(origins, key=lambda s: (relations.index(s.relation), getattr(s, "cause", ""), repr(s))))


def _collect(knowledge: object, *, is_nested: bool = False) -> Iterator[Statement]:
    if isinstance(knowledge, Statement):
        yield knowledge
    elif is_source(knowledge):
        yield from read_knowledge(knowledge)
    elif isinstance(knowledge, Iterable) and not isinstance(knowledge, Mapping) and not is_nested:
        for item in knowledge:
            yield from _collect(item, is_nested=True)
    elif knowledge is not None:
        raise InputError(
            f"knowledge holds {quoted(knowledge)}, which is not a statement. "
            "Give statements such as Depends(cause='a', effect='b'), or a knowledge table."
        )


def _respelled(statement: Statement, spellings: Mapping[str, str]) -> Statement:
    """Spell names as the data do: accents and spaces can be stored in ways that look alike."""

    def spelled(name: str) -> str:
        return spellings.get(as_seen(name), name)

    changes: dict[str, Any] = {
        end: spelled(getattr(statement, end)) for end in ("cause", "effect") if hasattr(statement, end)
    }
    if given := getattr(statement, "given", None):
        changes["given"] = tuple(map(spelled, given))
    return replace(statement, **changes)


def _check_names(statements: Sequence[Statement], names: Sequence[str]) -> None:
    known = set(names)
    unknown: dict[str, Statement] = {}
    for statement in statements:
        ends = {getattr(statement, "cause", WILDCARD), statement.effect} - {WILDCARD}
        for name in sorted(ends.union(getattr(statement, "given", None) or ()) - known):
            unknown.setdefault(name, statement)
    if unknown:
        name, statement = next(iter(unknown.items()))
        others = f" In all, {len(unknown)} names are unknown: {listed(unknown)}." if len(unknown) > 1 else ""
        raise InputError(
            f"{statement!r} names {quoted(name)}, which is not in the data.{suggestion(name, names)}{others} "
            f"The data have {counted(len(names), 'name')}: {listed(names)}."
        )


def _check_for_events(statement: Statement) -> None:
    for option in ("lag", "min_strength", "max_strength"):
        if getattr(statement, option, None) is not None:
            raise InputError(f"{statement!r} sets {option}, which only a DBN has. Leave it out for an event model.")


def _check_for_series(statement: Statement, max_lag: int) -> None:
    if isinstance(statement, MoreLikely | LessLikely | Inequality):
        raise InputError(
            f"{statement!r} is about event rates, and a DBN cannot use {type(statement).__name__} "
            f"({statement.relation!r}). Use Require, Forbid, Depends or Independent."
        )
    if getattr(statement, "given", None) is not None:
        raise InputError(f"{statement!r} sets given=, which only an event model can use. Leave it out for a DBN.")
    if statement.lag is not None and statement.lag > max_lag:
        raise InputError(f"{statement!r} has a lag above max_lag={max_lag}. Raise max_lag or lower the lag.")
    if statement.cause != WILDCARD and _is_instant_self_loop(statement, max_lag) and not isinstance(statement, Forbid):
        raise InputError(f"{statement!r} is a self-loop at lag 0, a cycle that no DBN has. Use a lag of 1 or more.")


def _is_instant_self_loop(statement: Statement, max_lag: int | None) -> bool:
    is_instant = max_lag == 0 or getattr(statement, "lag", None) == 0
    return is_instant and getattr(statement, "cause", None) == statement.effect


def _expand(statement: Statement, names: Sequence[str], max_lag: int | None) -> Iterator[Statement]:
    effects = names if statement.effect == WILDCARD else [statement.effect]
    if isinstance(statement, Inequality):
        yield from (replace(statement, effect=effect) for effect in effects)
        return
    given = getattr(statement, "given", None) or ()
    causes = [name for name in names if name not in given] if statement.cause == WILDCARD else [statement.cause]
    for cause, effect in product(causes, effects):
        single = replace(statement, cause=cause, effect=effect)
        if isinstance(single, Exogenous):
            yield from [Forbid(**asdict(single))] * (cause != effect)
        elif not _is_instant_self_loop(single, max_lag):
            yield single


def _check_hard_statements(origins: Mapping[Statement, Statement], max_lag: int | None) -> None:
    """Refuse required edges with no lag left, with bounds that exclude each other, or in a lag-0 cycle."""
    by_edge: dict[tuple[str, str], list[Require | Forbid]] = defaultdict(list)
    for statement in origins:
        if isinstance(statement, Require | Forbid):
            by_edge[statement.cause, statement.effect].append(statement)

    instant_causes: dict[str, set[str]] = defaultdict(set)
    for required in (statement for statement in origins if isinstance(statement, Require)):
        first_lag = int(bool(max_lag) and required.cause == required.effect)
        lags = set(range(first_lag, (max_lag or 0) + 1)) if required.lag is None else {required.lag}
        for other in by_edge[required.cause, required.effect]:
            if _excludes(other, required):
                lags = set() if other.lag is None else lags - {other.lag}
            if not lags:
                raise InputError(
                    f"{origins[required]!r} conflicts with {origins[other]!r} on the edge "
                    f"{quoted(required.cause)} -> {quoted(required.effect)}. Drop or narrow one of them."
                )
        if max_lag is not None and lags == {0}:
            instant_causes[required.effect].add(required.cause)
    try:
        graphlib.TopologicalSorter({effect: sorted(causes) for effect, causes in instant_causes.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(quoted(name) for name in error.args[1])
        raise InputError(f"The required edges {cycle} form a cycle at lag 0. Drop one, or give it a lag.") from None


def _excludes(other: Require | Forbid, required: Require) -> bool:
    if other.max_strength is None:
        return isinstance(other, Forbid)
    # Two requirements without a lag may be met at different lags.
    same_edge = isinstance(other, Forbid) or other.lag is not None
    return same_edge and other.max_strength < (required.min_strength or 0)
