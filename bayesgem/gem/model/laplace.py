"""The mode of a label's log-parameters by Newton's method, and Laplace's approximation around it.

The mode of a Gamma's logarithm is its mean, so these modes stand for posterior means. With Stirling's error taken out,
the evidence is exact wherever the posterior is a product of Gammas.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs
from scipy.special import expit, gammaincinv, gammaln, ndtr

from bayesgem.compiled import kernel
from bayesgem.gem.model.design import Design, block_counts, expected_counts, loads, mixed_rates, sure_counts
from bayesgem.gem.model.frailty import Smoothed, smooth
from bayesgem.gem.model.structure import Frailty

# Beyond this, Newton's matrices are too large. Only a table that the user gives gets there.
MOST_PARAMETERS = 1000
_MAX_STEPS, _MAX_HALVINGS = 100, 16
_LONGEST_STEP = 3.0


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A design with the prior of its streams' multipliers, which are centred on `activity`, one number per block."""

    design: Design
    counts: np.ndarray
    block_counts: np.ndarray
    frailty: Frailty | None = None
    activity: np.ndarray | None = None

    @classmethod
    def of(cls, design: Design, frailty: Frailty | None = None, activity: np.ndarray | None = None) -> "Likelihood":
        return cls(design, sure_counts(design), block_counts(design), frailty, activity)

    def smoothed(self, expected: np.ndarray) -> tuple[float, Smoothed]:
        """The part of the log-likelihood that the multipliers enter, and their posterior with `activity` included."""
        activity = self.activity
        scaled = expected if activity is None else expected * activity
        own = smooth(self.frailty, self.block_counts, scaled, self.design.stream_offset)
        if activity is None:
            return float(own.log_likelihood.sum()), own
        total = own.log_likelihood.sum() + self.block_counts @ np.log(activity)
        return float(total), own._replace(mean=own.mean * activity)

    def at(self, values: np.ndarray) -> "Point":
        expected, products = expected_counts(self.design, values)
        total, smoothed = self.smoothed(expected)
        total += self.counts @ np.log(np.maximum(values, 1e-300)) + np.log(mixed_rates(self.design, values)).sum()
        return Point(self, values, float(total), expected, products, smoothed)


