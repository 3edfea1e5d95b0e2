"""The steps of one label's search: its baselines, its curves or its table, and the choice between the two."""

from collections.abc import Collection, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from bayesgem.gem.model.layout import RatePath
from bayesgem.gem.model.structure import Structure
from bayesgem.gem.search.candidate import Candidate, State, fit_candidate
from bayesgem.gem.search.climb import climb, log_posterior
from bayesgem.gem.search.curves.choices import CurveChoices
from bayesgem.gem.search.findings import Pair
from bayesgem.gem.search.graph_prior import GraphPrior, direction_log_odds
from bayesgem.gem.search.sharing import shared_cdf
from bayesgem.gem.search.space import SearchSpace
from bayesgem.gem.search.table.chain import Chain, Target
from bayesgem.gem.search.table.scores import MarginalScore
from bayesgem.gem.search.unrecorded import Ties
from bayesgem.gem.states.cycle import place
from bayesgem.gem.states.exposure import Exposure
from bayesgem.gem.states.summaries import Parents
from bayesgem.knowledge import LessLikely, MoreLikely

Graph = MutableMapping[str, Collection[str]]

# Curves with more parents than this would need too many states as a table. It also bounds Newton's matrices.
_MOST_TABLE_PARENTS = 7
# The table that competes with curves may have so many causes that they lack.
_RUNNERS_UP = 4
# A table's sampler visits so many of the likeliest causes, and all whose log odds are above this.
_SAMPLED, _UNLIKELY = 24, -4.0
# Prior log odds that no evidence outweighs.
_CERTAIN = 100.0


@dataclass(frozen=True, eq=False)
class SharedPriors:
    """What the other labels say of one label's priors.

    Attributes
    ----------
    activity : array or None
        How busy they find each block.
    ends : list of float
        The delays at which their effects end.
    ceiling : mapping
        The most evidence that an edge has, once its indirect paths are allowed for.
    indirect : array or None
        The events that those paths would give, per cause.
    """

    graph_prior: GraphPrior
    activity: np.ndarray | None = None
    ends: Sequence[float] = ()
    ceiling: Mapping[str, float] = field(default_factory=dict)
    indirect: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Progress:
    """Where one label's search stands, and what it has to tell the others.

    Attributes
    ----------
    count, expected : shape (blocks,)
        Its events, and those expected at a multiplier of 1.
    evidence, alone, spread : mapping
        By cause, the log Bayes factor given the other parents and by itself, and `CurveChoices.spread`.
    """

    state: State
    count: np.ndarray
    expected: np.ndarray
    evidence: Mapping[str, float] = field(default_factory=dict)
    alone: Mapping[str, float] = field(default_factory=dict)
    spread: Mapping[str, float] = field(default_factory=dict)
    ends: Sequence[float] = ()
    ties: Ties | None = None

    @classmethod
    def of(cls, candidate: Candidate) -> Progress:
        return cls(candidate.state, candidate.point.likelihood.block_counts, candidate.point.expected)


