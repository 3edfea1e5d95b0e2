"""A table's parents in the terms that users see: their windows, rate ratios and sizes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from bayesgem.gem.model.beliefs import RateBeliefs
from bayesgem.gem.model.gibbs import draw_table
from bayesgem.gem.model.label_model import INTERVAL
from bayesgem.gem.search.findings import Edge, Interval, Pair
from bayesgem.gem.search.table.posterior import Sampler
from bayesgem.gem.states.counting import Cells
from bayesgem.gem.states.summaries import Parents, level_names, windows_by_parent

_RATIO_DRAWS = 1200
_GRAPH_DRAWS = 40
_CELL_DRAWS = 150_000
# Pairs below this probability get no size and no windows of their own.
_NEGLIGIBLE = 0.05
_MOST_ALTERNATIVES = 8


def sampled_pairs(sampler: Sampler, n_events: Mapping[str, int]) -> tuple[Parents, dict[str, Pair]]:
    """Return the parents that are more likely than not, each with its most probable window, and every pair."""
    pairs, chain, rng = {}, sampler.chains[0], np.random.default_rng(0)
    for cause, grid in sampler.target.grids.items():
        odds = sampler.log_odds(cause)
        evidence = odds - chain.prior_odds(cause)
        pairs[cause] = Pair(
            np.inf if cause in sampler.target.required else odds, evidence, spread=sampler.spread(cause)
        )
        if expit(pairs[cause].log_odds) > _NEGLIGIBLE:
            pairs[cause].windows = np.array([grid.windows, sampler.window_probabilities(cause)])
    likely = [cause for cause, pair in pairs.items() if pair.windows is not None]
    chosen = tuple((cause, sampler.likeliest_window(cause)) for cause in likely)
    for cause, (_, added) in zip(
        likely, _effect_draws(sampler.target.score.beliefs, sampler.draws, chosen, rng), strict=True
    ):
        if len(added):
            pairs[cause].size, pairs[cause].error = added.mean() / n_events[cause], added.std() / n_events[cause]
    return tuple(parent for parent in chosen if pairs[parent[0]].log_odds > 0), pairs


def describe_table(
    beliefs: RateBeliefs,
    parents: Parents,
    cells: Cells,
    pairs: Mapping[str, Pair],
    n_events: Mapping[str, int],
    sampler: Sampler | None,
) -> list[Edge]:
    """Return the selected edges, given their `cells`. Without a sampler, also give their pairs a size and a window."""
    rng, edges = np.random.default_rng(0), []
    given_graph = _effect_draws(beliefs, [(parents, cells)], parents, rng)
    # The ratio belongs to the window beside it, while its interval covers all windows.
    averaged = given_graph if sampler is None else _effect_draws(beliefs, sampler.draws, parents, rng)
    sizes: dict[str, Any] = {}
    for (cause, window), (given_ratios, added), (drawn, _) in zip(parents, given_graph, averaged, strict=True):
        ratio = float(np.median(given_ratios)) if len(given_ratios) else np.nan
        # A sampler lists only the states that occur, and a cause that opinion alone put there may never be active.
        drawn = drawn if len(drawn) else given_ratios
        lower, upper = np.quantile(drawn, INTERVAL) if len(drawn) else (np.nan, np.nan)
        bounds = (window, window) if sampler is None else _window_interval(sampler, cause, window)
        edges.append(Edge(cause, Interval(window, *bounds), Interval(ratio, min(lower, ratio), max(upper, ratio))))
        sizes[cause] = sizes.get(cause, 0.0) + (added if len(added) else np.zeros(1)) / n_events[cause]
    for cause, windows in windows_by_parent(parents).items() if sampler is None else ():
        pairs[cause].size, pairs[cause].error = sizes[cause].mean(), sizes[cause].std()
        pairs[cause].windows = np.array([windows, np.ones(len(windows))])
    return edges


def other_parents(sampler: Sampler, selected: Parents) -> list[tuple[float, Parents]]:
    """A few evenly spaced draws that differ from the selected graph, with their shares."""
    ordered = sorted(parents for parents, _ in sampler.draws)
    places = ((np.arange(_MOST_ALTERNATIVES) + 0.5) / _MOST_ALTERNATIVES * len(ordered)).astype(int)
    shares = Counter(ordered[at] for at in places)
    return [(share / _MOST_ALTERNATIVES, parents) for parents, share in shares.items() if parents != selected]


def pooled_ratio(rates: np.ndarray, duration: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The rate with a cause over that without, for draws of the rates of shape (draws, states).

    Pairs of states that differ by the cause alone are pooled with Mantel-Haenszel weights. A crude ratio of totals
    would mix in the effects of the other parents, and could even have the wrong sign.
    """
    active, inactive = duration[pairs.T] + 1e-12 * duration.sum()
    weight = active * inactive / (active + inactive)
    return (rates[:, pairs[:, 0]] @ weight) / (rates[:, pairs[:, 1]] @ weight)


def _effect_draws(
    beliefs: RateBeliefs, draws: Sequence[tuple[Parents, Cells]], selected: Parents, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Draw each edge's ratio, and the events that it adds, under the drawn graphs and windows that have the edge."""
    if not selected:
        return []
    n_states = draws[0][1].count.size
    n_graphs = min(len(draws), _GRAPH_DRAWS, max(2000 // n_states, 6))
    n_draws = int(np.clip(_CELL_DRAWS // n_states, 300, _RATIO_DRAWS)) // n_graphs
    drawn: list[list[np.ndarray]] = [[np.zeros((2, 0))] for _ in selected]
    for number, at in enumerate(rng.permutation(len(draws))):
        parents, cells = draws[at]
        held, duration = dict(parents), cells.duration[0]
        # Later draws only serve the edges that the first ones missed.
        if number >= n_graphs and not any(
            len(draws) == 1 and c in held for (c, _), draws in zip(selected, drawn, strict=True)
        ):
            continue
        rates = draw_table(beliefs, cells, n_draws, rng)
        for own, pairs in zip(drawn, _contrasts(selected, cells), strict=True):
            if len(pairs):
                added = (rates[:, pairs[:, 0]] - rates[:, pairs[:, 1]]) @ duration[pairs[:, 0]]
                own.append(np.array([pooled_ratio(rates, duration, pairs), added]))
    return [tuple(np.hstack(draws)) for draws in drawn]


def _contrasts(selected: Parents, cells: Cells) -> Iterator[np.ndarray]:
    """The contrasts of each parent, and of each of its windows where it has several."""
    for cause, windows in windows_by_parent(selected).items():
        pairs = cells.layout.contrasts.get(cause, np.zeros((0, 2), dtype=int))
        if len(windows) == 1:
            yield pairs
        else:
            states: Sequence[Any] = cells.layout.states
            yield from (pairs[[name in states[row] for row in pairs[:, 0]]] for name in level_names(cause, windows))


def _window_interval(sampler: Sampler, cause: str, mode: float) -> tuple[float, float]:
    grid, step = sampler.target.grids[cause], sampler.target.step
    first, last = np.searchsorted(sampler.window_probabilities(cause).cumsum(), INTERVAL).clip(max=len(grid) - 1)
    lower, upper = np.exp(grid.lower[first]), np.exp(grid.upper[last])
    if step is not None:
        lower, upper = np.ceil(lower / step - 1e-6) * step, np.floor(upper / step + 1e-6) * step
    return min(float(lower), mode), max(float(upper), mode)
