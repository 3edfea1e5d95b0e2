"""Place a label's structure on a timeline: when each parameter applies, and the design that follows."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import shake_128
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesgem.gem.arrays import ranks, running
from bayesgem.gem.model.design import Design, cell_products
from bayesgem.gem.model.measure import Measure
from bayesgem.gem.model.structure import Structure
from bayesgem.gem.model.sweep import add_changes, cut_segments, fill_rates, list_factors, renumber, tally_segments
from bayesgem.gem.states.cycle import Clock, Cycle, Ruler, place, ruler
from bayesgem.gem.states.paths import Path, segments_of
from bayesgem.gem.states.summaries import Summary, Trace, trace
from bayesgem.gem.states.timeline import Timeline

# So many segments by all parts of a period fit into the processor's cache.
_CHUNK = 2048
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


class Onsets(NamedTuple):
    """The events of several causes in the order of time, and until when each acts as a factor and as a sequel."""

    tick: np.ndarray
    cause: np.ndarray
    factor_until: np.ndarray
    sequel_until: np.ndarray


@dataclass(frozen=True, eq=False)
class EventHistory:
    """The events and clocks that one label's rate may depend on. Each is worked out when it is first asked for."""

    timeline: Timeline
    effect: str
    ignored: tuple[str, ...]
    _known: dict[tuple[str, str], Origins] = field(default_factory=dict)
    _acting: dict[tuple[str, str], Origins] = field(default_factory=dict)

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
    def merged(self) -> Onsets:
        labels = self.timeline.labels
        onsets, _, factor = (
            np.concatenate(parts) for parts in zip(*(self.origins("factor", at) for at in labels), strict=True)
        )
        sequel, order = (
            np.concatenate([self.origins("sequel", at)[2] for at in labels]),
            np.argsort(onsets, kind="stable"),
        )
        return Onsets(
            onsets[order], np.repeat(np.arange(len(labels)), self.timeline.sizes)[order], factor[order], sequel[order]
        )

    def acting(self, kind: str, name: str) -> Origins:
        """The origins without what is over before a stream's first span, as most of a history is."""
        if (kind, name) not in self._acting:
            origin, begin, until = self.origins(kind, name)
            begin = np.maximum(begin, self.timeline.openings[self.timeline.stream_of(until - 1)])
            self._acting[kind, name] = origin, begin, until
        return self._acting[kind, name]

    def pieces(self, structure: Structure) -> Iterator[tuple[Origins, list[tuple[float, float]], bool]]:
        """Group the terms and profiles, in order, into pieces that apply one at a time, with their origins and bounds.

        Also says whether they are the first of their curve or profile.
        """
        for (kind, cause), terms in structure.curves.items():
            bounds = [term[2:] for term in terms]
            for curve in [[each] for each in bounds] if kind == "trigger" else [bounds]:
                yield self.acting(kind, cause), curve, True
        for profile in structure.profiles:
            if profile.kind == "covariate":
                level, origins = profile.levels_in(self.timeline.log.covariates), self.origins(*profile[:2])
                for at in range(profile.size):
                    origin, begin, until = (ticks[level == at] for ticks in origins)
                    yield (origin, begin, until), [(-np.inf, np.inf)], at == 0
            else:
                yield self.acting(*profile[:2]), list(pairwise([-np.inf, *profile.cuts, np.inf])), True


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
        n_states, states, groups = len(self.states.states), self.states.path, list(history.pieces(structure))
        sizes = [len(bounds) for _, bounds, _ in groups]
        self.n_additive, self.n_parameters = n_states + structure.n_triggers, n_states + sum(sizes)
        is_last = states.end != np.append(states.start[1:], -1)
        none, n_runs, size = self.n_parameters, len(is_last), len(is_last) + int(is_last.sum())
        room = size + sum(2 * len(origins[0]) * len(bounds) for origins, bounds, _ in groups)
        tick, changes = np.empty(room, np.int64), np.empty((2, room), np.int32)
        tick[:n_runs], changes[0, :n_runs] = states.start, states.state
        changes[1, :n_runs] = np.roll(np.where(is_last, none, states.state), 1)
        tick[n_runs:size], changes[0, n_runs:size], changes[1, n_runs:size] = (
            states.end[is_last],
            none,
            states.state[is_last],
        )
        bounds, first = timeline.ticks_in([piece for _, bounds, _ in groups for piece in bounds]), 0
        for (origins, _, _), n_pieces in zip(groups, sizes, strict=True):
            pieces = bounds[first : first + n_pieces]
            size = add_changes(*origins, pieces, n_states + first, none, tick, changes[0], changes[1], size)
            first += n_pieces

        keys, segments, places = _keys(none + 1), np.empty((3, size), np.int64), np.empty((2, size), np.int32)
        keys[: self.n_additive], keys[none], self._changes = 0, 0, np.empty((2, size), np.int32)
        order = np.argsort(tick[:size], kind="stable")
        n_segments = cut_segments(order, tick, changes, n_states, keys, self._changes, segments, places)
        del order, tick, changes
        (start, end, cell), (self._run, self._done) = segments[:, :n_segments], places[:, :n_segments]
        curve = np.repeat(np.cumsum([is_first for *_, is_first in groups], dtype=np.int64) - 1, sizes)
        self.path = Path(start, end, states.span.take(self._run), cell)
        self._cells = self._number_cells(curve[structure.n_triggers :] - structure.n_triggers)
        self.outcomes = timeline.outcomes_of(structure.effect)
        self.event_segment = segments_of(end, self.outcomes)

    def _number_cells(self, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn the path's states from hashes into cells, and list their factors, given each factor's curve."""
        cell, n_groups = self.path.state, int(group.max(initial=-1)) + 1
        most = min(len(cell), math.prod((np.bincount(group) + 1).tolist()))
        distinct, first = np.empty((2, most), np.int64)
        n_cells = renumber(cell, np.empty(16 * most + 1024, np.int32), distinct, first)
        offset, factors = np.zeros(n_cells + 1, np.int64), np.empty(n_cells * n_groups + 1, np.int32)
        group = np.concatenate([np.full(self.n_additive, n_groups), group, [n_groups]])
        held = np.full(n_groups + 1, self.n_parameters)
        list_factors(self._done[first[:n_cells]], self._changes, group, held, offset, factors)
        return offset, factors[: offset[-1]].copy()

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

    def ruler(self, parts: np.ndarray | None) -> Ruler:
        return ruler(self.path, self.blocks.clock, parts)

    def design(self, ruler: Ruler) -> Design:
        """The design in which the period's multipliers are known, and are part of the `ruler`."""
        return self._design(
            slice(None), self.path.state, ruler.width, self.event_segment, *self._cells, self.n_parameters
        )

    def design_with_parts(self) -> Design:
        """The design in which they are parameters like the others."""
        clock, size = self.blocks.clock, len(self.path.start)
        if self.structure.period is None or clock is None:
            return self.design(self.ruler(None))
        n_parts, (offset, factor) = clock.cycle.n_parts, self._cells
        marks, found = self.event_segment * n_parts + self.event_part, []
        for first in range(0, size or 1, _CHUNK):
            path = Path(*(column[first : first + _CHUNK] for column in vars(self.path).values()))
            ticks = clock.ticks_by_part(path, np.arange(len(path.end)), len(path.end), np.ones(len(path.end))).ravel()
            is_kept = ticks > 0
            is_kept[marks[slice(*np.searchsorted(self.event_segment, [first, first + _CHUNK]))] - first * n_parts] = (
                True
            )
            found.append((is_kept.nonzero()[0] + first * n_parts, ticks[is_kept]))
        kept, ticks = map(np.concatenate, zip(*found, strict=True))
        segment, part = np.divmod(kept, n_parts)
        pairs, cell = np.unique(self.path.state[segment] * n_parts + part, return_inverse=True)
        old, part = np.divmod(pairs, n_parts)
        sizes = np.diff(offset)[old] + 1
        row, place = ranks(sizes)
        factors = np.append(factor, np.int32(0))[offset[old][row] + place]
        factors[sizes.cumsum() - 1] = self.n_parameters + part
        events = np.searchsorted(kept, np.sort(marks))
        return self._design(segment, cell, ticks, events, running(sizes), factors, self.n_parameters + n_parts)

    def measures(self, ruler: Ruler, values: np.ndarray, level: np.ndarray) -> tuple[Measure, Measure]:
        """The rate, and all that multiplies its additive part, given a multiplier per block."""
        states, n_states, size = self.states.path, len(self.state_names), len(self._done)
        by_run = np.array(
            [values[states.state], level[self.blocks.span_block[states.span]] * self.blocks.timeline.tick]
        )
        triggers, by_cell = np.zeros(self.n_parameters + 1), cell_products(*self._cells, values)
        triggers[n_states : self.n_additive] = values[n_states : self.n_additive]
        sums, out = np.empty(self._changes.shape[1] * (self.n_additive > n_states)), np.empty((4, size + 1))
        fill_rates(
            self._done, self._changes, triggers, self._run, by_run, self.path.state, by_cell, ruler.width, sums, out
        )
        return Measure(ruler, out[0, :size], out[1]), Measure(ruler, out[2, :size], out[3])

    def _design(
        self,
        segment: np.ndarray | slice,
        cell: np.ndarray,
        ticks: np.ndarray,
        event_segment: np.ndarray,
        cell_offset: np.ndarray,
        cell_factor: np.ndarray,
        n_parameters: int,
    ) -> Design:
        block, n_cells = self.blocks.span_block[self.path.span[segment]], len(cell_offset) - 1
        given = block, cell, self._done[segment], ticks, event_segment, self._changes
        room, n_monomials = (len(cell) + len(event_segment) + 1) * min(self.structure.n_triggers + 1, 2), -1
        while n_monomials < 0:
            number, state = np.zeros((n_cells, self.n_additive), np.int32), np.zeros((3, self.n_additive), np.int64)
            offset = np.zeros(len(self.blocks.block_number) + 1, np.int64)
            mixed = np.zeros((3, len(event_segment) + 1), np.int64)
            indices, amounts, room = np.empty((5, room), np.int32), np.empty((3, room)), 3 * room
            n_monomials, n_entries, n_mixed, n_sources = tally_segments(
                *given, number, state, offset, mixed, indices, amounts
            )
        return Design(
            *(self.n_additive, n_parameters, cell_offset, cell_factor),
            *(indices[0, :n_monomials].copy(), indices[1, :n_monomials].copy(), offset, indices[2, :n_entries].copy()),
            *(amounts[0, :n_entries] * self.blocks.timeline.tick, amounts[1, :n_entries].copy()),
            *(mixed[0, : n_mixed + 1], indices[3, :n_sources].copy(), amounts[2, :n_sources].copy()),
            *(mixed[1, :n_mixed], mixed[2, :n_mixed], self.blocks.stream_offset),
        )


def _keys(size: int) -> np.ndarray:
    """Numbers whose bits all look random, so that their sums tell sets apart."""
    return np.frombuffer(shake_128().digest(8 * size), np.int64).copy()
