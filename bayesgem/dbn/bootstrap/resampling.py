"""Resample the rows, and learn an order, edges and weights on each resample."""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn.design import row_weights
from bayesgem.dbn.network import Network, edge_strengths
from bayesgem.dbn.penalised import lagrangian
from bayesgem.dbn.penalised.lagrangian import Effort, Limits, Schedule
from bayesgem.dbn.selection.ordering import Candidates, search_order

_SCHEDULE = Schedule(Effort(2e-4, 24), 40.0, Effort(4e-5, 300))
_BATCH_VALUES = {"cpu": 2**19, "accelerator": 2**27}
_TIE_BREAK = 0.7


class Member(NamedTuple):
    """What one resample learned; ``graph`` has the shape (variables, inputs)."""

    network: Network
    order: np.ndarray
    graph: np.ndarray
    converged: bool


class Scheme(NamedTuple):
    """How rows are drawn: whole recordings, or blocks of this many rows."""

    recording: np.ndarray
    block_length: int | None

    def counts(self, rng: np.random.Generator) -> np.ndarray:
        """How often a resample holds each row. A row is a whole window, so no seam between blocks is ever lagged."""
        n_rows = len(self.recording)
        if self.block_length is None:
            present, place = np.unique(self.recording, return_inverse=True)
            return np.bincount(rng.integers(len(present), size=len(present)), minlength=len(present))[place]
        starts = rng.integers(n_rows, size=-(-n_rows // self.block_length))
        rows = (starts[:, None] + np.arange(self.block_length)).ravel()[:n_rows] % n_rows
        return np.bincount(rows, minlength=n_rows)


class Template(NamedTuple):
    """What all resamples of a fit share.

    Attributes
    ----------
    choice
        How edges are chosen: by thresholds of shape (inputs,), or by stepwise regression on each variable's
        candidates, which come with the rows of the design that they cover.
    """

    windows: np.ndarray
    observed: np.ndarray
    scheme: Scheme
    start: Network
    order: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    limits: Limits
    required: np.ndarray
    solver: str
    choice: np.ndarray | list[tuple[Candidates, np.ndarray]]


def batch_size(template: Template) -> int:
    """As many resamples as fit the memory budget together. It does not depend on the workers, nor do the results."""
    n_variables, n_units, n_inputs = template.start.kernel.shape
    per_member = n_variables * max(n_units * min(template.windows.shape[1], 4096), template.windows.shape[1])
    per_member += 30 * n_variables * n_units * n_inputs
    if lagrangian.on_cpu():
        return int(np.clip(_BATCH_VALUES["cpu"] // per_member, 1, 5))
    return int(np.clip(_BATCH_VALUES["accelerator"] // per_member, 1, 100))


def learn_batch(template: Template, seeds: list[np.random.SeedSequence], size: int) -> list[Member]:
    """Learn one resample per seed. A short batch is filled up to ``size``, so that it needs no new compilation."""
    rngs = [np.random.default_rng(seed) for seed in seeds]
    counts = [template.scheme.counts(rng) for rng in rngs]
    filled = np.array(counts + counts[-1:] * (size - len(counts)))
    weights = row_weights(template.observed, filled)
    problem = lagrangian.make_problem(template.windows, weights, template.l1, template.l2, template.start)
    if isinstance(template.choice, np.ndarray):
        fits = lagrangian.fit_penalised(problem, template.start, template.limits, template.solver, _SCHEDULE)
        graphs = [(edge_strengths(fit.network) > template.choice) | template.required for fit in fits]
        members = [Member(fit.network, fit.order, own, fit.converged) for fit, own in zip(fits, graphs, strict=True)]
        return members[: len(seeds)]

    orders, graphs = zip(*(_choose_edges(template, *draw) for draw in zip(counts, rngs, strict=True)), strict=True)
    limits = [template.limits.within(graph) for graph in graphs + graphs[-1:] * (size - len(graphs))]
    # A resample moves each variable's loss by about its noise variance over the number of rows, as does 4 * l2.
    effort = Effort(float(min(np.median(template.l2), _SCHEDULE.last.tolerance * 10)), _SCHEDULE.last.max_evaluations)
    networks, converged = lagrangian.refit(problem, template.start, limits, template.solver, effort)
    return [Member(*fields) for fields in zip(networks, orders, graphs, map(bool, converged), strict=False)]


def _choose_edges(template: Template, counts: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    n_variables = len(template.order)
    resampled = []
    for own, rows in template.choice:
        drawn = np.repeat(np.arange(len(rows)), counts[rows])
        # Directions that fit equally well must not all stay as the search finds them.
        jitter = _TIE_BREAK * rng.standard_normal(len(own.inputs)) * (own.inputs < n_variables)
        # A rarely observed variable can miss a resample altogether.
        columns = own.columns.take(drawn, axis=1) if len(drawn) else own.columns
        resampled.append(own._replace(columns=columns, costs=own.costs + jitter))
    order, regressions = search_order(resampled, template.order)
    graph = np.zeros(template.required.shape, dtype=bool)
    for effect, (own, regression) in enumerate(zip(resampled, regressions, strict=True)):
        graph[effect, own.inputs[regression.chosen]] = True
    return order, graph
