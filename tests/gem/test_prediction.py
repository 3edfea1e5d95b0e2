from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesgem as bg
from bayesgem.gem.model.structure import Structure
from bayesgem.simulate import EventModel, events

TRIGGER = EventModel(parents={"B": {"A": 2}}, rates={"A": 0.2, "B": {(): 0.1, ("A",): 1.0}})
POISSON = EventModel(rates={"A": 0.5})


def given_graph(model, log, baseline="shared", **options):
    return bg.fit_gem(log, parents=model.parents, baseline=baseline, summary=model.summary, **options)


def log_of(rows, **options):
    return bg.read_events(pd.DataFrame(rows, columns=["stream", "time", "label"]), **options)


def with_dates(log, hours_per_unit=1, time_unit="1D"):
    def dated(times):
        return np.datetime64("2024-03-04", "us") + np.rint(times * hours_per_unit * 3.6e9).astype("m8[us]")

    times = {name: dated(getattr(log, name)) for name in ("times", "span_start", "span_end")}
    return replace(log, time_unit=pd.Timedelta(time_unit), **times)


@pytest.fixture(scope="module")
def fit():
    return given_graph(TRIGGER, events(TRIGGER, n_streams=4, duration=500))


@pytest.fixture(scope="module")
def uneven_fit():
    activity = np.random.default_rng(0).gamma(2, 1 / 2, 300)
    return given_graph(POISSON, events(POISSON, n_streams=300, duration=20, activity=activity), "stream")


@pytest.fixture(scope="module")
def daily_fit():
    log = events(TRIGGER, n_streams=3, duration=24 * 60, rhythm=[0.1, 1.9], period=24)
    return bg.fit_gem(with_dates(log), parents={"B": {"A": "2h"}}, baseline="1D")


def test_log_likelihood_by_hand(fit):
    a, quiet, active = fit.rates["mean"]
    other = log_of([("x", 1.0, "A"), ("x", 1.0, "B"), ("x", 2.5, "B"), ("x", 7.5, "B")], start=0, end=10)
    assert fit.log_likelihood(other) == pytest.approx(np.log(a * quiet**2 * active) - 10 * a - 8 * quiet - 2 * active)
    assert fit.log_likelihood(other, start=2) == pytest.approx(np.log(quiet * active) - 8 * a - 7 * quiet - active)
    only_b = log_of([("x", 2.5, "B")], start=0, end=10)
    assert fit.log_likelihood(only_b) == pytest.approx(np.log(quiet) - 10 * (a + quiet))


def test_a_new_streams_multiplier_is_integrated_out_given_its_past(uneven_fit):
    rate, a = uneven_fit.rates["mean"][0], uneven_fit.baselines["stream_sd"]["A"] ** -2

    def marginal(count, length):
        prior = stats.gamma(a, scale=1 / a)
        return np.log(prior.expect(lambda m: (m * rate) ** count * np.exp(-m * rate * length), ub=60))

    other = log_of([("new", time, "A") for time in (0.37, 1.1, 1.93, 5.21)], start=0, end=6)
    assert uneven_fit.log_likelihood(other) == pytest.approx(marginal(4, 6))
    assert uneven_fit.log_likelihood(other, start=3) == pytest.approx(marginal(4, 6) - marginal(3, 3))


def test_a_fitted_stream_keeps_its_multiplier(uneven_fit):
    rate, a = uneven_fit.rates["mean"][0], uneven_fit.baselines["stream_sd"]["A"] ** -2
    own = rate * (a + uneven_fit.log.select("s007").n_events) / (a + 20 * rate)
    later = log_of([("s007", 21.3, "A")], start=20, end=25)
    assert uneven_fit.log_likelihood(later) == pytest.approx(np.log(own) - 5 * own)
    assert uneven_fit.intensity("A", "s007")["rate"].tolist() == pytest.approx([own])


def test_a_state_that_the_fit_never_saw_is_scored_and_simulated_from_its_prior():
    prior = bg.GammaPrior(count=2, duration=8)
    log = log_of([("x", 1.37, "A"), ("x", 5.11, "B"), ("x", 7.93, "B")], start=0, end=10)
    counting = bg.fit_gem(log, parents={"B": {"A": 2}}, summary=len, prior=prior, baseline="shared")
    a, none, one = counting.rates["mean"]
    other = log_of([("x", 1.0, "A"), ("x", 2.0, "A"), ("x", 2.5, "B")], start=0, end=5)
    assert counting.log_likelihood(other) == pytest.approx(np.log(a**2 / 4) - 5 * a - 2 * none - 2 * one - 1 / 4)
    ahead = counting.forecast(other.between(end=2.1), 0.5, draws=20_000)
    assert ahead["mean"][1] == pytest.approx(0.5 / 4, rel=0.08)


