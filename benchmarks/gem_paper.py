"""Table 1 and Figures 2 to 5 of the event-model paper, through `fit_gem`.

The paper is Bhattacharjya, Gao, Subramanian and Shou, "Score-Based Learning of Graphical Event Models with Background
Knowledge Augmentation" (AAAI 2023). Self-loops are scored. Name sections to run only those:

    python -m benchmarks.gem_paper table1 figure3
"""

import argparse
from collections.abc import Iterable
from itertools import product

import numpy as np
import pandas as pd

import bayesgem as bg
from bayesgem.simulate import events, paper_model

from .common import DATA, print_table

Edge = tuple[str, str]

CELLS = list(product((1, 2, 3), (5, 10)))
PRINTED = {
    "bic": (0.89, 0.98, 0.58, 0.66, 0.66, 0.75),
    "aic": (0.66, 0.65, 0.67, 0.73, 0.93, 0.90),
    "bgpi": (0.97, 0.98, 0.70, 0.78, 0.85, 0.90),
}
BGPI_GRID = list(product((1, 3, 5, 10), (0.01, 0.02, 0.03, 0.05, 0.1)))
STREAMS = (1, 2, 5, 10)
WEIGHTS = (0, 1, 2, 5, 10, 20)


def edges_of(table: pd.DataFrame) -> set[Edge]:
    return set(zip(table["cause"], table["effect"], strict=True))


def f1(found: set[Edge], truth: set[Edge]) -> float:
    return 2 * len(found & truth) / max(len(found) + len(truth), 1)


def fitted_f1(log: bg.EventLog, truth: set[Edge], score: str = "bic", **options: object) -> float:
    return f1(edges_of(bg.fit_gem(log, score=score, progress=False, **options).edges), truth)


def depends(edges: Iterable[Edge], weight: float) -> list[bg.Depends]:
    return [bg.Depends(cause=cause, effect=effect, weight=weight) for cause, effect in edges] if weight else []


def means(rows: list[dict], index: list[str], columns: str, prefix: str) -> pd.DataFrame:
    table = pd.DataFrame(rows).pivot_table("value", index, columns, sort=False)
    return table.add_prefix(prefix).reset_index()


def table1() -> None:
    """F1 over 10 samples of 5 and of 10 streams of length 1000."""
    logs = {
        cell: [events(paper_model(cell[0]), n_streams=cell[1], seed=1000 * at + sample) for sample in range(10)]
        for at, cell in enumerate(CELLS)
    }

    def row(score: str, **options: object) -> np.ndarray:
        truths = {cell: edges_of(paper_model(cell[0]).edges) for cell in CELLS}
        return np.array([np.mean([fitted_f1(log, truths[c], score, **options) for log in logs[c]]) for c in CELLS])

    grid = np.array([row("bgpi", prior=bg.PoissonPrior(count=1, duration=d), kappa=k) for d, k in BGPI_GRID])
    # As in the paper, each model gets the setting that suits it best, which takes knowing the truth.
    best = grid.reshape(len(grid), 3, 2).mean(axis=2).argmax(axis=0)
    rows = {}
    for score in ("bic", "aic"):
        rows[f"{score}, printed"] = PRINTED[score]
        rows[f"{score}, conditional windows"] = row(score, window_search="conditional")
        rows[f"{score}, windows per pair"] = row(score, window_search="pair")
    rows["bgpi, printed"] = PRINTED["bgpi"]
    rows["bgpi, best setting per model, windows per pair"] = grid[best.repeat(2), np.arange(6)]
    conditional = [
        row("bgpi", prior=bg.PoissonPrior(count=1, duration=d), kappa=k, window_search="conditional")
        for d, k in (BGPI_GRID[index] for index in best)
    ]
    rows["bgpi, those settings, conditional windows"] = np.array(conditional)[np.arange(3).repeat(2), np.arange(6)]
    names = [f"model {model}, K={streams}" for model, streams in CELLS]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=names)
    print_table(table.assign(mean=table.mean(axis=1)).reset_index(names="score"), "Table 1: F1")
    print("\nBest (D', kappa) for models 1, 2 and 3:", *(BGPI_GRID[index] for index in best))
    over_grid = [{"D'": d, "kappa": k, "value": own.mean()} for (d, k), own in zip(BGPI_GRID, grid, strict=True)]
    print_table(means(over_grid, ["D'"], "kappa", "kappa="), "Table 1: BGPi's mean F1 over the paper's grid")


