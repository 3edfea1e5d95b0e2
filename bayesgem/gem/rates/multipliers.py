"""The likelihood and the posterior mode of a label whose rates are scaled per stream or per part of a period.

A stream's multiplier is conjugate, so it is always integrated out: with N events where E were expected at a multiplier
of 1, and a Gamma(a, a) prior, its posterior is Gamma(a + N, a + E).
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betaln, gammaln

from bayesgem.errors import ConvergenceWarning
from bayesgem.gem.rates.label_model import LabelModel
from bayesgem.gem.rates.penalised_map import penalised_map

_MAX_ITERATIONS = 5000
# The smallest rate used in a logarithm: a Gamma of tiny shape underflows to 0.
LEAST_RATE = 1e-300


class Parameters(NamedTuple):
    """A label's rates (..., states) and its multipliers per part of the period (..., baselines)."""

    rate: np.ndarray
    part_multiplier: np.ndarray

    def intensities(self) -> np.ndarray:
        """The products, of shape (..., states * baselines), in the order of `LabelModel.durations_by_stream`."""
        return (self.rate[..., :, None] * self.part_multiplier[..., None, :]).reshape(*self.rate.shape[:-1], -1)


def weighted_by_stream(table: csr_array, values: np.ndarray) -> np.ndarray:
    """Multiply a (streams, cells) table into values of shape (cells,) or (draws, cells), giving (..., streams)."""
    # For many draws a dense product is about ten times faster per entry.
    dense = values.ndim > 1 and table.nnz * 10 > np.prod(table.shape)
    return values @ table.toarray().T if dense else (table @ values.T).T


def expected_counts(model: LabelModel, parameters: Parameters) -> np.ndarray:
    """Each stream's integral of the intensity at a stream multiplier of 1, of shape (..., streams)."""
    return weighted_by_stream(model.durations_by_stream, parameters.intensities())


def stream_multipliers(model: LabelModel, parameters: Parameters) -> np.ndarray:
    """Each stream's mean multiplier given the parameters and its events, of shape (streams,)."""
    if (concentration := model.stream_concentration) is None:
        return np.ones(model.n_streams)
    return (concentration + model.stream_counts) / (concentration + expected_counts(model, parameters))


def stream_log_likelihood(model: LabelModel, parameters: Parameters) -> np.ndarray:
    """The log-likelihood of each stream's events, of shape (..., streams)."""
    survival = log_survival(model.stream_counts, expected_counts(model, parameters), model.stream_concentration)
    return log_intensities(model, parameters) + survival


def log_intensities(model: LabelModel, parameters: Parameters) -> np.ndarray:
    """The sum over each stream's events of the log intensity at a stream multiplier of 1, of shape (..., streams)."""
    logs = np.log(np.maximum(parameters.intensities(), LEAST_RATE))
    return weighted_by_stream(model.counts_by_stream, logs)


def log_survival(count: np.ndarray, expected: np.ndarray, concentration: float | None) -> np.ndarray:
    """The rest of a stream's log-likelihood: log E[m^count exp(-m expected)] over its multiplier m."""
    if concentration is None:
        return -expected
    # This is log(Gamma(a + N) / (Gamma(a) a^N)), in a form that keeps its digits when a is large.
    some = np.maximum(count, 1)
    constant = np.where(count > 0, gammaln(some) - betaln(some, concentration) - some * np.log(concentration), 0.0)
    return constant - (concentration + count) * np.log1p(expected / concentration)


def posterior_mode(model: LabelModel, *, of_logs: bool = False, tolerance: float = 1e-10) -> Parameters:
    """Find the mode of the rates and the logarithms of the parts' multipliers, as in the NumPyro model.

    Each step is exact given the rest (expectation-maximisation over the streams' multipliers). On their own such steps
    would crawl along the directions that trade one factor against another, so these are maximised over as well.

    Parameters
    ----------
    of_logs : bool
        Find the mode of the rates' logarithms instead, which is never 0.
    """
    count = np.maximum(model.tally.counts + model.prior_count - (not of_logs), 0.0)
    rate = penalised_map(count, model.tally.durations + model.prior_duration, model.inequalities).rate
    parts = np.ones(model.n_baselines)
    if not model.has_multipliers:
        return Parameters(rate, parts)
    streams = stream_multipliers(model, Parameters(rate, parts))
    observed = np.diff(model.durations_by_stream.indptr) > 0
    transposed = model.durations_by_stream.T
    for _ in range(_MAX_ITERATIONS):
        before = np.concatenate([rate, parts])
        exposure = (transposed @ streams).reshape(len(rate), -1)
        rate = penalised_map(count, model.prior_duration + exposure @ parts, model.inequalities).rate
        if (per_part := model.part_concentration) is not None:
            parts = (per_part + model.part_counts) / (per_part + rate @ exposure)
            scale = _rate_scale(model, count, rate, parts, per_part)
            rate, parts = rate * scale, parts / scale
        if (per_stream := model.stream_concentration) is not None:
            streams = stream_multipliers(model, Parameters(rate, parts))
            scale = _rate_scale(model, count, rate, streams[observed], per_stream)
            rate, streams = rate * scale, streams / scale
        if np.all(np.abs(np.concatenate([rate, parts]) - before) <= tolerance * before):
            break
    else:
        message = f"The MAP of {model.effect!r} was still moving after {_MAX_ITERATIONS} steps."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Parameters(rate, parts)


def _rate_scale(
    model: LabelModel, count: np.ndarray, rate: np.ndarray, multipliers: np.ndarray, concentration: float
) -> float:
    """The factor t for the rates, and 1 / t for the multipliers, that the priors and the penalty like best."""
    hinges = model.inequalities.hinges
    slack = hinges.slack(rate)
    power = count.sum() - model.tally.counts.sum() - concentration * len(multipliers)
    rising = model.prior_duration @ rate - (slack - hinges.constant)[slack < 0].sum()
    falling = concentration * multipliers.sum()
    if rising <= 0:
        return 1.0
    root = np.sqrt(power**2 + 4 * rising * falling)
    scale = 2 * falling / (root - power) if power < 0 else (root + power) / (2 * rising)
    gain = power * np.log(scale) - (model.prior_duration @ rate) * (scale - 1) - falling * (1 / scale - 1)
    # A hinge with a constant may switch on along the way.
    return float(scale) if gain + hinges.penalty(rate) - hinges.penalty(scale * rate) > -1e-9 else 1.0
