"""Accuracy of the DBN learner, with default settings apart from max_lag unless a table says otherwise.

    python -m benchmarks.dbn_accuracy [SECTION ...] [--seeds N] [--first-seed S]

The sections published, simulated, lorenz, fmri and real read the public data; the others simulate their own.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats

import bayesgem as bg
from bayesgem.simulate.series import lorenz96, random_dbn
from benchmarks.common import DATA, print_table

SERIES = DATA / "series"
PUBLISHED = {"l1": 0.005, "l2": 0.01, "threshold": 0.3}
KINDS = ("additive", "index", "poisson")


def load(folder: Path) -> tuple[bg.Series, pd.DataFrame]:
    return bg.read_series(folder / "series.csv"), pd.read_csv(folder / "truth.csv")


def f1(fit: bg.DBNFit, truth: pd.DataFrame, **options: bool) -> float:
    return bg.compare(fit.edges, truth, **options)["f1"]


def f1_at_best_threshold(fit: bg.DBNFit, truth: pd.DataFrame) -> float:
    table = fit.strengths.to_dataframe().reset_index()
    return max(bg.compare(table[table.strength > cut], truth)["f1"] for cut in np.arange(0.05, 1.5, 0.05))


def auroc(fit: bg.DBNFit, truth: pd.DataFrame) -> float:
    """For the summary graph without self-loops, with each pair scored by its strongest lag."""
    pairs = fit.strengths.max("lag").to_dataframe().reset_index().query("cause != effect")
    true = pairs.set_index(["cause", "effect"]).index.isin(list(zip(truth.cause, truth.effect, strict=True)))
    wins = scipy.stats.mannwhitneyu(pairs.strength[true], pairs.strength[~true]).statistic
    return wins / (true.sum() * (~true).sum())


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


def fresh(seeds: range) -> None:
    for n_rows in (200, 5000):
        rows = []
        for kind in KINDS:
            cases = [random_dbn(kind, n_rows=n_rows, seed=seed) for seed in seeds]
            ours = [f1(bg.fit_dbn(series, max_lag=3), truth) for series, truth in cases]
            best = [f1_at_best_threshold(bg.fit_dbn(series, max_lag=3, **PUBLISHED), truth) for series, truth in cases]
            rows.append({"kind": kind, "F1": np.mean(ours), "published settings, best threshold": np.mean(best)})
        print_table(with_mean(rows), f"Ten variables, {n_rows} rows, {len(seeds)} seeds")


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
    for name, max_lag in (("web_server", 3), ("rivers", 2), ("air_quality", 3)):
        series = bg.read_series(SERIES / name / "series.csv")
        started = time.perf_counter()
        fit = bg.fit_dbn(series, max_lag=max_lag)
        row = {"data": name, "seconds": time.perf_counter() - started, "edges": len(fit.edges)}
        if (SERIES / name / "truth.csv").exists():
            truth = pd.read_csv(SERIES / name / "truth.csv")
            row |= {"F1": f1(fit, truth, self_loops=False), "AUROC": auroc(fit, truth)}
        rows.append(row | {"converged": fit.converged})
    print_table(pd.DataFrame(rows), "Measured series, summary graph without self-loops")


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
    for kind in KINDS:
        row: dict = {"kind": kind}
        for n_rows in (200, 1000):
            covered = []
            for seed in seeds:
                series, _ = random_dbn(kind, n_rows=n_rows + 100, seed=seed)
                fit = bg.fit_dbn(series[:n_rows], max_lag=3)
                for now in range(n_rows, len(series)):
                    forecast, actual = fit.forecast(series[now - 3 : now], 1), series.iloc[now].to_numpy()
                    covered.append((forecast["lower"] <= actual) & (actual <= forecast["upper"]))
            row[f"{n_rows} rows"] = np.mean(covered)
        rows.append(row)
    print_table(with_mean(rows), "Coverage of 90% one-step intervals on the 100 rows after those fitted")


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
    for section in (published, simulated, fresh, lorenz, fmri, real, null, knowledge, missing, forecasts, lags)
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
