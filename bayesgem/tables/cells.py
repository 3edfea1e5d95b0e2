"""Names and numbers from the cells of a column."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesgem.tables.table import Column

MISSING = ("", "na", "n/a", "#n/a", "nan", "-nan", "nat", "<na>", "null", "none", "\\n", "-", "--", "?", ".")
_TRUTH_VALUES = {"true": "1", "false": "0"}
_SPACE = "[ \u00a0\u202f'\u2019]"
_PLAIN_NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]?\d+)?"
_SAY_WHICH = "Name the decimal mark with decimal=',' or decimal='.'."
_OTHER_MARK = {".": ",", ",": "."}


def _number_pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{_OTHER_MARK[mark]}]|{_SPACE})\d{{3}})+"
    return rf"[+-]?(?:(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?|inf|infinity)"


def read_names(column: Column) -> tuple[np.ndarray, list[str]]:
    """Return each row's index into the sorted distinct names, -1 for an empty cell, and those names."""
    # Objects go by their text, because 1, 1.0 and True are one key to a hash table but three names.
    codes, distinct = pd.factorize(column.text if column.values.dtype == object else column.values)
    texts = [str(value).strip() for value in distinct.to_numpy(object)]
    # An accent can be stored in two ways that look alike. One spelling stands for both.
    spellings = {unicodedata.normalize("NFC", text): text for text in sorted(t for t in texts if not t.isascii())}
    texts = [text if text.isascii() else spellings[unicodedata.normalize("NFC", text)] for text in texts]
    names = sorted({text for text in texts if text})
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers.get(text, -1) for text in texts] + [-1], dtype=np.int32)[codes], names


def read_numbers(columns: Sequence[Column]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, per column, its numbers (NaN where there is none) and a mask of the cells that hold other text.

    A complete column of whole numbers comes back as int64, and any other as float64. The columns share one decimal
    mark, so that a cell such as ``0,5`` settles how ``1,234`` is read elsewhere.
    """
    texts = {i: _cleaned(column) for i, column in enumerate(columns) if column.values.dtype.kind not in "iufb"}
    mark = _decimal_mark([(columns[i], text) for i, text in texts.items()])
    return [_from_text(texts[i], mark) if i in texts else _from_typed(c.values) for i, c in enumerate(columns)]


def is_number(text: pd.Series) -> np.ndarray:
    """Mark the cells that are numbers under either decimal mark."""
    return matches(text.str.lower().str.replace("\u2212", "-"), f"{_number_pattern('.')}|{_number_pattern(',')}")


def is_missing(text: pd.Series) -> np.ndarray:
    """Mark the cells that are empty, or hold a word for a missing value."""
    return text.str.strip().str.lower().isin(MISSING).to_numpy(dtype=bool)


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    """Mark the cells that match a pattern as a whole."""
    return np.array(pc.match_substring_regex(pa.array(text), f"^(?:{pattern})$").fill_null(False), dtype=bool)


def _cleaned(column: Column) -> pd.Series:
    """Return the text with missing values masked. Plain numbers, which most columns are, skip the slow steps."""
    text = column.text
    if matches(text, _PLAIN_NUMBER).all():
        return text
    text = text.str.strip().str.lower().str.replace("\u2212", "-")
    for word, digit in _TRUTH_VALUES.items():
        text = text.mask(text == word, digit)
    return text.mask(text.isin(MISSING))


def _decimal_mark(columns: Sequence[tuple[Column, pd.Series]]) -> str:
    """Pick the mark under which more cells are numbers, and refuse to guess where both readings fit."""
    if columns and columns[0][0].table.decimal:
        return columns[0][0].table.decimal
    with_commas = [(column, text) for column, text in columns if text.str.contains(",", regex=False).any()]
    if not with_commas:
        if columns and columns[0][0].table.delimiter == ";":
            _refuse_thousands_points(columns)
        return "."
    n_numbers = {mark: sum(matches(text, _number_pattern(mark)).sum() for _, text in columns) for mark in ".,"}
    if n_numbers["."] == n_numbers[","]:
        for column, text in with_commas:
            column.refuse(
                matches(text, _number_pattern(".")) & matches(text, _number_pattern(",")) & matches(text, ".*,.*"),
                "a comma that could mark decimals or thousands",
                _SAY_WHICH,
            )
    if n_numbers["."] >= n_numbers[","]:
        return "."
    table = columns[0][0].table
    table.notes.append(f"Numbers in {table.name} have decimal commas.")
    return ","


def _refuse_thousands_points(columns: Sequence[tuple[Column, pd.Series]]) -> None:
    """Where semicolons hint at decimal commas, 987 beside 1.234 may well be whole numbers with a thousands point."""
    has_point = [matches(text, r".*\..*") for _, text in columns]
    if all(matches(text[mask], _number_pattern(",")).all() for (_, text), mask in zip(columns, has_point, strict=True)):
        for (column, text), mask in zip(columns, has_point, strict=True):
            if matches(text, r"-?\d{2,3}").any():
                column.refuse(mask, "a point that could mark decimals or thousands", _SAY_WHICH)


def _from_text(text: pd.Series, mark: str) -> tuple[np.ndarray, np.ndarray]:
    if matches(text, r"-?\d{1,18}|-?[1-8]\d{18}").all():
        return np.array(pa.array(text).cast(pa.int64())), np.zeros(len(text), dtype=bool)
    is_valid = matches(text, _PLAIN_NUMBER if mark == "." else r"-?\d+")
    if not (is_valid | text.isna().to_numpy()).all():
        is_valid = matches(text, _number_pattern(mark))
        plain = text.where(is_valid).str.replace(rf"[{_OTHER_MARK[mark]}]|{_SPACE}|^\+", "", regex=True)
        plain = plain.str.replace(",", ".")
    else:
        plain = text
    values = np.array(pa.array(plain).cast(pa.float64()), dtype=float)
    return values, ~is_valid & text.notna().to_numpy()


def _from_typed(values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    is_whole = values.dtype.kind in "iu" and not values.hasnans and not (values > np.iinfo(np.int64).max).any()
    numbers = values.to_numpy(np.int64, copy=True) if is_whole else values.to_numpy(float, copy=True, na_value=np.nan)
    return numbers, np.zeros(len(values), dtype=bool)
