"""Time, peak memory and F1 of the event learner, beside tick's ADM4.

    python -m benchmarks.gem_speed [--peers PYTHON] [--large]

Every row runs in a fresh process, after one run has filled Numba's cache on disk. "First" includes loading that cache,
and not imports or reading; "later" is a second call. PYTHON is an interpreter that has tick.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesgem as bg
from benchmarks.common import DATA, print_table
from benchmarks.measure import measure

SEED = 2027


def run_case(score: str, path: str, calls: int) -> dict[str, Any]:
    """Time one score, in this process. All streams are observed from the log's first event to its last."""
    warnings.simplefilter("ignore", bg.ConvergenceWarning)
    read_events, fit_gem = bg.read_events, bg.fit_gem
    started = time.perf_counter()
    log = read_events(path)
    log = read_events(log, start=log.times.min(), end=log.times.max())
    seconds = [time.perf_counter() - started]
    for _ in range(calls):
        started = time.perf_counter()
        edges = fit_gem(log, score=score).edges[["cause", "effect"]].to_numpy().tolist()
        seconds.append(time.perf_counter() - started)
    return {"read": seconds[0], "first": seconds[1], "later": seconds[2] if calls > 1 else np.nan, "edges": edges}


def ours(name: str, score: str, path: Path, truth: pd.DataFrame, calls: int = 2) -> dict[str, Any]:
    result, _, megabytes = measure([sys.executable, "-m", "benchmarks.gem_speed", "--case", score, path, calls])
    times = {f"{step} (s)": result[step] for step in ("read", "first", "later")}
    f1 = bg.compare(result["edges"], truth, self_loops=False)["f1"]
    return {"log": name, "method": score, **times, "peak (MB)": round(megabytes), "F1": f1}


def adm4(name: str, peers: str, path: Path, truth: pd.DataFrame) -> dict[str, Any]:
    """ADM4 gives strengths and no graph, so it gets the threshold that suits the truth best."""
    result, _, megabytes = measure([peers, Path(__file__).with_name("peers_events.py"), path])
    edges = pd.DataFrame(result["edges"], columns=["cause", "effect", "strength"])
    cuts = edges["strength"].quantile(np.linspace(0, 0.98, 50))
    f1 = max(bg.compare(edges[edges["strength"] > cut], truth, self_loops=False)["f1"] for cut in cuts)
    return {"log": name, "method": "ADM4", "first (s)": result["first"], "peak (MB)": round(megabytes), "F1": f1}


def simulated(folder: str, n_labels: int, n_events: int) -> tuple[str, Path, pd.DataFrame]:
    model = bg.simulate.random_event_model(n_labels, seed=SEED)
    per_stream = bg.simulate.events(model, n_streams=5, seed=SEED).n_events / 5
    log = bg.simulate.events(model, n_streams=round(n_events / per_stream), seed=SEED)
    path = Path(folder, f"{n_labels}_{n_events}.csv")
    log.to_frame().to_csv(path, index=False)
    return f"{n_events:,} events, {n_labels} labels", path, model.edges


def start_up() -> pd.DataFrame:
    commands = {"import bayesgem": ["-c", "import bayesgem"], "bayesgem --help": ["-m", "bayesgem", "--help"]}
    rows = []
    for name, command in commands.items():
        seconds = []
        for _ in range(5):
            started = time.perf_counter()
            subprocess.run([sys.executable, *command], check=True, capture_output=True)
            seconds.append(time.perf_counter() - started)
        rows.append({"command": name, "seconds": np.median(seconds)})
    return pd.DataFrame(rows)


def ratios(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows).set_index(["method", "log"])
    lines = []
    for score, floor, goal in (("bic", 2, 10), ("marginal", 0.25, 2)):
        own = table.loc[score]
        for call in ("first", "later") if "ADM4" in table.index else ():
            speedup = table.loc["ADM4", "first (s)"].iloc[0] / own.loc["alarms_24", f"{call} (s)"]
            lines.append((f"{score}, {call} call, against ADM4", speedup, floor, goal))
        small, large = (own.loc[f"{size:,} events, 20 labels"] for size in (50_000, 500_000))
        for column, name, most in (("later (s)", "time", 12), ("peak (MB)", "memory", 10)):
            lines.append(
                (f"{score}: {name} for ten times the events (at most)", large[column] / small[column], most, np.nan)
            )
    return pd.DataFrame(lines, columns=["path", "ratio", "floor", "goal"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--large", action="store_true", help="add 5 million events with 100 labels")
    parser.add_argument("--case", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        score, path, calls = arguments.case
        print(json.dumps(run_case(score, path, int(calls))))
        return

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        logs = [simulated(folder, 20, size) for size in (50_000, 500_000)]
        ours("", "marginal", *logs[0][1:], calls=1)
        if (alarms := DATA / "events" / "alarms_24").is_dir():
            logs.insert(0, ("alarms_24", alarms / "events.csv", pd.read_csv(alarms / "truth.csv", dtype=str)))
            rows += [adm4(logs[0][0], arguments.peers, *logs[0][1:])] if arguments.peers else []
        rows += [ours(name, score, path, truth) for name, path, truth in logs for score in ("bic", "marginal")]
        if arguments.large:
            name, path, truth = simulated(folder, 100, 5_000_000)
            rows.append(ours(name, "marginal", path, truth, calls=1))
    print_table(pd.DataFrame(rows, columns=list(rows[-1])), "Event models; F1 without self-loops")
    print_table(ratios(rows), "Times faster, unless a row says otherwise")
    print_table(start_up(), "Start-up")


if __name__ == "__main__":
    main()
