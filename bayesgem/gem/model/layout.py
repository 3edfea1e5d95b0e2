"""Place a label's structure on a timeline: when each parameter applies, and the design that follows."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesgem.gem.arrays import ranks, running
from bayesgem.gem.model.design import Design, cell_products
from bayesgem.gem.model.structure import KINDS, Profile, Structure
from bayesgem.gem.model.sweep import clipped, cut_segments, sum_segments, tally_segments
from bayesgem.gem.states.cycle import Clock, Cycle, place, weighted_ticks
from bayesgem.gem.states.paths import Path
from bayesgem.gem.states.summaries import Summary, Trace, trace
from bayesgem.gem.states.timeline import Timeline

# Ticks from which delays count, and the ticks between which each of them applies.
Origins = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class StreamBlocks:
    """A timeline whose spans are cut into blocks of a stream's age, with the period placed on it.

    Attributes
    ----------
    span_block : shape (spans,)
    block_number : shape (blocks,)
        How many blocks of its stream's life precede each, observed or not.
    stream_offset : shape (streams + 1,)
    """

    timeline: Timeline
    clock: Clock | None
    span_block: np.ndarray
    block_number: np.ndarray
    stream_offset: np.ndarray


def cut_blocks(timeline: Timeline, length: float | None, cycle: Cycle | None) -> StreamBlocks:
    """Cut the streams into blocks of some length, or with None leave them whole."""
    width = 2**62 if length is None else max(int(timeline.ticks_in(length)), 1)
    birth = timeline.stream_birth[timeline.span_stream]
    first, last = (timeline.span_start - birth) // width, (timeline.span_end - 1 - birth) // width
    span, passed = ranks(last - first)
    timeline = timeline.cut_at(birth[span] + (first[span] + passed + 1) * width)
    stream = timeline.span_stream
    number = (timeline.span_start - timeline.stream_birth[stream]) // width
    is_new = (np.diff(stream, prepend=-1) != 0) | (np.diff(number, prepend=-1) != 0)
    offset = np.searchsorted(stream[is_new], np.arange(timeline.n_streams + 1))
    clock = None if cycle is None else place(cycle, timeline)
    return StreamBlocks(timeline, clock, is_new.cumsum() - 1, number[is_new], offset)


@dataclass(frozen=True, eq=False)
class EventHistory:
    """The events and clocks that one label's rate may depend on. Each is worked out when it is first asked for."""

    timeline: Timeline
    effect: str
    ignored: tuple[str, ...]
    _known: dict[tuple[str, str], Origins] = field(default_factory=dict)
    _begins: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)

    def origins(self, kind: str, name: str) -> Origins:
        if (kind, name) not in self._known:
            self._known[kind, name] = self._origins(kind, name)
        return self._known[kind, name]

    def _origins(self, kind: str, name: str) -> Origins:
        timeline = self.timeline
        if kind in ("age", "drift", "covariate"):
            origin = timeline.stream_anchor if kind == "drift" else timeline.stream_birth
            return origin, timeline.stream_zero - timeline.reach, timeline.stream_zero + timeline.reach
        if kind == "trigger":
            onsets = timeline.onsets(name, self.effect)
            return onsets, onsets, timeline.stream_zero[timeline.stream_of(onsets)] + timeline.reach
        onsets, _, until = self.origins("trigger" if kind == "factor" else "factor", name)
        if kind == "factor":
            return onsets, onsets, np.minimum(until, np.append(onsets[1:], until[-1:]))
        following = np.searchsorted(self._all_onsets, onsets, side="right")
        return onsets, onsets, np.minimum(until, self._all_onsets[following])

    @cached_property
    def _all_onsets(self) -> np.ndarray:
        labels = (label for label in self.timeline.labels if label not in self.ignored)
        return np.sort(np.concatenate([*(self.origins("trigger", label)[0] for label in labels), [2**63 - 1]]))

    @cached_property
    def packed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All labels' onsets as compressed rows, and until when each acts under each kind of curve."""
        origins = [[self.origins(kind, label) for label in self.timeline.labels] for kind in KINDS]
        onsets = [own[0] for own in origins[0]]
        until = np.array([np.concatenate([own[2] for own in kind]) for kind in origins])
        return running(np.array([len(own) for own in onsets])), np.concatenate(onsets), until

    def intervals(self, kind: str, name: str, lower: float, upper: float) -> tuple[np.ndarray, np.ndarray]:
        origin, begin, until = self.origins(kind, name)
        if (kind, name) not in self._begins:
            # What is over before a stream's first span, as most of a history is, needs no cuts.
            stream = self.timeline.stream_of(until - 1)
            self._begins[kind, name] = np.maximum(begin, self.timeline.openings[stream])
        return clipped(origin, self._begins[kind, name], until, *self.timeline.ticks_in([lower, upper]))

    def profile_intervals(self, profile: Profile) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if profile.kind == "covariate":
            _, begin, until = self.origins(profile.kind, profile.name)
            level = profile.levels_in(self.timeline.log.covariates)
            yield from ((begin[level == at], until[level == at]) for at in range(profile.size))
        else:
            bounds = [-np.inf, *profile.cuts, np.inf]
            yield from (self.intervals(profile.kind, profile.name, *bounds[at : at + 2]) for at in range(profile.size))


