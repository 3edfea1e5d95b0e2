"""The life of a case: its age, its covariates, its end, and how it was recorded."""

import numpy as np
import pandas as pd
import pytest

import bayesgem as bg
from tests.gem.brute_force import frame
from tests.gem.cascades import edges_of, poisson_rows

SEEDS = range(10)


def test_labels_that_are_all_busy_early_make_no_edges_and_are_forecast_to_calm_down():
    right = 0
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        rows = [(s, t, name) for s in range(300) for name in "XYZ" for t in rng.gamma(1, 3, rng.poisson(3)) if t < 20]
        fit = bg.fit_gem(frame(rows), start=0, end=20)
        ahead = fit.forecast(bg.read_events(frame([("new", 1.0, "X")]), start=0, end=3), 10)["mean"]
        right += fit.edges.empty and np.allclose(ahead, 3 * (np.exp(-1) - np.exp(-13 / 3)), rtol=0.2)
    assert right >= 9
    assert (fit.baselines["age_sd"] > 0.3).all()


def test_a_forecast_starts_from_where_a_trend_has_arrived():
    means = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        rows = [(s, 100 * np.sqrt(u), "X") for s in range(20) for u in rng.random(rng.poisson(100))]
        fit = bg.fit_gem(frame(rows), start=0, end=100)
        means.append(fit.forecast(fit.log, 5)["mean"].mean())
    assert np.isclose(means, (105**2 - 100**2) / 100, rtol=0.15).sum() >= 9


def with_covariates(seed):
    rng, rows = np.random.default_rng(seed), []
    cases = pd.DataFrame({"smoker": rng.integers(2, size=200), "ward": rng.choice(["east", "north", "west"], 200)})
    for case, smoker in enumerate(cases["smoker"]):
        rows += [own for name in "XY" for own in poisson_rows(rng, case, name, 0.1 * 3**smoker, 0, 30)]
    return bg.read_events(frame(rows).join(cases, on="stream"), start=0, end=30, covariates=["smoker", "ward"])


def test_a_covariate_gets_its_ratio_makes_no_edges_and_enters_forecasts(tmp_path):
    fits = [bg.fit_gem(with_covariates(seed)) for seed in SEEDS]
    table = pd.concat(fit.covariates for fit in fits)
    smoker = table.query("covariate == 'smoker'")
    assert len(smoker) == 2 * len(fits)
    assert (smoker["probability"] > 0.99).all()
    assert ((smoker["lower"] < 3) & (smoker["upper"] > 3)).mean() >= 0.75
    assert (table.query("covariate == 'ward'")["probability"] < 0.5).mean() >= 0.9
    assert sum(fit.edges.empty for fit in fits) >= 9
    new = pd.DataFrame({"stream": ["no", "yes"], "time": 0.0, "label": "X", "smoker": [0, 1]})
    new.to_csv(tmp_path / "new.csv", index=False)
    for history in (new, tmp_path / "new.csv", bg.read_events(new, covariates=["smoker"])):
        np.testing.assert_allclose(fits[0].forecast(history, 10)["mean"], [1, 1, 3, 3], rtol=0.2)


def tickets(seed, n_cases=400):
    rng, rows = np.random.default_rng(seed), []
    for case, length in enumerate(rng.exponential(5, n_cases)):
        rows += [(case, 0, "filed"), (case, length, "solved"), *poisson_rows(rng, case, "note", 0.8, 0, length)]
    return frame(rows)


@pytest.mark.study
@pytest.mark.parametrize("closing", [None, ["solved"]])
def test_a_case_closes_once_and_nothing_follows(closing):
    history = frame([("open", 0, "filed"), ("open", 2, "note"), ("over", 0, "filed"), ("over", 2, "solved")])
    right = 0
    for seed in SEEDS:
        ahead = bg.fit_gem(tickets(seed), closing=closing).forecast(history, 5).set_index(["stream", "label"])["mean"]
        assert ahead["over"].sum() == 0
        assert ahead["open", "filed"] < 0.02
        right += np.allclose(ahead["open"][["solved", "note"]], (1 - np.exp(-1)) * np.array([1, 4]), rtol=0.12)
    assert right >= 9


def test_a_label_that_occurs_once_per_case_is_not_forecast_again():
    rng, rows = np.random.default_rng(0), []
    for case, time in enumerate(rng.exponential(10, 300)):
        rows += [*poisson_rows(rng, case, "visit", 0.3, 0, 30), *[(case, time, "consent")] * bool(time < 30)]
    fit = bg.fit_gem(frame(rows), start=0, end=30)
    history = bg.read_events(frame([("given", 1, "consent"), ("not yet", 1, "visit")]), start=0, end=2)
    ahead = fit.forecast(history, 20).query("label == 'consent'")["mean"]
    assert ahead.tolist() == pytest.approx([0, 1 - np.exp(-2)], abs=0.06)


def test_an_effect_that_is_logged_by_date_does_not_become_the_cause():
    right, start = 0, pd.Timestamp("2025-05-01")
    for seed in SEEDS:
        rng, rows = np.random.default_rng(seed), []
        for stream in range(40):
            falls = poisson_rows(rng, stream, "fall", 0.12, 0, 150)
            rows += falls + [
                (stream, (t + rng.uniform(0, 0.3)) // 1, "scan") for _, t, _ in falls if rng.random() < 0.6
            ]
        events = frame(rows).assign(time=lambda own: (start + pd.to_timedelta(own["time"], unit="D")).dt.floor("s"))
        found = edges_of(bg.fit_gem(events))
        right += ("fall", "scan") in found and ("scan", "fall") not in found
    assert right >= 9


def test_a_fitted_stream_is_known_from_its_latest_events_alone():
    rng = np.random.default_rng(0)
    rows = [own for s, rate in enumerate([6, *rng.gamma(2, 0.4, 30)]) for own in poisson_rows(rng, s, "X", rate, 0, 80)]
    fit = bg.fit_gem(frame(rows), start=0, end=80)
    assert fit.forecast(fit.log.select("0").between(start=79), 10)["mean"][0] == pytest.approx(60, rel=0.15)


def test_the_start_and_completion_of_a_task_make_no_exciting_self_loop():
    rng, rows = np.random.default_rng(0), []
    for _, time, _ in poisson_rows(rng, 0, "wash", 0.1, 0, 6000):
        rows += [(time, "wash", "start"), (time + rng.uniform(0.1, 0.3), "wash", "complete")]
    ranking = bg.fit_gem(pd.DataFrame(rows, columns=["time", "label", "lifecycle:transition"])).ranking
    assert ranking["size"][0] == pytest.approx(1, abs=0.1)
    assert ranking["cause"][0] != ranking["effect"][0]
    assert (ranking.query("cause == effect")["size"] < 0.02).all()


def test_a_daily_rhythm_follows_the_local_clock_when_it_changes():
    rng = np.random.default_rng(0)
    days = pd.date_range("2025-01-01", "2025-06-30").repeat(6)
    times = (days + pd.to_timedelta(rng.uniform(8, 10, len(days)), unit="h")).floor("s").tz_localize("Europe/Paris")
    fit = bg.fit_gem(pd.DataFrame({"time": times, "label": "call"}), baseline="1D")
    for day in ("2025-02-03", "2025-06-02"):
        hours = fit.paths(fit.log.between(end=pd.Timestamp(day, tz="Europe/Paris")), "1D")["time"].dt.hour
        assert hours.isin([8, 9]).mean() > 0.97
