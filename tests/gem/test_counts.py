import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgem as bg
from bayesgem import simulate
from bayesgem.gem.states.counting import empty_table
from bayesgem.gem.states.cycle import Cycle, place
from bayesgem.gem.states.exposure import Exposure
from bayesgem.gem.states.timeline import lay_out
from tests.gem import brute_force

# Quarters are exact in floating point, and make ties and hits on a window's edge common.
quarters = st.integers(0, 40).map(lambda n: n / 4)
events = st.lists(st.tuples(st.sampled_from("pq"), quarters, st.sampled_from("ABC")), min_size=3, max_size=28)
parent_windows = st.dictionaries(st.sampled_from("ABC"), st.integers(1, 60).map(lambda n: n / 4), max_size=3)
SPANS = [("p", 0.0, 10.0), ("q", 0.0, 4.0), ("q", 6.0, 10.0), ("silent", 2.0, 5.0)]


def read(rows):
    rows = [row for row in rows if not (row[0] == "q" and 4 < row[1] < 6)] + [("p", 1.0, label) for label in "ABC"]
    return rows, bg.read_events(brute_force.frame(rows), spans=pd.DataFrame(SPANS, columns=["stream", "start", "end"]))


def assert_cells(rates, counts, durations):
    assert set(counts) | set(durations) <= set(rates["state"])
    assert list(rates["count"]) == [counts[state] for state in rates["state"]]
    np.testing.assert_allclose(rates["duration"], [durations[state] for state in rates["state"]], atol=1e-9)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(events, parent_windows)
def test_counts_and_durations_equal_brute_force(rows, windows):
    rows, log = read(rows)
    rates = bg.fit_gem(log, score="bic", parents={"C": windows}).rates.query("effect == 'C'")
    assert len(rates) == 2 ** len(windows)
    assert_cells(rates, *brute_force.cells(rows, SPANS, "C", windows))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(events, parent_windows)
def test_a_summary_from_outside_equals_brute_force(rows, windows):
    def latest_and_how_many(recent):
        return recent[-1:], min(len(recent), 2)

    rows, log = read(rows)
    fit = bg.fit_gem(log, score="bic", parents={"C": windows}, summary=latest_and_how_many)
    assert_cells(fit.rates.query("effect == 'C'"), *brute_force.cells(rows, SPANS, "C", windows, latest_and_how_many))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(events, parent_windows, st.booleans())
def test_a_scan_gives_every_window_at_once(rows, windows, complete):
    rows, log = read(rows)
    table = empty_table(Exposure(lay_out(log)), "C", complete=complete)
    for cause, window in {"A": 1.0, **windows}.items():
        table = table.adding(cause, window)
    grid = np.array([0.25, 1.0, 2.5, 30.0])
    (cells,) = table.without("A").scan("A", grid)
    for count, duration, window in zip(cells.count, cells.duration, grid, strict=True):
        rates = pd.DataFrame({"state": cells.layout.states, "count": count, "duration": duration})
        assert_cells(rates, *brute_force.cells(rows, SPANS, "C", {**windows, "A": window}))


def test_a_scan_weighs_time_by_stream_and_by_part_of_the_period():
    log = simulate.events(simulate.paper_model(1), n_streams=2, duration=60, seed=1)
    timeline, stream, part = lay_out(log), np.array([0.5, 3.0]), np.array([0.2, 1.0, 4.0])
    slots = np.array([0, 1, 1, 2, 0])
    exposure = Exposure(timeline, stream, place(Cycle(7.0, 1.0, slots), timeline), part)
    (cells,) = empty_table(exposure, "D").adding("B", 4.0).scan("A", np.array([0.5, 3.0]))

    now = np.arange(0.0005, 60, 0.001)
    for row, window in enumerate((0.5, 3.0)):
        expected = dict.fromkeys(cells.layout.states, 0.0)
        for factor, (_, own) in zip(stream, log.to_frame().groupby("stream"), strict=True):
            age = {label: now[:, None] - own["time"][own["label"] == label].to_numpy() for label in "AB"}
            a, b = (((age[label] > 0) & (age[label] <= w)).any(axis=1) for label, w in (("A", window), ("B", 4.0)))
            weight = factor * part[slots[((now - 1) / 7 * 5 // 1).astype(int) % 5]] * 0.001
            for state in expected:
                expected[state] += weight[(a == ("A" in state)) & (b == ("B" in state))].sum()
        np.testing.assert_allclose(cells.duration[row], list(expected.values()), atol=0.05)


def test_several_windows_per_parent_split_its_active_time():
    rows = [("s", 1.0, "A"), ("s", 3.0, "D"), ("s", 6.0, "D"), ("s", 20.5, "D"), ("s", 40.0, "D")]
    fit = bg.fit_gem(brute_force.frame(rows), start=0, end=50, parents={"D": {"A": [5, 30]}})
    rates = fit.rates.query("effect == 'D'").set_index("state")
    assert rates["count"].to_dict() == {(): 1, ("A<=30",): 1, ("A<=5",): 2}
    assert rates["duration"].to_dict() == pytest.approx({(): 20, ("A<=30",): 25, ("A<=5",): 5})
    assert list(fit.edges["window"]) == [5, 30]
    assert fit.edges["rate_ratio"][0] > 2 * fit.edges["rate_ratio"][1]


def test_rounded_times_count_the_same_ticks_in_counts_and_durations():
    rng = np.random.default_rng(0)
    happened = rng.poisson(0.6, size=(2, 100))
    happened[:, 0] = 1
    days = pd.date_range("2026-01-01", periods=100)
    rows = [("s", day, label) for label, own in zip("AB", happened, strict=True) for day in days.repeat(own)]
    fit = bg.fit_gem(brute_force.frame(rows), start=days[0], end=days[-1], parents={"B": {"A": "60h"}}, score="bic")

    active = np.array([happened[0, max(day - 2, 0) : day].any() for day in range(100)])
    rates = fit.rates.query("effect == 'B'")
    assert list(rates["count"]) == [happened[1, ~active].sum(), happened[1, active].sum()]
    assert list(rates["duration"]) == pytest.approx([(~active).sum(), active.sum()])
    assert fit.edges["window"][0] == pd.Timedelta(days=2)
    with pytest.raises(bg.InputError, match="rounded"):
        bg.fit_gem(brute_force.frame(rows), parents={"B": {"A": "12h"}})
