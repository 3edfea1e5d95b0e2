"""Find a period that the streams share, and cut it into parts with different baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.fft import next_fast_len, rfft
from scipy.special import xlogy

from bayesgem.gem.states.cycle import Cycle, place
from bayesgem.gem.states.paths import flat_path
from bayesgem.gem.states.timeline import Timeline
from bayesgem.tables.instants import shown

_SLOTS = 288  # Five minutes of a day.
_MAX_SLOTS = 7 * _SLOTS
# The most parts of a short period, such as the day, and of a long one on top of it, such as the week.
_MAX_PARTS = (24, 3)
# Frequent labels are looked at one by one, as their rhythms may cancel in the total.
_MAX_SERIES = 6
_MAX_EVENTS = 400_000
# Each statistic is exponential with mean 1 when there is no rhythm.
_EVIDENCE = 9.0


@dataclass(frozen=True, eq=False)
class _Calendar:
    """Outcomes and spans on the clock that all streams share, in time units since the earliest span's start."""

    time: np.ndarray
    span: np.ndarray
    series: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @property
    def extent(self) -> float:
        return float(self.end.max())

    def members(self) -> list[np.ndarray]:
        """Masks of the events of each series, and of all events."""
        return [self.series == index for index in range(self.series.max() + 1)] + [self.series >= 0]


