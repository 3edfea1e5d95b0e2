"""What the tests and the package's doctests share."""

import sys

import matplotlib
import pytest

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _leave_nothing_behind(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
