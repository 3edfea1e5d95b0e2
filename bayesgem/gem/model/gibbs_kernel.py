"""The compiled loop of the sampler of one label's parameters; `gibbs.py` describes it and sets it up."""

import math
from typing import NamedTuple

import numpy as np

from bayesgem.compiled import kernel
from bayesgem.gem.model.design import Design, cell_products, expected_counts, mixed_rates

# The smallest value of a parameter: a Gamma of tiny shape underflows to 0, and a product of several must not.
LEAST_VALUE = 1e-100


class Conditionals(NamedTuple):
    """The posterior, beside its design. A concentration of 0 means that the blocks' multipliers are all 1."""

    events: np.ndarray  # (parameters,): the prior's shape, plus the events that are surely the parameter's own
    prior_duration: np.ndarray
    block_count: np.ndarray
    block_order: np.ndarray  # in which the blocks take their random numbers
    concentration: float
    factor_offset: np.ndarray  # the cells of each parameter, as compressed rows
    factor_cell: np.ndarray
    columns: np.ndarray  # the hinges
    coefficients: np.ndarray
    constant: np.ndarray


class Moves(NamedTuple):
    """Directions in the space of parameters, as compressed rows. The first ones are the parameters' own axes."""

    offset: np.ndarray
    state: np.ndarray
    step: np.ndarray
    hinge_offset: np.ndarray  # the hinges that a direction changes, and by how much
    hinge: np.ndarray
    slope: np.ndarray


class Ridges(NamedTuple):
    """Directions of the log-parameters, (ridges, parameters), along which coordinates are about standard normal."""

    centre: np.ndarray
    directions: np.ndarray
    coordinates: np.ndarray


@kernel
def run_chain(
    design: Design,
    target: Conditionals,
    moves: Moves,
    ridges: Ridges,
    values: np.ndarray,
    stride: int,
    rng: np.random.Generator,
    draws: np.ndarray,
) -> None:
    """Fill `draws`, (draws, parameters). The steps that visit every block are made at every `stride`-th."""
    n_additive, cell_of, rate_of = design.n_additive, design.monomial_cell, design.monomial_rate
    offset, source, weight = design.mixed_offset, design.mixed_rate, design.mixed_weight
    factor_offset, factor_cell = target.factor_offset, target.factor_cell
    exposure, shape, duration = np.zeros(len(cell_of)), np.empty(len(values)), np.empty(len(values))
    for draw in range(len(draws)):
        if draw == 0 or (draw % stride == 0 and (target.concentration > 0 or len(ridges.directions))):
            expected = _slide(design, target, ridges, values, rng)
            _weigh_blocks(design, target, expected, rng, exposure)
        shape[:], duration[:], sums = target.events, target.prior_duration, mixed_rates(design, values)
        for event in range(len(sums)):
            remaining = sums[event] * rng.random()
            for entry in range(offset[event], offset[event + 1]):
                remaining -= weight[entry] * values[source[entry]]
                if remaining <= 0:
                    break
            shape[source[entry]] += 1

        load, slack = cell_products(design, values), _slack(target, values)
        for monomial in range(len(exposure)):
            duration[rate_of[monomial]] += exposure[monomial] * load[cell_of[monomial]]
        for column in range(n_additive):
            _update_one(column, shape[column], duration[column], values, slack, moves, rng)
        for move in range(len(values), len(moves.offset) - 1):
            own, walls = (
                slice(moves.offset[move], moves.offset[move + 1]),
                slice(moves.hinge_offset[move], moves.hinge_offset[move + 1]),
            )
            hinges, slopes = moves.hinge[walls], moves.slope[walls]
            distance = _shift(moves.state[own], moves.step[own], shape, duration, values, slack, hinges, slopes, rng)
            for index in range(len(hinges)):
                slack[hinges[index]] += slopes[index] * distance

        additive = np.zeros(len(load))
        for monomial in range(len(exposure)):
            additive[cell_of[monomial]] += exposure[monomial] * values[rate_of[monomial]]
        load *= additive
        for column in range(n_additive, len(values)):
            old, total = values[column], 0.0
            for entry in range(factor_offset[column], factor_offset[column + 1]):
                total += load[factor_cell[entry]]
            _update_one(column, shape[column], duration[column] + total / old, values, slack, moves, rng)
            change = values[column] / old
            for entry in range(factor_offset[column], factor_offset[column + 1]):
                load[factor_cell[entry]] *= change
        draws[draw] = values


