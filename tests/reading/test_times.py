"""Times in any spelling are the same instants, and a spelling that leaves doubt is refused."""

import datetime

import dateutil.tz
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
    "%A, %d %B %Y at %I:%M:%S%p",
    "%d/%m/%Y %I.%M.%S %p",
    "%d%b%Y:%H:%M:%S",
    "%d/%b/%Y:%H:%M:%S",
    "%Y-%m-%d_%H-%M-%S",
    "%I:%M:%S %p, %b %d, %Y",
    "%G-W%V-%uT%H:%M:%S",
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
        assert times(text, missing=[]) == sorted(instants)
    assert times(text, dayfirst=spelling.startswith("%d"), missing=[]) == sorted(instants)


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
        "2024-01-05 10:00 in the evening",
        "2024-01-05 13:00 am",
        "2024-01-05 24:01",
        "2024-01-05 10:60",
        "2024-01",
        "2024-01-05 to 2024-01-06",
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


@pytest.mark.parametrize("halves", [("am", "pm"), ("a.m.", "p.m."), ("A.M.", "P.M."), ("a. m.", "p. m."), ("a", "p")])
@pytest.mark.parametrize("spelling", ["%d/%m/%Y %I:%M ", "%Y-%m-%d %I:%M", "%b %d, %Y %I:%M\u202f"])
def test_the_afternoon_is_never_lost(spelling, halves):
    instants = pd.date_range("2024-01-13 03:10", periods=200, freq="50min")
    assert times([when.strftime(spelling) + halves[when.hour >= 12] for when in instants]) == list(instants)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("13/1/2024 3:10p.m.", "2024-01-13 15:10"),
        ("13 Jan 2024 3pm", "2024-01-13 15:00"),
        ("January 13th, 2024 12:05 AM", "2024-01-13 00:05"),
        ("31.12.2024 24:00", "2025-01-01"),
        ("2024-02-28T24:00:00", "2024-02-29"),
        ("13. März 2024, 15:10 Uhr", "2024-03-13 15:10"),
        ("13 févr. 2024 15h10", "2024-02-13 15:10"),
        ("13 de enero de 2024", "2024-01-13"),
        ("2024年1月13日 15:10", "2024-01-13 15:10"),
        ("2024-01-13 1510", "2024-01-13 15:10"),
        ("2024-01-13 15:10:00.25", "2024-01-13 15:10:00.250"),
        ("2024-01-13 15:10 CET", "2024-01-13 14:10Z"),
        ("Sat Jul 13 15:10:00 CEST 2024", "2024-07-13 13:10Z"),
        ("7/13/2024 3:10 PM EDT", "2024-07-13 19:10Z"),
        ("Sat Jan 13 2024 15:10:00 GMT+0100 (Central European Standard Time)", "2024-01-13 14:10Z"),
        ("2024-01-13T15:10-03:30[America/St_Johns]", "2024-01-13 18:40Z"),
        ("2021-W01", "2021-01-04"),
        ("2020W53", "2020-12-28"),
        ("KW 1/2020", "2019-12-30"),
        ("Q3 2005", "2005-07-01"),
        ("2005-Q4", "2005-10-01"),
        ("2Q05", "2005-04-01"),
        ("January 2015", "2015-01-01"),
        ("Sept-21", "2021-09-01"),
        ("2021M02", "2021-02-01"),
        ("02.2021", "2021-02-01"),
    ],
)
def test_single_spellings(text, expected):
    assert times([text]) == [pd.Timestamp(expected)]


def test_abbreviations_tell_the_two_autumn_hours_apart():
    instants = pd.date_range("2024-10-27", periods=6, freq="h", tz="Europe/Berlin")
    assert times(instants.strftime("%d.%m.%Y %H:%M %Z")[::-1]) == list(instants)
    with pytest.raises(bg.InputError, match=r"several meanings.*timezone="):
        times(["2024-01-13 15:10 IST"])
    assert times(["2024-01-13 15:10 IST"], timezone="Asia/Kolkata") == [pd.Timestamp("2024-01-13 09:40Z")]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (pd.date_range("2024-01-01", periods=45).strftime("%b-%d"), {}, "a day but no year"),
        (pd.date_range("2024-01-01", periods=45).strftime("%y/%m/%d"), {}, "start or end with its year"),
        (["2021-W52", "2021-W53"], {}, "impossible time, such as '2021-W53'"),
        (["2024-01-13 03:10 pm"], {"time_format": "%Y-%m-%d %H:%M %p"}, "would ignore am and pm"),
    ],
)
def test_what_only_looks_like_a_known_spelling_is_refused(text, options, message):
    with pytest.raises(bg.InputError, match=message):
        times(text, **options)


@pytest.mark.parametrize("name", ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe"])
def test_a_dateutil_zone_is_kept(name):
    log = bg.read_events(pd.DataFrame({"time": INSTANTS.tz_localize(dateutil.tz.gettz(name)), "label": "x"}))
    assert log.timezone == name
    assert list(log.to_frame()["time"].dt.tz_localize(None)) == list(INSTANTS)


@pytest.mark.parametrize("zone", [dateutil.tz.tzoffset(None, 19_800), dateutil.tz.tzlocal()])
def test_a_zone_without_a_name_keeps_its_clock(zone):
    aware = pd.date_range("2024-01-01", periods=9, freq="45D", tz="UTC").tz_convert(zone)
    assert list(map(str, times(aware))) == list(map(str, aware))


HOURLY = pd.date_range("2024-01-13", periods=72, freq="h")


@pytest.mark.parametrize(
    "columns",
    [
        {"Date": HOURLY.strftime("%d/%m/%Y"), "Hour": HOURLY.hour},
        {"Datum": HOURLY.strftime("%Y%m%d").astype(int), "Std": HOURLY.hour},
        {"date": HOURLY.date, "time": HOURLY.hour},
        {"date": (HOURLY - pd.Timedelta("1h")).normalize(), "HE": (HOURLY.hour - 1) % 24 + 1},
        {"date": HOURLY.normalize(), "time": HOURLY - HOURLY.normalize()},
        {"Date": HOURLY.strftime("%d/%m/%Y"), "Time": HOURLY.strftime("%H.%M.%S")},
        {"date": HOURLY.date, "hhmm": HOURLY.hour * 100},
        {"day": HOURLY.date, "clock": HOURLY.strftime("%I:%M %p").str.lower().str.replace("m", ".m.")},
        {"year": HOURLY.year, "month": HOURLY.month, "day": HOURLY.day, "hour": HOURLY.hour},
    ],
    ids=lambda columns: "+".join(columns),
)
def test_a_time_in_several_columns(columns, write):
    frame = pd.DataFrame(columns).assign(y=np.sin(range(72)))[::-1]
    for source in (frame, write(frame.to_csv(index=False))):
        for options in ({}, {"time": list(columns)}):
            series = bg.read_series(source, **options)
            assert (series.variables, list(series.index)) == (("y",), list(HOURLY))
    assert bg.read_events(frame.assign(label="x")).to_frame()["time"].tolist() == list(HOURLY)


@pytest.mark.parametrize("numbers", [[8, 9, 15], list(range(30, 2400, 100))])
def test_small_numbers_beside_dates_may_or_may_not_be_hours(numbers):
    frame = pd.DataFrame({"date": "2024-01-13", "time": numbers, "label": "x"})
    with pytest.raises(bg.InputError, match=r"time=\['date', 'time'\], or time='time'"):
        bg.read_events(frame)
    assert bg.read_events(frame, time="time").times.tolist() == numbers
