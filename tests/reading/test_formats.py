"""What is particular to XES, Parquet, workbooks and Polars."""

import csv
import gzip

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesgem as bg

EVENTS = pd.DataFrame({"stream": np.repeat(["007", "7", "p1"], 5), "time": range(15), "label": list("xyzxy") * 3})
XES = """<?xml version="1.0" encoding="UTF-8"?>
<log xes.version="1.0" xmlns="http://www.xes-standard.org/">
  <global scope="event"><string key="concept:name" value="UNKNOWN"/></global>
  <string key="concept:name" value="the log"/>
  <trace>
    <string key="concept:name" value="NA"/><float key="amount" value="1.621"/><boolean key="urgent" value="true"/>
    <event>
      <string key="concept:name" value="R&amp;D"><string key="concept:name" value="nested"/></string>
      <string key="lifecycle:transition" value="START"/><date key="time:timestamp" value="2024-03-31T01:00:00+01:00"/>
    </event>
    <event>
      <string key="concept:name" value="R&amp;D"/><string key="lifecycle:transition" value="COMPLETE"/>
      <date key="time:timestamp" value="2024-03-31T03:00:00.500+02:00"/>
    </event>
  </trace>
  <trace>
    <event><string key="concept:name" value="発熱"/><date key="time:timestamp" value="2024-04-01T00:00:00Z"/></event>
    <string key="concept:name" value="007"/><int key="amount" value="373"/><boolean key="urgent" value="false"/>
  </trace>
</log>"""


def rows(source, **options):
    return bg.read_events(source, **options).to_frame().to_numpy().tolist()


def test_xes_with_case_attributes(write):
    expected = [
        ["007", pd.Timestamp("2024-04-01 00:00Z"), "発熱", 373, "false"],
        ["NA", pd.Timestamp("2024-03-31 00:00Z"), "R&D+start", 1.621, "true"],
        ["NA", pd.Timestamp("2024-03-31 01:00:00.5Z"), "R&D", 1.621, "true"],
    ]
    for path in (write(XES, "log.xes"), write(gzip.compress(XES.encode()), "LOG.XES.gz")):
        assert rows(path, covariates=["amount", "case:urgent"]) == expected
    with pytest.raises(bg.InputError, match="cannot be read"):
        rows(write(XES[:-20], "cut.xes"))


@pytest.mark.parametrize("name", ["lifecycle:transition", "Lifecycle: Transition", "lifecycle_id"])
def test_a_start_and_its_end_are_two_labels(name):
    frame = pd.DataFrame({"time": range(4), "label": list("aaab"), name: ["start", "Complete", None, "suspend"]})
    for options in ({}, {"label": "label"}, {"label": ["label", name]}):
        assert [row[2] for row in rows(frame, **options)] == ["a+start", "a", "a", "b+suspend"]
    assert [row[2] for row in rows(frame.assign(by=["u", "v", "", "u"]), label=["label", "by"])][:3] == [
        "a+u+start",
        "a+v",
        "a",
    ]


def test_padded_and_nullable_names_are_the_same_from_every_source(tmp_path):
    frame = pd.DataFrame({"stream": ["p1 ", "p1", "\u00a0p1", "p2"], " time": range(4), "label": [1, None, 1, -2]})
    typed = frame.astype({"label": "Int8"})
    typed.to_csv(tmp_path / "a.csv", index=False)
    typed.to_excel(tmp_path / "a.xlsx", index=False)
    pl.from_pandas(typed).write_parquet(tmp_path / "a.parquet")
    frames = [
        frame,
        typed,
        typed.astype("category"),
        typed.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas(typed),
    ]
    for source in (*frames, *tmp_path.iterdir()):
        assert rows(source, drop_invalid=True) == [["p1", 0, "1"], ["p1", 2, "1"], ["p2", 3, "-2"]]


def test_unused_polars_columns_of_any_type(tmp_path):
    frame = pl.from_pandas(EVENTS).with_columns(
        big=pl.lit(2**100, pl.Int128), many=pl.lit([1, 2]), raw=pl.lit(b"\xff"), pair=pl.struct("time", "label")
    )
    frame.write_parquet(tmp_path / "a.parquet")
    for source in (frame, frame.with_columns(pl.Series("thing", [object()] * 15)), tmp_path / "a.parquet"):
        assert rows(source) == rows(EVENTS)
    assert bg.read_events(frame.drop("stream")).n_events == 15
    assert bg.read_events(frame, stream="big").streams == (str(2**100),)


