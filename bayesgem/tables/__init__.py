"""The one reader behind `read_events`, `read_series` and `read_knowledge`: sources, columns, numbers and times."""

from bayesgem.tables.cells import read_names
from bayesgem.tables.numbers import read_numbers
from bayesgem.tables.sources import Source, is_source, open_table
from bayesgem.tables.table import Column, FileOptions, Table, name_key
from bayesgem.tables.times import TimeOptions, Times, read_times

__all__ = [
    "Column",
    "FileOptions",
    "Source",
    "Table",
    "TimeOptions",
    "Times",
    "is_source",
    "name_key",
    "open_table",
    "read_names",
    "read_numbers",
    "read_times",
]
