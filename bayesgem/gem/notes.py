"""What a fit assumed about its log and its baselines, in words."""

from collections import Counter
from collections.abc import Sequence

from bayesgem.display import short
from bayesgem.gem.model.label_model import Setting
from bayesgem.gem.model.structure import Structure
from bayesgem.gem.states.timeline import Timeline
from bayesgem.messages import counted, listed, quoted


def notes_on_times(timeline: Timeline) -> list[str]:
    log, notes, endings = timeline.log, [], timeline.conventions.endings
    if timeline.rounded:
        step = short(log.from_length(timeline.tick))
        notes.append(f"Times are rounded to steps of {step}. Events at the same time do not influence each other.")
    if lattices := timeline.conventions.lattices:
        steps = ", ".join(
            f"{quoted(label)} ({short(log.from_length(lattice.step))})" for label, lattice in lattices.items()
        )
        notes.append(
            f"These labels keep to longer steps: {steps}. Where that is rounding, their events and the others within "
            "the same step count as tied, unless the next step shows which come first."
        )
    if heaps := " or ".join(short(log.from_length(step)) for step in timeline.conventions.heaps):
        notes.append(f"Some runs of times are rounded to {heaps}. Each was given a place within its step.")
    if not (log.start_declared.all() and log.end_declared.all()):
        notes.append("Where a stream's start or end is not declared, its first or last instant is history only.")
    if endings.closing:
        shares = ", ".join(f"{quoted(label)} ({share:.0%})" for label, share in endings.closing.items())
        notes.append(f"These labels close a stream, with this share of their events: {shares}.")
    if endings.counted == timeline.labels and len(endings.closing) < len(timeline.labels):
        notes.append("The streams seem to be cut by their number of events, so their last instants count too.")
    elif others := [label for label in endings.counted if label not in endings.closing]:
        notes.append(f"These labels often end a stream, so they count in a last instant too: {listed(others)}.")
    return notes


def baselines_in_words(setting: Setting, structures: Sequence[Structure]) -> str:
    used: Counter[str] = Counter()
    for structure in structures:
        used["per stream"] += structure.frailty is not None
        if setting.cycle is not None:
            period = short(setting.timeline.log.from_length(setting.cycle.period))
            used[f"per part of a period of {period} ({setting.cycle.n_parts} parts)"] += structure.period is not None
        kinds = {profile.kind for profile in structure.profiles}
        used["by the stream's age"] += "age" in kinds
        used["with drift"] += "drift" in kinds or bool(structure.frailty and structure.frailty.renewal)
        used.update(f"by {quoted(profile.name)}" for profile in structure.profiles if profile.kind == "covariate")
    return ", ".join(f"{words} for {counted(count, 'label')}" for words, count in used.items() if count) or "shared"
