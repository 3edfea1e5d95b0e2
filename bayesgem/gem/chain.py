"""A collapsed Gibbs sampler over one label's parents, windows and baseline multipliers."""

from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np

from .counting import Table
from .graph_prior import GraphPrior
from .baselines import Baseline, choose, normalised
from .problem import window_scores
from .scores import MarginalScore
from .windows import Grid


@dataclass(frozen=True, eq=False)
class Target:
    """The posterior of one label: its candidate parents with their windows, and the terms that weigh them."""

    effect: str
    grids: Mapping[str, Grid]
    required: Collection[str]
    score: MarginalScore
    graph_prior: GraphPrior
    baseline: Baseline


class Chain:
    """One Markov chain. Chains of different labels that share a `graph` see each other's current parents.

    Attributes
    ----------
    work : float
        What the steps so far have cost, in about microseconds. It is counted, not timed, so runs can be repeated.
    """

    def __init__(
        self, target: Target, table: Table, graph: MutableMapping[str, Collection[str]], rng: np.random.Generator
    ) -> None:
        self.target, self.graph, self.rng = target, graph, rng
        self.work = 0.0
        self._hold(table)

    def update(self, cause: str) -> np.ndarray:
        """Draw whether `cause` is a parent, and with which window, given the other parents.

        Returns the probabilities of each of its windows and, last, of its absence.
        """
        is_parent = cause in self.table.windows
        rest = self.table.without(cause) if is_parent else self.table
        absent = -np.inf if cause in self.target.required else self._score_of(rest)
        probability = normalised(np.append(self._log_weights(rest, cause), absent))
        index = choose(probability, self.rng)
        if index < len(probability) - 1:
            self._attach(rest, cause, index)
        elif is_parent:
            self._hold(rest)
        return probability

    def swap(self, among: Sequence[str]) -> None:
        """Let a parent and a non-parent compete for one place, which single updates do badly when both fit well.

        The move keeps the number of parents among the fixed set `among`, so choosing the pair is symmetric.
        """
        inside = [cause for cause in among if cause in self.table.windows and cause not in self.target.required]
        outside = [cause for cause in among if cause not in self.table.windows]
        if not inside or not outside:
            return
        holder, rival = inside[self.rng.integers(len(inside))], outside[self.rng.integers(len(outside))]
        rest = self.table.without(holder)
        staying, entering = self._log_weights(rest, holder), self._log_weights(rest, rival)
        index = choose(normalised(np.append(staying, entering)), self.rng)
        self._attach(rest, *((holder, index) if index < len(staying) else (rival, index - len(staying))))

    def update_baseline(self) -> tuple[np.ndarray, np.ndarray]:
        """Draw the rates, then the multipliers given them, and forget the rates again.

        Returns the counts expected per stream without the streams' multipliers, and the report of `Baseline.draw`.
        """
        baseline, cells = self.target.baseline, self.table.cells
        mixture = self.target.score.knowledge.mixture(cells.layout)
        expected = baseline.expected(self.table, mixture.draw_rates(cells.count[0], cells.duration[0], self.rng, 1)[0])
        before = self.table.exposure
        exposure, report = baseline.draw(expected, before, self.rng)
        if any(own is not None for own in (before.stream, before.part, exposure.stream, exposure.part)):
            self._hold(self.table.reweighted(exposure))
        self.work += 150 + 0.03 * len(self.table.path.start) + 0.2 * len(expected)
        return expected.sum(axis=1) if exposure.part is None else expected @ exposure.part, report

    def gains(self, causes: Iterable[str]) -> np.ndarray:
        """The log-odds of adding each of some labels that are not parents."""
        weights = (self._log_weights(self.table, cause) for cause in causes)
        return np.array([np.logaddexp.reduce(own) for own in weights]) - self._score_of(self.table)

    def _log_weights(self, rest: Table, cause: str) -> np.ndarray:
        target, grid = self.target, self.target.grids[cause]
        self.work += rest.cost_of_scan(cause, len(grid)) * (4 if target.score.knowledge.statements else 1)
        odds = target.graph_prior.edge_log_odds(self.graph, cause, target.effect, rest.windows)
        return window_scores(rest, cause, grid, target.score) + np.log(grid.mass) + odds

    def _score_of(self, table: Table) -> float:
        if table is not self.table:
            return float(self.target.score(table.cells)[0])
        if self._score is None:
            self._score = float(self.target.score(table.cells)[0])
        return self._score

    def _attach(self, rest: Table, cause: str, index: int) -> None:
        window = float(self.target.grids[cause].windows[index])
        if self.table.windows.get(cause) != window:
            self.work += 60 + 0.03 * len(rest.path.start)
            self._hold(rest.adding(cause, window))

    def _hold(self, table: Table) -> None:
        self.table = table
        self._score: float | None = None
        self.graph[self.target.effect] = table.windows
