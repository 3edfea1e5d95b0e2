"""NumPyro's NUTS and SVI on the event model of a batch of labels, each compiled once per padded shape."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO

from bayesgem.gem.inference.geometry import Geometry, constrain, tune
from bayesgem.gem.inference.model import HingeArrays, ModelData, SparseSums, event_model, model_data
from bayesgem.gem.inference.padding import pack_rows, padded, round_up
from bayesgem.gem.model.gibbs import sampler
from bayesgem.gem.model.posterior import Posterior

# The coordinates stand in for a mass matrix, so the warm-up only has to find the step size.
_WARM_UP = 100
_ACCEPTANCES = (0.8, 0.97)
# Paths of 2 ** 8 steps cross a near-normal posterior many times; longer ones only delay the warning.
_MAX_TREE_DEPTH = 8
_SVI_STEPS, _SVI_PARTICLES = 600, 16
# Padding variables have a Gamma prior of this shape, which is as good as normal.
_PADDING_SHAPE = 1e4
_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "n_steps": "num_steps",
    "acceptance_rate": "accept_prob",
    "step_size": "adapt_state.step_size",
}


class Run(NamedTuple):
    """Each label's draws, (chains, draws, parameters), and the sampler's statistics, (chains, draws)."""

    draws: list[np.ndarray]
    stats: dict[str, np.ndarray]
    settled: bool = True


class _Batch(NamedTuple):
    data: ModelData
    hinges: HingeArrays
    geometry: Geometry


def run_nuts(posteriors: Sequence[Posterior], draws: int, chains: int, rng: np.random.Generator) -> Run:
    batch, positions, columns = _prepare(posteriors, rng)
    starts = positions[rng.choice(len(positions), chains)]
    # Smaller steps keep trajectories on track where the posterior bends sharply, but are only paid for if needed.
    for acceptance in _ACCEPTANCES:
        with _on_the_cpu(), jax.enable_x64(True):
            variables, stats = jax.device_get(_nuts(batch, starts, acceptance, rng.integers(2**31), draws))
        if not stats["diverging"].any():
            break
    return Run([variables[..., places] for places in columns], stats)


def run_svi(posteriors: Sequence[Posterior], draws: int, chains: int, rng: np.random.Generator) -> Run:
    batch, positions, columns = _prepare(posteriors, rng)
    noise = rng.standard_normal((chains * draws, positions.shape[1]))
    with _on_the_cpu(), jax.enable_x64(True):
        variables, losses = jax.device_get(_svi(batch, noise, rng.integers(2**31)))
    earlier, later = np.split(losses[_SVI_STEPS // 2 :], 2)
    settled = earlier.mean() - later.mean() < 0.1 + 4 * np.sqrt((earlier.var() + later.var()) / len(later))
    return Run([variables.reshape(chains, draws, -1)[..., places] for places in columns], {}, bool(settled))


def _on_the_cpu() -> Any:
    """These problems are small and in float64, and on a GPU each step of a tree would wait for the host."""
    return jax.default_device(jax.devices("cpu")[0])


def _reparameterised(batch: _Batch) -> None:
    """The event model, in the coordinates of `geometry.py`. Multipliers are Gamma too, so they count as rates."""
    position = numpyro.sample("position", dist.Normal().expand(batch.geometry.mean.shape).to_event().mask(False))
    variables, log_jacobian = constrain(batch.geometry, jnp.asarray(position))
    numpyro.factor("jacobian", log_jacobian)
    numpyro.handlers.condition(event_model, {"rate": variables})(batch.data, {"penalty": batch.hinges})


@partial(jax.jit, static_argnames="draws")
def _nuts(
    batch: _Batch, starts: jax.Array, acceptance: float, seed: int, draws: int
) -> tuple[jax.Array, dict[str, jax.Array]]:
    def chain(start: jax.Array, key: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        options = {"max_tree_depth": _MAX_TREE_DEPTH, "target_accept_prob": acceptance}
        nuts = NUTS(partial(_reparameterised, batch), step_size=0.3, adapt_mass_matrix=False, **options)
        mcmc = MCMC(nuts, num_warmup=_WARM_UP, num_samples=draws, progress_bar=False)
        mcmc.run(key, init_params={"position": start}, extra_fields=tuple(_STATS.values()))
        positions, fields = mcmc.get_samples()["position"], mcmc.get_extra_fields()
        variables = jax.lax.map(lambda draw: constrain(batch.geometry, draw)[0], positions, batch_size=min(draws, 250))
        return variables, {name: fields[field] for name, field in _STATS.items()}

    return jax.vmap(chain)(starts, jax.random.split(jax.random.key(seed), len(starts)))


@jax.jit
def _svi(batch: _Batch, noise: jax.Array, seed: int) -> tuple[jax.Array, jax.Array]:
    """Maximise the evidence lower bound of independent normals in the tuned coordinates; map `noise` through them."""

    def guide() -> None:
        mean, log_scale = (numpyro.param(name, jnp.zeros(noise.shape[1])) for name in ("mean", "log_scale"))
        numpyro.sample("position", dist.Normal(mean, jnp.exp(log_scale)).to_event())  # type: ignore[arg-type]

    optimiser = optax.adam(optax.cosine_decay_schedule(0.05, _SVI_STEPS))
    svi = SVI(partial(_reparameterised, batch), guide, optimiser, Trace_ELBO(_SVI_PARTICLES))
    found, _, losses = svi.run(jax.random.key(seed), _SVI_STEPS, progress_bar=False)
    positions = found["mean"] + jnp.exp(found["log_scale"]) * noise
    return jax.vmap(partial(constrain, batch.geometry))(positions)[0], losses


def _prepare(posteriors: Sequence[Posterior], rng: np.random.Generator) -> tuple[_Batch, np.ndarray, list[np.ndarray]]:
    """Return the padded batch, pilot draws as positions, and each label's columns."""
    sizes = [len(posterior.shape) for posterior in posteriors]
    n_draws, size = max(500, 20 * max(sizes)), round_up(sum(sizes), 32)
    pilots, columns = (
        [sampler(posterior)(n_draws, rng) for posterior in posteriors],
        np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]),
    )
    rows = [
        ({int(places[at]): a for at, a in zip(named, coefficients, strict=True) if a}, constant)
        for hinges, places in zip((posterior.inequalities.hinges for posterior in posteriors), columns, strict=True)
        for named, coefficients, constant in zip(hinges.columns, hinges.coefficients, hinges.constant, strict=True)
    ]
    padding = rng.gamma(_PADDING_SHAPE, 1 / _PADDING_SHAPE, (n_draws, size - sum(sizes)))
    geometry, positions = tune(posteriors, columns, rows, np.hstack([*pilots, padding]))
    data = _padded(model_data(posteriors, columns, [posterior.centre for posterior in posteriors]), size)
    return _Batch(data, pack_rows(rows, round_up(len(rows), size) if rows else 0), geometry), positions, columns


