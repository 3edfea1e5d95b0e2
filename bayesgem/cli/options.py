"""The parsed options, and the groups of them that go to one call of the library."""

from typing import Any

Options = dict[str, Any]

READING = ("time", "unit", "dayfirst", "time_format", "timezone", "missing", "drop_invalid")
FILE = ("sheet", "header", "delimiter", "decimal", "encoding")


def take(options: Options, *names: str) -> Options:
    """Remove and return those of the named options that were given."""
    return {name: options.pop(name) for name in names if name in options}
