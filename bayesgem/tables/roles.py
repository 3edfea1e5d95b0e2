"""Steps that event logs and series share: choosing the time columns, and dealing with invalid rows."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.messages import counted, listed, quoted
from bayesgem.tables.cells import is_missing, matches
from bayesgem.tables.placeholders import placeholder_times
from bayesgem.tables.table import TEXT, Column, Table, name_key
from bayesgem.tables.times import ELAPSED, TimeOptions, Times, holds_clock_times, holds_dates, mostly, read_times

TimeColumns = str | Sequence[str] | None
TIME_NAMES = ("time", "time:timestamp", "timestamp", "datetime", "Complete Timestamp", "date")
# The parts of a time that can have columns of their own: their names, and what joins each to the part before it.
_PARTS = {
    "year": ("year|yr|yyyy|jahr|année|año", ""),
    "quarter": ("quarter|qtr|quartal", "-Q"),
    "month": ("month|mo|mon|monat|mois|mes", "-"),
    "week": ("week|wk|woche|kw", "-W"),
    "day": ("day|dy|tag|jour|día", "-"),
    "hour": ("hour( of day| ending)?|hr|hh|he|hhmm|stunde|heure|hora", " "),
    "minute": ("minute", ":"),
    "second": ("second", ":"),
}
_DURATION = re.compile("dur|dauer|elapsed|length|wait", re.I)
_HOUR = r"(?:[01]?\d|2[0-4])(?:\.0)?"
_HAS_TIME_OF_DAY = r".*[ T](?:0?[1-9]\d?:|0?0:0?[1-9]).*"


def given_names(*given: object) -> list[str]:
    """Return the column names among a reader's keywords, each of which is a name, a list of names, None or False."""
    nested = (value if isinstance(value, list | tuple) else [value] for value in given)
    return [str(name) for names in nested for name in names if name is not None and name is not False]


def time_columns(table: Table, time: TimeColumns, free: Sequence[int]) -> list[list[int]]:
    """Return the candidates for the time, as named or as found among the `free`; each as columns, coarsest first."""
    named = [table.require("time", name) for name in given_names(time)]
    if len(named) > 1 or (named and not holds_clock_times(table.sample(named[0]))):
        return [named]
    named = named or [number for name in TIME_NAMES if (number := table.find(name)) in free and number is not None]
    dated = [number for number in free if holds_dates(table.sample(number))]
    clocks = [n for n in free if holds_clock_times(table.sample(n)) and not _DURATION.search(table.columns[n])]
    # A time of day can look like a duration, as databases store it, or like a date: 18.00.00.
    if named and set(dated) - {named[0]} and matches(table.sample(named[0]).text, r"0 days .*|\d\d?\.00\.\d\d").any():
        clocks = named[:1] if not matches(table.sample(named[0]).text, r"(?:[2-9]|\d\d+) days .*").any() else clocks
    dated = [number for number in dated if number not in clocks]
    dated, clocks = ([number for number in named if number in found] or found for found in (dated, clocks))
    parts = {part: n for n in free if (part := _part(table.columns[n]))}
    finer = list(takewhile(parts.__contains__, ("minute", "second")))
    if len(dated) == 1 and not mostly(table.sample(dated[0]), _HAS_TIME_OF_DAY):
        if len(clocks) == 1 and (not named or named[0] in dated + clocks):
            return [dated + clocks]
        hour = _hour_column(table, dated[0], [n for n in free if n not in dated], parts.get("hour"), named[:1])
        if hour is not None:
            return [[*dated, hour, *(parts[part] for part in finer)]]
    if not dated and "year" in parts and (not named or named[0] in clocks):
        for chain in (("month", "day", "hour", *finer), ("quarter",), ("week",)):
            if found := [parts[part] for part in takewhile(parts.__contains__, chain)]:
                return [[parts["year"], *found, *(clocks[:1] if len(found) == 2 else [])]]
    return [[number] for number in named[:1] or dated]


def _part(name: str) -> str | None:
    return next((part for part, (names, _) in _PARTS.items() if re.fullmatch(names, name_key(name))), None)


