"""Small operations on arrays that hold rows of different lengths end to end."""

import numpy as np


def total_by(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sum `values` by `index` into `size` floats (`bincount` alone gives integers when there are no values)."""
    return np.bincount(index, values, size).astype(np.float64, copy=False)


def owners(offset: np.ndarray) -> np.ndarray:
    """The row of each entry, given where each row starts and where the last one ends."""
    return np.repeat(np.arange(len(offset) - 1), np.diff(offset))


def running(values: np.ndarray) -> np.ndarray:
    """Running sums from 0, so that the sum over any range is a difference."""
    sums = np.zeros(len(values) + 1, np.result_type(values, np.int64))
    np.cumsum(values, out=sums[1:])
    return sums


def ranks(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row of each entry and its place in that row, given the rows' sizes."""
    offset = running(sizes)
    row = owners(offset)
    return row, np.arange(len(row)) - offset[row]
