"""Draw the posterior of the rates on a given graph, and say whether the draws can be trusted."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy.special import ndtri

from bayesgem.arguments import one_of, whole_number
from bayesgem.errors import ConvergenceWarning, InputError
from bayesgem.gem.inference.inference_data import cell_names, to_inference_data
from bayesgem.gem.inference.samplers import Run, run_nuts, run_svi
from bayesgem.gem.rates.gibbs import draw_parameters, draw_prior
from bayesgem.gem.rates.label_model import LabelModel
from bayesgem.gem.rates.multipliers import Parameters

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
_LEAST_ESS_PER_CHAIN = 25
_MOST_R_HAT = 1.05


def sample(
    models: Sequence[LabelModel],
    streams: Sequence[str],
    draws: int = 1000,
    *,
    chains: int = 4,
    method: str = "auto",
    seed: int = 0,
) -> Any:
    """Sample the rates, and return ArviZ data with `converged`, `divergences`, `max_r_hat` and `min_ess` in `attrs`.

    Parameters
    ----------
    streams : sequence of str
        The names of the streams that the tallies number.
    method : {"auto", "nuts", "svi"}
        "auto" draws from Gammas wherever they are exact: directly, or in turn with the multipliers (Gibbs). It uses
        NUTS for the labels whose rates are under a penalty.
    """
    one_of("method", method, METHODS)
    for name, value, least in (("draws", draws, 1), ("chains", chains, 1), ("seed", seed, 0)):
        whole_number(name, value, least)
    if (size := draws * chains * sum(map(_n_variables, models))) > MAX_NUMBERS:
        raise InputError(f"These draws would hold {size:,} numbers, and the limit is {MAX_NUMBERS:,}. Ask for fewer.")

    rng = np.random.default_rng(seed)
    by_gradient = [model for model in models if method != "auto" or len(model.inequalities.hinges)]
    drawn: dict[LabelModel, Parameters] = {}
    runs: list[Run] = []
    for batch in _batches(by_gradient):
        runs.append((run_svi if method == "svi" else run_nuts)(batch, int(draws), chains, rng))
        drawn.update(zip(batch, runs[-1].parameters, strict=True))
    for model in models:
        if model not in drawn:
            own = [draw_parameters(model, draws, rng) for _ in range(chains)]
            drawn[model] = Parameters(*map(np.stack, zip(*own, strict=True)))
    posterior = [drawn[model] for model in models]
    prior = [Parameters(*(values[None] for values in draw_prior(model, draws * chains, rng))) for model in models]

    stats = {"diverging": np.zeros((chains, draws), bool)}
    if runs and method != "svi":
        stats = {name: combine([run.stats[name] for run in runs], axis=0) for name, combine in _COMBINE.items()}
    is_chain = [method == "nuts" or (method == "auto" and not model.is_conjugate) for model in models]
    report = _diagnose(models, posterior, is_chain, int(stats["diverging"].sum()), all(run.settled for run in runs))
    return to_inference_data(models, streams, posterior, prior, stats, {"method": method, "seed": seed, **report})


def _n_variables(model: LabelModel) -> int:
    return len(model.tally.states) + (model.part_concentration is not None) * model.n_parts


def _batches(models: Sequence[LabelModel]) -> Iterator[list[LabelModel]]:
    batch: list[LabelModel] = []
    for model in models:
        if batch and sum(map(_n_variables, [*batch, model])) > _BATCH:
            yield batch
            batch = []
        batch.append(model)
    if batch:
        yield batch


def _diagnose(
    models: Sequence[LabelModel], posterior: Sequence[Parameters], is_chain: list[bool], divergences: int, settled: bool
) -> dict[str, float]:
    """Report the worst rate among those drawn by a Markov chain; independent draws have nothing to converge to."""
    chains, draws, _ = posterior[0].rate.shape
    r_hat, ess, faults = 1.0, float(chains * draws), []
    if any(is_chain) and draws < 4:
        r_hat, ess = np.nan, np.nan
        faults.append("too few draws to judge")
    elif any(is_chain):
        checked = [index for index, chained in enumerate(is_chain) if chained]
        names = cell_names([models[index] for index in checked])
        r_hats, sizes = np.concatenate([_r_hat_and_ess(posterior[index].rate) for index in checked], axis=1)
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
    flat = rate.reshape(-1, rate.shape[-1]).T
    scores: np.ndarray = np.empty(flat.shape)
    np.put_along_axis(scores, np.argsort(flat), ndtri((np.arange(flat.shape[1]) + 0.5) / flat.shape[1]), axis=1)
    scores = scores.T.reshape(rate.shape)
    size = effective_sample_size(scores)
    # Strongly antithetic chains make the estimate's denominator vanish or change sign.
    most = flat.shape[1] * np.log10(flat.shape[1])
    return np.stack([split_gelman_rubin(scores), np.where(size < 0, most, np.minimum(size, most))])
