"""From each label's posterior to the selected graph and the tables of its edges."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.gem.rates.estimates import INTERVAL
from bayesgem.gem.rates.gibbs import draw_parameters
from bayesgem.gem.search.model_builder import model_of_cells
from bayesgem.gem.search.posterior import LabelPosterior
from bayesgem.gem.search.problem import Problem
from bayesgem.gem.search.scores import RateKnowledge
from bayesgem.gem.states.counting import Cells
from bayesgem.gem.states.exposure import Exposure
from bayesgem.gem.states.summaries import Parents, level_names, windows_by_parent
from bayesgem.gem.states.windows import Grid

EDGE_COLUMNS = (
    *("cause", "effect", "window", "rate_ratio", "probability"),
    *("window_lower", "window_upper", "rate_ratio_lower", "rate_ratio_upper"),
)
_RATIO_DRAWS = 1200
_GRAPH_DRAWS = 40
_CELL_DRAWS = 150_000


@dataclass(frozen=True, eq=False)
class EdgeTables:
    """See the attributes of `GEMFit` of the same names. Windows are numbers in the log's time unit."""

    edges: pd.DataFrame
    edge_probabilities: pd.DataFrame
    window_probabilities: pd.DataFrame
    chain_spread: pd.DataFrame


def select(posterior: LabelPosterior) -> Parents:
    """The parents that are more likely than not, each with its most probable window."""
    if not posterior.grids:
        return posterior.draws[0][0]
    probability = {cause: own.mean(axis=0) for cause, own in posterior.probability.items()}
    return tuple((cause, _mode(posterior.grids[cause], own)) for cause, own in probability.items() if own.sum() > 0.5)


def edge_tables(
    problem: Problem,
    posteriors: Mapping[str, LabelPosterior],
    graph: Mapping[str, Parents],
    exposures: Mapping[str, Exposure],
    seed: int,
) -> EdgeTables:
    labels = problem.labels
    probability, spread = np.zeros((2, len(labels), len(labels)))
    rows: list[tuple[Any, ...]] = []
    windows: list[tuple[str, str, float, float]] = []
    for column, (effect, posterior) in enumerate(posteriors.items()):
        for cause, own in posterior.probability.items():
            chains = own.sum(axis=1)
            probability[labels.index(cause), column] = min(chains.mean(), 1.0)
            spread[labels.index(cause), column] = np.ptp(chains)
            if chains.mean() > 0.05:
                shares = zip(posterior.grids[cause].windows, own.sum(axis=0) / own.sum(), strict=True)
                windows += [(cause, effect, window, share) for window, share in shares]
        rng = np.random.default_rng([seed, column])
        ratios = given_graph = _ratio_draws(problem, effect, posterior.draws, graph[effect], rng)
        if posterior.grids and graph[effect]:
            # The ratio belongs to the window beside it, while its interval covers all windows.
            cells = problem.table(effect, exposures[effect], graph[effect]).cells
            given_graph = _ratio_draws(problem, effect, [(graph[effect], cells)], graph[effect], rng)
        for (cause, window), drawn, own in zip(graph[effect], ratios, given_graph, strict=True):
            at, bounds = (labels.index(cause), column), (window, window)
            if cause in posterior.grids:
                bounds = _interval(
                    posterior.grids[cause],
                    posterior.probability[cause].sum(axis=0),
                    window,
                    problem.timeline.steps[effect],
                )
            else:
                windows.append((cause, effect, window, 1.0))
            if cause not in posterior.grids or cause in problem.required(effect):
                probability[at] = 1.0
            ratio = np.median(own) if len(own) else np.nan
            lower, upper = np.quantile(drawn, INTERVAL) if len(drawn) else (np.nan, np.nan)
            rows.append((cause, effect, window, ratio, probability[at], *bounds, min(lower, ratio), max(upper, ratio)))

    axes = {"index": pd.Index(labels, name="cause"), "columns": pd.Index(labels, name="effect")}
    return EdgeTables(
        _frame(rows, EDGE_COLUMNS),
        pd.DataFrame(probability, **axes),
        _frame(windows, ("cause", "effect", "window", "probability")),
        pd.DataFrame(spread, **axes),
    )


def pooled_ratio(rates: np.ndarray, duration: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The rate with a cause over that without, for draws of the rates of shape (draws, states).

    Pairs of states that differ by the cause alone are pooled with Mantel-Haenszel weights. A crude ratio of totals
    would mix in the effects of the other parents, and could even have the wrong sign.
    """
    active, inactive = duration[pairs.T] + 1e-12 * duration.sum()
    weight = active * inactive / (active + inactive)
    return (rates[:, pairs[:, 0]] @ weight) / (rates[:, pairs[:, 1]] @ weight)


def draw_rates(knowledge: RateKnowledge, cells: Cells, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    return draw_parameters(model_of_cells(knowledge, cells), n_draws, rng).rate


def _ratio_draws(
    problem: Problem, effect: str, draws: Sequence[tuple[Parents, Cells]], selected: Parents, rng: np.random.Generator
) -> list[np.ndarray]:
    """Draw each selected edge's ratio under the drawn graphs and windows that have the edge."""
    if not selected:
        return []
    knowledge, n_states = problem.rate_knowledge(effect), draws[0][1].count.size
    n_graphs = min(len(draws), _GRAPH_DRAWS, max(2000 // n_states, 6))
    n_draws = int(np.clip(_CELL_DRAWS // n_states, 300, _RATIO_DRAWS)) // n_graphs
    drawn: list[list[np.ndarray]] = [[np.zeros(0)] for _ in selected]
    for number, at in enumerate(rng.permutation(len(draws))):
        parents, cells = draws[at]
        held = dict(parents)
        # Later draws only serve the edges that the first ones missed.
        if number >= n_graphs and not any(
            len(own) == 1 and c in held for (c, _), own in zip(selected, drawn, strict=True)
        ):
            continue
        rates = draw_rates(knowledge, cells, n_draws, rng)
        for own, pairs in zip(drawn, _pairs(selected, cells), strict=True):
            if len(pairs):
                own.append(pooled_ratio(rates, cells.duration[0], pairs))
    return [np.concatenate(own) for own in drawn]


def _pairs(selected: Parents, cells: Cells) -> Iterator[np.ndarray]:
    """The contrasts of each parent, and of each of its windows where it has several."""
    for cause, windows in windows_by_parent(selected).items():
        pairs = cells.layout.contrasts.get(cause, np.zeros((0, 2), dtype=int))
        if len(windows) == 1:
            yield pairs
        else:
            states: Sequence[Any] = cells.layout.states
            yield from (pairs[[name in states[row] for row in pairs[:, 0]]] for name in level_names(cause, windows))


def _mode(grid: Grid, probability: np.ndarray) -> float:
    width = grid.upper - grid.lower
    return float(grid.windows[np.argmax(probability / width if width.all() else probability)])


def _interval(grid: Grid, probability: np.ndarray, mode: float, step: float | None) -> tuple[float, float]:
    first, last = np.searchsorted(probability.cumsum() / probability.sum(), INTERVAL).clip(max=len(grid) - 1)
    lower, upper = np.exp(grid.lower[first]), np.exp(grid.upper[last])
    if step is not None:
        lower, upper = np.ceil(lower / step - 1e-6) * step, np.floor(upper / step + 1e-6) * step
    return min(float(lower), mode), max(float(upper), mode)


def _frame(rows: Sequence[tuple[Any, ...]], columns: Sequence[str]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=list(columns)).astype(
        {name: str if name in columns[:2] else float for name in columns}
    )
    return frame.sort_values(["cause", "effect", "window"], ignore_index=True)
