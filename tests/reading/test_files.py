"""The same table, saved in the ways that people, Windows and spreadsheets save it."""

import bz2
import csv
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgem as bg
from bayesgem.knowledge import resolve
from bayesgem.tables import delimited, table

CLEAN = "stream,time,label\na,1.5,café\na,2.25,tea\nb,1000.5,café\nb,0.125,tea\n"
EVENTS = [["a", 1.5, "café"], ["a", 2.25, "tea"], ["b", 0.125, "tea"], ["b", 1000.5, "café"]]
FRAME = pd.DataFrame(EVENTS, columns=["stream", "time", "label"])
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def events(source, **options):
    return bg.read_events(source, **options).to_frame().to_numpy().tolist()


def each_line(change):
    return "".join(f"{change(number, line)}\n" for number, line in enumerate(CLEAN.splitlines()))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1000", "1.000"),
    "thousands commas": CLEAN.replace("1000.5", '"1,000.5"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "blank lines": "\n" + CLEAN.replace("\nb", "\n\n  \nb") + "\n\n",
    "rows of separators": CLEAN.replace("\nb", "\n,,\nb") + ",,\n",
    "title": "Visits, as exported\n\n" + CLEAN,
    "padded title": "Visits;;\ntime;12:00;\n;;\n" + GERMAN,
    "separator hint": "sep=;\n" + GERMAN,
    "case and spaces in the header": CLEAN.replace("stream,time,label", " Stream ,TIME, Label"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "everything quoted": each_line(lambda _, line: '"' + line.replace(",", '","') + '"'),
    "repeated unused columns": each_line(lambda n, line: f"{line},{n or 'note'},{n * 2 or 'note'}"),
    "an exact copy of a used column": each_line(lambda _, line: f"{line},{line.split(',')[1]}"),
    "saved index": each_line(lambda n, line: f"{n or ''},{line}"),
    "trailing separators": each_line(lambda n, line: line + "," * (n > 0)),
    "short rows": each_line(lambda n, line: line + ",note" * (n < 2)),
    "joined files": CLEAN.replace("\nb,1000", "\nstream,time,label\nb,1000"),
    "colour codes in an unused column": each_line(lambda n, line: f"{line},\x1b[31mnote {n}\x1b[0m"),
    "a long text in an unused column": each_line(lambda n, line: f'{line},"{"ab, " * 35_000 * (n == 2)}note"'),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "units": CLEAN.replace("\n", "\n,(s),\n", 1),
    "a code fence": f"```csv\n{CLEAN}```\n",
    "a total": CLEAN + "Total,1004.375,\n",
    "a remark at the foot": CLEAN + "\nSource: the ward's book\n",
    "line break in an unused cell": each_line(lambda n, line: line + (',"x\ny"' if n else ",note")),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_saved_another_way_gives_the_same_events(name, write):
    assert events(write(SAVED[name])) == EVENTS


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(suffix, module, write):
    assert events(write(module.compress(GERMAN.encode()), f"log.csv.{suffix}")) == EVENTS


def test_zip_parquet_and_xlsx(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("log.csv", CLEAN)
    FRAME.to_parquet(tmp_path / "log.parquet")
    FRAME.to_excel(tmp_path / "log.xlsx", startrow=2, startcol=1)
    for name in ("log.zip", "log.parquet", "log.xlsx"):
        assert events(tmp_path / name) == EVENTS


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.astype(object),
        FRAME.astype("category"),
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.set_index(["stream", "time"]),
        FRAME.set_axis([7, 7, 3, 3]),
        FRAME.reindex(range(6)),
        pl.from_pandas(FRAME),
        pl.from_pandas(FRAME).with_columns(pl.col("label").cast(pl.Categorical)).lazy(),
    ],
)
def test_kinds_of_data_frame(frame):
    assert events(frame) == EVENTS


def test_the_callers_frame_is_neither_changed_nor_shared():
    frame = FRAME.iloc[::-1].copy()
    log = bg.read_events(frame, merge_repeats=True)
    pd.testing.assert_frame_equal(frame, FRAME.iloc[::-1])
    frame.iloc[0, 1] = -1.0
    assert log.to_frame().to_numpy().tolist() == EVENTS


def test_the_sheet_with_the_data_is_found_and_two_candidates_are_refused(tmp_path):
    rows = [list(FRAME.columns), *EVENTS]
    assert events(workbook(tmp_path / "a.xlsx", notes=[["Read me"], ["please"]], data=rows)) == EVENTS
    path = workbook(tmp_path / "b.xlsx", january=rows[:2], february=rows)
    with pytest.raises(bg.InputError, match=r"'january', 'february'.*sheet="):
        events(path)
    assert events(path, sheet="february") == EVENTS


def test_numbers_in_a_workbook_are_names_without_a_decimal_point(tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[list(FRAME.columns), [7, 1, "NA"], ["007", 2, 25]])
    assert events(path) == [["007", 2, "25"], ["7", 1, "NA"]]


NAMES = [
    "NA",
    "None",
    "007",
    "7",
    "1.0",
    "1",
    "null",
    "Größe",
    "血糖",
    "a/b",
    "a, b",
    'a"b',
    "=1+1",
    "<b>",
    "$x$",
    "#1",
]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_names_are_kept_as_typed(suffix, tmp_path):
    frame = pd.DataFrame({"stream": NAMES, "time": range(len(NAMES)), "label": NAMES})
    getattr(frame, f"to_{suffix}")(tmp_path / f"log.{suffix}", index=False)
    log = bg.read_events(tmp_path / f"log.{suffix}")
    assert log.labels == log.streams == tuple(sorted(NAMES))


@pytest.mark.parametrize(
    "twin", ["cafe\u0301 noir", "café\u00a0noir", "\x1b[1mcafé noir\x1b[0m", "café noir\0", "\u200bcafé noir "]
)
def test_spellings_that_look_alike_are_one_label(twin, write):
    log = bg.read_events(write(CLEAN.replace("café", "café noir").replace("café noir", twin, 1)))
    assert log.labels == ("café noir", "tea")
    assert resolve(bg.Forbid(cause=twin, effect="tea"), log.labels) == (bg.Forbid(cause="café noir", effect="tea"),)


def test_another_code_page_can_be_named(write):
    path = write(CLEAN.replace("café", "кофе").encode("cp1251"))
    assert bg.read_events(path, encoding="cp1251").labels == ("tea", "кофе")
    assert "encoding=" in bg.read_events(path).summary()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n\n,,\n", "is empty"),
        ("stream,time,label\n", "'stream', 'time', 'label' but no rows"),
        ("stream,time,event\na,1,x\n", r"no label column.*'stream', 'time', 'event'.*label="),
        ("stream,time,label,time\na,1,x,2\n", "2 different columns named 'time'"),
        (CLEAN + "b,7,tea, green\n", r"1 row with more than the header's 3 fields.*'green' \(row 6\)"),
        (CLEAN + 'b,7,"tea\nb,8,tea\nb,9,"tea"\n', "stray quote"),
        (CLEAN + 'b,7,"tea\n', "stray quote"),
        ('time,label\n"1,234",a\n"2,500",b\n', r"decimals or thousands, such as '1,234'.*decimal="),
        ("Title\n\n" + CLEAN + "\nb,,tea\n", r"1 row with an empty or impossible time \(row 9\).*drop_invalid=True"),
        (CLEAN + "b,7,\nb,8, \n", r"2 rows with no label \(rows 6, 7\)"),
        (CLEAN + ",7,tea\n", r"1 row with no stream \(row 6\)"),
        (CLEAN.encode() + "b,7,café\n".encode("cp1252"), "not all UTF-8"),
        (bytes(range(256)) * 4, "data.csv"),
    ],
)
def test_a_bad_file_gets_a_message_with_the_cause(content, message, write):
    with pytest.raises(bg.InputError, match=message):
        events(write(content))


