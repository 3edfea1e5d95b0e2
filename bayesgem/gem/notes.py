"""What a fit assumed about its log's times, in words."""

from bayesgem.display import short
from bayesgem.gem.states.timeline import Timeline
from bayesgem.messages import listed

# A label's step blurs the order of events if it is this much coarser than another's, and often holds several events.
_MUCH_COARSER = 10
_EVENTS_PER_STEP = 0.1


def notes_on_times(timeline: Timeline) -> list[str]:
    log, notes = timeline.log, []
    if timeline.rounded:
        step = short(log.from_length(timeline.tick))
        notes.append(f"Times are rounded to steps of {step}. Events at the same time do not influence each other.")
    if coarse := [label for label, step in timeline.steps.items() if step != timeline.resolution]:
        notes.append(f"These labels mostly keep to longer steps, and so do the windows into them: {listed(coarse)}.")
    if caution := order_caution(timeline):
        notes.append(caution)
    if not (log.start_declared.all() and log.end_declared.all()):
        notes.append("Where a stream's start or end is not declared, its first or last instant is history only.")
    if timeline.closers == timeline.labels:
        notes.append("The streams seem to be cut by their number of events, so their last instants count too.")
    elif timeline.closers:
        notes.append(f"These labels close streams, so they count in a last instant too: {listed(timeline.closers)}.")
    return notes


def order_caution(timeline: Timeline) -> str | None:
    """Say if some labels are recorded so coarsely, by date for one, that they can seem to precede their causes."""
    steps = {label: step or 0.0 for label, step in timeline.steps.items()}
    longest, rate = max(steps.values()), timeline.log.n_events / timeline.exposure
    finer = [own for own, step in zip(timeline.history, steps.values(), strict=True) if _MUCH_COARSER * step < longest]
    # A rare label shows no step of its own, so it counts as finer only if it is common enough to have shown one.
    if longest * rate < _EVENTS_PER_STEP or max(map(len, finer), default=0) < 100:
        return None
    coarse = [label for label, step in steps.items() if _MUCH_COARSER * step >= longest]
    return (
        f"The times of {listed(coarse)} keep to steps of up to {short(timeline.log.from_length(longest))}, "
        "and those of other labels do not. If that is rounding, an edge from them can point the wrong way. "
        "Round all times alike to rule that out."
    )
