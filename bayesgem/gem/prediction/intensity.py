"""A fitted graph at its posterior mean: its intensity over time, and its log-likelihood on another log."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.arguments import known_name
from bayesgem.errors import InputError
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.log.reading import read_events
from bayesgem.gem.rates.estimates import estimate
from bayesgem.gem.rates.label_model import NO_INEQUALITIES, LabelModel
from bayesgem.gem.rates.multipliers import (
    Parameters,
    expected_counts,
    log_intensities,
    log_survival,
    stream_multipliers,
)
from bayesgem.gem.search.model_builder import ModelBuilder
from bayesgem.gem.states.cycle import Clock, place
from bayesgem.gem.states.paths import Path
from bayesgem.gem.states.summaries import Parents, tally, trace
from bayesgem.gem.states.timeline import Timeline, lay_out
from bayesgem.messages import counted, listed, suggestion
from bayesgem.tables.instants import shown

Graph = Mapping[str, Parents]


def log_likelihood(builder: ModelBuilder, graph: Graph, log: Any, start: Any = None) -> float:
    """The log-likelihood of a log at the posterior mean of the rates, in the time unit of the fit.

    A stream with the name of a fitted one has that stream's mean multipliers. Those of other streams are integrated
    out, given what the stream did before `start`.
    """
    fitted = builder.problem.timeline
    log = aligned(fitted.log, log)
    scored = lay_out(log, like=fitted, start=None if start is None else log.to_time(start))
    whole = scored if start is None else lay_out(log, like=fitted)
    seen = pd.Index(fitted.log.streams).get_indexer(log.streams)
    total = 0.0
    for model in builder.models(graph):
        own, parameters = _on_timeline(builder, model, scored)
        count, expected = own.stream_counts, expected_counts(own, parameters)
        total += log_intensities(own, parameters).sum()
        if (concentration := model.stream_concentration) is None:
            total -= expected.sum()
            continue
        known = stream_multipliers(model, estimate(model).mean)[seen]
        unseen = log_survival(count, expected, concentration)
        if start is not None and (seen < 0).any():
            own, parameters = _on_timeline(builder, model, whole)
            all_count, all_expected = own.stream_counts, expected_counts(own, parameters)
            before = log_survival(all_count - count, np.maximum(all_expected - expected, 0), concentration)
            unseen = log_survival(all_count, all_expected, concentration) - before
        total += np.where(seen < 0, unseen, count * np.log(known) - known * expected).sum()
    return float(total)


def intensity(builder: ModelBuilder, graph: Graph, effect: str, stream: Any = None) -> pd.DataFrame:
    """A label's fitted intensity in one stream, multipliers included, as steps: start, end and rate."""
    timeline = builder.problem.timeline
    log, effect = timeline.log, known_name(effect, timeline.labels, "label", "intensity()")
    if stream is None and log.n_streams > 1:
        raise InputError(f"The log has {counted(log.n_streams, 'stream')}. Name one of {listed(log.streams)}.")
    index = 0 if stream is None else log.streams.index(known_name(stream, log.streams, "stream"))
    (model,) = builder.models({effect: graph[effect]})
    mean, path = estimate(model).mean, trace(timeline, model.parents, builder.problem.summary).path
    own = timeline.span_stream[path.span] == index
    path = Path(path.start[own], path.end[own], path.span[own], path.state[own])
    rate = mean.rate * stream_multipliers(model, mean)[index]
    if builder.clock is None or model.part_concentration is None:
        rate = rate[path.state]
    else:
        path, part = _cut_by_part(path, builder.clock)
        rate = rate[path.state] * mean.part_multiplier[part]
    # A rounded time stands for the step that begins with it.
    start, end = (timeline.to_times(ticks + timeline.rounded, index) for ticks in (path.start, path.end))
    return pd.DataFrame({"start": shown(start, log.timezone), "end": shown(end, log.timezone), "rate": rate})


def aligned(fitted: EventLog, source: Any) -> EventLog:
    """Read another log, and give it the labels and the time unit of the fitted one."""
    log = read_events(source)
    kinds = [
        "numbers" if own.time_unit is None else f"date-times {'with' if own.timezone else 'without'} a time zone"
        for own in (fitted, log)
    ]
    if kinds[0] != kinds[1]:
        raise InputError(f"The model was fitted on {kinds[0]}, but this log's times are {kinds[1]}. Read both alike.")
    position = pd.Index(fitted.labels).get_indexer(log.labels)
    unknown = position[log.label_index] < 0
    if unknown.any():
        names = [log.labels[index] for index in np.unique(log.label_index[unknown])]
        raise InputError(
            f"The model does not know the label {listed(names)} ({counted(int(unknown.sum()), 'event')})."
            f"{suggestion(names[0], fitted.labels)} Drop those events, or fit on a log that has them. "
            f"The model's labels are {listed(fitted.labels)}."
        )
    label_index = position[log.label_index].astype(np.int32)
    return replace(log, labels=fitted.labels, label_index=label_index, time_unit=fitted.time_unit)


def tallied_on(builder: ModelBuilder, model: LabelModel, timeline: Timeline) -> LabelModel:
    """The same label and parents on another log, whose states may be others than the fitted ones."""
    clock = None if builder.cycle is None or model.part_concentration is None else place(builder.cycle, timeline)
    other = tally(timeline, model.effect, trace(timeline, model.parents, builder.problem.summary), clock)
    none = np.full(len(other.states), np.nan)
    return replace(
        model,
        tally=other,
        n_streams=timeline.n_streams,
        prior_count=none,
        prior_duration=none,
        inequalities=NO_INEQUALITIES,
    )


def _on_timeline(builder: ModelBuilder, model: LabelModel, timeline: Timeline) -> tuple[LabelModel, Parameters]:
    other, mean = tallied_on(builder, model, timeline), estimate(model).mean
    return other, Parameters(_mean_rates(model, mean.rate, other.tally.states), mean.part_multiplier)


def _mean_rates(model: LabelModel, rate: np.ndarray, states: Sequence[Hashable]) -> np.ndarray:
    fitted = dict(zip(model.tally.states, rate, strict=True))
    return np.array([fitted[state] if state in fitted else np.divide(*model.state_prior(state)) for state in states])


def _cut_by_part(path: Path, clock: Clock) -> tuple[Path, np.ndarray]:
    """Split a path's segments wherever the part of the period changes; also return each piece's part."""
    slot_part, n_slots = clock.cycle.slot_part, clock.cycle.n_slots
    changes = np.flatnonzero(slot_part != np.roll(slot_part, 1))

    def changes_up_to(ticks: np.ndarray) -> np.ndarray:
        cycles, slots = np.divmod(clock.slots(ticks, path.span), n_slots)
        return cycles.astype(np.int64) * len(changes) + np.searchsorted(changes, slots, side="right")

    first = changes_up_to(path.start)
    sizes = changes_up_to(path.end) - first
    segment = np.repeat(np.arange(len(sizes)), sizes)
    cycles, number = np.divmod(
        first[segment] + np.arange(len(segment)) - (sizes.cumsum() - sizes)[segment], len(changes)
    )
    span = path.span[segment]
    cuts = np.rint((cycles * n_slots + changes[number] - clock.shift[span]) / clock.speed).astype(np.int64)
    end = np.union1d(path.end, np.clip(cuts + clock.span_start[span], path.start[segment] + 1, path.end[segment]))
    segment = np.searchsorted(path.end, end)
    start, span = np.maximum(np.append(0, end[:-1]), path.start[segment]), path.span[segment]
    return Path(start, end, span, path.state[segment]), clock.part_of(start + (end - start + 1) // 2, span)
