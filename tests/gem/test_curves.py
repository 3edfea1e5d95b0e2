"""The curves form: its mathematics against the definition, its samplers against each other, and what it finds."""

import pickle

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import gammaln, logsumexp

import bayesgem as bg
from bayesgem.gem.model.priors import MEANS, WEIGHTS
from bayesgem.gem.search.partitions import log_gain
from tests.gem.cascades import cascade, edges_of, poisson_rows, read

SEEDS = range(10)


def with_lulls(seed=0, n_streams=6):
    """Each A adds 1.5 B within 3, and an N silences most B for 4."""
    rng = np.random.default_rng(seed)
    events = cascade(rng, {"A": 0.25, "B": 0.3, "N": 0.06}, {("A", "B"): (1.5, 0, 3)}, n_streams).sort_values("time")
    since = events["time"] - events["time"].where(events["label"] == "N").groupby(events["stream"]).ffill()
    return read(events[~((events["label"] == "B") & (since < 4) & (rng.random(len(events)) < 0.85))])


@pytest.fixture(scope="module")
def fit():
    knowledge = [bg.MoreLikely(cause="A", effect="B"), bg.LessLikely(cause="N", effect="B")]
    return bg.fit_gem(with_lulls(), form="curves", baseline="shared", parents={"B": ["A", "N"]}, knowledge=knowledge)


def log_likelihood_by_definition(fit, values):
    events, total = fit.log.to_frame(), 0.0
    for effect, rows in fit.rates.assign(value=values).groupby("effect"):
        terms = [(*state, value) for state, value in zip(rows["state"], rows["value"], strict=True) if state]
        for _, own in events.groupby("stream"):
            times = {label: own["time"][own["label"] == label].to_numpy() for label in fit.labels}
            ends = [times[cause] + bound for _, cause, *bounds, _ in terms for bound in (0, *bounds)]
            cuts = np.unique(np.concatenate([[0, 200], own["time"], *ends]).clip(max=200))
            now = np.append((cuts[1:] + cuts[:-1]) / 2, times[effect])
            added, factor = np.full(len(now), rows["value"].iloc[0]), np.ones(len(now))
            for kind, cause, lower, upper, value in terms:
                ages = np.where(now[:, None] > times[cause], now[:, None] - times[cause], np.nan)
                latest = np.fmin.reduce(ages, axis=1)
                if kind == "trigger":
                    added += value * ((ages > lower) & (ages <= upper)).sum(axis=1)
                else:
                    acting = np.sort(np.append(times["A"], times["N"]))
                    newest = acting[np.searchsorted(acting, now) - 1]
                    is_running = (kind == "factor") | np.isclose(now - newest, latest, rtol=1e-12)
                    factor *= np.where((latest > lower) & (latest <= upper) & is_running, value, 1)
            rate = added * factor
            total += np.log(rate[len(cuts) - 1 :]).sum() - rate[: len(cuts) - 1] @ np.diff(cuts)
    return total


def test_the_likelihood_and_the_numpyro_model_follow_the_definition(fit):
    assert {state[0] for state in fit.rates["state"] if state} >= {"trigger", "factor"}
    assert fit.log_likelihood(fit.log) == pytest.approx(log_likelihood_by_definition(fit, fit.rates["mean"]), rel=1e-8)
    values = fit.rates["mean"].to_numpy() * np.random.default_rng(0).uniform(0.7, 1.3, len(fit.rates))
    values[[state[:2] == ("factor", "N") for state in fit.rates["state"]]] = 1.2
    prior = stats.gamma.logpdf(values, fit.rates["prior_count"], scale=1 / fit.rates["prior_duration"]).sum()
    with jax.enable_x64(True):
        density, trace = log_density(fit.model, (), {}, {"rate": values})
    penalties = [float(site["fn"].log_factor) for name, site in trace.items() if name.startswith("penalty[B]")]
    assert min(penalties) < 0
    assert float(density) - sum(penalties) == pytest.approx(prior + log_likelihood_by_definition(fit, values), rel=1e-8)


def test_the_map_is_the_optimum_of_the_numpyro_model(fit):
    with jax.enable_x64(True):
        guide = AutoDelta(fit.model)
        svi = SVI(fit.model, guide, optax.adam(optax.exponential_decay(0.1, 1000, 0.1)), Trace_ELBO())
        found = guide.median(svi.run(jax.random.key(0), 3000, progress_bar=False).params)
    np.testing.assert_allclose(found["rate"], fit.rates["map"], rtol=0.01)


