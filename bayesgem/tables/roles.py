"""Steps that event logs and series share: choosing the time columns, and dealing with invalid rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from bayesgem.errors import InputError
from bayesgem.messages import counted, listed
from bayesgem.tables.table import Column, Table
from bayesgem.tables.times import holds_clock_times, holds_dates

TimeColumns = str | Sequence[str] | None
BAD_TIME = "an empty or impossible time"
_FORMAT_HINT = "; time_format= reads unusual spellings of dates"


def given_names(*given: object) -> list[str]:
    """Return the column names among a reader's keywords, each of which is a name, a list of names, None or False."""
    nested = (value if isinstance(value, list | tuple) else [value] for value in given)
    return [str(name) for names in nested for name in names if name is not None and name is not False]


def as_names(given: object) -> list[str]:
    """Return a keyword that takes one name or several as a list without repeats."""
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [] if given is None else [given]
    return list(dict.fromkeys(str(name).strip() for name in names))


def time_columns(table: Table, time: TimeColumns, defaults: Sequence[str]) -> list[int]:
    """Return the number of the time column, or those of a column of dates and a column of clock times."""
    if len(names := given_names(time)) > 1:
        if len(names) > 2:
            raise InputError(f"time={time!r} names too many columns. Name one, or a date column and a time column.")
        return [table.require("time", name) for name in names]
    number = table.require("time", names[0] if names else None, defaults)
    if holds_clock_times(table.sample(number)):
        dates = [other for other in range(len(table.columns)) if holds_dates(table.sample(other))]
        if len(dates) == 1:
            return [dates[0], number]
    return [number]


def refuse_no_rows(column: Column) -> None:
    """Refuse a table that has nothing below its header."""
    if column.values.empty:
        raise InputError(
            f"{column.table.name} is empty: it has the columns {listed(column.table.columns)} but no rows."
        )


def valid_rows(faults: Sequence[tuple[Column, np.ndarray, str]], drop_invalid: bool) -> np.ndarray:
    """Mark the rows without a fault. Each fault is a column, a mask and a description; it is refused or noted."""
    is_valid = ~np.any([mask for _, mask, _ in faults], axis=0)
    for column, mask, problem in faults:
        if len(mask) and mask.all():
            column.refuse(mask, problem, f"Check that it is the right column{_FORMAT_HINT * (problem == BAD_TIME)}.")
        if not drop_invalid:
            column.refuse(mask, problem, "Correct them, or leave them out with drop_invalid=True.")
        if mask.any():
            column.table.notes.append(
                f"Dropped {counted(int(mask.sum()), 'row')} with {problem} ({column.rows(mask)})."
            )
    if len(is_valid) and not is_valid.any():
        raise InputError(f"{faults[0][0].table.name} has no valid row.")
    return is_valid