def test_another_logs_time_unit_changes_nothing(daily_fit):
    in_hours = replace(daily_fit.log, time_unit=pd.Timedelta("1h"))
    assert daily_fit.log_likelihood(in_hours) == pytest.approx(daily_fit.log_likelihood(daily_fit.log))


def test_the_intensity_steps_give_the_log_likelihood(daily_fit):
    log, total = daily_fit.log.select("s1"), 0.0
    for label, own in log.to_frame().groupby("label"):
        steps = daily_fit.intensity(label, "s1")
        assert (steps["start"][1:].to_numpy() == steps["end"][:-1].to_numpy()).all()
        at_events = steps["rate"].to_numpy()[np.searchsorted(steps["end"], own["time"] - pd.Timedelta("1ms"))]
        total += np.log(at_events).sum() - steps["rate"] @ ((steps["end"] - steps["start"]) / pd.Timedelta("1D"))
    assert daily_fit.log_likelihood(log) == pytest.approx(total)


def test_bad_requests_are_named(fit, daily_fit):
    with pytest.raises(bg.InputError, match=r"label 'b'.*Did you mean 'B'"):
        fit.log_likelihood(log_of([("x", 1, "A"), ("x", 2, "b"), ("x", 4, "A")]))
    with pytest.raises(bg.InputError, match="fitted on numbers"):
        fit.forecast(daily_fit.log, 1)
    with pytest.raises(bg.InputError, match="no stream 's9'"):
        fit.intensity("B", "s9")
    with pytest.raises(bg.InputError, match="less time"):
        fit.forecast(fit.log, 1e12)
    with pytest.raises(bg.InputError, match="the limit is"):
        fit.simulate(duration=1e12)


def test_a_poisson_forecast_is_negative_binomial():
    small = given_graph(POISSON, events(POISSON, duration=20), prior=bg.GammaPrior(count=1, duration=2))
    wanted = stats.nbinom(small.log.n_events + 1, 22 / (22 + 60))
    row = small.forecast(small.log, 60, draws=20_000).iloc[0]
    assert row["mean"] == pytest.approx(wanted.mean(), rel=0.01)
    assert [row["lower"], row["upper"]] == pytest.approx(wanted.interval(0.9), abs=1)


def test_a_forecast_continues_each_streams_history(fit):
    a, quiet, active = fit.rates["mean"]
    history = log_of([("fresh", 9.5, "A"), ("stale", 3.0, "A")], start=0, end=10)
    mean = fit.forecast(history, 3, draws=20_000).set_index(["stream", "label"])["mean"]

    def wanted(open_for):
        def rate(time):
            return active if time < open_for else active - (active - quiet) * np.exp(-a * min(time, 2))

        return integrate.quad(rate, 0, 3, points=[1.5, 2])[0]

    assert [mean["fresh", "B"], mean["stale", "B"]] == pytest.approx([wanted(1.5), wanted(0)], rel=0.03)


def test_a_forecast_in_rounded_times_starts_at_the_next_step():
    rounded = given_graph(TRIGGER, events(TRIGGER, duration=3000, resolution=1))
    _, quiet, active = rounded.rates["mean"]
    history = log_of([("a", 10, "A"), ("b", 9, "A"), ("c", 8, "A")], start=0, end=10.5)
    ahead = rounded.forecast(history, 1, draws=20_000)
    assert ahead["mean"][1::2].tolist() == pytest.approx([active, active, quiet], rel=0.08)
    with pytest.raises(bg.InputError, match="shorter than"):
        rounded.forecast(history, 0.5)


def test_a_forecast_follows_the_time_of_day(daily_fit):
    night, day = (daily_fit.forecast(daily_fit.log.between(end=f"2024-04-01 {at}"), "11h") for at in ("00:30", "12:30"))
    assert [night["mean"][0], day["mean"][0]] == pytest.approx([0.22, 4.18], rel=0.3)


def test_forecast_intervals_cover_the_future_of_new_uneven_streams(uneven_fit):
    variance = uneven_fit.baselines["stream_sd"]["A"] ** 2
    activity = np.random.default_rng(1).gamma(1 / variance, variance, 1000)
    log = events(POISSON, n_streams=1000, duration=60, activity=activity, seed=1)
    ahead = uneven_fit.forecast(log.between(end=10), 50, draws=200)
    future = np.bincount(log.stream_index[log.times > 10], minlength=1000)
    assert 0.87 < np.mean((ahead["lower"] <= future) & (future <= ahead["upper"])) < 0.94
    assert np.corrcoef(ahead["mean"], future)[0, 1] > 0.65


