"""Trends and cycles, which make every variable that has them a predictor of every other.

A variable that drifts may only have the parents that it still has once the drift is taken out of all inputs. Its own
lags stay free, as they carry the drift into forecasts.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len, rfft

from bayesgem.dbn.scaling import MIN_OBSERVATIONS
from bayesgem.dbn.selection import stepwise
from bayesgem.dbn.selection.parents import Sample, choose_parents
from bayesgem.parallel import run_tasks

_MOST_LINES = 6
_PADDING = 16
_SLOWEST_CYCLES = 2.5
# Chi-squares beyond which a variable drifts: a base, and more for each term of the drift.
_DRIFTS, _PER_TERM = 15.0, 2.5
_FEW_UNITS, _MOST_ROWS = 3, 3000
_TERM_COST = 1.25  # in log-likelihood
_LINE = 8.0
# An edge that passes is then favoured by the drift, so it must pass with room to spare.
_EXTRA_COST = 1.0
# An input of which less than this share is left is itself a clock or a season, and may be a cause.
_ALL_DRIFT = 0.002
_CLEAR = 8.0


class Screen(NamedTuple):
    """Edges, (variables, inputs), that could only stand in for a drift, and clear ones that a drift could hide."""

    proxies: np.ndarray
    clear: np.ndarray

    def applied_to(self, costs: np.ndarray) -> np.ndarray:
        return np.where(self.proxies, np.inf, np.where(self.clear, -np.inf, costs))


def screen_drifts(sample: Sample, costs: np.ndarray, n_jobs: int | None) -> Screen:
    n_variables = len(sample.observed)
    screen = Screen(*np.zeros((2, *costs.shape), dtype=bool))
    basis = _basis(sample.windows[:n_variables], sample.position)
    cause = np.arange(costs.shape[1]) % n_variables
    suspects = [j for j in range(n_variables) if _drifts(sample.windows[cause == j], basis)]
    # A variable that is rarely observed could be missing from the rows that are weighed.
    suspects = [j for j in suspects if sample.observed[j].mean() * _MOST_ROWS > MIN_OBSERVATIONS * 10]
    if not suspects:
        return screen
    rest = sample.windows - sample.windows @ basis @ basis.T
    left = np.maximum(rest.var(axis=1), _ALL_DRIFT)
    rows = np.sort(np.random.default_rng(sample.seed).permutation(len(basis))[:_MOST_ROWS])
    plain = sample._replace(
        windows=sample.windows[:, rows], observed=sample.observed[:, rows], width=min(sample.width, _FEW_UNITS)
    )
    traits = sample.traits._replace(novelty=np.minimum(sample.traits.novelty / left, 1))
    steady = plain._replace(windows=rest[:, rows] / np.sqrt(left)[:, None], traits=traits)
    strict = np.where(left > _ALL_DRIFT, costs + _EXTRA_COST, np.inf)

    lines = [stepwise.Moments.of(own.windows) for own in (plain, steady)]
    tasks = [
        (own, effect, own_costs[effect], np.flatnonzero(line.parents(effect, own_costs[effect] + 1)))
        for effect in suspects
        for own, own_costs, line in zip((plain, steady), (costs + _EXTRA_COST, strict), lines, strict=True)
    ]
    families = list(run_tasks(choose_parents, tasks, n_jobs, is_large=sample.is_large))
    for effect, without, family in zip(suspects, families[::2], families[1::2], strict=True):
        # A slow parent, or a system that switches between regimes, only looks like a drift.
        rescaling = -plain.observed[effect].sum() * np.log(left[effect]) / 2
        gain = family.score(strict[effect]) + rescaling - without.score(costs[effect] + _EXTRA_COST)
        if gain < _TERM_COST * basis.shape[1]:
            continue
        is_parent, is_other = np.isin(np.arange(len(cause)), family.shape.parents), cause != effect
        screen.proxies[effect] = is_other & ~is_parent & (left > _ALL_DRIFT)
        # Another parent of a lag-0 effect predicts too, but not from the past alone.
        from_the_past = lines[1].parents(effect, np.append(np.full(n_variables, np.inf), strict[effect, n_variables:]))
        screen.clear[effect] = is_other & is_parent & from_the_past & (family.tests.evidence > strict[effect] + _CLEAR)
    return screen


def _drifts(own: np.ndarray, basis: np.ndarray) -> bool:
    """Whether the drift predicts a variable beyond its own past; ``own`` has the shape (lags, rows)."""

    def squared_error(features: np.ndarray) -> float:
        weights = np.linalg.lstsq(features @ features.T, features @ own[0])[0]
        return float(np.square(own[0] - weights @ features).sum()) + 1e-9

    gain = np.log(squared_error(np.vstack([own[1:], basis.T[:1]])) / squared_error(np.vstack([own[1:], basis.T])))
    return bool((len(basis) - basis.shape[1]) * gain > _DRIFTS + _PER_TERM * basis.shape[1])


def _basis(values: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Orthonormal columns, shape (rows, terms): a constant, a cubic in time, and the spectrum's sharp lines."""
    time = 2 * position / max(position.max(), 1) - 1
    terms = np.polynomial.legendre.legvander(time, min(3, len(np.unique(position)) - 1))
    basis = np.linalg.qr(terms)[0]
    for _ in range(min(_MOST_LINES, len(position) // 40)):
        if (frequency := _sharpest_line(values - values @ basis @ basis.T, position)) is None:
            break
        waves = np.column_stack([wave(2 * np.pi * frequency * position) for wave in (np.cos, np.sin)])
        # The waves times time take up what the frequency is off by.
        terms = np.column_stack([terms, waves, waves * time[:, None]])
        basis = np.linalg.qr(terms)[0]
    return basis


def _sharpest_line(values: np.ndarray, position: np.ndarray) -> float | None:
    """The frequency, per step, at which some variable stands highest above its neighbours, if not by chance."""
    length, block = int(position.max()) + 1, 24 * _PADDING
    size = next_fast_len(length * _PADDING, real=True)
    if size < 2 * block or length > 4 * len(position):
        return None
    best_height, best = np.log(length * len(values)) + _LINE, None
    for row in values:
        power = np.abs(rfft(np.bincount(position, row), size)) ** 2
        level = np.median(power[: len(power) // block * block].reshape(-1, block)[:, :: _PADDING // 2], axis=1)
        level = np.maximum(level, np.append(level[0], level[:-1])) / np.log(2) + 1e-9
        height = power / level[np.minimum(np.arange(len(power)) // block, len(level) - 1)]
        height[: int(_SLOWEST_CYCLES * _PADDING)] = 0
        # Only a line that holds a real share of the variance can make an edge.
        height[power < 0.005 * len(row) ** 2] = 0
        if height.max() > best_height:
            best_height, best = height.max(), height.argmax() / size
    return best
