"""Workbooks: choose the sheet, and spell its cells as a CSV file would."""

import datetime
import re
import zipfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from bayesgem.errors import InputError
from bayesgem.messages import listed, quoted
from bayesgem.tables.grid import HEAD_ROWS, count_matches, grid_table
from bayesgem.tables.table import TEXT, FileOptions, Table, check_size

_MAX_EMPTY_CELLS = 10_000_000


def workbook_table(path: Path, expected: Collection[str], options: FileOptions) -> Table:
    """Open the sheet that the user named, or the only one that can hold the data."""
    _check_extent(path)
    with CalamineWorkbook.from_path(path) as book:
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if options.sheet is not None:
            if str(options.sheet) not in book.sheet_names:
                raise InputError(
                    f"{path} has no sheet {quoted(options.sheet)}. Its sheets: {listed(book.sheet_names)}."
                )
            names = [str(options.sheet)]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods") for name in names)
        tables = {sheet.name: _sheet_table(path, sheet, expected, options) for sheet in sheets if sheet.height}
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


def _check_extent(path: Path) -> None:
    """The library fills the whole rectangle up to a sheet's last value, so one stray cell can take all memory."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        check_size(str(path), n_bytes=sum(part.file_size for part in archive.infolist()))
        for part in (name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]*\.xml", name)):
            letters, n_rows, n_filled = {b"A"}, 0, 0
            with archive.open(part) as sheet:
                while block := sheet.read(2**24):
                    cells = re.findall(rb'<c r="([A-Z]+)(\d+)"[^>/]*><[^/]', block)
                    letters.update(column for column, _ in cells)
                    n_rows, n_filled = int(cells[-1][1]) if cells else n_rows, n_filled + len(cells)
            last = max(letters, key=lambda name: (len(name), name))
            if n_rows * sum((letter - 64) * 26**i for i, letter in enumerate(last[::-1])) > max(
                _MAX_EMPTY_CELLS, 50 * n_filled
            ):
                raise InputError(
                    f"{path} has a sheet that reaches to cell {last.decode()}{n_rows}, above the limit of "
                    f"{_MAX_EMPTY_CELLS:,} nearly empty cells. Delete the stray cells far from the data."
                )


def _fitness(table: Table, expected: Collection[str]) -> tuple[int, bool]:
    """Rank a sheet by the expected names in its header, and then by whether it is more than a few remarks."""
    n_matches = count_matches(table.columns, expected)
    return n_matches, len(table.columns) > 1 and len(table.head) > (n_matches == 0)


def _sheet_table(path: Path, sheet: CalamineSheet, expected: Collection[str], options: FileOptions) -> Table:
    name, rows = f"{path} (sheet {sheet.name})", sheet.to_python(skip_empty_area=False, preserve_errors=True)
    check_size(name, n_columns=len(rows[0]))
    cells = np.array([[_cell_text(cell) for cell in row] for row in rows], dtype=object)
    for (top, left), (bottom, _) in [] if path.suffix.lower() == ".ods" else sheet.merged_cell_ranges:
        # Only downwards: a title that is merged across the table would pass for its header.
        cells[top : bottom + 1, left : left + 1] = cells[top : top + 1, left : left + 1]
    grid = pd.DataFrame(cells, dtype=TEXT)
    table = grid_table(name, grid[:HEAD_ROWS], lambda: [grid], lambda index: [i + 1 for i in index], expected, options)
    has_fractions = any(isinstance(cell, float) and not cell.is_integer() for row in rows for cell in row)
    return replace(table, has_decimal_points=has_fractions)


def _cell_text(cell: Any) -> str:
    """Spell a cell so that the text reader gets its value back. A workbook stores 7 as 7.0."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.timedelta):
        return str(pd.Timedelta(cell))
    return cell.value if isinstance(cell, CellError) else str(cell)
