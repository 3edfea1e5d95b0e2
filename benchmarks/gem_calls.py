"""Time every call of an event model, on a small and on real and large logs, beside another checkout.

    python -m benchmarks.gem_calls [--beside FOLDER] [--calls NAME ...] [LOG ...]

Each log gets a fresh process, after one run has filled Numba's cache on disk. Each call is timed the first time that
it is made, and without imports. A plot is saved as a PNG. A command is a process of its own, imports and all.
FOLDER is a checkout of another version, whose missing calls are left blank.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

SEED = 2028
# A real log's file, its keywords, and the horizon of its forecasts.
REAL = {
    "sepsis": ("events.csv", {"time": "Complete Timestamp"}, "7D"),
    "diabetes": ("events.csv", {}, "7D"),
    "alarms_24": ("events.csv", {}, 3600),
}
SIMULATED = {
    "small": (5, 5, 500),
    "300 labels": (300, 3, 1000),
    "4,400 streams": (5, 4400, 10),
    "44,000 streams": (5, 44_000, 10),
    "50,000 events": (20, 28, 1000),
    "500,000 events": (20, 280, 1000),
}


def time_calls(path: str, reading: dict[str, Any], horizon: Any, names: list[str]) -> dict[str, list[float]]:
    """Return the wall-clock and the processor's seconds of each call, and the peak megabytes after it."""
    import arviz  # noqa: F401
    import matplotlib.pyplot as plt

    import bayesgem as bg
    import bayesgem.plots

    warnings.simplefilter("ignore")
    held: dict[str, Any] = {}
    folder, read_events, fit_gem = tempfile.TemporaryDirectory(), bg.read_events, bg.fit_gem

    def pair() -> list[str]:
        return held["fit_gem"].edges.iloc[0, :2].tolist()

    def stream() -> str:
        log = held["read_events"]
        return log.streams[np.bincount(log.stream_index).argmax()]

    def with_statements() -> Any:
        edges = held["fit_gem"].edges.query("rate_ratio > 1").head(10)
        said = [bg.MoreLikely(cause=edge.cause, effect=edge.effect) for edge in edges.itertuples()]
        return fit_gem(held["read_events"], knowledge=said)

    def plot(name: str, source: str, *arguments: Any) -> None:
        getattr(bg.plots, name)(held[source], *arguments).figure.savefig(f"{folder.name}/plot.png")
        plt.close("all")

    def command(*words: Any) -> None:
        options = {"cwd": Path(bg.__file__).parents[1], "check": True, "capture_output": True}
        subprocess.run([sys.executable, "-m", "bayesgem", *map(str, words)], **options)

    out, flags = f"{folder.name}/out", [word for name, value in reading.items() for word in (f"--{name}", value)]
    calls = {
        "read_events": lambda: read_events(path, **reading),
        "fit_gem": lambda: fit_gem(held["read_events"]),
        "forecast": lambda: held["fit_gem"].forecast(held["read_events"], horizon),
        "sample": lambda: held["fit_gem"].sample(),
        "rates": lambda: held["fit_gem"].rates,
        "log_likelihood": lambda: held["fit_gem"].log_likelihood(held["read_events"]),
        "intensity": lambda: held["fit_gem"].intensity(pair()[1], stream()),
        "paths": lambda: held["fit_gem"].paths(held["read_events"], horizon, draws=10),
        "next_event": lambda: held["fit_gem"].next_event(held["read_events"]),
        "explain": lambda: held["fit_gem"].explain(),
        "response": lambda: held["fit_gem"].response(*pair()),
        "simulate": lambda: held["fit_gem"].simulate(),
        "check": lambda: held["fit_gem"].check(),
        "backtest": lambda: held["fit_gem"].backtest(horizon, folds=1),
        "save": lambda: held["fit_gem"].save(f"{folder.name}/fit.nc"),
        "load": lambda: bg.load(f"{folder.name}/fit.nc"),
        "plots.event_graph": lambda: plot("event_graph", "fit_gem"),
        "plots.edge_map": lambda: plot("edge_map", "fit_gem"),
        "plots.response": lambda: plot("response", "fit_gem", *pair()),
        "plots.window_posterior": lambda: plot("window_posterior", "fit_gem", *pair()),
        "plots.prior_posterior": lambda: plot("prior_posterior", "fit_gem", pair()[1]),
        "plots.timeline": lambda: plot("timeline", "fit_gem", pair()[1]),
        "plots.event_forecast": lambda: plot("event_forecast", "fit_gem", held["read_events"], horizon, stream()),
        "plots.count_check": lambda: plot("count_check", "check"),
        "plots.residual_check": lambda: plot("residual_check", "check"),
        "plots.explanation": lambda: plot("explanation", "explain"),
        "plots.backtest": lambda: plot("backtest", "backtest"),
        "fit_gem, statements": with_statements,
        "plots.prior_posterior, statements": lambda: plot("prior_posterior", "fit_gem, statements", pair()[1]),
        "bayesgem gem": lambda: command("gem", path, *flags, "--out", out),
        "bayesgem show": lambda: command("show", f"{out}/fit.nc"),
        "bayesgem forecast": lambda: command("forecast", out, "--horizon", horizon),
        "bayesgem explain": lambda: command("explain", out, "--stream", stream()),
    }
    found = {}
    for name, call in calls.items():
        if name in ("read_events", "fit_gem", *(names or calls)):
            started = time.perf_counter(), sum(os.times()[:4])
            try:
                held[name] = call()
            except AttributeError, KeyError, TypeError, subprocess.CalledProcessError:
                if Path(bg.__file__).parents[1] == Path(__file__).parents[1]:
                    raise
                continue
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
            found[name] = [time.perf_counter() - started[0], sum(os.times()[:4]) - started[1], peak]
    return found


