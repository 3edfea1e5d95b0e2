"""Small hand-made label models for the tests of inference."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np

from bayesgem.gem.model.design import table_design
from bayesgem.gem.model.inequalities import build_inequalities
from bayesgem.gem.model.label_model import Estimate, LabelModel
from bayesgem.gem.model.posterior import Posterior
from bayesgem.gem.model.structure import Structure


def graph(fit):
    """Each label's selected table, as (parent, window) pairs."""
    return {model.effect: model.structure.parents for model in fit._models}


def lattice(parents):
    """All proximal states of the parents, and each parent's pairs of states with and without it."""
    states = tuple(state for size in range(len(parents) + 1) for state in combinations(parents, size))
    contrasts = {
        name: np.array(
            [(at, states.index(tuple(p for p in s if p != name))) for at, s in enumerate(states) if name in s]
        )
        for name in parents
    }
    return states, contrasts


def inequalities_on(parents, *statements, prior=(1.0, 1.0), pooled=False):
    return build_inequalities(statements, *lattice(parents), *prior, pooled=pooled)


def label_model(count, duration, *statements, prior=(1.0, 1.0), streams=None, parts=None, effect="X", pooled=False):
    """Counts and durations have shape (states[, streams[, parts]]); the parents are A, B, ... as the states allow."""
    count, duration = (np.array(a, float).reshape(*np.shape(a), *[1] * (3 - np.ndim(a))) for a in (count, duration))
    parents = "ABCDEFGH"[: int(np.log2(len(count)))]
    (n_states, n_streams, n_parts), (stream, state, part) = count.shape, np.nonzero(duration.swapaxes(0, 1))
    cells, n_free = (state, stream, part), n_parts * (parts is not None)
    design = table_design(
        count[cells], duration[cells], np.array([stream, state, part]), (n_streams, n_states, n_parts)
    )
    shape, rate = (np.array([own] * n_states + [parts] * n_free, float) for own in prior)
    rows = inequalities_on(parents, *statements, prior=prior, pooled=pooled)
    log = SimpleNamespace(streams=[f"s{at}" for at in range(n_streams)], from_length=float)
    timeline = SimpleNamespace(log=log, span_stream=np.arange(n_streams), n_streams=n_streams)
    structure = Structure(effect, tuple((name, 1.0) for name in parents), period=parts)
    return LabelModel(
        SimpleNamespace(timeline=timeline),
        Estimate(structure, np.zeros(0), np.ones(n_free) if n_free else None),
        (lattice(parents)[0], Posterior(design, shape, rate, rows, n_states, streams)),
    )


def uneven_counts(rng, rate, n_streams, n_parts, scale=20.0):
    """Counts and durations (states, streams, parts) under Gamma(2, 2) stream and Gamma(3, 3) part multipliers."""
    duration = rng.exponential(scale, (len(rate), n_streams, n_parts))
    multiplier = rng.gamma(2, 1 / 2, (n_streams, 1)) * rng.gamma(3, 1 / 3, n_parts)
    return rng.poisson(duration * multiplier * np.reshape(rate, (-1, 1, 1))), duration


# Counts and durations without and with A, and the weight on "A makes X more likely".
PAIRS = {
    "light weight": ((9, 3), (10, 8), 4.0),
    "no events": ((8, 0), (16, 4), 10.0),
    "wall against the data": ((300, 100), (200, 200), 1e7),
    "data beat the weight": ((3000, 1000), (2000, 2000), 200.0),
}


def pair_quadrature(count, duration, weight):
    """Mean, sd and 90% interval of both rates under Exp(1) priors, from a grid over their level and difference."""
    (n0, n1), (d0, d1) = count, np.add(duration, 1)
    top = 1.5 * max((n0 + 12) / d0, (n1 + 12) / d1)
    edges = np.geomspace(1e-11, top, 1200)
    edges = np.concatenate([-edges[::-1], edges])
    gap, low = (edges[1:] + edges[:-1])[:, None] / 2, (np.arange(1000) + 0.5) * top / 1000
    rates = np.stack([low + np.maximum(-gap, 0), low + np.maximum(gap, 0)])
    log_mass = n0 * np.log(rates[0]) - d0 * rates[0] + n1 * np.log(rates[1]) - d1 * rates[1]
    log_mass += weight * np.minimum(gap, 0) + np.log(np.diff(edges))[:, None]
    mass = np.exp(log_mass - log_mass.max())
    kept = mass > 1e-9
    rates, mass = rates[:, kept], mass[kept] / mass[kept].sum()
    mean = rates @ mass
    lower, upper = np.quantile(rates, [0.05, 0.95], axis=1, weights=mass, method="inverted_cdf")
    return mean, np.sqrt((rates - mean[:, None]) ** 2 @ mass), lower, upper
