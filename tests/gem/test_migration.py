"""Release 0.1.0 wrote the files in version_1, and the values beside them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesgem as bg

FOLDER = Path(__file__).parent / "version_1"


@pytest.mark.parametrize(("name", "code"), [("multipliers", {}), ("own_summary", {"summary": len})])
def test_a_file_of_version_1_gives_what_it_gave_and_survives_saving_again(name, code, tmp_path):
    old, wanted = bg.load(FOLDER / f"{name}.nc", **code), json.loads((FOLDER / "expected.json").read_text())[name]
    old.save(tmp_path / "again.nc")
    for fit in (old, bg.load(tmp_path / "again.nc", **code)):
        assert fit.edges[["cause", "effect", "rate_ratio", "probability"]].to_numpy().tolist() == wanted["edges"]
        assert fit.statements["verdict"].tolist() == wanted["verdicts"]
        assert fit.baselines["stream_sd"].tolist() == pytest.approx(wanted["stream_sd"])
        np.testing.assert_allclose(fit.rates["mean"], wanted["mean"], atol=1e-6)
        assert fit.log_likelihood(fit.log) == pytest.approx(wanted["log_likelihood"], abs=0.2)
        assert fit.intensity("B", fit.log.streams[0])["rate"].max() == pytest.approx(wanted["intensity"], rel=0.03)
        np.testing.assert_allclose(fit.forecast(fit.log, 24, draws=5000)["mean"], wanted["forecast"], rtol=0.07)
    drawn = old.sample()["posterior"]["rate"].mean(["chain", "draw"])
    np.testing.assert_allclose(drawn, wanted["mean"], rtol=0.06)
    assert old.ranking.iloc[0][["cause", "effect"]].tolist() == ["A", "B"]
    assert old.explain().groupby(["stream", "time", "label"])["probability"].sum().round(6).eq(1).all()
    assert isinstance(old.backtest(24, folds=1), pd.DataFrame)
    assert old.response("A", "B")["mean"].max() > 0
    assert "a table for 3 labels" in old.summary()
