"""Which pairs of a fit a picture shows, and with what sign and size."""

from typing import Any

import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.errors import InputError

PAIR = ["cause", "effect"]
_MOST_PAIRS = 300


def pair_table(fit: Any) -> pd.DataFrame:
    """The ranking, with `in_graph`, a `sign` of 1, -1 or 0 for unclear, and a `magnitude` on one scale for all."""
    single, edges = getattr(fit, "fit", fit), fit.edges
    table = single.ranking.set_index(PAIR)
    lower, upper = (table[name].fillna(table["size"]) for name in ("size_lower", "size_upper"))
    sign = np.sign(np.sign(lower) + np.sign(upper))
    if "rate_ratio" in edges:
        # The ratio is written on the edge, so it must be as clear as the size. A fit of version 0.1.0 has only that.
        clear = (edges["rate_ratio_lower"] > 1).astype(int) - (edges["rate_ratio_upper"] < 1)
        by_ratio = np.sign(clear.groupby([edges["cause"], edges["effect"]]).sum()).reindex(table.index)
        sign = sign.fillna(by_ratio).where(lambda by_size: by_ratio.isna() | (by_size == by_ratio), 0)
    in_graph = table.index.isin(edges.set_index(PAIR).index)
    table = table.assign(sign=sign.fillna(0).astype(int) * in_graph, in_graph=in_graph).reset_index()
    return table.assign(magnitude=table["size"].abs() * _units(single, table))


def lag_table(fit: Any) -> pd.DataFrame:
    """A DBN's edges with those columns. A lag has its pair's sign if its own slope agrees."""
    edges = fit.edges.merge(pair_table(fit)[[*PAIR, "sign", "in_graph"]], on=PAIR)
    return edges.assign(
        sign=edges["sign"].where(np.sign(edges["slope"]) == edges["sign"], 0),
        magnitude=edges["slope"].abs() * _units(getattr(fit, "fit", fit), edges),
    )


def select(
    pairs: pd.DataFrame, n_nodes: int, focus: str | None, top: int | str | None, self_loops: bool | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the pairs to draw, and those of the graph that are left out. With a focus, both are among its own."""
    if self_loops not in (None, True, False):
        raise InputError(f"self_loops must be True, False or None, not {self_loops!r}.")
    if focus is not None:
        pairs = pairs[(pairs[PAIR] == focus).any(axis=1)]
    if top is None or top == "all":
        # A tree stays readable at any size, and a dense graph does not.
        candidates, limit = (
            pairs[pairs["in_graph"]],
            int(np.clip(1.2 * n_nodes, 22, 60)) if top is None else _MOST_PAIRS,
        )
    else:
        candidates = pairs[pairs["in_graph"] | (pairs["probability"] > 0)]
        limit = whole_number("top", top, 1, _MOST_PAIRS, ", or 'all'")
    if not (len(candidates) <= limit if self_loops is None else self_loops):
        candidates = candidates[candidates["cause"] != candidates["effect"]]
    if top is None and len(candidates) > limit:
        # A node's own first pair goes ahead, or it would seem to have none.
        firsts = candidates.loc[candidates["cause"] != candidates["effect"], PAIR].stack().drop_duplicates()
        candidates = candidates.iloc[
            np.argsort(~candidates.index.isin(firsts.index.get_level_values(0)), kind="stable")
        ]
    shown = candidates.head(limit).sort_index()
    return shown, pairs[pairs["in_graph"]].drop(shown.index, errors="ignore")


def by_precedence(pairs: pd.DataFrame, shown: pd.DataFrame) -> list[tuple[str, str]]:
    """The pairs that set the direction of the flow. One step leads to the next by raising it, so those come first."""
    chosen = pairs[pairs.index.isin(shown.index) | (pairs["in_graph"] & (pairs["sign"] > 0))]
    chosen = chosen.assign(raises=chosen["sign"] > 0, is_faint=~chosen["in_graph"])
    chosen = chosen.sort_values(["is_faint", "raises", "magnitude"], ascending=[True, False, False])
    return list(zip(chosen["cause"], chosen["effect"], strict=True))


def _units(fit: Any, table: pd.DataFrame) -> Any:
    """What turns a slope into standard deviations of the effect per standard deviation of the cause."""
    if not hasattr(fit, "series"):
        return 1.0
    spread = pd.DataFrame(fit.series.values, columns=fit.series.variables).std().where(lambda sd: sd > 0)
    return spread[table["cause"]].to_numpy() / spread[table["effect"]].to_numpy()
