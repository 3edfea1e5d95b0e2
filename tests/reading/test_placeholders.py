"""Codes and dates that stand for a missing value are never fitted, and real extremes are left alone."""

import ast
import re

import numpy as np
import pandas as pd
import pytest

import bayesgem as bg

RNG = np.random.default_rng(0)
TIMES = pd.Timestamp("2024-01-13") + pd.to_timedelta(np.sort(RNG.integers(0, 10**7, 356)), unit="s")
SECONDS = TIMES.as_unit("s").asi8


def advised(read, source, **options):
    """Return the value of missing= that the error advises."""
    with pytest.raises(bg.InputError, match="missing=") as error:
        read(source, **options)
    return ast.literal_eval(re.search(r"missing=(\[.*?\])", str(error.value))[1])


@pytest.mark.parametrize("n_rows", [1, 6, 150])
@pytest.mark.parametrize("code", [-9999, -999.9, -999, -99, 9999, 999.99, -8888, -32768, 1e20, -3.4028235e38])
@pytest.mark.parametrize("dtype", [float, np.float32, str])
def test_a_code_is_refused_and_the_option_makes_it_missing(code, n_rows, dtype):
    values = np.where(np.arange(200) < n_rows, code, 20 + 5 * np.sin(np.arange(200)))
    frame = pd.DataFrame({"a": values.astype(dtype)})
    assert advised(bg.read_series, frame) == pytest.approx([code])
    for missing in (code, advised(bg.read_series, frame)):
        assert np.isnan(bg.read_series(frame, missing=missing).values[:, 0]).tolist() == (values == code).tolist()
    assert not np.isnan(bg.read_series(frame, missing=[]).values).any()


@pytest.mark.parametrize(
    ("rest", "codes"),
    [
        (RNG.normal(0, 30_000, 300).round(1), [-9999] * 6),
        (RNG.uniform(0, 1e6, 300), [-9999]),
        (RNG.uniform(600, 2000, 300), [-200] * 9),
        (RNG.integers(1, 6, 300), [99] * 3),
        (RNG.integers(0, 2, 300), [-999, -9999]),
        ([], [-9999] * 20),
    ],
)
def test_codes_among_other_kinds_of_value(rest, codes):
    assert advised(bg.read_series, pd.DataFrame({"a": np.r_[codes, rest]})) == sorted(set(codes))


def test_naming_one_code_does_not_let_another_through():
    frame = pd.DataFrame({"a": [1, 2, -9999, 3], "b": ["1", "ERR", "2", "-999"]})
    assert advised(bg.read_series, frame, missing=[-9999, "ERR"]) == [-9999, "ERR", -999]
    assert np.isnan(bg.read_series(frame, missing=[-9999, "ERR", -999]).values).sum() == 3


def test_real_values_are_seldom_taken_for_codes():
    rng, n_refused = np.random.default_rng(1), 0
    for _ in range(100):
        scale = 10 ** rng.uniform(0, 4)
        columns = [rng.lognormal(0, 1.5, 200), rng.standard_t(2, 200), rng.normal(3, 0.1, 200), rng.random(200) < 0.1]
        try:
            bg.read_series((scale * np.transpose(columns)).round())
        except bg.InputError:
            n_refused += 1
    assert n_refused <= 2


def test_a_code_in_a_covariate():
    frame = pd.DataFrame({"stream": range(4), "time": [0, 5, 999, 1200], "label": "x", "age": [30, 999, 70, 41]})
    assert advised(bg.read_events, frame, covariates=["age"]) == [999]
    log = bg.read_events(frame, covariates=["age"], missing=[999, 0])
    assert (log.n_events, log.covariates["age"].isna().tolist()) == (4, [False, True, False, False])


@pytest.mark.parametrize("spelling", [None, "%d.%m.%Y %H:%M:%S", "%Y-%m-%dT%H:%M:%S+01:00"])
@pytest.mark.parametrize(
    ("date", "n_rows"),
    [("1970-01-01", 1), ("1900-01-01", 200), ("9999-12-31", 3), ("1899-12-30", 2), ("2204-03-14", 1)],
)
def test_a_date_far_from_the_rest(date, n_rows, spelling):
    times = pd.Series(np.r_[np.array([date] * n_rows, "M8[s]"), TIMES[n_rows:].to_numpy("M8[s]")])
    frame = pd.DataFrame({"time": times.dt.strftime(spelling) if spelling else times, "label": "x"})
    assert advised(bg.read_events, frame) == [date]
    for missing in ([date], frame["time"][0]):
        log = bg.read_events(frame, missing=missing)
        assert list(log.to_frame()["time"].dt.tz_localize(None)) == list(TIMES[n_rows:])
        assert f"Dropped {n_rows} row" in log.summary()
    assert bg.read_events(frame, missing=[]).n_events == len(TIMES)


@pytest.mark.parametrize(
    ("times", "code", "options"),
    [
        (SECONDS, 0, {}),
        (1000 * SECONDS, 0, {"unit": "ms"}),
        (SECONDS, -1, {}),
        (SECONDS / 86_400 + 25_569, 0, {}),
        (SECONDS % 1000 / 7, -9999, {}),
    ],
)
def test_a_placeholder_among_numeric_times(times, code, options):
    frame = pd.DataFrame({"time": np.r_[code, times], "label": "x"})
    for missing in (code, advised(bg.read_events, frame, **options)):
        assert bg.read_events(frame, missing=missing, **options).n_events == len(times)


def test_a_placeholder_in_a_series_or_a_span():
    days = pd.date_range("2024-01-01", periods=30).astype(str).tolist()
    frame = pd.DataFrame({"time": [*days[:9], "1970-01-01", *days[10:]], "a": np.sin(range(30))})
    assert bg.read_series(frame, missing=advised(bg.read_series, frame)).position.tolist() == [
        *range(9),
        *range(10, 30),
    ]
    with pytest.raises(bg.InputError, match="placeholder far from all events, such as '9999-12-31'"):
        bg.read_events(frame[:9].assign(label="x"), spans=pd.DataFrame({"start": days[:1], "end": ["9999-12-31"]}))


@pytest.mark.parametrize("start", ["1900-01-01", "1970-01-01"])
@pytest.mark.parametrize("step", ["D", "YS", "10YS"])
def test_a_series_may_begin_on_such_a_date(start, step):
    assert (
        len(bg.read_series(pd.DataFrame({"a": np.sin(range(12))}, pd.date_range(start, periods=12, freq=step))).values)
        == 12
    )
