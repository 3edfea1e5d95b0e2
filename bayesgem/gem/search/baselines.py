"""Baseline multipliers per stream, per part of a period and per stretch of a stream, drawn in turn with the graph."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesgem.gem.rates.label_model import total_by
from bayesgem.gem.states.counting import Table
from bayesgem.gem.states.cycle import Cycle, place
from bayesgem.gem.states.exposure import Exposure, Multipliers
from bayesgem.gem.states.timeline import Timeline, elapsed

# Multipliers are Gamma(a, a) for an a of this grid, from wildly uneven to within a tenth of each other.
CONCENTRATIONS = np.geomspace(0.03, 100, 15)
_PRIOR_OF_NONE = 0.9
# Drift is followed in stretches that hold about this many events, and no more than so many in the longest stream.
_EVENTS_PER_STRETCH = 40
_MAX_STRETCHES = 16
_STREAMS_PER_GROUP = 100

# Per kind of multiplier, what the other labels say about each.
Centres = dict[str, np.ndarray | None]


@dataclass(frozen=True, eq=False)
class Factor:
    """One set of multipliers, and a label's count under each.

    Attributes
    ----------
    optional : bool
        Whether the data may also decide that all multipliers are 1.
    order : int array
        The order in which multipliers take their random numbers.
    centre : array or None
        What the other labels say about each multiplier. The data decide whether this label follows it.
    """

    count: np.ndarray
    optional: bool
    order: np.ndarray
    centre: np.ndarray | None = None

    @cached_property
    def _constant(self) -> np.ndarray:
        values, times = np.unique(self.count, return_counts=True)
        a = CONCENTRATIONS[:, None]
        return (gammaln(a + values) - gammaln(a) - values * np.log(a)) @ times

    def log_evidence(self, expected: np.ndarray) -> np.ndarray:
        """The log-likelihood of each concentration, multipliers integrated out; the last entry is for none at all."""
        a = CONCENTRATIONS[:, None]
        return np.append(self._constant - ((a + self.count) * np.log1p(expected / a)).sum(axis=1), -expected.sum())

    def draw(self, expected: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray | None, np.ndarray]:
        """Draw the multipliers given the counts expected without them.

        Also returns the probability of each concentration around 1, and last that of no multipliers.
        """
        n = len(CONCENTRATIONS)
        none = _PRIOR_OF_NONE if self.optional else 0.5
        log_weight = self.log_evidence(expected) + np.log(np.append(np.full(n, (1 - none) / n), none))
        log_weight[n] -= 0 if self.optional else np.inf
        own = normalised(log_weight[:n])
        if self.centre is not None:
            following = self.log_evidence(expected * self.centre) + self.count @ np.log(self.centre)
            log_weight = np.append(log_weight, following + np.log(np.append(np.full(n, 0.5 / n), 0.5) * (1 - none)))
        probability = normalised(log_weight)
        report = np.append(own * (1 - probability[n]), probability[n])
        follows, index = divmod(choose(probability, rng), n + 1)
        centre = self.centre if follows else None
        if index == n:
            return centre, report
        a = CONCENTRATIONS[index]
        drawn = np.empty(len(self.count))
        drawn[self.order] = rng.standard_gamma(a + self.count[self.order])
        return drawn / (a / (1.0 if centre is None else centre) + expected), report


class Baseline:
    """The kinds of multiplier that labels may have, and the timeline that they are laid on.

    Attributes
    ----------
    kinds : list of str
        Fields of `Multipliers`, in the order in which they are drawn.
    timeline : Timeline
        With drift, its spans are cut into stretches.
    """

    def __init__(self, timeline: Timeline, kinds: Collection[str], cycle: Cycle | None, optional: bool) -> None:
        self.timeline = _in_stretches(timeline) if "drift" in kinds else timeline
        self.optional, self.clock = optional, None if cycle is None else place(cycle, self.timeline)
        self._orders: dict[str, np.ndarray] = {} if cycle is None else {"part": np.arange(cycle.n_parts)}
        order = _order_by_content(timeline) if kinds else np.zeros(0)
        if "stream" in kinds:
            self._orders["stream"] = order
        if self.timeline is not timeline:
            self._orders["drift"] = np.argsort(np.argsort(order)[self.timeline.span_stream], kind="stable")
        self.kinds = list(self._orders)

    @property
    def stretch(self) -> float | None:
        """The length of the longest stretch, if there are any."""
        timeline = self.timeline
        return float((timeline.span_end - timeline.span_start).max()) * timeline.tick if "drift" in self.kinds else None

    def groups(self, kind: str) -> np.ndarray:
        """Group the streams by their length, which depends on their activity when their own events delimit them."""
        timeline = self.timeline
        if kind != "stream" or timeline.closers == timeline.labels:
            return np.zeros(len(self._orders[kind]), dtype=int)
        ticks = total_by(timeline.span_stream, timeline.span_end - timeline.span_start, timeline.n_streams)
        length, n_groups = _coarse(ticks, timeline), np.clip(timeline.n_streams // _STREAMS_PER_GROUP, 1, 20)
        return np.searchsorted(np.sort(length), length) * n_groups // len(length)

    def exposure(self, multipliers: Multipliers) -> Exposure:
        return Exposure(self.timeline, multipliers, self.clock)

    def factors(self, effect: str, centres: Centres) -> dict[str, Factor]:
        outcomes = self.timeline.outcomes[self.timeline.labels.index(effect)]
        span = self.timeline.span_of(outcomes)
        level = {"stream": self.timeline.span_stream[span], "drift": span}
        if self.clock is not None:
            level["part"] = self.clock.part_of(outcomes, span)
        return {
            kind: Factor(np.bincount(level[kind], minlength=len(order)), self.optional, order, centres.get(kind))
            for kind, order in self._orders.items()
        }

    def draw(
        self, factors: Mapping[str, Factor], table: Table, rates: np.ndarray, rng: np.random.Generator
    ) -> tuple[Multipliers, dict[str, "Drawn"]]:
        """Draw each kind of multiplier in turn, given the rates of the table's states and the other kinds."""
        path, timeline = table.path, self.timeline
        weight, n_spans = rates[table.row_of_state][path.state] * timeline.tick, len(timeline.span_stream)
        if self.clock is None or "part" not in factors:
            plain = total_by(path.span, (path.end - path.start) * weight, n_spans)[:, None]
        else:
            plain = self.clock.ticks_by_part(path, path.span, n_spans, weight)
        multipliers, drawn = table.exposure.multipliers, {}
        for kind, factor in factors.items():
            others = multipliers._replace(**{kind: None})
            by_span = self.exposure(others).span_multiplier
            if kind == "part":
                expected = by_span @ plain
            else:
                expected = by_span * (plain.sum(axis=1) if others.part is None else plain @ others.part)
                expected = expected if kind == "drift" else total_by(timeline.span_stream, expected, timeline.n_streams)
            values, report = factor.draw(expected, rng)
            multipliers, drawn[kind] = others._replace(**{kind: values}), Drawn(factor.count, expected, report)
        return multipliers, drawn