@dataclass(frozen=True, eq=False)
class Point:
    """The likelihood at some values of the parameters."""

    likelihood: Likelihood
    values: np.ndarray
    log_likelihood: float
    expected: np.ndarray
    products: np.ndarray
    smoothed: Smoothed

    @cached_property
    def counts_and_loads(self) -> tuple[np.ndarray, np.ndarray]:
        """The first two of `derivatives`, without the third where that would be a huge matrix."""
        design = self.likelihood.design
        if design.n_parameters <= MOST_PARAMETERS or design.mixed_block.size:
            return self.derivatives[:2]
        return self.likelihood.counts, loads(design, self.products, self.smoothed.mean)

    @cached_property
    def derivatives(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each parameter's events, shared ones in proportion; the events expected under it; and the information.

        The gradient in the log-parameters is the difference of the first two.
        """
        likelihood, mean = self.likelihood, self.smoothed.mean
        spell = np.cumsum(self.smoothed.opens > 0.5) - 1 if likelihood.frailty else np.zeros(0, np.int64)
        shared, load, information, by_spell = derivatives(likelihood.design, self.values, self.products, mean, spell)
        if likelihood.frailty:
            # What a stream's multiplier can absorb is no information.
            a = likelihood.frailty.concentration
            size = a + np.maximum(
                np.bincount(spell, likelihood.block_counts), np.bincount(spell, mean * self.expected) - a / 2
            )
            by_spell /= np.sqrt(size)[:, None]
            information -= by_spell.T @ by_spell
        return likelihood.counts + shared, load, information


@dataclass(frozen=True, eq=False)
class Mode:
    """The mode of the parameters that are `free`, and the Cholesky factor of their precision on the log scale.

    `height` is the log posterior there, without the constants of the Gamma(`shape`, `rate`) priors, and `count` has
    each parameter's events.
    """

    point: Point
    shape: np.ndarray
    rate: np.ndarray
    free: np.ndarray
    root: np.ndarray
    height: float
    count: np.ndarray

    def moved_to(self, point: Point, free: np.ndarray) -> "Mode":
        """Take a point for the mode of fewer parameters, with the curvature that they have here."""
        kept, values = free[self.free], point.values[free]
        height = point.log_likelihood + self.shape[free] @ np.log(values) - self.rate[free] @ values
        return replace(self, point=point, free=free, root=_cholesky(self.root[kept] @ self.root[kept].T), height=height)

    def draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Normal logarithms, in which each one's deviation from what the others predict is skewed as a Gamma's."""
        noise, shape = rng.standard_normal((size, len(self.root))), (self.root**2).sum(axis=1)
        own = noise @ self.root.T / np.sqrt(shape)
        skewed = np.log(np.maximum(gammaincinv(shape, ndtr(own)), 1e-100) / shape) - own / np.sqrt(shape)
        return self.point.values * np.exp(np.linalg.solve(self.root.T, noise.T).T + skewed)

    @cached_property
    def log_evidence(self) -> float:
        a, b, count = (values[self.free] for values in (self.shape, self.rate, self.shape + self.count))
        constant = a * np.log(b) - gammaln(a) + gammaln(count) - (count - 0.5) * np.log(count) + count
        return float(self.height + constant.sum() - np.log(self.root.diagonal()).sum())

    @cached_property
    def covariance(self) -> np.ndarray:
        lower = np.tril(dpotri(self.root, lower=True)[0])
        full = np.zeros((len(self.free), len(self.free)))
        full[np.ix_(self.free, self.free)] = lower + np.tril(lower, -1).T
        return full


class SoftPenalty(NamedTuple):
    """Hinges on the slacks ``matrix @ values + constant``, with their corners rounded over some `width`."""

    matrix: np.ndarray
    constant: np.ndarray
    width: float

    def value(self, values: np.ndarray) -> float:
        return float(self.width * np.logaddexp(0, -(self.matrix @ values + self.constant) / self.width).sum())

    def derivatives(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Minus the gradient in the log-parameters, and the Gauss-Newton part of the Hessian."""
        active, jacobian = expit(-(self.matrix @ values + self.constant) / self.width), self.matrix * values
        return active @ jacobian, jacobian.T @ (jacobian * (active * (1 - active) / self.width)[:, None])


def find_mode(
    point: Point,
    shape: np.ndarray,
    rate: np.ndarray,
    *,
    free: np.ndarray | None = None,
    penalty: SoftPenalty | None = None,
    tolerance: float = 0.02,
) -> Mode:
    """Climb from a point under Gamma(shape, rate) priors, until a step would gain less than `tolerance` nats.

    Parameters that are not `free` keep their values.
    """
    free = np.ones(len(shape), dtype=bool) if free is None else free
    index, design = np.flatnonzero(free), point.likelihood.design
    a, b, is_summed = shape[index], rate[index], (index < design.n_additive) & (design.mixed_block.size > 0)

    def objective(point: Point) -> float:
        values = point.values[index]
        return float(point.log_likelihood + a @ np.log(values) - b @ values) - (
            penalty.value(point.values) if penalty else 0
        )

    before = objective(point)
    for remaining in range(_MAX_STEPS, -1, -1):
        count, load, information = point.derivatives
        rising, curvature = a + count[index], b * point.values[index]
        gradient, precision = rising - curvature - load[index], information.take(index, 0).take(index, 1)
        if penalty:
            slope, bend = penalty.derivatives(point.values)
            gradient, curvature, precision = (
                gradient + slope[index],
                curvature - slope[index],
                precision + bend[index][:, index],
            )
        # The last term is 0 at the mode. Below it, it keeps a step from overshooting and the matrix positive.
        precision.flat[:: len(a) + 1] += curvature + np.maximum(gradient, 0)
        root = _cholesky(precision)
        step = dpotrs(root, gradient, lower=True)[0]
        if (gain := step @ gradient / 2) < tolerance or not remaining:
            break
        step *= min(1.0, 3 * _LONGEST_STEP / np.abs(step).max())
        for _ in range(_MAX_HALVINGS):
            values = point.values.copy()
            # Sums trade off along straight lines, and products along straight lines in the logarithm.
            longest = np.maximum(np.minimum(step, _LONGEST_STEP), -_LONGEST_STEP)
            values[index] *= np.where(is_summed & (np.abs(step) < 0.5), 1 + step, np.exp(longest))
            if (after := objective(trial := point.likelihood.at(values))) > before:
                break
            step /= 3
        else:
            break
        point, before = trial, after
    return Mode(point, shape, rate, free, root, before + min(gain, tolerance), count)


def _cholesky(precision: np.ndarray) -> np.ndarray:
    damping = 1e-6
    root, failed = dpotrf(precision, lower=True)
    while failed:
        root, failed = dpotrf(precision + np.diag(damping * (np.abs(np.diag(precision)) + 1)), lower=True)
        damping *= 10
    return root


@kernel
def derivatives(
    design: Design, values: np.ndarray, products: np.ndarray, multiplier: np.ndarray, spell: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """As in `Point` for known multipliers, with the shared events alone; and the expected events by `spell`."""
    size, cell_offset, cell_factor = design.n_parameters, design.cell_offset, design.cell_factor
    cell_of, rate_of, monomial, duration = design.monomial_cell, design.monomial_rate, design.monomial, design.duration
    block_offset, n_cells = design.block_offset, len(cell_offset) - 1
    mass, by_spell = np.zeros(len(products)), np.zeros((spell[-1] + 1 if len(spell) else 0, size))
    by_cell = np.zeros(n_cells)
    for block in range(len(multiplier)):
        for entry in range(block_offset[block], block_offset[block + 1]):
            own = monomial[entry]
            amount = multiplier[block] * duration[entry] * products[own]
            mass[own] += amount
            if len(spell):
                by_spell[spell[block], rate_of[own]] += amount
                by_cell[cell_of[own]] += amount
        if len(spell):
            for entry in range(block_offset[block], block_offset[block + 1]):
                cell = cell_of[monomial[entry]]
                if by_cell[cell] > 0:
                    for at in range(cell_offset[cell], cell_offset[cell + 1]):
                        by_spell[spell[block], cell_factor[at]] += by_cell[cell]
                    by_cell[cell] = 0.0

    half = np.zeros((size, size))
    for own in range(len(mass)):
        rate, cell = rate_of[own], cell_of[own]
        half[rate, rate] += mass[own]
        by_cell[cell] += mass[own]
        for at in range(cell_offset[cell], cell_offset[cell + 1]):
            half[rate, cell_factor[at]] += mass[own]
    for cell in range(n_cells):
        for at in range(cell_offset[cell], cell_offset[cell + 1]):
            for other in range(at, cell_offset[cell + 1]):
                half[cell_factor[at], cell_factor[other]] += by_cell[cell]

    load, shared, share = np.diag(half).copy(), np.zeros(size), np.empty(design.n_additive)
    offset, source, weight = design.mixed_offset, design.mixed_rate, design.mixed_weight
    sums = mixed_rates(design, values)
    for event in range(len(sums)):
        for at in range(offset[event], offset[event + 1]):
            own_share = share[at - offset[event]] = weight[at] * values[source[at]] / sums[event]
            shared[source[at]] += own_share
            half[source[at], source[at]] -= own_share
            for other in range(offset[event], at + 1):
                half[source[at], source[other]] += own_share * share[other - offset[event]]
    for row in range(size):
        for column in range(row):
            half[row, column] = half[column, row] = half[row, column] + half[column, row]
    return shared, load, half, by_spell
