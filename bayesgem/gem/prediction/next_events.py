"""Which label comes next, and when. Until an event occurs every rate is known, so nothing needs to be simulated."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.gem.arrays import owners
from bayesgem.gem.model.average import ModelAverage
from bayesgem.gem.model.measure import integral
from bayesgem.gem.prediction.forecasting import still_open
from bayesgem.gem.prediction.histories import Placed, aligned, setting_of, with_fitted_past
from bayesgem.gem.prediction.schedules import future_of, whole_steps

_WAITS = 240
# Streams times waits times labels in one block of work.
_BLOCK = 500_000


def next_event(average: ModelAverage, history: Any) -> pd.DataFrame:
    fitted = average.setting.timeline
    log, gap = with_fitted_past(fitted.log, aligned(fitted.log, history)), fitted.exposure / max(fitted.log.n_events, 1)
    length = whole_steps(fitted, max(fitted.reach * fitted.tick, 30 * gap, fitted.tick), "the wait")
    evidence = setting_of(average.setting, log)
    future = replace(average.setting, timeline=future_of(log, fitted, length))
    tick = future.timeline.tick
    waits = np.unique(np.rint(np.append(0, np.geomspace(max(tick, 1e-5 * gap), length, _WAITS)) / tick)).astype(
        np.int64
    )
    rates = []
    for label, weighted in enumerate(average.weighted.values()):
        for share, model in weighted:
            placed, (mean, shape) = Placed(model, future), Placed(model, evidence).latest_levels()
            rates.append(
                (label, share, shape[:, None], placed.measure(mean[owners(placed.layout.blocks.stream_offset)]))
            )

    probability, wait = np.zeros((2, log.n_streams, len(log.labels)))
    size = max(_BLOCK // (len(waits) * len(log.labels)), 1)
    for streams in (slice(first, first + size) for first in range(0, log.n_streams, size)):
        ticks = future.timeline.openings[streams, None] + waits
        hazard = np.zeros((len(log.labels), *ticks.shape))
        for label, share, shape, along in rates:
            sums = integral(along, ticks)
            # A long silence suggests a low multiplier.
            hazard[label] += share * shape[streams] * np.log1p((sums - sums[:, :1]) / shape[streams])
        steps, survival = np.maximum(np.diff(hazard), 0), np.exp(-hazard.sum(axis=0))
        reached = np.cumsum(steps * (-np.diff(survival) / np.maximum(steps.sum(axis=0), 1e-300)), axis=-1)
        probability[streams], wait[streams] = reached[..., -1].T, _medians(reached, waits, fitted.rounded).T * tick
    probability *= still_open(average, evidence)[:, None]
    names = {"stream": np.repeat(log.streams, len(log.labels)), "label": np.tile(log.labels, log.n_streams)}
    wait = np.where(probability > 0, wait, np.nan).ravel()
    return pd.DataFrame({**names, "probability": probability.ravel(), "wait": log.from_length(wait)})


def _medians(reached: np.ndarray, waits: np.ndarray, rounded: bool) -> np.ndarray:
    """Where running sums over the intervals between the waits reach half of their total."""
    half = reached[..., -1:] / 2
    at = np.minimum((reached < half).sum(axis=-1, keepdims=True), reached.shape[-1] - 1)
    after, before = np.take_along_axis(reached, at, -1), np.where(at > 0, np.take_along_axis(reached, at - 1, -1), 0)
    median = (waits[at] + (half - before) / np.maximum(after - before, 1e-300) * np.diff(waits)[at])[..., 0]
    return np.maximum(np.ceil(median), 1) if rounded else median
