"""Columns that describe a stream, and labels that end one."""

import pickle

import numpy as np
import pandas as pd
import pytest

import bayesgem as bg
from bayesgem import storage

TEXT = """stream,time,label,age,ward,smoker
b,1,x,,west,
b,4,end,61,west,YES
a,2,x,35.5,NA,no
a,3,x,35.50,east,No
c,9,end,NA,,Yes
"""
EVENTS = pd.DataFrame({"stream": list("aab"), "time": [1, 2, 3], "label": "x"})
SPANS = pd.DataFrame({"stream": list("qab"), "start": 0, "end": 9})
EXPECTED = pd.DataFrame(
    {
        "age": [35.5, 61, np.nan],
        "ward": pd.Categorical(["east", "west", None]),
        "smoker": pd.Categorical(["no", "Yes", "Yes"], ["no", "Yes"]),
    },
    pd.Index(list("abc"), name="stream"),
)


@pytest.fixture
def log(write):
    return bg.read_events(write(TEXT), covariates=["age", "ward", "smoker"], closing="end")


def test_one_filled_row_describes_its_stream(log):
    pd.testing.assert_frame_equal(log.covariates, EXPECTED)
    assert log.closing == ("end",)
    assert log.to_frame()["ward"].tolist()[:4] == ["east", "east", "west", "west"]
    assert log.summary().facts["closing labels"] == "'end'"
    assert log.summary().tables["Covariates"].iloc[0].tolist() == ["age", "35.5 to 61", 1]


def test_without_the_keywords_there_are_none():
    log = bg.read_events(EVENTS)
    assert (log.covariates.shape, log.closing, bg.read_events(log, closing=[]).closing) == ((2, 0), None, ())


def test_both_survive_every_way_to_another_log(log, tmp_path):
    storage.write(tmp_path / "log.nc", log.to_record())
    loaded = bg.EventLog.from_record(storage.read(tmp_path / "log.nc"))
    again = bg.read_events(log.to_frame(), covariates=list(EXPECTED), closing=["end"])
    for other in (loaded, again, bg.read_events(log, end=20), pickle.loads(pickle.dumps(log))):
        pd.testing.assert_frame_equal(other.covariates, EXPECTED)
        assert other.closing == ("end",)
    for part in (log.select(["b", "c"]), log.between(3.5)):
        pd.testing.assert_frame_equal(part.covariates, EXPECTED[1:])
        assert part.closing == ("end",)
    assert list(bg.read_events(log, covariates=["ward"]).covariates) == ["ward"]


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        ([True, None, False], ["False", "True"]),
        (["ja", "ja", "nein"], ["nein", "ja"]),
        (["none", "none", "high"], ["high", "none"]),
        (["NA", "NA", "EU"], ["EU", "NA"]),
        (pd.Categorical(["high", "high", "low"], ["low", "high"]), ["low", "high"]),
    ],
)
def test_levels(cells, levels):
    column = bg.read_events(EVENTS.assign(kind=cells), covariates="kind").covariates["kind"]
    assert (list(column.cat.categories), column.tolist()) == (levels, [str(cells[0]), str(cells[2])])


def test_spans_describe_streams_without_events():
    events = EVENTS.assign(age=[1, None, 2], ward=["n", "n", "s"], dose=5)
    spans = SPANS.assign(age=[7, 1, None], ward=["w", None, "s"], sex=list("fmf"))
    found = bg.read_events(events, spans=spans, covariates=["sex", "age", "ward", "dose"]).covariates
    assert found.iloc[:, :3].to_numpy().tolist() == [["m", 1, "n"], ["f", 2, "s"], ["f", 7, "w"]]
    assert list(map(str, found.dtypes)) == ["category", "float64", "category", "float64"]
    np.testing.assert_array_equal(found["dose"], [5, 5, np.nan])


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (
            EVENTS.assign(age=[1, 2, 3]),
            {},
            r"second value for its stream, such as '2' \(row 1\). Stream 'a' also has '1'",
        ),
        (EVENTS.assign(age=["1", "1", "old"]), {}, "text in place of a number, such as 'old'"),
        (EVENTS.assign(aged=1), {}, "no column 'age'.*Did you mean 'aged'"),
        (EVENTS.assign(age=1), {"spans": SPANS.assign(age=[1, 1, 2])}, "differs between .* 1 stream: 'b'"),
        (EVENTS.assign(age=1), {"closing": ["xx"]}, "no label 'xx'.*Did you mean 'x'"),
        (
            pd.DataFrame({"stream": range(9), "time": 1, "label": "x", "age": list("abcdefghh")}),
            {},
            "8 different texts",
        ),
    ],
)
def test_what_cannot_describe_a_stream_is_refused(events, options, message):
    with pytest.raises(bg.InputError, match=message):
        bg.read_events(events, covariates=["age"], **options)


def test_the_case_attributes_of_a_real_export(shared_data):
    path = shared_data / "events/sepsis/events.csv"
    log = bg.read_events(path, time="Complete Timestamp", covariates=["Age", "Infusion"])
    ages = pd.read_csv(path, sep=";", keep_default_na=False, na_values="").groupby("Case ID")["Age"].max()
    np.testing.assert_array_equal(log.covariates["Age"], ages[list(log.streams)])
    assert list(log.covariates["Infusion"].cat.categories) == ["false", "true"]
