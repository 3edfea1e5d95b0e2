"""Fit again on earlier data, and compare the forecasts with what followed and with each stream's own past rate."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.display import short
from bayesgem.errors import InputError
from bayesgem.gem.arrays import total_by
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.model.average import ModelAverage
from bayesgem.gem.prediction.forecasting import after, forecast
from bayesgem.gem.prediction.schedules import later, stream_ends, whole_steps
from bayesgem.gem.search.run import run_search
from bayesgem.gem.states.timeline import Timeline, elapsed, lay_out, require_exposure
from bayesgem.progress import progress_bar


def backtest(
    average: ModelAverage, settings: Mapping[str, Any], horizon: Any, folds: int, seed: int, progress: bool | None
) -> pd.DataFrame:
    fitted, scores = average.setting.timeline, []
    length, labels = whole_steps(fitted, horizon, "horizon"), fitted.labels
    plan = [(cut, scored) for cut, scored in _folds(fitted, length, whole_number("folds", folds, 1)) if scored.any()]
    if not plan:
        raise InputError(f"No stream was observed for longer than the horizon of {short(horizon)}. Give a shorter one.")
    with progress_bar(len(plan), "backtesting", progress) as bar:
        for cut, scored in plan:
            earlier, names = _until(fitted.log, cut), np.array(fitted.log.streams)[scored]
            timeline = require_exposure(lay_out(earlier))
            refitted = run_search(timeline, average.setting.asked, settings, None, False)[0]
            history = _waiting_until(earlier.select(names), cut[scored])
            found = forecast(after(refitted, history, length), None, seed, False)
            mean, lower, upper = (found[name].to_numpy().reshape(len(names), -1) for name in ("mean", "lower", "upper"))
            ahead = elapsed(fitted.log, fitted.log.times, cut[fitted.log.stream_index])
            is_outcome = np.isin(fitted.event_ticks, np.concatenate(fitted.outcomes))
            before, observed = (
                _counts(fitted.log, values & is_outcome)[scored]
                for values in (ahead <= 0, (ahead > 0) & (ahead <= length))
            )
            watched = total_by(history.span_stream, elapsed(history, history.span_end, history.span_start), len(names))
            naive = before * length / np.maximum(watched, fitted.tick)[:, None]
            scores.append(
                [np.abs(mean - observed), np.abs(naive - observed), (lower <= observed) & (observed <= upper)]
            )
            bar.update()
    error, naive_error, coverage = np.hstack(scores).mean(axis=1)
    return pd.DataFrame({"label": labels, "error": error, "naive_error": naive_error, "coverage": coverage})


def _folds(timeline: Timeline, length: float, folds: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield when each stream is cut, and whether what follows is known and is scored."""
    log, end = timeline.log, stream_ends(timeline.log)
    start = log.span_start[np.searchsorted(log.span_stream, np.arange(log.n_streams))]
    last_start = log.span_start[np.searchsorted(log.span_stream, np.arange(log.n_streams), side="right") - 1]
    if not (closing := timeline.conventions.endings.closing):
        for fold in range(1, folds + 1):
            cut = later(log, timeline.resolution, end, np.full(len(end), -fold * length))
            is_scored = (cut >= last_start) & (elapsed(log, cut, start) >= length / 2)
            yield np.where(cut > start, cut, end if fold == 1 else np.maximum(cut, start)), is_scored
        return
    # Where a case ends is an outcome, so it cannot say where to cut.
    is_over, is_last = np.zeros(log.n_streams, bool), np.diff(log.stream_index, append=-1) != 0
    is_over[log.stream_index[is_last]] = np.isin(log.labels, list(closing))[log.label_index[is_last]]
    is_final = np.zeros(log.n_streams, bool)
    is_final[log.stream_index[is_last]] = np.array([closing.get(label) == 1 for label in log.labels])[
        log.label_index[is_last]
    ]
    times = np.sort(log.times)
    for instant in times[(np.linspace(0.9, 0.5, folds) * (len(times) - 1)).astype(int)]:
        cut = np.full(log.n_streams, instant)
        is_known = np.where(is_over, ~is_final | (end > cut), elapsed(log, end, cut) >= length)
        yield cut, (last_start < cut) & is_known


def _until(log: EventLog, cut: np.ndarray) -> EventLog:
    bound = cut[log.span_stream]
    shortened = replace(
        log, span_end=np.minimum(log.span_end, bound), end_declared=log.end_declared | (log.span_end > bound)
    )
    return shortened.subset(log.times <= cut[log.stream_index], log.span_start <= bound)


def _waiting_until(log: EventLog, cut: np.ndarray) -> EventLog:
    """At the cut it was not known that a quiet case would stay so."""
    is_last = np.diff(log.span_stream, append=-1) != 0
    return replace(
        log, span_end=np.where(is_last, cut[log.span_stream], log.span_end), end_declared=log.end_declared | is_last
    )


def _counts(log: EventLog, chosen: np.ndarray) -> np.ndarray:
    cell = log.stream_index[chosen].astype(np.int64) * len(log.labels) + log.label_index[chosen]
    return np.bincount(cell, minlength=log.n_streams * len(log.labels)).reshape(log.n_streams, -1)
