"""Which earlier event led to each event: the shares of its rate at that moment.

A trigger's share is what it adds. What raises the rate by a factor, or by a table's state, takes the part by which the
rate exceeds what it would be otherwise. Several such causes divide that in proportion to their log ratios.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.gem.arrays import ranks
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.model.average import ModelAverage
from bayesgem.gem.model.label_model import LabelModel
from bayesgem.gem.model.layout import EventHistory
from bayesgem.gem.prediction.histories import aligned
from bayesgem.gem.states.summaries import trace
from bayesgem.gem.states.timeline import Timeline, lay_out
from bayesgem.tables.instants import shown

# Per event and trigger, at most so many of the cause's latest events are named, each with at least this share.
_MOST_NAMED, _LEAST_SHARE = 30, 0.002

# Some events of the effect, a cause, its event behind each (-1 for no single one), and their weights.
_Shares = tuple[np.ndarray, str, np.ndarray, np.ndarray]


def explain(average: ModelAverage, source: Any, trees: bool) -> pd.DataFrame:
    fitted = average.setting.timeline
    log = fitted.log if source is None else aligned(fitted.log, source)
    timeline = lay_out(log, like=fitted.conventions)
    streams, zero = np.arange(log.n_streams), timeline.stream_zero
    timeline = replace(timeline, span_start=zero - timeline.reach, span_end=zero + timeline.reach, span_stream=streams)
    is_first = np.append(True, (np.diff(timeline.event_ticks) != 0) | (np.diff(log.label_index) != 0))[: log.n_events]
    first_of = np.flatnonzero(is_first)[is_first.cumsum() - 1]
    rows_of = {label: np.flatnonzero(log.label_index == at) for at, label in enumerate(log.labels)}
    blocks = [np.zeros((4, 0))]
    for label, weighted in average.weighted.items():
        rows = rows_of[label][is_first[rows_of[label]]]
        for weight, model in weighted:
            for events, cause, index, share in _shares(model, timeline, timeline.event_ticks[rows]):
                parent = np.append(first_of[rows_of[cause]], -1)[index] if cause else index
                code = np.full(len(events), log.labels.index(cause) if cause else -1)
                blocks.append(np.array([rows[events], code, parent, weight * share]))
    table = pd.DataFrame(np.hstack(blocks).T, columns=["event", "cause", "parent", "probability"])
    table = table.groupby(["event", "cause", "parent"], as_index=False).sum().query("probability > 0")
    table = table.astype({"event": int, "cause": int, "parent": int})
    table = table.sort_values(["event", "probability"], ascending=[True, False], kind="stable", ignore_index=True)
    return _trees(log, table) if trees else _named(log, table)


def _shares(model: LabelModel, timeline: Timeline, ticks: np.ndarray) -> Iterator[_Shares]:
    history, everyone = EventHistory(timeline, model.effect, model.structure.ignored), np.arange(len(ticks))
    raising = list(
        _raising_parents(model, timeline, ticks) if model.structure.parents else _raising_factors(model, history, ticks)
    )
    log_ratio = sum(
        (np.bincount(events, weights, len(ticks)) for events, _, _, weights in raising), np.zeros(len(ticks))
    )
    for events, cause, index, shares in raising:
        yield events, cause, index, -np.expm1(-log_ratio[events]) * shares / log_ratio[events]

    triggers, additive = [], np.full(len(ticks), model.mean[0])
    for term, value in zip(model.structure.terms[: model.structure.n_triggers], model.mean[1:], strict=False):
        onsets, bounds = history.origins("trigger", term.cause)[0], timeline.to_ticks(term[2:])
        young, old = (np.searchsorted(onsets, ticks - bound) for bound in bounds)
        triggers.append((term.cause, young, young - old, value))
        additive += (young - old) * value
    unit = np.exp(-log_ratio) / additive
    yield everyone, "", np.full(len(ticks), -1), unit * model.mean[0]
    for cause, young, size, value in triggers:
        n_named = np.where((unit * value >= _LEAST_SHARE) | (size == 1), np.minimum(size, _MOST_NAMED), 0)
        events, back = ranks(n_named)
        yield events, cause, young[events] - 1 - back, unit[events] * value
        events = np.flatnonzero(size > n_named)
        yield events, cause, np.full(len(events), -1), (unit * value * (size - n_named))[events]


def _raising_factors(model: LabelModel, history: EventHistory, ticks: np.ndarray) -> Iterator[_Shares]:
    for term, value in zip(model.structure.terms, model.mean[1:], strict=False):
        onsets, _, until = history.origins(*term[:2])
        if term.kind != "trigger" and value > 1 and len(onsets):
            latest, (lower, upper) = np.searchsorted(onsets, ticks) - 1, history.timeline.to_ticks(term[2:])
            age = ticks - onsets[latest]
            events = np.flatnonzero((latest >= 0) & (ticks <= until[latest]) & (age > lower) & (age <= upper))
            yield events, term.cause, latest[events], np.full(len(events), np.log(value))


def _raising_parents(model: LabelModel, timeline: Timeline, ticks: np.ndarray) -> Iterator[_Shares]:
    traced = trace(timeline, model.effect, model.structure.parents, model.setting.asked.summary)
    known = dict(zip(model.states, model.mean, strict=False))
    rate = np.array(
        [known[state] if state in known else np.divide(*model.state_prior(state)) for state in traced.states]
    )
    state = traced.path.state_at(ticks)
    for cause, pairs in traced.contrasts.items():
        log_ratio = np.zeros(len(rate))
        log_ratio[pairs[:, 0]] = np.log(rate[pairs[:, 0]] / rate[pairs[:, 1]])
        events = np.flatnonzero(log_ratio[state] > 0)
        yield (
            events,
            cause,
            np.searchsorted(timeline.onsets(cause, model.effect), ticks[events]) - 1,
            log_ratio[state[events]],
        )


def _named(log: EventLog, table: pd.DataFrame) -> pd.DataFrame:
    events, labels = log.to_frame(), pd.Series(log.labels, dtype=str)
    named = events.loc[table["event"], ["stream", "time", "label"]].reset_index(drop=True)
    return named.assign(
        cause=labels.reindex(table["cause"]).array,
        cause_time=events["time"].reindex(table["parent"]).array,
        probability=table["probability"].to_numpy(),
    )


def _trees(log: EventLog, table: pd.DataFrame) -> pd.DataFrame:
    """An event is a root if it is more likely than not to come from the background, or from no single event."""
    is_single = table["parent"] >= 0
    is_caused = table["probability"].where(is_single, 0).groupby(table["event"]).transform("sum") > 0.5
    best = table[is_single == is_caused].drop_duplicates("event").reset_index(drop=True)
    root = np.arange(log.n_events)
    root[best["event"]] = np.where(best["parent"] >= 0, best["parent"], best["event"])
    while (root != root[root]).any():
        root = root[root]
    root = root[best["event"]]
    return _named(log, best).assign(
        root=pd.Index(log.labels, dtype=str).take(log.label_index[root]),
        root_time=shown(log.times[root], log.timezone),
        tree_size=np.bincount(root, minlength=log.n_events)[root],
    )
