"""Summaries that read well in a terminal and in a notebook."""

import html
import re
import textwrap
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self

import pandas as pd

_MAX_ROWS = 60
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Summary(str):
    """What every ``summary()`` returns: plain text, which a notebook shows as HTML.

    Attributes
    ----------
    title : str
    facts : dict of str to str
    notes : tuple of str
        What was assumed, and what limits the result.
    tables : dict of str to DataFrame
    """

    title: str  # type: ignore[assignment]  # Hides str.title, which has no use on a summary.
    facts: dict[str, str]
    notes: tuple[str, ...]
    tables: dict[str, pd.DataFrame]

    def __new__(
        cls,
        title: str,
        facts: Mapping[str, str] | None = None,
        notes: Sequence[str] = (),
        tables: Mapping[str, pd.DataFrame] | None = None,
    ) -> Self:
        facts, tables = dict(facts or {}), dict(tables or {})
        width = max(map(len, facts), default=0)
        lines = [printable(title), *(f"  {name:<{width}}  {printable(value)}" for name, value in facts.items())]
        for heading, table in tables.items():
            lines += ["", heading, textwrap.indent(table_text(table, _MAX_ROWS), "  ")]
        if notes:
            lines += ["", "Notes", *(f"  - {printable(note)}" for note in notes)]
        self = super().__new__(cls, "\n".join(lines))
        self.title, self.facts, self.notes, self.tables = title, facts, tuple(notes), tables
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.title, self.facts, self.notes, self.tables

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        left = ' style="text-align: left"'
        facts = "".join(
            f"<tr><th{left}>{html.escape(name)}</th><td{left}>{html.escape(str(value))}</td></tr>"
            for name, value in self.facts.items()
        )
        parts = [f"<p><strong>{html.escape(self.title)}</strong></p><table>{facts}</table>"]
        for heading, table in self.tables.items():
            shown = _as_text(table.head(_MAX_ROWS)).to_html(index=False, border=0) if len(table) else "<p>(none)</p>"
            parts.append(f"<p><strong>{html.escape(heading)}</strong></p>{shown}")
            parts += [f"<p>{_rest(table, _MAX_ROWS)}</p>"] if len(table) > _MAX_ROWS else []
        if self.notes:
            parts.append(f"<ul>{''.join(f'<li>{html.escape(note)}</li>' for note in self.notes)}</ul>")
        # The classes keep MathJax, in its versions 2 and 3, from typesetting a label such as $x$.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def table_text(table: pd.DataFrame, max_rows: int | None = None) -> str:
    """Return a table as aligned text, with short numbers and durations and whole labels."""
    if table.empty:
        return "(none)"
    text = _as_text(table.iloc[:max_rows]).to_string(index=False)
    return text if max_rows is None or len(table) <= max_rows else f"{text}\n{_rest(table, max_rows)}"


def short(value: object) -> str:
    """Return a number with three significant digits, a duration such as "1h 30min", or anything else as text."""
    if value is None or value is pd.NaT or value is pd.NA or (isinstance(value, Real) and value != value):
        return "-"
    if isinstance(value, pd.Timedelta):
        return _short_duration(value)
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
    return printable(value)


def printable(value: object) -> str:
    """Return text in which line breaks and terminal control codes are spelled out, so that they do nothing."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match.group())[1:-1], str(value))


def _short_duration(value: pd.Timedelta) -> str:
    """Name the two largest units, which is exact for any round duration and close for the others."""
    if value < pd.Timedelta(0):
        return f"-{_short_duration(-value)}"
    seconds = value / pd.Timedelta(seconds=1)
    if seconds < 60:
        return f"{seconds:.3g}s" if seconds >= 1 or seconds == 0 else f"{seconds * 1000:.3g}ms"
    step = 1 if seconds < 3600 else 60 if seconds < 86400 else 3600
    rounded = pd.Timedelta(seconds=round(seconds / step) * step).components
    return " ".join(f"{n}{unit}" for n, unit in zip(rounded[:4], ("d", "h", "min", "s"), strict=True) if n)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    table = table.reset_index() if any(table.index.names) else table
    return table.astype(object).map(short).rename(columns=printable)


def _rest(table: pd.DataFrame, shown: int) -> str:
    return f"... and {len(table) - shown:,} more rows"
