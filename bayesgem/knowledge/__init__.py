"""An expert's statements: their types, their checks against the data's names, and the report on them."""

from bayesgem.knowledge.reading import read_knowledge
from bayesgem.knowledge.report import statement_table, statements_from_json, statements_to_json
from bayesgem.knowledge.resolution import Knowledge, resolve
from bayesgem.knowledge.statements import (
    Depends,
    Exogenous,
    Forbid,
    Independent,
    Inequality,
    LessLikely,
    MoreLikely,
    Require,
    SoftStatement,
    Statement,
)

__all__ = [
    "Depends",
    "Exogenous",
    "Forbid",
    "Independent",
    "Inequality",
    "Knowledge",
    "LessLikely",
    "MoreLikely",
    "Require",
    "SoftStatement",
    "Statement",
    "read_knowledge",
    "resolve",
    "statement_table",
    "statements_from_json",
    "statements_to_json",
]
