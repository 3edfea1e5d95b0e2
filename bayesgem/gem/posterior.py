"""The posterior over graphs and windows: a short first run tunes the grids and the priors, and several chains follow."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .chain import Chain, Target
from .counting import Cells, fixed_table
from .cycle import Clock
from .exposure import Exposure
from .graph_prior import GraphPrior, posterior_claims
from .baselines import Baseline, Factor, concentration_from, order_by_content, shared_activity
from .problem import Problem
from .scores import MarginalScore
from .sharing import Evidence, first_log_odds, share
from .summaries import Parents, trace
from .windows import Grid

N_CHAINS = 3
# Chains that differ by more than this on an edge's probability have not found the same posterior.
MAX_SPREAD = 0.35

_FIRST_SWEEPS = (4, 16)
_SWEEPS = (6, 60)
_BURN_IN = 3
# Counted work, in about microseconds, that the first run and the chains may spend beyond their least sweeps.
_FIRST_WORK = 0.3e6
_WORK = 2e6
_RAREST_VISIT = 8

Map = Callable[..., list[Any]]


@dataclass(frozen=True, eq=False)
class BaselineChoice:
    """Which multipliers are tried, and whether the data may turn them down."""

    streams: bool
    clock: Clock | None
    optional: bool


@dataclass(frozen=True, eq=False)
class LabelPosterior:
    """
    Attributes
    ----------
    probability : dict of arrays, shape (chains, windows)
        Per candidate parent, each chain's probability that it is a parent with each window of its grid.
    draws : list of (parents, cells)
        Draws of the parent set, with its counts and its durations under that draw's multipliers.
    concentrations : (float or None, float or None)
        Of the multipliers per stream and per part; None where the label has none.
    multipliers : (array or None, array or None)
        One draw of them.
    """

    grids: Mapping[str, Grid]
    probability: Mapping[str, np.ndarray]
    draws: list[tuple[Parents, Cells]]
    concentrations: tuple[float | None, float | None]
    multipliers: tuple[np.ndarray | None, np.ndarray | None]


@dataclass(frozen=True, eq=False)
class _FirstRun:
    grids: dict[str, Grid]
    windows: Mapping[str, float]
    multipliers: tuple[np.ndarray | None, np.ndarray | None]
    gain_alone: dict[str, float]
    probability: dict[str, np.ndarray]
    stream_count: np.ndarray
    stream_expected: np.ndarray


@dataclass(frozen=True, eq=False)
class _Setup:
    problem: Problem
    choice: BaselineChoice
    stream_order: np.ndarray
    graph_prior: GraphPrior
    seed: int
    sweeps: int | None

    def baseline(self, effect: str, centre: np.ndarray | None = None) -> Baseline:
        timeline, clock, optional = self.problem.timeline, self.choice.clock, self.choice.optional
        outcomes = timeline.outcomes[timeline.labels.index(effect)]
        span, streams, parts = timeline.span_of(outcomes), None, None
        if self.choice.streams:
            count = np.bincount(timeline.span_stream[span], minlength=timeline.n_streams)
            streams = Factor(count, optional, self.stream_order, centre)
        if clock is not None:
            count = np.bincount(clock.part_of(outcomes, span), minlength=clock.cycle.n_parts)
            parts = Factor(count, optional, np.arange(len(count)))
        return Baseline(timeline, clock, streams, parts)

    def target(self, effect: str, grids: Mapping[str, Grid], centre: np.ndarray | None = None) -> Target:
        score = MarginalScore(self.problem.rate_knowledge(effect))
        required = self.problem.required(effect)
        return Target(effect, grids, required, score, self.graph_prior, self.baseline(effect, centre))

    def chain(self, target: Target, graph: dict[str, Collection[str]], number: int, start: _FirstRun | None) -> Chain:
        problem, effect = self.problem, target.effect
        stream, part = start.multipliers if start else (None, None)
        exposure = Exposure(problem.timeline, stream, part, self.choice.clock)
        if problem.parents is None:
            table = problem.table(effect, exposure, start.windows.items() if start else ())
        else:
            table = fixed_table(exposure, effect, trace(problem.timeline, problem.parents[effect], problem.summary))
        chain = Chain(target, table, graph, np.random.default_rng([self.seed, problem.labels.index(effect), number]))
        # Multipliers come first: otherwise every label would enter as a stand-in for a stream's activity.
        for _ in range(0 if start else 2):
            chain.update_baseline()
        return chain


def graph_prior_of(problem: Problem, log_odds: Mapping[str, float]) -> GraphPrior:
    return GraphPrior(log_odds, posterior_claims(problem.statements, log_odds, problem.overall_rates), problem.pooled)


def sample_graphs(
    problem: Problem, choice: BaselineChoice, seed: int, sweeps: int | None, map_labels: Map
) -> tuple[dict[str, LabelPosterior], GraphPrior]:
    """Return every label's posterior, and the prior on graphs that it is under.

    `map_labels(function, description, shared, *per_label)` calls ``function(shared, labels, *per_label)`` on
    groups of labels, and returns one result per label.
    """
    labels = problem.labels
    log_odds = dict.fromkeys(labels, first_log_odds(len(labels)) if problem.kappa is None else np.log(problem.kappa))
    setup = _Setup(problem, choice, order_by_content(problem.timeline), graph_prior_of(problem, log_odds), seed, sweeps)
    runs: list[_FirstRun] = map_labels(_first_run, "exploring graphs", setup)

    evidence = {
        effect: _evidence(problem, effect, run, log_odds[effect]) for effect, run in zip(labels, runs, strict=True)
    }
    priors = share(evidence, learn_windows=problem.windows is None)
    for effect, run in zip(labels, runs, strict=True):
        run.grids.update({cause: priors[effect].applied_to(grid) for cause, grid in run.grids.items()})
    if problem.kappa is None:
        setup = replace(setup, graph_prior=graph_prior_of(problem, {x: priors[x].log_odds for x in labels}))
    count, expected = sum(run.stream_count for run in runs), sum(run.stream_expected for run in runs)
    centres = [
        shared_activity(count - run.stream_count, np.maximum(expected - run.stream_expected, 0))
        if choice.streams
        else None
        for run in runs
    ]
    posteriors = map_labels(_run_chains, "sampling graphs", setup, runs, centres)
    return dict(zip(labels, posteriors, strict=True)), setup.graph_prior


def _first_run(setup: _Setup, effects: Sequence[str]) -> list[_FirstRun]:
    """Run one chain per label, and refine the grid of each edge whose window is sharper than the grid."""
    problem = setup.problem
    graph: dict[str, Collection[str]] = dict.fromkeys(effects, ())
    grids = [problem.grids(effect) if problem.parents is None else {} for effect in effects]
    chains = [setup.chain(setup.target(x, own), graph, N_CHAINS, None) for x, own in zip(effects, grids, strict=True)]
    gains = [dict(zip(own, chain.gains(own), strict=True)) for chain, own in zip(chains, grids, strict=True)]
    history: list[dict[str, list[np.ndarray]]] = [{cause: [] for cause in own} for own in grids]
    expected = [np.zeros(0)] * len(chains)
    refines = problem.windows is None and problem.summary is None
    for sweep in range(_FIRST_SWEEPS[1]):
        for at, (chain, own, gain, seen) in enumerate(zip(chains, grids, gains, history, strict=True)):
            for cause in _best_first(gain):
                if sweep > 1 and seen[cause] and seen[cause][-1][-1] > 0.999 and sweep % 3:
                    continue
                seen[cause].append(probability := chain.update(cause))
                best = int(probability[:-1].argmax())
                if refines and 0 < sweep < _FIRST_SWEEPS[0] - 1 and probability[best] > 0.5:
                    own[cause], seen[cause] = own[cause].refined(best, problem.timeline.resolution), []
            chain.swap(_rivals(gain, chain.table.windows))
            expected[at] = chain.update_baseline()[0]
        if sweep + 1 >= _FIRST_SWEEPS[0] and np.mean([c.work for c in chains]) * len(problem.labels) > _FIRST_WORK:
            break

    runs = []
    for chain, own, gain, seen, stream_expected in zip(chains, grids, gains, history, expected, strict=True):
        probability = {cause: np.mean(steps[len(steps) // 3 :], axis=0) for cause, steps in seen.items()}
        streams, exposure = chain.target.baseline.streams, chain.table.exposure
        count = np.zeros(problem.timeline.n_streams) if streams is None else streams.count
        stream_expected *= count.sum() / max(stream_expected.sum(), 1e-300)
        multipliers = exposure.stream, exposure.part
        runs.append(_FirstRun(own, chain.table.windows, multipliers, gain, probability, count, stream_expected))
    return runs


def _evidence(problem: Problem, effect: str, run: _FirstRun, log_odds: float) -> list[Evidence]:
    """The pairs on which the expert is silent, as only they share one prior."""
    mentioned = problem.mentioned(effect)
    return [
        Evidence(grid, own[:-1] / max(own[-1], 1e-12) / (grid.mass * np.exp(log_odds)))
        for (cause, grid), own in zip(run.grids.items(), run.probability.values(), strict=True)
        if cause not in mentioned
    ]


def _run_chains(
    setup: _Setup, effects: Sequence[str], runs: Sequence[_FirstRun], centres: Sequence[np.ndarray | None]
) -> list[LabelPosterior]:
    """Run the chains of each label: one goes on from the first run, and the others start afresh."""
    graphs: list[dict[str, Collection[str]]] = [dict.fromkeys(effects, ()) for _ in range(N_CHAINS)]
    samplers = [_Sampler(setup, *own, graphs) for own in zip(effects, runs, centres, strict=True)]
    for sweep in range(-_BURN_IN, setup.sweeps or 4 * _SWEEPS[1]):
        for sampler in samplers:
            sampler.sweep(sweep)
        if setup.sweeps is None and sweep + 1 >= _SWEEPS[0]:
            work = np.mean([sum(c.work for c in sampler.chains) for sampler in samplers]) * len(setup.problem.labels)
            # Chains that still disagree get more time.
            patience = 1 if all(sampler.spread() < MAX_SPREAD / 2 for sampler in samplers) else 2
            if work > patience * _WORK or (sweep + 1 >= _SWEEPS[1] and patience == 1):
                break
    return [sampler.posterior() for sampler in samplers]


class _Sampler:
    """A label's chains, and the running means of their conditional probabilities."""

    def __init__(
        self,
        setup: _Setup,
        effect: str,
        run: _FirstRun,
        centre: np.ndarray | None,
        graphs: Sequence[dict[str, Collection[str]]],
    ) -> None:
        target = setup.target(effect, run.grids, centre)
        self.run, self.fixed = run, setup.problem.parents[effect] if setup.problem.parents else None
        self.chains = [setup.chain(target, graph, at, None if at else run) for at, graph in enumerate(graphs)]
        # Unlikely parents are visited less often. The schedule is fixed, so the chains stay valid.
        chance = {cause: 1 - own[-1] for cause, own in run.probability.items()}
        self.rivals = _rivals(run.gain_alone, [cause for cause in chance if chance[cause] > 0.1])
        rarest = min(_RAREST_VISIT, setup.sweeps or _SWEEPS[0])
        self.every = {
            c: int(np.clip(0.03 / max(p, 1e-9), 1, 3 if c in self.rivals else rarest)) for c, p in chance.items()
        }
        self.every = {cause: min(every, rarest) for cause, every in self.every.items()}
        self.total = {cause: np.zeros((N_CHAINS, len(grid) + 1)) for cause, grid in run.grids.items()}
        self.draws: list[tuple[Parents, Cells]] = []
        self.reports: list[np.ndarray] = []

    def sweep(self, number: int) -> None:
        """Update all chains once; negative numbers are burn-in."""
        for at, chain in enumerate(self.chains):
            if number == -_BURN_IN and at:
                gain = self.run.gain_alone
                noisy = {cause: gain[cause] * chain.rng.lognormal(0, 0.5) for cause in self.rivals}
                causes = list(dict.fromkeys([*chain.target.required, *_best_first(noisy)]))
            else:
                causes = [
                    cause for k, (cause, every) in enumerate(self.every.items()) if (number + k + at) % every == 0
                ]
            for cause in causes:
                probability = chain.update(cause)
                if number >= 0:
                    self.total[cause][at] += probability
            chain.swap(self.rivals)
            report = chain.update_baseline()[1]
            if number >= 0:
                self.reports.append(report)
                self.draws.append((self.fixed or tuple(sorted(chain.table.windows.items())), chain.table.cells))

    def spread(self) -> float:
        return max((np.ptp(total[:, -1] / total.sum(axis=1)) for total in self.total.values()), default=0.0)

    def posterior(self) -> LabelPosterior:
        probability = {cause: (total / total.sum(axis=1, keepdims=True))[:, :-1] for cause, total in self.total.items()}
        stream, part = map(concentration_from, np.mean(self.reports, axis=0))
        last = self.chains[0].table.exposure
        return LabelPosterior(self.run.grids, probability, self.draws, (stream, part), (last.stream, last.part))


def _best_first(gain: Mapping[str, float]) -> list[str]:
    return sorted(gain, key=lambda cause: -round(gain[cause], 4))


def _rivals(gain: Mapping[str, float], likely: Collection[str]) -> list[str]:
    """The likely parents, and as many again of those that explain most by themselves."""
    others = [cause for cause in _best_first(gain) if cause not in likely and gain[cause] > -2]
    return sorted([*likely, *others[: len(likely) + 2]])
