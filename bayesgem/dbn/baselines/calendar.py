"""The functions of time that a baseline can use: cycles, a trend, a drift and steps."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgem.dbn.series.series import Series
from bayesgem.display import short
from bayesgem.errors import InputError
from bayesgem.spectrum import lines
from bayesgem.tables.instants import read_duration

_DAY = 86_400.0
# Each calendar period in seconds, with the most knots of its profile.
_CALENDAR = {_DAY: 48, 7 * _DAY: 168, 365.2425 * _DAY: 24}
_MOST_KNOTS = 168
_FEWEST_CYCLES = 2
_MOST_DRIFT_KNOTS, _ROWS_PER_KNOT = 32, 30
_MOST_STEPS = 12
_EVEN_STEPS = 240  # whole weeks of business days, and whole leap cycles of months, quarters and years
_SETTLING = 8
_STEP_LAGS = 3  # a step shows again when it enters each lag of the variable's own past


class TimeTerm(NamedTuple):
    """One group of columns.

    Attributes
    ----------
    form : "wave", "profile", "trend", "drift" or "step"
    time : float
        The period of a cycle, the span of a trend or a drift, or the time of a step; in steps of the series.
    size : int
        The number of columns.
    """

    form: str
    time: float
    size: int

    @property
    def kind(self) -> str:
        return "period" if self.form in ("wave", "profile") else "drift"

    def columns(self, time: np.ndarray) -> np.ndarray:
        """Shape (size, rows). After the fitted span a drift stays at its latest level, and a trend goes on."""
        knots = np.arange(self.size)[:, None]
        if self.form == "step":
            return 1.0 * (time > self.time + knots - 0.5)
        share = time / self.time
        if self.form == "wave":
            return np.cos(2 * np.pi * share - np.pi / 2 * knots)
        if self.form == "profile":
            distance = np.abs(self.size * share % self.size - knots)
            return np.maximum(1 - np.minimum(distance, self.size - distance), 0)
        return share[None] if self.form == "trend" else np.clip(self.size * share - knots, 0, 1)


class Calendar(NamedTuple):
    """The terms on offer. Time is ``(clock - origin) / step``, where the clock is as `clock_of` gives it."""

    origin: float = 0.0
    step: float = 1.0
    terms: tuple[TimeTerm, ...] = ()

    def columns(self, clock: np.ndarray) -> np.ndarray:
        time = (clock - self.origin) / self.step
        return np.vstack([np.zeros((0, len(time))), *(term.columns(time) for term in self.terms)])


def clock_of(times: pd.Index) -> np.ndarray:
    """Times or positions as numbers. Date-times become seconds on the local clock, which people's habits follow."""
    if isinstance(times, pd.DatetimeIndex):
        return np.asarray((times.tz_localize(None) - pd.Timestamp(0).as_unit(times.unit)) / pd.Timedelta(seconds=1))
    return np.asarray(times, dtype=float)


def has_dates(series: Series) -> bool:
    return series.times is not None and series.times.dtype.kind == "M"


def describe(term: TimeTerm, calendar: Calendar, series: Series) -> str:
    if term.kind == "drift":
        return {"step": "steps"}.get(term.form, f"a {term.form}")
    length = term.time * calendar.step
    return f"a period of {short(pd.Timedelta(seconds=round(length)) if has_dates(series) else float(f'{length:.4g}'))}"


