"""How much an event of a cause changes a label's rate, by the delay since it."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from bayesgem.gem.model.design import plain_durations
from bayesgem.gem.model.label_model import INTERVAL, LabelModel
from bayesgem.gem.model.laplace import MOST_PARAMETERS
from bayesgem.gem.states.summaries import level_names, trace, windows_by_parent

_DRAWS, _POINTS = 1000, 120


def response(model: LabelModel, cause: str) -> pd.DataFrame:
    timeline, pieces = model.setting.timeline, _pieces(model, cause)
    longest = timeline.span
    cuts = np.unique([bound for piece in pieces for bound in piece[:2] if 0 < bound < np.inf])
    end = min(1.25 * cuts[-1], max(longest, cuts[-1] * 1.01)) if len(cuts) else longest
    if any(np.isinf(upper) for _, upper, _ in pieces):
        end = max(end, _usual_reach(model, cause))
    # Each cut comes twice, so that a line through the rows shows the steps.
    delay = np.unique(np.concatenate([np.linspace(0, end, _POINTS + 1), cuts, cuts * (1 + 1e-6)]))
    total = np.zeros((_DRAWS + 1, len(delay)))
    for lower, upper, extra in pieces:
        total[:, ((delay > lower) | (lower == 0)) & (delay <= upper)] += extra[:, None]
    lower, upper = np.quantile(total[1:], INTERVAL, axis=0)
    bounds = {"lower": np.minimum(lower, total[0]), "upper": np.maximum(upper, total[0])}
    return pd.DataFrame({"delay": timeline.log.from_length(delay), "mean": total[0], **bounds})


def _usual_reach(model: LabelModel, cause: str) -> float:
    """The delay within which most of the label's events follow the cause's latest."""
    timeline = model.setting.timeline
    onsets, ticks = timeline.onsets(cause, model.effect), timeline.outcomes_of(model.effect)
    ages = (ticks - onsets[np.searchsorted(onsets, ticks) - 1]) if len(onsets) else onsets
    ages = ages[(ages > 0) & (ages < timeline.reach)]
    return float(np.quantile(ages, INTERVAL[1])) * timeline.tick if len(ages) else timeline.span


def _pieces(model: LabelModel, cause: str) -> list[tuple[float, float, np.ndarray]]:
    """The bounds of each piece and the rate that it adds: at the mean, and then in each draw."""
    structure, point, n_states = model.structure, model.anchor.point, len(model.states)
    if cause not in structure.causes:
        return []
    rng, size = np.random.default_rng(0), len(point.values)
    values = np.vstack([model.mean, model.draws(_DRAWS, rng)])[:, :size]
    loads, durations = _loads(model, values, rng), plain_durations(point.likelihood.design, n_states) + 1e-300
    found = []
    for at, term in enumerate(structure.terms, n_states):
        if term.cause == cause:
            share = 1 if term.kind == "trigger" else 1 - 1 / values[:, at]
            found.append((term.lower, term.upper, loads[:, at] * share / durations[at]))
    if windows := windows_by_parent(structure.parents).get(cause):
        pairs = trace(model.setting.timeline, model.effect, structure.parents, model.setting.asked.summary).contrasts[
            cause
        ]
        for (lower, upper), name in zip(pairwise([0.0, *windows]), level_names(cause, windows), strict=True):
            active, idle = pairs[[len(windows) == 1 or name in model.states[at] for at in pairs[:, 0]]].T  # type: ignore[operator]
            extra = loads[:, active] * (1 - values[:, idle] / values[:, active])
            found.append((lower, upper, extra.sum(axis=1) / (durations[active].sum() + 1e-300)))
    return found


def _loads(model: LabelModel, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The events expected under each parameter in each draw, to first order in the log-parameters."""
    point, likelihood = model.anchor.point, model.anchor.point.likelihood
    load, shifts = point.counts_and_loads[1], np.log(values / point.values)
    if len(load) <= MOST_PARAMETERS:
        unmixed = likelihood.design._replace(mixed_offset=np.zeros(1, np.int64))
        shifts = (
            shifts @ replace(point, likelihood=replace(likelihood, design=unmixed)).derivatives[2] / (load + 1e-300)
        )
    if likelihood.frailty:
        # The streams' multipliers follow the overall level, whose doubt is then that of a Poisson count.
        shifts[1:] += rng.standard_normal((len(shifts) - 1, 1)) / np.sqrt(likelihood.block_counts.sum() + 1)
    return load * np.exp(shifts)
