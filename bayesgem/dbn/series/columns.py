"""Decide which columns of a table are the time, the recording and the variables, and read one table's rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayesgem.errors import InputError
from bayesgem.messages import counted, listed, quoted
from bayesgem.tables import Column, Table, TimeOptions, Times, name_key, read_names, read_numbers, read_times
from bayesgem.tables.roles import BAD_TIME, TimeColumns, refuse_no_rows, time_columns, valid_rows
from bayesgem.tables.times import holds_clock_times, holds_dates
from bayesgem.tables.values import Values, read_values

MAX_VARIABLES = 500
TIME_NAMES = ("time", "time:timestamp", "timestamp", "datetime", "date")
RECORDING_NAMES = ("recording",)
_TIME_LIKE = re.compile(
    r"(t|ts|time|times|timestamp|elapsed|step|timestep|tick|frame|epoch|period|sample|row|year|month|week|day|hour"
    r"|minute|second|sec)s?( ?[(\[].*[)\]]| (s|ms|sec|min|h|time|step|stamp|index|number|no))?"
    r"|(.* )?(time|timestamp|date|datetime)( .*)?"
)
_COUNTER_NAMES = ("id", "no", "no.", "nr", "nr.", "#", "idx", "row id", "rowid")


@dataclass(frozen=True, eq=False)
class Rows:
    """The valid rows of one table, in its order."""

    table: Table
    values: dict[str, Values]
    recordings: list[str] | None
    recording_index: np.ndarray
    times: Times | None
    advances: np.ndarray  # Without times, the steps from the row before.


def read_rows(
    table: Table,
    time: TimeColumns | Literal[False],
    recording: str | Literal[False] | None,
    variables: Sequence[str] | None,
    options: TimeOptions,
    drop_invalid: bool,
) -> Rows:
    """Read the columns that the user named, and work out the roles of the others."""
    if variables is None and len(table.columns) > 2 * MAX_VARIABLES:
        _check_variables(table, list(dict.fromkeys(table.columns)))
    chosen = None if variables is None else [table.require("variables", name) for name in variables]
    free = [number for number in range(len(table.columns)) if number not in (chosen or ())]
    recording_number = table.require("recording", recording) if recording else table.find(*RECORDING_NAMES)
    if recording is False or (recording is None and recording_number not in free):
        recording_number = None
    owners = [] if recording_number is None else [recording_number]
    found = _find_time(table, [n for n in free if n not in owners], None if time is False else time, owners)
    if time is False:
        # A time column that the user turned down is still no variable, unless it was only guessed to be the time.
        free = [n for n in free if n not in found or not _is_plainly_time(table, n)]
    time_numbers = [] if time is False else found
    if chosen is None:
        chosen = _variable_columns(table, [n for n in free if n not in owners + time_numbers])
    names = [table.columns[n] for n in chosen] if variables is None else list(variables)
    _check_variables(table, names)

    columns = table.read(chosen + owners + time_numbers, keep_empty_rows=not time_numbers and not owners)
    refuse_no_rows(columns[0])
    cells, columns = columns[: len(chosen)], columns[len(chosen) :]
    if recording is None and not owners:
        _refuse_missed_recording(table, free)
    read = _read_values(cells)
    values = np.column_stack([column.numbers for column in read])
    index, recordings = read_names(columns[0]) if owners else (np.zeros(len(values), dtype=np.int32), None)
    faults = [(columns[0], index < 0, "no recording")] if owners else []
    times = None
    if time_numbers:
        times = read_times(columns[len(owners)], options, *columns[len(owners) + 1 :])
        faults.append((columns[len(owners)], times.is_invalid, BAD_TIME))
        table.notes.append(f"Read the time from {listed(table.columns[n] for n in time_numbers)}.")
    else:
        table.notes.append("There is no time column: the rows are taken as equally spaced, in their order.")
    keep = valid_rows(faults, drop_invalid) if faults else _time_steps(cells, values)
    if times is not None:
        times = Times(times.values[keep], times.is_invalid[keep], times.timezone, times.clock[keep])
    advances = _index_steps(cells[0]) if table.is_typed and not faults else np.ones(len(values), dtype=np.int64)
    kept = {name: Values(column.numbers[keep], column.levels) for name, column in zip(names, read, strict=True)}
    return Rows(table, kept, recordings, index[keep], times, advances[keep])


def _find_time(table: Table, free: Sequence[int], time: TimeColumns, owners: Sequence[int]) -> list[int]:
    """Find the time by name, by its dates, or by a name such as "t" on a column that only rises."""
    if time is not None:
        return time_columns(table, time, ())
    named = [number for number in map(table.find, TIME_NAMES) if number is not None and number in free]
    dated = [number for number in free if holds_dates(table.sample(number))]
    clocks = [number for number in free if holds_clock_times(table.sample(number))]
    if len(dated) == 1 and len(clocks) == 1 and (not named or named[0] in dated + clocks):
        return dated + clocks
    if named or len(dated) == 1:
        return (named or dated)[:1]
    return [n for n in free if _TIME_LIKE.fullmatch(name_key(table.columns[n])) and _rises(table, n, owners)][:1]


def _is_plainly_time(table: Table, number: int) -> bool:
    sample = table.sample(number)
    return name_key(sample.name) in map(name_key, TIME_NAMES) or holds_dates(sample) or holds_clock_times(sample)


def _rises(table: Table, number: int, owners: Sequence[int]) -> bool:
    """Tell a counter from a measurement with the same name, such as a temperature "T"."""
    column, *owner = table.read([number, *owners])
    ((values, _),) = read_numbers([column])
    groups = read_names(owner[0])[0] if owner else np.zeros(len(values))
    order = np.lexsort((values, groups))
    steps = np.diff(values[order])[np.diff(groups[order]) == 0]
    is_grid = len(steps) > 10 and steps.min() > 0 and np.mean(np.isclose(steps, steps.min())) > 0.9
    return len(values) > 2 and bool(is_grid or np.mean(np.diff(values) >= 0) > 0.95) and np.ptp(values) > 0


def _variable_columns(table: Table, numbers: Sequence[int]) -> list[int]:
    """Leave out saved indices and exact copies of a column."""
    kept = []
    for number in numbers:
        name = table.columns[number]
        if not table.is_saved_index(number) and name_key(name) not in _COUNTER_NAMES:
            kept += [number] if table.columns.count(name) == 1 or table.find(name) == number else []
            continue
        column = table.sample(number)
        ((values, is_text),) = read_numbers([column])
        values = values[np.isfinite(values)]
        # A saved index counts up, perhaps in several runs, or has been shuffled with its rows.
        counts_up = 2 * np.count_nonzero(np.diff(values) == 1) > len(values)
        is_counter = not (values % 1).any() and (counts_up or len(np.unique(values)) == len(values))
        if is_counter or (table.is_saved_index(number) and (is_text.any() or not len(values))):
            table.notes.append(f"Column {number + 1} ({quoted(name)}) is a row index or has no name, and was left out.")
        elif name.strip():
            kept.append(number)
        else:
            raise InputError(
                f"Column {number + 1} of {table.name} has numbers but no name. Name it, or give variables=."
            )
    return kept


def _check_variables(table: Table, names: Sequence[str]) -> None:
    if not names:
        raise InputError(f"{table.name} has no variables. Its columns are {listed(table.columns)}.")
    if len(set(names)) < len(names):
        raise InputError(f"variables= names {listed({name for name in names if names.count(name) > 1})} twice.")
    if len(names) > MAX_VARIABLES:
        raise InputError(
            f"{table.name} has {len(names):,} columns of variables, above the limit of {MAX_VARIABLES}. Rows must be "
            "times and columns variables: transpose the data if they are not, or choose some with variables=."
        )


def _refuse_missed_recording(table: Table, numbers: Sequence[int]) -> None:
    """Refuse to join recordings end to end, which would make a variable of their id and edges of their offsets."""
    for number in filter(table.is_named_like_id, numbers):
        index, names = read_names(table.read([number])[0])
        in_blocks = np.count_nonzero(np.diff(index[index >= 0])) + 1 == len(names)
        if 1 < len(names) <= len(index) / 2 and (
            in_blocks or np.array_equal(index[len(names) :], index[: -len(names)])
        ):
            name = quoted(table.columns[number])
            raise InputError(
                f"{table.name} has no recording column, but {name} seems to tell {len(names):,} recordings apart. "
                f"Give recording={name}, or recording=False if all rows are one recording."
            )


def _read_values(columns: Sequence[Column]) -> list[Values]:
    if len((first := columns[0]).table.columns) == 1 and not first.table.is_typed:
        first.refuse(first.text.str.contains(" "), "spaces inside", "If they separate the columns, give delimiter=' '.")
    return read_values(columns)


def _index_steps(column: Column) -> np.ndarray:
    """Find the gaps that dropna(), a filter or concat() leaves in a frame whose index otherwise counts its rows."""
    steps = np.diff(np.asarray(column.table.locate(column.values.index), dtype=np.int64))
    if (steps == 1).all() or np.mean(steps == 1) < 0.5:
        return np.ones(len(steps) + 1, dtype=np.int64)
    column.table.notes.append(
        "Where the frame's index jumps, the series has a gap; reset_index(drop=True) closes them."
    )
    return np.r_[1, np.where(steps > 0, steps, 2)]


def _time_steps(columns: Sequence[Column], values: np.ndarray) -> np.ndarray:
    """Mark the rows that are time steps. Without times, a row of empty cells may be a missing step or mere spacing."""
    table = columns[0].table
    if table.is_typed or not np.isnan(values).all(axis=1).any():
        return np.ones(len(values), dtype=bool)
    is_blank = np.all([(column.text == "").to_numpy(dtype=bool) for column in columns], axis=0)
    is_filled = np.isin(columns[0].values.index, table.read(range(len(table.columns)))[0].values.index)
    is_inner = np.maximum.accumulate(is_filled) & np.maximum.accumulate(is_filled[::-1])[::-1]
    is_open = is_blank & ~is_filled & is_inner
    if not is_open.any():
        return is_inner
    # A file that has missing values elsewhere is likely to miss whole steps too.
    is_missing_step = bool(np.isnan(values[is_filled]).any())
    note = (
        f"{table.name} has {counted(int(is_open.sum()), 'row')} of empty cells ({columns[0].rows(is_open)}), "
        + ("taken as missing time steps. " if is_missing_step else "which were skipped. ")
        + "A time column, or NaN in the cells of a missing step, leaves no doubt."
    )
    table.notes.append(note)
    return is_inner if is_missing_step else is_filled
