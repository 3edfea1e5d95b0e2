"""Decide which columns of a table are the time, the recording and the variables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.messages import listed, quoted
from bayesgem.tables import Column, Table, name_key, read_names
from bayesgem.tables.cells import joined_names
from bayesgem.tables.numbers import is_number
from bayesgem.tables.roles import TIME_NAMES, TimeColumns, given_names, time_columns
from bayesgem.tables.times import holds_clock_times, holds_dates, mostly

MAX_VARIABLES = 500
_FEW_ROWS = 12  # Fewer show a pattern by chance.
RECORDING_NAMES = ("recording",)
_VARIABLE_NAME = re.compile(
    "(variable|series|metric|indicator|parameter|measure|signal|channel|sensor|tag|name|key)( name)?"
)
_TIME_LIKE = re.compile(
    r"(t|ts|time|times|timestamp|elapsed|step|timestep|tick|frame|epoch|period|sample|row|year|month|week|day|hour"
    r"|minute|second|sec|wave|quarter|zeit|jahr)s?( ?[(\[].*[)\]]| (s|ms|sec|min|h|time|step|stamp|index|number|no))?"
    r"|(?!.*(remain|left|until|to ))(.* )?(time|timestamp|date|datetime)( .*)?"
)
_REMARK_NAME = re.compile("(remark|comment|note|description)s?|bemerkung(en)?|kommentar")
_COUNTER_NAMES = ("id", "no", "no.", "nr", "nr.", "#", "idx", "row id", "rowid")


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The keywords of `read_series` that name columns."""

    time: TimeColumns | Literal[False]
    recording: str | Sequence[str] | Literal[False] | None
    variables: Sequence[str] | None
    long: Sequence[str] | Literal[False] | None


@dataclass(frozen=True)
class RoleColumns:
    """Column numbers by role. In long format, `variables` is the column of values and `names` says whose."""

    time: list[int]
    recording: list[int]
    variables: list[int]
    names: list[int]


def find_layout(table: Table, roles: Roles) -> RoleColumns:
    """Take the columns that the user named, and work out the roles of the others."""
    if roles.variables is None and len(table.columns) > 2 * MAX_VARIABLES:
        check_variables(table, list(dict.fromkeys(table.columns)))
    chosen = [number for name in roles.variables or () if (number := table.find(name)) is not None]
    owners = [table.require("recording", name) for name in given_names(roles.recording)]
    if roles.recording is None and (number := table.find(*RECORDING_NAMES)) is not None and number not in chosen:
        owners = [number]
    may_be_long = roles.long is None and (roles.variables is None or len(chosen) < len(roles.variables))
    pair = [table.require("long", name) for name in given_names(roles.long)]
    if may_be_long and (value := table.find("value")) is not None:
        named = [n for n, name in enumerate(table.columns) if _VARIABLE_NAME.fullmatch(name_key(name))]
        pair = next(([n, value] for n in named if n not in owners), [])
    free = [number for number in range(len(table.columns)) if number not in chosen + owners + pair]

    measured = {number for number in free if _is_measured(table, number)}
    time = _find_time(
        table, [number for number in free if number not in measured], roles.time or None, owners + pair[:1]
    )
    if roles.time is False:
        # A time column that the user turned down is still no variable, unless it was only guessed to be the time.
        time = [number for number in time if len(time) > 1 or _is_plainly_time(table, number)]
    free = [number for number in free if number not in time]
    levels = [number for number in table.index_levels if number in free] if len(table.index_levels) > 1 else []
    is_guess = (
        pair and roles.long is None and roles.variables is None and name_key(table.columns[pair[0]]) != "variable"
    )
    if is_guess and not (time and _repeat(table, time + owners)):
        return find_layout(table, replace(roles, long=False))
    rest = (
        _variable_columns(table, [number for number in free if number not in levels])
        if may_be_long or roles.variables is None
        else []
    )
    if may_be_long and time and not pair:
        inner = [number for number in levels if number > time[0] and _holds_text(table.sample(number))]
        pair = _unnamed_pair(table, rest + inner, time + owners)
    if levels and not set(time) & set(table.index_levels) and (not time or table.is_saved_index(levels[-1])):
        levels.pop()  # It only names or counts the rows, as after concat().
    if roles.recording is None and not owners:
        owners = [number for number in levels if number not in pair]
    if pair:
        if not time:
            table.require("time", None, ["time"], advice="A table in long format needs one: name it with time=.")
        if unused := [table.columns[number] for number in rest if number not in pair]:
            table.notes.append(f"Left out {listed(unused)}, as the table is in long format.")
        return RoleColumns(time, owners, pair[1:], pair[:1])
    variables = rest if roles.variables is None else [table.require("variables", name) for name in roles.variables]
    check_variables(table, roles.variables or [table.columns[number] for number in variables])
    free = [number for number in free if number not in measured]
    if roles.recording is None and not owners:
        _refuse_missed_recording(table, free, time)
    if roles.time is None and not time:
        _refuse_missed_time(table, free)
    return RoleColumns(time, owners, variables, [])


