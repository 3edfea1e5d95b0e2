"""Turn a set of parents into the label's model, which is all that inference and prediction see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from .counting import Cells
from .cycle import Clock, Cycle, place
from .label_model import LabelModel, Tally
from .problem import Problem
from .scores import RateKnowledge
from .summaries import Parents, tally, trace

Concentrations = tuple[float | None, float | None]


@dataclass(frozen=True, eq=False)
class ModelBuilder:
    """Builds each model once, however many draws of the graph share it.

    Attributes
    ----------
    concentrations
        Per label, those of its multipliers per stream and per part of the `cycle`; None where it has none.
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

    def _build(self, effect: str, parents: Parents) -> LabelModel:
        timeline, knowledge = self.problem.timeline, self.problem.rate_knowledge(effect)
        traced = trace(timeline, parents, self.problem.summary)
        counted = tally(timeline, effect, traced, self.clock)
        cells = Cells(counted.counts[None], counted.durations[None], traced)
        sizes = timeline.n_streams, 1 if self.cycle is None else self.cycle.n_parts
        return _model(knowledge, parents, counted, cells, self.concentrations[effect], sizes)


def model_of_cells(knowledge: RateKnowledge, cells: Cells) -> LabelModel:
    """A model of the rates alone, from durations that already hold the multipliers. Its states are just numbered."""
    state = np.arange(cells.count.shape[1])
    counted = Tally(tuple(range(len(state))), state, 0 * state, 0 * state, cells.count[0], cells.duration[0])
    return _model(knowledge, (), counted, cells, (None, None), (1, 1))


def _model(
    knowledge: RateKnowledge,
    parents: Parents,
    counted: Tally,
    cells: Cells,
    concentrations: Concentrations,
    sizes: tuple[int, int],
) -> LabelModel:
    mixture = knowledge.mixture(cells.layout)
    count, duration = mixture.component(mixture.likeliest(cells.count[0], cells.duration[0]))
    return LabelModel(
        effect=knowledge.prior.effect,
        parents=parents,
        tally=counted,
        prior_count=count,
        prior_duration=duration,
        inequalities=knowledge.inequalities(cells.layout, count, duration),
        stream_concentration=concentrations[0],
        part_concentration=concentrations[1],
        n_streams=sizes[0],
        n_parts=sizes[1],
        state_prior=partial(knowledge.prior.of_state, n_possible=cells.layout.n_possible),
    )
