"""Kinds of stream, as told by the labels that recur in some streams and never occur in the others.

A device without some part never raises its alarm, and may raise others instead. Unless the multipliers know that, the
first such alarm seems to switch the others off for good. This is Mundlak's (1978) correction for random effects that
are correlated with a regressor: an edge must then show within streams.
"""

import numpy as np

from bayesgem.gem.arrays import owners, total_by
from bayesgem.gem.model.frailty import log_survival
from bayesgem.gem.search.candidate import CONCENTRATIONS

# With this many events in the streams that have it, a label's absence from another is hardly chance.
_RECURRENT = 4.0
_MOST_TRAITS, _LOG_PRIOR = 3, -3.0


def with_traits(
    stream_offset: np.ndarray, count: np.ndarray, expected: np.ndarray, activity: list[np.ndarray | None]
) -> list[np.ndarray | None]:
    """Improve each label's `activity` by the kinds of stream that its counts call for. Counts are (labels, blocks)."""
    stream, n_streams = owners(stream_offset), len(stream_offset) - 1
    totals = np.array([total_by(stream, values, n_streams) for values in count])
    n_present = (totals > 0).sum(axis=1)
    traits = np.flatnonzero((totals.sum(axis=1) >= _RECURRENT * n_present) & (n_present > 1) & (n_present < n_streams))
    found = list(activity)
    for label in range(len(count)):
        if not len(present := totals[traits[traits != label]] > 0) or not n_present[label]:
            continue
        bases = [np.ones(len(stream)), *([] if (busy := activity[label]) is None else [busy])]
        fits = [_by_kind(totals[label], total_by(stream, expected[label] * base, n_streams), present) for base in bases]
        best = int(np.argmax([round(score, 6) for score, _ in fits]))
        if np.ptp(fits[best][1]):
            found[label] = bases[best] * fits[best][1][stream]
    return found


def _by_kind(count: np.ndarray, expected: np.ndarray, present: np.ndarray) -> tuple[float, np.ndarray]:
    """Add traits one by one. Returns the log posterior of the streams' totals, and their multipliers."""
    expected = np.maximum(expected * count.sum() / expected.sum(), 1e-300)
    ratio = np.ones(len(count))
    score, a = _evidence(count, expected)
    for step in range(1, _MOST_TRAITS + 1):
        mean = expected * ratio
        weight = a / (a + mean)
        inside = present @ (weight * count), present @ (weight * mean)
        sums = np.array([inside, (weight @ count - inside[0], weight @ mean - inside[1])]).clip(min=0)
        best = int(log_survival(sums[:, 0], sums[:, 1], 0.5).sum(axis=0).round(6).argmax())
        sides = (np.bincount(present[best], count) + 0.1) / (np.bincount(present[best], mean) + 0.1)
        trial = ratio * sides[present[best].astype(int)]
        gain, concentration = _evidence(count, expected * trial)
        if (gain := gain + step * (_LOG_PRIOR - np.log(len(present)))) <= score:
            break
        ratio, score, a = trial, gain, concentration
    return score, ratio


def _evidence(count: np.ndarray, mean: np.ndarray) -> tuple[float, float]:
    scores = log_survival(count, mean, CONCENTRATIONS[::2, None]).sum(axis=1)
    return float(scores.max() + count @ np.log(mean)), float(CONCENTRATIONS[::2][scores.argmax()])
