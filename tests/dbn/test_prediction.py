import numpy as np
import pandas as pd
import pytest

import bayesgem as bg
from tests.dbn.examples import catchment, noise, rate, smooth


def test_predictions_are_the_true_means_in_the_users_units(fit):
    new = catchment(seed=1)
    predicted = fit.predict(new[new.columns[::-1]].assign(unused=1.0))
    assert list(predicted.columns) == list(new.columns)
    assert predicted.isna().all(axis=1).tolist() == [True] * 2 + [False] * 498
    river = 2 * np.tanh((new["rain"].shift(2) - 5) / 2)
    assert (predicted["river"] - (100 + 10 * river)).std() < 2
    # The level takes the river's predicted value, not its observed one.
    assert (predicted["level"] - (0.5 * new["level"].shift(1) - 0.7 * river)).std() < 0.3


@pytest.mark.parametrize("several", [False, True])
def test_predictions_use_the_past_alone(several):
    fit = bg.fit_dbn([catchment(250, 2), catchment(250, 3) + 50] if several else catchment(), max_lag=2)
    new = catchment(seed=1).mask(np.random.default_rng(0).random((500, 4)) < 0.1)
    altered = new.copy()
    altered[300:] += 100
    pd.testing.assert_frame_equal(fit.predict(altered)[:301], fit.predict(new)[:301])
    assert fit.predict(new)[2:].notna().all().all()


def test_each_recording_is_predicted_at_its_own_level():
    parts = [catchment(250, 2), catchment(250, 3) + 500]
    fit = bg.fit_dbn(parts, max_lag=2)
    for series in (parts[1], catchment(seed=4) - 900):
        assert (fit.predict(series) - series)["river"][50:].abs().mean() < 5.5
    assert fit.forecast(parts[1][-2:], 1).set_index("variable").loc["rain", "mean"] == pytest.approx(505, abs=0.3)


@pytest.mark.study
def test_forecasts_of_an_autoregression_match_the_closed_form():
    histories = [noise(seed=seed).assign(a=lambda frame: smooth(frame.a, 0.8)) for seed in range(8)]
    forecasts = [
        bg.fit_dbn(own, max_lag=2).forecast(own[-2:].assign(a=[0.0, 3.0]), 6).query("variable == 'a'")
        for own in histories
    ]
    assert list(forecasts[0].columns) == ["step", "variable", "mean", "lower", "upper"]
    mean, lower, upper = np.mean([own[["mean", "lower", "upper"]] for own in forecasts], axis=0).T
    steps = np.arange(1, 7)
    np.testing.assert_allclose(mean, 3 * 0.8**steps, atol=0.2)
    np.testing.assert_allclose(upper - lower, 2 * 1.645 * np.sqrt((1 - 0.64**steps) / 0.36), rtol=0.06)


@pytest.mark.study
def test_a_random_walk_is_forecast_beyond_the_range_it_was_fitted_on():
    walks = [(noise(seed=seed) + 0.5).cumsum() for seed in range(10)]
    errors = [bg.fit_dbn(own, max_lag=2).forecast(own, 20)["mean"].to_numpy()[-4:] - own.iloc[-1] - 10 for own in walks]
    # At the end of its range, a regression's standard error is 2 / sqrt(500) per step.
    assert np.sqrt(np.mean(np.square(errors))) < 1.5 * 20 * 2 / np.sqrt(500)


@pytest.mark.study
def test_every_random_walk_of_a_series_is_forecast_near_its_drift():
    def holds(seed):
        series = (noise(seed=seed) + 0.5).cumsum()
        forecast = bg.fit_dbn(series, max_lag=2).forecast(series, 20).query("step == 20")
        return np.abs(forecast["mean"].to_numpy() - series.iloc[-1] - 10).max() < 4

    assert rate(holds) >= 0.8


@pytest.mark.study
def test_long_forecasts_of_skewed_series_stay_at_their_level():
    def holds(seed):
        shocks = noise(1000, seed)
        level = 0.3 * smooth(shocks["d"], 0.95)
        series = pd.DataFrame(
            {
                "a": np.exp(0.8 * level + 0.1 * shocks.a),
                "b": np.exp(level + 0.2 * shocks.b),
                "c": 3 + level + 0.1 * shocks.c,
            }
        )
        mean = (
            bg.fit_dbn(series, max_lag=3)
            .bootstrap(4)
            .forecast(steps=300)
            .query("variable == 'b' and step > 100")["mean"]
        )
        return mean.between(series["b"].mean() / 1.6, series["b"].mean() * 1.6).all()

    assert rate(holds, 5) >= 0.8


