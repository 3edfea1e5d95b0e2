"""The families that have been fitted on one sample, the best for each set of parents."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bayesgem.dbn.devices import run_briefly
from bayesgem.dbn.search.families import Family, curves, widened, with_parents
from bayesgem.dbn.search.fitting import fit_families
from bayesgem.dbn.search.graphs import Graphs, Scored
from bayesgem.dbn.search.sample import Sample
from bayesgem.dbn.search.sampler import MOST_CANDIDATES
from bayesgem.dbn.search.screening import Screen, screen_families
from bayesgem.dbn.search.stack import FEW_UNITS, layout_of

_STEPS = 12
_MOST_WEIGHTS = 200  # in a network's kernel; the work grows with their square
_FAMILIES_PER_TASK = 48
_WORTH_THREADS = 16_000  # families times units times rows


class Pool:
    """Fits, widens and screens families in batches, and remembers them.

    Attributes
    ----------
    candidates
        For each variable, the edges that the sampler may use, the most recently offered first.
    tried, grown
        The width up to which each family was tried, and each variable's parents in trials without a limit.
    """

    def __init__(
        self,
        sample: Sample,
        width: int,
        n_jobs: int | None,
        candidates: list[list[int]] | None = None,
        n_steps: int = _STEPS,
    ) -> None:
        self.sample, self.n_jobs, self.widths = sample, n_jobs, sorted({1, min(FEW_UNITS, width), width})
        self.n_steps = n_steps
        self.candidates = list(candidates or [[] for _ in sample.columns])
        self.fitted: list[dict[tuple[int, ...], Family]] = [{} for _ in sample.columns]
        self.screens: dict[tuple[int, tuple[int, ...]], Screen] = {}
        self.tried: dict[tuple[int, tuple[int, ...]], int] = {}
        self.grown: list[set[int]] = [set() for _ in sample.columns]

    def offer(self, effect: int, edges: Iterable[int]) -> None:
        self.candidates[effect] = list(dict.fromkeys([*edges, *self.candidates[effect]]))[:MOST_CANDIDATES]

    def map(self, function: Callable[..., list], families: Sequence[Family], *arguments: Any) -> list:
        """Apply ``function(sample, families, *arguments)`` to the families of each layout, and keep their order."""
        groups = defaultdict(list)
        for i, family in enumerate(families):
            groups[layout_of(self.sample, family)].append(i)
        # The parts do not depend on the workers, or rounding would. The widest go first, as they take longest.
        works = {layout: len(group) * layout.hidden[0] * len(self.sample.kept) for layout, group in groups.items()}
        is_large, parts = sum(works.values()) > _WORTH_THREADS, []
        for layout in sorted(groups, key=works.__getitem__, reverse=True):
            group, is_most = groups[layout], is_large and 3 * works[layout] > 2 * sum(works.values())
            n_parts = min(max(-(-len(group) // _FAMILIES_PER_TASK), 1 + is_most), len(group))
            parts += [group[at::n_parts] for at in range(n_parts)]
        tasks = [(self.sample, [families[i] for i in part], *arguments) for part in parts]
        is_shared = is_large and self.n_jobs != 1 and len(parts) > 1
        done = run_briefly(function, tasks, self.n_jobs) if is_shared else (function(*task) for task in tasks)
        results = {
            i: one for part, outcome in zip(parts, done, strict=True) for i, one in zip(part, outcome, strict=True)
        }
        return [results[i] for i in range(len(families))]

    def fit(self, starts: Sequence[Family], has_new_units: bool = False) -> list[Family]:
        """Returns for each start the best family known with its parents."""
        for start in starts:
            self.offer(start.effect, start.parents)
        for family in self.map(fit_families, starts, self.candidates, self.n_steps, has_new_units):
            # Between equals the later one is kept, which knows more candidates.
            if family.log_evidence > self.fitted[family.effect].setdefault(family.parents, family).log_evidence - 1:
                self.fitted[family.effect][family.parents] = family
        return [self.fitted[start.effect][start.parents] for start in starts]

    def families(self, wanted: Sequence[tuple[int, tuple[int, ...]]], origins: Sequence[Family] = ()) -> list[Family]:
        """Those of some effects and parents. New ones start from the effect's origin, or the best family within."""
        starts = []
        for effect, parents in wanted:
            if parents not in self.fitted[effect]:
                within = (known for known in self.fitted[effect].values() if set(known.parents) <= set(parents))
                origin = origins[effect] if origins else max(within, key=lambda known: known.log_evidence)
                starts.append(with_parents(self.sample, origin, parents))
        self.fit(starts)
        return [self.fitted[effect][parents] for effect, parents in wanted]

    def grow(self, families: Sequence[Family], widest: Sequence[int] = ()) -> list[Family]:
        """Try a curve for each line, and then ever more units, up to the ``widest``, while the evidence rises.

        No trial is made twice. Without limits, a variable needs a parent that it had in no earlier trial.
        """
        if not widest:
            widest = [self.widths[-1] * (not self.grown[one.effect].issuperset(one.parents)) for one in families]
            for family in families:
                self.grown[family.effect].update(family.parents)
        limits = {
            (family.effect, family.parents): limit
            for family, limit in zip(families, widest, strict=True)
            if family.parents and limit > self.tried.get((family.effect, family.parents), 0)
        }
        self.tried |= limits
        lines = [line for effect, parents in limits if (line := self.fitted[effect][parents]).is_line]
        self.fit([start for line in lines for start in curves(self.sample, line)])
        for narrower, width in zip(self.widths, self.widths[1:], strict=False):
            current = [self.fitted[effect][parents] for (effect, parents), limit in limits.items() if width <= limit]
            current = [
                family for family in current if family.width == narrower and width * family.n_inputs <= _MOST_WEIGHTS
            ]
            self.fit([widened(family, width) for family in current], has_new_units=True)
        return [self.fitted[family.effect][family.parents] for family in families]

    def screen(self, families: Sequence[Family]) -> list[Screen]:
        new = [family for family in families if (family.effect, family.parents) not in self.screens]
        for family, screen in zip(new, self.map(screen_families, new, self.widths[-1]), strict=True):
            self.screens[family.effect, family.parents] = screen
        return [self.screens[family.effect, family.parents] for family in families]

    def graphs(self) -> Graphs:
        scored = [
            [
                Scored._make((family.parents, family.log_evidence, *family.linearised, family.is_line))
                for family in known.values()
            ]
            for known in self.fitted
        ]
        return Graphs.of(scored, self.candidates, len(self.sample.inputs))
