"""Pictures of whole graphs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D

from bayesgem.display import short
from bayesgem.errors import InputError
from bayesgem.messages import counted
from bayesgem.plots.diagram import Arrow, draw_diagram
from bayesgem.plots.flow import flow_order
from bayesgem.plots.pairs import by_precedence, lag_table, pair_table, select
from bayesgem.plots.style import (
    BLUE,
    FONT_SIZE,
    GREY,
    INK,
    ORANGE,
    choose,
    describe,
    legend_below,
    name_rows,
    needs,
    new_axes,
    plain,
    wrapped_names,
)

_MAX_ANNOTATED_NODES, _MAX_NOTED_EDGES, _MAX_UNLINKED_NODES = 15, 16, 12
_THINNEST, _THICKEST = 0.5, 3.0
_SIGNS = {1: ("raises", ORANGE, ">"), -1: ("lowers", BLUE, "|"), 0: ("no clear sign", GREY, ">")}
_DASHES = {"opinion_only": "opinion only", "direction_undecided": "direction undecided"}


def event_graph(
    fit: Any,
    ax: Axes | None = None,
    *,
    focus: str | None = None,
    top: int | str | None = None,
    self_loops: bool | None = None,
    pos: Mapping[Any, Any] | None = None,
    edge_labels: bool | None = None,
) -> Axes:
    """Draw an event model's graph along its flow.

    An orange arrow raises its effect's rate, and a blue line that ends in a bar lowers it. A grey one has an interval
    that spans no effect. The width shows the extra events per event of the cause, and dashes mark an edge that rests
    on opinion only. An edge's label has its rate ratio and window, and its probability if that is below 1.

    Parameters
    ----------
    fit : GEMFit
    ax, focus, top, self_loops, pos, edge_labels
        As for ``fit.plot``.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> ax = bg.plots.event_graph(bg.fit_gem(log, parents={"D": {"A": 15}}))
    >>> [arrow.get_gid() for arrow in ax.patches]
    ['A -> D']
    """
    needs(fit, "labels", "event_graph", "an event model")
    return _graph(fit, fit.labels, _event_note, ax, focus, top, self_loops, pos, edge_labels)


def summary_graph(
    fit: Any,
    ax: Axes | None = None,
    *,
    focus: str | None = None,
    top: int | str | None = None,
    self_loops: bool | None = None,
    pos: Mapping[Any, Any] | None = None,
    edge_labels: bool | None = None,
) -> Axes:
    """Draw a DBN along its flow, with one node per variable.

    Colours show the sign of the slope, as in `event_graph`, and the width its size in standard deviations. Dashes mark
    a lag-0 edge whose direction the data do not decide. An edge's label has its lags, and its probability or stability.

    Parameters
    ----------
    fit : DBNFit or DBNEnsemble
    ax, focus, top, self_loops, pos, edge_labels
        As for ``fit.plot``.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
    >>> len(bg.plots.summary_graph(bg.fit_dbn(series, max_lag=2), top=2).patches)
    2
    """
    needs(getattr(fit, "fit", fit), "variables", "summary_graph", "a DBN")
    return _graph(fit, fit.variables, _dbn_note, ax, focus, top, self_loops, pos, edge_labels)


def unrolled_graph(fit: Any, ax: Axes | None = None) -> Axes:
    """Draw a DBN with one node per variable and time step, and the edges that end at time t.

    Parameters
    ----------
    fit : DBNFit or DBNEnsemble
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
    >>> len(bg.plots.unrolled_graph(bg.fit_dbn(series, max_lag=2)).get_xticks())
    3
    """
    single = getattr(fit, "fit", fit)
    needs(single, "variables", "unrolled_graph", "a DBN")
    variables, edges, max_lag = fit.variables, lag_table(fit), single.max_lag
    n, longest, largest = len(variables), min(max(map(len, variables)), 36), _largest(edges)
    column_inches, row_inches = min(1.5 + 0.03 * n, 8 / max(max_lag, 1)), 0.5 if n < 12 else 0.3
    swing = 1.5 / column_inches  # The room for lag 0, in columns.
    ax = new_axes(ax, max(5.8, 2.6 + column_inches * max_lag + 0.075 * longest), 1.2 + row_inches * max(n, 4))
    columns, rows = np.meshgrid(-np.arange(max_lag + 1), np.arange(n))
    ax.hlines(range(n), -max_lag - 0.2, 0, color=GREY, linewidth=0.3, zorder=0)
    ax.scatter(columns, rows, s=70, c="white", edgecolors=INK, linewidths=0.9, zorder=3)
    arrows = []
    for edge in edges.itertuples():
        arrows.append(_arrow(edge, largest, is_dashed=edge.direction_undecided))
        start, end, lag = variables.index(edge.cause), variables.index(edge.effect), edge.lag
        # Lag 0 swings out to the right; longer lags bow, so that they pass between the nodes on their way.
        bend = (0 if lag == 1 else -0.09) if lag else _swing((start - end) * row_inches)
        shape = {"connectionstyle": f"arc3,rad={bend}", "shrinkA": 5, "shrinkB": 7, "zorder": 4}
        ax.add_patch(arrows[-1].patch((-lag, start), (0, end), **shape))
    name_rows(ax, variables)
    ax.set_xticks(range(-max_lag, 1), [f"t \u2212 {lag}" if lag else "t" for lag in range(max_lag, -1, -1)])
    ax.set_xlim(-max_lag - 0.2, swing)
    ax.tick_params(top=True, labeltop=True, bottom=False, labelbottom=False, length=0)
    ax.spines[:].set_visible(False)
    return _legend(ax, fit, arrows, largest, "" if arrows else "No edges were found")


def edge_map(fit: Any, ax: Axes | None = None, *, lag: int | None = None) -> Axes:
    """Draw a heat map with a row per cause and a column per effect. Orange raises, blue lowers, and grey is unclear.

    Parameters
    ----------
    fit : GEMFit, DBNFit or DBNEnsemble
        The shade is the edges' probability, or with a given threshold their strength; for an ensemble their stability.
    ax : Axes, optional
    lag : int, optional
        For a DBN, the lag to show; by default each pair's largest value over the lags.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> bg.plots.edge_map(bg.fit_gem(log, parents={"D": {"A": 15}})).get_ylabel()
    'cause'
    """
    matrix, quantity = _edge_matrix(fit, lag)
    signed = pair_table(fit) if lag is None else lag_table(fit).loc[lambda edges: edges["lag"] == lag]
    signs = signed.pivot(index="cause", columns="effect", values="sign").reindex_like(matrix).fillna(0).to_numpy()
    n, names, values = len(matrix), list(matrix.index), matrix.to_numpy()
    side, for_names = max(2.8, min(0.45 * n, 3.9 + 0.13 * n, 14)), 0.07 * min(max(map(len, names)), 50)
    ax = new_axes(ax, side + for_names + 2, side + for_names + 0.6)
    top = (values.max() or 1) if quantity.startswith("strength") else 1
    breadth = 0.17 / min(side, ax.bbox.height / ax.figure.dpi)
    for place, sign in enumerate((0, 1, -1)):
        meaning, colour, _ = _SIGNS[sign]
        shades = LinearSegmentedColormap.from_list("", ["white", colour])
        cells = np.ma.masked_where((signs != sign) & bool(sign), values)
        image = ax.imshow(cells, cmap=shades, vmin=0, vmax=top, interpolation="nearest")
        bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03 + place * breadth, 0, breadth, 1)), ticks=[])
        bar.ax.text(0.55, 0.02 * top, meaning, rotation=90, ha="center", va="bottom", fontsize=FONT_SIZE - 1)
    bar.set_ticks(ticker.MaxNLocator(5))
    bar.set_label(quantity)
    bar.ax.tick_params(labelsize=FONT_SIZE)
    name_rows(ax, names, max_lines=1)
    is_short = max(map(len, names)) <= (3 if n < 25 else 2)
    ax.set_xticks(range(n), wrapped_names(names, 50, 1), rotation=0 if is_short else 90, **plain())
    ax.tick_params(length=0, labelsize=min(FONT_SIZE, 480 / n))
    ax.spines[:].set(visible=True, color=GREY, linewidth=0.5)
    for row, column in np.argwhere((values >= 0.05 * top) & (n <= _MAX_ANNOTATED_NODES)):
        value, mark = values[row, column], ("", "+", "\u2212")[int(signs[row, column])]
        colour = "white" if value > 0.7 * top else INK
        ax.text(column, row, f"{mark}{value:.2f}", ha="center", va="center", fontsize=FONT_SIZE - 2, color=colour)
    return describe(ax, x="effect", y="cause")


def _graph(
    fit: Any,
    nodes: Sequence[str],
    note: Callable[[pd.DataFrame, float], str],
    ax: Axes | None,
    focus: str | None,
    top: int | str | None,
    self_loops: bool | None,
    pos: Mapping[Any, Any] | None,
    edge_labels: bool | None,
) -> Axes:
    focus = None if focus is None else choose(focus, nodes, "label" if hasattr(fit, "labels") else "variable")
    pairs = pair_table(fit)
    shown, left_out = select(pairs, len(nodes), focus, top, self_loops)
    edges, largest, arrows = fit.edges, _largest(shown), []
    dashes = next(name for name in _DASHES if name in edges)
    for pair in shown.itertuples():
        rows = edges[(edges["cause"] == pair.cause) & (edges["effect"] == pair.effect)]
        has_note = len(shown) <= _MAX_NOTED_EDGES if edge_labels is None else edge_labels
        text = note(rows, pair.probability) if has_note else ""
        arrows.append(_arrow(pair, largest, text=text, is_dashed=bool(len(rows) and rows[dashes].all())))

    linked = {*shown["cause"], *shown["effect"], focus}
    unlinked = [node for node in nodes if node not in linked]
    is_hidden = focus is not None or bool(arrows and (top is not None or len(unlinked) > _MAX_UNLINKED_NODES))
    if isinstance(pos, Mapping) and focus is None:
        is_hidden = bool(arrows) and not set(map(str, pos)).issuperset(unlinked)
    drawn = [node for node in flow_order(nodes, by_precedence(pairs, shown)) if node in linked or not is_hidden]
    n_loops = int((left_out["cause"] == left_out["effect"]).sum())
    counts = {"pair": len(left_out) - n_loops, "self-loop": n_loops, "node": len(unlinked) * is_hidden}
    absent = [counted(count, noun) for noun, count in counts.items() if count and (noun != "node" or focus is None)]
    remark = f"Left out: {', '.join(absent)}" if absent else "" if arrows else "No edges were found"
    return _legend(draw_diagram(drawn, arrows, ax, focus, pos), fit, arrows, largest, remark)


def _event_note(rows: pd.DataFrame, probability: float) -> str:
    ratios = [f"\u00d7{_rough(row.rate_ratio)} for {short(row.window)}" for row in rows.itertuples()]
    return "\n".join(ratios + _doubt(probability))


def _dbn_note(rows: pd.DataFrame, probability: float) -> str:
    lines = [f"lag {', '.join(map(str, sorted(rows['lag'])))}"] if len(rows) else []
    if "stability" in rows and len(rows):
        return "\n".join([*lines, f"{rows['stability'].max():.0%} stable"])
    return "\n".join(lines + _doubt(probability))


def _doubt(probability: float) -> list[str]:
    return [f"p = {probability:.2f}"] * bool(probability < 0.995)


def _edge_matrix(fit: Any, lag: int | None) -> tuple[pd.DataFrame, str]:
    if not hasattr(fit, "variables"):
        needs(fit, "labels", "edge_map", "a fit")
        if lag is not None:
            raise InputError("An event model has no lags. Leave lag= out.")
        return fit.edge_probabilities, "probability"
    values = fit.stability if hasattr(fit, "stability") else fit.edge_probabilities
    values = fit.strengths if values.isnull().all() else values
    quantity = values.name
    if lag is None:
        return values.max("lag").to_pandas(), f"{quantity}, largest over the lags"
    if lag not in values["lag"]:
        raise InputError(f"lag must be from 0 to {int(values['lag'].max())}, not {lag!r}.")
    return values.sel(lag=lag).to_pandas(), f"{quantity} at lag {lag}"


def _largest(pairs: pd.DataFrame) -> float:
    """The size of the widest arrow, or NaN if none is known. A self-loop can dwarf the rest, so it counts last."""
    known = pairs[np.isfinite(pairs["magnitude"]) & (pairs["magnitude"] > 0)]
    between = known[known["cause"] != known["effect"]]
    return float((between if len(between) else known)["magnitude"].max())


def _arrow(pair: Any, largest: float, **look: Any) -> Arrow:
    look |= {"colour": _SIGNS[pair.sign][1], "bar": pair.sign < 0, "is_faint": not pair.in_graph}
    return Arrow(cause=pair.cause, effect=pair.effect, width=_width(pair.magnitude / largest), **look)


def _swing(inches: float) -> float:
    """Return the bend that takes a vertical edge of this length out to the right, the longer the further."""
    return float(2 * 1.4 * np.tanh(abs(inches) ** 0.7 / 2.4) / inches)


def _width(share: float) -> float:
    return float(_THINNEST + (_THICKEST - _THINNEST) * np.clip(np.nan_to_num(share, nan=0.3), 0, 1) ** 0.7)


def _rough(value: float) -> str:
    return short(float(f"{value:.2g}"))


def _key(label: str, colour: str = INK, *, width: float = 1.6, **style: Any) -> Line2D:
    return Line2D([], [], label=label, color=colour, linewidth=width, markeredgewidth=1.6, markersize=6, **style)


def _legend(ax: Axes, fit: Any, arrows: Sequence[Arrow], largest: float, remark: str) -> Axes:
    is_events, colours = hasattr(fit, "labels"), {arrow.colour for arrow in arrows}
    keys = [_key(meaning, colour, marker=head) for meaning, colour, head in _SIGNS.values() if colour in colours]
    if any(arrow.is_dashed for arrow in arrows):
        keys.append(_key(list(_DASHES.values())[not is_events], linestyle=(0, (3, 1.5))))
    if any(arrow.is_faint for arrow in arrows):
        keys.append(_key("not in the graph", alpha=0.35))
    if np.isfinite(largest):
        unit = "events per event" if is_events else "SD per SD"
        keys += [_key(f"{_rough(share * largest)} {unit}", width=_width(share)) for share in (0.1, 1)]
    is_narrow = ax.bbox.width / ax.figure.dpi < 4
    legend_below(ax, keys, points=2, columns=2 if is_narrow else (len(keys) + 1) // 2)
    ax.set_title(remark, fontsize=FONT_SIZE, color=INK, loc="left")
    return ax
