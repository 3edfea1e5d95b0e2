"""Date-times from text, by one rule: a cell is read only if one layout accounts for all of its text.

Layouts are matched against shapes, which are cells with every digit turned to 0. A column has few shapes, and each
says where the year, the hour and so on stand in its cells.
"""

import re
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesgem.messages import quoted
from bayesgem.tables.cells import matches
from bayesgem.tables.table import Column

# English, German, French, Spanish and Dutch. The first three or more letters of a name stand for it.
_MONTHS = (
    "january januar jänner janvier enero januari,february februar février fevrier febrero februari,"
    "march märz mrz mars marzo maart mrt,april avril abril,may mai mayo mei,june juni juin junio,"
    "july juli juillet julio,august août aout agosto augustus,september septembre septiembre,"
    "october oktober octobre octubre,november novembre noviembre,december dezember décembre decembre diciembre"
)
_MONTH_NUMBERS = {
    name[:n]: i + 1 for i, names in enumerate(_MONTHS.split(",")) for name in names.split() for n in range(3, 11)
}
# Zones whose abbreviations mean nothing else. CST and IST do, so they need timezone=.
_ZONES = "UTC Europe/London Europe/Lisbon Europe/Berlin Europe/Athens Europe/Moscow America/New_York America/Denver "
_ZONES += "America/Los_Angeles America/Anchorage Asia/Tokyo Asia/Seoul Asia/Hong_Kong Australia/Sydney Pacific/Auckland"
_PARTS = {
    "_": r"(?:[\s,./'\u2019_-]|\bde\b|\bof\b)",
    "Y": "(?P<year>0000)",
    "y": "(?P<year>0000|00)",
    "M": "(?P<month>00?)",
    "D": "(?P<day>00?)(?:st|nd|rd|th|er)?",
    "N": rf"(?P<name>{'|'.join(_MONTH_NUMBERS)})\.?",
    "W": "(?:[ck]?w|wk|week)-? ?(?P<week>00?)",
}
_DAYS = (
    r"{Y}(?:{_}|[年년] ?)+{M}(?:{_}|[月월] ?)+{D}[.日일]?",
    "{Y}(?P<month>00)(?P<day>00)",
    "(?P<first>00?)[./-] ?(?P<middle>00?)[./-] ?{y}",
    "{D}{_}*{N}{_}*{y}",
    "{N}{_}*{D}{_}+{y}",
    "{Y}{_}*{N}{_}*{D}",
    "{Y}-?w(?P<week>00)-?(?P<weekday>0)",
)
_PERIODS = (
    "{Y}(?:{_}|{_}?m|年){M}月?",
    "{M}{_}{Y}",
    "{N}{_}*{y}",
    "{Y}{_}*{N}",
    "{y}(?:{_}|:)*q(?P<quarter>0)",
    "q(?P<quarter>0){_}*{y}",
    "(?P<quarter>0)q{_}*{y}",
    "{Y}{_}*{W}",
    "{W}{_}+{Y}",
)
_WEEKDAY = r"(?:(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|mo|di|mi|do|fr|sa|so)[.,\s]+)?"
_CLOCKS = (
    "(?P<hour>00?)(?:(?:[.h](?=00)|:)(?P<minute>00?)"
    "(?:(?:[.](?=00)|:)(?P<second>00?)(?:(?:[.,]|:(?=000))(?P<fraction>0+))?)?)?",
    "(?P<hour>00)(?P<link>[_-]?)(?P<minute>00)(?:(?P=link)(?P<second>00)(?:[.,](?P<fraction>0+))?)?",
)
_SUFFIX = (
    r"\s*(?:(?P<half>[ap])(?:\.?\s?m\.?)?|uhr|h|hrs)?\s*(?:(?(minute)|(?!))(?:utc|gmt)?\s?(?P<sign>[+\u2212-])"
    r"(?P<hours_ahead>00?)(?::?(?P<minutes_ahead>00))?(?:\s[a-z]+|\s?\([^)]*\)|\[\S*\])?|\(?(?P<zone>z|(?-i:[A-Z]{3,5}))\)?)?"
)
CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?i:\pZ?(?:[ap]\.? ?m\.?|uhr|h))?(?:Z| [A-Z]{3,4}|[+-]\d\d:?\d\d)?"
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_MAX_SHAPES, _MAX_LENGTH = 20_000, 100
_SAY_ORDER = "dayfirst=True or dayfirst=False"


@cache
def _layouts() -> list[str]:
    days, periods = ([layout.format(**_PARTS) for layout in group] for group in (_DAYS, _PERIODS))
    clocks = [clock + _SUFFIX for clock in _CLOCKS]
    layouts = [rf"{day}(?:(?:[\s,T_:@-]|at|um)+{clock})?" for clock in clocks for day in days]
    layouts += [rf"(?=00?:){clocks[0]}[\s,]+{day}" for day in days]
    layouts.append(r"{N}\s+{D}\s+{clock}\s+{Y}".format(**_PARTS, clock=clocks[0]))
    return [_WEEKDAY + layout for layout in layouts] + periods


