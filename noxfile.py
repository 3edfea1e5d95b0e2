"""Checks and benchmarks, each in an environment of its own. `nox --list` shows them."""

import os
import tomllib
from pathlib import Path

import nox

nox.options.sessions = ["tests", "studies", "lint", "types"]
nox.options.reuse_venv = "yes"

ROOT = Path(__file__).parent
BENCHMARKS = ["gem_speed", "gem_calls", "gem_sampling", "dbn_speed"]
WITH_PEERS = {"gem_speed", "dbn_speed"}
PEERS = ["tigramite", "tick", "numpydoc", "six", "pandas"]
# lingam pins a SciPy that has no build for this Python. It runs on a later one, so its other needs are named here.
LINGAM_NEEDS = ["autograd", "graphviz", "networkx", "psy", "pygam", "scikit-learn", "semopy", "statsmodels"]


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


@nox.session(reuse_venv=False)
def lowest(session: nox.Session) -> None:
    """Run the tests with every dependency at its lower bound."""
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    session.install("-e", ".[test]", *(dependency.replace(">=", "==") for dependency in dependencies))
    session.run("pytest", "-n", "auto", "--maxprocesses", "4", *session.posargs)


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
    session.run(str(python), "-m", "pip", "install", "--quiet", *PEERS, *LINGAM_NEEDS, external=True)
    session.run(str(python), "-m", "pip", "install", "--quiet", "--no-deps", "lingam", external=True)
    return str(python)
