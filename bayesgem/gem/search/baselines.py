"""Propose a label's multipliers by the period, the stream's age, calendar time and covariates."""

import math
from collections.abc import Collection, Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dposv

from bayesgem.gem.arrays import owners, running, total_by
from bayesgem.gem.model.frailty import log_survival
from bayesgem.gem.model.structure import Profile, trend_basis
from bayesgem.gem.search.candidate import CONCENTRATIONS, Candidate, LabelData, period_score
from bayesgem.gem.search.moves import Move
from bayesgem.gem.search.partitions import CUT, best_pieces, refined
from bayesgem.gem.search.scanning import expected_by_delay, observed_by_delay

_EVEN_BINS, _FEWEST_STEPS = 32, 8
_QUANTILES = 4
# A trend's coefficients have about this prior variance, in units of the information that one event gives.
_HIGHEST_DEGREE, _TREND_VARIANCE = 3, 0.1


def baseline_moves(candidate: Candidate, skipped: Collection[tuple[str, str]]) -> Iterator[Move]:
    data = candidate.data
    if "period" in data.baselines and ("period", "period") not in skipped:
        yield _period_move(candidate)
    for kind in (profile for profile in data.profiles if (profile, profile) not in skipped):
        yield _profile_move(candidate, kind) or Move(kind, kind, -np.inf, True, {})
    held = {profile.name for profile in candidate.structure.profiles if profile.kind == "covariate"}
    for name in (
        name for name in data.blocks.timeline.log.covariates if name not in held and ("covariate", name) not in skipped
    ):
        profile, count, expected, gain = weigh_covariate(candidate, name)
        if profile.size > 1:
            values = (profile.concentration + count) / (profile.concentration + expected)
            yield Move("covariate", name, gain + log_prior(data, profile), True, _start(profile, values), profile)


def log_prior(data: LabelData, profile: Profile) -> float:
    """The log prior odds of a profile. A first cut may be anywhere on its grid."""
    if profile.trend:
        return data.log_odds(profile.kind) + len(profile.trend) * _log_prior_of_degree(data)
    cuts = 0.0 if profile.kind == "covariate" else CUT * (profile.size - 2) - np.log(_EVEN_BINS / 2)
    return data.log_odds(profile.kind) + float(cuts)


def _log_prior_of_degree(data: LabelData) -> float:
    """Occam's factor for one coefficient of a trend."""
    return -0.5 * math.log1p(len(data.blocks.timeline.outcomes_of(data.effect)) * _TREND_VARIANCE) - 1


def weigh_covariate(candidate: Candidate, name: str) -> tuple[Profile, np.ndarray, np.ndarray, float]:
    """Return a covariate's profile, each level's observed and expected events, and the log Bayes factor.

    The counts are effective ones: under a frailty, a stream says only so much about its level, however long it is.
    """
    blocks, point = candidate.data.blocks, candidate.point
    profile = _levels_of(blocks.timeline.log.covariates[name])
    level = profile.levels_in(blocks.timeline.log.covariates)
    stream = owners(blocks.stream_offset)
    count, expected = (
        total_by(stream, values, len(level)) for values in (point.likelihood.block_counts, point.expected)
    )
    frailty = candidate.structure.frailty
    weight = 1.0 if frailty is None else frailty.concentration / (frailty.concentration + expected)
    count, expected = (total_by(level + 1, values * weight, profile.size + 1)[1:] for values in (count, expected))
    expected *= (count.sum() + 1) / (expected.sum() + 1)
    gains = _gains(count, expected)
    return (
        profile._replace(concentration=float(CONCENTRATIONS[gains.argmax()])),
        count,
        expected,
        _averaged(gains[4:-2]),
    )


