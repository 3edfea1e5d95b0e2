"""Text columns in a series."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesgem as bg
from bayesgem import storage

MODES = ["run", "idle", None, "stop ", "run", "stop", "idle", "run"]
CODES = [1, 0, np.nan, 2, 1, 2, 0, 1]
FRAME = pd.DataFrame({"load": np.arange(8) % 3 / 2, "mode": MODES})


def test_text_with_few_values_is_a_category(write, tmp_path):
    polars = pl.from_pandas(FRAME).cast({"mode": pl.Categorical})
    for source in (FRAME, polars, write(FRAME.to_csv(index=False, na_rep="NA"))):
        series = bg.read_series(source)
        storage.write(tmp_path / "series.nc", series.to_record())
        loaded = bg.Series.from_record(storage.read(tmp_path / "series.nc"))
        for other in (series, loaded, bg.read_series(series.to_frame()), bg.read_series(series, variables="mode")):
            assert other.categories == {"mode": ("idle", "run", "stop")}
            np.testing.assert_array_equal(other.values[:, -1], CODES)
    assert series.to_frame()["mode"].tolist()[3:5] == ["stop", "run"]
    assert "'idle', 'run', 'stop'" in series.summary()
    assert bg.read_series(series, variables="load").categories == {}


def test_a_categorical_keeps_its_order():
    series = bg.read_series(pd.DataFrame({"dose": pd.Categorical([10, 5, 5, 10], [10, 7, 5])}))
    assert (series.categories, series.values[:, 0].tolist()) == ({"dose": ("10", "5")}, [0, 1, 1, 0])


@pytest.mark.parametrize(("yes", "no"), [("yes", "No"), ("TRUE", "false"), ("Y", "N"), ("ja", "nein"), (True, False)])
def test_answers_are_ones_and_zeros(yes, no):
    series = bg.read_series(pd.DataFrame({"rain": [yes, no, None, yes], "sun": [yes] * 4}))
    np.testing.assert_array_equal(series.values.T, [[1, 0, np.nan, 1], [1, 1, 1, 1]])
    assert series.categories == {}


@pytest.mark.parametrize(
    "cells", [[f"seen by no. {i}, fine" for i in range(8)], ["", "", "checked", "", "", "", "checked", ""], "plant 7"]
)
def test_free_text_is_left_out_with_a_note(cells, write):
    series = bg.read_series(write(FRAME.assign(info=cells, remarks=["ok", "see the log"] * 4).to_csv(index=False)))
    assert series.variables == ("load", "mode")
    assert "Left out 'info'" in series.summary()


def test_recordings_are_aligned_by_the_names_of_their_levels():
    series = bg.read_series([FRAME[:1], FRAME[1:2], FRAME[2:3], FRAME[3:]])
    assert series.categories == {"mode": ("idle", "run", "stop")}
    np.testing.assert_array_equal(series.values[:, 1], CODES)
    with pytest.raises(bg.InputError, match="numbers in one recording, and text such as 'idle'"):
        bg.read_series([FRAME, FRAME.assign(mode=3.5)])


def test_new_rows_take_the_codes_of_the_fitted_ones():
    recent = bg.read_series({"mode": ["stop", "run"], "sure": ["yes", "no"]}, variables=["mode", "sure"])
    levels = {"mode": ("idle", "run", "stop"), "sure": ("maybe", "no", "yes")}
    assert recent.with_categories(levels).values.tolist() == [[2, 2], [1, 1]]
    with pytest.raises(bg.InputError, match="'mode' has 'stop' here, but elsewhere the levels 'idle', 'run'"):
        recent.with_categories({"mode": ("idle", "run")})