def test_parquet_takes_no_column_from_the_folders_above_it(tmp_path):
    folder = tmp_path / "runs" / "seed=3" / "x.parquet"
    folder.mkdir(parents=True)
    values = pd.DataFrame({"a": np.sin(range(24))})
    for part in range(12):
        values[2 * part : 2 * part + 2].to_parquet(folder / f"part.{part}.parquet", index=False)
    (folder / "_SUCCESS").touch()
    pd.testing.assert_frame_equal(bg.read_series(folder).to_frame(), values, check_index_type=False)
    assert bg.read_series(folder / "part.0.parquet").variables == ("a",)


@pytest.mark.parametrize("writer", ["pandas", "polars"])
@pytest.mark.parametrize("streams", [["007", "7", "70"], ["007", "7", "a b/c"]])
def test_partitions_keep_their_names_as_typed(writer, streams, tmp_path):
    frame = EVENTS.assign(stream=np.repeat(streams, 5))
    folder = tmp_path / "seed=3" / "log"
    if writer == "pandas":
        frame.to_parquet(folder, partition_cols=["stream"])
    else:
        pl.from_pandas(frame).write_parquet(folder, partition_by="stream")
    assert rows(folder) == rows(frame)


def test_partitions_of_a_series_keep_its_index(tmp_path):
    days = pd.date_range("2024-01-01", periods=8)
    frame = pd.DataFrame({"a": np.sin(range(8)), "recording": [1, 2] * 4}, days.repeat(2)[:8])
    frame.to_parquet(tmp_path / "a.parquet", partition_cols=["recording"])
    pd.testing.assert_frame_equal(bg.read_series(tmp_path / "a.parquet").to_frame(), bg.read_series(frame).to_frame())


def test_zstandard(write):
    assert rows(write(pa.compress(EVENTS.to_csv().encode(), "zstd", asbytes=True), "a.csv.zst")) == rows(EVENTS)


def test_the_csv_module_keeps_its_settings(write):
    limit = csv.field_size_limit()
    rows(write(EVENTS.to_csv()))
    assert csv.field_size_limit() == limit == 131_072


@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!", "#N/A", "#VALUE!", "#NAME?"])
def test_error_cells_are_missing_values_and_shift_no_row(error, tmp_path):
    frame = pd.DataFrame({"a": [1.5, error, 2, 3], "b": [4, error, 5, 6]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert openpyxl.load_workbook(tmp_path / "a.xlsx").active["A3"].data_type == "e"
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(bg.read_series(path).values, [[1.5, 4], [np.nan, np.nan], [2, 5], [3, 6]])
    with pytest.raises(bg.InputError, match="1 row with no label"):
        rows(EVENTS.assign(label=[error, *"x" * 14]))


def test_merged_cells_hold_for_all_their_rows(tmp_path):
    EVENTS.set_index(["stream", "time"]).to_excel(tmp_path / "a.xlsx", startrow=1)
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    assert len(book.active.merged_cells.ranges) == 3
    book.active["A1"] = "Visits"
    book.active.merge_cells("A1:C1")
    book.save(tmp_path / "a.xlsx")
    assert rows(tmp_path / "a.xlsx") == rows(EVENTS)


def test_a_stray_cell_in_a_far_corner_is_refused_before_it_fills_the_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "time", "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(bg.InputError, match="XFD1048576, above the limit"):
        rows(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("change", "options", "advice"),
    [
        ({"stream": EVENTS["stream"].mask(EVENTS["stream"].duplicated())}, {}, "repeat it in each"),
        ({"time": ["2024-01-13"] + [None] * 14}, {}, "too many to be slips"),
        ({"time": ["2024-01-13"] * 14 + ["13 tammikuuta 2024"]}, {}, "time_format="),
        ({"time": ["2024-01-13"] * 14 + ["45304"]}, {}, "time_format="),
        ({"time": [f"2024-{week:02}" for week in range(5, 20)]}, {}, "too many to be slips"),
        ({"time": ["2024-01-13"] * 14 + ["2024-03-31 02:30"]}, {"timezone": "Europe/Berlin"}, "skip that hour"),
        ({"time": "2024-01-13 15:00"}, {"end": "2024-01-13"}, "means its midnight"),
    ],
)
def test_no_message_advises_dropping_rows_that_may_be_valid(change, options, advice):
    with pytest.raises(bg.InputError, match=advice) as error:
        rows(EVENTS.assign(**change), **options)
    assert "drop_invalid" not in str(error.value)
