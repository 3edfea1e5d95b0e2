"""How streams end: by a label that closes a case, by a cut after some number of events, or by a cut in time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from bayesgem.gem.log.event_log import EventLog

_MANY_STREAMS = 50
# The shares of its events that a label must end a stream with, to close some cases and to close all.
_SOME, _ALL = 0.2, 0.95


class Endings(NamedTuple):
    """What the last instants of a log's streams mean.

    Attributes
    ----------
    counted : tuple of str
        The labels that are outcomes in a last instant, although no end was declared.
    closing : mapping
        The probability that a stream ends with an event, for each label that closes cases.
    final : tuple of str
        Those of them that also end a stream whose declared end comes later.
    """

    counted: tuple[str, ...]
    closing: Mapping[str, float]
    final: tuple[str, ...]


def find_endings(log: EventLog, is_last: np.ndarray, length: np.ndarray) -> Endings:
    """Judge from the events that lie in the last instant of their stream, and from the `length` of each span."""
    labels = np.array(log.labels, dtype=object)
    is_open = ~log.end_declared[np.searchsorted(log.span_stream, log.stream_index, side="right") - 1]
    share, stands_out = _last_shares(log, is_last)
    open_share, is_counted = _last_shares(log, is_last & is_open)
    is_final = stands_out & (share >= _ALL)
    closes = is_counted & (open_share >= _SOME)
    if _is_cut_by_count(log, length):
        is_counted, closes = np.ones(len(labels), dtype=bool), is_final
    if log.closing is not None:
        closes = is_final = np.isin(labels, log.closing)
    probability = np.where(is_final, share, open_share)
    closing = {label: float(share) for label, share in zip(labels, probability, strict=True)}
    return Endings(
        tuple(labels[is_counted | is_final]),
        {label: closing[label] for label in labels[closes | is_final]},
        tuple(labels[is_final]),
    )


def _last_shares(log: EventLog, is_last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of each label's events that end a stream, and whether it is twice that of the others beyond chance."""
    total = np.bincount(log.label_index, minlength=len(log.labels))
    last = np.bincount(log.label_index[is_last], minlength=len(log.labels))
    others = (last.sum() - last + 1) / (total.sum() - total + 2)
    stands_out = (last > 2 * others * total) & (bdtrc(last - 1, total, others) < 1e-3 / len(total))
    return np.divide(last, total, out=np.ones(len(total)), where=total > 0), stands_out


def _is_cut_by_count(log: EventLog, length: np.ndarray) -> bool:
    """Whether streams end after some number of events, as in an export of each patient's first five.

    Their counts then vary less than a cut in time allows, and their lengths as much as sums of gaps do.
    """
    is_open = ~log.end_declared & (length > 0)
    if is_open.sum() < _MANY_STREAMS:
        return False
    n_gaps = np.bincount(log.stream_index, minlength=log.n_streams)[log.span_stream[is_open]] - 1
    spread = np.var(length[is_open] / length[is_open].mean())
    # Under a cut in time, the events between a first and a last one have at least a Poisson's variance.
    most = (1 - 3 * np.sqrt(2 / len(n_gaps))) * 0.95 * (n_gaps.mean() - 1)
    return bool(n_gaps.var() < most and spread > 0.7 / n_gaps.mean())
