"""A table whose header is known and whose columns load on request, and errors that point at its rows."""

import inspect
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.messages import counted, listed, quoted, suggestion

MAX_ROWS = 100_000_000
MAX_COLUMNS = 5000
MAX_BYTES = 4 * 2**30
TEXT = pd.StringDtype("pyarrow")
_ROWS_NAMED = 5
_INDEX_NAME = re.compile(r"(unnamed \d+( \d+)?|index|level \d|\.\.\.1)?")
_ID_NAME = re.compile(
    r"(.* )?(id|ids|uuid|streams?|cases?|patient|subject|participant|person|user|customer|client|account|session|visit"
    r"|device|machine|unit|host|site|station|trace|sequence|recording|run|trial|episode|batch|experiment|entity"
    r"|firm|company|country|store|ticker|school|animal|player|game)"
    r" ?(id|name|no|nr|number|key|#)?"
)


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """What a reader cannot always tell from the file. See the manual's page on input formats."""

    sheet: str | int | None = None
    header: int | None = None
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    missing: Any = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], reader: Callable[..., object]) -> FileOptions:
        """Take the keywords that `reader` does not name itself, and refuse those that nothing knows."""
        own = [option.name for option in fields(cls)]
        for name in keywords.keys() - own:
            known = [*own, *inspect.signature(reader).parameters]
            raise TypeError(f"Unexpected keyword argument {name!r}.{suggestion(name, known, cutoff=0.75)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.missing is not None:
            object.__setattr__(self, "missing", tuple(as_names(self.missing)))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise InputError(f"delimiter must be one character, not {self.delimiter!r}.")
        if self.header is not None and (not isinstance(self.header, int) or self.header < 0):
            raise InputError(f"header must be the header's row number, from 1, or 0 for none; not {self.header!r}.")


@dataclass(frozen=True, eq=False)
class Table:
    """A source with a header.

    Attributes
    ----------
    name : str
        How messages refer to the source.
    columns : tuple of str
        The header; a column without a name has ``""``.
    head : DataFrame
        The first rows, with columns numbered from 0, to judge columns that are not loaded.
    load : callable
        Takes column numbers; returns those columns, and per row whether all its cells are empty.
    locate : callable
        Takes index values of a loaded frame; returns the row numbers that the user sees.
    is_typed : bool
        False where every cell is text, as in a CSV file.
    notes : list of str
        What was assumed so far; the functions that read cells add to it.
    index_levels : tuple of int
        The columns that are a frame's index.
    has_decimal_points : bool
        Whether the format, or a cell's type, says that a point marks decimals.
    """

    name: str
    columns: tuple[str, ...]
    head: pd.DataFrame
    load: Callable[[Sequence[int]], tuple[pd.DataFrame, np.ndarray]]
    locate: Callable[[Sequence[int]], Sequence[object]]
    is_typed: bool
    options: FileOptions
    notes: list[str] = field(default_factory=list)
    index_levels: tuple[int, ...] = ()
    has_decimal_points: bool = False

    def find(self, *names: str) -> int | None:
        """Return the number of the first of these columns that exists, ignoring letter case and spacing."""
        for name in names:
            exact = [i for i, column in enumerate(self.columns) if column == name]
            loose = [i for i, column in enumerate(self.columns) if name_key(column) == name_key(name) != ""]
            if matches := exact or loose:
                self._check_copies(matches)
                return matches[0]
        return None

    def require(self, role: str, given: object, defaults: Sequence[str] = (), *, advice: str | None = None) -> int:
        """Return the number of the column that the user named for a role, or else of one with a default name."""
        names = list(defaults) if given is None else [str(given)]
        if (number := self.find(*names)) is None:
            advice = advice or f"Name the right one with {role}=."
            wanted = f"{role} column" if given is None else f"column {quoted(given)} for {role}"
            raise InputError(
                f"{self.name} has no {wanted}.{suggestion(names[0], self.columns)} "
                f"Its columns are {listed(self.columns, 60)}. {advice}"
            )
        return number

    def read(self, numbers: Sequence[int], *, keep_empty_rows: bool = False) -> list[Column]:
        """Load these columns."""
        frame, is_empty = self.load(list(dict.fromkeys(numbers)))
        if is_empty.any() and not keep_empty_rows:
            frame = frame[~is_empty]
        return [Column(self, self.columns[number], frame[number]) for number in numbers]

    def sample(self, number: int) -> Column:
        """Return the first rows of a column, in a table of its own whose notes nobody reads."""
        return Column(replace(self, notes=[]), self.columns[number], self.head[number])

    def is_saved_index(self, number: int) -> bool:
        """Tell whether a column is named like the row index that pandas or R writes, or has no name at all."""
        return _INDEX_NAME.fullmatch(name_key(self.columns[number])) is not None

    def is_named_like_id(self, number: int) -> bool:
        """Tell whether a column's name suggests that it says whose rows these are."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", " ", self.columns[number])
        return _ID_NAME.fullmatch(name_key(spaced)) is not None

    def _check_copies(self, numbers: Sequence[int]) -> None:
        if len(numbers) > 1:
            first, *others = self.read(numbers)
            if not all(first.values.equals(other.values) for other in others):
                raise InputError(
                    f"{self.name} has {len(numbers)} different columns named {quoted(first.name)}. "
                    "Rename or remove all but one."
                )


@dataclass(frozen=True, eq=False)
class Column:
    """The cells of one column, with what is needed to point at them."""

    table: Table
    name: str
    values: pd.Series

    @cached_property
    def text(self) -> pd.Series:
        """The cells as text, with ``""`` for the missing ones."""
        if self.values.dtype == TEXT and not self.table.is_typed:
            return self.values
        try:
            return self.values.astype(TEXT).fillna("")
        except UnicodeError:  # Bytes, or half of a surrogate pair. An unused column may hold anything.
            spelled = self.values.map(lambda cell: str(cell).encode(errors="backslashreplace").decode(), "ignore")
            return spelled.astype(TEXT).fillna("")

    def where(self, mask: np.ndarray) -> Column:
        """Return the rows that a mask selects."""
        return replace(self, values=self.values[mask])

    def rows(self, mask: np.ndarray) -> str:
        """Return "row 4" or "rows 4, 9, 12, 13, 20 and 7 more"."""
        index = self.values.index[mask]
        shown = ", ".join(map(str, self.table.locate(list(index[:_ROWS_NAMED]))))
        more = f" and {len(index) - _ROWS_NAMED:,} more" if len(index) > _ROWS_NAMED else ""
        return f"row{'s' if len(index) > 1 else ''} {shown}{more}"

    def refuse(self, mask: np.ndarray | pd.Series, problem: str, advice: str) -> None:
        """Raise an error that counts and names the rows in the mask, if there are any."""
        mask = np.asarray(mask, dtype=bool)
        if mask.any():
            example = self.where(mask).text.iloc[0]
            such_as = f", such as {quoted(example)}" if example.strip() else ""
            raise InputError(
                f"{self.table.name}, column {quoted(self.name)}: {counted(int(mask.sum()), 'row')} with {problem}"
                f"{such_as} ({self.rows(mask)}). {advice}"
            )


def as_names(given: object) -> list[str]:
    """Return a keyword that takes one name or several as a list without repeats."""
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [] if given is None else [given]
    return list(dict.fromkeys(str(name).strip() for name in names))


@lru_cache(maxsize=2 * MAX_COLUMNS)
def name_key(name: str) -> str:
    """Return a column name without the differences that people do not mean: letter case, spacing and separators."""
    return re.sub(r"[\s_:\ufeff]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def check_size(name: str, *, n_rows: int = 0, n_columns: int = 0, n_bytes: int = 0) -> None:
    """Refuse a source past the limits, before it fills the memory."""
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has {n_columns:,} columns, above the limit of {MAX_COLUMNS:,}. Each row must be one time or one "
            "event: transpose the data if they are the other way round, or keep only the columns that you need."
        )
    if n_rows > MAX_ROWS or n_bytes > MAX_BYTES:
        limit = f"{MAX_ROWS:,} rows" if n_rows > MAX_ROWS else f"{MAX_BYTES / 2**30:g} GiB, uncompressed"
        raise InputError(f"{name} is larger than the limit of {limit}. Use a part of it, or fewer columns.")
