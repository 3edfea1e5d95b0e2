"""Trends, cycles, levels and uneven noise, in the graph and in forecasts."""

import numpy as np
import pytest

import bayesgem as bg
from tests.dbn.examples import CATCHMENT_EDGES, catchment, cross_pairs, edge_set, noise

STEPS = np.arange(500)[:, None]
DRIFTS = {"trend": STEPS * [0.01, 0.02, -0.01, 0.005], "cycle": 2 * np.sin(2 * np.pi * STEPS / 24.3 + np.arange(4))}


@pytest.mark.parametrize("drift", DRIFTS)
def test_a_shared_drift_makes_no_edge_and_hides_none(drift):
    series = noise(seed=1)
    assert cross_pairs(bg.fit_dbn(series + DRIFTS[drift], max_lag=2)) == set()
    series["b"] += 0.6 * series["a"].shift(2, fill_value=0)
    assert cross_pairs(bg.fit_dbn(series + DRIFTS[drift], max_lag=2)) == {("a", "b")}


def test_a_measured_cycle_can_be_a_cause():
    series = noise().assign(a=np.sin(STEPS / 4))
    series["b"] += series["a"].shift(1, fill_value=0)
    assert cross_pairs(bg.fit_dbn(series, max_lag=2)) == {("a", "b")}


def test_many_short_recordings_without_offsets_give_the_true_graph():
    series = catchment(1200).assign(recording=np.arange(1200) // 8)
    assert edge_set(bg.fit_dbn(series, max_lag=2)) == CATCHMENT_EDGES


def test_a_slower_sensor_and_a_code_for_missing_are_named():
    series = catchment()
    with pytest.warns(bg.DataWarning, match="'wind' is never observed in two rows in a row"):
        fit = bg.fit_dbn(series.assign(wind=series["wind"].where(series.index % 2 == 0)), max_lag=2)
    assert edge_set(fit, above=0.4) == CATCHMENT_EDGES
    with pytest.warns(bg.DataWarning, match="'river', in row 101"):
        bg.fit_dbn(series.assign(river=series["river"].mask(series.index == 100, -9999)), max_lag=2, missing=[])


@pytest.mark.parametrize("offset", [0, 300])
def test_intervals_from_a_short_new_history_allow_for_its_unknown_level(offset):
    fit, new = bg.fit_dbn([catchment(250, 1), catchment(250, 2) + offset], max_lag=2), catchment(600, 3)
    rows = [(fit.forecast(new[at - 3 : at], 1).iloc[1], new["river"][at]) for at in range(3, 600, 6)]
    assert np.mean([row["lower"] <= actual <= row["upper"] for row, actual in rows]) == pytest.approx(0.9, abs=0.08)


def test_intervals_of_a_count_follow_its_level_and_stay_above_zero():
    series = noise(1000)
    series["b"] = np.random.default_rng(0).poisson(np.where(series["a"].shift(1) > 0, 20, 0.5))
    fit = bg.fit_dbn(series, max_lag=1)
    low, high = (fit.forecast(series[-1:].assign(a=value), 1).iloc[1] for value in (-1.0, 1.0))
    assert 0 <= low["lower"] <= low["upper"] < 3.5
    assert high["upper"] - high["lower"] == pytest.approx(2 * 1.645 * np.sqrt(20), rel=0.3)