def figure2(samples: int = 30) -> None:
    """The MAP's squared error on the true graph of model 3, with one directional statement per label."""
    model, rows = paper_model(3), []
    # Each label's first parent raises its rate, whatever the other parent does.
    raising = [(min(causes), effect) for effect, causes in model.parents.items()]
    for n_streams, sample in product(STREAMS, range(samples)):
        log = events(model, n_streams=n_streams, duration=100, seed=100 * n_streams + sample)
        for (name, kind), weight in product((("correct", bg.MoreLikely), ("wrong", bg.LessLikely)), WEIGHTS):
            knowledge = [kind(cause=cause, effect=effect, weight=weight) for cause, effect in raising]
            rates = bg.fit_gem(log, score="bic", parents=model.parents, knowledge=knowledge).rates
            truth = [model.rate(*cell) for cell in zip(rates["effect"], rates["state"], strict=True)]
            error = ((rates["map"] - truth) ** 2).groupby(rates["effect"]).mean().mean()
            rows.append({"statements": name, "streams": n_streams, "weight": weight, "value": 100 * error})
    table = means(rows, ["statements", "streams"], "weight", "w=").sort_values(["statements", "streams"])
    print_table(table, "Figure 2: 100 x mean squared error of the rates (model 3, streams of length 100)")


def figure3(samples: int = 30) -> None:
    """BIC's F1 on model 3, with one `Depends` per label that names a random parent, or a random other label."""
    model, rows = paper_model(3), []
    truth, rng = edges_of(model.edges), np.random.default_rng(3)
    for n_streams, sample in product(STREAMS, range(samples)):
        log = events(model, n_streams=n_streams, duration=100, seed=100 * n_streams + sample)
        for name in ("correct", "wrong"):
            causes = {x: [y for y in model.labels if ((y, x) in truth) == (name == "correct")] for x in model.labels}
            stated = [(str(rng.choice(own)), effect) for effect, own in causes.items()]
            for weight in WEIGHTS:
                value = fitted_f1(log, truth, knowledge=depends(stated, weight))
                rows.append({"statements": name, "streams": n_streams, "weight": weight, "value": value})
    table = means(rows, ["statements", "streams"], "weight", "w=").sort_values(["statements", "streams"])
    print_table(table, "Figure 3: BIC's F1 (model 3, streams of length 100)")


def subsets(
    name: str, sizes: Iterable[int], settings: list[tuple[int, float]], samples: int, **reading: object
) -> list:
    """F1 against BIC's graph of the whole log, from a few streams and some of that graph's edges as statements."""
    log = bg.read_events(next((DATA / "events" / name).glob("events.csv*")), **reading)
    truth, rng, rows = edges_of(bg.fit_gem(log, score="bic").edges), np.random.default_rng(4), []
    spans = log.spans
    # Without declared spans, a stream with a single instant has no observed time to learn from.
    usable = spans["stream"][spans["end"] > spans["start"]].unique()
    for n_streams, _ in product(sizes, range(samples)):
        part = log.select(rng.choice(usable, n_streams, replace=False))
        shuffled = rng.permutation(sorted(truth)).tolist()
        for count, weight in settings:
            stated = [(cause, effect) for cause, effect in shuffled[:count]]
            row = {"data": f"{name} ({len(truth)} edges)", "streams": n_streams, "count": count, "weight": weight}
            value = fitted_f1(part, truth, knowledge=depends(stated, weight))
            rows.append(row | {"value": value, "alone": f1(set(stated), truth)})
    return rows


def figure4(samples: int = 50) -> None:
    """Correct statements of weight 10 on real logs. The paper's third log, MIMIC, is not public."""
    settings = [(count, 10.0) for count in (0, 5, 10, 20)]
    rows = subsets("linkedin", (5, 10, 20), settings, samples)
    rows += subsets("stackoverflow", (2, 5, 10), settings, samples, unit="s")
    print_table(means(rows, ["data", "streams"], "count", "statements="), "Figure 4: BIC's F1 on a few streams")


def figure5(samples: int = 50) -> None:
    """Eleven statements on the diabetes log, drawn from the whole log's graph: the paper's own are not published."""
    rows = subsets("diabetes", STREAMS, [(11, weight) for weight in (0, 2, 5, 10, 20)], samples)
    table = means(rows, ["data", "streams"], "weight", "w=").assign(**{"statements alone": rows[0]["alone"]})
    print_table(table, "Figure 5: BIC's F1 on a few patients")


def main() -> None:
    sections = {section.__name__: section for section in (table1, figure2, figure3, figure4, figure5)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="section", help=f"any of {', '.join(sections)}; all by default")
    asked = parser.parse_args().sections or list(sections)
    if unknown := set(asked) - set(sections):
        parser.error(f"unknown section {min(unknown)!r}; choose from {', '.join(sections)}")
    for name in asked:
        sections[name]()


if __name__ == "__main__":
    main()
