"""The paper's forward-backward search for each label's parents and windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgem.gem.model.beliefs import RateBeliefs
from bayesgem.gem.search.graph_prior import Graph, GraphPrior, paper_claims, uniform_log_odds
from bayesgem.gem.search.space import SearchSpace
from bayesgem.gem.search.table.scores import PointScore, window_scores
from bayesgem.gem.states.counting import StateTable
from bayesgem.gem.states.exposure import Exposure
from bayesgem.gem.states.summaries import Parents
from bayesgem.gem.states.windows import Grid

_GRID_SIZE = 40
# BIC's penalty can bear a finer grid, which finds more edges. It is used up to this many events times labels.
_FINE_GRID_SIZE, _SMALL_LOG = 200, 250_000
# A change must win by more than rounding can, or the search could go round in circles.
_MARGIN = 1e-7
_MAX_ROUNDS = 20


@dataclass(frozen=True, eq=False)
class PaperSearch:
    """A search under one of the paper's scores. Windows are chosen once per pair, or given the other parents."""

    space: SearchSpace
    score: str
    conditional: bool

    @cached_property
    def graph_prior(self) -> GraphPrior:
        log_odds = uniform_log_odds(self.space.labels, math.log(self.space.asked.kappa or 1))
        return GraphPrior(log_odds, paper_claims(self.space.asked.all_statements), self.space.asked.pooled)

    @property
    def grid_size(self) -> int:
        is_small = self.space.timeline.log.n_events * len(self.space.labels) <= _SMALL_LOG
        return _FINE_GRID_SIZE if self.score == "bic" and is_small else _GRID_SIZE

    def score_of(self, beliefs: RateBeliefs) -> PointScore:
        # Below e time units the printed penalty would vanish, or even reward parents.
        cost = {"bic": max(math.log(self.space.timeline.exposure), 1.0), "aic": 1.0}.get(self.score, 0.0)
        return PointScore(beliefs, self.score in ("bg", "bgpi"), cost)


def search(settings: PaperSearch, effects: Sequence[str]) -> list[tuple[Parents, dict[str, float]]]:
    """Find the parents of some labels, and what the score gains by each cause given the other parents.

    Where statements couple the labels, they take turns until none changes.
    """
    space = settings.space
    if (given := space.asked.parents) is not None:
        return [(given[effect], {}) for effect in effects]
    searches = [_Search(settings, effect) for effect in effects]
    graph = {search.effect: search.table.windows for search in searches}
    for _ in range(_MAX_ROUNDS if space.asked.has_separation_claims else 1):
        before = dict(graph)
        for one in searches:
            one.climb(graph)
            graph[one.effect] = one.table.windows
        if graph == before:
            break
    return [(tuple(sorted(search.table.windows.items())), search.gains) for search in searches]


class _Search:
    """One label's climb."""

    def __init__(self, settings: PaperSearch, effect: str) -> None:
        space = settings.space
        self.effect, self.graph_prior, self.required = effect, settings.graph_prior, space.asked.required(effect)
        self.score = settings.score_of(space.beliefs(effect))
        self.grids = {cause: space.grid(cause, effect, settings.grid_size) for cause in space.asked.candidates(effect)}
        self.gains: dict[str, float] = {}
        self.table = space.table(effect, Exposure(space.timeline))
        if not settings.conditional:
            self.grids = {cause: self._best_alone(cause, grid) for cause, grid in self.grids.items()}
        for cause in self.required:
            self.table = self.table.adding(cause, self._best_window(self.table, cause)[1])

    def climb(self, graph: Graph) -> None:
        for _ in range(_MAX_ROUNDS):
            while self._add_best(graph):
                pass
            if not self._revise(graph):
                return

    def _add_best(self, graph: Graph) -> bool:
        table, best, best_gain = self.table, None, _MARGIN
        current = self.score(table.cells)[0]
        for cause in self.grids:
            if cause not in table.windows:
                score, window = self._best_window(table, cause)
                self.gains[cause] = score - current
                gain = score - current + self.graph_prior.edge_log_odds(graph, cause, self.effect, table.windows)
                if gain > best_gain:
                    best, best_gain = (cause, window), gain + _MARGIN
        if best:
            self.table = table.adding(*best)
        return best is not None

    def _revise(self, graph: Graph) -> bool:
        """Drop the parent, or move the window, that gains most, while any does. Say whether one did."""
        changed = False
        while True:
            current, best, best_gain = self.score(self.table.cells)[0], None, _MARGIN * 10
            for cause, held in self.table.windows.items():
                rest = self.table.without(cause)
                score, window = self._best_window(rest, cause)
                if window != held and score - current > best_gain:
                    best, best_gain = rest.adding(cause, window), score - current
                odds = self.graph_prior.edge_log_odds(graph, cause, self.effect, rest.windows)
                self.gains[cause] = current - self.score(rest.cells)[0]
                if cause not in self.required and (gain := -self.gains[cause] - odds) > best_gain:
                    best, best_gain = rest, gain
            if best is None:
                return changed
            self.table, changed = best, True

    def _best_window(self, table: StateTable, cause: str) -> tuple[float, float]:
        scores = window_scores(table, cause, self.grids[cause], self.score)
        index = int(np.argmax(scores >= scores.max() - _MARGIN))
        return float(scores[index]), float(self.grids[cause].windows[index])

    def _best_alone(self, cause: str, grid: Grid) -> Grid:
        return grid.subset(grid.windows == self._best_window(self.table, cause)[1])
