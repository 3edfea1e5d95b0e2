"""The time of every call, plot and command on a DBN, and of the main jobs beside another checkout of the package.

    python -m benchmarks.dbn_calls calls
    python -m benchmarks.dbn_calls jobs [--other CHECKOUT] [--only WORD ...]

Each job runs in fresh processes, and imports do not count. "Cold" starts without any of JAX's programs on disk, "first"
is the first call of the next process, and "later" the median of its further calls. A plot is saved as a PNG, and a
command is a process of its own, imports and all.
"""

import argparse
import importlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import pandas as pd

import bayesgem as bg

# Each job's series, the options of its fit, and its number of calls.
JOBS = {
    "additive, 20 variables": ("additive", {"max_lag": 3}, 6),
    "index, 20 variables": ("index", {"max_lag": 3}, 6),
    "poisson, 20 variables": ("poisson", {"max_lag": 3}, 6),
    "published method, additive": ("additive", {"max_lag": 3, "l1": 0.005, "l2": 0.01, "threshold": 0.3}, 6),
    "bootstrap(100), index": ("index", {"max_lag": 3}, 1),
    "web_server": ("web_server", {"max_lag": 3}, 1),
    "rivers": ("rivers", {"max_lag": 2}, 1),
    "150 variables, max_lag chosen too": ("wide", {}, 1),
}
LIMIT = 150  # seconds


def seconds_of(call: Callable[[], object], n_calls: int) -> list[float]:
    seconds = []
    for _ in range(n_calls):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return seconds


def run_job(name: str, path: str, stage: str) -> list[float]:
    importlib.import_module("bayesgem.dbn.learn")
    series, (_, options, n_calls) = bg.read_series(path), JOBS[name]
    n_calls = 1 if stage == "cold" else n_calls
    if name.startswith("bootstrap"):
        fit = bg.fit_dbn(series, **options)
        return seconds_of(lambda: fit.bootstrap(100).edges, n_calls)
    return seconds_of(lambda: bg.fit_dbn(series, **options).edges, n_calls)


def in_checkout(checkout: Path, cache: str, *job: object) -> list[float]:
    command = [sys.executable, __file__, "job", *map(str, job)]
    variables = os.environ | {"PYTHONPATH": str(checkout), "BAYESGEM_CACHE_DIR": cache}
    try:
        return json.loads(subprocess.check_output(command, env=variables, timeout=LIMIT))
    except subprocess.TimeoutExpired:
        return [math.nan]


def jobs(other: str | None, words: list[str]) -> None:
    from benchmarks.common import DATA, print_table

    here, rows = Path(__file__).parents[1], []
    checkouts = {"": here} | ({", other": Path(other)} if other else {})
    with tempfile.TemporaryDirectory() as folder:
        for name, (source, _, _) in JOBS.items():
            if words and not any(word in name for word in words):
                continue
            path, row = DATA / "series" / source / "series.csv", {"job": name}
            if source not in ("web_server", "rivers"):
                kind, size = ("index", 150) if source == "wide" else (source, 20)
                bg.simulate.random_dbn(kind, n_variables=size, seed=2027)[0].to_csv(
                    path := Path(folder, "series.csv"), index=False
                )
            with tempfile.TemporaryDirectory() as cache:
                row["cold"] = in_checkout(here, cache, name, path, "cold")[0]
                for label, checkout in checkouts.items():
                    first, *later = in_checkout(checkout, cache, name, path, "first")
                    row |= {f"first{label}": first, f"later{label}": statistics.median(later or [math.nan])}
            rows.append(row)
    print_table(pd.DataFrame(rows), f"Seconds; a job that is unfinished after {LIMIT} s is left blank")


def time_calls(n_variables: int, n_rows: int) -> dict[str, str]:
    import matplotlib.pyplot as plt

    series, _ = bg.simulate.random_dbn("mixed", n_variables=n_variables, n_rows=n_rows, max_lag=2, seed=31)
    fits: list[bg.DBNFit] = []

    def plot(name: str, *arguments: object) -> None:
        getattr(bg.plots, name)(*arguments).figure.savefig(Path(folder, "plot.png"))
        plt.close("all")

    def command(*words: object) -> None:
        subprocess.run([sys.executable, "-m", "bayesgem", *map(str, words)], check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as folder:
        series.to_csv(path := Path(folder, "series.csv"), index=False)
        out, os.environ["BAYESGEM_CACHE_DIR"] = Path(folder, "out"), str(Path(folder, "cache"))
        calls = {
            "fit_dbn": lambda: fits.append(bg.fit_dbn(series)),
            "edges": lambda: fits[0].edges,
            "ranking": lambda: fits[0].ranking,
            "predict": lambda: fits[0].predict(),
            "response": lambda: fits[0].response("x0", "x0"),
            "forecast, 24 steps": lambda: fits[0].forecast(steps=24),
            "paths, 24 steps, with do": lambda: fits[0].paths(steps=24, do={"x0": 1}),
            "total_effect, 10 steps": lambda: fits[0].total_effect("x0", "x2", 10),
            "explain": lambda: fits[0].explain(variable="x0"),
            "check": lambda: fits[0].check(),
            "backtest, 5 steps": lambda: fits[0].backtest(5),
            "bootstrap(10)": lambda: fits[0].bootstrap(10),
            "save and load": lambda: (fits[0].save(Path(folder, "fit.nc")), bg.load(Path(folder, "fit.nc"))),
            "plots.summary_graph": lambda: plot("summary_graph", fits[0]),
            "plots.unrolled_graph": lambda: plot("unrolled_graph", fits[0]),
            "plots.edge_map": lambda: plot("edge_map", fits[0]),
            "plots.response": lambda: plot("response", fits[0], "x0", "x0"),
            "plots.total_effect": lambda: plot("total_effect", fits[0], "x0", "x2"),
            "plots.series_forecast": lambda: plot("series_forecast", fits[0], series, 24, "x0"),
            "plots.prediction_check": lambda: plot("prediction_check", fits[0], "x0"),
            "plots.explanation": lambda: plot("explanation", fits[0].explain(variable="x0")),
            "bayesgem dbn": lambda: command("dbn", path, "--out", out),
            "bayesgem show": lambda: command("show", out),
            "bayesgem forecast": lambda: command("forecast", out, "--steps", 24),
            "bayesgem explain": lambda: command("explain", out, "--variable", "x0"),
        }
        return {name: "{:.2f} / {:.2f}".format(*seconds_of(call, 2)) for name, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["calls", "jobs", "job"])
    parser.add_argument("job", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--other", metavar="CHECKOUT")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD", help="the jobs whose names have one")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.table == "job":
        print(json.dumps(run_job(*arguments.job)))
    elif arguments.table == "jobs":
        jobs(arguments.other, arguments.only)
    else:
        from benchmarks.common import print_table

        table = pd.DataFrame({f"{d} x {n:,}": time_calls(d, n) for d, n in ((5, 500), (20, 5000))})
        print_table(table.reset_index(names="call"), "Seconds of the first and the second call, by variables x rows")


if __name__ == "__main__":
    main()