class Drawn(NamedTuple):
    """What one kind of multiplier was drawn from, and the report of `Factor.draw`."""

    observed: np.ndarray
    expected: np.ndarray
    report: np.ndarray


def _in_stretches(timeline: Timeline) -> Timeline:
    """Cut the spans into stretches of about equal length, unless the streams are too short to show a drift."""
    length = timeline.span_end - timeline.span_start
    n_events = max(sum(map(len, timeline.outcomes)), 1)
    stretch = max(float(length.sum()) * _EVENTS_PER_STRETCH / n_events, length.max() / _MAX_STRETCHES, 1.0)
    pieces = np.maximum(length / stretch + 0.4321, 1).astype(np.int64)
    if pieces.sum() < 2 * len(pieces):
        return timeline
    span = np.repeat(np.arange(len(pieces)), pieces)
    number = np.arange(len(span)) - (pieces.cumsum() - pieces)[span]
    start, end = (timeline.span_start[span] + length[span] * k // pieces[span] for k in (number, number + 1))
    return replace(timeline, span_start=start, span_end=end, span_stream=timeline.span_stream[span])


def concentration_from(report: np.ndarray) -> float | None:
    """The posterior median of the concentration, or None if having no multipliers is more probable than not."""
    if report[-1] > 0.5:
        return None
    return float(CONCENTRATIONS[np.searchsorted(report[:-1].cumsum(), report[:-1].sum() / 2)])


def shared_activity(count: np.ndarray, expected: np.ndarray, group: np.ndarray) -> np.ndarray | None:
    """The posterior mean of multipliers that several labels share, around a mean per group; None if all are alike."""
    mean = ((np.bincount(group, count) + 10) / (np.bincount(group, expected) + 10))[group]
    evidence = Factor(count, True, np.arange(len(count))).log_evidence(expected * mean)
    best = int(evidence.argmax())
    if evidence[best] < evidence[-1] + 1:
        return mean if group.any() else None
    return (CONCENTRATIONS[best] + count) / (CONCENTRATIONS[best] / mean + expected)


def _order_by_content(timeline: Timeline) -> np.ndarray:
    """Order the streams by what they hold, so that their names have no say in which random numbers they get."""
    log, n_streams = timeline.log, timeline.n_streams
    size = np.bincount(log.stream_index, minlength=n_streams)
    place = np.arange(len(log.stream_index)) - (size.cumsum() - size)[log.stream_index]
    labels = total_by(log.stream_index, (log.label_index + 1.0) * (place % 1009 + 1), n_streams)
    offsets = elapsed(log, log.times, timeline.stream_origin[log.stream_index]) / timeline.tick
    lengths = total_by(timeline.span_stream, timeline.span_end - timeline.span_start, n_streams)
    origins = elapsed(log, timeline.stream_origin, timeline.stream_origin.min()) / timeline.tick
    keys = [origins, lengths, total_by(log.stream_index, offsets, n_streams)]
    return np.lexsort([*(_coarse(key, timeline) for key in keys), labels, size])


def _coarse(ticks: np.ndarray, timeline: Timeline) -> np.ndarray:
    """Round off the noise that a change of unit leaves. The odd scale keeps round values off the boundaries."""
    return np.rint(ticks / timeline.reach * 314159.265)


def choose(probability: np.ndarray, rng: np.random.Generator) -> int:
    """Draw an index; `rng.choice` spends ten times as long on checking its input."""
    return min(int(probability.cumsum().searchsorted(rng.random(), side="right")), len(probability) - 1)


def normalised(log_weight: np.ndarray) -> np.ndarray:
    weight = np.exp(log_weight - log_weight.max())
    return weight / weight.sum()
