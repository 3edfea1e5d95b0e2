"""Numbers from the cells of a column, as spreadsheets spell them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesgem.tables.cells import is_missing, matches
from bayesgem.tables.table import TEXT, Column

MAX_LEVELS = 30
_SPACE = "[ \u00a0\u2009\u202f'\u2019]"
_PLAIN_NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]?\d+)?"
_CURRENCY = r"[a-z]{0,2}\p{Sc}|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|pln|kr\.?|zł"
_AMOUNT = (
    rf"^(?P<sign>[+-]?)(?P<before>{_CURRENCY}|%|){_SPACE}*(?P<number>[+-]?[.,]?\d(?:(?:[\d.,]|{_SPACE})*\d)?|-)"
    rf"{_SPACE}*(?P<after>{_CURRENCY}|%|[\pL°][\pL°/²³]{{0,7}}|)$"
)
_SAY_WHICH = "Name the decimal mark with decimal=',' or decimal='.'."
_FULL_WIDTH = {0xFEE0 + code: code for code in range(ord("!"), ord("~"))}
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{_OTHER_MARK[mark]}]|{_SPACE})\d{{3}})+"
    return rf"[+-]?(?:(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?|inf|infinity)"


def read_numbers(columns: Sequence[Column]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, per column, its numbers (NaN where there is none) and a mask of the cells that hold other text.

    A complete column of whole numbers comes back as int64, and any other as float64. The columns share one decimal
    mark, so that a cell such as ``0,5`` settles how ``1,234`` is read elsewhere.
    """
    texts = {i: _cleaned(column.text) for i, column in enumerate(columns) if not _is_typed(column.values)}
    mark = _decimal_mark([(columns[i], *cleaned) for i, cleaned in texts.items()]) if texts else "."
    return [_from_text(*texts[i], mark) if i in texts else _from_typed(c.values) for i, c in enumerate(columns)]


def is_number(text: pd.Series) -> np.ndarray:
    """Mark the cells of a column that are numbers under either decimal mark."""
    return matches(_cleaned(text)[0], f"{_pattern('.')}|{_pattern(',')}")


def _cleaned(text: pd.Series) -> tuple[pd.Series, str]:
    """Return the text without missing values and without its unit, and that unit. Plain numbers skip the slow steps."""
    if matches(text, _PLAIN_NUMBER).all():
        return text, ""
    text = text.mask(is_missing(text)).str.strip().str.lower().str.replace("[\u2212\u2013]", "-", regex=True)
    if (matches(text, f"{_pattern('.')}|{_pattern(',')}") | text.isna()).all():
        return text, ""
    text = text.str.translate(_FULL_WIDTH) if matches(text, r".*[\x{ff10}-\x{ff19}].*").any() else text
    # Accountants write a loss in brackets or with the sign last, and nothing as a dash beside the currency.
    text = text.str.replace(rf"^({_CURRENCY}|) *\( *([^()]*\d[^()]*)\)$|^([\d.,]+)-$", r"-\1\2\3", regex=True)
    parts = pc.extract_regex(pa.array(text), _AMOUNT)
    sign, before, number, after = (pd.Series(pd.array(pc.struct_field(parts, i), TEXT), text.index) for i in range(4))
    number, units = sign + number.mask(number.isin(["-"]), "0"), before + after
    counts = units.value_counts()
    if counts.empty or (len(counts) > 1 and counts.index[0].isalpha() and text.nunique() <= MAX_LEVELS):
        return text, ""  # Levels, such as 1st and 2nd.
    currencies = counts.index[matches(counts.index.to_series(), _CURRENCY)]
    unit = currencies[0] if len(currencies) else counts.index[0]
    is_bare = units.isin([""])
    # Beside 12%, a bare 15 could be a share or a percentage, so it is kept from passing as a number.
    text = text.mask(is_bare & bool(unit) & (not len(currencies)) & ~matches(number, r"0[.,]?0*"), "?")
    return text.mask(units.isin([unit]), number), "$" if len(currencies) else unit


def _decimal_mark(columns: Sequence[tuple[Column, pd.Series, str]]) -> str:
    """Pick the mark under which more cells are numbers, and refuse to guess where both readings fit."""
    table = columns[0][0].table
    if table.options.decimal:
        return table.options.decimal
    with_commas = [(column, text, unit) for column, text, unit in columns if text.str.contains(",", regex=False).any()]
    if not with_commas:
        return "." if table.has_decimal_points else _mark_of_points(columns)
    n_numbers = {mark: sum(matches(text, _pattern(mark)).sum() for _, text, _ in columns) for mark in ".,"}
    if n_numbers["."] == n_numbers[","]:
        for column, text, unit in with_commas:
            is_open = matches(text, _pattern(".")) & matches(text, _pattern(",")) & matches(text, ".*,.*")
            column.refuse(is_open & (unit != "$"), "a comma that could mark decimals or thousands", _SAY_WHICH)
    if n_numbers["."] >= n_numbers[","]:
        return "."
    table.notes.append(f"Numbers in {table.name} have decimal commas.")
    return ","


def _mark_of_points(columns: Sequence[tuple[Column, pd.Series, str]]) -> str:
    """If every point has three digits after it, then 987 beside 1.234 may well be whole numbers."""
    for rows in (slice(1000), slice(None)):  # The first rows settle nearly every file.
        for _, text, _ in columns:
            if (matches(text.iloc[rows], _pattern(".")) & ~matches(text.iloc[rows], _pattern(","))).any():
                return "."
    for column, text, _ in columns:
        has_point = matches(text, r".*\..*") & matches(text, _pattern(","))
        if has_point.any() and matches(text, r".*\..*\..*")[has_point].any():
            return ","
        if has_point.any() and matches(text, r"-?\d{2,3}").any():
            column.refuse(has_point, "a point that could mark decimals or thousands", _SAY_WHICH)
    return "."


def _from_text(text: pd.Series, unit: str, mark: str) -> tuple[np.ndarray, np.ndarray]:
    if unit != "%" and matches(text, r"-?\d{1,18}|-?[1-8]\d{18}").all():
        return np.array(pa.array(text).cast(pa.int64())), np.zeros(len(text), dtype=bool)
    is_valid = matches(text, _PLAIN_NUMBER if mark == "." else r"-?\d+")
    if not (is_valid | text.isna().to_numpy()).all():
        is_valid = matches(text, _pattern(mark))
        plain = text.where(is_valid).str.replace(rf"[{_OTHER_MARK[mark]}]|{_SPACE}|^\+", "", regex=True)
        plain = plain.str.replace(",", ".")
    else:
        plain = text
    values = np.array(pa.array(plain).cast(pa.float64()), dtype=float)
    return values / 100 if unit == "%" else values, ~is_valid & text.notna().to_numpy()


def _is_typed(values: pd.Series) -> bool:
    return values.dtype.kind in "iufb" or pd.api.types.infer_dtype(values) in (
        "decimal",
        "floating",
        "mixed-integer-float",
    )


def _from_typed(values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    is_whole = values.dtype.kind in "iu" and not values.hasnans and not (values > np.iinfo(np.int64).max).any()
    numbers = values.to_numpy(np.int64, copy=True) if is_whole else values.to_numpy(float, copy=True, na_value=np.nan)
    return numbers, np.zeros(len(values), dtype=bool)
