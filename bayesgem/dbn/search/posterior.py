"""Explore the families that the posterior over graphs favours, and average over them.

Each round fits the neighbours of the best graph so far: with an edge less, an edge more, or an edge reversed. The
sampler then draws orders and parents among all that has been fitted, and the prior learns from those draws.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from bayesgem.dbn.acyclic import ancestors
from bayesgem.dbn.constraints import CERTAIN, Constraints
from bayesgem.dbn.design import DECISIVE
from bayesgem.dbn.search.families import Family, line, with_parents
from bayesgem.dbn.search.graphs import N_CHAINS, Graphs, Scored, as_graph
from bayesgem.dbn.search.laplace import FEW_UNITS, predicted_evidence
from bayesgem.dbn.search.pool import Pool
from bayesgem.dbn.search.prior import EdgePrior, odds_of_any
from bayesgem.dbn.search.screening import Screen, sizes_that_matter
from bayesgem.dbn.search.start import Start

ROUNDS = 5
_NEWCOMERS = 3
_HOPELESS = -4.0  # log odds
_CAUTION = np.log(3)  # the reported graph counts a false edge as three missed ones
_SWEEPS = 24
_NEARLY_THE_SAME = 0.02  # of the variance
_RESAMPLING_STEPS = 2  # of Levenberg-Marquardt; a resample starts near its mode, and its weights are fitted later
_RESAMPLING_POWER = 0.2  # of the posterior; so flattened, it covers what resamples favour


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
        places = start.orders.places[:, [own[0] for own in pool.sample.columns]]
        self.orders = start.orders._replace(places=places.argsort(axis=1).argsort(axis=1))
        self.best: list[Family] = []

    def climb(self, on_round: Callable[[], object]) -> None:
        """Start from the linear model's graph, and explore until the best graph stays or the rounds are over."""
        pool, sample, effects = self.pool, self.pool.sample, list(range(self.n_variables))
        for effect, columns in enumerate(sample.columns):
            pool.offer(effect, sample.edges_of(self.start.graphs.candidates[columns].T.ravel()))
        by_order = [
            self._linear_parents(effects, places < places[:, None])
            for places in (self.orders.best, *self.orders.places)
        ]
        lines = [
            line(sample, effect, own)
            for parents in (by_order[0], [()] * len(effects))
            for effect, own in enumerate(parents)
        ]
        self.best = pool.grow(pool.fit(lines)[: len(effects)])
        # Orders that a line cannot tell apart need families of their own.
        pool.families(sorted({own for parents in by_order for own in enumerate(parents)}), self.best)
        for _ in range(ROUNDS):
            if self.explore():
                self.advance(2)
            on_round()

    def conclude(self, rng: np.random.Generator) -> Posterior:
        """Settle on the graph to report, and average over draws made with ``rng``."""
        self.explore()
        self.fit_drawn()
        places = self.advance(_SWEEPS, _CAUTION)
        # The choice may rest on a set of parents that was only extrapolated to, and that its fit did not bear out.
        for _ in range(2):
            if self.explore():
                self._choose(places, _CAUTION)
        self.explore()
        self.rng = rng
        return self.summarise()

    def explore(self) -> bool:
        """Fit the neighbours of the best graph, if it has new families; say whether it has."""
        pool, sample, log_odds = self.pool, self.pool.sample, self._prior_given_graph()
        new = [own for own in self.best if (own.effect, own.parents) not in pool.screens]
        present = as_graph([own.parents for own in self.best], self.n_edges)[:, : self.n_variables]
        descendants, starts, curved = ancestors(present).T, [], []
        for family, screen in zip(new, pool.screen(new), strict=True):
            parents, chances = set(family.parents), screen.promise + log_odds[family.effect]
            chances[list(parents)] = -np.inf
            pool.offer(family.effect, [*family.parents, *np.argsort(-chances, kind="stable")[:_NEWCOMERS].tolist()])
            chances[: self.n_variables][descendants[family.effect]] = -np.inf
            added = [k for k in np.argsort(-chances, kind="stable")[:_NEWCOMERS].tolist() if chances[k] > _HOPELESS]
            for own in (parents, *(parents ^ {edge} for edge in (*family.parents, *added))):
                starts.append(with_parents(sample, family, own)._replace(log_likelihood=family.log_likelihood))
            pairs = [
                own for own in screen.interactions if own - parents and min(chances[list(own - parents)]) > -np.inf
            ]
            curved += [with_parents(sample, family, parents | own) for own in pairs[:1]]
        reversals, widest = self._reversals(present, {own.effect for own in new})
        fitted = pool.fit([*curved, *reversals, *starts])
        pool.grow(fitted[: len(curved) + len(reversals)], [pool.widths[-1]] * len(curved) + widest)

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
        pool.families([(own.effect, needed(own)) for own in new], self.best)
        return bool(new)

    def fit_drawn(self) -> None:
        """Fit the sets of parents that the sampler often visits, such as those in which one cause replaces another."""
        wanted = []
        for effect, (drawn, _) in enumerate(self._draws(self.pool.graphs(), _SWEEPS // 4)):
            visits = Counter(tuple(np.flatnonzero(own).tolist()) for own in drawn)
            new = [own for own, count in visits.most_common() if count > 1 and own not in self.pool.fitted[effect]]
            wanted += [(effect, own) for own in dict.fromkeys([*new[:_NEWCOMERS], *self._swaps(self.best[effect])])]
        self.pool.families(wanted, self.best)

    def advance(self, n_sweeps: int, cost: float = 0.0) -> np.ndarray:
        """Draw graphs, learn the prior from them, and choose the best graph; returns its order."""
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
        self._choose(places[agreement.argmax()], cost)
        return places[agreement.argmax()]

    def _choose(self, places: np.ndarray, cost: float) -> None:
        """Fit the best graph under an order, when each edge has an extra ``cost``."""
        parents = self._under_prior(self.pool.graphs(), cost).mode(places)
        self.best = self.pool.grow(self.pool.families(list(enumerate(parents))))

    def summarise(self) -> Posterior:
        graphs, prior, (families, matters) = self.pool.graphs(), self._prior_given_graph(), self._pruned()
        probability, evidence, pair_log_odds = 0 * prior.clip(0), 0 * prior.clip(0), np.zeros((self.n_variables,) * 2)
        draws = zip(self.best, self.pool.screen(self.best), self._draws(graphs, _SWEEPS), strict=True)
        for effect, (family, screen, (_, log_odds)) in enumerate(draws):
            given = graphs.log_odds_given(effect, family.parents)
            evidence[effect] = np.where(np.isnan(given), screen.evidence, given)
            # An edge is a dependence, and one of a size that matters.
            there = log_expit(log_odds) + log_expit(matters[effect])
            absent = np.logaddexp(log_expit(-log_odds), log_expit(log_odds) + log_expit(-matters[effect]))
            probability[effect], of_any = np.exp(there).mean(axis=0), odds_of_any(self._by_lag(there - absent))
            pair_log_odds[effect] = logsumexp(log_expit(of_any), axis=0) - logsumexp(log_expit(-of_any), axis=0)
        log_odds, of_first = self.prior.with_statements(self.constraints)
        before, lagged = (
            odds_of_any(self._by_lag(log_odds)) + of_first,
            self._by_lag(evidence)[:, int(self.n_edges > self.n_variables) :],
        )
        # Where a statement or the order leaves no doubt, the posterior odds say nothing of the data.
        is_open, averaged = (
            (np.abs(before) < CERTAIN / 2) & np.isfinite(pair_log_odds),
            logsumexp(lagged, axis=1, b=1 / lagged.shape[1]),
        )
        pair_evidence = np.subtract(pair_log_odds, before, where=is_open, out=averaged)
        needed = np.where(matters > _CAUTION, _CAUTION - prior, np.inf)
        present = probability[:, : self.n_variables]
        undecided = ~(present > np.exp(DECISIVE) * present.T) | self.orders.reversible(DECISIVE) & (present.T > 0)
        screens = self.pool.screen(families)
        return Posterior(families, screens, probability, evidence, needed, pair_log_odds, pair_evidence, undecided)

    def draw_families(self, reported: Sequence[Family], n: int) -> tuple[np.ndarray, list[tuple[Family, np.ndarray]]]:
        """Draw whole graphs among the families that were fitted: Occam's window.

        Returns each draw's order as the variables' places, and each family with the draws that have it. Edges that
        the ``reported`` families dropped as misfit stay out.
        """
        offered = []
        for known, best, kept in zip(self.pool.fitted, self.best, reported, strict=True):
            misfit = set(best.parents) - set(kept.parents)
            known = known | {kept.parents: kept}
            offered.append([own for own in known.values() if misfit.isdisjoint(own.parents)])
        places = self._among(offered).orders(self.orders, 0, -(-n // N_CHAINS), self.rng).places[-n:]
        (log_odds, of_first), drawn = self.prior.with_statements(self.constraints), []
        for effect, families in enumerate(offered):
            graph = as_graph([own.parents for own in families], self.n_edges)
            log_prior = (
                np.where(graph, log_odds[effect], 0).sum(axis=1) + self._by_lag(graph).any(axis=1) @ of_first[effect]
            )
            is_barred = (places >= places[:, [effect]]) @ graph[:, : self.n_variables].T
            scores = np.where(is_barred, -np.inf, log_prior + [own.log_evidence for own in families])
            chosen = (scores + self.rng.gumbel(size=scores.shape)).argmax(axis=1)
            drawn += [(families[k], np.flatnonzero(chosen == k)) for k in np.unique(chosen)]
        return places, drawn

    def contenders(self) -> list[Family]:
        """The families that another sample of this size could make the best: near the best under a likely order."""
        costs, contenders = -np.minimum(self.prior.with_statements(self.constraints)[0], 0), []
        places = (
            self._under_prior(self.pool.graphs()).orders(self.orders, 0, _SWEEPS, self.rng, _RESAMPLING_POWER).places
        )
        for effect, known in enumerate(self.pool.fitted):
            values = [own.log_evidence - costs[effect, list(own.parents)].sum() for own in known.values()]
            is_barred = (places >= places[:, [effect]]) @ as_graph(list(known), self.n_edges)[:, : self.n_variables].T
            scores = np.where(is_barred, -np.inf, values)
            is_near = (scores > scores.max(axis=1, keepdims=True) - DECISIVE / _RESAMPLING_POWER).any(axis=0)
            certain = (), self.best[effect].parents
            contenders += [
                own for own, near in zip(known.values(), is_near, strict=True) if near or own.parents in certain
            ]
        return contenders

    def resampled(self, contenders: Sequence[Family], counts: np.ndarray, rng: np.random.Generator) -> list[Family]:
        """The best families on a resample, under an order drawn for it."""
        other, known = copy.copy(self), {(own.effect, own.parents): own for own in contenders}
        sample = self.pool.sample.reweighted(counts[self.pool.sample.kept])
        other.pool = pool = Pool(sample, self.pool.widths[-1], 1, self.pool.candidates, _RESAMPLING_STEPS)
        offered: list[list[Family]] = [[] for _ in self.best]
        for family, evidence in zip(contenders, pool.map(predicted_evidence, contenders), strict=True):
            offered[family.effect].append(family._replace(log_evidence=evidence))
        graphs = self._among(offered, _CAUTION)
        places = graphs.orders(self.orders, 3, 1, rng).places[0]
        pool.fit([known[own]._replace(log_likelihood=-np.inf) for own in enumerate(graphs.mode(places))])
        other.best = pool.families(list(enumerate(self._under_prior(pool.graphs(), _CAUTION).mode(places))))
        return other._pruned()[0]

    def _among(self, offered: Sequence[Sequence[Family]], cost: float = 0.0) -> Graphs:
        """The posterior over the graphs that these families of each variable make, with no edge added to them."""
        nothing = np.zeros(0, int), np.ones((1, 1)), 1
        scored = [[Scored(family.parents, family.log_evidence, *nothing) for family in own] for own in offered]
        return self._under_prior(Graphs.of(scored, self.pool.candidates, self.n_edges), cost)

    def _pruned(self) -> tuple[list[Family], np.ndarray]:
        """The best families without the edges that only make up for misfit, and each edge's log odds of doing more."""
        curved, matters = (
            [own for own in self.best if not own.is_line],
            np.full((self.n_variables, self.n_edges), np.inf),
        )
        for family, own in zip(curved, self.pool.map(sizes_that_matter, curved), strict=True):
            # An edge that does as well in the linear term has a steady slope, however the units make it swing.
            matters[family.effect, list(family.parents)] = np.where(self._does_as_well_straight(family), np.inf, own)
        matters[self._prior_given_graph() > CERTAIN / 2] = np.inf
        kept = [
            (own.effect, tuple(edge for edge in own.parents if matters[own.effect, edge] > _CAUTION))
            for own in self.best
        ]
        return self.pool.families(kept, self.best), matters

    def _does_as_well_straight(self, family: Family) -> list[bool]:
        results = []
        for edge in family.parents:
            without = self.pool.fitted[family.effect].get(tuple(own for own in family.parents if own != edge))
            results.append(
                without is not None
                and without.with_linear_term(edge)
                > max(family.log_evidence - DECISIVE, without.log_evidence + DECISIVE)
            )
        return results

    def _under_prior(self, graphs: Graphs, cost: float = 0.0) -> Graphs:
        log_odds, of_first = self.prior.with_statements(self.constraints)
        return graphs.under(log_odds - cost, of_first)

    def _draws(self, graphs: Graphs, n_sweeps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Draw new orders, and yield each variable's `Graphs.draw`."""
        graphs, log_odds = self._under_prior(graphs), self._prior_given_graph()
        self.orders = graphs.orders(self.orders, 3, n_sweeps, self.rng)
        for effect, screen in enumerate(self.pool.screen(self.best)):
            # A score test is trusted only as far as it speaks against an edge.
            yield graphs.draw(effect, self.orders.places, np.minimum(screen.evidence + log_odds[effect], 0), self.rng)

    def _prior_given_graph(self) -> np.ndarray:
        """Each edge's prior log odds, given the other edges of the best graph."""
        log_odds, of_first = self.prior.with_statements(self.constraints)
        graph = self._by_lag(as_graph([own.parents for own in self.best], self.n_edges))
        return log_odds + (of_first[:, None] * (graph.sum(axis=1, keepdims=True) == graph)).reshape(log_odds.shape)

    def _by_lag(self, by_edge: np.ndarray) -> np.ndarray:
        return by_edge.reshape(len(by_edge), -1, self.n_variables)

    def _swaps(self, family: Family) -> list[tuple[int, ...]]:
        """The parents with one of them replaced by another variable that is nearly the same."""
        sample, parents = self.pool.sample, set(family.parents)
        others = [
            edge
            for edge in self.pool.candidates[family.effect]
            if edge not in parents and self.constraints.allowed[family.effect, edge]
        ]
        if not parents or not others:
            return []
        values = sample.glimpse(np.searchsorted(sample.edge, [*family.parents, *others]))
        values /= np.linalg.norm(values, axis=1, keepdims=True) + 1e-12
        distances = 1 - (values[: len(parents)] @ values[len(parents) :].T) ** 2
        return [
            tuple(sorted(parents ^ {edge, others[own.argmin()]}))
            for edge, own in zip(family.parents, distances, strict=True)
            if own.min() < _NEARLY_THE_SAME
        ]

    def _reversals(self, present: np.ndarray, changed: set[int]) -> tuple[list[Family], list[int]]:
        """Starts for both ends of each lag-0 edge that can turn round, and the widths to which they may grow."""
        ends, may_precede, wanted, before = [], [], [], ancestors(present)
        can_turn = present & ~self.constraints.required[:, : self.n_variables]
        can_turn &= self.constraints.allowed[:, : self.n_variables].T
        for effect, cause in np.argwhere(can_turn).tolist():
            # A cause that moves behind its effect passes its other effects on the way there.
            passed = [effect, *np.flatnonzero(present[:, cause] & before[effect]).tolist()]
            if not changed & {effect, cause} or not can_turn[passed, cause].all():
                continue
            # A line overlooks parents without a slope, and takes others in their place.
            if not (self.best[cause].is_line and self.best[effect].is_line):
                wanted.append((cause, effect, {*self.best[cause].parents, *passed}))
            if len(passed) == 1:
                turned = present.copy()
                turned[effect, cause], turned[cause, effect] = False, True
                ends += [(cause, effect), (effect, cause)]
                may_precede += list(~ancestors(turned).T[[cause, effect]])
        for (end, other), linear in zip(ends, self._linear_parents([end for end, _ in ends], may_precede), strict=True):
            wanted.append((end, other, set(linear) if present[end, other] else {*linear, other}))
        starts = {}
        for end, other, edges in wanted:
            best, parents = self.best[end], tuple(sorted(edges))
            if parents not in self.pool.fitted[end]:
                widest = 1 if present[end, other] else max(self.best[other].width, best.width, FEW_UNITS)
                starts[end, parents] = with_parents(self.pool.sample, best, parents), widest
        return [start for start, _ in starts.values()], [widest for _, widest in starts.values()]

    def _linear_parents(self, effects: list[int], may_precede: Iterable[np.ndarray]) -> list[tuple[int, ...]]:
        """The parents that the linear model gives each effect, when the variables in its row can act at lag 0."""
        sample = self.pool.sample
        variable, columns = sample.edge[: len(sample.counts)], [sample.columns[effect] for effect in effects]
        rows = [row[variable] for row, own in zip(may_precede, columns, strict=True) for _ in own]
        found = iter(self.start.graphs.best_parents(np.concatenate(columns), np.array(rows)) if rows else ())
        return [tuple(sorted(sample.edges_of([k for _ in own for k in next(found)]))) for own in columns]
