"""Quick posterior draws of one label's rates and multipliers, without JAX.

A conjugate label is drawn exactly. Otherwise a Gibbs sampler draws each Gamma conditional, with slice steps for the
rates that a penalty touches. Two kinds of joint move keep it mixing: rates that a strong penalty ties together move
together, and rates are traded against multipliers along the direction that the data cannot see.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array, csr_array

from bayesgem.gem.rates import gibbs_kernel as kernel
from bayesgem.gem.rates.hinges import Hinges
from bayesgem.gem.rates.label_model import LabelModel, Tally
from bayesgem.gem.rates.multipliers import LEAST_RATE, Parameters, posterior_mode

# The chain starts at the mode, so it needs only a few renewals of the streams' multipliers to reach its spread.
_BURN_IN = 20


def draw_parameters(model: LabelModel, n_draws: int, rng: np.random.Generator, *, stride: int = 1) -> Parameters:
    """Draw rates (draws, states) and the parts' multipliers (draws, baselines) from the posterior.

    The draws do not depend on the order of the streams, and the rates scale exactly with the time unit.

    Parameters
    ----------
    stride : int
        The streams' multipliers, which cost a pass over the whole tally, are renewed once in this many draws.
    """
    shape = model.prior_count + model.tally.counts
    if model.is_conjugate:
        rate = rng.standard_gamma(shape, (n_draws, len(shape))) / (model.prior_duration + model.tally.durations)
        return Parameters(np.maximum(rate, LEAST_RATE), np.ones((n_draws, 1)))
    rate, parts = posterior_mode(model, of_logs=True, tolerance=1e-2)
    moves = _moves(model.inequalities.hinges, rate, rate / np.sqrt(shape))
    draws = np.empty((_BURN_IN * stride + n_draws, len(rate) + len(parts)))
    kernel.run_chain(_target(model), moves, np.maximum(rate, LEAST_RATE), parts, stride, rng, draws)
    return Parameters(*np.hsplit(draws[-n_draws:], [len(rate)]))


def draw_prior(model: LabelModel, n_draws: int, rng: np.random.Generator) -> Parameters:
    """Draw from the prior with the statements, which is the posterior of a label without data."""
    none = np.zeros(0, np.int64)
    tally = Tally(model.tally.states, none, none, none, np.zeros(0), np.zeros(0))
    bare = replace(model, tally=tally, stream_concentration=None, part_concentration=None)
    rate, parts = draw_parameters(bare, n_draws, rng)
    if (concentration := model.part_concentration) is not None:
        parts = rng.gamma(concentration, 1 / concentration, (n_draws, model.n_parts))
    return Parameters(rate, parts)


def _target(model: LabelModel) -> kernel.Target:
    durations, counts, hinges = model.durations_by_stream, model.stream_counts, model.inequalities.hinges
    # Ordering the streams by a fingerprint of their data gives each the same random numbers under any name.
    fingerprint = durations @ np.sqrt(2 + np.arange(durations.shape[1])) / (durations.data.sum() or 1.0) + counts
    observed = np.flatnonzero(np.diff(durations.indptr))
    order = observed[np.argsort(fingerprint[observed])]
    durations = durations[order]
    return kernel.Target(
        shape=model.prior_count + model.tally.counts,
        prior_count=float(model.prior_count.sum()),
        prior_duration=np.array(model.prior_duration, np.float64),
        stream_offset=durations.indptr.astype(np.int64),
        cell=durations.indices.astype(np.uint32),
        duration=durations.data,
        stream_count=counts[order],
        stream_concentration=float(model.stream_concentration or 0),
        part_count=model.part_counts,
        part_concentration=float(model.part_concentration or 0),
        columns=np.ascontiguousarray(hinges.columns),
        coefficients=np.ascontiguousarray(hinges.coefficients),
        constant=hinges.constant,
    )


def _moves(hinges: Hinges, mode: np.ndarray, spread: np.ndarray) -> kernel.Moves:
    """List each state's axis, directions that leave a hinge unchanged, and the groups of states that are tied."""
    directions: dict[tuple[int, ...], np.ndarray] = {}
    for columns, coefficients in zip(hinges.columns.tolist(), hinges.coefficients, strict=True):
        for term in range(1, np.count_nonzero(coefficients)):
            directions[columns[term - 1], columns[term]] = np.array([coefficients[term], -coefficients[term - 1]])
    distance = np.abs(hinges.slack(mode)) / (np.abs(hinges.coefficients) * spread[hinges.columns]).sum(axis=1)
    for closeness in (1e-4, 1.0):
        tied = hinges.select(hinges.is_pair & (distance < closeness))
        for number in np.unique(tied.component[~tied.is_alone]):
            states = np.unique(tied.columns[tied.component == number])
            directions[tuple(states.tolist())] = np.ones(len(states))

    n_states = len(mode)
    scaled = [steps / np.linalg.norm(steps / spread[list(states)]) for states, steps in directions.items()]
    offset = np.cumsum([0, *[1] * n_states, *map(len, directions)])
    state = np.concatenate([np.arange(n_states), *directions])
    step = np.concatenate([np.ones(n_states), *scaled])
    row = np.repeat(np.arange(len(hinges)), hinges.columns.shape[1])
    matrix = coo_array((hinges.coefficients.ravel(), (hinges.columns.ravel(), row)), shape=(n_states, len(hinges)))
    slopes = csr_array((step, state, offset), shape=(len(offset) - 1, n_states)) @ matrix.tocsr()
    return kernel.Moves(
        offset, state, step, slopes.indptr.astype(np.int64), slopes.indices.astype(np.int64), slopes.data
    )
