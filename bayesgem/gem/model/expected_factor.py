"""The expectation of exp(-penalty) when the rates are independent Gammas.

It is exact for inequalities between two rates that share no state. Beyond that there are two approximations:

- Each side of a general inequality is replaced by the Gamma with its mean and variance (Satterthwaite).
- Inequalities that share states are corrected for their dependence in a Gaussian copula, by conditioning on one
  after the other and keeping two moments (Mendell-Elston).
"""

import math

import numpy as np
from scipy.special import ndtri_exp

from bayesgem.compiled import inner, loop
from bayesgem.gem.arrays import running
from bayesgem.gem.model.hinges import Hinges, Inequalities

# A constant stands in as a Gamma of this shape.
_SHAPE_OF_A_CONSTANT = 1e9
# A hinge whose log factor is closer to 0 than this has no bearing on the others.
_NEGLIGIBLE = 1e-4


def log_expected_factor(count: np.ndarray, duration: np.ndarray, inequalities: Inequalities) -> np.ndarray:
    """Return log E[exp(-penalty)] for independent rates that are Gamma(count, duration).

    Parameters
    ----------
    count, duration : positive arrays that broadcast to shape (..., states)
        Shapes and rates of the Gammas: those of the prior, or of the posterior without the statements.

    Returns
    -------
    array, shape (...)
    """
    hinges = inequalities.hinges
    obeyed, violated = log_hinge_masses(count, duration, hinges)
    each = np.minimum(np.logaddexp(obeyed, violated), 0.0)
    total = each.sum(axis=-1)
    if hinges.is_alone.all():
        return total
    batch = (-1, len(hinges))
    correction = _dependence(
        _rows(count / np.square(duration)),
        ndtri_exp(np.minimum(obeyed, -1e-15)).reshape(batch),
        each.reshape(batch) < -_NEGLIGIBLE,
        hinges.columns,
        hinges.coefficients,
        hinges.component,
    )
    # A further hinge can only lower the factor.
    return np.minimum(total + correction.reshape(total.shape), each.min(axis=-1))


def log_hinge_masses(count: np.ndarray, duration: np.ndarray, hinges: Hinges) -> tuple[np.ndarray, np.ndarray]:
    """Return log P(slack >= 0) and log E[exp(slack); slack < 0] of each hinge by itself, both (..., hinges)."""
    count, duration = np.broadcast_arrays(count, duration)
    masses = np.empty((2, count[..., 0].size, len(hinges)))
    _hinge_masses(_rows(count), _rows(duration), hinges.columns, hinges.coefficients, hinges.constant, masses)
    obeyed, violated = masses.reshape(2, *count.shape[:-1], len(hinges))
    return obeyed, violated


def _rows(values: np.ndarray) -> np.ndarray:
    return np.array(values, np.float64, order="C").reshape(-1, values.shape[-1])


@loop
def _hinge_masses(
    count: np.ndarray,
    duration: np.ndarray,
    columns: np.ndarray,
    coefficients: np.ndarray,
    constant: np.ndarray,
    masses: np.ndarray,
) -> None:
    for item in range(len(count)):
        for row in range(len(constant)):
            # The slack is the upper side minus the lower side.
            upper, lower, upper_variance, lower_variance = max(constant[row], 0.0), max(-constant[row], 0.0), 0.0, 0.0
            for term in range(columns.shape[1]):
                scale = coefficients[row, term] / duration[item, columns[row, term]]
                mean = scale * count[item, columns[row, term]]
                if scale > 0:
                    upper, upper_variance = upper + mean, upper_variance + mean * scale
                else:
                    lower, lower_variance = lower - mean, lower_variance + mean * scale
            if lower == 0:
                obeyed, violated = 0.0, -np.inf
            elif upper == 0:
                obeyed, violated = -np.inf, -(lower**2) / lower_variance * math.log1p(lower_variance / lower)
            else:
                a = upper**2 / max(upper_variance, upper**2 / _SHAPE_OF_A_CONSTANT)
                b = lower**2 / max(lower_variance, lower**2 / _SHAPE_OF_A_CONSTANT)
                obeyed = _log_mass_below(b, b / lower, a, a / upper, 0.0)
                violated = _log_mass_below(a, a / upper, b, b / lower, 1.0)
            masses[0, item, row], masses[1, item, row] = obeyed, violated


@loop
def _log_mass_below(a: float, rate_a: float, b: float, rate_b: float, weight: float) -> float:
    """Return log E[exp(weight * (X - Y)); X < Y] for X ~ Gamma(a, rate_a) and Y ~ Gamma(b, rate_b).

    Tilting moves the rates by the weight and leaves an incomplete beta function. Written as a continued fraction it
    stays valid when the tilted rate of X is negative, and in tails where the function itself would underflow.
    """
    total = rate_a + rate_b
    x = (rate_a - weight) / total
    log_front = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    log_front -= a * math.log1p(rate_b / rate_a) + b * math.log1p(rate_a / rate_b)
    if x < (a + 1) / (a + b + 2):
        return log_front + math.log(_beta_fraction(a, b, x) / a)
    log_tilt = -a * math.log1p(-weight / rate_a) - b * math.log1p(weight / rate_b)
    above = math.exp(log_front - log_tilt) * _beta_fraction(b, a, (rate_b + weight) / total) / b
    return log_tilt + math.log1p(-min(above, 1 - 1e-16))


