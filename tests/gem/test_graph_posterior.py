import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config
from scipy import integrate, stats
from scipy.special import logsumexp, softmax

import bayesgem as bg
from bayesgem import simulate
from bayesgem.gem.search import stages
from bayesgem.gem.search.separation import is_separated
from tests.gem import brute_force

WEAK = simulate.EventModel(
    parents={"B": {"A": 1}, "C": {"B": 2}},
    rates={"A": 0.4, "B": {(): 0.25, ("A",): 0.7}, "C": {(): 0.5, ("B",): 0.25}},
)
WINDOWS, KAPPA, SHAPE, RATE, LENGTH = [1.0, 2.0], 0.5, 2.0, 4.0, 70
OPTIONS = {"windows": WINDOWS, "kappa": KAPPA, "prior": bg.GammaPrior(count=SHAPE, duration=RATE), "baseline": "shared"}


@pytest.fixture(scope="module")
def tiny():
    """A log, and per label every parent set with its cells and its exact log-posterior."""
    log = simulate.events(WEAK, duration=LENGTH, seed=2)
    rows, spans = list(log.to_frame().itertuples(index=False)), [(log.streams[0], 0, LENGTH)]
    exact = {}
    for effect, own in itertools.product("ABC", brute_force.parent_sets("ABC", WINDOWS)):
        counts, durations = brute_force.cells(rows, spans, effect, own)
        marginal = brute_force.log_marginal([counts[s] for s in durations], list(durations.values()), SHAPE, RATE)
        exact.setdefault(effect, []).append(
            (own, counts, durations, marginal + len(own) * np.log(KAPPA / len(WINDOWS)))
        )
    return log, exact


def edge_probabilities(sets, extra=lambda own: 0.0):
    weight = softmax([log_weight + extra(own) for own, _, _, log_weight in sets])
    return [weight @ [cause in own for own, *_ in sets] for cause in "ABC"]


def test_the_sampler_equals_full_enumeration(tiny):
    log, exact = tiny
    fit = bg.fit_gem(log, sweeps=400, **OPTIONS)
    expected = np.array([edge_probabilities(exact[effect]) for effect in "ABC"]).T
    assert ((expected > 0.1) & (expected < 0.9)).sum() >= 5
    np.testing.assert_allclose(fit.edge_probabilities, expected, atol=0.02)

    with_a = [(own["A"], log_weight) for own, _, _, log_weight in exact["B"] if "A" in own]
    short = softmax([log_weight for _, log_weight in with_a]) @ [window == 1 for window, _ in with_a]
    found = fit.window_probabilities.query("cause == 'A' and effect == 'B'")["probability"]
    np.testing.assert_allclose(found, [short, 1 - short], atol=0.02)


def test_the_sampler_equals_enumeration_under_the_default_priors(tiny, monkeypatch):
    """The edges' prior odds are estimated from the other labels, so the enumeration takes them as they were found."""
    (log, exact), learned, estimate = tiny, [], stages.edge_log_odds
    monkeypatch.setattr(stages, "edge_log_odds", lambda evidence: learned.append(estimate(evidence)) or learned[-1])
    fit = bg.fit_gem(log, sweeps=400, windows=WINDOWS, baseline="shared")
    for column, effect in enumerate("ABC"):
        means = np.array([0.12, 1, 12, 300, 1e4]) * (log.to_frame()["label"] == effect).sum() / LENGTH
        sets = []
        for parents, counts, durations, _ in exact[effect]:
            weight = sum(learned[-1]["ABC".index(cause), column] - np.log(len(WINDOWS)) for cause in parents)
            for state, duration in durations.items():
                by_mean = [brute_force.log_marginal(counts[state], duration, 1, 1 / mean) for mean in means]
                weight += logsumexp(by_mean, b=[0.13, 0.75, 0.07, 0.03, 0.02])
            sets.append((parents, counts, durations, weight))
        np.testing.assert_allclose(fit.edge_probabilities[effect], edge_probabilities(sets), atol=0.02)
    assert fit.edge_probabilities.stack().between(0.05, 0.95).sum() >= 4


def test_statements_on_edges_shift_the_prior_as_documented(tiny):
    log, exact = tiny
    knowledge = [
        bg.Depends(cause="C", effect="A", confidence=0.8),
        bg.Independent(cause="A", effect="B", confidence=0.9),
    ]
    found = bg.fit_gem(log, sweeps=300, knowledge=knowledge, **OPTIONS).edge_probabilities
    np.testing.assert_allclose(
        found["A"], edge_probabilities(exact["A"], lambda s: ("C" in s) * np.log(4 / KAPPA)), atol=0.02
    )
    np.testing.assert_allclose(found["B"], edge_probabilities(exact["B"], lambda s: ("A" in s) * -np.log(9)), atol=0.02)


