"""The posterior over graphs and windows: trials settle the priors, and several chains then sample under them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesgem.gem.search.baselines import Baseline, Centres, concentration_from, shared_activity
from bayesgem.gem.search.chain import Setup, best_first, rivals
from bayesgem.gem.search.dispersion import MAX_DISPERSION, dispersion_of
from bayesgem.gem.search.graph_prior import uniform_log_odds
from bayesgem.gem.search.problem import Problem
from bayesgem.gem.search.sharing import Evidence, edge_log_odds, first_log_odds, share
from bayesgem.gem.search.trials import Trial, run_trials
from bayesgem.gem.states.counting import Cells
from bayesgem.gem.states.exposure import Multipliers
from bayesgem.gem.states.summaries import Parents
from bayesgem.gem.states.windows import Grid

N_CHAINS = 3
# Chains that differ by more than this on an edge's probability have not found the same posterior.
MAX_SPREAD = 0.35

_SWEEPS = (4, 40)
_BURN_IN = 2
# Counted work, in about microseconds, that all labels together may spend on more than the least sweeps.
_WORK = 1.5e6
_WORK_TO_AGREE = 0.5e6  # per label
_RAREST_VISIT = 8
_RULED_OUT = 0.01
# In a log that fits this badly, a window on the scale of the drift only marks a stream or a season, not an effect.
_BAD_FIT = 2.0
_SHARE_OF_STRETCH = 1 / 16
_STAGES = ("exploring graphs", "refining windows")

Map = Callable[..., list[Any]]


@dataclass(frozen=True, eq=False)
class LabelPosterior:
    """One label's posterior. A graph that is given, or found by a search, is a single draw without grids.

    Attributes
    ----------
    draws : list of (parents, cells)
        Draws of the parent set, with its counts and its durations under that draw's multipliers.
    probability : dict of arrays, shape (chains, windows)
        Per candidate parent, each chain's probability that it is a parent with each window of its grid.
    concentrations
        Of each kind of multiplier that the label has.
    multipliers
        One draw of them.
    """

    draws: list[tuple[Parents, Cells]]
    grids: Mapping[str, Grid] = field(default_factory=dict)
    probability: Mapping[str, np.ndarray] = field(default_factory=dict)
    concentrations: Mapping[str, float] = field(default_factory=dict)
    multipliers: Multipliers = field(default_factory=Multipliers)


def sample_graphs(
    problem: Problem, baseline: Baseline, seed: int, sweeps: int | None, map_labels: Map
) -> tuple[list[LabelPosterior], Setup]:
    """Return every label's posterior, and the priors that it is under.

    `map_labels(function, description, shared, *per_label)` calls ``function(shared, labels, *per_label)`` on groups of
    labels, and returns one result per label.
    """
    labels = problem.labels
    log_odds = first_log_odds(len(labels)) if problem.kappa is None else float(np.log(problem.kappa))
    # The first trial is the most sceptical one: it stays small and quick, and shows how well the model fits.
    setup = Setup(
        problem, baseline, uniform_log_odds(labels, log_odds), MAX_DISPERSION if problem.may_discount else 1, seed
    )
    trials: list[Any] = [None] * len(labels)
    centres: list[Centres] = [{} for _ in labels]
    for description in _STAGES:
        trials = map_labels(run_trials, description, setup, trials, centres)
        centres = _centres(trials, baseline)
        if problem.may_discount:
            setup = replace(setup, dispersion=dispersion_of([trial.misfit for trial in trials]))
        if description == _STAGES[0] and setup.dispersion >= _BAD_FIT and problem.max_window is None:
            setup = replace(setup, window_limit=baseline.stretch and baseline.stretch * _SHARE_OF_STRETCH)
    runs: dict[str, Trial] = dict(zip(labels, trials, strict=True))

    evidence = {effect: _evidence(run, problem.mentioned(effect), log_odds) for effect, run in runs.items()}
    priors = share(evidence, learn_windows=problem.windows is None)
    for effect, run in runs.items():
        run.grids.update({cause: priors[effect].applied_to(pair.grid) for cause, pair in evidence[effect].items()})
    if problem.kappa is None:
        columns = zip(labels, edge_log_odds(evidence, priors).T.tolist(), strict=True)
        setup = replace(setup, log_odds={effect: dict(zip(labels, own, strict=True)) for effect, own in columns})
    return map_labels(_run_chains, "sampling graphs", (setup, sweeps), trials, centres), setup


def _evidence(run: Trial, mentioned: Collection[str], log_odds: float) -> dict[str, Evidence]:
    """The pairs on which the expert is silent. Only they share a prior: the others keep one that data can refute."""
    return {
        cause: Evidence(run.grids[cause], own[:-1] / max(own[-1], 1e-12) / (run.grids[cause].mass * np.exp(log_odds)))
        for cause, own in run.probability.items()
        if cause not in mentioned
    }


def _centres(runs: Sequence[Trial], baseline: Baseline) -> list[Centres]:
    """For each label, how busy the other labels find each stream and each stretch."""
    centres: list[Centres] = [{} for _ in runs]
    for kind in (kind for kind in baseline.kinds if kind != "part"):
        observed, expected = (np.array([run.drawn[kind][at] for run in runs], dtype=float) for at in (0, 1))
        expected *= (observed.sum(axis=1) / np.maximum(expected.sum(axis=1), 1e-300))[:, None]
        for own, others, theirs in zip(centres, observed.sum(0) - observed, expected.sum(0) - expected, strict=True):
            own[kind] = shared_activity(others, np.maximum(theirs, 0), baseline.groups(kind))
    return centres


def _run_chains(
    shared: tuple[Setup, int | None], effects: Sequence[str], runs: Sequence[Trial], centres: Sequence[Centres]
) -> list[LabelPosterior]:
    setup, sweeps = shared
    graphs: list[dict[str, Collection[str]]] = [dict.fromkeys(effects, ()) for _ in range(N_CHAINS)]
    samplers = [_Sampler(setup, *own, graphs, sweeps or _SWEEPS[0]) for own in zip(effects, runs, centres, strict=True)]
    share_of_work = _WORK / len(setup.problem.labels)
    # A model that fits badly has many modes, between which a few more sweeps do not move.
    longer = max(2 * share_of_work, _WORK_TO_AGREE) if setup.dispersion < _BAD_FIT else share_of_work
    for sweep in range(-_BURN_IN, sweeps or 4 * _SWEEPS[1]):
        for sampler in samplers:
            sampler.sweep(sweep)
        if sweeps is None and sweep + 1 >= _SWEEPS[0]:
            work = np.mean([sum(c.work for c in sampler.chains) for sampler in samplers])
            # Chains that still disagree get more time.
            agree = all(sampler.spread() < MAX_SPREAD / 2 for sampler in samplers)
            if work > (share_of_work if agree else longer) or (agree and sweep + 1 >= _SWEEPS[1]):
                break
    return [sampler.posterior() for sampler in samplers]


class _Sampler:
    """A label's chains and the running sums of their conditional probabilities.

    One chain goes on from the trial. The others start afresh, so that they can land in another mode if there is one.
    """

    def __init__(
        self,
        setup: Setup,
        effect: str,
        run: Trial,
        centres: Centres,
        graphs: Sequence[dict[str, Collection[str]]],
        least_sweeps: int,
    ) -> None:
        target, start = setup.target(effect, run.grids, centres, run.needless), (run.windows, run.multipliers)
        self.run, self.fixed = run, setup.problem.parents[effect] if setup.problem.parents else None
        self.chains = [setup.chain(target, graph, at, None if at else start) for at, graph in enumerate(graphs)]
        chance = {cause: 1 - own[-1] for cause, own in run.probability.items()}
        self.rivals = rivals(run.gain_alone, [cause for cause in chance if chance[cause] > 0.1])
        # Unlikely parents and certain ones are visited less often. The schedule is fixed, so the chains stay valid.
        doubt = {cause: max(min(own, 1 - own), 1e-9) for cause, own in chance.items()}
        rarest = {
            cause: 2 if own > _RULED_OUT else 4 if cause in self.rivals else _RAREST_VISIT
            for cause, own in chance.items()
        }
        self.every = {cause: min(max(int(0.03 / own), 1), rarest[cause], least_sweeps) for cause, own in doubt.items()}
        self.total = {cause: np.zeros((N_CHAINS, len(grid) + 1)) for cause, grid in run.grids.items()}
        self.draws: list[tuple[Parents, Cells]] = []
        self.reports: list[list[np.ndarray]] = []

    def sweep(self, number: int) -> None:
        """Update all chains once; negative numbers are burn-in."""
        for at, chain in enumerate(self.chains):
            if at == 0 and number < -1:
                continue
            if number == -_BURN_IN:
                noisy = {cause: self.run.gain_alone[cause] * chain.rng.lognormal(0, 0.5) for cause in self.rivals}
                causes = list(dict.fromkeys([*chain.target.required, *best_first(noisy)]))
            else:
                causes = [cause for k, (cause, n) in enumerate(self.every.items()) if (number + k + at) % n == 0]
            for cause in causes:
                probability = chain.update(cause)
                if number >= 0:
                    self.total[cause][at] += probability
            chain.swap(self.rivals)
            drawn = chain.update_baseline()
            if number >= 0:
                parents = tuple(sorted(chain.table.windows.items())) if self.fixed is None else self.fixed
                self.draws.append((parents, chain.table.cells.discounted(chain.target.score.dispersion)))
                self.reports.append([own.report for own in drawn.values()])

    def spread(self) -> float:
        return max((np.ptp(total[:, -1] / total.sum(axis=1)) for total in self.total.values()), default=0.0)

    def posterior(self) -> LabelPosterior:
        probability = {cause: (total / total.sum(axis=1, keepdims=True))[:, :-1] for cause, total in self.total.items()}
        chain = self.chains[0]
        found = zip(chain.target.factors, map(concentration_from, np.mean(self.reports, axis=0)), strict=True)
        concentrations = {kind: own for kind, own in found if own is not None}
        return LabelPosterior(self.draws, self.run.grids, probability, concentrations, chain.table.exposure.multipliers)
