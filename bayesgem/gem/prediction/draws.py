"""Draw graphs and rates from the posterior, and the counts that they produce."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayesgem.arguments import whole_number
from bayesgem.errors import DataWarning, InputError
from bayesgem.gem.prediction.intensity import Graph, tallied_on
from bayesgem.gem.prediction.simulation import Dynamics, Schedule, simulate
from bayesgem.gem.rates.estimates import INTERVAL, budgeted_draws
from bayesgem.gem.rates.label_model import LabelModel
from bayesgem.gem.rates.multipliers import Parameters, expected_counts
from bayesgem.gem.search.model_builder import ModelBuilder
from bayesgem.gem.states.timeline import Timeline
from bayesgem.messages import counted

MAX_EVENTS = 100_000_000
MAX_COUNTS = 250_000_000
# By default the draws of a forecast or a check cost about this many visits to a label: a few seconds.
_EFFORT = 200_000_000


def number_of_draws(
    builder: ModelBuilder, schedule: Schedule, n_streams: int, asked: int | None, least: int, most: int
) -> int:
    """The draws asked for, or else as many as a few seconds allow, within limits."""
    n_labels, expected = len(builder.problem.labels), expected_events(builder, schedule)
    if asked is not None:
        whole_number("draws", asked, 1)
    draws = asked or int(np.clip(_EFFORT / ((3 * expected + 15 * n_streams) * (n_labels + 10)), least, most))
    if draws * expected > 10 * MAX_EVENTS or draws * n_streams * n_labels > MAX_COUNTS:
        raise InputError(
            f"{counted(draws, 'draw')} of {counted(n_streams, 'stream')} would simulate about {draws * expected:,.0f} "
            f"events into {draws * n_streams * n_labels:,} counts; the limits are {10 * MAX_EVENTS:,} and "
            f"{MAX_COUNTS:,}. Ask for fewer draws, fewer streams or less time."
        )
    return draws


def draw_counts(
    builder: ModelBuilder,
    graphs: Sequence[Graph],
    schedule: Schedule,
    evidence: Timeline | None,
    n_streams: int,
    n_draws: int,
    rng: np.random.Generator,
    factors: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Posterior predictive counts, (draws, streams, labels), with the streams' multipliers given `evidence`."""
    cap = event_cap(builder, schedule)
    runs = [
        simulate(dynamics.scaled(factors), schedule, rng, max_events=cap, keep_events=False)
        for dynamics in posterior_dynamics(builder, graphs, evidence, n_streams, n_draws, rng)
    ]
    advice = "The counts are too low there. A state that was never observed may need a narrower prior."
    warn_if_capped(np.concatenate([run.capped for run in runs]), cap, advice)
    return np.concatenate([run.counts for run in runs])


def summarise_counts(counts: np.ndarray) -> dict[str, np.ndarray]:
    """The mean and an interval that holds at least 90% of the draws, which lie along the first axis; flattened."""
    flat = counts.reshape(len(counts), -1)
    lower, upper = np.quantile(flat, INTERVAL, axis=0, method="inverted_cdf").astype(np.int64)
    return {"mean": flat.mean(axis=0), "lower": lower, "upper": upper}


def posterior_dynamics(
    builder: ModelBuilder,
    graphs: Sequence[Graph],
    evidence: Timeline | None,
    n_streams: int,
    n_draws: int,
    rng: np.random.Generator,
) -> Iterator[Dynamics]:
    """Share the draws evenly among the graphs. A label's model that several graphs have is sampled once for all."""
    shares = Counter(builder.models(graphs[at]) for at in np.resize(rng.permutation(len(graphs)), n_draws).tolist())
    totals: Counter[LabelModel] = Counter()
    for models, share in shares.items():
        totals.update(dict.fromkeys(models, share))
    drawn = {model: _draw_label(builder, model, evidence, n_streams, total, rng) for model, total in totals.items()}
    for models, share in shares.items():
        own = [(drawn[model], slice(totals[model] - share, totals[model])) for model in models]
        totals.subtract(dict.fromkeys(models, share))
        yield Dynamics(
            labels=builder.problem.labels,
            parents=[model.parents for model in models],
            rates=lambda label, state, own=own: own[label][0].rate(state)[own[label][1]],  # type: ignore[misc]
            stream_multiplier=np.stack([draws.streams[rows] for draws, rows in own], axis=-1),
            part_multiplier=np.stack([draws.parts[rows] for draws, rows in own], axis=-1),
            summary=builder.problem.summary,
            resolution=builder.problem.timeline.resolution,
            cycle=builder.cycle,
        )


def expected_events(builder: ModelBuilder, schedule: Schedule) -> float:
    fitted = builder.problem.timeline
    return fitted.log.n_events / fitted.exposure * float((schedule.end - schedule.start).sum())


def event_cap(builder: ModelBuilder, schedule: Schedule) -> int:
    """Events per stream: a hundred times what the longest stream would get, and ten times the busiest fitted one."""
    fitted, longest = builder.problem.timeline, np.bincount(schedule.stream, schedule.end - schedule.start).max()
    busiest = np.bincount(fitted.log.stream_index, minlength=1).max()
    return int(min(1000 + 10 * busiest + 100 * fitted.log.n_events / fitted.exposure * longest, MAX_EVENTS))


def warn_if_capped(capped: np.ndarray, cap: int, advice: str) -> None:
    if capped.any():
        share = f"{capped.sum():,} of {counted(capped.size, 'simulated stream')}"
        warnings.warn(f"{share} reached the cap of {cap:,} events. {advice}", DataWarning, stacklevel=5)


@dataclass(frozen=True, eq=False)
class _LabelDraws:
    """Rates by state, (draws,), and multipliers per stream and part, (draws, streams) and (draws, parts)."""

    rate: Callable[[Hashable], np.ndarray]
    streams: np.ndarray
    parts: np.ndarray


def _draw_label(
    builder: ModelBuilder,
    model: LabelModel,
    evidence: Timeline | None,
    n_streams: int,
    n_draws: int,
    rng: np.random.Generator,
) -> _LabelDraws:
    rate, parts = budgeted_draws(model, n_draws, rng)
    by_state = dict(zip(model.tally.states, rate.T, strict=True))

    def rate_of(state: Hashable) -> np.ndarray:
        if state not in by_state:
            count, duration = model.state_prior(state)
            by_state[state] = rng.gamma(count, 1 / duration, n_draws)
        return by_state[state]

    streams = np.broadcast_to(1.0, (n_draws, n_streams))
    if (concentration := model.stream_concentration) is not None:
        count, expected = np.zeros(n_streams), np.zeros(n_streams)
        if evidence is not None:
            own = model if evidence is builder.problem.timeline else tallied_on(builder, model, evidence)
            rates = np.stack([rate_of(state) for state in own.tally.states], axis=-1)
            count, expected = own.stream_counts, expected_counts(own, Parameters(rates, parts))
        streams = rng.standard_gamma(concentration + count, (n_draws, n_streams)) / (concentration + expected)
    return _LabelDraws(rate_of, streams, np.broadcast_to(parts, (n_draws, model.n_parts)))
