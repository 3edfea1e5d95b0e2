"""Pictures of what led to an event or to a value."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from bayesgem.display import printable, short
from bayesgem.errors import InputError
from bayesgem.messages import counted
from bayesgem.plots.style import (
    BLUE,
    FONT_SIZE,
    GREY,
    INK,
    ORANGE,
    describe,
    has_columns,
    legend_below,
    name_rows,
    new_axes,
    plain,
    time_axis,
    wrapped_names,
)

_MAX_BARS = 14


def explanation(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the result of ``explain()``, or the rows of it that you have picked.

    A DBN's is drawn as steps that add up to the observed value. For events, one event gets its possible causes,
    and several get each cause's average share. Trees are drawn over time, with their roots marked; of several
    streams, the largest tree alone.

    Parameters
    ----------
    table : DataFrame
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
    >>> bg.plots.explanation(fit.explain().query("label == 'D'")).get_yticklabels()[0].get_text()
    'A'
    """
    is_events = has_columns(table, "stream", "time", "label", "cause", "cause_time", "probability")
    if not is_events and not has_columns(table, "cause", "lag", "contribution"):
        raise InputError("explanation() draws the table that a fit's explain() returns.")
    if table.empty:
        raise InputError("This explanation has no rows, so there is nothing to draw.")
    if not is_events:
        return _waterfall(table, ax)
    if "root" in table:
        return _trees(table, ax)
    return _causes(table, ax) if table["label"].nunique() == 1 else _shares(table, ax)


def subject(table: pd.DataFrame) -> str:
    """Say which value a DBN's explanation is about."""
    if not {"variable", "time", "value"} <= set(table.attrs):
        return "What adds up to the value"
    time = table.attrs["time"]
    when = " in ".join(map(printable, time[::-1])) if isinstance(time, tuple) else printable(time)
    return f"Why {printable(table.attrs['variable'])} was {short(table.attrs['value'])} at {when}"


def _waterfall(table: pd.DataFrame, ax: Axes | None) -> Axes:
    is_edge = table["lag"].notna().to_numpy()
    names = [
        f"{cause}, lag {int(lag)}" if has_lag else f"({cause})"
        for cause, lag, has_lag in zip(table["cause"], table["lag"], is_edge, strict=True)
    ]
    parts = pd.Series(table["contribution"].to_numpy(float), names)
    causes = _with_the_rest(parts[is_edge].sort_values(key=abs, ascending=False), "other cause")
    rest = parts[~is_edge]
    steps = pd.concat([rest.iloc[:1], causes, rest.iloc[1:]])
    colours = np.where(steps > 0, ORANGE, BLUE)
    colours[: len(rest.iloc[:1])] = colours[len(steps) - len(rest.iloc[1:]) :] = GREY
    ax, ends = new_axes(ax, 7, 1.7 + 0.3 * len(steps)), steps.cumsum().to_numpy()
    bars = ax.barh(range(len(steps) + 1), [*steps, ends[-1]], 0.65, left=[0, *ends[:-1], 0], color=[*colours, INK])
    ax.vlines(ends, np.arange(len(steps)), np.arange(len(steps)) + 1, color=INK, linewidth=0.5)
    texts = [*(("+" if value > 0 else "") + short(value) for value in steps), short(float(ends[-1]))]
    ax.bar_label(bars, texts, padding=3, fontsize=FONT_SIZE - 1)
    name_rows(ax, [*steps.index, "observed"], max_lines=1)
    ax.use_sticky_edges = False
    ax.margins(x=0.12)
    return describe(ax, title=subject(table), x="contribution, in the variable's unit")


