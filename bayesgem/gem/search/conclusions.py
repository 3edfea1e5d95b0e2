"""From the end of one label's search to its `Findings`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import expit, ndtr, polygamma

from bayesgem.display import short
from bayesgem.gem.model.beliefs import RateBeliefs
from bayesgem.gem.model.gibbs import draw_table
from bayesgem.gem.model.inequalities import build_inequalities, probability_obeyed
from bayesgem.gem.model.label_model import Estimate, Z
from bayesgem.gem.model.structure import Profile, Structure
from bayesgem.gem.search import baselines
from bayesgem.gem.search.candidate import Candidate, State, fit_candidate
from bayesgem.gem.search.climb import climb, log_posterior
from bayesgem.gem.search.curves.choices import CurveChoices
from bayesgem.gem.search.curves.delays import build_delays
from bayesgem.gem.search.curves.posterior import alternatives, describe_curves, weigh_curves
from bayesgem.gem.search.findings import Findings, Interval, Pair, Testimony
from bayesgem.gem.search.label import LabelSearch
from bayesgem.gem.search.table.effects import describe_table, other_parents, pooled_ratio, sampled_pairs
from bayesgem.gem.search.table.posterior import Sampler
from bayesgem.gem.search.table.scores import MarginalScore, Score, window_scores
from bayesgem.gem.states.counting import Cells, fixed_table
from bayesgem.gem.states.exposure import Exposure
from bayesgem.gem.states.summaries import Parents
from bayesgem.knowledge import Inequality, Statement


def conclude_curves(
    search: LabelSearch, candidate: Candidate, curves: CurveChoices, alone: Mapping[str, float]
) -> Findings:
    pairs = weigh_curves(candidate, curves, {**dict.fromkeys(curves.causes, 0.0), **alone})
    edges, others = describe_curves(candidate, curves, pairs), alternatives(candidate, curves, pairs)
    for cause in search.space.asked.required(search.effect):
        pairs[cause].log_odds = np.inf
    testimony = {}
    for cause in _named(search):
        pair = pairs.get(cause) or _weigh_as_curve(search, candidate, cause)
        gain = pair.evidence + search.priors.graph_prior.log_odds[search.effect][cause]
        testimony[cause] = Testimony(pair.evidence, gain, float(ndtr(pair.size / pair.error)) if pair.error else 0.5)
    return Findings(
        "curves", _estimate(search, candidate), pairs, edges, others, list(_covariates(candidate)), testimony
    )


def conclude_table(search: LabelSearch, state: State, exposure: Exposure, sampler: Sampler | None) -> Findings:
    """Without a sampler, the parents are given."""
    pairs: dict[str, Pair]
    if sampler is None:
        assert search.space.asked.parents is not None
        parents, pairs = search.space.asked.parents[search.effect], {}
    else:
        parents, pairs = sampled_pairs(sampler, search.space.sizes)
        pairs |= search.set_aside
    found = describe_parents(search, parents, pairs, exposure, sampler)
    if not search.data.baselines:
        return found
    table = search.with_parents(state, parents)
    found, state = replace(found, estimate=_estimate(search, table), covariates=list(_covariates(table))), table.state
    del table  # Its path is as large as those of the fits to come.
    found = standing_alone(search, found, state)
    return replace(
        found, estimate=found.estimate._replace(structure=replace(found.estimate.structure, parents=parents))
    )


def standing_alone(search: LabelSearch, found: Findings, state: State) -> Findings:
    """The model that is returned stands alone, so its own multipliers take over from the other labels' activity."""
    if not state.follows:
        return found
    final = climb(fit_candidate(replace(search.data, activity=None), state._replace(follows=False)), max_rounds=1)
    return replace(found, estimate=_estimate(search, final), covariates=list(_covariates(final)))


def describe_parents(
    search: LabelSearch,
    parents: Parents,
    pairs: dict[str, Pair],
    exposure: Exposure,
    sampler: Sampler | None = None,
    score_of: Callable[[RateBeliefs], Score] | None = None,
) -> Findings:
    """The findings on a table without baselines. `score_of` makes the fit's score, if that is one of the paper's."""
    space, effect, structure = search.space, search.effect, Structure(search.effect, parents)
    beliefs, cells = space.beliefs(effect), fixed_table(exposure, effect, parents, space.asked.summary).cells
    for cause in structure.causes:
        if cause not in pairs:
            pairs[cause] = Pair(np.inf, _testify(search, parents, exposure, cause, None, None).evidence)
    edges = describe_table(beliefs, parents, cells, pairs, space.sizes, sampler)
    testimony = {cause: _testify(search, parents, exposure, cause, cells, score_of) for cause in _named(search)}
    obeyed: dict[Statement, tuple[float, bool] | None] = {
        s: _obeyed(replace(beliefs, statements=()), s, cells) for s in beliefs.statements if isinstance(s, Inequality)
    }
    others = (
        []
        if sampler is None
        else [(share, replace(structure, parents=other)) for share, other in other_parents(sampler, parents)]
    )
    return Findings("table", Estimate(structure, np.zeros(0)), pairs, edges, others, (), testimony, obeyed)


def _named(search: LabelSearch) -> list[str]:
    asked = search.space.asked
    return list(search.space.labels) if asked.has_separation_claims else sorted(asked.mentioned(search.effect) - {""})


