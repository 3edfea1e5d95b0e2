"""The default search: each label by itself, in stages between which the priors are estimated from all labels."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesgem.gem.model.structure import Structure
from bayesgem.gem.search.candidate import Candidate, State
from bayesgem.gem.search.climb import climb, with_plain_triggers
from bayesgem.gem.search.conclusions import conclude_curves, conclude_table, standing_alone
from bayesgem.gem.search.curves.choices import CurveChoices
from bayesgem.gem.search.curves.effects import closing_term
from bayesgem.gem.search.findings import Findings
from bayesgem.gem.search.graph_prior import GraphPrior, LogOdds, posterior_claims, uniform_log_odds
from bayesgem.gem.search.label import LabelSearch, Progress, SharedPriors
from bayesgem.gem.search.sharing import (
    edge_log_odds,
    first_log_odds,
    shared_activity,
    table_log_odds,
)
from bayesgem.gem.search.space import SearchSpace
from bayesgem.gem.search.table.posterior import N_CHAINS, Sampler, run_samplers
from bayesgem.gem.search.traits import with_traits
from bayesgem.gem.search.unrecorded import evidence_beyond, indirect_events, measure_ties

# `map_labels(function, labels, shared, *per_label)` calls ``function(shared, group, *per_label)`` on groups of the
# labels, and returns one result per label.
Map = Callable[..., list[Any]]
Graph = dict[str, Collection[str]]

N_STAGES = 5
_FIRST_ROUNDS, _LATER_ROUNDS = 4, 4


class _Rivals(NamedTuple):
    """A label's curves, where its search for a table stands, and the log Bayes factor of the table."""

    curves: Findings | None
    table: State
    for_table: float


def learn_labels(space: SearchSpace, seed: int, sweeps: int | None, map_labels: Map) -> list[Findings]:
    asked, labels = space.asked, space.labels
    odds = uniform_log_odds(labels, first_log_odds(len(labels)) if asked.kappa is None else float(np.log(asked.kappa)))
    priors = [SharedPriors(_graph_prior(space, odds))] * len(labels)
    progress: list[Progress] = map_labels(_find_baselines, labels, space, priors)
    if asked.parents is not None:
        return map_labels(_conclude_given, labels, space, priors, progress)
    progress = map_labels(_explore, labels, space, _with_activity(space, priors, progress), progress)
    priors = _with_activity(space, _estimate_priors(space, odds, progress), progress)
    graph: Graph = {label: step.state.structure.causes for label, step in zip(labels, progress, strict=True)}
    rivals: list[_Rivals] = map_labels(_weigh_forms, labels, (space, graph), priors, progress)
    evidence = np.array([rival.for_table for rival in rivals])
    tables = np.flatnonzero(evidence + table_log_odds(evidence) > 0).tolist()
    names, found = [labels[at] for at in tables], [rival.curves for rival in rivals]
    graph |= {label: finding.estimate.structure.causes for label, finding in zip(labels, found, strict=True) if finding}

    def of_tables(values: Sequence[Any]) -> list[Any]:
        return [values[at] for at in tables]

    starts = [rival.table for rival in of_tables(rivals)]
    surveyed: list[Progress] = map_labels(_survey_tables, names, (space, graph), of_tables(priors), starts)
    if tables:
        # The tables now know more than the curves that stood in for them did.
        for at, own in zip(tables, surveyed, strict=True):
            progress[at] = replace(own, ties=progress[at].ties)
        estimated = _estimate_priors(space, odds, progress)
        priors = [replace(new, activity=old.activity) for new, old in zip(estimated, priors, strict=True)]
    sampled = map_labels(_sample_tables, names, (space, graph, seed, sweeps), of_tables(priors), surveyed)
    for at, table in zip(tables, sampled, strict=True):
        found[at] = table or found[at]
    return [finding for finding in found if finding]


def _graph_prior(space: SearchSpace, odds: LogOdds) -> GraphPrior:
    rates = {label: space.beliefs(label).prior.overall_rate for label in space.labels}
    return GraphPrior(odds, posterior_claims(space.asked.all_statements, odds, rates), space.asked.pooled)


