"""Hold simulations at the level of the fitted log.

Rates are fitted given the real history. A model that fits only roughly, when it runs on its own events, visits its
busiest states far more often than the log did, and can make many times too many events. Each label's rates are then
scaled until replicas of the log have its counts.
"""

import warnings
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from bayesgem.errors import DataWarning
from bayesgem.gem.prediction.draws import event_cap, posterior_dynamics
from bayesgem.gem.prediction.intensity import Graph
from bayesgem.gem.prediction.schedules import schedule_of
from bayesgem.gem.prediction.simulation import simulate
from bayesgem.gem.search.model_builder import ModelBuilder
from bayesgem.messages import listed

_ROUNDS = 12
_REPLICAS = (2, 12)
_EVENTS_PER_ROUND = 400_000
# A label is off if its count is missed by this factor, and by this many Poisson standard deviations.
_FACTOR, _DEVIATIONS = 1.3, 5.0

_known: WeakKeyDictionary[ModelBuilder, np.ndarray] = WeakKeyDictionary()


def level_factors(builder: ModelBuilder, graphs: Sequence[Graph]) -> np.ndarray:
    """The factor on each label's rates, shape (labels,). All are 1 if the model reproduces its log."""
    if builder not in _known:
        _known[builder] = _match_counts(builder, graphs)
    factors = _known[builder]
    if (factors != 1).any():
        worst = [builder.problem.labels[at] for at in np.argsort(-np.abs(np.log(factors)))[:3]]
        warnings.warn(
            "Run on its own events, the model does not reproduce the counts of its log, so its rates were scaled to "
            f"match them, most for {listed(worst)}. Treat the result as rough; check() shows the unscaled model.",
            DataWarning,
            stacklevel=4,
        )
    return factors


def _match_counts(builder: ModelBuilder, graphs: Sequence[Graph]) -> np.ndarray:
    timeline, rng = builder.problem.timeline, np.random.default_rng(0)
    observed = np.array([len(own) for own in timeline.outcomes]) + 1.0
    schedule, log_factors = schedule_of(builder, timeline), np.zeros(len(observed))
    n_replicas, cap = int(np.clip(_EVENTS_PER_ROUND // observed.sum(), *_REPLICAS)), event_cap(builder, schedule)
    drawn = list(posterior_dynamics(builder, graphs, timeline, timeline.n_streams, n_replicas, rng))
    for round_ in range(_ROUNDS):
        runs = (
            simulate(own.scaled(np.exp(log_factors)), schedule, rng, max_events=cap, keep_events=False) for own in drawn
        )
        totals = np.concatenate([run.counts.sum(axis=1) for run in runs]) + 1.0
        excess = np.log(totals.mean(axis=0) / observed)
        is_off = np.abs(excess) > np.maximum(np.log(_FACTOR), _DEVIATIONS / np.sqrt(observed))
        # Replicas on both sides of the count show chance, not a wrong level.
        is_clear = is_off & (np.abs(np.sign(totals - observed).sum(axis=0)) == n_replicas)
        if round_ == 0 and not is_clear.any():
            break
        # Feedback multiplies every change, so the steps are short, and shorten as the noise takes over.
        log_factors -= excess.clip(-1, 1) * np.minimum(observed / 30, 1) / (2 + round_ / 3)
    return np.exp(log_factors)
