"""Lay a directed graph out along its flow, by Sugiyama's method.

fast-sugiyama finds the layers and an order with few crossings. It takes all nodes to be of one size, so the distances
are set here. Lengths are in points, and each pair of numbers is (along the flow, across it).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import networkx as nx
import numpy as np
from scipy.optimize import isotonic_regression

_GAP, _PORT, _LANE, _CLEARANCE, _SWEEPS = 36.0, 9.0, 7.0, 12.0, 30
_NOTE_ROW = 220.0  # The breadth over which the notes between two layers are taken to spread.


@dataclass(frozen=True)
class Flow:
    """Each node's centre and size, (nodes, 2), and the corners of each link's route from its cause to its effect."""

    centres: np.ndarray
    sizes: np.ndarray
    routes: dict[tuple[int, int], np.ndarray]

    @property
    def extent(self) -> np.ndarray:
        return np.ptp(np.vstack([self.centres - self.sizes / 2, self.centres + self.sizes / 2]), axis=0)


def flow_order(nodes: Sequence[str], links: Iterable[tuple[str, str]]) -> list[str]:
    """Put causes before their effects. In a cycle, the last of the links gives way."""
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    for cause, effect in links:
        if not nx.has_path(graph, effect, cause):
            graph.add_edge(cause, effect)
    return list(nx.topological_sort(graph))


def lay_out(
    sizes: np.ndarray, beside: np.ndarray, links: Sequence[tuple[int, int]], note: np.ndarray, shape: float
) -> Flow:
    """Place the nodes so that each link's lower number comes first along the flow.

    Parameters
    ----------
    sizes, beside
        Each node's least size, and the room to leave on its far side across the flow.
    note
        The size of the largest text on a link.
    shape
        Unlinked parts are packed towards this ratio of breadth to length.
    """
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(sizes)))
    graph.add_edges_from(map(sorted, links))
    sizes, centres = sizes.copy(), np.zeros(sizes.shape)
    routes: dict[tuple[int, int], np.ndarray] = {}
    degrees = np.zeros(sizes.shape)
    for link in links:
        degrees[sorted(link), (0, 1)] += 1
    port = float(np.clip(note[1] + 3, _PORT, 2.5 * _PORT))
    sizes[:, 1] = np.maximum(sizes[:, 1], port * degrees.max(axis=1) + _PORT / 2)
    # Notes stand beside each other between the layers, so nodes are kept as far apart as those are broad.
    beside = np.maximum(beside, note[1] - sizes[:, 1])

    parts = sorted(map(sorted, nx.weakly_connected_components(graph)), key=len, reverse=True)
    placed = [_place(graph.subgraph(part), part, sizes[part], beside[part], note) for part in parts]
    extents = np.array([extent for _, _, extent in placed]) + 2 * _CLEARANCE
    for part, (places, lanes, _), corner in zip(parts, placed, _pack(extents, shape), strict=True):
        centres[part] = places + corner
        routes |= {pair: points + corner for pair, points in lanes.items()}
    return Flow(centres, sizes, _with_ports(links, routes, centres, sizes, port))


def _place(
    graph: nx.DiGraph, nodes: list[int], sizes: np.ndarray, beside: np.ndarray, note: np.ndarray
) -> tuple[np.ndarray, dict[tuple[int, int], np.ndarray], np.ndarray]:
    """Return a connected graph's centres, where each link leaves and enters the layers, and its extent."""
    layer, across, steps = _layers(sorted((nodes.index(a), nodes.index(b)) for a, b in graph.edges))
    n, n_bends = len(nodes), len(layer) - len(nodes)
    before = np.append(sizes[:, 1] + _CLEARANCE, np.full(n_bends, max(_LANE, 0.6 * note[1]))) / 2
    after = before + np.append(beside, np.zeros(n_bends))
    rows = [np.flatnonzero(layer == at)[np.argsort(across[layer == at])] for at in range(layer.max() + 1)]
    stiffness = np.eye(len(layer)) * 1e-3
    for a, b in steps:
        stiffness[a, b] = stiffness[b, a] = 1 + 5 * (a >= n and b >= n)  # Long links are kept straighter.
    spacing = [np.append(0, np.cumsum(after[row[:-1]] + before[row[1:]])) for row in rows]
    for row, least in zip(rows, spacing, strict=True):
        across[row] = least - least.mean()
    for _ in range(_SWEEPS):
        for row, least in zip(rows, spacing, strict=True):
            # The places nearest to the neighbours' that keep the order and the distances.
            weights = stiffness[row].sum(axis=1)
            across[row] = least + isotonic_regression(stiffness[row] @ across / weights - least, weights=weights).x
    across -= (across - before).min()

    depths, gaps = np.zeros(len(rows)), np.full(len(rows), _GAP + 1.3 * note[0])
    np.maximum.at(depths, layer[:n], sizes[:, 0])
    for a, b in steps:  # A link that runs nearly along its layer cannot be followed.
        gaps[layer[a]] = max(gaps[layer[a]], 0.25 * abs(across[a] - across[b]))
    n_links = np.bincount([layer[a] for a, _ in steps], minlength=len(rows))
    gaps = np.maximum(gaps, n_links * (_LANE / 3 + note.prod() / _NOTE_ROW))
    along = (np.cumsum(depths + gaps) - gaps - depths / 2)[layer]
    onward, lanes = {a: b for a, b in steps if a >= n}, {}
    for a, b in (step for step in steps if step[0] < n):
        corners = [(along[a] + depths[layer[a]] / 2 + 1, across[a])]
        while b >= n:
            corners += [(along[b] + side * depths[layer[b]], across[b]) for side in (-0.5, 0.5)]
            b = onward[b]
        lanes[nodes[a], nodes[b]] = np.array([*corners, (along[b] - depths[layer[b]] / 2 - 1, across[b])])
    extent = np.array([(depths + gaps).sum() - gaps[-1], (across + after).max()])
    return np.column_stack([along, across])[:n], lanes, extent


