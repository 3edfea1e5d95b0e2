"""Pictures of whole graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesgem.display import short
from bayesgem.errors import InputError
from bayesgem.plots.ring import Arrow, draw_ring
from bayesgem.plots.style import (
    BLUE,
    FONT_SIZE,
    GREY,
    INK,
    ORANGE,
    describe,
    legend_below,
    name_rows,
    needs,
    new_axes,
    plain,
    wrapped_names,
)

_MAX_ANNOTATED_NODES = 15
_THINNEST, _THICKEST = 0.6, 2.4


def event_graph(fit: Any, ax: Axes | None = None, *, edge_labels: bool | None = None) -> Axes:
    """Draw an event model's graph.

    An orange arrow raises its effect's rate, and a blue line that ends in a bar lowers it. The width shows the
    edge's probability, and dashes mark an edge that rests on opinion only.

    Parameters
    ----------
    fit : GEMFit
    edge_labels : bool, optional
        Whether to write the rate ratio, window and probability on each edge; by default, for up to 30 edges.
    """
    needs(fit, "labels", "event_graph", "an event model")
    arrows = []
    for (cause, effect), rows in fit.edges.groupby(["cause", "effect"]):
        # Of a parent's several windows, the one with the largest effect decides between raising and lowering.
        ratio = max(rows["rate_ratio"], key=lambda ratio: max(ratio, 1 / ratio) if ratio > 0 else 0)
        probability = rows["probability"].iloc[0]
        effects = [
            f"\u00d7{short(float(f'{r:.2g}'))} for {short(w)}"
            for r, w in zip(rows["rate_ratio"], rows["window"], strict=True)
        ]
        arrows.append(
            Arrow(
                cause=cause,
                effect=effect,
                colour=BLUE if ratio < 1 else ORANGE,
                head="bar" if ratio < 1 else "point",
                width=_width(2 * probability - 1),
                text="\n".join([*effects, f"p = {probability:.2f}"]),
                is_dashed=bool(rows["opinion_only"].any()),
            )
        )
    ax = draw_ring(fit.labels, arrows, ax, edge_labels)
    keys = [_key("raises the rate", ORANGE, marker=">"), _key("lowers the rate", BLUE, marker="|")]
    keys += [_key("probability 0.5", width=_THINNEST), _key("probability 1", width=_THICKEST)]
    return _finish(ax, arrows, keys, "opinion only")


def summary_graph(fit: Any, ax: Axes | None = None, *, edge_labels: bool | None = None) -> Axes:
    """Draw a DBN with one node per variable.

    An edge is orange if it acts at lag 0, and blue otherwise. Its width shows its strength, or for an ensemble its
    stability. Dashes mark a lag-0 edge whose direction the data do not decide.

    Parameters
    ----------
    fit : DBNFit or DBNEnsemble
    edge_labels : bool, optional
        Whether to write the lags on each edge; by default, for up to 30 edges.
    """
    variables, edges, keys = _dbn_edges(fit, "summary_graph")
    arrows = [_dbn_arrow(rows) for _, rows in edges.groupby(["cause", "effect"])]
    return _finish(draw_ring(variables, arrows, ax, edge_labels), arrows, keys, "direction undecided")


def unrolled_graph(fit: Any, ax: Axes | None = None) -> Axes:
    """Draw a DBN with one node per variable and time step, and the edges that end at time t.

    Parameters
    ----------
    fit : DBNFit or DBNEnsemble
    """
    variables, edges, keys = _dbn_edges(fit, "unrolled_graph")
    n, max_lag = len(variables), getattr(fit, "fit", fit).max_lag
    longest = min(max(map(len, variables)), 36)
    column_inches, row_inches = min(1.5 + 0.03 * n, 8 / max(max_lag, 1)), 0.5 if n < 12 else 0.3
    swing = 1.5 / column_inches  # The room for lag 0, in columns.
    ax = new_axes(ax, max(5.4, 2.6 + column_inches * max_lag + 0.075 * longest), 1.2 + row_inches * max(n, 4))
    columns, rows = np.meshgrid(-np.arange(max_lag + 1), np.arange(n))
    ax.hlines(range(n), -max_lag - 0.2, 0, color=GREY, linewidth=0.3, zorder=0)
    ax.scatter(columns, rows, s=70, c="white", edgecolors=INK, linewidths=0.9, zorder=3)
    arrows = []
    for number, (cause, effect, lag) in enumerate(edges[["cause", "effect", "lag"]].to_numpy(object)):
        arrows.append(_dbn_arrow(edges.iloc[[number]]))
        start, end = variables.index(cause), variables.index(effect)
        # Lag 0 swings out to the right; longer lags bow, so that they pass between the nodes on their way.
        bend = (0 if lag == 1 else -0.09) if lag else _swing((start - end) * row_inches)
        ax.add_patch(
            arrows[-1].patch(
                (-lag, start), (0, end), connectionstyle=f"arc3,rad={bend}", shrinkA=5, shrinkB=6, zorder=4
            )
        )
    name_rows(ax, variables)
    ax.set_xticks(range(-max_lag, 1), [f"t \u2212 {lag}" if lag else "t" for lag in range(max_lag, -1, -1)])
    ax.set_xlim(-max_lag - 0.2, swing)
    ax.tick_params(top=True, labeltop=True, bottom=False, labelbottom=False, length=0)
    ax.spines[:].set_visible(False)
    return _finish(ax, arrows, keys, "direction undecided")


def edge_map(fit: Any, ax: Axes | None = None, *, lag: int | None = None) -> Axes:
    """Draw a heat map with a row per cause and a column per effect.

    Parameters
    ----------
    fit : GEMFit, DBNFit or DBNEnsemble
        A fit shows the edges' probability, or with a given threshold their strength; an ensemble their stability.
    lag : int, optional
        For a DBN, the lag to show; by default each pair's largest value over the lags.
    """
    matrix, quantity = _edge_matrix(fit, lag)
    n, names = len(matrix), list(matrix.index)
    side = max(2.6, min(0.42 * n, 3.6 + 0.13 * n)) + 0.07 * min(max(map(len, names)), 50)
    ax = new_axes(ax, side + 1.7, side + 0.6)
    top = (matrix.to_numpy().max() or 1) if quantity.startswith("strength") else 1
    image = ax.imshow(matrix.to_numpy(), cmap="Blues", vmin=0, vmax=top)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.035, 1)), label=quantity).ax.tick_params(
        labelsize=FONT_SIZE
    )
    name_rows(ax, names, max_lines=1)
    is_short = max(map(len, names)) <= 3
    ax.set_xticks(range(n), wrapped_names(names, 50, 1), rotation=0 if is_short else 90, **plain())
    ax.tick_params(length=0, labelsize=min(FONT_SIZE, 480 / n))
    ax.spines[:].set(visible=True, color=GREY, linewidth=0.5)
    for (row, column), value in np.ndenumerate(matrix.to_numpy()):
        if n <= _MAX_ANNOTATED_NODES and value >= 0.05 * top:
            colour = "white" if value > 0.6 * top else INK
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=FONT_SIZE - 1.5, color=colour)
    return describe(ax, x="effect", y="cause")


def _edge_matrix(fit: Any, lag: int | None) -> tuple[pd.DataFrame, str]:
    if not hasattr(fit, "variables"):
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


def _dbn_edges(fit: Any, picture: str) -> tuple[Sequence[str], pd.DataFrame, list[Line2D]]:
    """Return the variables, the edges with a column `share` from 0 to 1 for their width, and the legend."""
    single = getattr(fit, "fit", fit)
    needs(single, "variables", picture, "a DBN")
    edges = fit.edges
    quantity = "stability" if "stability" in edges else "strength"
    top = 1.0 if quantity == "stability" or edges.empty else float(edges[quantity].max()) or 1.0
    keys = [_key("acts at lag 0", ORANGE, marker=">"), _key("acts with a lag", BLUE, marker=">")]
    keys += [_key(f"{quantity} {short(float(f'{share * top:.2g}'))}", width=_width(share)) for share in (0.25, 1)]
    return single.variables, edges.assign(share=edges[quantity] / top), keys


def _dbn_arrow(rows: pd.DataFrame) -> Arrow:
    lags = sorted(rows["lag"])
    return Arrow(
        cause=rows["cause"].iloc[0],
        effect=rows["effect"].iloc[0],
        colour=ORANGE if lags[0] == 0 else BLUE,
        width=_width(rows["share"].max()),
        text=f"lag {', '.join(map(str, lags))}",
        is_dashed=bool(np.all(rows.get("direction_undecided", False))),
    )


def _swing(inches: float) -> float:
    """Return the bend that takes a vertical edge of this length out to the right, the longer the further."""
    return float(2 * 1.4 * np.tanh(abs(inches) ** 0.7 / 2.4) / inches)


def _width(share: float) -> float:
    return float(_THINNEST + (_THICKEST - _THINNEST) * np.clip(share, 0, 1))


def _key(label: str, colour: str = GREY, *, width: float = 1.6, **style: Any) -> Line2D:
    return Line2D([], [], label=label, color=colour, linewidth=width, markeredgewidth=1.6, markersize=6, **style)


def _finish(ax: Axes, arrows: Sequence[Arrow], keys: list[Line2D], dashes_mean: str) -> Axes:
    if not arrows:
        keys = [_key("no edges were found", linestyle="none")]
    elif any(arrow.is_dashed for arrow in arrows):
        keys.append(_key(dashes_mean, linestyle=(0, (3, 1.5))))
    legend_below(ax, keys, points=4, columns=(len(keys) + 1) // 2)
    return ax
