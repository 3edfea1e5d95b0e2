import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgem as bg

EVENTS = pd.DataFrame({"stream": list("aaabb"), "time": [1, 5, 5, 2, 9], "label": list("xyyxz")})
DATED = EVENTS.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(EVENTS["time"], unit="D"))


def spans(*rows):
    return pd.DataFrame(rows, columns=["stream", "start", "end"])


def rows(frame):
    return [tuple(row) for row in frame.to_numpy()]


@pytest.mark.parametrize(
    "names", [("case:concept:name", "time:timestamp", "concept:name"), ("Case ID", "time", "Activity")]
)
def test_process_mining_names_are_found(names):
    assert rows(bg.read_events(EVENTS.set_axis(names, axis=1)).to_frame()) == rows(EVENTS)


def test_named_columns_win_over_the_default_names():
    log = bg.read_events(EVENTS, stream="label", label="stream")
    assert (log.streams, log.labels) == (("x", "y", "z"), ("a", "b"))
    with pytest.raises(bg.InputError, match="Did you mean 'stream'"):
        bg.read_events(EVENTS, stream="strem")


def test_without_a_stream_column_the_log_is_one_stream():
    assert bg.read_events(EVENTS.drop(columns="stream").assign(dose=[1, 2, 3, 4, 5])).n_streams == 1


@pytest.mark.parametrize(("name", "order"), [("PatientID", "time"), ("user_id", "time"), ("who", "stream")])
def test_a_column_that_looks_like_streams_is_not_passed_over(name, order):
    frame = EVENTS.sort_values([order, "time"]).rename(columns={"stream": name})
    with pytest.raises(bg.InputError, match=f"stream='{name}', or stream=False"):
        bg.read_events(frame)
    assert bg.read_events(frame, stream=False).n_streams == 1


def test_repeated_rows_are_counted_and_can_be_merged():
    assert bg.read_events(EVENTS).summary().facts["repeated rows"] == "1"
    assert bg.read_events(EVENTS).summary().facts["tied events"] == "2 (40%)"
    assert rows(bg.read_events(EVENTS, merge_repeats=True).to_frame()) == rows(EVENTS.drop_duplicates())


def test_labels_that_differ_only_in_case_stay_apart_and_are_pointed_out():
    log = bg.read_events(EVENTS.assign(label=list("xXyyy")))
    assert log.labels == ("X", "x", "y")
    assert "count as different: 'X', 'x'" in log.summary()


def test_undeclared_spans_run_from_the_first_event_to_the_last():
    log = bg.read_events(EVENTS)
    assert rows(log.spans) == [("a", 1, 5), ("b", 2, 9)]
    assert "history and not an outcome" in log.summary()
    assert rows(bg.read_events(EVENTS, start=0.5).spans) == [("a", 0.5, 5), ("b", 0.5, 9)]


def test_spans_declare_outages_and_streams_without_events():
    table = spans(("b", 8, 10), ("b", 0, 3), ("a", 0, 4), ("a", 4, 6), ("a", 1, 2), ("0", 0, 7))
    log = bg.read_events(EVENTS, spans=table)
    assert rows(log.spans) == [("0", 0, 7), ("a", 0, 6), ("b", 0, 3), ("b", 8, 10)]
    assert rows(log.to_frame()) == rows(EVENTS)
    assert log.summary().facts["observed"] == "18 in 4 spans"
    assert log.summary().facts["streams"] == "3 (1 without events)"
    assert rows(bg.read_events(EVENTS, spans=table, start=1, end=9).spans)[-2:] == [("b", 1, 3), ("b", 8, 9)]


def test_spans_without_a_stream_column_hold_for_all(write):
    log = bg.read_events(DATED, spans=write("Start;End\n01.01.2024;07.01.2024\n09.01.2024;20.01.2024\n"))
    assert log.spans["end"].dt.day.tolist() == [7, 20, 7, 20]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 2}, "1 event outside the declared spans, such as 'x' at 1 in stream 'a'"),
        ({"end": 4}, "3 events outside"),
        ({"start": 5, "end": 5}, "not before"),
        ({"spans": spans(("a", 0, 9), ("b", 0, 3), ("b", 10, 12))}, "'z' at 9 in stream 'b'"),
        ({"spans": spans(("a", 0, 9))}, "no span for 1 stream with events: 'b'"),
        ({"spans": spans(("a", 0, 9), ("b", 9, 0))}, r"end before its start.*row 1"),
        ({"spans": spans(("a", 0, 9), ("b", 0, None))}, r"empty or impossible time \(row 1\)"),
        ({"spans": spans(("a", "2024-01-01", "2024-02-01"))}, "date-times as times, but the rest"),
        ({"spans": spans(("a", 0, 9)).rename(columns={"stream": "device"})}, "no stream column"),
        ({"start": "2024-01-01"}, "times are numbers"),
        ({"time_unit": "1h"}, "unit='s'"),
        ({"timezone": "UTC"}, "give unit="),
    ],
)
def test_impossible_observation_is_refused(options, message):
    with pytest.raises(bg.InputError, match=message):
        bg.read_events(EVENTS, **options)


