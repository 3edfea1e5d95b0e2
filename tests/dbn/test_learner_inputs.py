"""Series as people record them, and the graph that each must give."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgem as bg
from bayesgem.dbn.design import build_design
from bayesgem.dbn.encoding import encode
from bayesgem.dbn.search import sample
from tests.dbn.examples import CATCHMENT_EDGES, catchment, cross_pairs, edge_set, noise, rate, smooth


@settings(derandomize=True, max_examples=8, deadline=None)
@given(
    columns=st.permutations(["rain", "river", "wind", "level"]),
    powers=st.lists(st.integers(-150, 150), min_size=4, max_size=4),
    shift=st.floats(-1000, 1000),
)
def test_units_and_the_order_of_columns_and_rows_change_nothing(fit, mode, columns, powers, shift):
    changed = ((catchment() + shift) * 10.0 ** np.array(powers))[columns].assign(time=np.arange(500))
    again = bg.fit_dbn(changed.sample(frac=1, random_state=0), max_lag=2, **mode)
    units = dict(zip(["rain", "river", "wind", "level"], 10.0 ** np.array(powers), strict=True))
    edges = again.edges.assign(slope=lambda e: e.slope * e.cause.map(units) / e.effect.map(units))
    pd.testing.assert_frame_equal(edges, fit.edges, rtol=1e-3)


def test_the_names_of_columns_change_nothing(fit, mode):
    again = bg.fit_dbn(catchment().to_numpy()[:, ::-1], max_lag=2, **mode)
    np.testing.assert_allclose(again.strengths.to_numpy()[:, ::-1, ::-1], fit.strengths, atol=1e-5)


def test_the_callers_data_are_not_changed():
    values = catchment().to_numpy().copy()
    values[5, 1] = np.nan
    original = values.copy()
    bg.fit_dbn(values, max_lag=2).predict(values)
    np.testing.assert_array_equal(values, original)


def test_recordings_are_aligned_by_name_and_offsets_make_no_edges(mode):
    parts = [catchment(125, seed) for seed in range(4)]
    moved = [(part + 1000 * i).iloc[:, :: (-1) ** i] for i, part in enumerate(parts)]
    plain, shifted = (bg.fit_dbn(data, max_lag=2, **mode) for data in (parts, moved))
    assert edge_set(plain) >= CATCHMENT_EDGES
    pd.testing.assert_frame_equal(shifted.edges, plain.edges, rtol=1e-2)


@pytest.mark.study
def test_many_short_recordings_with_offsets_make_no_self_loops(mode):
    def holds(seed):
        rng = np.random.default_rng(seed)
        values = (rng.normal(size=(200, 8, 4)) + 9 * rng.normal(size=(200, 1, 4))).reshape(-1, 4)
        return not edge_set(bg.fit_dbn(pd.DataFrame(values).assign(recording=np.arange(1600) // 8), max_lag=2, **mode))

    assert rate(holds, 5) >= 0.8


def test_no_window_crosses_a_gap_or_a_boundary():
    time = np.r_[0:20, 25:45, 45:65]
    frame = pd.DataFrame({"time": time, "recording": np.repeat(["a", "b"], [40, 20]), "clock": time})
    for part, expected_rows in ((frame[:40], 2 * 17), (frame, 3 * 17)):
        series = bg.read_series(part)
        design = build_design(
            series, encode(series, {"clock": "continuous"}, by_recording=True, find_held=False), 3, seed=0
        )
        np.testing.assert_allclose(np.diff(design.windows, axis=0) * design.encoding.scales, -1)
        assert design.windows.shape[1] == expected_rows


@pytest.mark.parametrize("step", ["MS", "B"])
def test_calendar_steps_are_regular(step):
    series = catchment().set_index(pd.date_range("1980-01-01", periods=501, freq=step, name="time")[:-1])
    fit = bg.fit_dbn(series, max_lag=2)
    assert edge_set(fit) == edge_set(bg.fit_dbn(catchment(), max_lag=2))
    assert fit.rows_used["rows"].tolist() == [498] * 4
    assert fit.forecast(series, 1)["time"][0] == pd.date_range("1980-01-01", periods=501, freq=step)[-1]


def test_missing_values_cost_only_their_own_rows(mode):
    series = catchment().mask(np.random.default_rng(0).random((500, 4)) < 0.05)
    fit = bg.fit_dbn(series, max_lag=2, **mode)
    assert edge_set(fit) >= CATCHMENT_EDGES
    assert fit.rows_used["missing"].tolist() == series.isna().sum().tolist()
    assert fit.rows_used["rows"].tolist() == series[2:].count().tolist()
    assert "Rows used" in fit.summary()


@pytest.mark.study
@pytest.mark.parametrize("walk", [False, True])
def test_imputation_makes_no_edges(walk):
    def holds(seed):
        series = noise(seed=seed).cumsum() if walk else noise(seed=seed)
        return not cross_pairs(
            bg.fit_dbn(series.mask(np.random.default_rng([seed, 1]).random((500, 4)) < 0.2), max_lag=2)
        )

    assert rate(holds) >= 0.8


@pytest.mark.parametrize("value", [0.1, np.nan])
def test_a_constant_or_empty_column_is_an_isolated_node(mode, value):
    with pytest.warns(bg.DataWarning, match="'wind': constant"):
        fit = bg.fit_dbn(catchment().assign(wind=value), max_lag=2, **mode)
    assert edge_set(fit) >= CATCHMENT_EDGES
    assert fit.to_networkx().degree("wind") == 0
    assert (fit.strengths.sel(cause="wind") == 0).all()
    np.testing.assert_allclose(
        fit.forecast().set_index("variable").loc["wind", ["mean", "lower", "upper"]].tolist(), value
    )


def test_columns_that_are_multiples_are_named_and_one_stands_for_both(mode):
    series = catchment().assign(wind=lambda frame: 32 - 1.8 * frame["rain"])
    with pytest.warns(bg.DataWarning, match="'rain' and 'wind' are multiples"):
        fit = bg.fit_dbn(series, max_lag=2, **mode)
    assert edge_set(fit) >= CATCHMENT_EDGES
    assert {own for own in edge_set(fit) if "wind" in own} == {("rain", "wind", 0)}


@pytest.mark.parametrize(
    ("formula", "message", "terms"),
    [
        (lambda s: s.a + s.b, "'d' is an exact function of '[ab]' and '[ab]'\\.", {("a", 0), ("b", 0)}),
        (
            lambda s: s.a.cumsum(),
            "'d' is an exact function of 'a' and 'd' one step back, as a running total",
            {("a", 0), ("d", 1)},
        ),
        (lambda s: s.a * s.b, "'d' is an exact function of '[ab]' and '[ab]'\\.", {("a", 0), ("b", 0)}),
    ],
    ids=["sum", "running total", "product"],
)
def test_an_exact_function_of_other_columns_is_named_and_has_its_formula_for_edges(formula, message, terms):
    with pytest.warns(bg.DataWarning, match=message):
        fit = bg.fit_dbn((noise() + 6).assign(d=formula), max_lag=2)
    assert {(cause, lag) for cause, effect, lag in edge_set(fit) if effect == "d"} == terms
    assert "exact function" in fit.summary()


@pytest.mark.parametrize("gaps", ["held", "empty", "irregular"])
def test_a_sensor_that_is_seldom_read_is_not_driven_by_its_effect(gaps):
    def holds(seed):
        series = noise(1000, seed)[["a", "b"]]
        series["a"] = smooth(series["a"], 0.9)
        series["b"] = smooth(series["b"] + 0.5 * series["a"].shift(1, fill_value=0), 0.9)
        is_read = np.random.default_rng(seed).random(1000) < 0.2 if gaps == "irregular" else series.index % 6 == 0
        series["a"] = series["a"].where(is_read) if gaps == "empty" else series["a"].round(2).where(is_read).ffill()
        fit = bg.fit_dbn(series, max_lag=2)
        return (
            cross_pairs(fit) == {("a", "b")}
            and "'a': held between readings" in fit.summary()
            and fit.rows_used["rows"][0] < 250
        )

    assert rate(holds, 5) >= 0.8


def test_a_rounded_sensor_and_an_amount_that_rests_at_zero_are_not_taken_for_held():
    series = noise().assign(a=lambda s: (smooth(s.a, 0.99) / 2).round(), b=lambda s: np.maximum(smooth(s.b, 0.8), 0))
    assert "held" not in bg.fit_dbn(series, max_lag=2).summary()


def test_a_code_for_missing_is_named():
    series = catchment()
    with pytest.warns(bg.DataWarning, match="'river', in row 101"):
        bg.fit_dbn(series.assign(river=series["river"].mask(series.index == 100, -9999)), max_lag=2, missing=[])


@pytest.mark.parametrize(
    ("source", "max_lag", "message"),
    [
        (noise(12), 3, "Too few rows for max_lag=3: 9 of 12 rows"),
        ([noise(3, seed) for seed in range(50)], 3, "0 of 150 rows"),
        (noise(3), "auto", "Too few rows"),
        (np.random.default_rng(0).normal(size=(400, 100)), 100, "limits are 4,000 inputs"),
    ],
)
def test_too_little_or_too_much_is_refused(source, max_lag, message):
    with pytest.raises(bg.InputError, match=message):
        bg.fit_dbn(source, max_lag=max_lag)


@pytest.mark.study
@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.normal(size=(1000, 10)),
        lambda rng: rng.normal(size=(1000, 10)).cumsum(axis=0),
        lambda rng: (rng.normal(size=(1000, 10)) + 0.2).cumsum(axis=0),
        lambda rng: rng.standard_t(2, size=(1000, 10)),
        lambda rng: 1.0 * (rng.random((1000, 10)) < 0.02),
    ],
    ids=["noise", "walks", "drifting walks", "heavy tails", "rare switches"],
)
def test_independent_variables_get_next_to_no_edges(make):
    assert (
        np.mean([len(cross_pairs(bg.fit_dbn(make(np.random.default_rng(seed)), max_lag=3))) for seed in range(4)])
        <= 0.5
    )


def test_a_long_series_is_weighed_on_a_part_of_its_rows_and_fitted_on_all(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROWS", 500)
    series = noise(12_000).assign(b=lambda s: s.b + s.a.shift(1, fill_value=0))
    fit = bg.fit_dbn(series, max_lag=2)
    assert fit.evidence.sel(cause="a", effect="b", lag=1) == pytest.approx(250 * np.log(2), rel=0.25)
    assert fit.edges["slope"][0] == pytest.approx(np.polyfit(series.a[:-1], series.b[1:], 1)[0], abs=0.01)


def test_another_process_gives_the_same_result(tmp_path):
    series = catchment().mask(np.random.default_rng(0).random((500, 4)) < 0.02)
    np.save(tmp_path / "series.npy", series)
    code = "import sys, numpy, bayesgem; print(bayesgem.fit_dbn(numpy.load(sys.argv[1]), max_lag=2).edges.to_csv())"
    other = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "series.npy"], capture_output=True, text=True, check=True
    )
    assert other.stdout.split() == bg.fit_dbn(series.to_numpy(), max_lag=2).edges.to_csv().split()