@kernel
def _slide(
    design: Design, target: Conditionals, ridges: Ridges, values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A Crank-Nicolson step along the ridges, with all latent variables integrated out. Returns the expected counts."""
    expected = expected_counts(design, values)[0]
    if len(ridges.directions) == 0:
        return expected
    # Mostly wide, since the ridges are close to normal; narrow ones keep the chain moving where they are not.
    angle = math.sqrt(rng.random()) * math.pi / 2
    logs, change, shift = np.log(values) - ridges.centre, 0.0, np.zeros(len(values))
    for ridge in range(len(ridges.directions)):
        before = (ridges.coordinates[ridge] * logs).sum()
        after = math.cos(angle) * before + math.sin(angle) * rng.standard_normal()
        change += (after**2 - before**2) / 2
        shift += (after - before) * ridges.directions[ridge]
    trial = np.maximum(values * np.exp(shift), LEAST_VALUE)
    proposed = expected_counts(design, trial)[0]
    change += (target.events * shift - target.prior_duration * (trial - values)).sum()
    change += np.log(mixed_rates(design, trial) / mixed_rates(design, values)).sum()
    change += (np.minimum(_slack(target, trial), 0.0) - np.minimum(_slack(target, values), 0.0)).sum()
    a = target.concentration
    if a > 0:
        change -= ((a + target.block_count) * np.log((a + proposed) / (a + expected))).sum()
    else:
        change -= (proposed - expected).sum()
    if not change > -rng.standard_exponential():
        return expected
    values[:] = trial
    return proposed


@kernel
def _weigh_blocks(
    design: Design, target: Conditionals, expected: np.ndarray, rng: np.random.Generator, exposure: np.ndarray
) -> None:
    """Draw the blocks' multipliers, and write each monomial's duration under them into `exposure`."""
    a, offset, monomial, duration = target.concentration, design.block_offset, design.monomial, design.duration
    exposure[:] = 0.0
    for block in target.block_order:
        multiplier = rng.standard_gamma(a + target.block_count[block]) / (a + expected[block]) if a > 0 else 1.0
        for entry in range(offset[block], offset[block + 1]):
            exposure[monomial[entry]] += multiplier * duration[entry]


@kernel
def _slack(target: Conditionals, values: np.ndarray) -> np.ndarray:
    slack = target.constant.copy()
    for hinge in range(len(slack)):
        for term in range(target.columns.shape[1]):
            slack[hinge] += target.coefficients[hinge, term] * values[target.columns[hinge, term]]
    return slack


@kernel
def _extra_penalty(slack: np.ndarray, hinges: np.ndarray, slopes: np.ndarray, distance: float) -> float:
    extra = 0.0
    for index in range(len(hinges)):
        extra += min(slack[hinges[index]], 0.0) - min(slack[hinges[index]] + slopes[index] * distance, 0.0)
    return extra


@kernel
def _update_one(
    column: int,
    shape: float,
    duration: float,
    values: np.ndarray,
    slack: np.ndarray,
    moves: Moves,
    rng: np.random.Generator,
) -> None:
    """Draw one parameter given its Gamma(shape, duration) factor: exactly, or under a penalty by a slice step."""
    old, first, last = values[column], moves.hinge_offset[column], moves.hinge_offset[column + 1]
    if first == last:
        values[column] = max(rng.standard_gamma(shape) / duration, LEAST_VALUE)
        return
    hinges, slopes = moves.hinge[first:last], moves.slope[first:last]
    # The curvature at the mode is the same wherever the step starts, as the width of a slice step must be.
    width = min(6 / math.sqrt(shape) + 4 / shape, 300.0)
    # The bracket is a cell of a randomly shifted grid that does not move with the value. The result then forgets the
    # old value's last digits, so rounding errors, as from another time unit, die out instead of growing.
    place = math.log(max(duration * old, 1e-300)) / width
    level, low = -rng.standard_exponential(), -width * ((place + rng.random()) % 1.0)
    high = low + width
    while True:
        trial = low + (high - low) * rng.random()
        distance = old * math.expm1(trial)
        if shape * trial - duration * distance - _extra_penalty(slack, hinges, slopes, distance) >= level:
            break
        low, high = (trial, high) if trial < 0 else (low, trial)
    values[column] = max(old * math.exp(trial), LEAST_VALUE)
    for index in range(len(hinges)):
        slack[hinges[index]] += slopes[index] * (values[column] - old)


@kernel
def _shift(
    states: np.ndarray,
    steps: np.ndarray,
    shape: np.ndarray,
    duration: np.ndarray,
    rate: np.ndarray,
    slack: np.ndarray,
    hinges: np.ndarray,
    slopes: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """One slice step along a direction scaled to about one standard deviation; returns how far the rates moved."""
    level, low = -rng.standard_exponential(), -6 * rng.random()
    high = low + 6
    while True:
        trial = low + (high - low) * rng.random()
        change = -_extra_penalty(slack, hinges, slopes, trial)
        for index in range(len(states)):
            state, moved = states[index], steps[index] * trial
            if rate[state] + moved <= 0:
                change = -np.inf
                break
            change += (shape[state] - 1) * math.log1p(moved / rate[state]) - duration[state] * moved
        if change >= level:
            for index in range(len(states)):
                rate[states[index]] += steps[index] * trial
            return trial
        low, high = (trial, high) if trial < 0 else (low, trial)
