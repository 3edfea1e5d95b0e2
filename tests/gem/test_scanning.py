"""The sums by delay and the best pieces, against their definitions."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest

import bayesgem as bg
from bayesgem.gem.model.structure import KINDS, Profile, Structure, Term, in_order
from bayesgem.gem.options import choose_baselines
from bayesgem.gem.search.candidate import State, fit_candidate
from bayesgem.gem.search.curves.sums import sums_by_cause
from bayesgem.gem.search.partitions import CUT, best_pieces, log_gain
from bayesgem.gem.search.scanning import expected_by_delay, observed_by_delay, pairs_by_delay
from bayesgem.gem.search.space import SearchSpace

TERMS = [
    ("trigger", "A", 0, 3),
    ("trigger", "A", 2, 9),
    ("factor", "B", 0, 4),
    ("factor", "B", 4, 30),
    ("sequel", "C", 1, 6),
]


def fitted(seed, is_periodic):
    """A rate on whole times with ties, so that every integral is a sum over ticks."""
    rng = np.random.default_rng(seed)
    columns = {"stream": rng.integers(3, size=150), "time": rng.integers(200, size=150)}
    frame = pd.DataFrame({**columns, "label": rng.choice(list("ABC"), 150)})
    setting = bg.fit_gem(frame, parents={}, baseline="shared", start=0, end=210)._average.setting
    space = SearchSpace(
        setting.timeline, setting.asked, *choose_baselines(setting.timeline, ["stream", 24], "marginal")
    )
    parts = rng.uniform(0.5, 2, space.cycle.n_parts) if is_periodic else None
    terms, profile = in_order(Term(*own) for own in TERMS), Profile("age", "age", (50.0, 120.0), 2.0)
    return fit_candidate(space.data("C"), State(Structure("C", (), terms, (profile,), 1.0), {}, parts))


def acting(candidate, kind, cause, ticks, cuts):
    """How many of the cause's events act at each tick from within each cut."""
    origin, _, until = candidate.data.history.origins(kind, cause)
    delay = ticks[:, None] - origin
    return np.stack([((delay > 0) & (delay <= cut) & (ticks[:, None] <= until)).sum(axis=1) for cut in cuts], axis=1)


@pytest.mark.parametrize("is_periodic", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_sums_by_delay_equal_sums_over_every_tick(seed, is_periodic):
    candidate = fitted(seed, is_periodic)
    blocks, values, outcomes = candidate.data.blocks, candidate.values, candidate.layout.outcomes
    timeline = blocks.timeline
    ticks = np.concatenate(
        [np.arange(a + 1, b + 1) for a, b in zip(timeline.span_start, timeline.span_end, strict=True)]
    )
    span, age = timeline.span_of(ticks), ticks - timeline.stream_birth[timeline.stream_of(ticks)]
    additive, factors = np.full(len(ticks), values["state", ()]), candidate.point.smoothed.mean[blocks.span_block[span]]
    factors *= candidate.point.values[-3:][np.searchsorted([50, 120], age)]
    factors *= candidate.parts[blocks.clock.part_of(ticks, span)] if is_periodic else 1
    for term in TERMS:
        times = np.diff(acting(candidate, *term[:2], ticks, term[2:]))[:, 0]
        if term[0] == "trigger":
            additive += values[term] * times
        else:
            factors *= values[term] ** times

    cuts, events = np.array([0, 1, 2, 3, 5, 8, 20, 70, timeline.reach]), np.searchsorted(ticks, outcomes)
    causes = [0, 1, 2] if seed else [2, 0]
    sums = sums_by_cause(candidate, np.array(causes), cuts)
    for row, cause in enumerate(timeline.labels[at] for at in causes):
        for number, kind in enumerate(KINDS):
            x, origins = acting(candidate, kind, cause, ticks, cuts), candidate.data.history.origins(kind, cause)
            seen = x[events] / (1 if number else additive[events, None])
            expected, along = (factors * (additive if number else 1)) @ x, candidate.measures[not number]
            assert sums.count[number, row] == pytest.approx(seen.sum(axis=0))
            assert sums.expected[number, row] == pytest.approx(expected, abs=1e-9)
            assert expected_by_delay(*origins, cuts[2:], along) == pytest.approx(np.diff(expected[2:]), abs=1e-9)
            if number:
                assert observed_by_delay(*origins, cuts, outcomes).cumsum() == pytest.approx(seen.sum(axis=0)[1:])
                continue
            assert pairs_by_delay(origins[0], cuts, outcomes, candidate.event_weights)[1] == pytest.approx(
                seen.T @ seen
            )
            assert sums.square[0, row] == pytest.approx((seen**2).sum(axis=0))
            assert sums.square[2, row, 2:] == pytest.approx(((seen[:, 2:] - seen[:, :-2]) ** 2).sum(axis=0))


@pytest.mark.parametrize("seed", range(20))
def test_the_best_pieces_are_the_best_of_all_partitions(seed):
    rng = np.random.default_rng(seed)
    expected = rng.exponential(10 ** rng.uniform(0, 3), 9)
    count = rng.poisson(expected * rng.gamma(2, 0.5, 3).repeat(3)).astype(float)
    count, expected = (np.append(0, own.cumsum()) for own in (count, expected))
    scores = [
        CUT * n + sum(log_gain(count[b] - count[a], expected[b] - expected[a], 2.0) for a, b in pairwise([0, *cuts, 9]))
        for n in range(9)
        for cuts in combinations(range(1, 9), n)
    ]
    assert best_pieces(count, expected, 2.0, np.append(np.full(9, -np.inf), 0))[0] == pytest.approx(max(scores))
