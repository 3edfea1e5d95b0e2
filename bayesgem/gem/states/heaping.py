"""Runs of times that were rounded to the quarter, the hour or the day in a log of finer ones, as from paper records.

Their delays are all whole hours, which a model would take for the sharpest of effects. So each such instant is moved
to a fixed, arbitrary place within its step: the *dequantisation* that density models use.
"""

import numpy as np
import pandas as pd

from bayesgem.gem.log.event_log import EventLog
from bayesgem.tables.instants import shown

# A step counts if it is at least so many ticks long, and has so many instants in runs.
_LEAST_TICKS, _LEAST_INSTANTS = 10, 200


def find_heaps(log: EventLog, tick: float, is_exempt: np.ndarray) -> tuple[float, ...]:
    """The steps on which times heap, longest first. Labels that `is_exempt` keep to steps of their own."""
    steps = (
        [1.0]
        if log.time_unit is None
        else [log.to_length(pd.Timedelta(values)) for values in ("1D", "1h", "30min", "15min")]
    )
    steps = [step for step in steps if step >= _LEAST_TICKS * tick]
    # By chance, one instant in the cube of the ticks per step is in a run.
    least = [_LEAST_INSTANTS + 2 * log.n_events * (tick / step) ** 3 for step in steps]
    return tuple(step for step, n in zip(steps, least, strict=True) if _in_runs(log, step, is_exempt)[0].sum() >= n)


def spread(
    log: EventLog, ticks: np.ndarray, tick: float, steps: tuple[float, ...], is_exempt: np.ndarray
) -> np.ndarray:
    """Move the heaped events' ticks. Ties and the order stay, and so does each stream's first and last instant."""
    moved = ticks
    for step in reversed(steps):
        is_heaped, first, instant = _in_runs(log, step, is_exempt)
        number = np.arange(len(first)) - instant[np.searchsorted(log.stream_index, log.stream_index[first])]
        room = np.minimum(np.diff(ticks[first], append=ticks[-1:]), step / tick)
        shift = (np.random.default_rng(0).random(number.max(initial=0) + 1)[number] * room).astype(np.int64)
        moved = np.where(is_heaped[instant], ticks + shift[instant], moved)
    return moved


def _in_runs(log: EventLog, step: float, is_exempt: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whether each instant and both its neighbours are on the step; its first event; and each event's instant."""
    is_new = np.ones(log.n_events, bool)
    is_new[1:] = (log.times[1:] != log.times[:-1]) | (np.diff(log.stream_index) != 0)
    first, instant = np.flatnonzero(is_new), is_new.cumsum() - 1
    if log.time_unit is None:
        is_on = log.times[first] % step == 0
    else:
        local = shown(log.times[first], log.timezone).tz_localize(None).to_numpy()
        width = log.from_length(step).round("s").to_timedelta64()
        is_on = (local - np.datetime64(0, "D")) % width == np.timedelta64(0, "s")
    is_on[instant[is_exempt[log.label_index]]] = False
    is_heaped, stream = np.zeros(len(first), bool), log.stream_index[first]
    is_heaped[1:-1] = is_on[:-2] & is_on[1:-1] & is_on[2:] & (stream[:-2] == stream[2:])
    return is_heaped, first, instant
