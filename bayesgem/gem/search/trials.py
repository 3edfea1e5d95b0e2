"""Short runs of the graph sampler, which refine the grids and gather what the labels teach each other."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesgem.gem.search.baselines import Centres, Drawn
from bayesgem.gem.search.chain import Setup, best_first, rivals
from bayesgem.gem.search.dispersion import Misfit, misfit
from bayesgem.gem.states.exposure import Multipliers
from bayesgem.gem.states.windows import Grid

_SWEEPS = (2, 10)
# Counted work, in about microseconds, that all labels together may spend on more than the least sweeps.
_WORK = 0.3e6
# Its random numbers must differ from those of the chains that follow.
_CHAIN_NUMBER = 1000
_FLAT = 0.9


@dataclass(frozen=True, eq=False)
class Trial:
    """One label's rough posterior, and the state in which its chain stopped.

    Attributes
    ----------
    gain_alone
        The log-odds of each candidate as the only parent.
    probability
        Per candidate, that of each window of its grid and, last, of its absence.
    """

    grids: dict[str, Grid]
    gain_alone: dict[str, float]
    probability: dict[str, np.ndarray]
    misfit: Misfit | None
    drawn: dict[str, Drawn]
    windows: Mapping[str, float]
    multipliers: Multipliers

    @property
    def needless(self) -> list[str]:
        """The period's multipliers, which are dear to draw, if the trial has all but ruled them out."""
        is_flat = "part" in self.drawn and self.multipliers.part is None and self.drawn["part"].report[-1] > _FLAT
        return ["part"] * bool(is_flat)


def run_trials(
    setup: Setup, effects: Sequence[str], earlier: Sequence[Trial | None], centres: Sequence[Centres]
) -> list[Trial]:
    """Run one chain per label: a quick one from the empty graph, or a longer one that goes on from an earlier trial."""
    graph: dict[str, Collection[str]] = dict.fromkeys(effects, ())
    explorers = [_Explorer(setup, *own, graph) for own in zip(effects, earlier, centres, strict=True)]
    for sweep in range(_SWEEPS[1] if earlier[0] else _SWEEPS[0]):
        for explorer in explorers:
            explorer.sweep(sweep)
        work = np.mean([explorer.chain.work for explorer in explorers]) * len(setup.problem.labels)
        if sweep + 1 >= _SWEEPS[0] and work > _WORK:
            break
    return [explorer.result() for explorer in explorers]


class _Explorer:
    def __init__(
        self, setup: Setup, effect: str, earlier: Trial | None, centres: Centres, graph: dict[str, Collection[str]]
    ) -> None:
        self.problem, self.is_first = setup.problem, earlier is None
        self.grids = earlier.grids if earlier else self.problem.grids(effect)
        limit = setup.window_limit or np.inf
        self.grids = {cause: grid.up_to(limit) for cause, grid in self.grids.items()}
        start = None
        if earlier is not None:
            start = {cause: window for cause, window in earlier.windows.items() if window <= limit}, earlier.multipliers
        self.chain = setup.chain(setup.target(effect, self.grids, centres), graph, _CHAIN_NUMBER + self.is_first, start)
        self.gain = earlier.gain_alone if earlier else dict(zip(self.grids, self.chain.gains(self.grids), strict=True))
        self.seen: dict[str, list[np.ndarray]] = {cause: [] for cause in self.grids}
        self.drawn: dict[str, Drawn] = {}

    def sweep(self, number: int) -> None:
        chain = self.chain
        for cause in best_first(self.gain):
            seen = self.seen[cause]
            is_unlikely = seen[-1][-1] > 0.99 if seen else self.is_first and self.gain[cause] < 0
            if is_unlikely and (self.is_first or number % 3) and cause not in chain.target.required:
                continue
            seen.append(chain.update(cause))
            # A window that is sharper than the grid would leave a misfit, which other labels would enter to mend.
            if self.problem.has_own_grids and (self.is_first or number == 0) and seen[-1][:-1].max() > 0.5:
                best = int(seen[-1][:-1].argmax())
                self.grids[cause] = self.grids[cause].refined(best, self.problem.timeline.steps[chain.target.effect])
                seen[:] = [chain.update(cause)]
        chain.swap(rivals(self.gain, chain.table.windows))
        self.drawn = chain.update_baseline()

    def result(self) -> Trial:
        probability = {cause: np.mean(seen[len(seen) // 2 :], axis=0) for cause, seen in self.seen.items() if seen}
        table, outcomes = (
            self.chain.table,
            self.problem.timeline.outcomes[self.problem.labels.index(self.chain.target.effect)],
        )
        lack = misfit(table, outcomes, self.grids) if self.problem.may_discount else None
        return Trial(self.grids, self.gain, probability, lack, self.drawn, table.windows, table.exposure.multipliers)
