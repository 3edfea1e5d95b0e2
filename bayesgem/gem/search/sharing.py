"""What the other labels teach about one label's prior: how common edges are, which causes have many, and how
long windows tend to be.

This is empirical Bayes with the label itself left out, so that no evidence is used twice. Pairs are taken as
independent, each with the Bayes factors that a short trial found for its windows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, logsumexp, ndtr

from bayesgem.gem.search.baselines import normalised
from bayesgem.gem.states.windows import Grid

_PARENTS_PER_LABEL = 1.25
_FIRST_DENSITY = 0.25
_DENSITY_SPREAD = 0.8
# Without evidence of its own, an edge must never come near being selected.
_MAX_DENSITY = 0.4
# A share of the edges has log-windows from one normal bump; the rest follow the grid's own prior.
_BUMP_SHARES = (0.6, 0.95)
_BUMP_WIDTHS = (0.35, 0.7, 1.4)
_PRIOR_OF_NO_BUMP = 0.2
_MAX_CENTRES = 40
# Causes are either alike, or differ in their log-odds of an edge with this standard deviation.
_CAUSE_SPREAD = 1.0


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
    return float(logit(min(_PARENTS_PER_LABEL / n_labels, _FIRST_DENSITY)))


def share(evidence: Mapping[str, Mapping[str, Evidence]], learn_windows: bool) -> dict[str, SharedPrior]:
    """Return each label's prior, given the evidence on the other labels' edges."""
    grids = [pair.grid for pairs in evidence.values() for pair in pairs.values()]
    centres, widths, chances = _bumps(grids if learn_windows else [])
    n_bumps = len(centres)
    # Row 0 is the grid's prior alone; then each bump at each share.
    shares = np.append(0.0, np.repeat(_BUMP_SHARES, n_bumps))
    bump = np.append(n_bumps, np.tile(np.arange(n_bumps), len(_BUMP_SHARES)))
    offsets = np.linspace(-3, 4.5, 16)
    density = expit(first_log_odds(len(evidence)) + _DENSITY_SPREAD * offsets)
    bump_prior = np.tile(chances, len(_BUMP_SHARES)) * (1 - _PRIOR_OF_NO_BUMP) / len(_BUMP_SHARES)
    shape_prior = np.append(_PRIOR_OF_NO_BUMP, bump_prior + 1e-12)
    log_prior = np.log(shape_prior)[:, None] - offsets**2 / 2

    def log_likelihood(pairs: Sequence[Evidence]) -> np.ndarray:
        total = np.zeros_like(log_prior)
        for pair in pairs:
            mass = _bump_mass(pair.grid, centres, widths)
            # The part of a bump that lies off the grid is windows that the data cannot test.
            in_bump = np.append(mass @ pair.bayes_factor + np.maximum(1 - mass.sum(axis=1), 0), 0.0)
            factor = (1 - shares) * (pair.grid.mass @ pair.bayes_factor) + shares * in_bump[bump]
            total += np.log(1 - density + density * factor[:, None])
        return total

    own = {effect: log_likelihood(list(pairs.values())) for effect, pairs in evidence.items()}
    total = log_prior + sum(own.values())
    priors = {}
    for effect in evidence:
        with_edge = normalised(total - own[effect]) @ density
        weights = np.bincount(bump, shares * with_edge / with_edge.sum(), n_bumps + 1)[:n_bumps]
        priors[effect] = SharedPrior(float(logit(min(with_edge.sum(), _MAX_DENSITY))), centres, widths, weights)
    return priors


def edge_log_odds(evidence: Mapping[str, Mapping[str, Evidence]], priors: Mapping[str, SharedPrior]) -> np.ndarray:
    """Return the prior log-odds of each edge, (causes, effects), given how many other edges its cause seems to have."""
    labels = list(evidence)
    factor = np.ones((len(labels), len(labels)))
    for column, effect in enumerate(labels):
        for cause, pair in evidence[effect].items():
            factor[labels.index(cause), column] = priors[effect].applied_to(pair.grid).mass @ pair.bayes_factor
    offsets = np.linspace(-2.5, 2.5, 11)
    weights = np.log(normalised(-(offsets**2) / 2))
    common = np.array([priors[effect].log_odds for effect in labels])
    # The shift keeps the mean density where it is.
    density = expit(common[:, None] + _CAUSE_SPREAD * offsets - _CAUSE_SPREAD**2 * (0.5 - expit(common[:, None])))
    own = np.log(1 - density + density * factor[:, :, None])
    others = own.sum(axis=1, keepdims=True) - own + weights
    if_uneven = logsumexp(others, axis=2)
    if_alike = np.log(1 - expit(common) + expit(common) * factor)
    uneven = expit(if_uneven.sum(axis=0) - (if_alike.sum() - if_alike.sum(axis=0)))
    mean = uneven * (np.exp(others - if_uneven[:, :, None]) * density).sum(axis=2) + (1 - uneven) * expit(common)
    return logit(np.minimum(mean, _MAX_DENSITY))


def _bumps(grids: list[Grid]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return centres, widths and prior probabilities. Without evidence, the bumps add up to the grids' prior."""
    if not grids:
        return np.zeros(0), np.zeros(0), np.zeros(0)
    log_window, mass = np.log(np.concatenate([g.windows for g in grids])), np.concatenate([g.mass for g in grids])
    sizes = [min(int(np.ptp(log_window) / width) + 1, _MAX_CENTRES) for width in _BUMP_WIDTHS]
    histograms = [np.histogram(log_window, size, weights=mass) for size in sizes]
    centres = np.concatenate([(edges[1:] + edges[:-1]) / 2 for _, edges in histograms])
    chances = np.concatenate([own for own, _ in histograms])
    return centres, np.repeat(_BUMP_WIDTHS, sizes), chances / chances.sum()


def _bump_mass(grid: Grid, centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The mass of each bump in each cell of a grid, (bumps, windows)."""
    above, below = ((bound - centres[:, None]) / widths[:, None] for bound in (grid.upper, grid.lower))
    return ndtr(above) - ndtr(below)
