"""The selected graph at its posterior mean: its intensity over time, and its log-likelihood on another log."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.arguments import known_name
from bayesgem.errors import InputError
from bayesgem.gem.arrays import owners, ranks
from bayesgem.gem.model.average import ModelAverage
from bayesgem.gem.model.frailty import smooth
from bayesgem.gem.model.label_model import Setting
from bayesgem.gem.prediction.histories import Placed, aligned
from bayesgem.gem.states.cycle import Clock
from bayesgem.gem.states.paths import Path
from bayesgem.gem.states.timeline import lay_out, require_exposure
from bayesgem.messages import counted, listed
from bayesgem.tables.instants import shown


def log_likelihood(average: ModelAverage, source: Any, start: Any = None) -> float:
    """A stream with the name of a fitted one has that stream's mean multipliers.

    The multipliers of other streams are integrated out, given what each did before `start`.
    """
    fitted = average.setting.timeline
    log = aligned(fitted.log, source)
    whole = replace(average.setting, timeline=lay_out(log, like=fitted.conventions))
    timeline = whole.timeline if start is None else lay_out(log, like=fitted.conventions, start=log.to_time(start))
    scored = replace(whole, timeline=require_exposure(timeline, start))
    seen, total = pd.Index(fitted.log.streams).get_indexer(log.streams), 0.0
    for model in average.selected.values():
        placed = Placed(model, scored)
        point, frailty = placed.point, model.structure.frailty
        total += point.log_likelihood
        if placed.parts is not None:
            total += np.log(placed.parts[placed.layout.event_part]).sum()
        if frailty is None:
            continue
        count, stream = point.likelihood.block_counts, owners(placed.layout.blocks.stream_offset)
        by_stream = point.smoothed.log_likelihood
        if start is not None and (seen < 0).any():
            by_stream = _given_the_past(placed, Placed(model, whole))
        total += by_stream[seen < 0].sum() - point.smoothed.log_likelihood.sum()
        if (seen >= 0).any():
            level = _fitted_levels(placed, average.setting, seen[stream])
            total += (count * np.log(level) - level * point.expected)[seen[stream] >= 0].sum()
    return float(total)


def intensity(average: ModelAverage, effect: str, stream: Any = None) -> pd.DataFrame:
    fitted = average.setting.timeline
    log, effect = fitted.log, known_name(effect, fitted.labels, "label", "intensity()")
    if stream is None and log.n_streams > 1:
        raise InputError(f"The log has {counted(log.n_streams, 'stream')}. Name one of {listed(log.streams)}.")
    name = log.streams[0] if stream is None else known_name(stream, log.streams, "stream")
    timeline = lay_out(log.select(name), like=fitted.conventions)
    placed = Placed(average.selected[effect], replace(average.setting, timeline=timeline))
    path, clock = placed.layout.path, placed.layout.blocks.clock
    rate = placed.measure(placed.point.smoothed.mean).height / timeline.tick
    if clock is not None and placed.parts is not None:
        path = _cut_by_part(path, clock)
        rate = rate[path.state] * placed.parts[clock.part_of(path.start + (path.end - path.start + 1) // 2, path.span)]
    is_new = np.append(True, (np.diff(rate) != 0) | (path.start[1:] != path.end[:-1]))[: len(rate)]
    # A rounded time stands for the step that begins with it.
    start, end = (
        timeline.to_times(ticks + timeline.rounded, 0) for ticks in (path.start[is_new], path.end[np.roll(is_new, -1)])
    )
    return pd.DataFrame({"start": shown(start, log.timezone), "end": shown(end, log.timezone), "rate": rate[is_new]})


def _given_the_past(scored: Placed, whole: Placed) -> np.ndarray:
    """Per stream, the multipliers' part of the log-likelihood of what is scored, given what came before."""
    blocks, part = whole.layout.blocks, scored.layout.blocks
    at = np.searchsorted(_keys(blocks.stream_offset, blocks.block_number), _keys(part.stream_offset, part.block_number))
    count, expected = whole.point.likelihood.block_counts.copy(), whole.point.expected.copy()
    count[at] -= scored.point.likelihood.block_counts
    expected[at] = np.maximum(expected[at] - scored.point.expected, 0)
    before = smooth(scored.model.structure.frailty, count, expected, blocks.stream_offset)
    return whole.point.smoothed.log_likelihood - before.log_likelihood


def _fitted_levels(placed: Placed, setting: Setting, stream: np.ndarray) -> np.ndarray:
    """The mean multiplier in each block of the fitted `stream` that it belongs to. Past its end it may renew."""
    fitted, number, frailty = (
        Placed(placed.model, setting),
        placed.layout.blocks.block_number,
        placed.model.structure.frailty,
    )
    assert frailty is not None
    blocks = fitted.layout.blocks
    keys = _keys(blocks.stream_offset, blocks.block_number)
    at = np.searchsorted(keys, (stream << 32) + number, side="right") - 1
    kept = (1 - frailty.renewal) ** np.maximum(number - blocks.block_number[at], 0) * (keys[at] >> 32 == stream)
    return kept * fitted.point.smoothed.mean[at] + 1 - kept


def _keys(stream_offset: np.ndarray, block_number: np.ndarray) -> np.ndarray:
    return (owners(stream_offset) << 32) + block_number


def _cut_by_part(path: Path, clock: Clock) -> Path:
    """Split a path's segments wherever the part of the period changes. The new states are the old segments."""
    slot_part, n_slots = clock.cycle.slot_part, clock.cycle.n_slots
    changes = np.flatnonzero(slot_part != np.roll(slot_part, 1))

    def changes_up_to(ticks: np.ndarray) -> np.ndarray:
        cycles, slots = np.divmod(clock.slots(ticks, path.span), n_slots)
        return cycles.astype(np.int64) * len(changes) + np.searchsorted(changes, slots, side="right")

    first = changes_up_to(path.start)
    segment, passed = ranks(changes_up_to(path.end) - first)
    (cycles, number), span = np.divmod(first[segment] + passed, len(changes)), path.span[segment]
    cuts = np.rint((cycles * n_slots + changes[number] - clock.shift[span]) / clock.speed).astype(np.int64)
    end = np.union1d(path.end, np.clip(cuts + clock.span_start[span], path.start[segment] + 1, path.end[segment]))
    segment = np.searchsorted(path.end, end)
    return Path(np.maximum(np.append(0, end[:-1]), path.start[segment]), end, path.span[segment], segment)
