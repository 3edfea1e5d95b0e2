"""Run known models over fresh streams, within the limits of one call."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.errors import InputError
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.prediction.forecasting import MAX_EVENTS
from bayesgem.gem.prediction.schedules import as_log, numbered
from bayesgem.gem.prediction.simulation import Simulator, Variant
from bayesgem.gem.states.cycle import Cycle
from bayesgem.gem.states.endings import Endings
from bayesgem.gem.states.summaries import Summary
from bayesgem.gem.states.timeline import Conventions, lay_out

_MAX_STREAMS = 10_000_000
# A first run stops each stream at this share of its events.
_TRIAL = 0.01


def check_streams(n_streams: int) -> None:
    whole_number("`n_streams`", n_streams, 1, _MAX_STREAMS)


def check_size(n_events: float) -> None:
    if n_events > MAX_EVENTS:
        raise InputError(
            f"That would be about {n_events:,.0f} events, and one call may simulate {MAX_EVENTS:,}. "
            "Lower the rates, `duration` or `n_streams`."
        )


def draw_log(
    variants: Sequence[Variant],
    lengths: np.ndarray,
    level: np.ndarray,
    rng: np.random.Generator,
    *,
    starts: np.ndarray | float = 0.0,
    covariates: pd.DataFrame | None = None,
    summary: Summary | None = None,
    cycle: Cycle | None = None,
    resolution: float | None = None,
) -> EventLog:
    """Draw streams of some `lengths`, without a history, under multipliers `level` of shape (streams, labels)."""
    names, none, declared = numbered("s", len(lengths)), np.zeros(0, np.int32), np.ones(len(lengths), bool)
    # Spans are closed, so a rounded one ends on its last tick.
    lengths = lengths if resolution is None else (np.ceil(lengths / resolution - 1e-6) - 1) * resolution
    starts, labels = np.full(len(names), starts, float), tuple(variant.structure.effect for variant in variants)
    spans = np.arange(len(names), dtype=np.int32), starts, starts + lengths, declared, declared
    known = pd.DataFrame() if covariates is None else covariates.set_axis(pd.Index(names))
    log = EventLog(labels, names, none, none, np.zeros(0), *spans, covariates=known)
    timeline = lay_out(log, like=Conventions(resolution, Endings((), {}, ()), {}, (), 0.0))
    if timeline.rounded:
        timeline = replace(
            timeline,
            span_start=timeline.stream_zero - 1,
            span_end=timeline.stream_zero + np.rint(lengths / timeline.tick).astype(np.int64),
            span_stream=np.arange(len(names)),
        )
    simulator, streams = (
        Simulator(timeline, [[variant] for variant in variants], 1, summary, cycle),
        slice(0, len(names)),
    )
    cap = max(int(_TRIAL * MAX_EVENTS / len(names)), 20)
    drawn = simulator.run(streams, level[None], rng, max_events=cap)
    if drawn.capped.any():
        # Those streams' pace so far says how many events there would be.
        pace = np.where(drawn.capped[0], lengths / timeline.tick / np.maximum(drawn.end[0], 1e-9), 1)
        check_size(float(drawn.counts[0].sum(axis=1) @ pace))
        drawn = simulator.run(streams, level[None], rng, max_events=cap * int(2 / _TRIAL))
        check_size(np.inf if drawn.capped.any() else 0)
    return as_log(timeline, drawn)