class RatePath:
    """The path along which a label's rate is constant, but for the period.

    Attributes
    ----------
    path : Path
        Its states are cells.
    states : Trace
        Of the table's parents.
    event_segment : int array
        The segment of each of the label's outcomes.
    """

    def __init__(
        self, blocks: StreamBlocks, history: EventHistory, structure: Structure, summary: Summary | None = None
    ) -> None:
        timeline = blocks.timeline
        self.blocks, self.structure = blocks, structure
        self.states: Trace = trace(timeline, structure.effect, structure.parents, summary)
        intervals = [history.intervals(*term) for term in structure.terms]
        intervals += [own for profile in structure.profiles for own in history.profile_intervals(profile)]
        n_states, states = len(self.states.states), self.states.path
        self.n_additive, self.n_parameters = n_states + structure.n_triggers, n_states + len(intervals)

        runs = [states.start, states.end, *(run for own in intervals for run in own)]
        sizes = [len(run) for run in runs]
        parameter = np.repeat(np.arange(len(runs), dtype=np.int32) // 2 + (n_states - 1), sizes)
        parameter[: 2 * len(states.state)] = np.tile(states.state, 2)
        ticks = np.concatenate(runs)
        order = np.argsort(ticks, kind="stable")
        self._changes = parameter[order], np.repeat(np.tile(np.array([1, -1], np.int8), len(runs) // 2), sizes)[order]
        segments, cell_offset, cell_factor = cut_segments(
            timeline.span_start, timeline.span_end, ticks[order], *self._changes, self.n_additive, self.n_parameters
        )
        self.path, self._done, self._cells = Path(*segments[:4]), segments[4], (cell_offset, cell_factor)
        self.outcomes = timeline.outcomes_of(structure.effect)
        self.event_segment = np.searchsorted(self.path.end, self.outcomes)

    @property
    def state_names(self) -> tuple[Hashable, ...]:
        return self.states.states

    @cached_property
    def keys(self) -> list[Hashable]:
        """A name for each parameter but the period's, which stays the same when the rest of the structure changes."""
        keys: list[Hashable] = [("state", state) for state in self.state_names]
        profiles = ((profile[:3], at) for profile in self.structure.profiles for at in range(profile.size))
        return [*keys, *self.structure.terms, *profiles]

    @cached_property
    def event_part(self) -> np.ndarray:
        assert self.blocks.clock is not None
        return self.blocks.clock.part_of(self.outcomes, self.path.span[self.event_segment])

    def durations(self, parts: np.ndarray | None) -> np.ndarray:
        """The length of each segment, weighted by the multipliers of the period."""
        return weighted_ticks(self.path, self.blocks.clock, parts) * self.blocks.timeline.tick

    def design(self, durations: np.ndarray) -> Design:
        """The design in which the period's multipliers are known, and are part of the `durations`."""
        events = np.bincount(self.event_segment, minlength=len(durations))
        return self._design(slice(None), self.path.state, durations, events, *self._cells, self.n_parameters)

    def design_with_parts(self) -> Design:
        """The design in which they are parameters like the others."""
        clock, size = self.blocks.clock, len(self.path.start)
        if self.structure.period is None or clock is None:
            return self.design(self.durations(None))
        n_parts, (offset, factor) = clock.cycle.n_parts, self._cells
        ticks = clock.ticks_by_part(self.path, np.arange(size), size, np.ones(size)).ravel()
        events = np.bincount(self.event_segment * n_parts + self.event_part, minlength=len(ticks))
        kept = np.flatnonzero((ticks > 0) | (events > 0))
        segment, part = np.divmod(kept, n_parts)
        pairs, cell = np.unique(self.path.state[segment] * n_parts + part, return_inverse=True)
        old, part = np.divmod(pairs, n_parts)
        sizes = np.diff(offset)[old] + 1
        row, place = ranks(sizes)
        factors = np.append(factor, np.int32(0))[offset[old][row] + place]
        factors[sizes.cumsum() - 1] = self.n_parameters + part
        durations, n_parameters = ticks[kept] * self.blocks.timeline.tick, self.n_parameters + n_parts
        return self._design(segment, cell, durations, events[kept], running(sizes), factors, n_parameters)

    def additive(self, values: np.ndarray) -> np.ndarray:
        """The state's rate plus the triggers, in each segment."""
        states = self.states.path
        rate = (
            values[states.state_at(self.path.end)] if len(self.state_names) > 1 else np.full(len(self._done), values[0])
        )
        if not self.structure.n_triggers:
            return rate
        triggers = np.zeros(self.n_parameters)
        triggers[len(self.state_names) : self.n_additive] = values[len(self.state_names) : self.n_additive]
        return rate + sum_segments(self._done, *self._changes, triggers)

    def factors(self, design: Design, values: np.ndarray) -> np.ndarray:
        """The product of the factors in each segment, given a design without parts."""
        return cell_products(design, values)[self.path.state]

    def _design(
        self,
        segment: np.ndarray | slice,
        cell: np.ndarray,
        durations: np.ndarray,
        events: np.ndarray,
        cell_offset: np.ndarray,
        cell_factor: np.ndarray,
        n_parameters: int,
    ) -> Design:
        block, n_blocks = self.blocks.span_block[self.path.span[segment]], len(self.blocks.block_number)
        tables = tally_segments(
            block, cell, self._done[segment], durations, events, *self._changes, self.n_additive, n_blocks
        )
        return Design(self.n_additive, n_parameters, cell_offset, cell_factor, *tables, self.blocks.stream_offset)  # type: ignore[call-arg]
