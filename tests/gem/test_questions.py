"""What if, what next, why, and can I trust it: against closed forms and a simulator's true parents."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import stats

import bayesgem as bg
from tests.gem.brute_force import frame
from tests.gem.cascades import cascade, read

BACKGROUNDS = {"A": 0.1, "B": 0.05, "C": 0.05, "D": 0.05}
LINKS = {("A", "B"): (0.8, 0, 2), ("A", "C"): (0.5, 1, 3), ("B", "D"): (0.9, 0, 1), ("C", "D"): (0.6, 0, 2)}
QUIET = bg.read_events(frame([("new", 1.0, "D")]), start=0, end=50)


@pytest.fixture(scope="module")
def events():
    return cascade(np.random.default_rng(0), BACKGROUNDS, LINKS, 150)


@pytest.fixture(scope="module")
def fit(events):
    return bg.fit_gem(read(events))


def counts(fit, **options):
    return fit.forecast(QUIET, 20, draws=20_000, **options).set_index("label")["mean"]


def test_forced_events_have_the_descendants_of_a_branching_process(fit):
    without, forced = counts(fit, do={"A": []}), counts(fit, do={"A": [1, 2.5, 4, 4.5]})
    assert without["A"] == 0
    assert without.tolist() == pytest.approx([0, 1, 1, 1 + 0.9 * 0.975 + 0.6 * 0.95], rel=0.1)
    assert ((forced - without) / 4).tolist() == pytest.approx([1, 0.8, 0.5, 0.8 * 0.9 + 0.5 * 0.6], rel=0.08)


def test_a_blocked_label_cuts_its_own_path_and_leaves_the_other(fit):
    extra = counts(fit, do={"A": [1] * 5, "B": []}) - counts(fit, do={"A": [], "B": []})
    assert (extra / 5).tolist() == pytest.approx([1, 0, 0.5, 0.5 * 0.6], rel=0.1)


def test_an_intervention_does_not_reach_back_to_its_causes(fit):
    assert counts(fit, do={"D": [1, 2, 3]})["A"] == pytest.approx(counts(fit)["A"], rel=0.03)


def test_paths_hold_the_very_events_that_a_forecast_counts(fit):
    options = {"draws": 200, "seed": 3, "do": {"A": [2]}}
    paths, ahead = fit.paths(QUIET, 10, **options), fit.forecast(QUIET, 10, **options).set_index("label")
    assert paths.query("label == 'A'")["time"].tolist() == pytest.approx([52] * 200)
    assert (paths["label"].value_counts() / 200).to_dict() == pytest.approx(ahead["mean"].to_dict())
    assert (paths.groupby("label")["draw"].nunique() / 200).to_dict() == pytest.approx(ahead["probability"].to_dict())


@pytest.mark.parametrize(
    ("do", "message"), [({"a": [1]}, "Did you mean 'A'"), (["A"], "must map"), ({"A": [-1]}, "-1")]
)
def test_a_bad_intervention_is_named(fit, do, message):
    with pytest.raises(bg.InputError, match=message):
        fit.forecast(QUIET, 20, do=do)


def test_the_next_event_is_that_of_competing_rates(fit):
    quiet = fit.next_event(QUIET)
    assert quiet["probability"].tolist() == pytest.approx([0.4, 0.2, 0.2, 0.2], abs=0.02)
    np.testing.assert_allclose(quiet["wait"], np.log(2) / 0.25, rtol=0.06)
    # For one unit of time after a B, D has the rate 0.95 out of 1.15.
    after_b = fit.next_event(bg.read_events(frame([("new", 50.0, "B")]), start=0, end=50))
    wanted = 0.95 / 1.15 * (1 - np.exp(-1.15)) + 0.2 * np.exp(-1.15)
    assert after_b["probability"][3] == pytest.approx(wanted, abs=0.02)


def test_the_chance_of_an_event_is_that_of_a_poisson_process(fit):
    row = fit.forecast(QUIET, 5, draws=20_000).iloc[0]
    assert row["probability"] == pytest.approx(stats.poisson.sf(0, 0.5), abs=0.02)


def likeliest_true_parents(events):
    """The time of the parent that the true model names, or NaN for the background."""
    pairs = events.reset_index().merge(events, on="stream", suffixes=("", "_cause"))
    pairs["rate"] = 0.0
    for (cause, effect), (size, lower, upper) in LINKS.items():
        inside = (pairs["time"] - pairs["time_cause"]).between(lower, upper)
        pairs.loc[inside & (pairs["label_cause"] == cause) & (pairs["label"] == effect), "rate"] = size / (
            upper - lower
        )
    best = pairs.loc[pairs.groupby("index")["rate"].idxmax()].set_index("index")
    return best["time_cause"].where(best["rate"] > best["label"].map(BACKGROUNDS))


@pytest.mark.parametrize("form", ["curves", "table"])
def test_explanations_name_the_true_parent_almost_as_often_as_the_true_model(events, form):
    events = events[events["stream"] < "s13"]
    explained = bg.fit_gem(read(events), form=form).explain()
    np.testing.assert_allclose(explained.groupby(["stream", "time", "label"])["probability"].sum(), 1)
    best = explained.loc[explained.groupby(["stream", "time", "label"])["probability"].idxmax()].merge(events)
    found = np.mean(best["cause_time"].fillna(-1) == best["parent"].fillna(-1))
    assert len(best) == len(events)
    assert found > np.mean(likeliest_true_parents(events).fillna(-1) == events["parent"].fillna(-1)) - 0.05


def test_the_trees_of_a_storm_lead_to_its_roots(fit):
    storm = frame([("x", 10.0, "A"), ("x", 10.7, "B"), ("x", 11.1, "D"), ("x", 12.2, "C"), ("x", 30.0, "D")])
    trees = fit.explain(storm, trees=True)
    assert trees["cause"].fillna("").tolist() == ["", "A", "B", "A", ""]
    assert trees[["root", "root_time", "tree_size"]].to_numpy().tolist() == [["A", 10, 4]] * 4 + [["D", 30, 1]]


def test_a_backtest_scores_each_streams_last_horizon_beside_its_past_rate(events):
    events = events[events["stream"] < "s13"]
    table = bg.fit_gem(read(events)).backtest(20, folds=1).set_index("label")
    by_part = events.value_counts([events["time"] > 180, "label", "stream"]).unstack(0).fillna(0)
    naive = (by_part[False] / 9 - by_part[True]).abs().groupby("label").mean()
    np.testing.assert_allclose(table["naive_error"], naive)
    assert table["error"].sum() < 1.02 * naive.sum()
    assert table["coverage"].mean() > 0.85


def test_a_backtest_is_the_same_on_a_dask_cluster(events):
    distributed = pytest.importorskip("distributed")
    small = bg.fit_gem(read(events[events["stream"] < "s11"]))
    serial = small.backtest(20, folds=2)
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster), parallel_config(backend="dask"):
        pd.testing.assert_frame_equal(small.backtest(20, folds=2), serial)
        assert cluster.scheduler.task_prefixes
