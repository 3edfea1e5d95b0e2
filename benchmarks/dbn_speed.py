"""Time, peak memory and F1 of the DBN learner, beside the plain baseline and its peers.

    python -m benchmarks.dbn_speed [--peers PYTHON] [--large] [--kind KIND]

Every row runs in a fresh process, without stored programs. "First" includes compilation and not imports; "later" is the
median of further calls. PYTHON is an interpreter that has tigramite and lingam.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesgem as bg
from bayesgem.simulate.series import random_dbn
from benchmarks.common import print_table
from benchmarks.measure import measure

MAX_LAG = 3
SEED = 2027
GIVEN = {"l1": 0.005, "l2": 0.01, "threshold": 0.3}
OPTIONS: dict[str, dict[str, Any]] = {
    "given": GIVEN | {"max_lag": MAX_LAG},
    "given, device solver": GIVEN | {"max_lag": MAX_LAG, "solver": "device"},
    "defaults": {"max_lag": MAX_LAG},
    "defaults, max_lag too": {},
}
PEERS = {"PCMCI+": "pcmci", "VARLiNGAM": "varlingam"}
BOOTSTRAP = "bootstrap(100), "


def run_case(method: str, path: str, later_calls: int) -> dict[str, Any]:
    """Time one method, in this process."""
    from bayesgem.dbn import learn
    from benchmarks.dbn_baseline import fit_baseline

    values = np.load(path)
    fit = learn.fit_dbn(values, **OPTIONS[method.removeprefix(BOOTSTRAP)]) if method.startswith(BOOTSTRAP) else None

    def find_edges() -> list:
        if method == "plain baseline":
            kept = np.argwhere(fit_baseline(values, MAX_LAG).strengths > GIVEN["threshold"])
            return [[f"x{cause}", f"x{effect}", lag] for lag, cause, effect in kept.tolist()]
        edges = (
            fit.bootstrap(100).edges.query("stability > 0.5") if fit else learn.fit_dbn(values, **OPTIONS[method]).edges
        )
        return edges[["cause", "effect", "lag"]].to_numpy().tolist()

    seconds = []
    for _ in range(1 + later_calls):
        started = time.perf_counter()
        edges = find_edges()
        seconds.append(time.perf_counter() - started)
    return {"first": seconds[0], "later": statistics.median(seconds[1:] or seconds), "edges": edges}


def run_cases(kind: str, n_variables: int, n_rows: int, methods: dict[str, int], peers: str | None) -> list[dict]:
    """One row per method on one series; ``methods`` maps each to its number of later calls."""
    series, truth = random_dbn(kind, n_variables=n_variables, n_rows=n_rows, max_lag=MAX_LAG, seed=SEED)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "series.npy")
        np.save(path, series.to_numpy())
        for method, later_calls in methods.items():
            if method not in PEERS:
                command = [sys.executable, "-m", "benchmarks.dbn_speed", "--case", method, path, later_calls]
            elif peers:
                command = [peers, Path(__file__).with_name("peers_series.py"), PEERS[method], path, MAX_LAG]
            else:
                continue
            os.environ["BAYESGEM_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
            result, _, megabytes = measure(command)
            rows.append(
                {
                    "d": n_variables,
                    "rows": n_rows,
                    "method": method,
                    "first (s)": result["first"],
                    "later (s)": result["later"] if later_calls else np.nan,
                    "peak (MB)": round(megabytes),
                    "F1": bg.compare(result["edges"], truth)["f1"],
                }
            )
    return rows


def ratios(table: pd.DataFrame) -> pd.DataFrame:
    indexed = table.set_index(["method", "d", "rows"])

    def cell(method: str, column: str = "later (s)", d: int = 20, rows: int = 1000) -> float:
        return indexed[column].get((method, d, rows), np.nan)

    first, peak = "first (s)", "peak (MB)"
    lines = [
        ("given, first call, against the baseline", cell("plain baseline", first) / cell("given", first), 12, 25),
        ("given, later calls, against the baseline", cell("plain baseline", first) / cell("given"), 35, 80),
        ("given, later calls, against PCMCI+", cell("PCMCI+", first) / cell("given"), 8, 20),
        ("given, later calls, against VARLiNGAM", cell("VARLiNGAM", first) / cell("given"), 2, 4),
    ]
    for d in (20, 40):
        for method, column in (("defaults", first), ("defaults", "later (s)"), ("defaults, max_lag too", "later (s)")):
            speedup = cell("PCMCI+", first, d) / cell(method, column, d)
            lines.append((f"{method}, {column[:5]}, against PCMCI+ at d={d}", speedup, 1, 3))
    for method in (BOOTSTRAP + "given", BOOTSTRAP + "defaults"):
        lines.append((f"{method}, against 100 later given fits", 100 * cell("given") / cell(method, first), 1.5, 4))
    for method in ("given", "defaults"):
        for column, name, most in (("later (s)", "time", 12), (peak, "memory", 10)):
            growth = cell(method, column, rows=10_000) / cell(method, column)
            lines.append((f"{method}: {name} for ten times the rows (at most)", growth, most, np.nan))
    return pd.DataFrame(lines, columns=["path", "ratio", "floor", "goal"]).dropna(subset="ratio")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--large", action="store_true", help="add 100 variables with 5000 rows")
    parser.add_argument("--kind", default="index", choices=["additive", "index", "poisson"], help="the simulator")
    parser.add_argument("--case", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        method, path, later_calls = arguments.case
        print(json.dumps(run_case(method, path, int(later_calls))))
        return

    ours = {"given": 5, "defaults": 3, "defaults, max_lag too": 1}
    only_at_20 = {"given, device solver": 2, BOOTSTRAP + "given": 0, BOOTSTRAP + "defaults": 0, "plain baseline": 0}
    cases = [
        (20, 1000, ours | only_at_20 | dict.fromkeys(PEERS, 0)),
        (40, 1000, ours | dict.fromkeys(PEERS, 0)),
        (20, 10_000, {"given": 1, "defaults": 1}),
        *[(100, 5000, {"given": 0, "defaults": 0})] * arguments.large,
    ]
    table = pd.DataFrame([row for case in cases for row in run_cases(arguments.kind, *case, arguments.peers)])
    print_table(table, f"DBN speed on the {arguments.kind} simulator, max_lag={MAX_LAG}")
    print_table(ratios(table), "Times faster, unless a row says otherwise")


if __name__ == "__main__":
    main()
