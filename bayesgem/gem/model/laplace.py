"""The mode of a label's log-parameters by Newton's method, and Laplace's approximation around it.

The mode of a Gamma's logarithm is its mean, so these modes stand for posterior means. With Stirling's error taken out,
the evidence is exact wherever the posterior is a product of Gammas.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs
from scipy.special import expit, gammaincinv, gammaln, ndtr

from bayesgem.compiled import loop
from bayesgem.gem.model.design import Design, block_counts, evaluate, loads, plain_durations, sure_counts
from bayesgem.gem.model.frailty import Smoothed, smooth
from bayesgem.gem.model.structure import Frailty

# Beyond this, Newton's matrices are too large. Only a table that the user gives gets there.
MOST_PARAMETERS = 1000
_MAX_STEPS, _MAX_HALVINGS = 100, 16
_LONGEST_STEP = 3.0
# A Gamma's quantiles are slow to find, so draws interpolate between those at these normal scores.
_SCORES = np.linspace(-5, 5, 51)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A design with the prior of its streams' multipliers, which are centred on `activity`, one number per block."""

    design: Design
    counts: np.ndarray
    block_counts: np.ndarray
    frailty: Frailty | None = None
    activity: np.ndarray | None = None

    @classmethod
    def of(cls, design: Design, frailty: Frailty | None = None, activity: np.ndarray | None = None) -> Likelihood:
        return cls(design, sure_counts(design), block_counts(design), frailty, activity)

    @cached_property
    def durations(self) -> np.ndarray:
        """Of the additive parameters, without any multiplier."""
        return plain_durations(self.design, 0)

    def smoothed(self, expected: np.ndarray) -> tuple[float, Smoothed]:
        """The part of the log-likelihood that the multipliers enter, and their posterior with `activity` included."""
        activity = self.activity
        scaled = expected if activity is None else expected * activity
        smoothed_blocks = smooth(self.frailty, self.block_counts, scaled, self.design.stream_offset)
        if activity is None:
            return float(smoothed_blocks.log_likelihood.sum()), smoothed_blocks
        total = smoothed_blocks.log_likelihood.sum() + self.block_counts @ np.log(activity)
        return float(total), smoothed_blocks._replace(mean=smoothed_blocks.mean * activity)

    def at(self, values: np.ndarray) -> Point:
        expected, products, sums = evaluate(self.design, values)
        total, smoothed = self.smoothed(expected)
        total += self.counts @ np.log(np.maximum(values, 1e-300)) + np.log(sums).sum()
        return Point(self, values, float(total), expected, products, sums, smoothed)