def _hour_column(table: Table, dates: int, others: list[int], by_name: int | None, named: list[int]) -> int | None:
    """Find whole hours beside dates that repeat: by their name, or because they run round the clock."""
    if not table.sample(dates).text.duplicated().any():
        return None
    for number in sorted(others, key=lambda number: number != by_name) if named in ([], [dates]) else named:
        text = table.sample(number).text
        text = text[~is_missing(text)]
        is_hour = len(text) > 0 and matches(text, _HOUR).all()
        is_compact = (
            len(text) > 20 and matches(text, r"(?:[01]?\d|2[0-4])?[0-5]\d|\d").all() and text.str.len().max() > 3
        )
        is_round = is_hour and text.nunique() >= 24 and not table.is_named_like_id(number)
        if number == by_name and (is_hour or is_compact):
            return number
        if is_round and (number in named or not table.head[[dates, number]].duplicated().any()):
            return number
        if (is_hour or is_compact) and number in named:
            both = [table.columns[dates], table.columns[number]]
            raise InputError(
                f"{table.name} has dates in {quoted(both[0])} and what may be their hours in {quoted(both[1])}. "
                f"Give time={both}, or time={quoted(both[1])} if that is the whole time."
            )
    return None


def read_time_columns(columns: Sequence[Column], options: TimeOptions) -> tuple[Column, Times, np.ndarray]:
    """Return the columns as one, its times, and the rows whose time is a placeholder that missing= names."""
    column = columns[0] if len(columns) == 1 else _joined(columns)
    times = read_times(column, options)
    return column, times, placeholder_times(column, times.values, times.clock, ~times.is_invalid)


def _joined(columns: Sequence[Column]) -> Column:
    """Spell the parts of each time as one text."""
    texts = [column.text.str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True) for column in columns]
    joined = texts[0].str.replace(r"[ T]00:00(:00)?([+-]\d\d:\d\d)?$", "", regex=True)
    for column, text in zip(columns[1:], texts[1:], strict=True):
        link = _PARTS[_part(column.name) or "hour"][1]
        if mostly(column, ELAPSED):
            text = text.str.replace("^0 days ", "", regex=True).replace("1 days 00:00:00", "24:00")
        elif link == " " and matches(text, r"\d{3,4}").any():
            text = text.mask(matches(text, r"\d{1,4}"), text.str.zfill(4))
        elif link == " ":
            problem = "a point that could mark minutes or a fraction of an hour"
            column.refuse(matches(text, r"\d\d?\.\d*[1-9]0*"), problem, "Write such times like 9:30.")
        joined = joined + link + text.str.replace(r"^[QqWw](\d)", r"\1", regex=True)
    joined = joined.where(~np.any([is_missing(text) for text in texts], axis=0), "")
    return Column(columns[0].table, " + ".join(column.name for column in columns), joined.astype(TEXT))


def refuse_no_rows(column: Column) -> None:
    """Refuse a table that has nothing below its header."""
    if column.values.empty:
        raise InputError(
            f"{column.table.name} is empty: it has the columns {listed(column.table.columns)} but no rows."
        )


def valid_rows(
    time: tuple[Column, Times, np.ndarray] | None, names: dict[str, tuple[Column, np.ndarray]], drop_invalid: bool
) -> np.ndarray:
    """Mark the rows that have a time and all their names, given by role with their indices; refuse or note the rest."""
    faults = [(column, index < 0, f"no {role}", _fill_advice(index)) for role, (column, index) in names.items()]
    is_kept = np.ones(len((time or faults[0])[0].values), dtype=bool)
    if time is not None:
        column, times, is_placeholder = time
        is_kept = ~is_placeholder
        _note_dropped(column, is_placeholder, "a time that missing= names")
        faults.insert(0, (column, times.is_invalid & is_kept, "an empty or impossible time", times.advice))
    for column, mask, problem, advice in faults:
        if len(mask) and mask.all():
            hint = "; time_format= reads unusual spellings of dates" * problem.endswith("time")
            column.refuse(mask, problem, f"Check that it is the right column{hint}.")
        # Dropping is advised for a few broken rows. Many point to a layout or a spelling that was not understood.
        if mask.sum() > max(2, len(mask) / 4):
            advice = (
                advice or "That is too many to be slips: fill in or correct them, or check that it is the right column."
            )
        if not drop_invalid:
            column.refuse(mask, problem, advice or "Correct them, or leave them out with drop_invalid=True.")
        _note_dropped(column, mask, problem)
        is_kept &= ~mask
    if len(is_kept) and not is_kept.any():
        raise InputError(f"{faults[0][0].table.name} has no valid row.")
    return is_kept


def _fill_advice(index: np.ndarray) -> str:
    """Notice names that stand only in the first of their rows, as merged cells do once they are saved as CSV."""
    filled = index[index >= 0]
    is_outline = len(index) - len(filled) > 1 and index[0] >= 0 and pd.Series(filled).is_unique
    return "If a name holds for the rows below it, repeat it in each." * bool(is_outline)


def _note_dropped(column: Column, mask: np.ndarray, problem: str) -> None:
    if mask.any():
        column.table.notes.append(f"Dropped {counted(int(mask.sum()), 'row')} with {problem} ({column.rows(mask)}).")