def check_variables(table: Table, names: Sequence[str]) -> None:
    if not names:
        raise InputError(f"{table.name} has no variables. Its columns are {listed(table.columns)}.")
    if len(names) > MAX_VARIABLES:
        raise InputError(
            f"{table.name} has {len(names):,} variables, above the limit of {MAX_VARIABLES}. Rows must be "
            "times and columns variables: transpose the data if they are not, or choose some with variables=."
        )
    if len(set(names)) < len(names):
        raise InputError(f"variables= names {listed({name for name in names if names.count(name) > 1})} twice.")


def _is_measured(table: Table, number: int) -> bool:
    """Set aside numbers that go up and down. Most columns are such, and it spares them the slower questions."""
    if (
        _TIME_LIKE.fullmatch(name_key(table.columns[number]))
        or number in table.index_levels
        or (cells := table.head[number]).dtype.kind not in "fiO"
    ):
        return False
    try:
        values = np.array(cells.array[:30], dtype=float)
    except TypeError, ValueError:
        return False
    values = values[np.isfinite(values)]
    turns = min((values[1:] > values[:-1]).sum(), (values[1:] < values[:-1]).sum())
    is_plain = (values % 1).any() or (re.fullmatch(r"x?\d+", table.columns[number]) and (values < 1500).all())
    return bool(is_plain and turns > len(values) / 5)


def _find_time(table: Table, free: Sequence[int], time: TimeColumns, owners: Sequence[int]) -> list[int]:
    """Find the time by its name or its dates, as an index level, or as a counter such as "t" or the years."""
    if candidates := time_columns(table, time, free):
        return max(candidates, key=lambda numbers: table.sample(numbers[0]).text.nunique())
    is_named = {n: _TIME_LIKE.fullmatch(name_key(table.columns[n])) is not None for n in free}
    if len(table.index_levels) > 1:
        counted = [n for n in table.index_levels if n in free and not _holds_text(table.sample(n))]
        named = [n for n in counted if is_named[n] or _counts(table.sample(n)).between(1900, 2100).all()]
        inner = [n for n in table.index_levels if not table.is_named_like_id(n)] or table.index_levels
        if found := [n for n in named if is_named[n] or n in inner] or [n for n in counted if n == inner[-1]]:
            return found[-1:]
        free = [number for number in free if number not in table.index_levels]
    for number in sorted(free, key=lambda number: not is_named[number]):
        values = _counts(table.sample(number)).dropna()
        is_whole = not (values % 1).any()
        if table.is_saved_index(number) and is_whole and values.is_monotonic_increasing:
            continue
        is_index = number in table.index_levels and not (table.is_saved_index(number) and is_whole)
        is_calendar = is_whole and (values.between(1500, 2200).all() or values.min() > 6e8)
        if (is_named[number] or is_index or is_calendar) and _is_counter(table, number, owners, is_named[number]):
            return [number]
    return [number for number in free if holds_clock_times(table.sample(number))][:1]


def _is_plainly_time(table: Table, number: int) -> bool:
    sample = table.sample(number)
    is_named = name_key(sample.name) in map(name_key, TIME_NAMES)
    return is_named or number in table.index_levels or holds_dates(sample) or holds_clock_times(sample)


def _counts(column: Column) -> pd.Series:
    """Return a column's numbers roughly, to judge its role: nothing is refused yet."""
    cells = column.values if column.values.dtype.kind in "iuf" else column.text.str.replace(",", ".")
    values = pd.to_numeric(cells, errors="coerce").astype(float)
    return values.where(np.isfinite(values))


def _holds_text(column: Column) -> bool:
    return column.values.dtype.kind == "O" and mostly(column, r".*\pL.*") and not is_number(column.text).any()


def _is_counter(table: Table, number: int, owners: Sequence[int], is_named: bool) -> bool:
    """Tell a count of time from a measurement with the same name or range, such as a temperature "T"."""
    sample = _counts(table.sample(number)).dropna()
    drifts = owners and sample.nunique() > 1 and min((sample.diff() > 0).mean(), (sample.diff() < 0).mean()) < 0.3
    if len(sample) < 3 or not (is_named or drifts or sample.is_unique):
        return False
    column, *owner = table.read([number, *owners])
    values = _counts(column)
    groups = joined_names(list(map(read_names, owner)), "/")[0] if owner else np.zeros(len(values))
    groups = pd.Series(groups, values.index)
    moves, steps = (ordered.groupby(groups).diff().dropna() for ordered in (values, values.sort_values()))
    if not steps.any():
        return False
    is_even = steps.min() > 0 and np.isclose(steps, steps.min()).mean() > 0.9
    rises, falls, is_long = (moves >= 0).mean() > 0.95, (moves <= 0).mean() > 0.95, len(steps) > 10
    return (
        bool(is_long or rises or falls)
        if is_even
        else is_named and (rises or (falls and is_long and column.name != "T"))
    )