def test_a_separation_statement_couples_the_labels_as_enumeration_does(tiny):
    log, exact = tiny
    by_set = {effect: {} for effect in "ABC"}
    for effect, sets in exact.items():
        for (own, *_), weight in zip(sets, softmax([log_weight for *_, log_weight in sets]), strict=True):
            by_set[effect][tuple(own)] = by_set[effect].get(tuple(own), 0) + weight
    expected, total = np.zeros((3, 3)), 0.0
    for choice in itertools.product(*(own.items() for own in by_set.values())):
        graph = dict(zip("ABC", (own for own, _ in choice), strict=True))
        weight = np.prod([w for _, w in choice]) * (1 if is_separated(graph, "A", "C", ()) else np.exp(-2))
        expected += weight * np.array([[cause in graph[effect] for effect in "ABC"] for cause in "ABC"])
        total += weight
    fit = bg.fit_gem(log, sweeps=500, knowledge=[bg.Independent(cause="A", effect="C", given=(), weight=2)], **OPTIONS)
    np.testing.assert_allclose(fit.edge_probabilities, expected / total, atol=0.035)


def test_a_direction_multiplies_the_evidence_by_the_ratio_of_expected_factors(tiny):
    log, exact = tiny

    def expected_factor(with_a, without):
        def integrand(high, low):
            return with_a.pdf(high) * without.pdf(low) * np.exp(-5 * max(high - low, 0))

        grid = np.linspace(0, 4, 401)
        return integrate.trapezoid(
            [integrate.trapezoid(np.vectorize(integrand)(grid[::4], y), grid[::4]) for y in grid[::4]], grid[::4]
        )

    prior = stats.gamma(SHAPE, scale=1 / RATE)
    weights = []
    for own, counts, durations, log_weight in exact["B"]:
        if set(own) == {"A"}:
            posterior = [stats.gamma(SHAPE + counts[s], scale=1 / (RATE + durations[s])) for s in (("A",), ())]
            odds = 1 + 5 * log.to_frame()["label"].eq("B").sum() / LENGTH
            weights.append(
                log_weight + np.log(odds / KAPPA * expected_factor(*posterior) / expected_factor(prior, prior))
            )
    knowledge = [bg.LessLikely(cause="A", effect="B", weight=5), *(bg.Forbid(cause=y, effect="B") for y in "BC")]
    found = bg.fit_gem(log, knowledge=knowledge, **OPTIONS).edge_probabilities.loc["A", "B"]
    assert found == pytest.approx(1 - softmax([exact["B"][0][3], *weights])[0], abs=0.01)


@functools.cache
def uneven(resolution):
    options = {"activity": [0.3, 1, 1, 3, 2, 0.5], "rhythm": [0.2, 1.8], "period": 10, "resolution": resolution}
    frame = simulate.events(WEAK, n_streams=6, duration=100, seed=1, **options).to_frame()
    return frame, bg.fit_gem(frame, sweeps=6)


@pytest.mark.filterwarnings("ignore::bayesgem.ConvergenceWarning")
@pytest.mark.parametrize("resolution", [None, 0.25])
@settings(derandomize=True, max_examples=4, deadline=None)
@given(st.floats(1e-3, 1e4), st.floats(-1e3, 1e3), st.integers(0, 99))
def test_unit_origin_row_order_and_stream_names_change_nothing(resolution, unit, origin, seed):
    frame, fit = uneven(resolution)
    rng = np.random.default_rng(seed)
    names = dict(zip(frame["stream"].unique(), rng.permutation(list("uvwxyz")), strict=True))
    changed = frame.assign(time=(frame["time"] + origin) * unit, stream=frame["stream"].map(names))
    other = bg.fit_gem(changed.sample(frac=1, random_state=seed), sweeps=6)
    assert fit.period == pytest.approx(10, rel=0.01)
    np.testing.assert_allclose(other.edge_probabilities, fit.edge_probabilities, atol=1e-6)
    np.testing.assert_allclose(other.edges["rate_ratio"], fit.edges["rate_ratio"], rtol=1e-5)
    np.testing.assert_allclose(other.edges["window"], fit.edges["window"] * unit, rtol=1e-6)
    np.testing.assert_allclose(other.rates[["map", "mean"]] * unit, fit.rates[["map", "mean"]], rtol=1e-4)


@pytest.mark.parametrize("score", ["marginal", "bic"])
def test_threads_and_a_dask_cluster_give_the_serial_result(score):
    distributed = pytest.importorskip("distributed")
    log = simulate.events(WEAK, n_streams=3, duration=200)
    serial = bg.fit_gem(log, score=score, n_jobs=1)
    fits = [bg.fit_gem(log, score=score, n_jobs=2)]
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster), parallel_config(backend="dask"):
        fits.append(bg.fit_gem(log, score=score, n_jobs=2))
        assert cluster.scheduler.task_prefixes
    for fit in fits:
        pd.testing.assert_frame_equal(fit.edges, serial.edges)
        pd.testing.assert_frame_equal(fit.edge_probabilities, serial.edge_probabilities)


def test_chains_that_disagree_give_a_warning_and_a_flag():
    twins = simulate.events(WEAK, duration=600).to_frame().query("label != 'C'")
    copies = [twins.query("label == 'A'").assign(label=f"A{number}") for number in range(5)]
    with pytest.warns(bg.ConvergenceWarning, match="disagree"):
        fit = bg.fit_gem(pd.concat([twins, *copies]), form="table", sweeps=1)
    assert not fit.converged