@pytest.mark.parametrize("method", ["auto", "nuts", "svi"])
def test_every_sampler_agrees_with_the_rates(fit, method):
    data = fit.sample(method=method)
    draws = data["posterior"]["rate"].values.reshape(-1, len(fit.rates))
    below = (draws < fit.rates[["lower", "upper"]].to_numpy().T[:, None]).mean(axis=1)
    assert data.attrs["converged"]
    assert np.abs(below - [[0.05], [0.95]]).max() < 0.035
    streams = data["log_likelihood"]["events"].values[0, 0]
    assert streams.sum() == pytest.approx(log_likelihood_by_definition(fit, draws[0]), rel=1e-8)


def test_the_response_and_the_size_are_the_true_ones():
    found = bg.fit_gem(read(cascade(np.random.default_rng(0), {"A": 0.3, "B": 0.1}, {("A", "B"): (0.8, 2, 6)}, 40)))
    response = found.response("A", "B")
    assert np.interp([1, 4, 9], response["delay"], response["mean"]) == pytest.approx([0, 0.2, 0], abs=0.02)
    best = found.ranking.iloc[0]
    assert (best["cause"], best["effect"], best["size"]) == ("A", "B", pytest.approx(0.8, rel=0.08))
    assert len(found.ranking) == 4
    assert found.forms["B"] == "curves"


def test_the_size_of_an_effect_lies_in_its_interval_nine_times_in_ten():
    inside = []
    for seed in range(40):
        log = read(cascade(np.random.default_rng(seed), {"A": 0.2, "B": 0.2}, {("A", "B"): (0.7, 0, 2)}, 4))
        row = bg.fit_gem(log, form="curves").ranking.query("cause == 'A' and effect == 'B'").iloc[0]
        inside.append(row["size_lower"] < 0.7 < row["size_upper"])
    assert np.mean(inside) >= 0.78


@pytest.mark.study
def test_a_delayed_chain_is_found_and_a_right_expert_is_supported():
    right = 0
    for seed in range(20):
        links = {("P", "Q"): (0.9, 14, 17), ("Q", "R"): (0.9, 6, 8)}
        log = read(cascade(np.random.default_rng(seed), {"P": 0.06, "Q": 0.02, "R": 0.02, "S": 0.05}, links, 40))
        found = bg.fit_gem(log, knowledge=[bg.MoreLikely(cause="P", effect="Q"), bg.LessLikely(cause="Q", effect="R")])
        verdicts = found.statements.set_index("cause")["verdict"].to_dict()
        right += edges_of(found) == set(links) and verdicts == {"P": "supported", "Q": "contradicted"}
    assert right >= 18


def test_effects_that_add_up_make_no_self_loop_and_inhibition_has_a_negative_size():
    right = 0
    for seed in SEEDS:
        found = bg.fit_gem(with_lulls(seed, 20))
        size = found.ranking.set_index(["cause", "effect"])["size"]
        right += edges_of(found) == {("A", "B"), ("N", "B")} and size["A", "B"] > 1 and size["N", "B"] < -1
    assert right >= 9


def test_a_sum_is_told_from_a_factor_that_mimics_it():
    fits = (bg.fit_gem(with_lulls(seed, 12), form="curves") for seed in SEEDS)
    kinds = [{state[:2] for state in own.rates.query("effect == 'B'")["state"] if state} for own in fits]
    assert kinds.count({("trigger", "A"), ("factor", "N")}) >= 8


def test_a_size_has_the_sign_of_its_edge_when_a_long_lull_follows():
    rng = np.random.default_rng(0)
    events = cascade(rng, {"A": 0.02, "B": 0.5}, {("A", "B"): (2, 0, 0.2)}, 40).sort_values("time")
    since = events["time"] - events["time"].where(events["label"] == "A").groupby(events["stream"]).ffill()
    found = bg.fit_gem(
        read(events[~((events["label"] == "B") & since.between(1, 30) & (rng.random(len(events)) < 0.5))])
    )
    assert found.edges.query("cause == 'A' and effect == 'B'")["rate_ratio"].item() > 10
    assert found.ranking.query("cause == 'A' and effect == 'B'")["size"].item() == pytest.approx(2, rel=0.25)


