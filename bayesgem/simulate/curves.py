"""Random event logs with what real ones have: fading, delayed, summed and inhibiting effects, and baselines."""

from itertools import pairwise

import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.errors import InputError
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.model.structure import Profile, Structure, Term, in_order
from bayesgem.gem.prediction.schedules import numbered
from bayesgem.gem.prediction.simulation import Variant
from bayesgem.simulate.logs import check_size, check_streams, draw_log

_SHAPES = ("fading", "delayed", "summed", "inhibiting")
# Smooth curves are drawn as so many steps.
_STEPS = 16


def random_event_log(
    n_labels: int = 8,
    *,
    n_streams: int = 40,
    duration: float = 200.0,
    mean_parents: float = 1.5,
    hub_parents: int = 0,
    baselines: bool = True,
    seed: int = 0,
) -> tuple[EventLog, pd.DataFrame]:
    """Draw a model of curves with labels ``e0``, ``e1``, ..., and a log from it.

    Backgrounds are log-uniform from 0.03 to 0.15. Each edge has one of four shapes, on a scale of 0.5 to 5: it fades
    exponentially, comes as a bump after 2 to 4 times that scale, adds a flat rate for every event, or lowers the rate
    to a fifth or half. The first three make 0.2 to 0.6 events per event, and less if the model could explode.

    Parameters
    ----------
    n_labels, n_streams : int
    duration : float
        Of each stream.
    mean_parents : float
        Per label.
    hub_parents : int
        The last label has this many parents instead, and no children.
    baselines : bool
        Whether the streams start at different times and differ in activity, and each label may be busy early in a
        stream, follow a trend, and depend on the covariate ``group``.
    seed : int

    Returns
    -------
    log : EventLog
    edges : DataFrame
        cause, effect, shape, and the window at which the effect ends.

    Examples
    --------
    >>> log, edges = random_event_log(15, n_streams=3, hub_parents=14)
    >>> int((edges["effect"] == "e14").sum())
    14
    """
    check_streams(n_streams)
    whole_number("hub_parents", hub_parents, 0, whole_number("n_labels", n_labels, 1, 1000) - 1)
    if not (0 < duration < np.inf and 0 <= mean_parents < np.inf):
        raise InputError("`duration` must be positive and `mean_parents` at least 0, and both must be finite.")
    rng, labels = np.random.default_rng(whole_number("seed", seed, 0)), numbered("e", n_labels)
    background = 0.03 * 5 ** rng.random(n_labels)
    check_size(background.sum() * duration * n_streams)
    is_edge = rng.random((n_labels, n_labels)) < mean_parents / n_labels
    if hub_parents:
        is_edge[-1], is_edge[:, -1] = False, np.isin(np.arange(n_labels), rng.permutation(n_labels - 1)[:hub_parents])
    shape, scale = rng.integers(len(_SHAPES), size=is_edge.shape), 0.5 * 10 ** rng.random(is_edge.shape)
    size = rng.uniform(0.2, 0.6, is_edge.shape) * is_edge * (shape < 3)
    # The multipliers act on the triggers too, so they need room.
    size /= max(np.abs(np.linalg.eigvals(size)).max() / (0.3 if baselines else 0.7), 1)

    variants, edges = [], []
    for column, effect in enumerate(labels):
        values: dict[Term, float] = {}
        for row in np.flatnonzero(is_edge[:, column]):
            curve = _curve(_SHAPES[shape[row, column]], labels[row], scale[row, column], size[row, column], rng)
            edges.append((labels[row], effect, _SHAPES[shape[row, column]], max(term.upper for term in curve)))
            values |= curve
        profiles = _profiles(duration, rng) if baselines else {}
        structure = Structure(effect, terms=in_order(values), profiles=tuple(profiles))
        drawn = np.concatenate([[values[term] for term in structure.terms], *profiles.values()])
        variants.append(Variant(structure, np.zeros(1, int), lambda _, rate=background[column]: rate, drawn[None]))  # type: ignore[misc]
    level = np.ones((n_streams, n_labels)) * (rng.uniform(0.6, 1.4, (n_streams, 1)) if baselines else 1)
    groups = pd.DataFrame({"group": pd.Categorical(rng.choice(["a", "b"], n_streams))}) if baselines else None
    starts = rng.uniform(0, 2 * duration, n_streams) if baselines else 0.0
    log = draw_log(variants, np.full(n_streams, float(duration)), level, rng, starts=starts, covariates=groups)
    return log, pd.DataFrame(edges, columns=["cause", "effect", "shape", "window"])


def _curve(shape: str, cause: str, scale: float, size: float, rng: np.random.Generator) -> dict[Term, float]:
    if shape == "inhibiting":
        return {Term("factor", cause, 0.0, 2 * scale): rng.uniform(0.2, 0.5)}
    if shape == "summed":
        return {Term("trigger", cause, 0.0, 2 * scale): size / (2 * scale)}
    steps = np.linspace(0, 1, _STEPS + 1)
    middle = (steps[1:] + steps[:-1]) / 2
    cuts = 4 * scale * steps if shape == "fading" else scale * (rng.uniform(2, 4) + steps)
    height = np.exp(-4 * middle) if shape == "fading" else np.sin(np.pi * middle)
    height *= size / (height @ np.diff(cuts))
    return {Term("trigger", cause, *piece): rate for piece, rate in zip(pairwise(cuts.tolist()), height, strict=True)}


def _profiles(duration: float, rng: np.random.Generator) -> dict[Profile, np.ndarray]:
    steps = np.linspace(0, 1, 2 * _STEPS + 1)
    middle = (steps[1:] + steps[:-1]) / 2
    options = {
        Profile("age", "age", tuple(duration * steps[1:-1]), 1.0): 0.8 + 1.5 * np.exp(-8 * middle),
        Profile("covariate", "group", ("a", "b"), 1.0): 1.4 ** rng.permutation([-1.0, 1.0]),
        Profile("drift", "drift", tuple(3 * duration * steps[1:-1]), 1.0): 2.5
        ** (rng.choice([-1, 1]) * (middle - 0.5)),
    }
    return {profile: values for profile, values in options.items() if rng.random() < 1 / 3}
