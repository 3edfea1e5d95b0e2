import errno
import json
import os
import pathlib
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import bayesgem as bg
from bayesgem import drafts, storage
from tests.small_fits import CAUSE, EFFECT, KINDS, small_fit

RECORD = storage.Record("example", {"values": np.arange(5000.0)}, {"name": "a"})


def saved_and_loaded(fit, folder):
    fit.save(folder / "fit.nc")
    return bg.load(folder / "fit.nc")


def assert_same(first, second, *getters):
    for get in getters:
        pd.testing.assert_frame_equal(get(first), get(second), check_exact=True)


def test_a_loaded_event_model_gives_the_same_tables_samples_and_forecasts(tmp_path):
    fit = small_fit("gem")
    loaded = saved_and_loaded(fit, tmp_path)
    tables = ("edges", "edge_probabilities", "window_probabilities", "rates", "statements")
    assert_same(fit, loaded, *(lambda f, name=name: getattr(f, name) for name in tables))
    assert_same(
        fit, loaded, lambda f: f.log.to_frame(), lambda f: f.forecast(f.log, "3h"), lambda f: f.simulate().to_frame()
    )
    np.testing.assert_array_equal(fit.sample(20).posterior["rate"], loaded.sample(20).posterior["rate"])
    assert (loaded.log_likelihood(fit.log), repr(loaded)) == (fit.log_likelihood(fit.log), repr(fit))


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_loaded_network_gives_the_same_tables_and_forecasts(kind, tmp_path):
    fit = small_fit(kind)
    loaded = saved_and_loaded(fit, tmp_path)
    assert (type(loaded), repr(loaded)) == (type(fit), repr(fit))
    assert_same(fit, loaded, lambda f: f.edges, lambda f: f.forecast(None, 3), lambda f: f.response(CAUSE, EFFECT, 1))
    if kind == "dbn":
        assert_same(fit, loaded, lambda f: f.statements, lambda f: f.predict(), lambda f: f.series.to_frame())
    cube = "strengths" if kind == "dbn" else "stability"
    xr.testing.assert_identical(getattr(fit, cube), getattr(loaded, cube))


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_names_its_format_libraries_and_seed(kind, tmp_path):
    small_fit(kind).save(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        assert tree.attrs["format_version"] == storage.FORMAT_VERSION
        assert json.loads(tree.attrs["library_versions"])["numpy"] == np.__version__
        assert any('"seed": 0' in group.attrs["record"] for group in tree.subtree)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", range(1, storage.FORMAT_VERSION + 1))
def test_files_of_every_format_version_still_load(version, kind):
    """`python -m tests.stored.write` made these files, and the values beside them."""
    folder = pathlib.Path(__file__).parent / "stored" / f"version_{version}"
    fit = bg.load(folder / f"{kind}.nc")
    assert fit.edges[["cause", "effect"]].to_numpy().tolist() == [[CAUSE, EFFECT]]
    table = fit.rates["mean"] if kind == "gem" else fit.response(CAUSE, EFFECT, 1)["response"]
    np.testing.assert_allclose(table, json.loads((folder / "expected.json").read_text())[kind], rtol=1e-3, atol=1e-3)


def test_a_newer_format_is_refused(tmp_path):
    storage.write(tmp_path / "fit.nc", RECORD)
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        file.attrs["format_version"] = storage.FORMAT_VERSION + 1
    with pytest.raises(bg.InputError, match=r"newer.*Upgrade"):
        bg.load(tmp_path / "fit.nc")


def test_other_files_are_refused(tmp_path):
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    (tmp_path / "text.nc").write_text("cause,effect\n")
    (tmp_path / "empty.nc").touch()
    for name, message in [("other", "not a fit"), ("text", "damaged"), ("empty", "damaged"), ("absent", "no file")]:
        with pytest.raises(bg.InputError, match=message):
            bg.load(tmp_path / f"{name}.nc")


def test_damage_anywhere_is_noticed(tmp_path):
    path = tmp_path / "fit.nc"
    storage.write(path, RECORD)
    content = path.read_bytes()
    places = [*range(0, len(content), 101), len(content) - 40, len(content) - 1]
    for i in places:
        for damaged in (content[:i], content[:i] + bytes([content[i] ^ 1]) + content[i + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(bg.InputError, match="damaged"):
                storage.read(path)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("is_nameless", [True, False])
def test_an_interrupt_or_a_full_disk_leaves_the_earlier_file(failure, is_nameless, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    path.write_bytes(b"earlier")

    def fail(_):
        raise failure

    if not is_nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        small_fit("gem").save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"earlier", [path])


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_saving_again_keeps_a_private_file_private_and_a_link_a_link(tmp_path):
    (tmp_path / "fit.nc").touch(mode=0o600)
    (tmp_path / "link.nc").symlink_to(tmp_path / "fit.nc")
    storage.write(tmp_path / "link.nc", RECORD)
    assert (tmp_path / "fit.nc").stat().st_mode & 0o777 == 0o600
    assert storage.read(tmp_path / "fit.nc").kind == "example"


@pytest.mark.skipif(sys.platform != "linux", reason="needs files without a name")
def test_a_kill_leaves_no_draft(tmp_path):
    code = "import os, sys, bayesgem.drafts as d\nwith d.replacing(sys.argv[1], b'new'): os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "fit.nc"]).returncode == -9
    assert list(tmp_path.iterdir()) == []


def test_a_named_draft_lies_beside_its_target_and_an_old_one_is_removed(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    old, plain = tmp_path / ".bayesgem-0.draft", tmp_path / "plain"
    old.touch()
    os.utime(old, (0, 0))
    with drafts.replacing(tmp_path / "first", b"1"), drafts.replacing(tmp_path / "second", b"2"):
        assert [path.is_file() for path in tmp_path.iterdir()] == [True, True]
    plain.touch()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "first": b"1",
        "second": b"2",
        "plain": b"",
    }
    assert (tmp_path / "first").stat().st_mode == plain.stat().st_mode


def test_saving_into_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(bg.InputError, match="folder that does not exist"):
        storage.write(tmp_path / "absent" / "fit.nc", RECORD)


dtypes = st.sampled_from(["f8", "f4", "i8", "i4", "u1", "?", "M8[ns]", "M8[us]", "m8[s]", "U3"])
any_array = arrays.arrays(dtypes.map(np.dtype), arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5)
durations = st.integers(-(10**17), 10**17).map(pd.Timedelta)
states = st.recursive(
    scalars | durations, lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2), max_leaves=4
)
names = st.text(max_size=4) | st.sampled_from(["a", "a_axis0", "a_group", "a/b"])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.dictionaries(names, any_array, max_size=3), st.dictionaries(states, states, max_size=2), names)
def test_any_record_comes_back_exactly(tmp_path_factory, values, options, name):
    path = tmp_path_factory.getbasetemp() / "any.nc"
    child = storage.Record("child", values, {"options": storage.to_json(options)})
    storage.write(path, storage.Record("parent", values, children={name: child}))
    parent = storage.read(path)
    assert storage.from_json(parent.children[name].settings["options"]) == options
    for record in (parent, parent.children[name]):
        assert list(record.arrays) == list(values)
        for key, array in values.items():
            np.testing.assert_array_equal(record.arrays[key], array, strict=True)


@settings(derandomize=True, deadline=None, max_examples=8)
@given(
    st.lists(st.text(min_size=1, max_size=4).filter(str.strip), min_size=2, max_size=3),
    st.sampled_from([{}, {"unit": "s"}, {"unit": "h", "timezone": "America/Lima"}, {"start": 0, "end": 1000.5}]),
    st.sampled_from(["bic", "marginal"]),
    st.integers(0, 99),
)
def test_any_event_model_comes_back_the_same(tmp_path_factory, labels, reading, score, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"time": rng.integers(0, 1000, 40), "label": [labels[i] for i in rng.integers(len(labels), size=40)]}
    )
    fit = bg.fit_gem(
        frame, score=score, knowledge=bg.Require(cause=frame["label"][0], effect=frame["label"][1]), **reading
    )
    loaded = saved_and_loaded(fit, tmp_path_factory.getbasetemp())
    assert_same(fit, loaded, lambda f: f.edges, lambda f: f.rates, lambda f: f.log.to_frame(), lambda f: f.log.spans)
