"""What real logs do that must not make false edges, and what the baselines must not hide."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgem as bg
from bayesgem import simulate
from bayesgem.gem.model.frailty import smooth
from bayesgem.gem.model.structure import Frailty

INDEPENDENT = simulate.EventModel(rates={"A": 0.05, "B": 0.1, "C": 0.2})
HOURS = {"rhythm": np.where((np.arange(24) >= 9) & (np.arange(24) < 17), 2.6, 0.2), "period": 24}
UNEVEN = {"activity": np.random.default_rng(0).lognormal(0, 0.7, 20)}


def draw(**options):
    return simulate.events(INDEPENDENT, **{"n_streams": 20, "duration": 480, **options})


def dated(log, step="s"):
    frame = log.to_frame()
    return frame.assign(time=(pd.Timestamp("2026-01-05") + pd.to_timedelta(frame["time"], unit="h")).dt.floor(step))


def test_even_streams_get_a_shared_baseline():
    fit = bg.fit_gem(draw())
    assert fit.edges.empty
    assert not fit.baselines.any(axis=None)
    assert fit.summary().facts["baseline"].startswith("shared")


def test_uneven_streams_make_no_edges_and_auto_says_why():
    log = draw(**UNEVEN)
    fit = bg.fit_gem(log)
    assert fit.edges.empty
    assert fit.baselines["stream_sd"].between(0.35, 1.1).all()
    assert "per stream for 3 labels" in fit.summary()
    assert len(bg.fit_gem(log, score="bic").edges) >= 3


@pytest.mark.parametrize("baseline", ["auto", ["stream", "1D"]])
def test_working_hours_make_no_edges(baseline):
    fit = bg.fit_gem(dated(draw(**HOURS, **UNEVEN)), baseline=baseline)
    assert fit.edges.empty
    assert fit.period == pd.Timedelta(days=1)
    assert (fit.baselines[["stream_sd", "period_sd"]] > 0.3).all(axis=None)


def test_a_period_is_found_in_plain_numbers():
    fit = bg.fit_gem(draw(**HOURS))
    assert fit.edges.empty
    assert fit.period == pytest.approx(24, rel=1e-3)


def test_weekends_are_found_on_top_of_the_hours():
    week = np.outer([1, 1, 1, 1, 1, 0.1, 0.1], HOURS["rhythm"]).ravel()
    fit = bg.fit_gem(dated(draw(rhythm=week, period=168, duration=840)))
    assert fit.edges.empty
    assert fit.period == pd.Timedelta(days=7)


def test_dates_without_times_make_no_edges():
    fit = bg.fit_gem(dated(draw(duration=2400), "D"))
    assert fit.edges.empty
    assert (fit.window_probabilities["window"] % pd.Timedelta(days=1) == pd.Timedelta(0)).all()


def test_a_declared_outage_makes_no_edges_and_adds_no_exposure():
    log = draw()
    spans = pd.DataFrame(
        [(s, *own) for s in log.streams for own in ((0, 200), (300, 480))], columns=["stream", "start", "end"]
    )
    fit = bg.fit_gem(log.to_frame().query("time <= 200 or time >= 300"), spans=spans)
    assert fit.edges.empty
    np.testing.assert_allclose(fit.rates["duration"], 20 * 380)


@pytest.mark.parametrize("spread", [0, 0.7])
def test_thousands_of_short_streams_without_spans_make_no_edges(spread):
    activity = np.random.default_rng(0).lognormal(0, spread, 2000)
    assert bg.fit_gem(draw(n_streams=2000, duration=12, activity=activity).to_frame()).edges.empty


def test_a_label_that_closes_every_case_keeps_its_parent():
    model = simulate.EventModel(
        parents={"close": {"A": 1}}, rates={"A": 0.3, "B": 0.5, "close": {(): 0.02, ("A",): 0.8}}
    )
    frame = simulate.events(model, n_streams=300, duration=100).to_frame()
    closed = frame["time"].where(frame["label"] == "close").groupby(frame["stream"]).transform("min")
    edge = bg.fit_gem(frame[frame["time"] <= closed]).edges.set_index(["cause", "effect"]).loc["A", "close"]
    assert edge["window"] == pytest.approx(1, rel=0.2)
    assert 20 < edge["rate_ratio"] < 80


def test_a_rare_sharp_trigger_is_found_with_its_window_and_rate():
    model = simulate.EventModel(parents={"B": {"A": 0.5}}, rates={"A": 0.004, "B": {(): 0.01, ("A",): 10.0}, "C": 0.2})
    fit = bg.fit_gem(simulate.events(model, n_streams=5, duration=1000))
    assert fit.edges[["cause", "effect"]].to_numpy().tolist() == [["A", "B"]]
    assert fit.edges["window"][0] == pytest.approx(0.5, rel=0.1)
    assert fit.rates.query("effect == 'B'")["mean"].tolist() == pytest.approx([0.01, 10], rel=0.35)


@pytest.mark.parametrize("renewal", [0.0, 0.3])
def test_the_evidence_for_a_renewed_multiplier_is_the_sum_over_all_spells(renewal):
    count, expected, a = np.array([0.0, 3, 11, 2]), np.array([1.5, 4.0, 2.0, 0.5]), 1.7
    evidence = 0.0
    for opens in product([0, 1], repeat=3):
        n, e = (np.bincount(np.cumsum([0, *opens]), own) for own in (count, expected))
        mixed = stats.nbinom.pmf(n, a, a / (a + e)) / stats.poisson.pmf(n, e)
        evidence += np.where(opens, renewal, 1 - renewal).prod() * mixed.prod()
    found = smooth(Frailty(a, renewal), count, expected, np.array([0, 4])).log_likelihood
    assert found + expected.sum() == pytest.approx([np.log(evidence)])


def test_a_slow_trend_makes_no_edges():
    fit = bg.fit_gem(draw(n_streams=3, duration=4000, rhythm=np.geomspace(0.3, 3, 40), period=4000))
    assert fit.edges.empty
    assert (fit.baselines["drift_sd"] > 0.2).all()


@pytest.mark.study
def test_activity_that_only_all_labels_together_reveal_makes_no_edges():
    """Streams this short say little about one label's multiplier, so other labels would stand in for it."""
    model = bg.simulate.EventModel(rates=dict(zip("ABCDE", (0.02, 0.05, 0.05, 0.1, 0.2), strict=True)))
    false_edges = 0
    for seed in range(10):
        activity = np.random.default_rng(seed).lognormal(-0.245, 0.7, 3000)
        log = bg.simulate.events(model, n_streams=3000, duration=12, activity=activity, seed=seed)
        false_edges += len(bg.fit_gem(log.to_frame()).edges)
    assert false_edges / 10 <= 0.5
