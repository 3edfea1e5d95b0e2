"""Pad arrays to round sizes, so that JAX uses its compiled code again on other data."""

import numpy as np

# The coefficient of each variable that a linear function names, and its constant.
Row = tuple[dict[int, float], float]


def round_up(size: int, least: int) -> int:
    """The next power of two."""
    return max(least, 1 << max(size - 1, 0).bit_length())


def padded(values: np.ndarray, size: int, fill: float = 0) -> np.ndarray:
    """Lengthen the first axis."""
    return np.concatenate([values, np.full((size - len(values), *values.shape[1:]), fill, values.dtype)])


def pack_rows(rows: list[Row], size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return columns and coefficients, (size, terms), and constants, (size,). Padding rows are 0."""
    n_terms = round_up(max((len(terms) for terms, _ in rows), default=0), 2)
    columns, coefficients, constants = np.zeros((size, n_terms), np.int32), np.zeros((size, n_terms)), np.zeros(size)
    for at, (terms, constant) in enumerate(rows):
        columns[at, : len(terms)], coefficients[at, : len(terms)] = list(terms), list(terms.values())
        constants[at] = constant
    return columns, coefficients, constants