class Fields:
    """The parts of each cell's date-time, found through its shape."""

    def __init__(self, text: pd.Series) -> None:
        cells = pa.chunked_array(pa.array(text, pa.large_string())).combine_chunks()
        _, offsets, content = cells.buffers()
        content = content.to_pybytes() if content else b""
        self._digits = np.frombuffer(content + bytes(_MAX_LENGTH), np.uint8) - ord("0")
        self._starts = np.frombuffer(offsets, np.int64)[cells.offset :][: len(cells)]
        blanked = [None, offsets, pa.py_buffer(content.translate(_DIGITS_TO_ZERO))]
        shapes = pa.Array.from_buffers(cells.type, len(cells), blanked, offset=cells.offset).dictionary_encode()
        self._shape = np.minimum(shapes.indices.to_numpy(), _MAX_SHAPES)
        self._found = [*map(_match, shapes.dictionary[:_MAX_SHAPES].to_pylist()), None]

    def has(self, part: str) -> np.ndarray:
        return np.array(list(map(bool, self._texts(part))))[self._shape]

    def word(self, part: str) -> pd.Categorical:
        return pd.Categorical([text.lower() for text in self._texts(part)])[self._shape]

    def number(self, part: str, default: int = 0, *, decimals: int = 0) -> np.ndarray:
        """Return a part as a whole number; with `decimals`, as that many digits after a decimal point."""
        texts = self._texts(part)
        if not any(texts):
            return np.full(len(self._shape), default, np.int32)
        before = (f.string[: f.start(part)] if f and text else "" for f, text in zip(self._found, texts, strict=True))
        places = self._starts + np.array([len(text.encode()) for text in before])[self._shape]
        lengths, number = np.array(list(map(len, texts)), np.int8)[self._shape], np.zeros(len(places), np.int32)
        for i in range(decimals or max(map(len, texts))):
            number = np.where(i < lengths, 10 * number + self._digits[i:][places], 10 * number if decimals else number)
        return np.where(lengths > 0, number, default)

    def _texts(self, part: str) -> list[str]:
        return [found[part] or "" if found and part in found.re.groupindex else "" for found in self._found]


def _match(shape: str) -> re.Match[str] | None:
    layouts = _layouts() if "00" in shape and len(shape) <= _MAX_LENGTH else []
    return next(filter(None, (re.fullmatch(layout, shape, re.I) for layout in layouts)), None)


