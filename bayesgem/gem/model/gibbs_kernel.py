"""The compiled loop of the sampler of one label's parameters; `gibbs.py` describes it and sets it up."""

import math
from typing import NamedTuple

import numpy as np

from bayesgem.compiled import inner, loop
from bayesgem.gem.model.design import Design, multiply_rows, sum_rows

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


class Workspace(NamedTuple):
    """What the chain works in. Where there are two rows, the second is for a proposal."""

    by_parameter: np.ndarray  # (4, parameters)
    by_cell: np.ndarray  # (3, cells)
    by_monomial: np.ndarray  # (2, monomials)
    expected: np.ndarray  # (2, blocks)
    sums: np.ndarray  # (2, mixed events)
    slack: np.ndarray  # (2, hinges)


@loop
def run_chain(
    design: Design,
    target: Conditionals,
    moves: Moves,
    ridges: Ridges,
    room: Workspace,
    values: np.ndarray,
    stride: int,
    rng: np.random.Generator,
    draws: np.ndarray,
) -> None:
    """Fill `draws`, (draws, parameters). The steps that visit every block are made at every `stride`-th."""
    n_additive, cell_of, rate_of = design.n_additive, design.monomial_cell, design.monomial_rate
    offset, source, weight = design.mixed_offset, design.mixed_rate, design.mixed_weight
    factor_offset, factor_cell, a = target.factor_offset, target.factor_cell, target.concentration
    shape, duration, trial, shift = (
        room.by_parameter[0],
        room.by_parameter[1],
        room.by_parameter[2],
        room.by_parameter[3],
    )
    exposure, products, load = room.by_monomial[0], room.by_monomial[1], room.by_cell[2]
    for draw in range(len(draws)):
        is_full, row, change = draw == 0 or (draw % stride == 0 and (a > 0 or len(ridges.directions) > 0)), 0, 0.0
        is_sliding = is_full and len(ridges.directions) > 0
        if is_sliding:
            change = _propose(ridges, values, rng, shift, trial)
        for at in range(1 + is_sliding):
            current = trial if at else values
            multiply_rows(design.cell_offset, design.cell_factor, current, room.by_cell[at])
            sum_rows(offset, source, weight, current, room.sums[at])
            for hinge in range(len(target.constant)):
                room.slack[at, hinge] = target.constant[hinge]
                for term in range(target.columns.shape[1]):
                    room.slack[at, hinge] += target.coefficients[hinge, term] * current[target.columns[hinge, term]]
            if is_full:
                for index in range(len(products)):
                    products[index] = room.by_cell[at, np.uint32(cell_of[index])] * current[np.uint32(rate_of[index])]
                sum_rows(design.block_offset, design.monomial, design.duration, products, room.expected[at])
        if is_sliding and change + _gain(target, room, values, trial, shift) > -rng.standard_exponential():
            row = 1
        cells, sums, slack = room.by_cell[row], room.sums[row], room.slack[row]
        for column in range(len(values)):
            values[column] = trial[column] if row else values[column]
            shape[column], duration[column] = target.events[column], target.prior_duration[column]

        if draw == 0 or (is_full and a > 0):
            for index in range(len(exposure)):
                exposure[index] = 0.0
            for block in target.block_order:
                level = (
                    rng.standard_gamma(a + target.block_count[block]) / (a + room.expected[row, block]) if a else 1.0
                )
                for entry in range(np.uint64(design.block_offset[block]), np.uint64(design.block_offset[block + 1])):
                    exposure[np.uint32(design.monomial[entry])] += level * design.duration[entry]
        for event in range(len(sums)):
            remaining, chosen = sums[event] * rng.random(), offset[event]
            for entry in range(np.uint64(offset[event]), np.uint64(offset[event + 1] - 1)):
                remaining -= weight[entry] * values[np.uint32(source[entry])]
                chosen += remaining > 0
            shape[np.uint32(source[chosen])] += 1
        for index in range(len(exposure)):
            duration[np.uint32(rate_of[index])] += exposure[index] * cells[np.uint32(cell_of[index])]
        for column in range(n_additive):
            _update_one(column, shape[column], duration[column], values, slack, moves, rng)
        for move in range(len(values), len(moves.offset) - 1):
            _shift(move, shape, duration, values, slack, moves, rng)

        for index in range(len(load)):
            load[index] = 0.0
        for index in range(len(exposure)):
            cell = np.uint32(cell_of[index])
            load[cell] += exposure[index] * values[np.uint32(rate_of[index])] * cells[cell]
        for column in range(n_additive, len(values)):
            old, total, first, last = values[column], 0.0, factor_offset[column], factor_offset[column + 1]
            for entry in range(np.uint64(first), np.uint64(last)):
                total += load[np.uint32(factor_cell[entry])]
            _update_one(column, shape[column], duration[column] + total / old, values, slack, moves, rng)
            ratio = values[column] / old
            for entry in range(np.uint64(first), np.uint64(last)):
                load[np.uint32(factor_cell[entry])] *= ratio
        for column in range(len(values)):
            draws[draw, column] = values[column]


