"""Turn a set of parents into the label's model, which is all that inference and prediction see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from bayesgem.gem.rates.label_model import Inequalities, LabelModel, Tally
from bayesgem.gem.search.problem import Problem
from bayesgem.gem.search.scores import Gammas, RateKnowledge
from bayesgem.gem.states.counting import Cells
from bayesgem.gem.states.cycle import Clock, Cycle, place
from bayesgem.gem.states.summaries import Parents, tally, trace

Concentrations = Mapping[str, float]


@dataclass(frozen=True, eq=False)
class ModelBuilder:
    """Builds each model once, however many draws of the graph share it.

    Attributes
    ----------
    concentrations
        Per label, that of each kind of multiplier that it has.
    """

    problem: Problem
    cycle: Cycle | None
    concentrations: Mapping[str, Concentrations]
    built: dict[tuple[str, Parents], LabelModel] = field(default_factory=dict)

    @cached_property
    def clock(self) -> Clock | None:
        return None if self.cycle is None else place(self.cycle, self.problem.timeline)

    def models(self, graph: Mapping[str, Parents]) -> tuple[LabelModel, ...]:
        for effect, parents in graph.items():
            if (effect, parents) not in self.built:
                self.built[effect, parents] = self._build(effect, parents)
        return tuple(self.built[item] for item in graph.items())

    def assemble(
        self, effect: str, parents: Parents, counted: Tally, prior: Gammas, inequalities: Inequalities, n_possible: int
    ) -> LabelModel:
        return LabelModel(
            effect,
            parents,
            counted,
            *prior,
            inequalities,
            stream_concentration=self.concentrations[effect].get("stream"),
            part_concentration=self.concentrations[effect].get("part"),
            n_streams=self.problem.timeline.n_streams,
            n_parts=1 if self.cycle is None else self.cycle.n_parts,
            state_prior=partial(self.problem.rate_knowledge(effect).prior.of_state, n_possible=n_possible),
        )

    def _build(self, effect: str, parents: Parents) -> LabelModel:
        timeline, knowledge = self.problem.timeline, self.problem.rate_knowledge(effect)
        traced = trace(timeline, parents, self.problem.summary)
        counted = tally(timeline, effect, traced, self.clock)
        prior = knowledge.gammas(Cells(counted.counts[None], counted.durations[None], traced))
        return self.assemble(effect, parents, counted, prior, knowledge.inequalities(traced, *prior), traced.n_possible)


def model_of_cells(knowledge: RateKnowledge, cells: Cells) -> LabelModel:
    """A model of the rates alone, from durations that already hold the multipliers. Its states are just numbered."""
    state, prior = np.arange(cells.count.shape[1]), knowledge.gammas(cells)
    counted = Tally(tuple(range(len(state))), state, 0 * state, 0 * state, cells.count[0], cells.duration[0])
    inequalities = knowledge.inequalities(cells.layout, *prior)
    state_prior = partial(knowledge.prior.of_state, n_possible=cells.layout.n_possible)
    return LabelModel(knowledge.prior.effect, (), counted, *prior, inequalities, None, None, 1, 1, state_prior)
