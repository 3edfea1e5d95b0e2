"""Cycles, drifts, offsets and hidden drivers: in the graph, in slopes and in forecasts."""

import numpy as np
import pandas as pd
import pytest

import bayesgem as bg
from bayesgem.spectrum import lines
from tests.dbn.examples import CATCHMENT_EDGES, catchment, cross_pairs, edge, edge_set, noise, rate, smooth

TIME = np.arange(1000)[:, None]
SHARED = {
    "trend": (TIME * [0.01, 0.02, -0.01, 0.005], "drift_sd"),
    "cycle": (3 * np.sin(2 * np.pi * TIME / 31.3 + np.arange(4)), "period_sd"),
    "office hours": (5.0 * ((TIME % 24 >= 9) & (TIME % 24 < 17) & (TIME // 24 % 7 < 5)), "period_sd"),
    "steps": (5.0 * (TIME > 300) - 4 * (TIME > 720), "drift_sd"),
}


def hourly(frame):
    return frame.set_axis(pd.date_range("2025-03-03", periods=len(frame), freq="h", name="time"))


@pytest.mark.study
@pytest.mark.parametrize("name", SHARED)
def test_a_shared_baseline_makes_no_edge_and_hides_none(name):
    def holds(seed):
        series = noise(1000, seed)
        series["b"] += 0.4 * series["a"].shift(2, fill_value=0)
        fit = bg.fit_dbn(hourly(series.apply(smooth, memory=0.5) + SHARED[name][0]), max_lag=2)
        return cross_pairs(fit) == {("a", "b")} and (fit.baselines.idxmax(axis=1) == SHARED[name][1]).all()

    assert rate(holds) >= 0.8


@pytest.mark.study
def test_plain_series_get_no_baseline():
    fits = [bg.fit_dbn(hourly(noise(1000, seed).apply(smooth, memory=0.5)), max_lag=2) for seed in range(10)]
    assert np.mean([fit.facts["baseline"] == "shared (auto)" and not fit.baselines.any().any() for fit in fits]) >= 0.9


def under_a_cycle(seed, n_rows=1000):
    angle, shocks = 2 * np.pi * np.arange(n_rows) / 24, noise(n_rows, seed)
    cause = smooth(shocks["a"] + 2 * np.cos(angle), 0.5)
    return hourly(
        pd.DataFrame({"a": cause, "b": smooth(shocks["b"] + 0.5 * np.roll(cause, 1) - 4 * np.cos(angle - 0.5), 0.5)})
    )


@pytest.mark.study
@pytest.mark.parametrize("baseline", ["auto", "1D", 24, [pd.Timedelta("1D"), "drift"]], ids=str)
def test_a_slope_under_a_daily_cycle_is_right(baseline):
    fits = [bg.fit_dbn(under_a_cycle(seed), max_lag=2, baseline=baseline) for seed in range(5)]
    assert np.mean([edge(fit, "a", "b", 1)["slope"] for fit in fits]) == pytest.approx(0.5, abs=0.04)
    assert np.mean([np.polyfit(*fit.response("a", "b", 1).to_numpy().T, 1)[0] for fit in fits]) == pytest.approx(
        0.5, abs=0.04
    )
    assert "a period of 1d" in fits[0].summary()


@pytest.mark.parametrize(("freq", "period"), [("MS", 12), ("B", 5), ("QE", 4)])
def test_a_period_in_uneven_steps_keeps_its_phase(freq, period):
    pattern = np.resize(4 * np.random.default_rng(0).permutation(period) / period, 512)
    series = (0.3 * noise() + pattern[:500, None]).set_axis(pd.date_range("1900-01-01", periods=500, freq=freq))
    fit = bg.fit_dbn(series, max_lag=1, baseline=period)
    np.testing.assert_allclose(fit.forecast(steps=12).query("variable == 'a'")["mean"], pattern[500:], atol=0.3)


def test_every_given_period_is_used():
    fit = bg.fit_dbn(under_a_cycle(0), max_lag=1, baseline=["1D", "7D"])
    assert fit.facts["baseline"] == "a period of 1d, a period of 7d"


def test_without_a_baseline_that_slope_is_wrong():
    fit = bg.fit_dbn(under_a_cycle(0), max_lag=1, baseline="shared")
    assert not fit.baselines.any().any()
    assert np.polyfit(*fit.response("a", "b", 1).to_numpy().T, 1)[0] < 0.3


@pytest.mark.parametrize("times", ["kept", "dropped", "other zone"])
def test_predictions_and_forecasts_keep_the_phase(times):
    series = under_a_cycle(0, 1100).tz_localize("Asia/Tokyo")
    series = series.reset_index(drop=True) if times == "dropped" else series
    fit, later = bg.fit_dbn(series[:1000], max_lag=2), series.tz_convert("UTC") if times == "other zone" else series
    for start in (990, 1000):
        assert np.nanstd(fit.predict(later[start:]).to_numpy() - later[start:].to_numpy()) < 1.25
    forecast = fit.forecast(later[995:1007], 72).query("variable == 'a'")["mean"]
    cycle = smooth(2 * np.cos(2 * np.pi * np.arange(1079) / 24), 0.5)[1007:]
    assert np.abs(forecast - cycle)[10:].max() < 0.5


def test_a_forecast_starts_from_the_latest_level_and_follows_a_trend():
    series = noise(1000).apply(smooth, memory=0.5) + np.hstack([6.0 * (TIME > 700), 0.02 * TIME, 0 * TIME, 0 * TIME])
    forecast = bg.fit_dbn(series, max_lag=2).forecast(steps=100).query("step == 100")["mean"]
    np.testing.assert_allclose(forecast, [6, 22, 0, 0], atol=0.6)


@pytest.mark.study
@pytest.mark.parametrize("clock", [np.sin(TIME / 4), 1.0 * (TIME > 600)], ids=["wave", "switch"])
def test_a_recorded_clock_can_be_a_cause(clock):
    def holds(seed):
        series = noise(1000, seed).assign(a=clock)
        series["b"] += 2 * series["a"].shift(1, fill_value=0)
        return ("a", "b") in cross_pairs(bg.fit_dbn(series, max_lag=2))

    assert rate(holds, 5) >= 0.8


def panel(seed, n_subjects=125, spread=1.0):
    rng = np.random.default_rng(seed)
    shocks = rng.normal(size=(n_subjects, 30, 3))
    shocks[:, 1:, 1] += 0.4 * smooth(shocks[..., 0], 0.5, axis=1)[:, :-1]
    values = smooth(shocks, 0.5, axis=1)[:, -8:] + spread * rng.normal(size=(n_subjects, 1, 3))
    return pd.DataFrame(values.reshape(-1, 3), columns=list("abc")).assign(recording=np.arange(8 * n_subjects) // 8)


@pytest.mark.study
@pytest.mark.parametrize("spread", [1, 10])
def test_slopes_in_a_short_panel_are_not_shrunk(spread):
    fits, truth = (
        [bg.fit_dbn(panel(seed, spread=spread)) for seed in range(10)],
        [("a", "a", 1), ("b", "b", 1), ("c", "c", 1), ("a", "b", 1)],
    )
    right = [fit for fit in fits if edge_set(fit) == set(truth)]
    assert len(right) >= 8
    np.testing.assert_allclose(
        np.mean([[edge(fit, *own)["slope"] for own in truth] for fit in right], axis=0), [0.5, 0.5, 0.5, 0.4], atol=0.06
    )


def test_a_new_subject_is_predicted_and_forecast_at_its_own_level():
    fit, new = bg.fit_dbn(panel(0, spread=10), max_lag=1), panel(1, spread=10)
    errors = (fit.predict(new) - bg.read_series(new).to_frame()).to_numpy()
    assert errors[np.arange(1000) % 8 >= 4].std() < 1.3
    for subject in (new[:8], panel(0, spread=10)[:8]):
        np.testing.assert_allclose(fit.forecast(subject, 20)["mean"][-3:], subject[list("abc")].mean(), atol=2.5)


@pytest.mark.study
def test_many_short_recordings_without_offsets_give_the_true_graph():
    assert (
        rate(
            lambda seed: (
                edge_set(bg.fit_dbn(catchment(1000, seed).assign(recording=TIME // 8), max_lag=2)) == CATCHMENT_EDGES
            )
        )
        >= 0.8
    )


def driven(seed, memory=0.0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(1000, 8)) + smooth(rng.normal(size=(1000, 1)), memory) * rng.uniform(1, 2, 8)
    values[1:, 1] += 0.5 * values[:-1, 0]
    return values


@pytest.mark.study
@pytest.mark.parametrize("memory", [0, 0.7])
def test_a_hidden_driver_makes_no_edges(memory):
    fits = [bg.fit_dbn(driven(seed, memory), max_lag=2) for seed in range(10)]
    assert np.mean([cross_pairs(fit) == {("x0", "x1")} and "1 hidden driver" in fit.summary() for fit in fits]) >= 0.8


@pytest.mark.study
def test_a_recorded_driver_is_not_taken_for_a_hidden_one():
    def holds(seed):
        values = np.random.default_rng(seed).normal(size=(1000, 8))
        values[:, 1:] += 1.5 * values[:, :1]
        fit = bg.fit_dbn(values, max_lag=2)
        return "hidden" not in fit.summary() and set(map(frozenset, cross_pairs(fit))) == {
            frozenset({"x0", f"x{i}"}) for i in range(1, 8)
        }

    assert rate(holds, 5) >= 0.8


@pytest.mark.study
def test_a_true_statement_does_not_turn_a_total_into_a_hidden_driver():
    def holds(seed):
        rng = np.random.default_rng(seed)
        values = rng.normal(size=(200, 6))
        values[:, 1] = 3 * values[:, 1] + 1.5 * values[:, 0]
        values[:, 2] = values[:, 0] + 0.4 * values[:, 1] + 0.4 * values[:, 2]
        values[:, 3:] += 0.5 * values[:, 2:3]
        known = [bg.Forbid(cause="x2", effect=part, lag=0) for part in ("x0", "x1")]
        fit = bg.fit_dbn(values, max_lag=2, knowledge=known)
        return "hidden" not in fit.summary() and {("x0", "x2"), ("x1", "x2")} <= cross_pairs(fit)

    assert rate(holds) >= 0.9


@pytest.mark.study
def test_a_hidden_driver_is_found_although_statements_rule_out_the_edges_that_it_would_make():
    known = bg.Forbid(cause="*", effect="*", lag=0)
    fits = [bg.fit_dbn(driven(seed, 0.7), max_lag=2, knowledge=known) for seed in range(5)]
    assert np.mean([cross_pairs(fit) == {("x0", "x1")} and "1 hidden driver" in fit.summary() for fit in fits]) >= 0.8


def test_intervals_include_the_hidden_driver():
    values = driven(0)
    forecast = bg.fit_dbn(values, max_lag=2, baseline="hidden").forecast(steps=3).query("step == 3")
    np.testing.assert_allclose(forecast["upper"] - forecast["lower"], 2 * 1.645 * values.std(axis=0), rtol=0.12)


@pytest.mark.parametrize("memory", [0, 0.9, 1])
def test_spectral_lines_are_found_precisely_and_not_in_noise(memory):
    signals = smooth(np.random.default_rng(0).normal(size=(40, 1000)), memory, axis=1)
    assert np.mean([len(lines(signal)) == 0 for signal in signals]) >= 0.95
    found = [lines(signal + 4 * np.sin(2 * np.pi * TIME[:, 0] / 17.3)) for signal in signals]
    assert np.mean([len(own) == 1 and abs(own[0] - 1 / 17.3) < 2e-4 for own in found]) >= 0.9
    assert len(lines(np.ones(200))) == len(lines(np.arange(5))) == 0
