"""Statements on the way out: the table of verdicts, and the form in which a saved fit keeps them."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import pandas as pd

from bayesgem.knowledge.statements import TYPES_BY_RELATION, Statement
from bayesgem.storage import from_json, to_json

VERDICTS = ("supported", "contradicted", "uninformed", "inactive")


def statement_table(statements: Sequence[Statement], verdicts: Sequence[str], **evidence: Any) -> pd.DataFrame:
    """Return one row per statement: statement, relation, cause, effect, verdict, and a column per keyword."""
    if unknown := set(verdicts) - set(VERDICTS):
        raise ValueError(f"unknown verdicts {sorted(unknown)}")
    text = {
        "statement": [str(statement) for statement in statements],
        "relation": [statement.relation for statement in statements],
        "cause": [getattr(statement, "cause", "") for statement in statements],
        "effect": [statement.effect for statement in statements],
        "verdict": list(verdicts),
    }
    return pd.DataFrame(text, dtype=str).assign(**evidence)


def statements_to_json(statements: Sequence[Statement]) -> list[dict[str, Any]]:
    """Return the statements as plain lists and dictionaries."""
    return [
        {"relation": statement.relation} | {f.name: to_json(getattr(statement, f.name)) for f in fields(statement)}
        for statement in statements
    ]


def statements_from_json(items: Sequence[dict[str, Any]]) -> tuple[Statement, ...]:
    """Invert `statements_to_json`."""
    return tuple(
        TYPES_BY_RELATION[item["relation"]](**{k: from_json(v) for k, v in item.items() if k != "relation"})
        for item in items
    )