def test_a_weak_absence_contradicts_no_one():
    verdicts = []
    for seed in SEEDS:
        log = read(cascade(np.random.default_rng(seed), {"A": 0.03, "B": 0.03}, {("A", "B"): (0.1, 0, 5)}, 3))
        verdicts += bg.fit_gem(log, knowledge=bg.Depends(cause="A", effect="B")).statements["verdict"].tolist()
    assert verdicts.count("contradicted") == 0


@pytest.mark.parametrize("form", ["curves", "table"])
def test_hard_statements_hold_under_both_forms(form):
    knowledge = [bg.Forbid(cause="A", effect="B"), bg.Require(cause="B", effect="N")]
    found = bg.fit_gem(with_lulls(), form=form, knowledge=knowledge)
    assert (found.edge_probabilities.loc["A", "B"], found.edge_probabilities.loc["B", "N"]) == (0, 1)
    assert found.statements.set_index("cause")["verdict"]["A"] == "contradicted"
    assert ("B", "N") in edges_of(found)
    assert set(found.forms) == {form}


def test_what_is_about_a_table_is_refused_with_curves(fit):
    for options in ({"windows": [1]}, {"score": "bic"}, {"knowledge": bg.Inequality(effect="B", coefficients={(): 1})}):
        with pytest.raises(bg.InputError, match="about a table"):
            bg.fit_gem(fit.log, form="curves", **options)


def test_random_logs_with_all_shapes_and_baselines_are_recovered():
    hits = total = 0
    for seed in range(4):
        log, edges = bg.simulate.random_event_log(seed=seed)
        found, truth = edges_of(bg.fit_gem(log)), set(zip(edges["cause"], edges["effect"], strict=True))
        hits, total = hits + 2 * len(found & truth), total + len(found) + len(truth)
    assert hits / total >= 0.9


def test_the_ranking_orders_edges_whose_probability_rounds_to_one():
    links = {("A", "B"): (0.5, 0, 1), ("A", "C"): (2, 0, 1)}
    ranking = bg.fit_gem(read(cascade(np.random.default_rng(0), dict.fromkeys("ABC", 0.2), links))).ranking
    assert ranking["probability"][:2].tolist() == [1, 1]
    assert ranking["effect"][:2].tolist() == ["C", "B"]
    assert ranking["probability"].is_monotonic_decreasing


def test_curves_with_every_baseline_come_back_from_a_file_and_a_pickle(tmp_path):
    log, _ = bg.simulate.random_event_log(4, n_streams=30, seed=1)
    extra = pd.DataFrame(poisson_rows(np.random.default_rng(0), "s00", "rare", 0.02, *log.spans.iloc[0, 1:3]))
    events = pd.concat(
        [log.to_frame()[["stream", "time", "label"]], extra.set_axis(["stream", "time", "label"], axis=1)]
    )
    spans = log.spans.join(log.covariates, on="stream")
    first = bg.fit_gem(events, spans=spans, covariates=["group"], baseline=["stream", "age", "drift", 50])
    assert callable(first.model)
    first.save(tmp_path / "fit.nc")
    for other in (bg.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(first))):
        for name in ("edges", "ranking", "rates", "covariates", "baselines"):
            pd.testing.assert_frame_equal(getattr(other, name), getattr(first, name))
        pd.testing.assert_frame_equal(other.forecast(first.log, 5, draws=50), first.forecast(first.log, 5, draws=50))
        assert (other.log_likelihood(first.log), repr(other)) == (first.log_likelihood(first.log), repr(first))


@pytest.mark.parametrize(("count", "expected"), [(0, 2.0), (3, 1e-5), (19, 4.0), (20, 4.0), (7.5, 30.0), (900, 700.0)])
def test_the_evidence_for_a_factor_is_a_mixture_of_negative_binomials(count, expected):
    shape = gammaln(count + 1) + count * np.log(MEANS) - (count + 1) * np.log1p(MEANS * expected)
    assert log_gain(count, expected, 0.0) == pytest.approx(logsumexp(shape, b=WEIGHTS) + expected)
    if count == int(count):
        mixed = logsumexp(stats.geom.logpmf(count + 1, 1 / (1 + MEANS * expected)), b=WEIGHTS)
        assert log_gain(count, expected, 0.0) == pytest.approx(mixed - stats.poisson.logpmf(count, expected))
