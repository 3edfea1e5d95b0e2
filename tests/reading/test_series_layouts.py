"""Where a table keeps its times, recordings and variables, and how it spells its numbers."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import bayesgem as bg

VALUES = np.random.default_rng(0).normal(size=(36, 2)).round(4)
FRAME = pd.DataFrame(VALUES, columns=["a", "b"])
DAYS = pd.date_range("2024-01-13", periods=36)
MONTHS = pd.date_range("2019-07-01", periods=36, freq="MS")
YEARS = np.arange(1985, 2021)


def assert_plain(series):
    assert series.variables == ("a", "b")
    np.testing.assert_array_equal(series.values, VALUES)


@pytest.mark.parametrize(
    "times",
    [
        DAYS.date,
        DAYS.astype(str),
        DAYS.strftime("%Y%m%d").astype(int),
        DAYS.strftime("%d %b %Y"),
        DAYS.as_unit("s").asi8,
        MONTHS.strftime("%B %Y"),
        MONTHS.strftime("%b-%y"),
        MONTHS.strftime("%m.%Y"),
        MONTHS.strftime("%Y%m").astype(int),
        pd.date_range("2020-09-07", periods=36, freq="7D").strftime("%G-W%V"),
        [f"Q{i % 4 + 1} {2005 + i // 4}" for i in range(36)],
        YEARS,
    ],
    ids=lambda times: str(times[0]),
)
@pytest.mark.parametrize("name", [None, "Datum", "päivä"])
def test_newest_first_is_never_reversed(times, name, write):
    frame = FRAME.set_axis(pd.Index(times, name=name))[::-1]
    for source in (frame, frame.reset_index(), write(frame.to_csv())):
        series = bg.read_series(source)
        assert_plain(series)
        assert series.position.tolist() == list(range(36))


@pytest.mark.parametrize(
    "columns",
    [
        {"Year": MONTHS.year, "Month": MONTHS.strftime("%b")},
        {"year": 2005 + np.arange(36) // 4, "quarter": np.arange(36) % 4 + 1},
        {"from": DAYS, "to": DAYS + pd.Timedelta("1D")},
        {"t": np.arange(36) / 2},
    ],
)
def test_newest_first_with_other_times(columns):
    assert_plain(bg.read_series(FRAME.assign(**columns)[::-1].reset_index(drop=True)))


@pytest.mark.parametrize("word", ["Mean", "Average (all years)", "Total", "Mittelwert"])
def test_newest_first_above_a_footer(word, write, tmp_path):
    frame = FRAME.set_axis(pd.Index(YEARS, name="year"))[::-1]
    frame = pd.concat([frame, frame.mean().to_frame(word).T]).rename_axis("year")
    frame.to_excel(tmp_path / "a.xlsx")
    for source in (
        frame,
        frame.rename_axis(None),
        write(frame.to_csv() + "\nSource: the office\n"),
        tmp_path / "a.xlsx",
    ):
        assert_plain(series := bg.read_series(source))
        assert "as totals or remarks" in series.summary()


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (np.arange(36), {}),
        (1.7e9 + 60 * np.arange(36) + VALUES[:, 0], {}),
        (45_000 + np.arange(36), {}),
        ([f"week {i}" for i in range(36)], {}),
        (DAYS.strftime("%d. tammikuuta %Y %j"), {}),
        ([*YEARS[:35], None], {}),
        (DAYS, {"time": False}),
    ],
)
def test_what_may_be_a_falling_time_is_refused_by_name(cells, options):
    with pytest.raises(bg.InputError, match="'aika'"):
        bg.read_series(FRAME.assign(aika=cells)[::-1], **options)


def test_short_or_drifting_measurements_are_not_taken_for_a_time():
    rng = np.random.default_rng(0)
    falling = 1800 - np.cumsum(rng.normal(1, 0.2, (60, 20)), axis=0)
    for values in (rng.normal(size=(100, 6, 5)), rng.poisson(3, (100, 6, 5)), falling):
        np.testing.assert_array_equal(bg.read_series(values).values.ravel(), values.ravel())


def test_the_time_that_remains_is_not_taken_for_the_time():
    frame = FRAME.assign(**{"time remaining": 60 - np.cumsum(np.abs(VALUES[:, 0]))})
    np.testing.assert_array_equal(bg.read_series(frame).values, frame)


PANEL = FRAME.assign(firm=np.repeat([10, 20, 30, 40], 9), wave=np.tile(range(1, 10), 4))


@pytest.mark.parametrize(
    "frame",
    [
        PANEL.set_index(["firm", "wave"]),
        PANEL.set_index(["wave", "firm"]),
        PANEL.set_index(["firm", "wave"]).rename_axis([None, None]),
        PANEL.set_index(["firm", "wave"]).rename_axis(["i", "j"]),
        PANEL.assign(wave=np.tile(DAYS[:9].date, 4)).set_index(["wave", "firm"]).rename_axis([None, None]),
        PANEL.assign(wave=PANEL["wave"] + 2000).set_index(["wave", "firm"]).rename_axis([None, None]),
        PANEL.assign(land="x").set_index(["land", "firm", "wave"]),
        pd.concat(
            {firm: rows[["wave", "a", "b"]].rename(columns={"wave": "time"}) for firm, rows in PANEL.groupby("firm")}
        ),
    ],
)
def test_a_multiindex_gives_recordings_and_times(frame, tmp_path):
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame.sample(frac=1, random_state=0), tmp_path / "a.parquet"):
        assert_plain(series := bg.read_series(source))
        assert [name[-2:] for name in series.recordings] == ["10", "20", "30", "40"]
        assert series.position.tolist() == list(range(9)) * 4


@pytest.mark.parametrize(
    "columns",
    [
        {"firm": PANEL["firm"], "wave": PANEL["wave"]},
        {"i": PANEL["firm"], "j": PANEL["wave"]},
        {"who": PANEL["firm"].map("no. {}".format)},
        {"country": list("wxyz") * 9, "date": DAYS[:9].repeat(4)},
    ],
)
def test_a_panel_in_plain_columns_is_not_joined_end_to_end(columns):
    with pytest.raises(bg.InputError, match=f"Give recording='{next(iter(columns))}'"):
        bg.read_series(FRAME.assign(**columns))


LONG = FRAME.assign(time=DAYS).melt("time")


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (LONG, {}),
        (LONG.sort_values(["time", "variable"], ascending=[False, True]).assign(quality="good"), {}),
        (LONG.set_axis(["Datum", "Größe", "Wert"], axis=1), {}),
        (LONG.assign(time=np.tile(YEARS, 2)).rename(columns={"time": "year"}), {}),
        (LONG.set_axis(["time", "station", "level"], axis=1), {"long": ["station", "level"]}),
        (pd.concat([LONG, LONG[:5].assign(variable="c")]), {"variables": ["a", "b"]}),
    ],
)
def test_long_format(frame, options, write):
    for source in (frame, write(frame.to_csv(index=False))):
        assert_plain(bg.read_series(source, **options))


def test_a_wide_table_may_have_columns_named_like_long_format():
    frame = FRAME.assign(time=DAYS, signal=["red", "green"] * 18, value=VALUES[:, 0] ** 2)
    assert bg.read_series(frame).variables == ("a", "b", "signal", "value")


def test_long_format_with_recordings_gaps_and_words():
    assert_plain(bg.read_series(FRAME.set_axis(DAYS).stack()))
    long = PANEL.assign(c=["on", "off"] * 18).rename(columns={"firm": "recording"}).melt(["recording", "wave"]).drop(3)
    series = bg.read_series(long)
    assert (len(series.recordings), series.categories) == (4, {"c": ("off", "on")})
    np.testing.assert_array_equal(series.values[:, 0], np.where(np.arange(36) == 3, np.nan, VALUES[:, 0]))
    with pytest.raises(bg.InputError, match=r"already has a value at that time.*\(row 72\)"):
        bg.read_series(pd.concat([LONG, LONG[:1]], ignore_index=True))


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "Europe/London", "Australia/Sydney"])
@pytest.mark.parametrize("hour", [0, 16])
@pytest.mark.parametrize("step", ["B", "D", "W", "MS"])
def test_calendar_steps_in_utc_have_no_gap_at_summer_time(zone, hour, step):
    times = (pd.date_range("2024-03-01", periods=45, freq=step) + pd.Timedelta(hours=hour)).tz_localize(zone)
    series = bg.read_series(pd.DataFrame({"a": np.sin(range(42))}, times[:42].tz_convert("UTC")))
    assert series.position.tolist() == list(range(42))
    if step != "MS":
        future = bg.Series.from_record(series.to_record()).future_times(3)
        assert abs(future - times[42:]).max() <= pd.Timedelta("1h")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12%", "-0.5 %", "0", ""], [0.12, -0.005, 0, np.nan]),
        (["12,5%", "3 %"], [0.125, 0.03]),
        (["$1,234.50", "-$5", "$-6", "($7.25)", "$ -", "8"], [1234.5, -5, -6, -7.25, 0, 8]),
        (["$1,234", "$987"], [1234, 987]),
        (["1.234,50 €", "-5,00\u00a0€"], [1234.5, -5]),
        (["CHF 1'234.50", "CHF 3"], [1234.5, 3]),
        (["21.5 °C", "-3 °C"], [21.5, -3]),
        (["\uff11\uff12\uff0e\uff15", "3"], [12.5, 3]),
        (["(12.5)", "7.5-", "1"], [-12.5, -7.5, 1]),
        (["1.234.567", "1.621", "373"], [1234567, 1621, 373]),
        (["1.5", "..", "\u2013", "\u2014", "N.A.", "n.a", "...", ":", "#DIV/0!", "#WERT!"], [1.5] + [np.nan] * 9),
    ],
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_numbers_as_spreadsheets_show_them(cells, expected, delimiter, write):
    frame = pd.DataFrame({"time": range(len(cells)), "a": cells})
    for source in (frame, write(frame.to_csv(sep=delimiter, index=False))):
        np.testing.assert_allclose(bg.read_series(source).values[:, 0], expected, rtol=1e-15)


@pytest.mark.parametrize("cells", [["12%", "14%", "15"], ["$5", "$6", "€7"], ["1", "2", "3O"], ["1", "2", "<0.5"]])
def test_a_cell_in_another_unit_is_refused(cells):
    with pytest.raises(bg.InputError, match=f"1 row with text in place of a number, such as '.?{cells[2][1:]}'"):
        bg.read_series(pd.DataFrame({"a": cells}))


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_a_point_that_may_mark_thousands_has_one_rule(delimiter, write, tmp_path):
    frame = pd.DataFrame({"time": [1, 2], "a": ["1.621", "373"]})
    path = write(frame.to_csv(sep=delimiter, index=False))
    for source in (frame, path):
        with pytest.raises(bg.InputError, match=r"decimals or thousands, such as '1\.621'"):
            bg.read_series(source)
    assert [bg.read_series(path, decimal=mark).values[0, 0] for mark in ".,"] == [1.621, 1621]
    assert bg.read_series(write(frame.assign(b=0.5).to_csv(sep=delimiter, index=False))).values[0, 0] == 1.621
    frame.astype(float).to_excel(tmp_path / "a.xlsx", index=False)
    assert bg.read_series(tmp_path / "a.xlsx").values[0, 0] == 1.621


@pytest.mark.parametrize(
    "units",
    [",°C,m3/s", "yyyy-mm-dd,[kg],-", "UTC,%,1/s", "TS,degC,mm\n,Avg,Tot", ",,kPa", ",-,-", "day,1000 t,10^6 m3"],
)
def test_a_row_of_units(units, write):
    path = write(FRAME.set_axis(DAYS.rename("date")).to_csv().replace("\n", f"\n{units}\n", 1))
    for source in (path, pd.read_csv(path)):
        assert_plain(series := bg.read_series(source))
        assert "as units" in series.summary()


def test_a_stray_word_in_the_first_row_is_no_unit(write):
    with pytest.raises(bg.InputError, match=r"such as 'ERR' \(row 2\)"):
        bg.read_series(write("a,b\nERR,1.5\n2,3\n4,5\n"))


def test_typed_numbers_are_never_ambiguous():
    frame = pd.DataFrame({"a": [1.621, 373], "b": [Decimal("1.621"), Decimal(373)]}, dtype=object)
    assert bg.read_series(frame).values.tolist() == [[1.621, 1.621], [373, 373]]


def test_one_column_with_decimal_commas(write):
    assert bg.read_series(write("flow\n1,5\n2,25\n3\n4,5\n")).values.tolist() == [[1.5], [2.25], [3], [4.5]]