def _layers(links: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray, list[tuple[int, int]]]:
    """Each vertex's layer and place in it, and the steps between layers. Bends are numbered after the nodes."""
    if not links:
        return np.zeros(1, int), np.zeros(1), []
    from fast_sugiyama import from_edges

    ((positions, _, _, steps),) = from_edges(links, dummy_vertices=True)
    vertices, places = zip(*sorted(positions), strict=True)
    across, height = np.array(places, float).T
    number = {vertex: at for at, vertex in enumerate(vertices)}
    return np.unique(-height, return_inverse=True)[1], across, sorted((number[a], number[b]) for a, b in steps or ())


def _pack(extents: np.ndarray, shape: float) -> list[tuple[float, float]]:
    """Put parts side by side, and start a new shelf when one is full."""
    breadth = max(extents[:, 1].max(), np.sqrt(shape * extents.prod(axis=1).sum()))
    corners, along, across, depth = [], 0.0, 0.0, 0.0
    for extent in extents:
        if across + extent[1] > breadth:
            along, across, depth = along + depth, 0.0, 0.0
        corners.append((along, across))
        across, depth = across + extent[1], max(depth, extent[0])
    return corners


def _with_ports(
    links: Sequence[tuple[int, int]],
    lanes: dict[tuple[int, int], np.ndarray],
    centres: np.ndarray,
    sizes: np.ndarray,
    port: float,
) -> dict[tuple[int, int], np.ndarray]:
    """Spread the ends of the links over the nodes' faces, in the order in which they arrive."""
    routes = {}
    faces: dict[tuple[int, int], list[tuple[float, int, np.ndarray]]] = {}
    for link in links:
        side = 1 if link in lanes else -1
        first, last = link[::side]
        route = np.vstack([centres[first], lanes[first, last], centres[last]])
        route[:, 1] += side * (link[::-1] in links) * _LANE / 3
        faces.setdefault((first, 1), []).append((route[2, 1], side, route[:2]))
        faces.setdefault((last, -1), []).append((route[-3, 1], side, route[:-3:-1]))
        routes[link] = route[::side]
    for (node, face), ends in faces.items():
        step = min(sizes[node, 1] / (len(ends) + 0.3), 1.5 * port)
        for place, (_, _, end) in enumerate(sorted(ends, key=lambda item: item[:2])):
            # It runs straight until it has left the layer, in which other nodes may reach further.
            end[0, 0] += face * (sizes[node, 0] / 2 + 1)
            end[:, 1] = centres[node, 1] + step * (place - (len(ends) - 1) / 2)
    return routes


def rounded(corners: np.ndarray, reach: float = np.inf) -> np.ndarray:
    """Return points about 2 apart on a route whose corners are cut by Chaikin's rule, no further than `reach`."""
    pieces = [np.linspace(a, b, int(np.hypot(*(b - a)) / reach) + 1, endpoint=False) for a, b in pairwise(corners)]
    corners = np.vstack([*pieces, corners[-1]])
    for _ in range(4):
        cuts = [point for a, b in pairwise(corners) for point in (0.75 * a + 0.25 * b, 0.25 * a + 0.75 * b)]
        corners = np.array([corners[0], *cuts, corners[-1]])
    travelled = np.append(0, np.cumsum(np.hypot(*np.diff(corners, axis=0).T)))
    even = np.linspace(0, travelled[-1], int(np.clip(travelled[-1] / 2, 12, 400)))
    return np.column_stack([np.interp(even, travelled, axis) for axis in corners.T])