def make_calendar(series: Series, rows: np.ndarray, values: np.ndarray, periods: tuple | None, drift: bool) -> Calendar:
    """Offer the given ``periods``, or with None those that the times and the ``values`` (columns, rows) suggest."""
    clock = clock_of(series.index.get_level_values(-1))
    adjacent = np.diff(clock)[(np.diff(series.position) == 1) & (np.diff(series.recording_index) == 0)]
    origin, step = float(clock[rows].min()), float(np.median(adjacent)) if len(adjacent) else 1.0
    time = (clock[rows] - origin) / step
    span = float(time.max())
    if periods is None:
        knots = {length / step: most for length, most in _CALENDAR.items() if has_dates(series)}
        knots = {period: most for period, most in knots.items() if 2 <= period <= span / _FEWEST_CYCLES}
        for period in 1 / lines(_on_grid(values, time)):
            # Over the whole span, a line within a quarter cycle of another period cannot be told from it.
            is_near = [abs(span / period - span / other) < 0.25 for other in (round(period), *knots)]
            is_harmonic = any(
                abs(other / period - round(other / period)) * span / other < 0.25 for other in knots if other > period
            )
            if not any(is_near[1:]) and not is_harmonic:
                knots[round(period) if is_near[0] else period] = _MOST_KNOTS
    else:
        knots = {_in_steps(period, series, step): _MOST_KNOTS for period in periods}
    terms = [TimeTerm("wave", period, 2) for period in knots]
    terms += [TimeTerm("profile", period, min(round(period), most)) for period, most in knots.items()]
    if drift and span > 0:
        n_knots = int(np.clip(min(span, len(time) // _ROWS_PER_KNOT), 1, _MOST_DRIFT_KNOTS))
        terms += [TimeTerm("trend", span, 1), TimeTerm("drift", span, n_knots)]
        terms += [TimeTerm("step", at, _STEP_LAGS) for at in _change_points(values, time)]
    return Calendar(origin, step, tuple(terms))


def _in_steps(period: Any, series: Series, step: float) -> float:
    """A number is in the unit of numeric times, and otherwise in steps."""
    if isinstance(period, int | float) and isinstance(series.step, pd.offsets.BaseOffset):
        # Months and business days are uneven, so a number of them is as long as it is on average.
        first = pd.Timestamp(series.index.get_level_values(-1)[0]).tz_localize(None).as_unit("s")
        steps = period * (first + _EVEN_STEPS * series.step - first).total_seconds() / _EVEN_STEPS / step
    elif isinstance(period, int | float):
        steps = period if has_dates(series) else period / step
    elif has_dates(series):
        steps = read_duration(period).total_seconds() / step
    else:
        raise InputError(f"baseline={period!r} needs date-times, which the series lacks. Give the period as a number.")
    if (period if isinstance(period, int | float) and has_dates(series) else steps) < 2:
        raise InputError(f"baseline={period!r} is shorter than two steps of the series, so it cannot be seen.")
    return steps


def _on_grid(values: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The sums of the values at each step, or nothing if the recordings leave most steps empty."""
    places = time.round().astype(int)
    if places.max() > 4 * len(places):
        return np.zeros((1, 1))
    return np.array([np.bincount(places, column) for column in values])


def _change_points(values: np.ndarray, time: np.ndarray) -> list[float]:
    """Binary segmentation: split wherever a column's mean differs most, if that passes the Schwarz criterion."""
    order = np.argsort(time, kind="stable")
    time, values = time[order], values[:, order]
    noise = np.square(np.diff(values, axis=1)).mean(axis=1, keepdims=True) / 2 + 1e-12

    jumps = (np.diff(values, axis=1) ** 2 / noise).sum(axis=0) * (np.diff(time) > 0)

    def best_split(first: int, last: int) -> tuple[float, int, int, int]:
        part, before = values[:, first:last], np.arange(1, last - first)
        sums = np.cumsum(part - part.mean(axis=1, keepdims=True), axis=1)[:, :-1]
        gains = (
            (sums**2 / noise).max(axis=0) / (before * (1 - before / (last - first))) * (np.diff(time[first:last]) > 0)
        )
        return (gains.max(), first, first + 1 + int(gains.argmax()), last) if len(gains) else (0.0, first, first, last)

    splits, found = [best_split(0, len(time))], list[float]()
    while len(found) < _MOST_STEPS and max(splits)[0] > 3 * np.log(values.size):
        splits.remove(best := max(splits))
        _, first, at, last = best
        # A persistent variable follows a step slowly, so the step came at the largest jump shortly before.
        earliest = max(at - _SETTLING, 1)
        found.append(float(time[earliest + jumps[earliest - 1 : at + 1].argmax()]))
        splits += [best_split(first, at), best_split(at, last)]
    return sorted(set(found))