def test_a_forecast_averages_over_graphs(fit):
    history = log_of([("x", 9.9, "A")], start=0, end=10)
    mixed = replace(fit, _average=replace(fit._average, alternatives={"A": [], "B": [(0.25, Structure("B"))]}))
    wanted = 0.75 * fit.rates["mean"][2] + 0.25 * fit.rates["count"][1:].sum() / 2000
    assert mixed.forecast(history, 1, draws=20_000)["mean"][1] == pytest.approx(wanted, rel=0.03)


def test_a_simulated_log_has_the_asked_size_and_the_rhythm(daily_fit):
    log = daily_fit.simulate(n_streams=20, duration="30D", seed=1)
    assert log.n_streams == 20
    assert set(log.spans["end"] - log.spans["start"]) == {pd.Timedelta("30D")}
    assert (log.to_frame()["time"].dt.hour >= 12).mean() > 0.93


def test_simulated_logs_vary_as_the_posterior_does(fit):
    logs = (fit.simulate(n_streams=1, duration=40_000, seed=seed) for seed in range(30))
    rates = np.array([given_graph(TRIGGER, log).rates["mean"] for log in logs])
    sd = (fit.rates["upper"] - fit.rates["lower"]) / 3.29
    assert np.all(np.abs(rates.mean(axis=0) - fit.rates["mean"]) < 0.6 * sd)
    np.testing.assert_allclose(rates.std(axis=0), sd, rtol=0.4)


def test_a_replica_keeps_spans_opening_events_and_the_lattice_of_dates():
    frame = with_dates(events(TRIGGER, n_streams=30, duration=60, resolution=1), 24).to_frame()
    dated = bg.fit_gem(frame, parents={"B": {"A": "2D"}}, baseline="shared")
    replica = dated.simulate()
    assert replica.spans.equals(dated.log.spans)
    drawn = replica.to_frame()
    assert (drawn["time"] == drawn["time"].dt.normalize()).all()
    first, real = (own[own["time"] == own.groupby("stream")["time"].transform("min")] for own in (drawn, frame))
    assert first.to_numpy().tolist() == real.to_numpy().tolist()
    assert not drawn.equals(frame)


def test_a_replica_has_no_events_between_its_spans(fit):
    spans = pd.DataFrame([(s, *own) for s in fit.log.streams for own in ((0, 200), (300, 500))])
    spans.columns = ["stream", "start", "end"]
    log = bg.read_events(fit.log.to_frame().query("time <= 200 or time >= 300"), spans=spans)
    times = given_graph(TRIGGER, log).simulate().times
    assert not np.any((times > 200) & (times < 300))
    assert np.mean(times >= 300) == pytest.approx(0.5, abs=0.1)


def test_a_stream_that_reaches_the_cap_ends_there(fit):
    with pytest.warns(bg.DataWarning, match="cap of 10 events"):
        log = fit.simulate(max_events=10)
    assert log.n_events == 40
    assert log.spans["end"].tolist() == log.to_frame().groupby("stream")["time"].max().tolist()


def test_residuals_are_the_integral_of_the_intensity_between_events():
    log = log_of([("x", 1.1, "A"), ("x", 2.3, "B"), ("x", 6.71, "B"), ("y", 3.57, "B")], start=0, end=10)
    small = given_graph(TRIGGER, log)
    a, quiet, active = small.rates["mean"]
    wanted = [1.1 * a, 1.1 * quiet + 1.2 * active, 0.8 * active + 3.61 * quiet, (3.29 + 3.57) * quiet]
    assert small.check().residuals["residual"].tolist() == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("design", "baseline"),
    [
        ({"duration": 8000, "resolution": 1}, "shared"),
        ({"n_streams": 4000, "duration": 2}, "shared"),
        ({"n_streams": 1000, "duration": 8, "activity": np.random.default_rng(0).gamma(2, 0.5, (1000, 2))}, "stream"),
        ({"duration": 8000, "rhythm": [0.2, 1.8], "period": 24, "resolution": 1}, 24),
    ],
    ids=["rounded", "short streams", "short uneven streams", "rhythm"],
)
def test_the_right_model_passes_its_check(design, baseline):
    result = given_graph(TRIGGER, events(TRIGGER, seed=2, **design), baseline).check(draws=100)
    assert result.table["p_value"].min() > 0.01
    assert result.table["count_inside"].all()
    assert result.table["streams_inside"].min() > 0.88


def test_a_missing_edge_and_uneven_streams_fail_the_check(fit, uneven_fit):
    result = bg.fit_gem(fit.log, parents={}, baseline="shared").check()
    assert (result.table["p_value"] < 1e-6).tolist() == [False, True]
    assert "timing of 'B'" in repr(result)
    assert given_graph(POISSON, uneven_fit.log).check().table["streams_inside"][0] < 0.7