def _causes(table: pd.DataFrame, ax: Axes | None) -> Axes:
    events, label = table[["stream", "time"]].drop_duplicates(), table["label"].iloc[0]
    names = table["cause"].astype(object)
    if len(events) == 1:
        delays = (table["time"] - table["cause_time"]).map(lambda delay: f"{short(delay)} before", na_action="ignore")
        names = names + ", " + delays.astype(object).fillna("other events")
        title = f"What led to {label} in stream {events['stream'].iloc[0]} at {_moment(events['time'].iloc[0])}"
    else:
        title = f"What led to {counted(len(events), 'event')} of {label}"
    shares = table["probability"].groupby(names, dropna=False).sum() / len(events)
    shares = _with_the_rest(shares.sort_values(ascending=False), "other cause")
    ax = new_axes(ax, 7, 1.5 + 0.3 * len(shares))
    bars = ax.barh(range(len(shares)), shares, 0.65, color=np.where(shares.index.isna(), GREY, ORANGE))
    ax.bar_label(bars, fmt="%.2f", padding=3, fontsize=FONT_SIZE - 1)
    name_rows(ax, list(shares.index.astype(object).fillna("(background)")), max_lines=1)
    ax.set_xlim(0, 1.05)
    return describe(ax, title=title, x="probability of being the cause")


def _shares(table: pd.DataFrame, ax: Axes | None) -> Axes:
    totals = table.groupby(["cause", "label"], dropna=False)["probability"].sum().unstack(fill_value=0)
    shares, names = totals / totals.sum(), list(totals.index.astype(object).fillna("(background)"))
    room = 0.07 * min(max(map(len, [*names, *shares.columns])), 50)
    ax = new_axes(ax, *np.clip(0.3 * np.array(shares.shape[::-1]), 2.5, 14) + room + (2, 1))
    image = ax.imshow(shares, cmap="Oranges", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.035, 1)), label="share of the label's events")
    name_rows(ax, names, max_lines=1)
    ax.set_xticks(range(shares.shape[1]), wrapped_names(list(shares.columns), 50, 1), rotation=90, **plain())
    return describe(ax, title="What led to each label's events", x="label", y="cause")


def _trees(table: pd.DataFrame, ax: Axes | None) -> Axes:
    tree = ["stream", "root", "root_time"]
    if table["stream"].nunique() > 1:
        table = table[(table[tree] == table[tree].iloc[table["tree_size"].argmax()]).all(axis=1)]
    table = table.sort_values("time", kind="stable")
    is_root = table["cause_time"].isna().to_numpy()
    caused = table[~is_root]
    labels = pd.Index([*table["label"], *caused["cause"]]).unique()
    ax = new_axes(ax, 8.5, 2.2 + 0.28 * len(labels))
    times, rows = time_axis(ax, table["time"]), labels.get_indexer(table["label"])
    keys = [
        *ax.plot(times[is_root], rows[is_root], "D", color=ORANGE, markersize=6, zorder=4, label="root"),
        *ax.plot(times[~is_root], rows[~is_root], "o", color=INK, markersize=3, zorder=3, label="event"),
        Line2D([], [], color=BLUE, linewidth=0.8, label="from its likeliest cause"),
    ]
    if len(caused):
        starts = np.column_stack(
            [ax.convert_xunits(time_axis(ax, caused["cause_time"])), labels.get_indexer(caused["cause"])]
        )
        ends = np.column_stack([ax.convert_xunits(times[~is_root]), rows[~is_root]])
        # Links bow, or those within a label's row would hide each other.
        along = np.linspace(0, 1, 12)[:, None]
        curves = starts[:, None] + along * (ends - starts)[:, None] - along * (1 - along) * (0, 1)
        ax.add_collection(LineCollection(list(curves), colors=BLUE, linewidths=0.4 + caused["probability"], alpha=0.6))
    name_rows(ax, list(labels), max_lines=1)
    ax.grid(axis="y", color=GREY, linewidth=0.3, alpha=0.6)
    legend_below(ax, keys)
    # The root may lie before the rows that were picked, so it is named as well as marked.
    (stream, root, time), count = next(iter(table.value_counts(tree).items()))
    share = f"{count:,} of " * (count < len(table)) + counted(len(table), "event")
    title = f"Stream {stream}: {share} from the root {root} at {_moment(time)}"
    return describe(ax, title=title, x="time")


def _moment(time: Any) -> str:
    return f"{time:.{max(6, len(str(int(time))))}g}" if isinstance(time, float) else printable(time)


def _with_the_rest(parts: pd.Series, noun: str) -> pd.Series:
    if len(parts) <= _MAX_BARS + 1:
        return parts
    rest = parts.iloc[_MAX_BARS:]
    return pd.concat([parts.iloc[:_MAX_BARS], pd.Series({f"({counted(len(rest), noun)})": rest.sum()})])