@dataclass(frozen=True, eq=False)
class Point:
    """The likelihood at some values of the parameters."""

    likelihood: Likelihood
    values: np.ndarray
    log_likelihood: float
    expected: np.ndarray
    products: np.ndarray
    sums: np.ndarray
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
        shared, load, information, by_spell = self.given(mean, spell)
        if likelihood.frailty:
            # What a stream's multiplier can absorb is no information.
            a = likelihood.frailty.concentration
            size = a + np.maximum(
                np.bincount(spell, likelihood.block_counts), np.bincount(spell, mean * self.expected) - a / 2
            )
            by_spell /= np.sqrt(size)[:, None]
            information -= by_spell.T @ by_spell
        return likelihood.counts + shared, load, information

    def given(self, multiplier: np.ndarray, spell: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The derivatives for known multipliers, with the shared events alone; and the expected events by `spell`."""
        design, size = self.likelihood.design, len(self.values)
        vectors, half = np.zeros((3, size)), np.zeros((size, size))
        by_spell = np.zeros((spell[-1] + 1 if len(spell) else 0, size))
        room = np.zeros(len(self.products)), np.zeros(len(design.cell_offset) - 1)
        _differentiate(design, self.values, self.products, self.sums, multiplier, spell, *room, vectors, half, by_spell)
        return vectors[0], vectors[1], half, by_spell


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

    def moved_to(self, point: Point, free: np.ndarray) -> Mode:
        """Take a point for the mode of fewer parameters, with the curvature that they have here."""
        kept, values = free[self.free], point.values[free]
        height = point.log_likelihood + self.shape[free] @ np.log(values) - self.rate[free] @ values
        return replace(self, point=point, free=free, root=_cholesky(self.root[kept] @ self.root[kept].T), height=height)

    def draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Normal logarithms, in which each one's deviation from what the others predict is skewed as a Gamma's."""
        noise, spread = rng.standard_normal((size, len(self.root))), np.linalg.norm(self.root, axis=1)
        scores = noise @ self.root.T / spread
        skew = np.column_stack([np.interp(z, _SCORES, known) for z, known in zip(scores.T, self._skews, strict=True)])
        return self.point.values * np.exp(solve_triangular(self.root, noise.T, trans="T", lower=True).T + skew)

    @cached_property
    def _skews(self) -> np.ndarray:
        """By how much the log of each Gamma differs from its normal approximation at the `_SCORES`."""
        shape = (self.root**2).sum(axis=1, keepdims=True)
        return np.log(np.maximum(gammaincinv(shape, ndtr(_SCORES)), 1e-100) / shape) - _SCORES / np.sqrt(shape)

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


@loop
def _differentiate(
    design: Design,
    values: np.ndarray,
    products: np.ndarray,
    sums: np.ndarray,
    multiplier: np.ndarray,
    spell: np.ndarray,
    mass: np.ndarray,
    by_cell: np.ndarray,
    vectors: np.ndarray,
    half: np.ndarray,
    by_spell: np.ndarray,
) -> None:
    """Fill the results of `Point.given`. The arrays from `mass` on start as zeros. Unsigned indices are quicker."""
    cell_offset, cell_factor, block_offset = design.cell_offset, design.cell_factor, design.block_offset
    cell_of, rate_of, monomial, duration = design.monomial_cell, design.monomial_rate, design.monomial, design.duration
    shared, load, share, opening = vectors[0], vectors[1], vectors[2], 0
    for block in range(len(multiplier)):
        row = np.uint64(spell[block] if len(spell) else 0)
        for entry in range(np.uint64(block_offset[block]), np.uint64(block_offset[block + 1])):
            product = np.uint32(monomial[entry])
            amount = multiplier[block] * duration[entry] * products[product]
            mass[product] += amount
            if len(spell):
                by_spell[row, np.uint32(rate_of[product])] += amount
                by_cell[np.uint32(cell_of[product])] += amount
        if len(spell) and (block + 1 == len(spell) or spell[block + 1] != spell[block]):
            for entry in range(np.uint64(opening), np.uint64(block_offset[block + 1])):
                cell = np.uint32(cell_of[np.uint32(monomial[entry])])
                if by_cell[cell] > 0:
                    for at in range(np.uint64(cell_offset[cell]), np.uint64(cell_offset[cell + 1])):
                        by_spell[row, np.uint32(cell_factor[at])] += by_cell[cell]
                    by_cell[cell] = 0.0
            opening = block_offset[block + 1]

    for index in range(len(mass)):
        rate, cell, amount = np.uint32(rate_of[index]), np.uint32(cell_of[index]), mass[index]
        half[rate, rate] += amount
        by_cell[cell] += amount
        for at in range(np.uint64(cell_offset[cell]), np.uint64(cell_offset[cell + 1])):
            half[rate, np.uint32(cell_factor[at])] += amount
    for index in range(len(by_cell)):
        last, amount = np.uint64(cell_offset[index + 1]), by_cell[index]
        for at in range(np.uint64(cell_offset[index]), last):
            for other in range(at, last):
                half[np.uint32(cell_factor[at]), np.uint32(cell_factor[other])] += amount
    for column in range(len(half)):
        load[column] = half[column, column]

    offset, source, weight = design.mixed_offset, design.mixed_rate, design.mixed_weight
    for event in range(len(offset) - 1):
        first, last = np.uint64(offset[event]), np.uint64(offset[event + 1])
        for at in range(first, last):
            rate = np.uint32(source[at])
            amount = share[rate] = weight[at] * values[rate] / sums[event]
            shared[rate] += amount
            half[rate, rate] += amount * (amount - 1)
            for other in range(first, at):
                half[rate, np.uint32(source[other])] += amount * share[np.uint32(source[other])]
    for column in range(len(half)):
        for other in range(column):
            half[other, column] = half[column, other] = half[other, column] + half[column, other]
