"""Sets of parents that no single step reaches: those after a lag-0 edge has turned round, or after a swap."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bayesgem.dbn.acyclic import ancestors
from bayesgem.dbn.constraints import Constraints
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.graphs import Graphs
from bayesgem.dbn.search.pool import Pool
from bayesgem.dbn.search.stack import FEW_UNITS

_NEARLY_THE_SAME = 0.02  # of the variance


class Neighbours(NamedTuple):
    """What proposes them. ``linear`` is the posterior of the linear model."""

    pool: Pool
    constraints: Constraints
    linear: Graphs

    def swaps(self, family: Family) -> list[tuple[int, ...]]:
        """The parents with one of them replaced by another variable that is nearly the same."""
        sample, parents = self.pool.sample, set(family.parents)
        others = [
            edge
            for edge in self.pool.candidates[family.effect]
            if edge not in parents and self.constraints.allowed[family.effect, edge]
        ]
        if not parents or not others:
            return []
        values = sample.thinned(np.searchsorted(sample.edge, [*family.parents, *others]))
        values /= np.linalg.norm(values, axis=1, keepdims=True) + 1e-12
        distances = 1 - (values[: len(parents)] @ values[len(parents) :].T) ** 2
        return [
            tuple(sorted(parents ^ {edge, others[distance.argmin()]}))
            for edge, distance in zip(family.parents, distances, strict=True)
            if distance.min() < _NEARLY_THE_SAME
        ]

    def reversals(
        self, best: Sequence[Family], present: np.ndarray, changed: set[int]
    ) -> dict[tuple[int, tuple[int, ...]], int]:
        """Both ends of each lag-0 edge that can turn round with their new parents, and the widths to try."""
        ends, may_precede, wanted, before = [], [], [], ancestors(present)
        can_turn = present & ~self.constraints.required[:, : len(best)]
        can_turn &= self.constraints.allowed[:, : len(best)].T
        for effect, cause in np.argwhere(can_turn).tolist():
            # A cause that moves behind its effect passes its other effects on the way there.
            passed = [effect, *np.flatnonzero(present[:, cause] & before[effect]).tolist()]
            if not changed & {effect, cause} or not can_turn[passed, cause].all():
                continue
            # A line overlooks parents without a slope, and takes others in their place.
            if not (best[cause].is_line and best[effect].is_line):
                wanted.append((cause, effect, {*best[cause].parents, *passed}))
            if len(passed) == 1:
                turned = present.copy()
                turned[effect, cause], turned[cause, effect] = False, True
                ends += [(cause, effect), (effect, cause)]
                may_precede += list(~ancestors(turned).T[[cause, effect]])
        for (end, other), linear in zip(ends, self.linear_parents([end for end, _ in ends], may_precede), strict=True):
            wanted.append((end, other, set(linear) if present[end, other] else {*linear, other}))
        return {
            (end, tuple(sorted(edges))): 1
            if present[end, other]
            else max(best[other].width, best[end].width, FEW_UNITS)
            for end, other, edges in wanted
        }

    def linear_parents(self, effects: list[int], may_precede: Iterable[np.ndarray]) -> list[tuple[int, ...]]:
        """The parents that the linear model gives each effect, when the variables in its row can act at lag 0."""
        sample = self.pool.sample
        variable, columns = sample.edge[: len(sample.counts)], [sample.columns[effect] for effect in effects]
        rows = [row[variable] for row, group in zip(may_precede, columns, strict=True) for _ in group]
        found = iter(self.linear.best_parents(np.concatenate(columns), np.array(rows)) if rows else ())
        return [tuple(sorted(sample.edges_of([k for _ in group for k in next(found)]))) for group in columns]