def _unnamed_pair(table: Table, numbers: Sequence[int], keys: Sequence[int]) -> list[int]:
    """Find long format by its shape: times that repeat, beside one column of names and one of numbers."""
    numbers = [number for number in numbers if name_key(table.columns[number]) not in ("unit", "units")]
    words = [number for number in numbers if _holds_text(table.sample(number))]
    is_pair = len(numbers) == 2 and len(words) == 1 and not table.is_named_like_id(words[0])
    return sorted(numbers, key=lambda number: number not in words) if is_pair and _repeat(table, keys) else []


def _repeat(table: Table, keys: Sequence[int]) -> bool:
    return bool(pd.concat([column.values for column in table.read(keys)], axis=1).duplicated().mean() > 0.25)


def _variable_columns(table: Table, numbers: Sequence[int]) -> list[int]:
    """Leave out remarks, saved indices and exact copies of a column."""
    kept = []
    for number in numbers:
        name = table.columns[number]
        if _REMARK_NAME.fullmatch(name_key(name)) and _counts(table.sample(number)).isna().mean() > 0.5:
            table.notes.append(f"Left out {quoted(name)}, as remarks. A column named in variables= is read.")
            continue
        if not table.is_saved_index(number) and name_key(name) not in _COUNTER_NAMES:
            kept += [number] if table.columns.count(name) == 1 or table.find(name) == number else []
            continue
        values = _counts(table.sample(number)).dropna()
        # A saved index counts up, perhaps in several runs, or has been shuffled with its rows.
        is_counter = not (values % 1).any() and ((values.diff() == 1).mean() > 0.5 or values.is_unique)
        if table.is_saved_index(number) and number in table.index_levels:
            continue
        if is_counter:
            table.notes.append(f"Column {number + 1} ({quoted(name)}) is a row index or has no name, and was left out.")
        else:
            kept.append(number)
    return kept


def _refuse_missed_recording(table: Table, numbers: Sequence[int], time: Sequence[int]) -> None:
    """Refuse to join recordings end to end, which would make a variable of their id and edges of their offsets."""
    firsts = {
        number: pd.factorize(table.sample(number).text)[0]
        for number in numbers
        if not time and len(table.head) >= _FEW_ROWS
    }
    suspects = [
        n for n, first in firsts.items() if (np.diff(first) >= 0).all() and 2 * first.max(initial=0) < len(first)
    ]
    suspects = sorted({*suspects, *filter(table.is_named_like_id, numbers)})
    columns = table.read([min(n + i, len(table.columns) - 1) for n in suspects for i in (0, 1)]) if suspects else []
    for number, column, after in zip(suspects, columns[::2], columns[1::2], strict=True):
        is_id = table.is_named_like_id(number)
        index, names = read_names(column)
        if not 1 < len(names) <= len(index) / 2:
            continue
        changes, moves = np.diff(index) != 0, np.diff(_counts(after))
        in_blocks = np.count_nonzero(np.diff(index[index >= 0])) + 1 == len(names)
        takes_turns = np.array_equal(index[len(names) :], index[: -len(names)])
        # Without a telling name, it takes a counter beside it that starts anew, or several names in blocks.
        restarts = any((sign * moves[~changes] > 0).all() and (sign * moves[changes] <= 0).all() for sign in (1, -1))
        is_telling = is_id or restarts or (len(names) > 3 and _holds_text(column) and (index >= 0).all())
        if (in_blocks or takes_turns) and is_telling:
            name, also = quoted(column.name), f" and time={quoted(after.name)}" if restarts and not time else ""
            raise InputError(
                f"{table.name} has no recording column, but {name} seems to tell {len(names):,} recordings apart. "
                f"Give recording={name}{also}, or recording=False if all rows are one recording."
            )


def _refuse_missed_time(table: Table, numbers: Sequence[int]) -> None:
    """Refuse to trust the order of the rows beside what may be their time: newest first would reverse every edge."""
    for number in numbers:
        column = table.sample(number)
        values = _counts(column).dropna()
        if is_text := values.empty:
            values = _counts(Column(table, "", column.text.str.replace(r"\D", "", regex=True))).dropna()
        if len(values) < max(_FEW_ROWS, 0.8 * len(column.values)) or (table.is_saved_index(number) and not is_text):
            continue
        steps = np.diff(values)
        is_even = np.isclose(steps, np.median(steps), rtol=0.25 if values.min() > 6e8 else 0.02).mean() > 0.6
        falls = is_even and np.mean(steps < 0) > 0.7
        is_dated = is_text and mostly(column, r".*\b(?:19|20)\d\d\b.*") and mostly(column, r"(?:\PL*\pL+){0,2}\PL*")
        if falls or (is_dated and column.text.is_unique):
            name, sign = quoted(column.name), "counts down" if falls else "seems to hold dates"
            raise InputError(
                f"{table.name} has no time column, but {name} {sign}, from {quoted(column.text.iloc[0])}. If it is the "
                f"time, give time={name}{' and time_format=' * is_text}; if the oldest row is first, give time=False."
            )
