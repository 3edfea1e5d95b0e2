"""A label's events and time at risk, reduced to what its likelihood needs.

Parameters are *additive* (the states' rates and the triggers, which come first) or *factors* (all others). A *cell* is
a set of factors that apply together, and a *monomial* is a cell with one additive parameter. A *block* is a part of
one stream in which the stream's multiplier is constant. The events expected in a block at a multiplier of 1 are the
sum over the monomials of their duration times the product of their parameters.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bayesgem.compiled import loop
from bayesgem.gem.arrays import owners, running, total_by


class Design(NamedTuple):
    """Three tables in compressed rows, whose `*_offset` arrays hold the start of each row.

    Attributes
    ----------
    cell_offset, cell_factor
        The factors of each cell.
    monomial_cell, monomial_rate : shape (monomials,)
    block_offset, monomial, duration, count
        Per block, each monomial's duration and the events that only it can have made.
    mixed_offset, mixed_rate, mixed_weight
        Per event that several additive parameters share, those parameters and how many times each applies.
    mixed_block, mixed_cell : shape (mixed events,)
    stream_offset : shape (streams + 1,)
        The blocks of each stream.
    """

    n_additive: int
    n_parameters: int
    cell_offset: np.ndarray
    cell_factor: np.ndarray
    monomial_cell: np.ndarray
    monomial_rate: np.ndarray
    block_offset: np.ndarray
    monomial: np.ndarray
    duration: np.ndarray
    count: np.ndarray  # type: ignore[assignment]
    mixed_offset: np.ndarray
    mixed_rate: np.ndarray
    mixed_weight: np.ndarray
    mixed_block: np.ndarray
    mixed_cell: np.ndarray
    stream_offset: np.ndarray


def table_design(count: np.ndarray, duration: np.ndarray, where: np.ndarray | None = None, sizes: Any = None) -> Design:
    """The design of a table from counts and durations per state, or per entry.

    `where` has each entry's stream, state and part as rows, sorted by stream, and `sizes` has how many of these there
    are. If there are several parts, each has a multiplier.
    """
    none = np.zeros(len(count), np.int64)
    (stream, state, part), none = (none, np.arange(len(count)), none) if where is None else where, none[:0]
    n_streams, n_states, n_parts = (1, len(count), 1) if where is None else sizes
    rate_of, cell_of = (index.astype(np.int32) for index in np.divmod(np.arange(n_states * n_parts), n_parts))
    factors = np.arange(n_parts * (n_parts > 1), dtype=np.int32) + n_states
    cells = np.arange(n_parts + 1) * (n_parts > 1), factors, cell_of, rate_of
    entries = np.searchsorted(stream, np.arange(n_streams + 1)), (state * n_parts + part % n_parts).astype(np.int32)
    mixed = np.zeros(1, np.int64), factors[:0], np.zeros(0), none, none
    values = np.array(duration, float), np.array(count, float)
    return Design(n_states, n_states + len(factors), *cells, *entries, *values, *mixed, np.arange(n_streams + 1))


def block_counts(design: Design) -> np.ndarray:
    before = running(design.count)
    return np.diff(before[design.block_offset]) + np.bincount(
        design.mixed_block, minlength=len(design.block_offset) - 1
    )


def sure_counts(design: Design) -> np.ndarray:
    """The events under each factor, and those that each additive parameter has to itself."""
    by_monomial, n_cells = (
        total_by(design.monomial, design.count, len(design.monomial_cell)),
        len(design.cell_offset) - 1,
    )
    by_cell = total_by(design.monomial_cell, by_monomial, n_cells) + np.bincount(design.mixed_cell, minlength=n_cells)
    return _by_parameter(design, by_monomial, by_cell)


def plain_durations(design: Design, n_states: int) -> np.ndarray:
    """For how long each parameter applies; a trigger counts once for each event of its cause."""
    by_monomial = total_by(design.monomial, design.duration, len(design.monomial_cell))
    once = by_monomial * (design.monomial_rate < n_states)
    return _by_parameter(design, by_monomial, total_by(design.monomial_cell, once, len(design.cell_offset) - 1))


def loads(design: Design, products: np.ndarray, multiplier: np.ndarray) -> np.ndarray:
    """The events expected under each parameter, given the monomials' values and the blocks' multipliers."""
    mass = products * total_by(
        design.monomial, design.duration * multiplier[owners(design.block_offset)], len(products)
    )
    return _by_parameter(design, mass, total_by(design.monomial_cell, mass, len(design.cell_offset) - 1))


def _by_parameter(design: Design, by_monomial: np.ndarray, by_cell: np.ndarray) -> np.ndarray:
    factors = total_by(design.cell_factor, np.repeat(by_cell, np.diff(design.cell_offset)), design.n_parameters)
    return factors + total_by(design.monomial_rate, by_monomial, design.n_parameters)


def cell_matrix(design: Design) -> csr_array:
    shape = len(design.cell_offset) - 1, design.n_parameters
    return csr_array((np.ones(len(design.cell_factor)), design.cell_factor, design.cell_offset), shape)


def block_matrix(design: Design, values: np.ndarray) -> csr_array:
    shape = len(design.block_offset) - 1, len(design.monomial_cell)
    return csr_array((values, design.monomial, design.block_offset), shape)


def mixed_matrix(design: Design) -> csr_array:
    shape = len(design.mixed_block), design.n_parameters
    return csr_array((design.mixed_weight, design.mixed_rate, design.mixed_offset), shape)


def cell_products(offset: np.ndarray, factor: np.ndarray, values: np.ndarray) -> np.ndarray:
    products = np.empty(len(offset) - 1)
    multiply_rows(offset, factor, values, products)
    return products


def evaluate(design: Design, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each block's expected events at a multiplier of 1, each monomial's value, and each mixed event's sum."""
    products = cell_products(design.cell_offset, design.cell_factor, values).take(design.monomial_cell)
    products *= values.take(design.monomial_rate)
    expected, sums = np.empty(len(design.block_offset) - 1), np.empty(len(design.mixed_offset) - 1)
    sum_rows(design.block_offset, design.monomial, design.duration, products, expected)
    sum_rows(design.mixed_offset, design.mixed_rate, design.mixed_weight, values, sums)
    return expected, products, sums


@loop
def multiply_rows(offset: np.ndarray, column: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        product = 1.0
        for entry in range(np.uint64(offset[row]), np.uint64(offset[row + 1])):
            product *= values[np.uint32(column[entry])]
        out[row] = product


@loop
def sum_rows(offset: np.ndarray, column: np.ndarray, weight: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """A sparse matrix times a vector, without the cost of SciPy's checks."""
    for row in range(len(out)):
        total = 0.0
        for entry in range(np.uint64(offset[row]), np.uint64(offset[row + 1])):
            total += weight[entry] * values[np.uint32(column[entry])]
        out[row] = total
