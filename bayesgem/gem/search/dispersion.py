"""How badly the model fits, and so how much the evidence for edges is discounted.

Two faults of real logs make labels pass as parents. Effects fade instead of being flat inside a window, so other labels
hint at a parent's age. And causes that the log does not show strike many labels and streams at once. As in a
quasi-Poisson model, the larger of the two lacks of fit, per degree of freedom, divides the log-likelihood. It is 1, and
changes nothing, when the model fits.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesgem.gem.states.counting import Table
from bayesgem.gem.states.paths import Path
from bayesgem.gem.states.windows import Grid

# Lack of fit grows with the size of a log, and without a cap it would swallow all that more data teach.
MAX_DISPERSION = 3.0
_LEAST_EXPECTED = 5.0
_BLOCKS = 100


class Misfit(NamedTuple):
    """One label's Pearson statistic by its parents' ages, and its counts in blocks of the time that streams share."""

    statistic: float
    freedom: int
    observed: np.ndarray
    expected: np.ndarray


def misfit(table: Table, outcomes: np.ndarray, grids: Mapping[str, Grid]) -> Misfit:
    rates = table.cells.count[0] / np.maximum(table.cells.duration[0], 1e-200)
    by_age = [_by_age(table, rates, cause, grids[cause]) for cause in table.windows]
    return Misfit(sum(own[0] for own in by_age), sum(own[1] for own in by_age), *_by_block(table, rates, outcomes))


def dispersion_of(misfits: Sequence[Misfit]) -> float:
    # One label that fits very badly must not speak for all.
    capped = sum(min(own.statistic, 2 * MAX_DISPERSION * own.freedom) for own in misfits)
    by_age = _beyond_chance(capped, sum(own.freedom for own in misfits))
    observed, expected = np.sum([own.observed for own in misfits], 0), np.sum([own.expected for own in misfits], 0)
    used = expected > _LEAST_EXPECTED + 1e-6
    by_block = _beyond_chance(((observed - expected)[used] ** 2 / expected[used]).sum(), used.sum())
    return round(float(np.clip(max(by_age, by_block), 1.0, MAX_DISPERSION)), 2)


def _beyond_chance(statistic: float, freedom: int) -> float:
    """Pearson's statistic per degree of freedom, less two standard errors."""
    return (statistic - 2 * np.sqrt(2 * freedom)) / max(freedom, 1)


def _by_age(table: Table, rates: np.ndarray, cause: str, grid: Grid) -> tuple[float, int]:
    (cells,) = table.scan(cause, grid.windows)
    total = table.cells.count.sum()
    observed = np.append(cells.count[:, len(rates) :].sum(axis=1), total)
    expected = np.append(cells.duration[:, len(rates) :] @ rates, total)
    cuts, last = [], 0.0
    for at, reached in enumerate(expected):
        if min(reached - last, total - reached) > _LEAST_EXPECTED + 1e-6:
            cuts.append(at)
            last = reached
    # Two degrees of freedom went into the rates with and without the parent.
    if len(cuts) < 2:
        return 0.0, 0
    observed, expected = (np.diff(own[[*cuts, -1]], prepend=0) for own in (observed, expected))
    return float(((observed - expected) ** 2 / expected).sum()), len(cuts) - 1


def _by_block(table: Table, rates: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    timeline, path = table.exposure.timeline, table.path
    start = np.rint(timeline.span_offsets / timeline.tick)
    end = start + (timeline.span_end - timeline.span_start)
    width = np.ceil(end.max() / _BLOCKS * (1 + 1e-9))
    first = (start // width).astype(np.int64)
    pieces = ((end - 1) // width).astype(np.int64) - first + 1
    span = np.repeat(np.arange(len(pieces)), pieces)
    block = first[span] + np.arange(len(span)) - (pieces.cumsum() - pieces)[span]
    cuts = timeline.span_start[span] + ((block + 1) * width - start[span]).astype(np.int64)
    cuts = np.minimum(cuts, timeline.span_end[span])
    cuts[pieces.cumsum() - 1] = timeline.span_end

    ends = np.sort(np.concatenate([path.end, cuts]), kind="stable")
    segment = np.searchsorted(path.end, ends)
    starts = np.maximum(path.start[segment], np.append(0, ends[:-1]))
    finer = Path(starts, ends, path.span[segment], table.row_of_state[path.state[segment]])
    expected = table.exposure.by_row(finer, block[np.searchsorted(cuts, ends)], _BLOCKS, rates[finer.state])
    return np.bincount(block[np.searchsorted(cuts, outcomes)], minlength=_BLOCKS), expected