class LabelSearch:
    """One label's search under the shared priors.

    `graph` has every label's current parents, and `surveyed` each cause's log Bayes factor from a greedy search.
    """

    def __init__(
        self,
        space: SearchSpace,
        effect: str,
        priors: SharedPriors,
        graph: Graph,
        surveyed: Mapping[str, float] | None = None,
    ) -> None:
        self.space, self.effect, self.priors, self.graph = space, effect, priors, graph
        self.data, self.surveyed = space.data(effect, priors.activity), surveyed or {}

    @cached_property
    def set_aside(self) -> dict[str, Pair]:
        """The causes that their indirect paths explain, and those that are too unlikely to be worth sampling."""
        prior, asked = self.priors.graph_prior, self.space.asked

        def weighed(evidence: Mapping[str, float]) -> dict[str, Pair]:
            odds = {cause: prior.edge_log_odds(self.graph, cause, self.effect, ()) for cause in evidence}
            return {cause: Pair(log_factor + odds[cause], log_factor) for cause, log_factor in evidence.items()}

        ranked = sorted(weighed(self.surveyed).items(), key=lambda item: -round(item[1].log_odds, 6))
        kept = {*asked.mentioned(self.effect), *(self.space.labels if asked.has_separation_claims else ())}
        pairs = {cause: pair for cause, pair in ranked[_SAMPLED:] if pair.log_odds < _UNLIKELY and cause not in kept}
        pairs |= {cause: pair for cause, pair in weighed(self.priors.ceiling).items() if pair.log_odds < 0}
        return {cause: pair for cause, pair in pairs.items() if cause not in asked.required(self.effect)}

    @property
    def causes(self) -> list[str]:
        return [cause for cause in self.space.asked.candidates(self.effect) if cause not in self.set_aside]

    def resume(self, state: State) -> Candidate:
        return fit_candidate(self.data, state._replace(follows=state.follows and self.data.activity is not None))

    def with_parents(self, state: State, parents: Parents) -> Candidate:
        """Fit a table from the baselines of another structure, and improve them."""
        values = state.values
        if parents != state.structure.parents or state.structure.terms:
            values = {key: value for key, value in values.items() if key[0] != "state"}  # type: ignore[index]
        busiest = sorted(parents, key=lambda parent: -self.space.sizes[parent[0]])[:_MOST_TABLE_PARENTS]
        structure = replace(state.structure, parents=tuple(p for p in parents if p in busiest), terms=())
        return climb(self.resume(state._replace(structure=structure, values=values)))

    def choices(self, spread: Mapping[str, float]) -> CurveChoices:
        asked, effect, parents = self.space.asked, self.effect, self.graph[self.effect]
        odds = {
            cause: self.priors.graph_prior.edge_log_odds(self.graph, cause, effect, set(parents) - {cause})
            for cause in asked.candidates(effect)
        }
        odds |= dict.fromkeys(asked.required(effect), _CERTAIN)
        leaning = {
            s.cause: float(
                expit(direction_log_odds(s, self.data.prior.overall_rate) * (1 if isinstance(s, MoreLikely) else -1))
            )
            for s in asked.statements[effect]
            if isinstance(s, MoreLikely | LessLikely)
        }
        return CurveChoices(self.data, self.space.delays(effect).given(self.priors.ends), odds, leaning, spread)

    def target(self, causes: Sequence[str]) -> Target:
        space, effect = self.space, self.effect
        # An edge on which the expert has an opinion keeps a prior that data can refute.
        stated = space.asked.mentioned(effect)
        shared = shared_cdf(self.priors.ends) if len(self.priors.ends) else None
        grids = {cause: space.grid(cause, effect, shared=None if cause in stated else shared) for cause in causes}
        settings = self.priors.graph_prior, space.timeline.step(effect), space.has_own_grids
        return Target(effect, grids, space.asked.required(effect), MarginalScore(space.beliefs(effect)), *settings)

    def exposure(self, candidate: Candidate) -> Exposure:
        """Time at risk under a candidate's baselines, scaled so that a rate keeps its meaning."""
        blocks, structure = self.data.blocks, Structure(self.effect, profiles=candidate.structure.profiles)
        layout = RatePath(blocks, self.data.history, structure)
        path, ruler = layout.path, layout.ruler(candidate.parts)
        values = np.array([1.0, *(candidate.values[key] for key in layout.keys[1:])])
        weight = layout.measures(ruler, values, candidate.point.smoothed.mean)[1].height
        timeline = replace(
            blocks.timeline,
            span_start=path.start,
            span_end=path.end,
            span_stream=blocks.timeline.span_stream[path.span],
        )
        clock = None if candidate.parts is None or blocks.clock is None else place(blocks.clock.cycle, timeline)
        return Exposure(
            timeline, weight * (timeline.exposure / (weight @ ruler.width * timeline.tick)), clock, candidate.parts
        )

    def best_table(self, candidate: Candidate, causes: Sequence[str]) -> tuple[Candidate, dict[str, float], float]:
        """Return the table that a greedy search finds, each cause's log Bayes factor, and its log posterior."""
        chain = Chain(self.target(causes), self.space.table(self.effect, self.exposure(candidate)), dict(self.graph))
        by_window = chain.settle()[1]
        parents = tuple(sorted(chain.table.windows.items()))
        table = self.with_parents(candidate.state, parents)
        odds = {cause: float(np.logaddexp.reduce(weights)) for cause, weights in by_window.items()}
        total = log_posterior(table, None) + sum(
            np.logaddexp(0, odds[cause]) for cause in causes if cause not in dict(parents)
        )
        for cause, window in parents:
            # The prior of the edge, times the evidence over all its windows relative to that of the chosen one.
            grid = chain.target.grids[cause]
            at = int(np.abs(grid.windows - window).argmin())
            prior = _CERTAIN if cause in chain.target.required else chain.prior_odds(cause)
            total += prior + np.log(grid.mass[at]) + odds[cause] - by_window[cause][at]
        return table, {cause: posterior - chain.prior_odds(cause) for cause, posterior in odds.items()}, float(total)

    def rival_table(self, candidate: Candidate, curves: CurveChoices) -> tuple[State, float]:
        """Return the best table of a candidate's causes, and the log Bayes factor of that form against the curves."""
        parents = candidate.structure.causes
        if not set(self.space.asked.required(self.effect)) <= set(parents):
            return self.with_parents(candidate.state, ()).state, np.inf
        if not parents or len(parents) > _MOST_TABLE_PARENTS:
            return candidate.state, -np.inf if parents else 0.0
        odds = {
            cause: evidence + curves.log_odds[cause]
            for cause, evidence in curves.evidence.items()
            if cause not in parents
        }
        # A parent that acts only together with another has no evidence as a curve.
        ranked = sorted(odds.keys() - self.set_aside.keys(), key=lambda cause: (-round(odds[cause], 6), cause))
        near = ranked[:_RUNNERS_UP]
        table, _, total = self.best_table(candidate, sorted([*parents, *near]))
        rival = log_posterior(candidate, curves) + sum(np.logaddexp(0, min(odds[cause], 0)) for cause in near)
        return table.state, total - rival
