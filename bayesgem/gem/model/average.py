"""The models of all labels, with the other structures that the posterior gives weight to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from bayesgem.gem.model.label_model import LabelModel, Setting
from bayesgem.gem.model.structure import Structure
from bayesgem.gem.states.coincidence import Coincidence, find_coincidence


@dataclass(frozen=True, eq=False)
class ModelAverage:
    """Per label, the `selected` model, and `alternatives` with their probabilities. The rest is the selected one's."""

    setting: Setting
    selected: Mapping[str, LabelModel]
    alternatives: Mapping[str, Sequence[tuple[float, Structure]]]

    @cached_property
    def ties(self) -> Coincidence:
        return find_coincidence(self.setting.timeline)

    @cached_property
    def weighted(self) -> dict[str, list[tuple[float, LabelModel]]]:
        """Per label, every model that has any weight."""
        found = {}
        for label, model in self.selected.items():
            others = [
                (share, LabelModel(self.setting, model.estimate.moved_to(other), is_alternative=True))
                for share, other in self.alternatives[label]
            ]
            rest = 1 - sum(share for share, _ in others)
            found[label] = [(rest, model), *others] if rest > 1e-9 else others
        return found

    def reached_by(self, labels: Iterable[str]) -> set[str]:
        """Some labels and their descendants in any model. Every label has a say in which one was the latest."""
        reached, size = set(labels), 0
        while size < (size := len(reached)):
            for label, models in self.weighted.items():
                for _, model in models:
                    is_sequel = any(term.kind == "sequel" for term in model.structure.terms)
                    if is_sequel or not reached.isdisjoint(model.structure.causes):
                        reached.add(label)
        return reached
