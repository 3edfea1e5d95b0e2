"""A collapsed Gibbs sampler over one label's parents and windows, and its greedy twin."""

from collections.abc import Collection, Mapping, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesgem.gem.search.graph_prior import GraphPrior
from bayesgem.gem.search.table.scores import MarginalScore, window_scores
from bayesgem.gem.states.counting import StateTable
from bayesgem.gem.states.windows import Grid

_MAX_SWEEPS = 4


@dataclass(frozen=True, eq=False)
class Target:
    """The posterior of one label: its candidate parents with their windows, and the terms that weigh them.

    Attributes
    ----------
    step : float or None
        Of which the windows are multiples.
    refines : bool
        Whether the grids may be made finer.
    """

    effect: str
    grids: dict[str, Grid]
    required: Collection[str]
    score: MarginalScore
    graph_prior: GraphPrior
    step: float | None
    refines: bool


class Chain:
    """One Markov chain. Chains of different labels that share a `graph` see each other's current parents.

    Attributes
    ----------
    work : float
        What the steps so far have cost, in about microseconds. It is counted, not timed, so runs can be repeated.
    """

    def __init__(self, target: Target, table: StateTable, graph: MutableMapping[str, Collection[str]]) -> None:
        self.target, self.graph, self.work = target, graph, 0.0
        self._score: float | None = None
        self._hold(table)

    def prior_odds(self, cause: str) -> float:
        others = [other for other in self.table.windows if other != cause]
        return self.target.graph_prior.edge_log_odds(self.graph, cause, self.target.effect, others)

    def update(self, cause: str, rng: np.random.Generator | None) -> np.ndarray:
        """Draw whether `cause` is a parent, and with which window, given the others; without `rng`, take the best.

        Returns the log odds of each of its windows against its absence.
        """
        is_parent = cause in self.table.windows
        rest = self.table.without(cause) if is_parent else self.table
        odds = self._log_weights(rest, cause) - self._score_of(rest)
        absent = -np.inf if cause in self.target.required else 0.0
        if rng is not None:
            index = _choose(np.append(odds, absent), rng)
        else:
            index = int(odds.round(6).argmax()) if np.logaddexp.reduce(odds) > absent else len(odds)
        if index < len(odds):
            self._attach(rest, cause, index)
        elif is_parent:
            self._hold(rest)
        return odds

    def swap(self, among: Sequence[str], rng: np.random.Generator) -> None:
        """Let a parent and a non-parent compete for one place, which single updates do badly when both fit well.

        The move keeps the number of parents among the fixed set `among`, so choosing the pair is symmetric.
        """
        inside = [cause for cause in among if cause in self.table.windows and cause not in self.target.required]
        outside = [cause for cause in among if cause not in self.table.windows]
        if not inside or not outside:
            return
        holder, rival = inside[rng.integers(len(inside))], outside[rng.integers(len(outside))]
        rest = self.table.without(holder)
        staying, entering = self._log_weights(rest, holder), self._log_weights(rest, rival)
        index = _choose(np.append(staying, entering), rng)
        self._attach(rest, *((holder, index) if index < len(staying) else (rival, index - len(staying))))

    def settle(self) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """Climb until no parent changes. Returns each cause's log odds at the start, and by window at the end."""
        target, refined = self.target, set()
        base = self._score_of(self.table)
        found = {
            cause: self._log_weights(self.table, cause) - base
            for cause in target.grids
            if cause not in self.table.windows
        }
        first = {
            cause: float(np.logaddexp.reduce(found[cause])) if cause in found else np.inf for cause in target.grids
        }
        seen_with = dict.fromkeys(found, self.table)
        for sweep in range(_MAX_SWEEPS):
            before = self.table
            for cause in best_first(first):
                if seen_with.get(cause) is self.table and (
                    sweep or (first[cause] < 0 and cause not in target.required)
                ):
                    continue
                found[cause] = self.update(cause, None)
                # A window that is sharper than the grid would leave a misfit, which other labels would enter to mend.
                best, total = int(found[cause].argmax()), np.logaddexp(np.logaddexp.reduce(found[cause]), 0)
                if target.refines and found[cause][best] - total > np.log(0.5) and (cause, sweep > 0) not in refined:
                    target.grids[cause] = target.grids[cause].refined(best, target.step)
                    found[cause] = self.update(cause, None)
                    refined.add((cause, sweep > 0))
                seen_with[cause] = self.table
            if self.table is before:
                break
        return first, found

    def _log_weights(self, rest: StateTable, cause: str) -> np.ndarray:
        target, grid = self.target, self.target.grids[cause]
        self.work += rest.cost_of_scan(cause, len(grid)) * (4 if target.score.beliefs.statements else 1)
        odds = target.graph_prior.edge_log_odds(self.graph, cause, target.effect, rest.windows)
        return window_scores(rest, cause, grid, target.score) + np.log(grid.mass) + odds

    def _score_of(self, table: StateTable) -> float:
        if table is not self.table:
            return float(self.target.score(table.cells)[0])
        if self._score is None:
            self._score = float(self.target.score(table.cells)[0])
        return self._score

    def _attach(self, rest: StateTable, cause: str, index: int) -> None:
        window = float(self.target.grids[cause].windows[index])
        if self.table.windows.get(cause) != window:
            self.work += 60 + 0.03 * len(rest.path.start)
            self._hold(rest.adding(cause, window))

    def _hold(self, table: StateTable) -> None:
        self.table = table
        self._score = None
        self.graph[self.target.effect] = table.windows


def best_first(gain: Mapping[str, float]) -> list[str]:
    return sorted(gain, key=lambda cause: -np.round(gain[cause], 4))


def _choose(log_weight: np.ndarray, rng: np.random.Generator) -> int:
    """Draw an index; `rng.choice` spends ten times as long on checking its input."""
    bounds = np.exp(log_weight - log_weight.max()).cumsum()
    return min(int(bounds.searchsorted(rng.random() * bounds[-1], side="right")), len(bounds) - 1)
