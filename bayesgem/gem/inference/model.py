"""The posterior of a fitted graph as a NumPyro model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayesgem.gem.arrays import owners, running, total_by
from bayesgem.gem.model.design import evaluate
from bayesgem.gem.model.hinges import Hinges
from bayesgem.gem.model.label_model import LabelModel
from bayesgem.gem.model.posterior import Posterior

# Streams without multipliers are one stream whose multiplier has this concentration, which makes it exactly 1.
_CERTAIN = 1e24
# The sites of the multipliers, with their plates, in the order of the variables after the rates.
MULTIPLIERS = {"multiplier": "profile", "part_multiplier": "baseline"}

HingeArrays = tuple[np.ndarray, np.ndarray, np.ndarray]


class SparseSums(NamedTuple):
    """Sparse sums: entry k adds ``weight[k]`` times input ``source[k]`` to output ``target[k]``, which is sorted."""

    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray

    def of(self, values: jax.Array, size: int) -> jax.Array:
        return jax.ops.segment_sum(self.weight * values[self.source], self.target, size, indices_are_sorted=True)


class ModelData(NamedTuple):
    """The priors and the designs of some labels, about a centre.

    A log of a million events has a log-likelihood whose last digit in float32 is larger than the differences that a
    sampler must see. Measured from a centre near the mode, every term is small.

    Attributes
    ----------
    prior_shape, prior_duration, centre, events : shape (variables,)
    cells : SparseSums
        From the variables' log ratios to those of the cells. `cell_count` is 1 for each.
    spells : SparseSums
        From the monomials' growth to each spell's, relative to its concentration plus expected events.
    spell_power : shape (spells,)
        Concentration plus events.
    mixed : SparseSums
        From the variables' growth to that of the rate at each event that several share. `mixed_count` is 1 for each.
    """

    prior_shape: np.ndarray
    prior_duration: np.ndarray
    centre: np.ndarray
    events: np.ndarray
    cells: SparseSums
    cell_count: np.ndarray
    monomial_cell: np.ndarray
    monomial_rate: np.ndarray
    spells: SparseSums
    spell_power: np.ndarray
    mixed: SparseSums
    mixed_count: np.ndarray


def event_model(
    data: ModelData, penalties: Mapping[str, HingeArrays], n_multipliers: Sequence[int] = (0, 0), constant: float = 0.0
) -> None:
    """Gamma priors, the likelihood of the events, and a factor per statement; see docs/numpyro.md for the sites."""
    # Fresh copies, since JAX ties an array object to the precision under which it first saw it.
    data, penalties = jax.tree.map(
        lambda leaf: np.array(leaf) if isinstance(leaf, np.ndarray) else leaf, (data, penalties)
    )
    n_rates = len(data.centre) - sum(n_multipliers)
    with numpyro.plate("cell", n_rates):
        variables = jnp.asarray(
            numpyro.sample("rate", dist.Gamma(data.prior_shape[:n_rates], data.prior_duration[:n_rates]))
        )
    for (site, plate), size in zip(MULTIPLIERS.items(), n_multipliers, strict=True):
        if size:
            columns_of_label = slice(len(variables), len(variables) + size)
            # On the log scale the prior's mode is a multiplier of 1, so the MAP rates keep their meaning.
            prior = dist.TransformedDistribution(
                dist.Gamma(data.prior_shape[columns_of_label], data.prior_duration[columns_of_label]),
                dist.transforms.ExpTransform().inv,
            )
            with numpyro.plate(plate, size):
                logs = numpyro.sample(f"log_{site}", prior)
            variables = jnp.append(variables, numpyro.deterministic(site, jnp.exp(logs)))
    # The constant is left out where adding it would round away what a sampler needs.
    kept = abs(constant) * jnp.finfo(variables.dtype).eps < 1e-2
    numpyro.factor("events", _log_likelihood_ratio(data, variables) + constant * bool(kept))
    for name, (columns, coefficients, offset) in penalties.items():
        numpyro.factor(name, -jnp.sum(jax.nn.relu(-jnp.sum(coefficients * variables[columns], axis=1) - offset)))


def _log_likelihood_ratio(data: ModelData, variables: jax.Array) -> jax.Array:
    """The log-likelihood at the variables minus that at the centre, with the spells' multipliers integrated out."""
    ratio = jnp.maximum(variables / data.centre, jnp.finfo(variables.dtype).tiny)
    logs = jnp.log(ratio)
    growth = jnp.expm1(data.cells.of(logs, len(data.cell_count))[data.monomial_cell] + logs[data.monomial_rate])
    total = jnp.sum(data.events * logs) - jnp.sum(
        data.spell_power * jnp.log1p(data.spells.of(growth, len(data.spell_power)))
    )
    if len(data.mixed_count) == 0:
        return total
    return total + jnp.sum(
        data.mixed_count * jnp.log(data.mixed.of(ratio, len(data.mixed_count)) + 1 - data.mixed_count)
    )


