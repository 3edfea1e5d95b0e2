"""Draw graphs from scored families: the sampler's inputs and outputs as arrays over the edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgem.dbn.search import sampler
from bayesgem.dbn.search.sampler import UNAVAILABLE, Memory, Scores

N_CHAINS = 8


class Scored(NamedTuple):
    """A set of parents with its evidence, and the linear model in which candidates join it; see `Scores`."""

    parents: tuple[int, ...]
    log_evidence: float
    candidates: np.ndarray
    gram: np.ndarray
    n_rows: float
    is_line: bool = False


class Orders(NamedTuple):
    """Draws of each variable's place, shape (draws, variables), and their log posteriors; the chains' ends last."""

    places: np.ndarray
    log_posterior: np.ndarray

    @classmethod
    def random(cls, n_variables: int, rng: np.random.Generator) -> Orders:
        return cls(rng.permuted(np.tile(np.arange(n_variables), (N_CHAINS, 1)), axis=1), np.zeros(N_CHAINS))

    @property
    def best(self) -> np.ndarray:
        return self.places[self.log_posterior.argmax()]

    def reversible(self, margin: float) -> np.ndarray:
        """Whether the best order with the effect first is within a ``margin`` of the best with the cause first.

        The shape is (effect, cause). Unlike a probability, this does not favour a graph for fitting many orders.
        """
        is_later = self.places[:, :, None] > self.places[:, None]
        best = np.where(is_later, self.log_posterior[:, None, None], -np.inf).max(axis=0)
        return best - margin < best.T


class Graphs(NamedTuple):
    """The posterior over the graphs that some families and their ``candidates`` (variables, slots; or -1) span."""

    scores: Scores
    candidates: np.ndarray
    n_edges: int

    @classmethod
    def of(cls, families: Sequence[Sequence[Scored]], candidates: Sequence[Sequence[int]], n_edges: int) -> Graphs:
        """Under a flat prior. A family with a parent that is no candidate is left out."""
        n_variables, size = len(families), max(1, *map(len, candidates))
        edges = np.array([[*edges_of_one, *[-1] * (size - len(edges_of_one))] for edges_of_one in candidates])
        grams, first = np.zeros((sum(map(len, families)), size + 1, size + 1)), [0]
        grams[:, np.arange(size), np.arange(size)] = UNAVAILABLE
        rows: list[tuple[int, float, float, bool]] = []
        for of_effect, offered in zip(families, edges, strict=True):
            slot = np.full(n_edges + 1, -1)
            slot[offered] = np.arange(size)
            for family in of_effect:
                if -1 not in (parents := slot[list(family.parents)].tolist()):
                    sampler.spread(family.gram, slot[family.candidates], grams[len(rows)])
                    rows.append(
                        (sum(1 << k for k in parents), family.log_evidence, float(family.n_rows), family.is_line)
                    )
            first.append(len(rows))
        cause, flat = edges % n_variables, np.where(edges >= 0, 0, -np.inf)
        siblings = ((cause[..., None] == cause[:, None]) & ~np.eye(size, dtype=bool)) @ (1 << np.arange(size))
        columns = map(np.array, zip(*rows, strict=True))
        instant = np.where(edges < n_variables, edges, -1)
        return cls(Scores(np.array(first), *columns, grams, instant, flat, siblings, 0.0 * cause), edges, n_edges)  # type: ignore[call-arg]

    def under(self, log_odds: np.ndarray, pair_log_odds: np.ndarray) -> Graphs:
        """With a prior, as `EdgePrior.with_statements` gives it."""
        of_edges = np.where(self.candidates >= 0, np.take_along_axis(log_odds, self.candidates, axis=1), -np.inf)
        of_pairs = np.take_along_axis(pair_log_odds, self.candidates % len(log_odds), axis=1)
        return self._replace(scores=self.scores._replace(log_odds=of_edges, pair_log_odds=of_pairs))

    def orders(
        self, start: Orders, n_annealed: int, n_kept: int, rng: np.random.Generator, power: float = 1.0
    ) -> Orders:
        """Go on from earlier chains: ``n_annealed`` sweeps that halve the temperature, and then ``n_kept``.

        Where the temperature falls the chains are resampled, which is population annealing.
        """
        powers = power * np.append(0.5 ** np.arange(n_annealed, 0, -1), np.ones(n_kept + 1))
        scores, places, totals = self.scores, start.places[-N_CHAINS:], np.zeros(N_CHAINS)
        variables = np.arange(places.shape[1])
        bit = ((scores.instant[:, None] == variables[:, None]) & (scores.log_odds[:, None] > -np.inf)) @ self._bits
        allowed = np.array([self._allowed(variables, place < place[:, None]) for place in places])
        memory, room, sweeps = Memory.empty(scores, len(variables)), (variables.copy(), 0.0 * variables), []
        for rise, power in zip(np.diff(powers, prepend=0), powers, strict=True):
            shares = np.exp(rise * (totals - totals.max())).cumsum()
            kept = np.searchsorted(shares, (np.arange(N_CHAINS) + rng.random()) / N_CHAINS * shares[-1])
            places, allowed, uniforms = places[kept], allowed[kept], rng.random(places.shape)
            chains = zip(places, allowed, [power] * N_CHAINS, uniforms, strict=True)
            totals = np.array([sampler.sweep_order(scores, memory, bit, *chain, *room) for chain in chains])
            sweeps.append(Orders(places, totals))
        return Orders._make(map(np.concatenate, zip(*sweeps[-n_kept:], strict=True)))

    def best_parents(self, effects: np.ndarray, may_precede: np.ndarray) -> list[tuple[int, ...]]:
        """The most probable parents of each effect, when the causes in its row of ``may_precede`` can act at lag 0."""
        memory, allowed = Memory.empty(self.scores, 1), self._allowed(effects, may_precede)
        masks = [sampler.mode(self.scores, memory, *task)[0] for task in zip(effects, allowed, strict=True)]
        chosen = self._members(np.array(masks))
        return [tuple(sorted(self.candidates[j, slots].tolist())) for j, slots in zip(effects, chosen, strict=True)]

    def mode(self, places: np.ndarray) -> list[tuple[int, ...]]:
        """Each variable's most probable parents under one order."""
        return self.best_parents(np.arange(len(places)), places < places[:, None])

    def log_odds_given(self, effect: int, parents: Sequence[int]) -> np.ndarray:
        """Each edge's log odds given the other ``parents``; NaN where no fitted family tells."""
        is_parent, log_odds = np.isin(self.candidates[effect], parents), np.full(self.n_edges + 1, np.nan)
        memory = Memory.empty(self.scores, 0)
        changes = memory.changes[sampler.evaluate(self.scores, memory, effect, is_parent @ self._bits), :-1]
        known = np.where(changes > -np.log(UNAVAILABLE) / 3, changes, np.nan)
        log_odds[self.candidates[effect]] = np.where(is_parent, -changes, known)
        return log_odds[:-1]

    def draw(
        self, effect: int, places: np.ndarray, others: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A variable's parents under each order, and each edge's log odds given the rest; shapes (orders, edges).

        Edges that no family can take have the log odds ``others``, where the order allows them.
        """
        allowed, size = self._allowed(effect, places < places[:, [effect]]), len(self._bits)
        masks, conditional = np.zeros(len(places), int), np.full((len(places), size), -np.inf)
        alike, earlier = np.argsort(allowed, kind="stable"), np.full(len(places), -1)
        earlier[alike[1:]] = np.where(np.diff(allowed[alike]) == 0, alike[:-1], -1)
        memory, uniforms = Memory.empty(self.scores, 1), rng.random((len(places), size + 2))
        sampler.sample_parents(self.scores, memory, effect, allowed, earlier, uniforms, masks, conditional)
        edges = self.candidates[effect][self.candidates[effect] >= 0]
        drawn, log_odds = np.zeros((len(places), self.n_edges), dtype=bool), np.tile(others, (len(places), 1))
        drawn[:, edges], of_candidates = self._members(masks)[:, : len(edges)], conditional[:, : len(edges)]
        log_odds[:, edges] = np.where(of_candidates > -np.log(UNAVAILABLE) / 3, of_candidates, others[edges])
        log_odds[:, : places.shape[1]][places >= places[:, [effect]]] = -np.inf
        return drawn, log_odds

    @property
    def _bits(self) -> np.ndarray:
        return 1 << np.arange(self.candidates.shape[1])

    def _members(self, masks: np.ndarray) -> np.ndarray:
        return masks[:, None] & self._bits > 0

    def _allowed(self, effects: np.ndarray | int, may_precede: np.ndarray) -> np.ndarray:
        """For each row of ``may_precede`` (rows, causes), the mask of the candidates that its effect can then have."""
        instant = self.scores.instant[effects]
        is_allowed = (instant < 0) | may_precede[np.arange(len(may_precede))[:, None], instant]
        return (is_allowed & (self.scores.log_odds[effects] > -np.inf)) @ self._bits


def as_graph(parents: Sequence[Sequence[int]], n_edges: int) -> np.ndarray:
    graph = np.zeros((len(parents), n_edges), dtype=bool)
    for effect, edges in enumerate(parents):
        graph[effect, list(edges)] = True
    return graph
