"""Whole models drawn from the posterior, for forecasts that carry the doubt about the graph and the weights."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from bayesgem.dbn.baselines.features import Features
from bayesgem.dbn.design import Design
from bayesgem.dbn.likelihoods import N_NOISE
from bayesgem.dbn.network import Network, stack, take
from bayesgem.dbn.outcome import Model
from bayesgem.dbn.search import laplace
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.graphs import N_CHAINS, as_graph
from bayesgem.dbn.search.posterior import Search
from bayesgem.dbn.solvers.objective import Layout

N_DRAWS = 100
_FEWEST_DRAWS, _MOST_VALUES = 10, 4_000_000  # in the baselines of all draws


def draw_models(search: Search, reported: Sequence[Family], design: Design, features: Features) -> Model:
    """Stacked models: an order and each variable's parents, and then weights from Laplace's approximation.

    The ``reported`` families, which carry the weights fitted to all rows, stand in for those with the same parents.
    """
    sample, n_columns = search.pool.sample, design.n_columns
    per_draw = n_columns * (len(features.basis.values) + features.of_recordings.shape[2] + len(design.windows))
    n_draws = int(np.clip(_MOST_VALUES // per_draw, _FEWEST_DRAWS, N_DRAWS))
    places, drawn = _draw_families(search, reported, n_draws)
    families = [family for family, _ in drawn]
    deviations = search.pool.map(laplace.deviations, families, n_draws, int(search.rng.integers(2**32)))

    width, n_inputs = max(family.width for family in families), max(1, *(family.n_inputs for family in families))
    blank = Layout(n_columns, n_inputs, (width,), features.values.shape[1]).filled(0)
    blank = blank._replace(tail=np.zeros((n_columns, width), np.float32))
    modes, shifts = stack([blank] * n_draws), stack([blank] * n_draws)
    inputs, noise = np.zeros((n_draws, n_columns, n_inputs), np.int32), np.zeros((n_draws, n_columns, N_NOISE))
    for (family, draws), deviation in zip(drawn, deviations, strict=True):
        where = np.ix_(draws, sample.columns[family.effect])
        _put(
            (modes, inputs, noise),
            where,
            take((family.network, sample.inputs_of(family.parents)[None], family.noise), None),
        )
        _put(shifts.parameters, where, take(deviation, slice(len(draws))))
    return Model(
        network=_without_baseline(modes),
        order=np.argsort(places[:, design.encoding.variable], axis=1, kind="stable"),
        noise=noise,
        baseline=stack([features.baseline(coefficients, design) for coefficients in modes.baseline + shifts.baseline]),
        inputs=inputs,
        deviation=_without_baseline(shifts),
    )


def _draw_families(
    search: Search, reported: Sequence[Family], n: int
) -> tuple[np.ndarray, list[tuple[Family, np.ndarray]]]:
    """Draw whole graphs among the families that were fitted: Occam's window.

    Returns each draw's order as the variables' places, and each family with the draws that have it. Edges that
    the ``reported`` families dropped as misfit stay out.
    """
    offered = []
    for known, best, kept in zip(search.pool.fitted, search.best, reported, strict=True):
        misfit = set(best.parents) - set(kept.parents)
        known = known | {kept.parents: kept}
        offered.append([candidate for candidate in known.values() if misfit.isdisjoint(candidate.parents)])
    places = search.among(offered).orders(search.orders, 0, -(-n // N_CHAINS), search.rng).places[-n:]
    (log_odds, of_first), drawn = search.prior.with_statements(search.constraints), []
    for effect, families in enumerate(offered):
        graph = as_graph([candidate.parents for candidate in families], search.n_edges)
        log_prior = (
            np.where(graph, log_odds[effect], 0).sum(axis=1)
            + graph.reshape(len(graph), -1, search.n_variables).any(axis=1) @ of_first[effect]
        )
        is_barred = (places >= places[:, [effect]]) @ graph[:, : search.n_variables].T
        scores = np.where(is_barred, -np.inf, log_prior + [candidate.log_evidence for candidate in families])
        chosen = (scores + search.rng.gumbel(size=scores.shape)).argmax(axis=1)
        drawn += [(families[k], np.flatnonzero(chosen == k)) for k in np.unique(chosen)]
    return places, drawn


def _put(wholes: Any, where: tuple, parts: Any) -> None:
    """Write each part into the leading corner of its whole, at some draws and columns."""
    for whole, part in zip(jax.tree.leaves(wholes), jax.tree.leaves(parts), strict=True):
        whole[*where, *map(slice, part.shape[2:])] = part


def _without_baseline(network: Network) -> Network:
    return network._replace(baseline=network.baseline[..., :0])
