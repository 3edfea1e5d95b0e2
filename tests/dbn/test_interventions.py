"""Interventions, impulse responses and explanations, against the closed forms of a linear chain."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from scipy.special import expit

import bayesgem as bg
from bayesgem.dbn.prediction.simulation import count_quantile
from tests.dbn.examples import noise, smooth

N_SEEDS = 10


@functools.cache
def chain(seed):
    """a keeps half of its last value, b gets 0.8 of the last a, and c gets -1.5 of b two steps back."""
    series = noise(seed=seed)
    series["a"] = smooth(series["a"], 0.5)
    series["b"] += 0.8 * np.roll(series["a"], 1)
    series["c"] -= 1.5 * np.roll(series["b"], 2)
    return bg.fit_dbn(series + np.array([10, 0, -5, 0]), max_lag=2)


@functools.cache
def plant():
    """A valve raises the odds of an alarm, which doubles the calls; the mode sets the load."""
    rng = np.random.default_rng(0)
    valve, mode = rng.normal(size=2000), rng.integers(3, size=2000)
    alarm = rng.random(2000) < expit(2 * np.roll(valve, 1))
    columns = {"valve": valve, "alarm": np.where(alarm, "yes", "no"), "calls": rng.poisson(3 + 3 * np.roll(alarm, 1))}
    columns |= {"mode": np.array(list("xyz"))[mode], "load": np.exp(np.roll(mode, 1) + 0.5 * rng.normal(size=2000))}
    return bg.fit_dbn(pd.DataFrame(columns), max_lag=1)


def means(forecast):
    return forecast.pivot(index="step", columns="variable", values="mean")


@pytest.mark.study
def test_holding_a_variable_moves_its_descendants_alone():
    tables = [
        means(chain(seed).forecast(steps=5, do={"b": 2})) - means(chain(seed).forecast(steps=5, do={"b": 0}))
        for seed in range(N_SEEDS)
    ]
    expected = np.transpose([[0] * 5, [2] * 5, [0, 0, -3, -3, -3], [0] * 5])
    np.testing.assert_allclose(np.mean(tables, axis=0), expected, atol=0.08)


@pytest.mark.study
def test_a_held_variable_has_no_noise_to_pass_on():
    widths = [
        chain(seed).forecast(steps=3, do={"b": [1, None, None]}).eval("upper - lower")[[1, 5, 10]]
        for seed in range(N_SEEDS)
    ]
    np.testing.assert_allclose(np.mean(widths, axis=0), 2 * 1.645 * np.sqrt([0, 1.64, 1]), rtol=0.05)


@pytest.mark.study
def test_total_effects_follow_all_paths_and_their_intervals_cover():
    tables, truth = [chain(seed).total_effect("a", "c", 5) for seed in range(N_SEEDS)], [0, 0, 0, -1.2, -0.6, -0.3]
    assert list(tables[0].columns) == ["step", "mean", "lower", "upper"]
    _, mean, lower, upper = np.transpose(tables, (2, 0, 1))
    np.testing.assert_allclose(mean.mean(axis=0), truth, atol=0.05)
    assert np.mean(((lower <= truth) & (truth <= upper))[:, 3:]) >= 0.75
    # By the delta method, from the standard errors of the two slopes.
    error = np.sqrt((1.5**2 / (4 / 3) + 0.8**2 / (1 + 0.64 * 4 / 3)) / 500)
    assert np.mean(upper - lower, axis=0)[3] == pytest.approx(2 * 1.645 * error, rel=0.15)
    assert chain(0).total_effect("c", "a", 3)["mean"].abs().max() < 0.02


@pytest.mark.study
def test_an_undecided_direction_widens_the_effect_and_leaves_the_forecast_alone():
    spans, widths = [], []
    for seed in range(N_SEEDS):
        fit = bg.fit_dbn(noise(seed=seed).eval("b = 0.9 * a + 0.436 * b"), max_lag=2)
        spans.append(fit.total_effect("a", "b", 0).eval("lower == 0 and upper > 0.8").item())
        widths += [own.forecast().eval("upper - lower")[:2] for own in (fit, fit.bootstrap(5))[: 1 + (seed < 3)]]
    assert np.mean(spans) >= 0.8
    np.testing.assert_allclose(widths, 2 * 1.645, rtol=0.15)


def test_an_intervention_does_not_move_a_hidden_driver():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1000, 8)) + smooth(rng.normal(size=(1000, 1)), 0.8)
    fit = bg.fit_dbn(values, max_lag=1)
    assert (fit.baselines["hidden_sd"] > 0).all()
    change = means(fit.forecast(steps=3, do={"x0": 10})) - means(fit.forecast(steps=3))
    assert change.drop(columns="x0").abs().max().max() < 0.1
    assert fit.total_effect("x0", "x1", 2)["mean"].abs().max() < 0.01


def test_every_kind_can_be_held():
    forecast = plant().forecast(steps=3, do={"valve": 1, "mode": "z"})
    alarm = means(forecast)["alarm"]
    assert alarm[2] == pytest.approx(expit(2), abs=0.04)
    assert means(forecast)["calls"][3] == pytest.approx(3 + 3 * expit(2), abs=0.25)
    assert means(forecast)["load"][2] == pytest.approx(np.exp(2.125), rel=0.07)
    assert forecast.query("variable == 'mode'")["level"].tolist() == ["z"] * 3
    held = means(plant().forecast(steps=2, do={"alarm": [True, "no"], "calls": 7, "load": 0}))
    assert held[["alarm", "calls", "load"]].to_numpy().tolist() == [[1, 7, 0], [0, 7, 0]]
    assert plant().total_effect("alarm", "calls", 1)["mean"][1] == pytest.approx(3, abs=0.3)
    average_slope = scipy.stats.norm.expect(lambda x: 2 * expit(2 * x) * expit(-2 * x))
    assert plant().total_effect("valve", "calls", 2)["mean"][2] == pytest.approx(3 * average_slope, rel=0.2)


def test_paths_are_those_of_the_forecast():
    paths, forecast = chain(0).paths(None, 3, draws=1000, do={"a": 9}), chain(0).forecast(steps=3, do={"a": 9})
    assert list(paths.columns) == ["draw", "step", "variable", "value"]
    np.testing.assert_allclose(paths.groupby(["step", "variable"])["value"].mean(), forecast["mean"])
    wide = chain(0).paths(None, 3, draws=2500).pivot(index="draw", columns=["variable", "step"], values="value")
    assert not wide.duplicated().any()
    assert np.polyfit(wide["b", 1], wide["c", 3], 1)[0] == pytest.approx(-1.5, abs=0.15)
    assert set(plant().paths(draws=50).query("variable == 'mode'")["level"]) == set("xyz")


@pytest.mark.parametrize(("mean", "shape", "tolerance"), [(0.1, 1.0, 0), (5, 0.3, 0), (150, 1e4, 0), (5e4, 8.0, 0.02)])
def test_counts_are_drawn_from_the_negative_binomial(mean, shape, tolerance):
    uniform = np.linspace(0.01, 0.99, 50)
    with jax.enable_x64(True):
        drawn = count_quantile(uniform, np.full(50, float(mean)), shape)
    np.testing.assert_allclose(drawn, scipy.stats.nbinom.ppf(uniform, shape, shape / (shape + mean)), rtol=tolerance)


@pytest.mark.study
def test_an_explanation_splits_a_value_as_the_true_model_does():
    errors = []
    for seed in range(N_SEEDS):
        series = chain(seed).series.to_frame()
        parts, time = chain(seed).explain(variable="c"), (series["c"] - series["c"].median())[2:].abs().idxmax()
        pd.testing.assert_frame_equal(parts, chain(seed).explain(series, time, "c"))
        assert parts["contribution"].sum() == pytest.approx(series["c"][time])
        assert parts["cause"].iloc[[0, -2, -1]].tolist() == ["b", "baseline", "surprise"]
        of_b = -1.5 * (series["b"][time - 2] - series["b"].mean())
        errors.append(parts["contribution"].iloc[[0, -2]] - [of_b, series["c"].mean()])
    assert np.abs(errors).mean() < 0.2


def test_explanations_of_every_kind_sum_to_the_value():
    series = plant().series
    for name, value in zip(series.variables, series.values[50], strict=True):
        assert plant().explain(None, 50, name)["contribution"].sum() == pytest.approx(1 if name == "mode" else value)
    spike = plant().explain(variable="load").set_index("cause")
    assert (
        0
        < spike.loc["mode", "lower"]
        < np.exp(2.125) - np.exp(0.125 + np.arange(3)).mean() + 0.5
        < spike.loc["mode", "upper"] + 1
    )


def test_a_row_is_found_by_its_recording_and_local_time():
    times = pd.date_range("2024-01-01", periods=250, freq="h", tz="Asia/Tokyo")
    series = chain(0).series.to_frame().assign(time=times.append(times), recording=np.repeat([7, 8], 250))
    fit = bg.fit_dbn(series, max_lag=2)
    for time in ("2024-01-02 03:00", times[27], times[27].tz_convert("UTC")):
        assert fit.explain(series, (8, time), "c")["contribution"].sum() == pytest.approx(series["c"][277])
    with pytest.raises(bg.InputError, match="matches 2 rows"):
        fit.explain(series, times[27], "c")


@pytest.mark.study
def test_a_backtest_has_the_errors_of_the_true_model():
    tables = [chain(seed).backtest(1, folds=1) for seed in range(6)]
    error, naive, coverage = np.mean([own[["error", "naive_error", "coverage"]] for own in tables], axis=0).T
    np.testing.assert_allclose(error, np.sqrt(2 / np.pi), rtol=0.15)
    assert naive[3] == pytest.approx(np.sqrt(4 / np.pi), rel=0.15)
    assert coverage.mean() == pytest.approx(0.9, abs=0.03)


def test_a_backtest_does_not_see_what_it_forecasts():
    series = noise()
    series.loc[250:, "b"] = 0.1 * series["b"][250:] + series["a"].shift(1)[250:]
    assert bg.fit_dbn(series, max_lag=2).backtest(1, folds=1)["error"][1] > 0.6


def test_a_backtest_scores_short_recordings_of_every_kind():
    series, _ = bg.simulate.random_dbn("games", n_variables=5, max_lag=1, n_rows=1000)
    series.loc[990, "x3"] = "new"
    table = bg.fit_dbn(series, max_lag=1).backtest(3, folds=1)
    assert (table["error"] / table["naive_error"]).mean() < 1
    assert table["coverage"].min() > 0.75


def test_the_check_passes_a_right_model_and_names_a_lacking_lag():
    tables = pd.concat([chain(seed).check(chain(seed + 1).series) for seed in range(N_SEEDS - 1)])
    assert tables["spread"].mean() == pytest.approx(1, abs=0.03)
    assert tables["coverage"].mean() == pytest.approx(0.9, abs=0.015)
    assert np.mean(tables["p_value"] < 0.01) < 0.12
    np.testing.assert_allclose(plant().check()["coverage"], 0.9, atol=0.02)
    restless = noise().assign(a=lambda own: smooth(own.a, 0.6), b=lambda own: own.b * (1 + 9 * (own.index // 50 % 2)))
    table = bg.fit_dbn(
        restless, max_lag=2, baseline="shared", knowledge=[bg.Forbid(cause=x, effect=x) for x in "ab"]
    ).check()
    assert table["autocorrelation"][0] == pytest.approx(0.6, abs=0.1)
    assert table["p_value"][0] < 1e-9
    assert table["spread_autocorrelation"][1] > 0.3


def test_the_published_method_has_intervals_from_its_bootstrap_alone(fit, ensemble):
    assert fit.total_effect("rain", "level", 2)["lower"].isna().all() == (fit.threshold > 0)
    last = ensemble.total_effect("rain", "level", 2).iloc[-1]
    assert -0.5 < last["lower"] < last["mean"] < last["upper"] < -0.2


def test_what_the_times_mean_carries_over_to_new_data():
    hours = pd.date_range("2025-02-01", periods=500, freq="h")
    seconds = noise().assign(time=(hours - pd.Timestamp(0)) // pd.Timedelta("1s"))
    fit = bg.fit_dbn(seconds, max_lag=2, unit="s", timezone="Asia/Tokyo")
    for history in (seconds, noise().assign(time=hours.tz_localize("UTC"))):
        pd.testing.assert_frame_equal(fit.forecast(history), fit.forecast())
    text = noise().assign(time=hours.strftime("%d/%m/%Y %H:%M"))
    assert bg.fit_dbn(text, max_lag=2, dayfirst=True).forecast(text[:5])["time"][0] == hours[5]


def test_how_the_columns_were_read_carries_over_to_new_data(tmp_path):
    long = (
        noise()
        .assign(site="x", line=np.arange(500) // 250, t=np.arange(500))
        .melt(["site", "line", "t"], var_name="tag", value_name="v")
    )
    long.loc[498, "v"] = -9999
    bg.fit_dbn(
        long, max_lag=2, time="t", recording=("site", "line"), long=["tag", "v"], missing=np.array([-9999])
    ).save(tmp_path / "fit.nc")
    fit = bg.load(tmp_path / "fit.nc")
    for history in (long, fit.series):
        pd.testing.assert_frame_equal(fit.forecast(history), fit.forecast())
    timeless = noise().assign(time=0)
    assert len(bg.fit_dbn(timeless, max_lag=2, time=False).predict(timeless)) == 500


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.forecast(do={"valv": 1}), "Did you mean 'valve'"),
        (lambda fit: fit.forecast(do="valve"), "must map"),
        (lambda fit: fit.forecast(steps=3, do={"valve": [1, 2]}), "2 values"),
        (lambda fit: fit.forecast(do={"valve": "open"}), "finite number"),
        (lambda fit: fit.forecast(do={"valve": np.inf}), "finite number"),
        (lambda fit: fit.forecast(do={"mode": "w"}), "one of 'x'"),
        (lambda fit: fit.forecast(do={"alarm": 0.5}), "one of '0', '1'"),
        (lambda fit: fit.forecast(do={"calls": -1}), "at least 0"),
        (lambda fit: fit.paths(draws=10**9), "draws must be"),
        (lambda fit: fit.total_effect("mode", "load"), "no unit"),
        (lambda fit: fit.explain(None, 5), "Name the variable"),
        (lambda fit: fit.explain(None, 5000, "load"), "no row"),
        (lambda fit: fit.explain(None, 0, "load"), "looks 1 step back"),
        (lambda fit: fit.backtest(1500), "fewer steps"),
        (lambda fit: fit.backtest(1, folds=0), "folds must be"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(bg.InputError, match=message):
        call(plant())
