"""Associations that unrecorded events explain.

If some events go unlogged, or strike from outside the stream, then A -> B -> C ties A to C even given B, and two
children of one parent are tied to each other. The size of such a tie is about the product of the two edges, times the
number of unrecorded events per recorded one. That number is learned from all pairs, and is 0 unless they call for it.
An edge must then stand out from what its indirect paths would give.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammaln

from bayesgem.gem.model.priors import MEANS, WEIGHTS
from bayesgem.gem.search.candidate import Candidate
from bayesgem.gem.search.curves.effects import closing_term
from bayesgem.gem.search.curves.sums import sums_by_cause

_UNRECORDED = np.array([0.0, 0.25, 0.5, 1, 2, 4])
_PRIOR = np.array([0.9, *[0.02] * 5])
_DENSITIES = np.array([0.01, 0.02, 0.04, 0.08, 0.16, 0.32])
# A tie scatters around its expected size as a Gamma of this shape.
_SCATTER = 3.0


class Ties(NamedTuple):
    """One label's events shortly after those of each label. Every field has the shape (labels,).

    Attributes
    ----------
    observed, expected
        The expected events leave out the pair's own edge.
    added
        The events that this edge adds.
    overlap
        How far the two labels occur in the same streams and times, up to 1.
    typical
        The scale of the prior of an edge's events.
    """

    observed: np.ndarray
    expected: np.ndarray
    added: np.ndarray
    overlap: np.ndarray
    typical: np.ndarray


def measure_ties(candidate: Candidate) -> Ties:
    data, timeline, extra = candidate.data, candidate.data.blocks.timeline, candidate.extra_events
    added, windows = np.zeros((2, len(timeline.labels)))
    for cause in (cause for cause in candidate.structure.causes if cause != data.effect):
        terms, last = (
            [term for term in candidate.structure.terms if term.cause == cause],
            closing_term(candidate, cause),
        )
        # What lasts for the most of a stream is no passing tie.
        brief = [term for term in terms if term.upper <= min(last.upper, timeline.span / 10)]
        if (events := extra[[candidate.columns[term] for term in brief]].sum()) > 0:
            at = timeline.labels.index(cause)
            added[at], windows[at] = events, max(term.upper for term in brief)
    typical = data.typical_events
    if not added.any():
        return Ties(added, added, added, added, typical)
    windows = np.maximum(windows, np.quantile(windows[added > 0], 0.5, method="lower"))
    cuts, column = np.unique(np.append(0, timeline.to_ticks(windows)), return_inverse=True)
    causes = np.arange(len(windows))
    sums = sums_by_cause(candidate, causes, cuts)
    observed, (level, expected, _) = sums.count[1, causes, column[1:]], sums.expected[:, causes, column[1:]]
    overlap = (
        level / np.maximum(timeline.sizes, 1) / windows / (candidate.factor_measure.before[-1] / timeline.exposure)
    )
    return Ties(observed, np.maximum(expected - added, 0.1 * expected), added, np.minimum(overlap, 1), typical)


def indirect_events(ties: list[Ties], n_events: np.ndarray) -> np.ndarray:
    """The events by which unrecorded ones are expected to tie each pair, (causes, effects)."""
    whole = Ties(*(np.array(column).T for column in zip(*ties, strict=True)))
    is_tested = (whole.expected > 0) & ~np.eye(len(ties), dtype=bool)
    size = np.minimum(whole.added / np.maximum(n_events, 1)[:, None], 1)
    made, tested = size * n_events[:, None], Ties(*(values[is_tested] for values in whole))
    paths = (made @ size + made.T @ size) * whole.overlap * is_tested
    if not paths.any():
        return paths
    likelihoods = np.array([_log_likelihoods(tested, ratio * paths[is_tested]) for ratio in _UNRECORDED])
    joint = likelihoods[:, None] + np.log([1 - _DENSITIES, _DENSITIES]).T[..., None]
    scores = np.logaddexp(joint[:, :, 0], joint[:, :, 1]).sum(axis=-1).max(axis=1) + np.log(_PRIOR)
    return _UNRECORDED[scores.round(6).argmax()] * paths


def evidence_beyond(ties: Ties, indirect: np.ndarray) -> np.ndarray:
    """The log Bayes factor of each edge that raises the rate against its indirect paths; infinite for other pairs."""
    absent, present = _log_likelihoods(ties, indirect)
    without, with_edge = _log_likelihoods(ties, 0 * indirect)
    # Paths that explain nothing much leave an edge to its own, more exact, evidence.
    return np.where((with_edge - without) - (present - absent) > 1, present - absent, np.inf)


def _log_likelihoods(ties: Ties, indirect: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the observed counts, without an edge and with one."""
    n, mean = ties.observed, ties.expected + indirect + 1e-9
    shape = mean**2 / np.maximum(indirect**2 / _SCATTER, 1e-6 * mean**2)
    absent = (
        gammaln(n + shape)
        - gammaln(shape)
        - gammaln(n + 1)
        - n * np.log1p(shape / mean)
        - shape * np.log1p(mean / shape)
    )
    scales = MEANS * ties.typical[:, None]
    density = (WEIGHTS / scales * np.exp(-np.maximum(n - mean, 0)[:, None] / scales)).sum(axis=1)
    return absent, np.log(density + 1e-300) + np.log(np.maximum(1 - gammainc(n + 1, mean), 1e-3))
