"""Simulate from the posterior: whole logs, and the counts that may follow a history."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.errors import InputError
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.prediction.draws import (
    MAX_EVENTS,
    draw_counts,
    event_cap,
    expected_events,
    number_of_draws,
    posterior_dynamics,
    summarise_counts,
    warn_if_capped,
)
from bayesgem.gem.prediction.intensity import Graph, aligned
from bayesgem.gem.prediction.levels import level_factors
from bayesgem.gem.prediction.schedules import as_log, new_streams, schedule_after, schedule_of, whole_steps
from bayesgem.gem.prediction.simulation import simulate
from bayesgem.gem.search.model_builder import ModelBuilder
from bayesgem.gem.states.timeline import lay_out


def forecast(
    builder: ModelBuilder,
    graphs: Sequence[Graph],
    history: Any,
    horizon: Any,
    *,
    draws: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Count each label's events within `horizon` after the end of each stream of `history`.

    Each draw takes a graph, its rates, and the stream's multipliers given its history, and then simulates the stream.

    Returns
    -------
    DataFrame
        stream, label, mean, and the central 90% interval of the count from lower to upper.
    """
    whole_number("seed", seed, 0)
    fitted = builder.problem.timeline
    log = aligned(fitted.log, history)
    schedule = schedule_after(builder, log, whole_steps(fitted, horizon, "horizon"))
    evidence = None
    # A history of single instants says nothing about the multipliers.
    with contextlib.suppress(InputError):
        evidence = lay_out(log, like=fitted)
    n_draws = number_of_draws(builder, schedule, log.n_streams, draws, 200, 2000)
    rng, factors = np.random.default_rng(seed), level_factors(builder, graphs)
    counts = draw_counts(builder, graphs, schedule, evidence, log.n_streams, n_draws, rng, factors)
    names = {"stream": np.repeat(log.streams, len(log.labels)), "label": np.tile(log.labels, log.n_streams)}
    return pd.DataFrame({**names, **summarise_counts(counts)})


def simulate_log(
    builder: ModelBuilder,
    graphs: Sequence[Graph],
    *,
    n_streams: int | None = None,
    duration: Any = None,
    max_events: int | None = None,
    seed: int = 0,
) -> EventLog:
    """Draw one graph and its parameters from the posterior, and a log from those.

    Parameters
    ----------
    n_streams, duration : optional
        With neither, the fitted streams are drawn again, with their own spans, opening events and multipliers. With
        either, the streams are new and start without a history; the other defaults to that of the fitted log.
    max_events : int, optional
        A stream that reaches this many events ends there, with a warning. By default it is far above what the fitted
        log suggests.
    """
    for name, value in (("n_streams", n_streams), ("max_events", max_events)):
        if value is not None:
            whole_number(name, value, 1)
    whole_number("seed", seed, 0)
    fitted, rng = builder.problem.timeline, np.random.default_rng(seed)
    is_replica = n_streams is None and duration is None
    layout = fitted.log if is_replica else new_streams(fitted, n_streams or fitted.n_streams, duration)
    layout = replace(layout, end_declared=np.ones(len(layout.span_end), bool), notes=("Simulated from the posterior.",))
    timeline = lay_out(layout, like=fitted)
    schedule = schedule_of(builder, timeline)
    if (expected := expected_events(builder, schedule)) > MAX_EVENTS:
        raise InputError(f"That would be about {expected:,.0f} events; the limit is {MAX_EVENTS:,}. Ask for less.")
    graph = graphs[int(rng.integers(len(graphs)))]
    (dynamics,) = posterior_dynamics(builder, [graph], fitted if is_replica else None, layout.n_streams, 1, rng)
    cap = max_events or event_cap(builder, schedule)
    drawn = simulate(dynamics.scaled(level_factors(builder, graphs)), schedule, rng, max_events=cap)
    warn_if_capped(drawn.capped, cap, "Their spans end there. Raise max_events to go on.")
    return as_log(timeline, schedule, drawn)
