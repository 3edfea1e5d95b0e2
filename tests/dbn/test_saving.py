import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesgem as bg
from tests.dbn.examples import catchment


def test_a_loaded_fit_gives_the_same_tables_forecasts_and_resamples(mode, tmp_path):
    series = catchment().mask(np.random.default_rng(0).random((500, 4)) < 0.02).rename(columns={"wind": "m/s é"})
    series = series.assign(when=pd.date_range("2020-01-01", periods=500, freq="h", tz="Europe/Oslo"))
    knowledge = [bg.Forbid(cause="*", effect="rain"), bg.Depends(cause="rain", effect="river")]
    fit = bg.fit_dbn(series, time="when", max_lag=2, knowledge=knowledge, **mode)
    fit.save(tmp_path / "fit.nc")
    loaded = bg.load(tmp_path / "fit.nc")
    assert (loaded.summary(), loaded.settings, loaded.knowledge) == (fit.summary(), fit.settings, fit.knowledge)
    xr.testing.assert_identical(loaded.strengths, fit.strengths)
    for table in (
        lambda f: f.edges,
        lambda f: f.rejected,
        lambda f: f.statements,
        lambda f: f.predict(series),
        lambda f: f.forecast(series, 3),
        lambda f: f.bootstrap(4).response("rain", "river"),
    ):
        pd.testing.assert_frame_equal(table(loaded), table(fit), check_exact=True)


@pytest.mark.parametrize("kind", ["games", "schedule", "hidden", "panel"])
def test_kinds_and_baselines_survive_saving_and_pickling(kind, tmp_path):
    series, _ = bg.simulate.random_dbn(kind, n_variables=5, max_lag=2)
    ensemble = bg.fit_dbn(series[:900], max_lag=2).bootstrap(2)
    ensemble.save(tmp_path / "fit.nc")
    for copy in (bg.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(ensemble))):
        assert repr(copy) == repr(ensemble)
        for table in (
            lambda e: e.fit.predict(series),
            lambda e: e.fit.baselines,
            lambda e: e.fit.ranking,
            lambda e: e.forecast(series, 2),
        ):
            pd.testing.assert_frame_equal(table(copy), table(ensemble), check_exact=True)


@pytest.mark.parametrize("name", ["recordings", "published_layers", "ensemble"])
def test_files_of_version_1_give_the_tables_that_their_release_gave(name, tmp_path):
    """Release 0.1.0 wrote these files from series with missing values, and the tables beside them."""
    folder = Path(__file__).parent / "version_1"
    history, expected = pd.read_csv(folder / "history.csv"), json.loads((folder / "expected.json").read_text())[name]
    bg.load(folder / f"{name}.nc").save(tmp_path / "again.nc")
    for result in (bg.load(folder / f"{name}.nc"), bg.load(tmp_path / "again.nc")):
        fit = getattr(result, "fit", result)
        tables = {
            "edges": result.edges.query("in_fit") if "in_fit" in result.edges else result.edges,
            "predict": fit.predict(history),
            "forecast": result.forecast(history, 2),
            "response": result.response("rain", "river"),
        }
        for key, columns in expected.items():
            pd.testing.assert_frame_equal(
                tables[key][list(columns)], pd.DataFrame(columns), check_dtype=False, check_index_type=False, rtol=1e-5
            )
    assert set(fit.kinds) == {"continuous"}
    assert fit.ranking["probability"].isna().all()
    assert fit.bootstrap(2).stability.sel(cause="rain", effect="river", lag=2) == 1


def test_a_loaded_ensemble_gives_the_same_bands(ensemble, tmp_path):
    ensemble.save(tmp_path / "ensemble.nc")
    loaded = bg.load(tmp_path / "ensemble.nc")
    assert isinstance(loaded, bg.DBNEnsemble)
    assert repr(loaded) == repr(ensemble)
    pd.testing.assert_frame_equal(loaded.forecast(steps=2), ensemble.forecast(steps=2), check_exact=True)
    pd.testing.assert_frame_equal(
        loaded.response("rain", "river"), ensemble.response("rain", "river"), check_exact=True
    )
