"""The rows at the top and the foot of a table's body that hold no data: units, totals and remarks."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgem.tables.cells import is_missing
from bayesgem.tables.dates import Fields
from bayesgem.tables.table import TEXT

MARGIN_ROWS = 30
_MAX_UNIT_ROWS = 3
_VALUE = re.compile(r"(?!1/[a-z]|10\^|1,?000 [a-z])\W{0,3}\d.*", re.I)
_TOTAL = re.compile("(grand )?(totals?|sums?|summe|gesamt|somme):?", re.I)
_SUMMARY = re.compile(
    rf"({_TOTAL.pattern}|means?|average|avg|median|min|max|std|sd|count|mittel(wert)?|moyenne)\b.*", re.I
)
_REMARK = re.compile(r"^#|^```|[^\W\d]{3}[:.]? \S|\d rows")


def count_unit_rows(top: pd.DataFrame) -> int:
    """Count the first rows that have words, and no values, above columns of numbers or dates."""
    rows = _as_rows(top)
    below = [[cell for cell in column if cell] for column in zip(*rows[_MAX_UNIT_ROWS:] or rows[-1:], strict=True)]
    is_numeric = [2 * sum(bool(_VALUE.fullmatch(cell)) for cell in cells) > len(cells) for cells in below]
    for count, row in enumerate(rows[:-1][:_MAX_UNIT_ROWS]):
        units = [cell for cell, numeric in zip(row, is_numeric, strict=True) if numeric and cell]
        words = [
            (cell, cells) for cell, cells, numeric in zip(row, below, is_numeric, strict=True) if cell and not numeric
        ]
        # A row of data with one bad number has names in its other cells, which a row of units lacks.
        has_names = any(cell in cells or (len(units) < 2 and cell[0] not in "([") for cell, cells in words)
        has_only_dashes = not any(row) and any(
            isinstance(cell, str) and cell in ("-", "\u2013") for cell in top.iloc[count]
        )
        if not (units or has_only_dashes) or has_names or any(map(_VALUE.fullmatch, units)):
            return count
    return min(max(len(rows) - 1, 0), _MAX_UNIT_ROWS)


def count_footer_rows(foot: pd.DataFrame) -> int:
    """Count the last rows that are a total or a mean, or a lone remark such as a source."""
    rows, count = _as_rows(foot), 0
    for i in range(len(rows) - 1, 0, -1):
        if not any(rows[i]):
            continue
        place, first = next((place, cell) for place, cell in enumerate(rows[i]) if cell)
        above = [row[place] for row in rows[:i] if row[place]]
        is_under_values = 2 * sum(bool(_VALUE.fullmatch(cell)) for cell in above) > len(above)
        filled = [cell for cell in rows[i] if cell]
        is_short = len(filled) < np.median([sum(map(bool, row)) for row in rows[:i]])
        # Among names, "Max" or "count cells" is one more name, and a row with other words is a row of data.
        is_summary = _SUMMARY.fullmatch(first) if is_under_values or not above else is_short and _TOTAL.fullmatch(first)
        is_summary = is_summary and all(map(_VALUE.fullmatch, filled[1:]))
        is_remark = (
            is_short
            and filled == rows[i][:1]
            and _REMARK.search(first)
            and not Fields(pd.Series([first])).has("year")[0]
        )
        if first in above or not (is_summary or is_remark):
            break
        count = len(rows) - i
    return count


def _as_rows(cells: pd.DataFrame) -> Sequence[list[str]]:
    text = pd.Series([str(cell).strip() for cell in cells.to_numpy(object).ravel()], dtype=object)
    text = text.str.encode("utf-8", "replace").str.decode("utf-8").astype(TEXT)
    return text.mask(is_missing(text), "").to_numpy(object).reshape(cells.shape).tolist()
