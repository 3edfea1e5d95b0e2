"""The posterior over a table's parents and windows, from several chains."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.special import expit

from bayesgem.gem.search.table.chain import Chain, Target, best_first
from bayesgem.gem.states.counting import Cells, StateTable
from bayesgem.gem.states.summaries import Parents
from bayesgem.gem.states.windows import Grid

N_CHAINS = 3
# Chains that differ by more than this on an edge's probability have not found the same posterior.
MAX_SPREAD = 0.35

_SWEEPS = (4, 40)
_BURN_IN = 2
# Counted work, in about microseconds, that all labels together may spend on more than the least sweeps, and that one
# label may spend while its chains disagree.
_WORK, _WORK_TO_AGREE = 1e6, 0.5e6
_RAREST_VISIT = 8
_RULED_OUT = 0.01


class Sampler:
    """A label's chains and the running sums of their conditional probabilities.

    One chain goes on from the greedy search. The others start afresh, so that they can land in another mode.

    Attributes
    ----------
    draws : list of (parents, cells)
    """

    def __init__(
        self,
        target: Target,
        empty: StateTable,
        graphs: Sequence[dict[str, Collection[str]]],
        seed: Sequence[int],
        sweeps: int | None,
    ) -> None:
        self.target, self.chains = target, [Chain(target, empty, graph) for graph in graphs]
        self.rngs = [np.random.default_rng([*seed, at]) for at in range(len(graphs))]
        self.alone, found = self.chains[0].settle()
        chance = {cause: float(expit(np.logaddexp.reduce(weights))) for cause, weights in found.items()}
        likely = [cause for cause in target.grids if chance[cause] > 0.1]
        others = [cause for cause in best_first(self.alone) if cause not in likely and self.alone[cause] > -2]
        self.rivals = sorted([*likely, *others[: len(likely) + 2]])
        # Unlikely parents and certain ones are visited less often. The schedule is fixed, so the chains stay valid.
        self.every = {}
        for cause in target.grids:
            rarest = 2 if chance[cause] > _RULED_OUT else 4 if cause in self.rivals else _RAREST_VISIT
            doubt = max(min(chance[cause], 1 - chance[cause]), 1e-9)
            self.every[cause] = min(max(int(0.03 / doubt), 1), rarest, sweeps or _SWEEPS[0])
        self.total = {cause: np.full((N_CHAINS, len(grid) + 1), -np.inf) for cause, grid in target.grids.items()}
        self.draws: list[tuple[Parents, Cells]] = []

    def sweep(self, number: int) -> None:
        """Update all chains once; negative numbers are burn-in."""
        for at, (chain, rng) in enumerate(zip(self.chains, self.rngs, strict=True)):
            if at == 0 and number < 0:
                continue
            if number == -_BURN_IN:
                noisy = {cause: self.alone[cause] * rng.lognormal(0, 0.5) for cause in self.rivals}
                causes = list(dict.fromkeys([*chain.target.required, *best_first(noisy)]))
            else:
                causes = [cause for k, (cause, n) in enumerate(self.every.items()) if (number + k + at) % n == 0]
            for cause in causes:
                odds = np.append(chain.update(cause, rng), 0.0)
                if number >= 0:
                    self.total[cause][at] = np.logaddexp(self.total[cause][at], odds - np.logaddexp.reduce(odds))
            chain.swap(self.rivals, rng)
            if number >= 0:
                self.draws.append((tuple(sorted(chain.table.windows.items())), chain.table.cells))

    def log_probabilities(self, cause: str) -> np.ndarray:
        """Per chain, that of each window and, last, of the cause's absence."""
        return self.total[cause] - np.logaddexp.reduce(self.total[cause], axis=1, keepdims=True)

    def spread(self, cause: str) -> float:
        return 0.0 if cause in self.target.required else float(np.ptp(np.exp(self.log_probabilities(cause)[:, -1])))

    @property
    def agrees(self) -> bool:
        return all(self.spread(cause) < MAX_SPREAD / 2 for cause in self.target.grids)

    def log_odds(self, cause: str) -> float:
        pooled = np.logaddexp.reduce(self.log_probabilities(cause))
        return float(np.logaddexp.reduce(pooled[:-1]) - pooled[-1])

    def window_probabilities(self, cause: str) -> np.ndarray:
        pooled = np.logaddexp.reduce(self.log_probabilities(cause))[:-1]
        return np.exp(pooled - np.logaddexp.reduce(pooled))

    def likeliest_window(self, cause: str) -> float:
        grid: Grid = self.target.grids[cause]
        width, probability = grid.upper - grid.lower, self.window_probabilities(cause)
        return float(grid.windows[np.argmax(probability / width if width.all() else probability)])


def run_samplers(samplers: Mapping[str, Sampler], n_labels: int, sweeps: int | None) -> None:
    """Run the chains of labels that statements may tie together, for some `sweeps` or as long as they need."""
    for sweep in range(-_BURN_IN, sweeps or 4 * _SWEEPS[1]):
        for sampler in samplers.values():
            sampler.sweep(sweep)
        if sweeps is None and sweep + 1 >= _SWEEPS[0] and sweep % 2:
            work = np.mean([sum(chain.work for chain in sampler.chains) for sampler in samplers.values()])
            agree = all(sampler.agrees for sampler in samplers.values())
            if work > max(_WORK / n_labels, _WORK_TO_AGREE * (not agree)) or (agree and sweep + 1 >= _SWEEPS[1]):
                break
