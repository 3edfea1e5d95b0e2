"""Effective samples per second of `sample(method="nuts")` against a plain `MCMC(NUTS(fit.model))`.

Both run four chains of 1,000 draws on a second data set, after each has run on a first one. The plain chains take
NumPyro's usual 1,000 warm-up steps and run vectorised, without a progress bar. `sample` is timed with its prior draws,
log-likelihood, diagnostics and ArviZ output. The effective sample size is ArviZ's bulk estimate for the worst rate.
"""

import time

import arviz as az
import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpyro.infer import MCMC, NUTS

import bayesgem as bg
from bayesgem.simulate import events, paper_model

from .common import print_table

MODEL = paper_model(3)
STATEMENTS = [bg.MoreLikely(cause=cause, effect=effect) for cause, effect in ("AA", "AB", "CB", "CC", "AD", "CE")]
CASES = {
    "no statements": ({}, "shared", 1.0),
    "six statements": ({"knowledge": STATEMENTS}, "shared", 1.0),
    "uneven streams": ({}, "stream", np.geomspace(0.4, 2.5, 10)),
}


def plain(fit: bg.GEMFit) -> tuple[np.ndarray, int]:
    mcmc = MCMC(
        NUTS(fit.model), num_warmup=1000, num_samples=1000, num_chains=4, chain_method="vectorized", progress_bar=False
    )
    mcmc.run(jax.random.key(0))
    return np.array(mcmc.get_samples(group_by_chain=True)["rate"]), int(mcmc.get_extra_fields()["diverging"].sum())


def built_in(fit: bg.GEMFit) -> tuple[np.ndarray, int]:
    data = fit.sample(method="nuts")
    return data["posterior"]["rate"].values, data.attrs["divergences"]


def main() -> None:
    rows = []
    for case, (options, baseline, activity) in CASES.items():
        first, second = (
            bg.fit_gem(
                events(MODEL, n_streams=10, duration=duration, activity=activity, seed=seed),
                parents=MODEL.parents,
                baseline=baseline,
                **options,
            )
            for seed, duration in enumerate((200, 300))
        )
        row: dict[str, object] = {"case": case}
        for name, sampler in (("plain", plain), ("sample", built_in)):
            seconds = []
            for fit in (first, second):
                start = time.perf_counter()
                rate, divergences = sampler(fit)
                seconds.append(time.perf_counter() - start)
            ess = float(az.ess(xr.Dataset({"rate": (("chain", "draw", "cell"), rate)}))["rate"].min())
            row |= {f"{name} first s": seconds[0], f"{name} s": seconds[1], f"{name} ESS": round(ess)}
            row[f"{name} divergences"] = divergences
            row["ratio"] = ess / seconds[1] / row.pop("ratio", 1.0)
        rows.append(row)
    print_table(pd.DataFrame(rows), "NUTS on a second data set (paper model 3); the ratio is of ESS per second")


if __name__ == "__main__":
    main()
