"""Empirical Bayes priors: how busy each stream is, how common edges and tables are, and how long
effects last.

Each label or pair is left out of what it is told, so that no evidence is used twice.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit, logsumexp, ndtr, softmax

from bayesgem.gem.arrays import owners, total_by
from bayesgem.gem.model.frailty import smooth
from bayesgem.gem.model.layout import StreamBlocks
from bayesgem.gem.model.structure import Frailty
from bayesgem.gem.search.candidate import CONCENTRATIONS, RENEWALS

_PARENTS_PER_LABEL, _FIRST_DENSITY, _DENSITY_SPREAD = 1.25, 0.25, 0.8
# Without evidence of its own, an edge must never come near being selected.
_MAX_DENSITY = 0.4
# Labels are either alike, or differ in their log odds of having a child, or a parent, with this standard deviation.
_LABEL_SPREAD = 1.0
# The ends of other labels' effects are smoothed over so many octaves. This many weigh as much as the first prior, and
# all of them together at most so many times as much.
_BANDWIDTH, _PRIOR_ENDS, _MOST_WEIGHT = 0.8, 1.0, 12.0
_STREAMS_PER_GROUP = 100
# A log's labels are mostly curves, mixed, or mostly tables, which are the simpler form.
_TABLE_SHARES, _TABLE_SHARE_PRIOR = np.array([0.05, 0.5, 0.99]), np.array([0.05, 0.05, 0.9])
# One label in twenty may seem to have curves only because the search missed its table.
_MISSED_TABLE = 0.05


def first_log_odds(n_labels: int) -> float:
    """The log odds of an edge before any data: about one parent per label."""
    return float(logit(min(_PARENTS_PER_LABEL / n_labels, _FIRST_DENSITY)))


def edge_log_odds(evidence: np.ndarray) -> np.ndarray:
    """The prior log odds of each edge, given the log Bayes factors of the others. Both are (causes, effects)."""
    factor, offsets = np.exp(np.minimum(evidence, 30))[..., None], np.linspace(-3, 4.5, 16)
    density = expit(first_log_odds(len(evidence)) + _DENSITY_SPREAD * offsets)
    by_edge = np.log1p(density * (factor - 1)).sum(axis=0)
    common = logit(softmax(by_edge.sum(axis=0) - by_edge - offsets**2 / 2, axis=1) @ density)
    common = np.broadcast_to(common, evidence.shape)
    shifted = common + _shift_by_row(factor, common) + _shift_by_row(factor.swapaxes(0, 1), common.T).T
    return np.minimum(shifted, logit(_MAX_DENSITY))


def _shift_by_row(factor: np.ndarray, common: np.ndarray) -> np.ndarray:
    """How far the rest of each row moves the log odds of its entries."""
    offsets = np.linspace(-2.5, 2.5, 11)
    # The last term keeps the mean density where it is.
    density = expit(common[..., None] + _LABEL_SPREAD * offsets - _LABEL_SPREAD**2 * (0.5 - expit(common[..., None])))
    by_edge = np.log1p(density * (factor - 1))
    others = by_edge.sum(axis=1, keepdims=True) - by_edge + np.log(softmax(-(offsets**2) / 2))
    if_uneven, if_alike = logsumexp(others, axis=2), np.log1p(expit(common) * (factor[..., 0] - 1))
    uneven = expit(if_uneven.sum(axis=0) - (if_alike.sum() - if_alike.sum(axis=0)))
    return logit(uneven * (softmax(others, axis=2) * density).sum(axis=2) + (1 - uneven) * expit(common)) - common


def table_log_odds(evidence: np.ndarray) -> np.ndarray:
    """Each label's prior log odds of being a table, given the other labels' log Bayes factors for that form."""
    by_label = np.log1p(_TABLE_SHARES * np.expm1(evidence.clip(np.log(_MISSED_TABLE), 30))[:, None])
    return logit(softmax(by_label.sum(axis=0) - by_label + np.log(_TABLE_SHARE_PRIOR), axis=1) @ _TABLE_SHARES)


def shared_density(octaves: np.ndarray, ends: Sequence[float]) -> np.ndarray:
    """What to add to the prior of an effect's end, per octave, given the `ends` of other effects."""
    fine = np.linspace(octaves.min(), octaves.max() + 1e-9, 200)
    near = np.exp(-0.5 * ((fine[:, None] - np.log2(ends)) / _BANDWIDTH) ** 2).sum(axis=1)
    return np.interp(octaves, fine, near) / (np.sqrt(2 * np.pi) * _BANDWIDTH) * _weight_per_end(ends)