def test_no_exposure_is_refused():
    with pytest.raises(bg.InputError, match="no exposure"):
        bg.read_events(EVENTS.iloc[:1], spans=spans(("a", 1, 1)))


@pytest.mark.parametrize(
    ("events", "start", "end"), [(EVENTS, 0, 10), (EVENTS.astype(object), 0, 10), (DATED, "2024-01-01", "2024-01-11")]
)
def test_a_frame_without_events_is_a_quiet_stream_if_its_span_is_declared(events, start, end):
    log = bg.read_events(events.iloc[:0], spans=spans(("q", start, end)), labels=["x"])
    assert (log.n_events, log.streams, log.labels) == (0, ("q",), ("x",))
    log = bg.read_events(events.iloc[:0], start=start, end=end)
    assert (log.n_streams, log.summary().facts["observed"][:2]) == (1, "10")


@pytest.mark.parametrize(("n_labels", "n_rows"), [(300, 300), (1001, 5005)])
def test_an_id_column_as_the_label_is_refused_with_the_limit(n_labels, n_rows):
    with pytest.raises(bg.InputError, match="limit is 1000 labels"):
        bg.read_events(pd.DataFrame({"time": range(n_rows), "label": np.arange(n_rows) % n_labels}))


def test_a_misspelt_keyword_is_refused_even_if_nothing_is_read():
    with pytest.raises(TypeError, match="knowlege"):
        bg.fit_gem(bg.read_events(EVENTS), knowlege=[])


def test_select_keeps_all_labels():
    part = bg.read_events(EVENTS).select(["b"])
    assert (part.labels, part.streams, rows(part.to_frame())) == (("x", "y", "z"), ("b",), rows(EVENTS.iloc[3:]))
    with pytest.raises(bg.InputError, match="no stream 'c'"):
        part.select("c")


def test_between_cuts_events_and_spans():
    part = bg.read_events(DATED).between("2024-01-07 12:00")
    assert rows(part.spans) == [("b", pd.Timestamp("2024-01-07 12:00"), pd.Timestamp("2024-01-10"))]
    assert (part.n_events, part.start_declared[0], part.end_declared[0]) == (1, True, False)


def test_bounds_are_read_like_the_times():
    berlin = bg.read_events(DATED, timezone="Europe/Berlin", start="01/01/2024 06:00", dayfirst=True)
    assert berlin.span_start[0] == np.datetime64("2024-01-01 05:00")
    assert bg.read_events(EVENTS, unit="D", end=10).span_end[0] == np.datetime64("1970-01-11")
    with pytest.raises(bg.InputError, match="timezone="):
        bg.read_events(DATED, start="2024-01-01 00:00+01:00")


@pytest.mark.parametrize(
    ("value", "hours"),
    [("4h", 4), ("90min", 1.5), ("1d", 24), ("2 weeks", 336), ("1D12h", 36), (pd.Timedelta("3h"), 3), (2, 2)],
)
def test_lengths_go_to_the_time_unit_and_back(value, hours):
    log = bg.read_events(DATED, time_unit="hour")
    assert log.to_length(value) == hours
    assert log.from_length(hours) == pd.Timedelta(hours=hours)


@pytest.mark.parametrize("value", ["1M", "soon", "-4h", 0, np.inf, None, True])
def test_impossible_lengths(value):
    with pytest.raises(bg.InputError):
        bg.read_events(DATED).to_length(value)


def test_lengths_beyond_the_range_of_nanoseconds():
    assert bg.read_events(DATED).from_length(1e6).days == 10**6


streams = st.sampled_from("abc")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(streams, st.integers(0, 12), st.integers(1, 5)), min_size=1, max_size=6),
    st.tuples(streams, st.integers(0, 34)),
)
def test_merged_spans_cover_exactly_what_was_declared(declared, event):
    table = spans(*((stream, start, start + length) for stream, start, length in declared))
    frame = pd.DataFrame({"stream": [event[0]], "time": [event[1] / 2], "label": ["x"]})

    def covered(table):
        return {(stream, half) for stream, a, b in rows(table) for half in range(int(2 * a), int(2 * b) + 1)}

    if event not in covered(table):
        with pytest.raises(bg.InputError, match=r"outside|no span"):
            bg.read_events(frame, spans=table)
    else:
        merged = bg.read_events(frame, spans=table).spans
        assert covered(merged) == covered(table)
        assert (2 * (merged["end"] - merged["start"]) + 1).sum() == len(covered(table))