def _padded(data: ModelData, size: int) -> ModelData:
    def sums(given: SparseSums, n_outputs: int, least: int) -> SparseSums:
        length = round_up(len(given.source), least) if len(given.source) else 0
        return SparseSums(
            padded(given.source, length), padded(given.target, length, n_outputs - 1), padded(given.weight, length)
        )

    n_cells, n_monomials, n_spells = (
        round_up(len(values), size) for values in (data.cell_count, data.monomial_cell, data.spell_power)
    )
    n_mixed = round_up(len(data.mixed_count), size) if len(data.mixed_count) else 0
    return ModelData(
        prior_shape=padded(data.prior_shape, size, _PADDING_SHAPE),
        prior_duration=padded(data.prior_duration, size, _PADDING_SHAPE),
        centre=padded(data.centre, size, 1.0),
        events=padded(data.events, size),
        cells=sums(data.cells, n_cells, size),
        cell_count=padded(data.cell_count, n_cells),
        monomial_cell=padded(data.monomial_cell, n_monomials),
        monomial_rate=padded(data.monomial_rate, n_monomials),
        spells=sums(data.spells, n_spells, size if len(data.spells.source) <= size else 256),
        spell_power=padded(data.spell_power, n_spells),
        mixed=sums(data.mixed, n_mixed, size),
        mixed_count=padded(data.mixed_count, n_mixed),
    )
