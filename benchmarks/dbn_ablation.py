"""What each term and stage of the default DBN adds: the mean F1 with that one part taken out.

python -m benchmarks.dbn_ablation [--seeds N]
"""

import argparse
import contextlib
import warnings
from unittest import mock

import numpy as np
import pandas as pd

import bayesgem as bg
from bayesgem.dbn import kinds, pipeline
from bayesgem.dbn.search import pool, posterior, prior, start
from bayesgem.simulate.series import lorenz96, random_dbn
from benchmarks.common import print_table

GROUPS = {
    "curved": ("additive", "index", "poisson"),
    "kinds": ("heavy_tailed", "log_normal", "mixed", "games"),
    "baselines": ("panel", "cycle", "schedule", "steps", "hidden"),
    "held": ("held",),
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
    "fits of drawn parent sets": ({}, patch(posterior.Search, "fit_drawn", lambda self: None)),
    "learned prior": ({}, patch(prior.EdgePrior, "learned", lambda self, *drawn: self)),
    "bound on misfit": ({}, patch(posterior, "sizes_that_matter", lambda sample, families: [np.inf] * len(families))),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(2000, 2000 + parser.parse_args().seeds)
    warnings.simplefilter("ignore", bg.DataWarning)
    cases = {
        group: [random_dbn(kind, n_variables=8, max_lag=2, seed=seed) for kind in own for seed in seeds]
        for group, own in GROUPS.items()
    }
    cases["Lorenz-96"], rows = [lorenz96(seed=seed) for seed in seeds], []
    for part, (options, context) in PARTS.items():
        with context:
            scores = {
                group: np.mean(
                    [bg.compare(bg.fit_dbn(series, max_lag=2, **options), truth)["f1"] for series, truth in own]
                )
                for group, own in cases.items()
            }
        rows.append({"without": part, **scores})
    print_table(pd.DataFrame(rows), f"Mean F1 on eight variables and 1000 rows, {len(seeds)} seeds of each kind")


if __name__ == "__main__":
    main()
