"""Ordinary machines and arguments that must not crash a fit."""

import builtins

import jax
import numpy as np
import pytest
import xarray as xr
from numba.core import caching

import bayesgem as bg
from bayesgem.compiled import kernel


@pytest.fixture(scope="module")
def fit():
    return bg.fit_gem(bg.simulate.events(bg.simulate.paper_model(1), duration=200), parents={"D": {"A": 15}})


def test_a_kernel_compiles_where_no_cache_can_be_written(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)

    @kernel
    def doubled(values):
        return 2 * values

    assert doubled(np.ones(2)).tolist() == [2, 2]
    assert isinstance(doubled._cache, caching.NullCache)


def test_draws_are_returned_where_arviz_cannot_write_to_the_home(fit, monkeypatch):
    def guarded(name, *others, real=builtins.__import__, **options):
        if name == "arviz":
            raise PermissionError
        return real(name, *others, **options)

    monkeypatch.setattr(builtins, "__import__", guarded)
    assert isinstance(fit.sample(10), xr.DataTree)


def test_a_huge_seed_is_saved_with_the_fit_and_the_draws(fit, tmp_path):
    fit.sample(10, seed=2**100).to_netcdf(str(tmp_path / "draws.nc"))
    with xr.open_datatree(tmp_path / "draws.nc", engine="h5netcdf") as tree:
        assert int(tree["posterior"].attrs["seed"]) == 2**100
    bg.fit_gem(fit.log, seed=2**100).save(tmp_path / "fit.nc")
    assert bg.load(tmp_path / "fit.nc").settings["seed"] == 2**100


@pytest.mark.filterwarnings("ignore::bayesgem.ConvergenceWarning")
@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_numpyro_keeps_to_the_cpu(fit, method):
    """There is no such device, so any work that went to the default one would fail."""
    with jax.default_device("tpu"):
        rates = fit.sample(20, chains=1, method=method)["posterior"]["rate"]
    assert (rates > 0).all()
