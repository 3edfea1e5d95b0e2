"""Draw a directed graph with its nodes on a ring, where names of any length have room and no edge crosses a node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bayesgem.plots.style import FONT_SIZE, INK, new_axes, plain, wrapped_names

MAX_LABELLED_EDGES = 30
_MAX_LEVEL_NAMES = 16
_MAX_IMPROVED_NODES = 60
_NODE_POINTS = 11
_LOOP_POINTS = 24
_CHARACTER_POINTS = 0.6 * FONT_SIZE


@dataclass(frozen=True, kw_only=True)
class Arrow:
    """How one edge looks. `head` is "point", "bar" or "none"."""

    cause: str
    effect: str
    colour: str
    width: float
    text: str = ""
    head: str = "point"
    is_dashed: bool = False

    def patch(self, *ends: Any, **shape: Any) -> FancyArrowPatch:
        """Return the arrow between two ends, or along a path."""
        heads = {"point": "-|>,head_length=0.55,head_width=0.22", "bar": "|-|,widthA=0,widthB=0.36", "none": "-"}
        return FancyArrowPatch(
            *ends,
            arrowstyle=heads[self.head],
            mutation_scale=9 + 2 * self.width,
            color=self.colour,
            linewidth=self.width,
            linestyle=(0, (3, 1.5)) if self.is_dashed else "solid",
            capstyle="butt",
            joinstyle="miter",
            gid=f"{self.cause} -> {self.effect}",
            clip_on=False,
            **shape,
        )


def draw_ring(nodes: Sequence[str], arrows: Sequence[Arrow], ax: Axes | None, edge_labels: bool | None) -> Axes:
    """Draw the graph. By default edges have their text while there are few enough for it to be readable."""
    with_text = len(arrows) <= MAX_LABELLED_EDGES if edge_labels is None else edge_labels
    nodes = _ring_order(nodes, arrows)
    is_radial = len(nodes) > _MAX_LEVEL_NAMES
    loops = {arrow.cause: arrow for arrow in arrows if arrow.cause == arrow.effect}
    names = wrapped_names(nodes, *((28, 2) if is_radial else (20, 3)))
    for index, node in enumerate(nodes):
        if with_text and node in loops:
            names[index] += "\n\u21ba " + loops[node].text.replace("\n", ", " if is_radial else "\n")
    angles = np.pi - 2 * np.pi * np.arange(len(nodes)) / len(nodes)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    outward = dict(zip(nodes, directions, strict=True))
    clearances = np.array([_NODE_POINTS + _LOOP_POINTS * (node in loops) for node in nodes])
    reaches = clearances[:, None] * directions + _name_reaches(names, directions, is_radial)

    # All lengths are in points, so that shapes keep their size on axes of any size.
    def limits(radius: float) -> np.ndarray:
        tips = np.vstack(
            [radius * directions + reaches, (radius + _LOOP_POINTS) * directions, 0.4 * radius * np.eye(2)]
        )
        return np.array([tips.min(axis=0) - 2 * FONT_SIZE, tips.max(axis=0) + 2 * FONT_SIZE])

    radius = max(120 + 3.5 * min(len(arrows), 30), 7 * len(nodes)) * (1 if len(nodes) > 3 else 0.8)
    if ax is not None:
        room = np.array(ax.get_position(original=True).size) * ax.figure.bbox.size / ax.figure.dpi * 72
        radius = max(
            [0.22 * room.min(), *(r for r in np.linspace(20, 500, 97) if (np.ptp(limits(r), axis=0) <= room).all())]
        )
    ax = new_axes(ax, *np.maximum(np.ptp(limits(radius), axis=0) / 72 + (0.2, 0.7), (5.4, 2)))
    ax.set(xlim=limits(radius)[:, 0], ylim=limits(radius)[:, 1], aspect=1)
    ax.set_axis_off()
    ax.scatter(
        radius * directions[:, 0], radius * directions[:, 1], s=_NODE_POINTS**2, c="white", edgecolors=INK, zorder=3
    )
    for name, direction, clearance in zip(names, directions, clearances, strict=True):
        _name_node(ax, name, direction, radius + clearance, is_radial)

    pairs = {(arrow.cause, arrow.effect) for arrow in arrows}
    curves = []
    for arrow in sorted(arrows, key=lambda arrow: arrow.width):
        start, end = radius * outward[arrow.cause], radius * outward[arrow.effect]
        if arrow.cause == arrow.effect:
            ax.add_patch(arrow.patch(path=_loop(start, outward[arrow.cause])))
            continue
        bend = _bend(start, end, radius, len(nodes), is_mutual=(arrow.effect, arrow.cause) in pairs)
        gaps = {"shrinkA": _NODE_POINTS / 2 + 1, "shrinkB": _NODE_POINTS / 2 + (5 if arrow.head == "bar" else 2)}
        ax.add_patch(arrow.patch(tuple(start), tuple(end), connectionstyle=f"arc3,rad={bend}", **gaps))
        curves.append((arrow, _curve(start, end, bend)))
    if with_text:
        _label_edges(ax, curves, size=float(np.clip(radius / 15, 5, FONT_SIZE - 1.5)))
    return ax


def _ring_order(nodes: Sequence[str], arrows: Sequence[Arrow]) -> list[str]:
    """Put linked nodes near each other: short edges cross few others."""
    n = len(nodes)
    linked = np.zeros((n, n))
    for arrow in arrows:
        cause, effect = nodes.index(arrow.cause), nodes.index(arrow.effect)
        linked[cause, effect] = linked[effect, cause] = cause != effect
    order = list(reverse_cuthill_mckee(csr_array(linked), symmetric_mode=True)[::-1])
    apart = np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
    apart = np.minimum(apart, n - apart)
    for node in 3 * order if n <= _MAX_IMPROVED_NODES else ():
        rest = [other for other in order if other != node]
        trials = [order, *([*rest[:place], node, *rest[place:]] for place in range(n))]
        order = min(trials, key=lambda trial: (linked[np.ix_(trial, trial)] * apart).sum())
    return [nodes[index] for index in order]


def _name_reaches(names: Sequence[str], directions: np.ndarray, is_radial: bool) -> np.ndarray:
    """Estimate how far each name extends from where it starts, shape (nodes, 2)."""
    lines = [name.split("\n") for name in names]
    sizes = np.array([(_CHARACTER_POINTS * max(map(len, own)), 1.25 * FONT_SIZE * len(own)) for own in lines])
    return sizes[:, :1] * directions if is_radial else sizes * np.sign(directions.round(1))


def _name_node(ax: Axes, text: str, direction: np.ndarray, distance: float, is_radial: bool) -> None:
    x, y = direction
    if is_radial:
        angle = np.degrees(np.arctan2(y, x)) + (180 if x < 0 else 0)
        place = {"rotation": angle, "rotation_mode": "anchor", "ha": "right" if x < 0 else "left", "va": "center"}
    else:
        place = {
            "ha": "center" if abs(x) < 0.05 else "right" if x < 0 else "left",
            "va": "center" if abs(y) < 0.7 else "top" if y < 0 else "bottom",
        }
    ax.text(distance * x, distance * y, text, color=INK, fontsize=FONT_SIZE, **place, **plain())


def _bend(start: np.ndarray, end: np.ndarray, radius: float, n_nodes: int, *, is_mutual: bool) -> float:
    """Curve towards the centre, clear of the nodes in between; the edges of a mutual pair each keep to their right."""
    chord = end - start
    length = np.hypot(*chord)
    towards_centre = -np.dot((start + end) / 2, (chord[1], -chord[0])) / length / radius
    return min(0.45, 0.03 * n_nodes) * towards_centre**3 + is_mutual * min(0.24, 0.05 + 24 / length)


def _curve(start: np.ndarray, end: np.ndarray, bend: float) -> np.ndarray:
    """Return points along matplotlib's arc3 connection, shape (41, 2)."""
    chord = end - start
    control = (start + end) / 2 + bend * np.array([chord[1], -chord[0]])
    t = np.linspace(0, 1, 41)[:, None]
    return (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end


def _loop(node: np.ndarray, outward: np.ndarray) -> Path:
    sideways = np.array([outward[1], -outward[0]])
    shape = np.array([(0.27, 0.17), (1.45, 0.85), (1.45, -0.85), (0.3, -0.19)]) * _LOOP_POINTS
    return Path(node + shape @ np.array([outward, sideways]), [Path.MOVETO, *[Path.CURVE4] * 3])


def _label_edges(ax: Axes, curves: Sequence[tuple[Arrow, np.ndarray]], size: float) -> None:
    """Put each text on its edge where it is furthest from the texts placed so far, and then from other edges."""
    placed = np.full((1, 2), np.inf)
    for arrow, points in sorted(curves, key=lambda curve: np.hypot(*(curve[1][-1] - curve[1][0]))):
        rows = arrow.text.split("\n")
        box = np.array([0.6 * size * max(map(len, rows)) + 4, 1.25 * size * len(rows) + 2])
        spots = points[9:30]
        others = np.vstack([points[[0, -1]], *(other for _, other in curves if other is not points)])
        from_texts, from_edges = (
            (np.abs(spots[:, None] - rest) / box).max(axis=2).min(axis=1) for rest in (placed, others)
        )
        merit = 4 * np.minimum(from_texts, 1.1) + np.minimum(from_edges, 0.8) - 0.01 * np.abs(np.arange(21) - 11)
        placed = np.vstack([placed, spots[merit.argmax()]])
        frame = {"boxstyle": "round,pad=0.18", "facecolor": "white", "edgecolor": arrow.colour, "linewidth": 0.5}
        x, y = placed[-1]
        ax.text(x, y, arrow.text, ha="center", va="center", color=INK, fontsize=size, bbox=frame, zorder=4)