@pytest.mark.study
def test_a_loop_through_a_curved_network_does_not_run_away():
    """The series is pulled back near zero, and would be pushed away beyond the values that it took."""

    def holds(seed):
        series = noise(seed=seed)
        for row in range(1, len(series)):
            last = series.iat[row - 1, 0].clip(-3.5, 3.5)
            series.iat[row, 0] += 1.6 * last - 3 * np.tanh(last / 1.5)
        return bg.fit_dbn(series, max_lag=2).forecast(steps=200).query("variable == 'a'")["mean"].abs().max() < 2

    assert rate(holds, 5) == 1


@pytest.mark.parametrize("offset", [0, 300])
def test_intervals_from_a_short_new_history_allow_for_its_unknown_level(offset):
    fit, new = bg.fit_dbn([catchment(250, 1), catchment(250, 2) + offset], max_lag=2), catchment(600, 3)
    rows = [(fit.forecast(new[at - 3 : at], 1).iloc[1], new["river"][at]) for at in range(3, 600, 6)]
    assert np.mean([row["lower"] <= actual <= row["upper"] for row, actual in rows]) == pytest.approx(0.9, abs=0.08)


def test_one_step_intervals_cover_what_they_say(fit):
    new = catchment(202, seed=5).to_numpy()
    forecasts = [fit.forecast(new[row - 2 : row], 1) for row in range(2, 202)]
    covered = [(f["lower"] <= actual) & (actual <= f["upper"]) for f, actual in zip(forecasts, new[2:], strict=True)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.035)
    np.testing.assert_allclose([f["mean"][1] for f in forecasts], fit.predict(new)["river"][2:], atol=0.5)


def test_a_gap_in_the_history_is_not_closed_up():
    fit = bg.fit_dbn(catchment().assign(t=np.arange(500)), max_lag=2, time="t")
    history = catchment()[:40].assign(t=np.arange(40))
    holed = history.copy()
    holed.iloc[-2, :4] = np.nan
    pd.testing.assert_frame_equal(fit.forecast(history.drop(38), 2), fit.forecast(holed, 2))
    assert fit.forecast(history, 2)["time"].unique().tolist() == [40, 41]


def test_a_history_with_another_step_is_refused():
    series = catchment().assign(time=pd.date_range("2020-01-01", periods=500, freq="h"))
    fit = bg.fit_dbn(series, max_lag=2)
    with pytest.raises(bg.InputError, match="step"):
        fit.forecast(series.assign(time=pd.date_range("2020-01-01", periods=500, freq="15min")), 1)
    # A short history does not show its own step.
    assert fit.forecast(series.iloc[[0, 2]], 1)["time"][0] == series["time"][3]


def test_a_response_shows_sign_and_shape(fit):
    curve = fit.response("rain", "river", 2)
    np.testing.assert_allclose(curve["value"].iloc[[0, -1]], catchment()["rain"].quantile([0.025, 0.975]))
    np.testing.assert_allclose(curve["response"], 100 + 20 * np.tanh((curve["value"] - 5) / 2), atol=3)
    pd.testing.assert_frame_equal(fit.response("rain", "river"), curve)
    slope = np.polyfit(*fit.response("river", "level", 0).to_numpy().T, 1)[0]
    assert fit.edges.query("cause == 'river' and effect == 'level' and lag == 0")["slope"].item() == pytest.approx(
        slope, rel=0.05
    )


@pytest.mark.study
def test_slopes_are_unbiased_by_default_and_shrunk_by_the_published_penalties(mode):
    fits = [bg.fit_dbn(catchment(seed=seed), max_lag=2, **mode) for seed in range(8)]
    slope = np.mean(
        [fit.edges.query("cause == 'river' and effect == 'level' and lag == 0")["slope"].item() for fit in fits]
    )
    assert -0.07 < slope < -0.05 if mode else slope == pytest.approx(-0.07, abs=0.003)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.response("rian", "river", 2), "Did you mean 'rain'"),
        (lambda fit: fit.response("rain", "river", 3), "from 0 to 2"),
        (lambda fit: fit.forecast(catchment()[:1], 1), "looks 2 back"),
        (lambda fit: fit.forecast(catchment(), 0), "steps must be"),
        (lambda fit: fit.forecast(catchment(), 1, level=90), "level=90"),
        (lambda fit: fit.predict(catchment().drop(columns="wind")), "wind"),
    ],
)
def test_bad_requests_are_named(fit, call, message):
    with pytest.raises(bg.InputError, match=message):
        call(fit)