def _with_activity(
    space: SearchSpace, priors: Sequence[SharedPriors], progress: Sequence[Progress]
) -> list[SharedPriors]:
    if "stream" not in space.baselines and "drift" not in space.baselines:
        return list(priors)
    count, expected = np.array([step.count for step in progress]), np.array([step.expected for step in progress])
    activity = shared_activity(space.blocks, count, expected, "drift" in space.baselines)
    activity = with_traits(space.blocks.stream_offset, count, expected, activity)
    return [replace(shared, activity=busy) for shared, busy in zip(priors, activity, strict=True)]


def _estimate_priors(space: SearchSpace, odds: LogOdds, progress: Sequence[Progress]) -> list[SharedPriors]:
    labels, timeline = space.labels, space.timeline
    indirect = np.zeros((len(labels), len(labels)))
    if len(ties := [step.ties for step in progress if step.ties is not None]) == len(labels):
        indirect = indirect_events(ties, timeline.sizes)
    ceilings, evidence = [], np.zeros(indirect.shape)
    for column, (effect, own) in enumerate(zip(labels, progress, strict=True)):
        beyond = evidence_beyond(own.ties, indirect[:, column]) if own.ties else np.full(len(labels), np.inf)
        ceilings.append({cause: float(most) for cause, most in zip(labels, beyond, strict=True) if np.isfinite(most)})
        # Only the pairs on which the expert is silent share a prior: the others keep one that data can refute.
        stated = space.asked.mentioned(effect)
        evidence[:, column] = np.minimum([0.0 if c in stated else own.evidence.get(c, 0.0) for c in labels], beyond)
    if space.asked.kappa is None:
        columns = zip(labels, edge_log_odds(evidence).T.tolist(), strict=True)
        odds = {effect: dict(zip(labels, column, strict=True)) for effect, column in columns}
    prior, ends = _graph_prior(space, odds), np.concatenate([step.ends for step in progress])
    owner = np.repeat(np.arange(len(labels)), [len(step.ends) for step in progress])
    return [
        SharedPriors(prior, None, ends[owner != at], ceilings[at], indirect[:, at] if indirect.any() else None)
        for at in range(len(labels))
    ]


def _find_baselines(space: SearchSpace, effects: Sequence[str], priors: Sequence[SharedPriors]) -> list[Progress]:
    """Baselines come first: otherwise every label would enter as a stand-in for them.

    For the same reason, a trend that the streams share comes before each one's own drift.
    """
    found = []
    for effect, shared in zip(effects, priors, strict=True):
        start, search = (
            State(Structure(effect, ignored=space.ignored(effect)), {}),
            LabelSearch(space, effect, shared, {}),
        )
        search.data = replace(search.data, may_renew=False)
        found.append(
            Progress.of(search.with_parents(start, space.asked.parents[effect] if space.asked.parents else ()))
        )
    return found


def _explore(
    space: SearchSpace, effects: Sequence[str], priors: Sequence[SharedPriors], progress: Sequence[Progress]
) -> list[Progress]:
    graph: Graph = dict.fromkeys(space.labels, ())
    found = []
    for effect, shared_priors, before in zip(effects, priors, progress, strict=True):
        search = LabelSearch(space, effect, shared_priors, graph)
        candidate = search.resume(before.state)
        if space.asked.form_of(effect) == "table":
            found.append(_progress_of_table(search, candidate))
        else:
            curves = search.choices({})
            found.append(_progress_of_curves(climb(candidate, curves, _FIRST_ROUNDS, is_last=False), curves))
        graph[effect] = found[-1].state.structure.causes
    return found


def _progress_of_table(search: LabelSearch, candidate: Candidate) -> Progress:
    candidate, evidence, _ = search.best_table(candidate, search.causes)
    return replace(Progress.of(candidate), evidence=evidence, ends=[end for _, end in candidate.structure.parents])


def _progress_of_curves(candidate: Candidate, curves: CurveChoices) -> Progress:
    ends = [closing_term(candidate, cause).upper for cause in candidate.structure.causes]
    return replace(
        Progress.of(candidate),
        evidence=curves.evidence,
        alone=curves.first_evidence,
        spread=curves.spread,
        ends=[end for end in ends if np.isfinite(end)],
        ties=measure_ties(candidate),
    )


