"""Draw named boxes and the arrows between them. Lengths are in points until they are put on the axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from bayesgem.errors import InputError
from bayesgem.messages import listed
from bayesgem.plots.flow import Flow, lay_out, rounded
from bayesgem.plots.style import FONT_SIZE, GREY, INK, new_axes, plain, wrapped_names

_LOOP, _MARGIN, _REACH, _NOTE_SIZE = 20.0, 8.0, 36.0, FONT_SIZE - 1.5
_PAGE = np.array([640.0, 520.0])
_LEGEND_INCHES, _LEAST_INCHES = 0.8, (5.8, 1.8)


@dataclass(frozen=True, kw_only=True)
class Arrow:
    """How one edge looks. A `bar` takes the place of its point."""

    cause: str
    effect: str
    colour: str
    width: float
    text: str = ""
    bar: bool = False
    is_dashed: bool = False
    is_faint: bool = False

    def patch(self, *ends: Any, **shape: Any) -> FancyArrowPatch:
        """Return the arrow between two ends, or along a path."""
        return FancyArrowPatch(
            *ends,
            arrowstyle="|-|,widthA=0,widthB=0.4" if self.bar else "-|>,head_length=0.55,head_width=0.22",
            mutation_scale=8 + 1.2 * self.width,
            color=self.colour,
            alpha=0.35 if self.is_faint else 1,
            linewidth=self.width,
            linestyle=(0, (3, 1.5)) if self.is_dashed else "solid",
            capstyle="butt",
            joinstyle="miter",
            gid=f"{self.cause} -> {self.effect}",
            clip_on=False,
            **shape,
        )


def draw_diagram(
    nodes: Sequence[str], arrows: Sequence[Arrow], ax: Axes | None, focus: str | None, pos: Mapping[Any, Any] | None
) -> Axes:
    """Draw the nodes, which come in the order of the flow, in layers or else at the user's positions."""
    names = wrapped_names(nodes, 18, 3)
    sizes = np.array([_text_size(name, FONT_SIZE) for name in names]) + np.array([12, 8])
    ends = [(nodes.index(arrow.cause), nodes.index(arrow.effect)) for arrow in arrows]
    notes = {pair: _text_size(arrow.text, _NOTE_SIZE) for pair, arrow in zip(ends, arrows, strict=True)}
    room = None if ax is None else np.multiply(ax.get_position().size, ax.figure.bbox.size) / ax.figure.dpi * 72 * 0.9
    if pos is None:
        flow, outward = _along_the_flow(sizes, notes, _PAGE if room is None else room)
        to_data = Affine2D()
    else:
        flow, to_data = _at_positions(_positions(nodes, pos), sizes, ends, room, ax)
        outward = np.array([0.0, 1.0])

    routes = flow.routes | {(a, b): _loop(flow.centres[a], flow.sizes[a], outward) for a, b in ends if a == b}
    curves = {pair: rounded(routes[pair], _REACH) for pair in ends}
    spots = _note_spots(flow, curves, notes, outward)
    boxes = [*zip(flow.centres, flow.sizes, strict=True), *((spot, notes[pair]) for pair, spot in spots.items())]
    points = np.vstack([*curves.values(), *(centre + np.outer((-0.5, 0.5), size) for centre, size in boxes)])
    limits = np.array([points.min(axis=0) - _MARGIN, points.max(axis=0) + _MARGIN])
    extent = np.ptp(limits, axis=0)
    zoom = 1.0 if room is None or pos is not None else min(1.0, *(room / extent))
    inches = np.maximum(extent / 72 + (0.1, _LEGEND_INCHES), _LEAST_INCHES)
    if ax is None or not ax.has_data() or pos is None:
        ax = new_axes(ax, *inches)
        spare = np.maximum((inches - (0.1, _LEGEND_INCHES)) * 72 if room is None else room / zoom, extent) - extent
        low, high = to_data.transform(limits + np.outer((-0.5, 0.5), spare))
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        ax.set_axis_off()

    transform = to_data + ax.transData
    frames = [
        FancyBboxPatch(centre - size / 2 + 4, size[0] - 8, size[1] - 8, boxstyle="round,pad=4")
        for centre, size in zip(flow.centres, flow.sizes, strict=True)
    ]
    linked = {node for arrow in arrows for node in (arrow.cause, arrow.effect)}
    look: dict[str, Any] = {
        "facecolors": ["#FFF2CC" if node == focus else "white" for node in nodes],
        "edgecolors": [INK if node in linked else GREY for node in nodes],
    }
    ax.add_collection(PatchCollection(frames, linewidths=0.8 * zoom, transform=transform, zorder=3, **look), False)
    centred = {"ha": "center", "va": "center", "color": INK, "zorder": 4, "in_layout": False, **plain()}
    for name, (x, y) in zip(names, to_data.transform(flow.centres), strict=True):
        ax.text(x, y, name, fontsize=FONT_SIZE * zoom, **centred)
    for pair, arrow in sorted(zip(ends, arrows, strict=True), key=lambda item: item[1].width):
        # The head takes its direction from the last segment, which must be as long as it is.
        curve = np.vstack([curves[pair][:-6], curves[pair][-2 if arrow.bar else -1]])
        patch = replace(arrow, width=arrow.width * zoom).patch(path=Path(curve), transform=transform, zorder=2)
        patch.set(mutation_scale=patch.get_mutation_scale() * zoom, in_layout=False)
        ax.add_artist(patch)
        if arrow.text:
            frame = {"boxstyle": "round,pad=0.18", "facecolor": "white", "edgecolor": arrow.colour, "linewidth": 0.5}
            x, y = to_data.transform(spots[pair])
            ax.text(x, y, arrow.text, fontsize=_NOTE_SIZE * zoom, bbox=frame, **centred)
    return ax


