"""Open any source as a table: a text file, a workbook, a Parquet file, or a pandas or Polars data frame."""

import datetime
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesgem.errors import InputError
from bayesgem.messages import listed, quoted, suggestion
from bayesgem.tables.grid import HEAD_ROWS, count_matches, grid_table
from bayesgem.tables.table import TEXT, FileOptions, Table, check_size

# Polars frames are sources too, but naming their type would need Polars installed.
Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Any

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")
# Integers with missing cells would otherwise become floats, and large ids would lose digits.
_EXACT_TYPES = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def is_source(value: object) -> bool:
    """Tell whether `open_table` takes this value."""
    return isinstance(value, str | os.PathLike | pd.DataFrame) or _is_polars(value)


def open_table(source: Source, expected: Collection[str], options: FileOptions) -> Table:
    """Open a source.

    Parameters
    ----------
    expected
        Column names that the caller looks for. They help to find the header, and the sheet of a workbook.
    """
    if isinstance(source, pd.DataFrame):
        return _frame_table("The data frame", source, options)
    if _is_polars(source):
        return _frame_table("The data frame", _from_polars(source), options)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot read a value of type {type(source).__name__}. "
            "Give the path of a CSV, TSV, Parquet or xlsx file, or a pandas or Polars data frame."
        )
    path = Path(source).expanduser()
    with _file_errors(path):
        if path.suffix.lower() in _PARQUET_SUFFIXES:
            return _parquet_table(path, options)
        if path.suffix.lower() in _WORKBOOK_SUFFIXES:
            return _workbook_table(path, expected, options)
        from bayesgem.tables.delimited import delimited_table

        return delimited_table(path, expected, options)


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    if not os.path.exists(path):
        neighbours = [entry.name for entry in path.parent.glob("*")] if os.path.isdir(path.parent) else []
        raise InputError(f"There is no file {str(path)!r}.{suggestion(path.name, neighbours[:1000])} Check the path.")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each format's library has exception types of its own.
        raise InputError(
            f"{path} cannot be read ({error}). Check that it is a whole file of the kind that its extension says."
        ) from error


def _is_polars(value: object) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(value, polars.DataFrame | polars.LazyFrame)


def _from_polars(frame: Any) -> pd.DataFrame:
    polars = sys.modules["polars"]
    # The levels of a Categorical are in no order that anybody chose, unlike those of an Enum.
    return _from_arrow(frame.lazy().cast({polars.Categorical: polars.String}).collect().to_arrow())


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_EXACT_TYPES.get)


def _parquet_table(path: Path, options: FileOptions) -> Table:
    from pyarrow import dataset

    data = dataset.dataset(path, format="parquet", partitioning="hive")
    check_size(str(path), n_rows=data.count_rows())
    return _frame_table(str(path), _from_arrow(data.to_table()), options)


def _frame_table(name: str, frame: pd.DataFrame, options: FileOptions) -> Table:
    """Wrap a frame without copying it. Index levels count as columns, apart from plain row labels."""
    check_size(name, n_rows=len(frame), n_columns=frame.shape[1])
    names = [" ".join(map(str, column)) if isinstance(column, tuple) else str(column) for column in frame.columns]
    columns = [column for _, column in frame.items()]
    for number, level_name in enumerate(frame.index.names):
        level = frame.index.get_level_values(number)
        is_time = isinstance(level, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
        if level_name is None:
            level_name = "time" if is_time else "id" if number < frame.index.nlevels - 1 else None
        if level_name is not None and str(level_name) not in names:
            names.append(str(level_name))
            columns.append(level.to_series())
    if not columns:
        raise InputError(f"{name} is empty: it has no columns.")
    cells = pd.DataFrame({number: _plain(column) for number, column in enumerate(columns)}, copy=False)

    def load(numbers: Sequence[int]) -> tuple[pd.DataFrame, np.ndarray]:
        is_empty = cells[numbers[0]].isna().to_numpy(copy=True)
        is_empty[is_empty] = cells[is_empty].isna().all(axis=1)
        return cells[list(numbers)], is_empty

    def locate(positions: Sequence[int]) -> Sequence[object]:
        return frame.index[list(positions)].tolist() if frame.index.dtype.kind in "iu" else positions

    return Table(name, tuple(names), cells.iloc[:HEAD_ROWS], load, locate, True, options.decimal)


def _plain(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.ArrowDtype):
        return pa.chunked_array(pa.array(column)).to_pandas(types_mapper=_EXACT_TYPES.get)
    return column.reset_index(drop=True)


def _workbook_table(path: Path, expected: Collection[str], options: FileOptions) -> Table:
    """Open the sheet that the user named, or the only one that can hold the data."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with CalamineWorkbook.from_path(path) as book:
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if options.sheet is not None:
            if str(options.sheet) not in book.sheet_names:
                raise InputError(
                    f"{path} has no sheet {quoted(options.sheet)}. Its sheets: {listed(book.sheet_names)}."
                )
            names = [str(options.sheet)]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        grids = {name: sheet.to_python(skip_empty_area=False) for name, sheet in sheets.items()}
    tables = {
        name: _sheet_table(f"{path} (sheet {name})", rows, expected, options) for name, rows in grids.items() if rows
    }
    if not tables:
        raise InputError(f"{path} is empty. It needs a header and at least one row below it.")
    fitness = {name: _fitness(table, expected) for name, table in tables.items()}
    best = [name for name in tables if fitness[name] == max(fitness.values())]
    if len(best) > 1:
        raise InputError(
            f"{path} has {len(best)} sheets that could hold the data: {listed(best)}. Name one with sheet=."
        )
    if len(tables) > 1:
        tables[best[0]].notes.append(f"Of the sheets in {path}, {quoted(best[0])} was read; sheet= names another.")
    return tables[best[0]]


def _fitness(table: Table, expected: Collection[str]) -> tuple[int, bool]:
    """Rank a sheet by the expected names in its header, and then by whether it is more than a few remarks."""
    n_matches = count_matches(table.columns, expected)
    return n_matches, len(table.columns) > 1 and len(table.head) > (n_matches == 0)


def _sheet_table(name: str, rows: list[list[Any]], expected: Collection[str], options: FileOptions) -> Table:
    grid = pd.DataFrame([[_cell_text(cell) for cell in row] for row in rows], dtype=TEXT)
    return grid_table(
        name, grid.iloc[:HEAD_ROWS], lambda: [grid], lambda index: [i + 1 for i in index], expected, options
    )


def _cell_text(cell: object) -> str:
    """Spell a cell so that the text reader gets its value back. A workbook stores 7 as 7.0."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.timedelta):
        return str(pd.Timedelta(cell))
    return str(cell)