@pytest.mark.parametrize("name", ["log.xlsx", "log.parquet", "log.csv.gz", "log.zip"])
def test_a_file_that_is_not_what_its_extension_says(name, write):
    with pytest.raises(bg.InputError, match="cannot be read"):
        events(write(CLEAN, name))


@pytest.mark.parametrize("last", ["Max,7,tea,", "total,7,tea,", "count cells,7,5,", "mean,7,5,x"])
def test_a_last_row_that_only_sounds_like_a_total_is_kept(last, write):
    assert len(events(write(each_line(lambda n, line: f"{line},note {n}") + last))) == 5


def test_a_missing_file_suggests_its_neighbour(write):
    with pytest.raises(bg.InputError, match=r"Did you mean 'data\.csv'"):
        events(write(CLEAN).with_name("dta.csv"))


def test_an_ambiguous_comma_is_settled_by_the_option(write):
    path = write('time,label\n"1,234",a\n')
    assert [events(path, decimal=mark)[0][1] for mark in ",."] == [1.234, 1234]


def test_invalid_rows_can_be_dropped_and_are_counted(write):
    log = bg.read_events(write(CLEAN + "c,soon,ghost\nb,,tea\nb,3,\n"), drop_invalid=True)
    assert log.to_frame().to_numpy().tolist() == EVENTS
    assert (log.streams, log.labels) == (("a", "b"), ("café", "tea"))
    assert "Dropped 2 rows with an empty or impossible time (rows 6, 7)" in log.summary()
    assert "Dropped 1 row with no label (row 8)" in log.summary()


