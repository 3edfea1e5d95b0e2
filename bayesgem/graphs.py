"""Edge tables on the way out: to networkx, to Graphviz's DOT, and against a known graph."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgem.display import short
from bayesgem.errors import InputError
from bayesgem.messages import counted
from bayesgem.tables import FileOptions, Source, is_source, open_table, read_numbers

if TYPE_CHECKING:
    import networkx

Edges = Source | Iterable[Sequence[object]]


def to_networkx(nodes: Sequence[str], edges: pd.DataFrame) -> "networkx.MultiDiGraph":
    """Return a graph with an arc from cause to effect per row of `edges`, and the other columns as its attributes.

    It is a multigraph, because a pair can have several lags or windows. In a DBN's graph the lag is the arc's key.
    """
    import networkx

    graph = networkx.MultiDiGraph()
    graph.add_nodes_from(nodes)
    for row in edges.to_dict("records"):
        graph.add_edge(row.pop("cause"), row.pop("effect"), row.get("lag"), **row)
    return graph


def to_dot(nodes: Sequence[str], edges: pd.DataFrame) -> str:
    """Return the graph in Graphviz's DOT language. An edge that clearly lowers a rate ends in a bar."""
    lines = ["digraph {", "  node [shape=box, style=rounded];"]
    lines += [f"  {_dot_string(node)} [label={_dot_string(node.replace('&', '&amp;'))}];" for node in nodes]
    for row in edges.to_dict("records"):
        shown = [
            name for name in ("lag", "window", "rate_ratio", "strength", "probability", "stability") if name in row
        ]
        label = "\n".join(f"{name.replace('_', ' ')} {short(row[name])}" for name in shown)
        head = ", arrowhead=tee" if row.get("rate_ratio_upper", 1) < 1 else ""
        lines.append(
            f"  {_dot_string(row['cause'])} -> {_dot_string(row['effect'])} [label={_dot_string(label)}{head}];"
        )
    return "\n".join([*lines, "}", ""])


def compare(edges: Edges, truth: Edges, *, by_lag: bool | None = None, self_loops: bool = True) -> pd.Series:
    """Score a graph against the true one.

    Parameters
    ----------
    edges, truth
        Each a fit, a table or file with the columns cause, effect and optionally lag, or a list of such tuples.
    by_lag
        Whether an edge must have the right lag. By default it must if both graphs have lags.
    self_loops
        Whether edges from a node to itself count.

    Returns
    -------
    pandas.Series
        precision, recall, f1, and shd: the structural Hamming distance, or the number of edges to add, delete or
        reverse to reach the truth. Edges at a lag above 0 point forward in time, and cannot be reversed.
        Precision is 1 if nothing was found, and recall is 1 if there was nothing to find.

    Examples
    --------
    >>> compare([("a", "b"), ("c", "b")], [("a", "b"), ("b", "c")]).to_dict()
    {'precision': 0.5, 'recall': 0.5, 'f1': 0.5, 'shd': 1.0}
    """
    frames = [_edge_frame(graph) for graph in (edges, truth)]
    have_lags = all("lag" in frame or frame.empty for frame in frames)
    if by_lag and not have_lags:
        raise InputError("by_lag=True needs a lag for every edge of both graphs.")
    with_lags = have_lags if by_lag is None else by_lag
    found, true = (
        {
            (row["cause"], row["effect"], row["lag"] if with_lags else 0)
            for row in frame.to_dict("records")
            if self_loops or row["cause"] != row["effect"]
        }
        for frame in frames
    )
    n_right, extra, missed = len(found & true), found - true, true - found
    n_reversed = sum((effect, cause, 0) in missed for cause, effect, lag in extra if lag == 0)
    return pd.Series(
        {
            "precision": n_right / len(found) if found else 1.0,
            "recall": n_right / len(true) if true else 1.0,
            "f1": 2 * n_right / (len(found) + len(true)) if found or true else 1.0,
            "shd": len(extra) + len(missed) - n_reversed,
        }
    )


def _edge_frame(graph: Any) -> pd.DataFrame:
    graph = graph if is_source(graph) else getattr(graph, "edges", graph)
    if not is_source(graph):
        rows = [tuple(edge) if isinstance(edge, tuple | list) else () for edge in graph]
        if any(len(row) not in (2, 3) for row in rows):
            raise InputError("Give edges as a table with the columns cause and effect, or as (cause, effect) pairs.")
        graph = pd.DataFrame([(*row, None)[:3] for row in rows], columns=["cause", "effect", "lag"], dtype=object)
    table = open_table(graph, ("cause", "effect", "lag"), FileOptions())
    advice = "A table of edges needs the columns cause and effect."
    numbers = [table.require(name, None, [name], advice=advice) for name in ("cause", "effect")]
    cause, effect, *lag = table.read(numbers if (number := table.find("lag")) is None else [*numbers, number])
    frame = pd.DataFrame({"cause": cause.text, "effect": effect.text})
    for values, is_text in read_numbers(lag):
        lag[0].refuse(is_text, "text in place of a lag", "Give whole numbers.")
        if not (n_unknown := int(np.isnan(values).sum())):
            frame["lag"] = values
        elif n_unknown < len(values):
            raise InputError(f"{table.name} has {counted(n_unknown, 'edge')} without a lag. Give all lags, or none.")
    return frame


def _dot_string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
