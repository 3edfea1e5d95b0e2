import numpy as np
import pandas as pd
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


def test_a_loaded_ensemble_gives_the_same_bands(ensemble, tmp_path):
    ensemble.save(tmp_path / "ensemble.nc")
    loaded = bg.load(tmp_path / "ensemble.nc")
    assert isinstance(loaded, bg.DBNEnsemble)
    assert repr(loaded) == repr(ensemble)
    pd.testing.assert_frame_equal(loaded.forecast(steps=2), ensemble.forecast(steps=2), check_exact=True)
    pd.testing.assert_frame_equal(
        loaded.response("rain", "river"), ensemble.response("rain", "river"), check_exact=True
    )