@inner
def _beta_fraction(a: float, b: float, x: float) -> float:
    """Return 2F1(a + b, 1; a + 1; x) by Gauss's continued fraction, for x below (a + 1) / (a + b + 2)."""
    # The convergents' recurrence, rescaled at each step so that the latest denominator is 1.
    older_top, older_bottom, value = 0.0, 1.0, 1.0
    for step in range(1, 100_000):
        m = step // 2
        top = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term = x * top / ((a + step - 1) * (a + step))
        scale = 1.0 / (1.0 + term * older_bottom)
        older_top, older_bottom, before, value = value * scale, scale, value, (value + term * older_top) * scale
        # An even step can be tiny long before the fraction has settled.
        if step % 2 and abs(value - before) <= 1e-11 * abs(value):
            break
    return value


def _dependence(
    variance: np.ndarray,
    score: np.ndarray,
    live: np.ndarray,
    columns: np.ndarray,
    coefficients: np.ndarray,
    component: np.ndarray,
) -> np.ndarray:
    """Return log E[product] - sum of log E[factor] for Gaussian slacks whose standardised means are `score`."""
    correction, rows = np.zeros(len(variance)), np.argsort(component, kind="stable")
    offset, place = running(np.bincount(component)), np.full(variance.shape[1], -1)
    size = min(np.bincount(component).max() * columns.shape[1], len(place))
    _add_dependence(
        variance, score, live, columns, coefficients, rows, offset, place, np.empty((size + 2, size)), correction
    )
    return correction


@loop
def _add_dependence(
    variance: np.ndarray,
    score: np.ndarray,
    live: np.ndarray,
    columns: np.ndarray,
    coefficients: np.ndarray,
    by_component: np.ndarray,
    offset: np.ndarray,
    place: np.ndarray,
    room: np.ndarray,
    correction: np.ndarray,
) -> None:
    shift, covariance, explained = room[0], room[1], room[2:]
    for number in range(len(offset) - 1):
        rows, size = by_component[offset[number] : offset[number + 1]], 0
        if len(rows) < 2:
            continue
        for row in rows:
            for state in columns[row]:
                if place[state] < 0:
                    place[state], size = size, size + 1
        for item in range(len(variance)):
            for first in range(size + 2):
                for second in range(size):
                    room[first, second] = 0.0
            for row in rows:
                if not (live[item, row] and math.isfinite(score[item, row])):
                    continue
                # `covariance` is that of the rates with this slack, given the hinges taken so far.
                for other in range(size):
                    covariance[other] = 0.0
                alone = moved = spread = 0.0
                for term in range(columns.shape[1]):
                    state, coefficient = columns[row, term], coefficients[row, term]
                    alone += coefficient**2 * variance[item, state]
                    moved += coefficient * shift[place[state]]
                    covariance[place[state]] += coefficient * variance[item, state]
                    for other in range(size):
                        covariance[other] -= coefficient * explained[place[state], other]
                for term in range(columns.shape[1]):
                    spread += coefficients[row, term] * covariance[place[columns[row, term]]]
                mean = score[item, row] * math.sqrt(alone)
                log_factor, slope, curvature = _gaussian_hinge(mean + moved, max(spread, 1e-12 * alone))
                correction[item] += log_factor - _gaussian_hinge(mean, alone)[0]
                for first in range(size):
                    shift[first] += slope * covariance[first]
                    for second in range(size if covariance[first] != 0 else 0):
                        explained[first, second] += curvature * covariance[first] * covariance[second]


@loop
def _gaussian_hinge(mean: float, variance: float) -> tuple[float, float, float]:
    """Return log E[exp(min(slack, 0))] for a Gaussian slack, its slope in the mean, and minus its curvature."""
    sd = math.sqrt(variance)
    log_density = -0.5 * (mean / sd) ** 2 - 0.5 * math.log(2 * math.pi)
    obeyed, violated = _log_mills(-mean / sd), _log_mills(mean / sd + sd)
    total = max(obeyed, violated) + math.log1p(math.exp(-abs(obeyed - violated)))
    slope = math.exp(violated - total)
    curvature = math.exp(-total) / sd - slope * (1 - slope)
    return log_density + total, slope, min(max(curvature, 0.0), 1 / variance)


@inner
def _log_mills(z: float) -> float:
    """The log of the normal's upper tail over its density."""
    if z < 25:
        return math.log(0.5 * math.erfc(z / math.sqrt(2))) + 0.5 * z * z + 0.5 * math.log(2 * math.pi)
    return math.log1p(-1 / z**2 + 3 / z**4 - 15 / z**6) - math.log(z)
