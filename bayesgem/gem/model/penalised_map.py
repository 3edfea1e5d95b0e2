"""The exact maximum of a Poisson log-likelihood or Gamma log-posterior under the penalty of soft inequalities."""

import warnings
from typing import NamedTuple

import numpy as np

from bayesgem.errors import ConvergenceWarning
from bayesgem.gem.model.hinges import Hinges, Inequalities

_MAX_ITERATIONS = 200
# The interior-point method's last barrier weight, in nats, and the relative error allowed in each optimality condition.
_FINAL_BARRIER = 1e-14
_TOLERANCE = 1e-8


class Optimum(NamedTuple):
    """The rates, shape (..., states), and whether all of them passed the check of the optimality conditions."""

    rate: np.ndarray
    verified: bool


def penalised_map(count: np.ndarray, duration: np.ndarray, inequalities: Inequalities) -> Optimum:
    """Maximise ``sum(count * log(rate) - duration * rate) - penalty(rate)`` over rates of at least 0.

    Parameters
    ----------
    count, duration : arrays that broadcast to shape (..., states)
        For the mode under Gamma(N', D') priors, pass N + N' - 1 and D + D'. Negative counts are taken as 0. A state
        with no duration gets the lowest rate that the inequalities favour.
    """
    count, duration = np.broadcast_arrays(np.maximum(count, 0.0), np.asarray(duration, np.float64))
    shape = count.shape
    count, duration = count.reshape(-1, shape[-1]), duration.reshape(-1, shape[-1])
    rate = np.divide(count, duration, out=np.zeros(count.shape), where=duration > 0)
    hinges = inequalities.hinges
    violated = hinges.slack(rate) < 0
    simple = hinges.is_pair & hinges.is_alone
    _settle_pairs(rate, count, duration, hinges, violated & simple)

    verified = True
    pending = violated.any(axis=0) & ~simple
    for number in np.unique(hinges.component[pending]) if pending.any() else ():
        rows = hinges.component == number
        states, matrix = hinges.select(rows).dense()
        cells = np.ix_(violated[:, rows].any(axis=1), states)
        rate[cells], passed = _interior_point(count[cells], duration[cells], matrix, hinges.constant[rows])
        verified &= passed
    if not verified:
        warnings.warn(
            "The penalised MAP did not meet its optimality conditions. Check for weights or coefficients that differ "
            "from the durations by many orders of magnitude.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return Optimum(rate.reshape(shape), verified)


def _settle_pairs(
    rate: np.ndarray, count: np.ndarray, duration: np.ndarray, hinges: Hinges, violated: np.ndarray
) -> None:
    """Move the weight from one state's duration to the other's, at most until their rates meet (Theorem 4)."""
    item, row = np.nonzero(violated)
    upper, lower, weight = (item, hinges.columns[row, 0]), (item, hinges.columns[row, 1]), hinges.coefficients[row, 0]
    pooled = (count[upper] + count[lower]) / (duration[upper] + duration[lower])
    remaining = duration[upper] - weight
    apart = count[upper] < pooled * remaining
    rate[upper] = np.divide(count[upper], remaining, out=pooled.copy(), where=apart)
    rate[lower] = np.where(apart, count[lower] / (duration[lower] + weight), pooled)


def _interior_point(
    count: np.ndarray, duration: np.ndarray, matrix: np.ndarray, constant: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Solve the optimality conditions of a batch of problems by primal-dual path following.

    With ``multiplier`` in [0, 1] for each hinge, the conditions are::

        exposure = duration - matrix.T @ multiplier           rate * exposure = count
        surplus - shortfall = matrix @ rate + constant  surplus * multiplier = 0,  shortfall * (1 - multiplier) = 0

    with every variable at least 0. Treating rate and exposure as separate unknowns is what makes states without
    events safe: there the dual alone does not determine the rate.
    """
    (n_items, n_states), n_hinges = count.shape, len(constant)
    size = np.abs(matrix)
    longest = duration.max(axis=1, keepdims=True)
    longest = np.where(longest > 0, longest, size.max())
    # A state never visited has next to no cost that would keep its rate down.
    duration = np.maximum(duration, 1e-8 * np.where(count > 0, duration, longest).min(axis=1, keepdims=True))
    start = (count.sum(axis=1, keepdims=True) + 1) / longest + np.max(np.abs(constant) / size.max(axis=1))
    barrier = np.maximum(start * longest, (start * size.sum(axis=1) + np.abs(constant)).max(axis=1, keepdims=True))

    # Columns of `primal`: rate, surplus, shortfall. Columns of `dual`: exposure, multiplier, 1 - multiplier.
    parts = [n_states, n_states + n_hinges]
    target = np.hstack([count, np.zeros((n_items, 2 * n_hinges))])
    primal = np.hstack([np.repeat(start, n_states, axis=1), np.repeat(2 * barrier, 2 * n_hinges, axis=1)])
    dual = (target + barrier) / primal
    system = np.zeros((n_items, parts[1], parts[1]))
    system[:, n_states:, :n_states], system[:, :n_states, n_states:] = matrix, -matrix.T
    diagonal = np.arange(parts[1])
    for _ in range(_MAX_ITERATIONS):
        (rate, surplus, shortfall), (exposure, multiplier, release) = np.hsplit(primal, parts), np.hsplit(dual, parts)
        dual_error = duration - multiplier @ matrix - exposure
        slack = rate @ matrix.T + constant
        primal_error = slack - surplus + shortfall
        magnitude = (rate + 1e-3 / longest) @ size.T + np.abs(constant)
        gap = target - primal * dual
        tight = np.abs(slack) <= _TOLERANCE * magnitude
        verified = (
            np.all(np.abs(dual_error) <= _TOLERANCE * (duration + multiplier @ size), axis=1)
            & np.all(tight | (np.maximum(slack * multiplier, -slack * release) <= 10 * _FINAL_BARRIER), axis=1)
            & np.all(np.abs(gap) <= _TOLERANCE * target + 10 * _FINAL_BARRIER, axis=1)
        )
        if verified.all():
            break
        rate_gap, surplus_gap, shortfall_gap = np.hsplit(gap + barrier, parts)
        # Tight hinges that form a cycle leave their multipliers undetermined; the last term damps that direction.
        give = surplus / multiplier + shortfall / release + 1e-12 * magnitude
        system[:, diagonal, diagonal] = np.hstack([exposure / rate, give])
        right = np.hstack(
            [rate_gap / rate - dual_error, surplus_gap / multiplier - shortfall_gap / release - primal_error]
        )
        rate_step, multiplier_step = np.hsplit(_solve_scaled(system, right), [n_states])
        primal_step = np.hstack(
            [
                rate_step,
                (surplus_gap - surplus * multiplier_step) / multiplier,
                (shortfall_gap + shortfall * multiplier_step) / release,
            ]
        )
        dual_step = np.hstack([(rate_gap - exposure * rate_step) / rate, multiplier_step, -multiplier_step])
        steepest = np.maximum(-primal_step / primal, -dual_step / dual).max(axis=1, keepdims=True)
        length = ~verified[:, None] * 0.95 / np.maximum(steepest, 0.95)
        primal, dual = primal + length * primal_step, dual + length * dual_step
        barrier = np.maximum(barrier * (1 - 0.9 * length**2), _FINAL_BARRIER)
    rate = primal[:, :n_states]
    return np.where((count == 0) & (rate * longest < 1e-9), 0.0, rate), bool(verified.all())


def _solve_scaled(system: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve with the diagonal scaled to 1, which takes the time unit and the weights out of the pivoting."""
    scale = np.diagonal(system, axis1=1, axis2=2) ** -0.5
    scaled = system * scale[:, :, None] * scale[:, None, :]
    return scale * np.linalg.solve(scaled, (scale * right)[..., None])[..., 0]
