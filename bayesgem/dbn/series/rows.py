"""Read the rows of one table of series, in wide or in long format."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesgem.arguments import known_name
from bayesgem.dbn.series.layout import Roles, check_variables, find_layout
from bayesgem.errors import InputError
from bayesgem.messages import counted, listed, quoted
from bayesgem.tables import Column, Table, TimeOptions, Times, read_names
from bayesgem.tables.cells import joined_names
from bayesgem.tables.roles import read_time_columns, refuse_no_rows, valid_rows
from bayesgem.tables.table import check_size
from bayesgem.tables.values import Values, read_values


@dataclass(frozen=True, eq=False)
class Rows:
    """The valid rows of one table, in its order."""

    table: Table
    values: dict[str, Values]
    recordings: list[str] | None
    recording_index: np.ndarray
    times: Times | None
    advances: np.ndarray = field(default_factory=lambda: np.zeros(0))  # Without times, the steps from the row before.


def read_rows(table: Table, roles: Roles, options: TimeOptions, drop_invalid: bool) -> Rows:
    """Read the columns of each role."""
    layout = find_layout(table, roles)
    names = [table.columns[n] for n in layout.variables] if roles.variables is None or layout.names else roles.variables
    if "" in names:
        number = layout.variables[list(names).index("")] + 1
        raise InputError(f"Column {number} of {table.name} has numbers but no name. Name it, or give variables=.")
    has_times = bool(layout.time) and (roles.time is not False or bool(layout.names))
    numbers = layout.variables + layout.names + layout.recording + layout.time
    loaded = table.read(numbers, keep_empty_rows=not has_times and not layout.recording)
    columns, first = dict(zip(numbers, loaded, strict=True)), loaded[0]
    refuse_no_rows(first)
    if len(table.columns) == 1 and not table.is_typed:
        first.refuse(first.text.str.contains(" "), "spaces inside", "If they separate the columns, give delimiter=' '.")

    index, recordings, keys = np.zeros(len(first.values), dtype=np.int32), None, {}
    if layout.recording:
        index, recordings = joined_names([read_names(columns[number]) for number in layout.recording], "/")
        keys["recording"] = columns[layout.recording[0]], index
    for number in layout.names:
        if roles.variables is None:  # A glance spares the sorting of millions of ids.
            check_variables(table, table.sample(number).text.str.strip().unique().tolist())
        keys["variable"] = columns[number], read_names(columns[number])[0]
    timing = read_time_columns([columns[number] for number in layout.time], options) if has_times else None
    keep = valid_rows(timing, keys, drop_invalid) if timing or keys else np.ones(len(index), dtype=bool)
    columns, index = {n: c if keep.all() else c.where(keep) for n, c in columns.items()}, index[keep]
    cells, times = [columns[number] for number in layout.variables], timing[1].where(keep) if timing else None
    if times is not None:
        table.notes.append(f"Read the time from {listed(table.columns[n] for n in layout.time)}.")
        if layout.names:
            values, rows = _widened(columns[layout.names[0]], cells[0], roles.variables, index, times.values)
            return Rows(table, values, recordings, index[rows], times.where(rows))
        return Rows(table, dict(zip(names, read_values(cells), strict=True)), recordings, index, times)

    table.notes.append("There is no time column: the rows are taken as equally spaced, in their order.")
    if layout.time:
        _refuse_newest_first([columns[number] for number in layout.time], index, options)
    read = read_values(cells)
    keep = keep[keep] if keys else _time_steps(cells, np.column_stack([column.numbers for column in read]))
    advances = _index_steps(first) if table.is_typed and not keys else np.ones(len(index), dtype=np.int64)
    values = {name: replace(column, numbers=column.numbers[keep]) for name, column in zip(names, read, strict=True)}
    return Rows(table, values, recordings, index[keep], None, advances[keep])


def _widened(
    whose: Column, cells: Column, variables: Sequence[str] | None, recording_index: np.ndarray, times: np.ndarray
) -> tuple[dict[str, Values], np.ndarray]:
    """Return a column per variable of a table in long format, and for each of their rows its first row there."""
    table, (index, names) = whose.table, read_names(whose)
    wanted = [known_name(name, names, "variable") for name in variables or ()] or [names[i] for i in pd.unique(index)]
    check_variables(table, wanted)
    row = pd.Series(index).groupby([recording_index, times]).ngroup().to_numpy()
    whose.refuse(
        pd.Series(row * len(names) + index).duplicated() & np.isin(names, wanted)[index],
        "a variable that already has a value at that time",
        "If the rows are from several recordings, name their column with recording=.",
    )
    first, places = np.unique(row, return_index=True)[1], pd.Series(index).groupby(index).indices
    check_size(f"{table.name}, with a column per variable,", n_bytes=8 * len(first) * len(wanted))
    parts = [Column(table, name, cells.values.iloc[places[names.index(name)]]) for name in wanted]
    wide = {}
    for name, part in zip(wanted, read_values(parts), strict=True):
        wide[name] = replace(part, numbers=np.full(len(first), np.nan))
        wide[name].numbers[row[places[names.index(name)]]] = part.numbers
    table.notes.append(f"Read in long format: variables from {quoted(whose.name)}, values from {quoted(cells.name)}.")
    return wide, first


def _refuse_newest_first(columns: Sequence[Column], recording_index: np.ndarray, options: TimeOptions) -> None:
    """time=False is the way out for uneven steps, but it must not turn time round."""
    try:
        column, times, _ = read_time_columns(columns, options)
    except InputError:
        return
    is_inside = np.diff(recording_index) == 0
    falls, rises = (times.values[1:] < times.values[:-1])[is_inside], (times.values[1:] > times.values[:-1])[is_inside]
    if falls.sum() > 2 + 10 * rises.sum():
        raise InputError(
            f"{column.table.name} has its newest row first, going by {quoted(column.name)}, so the order of its rows "
            "would reverse every edge. Sort it, or leave out time=False."
        )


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
