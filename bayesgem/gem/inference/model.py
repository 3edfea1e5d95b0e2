"""The posterior of a fitted graph as a NumPyro model, and the likelihood that it shares with the built-in samplers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.sparse import csr_array

from bayesgem.gem.rates.hinges import Hinges
from bayesgem.gem.rates.label_model import LabelModel
from bayesgem.gem.rates.multipliers import Parameters, posterior_mode, stream_log_likelihood

# Streams without multipliers are one stream whose multiplier has this concentration, which makes it exactly 1.
_CERTAIN = 1e24


class Likelihood(NamedTuple):
    """The log-likelihood of the variables, which are all rates and then all parts' multipliers, about a centre.

    A log of a million events has a log-likelihood whose last digit in float32 is larger than the differences that a
    sampler must see. Measured from a centre near the mode, every term is small.

    Attributes
    ----------
    centre, events : shape (variables,)
    expected : shape (variables,)
        Events expected at the centre, for the rates of labels without multipliers; 0 for the others.
    entry_rate, entry_part, entry_stream, entry_share : shape (entries,)
        For labels with multipliers: an entry's two variables (-1 for none), its stream's number among those of all
        labels, and its expected events over the stream's concentration plus expected events.
    stream_power : shape (streams,)
        Concentration plus events.
    """

    centre: np.ndarray
    events: np.ndarray
    expected: np.ndarray
    entry_rate: np.ndarray
    entry_part: np.ndarray
    entry_stream: np.ndarray
    entry_share: np.ndarray
    stream_power: np.ndarray


def log_likelihood_ratio(likelihood: Likelihood, variables: jax.Array) -> jax.Array:
    """The log-likelihood at the variables minus that at the centre, with the streams' multipliers integrated out."""
    ratio = jnp.maximum(variables / likelihood.centre, jnp.finfo(variables.dtype).tiny)
    total = jnp.sum(likelihood.events * jnp.log(ratio) - likelihood.expected * (ratio - 1))
    if len(likelihood.stream_power) == 0:
        return total
    excess = likelihood.entry_share * (ratio[likelihood.entry_rate] * jnp.append(ratio, 1.0)[likelihood.entry_part] - 1)
    growth = jax.ops.segment_sum(excess, likelihood.entry_stream, len(likelihood.stream_power), indices_are_sorted=True)
    return total - jnp.sum(likelihood.stream_power * jnp.log1p(growth))


def hinge_penalty(hinges: tuple[np.ndarray, np.ndarray, np.ndarray], rate: jax.Array) -> jax.Array:
    """The penalty of the three arrays of a `Hinges`."""
    columns, coefficients, constant = hinges
    return jnp.sum(jax.nn.relu(-jnp.sum(coefficients * rate[columns], axis=1) - constant))


