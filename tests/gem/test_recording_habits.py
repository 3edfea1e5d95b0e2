"""Ways of recording and exporting a log that must not change what is learned from it."""

import numpy as np
import pandas as pd
import pytest

import bayesgem as bg

INDEPENDENT = bg.simulate.EventModel(rates=dict.fromkeys("ABCD", 0.3))
TRIGGER = bg.simulate.EventModel(parents={"B": {"A": 2}}, rates={"A": 0.2, "B": {(): 0.1, ("A",): 0.6}})


def dated(model=INDEPENDENT, seed=0):
    frame = bg.simulate.events(model, n_streams=20, duration=200, seed=seed).to_frame()
    return frame.assign(time=(pd.Timestamp("2026-01-01") + pd.to_timedelta(frame["time"], unit="D")).dt.floor("min"))


def by_date(frame, rows):
    return frame.assign(time=frame["time"].mask(rows, frame["time"].dt.floor("D")))


@pytest.mark.study
@pytest.mark.parametrize("every", [2, 10, 10_000])
def test_dates_among_which_some_rows_have_a_time_make_no_edges(every):
    frames = (dated(seed=seed) for seed in range(10))
    assert sum(bg.fit_gem(by_date(frame, frame.index % every > 0)).edges.empty for frame in frames) >= 9


def test_a_label_recorded_by_date_has_whole_days_as_windows_and_keeps_its_cause():
    frame = dated(TRIGGER)
    fit = bg.fit_gem(by_date(frame, frame["label"] == "B"))
    edges = fit.edges
    assert "longer steps: 'B' (1d)" in fit.summary()
    assert edges[["cause", "effect"]].to_numpy().tolist() == [["A", "B"]]
    assert (edges["window"] % pd.Timedelta(days=1) == pd.Timedelta(0)).all()
    assert (edges["rate_ratio"] > 0.8).all()


def test_whole_numbers_among_continuous_times_make_no_edges():
    frame = bg.simulate.events(INDEPENDENT, n_streams=20, duration=200).to_frame()
    frame["time"] = frame["time"].mask(frame["label"] < "C", frame["time"] // 1)
    fit = bg.fit_gem(frame)
    assert len(fit.edges) == 0
    assert "longer steps: 'A' (1), 'B' (1)" in fit.summary()


@pytest.mark.parametrize(("least", "most"), [(3, 3), (10, 10), (3, 8)])
def test_streams_cut_by_their_number_of_events_make_no_edges(least, most):
    frame = bg.simulate.events(INDEPENDENT, n_streams=1500, duration=40).to_frame()
    limit = np.random.default_rng(0).integers(least, most + 1, 1500)[frame["stream"].factorize()[0]]
    fit = bg.fit_gem(frame[frame.groupby("stream").cumcount() < limit])
    assert len(fit.edges) == 0
    assert "cut by their number of events" in fit.summary()
    np.testing.assert_allclose(fit.rates["mean"], 0.3, rtol=0.12)


def test_events_in_an_outage_can_be_dropped_and_instants_given_as_in_the_file():
    frame = pd.DataFrame({"time": [10, 50, 90], "label": "A"})
    spans = pd.DataFrame({"start": [0, 60], "end": [40, 100]})
    with pytest.raises(bg.InputError, match="outside the declared spans"):
        bg.read_events(frame, unit="s", spans=spans)
    log = bg.read_events(frame, unit="s", spans=spans, drop_invalid=True)
    assert (log.n_events, log.between(end=80).n_events) == (2, 1)
    assert "Dropped 1 event outside the spans." in log.notes


def test_a_statement_that_pushes_its_edge_into_a_tiny_window_is_still_contradicted():
    log = bg.simulate.events(TRIGGER, n_streams=30, duration=60)
    fit = bg.fit_gem(log, knowledge=bg.LessLikely(cause="A", effect="B", confidence=0.999))
    assert fit.statements["verdict"].tolist() == ["contradicted"]


def test_the_ratio_belongs_to_the_window_beside_it():
    fit = bg.fit_gem(bg.simulate.events(TRIGGER, n_streams=3, duration=60, seed=1), parents={"B": ["A"]})
    without, active = fit.rates.query("effect == 'B'")["mean"]
    assert fit.edges["rate_ratio"][0] == pytest.approx(active / without, rel=0.1)


def test_bursts_of_a_fixed_size_are_forecast_at_the_level_of_their_log():
    """Bursts have six events here, while a table lets each event renew the burst."""
    rng = np.random.default_rng(0)
    rows = [
        (s, start + 0.01 * rng.random() + 0.1 * k, "A")
        for s in range(10)
        for start in rng.uniform(0, 1000, 20)
        for k in range(6)
    ]
    log = bg.read_events(pd.DataFrame(rows, columns=["stream", "time", "label"]), start=0, end=1001)
    assert bg.fit_gem(log).forecast(log, 1000)["mean"].sum() == pytest.approx(log.n_events, rel=0.3)
