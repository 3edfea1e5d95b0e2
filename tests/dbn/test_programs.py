"""Compiled programs on disk. A new `Programs` of the same function stands for a new process."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from bayesgem.dbn import programs
from bayesgem.dbn.programs import Programs

VALUES = np.arange(3, dtype=np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYESGEM_CACHE_DIR", str(tmp_path / "cache"))
    with jax.default_device("cpu"):
        yield tmp_path / "cache"


def power(values, exponent):
    return values**exponent


def anew(*, may_compile=True):
    function = Programs(power, ("exponent",))
    if not may_compile:
        function.jitted = None
    return function


def test_each_shape_type_and_static_argument_gets_back_its_own_program():
    cases = [(VALUES, 2), (VALUES, 3), (VALUES[:2], 2), (VALUES.astype(np.int32), 2)]
    for function in (anew(), anew(may_compile=False)):
        for values, exponent in cases:
            np.testing.assert_array_equal(function(values, exponent), values**exponent, strict=True)


def test_double_precision_is_not_served_a_single_precision_program():
    assert anew()(np.ones(2), 2).dtype == np.float32
    with jax.enable_x64(True):
        assert anew()(np.ones(2), 2).dtype == np.float64


def test_another_build_compiles_its_own(folder, monkeypatch):
    anew()(VALUES, 2)
    monkeypatch.setattr(programs, "_build", lambda: "another processor")
    anew()(VALUES, 2)
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: content[:-9] + bytes(9)])
def test_a_damaged_file_is_replaced(folder, damage):
    anew()(VALUES, 2)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    for function in (anew(), anew(may_compile=False)):
        np.testing.assert_array_equal(function(VALUES, 2), [0, 1, 4])


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file")
    np.testing.assert_array_equal(anew()(VALUES, 2), [0, 1, 4])
    assert folder.read_text() == "a file"


def test_a_user_without_a_home_can_fit(monkeypatch):
    monkeypatch.setenv("BAYESGEM_CACHE_DIR", "~no-such-user/cache")
    np.testing.assert_array_equal(anew()(VALUES, 2), [0, 1, 4])


def test_the_oldest_programs_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(programs, "MOST_FILES", 3)
    folder.mkdir()
    (folder / "notes.txt").touch()
    for exponent in range(1, 6):
        anew()(VALUES, exponent)
    assert sorted(path.suffix for path in folder.iterdir()) == [".program"] * 3 + [".txt"]
    np.testing.assert_array_equal(anew(may_compile=False)(VALUES, 5), [0, 1, 32])


def test_a_second_process_fits_the_same_without_compiling():
    script = """
import sys, jax, bayesgem as bg
jax.config.update("jax_platforms", "cpu")
if sys.argv[1] == "second":
    jax.stages.Lowered.compile = None
series, _ = bg.simulate.random_dbn("index", n_variables=3, n_rows=200, max_lag=1)
print(bg.fit_dbn(series, max_lag=1, l1=0.005, l2=0.01, threshold=0.3).edges.to_csv())
"""
    first, second = (subprocess.check_output([sys.executable, "-c", script, which]) for which in ("first", "second"))
    assert first == second
    assert b"x0" in first