def job_of(name: str, folder: str) -> list[Any]:
    import bayesgem as bg
    from benchmarks.common import DATA

    if name in REAL:
        file, reading, horizon = REAL[name]
        path = DATA / "events" / name / file
        if name.startswith("alarms"):
            reading = dict(zip(("start", "end"), pd.read_csv(path)["time"].agg(["min", "max"]).tolist(), strict=True))
        return [str(path), reading, horizon]
    n_labels, n_streams, duration = SIMULATED[name]
    activity = np.random.default_rng(SEED).gamma(4, 1 / 4, n_streams)
    model, path = bg.simulate.random_event_model(n_labels, seed=SEED), f"{folder}/{n_labels}_{n_streams}.csv"
    log = bg.simulate.events(model, n_streams=n_streams, duration=duration, activity=activity, seed=SEED)
    log.to_frame().to_csv(path, index=False)
    return [path, {"start": 0, "end": duration}, duration / 5]


def in_checkout(checkout: Path, job: list[Any]) -> pd.DataFrame:
    script = f"import runpy, sys; sys.path.insert(0, {str(checkout)!r}); runpy.run_path({__file__!r}, run_name='job')"
    printed = subprocess.run([sys.executable, "-c", script, json.dumps(job)], stdout=subprocess.PIPE, check=True).stdout
    return pd.DataFrame(json.loads(printed), index=["s", "CPU s", "peak MB"]).T


def main() -> None:
    from benchmarks.common import print_table

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", nargs="*", help=f"any of {', '.join([*SIMULATED, *REAL])}; by default all")
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--calls", nargs="*", default=[])
    asked, here = parser.parse_args(), Path(__file__).resolve().parents[1]
    with tempfile.TemporaryDirectory() as folder:
        for checkout in filter(None, (here, asked.beside)):
            in_checkout(checkout, [*job_of("small", folder), asked.calls])
        for name in asked.logs or [*SIMULATED, *REAL]:
            job = [*job_of(name, folder), asked.calls]
            table = in_checkout(here, job)
            if asked.beside:
                table = table.join(in_checkout(asked.beside, job).add_prefix("other: "))
                table["times faster"] = table["other: s"] / table["s"]
            print_table(table.reset_index(names="call"), name)


if __name__ == "__main__":
    main()
elif __name__ == "job":
    print(json.dumps(time_calls(*json.loads(sys.argv[1]))))