@inner
def _propose(
    ridges: Ridges, values: np.ndarray, rng: np.random.Generator, shift: np.ndarray, trial: np.ndarray
) -> float:
    """A Crank-Nicolson step along the ridges. Returns the log of the proposal's ratio of densities."""
    # Mostly wide, since the ridges are close to normal; narrow ones keep the chain moving where they are not.
    angle, change = math.sqrt(rng.random()) * math.pi / 2, 0.0
    for column in range(len(values)):
        shift[column], trial[column] = 0.0, math.log(values[column]) - ridges.centre[column]
    for ridge in range(len(ridges.directions)):
        before = 0.0
        for column in range(len(values)):
            before += ridges.coordinates[ridge, column] * trial[column]
        after = math.cos(angle) * before + math.sin(angle) * rng.standard_normal()
        change += (after**2 - before**2) / 2
        for column in range(len(values)):
            shift[column] += (after - before) * ridges.directions[ridge, column]
    for column in range(len(values)):
        trial[column] = max(values[column] * math.exp(shift[column]), LEAST_VALUE)
    return change


@inner
def _gain(target: Conditionals, room: Workspace, values: np.ndarray, trial: np.ndarray, shift: np.ndarray) -> float:
    """What the log posterior gains by a proposal, with all latent variables integrated out."""
    a, change, ratio = target.concentration, 0.0, 1.0
    for column in range(len(values)):
        change += target.events[column] * shift[column] - target.prior_duration[column] * (
            trial[column] - values[column]
        )
    for event in range(room.sums.shape[1]):
        ratio *= room.sums[1, event] / room.sums[0, event]
        if not 1e-30 < ratio < 1e30:
            change, ratio = change + math.log(ratio), 1.0
    for hinge in range(room.slack.shape[1]):
        change += min(room.slack[1, hinge], 0.0) - min(room.slack[0, hinge], 0.0)
    for block in range(room.expected.shape[1]):
        before, after = room.expected[0, block], room.expected[1, block]
        change -= (a + target.block_count[block]) * math.log((a + after) / (a + before)) if a else after - before
    return change + math.log(ratio)


@inner
def _extra_penalty(slack: np.ndarray, moves: Moves, move: int, distance: float) -> float:
    extra = 0.0
    for index in range(moves.hinge_offset[move], moves.hinge_offset[move + 1]):
        hinge_slack = slack[moves.hinge[index]]
        extra += min(hinge_slack, 0.0) - min(hinge_slack + moves.slope[index] * distance, 0.0)
    return extra


@inner
def _move_slack(slack: np.ndarray, moves: Moves, move: int, distance: float) -> None:
    for index in range(moves.hinge_offset[move], moves.hinge_offset[move + 1]):
        slack[moves.hinge[index]] += moves.slope[index] * distance


@inner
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
        if shape * trial - duration * distance - _extra_penalty(slack, moves, column, distance) >= level:
            break
        low, high = (trial, high) if trial < 0 else (low, trial)
    values[column] = max(old * math.exp(trial), LEAST_VALUE)
    _move_slack(slack, moves, column, values[column] - old)


@inner
def _shift(
    move: int,
    shape: np.ndarray,
    duration: np.ndarray,
    rate: np.ndarray,
    slack: np.ndarray,
    moves: Moves,
    rng: np.random.Generator,
) -> None:
    """One slice step along a direction scaled to about one standard deviation."""
    states, steps, first, last = moves.state, moves.step, moves.offset[move], moves.offset[move + 1]
    level, low = -rng.standard_exponential(), -6 * rng.random()
    high = low + 6
    while True:
        trial = low + (high - low) * rng.random()
        change = -_extra_penalty(slack, moves, move, trial)
        for index in range(first, last):
            state, moved = states[index], steps[index] * trial
            if rate[state] + moved <= 0:
                change = -np.inf
                break
            change += (shape[state] - 1) * math.log1p(moved / rate[state]) - duration[state] * moved
        if change >= level:
            for index in range(first, last):
                rate[states[index]] += steps[index] * trial
            _move_slack(slack, moves, move, trial)
            return
        low, high = (trial, high) if trial < 0 else (low, trial)