def variable_indices(models: Sequence[LabelModel]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Where each label's rates and its parts' multipliers, if it has any, lie among the variables."""
    sizes = [len(model.tally.states) for model in models]
    sizes += [0 if model.part_concentration is None else model.n_parts for model in models]
    blocks = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return list(zip(blocks[: len(models)], blocks[len(models) :], strict=True))


def as_variables(models: Sequence[LabelModel], values: Sequence[Parameters]) -> np.ndarray:
    """Join one value per rate and per part of each label into an array of shape (..., variables)."""
    parts = [own[1] for model, own in zip(models, values, strict=True) if model.part_concentration is not None]
    return np.concatenate([*(own[0] for own in values), *parts], axis=-1)


def gamma_priors(models: Sequence[LabelModel]) -> tuple[np.ndarray, np.ndarray]:
    """The shape and the rate of each variable's prior."""
    parts = [np.full(model.n_parts, model.part_concentration or 1.0) for model in models]
    return (
        as_variables(models, [Parameters(model.prior_count, own) for model, own in zip(models, parts, strict=True)]),
        as_variables(models, [Parameters(model.prior_duration, own) for model, own in zip(models, parts, strict=True)]),
    )


def build_likelihood(models: Sequence[LabelModel], centres: Sequence[Parameters]) -> Likelihood:
    """Flatten the labels' tallies around the given positive centres."""
    centre = as_variables(models, centres)
    count = as_variables(models, [Parameters(model.tally.counts, model.part_counts) for model in models])
    expected, none = np.zeros(len(centre)), np.zeros(0, np.int32)
    tables, n_streams = [(none, none, none, np.zeros(0), np.zeros(0))], 0
    for model, own, (rates, parts) in zip(models, centres, variable_indices(models), strict=True):
        if not model.has_multipliers:
            expected[rates] = own.rate * model.tally.durations
            continue
        durations, events, concentration = model.durations_by_stream, model.stream_counts, model.stream_concentration
        if concentration is None:
            durations, events, concentration = csr_array(durations.sum(axis=0)[None]), events.sum()[None], _CERTAIN
        entries, intensity = durations.tocoo(), own.intensities()
        state, part = np.divmod(entries.col, model.n_baselines)
        share = entries.data * intensity[entries.col] / (concentration + durations @ intensity)[entries.row]
        part_variable = parts[part] if len(parts) else np.full(len(part), -1)
        tables.append((rates[state], part_variable, n_streams + entries.row, share, concentration + events))
        n_streams += len(events)
    rate, part, stream, share, power = map(np.concatenate, zip(*tables, strict=True))
    rate, part, stream = (index.astype(np.int32) for index in (rate, part, stream))
    return Likelihood(centre, count, expected, rate, part, stream, share, power)


def numpyro_model(models: Sequence[LabelModel]) -> Callable[[], None]:
    """Return a model without arguments; see docs/numpyro.md for its sites."""
    centres = [posterior_mode(model, of_logs=True, tolerance=1e-2) for model in models]
    likelihood = build_likelihood(models, centres)
    at_centre = sum(stream_log_likelihood(model, own).sum() for model, own in zip(models, centres, strict=True))
    shape, duration = gamma_priors(models)
    n_cells = sum(len(model.tally.states) for model in models)
    penalties = {
        f"penalty[{model.effect}]{suffix}": (rates[hinges.columns], hinges.coefficients, hinges.constant)
        for model, (rates, _) in zip(models, variable_indices(models), strict=True)
        for suffix, hinges in _penalties(model).items()
    }

    def model() -> None:
        """Gamma priors, the likelihood of the events, and a factor per statement."""
        # Fresh copies, since JAX ties an array object to the precision under which it first saw it.
        own, prior_shape, prior_duration, hinges = jax.tree.map(np.array, (likelihood, shape, duration, penalties))
        with numpyro.plate("cell", n_cells):
            rate = jnp.asarray(numpyro.sample("rate", dist.Gamma(prior_shape[:n_cells], prior_duration[:n_cells])))
        variables = rate
        if len(shape) > n_cells:
            # On the log scale the prior's mode is a multiplier of 1, so the MAP rates keep their meaning.
            prior = dist.Gamma(prior_shape[n_cells:], prior_duration[n_cells:])
            on_logs = dist.TransformedDistribution(prior, dist.transforms.ExpTransform().inv)
            with numpyro.plate("baseline", len(shape) - n_cells):
                logs = numpyro.sample("log_part_multiplier", on_logs)
            variables = jnp.append(rate, numpyro.deterministic("part_multiplier", jnp.exp(logs)))
        # The constant is left out where adding it would round away what the sampler needs.
        constant = at_centre if abs(at_centre) * jnp.finfo(rate.dtype).eps < 1e-2 else 0.0
        numpyro.factor("events", log_likelihood_ratio(own, variables) + constant)
        for name, arrays in hinges.items():
            numpyro.factor(name, -hinge_penalty(arrays, rate))

    return model


def _penalties(model: LabelModel) -> dict[str, Hinges]:
    """A label's hinges per statement, by the suffix of their site's name; pooled statements are one penalty."""
    inequalities, hinges = model.inequalities, model.inequalities.hinges
    source = inequalities.source[inequalities.weight > 0]
    if not inequalities.group.any() and len(source) > 1:
        return {"": hinges}
    return {f"[{number}]": hinges.select(source == number) for number in np.unique(source)}