def _testify(
    search: LabelSearch,
    parents: Parents,
    exposure: Exposure,
    cause: str,
    cells: Cells | None,
    score_of: Callable[[RateBeliefs], Score] | None,
) -> Testimony:
    """Weigh an edge without any statement. Without the selected graph's `cells`, only as a parent of the table."""
    space, effect = search.space, search.effect
    plain, others = (
        replace(space.beliefs(effect), statements=()),
        {name: window for name, window in parents if name != cause},
    )
    rest, grid, marginal = (
        space.table(effect, exposure, others.items()),
        space.grid(cause, effect),
        MarginalScore(plain),
    )
    weights = window_scores(rest, cause, grid, marginal) + np.log(grid.mass) - marginal(rest.cells)[0]
    gain = evidence = float(np.logaddexp.reduce(weights))
    if cells is None:
        return Testimony(evidence, gain, np.nan)
    if score_of is not None:
        gain = window_scores(rest, cause, grid, score_of(plain)).max() - score_of(plain)(rest.cells)[0]
    # A strong statement can push its edge into a window too short to refute it, so the data choose their own.
    if space.asked.parents is None or cause not in dict(parents):
        cells = rest.adding(cause, grid.windows[weights.argmax()]).cells
    pairs, raises = np.asarray(cells.layout.contrasts.get(cause, ())), np.nan
    if len(pairs):
        rates = draw_table(plain, cells, 1000, np.random.default_rng(0))
        raises = float(np.mean(pooled_ratio(rates, cells.duration[0], pairs) > 1))
    if space.has_own_grids and space.asked.prior is None and evidence < 3 and cause in space.asked.mentioned(effect):
        # An effect that no window fits, such as a delayed one, is an effect all the same.
        curve = _weigh_as_curve(
            search, search.with_parents(State(Structure(effect), {}), tuple(sorted(others.items()))), cause
        )
        raises = float(ndtr(curve.size / curve.error)) if curve.evidence > evidence + 2 and curve.error else raises
        evidence = float(np.logaddexp(evidence, curve.evidence) - np.log(2))
    return Testimony(evidence, gain + search.priors.graph_prior.log_odds[effect][cause], raises)


def _weigh_as_curve(search: LabelSearch, candidate: Candidate, cause: str) -> Pair:
    """A cause that is weighed alone need not share its grid with the others."""
    timeline = search.space.timeline
    delays = build_delays(timeline, timeline.step(search.effect), search.space.asked.max_window, [cause])
    curves = CurveChoices(search.data, delays, {cause: 0.0}, {}, {})
    return weigh_curves(candidate, curves, {cause: 0.0})[cause]


def _obeyed(plain: RateBeliefs, statement: Statement, cells: Cells) -> tuple[float, bool] | None:
    count, duration = plain.gammas(cells)
    rows = build_inequalities([statement], cells.layout.states, {}, count, duration)  # type: ignore[list-item]
    if len(rows) == 0:
        return None
    probability = float(probability_obeyed(count + cells.count[0], duration + cells.duration[0], rows)[0])
    return probability, bool(cells.duration[0][rows.columns[rows.coefficients != 0]].all())


def _estimate(search: LabelSearch, candidate: Candidate) -> Estimate:
    structure, values = candidate.structure, candidate.values
    profiles = [[values[profile[:3], at] for at in range(profile.size)] for profile in structure.profiles]
    if search.space.streams_begin_together and "drift" in search.data.baselines:
        # Age and calendar time are then the same. A rate that starts at its highest is taken to be that of a new case.
        renamed = [
            profile._replace(kind="drift", name="drift") if profile.kind == "age" and np.argmax(level) > 0 else profile
            for profile, level in zip(structure.profiles, profiles, strict=True)
        ]
        structure = replace(structure, profiles=tuple(renamed))
    background = values["state", ()] if structure.terms else None
    return Estimate(
        structure, np.concatenate([[values[term] for term in structure.terms], *profiles]), candidate.parts, background
    )


def _covariates(candidate: Candidate) -> Iterator[tuple[str, str, Interval, float]]:
    """Each level of each covariate against the first."""
    covariates, held = candidate.data.blocks.timeline.log.covariates, candidate.structure.profiles
    for name in covariates:
        if profile := next((profile_held for profile_held in held if profile_held[:2] == ("covariate", name)), None):
            columns = [candidate.columns[profile[:3], at] for at in range(profile.size)]
            rest = candidate.without(
                columns, replace(candidate.structure, profiles=tuple(other for other in held if other != profile))
            )
            odds = log_posterior(candidate, None) - log_posterior(rest, None)
            logs, covariance = np.log(candidate.point.values[columns]), candidate.mode.covariance[columns][:, columns]
        else:
            profile, count, expected, gain = baselines.weigh_covariate(candidate, name)
            odds = min(gain + baselines.log_prior(candidate.data, profile), 0.0)
            logs, covariance = np.log((count + 0.5) / (expected + 0.5)), np.diag(polygamma(1, count + 0.5))
        for at in range(1, profile.size):
            error = np.sqrt(covariance[at, at] + covariance[0, 0] - 2 * covariance[at, 0])
            ratio = Interval(*np.exp(logs[at] - logs[0] + Z * error * np.array([0, -1, 1])).tolist())
            yield name, _level_name(profile, at, covariates[name].nunique()), ratio, float(expit(odds))


def _level_name(profile: Profile, at: int, n_values: int) -> str:
    if profile.is_text:
        return profile.cuts[at]
    if n_values == profile.size:
        return f"{profile.cuts[at - 1]:g}"
    bounds = [short(float(bound)) for bound in profile.cuts[at - 1 : at + 1]]
    return f"{bounds[0]} to under {bounds[1]}" if len(bounds) > 1 else f"{bounds[0]} or more"
