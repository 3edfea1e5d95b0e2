import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgem as bg
from bayesgem.gem.states.timeline import lay_out
from tests.gem.brute_force import frame


def one_stream(times, **options):
    return lay_out(bg.read_events(pd.DataFrame({"time": times, "label": "A"}), **options))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(1e-3, 1e4), st.floats(-1e7, 1e7), st.integers(1, 5), st.integers(0, 99))
def test_the_resolution_is_found_in_any_unit(step, origin, least_gap, seed):
    ticks = np.random.default_rng(seed).integers(least_gap, 400, 200).cumsum()
    assert one_stream(origin + step * ticks).resolution == pytest.approx(step, rel=1e-6)


def test_continuous_times_have_no_resolution():
    assert not one_stream(np.random.default_rng(0).exponential(size=500).cumsum()).rounded


@pytest.mark.parametrize(
    ("calendar", "days"),
    [
        (pd.date_range("1990", periods=300, freq="MS"), 30.44),
        (pd.date_range("2025", periods=400, tz="Europe/Paris"), 1),
    ],
)
def test_months_and_dates_across_clock_changes_are_single_steps(calendar, days):
    index = np.sort(np.random.default_rng(0).integers(0, len(calendar), 400))
    timeline = one_stream(calendar[index])
    assert timeline.resolution == pytest.approx(days, rel=1e-3)
    np.testing.assert_array_equal(np.diff(timeline.history[0]), np.diff(index))
    assert len(timeline.outcomes[0]) == ((index > index[0]) & (index < index[-1])).sum()


def test_undeclared_ends_are_history_and_declared_ones_are_outcomes():
    times = [1.0, 2.5, 4.0, 7.25]
    for options, count, exposure in (({}, 2, 6.25), ({"start": 1}, 3, 6.25), ({"start": 0, "end": 7.25}, 4, 7.25)):
        timeline = one_stream(times, **options)
        assert (len(timeline.outcomes[0]), timeline.exposure) == (count, pytest.approx(exposure))


def test_a_label_that_closes_cases_counts_as_an_outcome():
    rng = np.random.default_rng(0)
    rows = [
        (case, time, label)
        for case in range(60)
        for time, label in zip(rng.exponential(size=5).cumsum(), [*rng.choice(["A", "B"], 4), "close"], strict=True)
    ]
    timeline = lay_out(bg.read_events(frame(rows)))
    assert timeline.conventions.endings.closing == {"close": 1}
    assert len(timeline.outcomes[2]) == 60


def test_a_log_without_exposure_is_refused():
    with pytest.raises(bg.InputError, match=r"observed|exposure"):
        bg.fit_gem(frame([("a", 1.0, "A"), ("b", 2.0, "B")]))
