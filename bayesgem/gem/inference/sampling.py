"""Draw the posterior of the rates on a given graph, and say whether the draws can be trusted."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from bayesgem.arguments import one_of, whole_number
from bayesgem.errors import ConvergenceWarning, InputError
from bayesgem.gem.inference.inference_data import cell_names, to_inference_data
from bayesgem.gem.model.gibbs import draw_prior, sampler
from bayesgem.gem.model.label_model import LabelModel
from bayesgem.parallel import run_tasks
from bayesgem.progress import progress_bar

METHODS = ("auto", "nuts", "svi")
MAX_NUMBERS = 500_000_000

# Labels are independent. Sampling several at once shares the cost of a step, up to about this many variables.
_BATCH = 64
# How the statistics of independent batches combine into those of one sampler.
_COMBINE: dict[str, Any] = {
    "diverging": np.any,
    "energy": np.sum,
    "n_steps": np.sum,
    "acceptance_rate": np.mean,
    "step_size": np.min,
}
# The streams' multipliers are renewed less often beyond this cost, but at least once in so many draws.
_COST_PER_DRAW, _LONGEST_STRIDE = 40_000, 10
_LEAST_ESS_PER_CHAIN = 25
_MOST_R_HAT = 1.05


def sample(
    models: Sequence[LabelModel], draws: int, *, chains: int, method: str, seed: int, progress: bool | None = None
) -> xr.DataTree:
    """Sample the parameters; the ArviZ data have `converged`, `divergences`, `max_r_hat` and `min_ess` in `attrs`."""
    one_of("method", method, METHODS)
    draws, chains, seed = (
        whole_number(*values) for values in (("draws", draws, 1), ("chains", chains, 1), ("seed", seed, 0))
    )
    if (size := draws * chains * sum(sum(model.sizes) for model in models)) > MAX_NUMBERS:
        raise InputError(f"These draws would hold {size:,} numbers, and the limit is {MAX_NUMBERS:,}. Ask for fewer.")

    rng, posterior, prior, runs = np.random.default_rng(seed), [], [], []
    tasks = zip(models, rng.spawn(len(models)), strict=True)
    with progress_bar(len(models) * (1 if method == "auto" else 2), "sampling", progress) as bar:
        for drawn, before in run_tasks(partial(_draw, draws, chains, method == "auto"), tasks, None, is_large=True):
            posterior += drawn
            prior.append(before)
            bar.update()
        for batch in _batches(models) if method != "auto" else ():
            from bayesgem.gem.inference.samplers import run_nuts, run_svi

            runs.append(
                (run_svi if method == "svi" else run_nuts)([model.posterior for model in batch], draws, chains, rng)
            )
            posterior += runs[-1].draws
            bar.update(len(batch))

    stats = {"diverging": np.zeros((chains, draws), bool)}
    if method == "nuts":
        stats = {name: combine([run.stats[name] for run in runs], axis=0) for name, combine in _COMBINE.items()}
    is_chain = [method == "nuts" or (method == "auto" and _needs_a_chain(model)) for model in models]
    report = _diagnose(models, posterior, is_chain, int(stats["diverging"].sum()), all(run.settled for run in runs))
    # A netCDF attribute holds no integer beyond 64 bits.
    return to_inference_data(
        models, posterior, prior, stats, {"method": method, "seed": seed if seed < 2**63 else str(seed), **report}
    )


def _draw(
    draws: int, chains: int, with_posterior: bool, model: LabelModel, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """Draw a label's prior, and its posterior if that is not left to NumPyro."""
    prior = draw_prior(model.posterior, draws * chains, rng)[None]
    if not with_posterior:
        return [], prior
    chain = sampler(model.posterior, min(model.posterior.cost // _COST_PER_DRAW + 1, _LONGEST_STRIDE))
    return [np.stack([chain(draws, rng) for _ in range(chains)])], prior


def _needs_a_chain(model: LabelModel) -> bool:
    return not (model.posterior.is_conjugate or model.posterior.is_near_normal)


def _batches(models: Sequence[LabelModel]) -> Iterator[list[LabelModel]]:
    batch: list[LabelModel] = []
    for model in models:
        if batch and sum(sum(member.sizes) for member in (*batch, model)) > _BATCH:
            yield batch
            batch = []
        batch.append(model)
    if batch:
        yield batch


def _diagnose(
    models: Sequence[LabelModel], posterior: Sequence[np.ndarray], is_chain: list[bool], divergences: int, settled: bool
) -> dict[str, float]:
    """Report the worst rate among those drawn by a Markov chain; independent draws have nothing to converge to."""
    chains, draws, _ = posterior[0].shape
    r_hat, ess, faults = 1.0, float(chains * draws), []
    if any(is_chain) and draws < 4:
        r_hat, ess = np.nan, np.nan
        faults.append("too few draws to judge")
    elif any(is_chain):
        checked = [index for index, chained in enumerate(is_chain) if chained]
        names = cell_names([models[index] for index in checked])
        r_hats, sizes = np.concatenate(
            [_r_hat_and_ess(posterior[index][..., : models[index].n_rates]) for index in checked], axis=1
        )
        r_hat, ess = float(r_hats.max()), float(sizes.min())
        if not r_hat <= _MOST_R_HAT:
            faults.append(f"R-hat is {r_hat:.2f} for {names[r_hats.argmax()]!r}")
        if not ess >= _LEAST_ESS_PER_CHAIN * chains:
            faults.append(f"only {ess:.0f} effective draws of {names[sizes.argmin()]!r}")
    if divergences:
        faults.append(f"{divergences} of {chains * draws} draws diverged")
    if not settled:
        faults.append("the variational bound was still rising")
    if faults:
        advice = "Ask for more draws, or try another method; a very strong weight can also be lowered."
        warnings.warn(
            f"The posterior draws may be off: {'; '.join(faults)}. {advice}", ConvergenceWarning, stacklevel=4
        )
    # netCDF attributes cannot be booleans.
    return {"converged": int(not faults), "divergences": divergences, "max_r_hat": r_hat, "min_ess": ess}


def _r_hat_and_ess(rate: np.ndarray) -> np.ndarray:
    """Split R-hat and effective sample size of draws (chains, draws, states), on normal scores of their ranks."""
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

    flat = rate.reshape(-1, rate.shape[-1]).T
    scores: np.ndarray = np.empty(flat.shape)
    np.put_along_axis(scores, np.argsort(flat), ndtri((np.arange(flat.shape[1]) + 0.5) / flat.shape[1]), axis=1)
    scores = scores.T.reshape(rate.shape)
    size = effective_sample_size(scores)
    # Strongly antithetic chains make the estimate's denominator vanish or change sign.
    most = flat.shape[1] * np.log10(flat.shape[1])
    return np.stack([split_gelman_rubin(scores), np.where(size < 0, most, np.minimum(size, most))])
