"""Labels that occur at the same instant more often than chance allows, as tests that are ordered together do.

Tied events do not influence each other, so the rates say nothing of this. A simulation needs it all the same: it
would otherwise make histories that the log never had, with those events a moment apart.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from bayesgem.gem.states.timeline import Timeline

# A pair's ties must exceed those one step apart by so many standard errors, and be this share of one label's events.
_CLEAR, _LEAST_SHARE = 4.0, 0.05
# What happens less often than this share of the time is taken not to happen.
_RARE = 0.02


class Coincidence(NamedTuple):
    """What happens at one instant. Every field has the shape (labels,).

    Attributes
    ----------
    group, share
        Each label's group, and the share of its rate that goes into that group's common visits.
    seat
        Labels with the same number exclude each other in a visit, as the outcomes of one test do.
    is_single
        Whether a label occurs at most once in a step.
    """

    group: np.ndarray
    share: np.ndarray
    seat: np.ndarray
    is_single: np.ndarray

    @classmethod
    def by_chance(cls, n_labels: int) -> Coincidence:
        return cls(np.arange(n_labels), np.zeros(n_labels), np.arange(n_labels), np.zeros(n_labels, bool))


def find_coincidence(timeline: Timeline) -> Coincidence:
    label, n_labels = timeline.log.label_index, len(timeline.labels)
    is_new = np.diff(timeline.event_ticks, prepend=-1) != 0
    instants, row = timeline.event_ticks[is_new], is_new.cumsum() - 1
    present = csr_array((np.ones(len(row)), (row, label)), (len(instants), n_labels)).sign()
    sizes, tied = np.maximum(present.sum(axis=0), 1), (present.T @ present).toarray()
    np.fill_diagonal(tied, 0)
    steps, by_chance = (
        np.array([timeline.ticks_in(timeline.step(label) or 0) for label in timeline.labels]),
        np.zeros(tied.shape),
    )
    for step in np.unique(steps[(steps > 0) & tied.any(axis=0)]):
        later = np.searchsorted(instants, instants + step - 2 * (not timeline.rounded)).clip(max=len(instants) - 1)
        first = np.flatnonzero(np.abs(instants[later] - instants - step) <= 2 * (not timeline.rounded))
        near = (present[first].T @ present[later[first]]).toarray()
        by_chance = np.where(np.maximum.outer(steps, steps) == step, (near + near.T) / 2, by_chance)
    excess = tied - by_chance
    is_linked = (excess > _CLEAR * np.sqrt(tied + by_chance / 2)) & (
        excess > _LEAST_SHARE * np.minimum.outer(sizes, sizes)
    )
    # Two labels meet if both take part in a visit, so each share is the root of how often they do.
    share = np.sqrt(np.minimum((excess * is_linked).sum(axis=1) / sizes, 1))
    group = connected_components(csr_array(is_linked), directed=False)[1].astype(np.int64)
    in_company = present.T @ (present.sum(axis=1) > 1)
    if_independent = np.outer(in_company, in_company) / max((present.sum(axis=1) > 1).sum(), 1)
    excludes = (group[:, None] == group) & (if_independent > _CLEAR**2) & (tied < _RARE * if_independent)
    seat = np.arange(n_labels)
    for other in np.argsort(-sizes, kind="stable"):
        seat[other] = next(
            (at for at in seat[excludes[other] & (seat != other)] if excludes[other, seat == at].all()), seat[other]
        )
    return Coincidence(group, share, seat, sizes >= (1 - _RARE) * np.bincount(label, minlength=n_labels))
