"""Explore the families that the posterior over graphs favours, and average over them.

Each round fits the neighbours of the best graph so far: with an edge less, an edge more, or an edge reversed. The
sampler then draws orders and parents among all that has been fitted, and the prior learns from those draws.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from bayesgem.dbn.acyclic import ancestors
from bayesgem.dbn.constraints import CERTAIN, Constraints
from bayesgem.dbn.design import DECISIVE
from bayesgem.dbn.search.families import Family, line, with_parents
from bayesgem.dbn.search.graphs import Graphs, Scored, as_graph
from bayesgem.dbn.search.neighbours import Neighbours
from bayesgem.dbn.search.pool import Pool
from bayesgem.dbn.search.prior import EdgePrior, odds_of_any
from bayesgem.dbn.search.screening import Screen, sizes_that_matter
from bayesgem.dbn.search.start import Start

ROUNDS = 5
_NEWCOMERS = 3
_HOPELESS = -4.0  # log odds
CAUTION = np.log(3)  # the reported graph counts a false edge as three missed ones
SWEEPS = 24


class Posterior(NamedTuple):
    """The reported graph's families with their screens, and the arrays that `Beliefs` describes."""

    families: list[Family]
    screens: list[Screen]
    probability: np.ndarray
    evidence: np.ndarray
    needed: np.ndarray
    pair_log_odds: np.ndarray
    pair_evidence: np.ndarray
    undecided: np.ndarray


