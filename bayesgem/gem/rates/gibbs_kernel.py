"""The compiled loop of the sampler of one label's rates and multipliers; `gibbs.py` describes it and sets it up."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from bayesgem.gem.rates.multipliers import LEAST_RATE


class Target(NamedTuple):
    """The posterior. A concentration of 0 means that those multipliers are all 1."""

    shape: np.ndarray  # (states,): prior count plus events
    prior_count: float  # summed over the states
    prior_duration: np.ndarray  # (states,)
    stream_offset: np.ndarray  # (streams + 1,): the durations, as compressed rows
    cell: np.ndarray
    duration: np.ndarray
    stream_count: np.ndarray
    stream_concentration: float
    part_count: np.ndarray
    part_concentration: float
    columns: np.ndarray  # the hinges
    coefficients: np.ndarray
    constant: np.ndarray


class Moves(NamedTuple):
    """Directions in the space of rates, as compressed rows. The first ones are the states' own axes."""

    offset: np.ndarray
    state: np.ndarray
    step: np.ndarray
    hinge_offset: np.ndarray  # the hinges that a direction changes, and by how much
    hinge: np.ndarray
    slope: np.ndarray


@njit(cache=True, nogil=True)
def run_chain(
    target: Target,
    moves: Moves,
    rate: np.ndarray,
    parts: np.ndarray,
    stride: int,
    rng: np.random.Generator,
    draws: np.ndarray,
) -> None:
    """Fill `draws`, of shape (draws, states + parts), renewing the streams' multipliers at every `stride`-th."""
    n_states, n_parts, n_streams = len(rate), len(parts), len(target.stream_count)
    per_stream, per_part = target.stream_concentration, target.part_concentration
    exposure, duration = np.zeros(n_states * n_parts), np.empty(n_states)
    slack, every_hinge = np.empty(len(target.constant)), np.arange(len(target.constant))
    stream_total = 0.0
    for draw in range(len(draws)):
        if draw == 0 or (per_stream > 0 and draw % stride == 0):
            stream_total = _renew_streams(target, rate, parts, rng, exposure)
        for state in range(n_states):
            duration[state] = target.prior_duration[state]
            for part in range(n_parts):
                duration[state] += exposure[state * n_parts + part] * parts[part]
        _fill_slack(target, rate, slack)
        _update_rates(moves, target.shape, duration, rate, slack, rng)
        for part in range(n_parts if per_part > 0 else 0):
            expected = per_part
            for state in range(n_states):
                expected += rate[state] * exposure[state * n_parts + part]
            parts[part] = max(rng.standard_gamma(per_part + target.part_count[part]) / expected, LEAST_RATE)

        # The data only see the product of the three factors, so trade each against each other one.
        for with_parts in (False, True):
            concentration = per_part if with_parts else per_stream
            if concentration == 0:
                continue
            power = target.prior_count - concentration * (n_parts if with_parts else n_streams)
            falling = concentration * (parts.sum() if with_parts else stream_total)
            _fill_slack(target, rate, slack)
            rising = (target.prior_duration * rate).sum()
            scale = _draw_scale(power, rising, falling, slack, every_hinge, slack - target.constant, 1.0, rng)
            rate *= scale
            if with_parts:
                parts /= scale
            else:
                exposure /= scale
                stream_total /= scale
        if per_stream > 0 and per_part > 0:
            power, falling = per_part * n_parts - per_stream * n_streams, per_stream * stream_total
            scale = _draw_scale(power, per_part * parts.sum(), falling, slack, every_hinge[:0], slack, 1.0, rng)
            parts *= scale
            exposure /= scale
            stream_total /= scale
        for column in range(n_states + n_parts):
            draws[draw, column] = rate[column] if column < n_states else parts[column - n_states]


