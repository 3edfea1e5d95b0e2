import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgem as bg

VALUES = np.random.default_rng(0).normal(size=(24, 2)).round(3)
FRAME = pd.DataFrame(VALUES, columns=["a", "b"])
HOURS = pd.date_range("2024-01-13", periods=24, freq="h")


def assert_plain(series, variables=("a", "b")):
    assert series.variables == variables
    np.testing.assert_array_equal(series.values, VALUES)
    np.testing.assert_array_equal(series.position, range(24))


@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_csv(),
        FRAME.iloc[::-1].set_axis(range(24)).iloc[::-1].reset_index().to_csv(),
        FRAME.to_csv(index_label="No."),
        FRAME.to_csv(index=False, sep=";", decimal=","),
        FRAME.to_csv(index=False).replace("-", "\u2212"),
        "Plant 7\n\n" + FRAME.to_csv(index=False).replace("\n", "\n\n", 5),
        FRAME.to_csv(index=False).replace("\n", "\n,\n", 3) + ",\n",
        FRAME.to_csv(index=False).replace("\n", ",\n"),
        FRAME.set_axis(HOURS).to_csv(),
        FRAME.assign(Datum=HOURS.strftime("%d.%m.%Y"), Uhrzeit=HOURS.strftime("%H:%M")).to_csv(index=False),
        "# " + FRAME.to_csv(index=False),
        FRAME[["a", "b", "a"]].to_csv(index=False),
    ],
    ids=range(12),
)
def test_a_file_saved_another_way_gives_the_same_series(content, write):
    assert_plain(bg.read_series(write(content)))


def test_a_file_without_a_header_loses_no_row(write):
    assert_plain(bg.read_series(write(FRAME.to_csv(index=False, header=False))), ("x0", "x1"))
    assert_plain(bg.read_series(write(FRAME.to_csv(index=False, header=["101", "205"]))), ("101", "205"))
    counts = write("4,9\n1,2\n3,5\n")
    with pytest.raises(bg.InputError, match="header=1"):
        bg.read_series(counts)
    assert [len(bg.read_series(counts, header=row).values) for row in (0, 1)] == [3, 2]


def test_arrays_and_other_containers():
    for source in (VALUES, VALUES.tolist(), [VALUES], VALUES[None]):
        assert_plain(bg.read_series(source), ("x0", "x1"))
    for source in (pl.from_pandas(FRAME), FRAME.to_dict("list"), FRAME.convert_dtypes(), FRAME.to_records(index=False)):
        assert_plain(bg.read_series(source))
    assert_plain(bg.read_series(VALUES, variables=["a", "b"]))


def test_the_callers_array_is_not_shared():
    values = VALUES.copy()
    series = bg.read_series(values)
    values[:] = 0
    assert_plain(series, ("x0", "x1"))


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("time", HOURS),
        ("when", HOURS.astype(str)),
        ("Time (s)", np.arange(24) / 10),
        ("t", range(24)),
        ("year", range(2000, 2024)),
    ],
)
def test_a_time_column_orders_the_rows_and_is_no_variable(name, times):
    assert_plain(bg.read_series(FRAME.assign(**{name: times}).sample(frac=1, random_state=0)))


def test_a_measurement_named_like_a_time_or_an_index_stays_a_variable():
    frame = FRAME.set_axis(["T", "response time"], axis=1).assign(index=[3, 5, 5] * 8)
    assert bg.read_series(frame).variables == ("T", "response time", "index")


def test_rows_can_be_taken_as_equally_spaced():
    assert_plain(bg.read_series(FRAME.assign(time=np.arange(24) ** 2), time=False))


def test_recordings_are_aligned_by_name(tmp_path):
    FRAME[:10].to_csv(tmp_path / "monday.csv")
    FRAME[10:][["b", "a"]].to_parquet(tmp_path / "friday.parquet")
    series = bg.read_series([tmp_path / "monday.csv", tmp_path / "friday.parquet"])
    assert series.recordings == ("monday", "friday")
    np.testing.assert_array_equal(series.values, VALUES)
    assert series.position.tolist() == [*range(10), *range(14)]
    with pytest.raises(bg.InputError, match="only one has 'b'"):
        bg.read_series([FRAME, FRAME[["a"]]])


@pytest.mark.parametrize("extra", [{}, {"time": HOURS}])
def test_a_column_that_looks_like_recordings_is_not_made_a_variable(extra):
    frame = FRAME.assign(run=[1] * 12 + [2] * 12, **extra)
    with pytest.raises(bg.InputError, match="recording='run', or recording=False"):
        bg.read_series(frame)
    series = bg.read_series(frame, recording="run")
    assert (series.recordings, series.variables) == (("1", "2"), ("a", "b"))
    assert bg.read_series(series.to_frame()).to_frame().equals(series.to_frame())


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize(
    "step", ["15min", "h", "D", "B", "W", "28D", "MS", "ME", "BME", "QS", "YE", pd.DateOffset(months=1)]
)
def test_calendar_steps_are_regular_and_gaps_are_kept(step, zone):
    times = pd.date_range("2024-03-15", periods=30, freq=step, tz=zone)
    kept = [*range(9), *range(12, 27)]
    series = bg.read_series(FRAME.set_axis(times[kept]))
    assert series.position.tolist() == kept
    assert series.summary().facts["gaps"] == "1, with 3 steps left out"
    assert list(series.future_times(3)) == list(times[27:])
    assert list(bg.Series.from_record(series.to_record()).future_times(3)) == list(times[27:])


