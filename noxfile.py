"""Checks and benchmarks, each in an environment of its own. `nox --list` shows them."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import nox

nox.options.sessions = ["tests", "studies", "lint", "types"]
nox.options.reuse_venv = "yes"

ROOT = Path(__file__).parent
BENCHMARKS = ["gem_speed", "gem_calls", "gem_sampling", "dbn_speed"]
WITH_PEERS = {"gem_speed", "dbn_speed"}
PEERS = ["tigramite", "lingam", "tick", "numpydoc", "six", "pandas"]


def newest_python() -> str:
    """The newest interpreter on the PATH or under pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = {sys.version_info.minor: sys.executable}
    found |= {
        minor: path
        for minor in range(12, 20)
        if (path := shutil.which(f"python3.{minor}"))
        and not subprocess.run([path, "-V"], capture_output=True).returncode
    }
    for path in pyenv.glob("versions/3.*/bin/python"):
        if version := re.fullmatch(r"3\.(\d+)\.\d+", path.parents[1].name):
            found[int(version[1])] = str(path)
    return found[max(found)]


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, the manual's examples among them."""
    session.install("-e", ".[test]")
    session.run("pytest", "-n", "auto", "--maxprocesses", "4", "-m", "not study", *session.posargs)


@nox.session
def studies(session: nox.Session) -> None:
    """Run the slow tests, which count how often a fit is right over many simulated data sets."""
    session.install("-e", ".[test]")
    session.run("pytest", "-n", "auto", "--maxprocesses", "4", "-m", "study", *session.posargs)


@nox.session(python=newest_python())
def newest(session: nox.Session) -> None:
    """Run the tests on the newest Python that is installed, with the newest libraries."""
    session.install("--upgrade", "--upgrade-strategy", "eager", "-e", ".[test]")
    session.run("pytest", "-n", "auto", "--maxprocesses", "4", *session.posargs)


@nox.session(reuse_venv=False)
def lowest(session: nox.Session) -> None:
    """Run the tests with every dependency at its lower bound."""
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    # The oldest pandas and matplotlib do not know the newest versions of these.
    session.install("python-dateutil<3", "pyparsing<3.2")
    session.install("-e", ".[test]", *(dependency.replace(">=", "==") for dependency in dependencies))
    dask_backend = "ignore:`apply_async` is deprecated"  # joblib 1.5 warns about its own code.
    session.run("pytest", "-n", "auto", "--maxprocesses", "4", "-W", dask_backend, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code."""
    session.install("ruff")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    """Run mypy on the package."""
    session.install("-e", ".", "mypy")
    session.run("mypy")


@nox.session
def notebooks(session: nox.Session) -> None:
    """Execute the notebooks. `nox -s notebooks -- --inplace` also renews their saved output."""
    session.install("-e", ".[notebooks]")
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        session.run("jupyter", "execute", "--timeout=180", *session.posargs, str(path))


@nox.session(reuse_venv=False)
@nox.parametrize("source", ["wheel", "git"], ids=["wheel", "git"])
def installed(session: nox.Session, source: str) -> None:
    """Install a built wheel, or the last commit, and run the demo outside the checkout."""
    folder = Path(session.create_tmp()).resolve()
    if source == "wheel":
        session.run("python", "-m", "pip", "wheel", "--no-deps", "--wheel-dir", str(folder), ".")
        session.install(*map(str, folder.glob("*.whl")))
    else:
        session.install(f"git+{ROOT.resolve().as_uri()}")
    with session.chdir(folder):
        session.run("bayesgem", "demo")


@nox.session
def bench(session: nox.Session) -> None:
    """Time the package beside its peers, or run the named benchmark: `nox -s bench -- gem_accuracy paper`."""
    session.install("-e", ".", "tabulate")
    for name in session.posargs[:1] or BENCHMARKS:
        peers = ["--peers", peers_python(session)] if name in WITH_PEERS else []
        session.run("python", "-m", f"benchmarks.{name}", *peers, *session.posargs[1:])


def peers_python(session: nox.Session) -> str:
    """Give the peers their own environment, as they pin older versions of NumPy and SciPy."""
    folder = Path(session.cache_dir) / "peers"
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    session.run("python", "-m", "venv", str(folder))
    session.run(str(python), "-m", "pip", "install", "--quiet", *PEERS, external=True)
    return str(python)
