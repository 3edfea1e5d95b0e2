"""A column of times: numbers stay numbers, and everything else becomes date-times without loss of precision."""

import datetime
import re
import zoneinfo
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesgem.errors import InputError
from bayesgem.messages import listed, quoted
from bayesgem.tables.cells import is_missing, matches
from bayesgem.tables.dates import CLOCK, Fields, parse_dates
from bayesgem.tables.numbers import is_number, read_numbers
from bayesgem.tables.table import TEXT, Column

_NANOSECONDS = {"D": 86_400 * 10**9, "h": 3600 * 10**9, "min": 60 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SAMPLE_SIZE = 1000
_DOTTED_MONTH = r"(?:0?[1-9]|1[0-2])\.(?:19|20)\d\d|(?:19|20)\d\d\.(?:0[1-9]|1[0-2])"
ELAPSED = rf"-?\d+ days \+?{CLOCK}"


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
        if self.time_format is not None and "%p" in self.time_format and "%I" not in self.time_format:
            raise InputError(f"time_format={self.time_format!r} would ignore am and pm. Write its hour as %I.")
        if self.timezone is not None:
            try:
                pd.Timestamp(0, tz=self.timezone)
            except KeyError, ValueError, TypeError, OSError:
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
    advice : str
        What to do if an invalid cell may hold a valid time, which must then not be dropped.
    """

    values: np.ndarray
    is_invalid: np.ndarray
    timezone: str | None
    clock: np.ndarray
    advice: str = ""

    def where(self, mask: np.ndarray) -> Times:
        return replace(self, values=self.values[mask], is_invalid=self.is_invalid[mask], clock=self.clock[mask])


def read_times(column: Column, options: TimeOptions) -> Times:
    """Read a column of times."""
    values = column.values
    if isinstance(values.dtype, pd.CategoricalDtype):
        return read_times(replace(column, values=pd.Series(values.array.to_numpy(), values.index)), options)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    if values.dtype == object and pd.api.types.infer_dtype(values) == "timedelta":
        values = pd.to_timedelta(values)
    elif values.dtype.kind == "O" and options.time_format is None and mostly(column, ELAPSED):
        values = pd.to_timedelta(column.text, errors="coerce")
    if values.dtype.kind == "m":
        column.table.notes.append(f"Column {quoted(column.name)} holds elapsed times; they count from 1970-01-01.")
        values = values + pd.Timestamp("1970-01-01")
    if values.dtype.kind == "M":
        if values.dt.tz is None:
            return _from_clock(column, values, None, options.timezone)
        return _from_instants(values, options.timezone or _zone_name(values))
    if options.time_format is None and _holds_numbers(column):
        return _from_numbers(column, options)
    if options.time_format is None and holds_clock_times(column):
        raise InputError(
            f"{column.table.name}, column {quoted(column.name)}: times such as {quoted(_sample(column).iloc[0])} have "
            "no date. Name the date column too, as in time=['date', 'time']. If they are elapsed times, or all from "
            "one day, give their time_format=, such as '%H:%M:%S'."
        )
    try:
        if options.time_format is not None:
            return _from_format(column, options.time_format, options.timezone)
        clock, offsets, has_no_layout = parse_dates(column, options.dayfirst, options.timezone)
        times = _from_clock(column, clock, clock - offsets if offsets.notna().any() else None, options.timezone)
        return _with_doubt(times, column, has_no_layout)
    except pd.errors.OutOfBoundsDatetime as error:
        raise InputError(
            f"{column.table.name}, column {quoted(column.name)}: times with nanoseconds must lie in the years 1678 to "
            f"2261 ({error}). If that date stands for a missing one, empty its cells."
        ) from None


def holds_clock_times(column: Column) -> bool:
    """Tell whether a column holds times of day without dates."""
    return column.values.dtype.kind == "O" and mostly(column, CLOCK)


def holds_dates(column: Column) -> bool:
    """Tell whether a column holds dates or date-times, by its type or by the look of its cells."""
    if column.values.dtype.kind in "Mm" or isinstance(column.values.dtype, pd.PeriodDtype):
        return True
    if column.values.dtype.kind in "iuf":
        return _compact_format(column.values.dropna().to_numpy(float)) is not None
    if _holds_numbers(column):
        return _compact_format(pd.to_numeric(_sample(column), errors="coerce").dropna().to_numpy(float)) is not None
    return 2 * int(Fields(text := _sample(column)).has("year").sum()) > len(text)


def mostly(column: Column, pattern: str) -> bool:
    """Tell whether most of the filled cells match the pattern. The rest then count as invalid."""
    return 2 * int(matches(text := _sample(column), pattern).sum()) > len(text)


def _holds_numbers(column: Column) -> bool:
    if column.values.dtype.kind in "iuf":
        return True
    text = _sample(column)
    return 2 * int(is_number(text).sum()) > len(text) and not matches(text, _DOTTED_MONTH).all()


def _sample(column: Column) -> pd.Series:
    text = replace(column, values=column.values.iloc[:: len(column.values) // _SAMPLE_SIZE + 1]).text.str.strip()
    return text[~is_missing(text)]


def _zone_name(instants: pd.Series) -> str:
    """Return a name by which pandas finds the zone again. dateutil's zones have none, so they go by their offsets."""
    zone, names = instants.dt.tz, zoneinfo.available_timezones()
    if str(zone) in names:
        return str(zone)
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    probes = pd.concat([instants.dropna().iloc[:: len(instants) // _SAMPLE_SIZE + 1], instants.dropna().iloc[-1:]])
    probes = pd.DatetimeIndex(pd.concat([probes + pd.Timedelta(days=days) for days in (0, 91, 182, 273)]))
    for name in sorted(names, key=lambda name: (-len(name) * (name in repr(zone)), "/" not in name, name)):
        if probes.tz_convert(name).tz_localize(None).equals(probes.tz_localize(None)):
            return name
    return "UTC"


def _with_doubt(times: Times, column: Column, is_unread: np.ndarray) -> Times:
    is_doubtful = is_unread.any() and matches(column.where(is_unread).text, r".*\d.*\d.*").any()
    return replace(times, advice="Spell them like the others, or give their time_format=.") if is_doubtful else times


def _from_format(column: Column, time_format: str, timezone: str | None) -> Times:
    text = column.text.str.strip()
    codes, distinct = pd.factorize(text.where(matches(text, r".*\d.*"), ""))  # pandas would read "now" as a time.
    try:
        parsed = pd.to_datetime(distinct, format=time_format, utc=True, errors="coerce").tz_localize(None)
    except (ValueError, re.error) as error:
        raise InputError(f"time_format={time_format!r} is not a strptime format ({error}).") from None
    clock = pd.Series(parsed[codes], text.index)
    times = _from_clock(column, clock, clock if "%z" in time_format.lower() else None, timezone)
    shapes = text.str.replace(r"\d", "0", regex=True) if times.is_invalid.any() else text[:0]
    return _with_doubt(times, column, ~shapes.isin(shapes[~times.is_invalid[: len(shapes)]]).to_numpy(bool))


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
        digits = pd.Series(np.where(is_invalid, 0, numbers).astype(np.int64), column.values.index).astype(TEXT)
        return read_times(replace(column, values=digits), replace(options, time_format=compact))
    if options.timezone is not None:
        raise InputError("timezone= needs date-times, but the times are numbers. If they count from 1970, give unit=.")
    return _with_doubt(Times(numbers, is_invalid, None, numbers), column, is_invalid)


def _compact_format(numbers: np.ndarray) -> str | None:
    """Recognise dates such as 20240131, which as numbers would jump by 70 at the end of a month."""
    sample = numbers[:: len(numbers) // _SAMPLE_SIZE + 1]
    sample = np.unique(sample[np.isfinite(sample)])
    if len(sample) < 3 or (sample % 1).any() or not 1e5 < sample[len(sample) // 10] <= np.abs(sample).max() < 1e14:
        return None
    text = pd.Series(sample.astype(np.int64)).astype(TEXT)
    n_digits = len(text.iloc[len(text) // 2])
    day = r"(?:0[1-9]|[12]\d|3[01])(?:[0-2]\d(?:[0-5]\d){1,2})?" if n_digits > 6 else ""
    is_date = matches(text, rf"(?:19|20)\d\d(?:0[1-9]|1[0-2]){day}")
    # Short numbers need more evidence; ten digits may also be epoch seconds.
    is_telling = text.str[:8].nunique() > {6: 12, 10: 1}.get(n_digits, 0)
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
        is_skipped = (placed.isna() & clock.notna()).any()
        advice = f"Clocks in {timezone} skip that hour in spring. If these did not, leave timezone= out." * bool(
            is_skipped
        )
        return replace(_from_instants(placed, timezone), advice=advice)
    if instants is None:
        values = _to_array(clock)
        return Times(values, np.isnat(values), None, values)
    column.refuse(
        clock.notna() & instants.isna(),
        "no UTC offset, although other rows have one",
        "Say where those times were taken with timezone=, such as timezone='UTC' or 'Europe/Berlin'.",
    )
    offsets = (clock - instants).dropna().unique()
    zone = str(datetime.timezone(offsets[0])) if len(offsets) == 1 else "UTC"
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
