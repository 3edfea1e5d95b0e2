"""A column of times: numbers stay numbers, and everything else becomes date-times without loss of precision."""

import datetime
import zoneinfo
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesgem.errors import InputError
from bayesgem.messages import listed, quoted
from bayesgem.tables.cells import is_missing, is_number, matches, read_numbers
from bayesgem.tables.dates import CLOCK, parse_dates
from bayesgem.tables.table import TEXT, Column

_NANOSECONDS = {"D": 86_400 * 10**9, "h": 3600 * 10**9, "min": 60 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SAMPLE_SIZE = 1000


@dataclass(frozen=True, kw_only=True)
class TimeOptions:
    """What settles the meaning of a time. The readers document each field."""

    unit: str | None = None
    dayfirst: bool | None = None
    time_format: str | None = None
    timezone: str | None = None

    def __post_init__(self) -> None:
        if self.unit is not None and self.unit not in _NANOSECONDS:
            raise InputError(f"unit must be one of {listed(_NANOSECONDS)}, not {self.unit!r}.")
        if self.timezone is not None:
            try:
                pd.Timestamp(0, tz=self.timezone)
            except (KeyError, ValueError, TypeError, OSError):
                raise InputError(
                    f"timezone={self.timezone!r} is not known. Give a name such as 'UTC' or 'Europe/Berlin'."
                ) from None


@dataclass(frozen=True, eq=False)
class Times:
    """The times of a column.

    Attributes
    ----------
    values : ndarray, shape (rows,)
        int64, float64 or datetime64; in UTC if `timezone` is set.
    is_invalid : ndarray of bool, shape (rows,)
        The cells that are empty or hold no possible time.
    timezone : str or None
    clock : ndarray, shape (rows,)
        What the local clock showed; the same as `values` without a time zone.
    """

    values: np.ndarray
    is_invalid: np.ndarray
    timezone: str | None
    clock: np.ndarray


def read_times(column: Column, options: TimeOptions, clock: Column | None = None) -> Times:
    """Read a column of times, or a column of dates together with a column of clock times."""
    if clock is not None:
        dates = column.text.str.replace(r"[ T]00:00(:00)?$", "", regex=True)
        joined = (dates + " " + clock.text).where(~is_missing(dates) & ~is_missing(clock.text), "")
        column = replace(column, name=f"{column.name} + {clock.name}", values=joined.astype(TEXT))
    values = column.values
    if isinstance(values.dtype, pd.CategoricalDtype):
        return read_times(replace(column, values=pd.Series(values.array.to_numpy(), values.index)), options)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    if values.dtype == object and pd.api.types.infer_dtype(values) == "timedelta":
        values = pd.to_timedelta(values)
    elif values.dtype.kind == "O" and options.time_format is None and _mostly(column, rf"-?\d+ days \+?{CLOCK}"):
        values = pd.to_timedelta(column.text, errors="coerce")
    if values.dtype.kind == "m":
        column.table.notes.append(f"Column {quoted(column.name)} holds elapsed times; they count from 1970-01-01.")
        values = values + pd.Timestamp("1970-01-01")
    if values.dtype.kind == "M":
        if values.dt.tz is None:
            return _from_clock(column, values, None, options.timezone)
        return _from_instants(values, options.timezone or zone_name(values.dt.tz))
    if options.time_format is None and (values.dtype.kind in "iuf" or _mostly(column, None)):
        return _from_numbers(column, options)
    if options.time_format is None and holds_clock_times(column):
        raise InputError(
            f"{column.table.name}, column {quoted(column.name)}: times such as {quoted(_sample(column).iloc[0])} have "
            "no date. Name the date column too, as in time=['date', 'time']. If they are elapsed times, or all from "
            "one day, give their time_format=, such as '%H:%M:%S'."
        )
    try:
        return _from_clock(column, *parse_dates(column, options.dayfirst, options.time_format), options.timezone)
    except pd.errors.OutOfBoundsDatetime as error:
        raise InputError(
            f"{column.table.name}, column {quoted(column.name)}: times with nanoseconds must lie in the years 1678 to "
            f"2261 ({error}). If that date stands for a missing one, empty its cells."
        ) from None


def holds_clock_times(column: Column) -> bool:
    """Tell whether a column holds times of day without dates."""
    return column.values.dtype.kind == "O" and _mostly(column, CLOCK)


def holds_dates(column: Column) -> bool:
    """Tell whether a column holds dates or date-times, by its type or by the look of its text."""
    if column.values.dtype.kind in "Mm" or isinstance(column.values.dtype, pd.PeriodDtype):
        return True
    date = (
        r"\d{1,4}[./-]\d{1,2}[./-]\d{1,4}\b.*|\d{4}-(?:\d\d|Q\d)|\d{4}Q\d|.*\d[ -][A-Za-z]{3,9}[ -]\d.*|.* \d+, \d{4}.*"
    )
    return column.values.dtype.kind == "O" and _mostly(column, date) and not _mostly(column, None)


def zone_name(zone: datetime.tzinfo) -> str:
    """Return a name by which pandas finds the zone again, or "UTC" if it has none."""
    if isinstance(zone, datetime.timezone) or str(zone) in zoneinfo.available_timezones():
        offset = zone.utcoffset(None)
        return str(datetime.timezone(offset)) if isinstance(zone, datetime.timezone) and offset else str(zone)
    return "UTC"


def _sample(column: Column) -> pd.Series:
    text = replace(column, values=column.values.iloc[:: len(column.values) // _SAMPLE_SIZE + 1]).text.str.strip()
    return text[~is_missing(text)]


def _mostly(column: Column, pattern: str | None) -> bool:
    """Tell whether most of the filled cells match the pattern, or are numbers. The rest then count as invalid."""
    text = _sample(column)
    return 2 * int((is_number(text) if pattern is None else matches(text, pattern)).sum()) > len(text)


def _from_numbers(column: Column, options: TimeOptions) -> Times:
    ((numbers, _),) = read_numbers([column])
    is_invalid = ~np.isfinite(numbers)
    if is_invalid.any() and not is_invalid.all():
        # Without the invalid cells the rest may be whole numbers, too large for a float to hold exactly.
        ((valid, _),) = read_numbers([column.where(~is_invalid)])
        numbers = np.zeros(len(numbers), valid.dtype)
        numbers[~is_invalid] = valid
    if options.unit is not None:
        instants = _from_epoch(column, np.where(is_invalid, 0, numbers), options.unit).mask(is_invalid)
        if options.timezone is None:
            return _from_clock(column, instants, None, None)
        return _from_instants(instants.dt.tz_localize("UTC"), options.timezone)
    if (compact := _compact_format(numbers[~is_invalid])) is not None:
        column.table.notes.append(f"The numbers in column {quoted(column.name)} were read as dates ({compact}).")
        digits = pd.Series(np.where(is_invalid, 0, numbers).astype(np.int64), column.values.index)
        return read_times(replace(column, values=digits), replace(options, time_format=compact))
    if options.timezone is not None:
        raise InputError("timezone= needs date-times, but the times are numbers. If they count from 1970, give unit=.")
    return Times(numbers, is_invalid, None, numbers)


def _compact_format(numbers: np.ndarray) -> str | None:
    """Recognise dates such as 20240131, which as numbers would jump by 70 at the end of a month."""
    sample = np.unique(numbers[:: len(numbers) // _SAMPLE_SIZE + 1])
    if len(sample) < 3 or (sample % 1).any() or not 1e5 < sample[0] <= sample[-1] < 1e14:
        return None
    text = pd.Series(sample.astype(np.int64)).astype(TEXT)
    n_digits = len(text.iloc[0])
    day = r"(?:0[1-9]|[12]\d|3[01])(?:[0-2]\d(?:[0-5]\d){1,2})?" if n_digits > 6 else ""
    is_date = matches(text, rf"(?:19|20)\d\d(?:0[1-9]|1[0-2]){day}")
    # Short numbers need more evidence; those inside one month or year are the same either way, and stay numbers.
    is_telling = text.str[:6].nunique() > {6: 12, 8: 1}.get(n_digits, 0)
    return _COMPACT_FORMATS.get(n_digits) if is_telling and is_date.mean() > 0.9 else None


def _from_epoch(column: Column, numbers: np.ndarray, unit: str) -> pd.Series:
    scale = _NANOSECONDS[unit]
    column.refuse(
        np.abs(numbers.astype(float)) * scale > 9.2e18,
        f"a time outside the years 1678 to 2261 under unit={unit!r}",
        "Check the unit: epoch seconds have about 10 digits, and milliseconds 13.",
    )
    if numbers.dtype.kind == "i":
        nanoseconds = numbers * scale
    elif column.values.dtype.kind == "O" and scale <= 10**9 and matches(column.text, r"\d{1,16}(?:\.\d{1,9})?").all():
        # Text can hold more digits than a float.
        parts = (column.text + ".").str.split(".", n=2, expand=True)
        whole, fraction = (np.array(pa.array(p).cast(pa.int64())) for p in (parts[0], parts[1].str.ljust(9, "0")))
        nanoseconds = whole * scale + fraction * scale // 10**9
    else:
        # Digits below a float's precision are noise, and would hide ties and the resolution of the times.
        grain = 10 ** int(np.ceil(np.log10(max(np.spacing(np.abs(numbers).max(initial=0)) * scale, 1))))
        whole = np.floor(numbers)
        nanoseconds = (
            whole.astype(np.int64) * scale + np.rint((numbers - whole) * scale / grain).astype(np.int64) * grain
        )
    return pd.Series(nanoseconds.view("M8[ns]"), column.values.index)


def _from_clock(column: Column, clock: pd.Series, instants: pd.Series | None, timezone: str | None) -> Times:
    """Combine clock readings with the UTC instants that are known, placing the others in `timezone`."""
    if timezone is not None:
        placed = _localized(column, clock if instants is None else clock.where(instants.isna()), timezone)
        if instants is not None:
            placed = instants.dt.tz_localize("UTC").dt.tz_convert(timezone).fillna(placed)
        return _from_instants(placed, timezone)
    if instants is None:
        values = _to_array(clock)
        return Times(values, np.isnat(values), None, values)
    column.refuse(
        clock.notna() & instants.isna(),
        "no UTC offset, although other rows have one",
        "Say where those times were taken with timezone=, such as timezone='UTC' or 'Europe/Berlin'.",
    )
    offsets = (clock - instants).dropna().unique()
    zone = zone_name(datetime.timezone(offsets[0])) if len(offsets) == 1 else "UTC"
    values = _to_array(instants)
    return Times(values, np.isnat(values), zone, _to_array(clock))


def _localized(column: Column, clock: pd.Series, timezone: str) -> pd.Series:
    """Place clock readings in a zone. The hour that autumn repeats can be told apart only in rows that are in order."""
    placed = clock.dt.tz_localize(timezone, ambiguous="NaT", nonexistent="NaT")
    is_repeated = placed.isna() & clock.dt.tz_localize(timezone, ambiguous="NaT", nonexistent="shift_forward").isna()
    is_repeated &= clock.notna()
    if is_repeated.any() and placed.dropna().is_monotonic_increasing:
        with suppress(ValueError):
            return clock.dt.tz_localize(timezone, ambiguous="infer", nonexistent="NaT")
    advice = "Add their UTC offsets, or leave timezone= out to take the clock times as they are."
    column.refuse(is_repeated, f"a time that occurs twice in {timezone}, when summer time ends", advice)
    return placed


def _from_instants(instants: pd.Series, timezone: str) -> Times:
    values = _to_array(instants.dt.tz_convert(None))
    return Times(values, np.isnat(values), timezone, _to_array(instants.dt.tz_convert(timezone).dt.tz_localize(None)))


def _to_array(times: pd.Series) -> np.ndarray:
    """Use microseconds unless that loses digits, so that the type does not depend on how the source spelled it."""
    values = times.to_numpy()
    coarse = values.astype("M8[us]")
    return coarse if times.dt.unit != "ns" or np.array_equal(coarse, values, equal_nan=True) else values.copy()
