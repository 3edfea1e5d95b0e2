"""Baseline multipliers per stream and per part of a period, drawn in turn with a label's graph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from .counting import Table
from .cycle import Clock
from .exposure import Exposure
from .label_model import total_by
from .timeline import Timeline, elapsed

# Multipliers are Gamma(a, a) for an a of this grid, from wildly uneven to within a tenth of each other.
CONCENTRATIONS = np.geomspace(0.03, 100, 15)
_PRIOR_OF_NONE = 0.9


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


@dataclass(frozen=True, eq=False)
class Baseline:
    """The multipliers that a label may have."""

    timeline: Timeline
    clock: Clock | None
    streams: Factor | None
    parts: Factor | None

    def expected(self, table: Table, rates: np.ndarray) -> np.ndarray:
        """The counts that the rates give without multipliers, of shape (streams, parts)."""
        path, timeline = table.path, self.timeline
        stream, weight = timeline.span_stream[path.span], rates[table.row_of_state][path.state] * timeline.tick
        if self.clock is None:
            return total_by(stream, (path.end - path.start) * weight, timeline.n_streams)[:, None]
        return self.clock.ticks_by_part(path, stream, timeline.n_streams, weight)

    def draw(self, expected: np.ndarray, current: Exposure, rng: np.random.Generator) -> tuple[Exposure, np.ndarray]:
        """Draw the parts' multipliers, then the streams'. Also returns both reports of `Factor.draw`, streams first."""
        stream, part = current.stream, None
        report = np.zeros((2, len(CONCENTRATIONS) + 1))
        report[:, -1] = 1
        if self.parts is not None:
            part, report[1] = self.parts.draw(expected.sum(axis=0) if stream is None else stream @ expected, rng)
        if self.streams is not None:
            stream, report[0] = self.streams.draw(expected.sum(axis=1) if part is None else expected @ part, rng)
        return Exposure(self.timeline, stream, part, self.clock), report


def concentration_from(report: np.ndarray) -> float | None:
    """The posterior median of the concentration, or None if having no multipliers is more probable than not."""
    if report[-1] > 0.5:
        return None
    return float(CONCENTRATIONS[np.searchsorted(report[:-1].cumsum(), report[:-1].sum() / 2)])


def shared_activity(count: np.ndarray, expected: np.ndarray) -> np.ndarray | None:
    """Each stream's posterior mean multiplier, or None if the streams do not differ."""
    evidence = Factor(count, True, np.arange(len(count))).log_evidence(expected)
    best = int(evidence.argmax())
    if evidence[best] < evidence[-1] + 1:
        return None
    return (CONCENTRATIONS[best] + count) / (CONCENTRATIONS[best] + expected)


def order_by_content(timeline: Timeline) -> np.ndarray:
    """Order the streams by what they hold, so that their names have no say in which random numbers they get."""
    log, n_streams = timeline.log, timeline.n_streams
    size = np.bincount(log.stream_index, minlength=n_streams)
    place = np.arange(len(log.stream_index)) - (size.cumsum() - size)[log.stream_index]
    labels = total_by(log.stream_index, (log.label_index + 1.0) * (place % 1009 + 1), n_streams)
    offsets = elapsed(log, log.times, timeline.stream_origin[log.stream_index]) / timeline.tick
    lengths = total_by(timeline.span_stream, timeline.span_end - timeline.span_start, n_streams)
    origins = elapsed(log, timeline.stream_origin, timeline.stream_origin.min()) / timeline.tick
    # Rounding hides the noise that a change of unit leaves; the odd scale keeps round values off the boundaries.
    keys = [origins, lengths, total_by(log.stream_index, offsets, n_streams)]
    return np.lexsort([*(np.rint(key / timeline.reach * 314159.265) for key in keys), labels, size])


def choose(probability: np.ndarray, rng: np.random.Generator) -> int:
    """Draw an index; `rng.choice` spends ten times as long on checking its input."""
    return min(int(probability.cumsum().searchsorted(rng.random(), side="right")), len(probability) - 1)


def normalised(log_weight: np.ndarray) -> np.ndarray:
    weight = np.exp(log_weight - log_weight.max())
    return weight / weight.sum()
