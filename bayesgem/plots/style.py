"""What all pictures share: colours, new figures, and users' names as plain text."""

import re
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, font_manager, rcParams, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesgem.arguments import known_name
from bayesgem.display import printable, short
from bayesgem.errors import InputError
from bayesgem.messages import listed

# From Okabe and Ito's palette, which people with any kind of colour blindness can tell apart.
ORANGE = "#D55E00"
BLUE = "#0072B2"
GREY = "#8C8C8C"
INK = "#222222"
FONT_SIZE = 9
_ROUND_DURATIONS = (*("1ms", "10ms", "100ms", "1s", "10s", "1min", "10min", "1h", "6h", "1D", "7D", "30D", "365D"),)
_FINER_DURATIONS = ("3s", "30s", "3min", "30min", "2h", "3h", "12h", "2D", "3D", "14D", "90D", "180D")
_WIDE_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "PingFang SC", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI")


class _Wrapper(textwrap.TextWrapper):
    """Also breaks after an underscore, as in hypoglycemic_symptoms."""

    wordsep_re = re.compile(r"(\s+|[^\s_-]*[_-])")


def new_axes(ax: Axes | None, width: float = 6.4, height: float = 3.8) -> Axes:
    """Return `ax`, or the axes of a new figure of this size in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=FONT_SIZE)
    return ax


def plain() -> dict[str, Any]:
    """Return the text properties under which a name such as $x$ is drawn as typed, in any script that has a font."""
    return {"parse_math": False, "usetex": False, "fontfamily": [*rcParams["font.family"], *_installed_wide_fonts()]}


def wrapped(name: object, width: int = 24, max_lines: int = 2) -> str:
    """Break a long name into lines. One that is still too long loses its middle, because ends tell names apart."""
    text = printable(name)
    lines = _Wrapper(width).wrap(text) or [text]
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = [f"\u2026{text[1 - width :]}"] if max_lines > 1 else [_cut(text, width)]
    return "\n".join(lines)


def wrapped_names(names: Sequence[str], width: int, max_lines: int) -> list[str]:
    """Wrap each name, and keep whole those that would look alike if they were cut."""
    texts = [wrapped(name, width, max_lines) for name in names]
    return [printable(name) if texts.count(text) > 1 else text for name, text in zip(names, texts, strict=True)]


def describe(ax: Axes, *, title: str = "", x: str = "", y: str = "") -> Axes:
    """Set the title and the axis labels."""
    ax.set_title(wrapped(title, 64), loc="left", fontsize=FONT_SIZE + 2, **plain())
    ax.set_xlabel(wrapped(x, 64), fontsize=FONT_SIZE + 1, **plain())
    ax.set_ylabel(wrapped(y, 40), fontsize=FONT_SIZE + 1, **plain())
    return ax


def name_rows(ax: Axes, names: Sequence[str], max_lines: int = 2) -> None:
    """Put one name on each whole number of the vertical axis, the first on top."""
    ax.set_yticks(range(len(names)), wrapped_names(names, 36 if max_lines > 1 else 50, max_lines), **plain())
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def legend_below(ax: Axes, handles: Sequence[Artist], *, points: float = 34, columns: int = 3) -> None:
    """Put a legend `points` under the axes, where it cannot hide anything."""
    if handles:
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": points / FONT_SIZE}
        legend = ax.legend(handles=handles, ncols=columns, frameon=False, fontsize=FONT_SIZE, **place)
        for text in legend.get_texts():
            text.set(**plain())


def time_axis(ax: Axes, times: Any) -> np.ndarray:
    """Prepare the horizontal axis for these times, and return them as the local clock showed them."""
    index = pd.Index(times)
    if isinstance(index, pd.DatetimeIndex):
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
        index = index.tz_localize(None)
    else:
        ax.xaxis.set(major_locator=ticker.MaxNLocator(7, steps=[1, 2, 5, 10]), major_formatter="{x:.10g}")
    return index.to_numpy()


def log_axis(ax: Axes, low: float, high: float) -> None:
    """Make the horizontal axis logarithmic, with plain numbers that suit a narrow range as well as a wide one."""
    ax.set(xscale="log", xlim=(low, high))
    wide = ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=9)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6) if high < 8 * low else wide)
    ax.xaxis.set(major_formatter=lambda value, _: short(float(value)), minor_formatter=ticker.NullFormatter())


def delay_axis(ax: Axes, delays: Any, *, log_from: Any = None, log_to: Any = None) -> np.ndarray:
    """Prepare the horizontal axis for numbers or Timedeltas, and return numbers. With limits it is logarithmic."""
    is_dated = isinstance(pd.Index(delays), pd.TimedeltaIndex)
    second = pd.Timedelta(seconds=1) if is_dated else 1
    values = np.asarray(pd.Index(delays) / second, float)
    marks = pd.to_timedelta(list(_ROUND_DURATIONS)).total_seconds()
    if log_from is not None:
        log_axis(ax, low := log_from / second, high := log_to / second)
        marks = marks[(marks >= low) & (marks <= high)]
        if len(marks) < 3:
            marks = marks.union(pd.to_timedelta(list(_FINER_DURATIONS)).total_seconds())
            marks = marks[(marks >= low) & (marks <= high)]
        marks = marks[:: len(marks) // 9 + 1] if len(marks) > 1 else pd.Index([values.min(), values.max()]).unique()
    else:
        unit = marks[max(marks.searchsorted(values.max() / 3) - 1, 0)]
        marks = unit * ticker.MaxNLocator(6, integer=True).tick_values(0, values.max() / unit)
    if is_dated:
        ax.set_xticks(marks, [short(pd.Timedelta(seconds=mark)) for mark in marks])
        ax.set_xticks([], minor=True)
    return values


def rate_unit(fit: Any) -> str:
    unit = fit.log.time_unit
    words = {"1d": "day", "1h": "hour", "1min": "minute", "1s": "second"}
    return f"events per {'time unit' if unit is None else words.get(short(unit), short(unit))}"


def dot_key(colour: str, marker: str, label: str) -> Line2D:
    return Line2D([], [], color=colour, marker=marker, linestyle="none", label=label)


def interval_rows(ax: Axes, table: pd.DataFrame, colour: str = BLUE, shift: float = 0) -> None:
    """Draw each row's mean as a dot on a bar from its lower to its upper."""
    rows = np.arange(len(table)) + shift
    ax.hlines(rows, table["lower"], table["upper"], color=colour, alpha=0.4, linewidth=5)
    ax.plot(table["mean"], rows, "o", color=colour, markersize=5, clip_on=False)
    ax.grid(axis="y", color=GREY, linewidth=0.3, alpha=0.6)


