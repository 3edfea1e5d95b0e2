"""Values that stand for "not recorded" but read as data: codes such as -9999, and dates such as 1970-01-01."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgem.tables.cells import matches
from bayesgem.tables.table import Column

_RUNS = [int(digit * n) for digit in "6789" for n in range(3, 10)] + [10**n - k for n in range(3, 7) for k in (2, 3)]
_NINES = [10**n - tail for n in range(2, 7) for tail in (1, 0.1, 0.01, 0.001)]
_CODES = [sign * code for sign in (1, -1) for code in (*_RUNS, *_NINES, 999.25, 32767, 32768, 65535, 2**31, 2**32)]
# Where the clocks of programs and devices start or end. A day either way allows for time zones.
_EPOCHS = "0001 1601 1753 1800 1899-12-31 1900 1901 1904 1960 1970 2100 3000 9999 10000"
_DAY = 86_400
_DECADE = 3650 * _DAY
# Numbers that may be dates: years, a spreadsheet's days and epoch counts. Their range, 1970, and seconds per unit.
_CALENDARS: list[tuple[float, ...]] = [(1950, 2050, 1970, 365.2425 * _DAY), (30_000, 60_000, 25_569, _DAY)]
_CALENDARS += [(6e8 * n, 4e9 * n, 0, 1 / n) for n in (1, 1e3, 1e6, 1e9)]


def is_declared(column: Column, numbers: np.ndarray | None = None) -> np.ndarray:
    """Mark the cells that missing= names, by their text or by their number."""
    declared = column.table.options.missing or ()
    found = column.text.str.strip().isin(declared).to_numpy(bool) if declared else np.zeros(len(column.values), bool)
    return found if numbers is None or not declared else found | _is_among(numbers, _numbers(declared))


def refuse_codes(column: Column, numbers: np.ndarray) -> None:
    """Refuse the values that look like codes and stand apart from the others."""
    if column.table.options.missing == ():
        return
    filled = numbers[~np.isnan(numbers)]
    large = filled[np.abs(filled) >= 99]
    suspects = set(large[_is_among(large, _CODES)])
    suspects |= {end for end in (large.min(initial=0), large.max(initial=0)) if abs(end) > 1e15}
    if (low := filled.min(initial=0)) < -9 and low % 1 == 0 and np.count_nonzero(filled == low) > 1:
        suspects.add(low)
    if suspects:
        values, counts = np.unique(filled[~np.isin(filled, list(suspects))], return_counts=True)
        codes = [code for code in suspects if _stands_apart(code, int((filled == code).sum()), values, counts)]
        _refuse(column, np.isin(numbers, codes), "what looks like a code for a missing value", np.array(codes))


def _stands_apart(code: float, count: int, others: np.ndarray, other_counts: np.ndarray) -> bool:
    distance = _distance(code, others)
    if not _is_among(np.array([code]), _CODES)[0]:
        return len(others) >= 10 and bool(distance / (1e9 if abs(code) > 1e15 else 0.5) > others[-1] - others[0])
    if abs(code) < 100:  # A lone 99 may well be the tail of a count.
        return len(others) > 1 and bool(distance > abs(code) * (0.5 if count > 1 else 0.75))
    place = np.searchsorted(others, code)
    is_spike = count > 2 * other_counts[max(place - 5, 0) : place + 5].max(initial=1)
    return bool(distance > abs(code) / 2 or (code <= -999 and is_spike))


def placeholder_times(column: Column, times: np.ndarray, clock: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Mark the times that missing= names, and refuse others that lie far from the rest."""
    declared = column.table.options.missing or ()
    is_named, is_far = is_declared(column), np.zeros(len(times), dtype=bool)
    if column.table.options.missing == () or not is_valid.any():
        return is_named
    if times.dtype.kind == "M":
        is_far[is_valid] = far_dates(times[is_valid].astype("M8[s]").astype(float))
        days = [text[:10] for text in declared if re.fullmatch(r"\d{4}-\d\d-\d\d([ T]00:00.*)?", text)]
        if days:
            unique, index = np.unique(clock.astype("M8[D]"), return_inverse=True)
            is_named = is_named | np.isin(unique.astype(str), days)[index]
        # Epoch numbers share missing= with the other columns, where 0 or 999 may be a code and here a plain time.
        is_named = is_named & (is_far | ~matches(column.text, r"-?[\d.]{1,7}")) if declared else is_named
        shown = clock[is_far & ~is_named].astype("M8[D]").astype(str)
    else:
        numbers = np.where(is_valid, times, np.nan)
        codes = [code for code in _CODES if not -99 < code < 9999] + [code for code in _numbers(declared) if code]
        is_code = _is_among(numbers, codes)
        if is_code.any() and (is_valid & ~is_code).any():
            is_far = is_code & (_distance(numbers, numbers[is_valid & ~is_code]) > np.abs(numbers) / 2)
        low, high = np.quantile(numbers[is_valid][:: len(numbers) // 1000 + 1], [0.2, 0.8])
        for least, most, origin, seconds in _CALENDARS:
            if least < low <= high < most:
                is_far[is_valid] |= far_dates((numbers[is_valid] - origin) * seconds)
        is_named = is_declared(column, numbers) & (is_far | ~is_valid)
        shown = numbers[is_far & ~is_named]
    _refuse(column, is_far & ~is_named, "a time far from all the others", shown)
    return is_named


def far_dates(seconds: np.ndarray, beside: np.ndarray | None = None) -> np.ndarray:
    """Mark the seconds from 1970 that are a decade from the rest: any number on an epoch, or a few anywhere."""
    if np.ptp(seconds if beside is None else np.r_[seconds, beside]) <= _DECADE:
        return np.zeros(len(seconds), dtype=bool)
    epochs = np.array(_EPOCHS.split(), "M8[D]").astype(int)
    on_epoch = np.isin(seconds // _DAY, np.r_[epochs - 1, epochs])
    rest = np.sort(seconds[~on_epoch] if beside is None else beside)
    if not len(rest):
        return np.zeros(len(seconds), dtype=bool)
    is_far = on_epoch & (_distance(seconds, rest) > max(_DECADE, 5 * np.ptp(rest) / len(rest)))
    if beside is None and len(rest) > 3:
        few = len(rest) // 10 + 1
        # Evenly scattered times leave a gap of this many times their span once in a million logs.
        ratio = max(1, 1e6 ** (1 / (len(rest) - 2 * few)) - 1)
        gaps = np.flatnonzero(np.diff(rest) > max(_DECADE, ratio * (rest[-few - 1] - rest[few])))
        first, last = gaps[gaps < few].max(initial=-1) + 1, gaps[gaps >= few].min(initial=len(rest) - 1)
        is_far |= ~on_epoch & ((seconds < rest[first]) | (seconds > rest[last]))
    return is_far


def _refuse(column: Column, mask: np.ndarray, problem: str, values: np.ndarray) -> None:
    if mask.any():
        found = [repr(str(v)) if isinstance(v, str) else f"{v:.15g}" for v in np.unique(values)[:5]]
        known = [text if _numbers([text]) else repr(text) for text in column.table.options.missing or ()]
        advice = f"If these stand for missing values, give missing=[{', '.join(known + found)}]; if they are real"
        column.refuse(mask, problem, f"{advice}, give missing=[].")


def _numbers(texts: Sequence[str]) -> list[float]:
    return pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").dropna().tolist()


def _is_among(numbers: np.ndarray, codes: Sequence[float]) -> np.ndarray:
    """Allow for a code such as -999.9 that was stored in single precision."""
    with np.errstate(over="ignore"):
        return pd.Index(numbers).isin(np.r_[codes, np.array(codes, np.float32)])


def _distance(numbers: np.ndarray | float, others: np.ndarray) -> np.ndarray:
    """Return how far each number lies outside the range of the others."""
    with np.errstate(over="ignore"):
        return np.maximum(others.min(initial=np.inf) - numbers, numbers - others.max(initial=-np.inf))
