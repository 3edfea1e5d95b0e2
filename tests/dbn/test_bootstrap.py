import dataclasses

import joblib
import numpy as np
import pandas as pd
import pytest

import bayesgem as bg
from bayesgem.dbn.bootstrap import Scheme
from bayesgem.dbn.search import pool
from tests.dbn.examples import CATCHMENT_EDGES, PUBLISHED, catchment, edge_set, noise, rate


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.edges, second.edges, check_exact=True)
    np.testing.assert_array_equal(first.stability, second.stability)
    pd.testing.assert_frame_equal(first.response("rain", "river"), second.response("rain", "river"), check_exact=True)


def test_real_edges_are_stable_and_others_are_not(ensemble):
    columns = [
        "cause",
        "effect",
        "lag",
        "strength",
        "stability",
        "direction_undecided",
        "probability",
        "slope",
        "in_fit",
    ]
    assert list(ensemble.edges.columns) == columns
    real = ensemble.edges.set_index(columns[:3]).loc[sorted(CATCHMENT_EDGES)]
    assert real["stability"].min() >= 0.9
    assert not real["direction_undecided"].any()
    assert (ensemble.stability.sum() - real["stability"].sum()) / 41 < 0.1
    assert (len(ensemble), ensemble.converged) == (20, True)
    assert "not the probability" in ensemble.summary()


@pytest.mark.study
def test_a_marginal_edge_comes_and_goes(mode):
    def holds(seed):
        series = noise(seed=seed)
        cause = series["a"].shift(1, fill_value=0)
        series["b"] += cause * (0.15 - np.polyfit(cause, series["b"], 1)[0])
        return (
            0.1 < bg.fit_dbn(series, max_lag=2, **mode).bootstrap(20).stability.sel(cause="a", effect="b", lag=1) < 0.97
        )

    assert rate(holds, 5) >= 0.8


def test_a_stable_edge_that_the_fit_lacks_is_listed(ensemble):
    graphs, names = ensemble.graphs.copy(), ensemble.fitted.encoding.names
    graphs[:15, names.index("wind"), 4 + names.index("level")] = True
    edges = dataclasses.replace(ensemble, graphs=graphs).edges
    assert edges["in_fit"].is_monotonic_decreasing
    assert edges.query("cause == 'level' and effect == 'wind' and lag == 1")["stability"].item() >= 0.75
    assert set(edges[edges["in_fit"]].set_index(["cause", "effect", "lag"]).index) == edge_set(ensemble.fit)


@pytest.mark.study
def test_a_linear_normal_chain_has_no_direction(mode):
    def edges(seed):
        fit = bg.fit_dbn(noise(seed=seed).eval("b = b + 0.8 * a").eval("c = c + 0.8 * b"), max_lag=2, **mode)
        return (fit.bootstrap(10) if mode else fit).edges.head(2)

    strongest = pd.concat([edges(seed) for seed in range(5 if mode else 20)])
    assert (strongest["lag"] == 0).all()
    assert strongest["direction_undecided"].mean() >= 0.8


@pytest.mark.study
def test_the_default_bootstrap_leaves_both_links_of_a_linear_chain_undecided():
    def holds(seed):
        series = noise(seed=seed)
        series["b"] += 0.8 * series["a"]
        series["c"] += 0.8 * series["b"]
        edges = bg.fit_dbn(series, max_lag=2).bootstrap(10).edges.query("in_fit").head(2)
        return (edges["lag"] == 0).all() and edges["direction_undecided"].all()

    assert rate(holds, 5) >= 0.8


@pytest.mark.study
def test_resamples_choose_their_own_order(mode):
    def holds(seed):
        series = noise(seed=seed).assign(b=lambda frame: frame.b + 0.8 * frame.a)
        stability = bg.fit_dbn(series, max_lag=2, **mode).bootstrap(20).stability.sel(lag=0)
        forward, backward = stability.sel(cause="a", effect="b"), stability.sel(cause="b", effect="a")
        assert forward + backward == pytest.approx(1)
        return min(forward, backward) >= 0.1

    assert rate(holds, 5) >= 0.8


@pytest.mark.study
@pytest.mark.parametrize(
    ("effect", "knowledge"),
    [
        (lambda s: 0.5 * s.b + s.a**2, ()),
        (lambda s: s.b + s.a, bg.Forbid(cause="b", effect="a")),
    ],
    ids=["shape", "statement"],
)
def test_what_decides_a_direction(effect, knowledge):
    def holds(seed):
        edges = (
            bg.fit_dbn(noise(seed=seed).assign(b=effect), max_lag=2, knowledge=knowledge)
            .bootstrap(5)
            .edges.query("in_fit")
        )
        return (
            set(edges["effect"]) == {"b"} and edges["stability"].min() == 1 and not edges["direction_undecided"].any()
        )

    assert rate(holds, 5) >= 0.8


