"""A collapsed Gibbs sampler over one label's parents, windows and baseline multipliers."""

from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgem.gem.search.baselines import Baseline, Centres, Drawn, Factor, choose, normalised
from bayesgem.gem.search.graph_prior import GraphPrior, LogOdds, posterior_claims
from bayesgem.gem.search.problem import Problem, window_scores
from bayesgem.gem.search.scores import MarginalScore
from bayesgem.gem.states.counting import Table, fixed_table
from bayesgem.gem.states.exposure import Multipliers
from bayesgem.gem.states.windows import Grid


@dataclass(frozen=True, eq=False)
class Target:
    """The posterior of one label: its candidate parents with their windows, and the terms that weigh them."""

    effect: str
    grids: Mapping[str, Grid]
    required: Collection[str]
    score: MarginalScore
    graph_prior: GraphPrior
    baseline: Baseline
    factors: Mapping[str, Factor]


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
        self._score: float | None = None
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

    def update_baseline(self) -> dict[str, Drawn]:
        """Draw the rates, then the multipliers given them, and forget the rates again."""
        target, cells = self.target, self.table.cells
        if not target.factors:
            return {}
        rates = target.score.knowledge.mixture(cells.layout).draw_rates(cells.count[0], cells.duration[0], self.rng)
        multipliers, drawn = target.baseline.draw(target.factors, self.table, rates, self.rng)
        if any(own is not None for own in (*multipliers, *self.table.exposure.multipliers)):
            self._hold(self.table.reweighted(target.baseline.exposure(multipliers)))
        self.work += 0.03 * len(self.table.path.start) + sum(100 + 0.2 * len(own.expected) for own in drawn.values())
        return drawn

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
        self._score = None
        self.graph[self.target.effect] = table.windows


@dataclass(frozen=True, eq=False)
class Setup:
    """What the chains of all labels share."""

    problem: Problem
    baseline: Baseline
    log_odds: LogOdds
    dispersion: float
    seed: int
    window_limit: float | None = None

    @cached_property
    def graph_prior(self) -> GraphPrior:
        claims = posterior_claims(self.problem.statements, self.log_odds, self.problem.overall_rates)
        return GraphPrior(self.log_odds, claims, self.problem.pooled)

    def target(
        self,
        effect: str,
        grids: Mapping[str, Grid],
        centres: Centres,
        without: Collection[str] = (),
    ) -> Target:
        """One label's posterior, `without` some kinds of multiplier."""
        score = MarginalScore(self.problem.rate_knowledge(effect), self.dispersion)
        factors = {kind: own for kind, own in self.baseline.factors(effect, centres).items() if kind not in without}
        return Target(effect, grids, self.problem.required(effect), score, self.graph_prior, self.baseline, factors)

    def chain(
        self,
        target: Target,
        graph: MutableMapping[str, Collection[str]],
        number: int,
        start: tuple[Mapping[str, float], Multipliers] | None = None,
    ) -> Chain:
        """Start a chain from some windows and multipliers, or without parents."""
        problem, effect = self.problem, target.effect
        windows, multipliers = start or ({}, Multipliers())
        exposure = self.baseline.exposure(multipliers)
        if problem.parents is None:
            table = problem.table(effect, exposure, windows.items())
        else:
            table = fixed_table(exposure, effect, problem.parents[effect], problem.summary)
        chain = Chain(target, table, graph, np.random.default_rng([self.seed, problem.labels.index(effect), number]))
        # Multipliers come first: otherwise every label would enter as a stand-in for a stream's activity.
        for _ in range(0 if start else 2):
            chain.update_baseline()
        return chain


def best_first(gain: Mapping[str, float]) -> list[str]:
    return sorted(gain, key=lambda cause: -round(gain[cause], 4))


def rivals(gain: Mapping[str, float], likely: Collection[str]) -> list[str]:
    """The likely parents, and as many again of those that explain most by themselves."""
    others = [cause for cause in best_first(gain) if cause not in likely and gain[cause] > -2]
    return sorted([*likely, *others[: len(likely) + 2]])
