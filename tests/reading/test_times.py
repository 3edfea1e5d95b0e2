"""Times in any spelling are the same instants, and a spelling that leaves doubt is refused."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgem as bg

INSTANTS = pd.to_datetime(["2024-01-02 00:04:05", "2024-02-01 12:30:00", "2024-03-25 23:59:59"])
SPELLINGS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S,000",
    "%Y/%m/%d %H:%M:%S.000",
    "%Y.%m.%d %H:%M:%S",
    "%Y%m%dT%H%M%S",
    "%Y%m%d%H%M%S",
    "%d/%m/%Y %H:%M:%S",
    "%d.%m.%y %H:%M:%S",
    "%d-%m-%Y, %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%m/%d/%y %I:%M:%S\u202f%p",
    "%d %b %Y %H:%M:%S",
    "%d-%b-%y %H:%M:%S",
    "%B %d, %Y %I:%M:%S %p",
    "%a %b %d %H:%M:%S %Y",
]


def times(values, **options):
    return bg.read_events(pd.DataFrame({"time": values, "label": "x"}), **options).to_frame()["time"].tolist()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(spelling):
    assert times(INSTANTS.strftime(spelling)) == list(INSTANTS)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2068, 1, 1)), min_size=3, max_size=6),
    st.sampled_from([spelling for spelling in SPELLINGS if spelling != "%Y%m%d%H%M%S"]),
)
def test_a_date_is_read_right_or_refused_as_ambiguous(instants, spelling):
    instants = [instant.replace(microsecond=0) for instant in instants]
    text = [instant.strftime(spelling) for instant in instants]
    is_numeric = spelling[:2] in ("%d", "%m") and "%b" not in spelling
    if is_numeric and max(i.day for i in instants) <= 12 and any(i.day != i.month for i in instants):
        with pytest.raises(bg.InputError, match="dayfirst="):
            times(text)
    else:
        assert times(text) == sorted(instants)
    assert times(text, dayfirst=spelling.startswith("%d")) == sorted(instants)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_every_resolution_gives_the_same_array(unit):
    log = bg.read_events(pd.DataFrame({"time": INSTANTS.as_unit(unit), "label": "x"}))
    assert log.times.dtype == "M8[us]"
    assert list(log.times) == list(INSTANTS)


def test_nanoseconds_are_kept():
    exact = pd.to_datetime([1_700_000_000_123_456_789, 1_700_000_000_123_456_790])
    assert times(exact) == times(exact.astype(str)) == times(exact.asi8, unit="ns") == list(exact)
    assert times(["1700000000.123456789", "1700000000.12345679"], unit="s") == list(exact)
    assert times([*exact.asi8.astype(str), ""], drop_invalid=True) == list(exact.asi8)


def test_epoch_times_need_the_unit():
    seconds = INSTANTS.as_unit("s").asi8
    assert times(seconds) == list(seconds)
    assert times(seconds, unit="s") == times(seconds * 1000, unit="ms") == list(INSTANTS)
    assert times(seconds + 0.123, unit="s") == list(INSTANTS + pd.Timedelta("123ms"))
    with pytest.raises(bg.InputError, match="milliseconds 13"):
        times(seconds * 1000, unit="s")


def test_dates_as_objects_periods_and_numbers():
    days = list(INSTANTS.normalize())
    assert times(INSTANTS.date) == times(INSTANTS.to_period("D")) == times([20240102, 20240201, 20240325]) == days
    assert bg.read_events(pl.DataFrame({"time": list(INSTANTS.date), "label": "x"})).to_frame()["time"].tolist() == days


def test_elapsed_times():
    elapsed = pd.to_timedelta(["1h", "26h"])
    assert times(elapsed) == times(elapsed.astype(str)) == list(pd.Timestamp(0) + elapsed)


def test_mixed_offsets_are_instants():
    text = ["2024-03-31T01:30:00+01:00", "2024-03-31 03:00:00 +0200", "2024-03-31T02:00Z", "31 Mar 2024 05:00 GMT+0200"]
    expected = [pd.Timestamp(f"2024-03-31 {clock}", tz="UTC") for clock in ("00:30", "01:00", "02:00", "03:00")]
    assert times(text) == expected
    assert times([pd.Timestamp(cell) for cell in text[:3]]) == expected[:3]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "UTC", datetime.timezone(datetime.timedelta(hours=-5, minutes=-30))])
def test_times_come_back_in_their_zone(zone):
    aware = INSTANTS.tz_localize(zone)
    assert list(map(str, times(aware))) == list(map(str, aware))
    assert times(aware.astype(str)) == list(aware)


def test_naive_among_aware_times_need_a_zone():
    text = ["2024-06-01 12:00+00:00", "2024-06-01 15:00"]
    with pytest.raises(bg.InputError, match=r"'2024-06-01 15:00' \(row 1\).*timezone="):
        times(text)
    assert times(text, timezone="Europe/Berlin") == list(pd.to_datetime(["2024-06-01 12:00Z", "2024-06-01 13:00Z"]))


def test_day_and_month_in_either_order():
    text = ["01/02/2024", "03/04/2024"]
    with pytest.raises(bg.InputError, match="dayfirst=True or dayfirst=False"):
        times(text)
    assert times(text, dayfirst=True) == list(pd.to_datetime(["2024-02-01", "2024-04-03"]))
    assert times(text, dayfirst=False) == list(pd.to_datetime(["2024-01-02", "2024-03-04"]))
    with pytest.raises(bg.InputError, match=r"opposite order.*'01/13/2024' \(row 2\)"):
        times(["13/01/2024", "14/01/2024", "01/13/2024"])
    with pytest.raises(bg.InputError, match=r"impossible time, such as '01/13/2024' \(row 1\)"):
        times(["02/01/2024", "01/13/2024"], dayfirst=True)
    with pytest.raises(bg.InputError, match="start or end with its year"):
        times(["24-01-15", "24-01-16"])


@pytest.mark.parametrize(
    "cell",
    [
        "2023-02-29",
        "2024-13-01",
        "2024-01-01 25:00",
        "now",
        "today",
        "10:30",
        "5 March",
        "17",
        "2024",
        "2024-01-05 10:00 EST",
        "2024-01-05 10:00 MSK",
        None,
    ],
)
def test_an_impossible_or_incomplete_date_is_never_guessed(cell):
    with pytest.raises(bg.InputError, match=r"1 row with an empty or impossible time.*\(row 2\)"):
        times(["2024-01-01", "2024-01-02", cell])


def test_date_and_time_of_day_in_two_columns():
    frame = pd.DataFrame({"Date": INSTANTS.normalize(), "Time": INSTANTS.time, "label": "x"})
    for options in ({}, {"time": ["Date", "Time"]}):
        assert bg.read_events(frame, **options).to_frame()["time"].tolist() == list(INSTANTS)
    with pytest.raises(bg.InputError, match="no date"):
        bg.read_events(frame.drop(columns="Date"))
    assert np.diff(times(["10:00", "10:30"], time_format="%H:%M")) == pd.Timedelta("30min")


@pytest.mark.parametrize(
    "options", [{"unit": "weeks"}, {"timezone": "Mars/Olympus"}, {"time_format": "%Q"}, {"decimal": ";"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(bg.InputError, match=next(iter(options))):
        times(["2024-01-01"], **options)
