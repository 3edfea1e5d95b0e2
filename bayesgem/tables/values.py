"""The values of variables and covariates: numbers, or the levels of a category."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesgem.messages import listed, quoted
from bayesgem.tables.cells import is_missing, matches, read_names
from bayesgem.tables.numbers import MAX_LEVELS, is_number, read_numbers
from bayesgem.tables.placeholders import is_declared, refuse_codes
from bayesgem.tables.table import TEXT, Column

_TRUTH = dict.fromkeys(("false", "no", "f", "n", "falsch", "nein", "faux", "non", "falso", "nee", "0"), 0)
_TRUTH |= dict.fromkeys(("true", "yes", "t", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "si", "1"), 1)
_SAMPLE_SIZE = 1000


@dataclass(frozen=True, eq=False)
class Values:
    """Numbers, or indices into `levels` if there are any; NaN where a value is missing."""

    numbers: np.ndarray
    levels: tuple[str, ...] = ()

    @classmethod
    def from_column(cls, column: pd.Series) -> Values:
        """Invert `to_column`."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            return cls(np.where(column.isna(), np.nan, column.cat.codes), tuple(column.cat.categories))
        return cls(column.to_numpy(float))

    def to_column(self) -> np.ndarray | pd.Categorical:
        """Return the numbers, or the levels that they stand for."""
        if not self.levels:
            return self.numbers
        return pd.Categorical.from_codes(np.nan_to_num(self.numbers, nan=-1).astype(int), list(self.levels))

    def recoded(self, levels: Sequence[str]) -> np.ndarray:
        """Return the indices into other levels."""
        return _look_up(self.numbers, pd.Index(levels).get_indexer(self.levels))

    def as_levels(self, like: Sequence[str]) -> Values:
        """Name numbers as these levels do: a few rows of a category may hold only its yes and no, or its 1 and 2."""
        spellings = {str(_TRUTH.get(level.lower())): level for level in like} | {level: level for level in like}
        index, distinct = pd.factorize(self.numbers)
        names = (f"{number:.15g}" for number in distinct)
        return Values(np.where(index < 0, np.nan, index), tuple(spellings.get(name, name) for name in names))

    def as_truth(self) -> Values | None:
        """Return a yes/no or true/false column with one spelling per answer and "no" first; None for any other."""
        truth = [_TRUTH.get(level.lower(), -1) for level in self.levels]
        letters = {level.lower() for level in self.levels if len(level) == 1 and level.isalpha()}
        if not truth or min(truth) < 0 or not (letters <= set("yn") or letters <= set("tf")):
            return None
        spellings = dict(zip(truth, self.levels, strict=True))
        return Values(_look_up(self.numbers, truth), (spellings.get(0, "no"), spellings.get(1, "yes")))


def read_values(columns: Sequence[Column]) -> list[Values]:
    """Read columns of one table. A stray word among numbers is an error, and does not make a category of them."""
    columns = [_without_declared(column) for column in columns]
    values = {i: _read_levels(column) for i, column in enumerate(columns) if _holds_words(column)}
    numeric = {i: column for i, column in enumerate(columns) if i not in values}
    for (i, column), (numbers, is_text) in zip(numeric.items(), read_numbers(list(numeric.values())), strict=True):
        column.refuse(is_text, "text in place of a number", "Correct them, or name them as missing with missing=.")
        column.refuse(np.isinf(numbers), "an infinite value", "Correct them, or mark them as missing (NaN or empty).")
        numbers = np.where(is_declared(column, numbers), np.nan, numbers)
        refuse_codes(column, numbers)
        values[i] = Values(numbers)
    return [values[i] for i in range(len(columns))]


def _without_declared(column: Column) -> Column:
    if not column.table.options.missing or column.values.dtype.kind != "O":
        return column
    return replace(column, values=column.values.mask(is_declared(column), None if column.table.is_typed else ""))


def _holds_words(column: Column) -> bool:
    if isinstance(dtype := column.values.dtype, pd.CategoricalDtype):
        return len(dtype.categories) <= MAX_LEVELS or dtype.categories.dtype.kind not in "iuf"
    if dtype.kind != "O":
        return dtype.kind in "bMm"
    if matches(column.text[:_SAMPLE_SIZE], r"-?\d+[.,]\d+").sum() > MAX_LEVELS:
        return False
    for step in (len(column.values) // _SAMPLE_SIZE + 1, 1):  # A sample is enough, unless the column is nearly empty.
        text = column.text.iloc[::step].str.strip()
        if len(text := text[~is_missing(text) | (text.str.lower() == "none")]) > MAX_LEVELS:
            break
    is_word = ~is_number(text)
    if text[is_word].str.lower().isin(_TRUTH).all() and text[~is_word].isin(("0", "1")).all():
        return bool(is_word.any())
    return bool(2 * is_word.sum() > len(text) and text[is_word].nunique() > text[~is_word].nunique())


def _read_levels(column: Column) -> Values:
    index, names = read_names(column)
    found = Values(np.where(index < 0, np.nan, index), tuple(names))
    if isinstance(column.values.dtype, pd.CategoricalDtype):
        place = {str(level).strip(): i for i, level in enumerate(column.values.cat.categories)}
        levels = sorted(names, key=lambda name: place.get(name, len(place)))
    else:
        is_gap = is_missing(pd.Series(names, dtype=TEXT))
        words = [name for name, gap in zip(names, is_gap, strict=True) if not gap]
        levels = [name for name, gap in zip(names, is_gap, strict=True) if not gap or _is_level(name, words)]
        if gaps := sorted(set(names).difference(levels)):
            column.table.notes.append(f"In column {quoted(column.name)}, {listed(gaps)} stands for a missing value.")
    return Values(found.recoded(levels), tuple(levels))


def _is_level(gap: str, words: Sequence[str]) -> bool:
    """Tell where a word for a missing value means itself: none beside low and high, - beside +, NA beside EU."""
    if words and all(word.lower() in _TRUTH for word in words):
        return False
    are_codes = bool(words) and all(word.isupper() and 2 <= len(word) <= 5 for word in words)
    return gap.lower() == "none" or (gap == "-" and "+" in words) or (gap == "NA" and are_codes)


def _look_up(indices: np.ndarray, table: Sequence[int] | np.ndarray) -> np.ndarray:
    found = np.append(table, -1)[np.nan_to_num(indices, nan=-1).astype(np.int64)]
    return np.where(found < 0, np.nan, found)
