"""Date-times from text. pandas parses; this module decides what the text leaves open, or refuses to."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bayesgem.errors import InputError
from bayesgem.messages import quoted
from bayesgem.tables.cells import matches
from bayesgem.tables.table import Column

CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_OFFSET = r"(\d:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?|T\d{4,6}) ?(?:Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)$"
_YEAR_LAST = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d\d)\b,?"
_MONTH_NAME = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DAY_AND_MONTH_NAME = rf"\d\d?[ -]{_MONTH_NAME}[a-z]*"
# Anything less would let the parser fill in the year or the day from today's date.
_COMPLETE_DATE = rf"\d{{4}}[./-] ?\d{{1,2}}[./-] ?\d.*|.*{_MONTH_NAME}.*\d{{4}}.*"
_MAX_SPELLINGS = 8
_CELLS_PER_PIECE = 200_000


def parse_dates(column: Column, dayfirst: bool | None, time_format: str | None) -> tuple[pd.Series, pd.Series | None]:
    """Return what the clock showed (NaT for an unreadable cell), and the UTC instants of the cells with an offset.

    The second result is None if no cell has an offset, and NaT for those that have none.
    """
    text = column.text.str.strip() if column.table.is_typed else column.text
    if time_format is not None:
        return _with_format(text, time_format)
    if not matches(text, r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?|").all():
        text = text.str.replace("[ \u00a0\u202f]+", " ", regex=True).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
        text = _year_first(column, _periods_as_months(text), dayfirst)
        if matches(text, rf"{_DAY_AND_MONTH_NAME}[ -]\d\d(?: .*)?").any():
            text = text.str.replace(rf"^(\d\d?)-({_MONTH_NAME}[a-z]*)-", r"\1 \2 ", regex=True)
            text = _with_century(text, f"^({_DAY_AND_MONTH_NAME}) ", "( |$)")
        has_offset = matches(text, f".*{_OFFSET}")
        if has_offset.any():
            return _parse(text.str.replace(_OFFSET, r"\1", regex=True)), _parse(
                _plain_offsets(text.where(has_offset, ""))
            )
    return _parse(text), None


def _periods_as_months(text: pd.Series) -> pd.Series:
    """Spell 2024Q2 and 04/2024 as 2024-04."""
    if not matches(text, r"\d{4}[ -]?[Qq][1-4]|\d\d?[./-]\d{4}").any():
        return text
    for quarter in range(1, 5):
        text = text.str.replace(rf"^(\d{{4}})[ -]?[Qq]{quarter}$", rf"\1-{3 * quarter - 2:02}", regex=True)
    return text.str.replace(r"^(\d\d?)[./-](\d{4})$", r"\2-\1", regex=True)


def _plain_offsets(text: pd.Series) -> pd.Series:
    """Drop the zone's name, because the parser takes GMT+01 in the POSIX sense, as an hour behind."""
    return text.str.replace(r"(?:UTC|GMT)([+-])", r"\1", regex=True).str.replace(r" ?(?:UTC|GMT)$", "Z", regex=True)


def _with_format(text: pd.Series, time_format: str) -> tuple[pd.Series, pd.Series | None]:
    try:
        parsed = _to_datetime(text.where(matches(text, r".*\d.*"), ""), time_format)
    except (ValueError, re.error) as error:
        raise InputError(f"time_format={time_format!r} is not a strptime format ({error}).") from None
    return parsed, parsed if "%z" in time_format.lower() else None