def numpyro_model(models: Sequence[LabelModel]) -> Callable[[], None]:
    """Return `event_model` for all labels, without arguments."""
    sizes = np.array([model.sizes for model in models])
    blocks = np.split(np.arange(sizes.sum()), sizes.T.cumsum()[:-1])
    columns = [np.concatenate(blocks[at :: len(models)]) for at in range(len(models))]
    posteriors = [model.posterior for model in models]
    penalties = {
        f"penalty[{model.effect}]{suffix}": (places[hinges.columns], hinges.coefficients, hinges.constant)
        for model, places in zip(models, columns, strict=True)
        for suffix, hinges in _penalties(model.posterior).items()
    }
    constant = sum(posterior.likelihood.at(posterior.centre).log_likelihood for posterior in posteriors)
    data = model_data(posteriors, columns, [posterior.centre for posterior in posteriors])
    return partial(event_model, data, penalties, tuple(sizes.sum(axis=0)[1:].tolist()), constant)


def model_data(
    posteriors: Sequence[Posterior], columns: Sequence[np.ndarray], centres: Sequence[np.ndarray]
) -> ModelData:
    """Join the labels, each of which has some `columns` among the variables."""
    parts = [_label_data(*arguments) for arguments in zip(posteriors, columns, centres, strict=True)]
    order = np.argsort(np.concatenate(columns))
    n_cells, n_monomials, n_spells, n_mixed = (
        running(np.array([len(getattr(part, name)) for part in parts]))
        for name in ("cell_count", "monomial_cell", "spell_power", "mixed_count")
    )
    shifted = [
        part._replace(
            cells=part.cells._replace(target=part.cells.target + n_cells[at]),
            monomial_cell=part.monomial_cell + n_cells[at],
            spells=SparseSums(
                part.spells.source + n_monomials[at], part.spells.target + n_spells[at], part.spells.weight
            ),
            mixed=part.mixed._replace(target=part.mixed.target + n_mixed[at]),
        )
        for at, part in enumerate(parts)
    ]
    joined: Any = jax.tree.map(
        lambda *arrays: np.concatenate(arrays).astype(np.int32 if arrays[0].dtype.kind == "i" else float), *shifted
    )
    return ModelData(*(values[order] for values in joined[:4]), *joined[4:])


def _label_data(posterior: Posterior, columns: np.ndarray, centre: np.ndarray) -> ModelData:
    design, point, a = posterior.design, posterior.likelihood.at(centre), posterior.concentration
    source, spell, amount = (
        design.monomial,
        owners(design.block_offset),
        design.duration * point.products[design.monomial],
    )
    count, expected = posterior.likelihood.block_counts, point.expected
    if a is None:
        amount, a = total_by(source, amount, len(point.products)), _CERTAIN
        source, spell, count, expected = (
            np.arange(len(amount)),
            np.zeros(len(amount), int),
            count.sum()[None],
            expected.sum()[None],
        )
    event = owners(design.mixed_offset)
    shares = design.mixed_weight * centre[design.mixed_rate] / evaluate(design, centre)[2][event]
    return ModelData(
        *(posterior.shape, posterior.rate, centre, posterior.likelihood.counts),
        cells=SparseSums(columns[design.cell_factor], owners(design.cell_offset), np.ones(len(design.cell_factor))),
        cell_count=np.ones(len(design.cell_offset) - 1),
        monomial_cell=design.monomial_cell,
        monomial_rate=columns[design.monomial_rate],
        spells=SparseSums(source, spell, amount / (a + expected)[spell]),
        spell_power=a + count,
        mixed=SparseSums(columns[design.mixed_rate], event, shares),
        mixed_count=np.ones(len(design.mixed_block)),
    )


def _penalties(posterior: Posterior) -> dict[str, Hinges]:
    """A label's hinges per statement, by the suffix of their site's name; pooled statements are one penalty."""
    inequalities, hinges = posterior.inequalities, posterior.inequalities.hinges
    source = inequalities.source[inequalities.weight > 0]
    if not inequalities.group.any() and len(source) > 1:
        return {"": hinges}
    return {f"[{number}]": hinges.select(source == number) for number in np.unique(source)}