def _text_size(text: str, points: float) -> np.ndarray:
    if not text:
        return np.zeros(2)
    font, lines = FontProperties(family=plain()["fontfamily"], size=points), text.split("\n")
    width = max(text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in lines)
    return np.array([1.04 * width + 3, 1.2 * points * len(lines) + 2])


def _along_the_flow(
    sizes: np.ndarray, notes: Mapping[tuple[int, int], np.ndarray], room: np.ndarray
) -> tuple[Flow, np.ndarray]:
    """Lay out rightwards and downwards, and keep what fits the room better. Also return the side of the self-loops."""
    links, found = [(a, b) for a, b in notes if a != b], []
    largest = np.max([np.zeros(2), *(notes[link] for link in links)], axis=0)
    for turn in (np.array([[1, 0], [0, -1]]), np.array([[0, -1], [1, 0]])):
        along, across = np.abs(turn).argmax(axis=1)
        beside = np.array([_LOOP + notes[at, at][across] if (at, at) in notes else 0 for at in range(len(sizes))])
        turned = sizes[:, [along, across]]
        turned[:, 0] = np.maximum(
            turned[:, 0], [notes.get((at, at), (0, 0))[along] - 2 * _LOOP for at in range(len(turned))]
        )
        flow = lay_out(turned, beside, links, largest[[along, across]], room[across] / room[along])
        routes = {link: route @ turn for link, route in flow.routes.items()}
        found.append((Flow(flow.centres @ turn, flow.sizes @ np.abs(turn), routes), turn[1]))
    return min(found, key=lambda layout: max(0.9, *(layout[0].extent / room)))


def _positions(nodes: Sequence[str], pos: Mapping[Any, Any]) -> np.ndarray:
    advice = "pos must map each node to two finite numbers, such as {'A': (0, 1)}."
    if not isinstance(pos, Mapping):
        raise InputError(advice)
    named = {str(node): place for node, place in pos.items()}
    if absent := [node for node in nodes if node not in named]:
        raise InputError(f"pos has no position for {listed(absent)}.")
    try:
        return np.asarray_chkfinite([named[node] for node in nodes], float).reshape(len(nodes), 2)
    except TypeError, ValueError:
        raise InputError(advice) from None


def _at_positions(
    places: np.ndarray, sizes: np.ndarray, ends: Sequence[tuple[int, int]], room: np.ndarray | None, ax: Axes | None
) -> tuple[Flow, Affine2D]:
    """Return the layout, and the map from its points to the user's coordinates."""
    low, span = places.min(axis=0), np.ptp(places, axis=0)
    shape, span = np.where(span > 0, np.maximum(span / (span.max() or 1), 0.65), 0.3), np.where(span > 0, span, 1)
    if ax is not None and room is not None and ax.has_data():  # Such as a map, whose limits stay.
        unit = np.diff([ax.get_xlim(), ax.get_ylim()]).ravel() * 0.9 / room
    else:
        side = np.clip(110 * np.sqrt(len(places)), 300, 800) * shape
        unit = span / (side if room is None else np.maximum(room - sizes.max(axis=0) - 2 * _LOOP, 0.3 * room))
    centres, routes = (places - low) / unit, {}
    for a, b in (pair for pair in ends if pair[0] != pair[1]):
        # All bow to their right, which parts mutual edges and clears the nodes of a straight row.
        x, y = centres[b] - centres[a]
        curve = rounded(np.array([centres[a], (centres[a] + centres[b]) / 2 + (0.15 * y, -0.15 * x), centres[b]]))
        is_free = np.all([(np.abs(curve - centres[at]) > sizes[at] / 2 + 1).any(axis=1) for at in (a, b)], axis=0)
        routes[a, b] = curve[is_free] if is_free.sum() > 1 else curve + np.linspace(0, 1, len(curve))[:, None]
    return Flow(centres, sizes, routes), Affine2D().scale(*unit).translate(*low)


def _loop(centre: np.ndarray, size: np.ndarray, outward: np.ndarray) -> np.ndarray:
    corners = np.array([(0.04, 0.22), (1.1, 0.65), (1.1, -0.65), (0.04, -0.22)]) * _LOOP
    return centre + outward * size / 2 + corners @ np.array([outward, outward[::-1]])


def _note_spots(
    flow: Flow,
    curves: Mapping[tuple[int, int], np.ndarray],
    notes: Mapping[tuple[int, int], np.ndarray],
    outward: np.ndarray,
) -> dict[tuple[int, int], np.ndarray]:
    """Put each note on its edge where it is clear of the nodes and the notes so far, and then of other edges."""
    centres, sizes, spots = flow.centres, flow.sizes + 14, {}
    for pair in sorted((pair for pair in curves if notes[pair].any()), key=lambda pair: len(curves[pair])):
        places, size = curves[pair], notes[pair]
        if pair[0] == pair[1]:
            places = flow.centres[pair[:1], :] + outward * (_LOOP + (flow.sizes[pair[0]] + size) / 2)
        others = np.vstack([centres, *(curve[::2] for other, curve in curves.items() if other != pair)])
        from_boxes = (np.abs(places[:, None] - centres) / (sizes + size) * 2).max(axis=2).min(axis=1)
        from_edges = (np.abs(places[:, None] - others) / size).max(axis=2).min(axis=1)
        merit = 6 * np.minimum(from_boxes, 1.05) + np.minimum(from_edges, 0.7)
        spots[pair] = places[(merit - 0.2 * np.abs(np.linspace(-0.5, 0.5, len(places)))).argmax()]
        centres, sizes = np.vstack([centres, spots[pair]]), np.vstack([sizes, size + 2])
    return spots
