"""Read series from tables and arrays."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesgem.dbn.series.grid import place_on_grid, positions
from bayesgem.dbn.series.layout import RECORDING_NAMES, Roles
from bayesgem.dbn.series.rows import Rows, read_rows
from bayesgem.dbn.series.series import Series
from bayesgem.errors import InputError
from bayesgem.messages import counted, listed, quoted
from bayesgem.tables import FileOptions, Source, Table, TimeOptions, is_source, open_table
from bayesgem.tables.instants import check_same_kind
from bayesgem.tables.numbers import MAX_LEVELS
from bayesgem.tables.roles import TIME_NAMES, TimeColumns, given_names
from bayesgem.tables.table import check_size
from bayesgem.tables.values import Values

# Wider than this, and with far fewer rows than columns, a table is almost surely the wrong way round.
_MAX_WIDTH_OF_SHORT_TABLE = 30


def read_series(
    source: Source | np.ndarray | Sequence[Any] | Mapping[str, Any] | Series,
    *,
    time: TimeColumns | Literal[False] = None,
    recording: str | Sequence[str] | Literal[False] | None = None,
    variables: Sequence[str] | None = None,
    long: Sequence[str] | Literal[False] | None = None,
    missing: object = None,
    unit: str | None = None,
    dayfirst: bool | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    drop_invalid: bool = False,
    **file_options: Any,
) -> Series:
    """Read regularly sampled series, with one row per time and one column per variable.

    Parameters
    ----------
    source
        A path (CSV, TSV, compressed CSV, Parquet, xlsx), a pandas or Polars data frame, or a 2-D array, whose
        variables are named x0, x1, ... A list or dictionary of these holds one recording each.
    time
        The time column, or several, such as the date and the hour. A column named time, timestamp, datetime or date is
        found unasked, and so are dates under any name. With ``time=False``, or without such a column, the rows are
        taken as equally spaced.
    recording
        The column or columns that tell recordings apart. One named recording is found unasked, and so are the outer
        levels of a MultiIndex. ``recording=False`` says that there is none.
    variables
        The columns to use; by default all others. For an array, it can also give the columns their names.
        Text with up to 30 values is a category, yes/no and true/false are 1 and 0, and free text is left out.
    long
        For a table with one row per time and variable, the columns of the names and of the values. Columns named like
        ``["variable", "value"]`` are found unasked; ``long=False`` says that the table is wide.
    missing
        Values that stand for a missing one, such as ``[-9999, "ERR"]``. Other values that look like such codes are
        refused, unless this is ``[]``.
    unit, dayfirst, time_format, timezone, drop_invalid, **file_options
        As for `read_events`.

    Returns
    -------
    Series
        Its ``summary()`` shows what was read and what was assumed.

    Raises
    ------
    InputError
        For text or infinity among numbers, repeated times, no regular step, or more than 500 variables.

    Examples
    --------
    >>> series = read_series(pd.DataFrame({"flow": [1.5, 0, 0, 2], "valve": ["open", "shut", "shut", "open"]}))
    >>> series
    <Series: 4 rows, 2 variables, 1 recording>
    >>> series.categories
    {'valve': ('open', 'shut')}
    """
    names = None if variables is None else [str(v) for v in ([variables] if isinstance(variables, str) else variables)]
    layout = FileOptions.from_keywords(file_options | {"missing": missing}, read_series)
    if isinstance(source, Series):
        if missing is not None:
            raise InputError("This series is read already. Give missing= with its source.")
        return source if names is None else _with_variables(source, names)
    options = TimeOptions(unit=unit, dayfirst=dayfirst, time_format=time_format, timezone=timezone)
    if long and len(given_names(long)) != 2:
        raise InputError(f"long= takes two columns, those of the variables' names and of their values; not {long!r}.")
    roles = Roles(time=time, recording=recording, variables=names, long=long)
    expected = [*given_names(time, recording, names, long), *TIME_NAMES, *RECORDING_NAMES]
    sources = _by_recording(source)
    parts = {}
    for name, item in sources.items():
        table = _open(item, expected, names, layout)
        if len(sources) > 1 and not isinstance(item, str | os.PathLike):
            table = replace(table, name=f"Recording {name}")
        parts[name] = read_rows(table, roles, options, drop_invalid)
    series = _without_free_text(_joined(parts), is_chosen=names is not None)
    n_rows, width = series.values.shape
    if names is None and width > max(_MAX_WIDTH_OF_SHORT_TABLE, 2 * n_rows):
        raise InputError(
            f"The series has {width:,} columns but only {counted(n_rows, 'row')}. Rows must be times and columns "
            "variables: transpose the data, or choose the columns with variables=."
        )
    return series


def _with_variables(series: Series, names: list[str]) -> Series:
    if unknown := [name for name in names if name not in series.variables]:
        raise InputError(f"The series has no variable {listed(unknown)}. Its variables are {listed(series.variables)}.")
    values = series.values[:, [series.variables.index(name) for name in names]]
    categories = {name: series.categories[name] for name in names if name in series.categories}
    return replace(series, variables=tuple(names), values=values, categories=categories)


def _without_free_text(series: Series, *, is_chosen: bool) -> Series:
    """Leave out remarks: text that has many values, seldom repeats, never changes, or is mostly empty."""
    free = []
    for name, levels in series.categories.items():
        n_filled = np.count_nonzero(~np.isnan(series.values[:, series.variables.index(name)]))
        if is_chosen and len(levels) > MAX_LEVELS:
            raise InputError(
                f"The variable {quoted(name)} has {len(levels):,} different texts, such as {listed(levels[:3])}. "
                f"The limit for a category is {MAX_LEVELS}. Group them, or leave it out of variables=."
            )
        if not is_chosen and not (
            1 < len(levels) <= min(MAX_LEVELS, n_filled / 2) and 2 * n_filled > len(series.values)
        ):
            free.append(name)
    if not free:
        return series
    if len(free) == len(series.variables):
        raise InputError(
            f"The series has only text that is no category ({listed(free)}). Check the header and the delimiter."
        )
    note = f"Left out {listed(free)}, as free or constant text. A column named in variables= is read as a category."
    return replace(_with_variables(series, [v for v in series.variables if v not in free]), notes=(*series.notes, note))


def _stacked(name: str, parts: Sequence[Values]) -> Values:
    """Join the recordings of a variable, matching its levels by name."""
    orders = [part.levels for part in parts if part.levels]
    if not orders:
        return Values(np.concatenate([part.numbers for part in parts]))
    named = [part if part.levels else part.as_levels(orders[0]) for part in parts]
    levels = list(dict.fromkeys(level for order in sorted(orders, key=len, reverse=True) for level in order))
    levels = sorted(levels) if all(list(order) == sorted(order) for order in orders) else levels
    stray = sorted({level for part in named for level in part.levels}.difference(levels))
    joined = Values(np.concatenate([part.recoded(levels + stray) for part in named]), (*levels, *stray))
    if truth := joined.as_truth():
        return Values(truth.numbers)
    if stray:
        raise InputError(
            f"The variable {quoted(name)} has numbers in one recording, and text such as {quoted(levels[0])} in "
            "another. Correct it, or choose the others with variables=."
        )
    return joined


def _by_recording(source: Any) -> dict[str, Any]:
    """Return one source per recording, by name. A list of rows, or a dictionary of columns, is one recording."""
    if isinstance(source, np.ndarray) and source.ndim == 3:
        source = list(source)
    if not isinstance(source, list | tuple | Mapping):
        return {"0": source}
    items = list(source.values()) if isinstance(source, Mapping) else source
    if not items:
        raise InputError("The list of recordings is empty.")
    if not (is_source(items[0]) or isinstance(items[0], Series) or np.ndim(np.array(items[0], dtype=object)) >= 2):
        if len({np.shape(np.array(item, dtype=object)) for item in items}) > 1:
            raise InputError("The rows or columns differ in length. Give a 2-D array or a data frame per recording.")
        return {"0": pd.DataFrame(source) if isinstance(source, Mapping) else np.array(source)}
    if isinstance(source, Mapping):
        return {str(name): item for name, item in source.items()}
    stems = [Path(item).stem for item in items if isinstance(item, str | os.PathLike)]
    return dict(zip(stems if len(set(stems)) == len(items) else map(str, range(len(items))), items, strict=True))


def _open(source: Any, expected: list[str], names: list[str] | None, options: FileOptions) -> Table:
    if isinstance(source, Series | pd.Series):
        source = source.to_frame()
    if not isinstance(source, np.ndarray | list) and (is_source(source) or not hasattr(source, "__array__")):
        return open_table(source, expected, options)
    array = np.ma.filled(source.astype(float), np.nan) if isinstance(source, np.ma.MaskedArray) else np.asarray(source)
    if array.dtype.names:
        return open_table(pd.DataFrame(array), expected, options)
    if array.ndim != 2:
        raise InputError(f"An array of series must be 2-D, with a row per time; this one has the shape {array.shape}.")
    check_size("The array", n_rows=len(array), n_columns=array.shape[1])
    columns = [f"x{i}" for i in range(array.shape[1])]
    if names is not None and len(names) == len(columns) and not set(names) <= set(columns):
        columns = names
    return replace(open_table(pd.DataFrame(array, columns=columns), expected, options), name="The array")


def _joined(parts: dict[str, Rows]) -> Series:
    """Align the parts by the names of their variables, sort the rows, and place them on the grid."""
    first, *others = parts.values()
    for part in others:
        _check_alike(part, first)
    columns = {name: _stacked(name, [part.values[name] for part in parts.values()]) for name in first.values}
    values = np.column_stack([column.numbers for column in columns.values()])
    recordings: list[str] = []
    indices = []
    for name, part in parts.items():
        used, index = np.unique(part.recording_index, return_inverse=True)
        indices.append(index.astype(np.int32) + len(recordings))
        prefix = f"{name}/" if others else ""
        recordings += [name] if part.recordings is None else [prefix + part.recordings[i] for i in used]
    index = np.concatenate(indices)
    notes = tuple(dict.fromkeys(note for part in parts.values() for note in part.table.notes))
    about: dict[str, Any] = {"notes": notes, "categories": {n: c.levels for n, c in columns.items() if c.levels}}

    stamped = [part.times for part in parts.values() if part.times is not None]
    if not stamped:
        order = np.argsort(index, kind="stable")
        advances = np.concatenate([part.advances for part in parts.values()])[order]
        position = positions(advances, index[order])
        return Series(tuple(columns), values[order], tuple(recordings), index[order], position, **about)
    times, clock = np.concatenate([t.values for t in stamped]), np.concatenate([t.clock for t in stamped])
    order = np.lexsort((times, index))
    timezone = stamped[0].timezone
    position, step = place_on_grid(times[order], clock[order], index[order], recordings, timezone)
    return Series(
        tuple(columns), values[order], tuple(recordings), index[order], position, times[order], step, timezone, **about
    )


def _check_alike(part: Rows, first: Rows) -> None:
    if different := sorted(part.values.keys() ^ first.values.keys()):
        raise InputError(
            f"{part.table.name} and {first.table.name} have different variables: only one has {listed(different)}. "
            "Choose those that all recordings have with variables=."
        )
    if (part.times is None) != (first.times is None):
        raise InputError(
            f"Only one of {part.table.name} and {first.table.name} has a time column. Add it, or give time=False."
        )
    if part.times is not None and first.times is not None:
        check_same_kind(part.times, first.times.values, first.times.timezone, part.table.name)