def _weigh_forms(
    shared: tuple[SearchSpace, Graph],
    effects: Sequence[str],
    priors: Sequence[SharedPriors],
    progress: Sequence[Progress],
) -> list[_Rivals]:
    space, graph, found = shared[0], dict(shared[1]), []
    for effect, shared_priors, before in zip(effects, priors, progress, strict=True):
        if (form := space.asked.form_of(effect)) == "table":
            found.append(_Rivals(None, before.state, np.inf))
            continue
        search = LabelSearch(space, effect, shared_priors, graph)
        curves, state = search.choices(before.spread), before.state
        for cause in curves.limit(shared_priors.ceiling):
            state = state._replace(structure=state.structure.without(cause))
        candidate = with_plain_triggers(climb(search.resume(state), curves, _LATER_ROUNDS), curves)
        if shared_priors.indirect is not None:
            beyond = zip(space.labels, evidence_beyond(measure_ties(candidate), shared_priors.indirect), strict=True)
            for cause in curves.limit({cause: most for cause, most in beyond if np.isfinite(most)}):
                candidate = candidate.without(candidate.columns_of(cause), candidate.structure.without(cause))
        table, evidence = search.rival_table(candidate, curves) if form == "auto" else (candidate.state, -np.inf)
        findings, state = conclude_curves(search, candidate, curves, before.alone), candidate.state
        del candidate  # Its path is as large as those of the fits to come.
        found.append(_Rivals(standing_alone(search, findings, state), table, evidence))
        graph[effect] = state.structure.causes
    return found


def _survey_tables(
    shared: tuple[SearchSpace, Graph], effects: Sequence[str], priors: Sequence[SharedPriors], states: Sequence[State]
) -> list[Progress]:
    space, graph, found = shared[0], dict(shared[1]), []
    for effect, shared_priors, state in zip(effects, priors, states, strict=True):
        search = LabelSearch(space, effect, shared_priors, graph)
        found.append(_progress_of_table(search, search.resume(state)))
        graph[effect] = found[-1].state.structure.causes
    return found


def _sample_tables(
    shared: tuple[SearchSpace, Graph, int, int | None],
    effects: Sequence[str],
    priors: Sequence[SharedPriors],
    surveyed: Sequence[Progress],
) -> list[Findings | None]:
    """Return None for a label that is to have curves after all.

    Chains that do not agree have found many tables that fit alike, and cannot weigh them. So that the form does not
    depend on the seed, it is the chains of seed 0 that decide.
    """
    (space, graph, seed, sweeps), states = shared, [step.state for step in surveyed]
    searches = [
        LabelSearch(space, effect, shared_priors, dict(graph), step.evidence)
        for effect, shared_priors, step in zip(effects, priors, surveyed, strict=True)
    ]
    exposures = [search.exposure(search.resume(state)) for search, state in zip(searches, states, strict=True)]

    def sample(seed: int, sweeps: int | None) -> dict[str, Sampler]:
        graphs, samplers = [dict(graph) for _ in range(N_CHAINS)], {}
        for search, effect, exposure in zip(searches, effects, exposures, strict=True):
            target = search.target(search.causes)
            entropy = [seed, space.labels.index(effect)]
            samplers[effect] = Sampler(target, space.table(effect, exposure), graphs, entropy, sweeps)
        run_samplers(samplers, len(space.labels), sweeps)
        return samplers

    free = [effect for effect in effects if space.asked.form_of(effect) == "auto"]
    samplers = sample(0, None) if free else {}
    unsettled = [effect for effect in free if not samplers[effect].agrees]
    if len(unsettled) < len(effects) and (not free or (seed, sweeps) != (0, None)):
        samplers = sample(seed, sweeps)
    return [
        None if search.effect in unsettled else conclude_table(search, state, exposure, samplers[search.effect])
        for search, state, exposure in zip(searches, states, exposures, strict=True)
    ]


def _conclude_given(
    space: SearchSpace, effects: Sequence[str], priors: Sequence[SharedPriors], progress: Sequence[Progress]
) -> list[Findings]:
    found = []
    for effect, shared_priors, before in zip(effects, priors, progress, strict=True):
        search = LabelSearch(space, effect, shared_priors, {})
        found.append(conclude_table(search, before.state, search.exposure(search.resume(before.state)), None))
    return found
