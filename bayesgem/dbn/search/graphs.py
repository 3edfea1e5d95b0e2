"""Draw graphs from scored families: the sampler's inputs and outputs as arrays over the edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgem.dbn.search import sampler
from bayesgem.dbn.search.sampler import Scores

N_CHAINS = 8
_UNAVAILABLE = 1e30  # an information so large that its Occam factor keeps the candidate out


class Scored(NamedTuple):
    """A set of parents with its evidence, and the linear model in which candidates join it; see `Scores`."""

    parents: tuple[int, ...]
    log_evidence: float
    candidates: np.ndarray
    gram: np.ndarray
    n_rows: float


class Orders(NamedTuple):
    """Draws of each variable's place, shape (draws, variables), and their log posteriors. The chains' ends come last."""

    places: np.ndarray
    log_posterior: np.ndarray

    @classmethod
    def random(cls, n_variables: int, rng: np.random.Generator) -> "Orders":
        return cls(rng.permuted(np.tile(np.arange(n_variables), (N_CHAINS, 1)), axis=1), np.zeros(N_CHAINS))

    @property
    def best(self) -> np.ndarray:
        return self.places[self.log_posterior.argmax()]


class Graphs:
    """The posterior over the graphs that some families and their candidates span.

    Parameters
    ----------
    families, candidates
        For each variable. A family with a parent that is no candidate is left out.
    log_odds, pair_log_odds
        The prior, as `EdgePrior.with_statements` gives it.
    """

    def __init__(
        self,
        families: Sequence[Sequence[Scored]],
        candidates: Sequence[Sequence[int]],
        log_odds: np.ndarray,
        pair_log_odds: np.ndarray,
    ) -> None:
        n_variables, self.n_edges = log_odds.shape
        size = max(1, *map(len, candidates))
        self.candidates = np.array([[*own, *[-1] * (size - len(own))] for own in candidates])
        self.bits = 1 << np.arange(size)
        grams, rows, first = [], [], [0]
        for own, edges in zip(families, self.candidates, strict=True):
            slot = np.full(self.n_edges + 1, -1)
            slot[edges] = np.arange(size)
            for family in own:
                if np.all((parents := slot[list(family.parents)]) >= 0):
                    gram, slots = np.diag(np.full(size + 1, _UNAVAILABLE)), np.append(slot[family.candidates], size)
                    gram[slots[slots >= 0, None], slots[slots >= 0]] = family.gram[slots >= 0][:, slots >= 0]
                    grams.append(gram)
                    rows.append((self.bits[parents].sum(), family.log_evidence, float(family.n_rows)))
            first.append(len(rows))
        is_real, cause = self.candidates >= 0, self.candidates % n_variables
        same = (cause[:, :, None] == cause[:, None, :]) & is_real[:, None, :] & ~np.eye(size, dtype=bool)
        self.scores = Scores(
            np.array(first),
            *map(np.array, zip(*rows, strict=True)),
            gram=np.array(grams),
            instant=np.where(is_real & (self.candidates < n_variables), self.candidates, -1),
            log_odds=np.where(is_real, np.take_along_axis(log_odds, self.candidates, axis=1), -np.inf),
            siblings=same @ self.bits,
            pair_log_odds=np.take_along_axis(pair_log_odds, cause, axis=1),
        )

    def orders(
        self, start: Orders, n_annealed: int, n_kept: int, rng: np.random.Generator, power: float = 1.0
    ) -> Orders:
        """Go on from earlier chains: ``n_annealed`` sweeps that halve the temperature, and then ``n_kept``."""
        powers = power * np.append(0.5 ** np.arange(n_annealed, 0, -1), np.ones(n_kept + 1))
        places, totals = sampler.sample_orders(self.scores, start.places[-N_CHAINS:].copy(), powers, rng)
        return Orders(places[-n_kept:].reshape(-1, places.shape[2]), totals[-n_kept:].ravel())

    def best_parents(self, effects: np.ndarray, may_precede: np.ndarray) -> list[tuple[int, ...]]:
        masks = sampler.best_parents(self.scores, effects, np.ascontiguousarray(may_precede))
        return [
            tuple(sorted(self.candidates[j, mask & self.bits > 0].tolist()))
            for j, mask in zip(effects, masks, strict=True)
        ]

    def mode(self, places: np.ndarray) -> list[tuple[int, ...]]:
        """Each variable's most probable parents under one order."""
        return self.best_parents(np.arange(len(places)), places < places[:, None])

    def evidence_given(self, effect: int, parents: Sequence[int]) -> np.ndarray:
        """Each candidate's log Bayes factor given the other ``parents``, shape (edges,); NaN where none is known."""
        scores, edges = self.scores, self.candidates[effect]
        flat = scores._replace(log_odds=np.zeros_like(scores.log_odds), pair_log_odds=np.zeros_like(scores.log_odds))
        is_parent, evidence = np.isin(edges, parents), np.full(self.n_edges + 1, np.nan)
        changes = sampler.evaluate(flat, effect, self.bits[is_parent].sum())[:-1]
        evidence[edges] = np.where(is_parent, -changes, np.where(changes > -np.log(_UNAVAILABLE) / 3, changes, np.nan))
        return evidence[:-1]

    def draw(
        self, effect: int, places: np.ndarray, others: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A variable's parents under each order, and each edge's log odds given the rest; shapes (orders, edges).

        Edges that are no candidates have the log odds ``others``, where the order allows them.
        """
        masks, conditional = sampler.sample_parents(self.scores, effect, places, rng)
        edges = self.candidates[effect][self.candidates[effect] >= 0]
        drawn, log_odds = np.zeros((len(places), self.n_edges), dtype=bool), np.tile(others, (len(places), 1))
        log_odds[:, : places.shape[1]][places >= places[:, [effect]]] = -np.inf
        drawn[:, edges], log_odds[:, edges] = masks[:, None] & self.bits[: len(edges)] > 0, conditional[:, : len(edges)]
        return drawn, log_odds


def as_graph(parents: Sequence[Sequence[int]], n_edges: int) -> np.ndarray:
    graph = np.zeros((len(parents), n_edges), dtype=bool)
    for effect, own in enumerate(parents):
        graph[effect, list(own)] = True
    return graph