def _year_first(column: Column, text: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Reorder dates such as 31/01/2024, by one rule for the whole column: a parser would decide cell by cell."""
    is_year_last = matches(text, f"{_YEAR_LAST}.*")
    if not is_year_last.any():
        return text
    if dayfirst is None:
        dayfirst = _infer_dayfirst(column.where(is_year_last), text[is_year_last])
    text = text.str.replace(_YEAR_LAST, r"\3-\2-\1" if dayfirst else r"\3-\1-\2", regex=True)
    return _with_century(text, r"^()", r"(-\d)")


def _with_century(text: pd.Series, before: str, after: str) -> pd.Series:
    """Complete two-digit years by the POSIX rule, where 69 is 1969 and 68 is 2068, and not by today's date."""
    for century, years in (("19", r"69|[7-9]\d"), ("20", r"\d\d")):
        text = text.str.replace(f"{before}({years}){after}", rf"\1 {century}\2\3", regex=True).str.lstrip()
    return text


def _infer_dayfirst(column: Column, text: pd.Series) -> bool:
    day, month, separator = r"(?:1[3-9]|2\d|3[01])", r"(?:0?[1-9]|1[0-2])", "[./-] ?"
    needs_day_first = matches(text, f"{day}{separator}{month}{separator}.*")
    needs_month_first = matches(text, f"{month}{separator}{day}{separator}.*")
    advice = "Say which with dayfirst=True or dayfirst=False."
    column.refuse(
        matches(text, r"\d\d-\d\d-\d\d(?: .*)?"),
        "a date that could start or end with its year",
        "If the year is last, give dayfirst=True or dayfirst=False; otherwise give time_format=, such as '%y-%m-%d'.",
    )
    if needs_day_first.any() and needs_month_first.any():
        rare, common = sorted([needs_day_first, needs_month_first], key=np.count_nonzero)
        problem = f"day and month in the opposite order from {quoted(text[common].iloc[0])}"
        column.refuse(rare, problem, "Correct them, or say which order is right with dayfirst=True or dayfirst=False.")
    if not needs_day_first.any() and not needs_month_first.any():
        is_symmetric = matches(text, "|".join(f"0?{n}{separator}0?{n}{separator}.*" for n in range(1, 13)))
        column.refuse(~is_symmetric, "a date that fits both day-first and month-first", advice)
    order = "day" if needs_day_first.any() else "month"
    column.table.notes.append(f"Dates in column {quoted(column.name)} have the {order} first.")
    return order == "day"


def _parse(text: pd.Series) -> pd.Series:
    """Parse by format, which is fast: ISO 8601, then the spellings that pandas recognises, then cell by cell."""
    starts_with_year = matches(text, r"\d{4}[^:].*")
    parsed = _to_datetime(text if starts_with_year.all() else text.where(starts_with_year, ""), "ISO8601")
    rest = text[parsed.isna()]
    rest = rest[matches(rest, _COMPLETE_DATE)]
    if rest.empty:
        return parsed
    pieces = [parsed.dropna()]
    for _ in range(_MAX_SPELLINGS):
        if rest.empty or (time_format := _guess_format(rest)) is None:
            break
        pieces.append(_to_datetime(rest, time_format).dropna())
        rest = rest.drop(pieces[-1].index)
    # A month above 12 is a mistake, but the cell-by-cell parser would swap it with the day.
    rest = rest[~matches(rest, r"\d{4}[./-] ?(?:1[3-9]|[2-9]\d).*|.*\d ?(?:[B-OQ-Z][A-Z]{1,3}T|[AP][A-Z]{1,2}T)")]
    pieces.append(_to_datetime(rest, "mixed").dropna())
    found = [piece for piece in pieces[1:] if len(piece)]
    return pd.concat([pieces[0], *found]).reindex(text.index) if found else parsed


def _guess_format(text: pd.Series) -> str | None:
    """Guess from several cells, because a guess fails on some, such as an afternoon on a 12-hour clock."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        formats = (guess_datetime_format(cell) for cell in text.iloc[:: len(text) // 20 + 1])
        return next((f for f in formats if f and not re.match("%Y.%d", f) and "%Z" not in f and _is_12h_safe(f)), None)


def _is_12h_safe(time_format: str) -> bool:
    return ("%p" in time_format) == ("%I" in time_format)


def _to_datetime(text: pd.Series, time_format: str) -> pd.Series:
    """Parse in pieces, because pandas first makes a Python object of every cell."""
    pieces = (text.iloc[first : first + _CELLS_PER_PIECE] for first in range(0, max(len(text), 1), _CELLS_PER_PIECE))
    parsed = (pd.to_datetime(piece, format=time_format, utc=True, errors="coerce") for piece in pieces)
    return pd.concat([piece.dt.tz_localize(None) for piece in parsed])
