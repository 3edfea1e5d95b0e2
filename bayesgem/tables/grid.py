"""From a grid of text cells, as in a CSV file or a sheet, to a table: find the header and keep the rows below it."""

import re
import statistics
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.messages import listed
from bayesgem.tables.margins import MARGIN_ROWS, count_footer_rows, count_unit_rows
from bayesgem.tables.table import TEXT, Column, FileOptions, Table, check_size, name_key

HEAD_ROWS = 1000
_HEADER_SEARCH_ROWS = 100
_WHOLE_NUMBER = re.compile(r"[+-]?\d+")
_VALUE = re.compile(r"([+-]?[.,]?\d[\d.,:/ TZeE+-]*|nan|NaN|NA)?")


def grid_table(
    name: str,
    head: pd.DataFrame,
    chunks: Callable[[], Iterable[pd.DataFrame]],
    locate: Callable[[Sequence[int]], Sequence[int]],
    expected: Collection[str],
    options: FileOptions,
) -> Table:
    """Return the table below the header.

    Parameters
    ----------
    head
        The first rows of the grid, indexed from 0.
    chunks
        Yields the whole grid in pieces, so that unused columns never pile up in memory.
    locate
        Turns the grid's index into row numbers.
    expected
        Column names that the reader looks for; they identify the header.
    """
    head = head.astype(TEXT).apply(lambda cells: cells.str.strip())
    rows = head.iloc[:_HEADER_SEARCH_ROWS].to_numpy(dtype=object).tolist()
    if not any(map(any, rows)):
        raise InputError(f"{name} is empty. It needs a header and at least one row below it.")
    notes = []
    if options.header is None:
        position = find_header(rows, expected)
        has_header = _holds_names(name, rows[position], rows[position + 1 :])
    else:
        has_header = options.header > 0
        position = int(np.searchsorted(locate(head.index), options.header))
        if position == len(head):
            raise InputError(f"{name} has no header in row {options.header}: header= counts the file's rows from 1.")
    first_row = position + has_header
    header = head.iloc[position].tolist()
    header[0] = header[0].removeprefix("# ")  # NumPy writes the header as a comment.
    if not has_header:
        width = max(map(_reach, head.iloc[position:].to_numpy(dtype=object).tolist()))
        header = [f"x{i}" if i < width else "" for i in range(len(header))]
        notes.append(f"{name} has no header; its columns are named x0, x1, ...")
    elif any(map(any, rows[:position])):
        notes.append(f"The header of {name} is in row {locate([position])[0]}; the rows above it were skipped.")
    width = max(_reach(header), *map(_reach, head.iloc[position:].to_numpy(dtype=object).tolist()))
    top = head.iloc[first_row : first_row + MARGIN_ROWS, :width]
    n_units = count_unit_rows(top) if has_header else 0
    notes += skipped(name, locate(top.index[:n_units]), ())
    first_row += n_units

    def load(numbers: Sequence[int]) -> tuple[pd.DataFrame, np.ndarray]:
        pieces, empties, foot = [], [], head[:0]
        for chunk in chunks():
            chunk = chunk.loc[first_row:]
            check_size(name, n_rows=chunk.index[-1] if len(chunk) else 0)
            foot = pd.concat([foot, chunk[-MARGIN_ROWS:]])[-MARGIN_ROWS:]
            piece = pd.DataFrame({number: chunk[number].astype(TEXT).str.strip() for number in numbers})
            # Files that were joined end to end repeat the header.
            keep = ~_equal_rows(chunk, piece[numbers[0]], header)
            pieces.append(piece if keep.all() else piece[keep])
            empties.append(_equal_rows(chunk, piece[numbers[0]], [""] * len(header))[keep])
        frame, footer = pd.concat(pieces), foot.index[len(foot) - count_footer_rows(foot) :]
        notes.extend(skipped(name, (), locate(footer) if len(footer) else ()))
        end = len(frame) - np.count_nonzero(frame.index[-MARGIN_ROWS:].isin(footer))
        return frame[:end], np.concatenate(empties)[:end]

    body = head.iloc[first_row:, :width]
    body = body[: len(body) - count_footer_rows(body[-MARGIN_ROWS:])]
    return Table(name, tuple(header[:width]), body, load, locate, False, options, notes)


def skipped(name: str, units: Sequence[object], footer: Sequence[object]) -> list[str]:
    """Return the notes on these rows."""
    parts = {"units": units, "totals or remarks": footer}
    return [
        f"Skipped row {', '.join(map(str, rows))} of {name}, as {what}." for what, rows in parts.items() if len(rows)
    ]


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """Return the position of the row with most of the expected names, or else of the first that spans the table."""
    matches = [count_matches(row, expected) for row in rows]
    if max(matches) >= 2:
        return max(range(len(rows)), key=lambda i: (matches[i], sum(map(bool, rows[i]))))
    reaches = [reach for reach in map(_reach, rows) if reach]
    width = statistics.median_low(reaches[len(reaches) // 2 :])
    spanning = [i for i, row in enumerate(rows) if _reach(row) >= width]
    # One cell may be empty, because a saved index has no name.
    filled = [i for i in spanning if sum(map(bool, rows[i])) >= width - 1] or spanning
    return next((i for i in filled[:5] if matches[i]), filled[0])


def count_matches(cells: Iterable[str], expected: Collection[str]) -> int:
    """Count the expected names among the cells."""
    return len({name_key(cell) for cell in cells if cell} & {name_key(name) for name in expected})


def refuse_overflow(column: Column, n_fields: int) -> None:
    """Refuse cells to the right of the header, which mean that a field was split in two."""
    column.refuse(
        column.text.str.strip() != "",
        f"more than the header's {n_fields} fields",
        "Put quotes around text that holds the delimiter, or name the delimiter with delimiter=.",
    )


def _holds_names(name: str, row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Tell a header from a first row of values. Whole numbers can be either, such as the ids of sensors."""
    if not all(_VALUE.fullmatch(cell) for cell in row):
        return True
    cells = [cell for cell in row if cell]
    if not all(_WHOLE_NUMBER.fullmatch(cell) for cell in cells) or len(set(cells)) < len(cells):
        return False
    is_count = [int(cell) for cell in cells] in (list(range(len(cells))), list(range(1, len(cells) + 1)))
    if is_count or any(cell and not _WHOLE_NUMBER.fullmatch(cell) for other in below for cell in other):
        return True
    raise InputError(
        f"The first row of {name} ({listed(cells, 5)}) could be names or values. "
        "Give header=1 if it is the header, or header=0 if there is none."
    )


def _reach(row: Sequence[str]) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)


def _equal_rows(chunk: pd.DataFrame, probe: pd.Series, cells: Sequence[str]) -> np.ndarray:
    """Mark the rows that equal `cells`. One column rules out nearly all of them, which keeps this cheap."""
    mask = np.array(probe == cells[probe.name], dtype=bool)
    for number, cell in enumerate(cells):
        if mask.any():
            mask[mask] = np.asarray(chunk[number][mask].astype(TEXT).str.strip() == cell, dtype=bool)
    return mask
