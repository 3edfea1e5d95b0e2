"""What the tests and the package's doctests share."""

import os
import sys
import tempfile

import matplotlib
import pytest

matplotlib.use("agg")


def pytest_configure(config):
    """Keep compiled programs out of the user's cache. The workers of a run inherit its folder, and share them."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["BAYESGEM_CACHE_DIR"] = folder.name


@pytest.fixture(autouse=True)
def _leave_nothing_behind(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