def find_cycle(timeline: Timeline, periods: Sequence[float] | None) -> Cycle | None:
    """Cut the longest of the given periods into parts; with None, look for a period first."""
    if not any(map(len, timeline.outcomes)):
        return None
    calendar = _calendar(timeline)
    found = periods or _find_periods(timeline, calendar)
    if not found:
        return None
    period = max(found)
    n_slots = _number_of_slots(period, round(period / min(found)), timeline.resolution)
    slots = Cycle(period, _anchor(timeline, period / n_slots), np.arange(n_slots))
    clock = place(slots, timeline)
    count = np.zeros((n_slots, _MAX_SERIES + 1))
    for ticks, series in zip(timeline.outcomes, _series_of_labels(timeline), strict=True):
        count[:, series] += np.bincount(clock.slot_of(ticks, timeline.span_of(ticks)), minlength=n_slots)
    path = flat_path(timeline)
    exposure = clock.ticks_by_part(path, path.state, 1, np.ones(len(path.state)))[0]
    count = count[:, count.any(axis=0)]
    # Folding the long period onto the short one lets all days share their hours.
    repeats = round(period / max(period for period in found if period < 4.5 * min(found)))
    repeats = repeats if n_slots % repeats == 0 else 1
    short = np.arange(n_slots) % (n_slots // repeats)
    weight = np.broadcast_to(np.maximum(exposure, 0)[:, None] / exposure.sum() + 1e-12, count.shape)
    parts = _merge_slots(_summed(short, count), _summed(short, weight), 2 if periods else 1, _MAX_PARTS[0])[short]
    if repeats > 1:
        weight = weight * ((_summed(parts, count) + 0.5) / _summed(parts, weight))[parts]
        long = _merge_slots(count, weight, 2 if periods else 1, _MAX_PARTS[1])
        parts = np.unique(long * _MAX_PARTS[0] + parts, return_inverse=True)[1]
        period, parts = (period, parts) if long.any() else (period / repeats, parts[: n_slots // repeats])
    return Cycle(period, slots.anchor, parts) if parts.any() else None


def _anchor(timeline: Timeline, slot: float) -> Any:
    """The first instant, or the midnight before it if times are finer than slots: shifts change on the hour."""
    first, log = timeline.stream_origin.min(), timeline.log
    if log.time_unit is None or 20 * (timeline.resolution or 0) > slot:
        return first
    local = shown(np.array([first]), log.timezone).tz_localize(None).to_numpy()[0]
    return first - (local - local.astype("M8[D]")).astype("m8[us]")


def _summed(group: np.ndarray, rows: np.ndarray) -> np.ndarray:
    total = np.zeros((group.max() + 1, rows.shape[1]))
    np.add.at(total, group, rows)
    return total


def _series_of_labels(timeline: Timeline) -> np.ndarray:
    sizes = np.array([len(ticks) for ticks in timeline.outcomes])
    return np.argsort(np.argsort(-sizes, kind="stable")).clip(max=_MAX_SERIES)


def _calendar(timeline: Timeline) -> _Calendar:
    start = timeline.span_offsets
    ticks = np.concatenate(timeline.outcomes)
    series = np.repeat(_series_of_labels(timeline), [len(ticks) for ticks in timeline.outcomes])
    span = timeline.span_of(ticks)
    time = start[span] + (ticks - timeline.span_start[span] - 0.5) * timeline.tick
    # Thinning in the order of time keeps the result free of the streams' names.
    kept = np.argsort(time, kind="stable")[:: len(time) // _MAX_EVENTS + 1]
    end = start + (timeline.span_end - timeline.span_start) * timeline.tick
    return _Calendar(time[kept], span[kept], series[kept], start, end)


def _find_periods(timeline: Timeline, calendar: _Calendar) -> list[float]:
    """Try the day and the week on date-times; otherwise take the spectrum's sharpest line and its multiples."""
    log, shortest = timeline.log, 1.99 * timeline.tick
    if log.time_unit is not None:
        known = [log.to_length(pd.Timedelta(days=days)) for days in (1, 7)]
        periods = [
            period
            for period in known
            if period > shortest and any(_has_line(calendar, period / k) for k in (1, 2, 3) if period / k > shortest)
        ]
        if periods:
            return periods
    line = _sharpest_line(calendar, timeline.resolution)
    if line is None:
        return []
    periods = [line]
    while longer := [
        multiple * periods[-1]
        for multiple in (2, 3, 5, 7)
        if multiple * periods[-1] < min(calendar.extent / 2, 28.5 * line)
        and _has_line(calendar, multiple * periods[-1])
    ]:
        periods.append(longer[-1])
    return periods


def _has_line(calendar: _Calendar, period: float) -> bool:
    """Rayleigh's test against each span's own rate, with a variance from whole cycles, which bursts do not fool."""
    omega = 2 * np.pi / period
    wave = np.exp(1j * omega * calendar.time)
    lengths = calendar.end - calendar.start
    span_mean = np.exp(0.5j * omega * (calendar.start + calendar.end)) * np.sinc(lengths / period)
    residual = wave - span_mean[calendar.span]
    cycle = (calendar.time / period).astype(np.int64)
    cluster = pd.factorize(calendar.span * (cycle.max() + 1) + cycle)[0]
    for member in calendar.members():
        real, imaginary = (np.bincount(cluster[member], part[member]) for part in (residual.real, residual.imag))
        if real.sum() ** 2 + imaginary.sum() ** 2 > _EVIDENCE * (real**2 + imaginary**2).sum() + 1e-6:
            return True
    return False


def _sharpest_line(calendar: _Calendar, resolution: float | None) -> float | None:
    """Return the period of the line that stands highest above its neighbours, if chance cannot explain it."""
    width = calendar.extent / np.clip(2 * len(calendar.time), 2**10, 2**17)
    if resolution is not None:
        # Bins that cut across the lattice would beat against it.
        width = resolution * np.ceil(width / resolution - 1e-6)
    bins = (calendar.time / width).astype(np.int64)
    n_bins = int(bins.max()) + 1
    size, block = next_fast_len(2 * n_bins, real=True), 64
    if size < 2 * block:
        return None
    covered = _time_before(calendar, np.arange(n_bins + 1) * width)
    best_height, best = np.log(size) + _EVIDENCE + 4, None
    for member in calendar.members():
        count = np.bincount(bins[member], minlength=n_bins)
        power = np.abs(rfft(count - np.diff(covered) * count.sum() / covered[-1], size)) ** 2
        blocks = power[: len(power) // block * block].reshape(-1, block)
        # No stream is smoother than Poisson noise in a way that a baseline could explain.
        level = np.maximum(np.median(blocks, axis=1) / np.log(2), count.sum() + 1.0)
        background = np.maximum(level, np.append(level[0], level[:-1])).repeat(block)
        # Slow trends fill the lowest frequencies, where neighbours say little about the background.
        background[:16] *= (16 / np.arange(1, 17)) ** 2
        height = np.append(np.zeros(5), blocks.ravel()[5:] / background[5:])
        if height.max() > best_height:
            index = int(np.flatnonzero(height > 0.5 * height.max())[0])
            index += int(height[index : index + 3].argmax())
            best_height, best = height.max(), (index / (size * width), member)
    if best is None:
        return None
    period = 1 / _refine(calendar.time[best[1]], best[0], 1 / (size * width))
    whole = round(period / resolution) * resolution if resolution else 0.0
    return whole if abs(whole - period) * calendar.extent / period < max(0.02 * period, resolution or 0) else period


def _time_before(calendar: _Calendar, instants: np.ndarray) -> np.ndarray:
    """The observed time of all spans before each instant."""
    total = np.zeros(len(instants))
    for sign, bounds in ((1, np.sort(calendar.start)), (-1, np.sort(calendar.end))):
        passed = np.searchsorted(bounds, instants)
        total += sign * (instants * passed - np.append(0.0, bounds.cumsum())[passed])
    return total


def _refine(time: np.ndarray, frequency: float, reach: float) -> float:
    """Home in on the frequency at which the folded events are most uneven; sharp edges make that very precise."""
    for n_slots in (8, 32, 128, 512):
        candidates = frequency + reach * np.linspace(-1, 1, 17)
        counts = [np.bincount((time * (f * n_slots)).astype(np.int64) % n_slots) for f in candidates]
        frequency, reach = float(candidates[np.argmax([xlogy(c, c).sum() for c in counts])]), reach / 5
    return frequency


def _number_of_slots(period: float, repeats: int, resolution: float | None) -> int:
    """Use whole ticks per slot where the period is a small whole number of ticks."""
    wanted = min(_SLOTS, max(_MAX_SLOTS // repeats, 1)) * repeats
    ticks = period / resolution if resolution else np.inf
    if ticks > 20 * wanted:
        return wanted
    if abs(ticks - round(ticks)) > 1e-6 * ticks:
        return int(np.clip(ticks, 2, wanted))
    divisors = np.flatnonzero(round(ticks) % np.arange(1, _MAX_SLOTS + 1) == 0) + 1
    divisors = divisors[divisors % repeats == 0] if (divisors % repeats == 0).any() else divisors
    return max(int(divisors[np.abs(np.log(divisors / wanted)).argmin()]), 2)


def _merge_slots(count: np.ndarray, exposure: np.ndarray, at_least: int, at_most: int) -> np.ndarray:
    """Join the neighbouring slots that differ least until all that remain differ beyond chance.

    Counts and exposures have shape (slots, series).
    """

    def fit(count: np.ndarray, exposure: np.ndarray) -> np.ndarray:
        return xlogy(count, count / exposure).sum(axis=-1)

    n_slots = len(exposure)
    count, exposure = count.copy(), exposure.copy()
    following, preceding = np.roll(np.arange(n_slots), -1), np.roll(np.arange(n_slots), 1)
    alone, alive = fit(count, exposure), np.ones(n_slots, dtype=bool)

    def loss(left: np.ndarray) -> np.ndarray:
        right = following[left]
        joint = fit(count[left] + count[right], exposure[left] + exposure[right])
        return np.round(alone[left] + alone[right] - joint, 6)  # Ties must stay ties in any time unit.

    losses, limit = loss(np.arange(n_slots)), np.log(n_slots) + count.shape[1]
    for n_parts in range(n_slots, at_least, -1):
        left = int(losses.argmin())
        if losses[left] > limit and n_parts <= at_most:
            break
        right = following[left]
        count[left], exposure[left] = count[left] + count[right], exposure[left] + exposure[right]
        alone[left], alive[right], losses[right] = fit(count[left], exposure[left]), False, np.inf
        following[left], preceding[following[right]] = following[right], left
        changed = np.array([preceding[left], left])
        losses[changed] = loss(changed)
    return (alive.cumsum() - 1) % alive.sum()