def _levels_of(values: pd.Series) -> Profile:
    """Text and a few numbers are levels themselves. Other numbers are cut at their quartiles."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        levels = tuple(map(str, values.cat.remove_unused_categories().cat.categories))
    elif len(distinct := np.unique(values.dropna())) <= _QUANTILES + 1:
        levels = tuple(distinct[1:].tolist())
    else:
        cuts = np.quantile(values.dropna(), np.arange(1, _QUANTILES) / _QUANTILES, method="higher")
        levels = tuple(np.unique(np.maximum(cuts, distinct[1])).tolist())
    return Profile("covariate", str(values.name), levels, 1.0)


def _period_move(candidate: Candidate) -> Move:
    layout, clock, held = candidate.layout, candidate.data.blocks.clock, candidate.structure.period
    assert clock is not None
    count = np.bincount(layout.event_part, minlength=clock.cycle.n_parts).astype(float)
    expected = clock.ticks_by_part(layout.path, 0 * layout.path.span, 1, candidate.rate_measure.height)[0]
    odds, now = candidate.data.log_odds("period"), -expected.sum()
    if held is not None and candidate.parts is not None:
        now = float(period_score(count, candidate.parts, np.array(held))) + odds - expected @ candidate.parts
    # The multipliers are centred on 1, and the rates take up the rest.
    a, flat = CONCENTRATIONS[:, None], (count.sum() + 0.5) / (expected.sum() + 0.5)
    level = np.full_like(a, np.mean((count + 0.5) / (expected + 0.5 / flat)))
    for _ in range(4):
        parts = (a + count) / (a + level * expected)
        level, parts = level * parts.mean(axis=1, keepdims=True), parts / parts.mean(axis=1, keepdims=True)
    scores = period_score(count, parts, a) + odds + count.sum() * np.log(level[:, 0]) - level[:, 0] * (parts @ expected)
    best, without = int(scores.round(6).argmax()), count.sum() * np.log(flat) - flat * expected.sum()
    period, scale = ((float(a[best, 0]), parts[best]), level[best, 0]) if scores[best] > without else (None, flat)
    values = {key: candidate.values[key] * scale for key in layout.keys[: layout.n_additive] if key in candidate.values}
    gain = max(scores[best], without) - now if period or held else 0.0
    return Move("period", "period", gain, held is None, values, period=period)


def _profile_move(candidate: Candidate, kind: str) -> Move | None:
    """The best of a few steps anywhere, a smooth trend over many even ones, and nothing."""
    data, timeline = candidate.data, candidate.data.blocks.timeline
    held = next((profile for profile in candidate.structure.profiles if profile.kind == kind), None)
    cuts, (grid, even) = np.array(held.cuts if held else []), _grids(candidate, kind, held)
    origins, ticks = data.history.origins(kind, kind), timeline.ticks_in(grid)
    ticks[0], ticks[-1] = ticks[0] - 2, ticks[-1] + 2
    count = observed_by_delay(*origins, ticks, candidate.layout.outcomes)
    expected, now = expected_by_delay(*origins, ticks, candidate.rate_measure), 0.0

    def by_piece(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        piece = np.searchsorted(cuts, grid[:-1] + 1e-6 * np.diff(grid), side="right")
        return total_by(piece, count, len(cuts) + 1), total_by(piece, expected, len(cuts) + 1)

    def move_to(profile: Profile) -> Move:
        (count, expected), a = by_piece(np.array(profile.cuts)), profile.concentration
        gain = _gains(count, expected, np.array([a]), profile.centre)[0] + log_prior(data, profile) - now
        values = (a + count) / (a / profile.centre + expected)
        return Move(kind, kind, gain, held is None, _start(profile, values), profile)

    if held is not None:
        values = np.array([candidate.values[held[:3], at] for at in range(held.size)])
        expected /= values[np.searchsorted(cuts, grid[:-1] + 1e-6 * np.diff(grid), side="right")]
        now = move_to(held).gain
    a = held.concentration if held and not held.trend else 2.0
    sums, ending = (running(count), running(expected)), np.r_[np.full(len(count), -np.inf), 0]
    for _ in range(1 if held else 2):
        steps = grid[best_pieces(*sums, a, ending)[1][1:, 0]]
        a = float(CONCENTRATIONS[_gains(*by_piece(steps)).argmax()])
    if not len(steps):
        return held and Move(kind, kind, max(-now, 1.0), False, {})
    options = [Profile(kind, kind, tuple(steps.tolist()), a), *_trends(kind, even, *by_piece(even))]
    return max(map(move_to, options), key=lambda move: round(move.gain, 6))


def _grids(candidate: Candidate, kind: str, held: Profile | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the places for cuts, with both ends of the range, and the even cuts of a trend."""
    data, timeline, n_events = candidate.data, candidate.data.blocks.timeline, len(candidate.layout.outcomes)
    zero, step = data.history.origins(kind, kind)[0][timeline.span_stream], timeline.step(data.effect)
    low, high = (
        float(values) * timeline.tick
        for values in ((timeline.span_start - zero).min(), (timeline.span_end - zero).max())
    )

    def placed(points: np.ndarray) -> np.ndarray:
        points = points if step is None else np.rint(points / step) * step
        return np.unique(points[(points > low) & (points < high)])

    points = np.linspace(low, high, _EVEN_BINS + 1)
    even = placed(points[:: 1 if n_events > 5000 else 2 if n_events > 500 else 4])
    if kind == "age":
        first = timeline.exposure / (timeline.n_streams * (n_events + 10))
        points = np.append(points, high / 2 ** np.arange(5.5, max(np.log2(high / first), 5.5)))
    cuts = np.array(held.cuts if held and not held.trend else [])
    return refined(np.concatenate([[low], placed(points), [high]]), cuts, step), even


