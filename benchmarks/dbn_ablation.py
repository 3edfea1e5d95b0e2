"""What each term and stage of the default DBN adds: the mean F1 and log loss with that one part taken out.

python -m benchmarks.dbn_ablation [--seeds N]
"""

import argparse
import contextlib
import warnings
from unittest import mock

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import bayesgem as bg
from bayesgem.dbn import kinds, pipeline
from bayesgem.dbn.search import neighbours, pool, posterior, prior, sample, start
from bayesgem.simulate.series import lorenz96, random_dbn
from benchmarks.common import print_table

GROUPS = {
    "curved": ("additive", "index", "poisson"),
    "kinds": ("heavy_tailed", "log_normal", "mixed", "games"),
    "baselines": ("panel", "cycle", "schedule", "steps", "hidden"),
}
patch, unpatched = mock.patch.object, contextlib.nullcontext()
# Each part, with the options and the patch that take it out.
PARTS = {
    "nothing": ({}, unpatched),
    "baselines": ({"baseline": "shared"}, unpatched),
    "kinds": (
        {},
        patch(
            pipeline,
            "find_kinds",
            lambda series, given: {
                name: "categorical" if name in series.categories else "continuous" for name in series.variables
            },
        ),
    ),
    "held readings": ({}, patch(kinds, "held_share", lambda column: 0.0)),
    "curved units": ({}, patch(pool.Pool, "grow", lambda self, families, widest=(): list(families))),
    "all units but one": ({"hidden": 1}, unpatched),
    "rounds of the search": ({}, patch(posterior, "ROUNDS", 0)),
    "rounds of the linear start": ({}, patch(start, "_ROUNDS", 1)),
    "reversals": ({}, patch(neighbours.Neighbours, "reversals", lambda self, *graph: {})),
    "coarsening": ({}, patch(sample, "COARSE_ROWS", np.inf)),
    "fits of drawn parent sets": ({}, patch(posterior.Search, "fit_drawn", lambda self: None)),
    "learned prior": ({}, patch(prior.EdgePrior, "learned", lambda self, *drawn: self)),
    "bound on misfit": ({}, patch(posterior, "sizes_that_matter", lambda sample, families: [np.inf] * len(families))),
}


def slow_sensor(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Persistent series, of which the cause is read once in six rows."""
    x0, x1 = lfilter([1], [1, -0.9], np.random.default_rng(seed).normal(size=(2, 1000)))
    series = pd.DataFrame({"x0": x0[np.arange(1000) // 6 * 6], "x1": x1 + lfilter([0, 0.5], [1, -0.9], x0)})
    return series, pd.DataFrame({"cause": ["x0", "x0", "x1"], "effect": ["x0", "x1", "x1"]})


def twins(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Four causes with curved effects. Each has a near copy that drives nothing."""
    causes, errors, noise = np.random.default_rng(seed).normal(size=(3, 1000, 4))
    values = np.hstack([causes, causes + 0.03 * errors, np.tanh(2 * np.roll(causes, 1, axis=0)) + noise])
    pairs = [(f"x{i}", f"x{i + step}") for i in range(4) for step in (4, 8)]
    return pd.DataFrame(values).add_prefix("x"), pd.DataFrame(pairs, columns=["cause", "effect"])


def scores(series: pd.DataFrame, truth: pd.DataFrame, options: dict) -> tuple[float, float]:
    """The F1, and the log loss of the pairs' probabilities per true pair."""
    # The slow sensor's window has to reach back to its last reading.
    fit = bg.fit_dbn(series, max_lag=2 if series.shape[1] > 2 else 8, **options)
    true_pairs = set(zip(truth.cause, truth.effect, strict=True))
    chances = fit.ranking.set_index(["cause", "effect"])["probability"].clip(0.001, 0.999)
    loss = -np.log(chances.where(chances.index.isin(true_pairs), 1 - chances)).sum() / len(true_pairs)
    return bg.compare(fit, truth)["f1"], loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(2000, 2000 + parser.parse_args().seeds)
    warnings.simplefilter("ignore", bg.DataWarning)
    cases = {
        group: [random_dbn(kind, n_variables=8, max_lag=2, seed=seed) for kind in members for seed in seeds]
        for group, members in GROUPS.items()
    }
    makers = {
        "twins": twins,
        "Lorenz-96": lorenz96,
        "12,000 rows": lambda seed: random_dbn("additive", n_variables=5, n_rows=12_000, max_lag=2, seed=seed),
    }
    cases |= {group: [make(seed=seed) for seed in seeds] for group, make in makers.items()}
    cases["slow sensor"] = [slow_sensor(seed) for seed in range(seeds.start, seeds.start + 5 * len(seeds))]
    rows = []
    for part, (options, context) in PARTS.items():
        with context:
            means = {group: np.mean([scores(*case, options) for case in data], axis=0) for group, data in cases.items()}
        rows.append({"without": part} | {group: "{:.2f} / {:.2f}".format(*mean) for group, mean in means.items()})
    print_table(pd.DataFrame(rows), f"Mean F1 / log loss, {len(seeds)} seeds of each kind")


if __name__ == "__main__":
    main()