def shared_cdf(ends: Sequence[float]) -> Callable[..., Any]:
    """Its integral up to the natural logarithm of a delay."""
    octaves = np.log2(ends)
    fine = np.linspace(octaves.min() - 5 * _BANDWIDTH, octaves.max() + 5 * _BANDWIDTH, 200)
    below = ndtr((fine[:, None] - octaves) / _BANDWIDTH).sum(axis=1) * _weight_per_end(ends)
    return partial(np.interp, xp=fine * np.log(2), fp=below)


def _weight_per_end(ends: Sequence[float]) -> float:
    return min(1 / _PRIOR_ENDS, _MOST_WEIGHT / max(len(ends), 1))


def shared_activity(
    blocks: StreamBlocks, count: np.ndarray, expected: np.ndarray, drifts: bool
) -> list[np.ndarray | None]:
    """For each label, how busy the others find each block, or None if they find all alike.

    Counts and expected counts have the shape (labels, blocks).
    """
    expected = expected * ((count.sum(axis=1) + 1e-9) / (expected.sum(axis=1) + 1e-9))[:, None]
    group, offset = _groups(blocks)[owners(blocks.stream_offset)], blocks.stream_offset
    renewals = (0.0, *RENEWALS) if drifts and count.shape[1] > blocks.timeline.n_streams else (0.0,)

    def centred(count: np.ndarray, expected: np.ndarray) -> np.ndarray:
        return ((np.bincount(group, count) + 10) / (np.bincount(group, expected) + 10))[group]

    def evidence(frailty: Frailty | None, count: np.ndarray, expected: np.ndarray) -> float:
        cost = 0 if frailty is None else 1 + (frailty.renewal > 0)
        return round(smooth(frailty, count, expected, offset).log_likelihood.sum() - cost, 6)

    total, exposure = count.sum(axis=0), expected.sum(axis=0)
    options = [Frailty(a, renewal) for a in CONCENTRATIONS[::2].tolist() for renewal in renewals]
    scaled = exposure * centred(total, exposure)
    options = sorted(options, key=lambda trial: -evidence(trial, total, scaled))[:3]
    found: list[np.ndarray | None] = []
    for others, theirs in zip(total - count, np.maximum(exposure - expected, 0), strict=True):
        mean = centred(others, theirs)
        best = max([None, *options], key=lambda trial: evidence(trial, others, theirs * mean))
        found.append(mean * smooth(best, others, theirs * mean, offset).mean if best or group.any() else None)
    return found


def _groups(blocks: StreamBlocks) -> np.ndarray:
    """Group the streams by their length, which depends on their activity when their own events delimit them."""
    timeline, log = blocks.timeline, blocks.timeline.log
    if timeline.conventions.endings.counted or (log.start_declared.all() and log.end_declared.all()):
        return np.zeros(timeline.n_streams, dtype=int)
    ticks = total_by(timeline.span_stream, timeline.span_end - timeline.span_start, timeline.n_streams)
    # Rounding takes out the noise that a change of unit leaves. The odd scale keeps round values off the boundaries.
    length, n_groups = np.rint(ticks / timeline.reach * 314159.265), np.clip(len(ticks) // _STREAMS_PER_GROUP, 1, 20)
    return np.searchsorted(np.sort(length), length) * n_groups // len(length)
