"""Find the regular step of time-stamped rows, and place each row on it."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bayesgem.dbn.series.series import Step
from bayesgem.errors import InputError
from bayesgem.messages import counted, quoted
from bayesgem.tables.instants import shown

# Loggers and rounded times miss the grid a little.
_TOLERANCE = 0.25
# After a pause of this many steps a logger may resume off the earlier grid.
_RESTART_STEPS = 5
_MAX_SHARE_OF_RESTARTS = 0.05
_DAY, _HOUR = np.timedelta64(24, "h"), np.timedelta64(1, "h")
_WEEK = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def place_on_grid(
    times: np.ndarray, clock: np.ndarray, recording_index: np.ndarray, recordings: list[str], timezone: str | None
) -> tuple[np.ndarray, Step]:
    """Return each row's position in its recording, and the step.

    Parameters
    ----------
    times, clock : ndarray, shape (rows,)
        The instants, sorted within each recording, and what the local clock showed.
    """
    is_inside = np.diff(recording_index) == 0

    def refuse(mask: np.ndarray, problem: str, advice: str) -> None:
        if mask.any():
            row = np.flatnonzero(is_inside)[mask][0]
            before, after = shown(times[row : row + 2], timezone)
            example = f"{after}" if before == after else f"from {before} to {after}"
            where = f" in recording {quoted(recordings[recording_index[row]])}" if len(recordings) > 1 else ""
            raise InputError(f"The series has {problem}, such as {example}{where}. {advice}")

    if not is_inside.any():
        return np.zeros(len(times), dtype=np.int64), None
    is_repeat = (times[1:] == times[:-1])[is_inside]
    refuse(
        is_repeat,
        counted(int(is_repeat.sum()), "repeated time"),
        "If the rows are from several recordings, name their column with recording=; if each has one variable, name "
        "the columns of names and values with long=; if the clock went back from summer time, name its timezone=; "
        "if the column is not the whole time, name the right ones with time=.",
    )

    ticks, to_step = _ticks(times, clock, is_inside)
    lengths = np.diff(ticks)[is_inside].astype(float)
    usual = np.quantile(lengths, 0.5, method="lower")
    near = lengths[np.abs(lengths / usual - 1) <= 1.5 * _TOLERANCE]
    # Differences of decimal times carry rounding noise, which should not show in the step.
    step = usual if (near == usual).all() else float(f"{near.mean():.9g}")
    jumps = np.rint(lengths / step)
    is_off = (jumps < 1) | (np.abs(lengths / step - jumps) > _TOLERANCE)
    is_restart = is_off & (jumps >= _RESTART_STEPS)
    is_off &= ~is_restart if is_restart.mean() <= _MAX_SHARE_OF_RESTARTS else True
    advice = (
        "Resample it to one step, or give time=False to take the rows as equally spaced, oldest first. "
        "A rising column with a name such as 't' is taken for the time unless you do."
    )
    usual_step = f"the usual step of {to_step(step)}"
    refuse(is_off, f"no regular step: {counted(int(is_off.sum()), 'interval')} off {usual_step}", advice)
    owner = recording_index[1:][is_inside]
    is_slower = (np.bincount(owner) >= _RESTART_STEPS) & (np.bincount(owner, weights=jumps == 1) == 0)
    refuse(is_slower[owner], f"a recording that never has {usual_step}", advice)

    advances = np.zeros(len(times), dtype=np.int64)
    advances[1:][is_inside] = jumps
    return positions(advances, recording_index), to_step(step)


def positions(advances: np.ndarray, recording_index: np.ndarray) -> np.ndarray:
    """Add up the steps from row to row, starting each recording at 0."""
    total = np.cumsum(advances)
    return total - total[np.searchsorted(recording_index, recording_index)]


def _ticks(times: np.ndarray, clock: np.ndarray, is_inside: np.ndarray) -> tuple[np.ndarray, Callable[[float], Step]]:
    """Count time in the unit in which it is regular; return the counts, and what a step of some counts is called."""
    if times.dtype.kind != "M":
        return times, lambda length: int(length) if length == int(length) else float(length)
    unit = np.datetime_data(times.dtype)[0]
    intervals = np.diff(clock)[is_inside]
    whole_days = (intervals + _DAY // 2) // _DAY
    # Summer time moves a daily reading by an hour in UTC, perhaps across midnight.
    slips = intervals - whole_days * _DAY
    is_slipping = (
        np.isin(np.abs(slips) / _HOUR, (0, 1)).all() and np.ptp((clock - clock[-1] + _DAY // 2) % _DAY) <= _HOUR
    )
    if intervals.min() < _DAY - _HOUR * is_slipping:
        return times.view(np.int64), lambda length: pd.Timedelta(round(length), unit)

    if is_slipping:
        clock = clock[-1] + (clock - clock[-1] + _DAY // 2) // _DAY * _DAY
        intervals = whole_days * _DAY
    days = clock.astype("M8[D]")
    calendar = pd.DatetimeIndex(clock)
    # The first or last business day of a month moves by up to three days.
    keeps_day = min(np.ptp(calendar.day), np.ptp(calendar.days_in_month - calendar.day)) <= 3
    if keeps_day and intervals.min() >= 25 * _DAY and not (intervals == 28 * _DAY).all():
        return clock.astype("M8[M]").view(np.int64), lambda length: _months(calendar, round(length))
    # A working week need not be Monday to Friday, least of all in UTC, but another must show for some weeks.
    week = np.isin(range(7), calendar.day_of_week)
    is_usual = not week[5:].any()
    if (is_usual or (4 < week.sum() < 7 and len(days) >= 20)) and not (intervals % _DAY).any():
        mask = " ".join(np.array(_WEEK)[slice(5) if is_usual else week])
        business_days = np.busday_count(days.min(), days, mask)
        jumps = np.diff(business_days)[is_inside]
        if np.median(jumps) == 1 and ((jumps == 1) & (intervals > _DAY)).any():
            return business_days, lambda _: pd.offsets.BDay() if is_usual else pd.offsets.CDay(weekmask=mask)
    # Whole days are regular on the local clock, unless the source itself counted them in UTC.
    regular = clock if (np.diff(times)[is_inside] % _DAY).any() else times
    return regular.astype(times.dtype).view(np.int64), lambda length: pd.Timedelta(round(length), unit)


def _months(calendar: pd.DatetimeIndex, n: int) -> pd.offsets.BaseOffset:
    for kind in (pd.offsets.MonthBegin, pd.offsets.MonthEnd, pd.offsets.BMonthBegin, pd.offsets.BMonthEnd):
        if all(map(kind().is_on_offset, calendar)):
            return kind(n)
    return pd.DateOffset(months=n)