def _trends(kind: str, cuts: np.ndarray, count: np.ndarray, expected: np.ndarray) -> Iterator[Profile]:
    """Fit log-polynomials of rising degree by Newton's method."""
    coefficients = np.array([np.log((count.sum() + 0.5) / (expected.sum() + 0.5))])
    for degree in range(1, min(_HIGHEST_DEGREE, len(count) // 2 - 1) + 1):
        basis, coefficients = trend_basis(len(count), degree), np.append(coefficients, 0.0)
        ridge = np.diag([1e-6, *[1.0] * degree])
        for _ in range(6):
            mean = expected * np.exp(basis @ coefficients)
            step = dposv(basis.T * mean @ basis + ridge, (count - mean) @ basis - ridge @ coefficients)[1]
            coefficients += step / max(longest := np.abs(step).max(), 1)
            if longest < 0.03:
                break
        profile = Profile(kind, kind, tuple(cuts.tolist()), 1.0, tuple(coefficients[1:].tolist()))
        # Each step cuts every stream once more. So steps are joined in pairs, if that loses less than a nat.
        coarse, seen, due = profile, count, expected
        while len(seen) % 2 == 0 and len(seen) >= 2 * _FEWEST_STEPS:
            joined, fine = seen[::2] + seen[1::2], np.log(coarse.centre)
            if joined @ (fine[::2] - fine[1::2]) ** 2 / 8 > 1:
                break
            coarse, seen, due = coarse._replace(cuts=coarse.cuts[1::2]), joined, due[::2] + due[1::2]
        yield _with_concentration(coarse, seen, due)


def _with_concentration(profile: Profile, count: np.ndarray, expected: np.ndarray) -> Profile:
    """The multipliers must stay as free as the trend is uncertain."""
    options = np.append(CONCENTRATIONS[2 * count.mean() > CONCENTRATIONS], 2 * count.mean() + 1)
    scaled = expected * (count.sum() + 0.5) / (expected @ (centre := profile.centre) + 0.5)
    return profile._replace(concentration=float(options[_gains(count, scaled, options, centre).argmax()]))


def _gains(
    count: np.ndarray, expected: np.ndarray, concentrations: np.ndarray = CONCENTRATIONS, centre: Any = 1.0
) -> np.ndarray:
    """The log Bayes factor of multipliers under each concentration. Their common level costs only once."""
    each = log_survival(count, expected * centre, concentrations[:, None]).sum(axis=1) + (count * np.log(centre)).sum()
    return each + expected.sum() + 0.5 * np.log1p(count.sum() / (concentrations * max(len(count), 1)))


def _averaged(gains: np.ndarray) -> float:
    return float(np.logaddexp.reduce(gains) - np.log(len(gains)))


def _start(profile: Profile, values: np.ndarray) -> dict[Hashable, float]:
    return {(profile[:3], at): value for at, value in enumerate(values.tolist())}
