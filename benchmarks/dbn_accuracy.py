"""Accuracy of the DBN learner, with default settings apart from max_lag unless a table says otherwise.

    python -m benchmarks.dbn_accuracy [SECTION ...] [--seeds N] [--first-seed S]

The sections published, simulated, lorenz, fmri, real and stability read the public data; the others simulate their own.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import scipy.stats

import bayesgem as bg
from bayesgem.dbn import bayesian
from bayesgem.simulate.recorded import KINDS as RECORDED
from bayesgem.simulate.series import lorenz96, random_dbn
from benchmarks.common import DATA, print_table

SERIES = DATA / "series"
PUBLISHED = {"l1": 0.005, "l2": 0.01, "threshold": 0.3}
KINDS = ("additive", "index", "poisson")
MAX_LAGS = {
    "rivers": 2,
    "danube": 2,
    "web_server": 3,
    "medical": 2,
    "dream3_ecoli1": 2,
    "dream3_yeast1": 2,
    "finance": 3,
}


def load(folder: Path) -> tuple[bg.Series, pd.DataFrame]:
    return bg.read_series(next(folder.glob("series.csv*"))), pd.read_csv(
        folder / "truth.csv", dtype={"cause": str, "effect": str}
    )


def f1(fit: bg.DBNFit, truth: pd.DataFrame, **options: bool) -> float:
    return bg.compare(fit.edges, truth, **options)["f1"]


def auroc(fit: bg.DBNFit, truth: pd.DataFrame) -> float:
    """Of the order of ``ranking``, without self-loops."""
    pairs = fit.ranking.query("cause != effect").set_index(["cause", "effect"]).index
    true, places = pairs.isin(list(zip(truth.cause, truth.effect, strict=True))), np.arange(len(pairs))
    return scipy.stats.mannwhitneyu(places[~true], places[true]).statistic / (true.sum() * (~true).sum())


def with_mean(rows: list[dict]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    return pd.DataFrame([*rows, {table.columns[0]: "mean", **table.iloc[:, 1:].mean()}])


def references() -> Iterator[tuple[pd.Series, bg.Series, pd.DataFrame]]:
    for _, reference in pd.read_csv(SERIES / "simulated" / "reference.csv").iterrows():
        yield reference, *load(SERIES / "simulated" / reference["case"])


def published(seeds: range) -> None:
    rows = []
    for reference, series, truth in references():
        fit = bg.fit_dbn(series, max_lag=3, **PUBLISHED)
        excess = 100 * (fit.objective / reference["objective"] - 1)
        rows.append(
            {"case": reference["case"], "objective": fit.objective, "% above authors'": excess}
            | {"F1": f1(fit, truth), "authors' F1": reference["f1"]}
        )
    print_table(with_mean(rows), "The published settings: l1=0.005, l2=0.01, threshold=0.3")


def simulated(seeds: range) -> None:
    rows = [
        {"case": reference["case"], "F1": f1(bg.fit_dbn(series, max_lag=3), truth)}
        | {"authors', best threshold": reference["f1_best_threshold"], "PCMCI+": reference["f1_pcmci"]}
        for reference, series, truth in references()
    ]
    print_table(with_mean(rows), "Series from the authors' simulators")


def recorded(seeds: range) -> None:
    rows = []
    for kind in RECORDED:
        cases = [random_dbn(kind, n_variables=6, max_lag=2, seed=seed) for seed in seeds]
        fits = [(bg.fit_dbn(series), truth) for series, truth in cases]
        scores = [(f1(*own), f1(*own, by_lag=False, self_loops=False)) for own in fits]
        rows.append({"kind": kind, **dict(zip(("F1 per lag", "F1 of pairs"), np.mean(scores, axis=0), strict=True))})
    print_table(with_mean(rows), f"Six variables, 1000 rows, max_lag chosen too, {len(seeds)} seeds")


def rows(seeds: range) -> None:
    table = []
    for kind in KINDS:
        cases = [random_dbn(kind, n_variables=6, n_rows=60_000, max_lag=2, seed=seed) for seed in seeds]
        table.append(
            {"kind": kind}
            | {
                f"{n:,}": np.mean([f1(bg.fit_dbn(series[:n], max_lag=2), truth) for series, truth in cases])
                for n in (3000, 15_000, 60_000)
            }
        )
    print_table(with_mean(table), f"F1 by the number of rows; six variables, {len(seeds)} seeds")


def calibration(seeds: range) -> None:
    tables = []
    for kind in KINDS:
        for seed in seeds:
            series, truth = random_dbn(kind, n_rows=300, seed=seed)
            chances = bg.fit_dbn(series, max_lag=3).edge_probabilities.to_series()
            true = chances.index.isin(truth.set_index(["lag", "cause", "effect"]).index)
            tables.append(pd.DataFrame({"probability": chances.to_numpy(), "true": true}).query("probability > 0.1"))
    edges = pd.concat(tables, ignore_index=True)
    bins = edges.groupby(pd.cut(edges["probability"], [0.1, 0.3, 0.5, 0.7, 0.9, 1.01]), observed=True)
    table = bins.mean().assign(edges=bins.size()).reset_index(drop=True)
    error = np.average((table["probability"] - table["true"]).abs(), weights=table["edges"])
    print_table(table, f"Ten variables, 300 rows, {len(seeds)} seeds per simulator: calibration error {error:.3f}")


def probabilities(series: object, **options: int) -> pd.Series:
    return bg.fit_dbn(series, **options).edge_probabilities.to_series()


def stability(seeds: range) -> None:
    sets = {kind: (random_dbn(kind, seed=seeds[0])[0], 3) for kind in KINDS}
    sets |= {name: (load(SERIES / name)[0], MAX_LAGS[name]) for name in ("rivers", "web_server")}
    rows = []
    for name, (series, max_lag) in sets.items():
        first = probabilities(series, max_lag=max_lag)
        with mock.patch.object(bayesian, "SEARCH_SEED", 1):
            others = {"search": probabilities(series, max_lag=max_lag)}
        for changed, second in (others | {"seed": probabilities(series, max_lag=max_lag, seed=1)}).items():
            moves, is_edge = (first - second).abs(), np.maximum(first, second) > 0.5
            row = {"data": name, "another": changed, "edges": is_edge.sum(), "largest move": moves.max()}
            rows.append(row | {"share above 0.3": np.mean(moves[is_edge] > 0.3)})
    print_table(pd.DataFrame(rows), "How far probabilities move; the edges are those above 0.5 in either fit")


def lorenz(seeds: range) -> None:
    sets = {
        "public, forcing 10, d=20": [load(folder) for folder in sorted((SERIES / "lorenz96").iterdir())],
        "own, forcing 10, d=10": [lorenz96(forcing=10, seed=seed) for seed in seeds],
        "own, forcing 40, d=10": [lorenz96(forcing=40, seed=seed) for seed in seeds],
    }
    rows = []
    for name, cases in sets.items():
        scores = [f1(bg.fit_dbn(series, max_lag=1), truth) for series, truth in cases]
        rows.append({"data": name, "series": len(scores), "F1": np.mean(scores), "lowest": min(scores)})
    print_table(pd.DataFrame(rows), "Lorenz-96, summary graph with self-loops")


def fmri(seeds: range) -> None:
    rows = []
    for folder in sorted((SERIES / "fmri").iterdir()):
        series, truth = load(folder)
        fit = bg.fit_dbn(series, max_lag=1)
        rows.append(
            {"case": folder.name, "with self-loops": f1(fit, truth), "without": f1(fit, truth, self_loops=False)}
        )
    print_table(with_mean(rows), "fMRI (NetSim), F1 of the summary graph")


def real(seeds: range) -> None:
    rows = []
    for name, max_lag in MAX_LAGS.items():
        series, truth = load(SERIES / name)
        started = time.process_time()
        fit = bg.fit_dbn(series, max_lag=max_lag)
        row = {"data": name, "CPU seconds": time.process_time() - started, "edges": len(fit.edges)}
        rows.append(row | {"F1": f1(fit, truth, by_lag=False, self_loops=False), "AUROC": auroc(fit, truth)})
    print_table(pd.DataFrame(rows), "Public series, summary graph without self-loops")


def null(seeds: range) -> None:
    def offsets(rng: np.random.Generator, n_recordings: int, length: int) -> list[np.ndarray]:
        return [rng.normal(size=(length, 10)) + 5 * rng.normal(size=10) for _ in range(n_recordings)]

    makers = {
        "noise, 200 rows": lambda rng: rng.normal(size=(200, 10)),
        "noise, 1000 rows": lambda rng: rng.normal(size=(1000, 10)),
        "heavy-tailed noise, 1000 rows": lambda rng: rng.standard_t(2, size=(1000, 10)),
        "random walks, 200 rows": lambda rng: rng.normal(size=(200, 10)).cumsum(axis=0),
        "random walks, 1000 rows": lambda rng: rng.normal(size=(1000, 10)).cumsum(axis=0),
        "offsets, 5 recordings of 200 rows": lambda rng: offsets(rng, 5, 200),
        "offsets, 100 recordings of 12 rows": lambda rng: offsets(rng, 100, 12),
    }
    rows = []
    for name, make in makers.items():
        fits = [bg.fit_dbn(make(np.random.default_rng(seed)), max_lag=3) for seed in seeds]
        pairs = [len(fit.edges.query("cause != effect").groupby(["cause", "effect"])) for fit in fits]
        rows.append({"data": name, "false pairs of 90": np.mean(pairs), "most": max(pairs)})
    print_table(pd.DataFrame(rows), f"Ten independent variables, {len(seeds)} seeds")


def knowledge(seeds: range) -> None:
    scores = []
    for kind in KINDS:
        for seed in seeds:
            series, truth = random_dbn(kind, n_rows=200, seed=seed)
            rng = np.random.default_rng(seed)
            present = rng.permutation(truth[["cause", "effect"]].drop_duplicates().to_numpy()).tolist()
            everything = [[cause, effect] for cause in series for effect in series]
            absent = rng.permutation([pair for pair in everything if pair not in present]).tolist()
            for name, (yes, no) in {"hard": (bg.Require, bg.Forbid), "soft": (bg.Depends, bg.Independent)}.items():
                for count in (0, 10, 30, 60):
                    statements = [yes(cause=cause, effect=effect) for cause, effect in present[: count // 2]]
                    statements += [no(cause=cause, effect=effect) for cause, effect in absent[: count // 2]]
                    fit = bg.fit_dbn(series, max_lag=3, knowledge=statements)
                    scores.append({"statements": count, "kind": name, "F1": f1(fit, truth)})
    table = pd.DataFrame(scores).pivot_table(index="statements", columns="kind", values="F1").reset_index()
    print_table(table, "F1 with correct statements without lags, half for edges and half against; 200 rows")


def missing(seeds: range) -> None:
    rows = []
    for kind in KINDS:
        scores = []
        for seed in seeds:
            series, truth = random_dbn(kind, seed=seed)
            holed = series.mask(np.random.default_rng(seed).random(series.shape) < 0.02)
            scores.append([f1(bg.fit_dbn(data, max_lag=3), truth) for data in (series, holed)])
        complete, with_holes = np.mean(scores, axis=0)
        rows.append({"kind": kind, "complete": complete, "2% missing": with_holes, "lost": complete - with_holes})
    print_table(with_mean(rows), "F1 with missing values; ten variables, 1000 rows")


def forecasts(seeds: range) -> None:
    rows = []
    for kind in (*KINDS, "log_normal", "cycle"):
        fits = [bg.fit_dbn(random_dbn(kind, n_variables=6, max_lag=2, seed=seed)[0], max_lag=2) for seed in seeds]
        scores = pd.concat([fit.backtest(5, folds=1) for fit in fits])
        ratio = (scores["error"] / scores["naive_error"]).mean()
        rows.append({"kind": kind, "error / naive error": ratio, "coverage": scores["coverage"].mean()})
    print_table(with_mean(rows), "Backtests of five steps on the later 500 of 1000 rows, with 90% intervals")


def lags(seeds: range) -> None:
    rows = []
    for kind in KINDS:
        row: dict = {"kind": kind}
        for true_lag in (1, 3, 6):
            chosen = [bg.fit_dbn(random_dbn(kind, max_lag=true_lag, seed=seed)[0]).max_lag for seed in seeds]
            row[f"true {true_lag}"] = " ".join(map(str, chosen))
        rows.append(row)
    print_table(pd.DataFrame(rows), 'max_lag="auto" on each seed; ten variables, 1000 rows')


SECTIONS = {
    section.__name__: section
    for section in (
        published,
        simulated,
        recorded,
        rows,
        calibration,
        stability,
        lorenz,
        fmri,
        real,
        null,
        knowledge,
        missing,
        forecasts,
        lags,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", bg.DataWarning)
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](range(arguments.first_seed, arguments.first_seed + arguments.seeds))


if __name__ == "__main__":
    main()
