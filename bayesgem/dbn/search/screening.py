"""Tests on fitted families: which other edges they lack, and which of their own are of a size that matters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgem.dbn.network import WEIGHT_SD
from bayesgem.dbn.search import kernels
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.kernels import ROUNDING, Batch, Prediction, Working
from bayesgem.dbn.search.sample import Sample
from bayesgem.dbn.search.stack import Stack, padded_size

# Misfit reaches this share of a function's curved part. A slope is steady if less than that share of its square varies.
_MISFIT, _STEADY = 0.4, 1 / 3
_SHARPNESS = 8.0  # of that bound, in log odds per factor of e


class Screen(NamedTuple):
    """Score tests of every edge into a fitted family's variable; shapes (edges,).

    Attributes
    ----------
    evidence
        The log Bayes factor for adding the edge as a linear term.
    best_evidence
        The same or, if higher, that for adding it to every unit.
    estimate
        Its coefficient then. For a parent this and the above mean nothing.
    covariance : shape (parents' inputs, parents' inputs)
    error
        The standard error of the estimate.
    interactions : list of sets of edges
        Those whose square, product or difference explains the residuals beyond chance, the clearest first.
    """

    evidence: np.ndarray
    best_evidence: np.ndarray
    estimate: np.ndarray
    error: np.ndarray
    covariance: np.ndarray
    interactions: list[set[int]]


def screen_families(sample: Sample, families: Sequence[Family], width: int) -> list[Screen]:
    stack, n_inputs, n_columns = Stack.of(sample, families), len(sample.windows), len(sample.counts)
    edge, size = sample.edge, padded_size(stack.layout.n_inputs, 1)
    parents = np.pad(stack.batch.inputs, [(0, 0), (0, size - stack.layout.n_inputs)], constant_values=-1)

    def sums(part: Batch, working: Working, prediction: Prediction, inputs: np.ndarray) -> tuple:
        # All widths share one compiled screen.
        idle = [(0, 0), (0, width - part.tail.shape[1])]
        part = part._replace(inputs=inputs, weights=None, tail=np.pad(part.tail, idle))
        prediction = prediction._replace(slopes=np.pad(prediction.slopes, [*idle, (0, 0)]))
        return kernels.screen(part, working, prediction, sample.rows, n_columns)

    gram, cross, squares, by_unit, units, bowls, products = stack.run(sums, parents)
    cross, squares, by_unit = cross[..., :n_inputs], squares[:, :n_inputs], by_unit[..., :n_inputs]
    prior = np.ones((len(gram), gram.shape[1] - 1))
    slope_sd = sample.slope_sd[stack.batch.column]
    prior[:, :size] = np.take_along_axis(slope_sd, parents, axis=1) ** -2
    covariance = np.linalg.inv(
        gram[:, :-1, :-1] * (1 + ROUNDING * np.eye(prior.shape[1])) + prior[:, None] * np.eye(prior.shape[1])
    )
    projection = covariance @ cross[:, :-1]
    information = np.maximum(squares - (projection * cross[:, :-1]).sum(axis=1), 0) + ROUNDING * squares
    gradient = cross[:, -1] - np.einsum("cp,cpi->ci", stack.with_baseline_prior(gram)[:, -1, :-1], projection)
    precision = information + slope_sd[:, :-1] ** -2
    evidence = (gradient**2 / precision - np.log(precision * slope_sd[:, :-1] ** 2)) / 2

    sizes, directions = np.linalg.eigh(units * WEIGHT_SD**2)
    of_parents = np.take_along_axis(np.pad(by_unit, [(0, 0), (0, 0), (0, 1)]), parents[:, None], axis=2)
    by_unit = directions.swapaxes(1, 2) @ (by_unit - of_parents @ projection[:, :size]) * WEIGHT_SD
    spread = 1 + np.maximum(sizes, 0)[..., None] * (information / (squares + 1e-9))[:, None]
    through_units = (by_unit**2 / spread - np.log(spread) / 2).sum(axis=1) / 2

    screens = []
    for family, at in zip(families, stack.parts(), strict=True):
        linear, curved = (np.bincount(edge, values[at].sum(axis=0)) for values in (evidence, through_units))
        chi_squares = np.triu(products[at].max(axis=0)[:n_inputs, :n_inputs], 1)
        beyond_chance = 4 * np.log(n_inputs) + 4
        found = [(chi_squares[pair], pair) for pair in zip(*np.nonzero(chi_squares > beyond_chance), strict=True)]
        of_squares, of_changes = bowls[at].max(axis=0)[:, :n_inputs]
        found += [(value, (k,)) for k, value in enumerate(of_squares) if value > beyond_chance]
        found += [
            (value, (k, k + n_columns)) for k, value in enumerate(of_changes[:-n_columns]) if value > beyond_chance
        ]
        first = np.searchsorted(edge, np.arange(len(linear)))
        screens.append(
            Screen(
                evidence=linear,
                best_evidence=np.maximum(linear, curved) if family.width > 1 else linear,
                estimate=(gradient / precision)[at.start, first],
                error=precision[at.start, first] ** -0.5,
                covariance=covariance[at.start, : family.n_inputs, : family.n_inputs],
                interactions=[set(edge[list(inputs)].tolist()) for _, inputs in sorted(found, reverse=True)[:n_inputs]],
            )
        )
    return screens


def sizes_that_matter(sample: Sample, families: Sequence[Family]) -> list[np.ndarray]:
    """For each family's parents, the log odds that the effect is more than the network's own misfit could make it.

    A small network misses part of a curved function, and with enough rows any related input that makes up for that
    part looks like a cause. Such an input's slope swings about, and is small against the function's curved part.
    """
    stack = Stack.of(sample, families)
    working, (predictors, slopes, _) = stack.run(lambda part, *results: results)
    noise = (working.residual / (working.root + 1e-12)) ** 2
    features, n_rows, results = np.asarray(sample.rows.features), len(sample.kept), []
    for family, first in zip(families, stack.first, strict=False):
        inputs, squares, misfit = sample.inputs_of(family.parents), 0.0, 0.0
        for at, kernel in enumerate(family.network.kernel, first):
            column = stack.batch.column[at]
            rows = np.flatnonzero(sample.counts[column])
            linear = np.vstack([sample.windows[inputs], features[column, :, :n_rows], np.ones(n_rows)]).take(
                rows, axis=1
            )
            values, gradients = predictors[at, rows], kernel.T @ slopes[at].take(rows, axis=1)
            curved = values - np.linalg.lstsq(linear @ linear.T, linear @ values)[0] @ linear
            size = (gradients**2).mean(axis=1)
            share = curved.var() / (curved.var() + noise[at, rows].mean())
            largest = np.minimum(_MISFIT * share * curved.std(), np.sqrt(size / _STEADY))
            squares, misfit = squares + size, misfit + largest * gradients.std(axis=1)
        parent = np.repeat(np.arange(len(family.parents)), [len(sample.inputs[edge]) for edge in family.parents])
        results.append(
            _SHARPNESS * np.log(np.bincount(parent, squares) / (np.bincount(parent, misfit) + 1e-12) + 1e-12)
        )
    return results
