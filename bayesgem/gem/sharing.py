"""What the other labels teach about one label's prior: how common edges are, and how long windows tend to be.

This is empirical Bayes with the label itself left out, so that no evidence is used twice. Pairs are taken as
independent, each with the Bayes factors that a short trial found for its windows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, ndtr

from .baselines import normalised
from .windows import Grid

_PARENTS_PER_LABEL = 1.25
_DENSITY_SPREAD = 0.8
# Without evidence of its own, an edge must never come near being selected.
_MAX_DENSITY = 0.4
# A share of the edges has log-windows from one normal bump; the rest follow the grid's own prior.
_BUMP_SHARES = (0.5, 0.85)
_BUMP_WIDTHS = (0.35, 0.7, 1.4)
_PRIOR_OF_NO_BUMP = 0.3
_MAX_CENTRES = 40


@dataclass(frozen=True, eq=False)
class Evidence:
    """A pair's grid, and the Bayes factor of each window against having no edge."""

    grid: Grid
    bayes_factor: np.ndarray


@dataclass(frozen=True, eq=False)
class SharedPrior:
    """The prior log-odds of an edge, and the weights of the bumps among the log-windows."""

    log_odds: float
    centres: np.ndarray
    widths: np.ndarray
    weights: np.ndarray

    def applied_to(self, grid: Grid) -> Grid:
        if not len(self.weights):
            return grid
        mass = (1 - self.weights.sum()) * grid.mass + self.weights @ _bump_mass(grid, self.centres, self.widths)
        return replace(grid, mass=mass / mass.sum())


def first_log_odds(n_labels: int) -> float:
    """The log-odds of an edge before any data: about one parent per label."""
    return float(logit(min(_PARENTS_PER_LABEL / n_labels, 0.25)))


def share(evidence: Mapping[str, list[Evidence]], learn_windows: bool) -> dict[str, SharedPrior]:
    """Return each label's prior, given the evidence on the other labels' edges."""
    centres, widths = _bumps([pair.grid for pairs in evidence.values() for pair in pairs] if learn_windows else [])
    n_bumps = len(centres)
    # Row 0 is the grid's prior alone; then each bump at each share.
    shares = np.append(0.0, np.repeat(_BUMP_SHARES, n_bumps))
    bump = np.append(n_bumps, np.tile(np.arange(n_bumps), len(_BUMP_SHARES)))
    offsets = np.linspace(-3, 4.5, 16)
    density = expit(first_log_odds(len(evidence)) + _DENSITY_SPREAD * offsets)
    shape_prior = np.append(_PRIOR_OF_NO_BUMP, np.full(len(shares) - 1, (1 - _PRIOR_OF_NO_BUMP) / len(shares)))
    log_prior = np.log(shape_prior)[:, None] - offsets**2 / 2

    def log_likelihood(pairs: list[Evidence]) -> np.ndarray:
        total = np.zeros_like(log_prior)
        for pair in pairs:
            mass = _bump_mass(pair.grid, centres, widths)
            # The part of a bump that lies off the grid is windows that the data cannot test.
            in_bump = np.append(mass @ pair.bayes_factor + np.maximum(1 - mass.sum(axis=1), 0), 0.0)
            factor = (1 - shares) * (pair.grid.mass @ pair.bayes_factor) + shares * in_bump[bump]
            total += np.log(1 - density + density * factor[:, None])
        return total

    own = {effect: log_likelihood(pairs) for effect, pairs in evidence.items()}
    total = log_prior + sum(own.values())
    priors = {}
    for effect in evidence:
        with_edge = normalised(total - own[effect]) @ density
        weights = np.bincount(bump, shares * with_edge / with_edge.sum(), n_bumps + 1)[:n_bumps]
        priors[effect] = SharedPrior(float(logit(min(with_edge.sum(), _MAX_DENSITY))), centres, widths, weights)
    return priors


def _bumps(grids: list[Grid]) -> tuple[np.ndarray, np.ndarray]:
    if not grids:
        return np.zeros(0), np.zeros(0)
    lowest, highest = min(grid.lower[0] for grid in grids), max(grid.upper[-1] for grid in grids)
    centres = [np.linspace(lowest, highest, min(int((highest - lowest) / w) + 2, _MAX_CENTRES)) for w in _BUMP_WIDTHS]
    return np.concatenate(centres), np.repeat(_BUMP_WIDTHS, [len(own) for own in centres])


def _bump_mass(grid: Grid, centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The mass of each bump in each cell of a grid, (bumps, windows)."""
    above, below = ((bound - centres[:, None]) / widths[:, None] for bound in (grid.upper, grid.lower))
    return ndtr(above) - ndtr(below)