def share_column(ax: Axes, shares: Sequence[Any], heading: str) -> None:
    """Write each row's shares, one from each of the sequences, to the right of the axes."""
    texts = [
        " \u2192 ".join("-" if pd.isna(share) else f"{share:.0%}" for share in row) for row in zip(*shares, strict=True)
    ]
    side = ax.secondary_yaxis("right")
    side.set_yticks(range(len(texts)), texts)
    side.set_ylabel(heading, fontsize=FONT_SIZE + 1)
    side.tick_params(length=0, labelsize=FONT_SIZE)


def has_columns(table: object, *columns: str) -> bool:
    return isinstance(table, pd.DataFrame) and set(columns) <= set(table.columns)


def choose(name: object, choices: Sequence[str], what: str) -> str:
    """Return `name` if it is among the choices; None picks the only one."""
    if name is None and len(choices) == 1:
        return choices[0]
    if name is None:
        raise InputError(f"Name the {what} to draw: one of {listed(choices)}.")
    return known_name(name, choices, what)


def needs(fit: object, attribute: str, picture: str, kind: str) -> None:
    """Refuse a fit of the other kind of model."""
    if not hasattr(fit, attribute):
        raise InputError(f"{picture}() draws {kind}, not a {type(fit).__name__}.")


def _cut(text: str, width: int) -> str:
    return f"{text[: width // 2]}\u2026{text[1 - width // 2 :]}"


@cache
def _installed_wide_fonts() -> tuple[str, ...]:
    installed = set(font_manager.get_font_names())
    return tuple(font for font in _WIDE_FONTS if font in installed)