class Search:
    """The best graph so far, with the orders and the prior that go with it."""

    def __init__(self, pool: Pool, constraints: Constraints, start: Start, rng: np.random.Generator) -> None:
        self.pool, self.constraints, self.start, self.rng = pool, constraints, start, rng
        self.n_variables, self.n_edges = constraints.most.shape
        self.prior = EdgePrior.initial(self.n_variables, self.n_edges)
        places = start.orders.places[:, [columns[0] for columns in pool.sample.columns]]
        self.orders = start.orders._replace(places=places.argsort(axis=1).argsort(axis=1))
        self.neighbours = Neighbours(pool, constraints, start.graphs)
        self.best: list[Family] = []

    def climb(self, on_round: Callable[[], object]) -> None:
        """Start from the linear model's graph, and explore until the best graph stays or the rounds are over."""
        pool, sample, effects = self.pool, self.pool.sample, list(range(self.n_variables))
        for effect, columns in enumerate(sample.columns):
            pool.offer(effect, sample.edges_of(self.start.graphs.candidates[columns].T.ravel()))
        by_order = [
            self.neighbours.linear_parents(effects, places < places[:, None])
            for places in (self.orders.best, *self.orders.places)
        ]
        lines = [
            line(sample, effect, chosen)
            for parents in (by_order[0], [()] * len(effects))
            for effect, chosen in enumerate(parents)
        ]
        self.best = pool.grow(pool.fit(lines)[: len(effects)])
        # Orders that a line cannot tell apart need families of their own.
        pool.families(sorted({task for parents in by_order for task in enumerate(parents)}), self.best)
        for _ in range(ROUNDS):
            if self.explore():
                self.advance(2)
            on_round()

    def conclude(self, rng: np.random.Generator) -> Posterior:
        """Settle on the graph to report, and average over draws made with ``rng``."""
        self.explore()
        self.fit_drawn()
        self.advance(SWEEPS, CAUTION)
        # The choice may rest on a set of parents that was only extrapolated to, and that its fit did not bear out.
        for _ in range(2):
            if self.explore():
                self.advance(SWEEPS, CAUTION)
        self.explore()
        self.rng = rng
        return self.summarise()

    def explore(self) -> bool:
        """Fit the neighbours of the best graph, if it has new families; say whether it has."""
        pool, sample, log_odds = self.pool, self.pool.sample, self._prior_given_graph()
        new = [family for family in self.best if (family.effect, family.parents) not in pool.screens]
        present = as_graph([family.parents for family in self.best], self.n_edges)[:, : self.n_variables]
        descendants, starts, curved = ancestors(present).T, [], []
        for family, screen in zip(new, pool.screen(new), strict=True):
            parents, chances = set(family.parents), screen.best_evidence + log_odds[family.effect]
            chances[list(parents)] = -np.inf
            pool.offer(family.effect, [*family.parents, *np.argsort(-chances, kind="stable")[:_NEWCOMERS].tolist()])
            chances[: self.n_variables][descendants[family.effect]] = -np.inf
            added = [k for k in np.argsort(-chances, kind="stable")[:_NEWCOMERS].tolist() if chances[k] > _HOPELESS]
            for option in (parents, *(parents ^ {edge} for edge in (*family.parents, *added))):
                starts.append(with_parents(sample, family, option)._replace(log_likelihood=family.log_likelihood))
            pairs = [
                pair for pair in screen.interactions if pair - parents and min(chances[list(pair - parents)]) > -np.inf
            ]
            curved += [with_parents(sample, family, parents | pair) for pair in pairs[:1]]
        turned = self.neighbours.reversals(self.best, present, {family.effect for family in new})
        starts += [
            with_parents(sample, self.best[end], edges) for end, edges in turned if edges not in pool.fitted[end]
        ]
        curved = pool.fit([*curved, *starts])[: len(curved)]
        pool.grow([*curved, *pool.families(list(turned))], [*[pool.widths[-1]] * len(curved), *turned.values()])

        def needed(family: Family) -> tuple[int, ...]:
            known, parents = pool.fitted[family.effect], family.parents
            losses = [
                known[parents].log_evidence - known[tuple(k for k in parents if k != edge)].log_evidence
                for edge in parents
            ]
            return tuple(
                edge for edge, loss in zip(parents, losses, strict=True) if loss + log_odds[family.effect, edge] > 0
            )

        # Several parents that each do nothing can leave together.
        pool.families([(family.effect, needed(family)) for family in new], self.best)
        return bool(new)

    def fit_drawn(self) -> None:
        """Fit the sets of parents that the sampler often visits, such as those in which one cause replaces another."""
        wanted = []
        for effect, (drawn, _) in enumerate(self._draws(self.pool.graphs(), SWEEPS // 4)):
            visits = Counter(tuple(np.flatnonzero(row).tolist()) for row in drawn)
            new = [
                edges for edges, count in visits.most_common() if count > 1 and edges not in self.pool.fitted[effect]
            ]
            wanted += [
                (effect, edges)
                for edges in dict.fromkeys([*new[:_NEWCOMERS], *self.neighbours.swaps(self.best[effect])])
            ]
        self.pool.families(wanted, self.best)

    def advance(self, n_sweeps: int, cost: float = 0.0) -> None:
        """Draw graphs, learn the prior from them, and fit the best one when each edge has this extra ``cost``."""
        graphs, shape = self.pool.graphs(), (2, self.n_variables, self.n_edges)
        chances, present = np.zeros(shape), np.zeros(shape)
        for effect, (drawn, log_odds) in enumerate(self._draws(graphs, n_sweeps)):
            has_sibling = (self._by_lag(drawn).sum(axis=1, keepdims=True) > self._by_lag(drawn)).reshape(drawn.shape)
            for kind in (0, 1):
                chances[kind, effect] = ((has_sibling == kind) & (log_odds > -np.inf)).mean(axis=0)
                present[kind, effect] = ((has_sibling == kind) * expit(log_odds)).mean(axis=0)
        self.prior, places = self.prior.learned(chances, present, self.constraints), self.orders.places
        # The order that agrees with the most edges; the highest one may be a narrow peak.
        agreement = ((places[:, None] < places[..., None]) * present.sum(axis=0)[:, : self.n_variables]).sum(
            axis=(1, 2)
        )
        parents = self.under_prior(graphs, cost).mode(places[agreement.argmax()])
        self.best = self.pool.grow(self.pool.families(list(enumerate(parents))))

    def summarise(self) -> Posterior:
        graphs, prior, (families, matters) = self.pool.graphs(), self._prior_given_graph(), self.pruned()
        probability, evidence, pair_log_odds = 0 * prior.clip(0), 0 * prior.clip(0), np.zeros((self.n_variables,) * 2)
        draws = zip(self.best, self.pool.screen(self.best), self._draws(graphs, SWEEPS), strict=True)
        for effect, (family, screen, (_, log_odds)) in enumerate(draws):
            given = graphs.log_odds_given(effect, family.parents)
            evidence[effect] = np.where(np.isnan(given), screen.evidence, given)
            # An edge is a dependence, and one of a size that matters.
            there = log_expit(log_odds) + log_expit(matters[effect])
            absent = np.logaddexp(log_expit(-log_odds), log_expit(log_odds) + log_expit(-matters[effect]))
            probability[effect], of_any = np.exp(there).mean(axis=0), odds_of_any(self._by_lag(there - absent))
            pair_log_odds[effect] = logsumexp(log_expit(of_any), axis=0) - logsumexp(log_expit(-of_any), axis=0)
        log_odds, of_first = self.prior.with_statements(self.constraints)
        before = odds_of_any(self._by_lag(log_odds)) + of_first
        # Where a statement or the order leaves no doubt, the posterior odds say nothing of the data. The lags' evidence
        # is averaged then; that of lag 0 only where the graph gives the pair this direction.
        is_open = (np.abs(before) < CERTAIN / 2) & np.isfinite(pair_log_odds)
        counted = self._by_lag(as_graph([family.parents for family in self.best], self.n_edges))
        counted[:, 1:] = True
        shares = counted / np.maximum(counted.sum(axis=1, keepdims=True), 1)
        averaged = np.where(counted.any(axis=1), logsumexp(self._by_lag(evidence), axis=1, b=shares), 0)
        pair_evidence = np.subtract(pair_log_odds, before, where=is_open, out=averaged)
        needed = np.where(matters > CAUTION, CAUTION - prior, np.inf)
        present, powers = probability[:, : self.n_variables], self.pool.sample.powers
        undecided = ~(present > np.exp(DECISIVE) * present.T) | self.orders.reversible(DECISIVE) & (present.T > 0)
        undecided |= powers[:, None] > powers
        screens = self.pool.screen(families)
        return Posterior(families, screens, probability, evidence, needed, pair_log_odds, pair_evidence, undecided)

    def among(self, offered: Sequence[Sequence[Family]], cost: float = 0.0) -> Graphs:
        """The posterior over the graphs that these families of each variable make, with no edge added to them."""
        nothing = np.zeros(0, int), np.ones((1, 1)), 1
        scored = [
            [Scored(family.parents, family.log_evidence, *nothing) for family in of_effect] for of_effect in offered
        ]
        return self.under_prior(Graphs.of(scored, self.pool.candidates, self.n_edges), cost)

    def pruned(self) -> tuple[list[Family], np.ndarray]:
        """The best families without the edges that only make up for misfit, and each edge's log odds of doing more."""
        curved, matters = (
            [family for family in self.best if not family.is_line],
            np.full((self.n_variables, self.n_edges), np.inf),
        )
        for family, log_odds in zip(curved, self.pool.map(sizes_that_matter, curved), strict=True):
            # An edge that does as well in the linear term has a steady slope, however the units make it swing.
            matters[family.effect, list(family.parents)] = np.where(
                self._does_as_well_straight(family), np.inf, log_odds
            )
        matters[self._prior_given_graph() > CERTAIN / 2] = np.inf
        kept = [
            (family.effect, tuple(edge for edge in family.parents if matters[family.effect, edge] > CAUTION))
            for family in self.best
        ]
        return self.pool.families(kept, self.best), matters

    def _does_as_well_straight(self, family: Family) -> list[bool]:
        results = []
        for edge in family.parents:
            without = self.pool.fitted[family.effect].get(tuple(other for other in family.parents if other != edge))
            results.append(
                without is not None
                and without.with_linear_term(edge)
                > max(family.log_evidence - DECISIVE, without.log_evidence + DECISIVE)
            )
        return results

    def under_prior(self, graphs: Graphs, cost: float = 0.0) -> Graphs:
        log_odds, of_first = self.prior.with_statements(self.constraints)
        return graphs.under(log_odds - cost, of_first)

    def _draws(self, graphs: Graphs, n_sweeps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Draw new orders, and yield each variable's `Graphs.draw`."""
        graphs, log_odds = self.under_prior(graphs), self._prior_given_graph()
        self.orders = graphs.orders(self.orders, 3, n_sweeps, self.rng)
        for effect, screen in enumerate(self.pool.screen(self.best)):
            # A score test is trusted only as far as it speaks against an edge.
            yield graphs.draw(effect, self.orders.places, np.minimum(screen.evidence + log_odds[effect], 0), self.rng)

    def _prior_given_graph(self) -> np.ndarray:
        """Each edge's prior log odds, given the other edges of the best graph."""
        log_odds, of_first = self.prior.with_statements(self.constraints)
        graph = self._by_lag(as_graph([family.parents for family in self.best], self.n_edges))
        return log_odds + (of_first[:, None] * (graph.sum(axis=1, keepdims=True) == graph)).reshape(log_odds.shape)

    def _by_lag(self, by_edge: np.ndarray) -> np.ndarray:
        return by_edge.reshape(len(by_edge), -1, self.n_variables)
