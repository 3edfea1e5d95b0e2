"""NUTS and variational inference on a batch of labels, each compiled once per padded shape."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpyro.infer.hmc import hmc

from bayesgem.gem.inference.geometry import Problem, build_problem, constrain, potential
from bayesgem.gem.inference.model import variable_indices
from bayesgem.gem.rates.estimates import budgeted_draws
from bayesgem.gem.rates.label_model import LabelModel
from bayesgem.gem.rates.multipliers import Parameters

# The coordinates stand in for a mass matrix, so the warm-up only has to find the step size.
_WARM_UP = 100
_ACCEPTANCES = (0.8, 0.97)
# Paths of 2 ** 8 steps cross a near-normal posterior many times; longer ones only delay the warning.
_MAX_TREE_DEPTH = 8
_SVI_STEPS, _SVI_PARTICLES = 600, 8


class Run(NamedTuple):
    """Each label's draws, with the leading axes (chains, draws), and the sampler's statistics of that shape."""

    parameters: list[Parameters]
    stats: dict[str, np.ndarray]
    settled: bool = True


def run_nuts(models: Sequence[LabelModel], draws: int, chains: int, rng: np.random.Generator) -> Run:
    problem, positions = _prepare(models, rng)
    starts = positions[rng.choice(len(positions), chains)]
    # Smaller steps keep trajectories on track where the posterior bends sharply, but are only paid for if needed.
    for acceptance in _ACCEPTANCES:
        with jax.enable_x64(True):
            variables, stats = jax.device_get(_nuts(problem, starts, acceptance, rng.integers(2**31), draws))
        if not stats["diverging"].any():
            break
    return Run(_by_label(models, variables), stats)


def run_svi(models: Sequence[LabelModel], draws: int, chains: int, rng: np.random.Generator) -> Run:
    problem, _ = _prepare(models, rng)
    noise = rng.standard_normal((chains * draws, len(problem.mean)))
    with jax.enable_x64(True):
        variables, losses = jax.device_get(_svi(problem, noise, rng.integers(2**31)))
    earlier, later = np.split(losses[_SVI_STEPS // 2 :], 2)
    settled = earlier.mean() - later.mean() < 0.1 + 4 * np.sqrt((earlier.var() + later.var()) / len(later))
    return Run(_by_label(models, variables.reshape(chains, draws, -1)), {}, bool(settled))


def _prepare(models: Sequence[LabelModel], rng: np.random.Generator) -> tuple[Problem, np.ndarray]:
    n_draws = max(500, 20 * max(len(model.tally.states) + model.n_baselines for model in models))
    return build_problem(models, [budgeted_draws(model, n_draws, rng) for model in models])


def _by_label(models: Sequence[LabelModel], variables: np.ndarray) -> list[Parameters]:
    return [
        Parameters(variables[..., rates], variables[..., parts] if len(parts) else np.ones((*variables.shape[:2], 1)))
        for rates, parts in variable_indices(models)
    ]


@partial(jax.jit, static_argnames="draws")
def _nuts(
    problem: Problem, starts: jax.Array, acceptance: float, seed: int, draws: int
) -> tuple[jax.Array, dict[str, jax.Array]]:
    initialise, step = hmc(partial(potential, problem), algo="NUTS")

    def advance(state: Any, _: None) -> tuple[Any, tuple[jax.Array, dict[str, jax.Array]]]:
        state = step(state)
        stats = {
            "diverging": state.diverging,
            "energy": state.energy,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
        }
        return state, (state.z, stats)

    def chain(start: jax.Array, key: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        state = initialise(
            start,
            _WARM_UP,
            step_size=0.3,
            adapt_mass_matrix=False,
            max_tree_depth=_MAX_TREE_DEPTH,
            target_accept_prob=acceptance,
            rng_key=key,
        )
        _, history = jax.lax.scan(advance, state, length=_WARM_UP + draws)
        positions, stats = jax.tree.map(lambda values: values[_WARM_UP:], history)
        return jax.lax.map(partial(constrain, problem), positions, batch_size=min(draws, 250)), stats

    return jax.vmap(chain)(starts, jax.random.split(jax.random.key(seed), len(starts)))


@jax.jit
def _svi(problem: Problem, noise: jax.Array, seed: int) -> tuple[jax.Array, jax.Array]:
    """Maximise the evidence lower bound of independent normals in the tuned coordinates; map `noise` through them."""
    optimiser = optax.adam(optax.cosine_decay_schedule(0.05, _SVI_STEPS))

    def loss(guide: jax.Array, key: jax.Array) -> jax.Array:
        half = jax.random.normal(key, (_SVI_PARTICLES // 2, guide.shape[1]))
        positions = guide[0] + jnp.exp(guide[1]) * jnp.concatenate([half, -half])
        return jax.vmap(partial(potential, problem))(positions).mean() - guide[1].sum()

    def update(carry: tuple[Any, Any], key: jax.Array) -> tuple[tuple[Any, Any], jax.Array]:
        guide, state = carry
        value, gradient = jax.value_and_grad(loss)(guide, key)
        change, state = optimiser.update(gradient, state)
        return (optax.apply_updates(guide, change), state), value

    start = jnp.zeros((2, noise.shape[1]))
    keys = jax.random.split(jax.random.key(seed), _SVI_STEPS)
    (guide, _), losses = jax.lax.scan(update, (start, optimiser.init(start)), keys)
    return jax.vmap(partial(constrain, problem))(guide[0] + jnp.exp(guide[1]) * noise), losses
