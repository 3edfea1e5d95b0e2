"""Explore the families that the posterior over graphs favours, and average over them.

Each round fits the neighbours of the best graph so far: with an edge less, an edge more, or an edge reversed. The
sampler then draws orders and parents among all that has been fitted, and the prior learns from those draws.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from bayesgem.dbn.acyclic import ancestors
from bayesgem.dbn.constraints import CERTAIN, Constraints
from bayesgem.dbn.design import DECISIVE
from bayesgem.dbn.search import laplace
from bayesgem.dbn.search.families import Family, Sample, curve, line, widened, with_parents
from bayesgem.dbn.search.graphs import Graphs, Orders, Scored, as_graph
from bayesgem.dbn.search.laplace import Screen
from bayesgem.dbn.search.prior import EdgePrior, odds_of_any
from bayesgem.dbn.search.sampler import MOST_CANDIDATES
from bayesgem.dbn.search.start import Start

ROUNDS = 6
_FEW_UNITS = 4
_MOST_WEIGHTS = 200  # in a network's kernel; the work grows with their square
_NEWCOMERS = 3
_HOPELESS = -4.0  # log odds
_CAUTION = np.log(3)  # the reported graph counts a false edge as three missed ones
_SWEEPS = 24
_RESAMPLING_POWER = 0.2  # of the posterior; so flattened, it covers what resamples favour


class Posterior(NamedTuple):
    """The result of a search. Arrays are over the edges, or over the pairs (effect, cause) where they say so.

    Attributes
    ----------
    families : list of Family
        Each variable with its most probable parents under the best order.
    probability
    evidence, prior_log_odds
        The log Bayes factor given the other edges of those families, and the prior beside which it stands.
    pair_log_odds, pair_evidence
        Of an edge at any lag.
    screens : list of Screen
    """

    families: list[Family]
    probability: np.ndarray
    evidence: np.ndarray
    prior_log_odds: np.ndarray
    pair_log_odds: np.ndarray
    pair_evidence: np.ndarray
    screens: list[Screen]


class Search:
    """The families fitted so far, and the best graph among them."""

    def __init__(
        self,
        sample: Sample,
        constraints: Constraints,
        start: Start,
        width: int,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        self.sample, self.constraints, self.start, self.rng, self.n_jobs = sample, constraints, start, rng, n_jobs
        self.n_variables, self.n_edges = constraints.most.shape
        self.widths = sorted({1, min(_FEW_UNITS, width), width})
        self.prior = EdgePrior.initial(self.n_variables, self.n_edges)
        self.edge = np.repeat(np.arange(self.n_edges), [len(own) for own in sample.inputs])
        self.fitted: list[dict[tuple[int, ...], Family]] = [{} for _ in range(self.n_variables)]
        self.screens: dict[tuple[int, tuple[int, ...]], Screen] = {}
        self.grown: list[set[int]] = [set() for _ in range(self.n_variables)]
        self.candidates = [
            np.array(self._edges(start.graphs.candidates[own].T.ravel()), dtype=int) for own in sample.columns
        ]
        first = start.orders.places[:, [own[0] for own in sample.columns]]
        self.orders = Orders(first.argsort(axis=1).argsort(axis=1), start.orders.log_posterior)
        self.best: list[Family] = []

    def run(self, on_round: Callable[[], object]) -> Posterior:
        effects, places = range(self.n_variables), self.orders.best
        parents = self._linear_parents(list(effects), places < places[:, None])
        self.fit([line(self.sample, effect, ()) for effect in effects])
        self.best = self.grow(self.fit([line(self.sample, effect, parents[effect]) for effect in effects]))
        # Orders that a line cannot tell apart need families of their own.
        others = {
            own
            for places in self.orders.places
            for own in enumerate(self._linear_parents(list(effects), places < places[:, None]))
        }
        self.fit(
            [
                with_parents(self.sample, self.best[effect], own)
                for effect, own in sorted(others)
                if own not in self.fitted[effect]
            ]
        )
        for _ in range(ROUNDS - 1):
            if new := self.unexplored():
                self.explore(new)
                self.advance(n_sweeps=2)
            on_round()
        return self.summarise()

    def unexplored(self) -> list[Family]:
        return [own for own in self.best if (own.effect, own.parents) not in self.screens]

    def fit(self, starts: Sequence[Family], max_steps: int = laplace.STEPS) -> list[Family]:
        """Fit and remember; returns for each start the best family known with its parents."""
        for start in starts:
            self._offer(start.effect, start.parents)
        for family in laplace.in_groups(
            laplace.fit_families, self.sample, starts, self.n_jobs, self.candidates, max_steps
        ):
            known = self.fitted[family.effect].setdefault(family.parents, family)
            if family.log_evidence > known.log_evidence - 1:
                self.fitted[family.effect][family.parents] = family
        return [self.fitted[start.effect][start.parents] for start in starts]

    def grow(self, families: Sequence[Family], widest: Sequence[int] | None = None) -> list[Family]:
        """Try a curve for each line, and then ever more units for as long as the evidence rises."""
        limits = dict(
            zip(
                ((own.effect, own.parents) for own in families),
                widest or [self.widths[-1]] * len(families),
                strict=True,
            )
        )
        self.fit(
            [curve(self.sample, own, bend) for own in families if own.is_line and own.parents for bend in (-0.7, 0.7)]
        )
        for narrower, width in zip(self.widths, self.widths[1:], strict=False):
            current = [
                self.fitted[effect][parents]
                for (effect, parents), limit in limits.items()
                if parents and width <= limit
            ]
            fits = [
                own for own in current if own.width == narrower and width * own.network.kernel.shape[2] <= _MOST_WEIGHTS
            ]
            self.fit([widened(own, width) for own in fits], 2 * laplace.STEPS)
        if widest is None:
            for family in families:
                self.grown[family.effect].update(family.parents)
        return [self.fitted[own.effect][own.parents] for own in families]

    def screen(self, families: Sequence[Family]) -> list[Screen]:
        new = [own for own in families if (own.effect, own.parents) not in self.screens]
        screens = laplace.in_groups(laplace.screen_families, self.sample, new, self.n_jobs, self.widths[-1])
        self.screens |= {(own.effect, own.parents): screen for own, screen in zip(new, screens, strict=True)}
        return [self.screens[own.effect, own.parents] for own in families]

    def explore(self, families: Sequence[Family]) -> None:
        """Fit the neighbours of these families of the best graph."""
        sample, log_odds = self.sample, self._log_odds_given_graph()
        present = as_graph([own.parents for own in self.best], self.n_edges)[:, : self.n_variables]
        descendants, starts, curved = ancestors(present).T, [], []
        for family, screen in zip(families, self.screen(families), strict=True):
            effect, parents = family.effect, set(family.parents)
            chances = screen.promise + log_odds[effect]
            chances[list(parents)] = -np.inf
            likeliest = np.argsort(-chances, kind="stable")
            self._offer(
                effect,
                [*family.parents, *likeliest[: 2 * _NEWCOMERS][chances[likeliest[: 2 * _NEWCOMERS]] > 2 * _HOPELESS]],
            )
            chances[: self.n_variables][descendants[effect]] = -np.inf
            added = [
                edge for edge in np.argsort(-chances, kind="stable")[:_NEWCOMERS].tolist() if chances[edge] > _HOPELESS
            ]
            changes = [parents, *(parents ^ {edge} for edge in (*family.parents, *added))]
            starts += [
                with_parents(sample, family, own)._replace(log_likelihood=family.log_likelihood) for own in changes
            ]
            free = (chances > -np.inf) | as_graph([family.parents], self.n_edges)[0]
            pairs = [own for own in screen.interactions if free[list(own)].all() and not parents.issuperset(own)]
            curved += [with_parents(sample, family, parents.union(own)) for own in pairs[:1]]
        reversals, widest = self._reversals(present, {own.effect for own in families})
        fitted = self.fit([*curved, *reversals, *starts])
        self.grow(fitted[: len(curved) + len(reversals)], [self.widths[-1]] * len(curved) + widest)
        # Several parents that each do nothing can leave together.
        starts = []
        for family in families:
            known, parents = self.fitted[family.effect], family.parents
            without = [known[parents[:i] + parents[i + 1 :]].log_evidence for i in range(len(parents))]
            kept = tuple(
                edge
                for edge, own in zip(parents, without, strict=True)
                if own < known[parents].log_evidence + log_odds[family.effect, edge]
            )
            starts += [with_parents(sample, known[parents], kept)] * (kept not in known)
        self.fit(starts)

    def advance(self, n_sweeps: int, cost: float = 0.0) -> None:
        """Draw graphs, learn the prior from them, and fit the best one."""
        graphs = self.graphs()
        self.orders = graphs.orders(self.orders, 3, n_sweeps, self.rng)
        chances, present = np.zeros((2, 2, self.n_variables, self.n_edges))
        for effect, (drawn, log_odds) in enumerate(self._draws(graphs, self.orders.places)):
            has_sibling = (
                np.tile(drawn.reshape(len(drawn), -1, self.n_variables).sum(axis=1), self.n_edges // self.n_variables)
                > drawn
            )
            for kind in (0, 1):
                chances[kind, effect] = ((has_sibling == kind) & (log_odds > -np.inf)).mean(axis=0)
                present[kind, effect] = ((has_sibling == kind) * expit(log_odds)).mean(axis=0)
        self.prior = self.prior.learned(chances, present, self.constraints)
        # The order that agrees with the most edges; the highest one may be a narrow peak.
        places = self.orders.places
        agreement = ((places[:, None, :] < places[:, :, None]) * present.sum(axis=0)[:, : self.n_variables]).sum(
            axis=(1, 2)
        )
        self.best = self.families(self.graphs(cost).mode(places[agreement.argmax()]))
        self.grow([own for own in self.best if not self.grown[own.effect].issuperset(own.parents)])
        self.best = [self.fitted[own.effect][own.parents] for own in self.best]

    def families(self, parents: Sequence[tuple[int, ...]]) -> list[Family]:
        """Each variable's family with these parents, fitted if need be from the nearest that is known."""
        starts = []
        for effect, own in enumerate(parents):
            if own not in self.fitted[effect]:
                within = [known for known in self.fitted[effect].values() if set(known.parents) <= set(own)]
                starts.append(with_parents(self.sample, max(within, key=lambda known: known.log_evidence), own))
        self.fit(starts)
        return [self.fitted[effect][own] for effect, own in enumerate(parents)]

    def graphs(self, cost: float = 0.0) -> Graphs:
        families = [[Scored(own.parents, own.log_evidence, *own.linearised) for own in known.values()] for known in self.fitted]
        log_odds, of_first = self.prior.with_statements(self.constraints)
        return Graphs(families, [own.tolist() for own in self.candidates], log_odds - cost, of_first)

    def summarise(self) -> Posterior:
        self.explore(self.unexplored())
        self.advance(_SWEEPS, _CAUTION)
        self.explore(self.unexplored())
        graphs, shape = self.graphs(), (self.n_variables, self.n_edges)
        self.orders = graphs.orders(self.orders, 3, _SWEEPS, self.rng)
        families, matters = self.pruned()
        probability, evidence, pair_log_odds = np.zeros(shape), np.zeros(shape), np.zeros((self.n_variables,) * 2)
        prior_log_odds = self._log_odds_given_graph()
        for effect, (_, log_odds) in enumerate(self._draws(graphs, self.orders.places)):
            given = graphs.evidence_given(effect, self.best[effect].parents)
            evidence[effect] = np.where(
                np.isnan(given), self.screens[effect, self.best[effect].parents].evidence, given
            )
            # An edge is a dependence, and one of a size that matters.
            log_there = log_expit(log_odds) + log_expit(matters[effect])
            log_absent = np.logaddexp(log_expit(-log_odds), log_expit(log_odds) + log_expit(-matters[effect]))
            probability[effect] = np.exp(log_there).mean(axis=0)
            by_lag = (log_there - log_absent).reshape(len(log_odds), -1, self.n_variables)
            of_any = odds_of_any(by_lag)
            pair_log_odds[effect] = logsumexp(log_expit(of_any), axis=0) - logsumexp(log_expit(-of_any), axis=0)
        log_odds, of_first = self.prior.with_statements(self.constraints)
        before = odds_of_any(log_odds.reshape(self.n_variables, -1, self.n_variables)) + of_first
        # Where a statement leaves no doubt, the posterior odds say nothing of the data.
        by_lag = evidence.reshape(self.n_variables, -1, self.n_variables)[
            :, min(1, self.n_edges // self.n_variables - 1) :
        ]
        is_open = (np.abs(before) < CERTAIN / 2) & np.isfinite(pair_log_odds)
        pair_evidence = np.subtract(
            pair_log_odds, before, where=is_open, out=logsumexp(by_lag, axis=1) - np.log(by_lag.shape[1])
        )
        needed = np.where(matters > 0, prior_log_odds - _CAUTION, -np.inf)
        return Posterior(families, probability, evidence, needed, pair_log_odds, pair_evidence, self.screen(families))

    def pruned(self) -> tuple[list[Family], np.ndarray]:
        """The best families without the edges that only make up for misfit, and each edge's log odds of doing more."""
        curved = [own for own in self.best if not own.is_line]
        matters, is_free = np.full((self.n_variables, self.n_edges), np.inf), self._log_odds_given_graph() < CERTAIN / 2
        for family, own in zip(
            curved, laplace.in_groups(laplace.sizes_that_matter, self.sample, curved, self.n_jobs), strict=True
        ):
            matters[family.effect, list(family.parents)] = np.where(
                is_free[family.effect, list(family.parents)], own, np.inf
            )
        kept = [tuple(edge for edge in own.parents if matters[own.effect, edge] > 0) for own in self.best]
        self.fit(
            [
                with_parents(self.sample, own, edges)
                for own, edges in zip(self.best, kept, strict=True)
                if edges != own.parents
            ]
        )
        return [self.fitted[effect][edges] for effect, edges in enumerate(kept)], matters

    def contenders(self) -> list[Family]:
        """The families that another sample of this size could make the best: near the best under a likely order."""
        graphs, (log_odds, _) = self.graphs(), self.prior.with_statements(self.constraints)
        places = graphs.orders(self.orders, 0, _SWEEPS, self.rng, _RESAMPLING_POWER).places
        contenders = []
        for effect, fitted in enumerate(self.fitted):
            graph = as_graph(list(fitted), self.n_edges)
            scores = np.array(
                [own.log_evidence + np.minimum(log_odds[effect, list(own.parents)], 0).sum() for own in fitted.values()]
            )
            scores = np.where((places >= places[:, [effect]]) @ graph[:, : self.n_variables].T, -np.inf, scores)
            is_near = (scores > scores.max(axis=1, keepdims=True) - DECISIVE / _RESAMPLING_POWER).any(axis=0)
            needed = ((), self.best[effect].parents)
            contenders += [
                own for own, near in zip(fitted.values(), is_near, strict=True) if near or own.parents in needed
            ]
        return contenders

    def resampled(self, contenders: Sequence[Family], counts: np.ndarray, rng: np.random.Generator) -> list[Family]:
        """The best families on a resample, under an order drawn for it."""
        other = copy.copy(self)
        other.sample, other.rng, other.n_jobs = self.sample.resampled(counts), rng, 1
        other.fitted, other.candidates = [{} for _ in self.fitted], list(self.candidates)
        other.fit([own._replace(log_likelihood=-np.inf) for own in contenders])
        graphs = other.graphs(_CAUTION)
        other.best = other.families(graphs.mode(graphs.orders(self.orders, 3, 1, rng).places[0]))
        return other.pruned()[0]

    def _draws(self, graphs: Graphs, places: np.ndarray) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        log_odds = self._log_odds_given_graph()
        for family in self.best:
            others = self.screens[family.effect, family.parents].evidence + log_odds[family.effect]
            yield graphs.draw(family.effect, places, np.minimum(others, 0), self.rng)

    def _log_odds_given_graph(self) -> np.ndarray:
        """Each edge's prior log odds, given the other edges of the best graph."""
        log_odds, of_first = self.prior.with_statements(self.constraints)
        graph = as_graph([own.parents for own in self.best], self.n_edges).reshape(
            self.n_variables, -1, self.n_variables
        )
        return log_odds + (of_first[:, None] * (graph.sum(axis=1, keepdims=True) == graph)).reshape(log_odds.shape)

    def _reversals(self, present: np.ndarray, changed: set[int]) -> tuple[list[Family], list[int]]:
        """Starts for both ends of each lag-0 edge that can turn round, with the other parents that a line would take."""
        ends, may_precede = [], []
        for effect, cause in np.argwhere(present & ~self.constraints.required[:, : self.n_variables]).tolist():
            turned = present.copy()
            turned[effect, cause] = False
            if (
                changed & {effect, cause}
                and self.constraints.allowed[cause, effect]
                and not ancestors(turned)[effect, cause]
            ):
                turned[cause, effect] = True
                ends += [(cause, effect), (effect, cause)]
                may_precede += list(~ancestors(turned).T[[cause, effect]])
        parents = self._linear_parents(
            [end for end, _ in ends], np.array(may_precede, dtype=bool).reshape(len(ends), self.n_variables)
        )
        starts, widest = {}, {}
        for (end, other), own in zip(ends, parents, strict=True):
            own = own if present[end, other] else tuple(sorted({*own, other}))
            if own not in self.fitted[end]:
                starts[end, own] = with_parents(self.sample, self.best[end], own)
                is_line = self.best[end].is_line
                widest[end, own] = 1 if present[end, other] else max(self.best[other].width, _FEW_UNITS * is_line)
        return list(starts.values()), list(widest.values())

    def _linear_parents(self, effects: list[int], may_precede: np.ndarray) -> list[tuple[int, ...]]:
        """The parents that the linear model gives each effect, when the variables in its row can act at lag 0."""
        columns, variable = [self.sample.columns[effect] for effect in effects], self.edge[: len(self.sample.counts)]
        asked = np.repeat(np.arange(len(effects)), [len(own) for own in columns]).astype(int)
        found = iter(
            self.start.graphs.best_parents(np.concatenate([variable[:0], *columns]), may_precede[asked][:, variable])
        )
        return [tuple(sorted(self._edges([k for _ in own for k in next(found)]))) for own in columns]

    def _edges(self, inputs: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(int(self.edge[k]) for k in inputs if k >= 0))[:MOST_CANDIDATES]

    def _offer(self, effect: int, edges: Iterable[int]) -> None:
        """Put edges at the head of a variable's candidates."""
        ordered = dict.fromkeys(
            [*(self.best[effect].parents if self.best else ()), *edges, *self.candidates[effect].tolist()]
        )
        self.candidates[effect] = np.array(list(ordered)[:MOST_CANDIDATES], dtype=int)
