"""Open any source as a table: a text file, a workbook, an XES or Parquet file, or a pandas or Polars data frame."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesgem.errors import InputError
from bayesgem.messages import suggestion
from bayesgem.tables.frames import frame_table, from_parquet, from_polars, is_polars
from bayesgem.tables.table import FileOptions, Table

# Polars frames are sources too, but naming their type would need Polars installed.
type Source = str | os.PathLike[str] | pd.DataFrame | Any

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")


def is_source(value: object) -> bool:
    """Tell whether `open_table` takes this value."""
    return isinstance(value, str | os.PathLike | pd.DataFrame) or is_polars(value)


def open_table(source: Source, expected: Collection[str], options: FileOptions) -> Table:
    """Open a source.

    Parameters
    ----------
    expected
        Column names that the caller looks for. They help to find the header, and the sheet of a workbook.
    """
    if isinstance(source, pd.DataFrame):
        return frame_table("The data frame", source, options)
    if is_polars(source):
        return frame_table("The data frame", from_polars("The data frame", source), options)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot read a value of type {type(source).__name__}. "
            "Give the path of a CSV, TSV, Parquet, XES or xlsx file, or a pandas or Polars data frame."
        )
    path = Path(source).expanduser()
    with _file_errors(path):
        if path.suffix.lower() in _PARQUET_SUFFIXES or (path.is_dir() and any(path.rglob("*.parquet"))):
            return frame_table(str(path), from_parquet(path), options)
        if ".xes" in [suffix.lower() for suffix in path.suffixes[-2:]] and path.suffix.lower() != ".csv":
            from bayesgem.tables.xes import xes_frame

            return replace(frame_table(str(path), xes_frame(path), options), has_decimal_points=True)
        if path.suffix.lower() in _WORKBOOK_SUFFIXES:
            from bayesgem.tables.workbooks import workbook_table

            return workbook_table(path, expected, options)
        from bayesgem.tables.delimited import delimited_table

        return delimited_table(path, expected, options)


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    if not os.path.exists(path):
        neighbours = [entry.name for entry in path.parent.glob("*")] if os.path.isdir(path.parent) else []
        raise InputError(f"There is no file {str(path)!r}.{suggestion(path.name, neighbours[:1000])} Check the path.")
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # Each format's library has exception types of its own.
        raise InputError(
            f"{path} cannot be read ({error}). Check that it is a whole file of the kind that its extension says."
        ) from error
