"""Names from the cells of a column, and the cells that stand for nothing."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesgem.tables.table import TEXT, Column

_SPREADSHEET_ERROR = r"#(?:N/[AD]|NV|[A-Z¡¿][A-Z/0]{2,}[!?])"
_MISSING = (
    rf"(?i:n[./]?[ad]\.?|k\.a\.|-?nan|nat|<na>|null|none|missing|\\n|[-\x{{2013}}\x{{2014}}.?:…]*|{_SPREADSHEET_ERROR})"
)


def read_names(column: Column) -> tuple[np.ndarray, list[str]]:
    """Return each row's index into the sorted distinct names, -1 for an empty or error cell, and those names."""
    # Objects go by their text, because 1, 1.0 and True are one key to a hash table but three names.
    codes, distinct = pd.factorize(column.text if column.values.dtype == object else column.values)
    if distinct.dtype.kind == "f" and (codes < 0).any():
        distinct = pd.Series(distinct).convert_dtypes()  # pandas makes floats of whole numbers if one is missing.
    texts = [str(value).strip() for value in distinct.to_numpy(object)]
    # Of the spellings that look alike, the plainest stands for all.
    keys = {text: as_seen(text) for text in texts if not (text.isascii() and text.isprintable())}
    spellings = {key: text for text, key in sorted(keys.items())} | {text: text for text in texts}
    texts = [spellings[keys[text]] if keys.get(text) else keys.get(text, text) for text in texts]
    found = pd.Series(sorted(set(texts)), dtype=TEXT)
    names = found[~matches(found, f"{_SPREADSHEET_ERROR}|")].tolist()
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers.get(text, -1) for text in texts] + [-1], dtype=np.int32)[codes], names


def as_seen(name: str) -> str:
    """Return a name without what the eye cannot tell: padding, colour codes, the kind of space or of accent."""
    visible = re.sub(r"\x1b\[[\d;]*m|[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", name))
    return re.sub("[\u00a0\u202f]", " ", visible).strip()


def joined_names(parts: Sequence[tuple[np.ndarray, list[str]]], link: str) -> tuple[np.ndarray, list[str]]:
    """Join several results of `read_names`. The first part makes a name, and the others add to it where filled."""
    index, names = parts[0]
    for other, endings in parts[1:]:
        size, texts = len(endings) + 1, ["", *(link + ending for ending in endings)]
        pairs, index = np.unique(index.astype(np.int64) * size + other + 1, return_inverse=True)
        spelled = [names[pair // size] + texts[pair % size] if pair >= 0 else None for pair in pairs]
        names = sorted(set(filter(None, spelled)))
        index = pd.Index(names, dtype=object).get_indexer(spelled).astype(np.int32)[index]
    return index, names


def is_missing(text: pd.Series) -> np.ndarray:
    """Mark the cells that are empty, or hold a word for a missing value or a spreadsheet's error."""
    return matches(text.str.strip(), _MISSING)


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    """Mark the cells that match a pattern as a whole."""
    return np.array(pc.match_substring_regex(pa.array(text), f"^(?:{pattern})$").fill_null(False), dtype=bool)
