"""CSV and TSV files, plain or compressed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle

from bayesgem.errors import InputError
from bayesgem.tables.grid import HEAD_ROWS, grid_table, refuse_overflow
from bayesgem.tables.table import MAX_COLUMNS, Column, FileOptions, Table, check_size

# In order of preference. A wider choice would guess among code pages that a few accented letters cannot tell apart.
_ENCODINGS = ["utf_8", "cp1252"]
_WIDE_ENCODINGS = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
_DELIMITERS = "\t;|,"  # The comma is last because it also occurs inside numbers.
_SNIFFED_ROWS = 200
_DECIMAL = re.compile(r"-?\d+(,\d+)?")
_CELLS_PER_CHUNK = 500_000
_BLOCK_BYTES = 2**24


def delimited_table(path: Path, expected: Collection[str], options: FileOptions) -> Table:
    """Open a text file as a table."""
    name = str(path)
    content = read_bytes(path, count_rows=True)
    encoding = options.encoding or _encoding(name, content)
    file = max(
        (_TextFile(name, content, encoding, d) for d in options.delimiter or _DELIMITERS), key=_TextFile.regularity
    )
    records = []
    for _, record in islice(file.records(), HEAD_ROWS):
        check_size(name, n_columns=len(record))
        records.append(record)
    if not records:
        raise InputError(f"{name} is empty. It needs a header and at least one row below it.")
    width = max(map(len, records)) + 1

    def chunks() -> Iterator[pd.DataFrame]:
        n_records = 0
        for chunk in file.chunks(width):
            n_records += len(chunk)
            for number in range(n_fields, width):
                beyond = chunk[number].loc[first_row:]
                refuse_overflow(Column(table, last_name, beyond[beyond != ""]), n_fields)
            yield chunk
        if n_records < content.count(b"\n") and b'"' in content:
            # A quote that is never closed swallows the rows after it; only a strict pass notices.
            sum(1 for _ in file.records(strict=True))

    head = pd.DataFrame([record + [""] * (width - len(record)) for record in records], dtype=object)
    table = grid_table(name, head, chunks, file.row_numbers, expected, options)
    first_row = table.head.index[0] if len(table.head) else len(records)
    # Empty fields of the header count: a spreadsheet writes them above a column of loose remarks.
    n_fields = len(records[max(first_row - 1, 0)])
    last_name = table.columns[:n_fields][-1]
    if encoding == "cp1252" and options.encoding is None:
        table.notes.append(f"{name} was read as Windows-1252 text; encoding= names another.")
    return table


def _encoding(name: str, content: bytes) -> str:
    choices = _WIDE_ENCODINGS if 0 in content[:8] or content[:2] in (b"\xff\xfe", b"\xfe\xff") else _ENCODINGS
    if choices == _ENCODINGS and re.search(rb"\xc3[\xa0-\xbc]|^\xef\xbb\xbf", content[:_BLOCK_BYTES]):
        choices = choices[:1]  # Part of it is UTF-8, which a Windows code page would turn into other names.
    # Its own ranking takes a short UTF-8 file with a euro sign for Windows text, and colour codes for binary data.
    fits = charset_normalizer.from_bytes(content, cp_isolation=choices, threshold=float("inf"))
    for encoding in choices:
        if any(encoding in fit.could_be_from_charset for fit in fits):
            return "utf-8-sig" if encoding == "utf_8" else encoding.replace("_", "-")
    raise InputError(
        f"{name} is not all UTF-8, UTF-16 or Windows-1252 text. Name its encoding with encoding=, or give a CSV, "
        "TSV, Parquet, XES or xlsx file with its usual extension."
    )


@dataclass(frozen=True)
class _TextFile:
    name: str
    content: bytes
    encoding: str
    delimiter: str

    @contextmanager
    def opened(self) -> Iterator[io.TextIOWrapper]:
        limit = csv.field_size_limit(2**31 - 1)
        try:
            yield io.TextIOWrapper(io.BytesIO(self.content), self.encoding)
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{self.name} cannot be read as {self.encoding} text ({error}). "
                "Save it as UTF-8, or name its encoding with encoding=."
            ) from None
        except (pd.errors.ParserError, csv.Error) as error:
            raise InputError(
                f"{self.name} cannot be split into fields at {self.delimiter!r} ({str(error).strip()}). "
                "Look there for a stray quote or delimiter, or name the delimiter with delimiter=."
            ) from None
        finally:
            csv.field_size_limit(limit)

    def regularity(self) -> int:
        """Score the delimiter by the rows that it splits, and by those that it splits alike."""
        records = [record[: MAX_COLUMNS + 1] for _, record in islice(self.records(), _SNIFFED_ROWS)]
        if records and len(records[0]) == 1 and all(_DECIMAL.fullmatch(self.delimiter.join(r)) for r in records[1:]):
            return 0  # One column, perhaps with decimal commas.
        widths = Counter(len(record) for record in records if len(record) > 1)
        return widths.total() + max(widths.values(), default=0)

    def records(self, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield the records that pandas sees, each with its row number in a spreadsheet, where blank lines count."""
        with self.opened() as text:
            number = 0
            try:
                for number, record in enumerate(csv.reader(text, strict=strict, **self._dialect()), start=1):
                    if len(record) > 1 or "".join(record).strip(" \t"):
                        yield number, record
            except csv.Error as error:
                raise csv.Error(f"{error} in row {number + 1}") from None

    def row_numbers(self, positions: Sequence[int]) -> list[int]:
        wanted = set(positions)
        records = enumerate(islice(self.records(), max(wanted, default=0) + 1))
        numbers = {position: number for position, (number, _) in records if position in wanted}
        return [numbers.get(position, position + 1) for position in positions]

    def chunks(self, width: int) -> Iterator[pd.DataFrame]:
        layout = {"header": None, "names": range(width), "chunksize": _CELLS_PER_CHUNK // width + 1}
        with self.opened() as text, pd.read_csv(text, dtype=object, na_filter=False, **layout, **self._dialect()) as r:
            yield from r

    def _dialect(self) -> dict[str, Any]:
        return {"delimiter": self.delimiter, "skipinitialspace": True}


def read_bytes(path: Path, *, count_rows: bool = False) -> bytes:
    """Return a file's content, unpacked. A large one is measured first, so that refusing it takes no memory."""
    check_size(str(path), n_bytes=path.stat().st_size)
    kept: list[bytes] = []
    n_bytes = n_rows = 0
    for block in _blocks(path):
        n_bytes, n_rows = n_bytes + len(block), n_rows + (block.count(b"\n") or block.count(b"\r") if count_rows else 0)
        check_size(str(path), n_bytes=n_bytes, n_rows=n_rows - 1)
        kept = [*kept, block] if n_bytes <= 16 * _BLOCK_BYTES else []
    content = io.BytesIO()
    content.writelines(kept or _blocks(path))
    return content.getvalue()


def _blocks(path: Path) -> Iterator[bytes]:
    # pandas would need another package for Zstandard.
    is_zstd = path.suffix.lower() in (".zst", ".zstd")
    with (
        pa.input_stream(path, "zstd") if is_zstd else get_handle(path, "rb", compression="infer", is_text=False) as file
    ):
        while block := (file if is_zstd else file.handle).read(_BLOCK_BYTES):
            yield block
