"""The search on a resample, among the families that the full data leave in contention."""

import copy
from collections.abc import Sequence

import numpy as np

from bayesgem.dbn.design import DECISIVE
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.graphs import as_graph
from bayesgem.dbn.search.laplace import predicted_evidence
from bayesgem.dbn.search.pool import Pool
from bayesgem.dbn.search.posterior import CAUTION, SWEEPS, Search

_RESAMPLING_STEPS = 2  # of Levenberg-Marquardt; a resample starts near its mode, and its weights are fitted later
_RESAMPLING_POWER = 0.2  # of the posterior; so flattened, it covers what resamples favour


def contenders(search: Search) -> list[Family]:
    """The families that another sample of this size could make the best: near the best under a likely order."""
    costs, contenders = -np.minimum(search.prior.with_statements(search.constraints)[0], 0), []
    places = (
        search.under_prior(search.pool.graphs()).orders(search.orders, 0, SWEEPS, search.rng, _RESAMPLING_POWER).places
    )
    for effect, known in enumerate(search.pool.fitted):
        values = [family.log_evidence - costs[effect, list(family.parents)].sum() for family in known.values()]
        is_barred = (places >= places[:, [effect]]) @ as_graph(list(known), search.n_edges)[:, : search.n_variables].T
        scores = np.where(is_barred, -np.inf, values)
        is_near = (scores > scores.max(axis=1, keepdims=True) - DECISIVE / _RESAMPLING_POWER).any(axis=0)
        certain = (), search.best[effect].parents
        contenders += [
            family for family, near in zip(known.values(), is_near, strict=True) if near or family.parents in certain
        ]
    return contenders


def resampled(
    search: Search, contenders: Sequence[Family], counts: np.ndarray, rng: np.random.Generator
) -> list[Family]:
    """The best families on a resample, under an order drawn for it."""
    other, known = copy.copy(search), {(family.effect, family.parents): family for family in contenders}
    sample = search.pool.sample.reweighted(counts[search.pool.sample.kept])
    other.pool = pool = Pool(sample, search.pool.widths[-1], 1, search.pool.candidates, _RESAMPLING_STEPS)
    offered: list[list[Family]] = [[] for _ in search.best]
    for family, evidence in zip(contenders, pool.map(predicted_evidence, contenders), strict=True):
        offered[family.effect].append(family._replace(log_evidence=evidence))
    graphs = search.among(offered, CAUTION)
    places = graphs.orders(search.orders, 3, 1, rng).places[0]
    pool.fit([known[key]._replace(log_likelihood=-np.inf) for key in enumerate(graphs.mode(places))])
    other.best = pool.families(list(enumerate(search.under_prior(pool.graphs(), CAUTION).mode(places))))
    return other.pruned()[0]
