"""Point estimates and intervals of the rates on a given graph, without JAX."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from bayesgem.gem.rates.gibbs import draw_parameters
from bayesgem.gem.rates.label_model import LabelModel
from bayesgem.gem.rates.multipliers import Parameters, posterior_mode

INTERVAL = (0.05, 0.95)

# What one label may spend, in updates of a rate or a hinge and in visits to entries of its tally: about 0.1 s each.
_UPDATES = 500_000
_VISITS = 30_000_000


class Estimate(NamedTuple):
    """Posterior means, and the rates' central 90% intervals, of shape (states,)."""

    mean: Parameters
    lower: np.ndarray
    upper: np.ndarray


_estimates: WeakKeyDictionary[LabelModel, Estimate] = WeakKeyDictionary()


def rate_table(models: Sequence[LabelModel]) -> pd.DataFrame:
    """One row per label and state: its data, its prior, and its MAP, posterior mean and 90% interval."""
    columns = []
    for model in models:
        tally, (mean, lower, upper) = model.tally, estimate(model)
        columns.append(
            {
                "effect": [model.effect] * len(tally.states),
                "state": np.fromiter(tally.states, object),
                "count": np.rint(tally.counts).astype(np.int64),
                "duration": tally.durations,
                "map": posterior_mode(model).rate,
                "mean": mean.rate,
                "lower": lower,
                "upper": upper,
                "prior_only": tally.durations == 0,
                "prior_count": model.prior_count,
                "prior_duration": model.prior_duration,
            }
        )
    joined = {name: np.concatenate([own[name] for own in columns]) for name in columns[0]}
    return pd.DataFrame({**joined, "state": pd.Series(joined["state"], dtype=object)})


def estimate(model: LabelModel) -> Estimate:
    """Summarise a label's posterior: in closed form where a rate's is a Gamma, else from a chain with a fixed seed."""
    if model not in _estimates:
        _estimates[model] = _estimate(model)
    return _estimates[model]


def budgeted_draws(model: LabelModel, n_draws: int, rng: np.random.Generator) -> Parameters:
    """Draw from the posterior, renewing the streams' multipliers less often in a large log, where they matter least."""
    renewals = max(_VISITS // (len(model.tally.state) + 20 * model.n_streams), 100)
    stride = 1 if model.stream_concentration is None else max(n_draws // renewals, 1)
    return draw_parameters(model, n_draws, rng, stride=stride)


def _estimate(model: LabelModel) -> Estimate:
    shape, duration = model.prior_count + model.tally.counts, model.prior_duration + model.tally.durations
    mean, (lower, upper) = shape / duration, gammaincinv(shape, np.array(INTERVAL)[:, None]) / duration
    if model.is_conjugate:
        return Estimate(Parameters(mean, np.ones(1)), lower, upper)

    hinges = model.inequalities.hinges
    n_draws = int(np.clip(_UPDATES // (len(shape) + model.n_baselines + 3 * len(hinges) + 10), 2000, 40_000))
    rate, parts = budgeted_draws(model, n_draws, np.random.default_rng(0))
    sampled = np.isin(np.arange(len(shape)), hinges.columns) | (model.has_multipliers & (model.tally.durations > 0))
    mean[sampled] = rate[:, sampled].mean(axis=0)
    lower[sampled], upper[sampled] = np.quantile(rate[:, sampled], INTERVAL, axis=0)
    # The rates' scale is traded against the parts', so plain means of both would overstate their product.
    scale = rate @ model.tally.durations
    return Estimate(Parameters(mean, np.average(parts, axis=0, weights=scale if scale.any() else None)), lower, upper)