@njit(cache=True, nogil=True)
def _renew_streams(
    target: Target, rate: np.ndarray, parts: np.ndarray, rng: np.random.Generator, exposure: np.ndarray
) -> float:
    """Draw the streams' multipliers, write the durations that they weight into `exposure`, and return their sum."""
    offset, cell, duration, concentration = (
        target.stream_offset,
        target.cell,
        target.duration,
        target.stream_concentration,
    )
    intensity = np.empty(len(exposure))
    for index in range(len(exposure)):
        intensity[index], exposure[index] = rate[index // len(parts)] * parts[index % len(parts)], 0.0
    total = 0.0
    for stream in range(len(offset) - 1):
        multiplier = 1.0
        if concentration > 0:
            expected = concentration
            for entry in range(offset[stream], offset[stream + 1]):
                expected += duration[entry] * intensity[cell[entry]]
            multiplier = max(rng.standard_gamma(concentration + target.stream_count[stream]) / expected, LEAST_RATE)
        for entry in range(offset[stream], offset[stream + 1]):
            exposure[cell[entry]] += multiplier * duration[entry]
        total += multiplier
    return total


@njit(cache=True, nogil=True)
def _fill_slack(target: Target, rate: np.ndarray, slack: np.ndarray) -> None:
    for hinge in range(len(slack)):
        slack[hinge] = target.constant[hinge]
        for term in range(target.columns.shape[1]):
            slack[hinge] += target.coefficients[hinge, term] * rate[target.columns[hinge, term]]


@njit(cache=True, nogil=True)
def _update_rates(
    moves: Moves, shape: np.ndarray, duration: np.ndarray, rate: np.ndarray, slack: np.ndarray, rng: np.random.Generator
) -> None:
    """Make every move once, given Gamma(shape, duration) factors and the penalty."""
    for move in range(len(moves.offset) - 1):
        first, last = moves.hinge_offset[move], moves.hinge_offset[move + 1]
        if move < len(rate) and first == last:
            rate[move] = max(rng.standard_gamma(shape[move]) / duration[move], LEAST_RATE)
            continue
        hinges, slopes = moves.hinge[first:last], moves.slope[first:last]
        if move < len(rate):
            old = rate[move]
            scale = _draw_scale(shape[move], duration[move] * old, 0.0, slack, hinges, slopes, old, rng)
            rate[move] = max(old * scale, LEAST_RATE)
            distance = rate[move] - old
        else:
            own = slice(moves.offset[move], moves.offset[move + 1])
            distance = _shift(moves.state[own], moves.step[own], shape, duration, rate, slack, hinges, slopes, rng)
        for index in range(len(hinges)):
            slack[hinges[index]] += slopes[index] * distance


@njit(cache=True, nogil=True)
def _extra_penalty(slack: np.ndarray, hinges: np.ndarray, slopes: np.ndarray, distance: float) -> float:
    extra = 0.0
    for index in range(len(hinges)):
        extra += min(slack[hinges[index]], 0.0) - min(slack[hinges[index]] + slopes[index] * distance, 0.0)
    return extra


@njit(cache=True, nogil=True)
def _draw_scale(
    power: float,
    rising: float,
    falling: float,
    slack: np.ndarray,
    hinges: np.ndarray,
    slopes: np.ndarray,
    unit: float,
    rng: np.random.Generator,
) -> float:
    """One slice step from t = 1, where log t has the density t^power exp(-rising t - falling / t - penalty)."""
    # The curvature at the mode is the same wherever the step starts, as the width of a slice step must be.
    curvature = math.sqrt(power**2 + 4 * rising * falling)
    width = min(6 / math.sqrt(curvature) + 4 / curvature, 300.0)
    # The bracket is a cell of a randomly shifted grid that does not move with the rate. The result then forgets the
    # old rate's last digits, so rounding errors, as from another time unit, die out instead of growing.
    place = math.log(max(rising, LEAST_RATE)) / width if falling == 0 else 0.0
    level, low = -rng.standard_exponential(), -width * ((place + rng.random()) % 1.0)
    high = low + width
    while True:
        trial = low + (high - low) * rng.random()
        growth = math.expm1(trial)
        change = power * trial - rising * growth - falling * math.expm1(-trial)
        if change - _extra_penalty(slack, hinges, slopes, unit * growth) >= level:
            return math.exp(trial)
        low, high = (trial, high) if trial < 0 else (low, trial)


@njit(cache=True, nogil=True)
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
