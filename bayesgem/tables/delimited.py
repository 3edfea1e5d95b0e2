"""CSV and TSV files, plain or compressed."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import clevercsv
import pandas as pd
from pandas.io.common import get_handle

from bayesgem.errors import InputError
from bayesgem.tables.grid import HEAD_ROWS, grid_table, refuse_overflow
from bayesgem.tables.table import MAX_BYTES, Column, FileOptions, Table, check_size

# A wider choice would guess among code pages that a few accented letters cannot tell apart.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_DELIMITERS = [",", ";", "\t", "|"]
_SNIFFED_CHARACTERS = 10_000
_CELLS_PER_CHUNK = 500_000
_BLOCK_BYTES = 2**24


def delimited_table(path: Path, expected: Collection[str], options: FileOptions) -> Table:
    """Open a text file as a table."""
    name = str(path)
    content = _read_bytes(path)
    encoding = (
        options.encoding
        or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    if encoding is None:
        raise InputError(f"{name} is not a text file. Give a CSV, TSV, Parquet or xlsx file with its usual extension.")
    first_line = re.split(b"[\r\n]", content[:_BLOCK_BYTES], maxsplit=1)[0]
    check_size(name, n_columns=max(first_line.count(delimiter.encode()) for delimiter in _DELIMITERS) + 1)
    file = _TextFile(name, content, encoding, options.delimiter or ",")
    if options.delimiter is None:
        with file.opened() as text:
            dialect = clevercsv.Sniffer().sniff("".join(text.readlines(_SNIFFED_CHARACTERS)) or "\n", _DELIMITERS)
        file = replace(file, delimiter=getattr(dialect, "delimiter", "") or file.delimiter)

    records = [record for _, record in islice(file.records(), HEAD_ROWS)]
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
    first_row = len(records) - len(table.head)
    # Empty fields of the header count: a spreadsheet writes them above a column of loose remarks.
    n_fields = len(records[max(first_row - 1, 0)])
    last_name = table.columns[:n_fields][-1]
    if encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
        table.notes.append(f"{name} was read as {encoding} text; encoding= names another.")
    return replace(table, delimiter=file.delimiter)


@dataclass(frozen=True)
class _TextFile:
    name: str
    content: bytes
    encoding: str
    delimiter: str

    @contextmanager
    def opened(self) -> Iterator[io.TextIOWrapper]:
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


def _read_bytes(path: Path) -> bytes:
    check_size(str(path), n_bytes=path.stat().st_size)
    content = io.BytesIO()
    with get_handle(path, "rb", compression="infer", is_text=False) as file:
        while content.tell() <= MAX_BYTES and (block := file.handle.read(_BLOCK_BYTES)):
            content.write(block)
    check_size(str(path), n_bytes=content.tell())
    return content.getvalue()
