"""Labels that keep to longer steps than their log, such as one that is recorded by date among timed ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.states.resolution import usual_step

_GAPS_EXAMINED = 20_000
_PHASES = 4096
# A leader's events in these last shares of a step are tested, and must show so many standard errors.
_LATE, _CLEAR = (1, 1 / 4, 1 / 16), 3.3


class Lattice(NamedTuple):
    """The instants ``phase + k * step`` after the anchor, to which one label keeps.

    Attributes
    ----------
    is_rounding : bool
        Whether an event happened at some time within the step that begins with it, rather than on a schedule.
    leaders : tuple of str
        The finer labels whose events late in a step are followed by this one's in the next. So they come first, and
        they may act on it within the same step too.
    """

    step: float
    phase: float
    is_rounding: bool
    leaders: tuple[str, ...] = ()


def find_lattices(log: EventLog, calendar: np.ndarray, tick: float, rounded: bool, reach: int) -> dict[str, Lattice]:
    """`calendar` has each event's ticks since the anchor, and no stream is longer than `reach` ticks."""
    day, grain = log.time_unit and log.to_length(pd.Timedelta(days=1)) / tick, 1 if rounded else max(reach >> 30, 2)
    order = np.argsort(log.label_index.astype(np.int16), kind="stable")
    rows_of = dict(
        zip(
            log.labels,
            np.split(order, np.cumsum(np.bincount(log.label_index, minlength=len(log.labels)))),
            strict=False,
        )
    )
    found = {}
    for label, rows in rows_of.items():
        gaps = np.diff(calendar[rows])[np.diff(log.stream_index[rows]) == 0]
        step = usual_step(gaps[gaps > 0][:: len(gaps) // _GAPS_EXAMINED + 1], grain, day)
        if step is None:
            continue
        phase = calendar[rows] % step
        coarse = np.rint(phase / step * _PHASES).astype(np.int64) % _PHASES
        usual = np.flatnonzero(coarse == np.bincount(coarse).argmax())
        at, is_rounding = usual[np.argsort(phase[usual])[len(usual) // 2]], True
        if log.time_unit is not None and log.timezone is None:
            # Eight o'clock each day is a schedule and not a date. Without a zone, that can be told from the clock.
            instant = log.times[rows[at]]
            steps = (instant - instant.astype("M8[D]")) / log.time_unit.to_timedelta64() / (step * tick)
            is_rounding = bool(abs(steps - round(steps)) < 1e-3)
        found[label] = Lattice(step * tick, float(phase[at]) * tick, is_rounding)
    for label, lattice in (item for item in list(found.items()) if item[1].is_rounding):
        position = (calendar * tick - lattice.phase) / lattice.step + 1e-6
        steps = np.floor(position).astype(np.int64)
        keys = log.stream_index.astype(np.int64) * (np.ptp(steps) + 3) + steps
        finer = (label for label in log.labels if label not in found or found[label].step < lattice.step / 2)
        leaders = [
            other for other in finer if _leads(keys[rows_of[other]], position[rows_of[other]] % 1, keys[rows_of[label]])
        ]
        found[label] = lattice._replace(leaders=tuple(leaders))
    return found


def _leads(steps: np.ndarray, within: np.ndarray, others: np.ndarray) -> bool:
    """Whether the `others` fall into the step after events, which lie `within` theirs, more than the one before."""
    after, before = (
        np.searchsorted(others, steps + shift, "right") - np.searchsorted(others, steps + shift) for shift in (1, -1)
    )
    differences = [(after - before)[within >= 1 - share] for share in _LATE]
    return any(difference.sum() > _CLEAR * np.sqrt((difference**2).sum()) for difference in differences)