def test_a_collider_points_the_right_way():
    """The complete graph fits as well at the cost of one edge, so the odds stay near twenty to one."""
    fits = [bg.fit_dbn(noise(seed=seed).eval("b = a + b + c"), max_lag=2) for seed in range(10)]
    assert np.mean([edge_set(fit) == {("a", "b", 0), ("c", "b", 0)} for fit in fits]) >= 0.8
    assert np.mean([fit.edge_probabilities.sel(lag=0, cause=["a", "c"], effect="b") for fit in fits]) > 0.9


def test_hard_statements_hold_in_every_resample(mode):
    knowledge = [bg.Require(cause="wind", effect="rain", lag=0), bg.Forbid(cause="rain", effect="river")]
    stability = bg.fit_dbn(catchment(), max_lag=2, knowledge=knowledge, **mode).bootstrap(5).stability
    assert stability.sel(cause="wind", effect="rain", lag=0) == 1
    assert stability.sel(cause="rain", effect="river").sum() == 0


@pytest.mark.study
def test_the_band_of_a_linear_effect_is_as_wide_as_its_standard_error():
    ratios = []
    for seed in range(5):
        series = noise(seed=seed)
        series["b"] += series["a"].shift(1, fill_value=0)
        curve = bg.fit_dbn(series, max_lag=2).bootstrap(60).response("a", "b", 1)
        exact = 2 * 1.645 * np.sqrt((1 + curve["value"] ** 2) / 498)
        ratios.append((curve["upper"] - curve["lower"]) / exact)
        assert curve["response"].between(curve["lower"], curve["upper"]).all()
    np.testing.assert_allclose(np.mean(ratios, axis=0), 1, atol=0.2)


def test_ensemble_forecasts_agree_with_the_fit(fit, ensemble):
    ours, theirs = ensemble.forecast(catchment(), 3), fit.forecast(catchment(), 3)
    width = theirs["upper"] - theirs["lower"]
    assert ((ours["mean"] - theirs["mean"]).abs() < 0.1 * width).all()
    np.testing.assert_allclose(ours["upper"] - ours["lower"], width, rtol=0.15)


def test_blocks_are_runs_and_recordings_are_whole():
    recording, rng = np.repeat(np.arange(10), 20), np.random.default_rng(0)
    counts = Scheme(recording, 25).counts(rng)
    assert counts.sum() == 200
    assert np.count_nonzero(np.diff(counts)) <= 2 * 8
    counts = Scheme(recording, None).counts(rng).reshape(10, 20)
    assert (counts == counts[:, :1]).all()
    assert counts[:, 0].sum() == 10


def test_many_recordings_are_drawn_whole():
    fit = bg.fit_dbn([catchment(42, seed) for seed in range(12)], max_lag=2)
    assert fit.bootstrap(3).block_length is None
    assert fit.bootstrap(3, block_length=9).block_length == 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be"),
        ({"resample": "rows"}, "'blocks', 'recordings'"),
        ({"resample": "recordings"}, "two or more recordings"),
        ({"block_length": 400}, "from 1 to 249"),
    ],
)
def test_bad_options_are_named(fit, options, message):
    with pytest.raises(bg.InputError, match=message):
        fit.bootstrap(**options)


def test_both_solvers_resample_alike():
    first, second = (bg.fit_dbn(catchment(), max_lag=2, solver=s, **PUBLISHED).bootstrap(5) for s in ("lbfgsb", "auto"))
    np.testing.assert_allclose(first.stability, second.stability, atol=0.21)
    np.testing.assert_allclose(first.response("rain", "river"), second.response("rain", "river"), rtol=0.01)


def test_workers_change_nothing(fit, ensemble, mode):
    pd.testing.assert_frame_equal(
        bg.fit_dbn(catchment(), max_lag=2, n_jobs=2, **mode).edges, fit.edges, check_exact=True
    )
    assert_same(fit.bootstrap(20, n_jobs=2), ensemble)
    assert not fit.bootstrap(20, seed=1).response("rain", "river").equals(ensemble.response("rain", "river"))


def test_a_dask_worker_gives_the_serial_result(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(pool, "_WORTH_THREADS", 0)
    monkeypatch.setattr(pool, "_FAMILIES_PER_TASK", 12)
    serial, results = bg.fit_dbn(catchment(), max_lag=2), []
    calls = lambda: bg.fit_dbn(catchment(), max_lag=2), lambda: serial.bootstrap(6), lambda: serial.backtest(folds=1)
    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1, "threads_per_worker": 2}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        counts = [0]
        for call in calls:
            with joblib.parallel_config(backend="dask"):
                results.append(call())
            counts += client.run(lambda dask_worker: dask_worker.state.executed_count).values()
    assert (np.diff(counts) > 0).all()
    pd.testing.assert_frame_equal(results[0].ranking, serial.ranking, check_exact=True)
    pd.testing.assert_frame_equal(results[0].edges, serial.edges, check_exact=True)
    assert_same(results[1], serial.bootstrap(6, n_jobs=1))
    pd.testing.assert_frame_equal(results[2], serial.backtest(folds=1, n_jobs=1), check_exact=True)
