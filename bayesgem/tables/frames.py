"""Sources whose columns have types: pandas and Polars frames, and Parquet files."""

import importlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesgem.errors import InputError
from bayesgem.tables.grid import HEAD_ROWS, skipped
from bayesgem.tables.margins import MARGIN_ROWS, count_footer_rows, count_unit_rows
from bayesgem.tables.table import FileOptions, Table, check_size

# Integers with missing cells would otherwise become floats, and large ids would lose digits.
_EXACT_TYPES = {
    pa.type_for_alias(name.lower()): pd.api.types.pandas_dtype(name)
    for name in (f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))
}


def frame_table(name: str, frame: pd.DataFrame, options: FileOptions) -> Table:
    """Wrap a frame without copying it. Index levels count as columns, apart from plain row numbers."""
    check_size(name, n_rows=len(frame), n_columns=frame.shape[1])
    names = [(" ".join(map(str, c)) if isinstance(c, tuple) else str(c)).strip() for c in frame.columns]
    columns = [column for _, column in frame.items()]
    for number, level_name in enumerate(frame.index.names):
        level = frame.index.get_level_values(number)
        if level_name is None and isinstance(level, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
            level_name = "time"
        elif level_name is None and frame.index.nlevels > 1:
            level_name = f"level_{number}"
        elif level_name is None and (level.dtype.kind not in "iu" or (len(level) and level.min() > 1000)):
            level_name = "index"
        if level_name is not None and str(level_name) not in names:
            names.append(str(level_name))
            columns.append(level.to_series())
    if not columns:
        raise InputError(f"{name} is empty: it has no columns.")
    cells = pd.DataFrame({number: _plain(column) for number, column in enumerate(columns)}, copy=False)
    levels = tuple(range(frame.shape[1], len(names)))

    def locate(positions: Sequence[int]) -> Sequence[object]:
        return frame.index[np.asarray(positions, int)] if frame.index.dtype.kind in "iu" else positions

    notes = []
    if any(dtype.kind == "O" for dtype in cells.dtypes):
        as_saved = [*levels, *range(frame.shape[1])]
        top, foot = count_unit_rows(cells[:MARGIN_ROWS][as_saved]), count_footer_rows(cells[-MARGIN_ROWS:][as_saved])
        notes = skipped(name, locate(range(top)), locate(range(len(cells) - foot, len(cells))))
        cells = cells[top : len(cells) - foot]

    def load(numbers: Sequence[int]) -> tuple[pd.DataFrame, np.ndarray]:
        is_empty = cells[numbers[0]].isna().to_numpy(copy=True)
        is_empty[is_empty] = cells[is_empty].isna().all(axis=1)
        return cells[list(numbers)], is_empty

    return Table(name, tuple(names), cells.iloc[:HEAD_ROWS], load, locate, True, options, notes, index_levels=levels)


def is_polars(value: object) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(value, polars.DataFrame | polars.LazyFrame)


def from_polars(name: str, frame: Any) -> pd.DataFrame:
    polars, frame = sys.modules["polars"], frame.lazy()
    schema = frame.collect_schema()
    check_size(name, n_rows=frame.select(polars.len()).collect().item(), n_columns=len(schema))
    # Arrow has no 128-bit integers, and the levels of a Categorical are in no order that anybody chose.
    as_text = {n: polars.String for n, kind in schema.items() if re.match("U?Int128|Categorical", str(kind))}
    frame = frame.cast(as_text).collect()
    is_plain = {name: not kind.is_nested() and kind != polars.Object for name, kind in schema.items()}
    columns = {c.name: _from_arrow(c.to_arrow()) if is_plain[c.name] else pd.Series(c.to_list()) for c in frame}
    return pd.DataFrame(columns, copy=False)


def from_parquet(path: Path) -> pd.DataFrame:
    """Read a file, or a folder of parts in the order of their numbers. Its subfolders key=value give text columns."""
    from pyarrow import dataset

    try:
        found = dataset.dataset(path, format="parquet")
    except pa.ArrowNotImplementedError:  # Only Polars writes, and reads, a column of 128-bit integers.
        return from_polars(str(path), importlib.import_module("polars").scan_parquet(path))
    files = sorted(found.files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(30), file))
    folders = (part for file in files for part in Path(file).relative_to(path).parts[:-1] if "=" in part)
    keys = [key for key in dict.fromkeys(unquote(f.split("=")[0]) for f in folders) if key not in found.schema.names]
    as_text = dataset.partitioning(pa.schema(dict.fromkeys(keys, pa.string())), flavor="hive")
    data = dataset.dataset(files, format="parquet", partitioning=as_text, partition_base_dir=path.as_posix())
    check_size(str(path), n_rows=data.count_rows(), n_columns=len(data.schema))
    table = data.to_table()
    frame = table.drop_columns(keys).to_pandas(types_mapper=_EXACT_TYPES.get)
    if len(files) > 1 and frame.index.dtype.kind == "i" and frame.index.name in (None, "__null_dask_index__"):
        frame = frame.reset_index(drop=True)  # Each part may count its rows anew.
    return frame.assign(**{key: table[key].to_pandas().array for key in keys})


def _from_arrow(values: Any) -> pd.Series:
    return pa.chunked_array(values).to_pandas(types_mapper=_EXACT_TYPES.get)


def _plain(column: pd.Series) -> pd.Series:
    return _from_arrow(pa.array(column)) if isinstance(column.dtype, pd.ArrowDtype) else column.reset_index(drop=True)
