"""Read statements from a table, as an expert fills it in."""

from dataclasses import fields
from typing import Any

import numpy as np

from bayesgem.errors import InputError
from bayesgem.knowledge.statements import TYPES_BY_RELATION, Inequality, Statement
from bayesgem.messages import listed, quoted, suggestion
from bayesgem.tables import Column, FileOptions, Source, Table, name_key, open_table, read_numbers
from bayesgem.tables.cells import as_seen

_REQUIRED = ("cause", "effect", "relation")
_AMOUNTS = ("lag", "confidence", "weight", "min_strength", "max_strength")
_TYPES = {relation: kind for relation, kind in TYPES_BY_RELATION.items() if kind is not Inequality}


def read_knowledge(source: Source, **file_options: Any) -> list[Statement]:
    """Read an expert's statements from a table.

    Parameters
    ----------
    source
        A path (CSV, TSV, compressed CSV, Parquet, xlsx) or a pandas or Polars data frame, with one statement per row.
        The columns cause, effect and relation are required. The relation is ``require``, ``forbid``, ``exogenous``,
        ``depends``, ``independent``, ``more likely`` or ``less likely``. Optional columns are lag, confidence (0.9 or
        90%), weight, min_strength, max_strength, and given (names separated by ``|``, or ``{}`` for the empty set).
    **file_options
        ``sheet``, ``header``, ``delimiter``, ``encoding`` and ``decimal``, as for `read_events`.

    Returns
    -------
    list of statements
        In the order of the rows.

    Examples
    --------
    >>> import pandas as pd
    >>> read_knowledge(pd.DataFrame({"cause": ["rain"], "effect": ["river"], "relation": ["require"]}))
    [Require(cause='rain', effect='river')]
    """
    table = open_table(source, _REQUIRED, FileOptions.from_keywords(file_options, read_knowledge))
    advice = "A knowledge table needs the columns cause, effect and relation."
    numbers = {name: table.require(name, None, [name], advice=advice) for name in _REQUIRED}
    numbers |= {name: number for name in (*_AMOUNTS, "given") if (number := table.find(name)) is not None}
    _refuse_misspelt_columns(table, numbers)
    columns = dict(zip(numbers, table.read(list(numbers.values())), strict=True))
    if columns["cause"].values.empty and not table.is_typed:
        raise InputError(f"{table.name} has a header ({listed(table.columns)}) but no statements below it.")
    for name in _REQUIRED:
        columns[name].refuse(columns[name].text.str.strip() == "", "an empty cell", "Fill them in, or delete the rows.")

    kinds = _read_relations(columns["relation"])
    cells: dict[str, list[Any]] = {name: columns[name].text.str.strip().tolist() for name in ("cause", "effect")}
    cells |= _read_amounts({name: columns[name] for name in _AMOUNTS if name in columns})
    if "given" in columns:
        cells["given"] = [_read_set(cell) for cell in columns["given"].text]
    statements = []
    for row, kind in enumerate(kinds):
        try:
            statements.append(_build(kind, {name: values[row] for name, values in cells.items()}))
        except InputError as error:
            raise InputError(f"{table.name}, {columns['cause'].rows(np.arange(len(kinds)) == row)}: {error}") from None
    return statements


def _refuse_misspelt_columns(table: Table, used: dict[str, int]) -> None:
    """A column such as "confidance" would be skipped as a remark, and its statements would get the default."""
    for number, column in enumerate(table.columns):
        key = name_key(column)
        for name in _AMOUNTS:
            is_near = key in (f"{name}s", name[:4]) or (len(name) > 3 and suggestion(key, [name], cutoff=0.8))
            is_near = is_near or key.startswith(f"{name_key(name)} (")
            if is_near and name not in used and number not in used.values():
                raise InputError(f"{table.name} has a column {quoted(column)}. Rename it to {name!r}, or remove it.")


def _read_relations(column: Column) -> list[type[Statement]]:
    by_key = {relation.replace(" ", ""): kind for relation, kind in _TYPES.items()}
    keys = [name_key(as_seen(cell)).replace(" ", "").replace("-", "") for cell in column.text]
    if unknown := [key for key in keys if key not in by_key]:
        advice = f"The relations are {listed(_TYPES)}.{suggestion(unknown[0], list(_TYPES))}"
        column.refuse(np.isin(keys, unknown), "an unknown relation", advice)
    return [by_key[key] for key in keys]


def _read_amounts(columns: dict[str, Column]) -> dict[str, list[float | None]]:
    percent = r"\s*%$"
    plain = [Column(c.table, c.name, c.text.str.replace(percent, "", regex=True)) for c in columns.values()]
    amounts = {}
    for (name, column), (values, is_text) in zip(columns.items(), read_numbers(plain), strict=True):
        is_percent = column.text.str.endswith("%").to_numpy(dtype=bool)
        is_text = is_text | (is_percent & (name != "confidence"))
        column.refuse(is_text, "text in place of a number", "Give a number, or leave the cell empty for the default.")
        amounts[name] = [None if np.isnan(v) else float(v) for v in np.where(is_percent, values / 100, values)]
    return amounts


def _read_set(cell: str) -> tuple[str, ...] | None:
    names = cell.strip().removeprefix("{").removesuffix("}").split("|")
    return tuple(name.strip() for name in names if name.strip()) if cell.strip() else None


def _build(kind: type[Statement], cells: dict[str, Any]) -> Statement:
    filled = {name: value for name, value in cells.items() if value is not None}
    takes = {field.name for field in fields(kind)}
    if "confidence" not in takes and filled.get("confidence") == 1:
        del filled["confidence"]  # A hard statement is certain already.
    if extra := [name for name in filled if name not in takes]:
        raise InputError(f"{kind.relation!r} takes no {extra[0]}. Leave that cell empty, or use another relation.")
    return kind(**filled)