def test_a_file_read_in_pieces_keeps_its_rows_and_their_numbers(write, monkeypatch):
    monkeypatch.setattr(delimited, "_CELLS_PER_CHUNK", 1200)
    lines = [f"{i},x\n" for i in range(3000)]
    assert [row[1] for row in events(write("time,label\n" + "".join(lines)))] == list(range(3000))
    for position in (1202, 1203, 2500):
        with pytest.raises(bg.InputError, match=f"(row|line) {position + 2}"):
            events(write("time,label\n" + "".join(lines[:position]) + "5,x,y,z\n" + "".join(lines[position:])))


def test_sources_past_the_limits_are_refused(write, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    for source in (FRAME, write(CLEAN)):
        with pytest.raises(bg.InputError, match="limit of 3 rows"):
            events(source)
    monkeypatch.undo()
    monkeypatch.setattr(table, "MAX_BYTES", 1000)
    with pytest.raises(bg.InputError, match="GiB, uncompressed"):
        events(write(gzip.compress(CLEAN.encode() * 100), "log.csv.gz"))


def test_reading_loads_no_heavy_library(write):
    code = f"import sys, bayesgem; bayesgem.read_events({str(write(CLEAN))!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"jax", "matplotlib", "arviz", "numba", "xarray"} & set(loaded)


names = st.text("abNA07 ,;\t|\"'é€/#=.-", min_size=1, max_size=6).filter(lambda name: name == name.strip())
rows = st.lists(
    st.tuples(names, st.integers(-(10**6), 10**6).map(lambda n: n / 16 + 1 / 32), names), min_size=1, max_size=12
)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    rows,
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(".,"),
    st.permutations(range(3)),
)
def test_any_table_survives_any_dialect(tmp_path_factory, rows, delimiter, encoding, ending, quoting, mark, order):
    text = io.StringIO()
    cells = [list(FRAME.columns), *([stream, str(time).replace(".", mark), label] for stream, time, label in rows)]
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows(np.array(cells, dtype=object)[:, order])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert events(path) == sorted(map(list, rows))


def test_a_real_process_mining_export(shared_data):
    log = bg.read_events(shared_data / "events/sepsis/events.csv", time="Complete Timestamp")
    assert (log.n_events, log.n_streams, len(log.labels)) == (15214, 1050, 16)
    assert "NA" in log.streams
    assert log.to_frame().iloc[0].tolist() == ["A", pd.Timestamp("2014-10-22 11:15:41"), "ER Registration"]