def parse_dates(column: Column, dayfirst: bool | None, timezone: str | None) -> tuple[pd.Series, pd.Series, np.ndarray]:
    """Return what the clock showed, the offsets from UTC (both NaT if there is none), and the cells of no layout."""
    text = column.text.str.strip()
    if matches(text, r"[12]\d{3}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?").all():
        with suppress(pa.ArrowInvalid):  # Arrow reads the commonest layout several times faster, but only all of it.
            clock = pd.Series(pa.array(text).cast(pa.timestamp("us")).to_numpy(zero_copy_only=False), text.index)
            return clock, pd.Series(np.full(len(text), "NaT", "m8[s]"), text.index), np.zeros(len(text), dtype=bool)
    fields = Fields(text)
    days, is_valid = _days(column, fields, dayfirst)
    hour, minute, second = (fields.number(part) for part in ("hour", "minute", "second"))
    nanoseconds, half = fields.number("fraction", decimals=9), fields.word("half")
    is_valid &= (minute < 60) & (second <= 60) & ~((half == "a") & (hour > 12))
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p") + 25 * (hour > 23))
    seconds = 3600 * hour + 60 * minute + second
    is_valid &= (hour < 24) | ((seconds == 86_400) & (nanoseconds == 0))
    clock = pd.Series(days + seconds.astype("m8[s]"), column.values.index).where(is_valid)
    # Nanoseconds cannot hold a placeholder such as the year 1, which must come through to be refused by name.
    if (nanoseconds % 1000).any() and clock.dropna().dt.year.between(1678, 2261).all():
        clock = clock.dt.as_unit("ns") + nanoseconds.astype("m8[ns]")
    else:
        clock = clock.dt.as_unit("us") + (nanoseconds // 1000).astype("m8[us]")
    offsets = _offsets(column, fields, timezone, clock)
    return clock.mask(offsets.abs() > pd.Timedelta(hours=14)), offsets, ~fields.has("year")


def _days(column: Column, fields: Fields, dayfirst: bool | None) -> tuple[np.ndarray, np.ndarray]:
    year, month, day = fields.number("year"), fields.number("month", 1), fields.number("day", 1)
    is_short, has_day = fields.word("year") == "00", fields.has("day") | fields.has("first") | fields.has("weekday")
    names = fields.word("name")
    month = np.where(names == "", month, np.array([_MONTH_NUMBERS.get(n, 0) for n in names.categories])[names.codes])
    month = np.where(fields.has("quarter"), 3 * fields.number("quarter") - 2, month)
    if (is_open := fields.has("first")).any():
        first, middle = fields.number("first"), fields.number("middle")
        if dayfirst is None:
            dayfirst = _infer_dayfirst(column.where(is_open), first[is_open], middle[is_open], year[is_open])
        day, month = np.where(is_open, [first, middle] if dayfirst else [middle, first], [day, month])
    if (is_open := is_short & ~has_day & (names != "")).any() and _counts_days(year[is_open], month[is_open]):
        column.refuse(is_open, "a day but no year", "Add the year, or give time_format=, such as '%b-%d' or '%b-%y'.")
    # Two-digit years follow POSIX, where 69 is 1969 and 68 is 2068, and not today's date.
    year = np.where(is_short, year + np.where(year < 69, 2000, 1900), year)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    is_valid = (year > 0) & (month >= 1) & (month <= 12) & (day >= 1)
    is_valid[day > 28] &= days[day > 28].astype("M8[M]") == months[day > 28]
    if (is_week := fields.has("week")).any():
        # An ISO week belongs to the year of its Thursday.
        week, weekday = fields.number("week"), fields.number("weekday", 1)
        thursdays = np.busday_offset(days, week - 1, "forward", "Thu")
        is_valid &= ~is_week | ((thursdays.astype("M8[Y]") == days.astype("M8[Y]")) & (weekday >= 1) & (weekday <= 7))
        days = np.where(is_week, thursdays + (weekday - 4), days)
    return days, is_valid & (has_day | ~has_day.any())  # Among days, a month alone is a date cut short.


def _counts_days(numbers: np.ndarray, beside: np.ndarray) -> bool:
    """Tell days from two-digit years: they change from row to row more often than the part beside them."""
    n_changes, n_beside = (int(np.count_nonzero(np.diff(part))) for part in (numbers, beside))
    return bool(1 <= numbers.min() <= numbers.max() <= 31 and n_changes > max(6, 2 * n_beside))


def _infer_dayfirst(column: Column, first: np.ndarray, middle: np.ndarray, year: np.ndarray) -> bool:
    """Settle the order for the whole column, where a parser would decide cell by cell."""
    column.refuse(
        (year < 100) & (_counts_days(year, first) or matches(column.text[year < 100], r"\d\d-\d\d-.*").any()),
        "a date that could start or end with its year",
        f"If the year is last, give {_SAY_ORDER}; otherwise give time_format=, such as '%y-%m-%d'.",
    )
    day_first, month_first = (
        (first > 12) & (first <= 31) & (middle <= 12),
        (middle > 12) & (middle <= 31) & (first <= 12),
    )
    if day_first.any() and month_first.any():
        rare, common = sorted([day_first, month_first], key=lambda mask: int(mask.sum()))
        problem = f"day and month in the opposite order from {quoted(column.text[common].iloc[0])}"
        column.refuse(rare, problem, f"Correct them, or say which order is right with {_SAY_ORDER}.")
    if not day_first.any() and not month_first.any():
        is_open = (first != middle) & (np.maximum(first, middle) <= 12) & (np.minimum(first, middle) > 0)
        column.refuse(is_open, "a date that fits both day-first and month-first", f"Say which with {_SAY_ORDER}.")
    order = "day" if day_first.any() else "month"
    column.table.notes.append(f"Dates in column {quoted(column.name)} have the {order} first.")
    return order == "day"


def _offsets(column: Column, fields: Fields, timezone: str | None, clock: pd.Series) -> pd.Series:
    zones, sign = fields.word("zone"), fields.word("sign")
    minutes = np.where(sign == "+", 1, -1) * (60 * fields.number("hours_ahead") + fields.number("minutes_ahead"))
    minutes = np.where(sign == "", np.nan, minutes)
    if (zones != "").any():
        known = {"z": 0.0, "mez": 60, "mesz": 120}
        year = int(np.clip(clock.dt.year.fillna(2000).median(), 1990, 2030))
        for name in [*_ZONES.split(), *["America/Chicago"] * ("cdt" in zones.categories), *filter(None, [timezone])]:
            zone = pd.Timestamp(0, tz=name).tz
            for moment in (pd.Timestamp(year, 1, 15, tz=zone), pd.Timestamp(year, 7, 15, tz=zone)):
                known[str(moment.tzname()).lower()] = moment.utcoffset().total_seconds() / 60
        named = np.array([known.get(name, np.nan) for name in zones.categories])[zones.codes]
        advice = "Say where that is with timezone=, such as timezone='America/Chicago', or write UTC offsets."
        column.refuse(
            (zones != "") & np.isnan(named), "a zone's abbreviation that is unknown or has several meanings", advice
        )
        minutes = np.where(zones == "", minutes, named)
    return pd.Series((60 * minutes).astype("m8[s]"), clock.index)