def test_rows_dropped_from_a_frame_leave_a_gap():
    assert bg.read_series(FRAME[:7].drop([3, 4])).position.tolist() == [0, 1, 2, 5, 6]
    assert bg.read_series(pd.concat([FRAME[:3], FRAME[:3]])).position.tolist() == [0, 1, 2, 4, 5, 6]
    assert bg.read_series(FRAME[::6]).position.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "times",
    [
        (np.arange(24) / 256).round(3),
        pd.period_range("2020-07", periods=24, freq="M").strftime("%Y%m").astype(int),
        pd.period_range("2020-07", periods=24, freq="M").strftime("%m/%Y"),
        pd.period_range("2020-07", periods=24, freq="Q").astype(str),
    ],
)
def test_rounded_times_and_periods_are_regular(times):
    assert_plain(bg.read_series(FRAME.assign(time=times)))


def test_the_hour_that_autumn_repeats_is_placed_by_the_order_of_the_rows():
    frame = FRAME.assign(time=pd.date_range("2024-10-27", periods=24, freq="h", tz="Europe/Berlin").tz_localize(None))
    assert_plain(bg.read_series(frame, timezone="Europe/Berlin"))
    with pytest.raises(bg.InputError, match="2 rows with a time that occurs twice"):
        bg.read_series(frame[::-1], timezone="Europe/Berlin")


def test_numbers_that_could_be_misread_are_refused(write):
    with pytest.raises(bg.InputError, match="delimiter=' '"):
        bg.read_series(write("a b\n1 200\n3 400\n"))
    path = write("a;b\n1.234;5\n987;6\n")
    with pytest.raises(bg.InputError, match="decimals or thousands"):
        bg.read_series(path)
    assert bg.read_series(path, decimal=",").values[:, 0].tolist() == [1234, 987]


def test_an_unknown_keyword_is_refused_even_if_nothing_is_read():
    with pytest.raises(TypeError, match="Did you mean 'variables'"):
        bg.read_series(bg.read_series(FRAME), variable=["a"])


def test_days_across_a_change_of_offset_in_text():
    days = pd.date_range("2024-03-20", periods=24, tz="Europe/Berlin")
    assert_plain(bg.read_series(FRAME.assign(time=days.astype(str))))


def test_a_logger_that_jitters_and_restarts():
    times = 60 * np.arange(24) + np.random.default_rng(1).uniform(-1, 1, 24)
    assert_plain(bg.read_series(FRAME.assign(time=times)))
    restarted = bg.read_series(FRAME.assign(time=60 * np.arange(24) + 625 * (np.arange(24) >= 12)))
    assert np.flatnonzero(np.diff(restarted.position) > 1).tolist() == [11]


def test_missing_values_in_any_spelling(write):
    series = bg.read_series(write("a,b\n1.5,NA\n,2\n,\n#N/A,nan\n4,1\n"))
    nan = np.nan
    np.testing.assert_array_equal(series.values, [[1.5, nan], [nan, 2], [nan, nan], [nan, nan], [4, 1]])
    assert series.summary().tables["Variables"]["missing"].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (FRAME.assign(time=[0, *range(23)]), r"1 repeated time, such as 0\..*recording="),
        (FRAME.assign(time=np.random.default_rng(0).uniform(0, 99, 24)), "no regular step"),
        (FRAME.assign(time=[*range(23), 22.5]), r"1 interval off the usual step of 1, such as from 22\.0 to 22\.5"),
        ([FRAME.assign(time=range(24)), FRAME[:9].assign(time=range(0, 18, 2))], "never has the usual step"),
        (FRAME.assign(b=[np.inf, *range(23)]), r"'b': 1 row with an infinite value.*row 0"),
        (FRAME.assign(b=["1.5"] * 23 + ["1,5"]), r"'b': 1 row with text.*'1,5'"),
        (FRAME.set_axis(["a", "a"], axis=1), "2 different columns named 'a'"),
        (FRAME.iloc[:0], "no rows"),
        (FRAME.assign(subject=[1, 2] * 12), "recording='subject'"),
        (np.zeros((5, 200)), "transpose"),
        (np.zeros((2000, 501)), "limit of 500"),
        (np.zeros((3, 10**6)), "transpose"),
        (np.zeros(10), "2-D"),
        (VALUES * 1j, "text in place of a number"),
        ([], "empty"),
        (7, "type int"),
    ],
)
def test_bad_series_get_a_message_with_the_cause(source, message):
    with pytest.raises(bg.InputError, match=message):
        bg.read_series(source)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.lists(st.tuples(*[st.floats(allow_infinity=False)] * 2), min_size=2, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
    st.randoms(),
)
def test_values_survive_a_file_to_the_last_digit(tmp_path_factory, values, marks, random):
    frame = pd.DataFrame(values, columns=["a", "b"]).assign(time=np.arange(len(values)) + 0.5)
    path = tmp_path_factory.getbasetemp() / "values.csv"
    frame.iloc[random.sample(range(len(frame)), len(frame))].to_csv(path, sep=marks[0], decimal=marks[1])
    np.testing.assert_array_equal(bg.read_series(path, missing=[]).values, values)
