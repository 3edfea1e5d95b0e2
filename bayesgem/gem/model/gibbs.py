"""Quick posterior draws of one label's parameters, without JAX.

A conjugate label is drawn exactly, and one with many uneven streams from Laplace's approximation. Otherwise each
event that several triggers share is given to one of them, and a Gibbs sampler draws each Gamma conditional, with slice
steps for the parameters that a penalty touches. Two kinds of joint move keep it mixing: rates that a strong penalty
ties together move together, and a Metropolis step runs along the ridges on which parameters trade against each other.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import coo_array, csr_array

from bayesgem.gem.arrays import total_by
from bayesgem.gem.model import gibbs_kernel as kernel
from bayesgem.gem.model.beliefs import RateBeliefs
from bayesgem.gem.model.design import block_matrix, cell_matrix, table_design
from bayesgem.gem.model.hinges import Hinges
from bayesgem.gem.model.posterior import Posterior
from bayesgem.gem.states.counting import Cells

# The chain starts at the mode, so it needs only a few steps to reach its spread.
_BURN_IN = 20
# A ridge is a direction with less than this share of the information that single updates take it to have.
_SOFT = 0.15


def sampler(posterior: Posterior, stride: int = 1) -> Callable[[int, np.random.Generator], np.ndarray]:
    """Return a function that draws a chain of some length, (draws, parameters).

    The draws of a table do not depend on the order of the streams, and its rates scale exactly with the time unit.

    Parameters
    ----------
    stride : int
        The streams' multipliers, which cost a pass over the whole design, are renewed once in this many draws.
    """
    shape = posterior.shape + posterior.likelihood.counts
    if posterior.is_conjugate:
        duration = posterior.rate + posterior.likelihood.durations
        return lambda size, rng: np.maximum(
            rng.standard_gamma(shape, (size, len(shape))) / duration, kernel.LEAST_VALUE
        )
    if posterior.is_near_normal and posterior.mode is not None:
        return posterior.mode.draws
    design, start = posterior.design, np.maximum(posterior.centre, kernel.LEAST_VALUE)
    if posterior.concentration is None:
        size = len(design.monomial_cell)
        design = design._replace(
            block_offset=np.array([0, size]),
            monomial=np.arange(size, dtype=np.int32),
            duration=total_by(design.monomial, design.duration, size),
        )
    moves = _moves(posterior.inequalities.hinges, start, start / np.sqrt(shape))
    setup = design, _target(posterior, shape), moves, _ridges(posterior)
    shapes = [(4, len(start)), (3, len(design.cell_offset) - 1), (2, len(design.monomial_cell))]
    shapes += [(2, len(design.block_offset) - 1), (2, len(design.mixed_block)), (2, len(posterior.inequalities.hinges))]

    def draw(size: int, rng: np.random.Generator) -> np.ndarray:
        draws = np.empty((_BURN_IN * stride + size, len(start)))
        kernel.run_chain(*setup, kernel.Workspace(*map(np.empty, shapes)), start.copy(), stride, rng, draws)
        return draws[-size:]

    return draw


def draw_table(beliefs: RateBeliefs, cells: Cells, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the rates of states whose durations hold the multipliers already."""
    prior = beliefs.gammas(cells)
    design, inequalities = table_design(cells.count[0], cells.duration[0]), beliefs.on_table(cells.layout, *prior)
    return sampler(Posterior(design, *prior, inequalities, design.n_parameters))(n_draws, rng)


def draw_prior(posterior: Posterior, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draw from the prior with the statements, which is the posterior of a label without data."""
    none = np.zeros(len(posterior.shape))
    return sampler(replace(posterior, design=table_design(none, none), concentration=None, start=None))(n_draws, rng)


def _target(posterior: Posterior, shape: np.ndarray) -> kernel.Conditionals:
    design, counts, hinges = posterior.design, posterior.likelihood.block_counts, posterior.inequalities.hinges
    order, cells = np.zeros(1, np.int64), cell_matrix(design).tocsc()
    if posterior.concentration is not None:
        # Ordering the blocks by a fingerprint of their data gives each the same random numbers under any name.
        marks = np.sqrt(2.0 + design.monomial_rate) + (cells @ np.sqrt(np.arange(len(shape))))[design.monomial_cell]
        order = np.argsort(block_matrix(design, design.duration) @ marks / (design.duration.sum() or 1.0) + counts)
    by_factor = cells.indptr.astype(np.int64), cells.indices.astype(np.int32)
    penalty = np.ascontiguousarray(hinges.columns), np.ascontiguousarray(hinges.coefficients), hinges.constant
    prior_duration = np.array(posterior.rate, np.float64)
    return kernel.Conditionals(
        shape, prior_duration, counts, order, float(posterior.concentration or 0), *by_factor, *penalty
    )


def _ridges(posterior: Posterior) -> kernel.Ridges:
    centre = np.log(np.maximum(posterior.centre, kernel.LEAST_VALUE))
    directions = coordinates = np.zeros((0, len(centre)))
    if (mode := posterior.mode) is not None:
        precision, count = mode.root @ mode.root.T, posterior.shape + mode.point.derivatives[0]
        softness, vectors = eigh(precision, np.diag(count))
        directions = (vectors / np.sqrt(np.abs(softness)))[:, softness < _SOFT].T
        # The sign of an eigenvector is arbitrary, and must not depend on rounding.
        directions = directions * np.sign(directions @ np.sqrt(2.0 + np.arange(len(centre))))[:, None]
        # The logarithm of a parameter with hardly any events swings too wildly to say where on a ridge the chain is.
        steady = directions @ precision * np.minimum(count, 1) ** 2
        coordinates = np.linalg.solve(steady @ directions.T, steady)
    return kernel.Ridges(centre, np.ascontiguousarray(directions), np.ascontiguousarray(coordinates))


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
