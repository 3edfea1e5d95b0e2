"""Single instants and durations that users give as options, and stored times on their way back out."""

import datetime
import re
from contextlib import suppress
from numbers import Real

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.messages import quoted
from bayesgem.tables.sources import open_table
from bayesgem.tables.table import FileOptions
from bayesgem.tables.times import TimeOptions, Times, read_times


def read_instant(value: object, timezone: str | None, options: TimeOptions | None = None) -> np.datetime64:
    """Return an instant of date-time data whose zone is `timezone`. One without an offset is taken in that zone."""
    options = options or TimeOptions()
    if isinstance(value, Real) and not isinstance(value, np.timedelta64) and options.unit is None:
        raise InputError(f"The times are date-times, so {value!r} cannot be one of them. Give one like '2024-01-31'.")
    (column,) = open_table(pd.DataFrame({"time": [value]}), (), FileOptions()).read([0], keep_empty_rows=True)
    try:
        times = read_times(column, TimeOptions(unit=options.unit, dayfirst=options.dayfirst, timezone=timezone))
    except InputError:
        times = None
    if times is None or times.is_invalid[0] or times.values.dtype.kind != "M":
        raise InputError(f"{quoted(value)} is not a clear date-time. Write it year first, like '2024-01-31 08:00'.")
    check_same_kind(times, times.values, timezone, quoted(value))
    return times.values[0]


def check_same_kind(times: Times, others: np.ndarray, timezone: str | None, what: str) -> None:
    """Refuse times that cannot be compared with the `others`, whose zone is `timezone`."""
    kinds = ["date-times" if values.dtype.kind == "M" else "numbers" for values in (times.values, others)]
    if kinds[0] != kinds[1]:
        raise InputError(f"{what} has {kinds[0]} as times, but the rest of the data has {kinds[1]}. Use one kind.")
    if (times.timezone is None) != (timezone is None):
        raise InputError(
            f"{what} has {'no' if timezone else 'a'} UTC offset, unlike the rest of the data. "
            "Say where the times without one were taken with timezone=, such as timezone='UTC'."
        )


def read_duration(value: object) -> pd.Timedelta:
    """Return "4h", "7d", "2 weeks", "hour" or a timedelta as a Timedelta."""
    duration = pd.NaT
    with suppress(ValueError, OverflowError):
        if isinstance(value, datetime.timedelta | np.timedelta64):
            duration = pd.Timedelta(value)
        # pandas would read "1M" as a minute and "5" as nanoseconds, which nobody means.
        elif isinstance(value, str) and re.search(r"[A-Za-z:]", value) and not re.search(r"\d ?M$", value.strip()):
            text = re.sub(r"^(?=[a-z])", "1", value.strip().lower())
            duration = pd.Timedelta(re.sub(r"(?<![a-z])([dw])(?:eeks?)?(?![a-z])", lambda m: m[1].upper(), text))
    if duration is pd.NaT:
        raise InputError(f"{quoted(value)} is not a duration. Give a number and a unit, such as '30min', '4h' or '7D'.")
    return duration


def shown(times: np.ndarray, timezone: str | None) -> pd.Index:
    """Return stored times as users know them: in their own time zone, if they gave one."""
    index = pd.Index(times, copy=True)
    return index if timezone is None else index.tz_localize("UTC").tz_convert(timezone)
