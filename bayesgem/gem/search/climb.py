"""Climb one label's posterior over baselines and curves: scan for moves, fit the best together, and prune."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln

from bayesgem.gem.model.structure import KINDS, Structure
from bayesgem.gem.search import baselines
from bayesgem.gem.search.candidate import Candidate
from bayesgem.gem.search.curves.choices import CurveChoices
from bayesgem.gem.search.curves.shapes import reshape
from bayesgem.gem.search.moves import Move, applied, moved

_MAX_ROUNDS = 14
# A round adds at most this many curves and baselines, each with at least this share of the best one's gain.
_MOST_NEW, _LEAST_SHARE = 6, 0.1
# A better shape is worth the time to fit it if it promises this many nats, plus so many per event.
_LEAST_GAIN, _LEAST_GAIN_PER_EVENT = 0.5, 1.5e-3
# A part of the structure is fitted without if a rough estimate puts its worth below this many nats.
_DOUBTFUL = 3.0
# Whole curves are exchanged only in structures of up to so many terms, where that is quick.
_FEW_TERMS, _RESHAPES = 12, 3


class _Removal(NamedTuple):
    move: Move
    columns: list[int]


def climb(
    candidate: Candidate, curves: CurveChoices | None = None, max_rounds: int = _MAX_ROUNDS, *, is_last: bool = True
) -> Candidate:
    """Improve the baselines and, given their choices, the curves. `curves` keeps what is learned of each cause.

    Unless this climb `is_last`, the thorough scan that would end it is left to the next one, which starts with one.
    """
    failed = curves.failed if curves else set()
    stuck: set[tuple[str, str]] = set()
    settled: set[tuple[str, str]] = set()
    proven: set[tuple[int, ...]] = set()
    least = _LEAST_GAIN + _LEAST_GAIN_PER_EVENT * len(candidate.layout.outcomes)
    candidate, thorough = _pruned(candidate, curves, proven), True
    for _ in range(max_rounds):
        # What had nothing to gain is left alone until the rest has come to a halt.
        skipped = stuck if thorough else stuck | settled
        proposed = [*baselines.baseline_moves(candidate, skipped)]
        proposed += curves.moves(candidate, skipped, thorough, _MOST_NEW) if curves else ()
        batch = _batch([move for move in proposed if not move.is_new or move[:2] not in failed], least)
        settled = (settled | {move[:2] for move in proposed}) - {move[:2] for move in batch}
        if not any(move.is_new for move in batch) and sum(move.gain for move in batch) < 2 * least:
            if thorough or not is_last:
                break
            thorough = True
            continue
        thorough, before = curves is None, log_posterior(candidate, curves)
        vars(candidate).pop("measures", None)  # They are as large as the path, and the next scan is of another fit.
        while batch:
            trial = _pruned(moved(candidate, batch), curves, proven)
            change = log_posterior(trial, curves) - before
            kept = {
                *trial.structure.curves,
                *(profile[:2] for profile in trial.structure.profiles),
                ("period", "period"),
            }
            failed.update(move[:2] for move in batch if move.is_new and move[:2] not in kept)
            if change > 0.05:
                candidate = trial
                break
            del trial
            if len(batch) == 1 or change > -1:
                for move in batch:
                    (failed if move.is_new else stuck).add(move[:2])
                break
            batch = batch[: len(batch) // 2]
    return candidate


def with_plain_triggers(candidate: Candidate, curves: CurveChoices) -> Candidate:
    """Try a trigger in place of each cause's factors. No single move leads there, as either mimics the other."""

    def score(fitted: Candidate) -> float:
        return round(log_posterior(fitted, curves), 6)

    for cause in candidate.structure.causes if len(candidate.structure.terms) <= _FEW_TERMS else ():
        moves = [Move(kind, cause, 0.0, False, {}) for kind in KINDS[1:] if (kind, cause) in candidate.structure.curves]
        if cause not in curves.causes or not moves:
            continue
        rest = candidate.held_without(candidate.columns_of(cause))
        (row,), (by_kind,) = curves.screen(rest, [cause])
        # The screen's figure for a trigger is a lower bound.
        if not by_kind[0] > 0.9 * by_kind.max() > 0:
            continue
        if ("trigger", cause) not in candidate.structure.curves:
            if not (entry := curves.entry(rest, cause, row, np.append(by_kind[0], [-np.inf] * 2))):
                continue
            moves.append(entry)
        trial = moved(candidate, moves)
        for _ in range(_RESHAPES):
            if (move := reshape(trial, trial.structure.curves["trigger", cause], curves.delays)).gain < _LEAST_GAIN:
                break
            trial = moved(trial, [move])
        candidate = max(candidate, _pruned(trial, curves, set()), key=score)
    return candidate


def doubts(candidate: Candidate, curves: CurveChoices) -> dict[int, float]:
    """By column, roughly the probability that a curve is better off without one of its several triggers."""
    parts = (removal for removal in _removals(candidate, curves) if removal.move.values)
    return {part.columns[0]: float(expit(-_worth(candidate, part, curves))) for part in parts}


def log_posterior(candidate: Candidate, curves: CurveChoices | None) -> float:
    return candidate.log_evidence + _log_prior(candidate, candidate.structure, curves)


def _log_prior(candidate: Candidate, structure: Structure, curves: CurveChoices | None) -> float:
    total = sum(baselines.log_prior(candidate.data, profile) for profile in structure.profiles)
    return total + (curves.log_prior(structure) if curves else 0.0)


def _batch(moves: list[Move], least: float) -> list[Move]:
    moves = sorted(
        (move for move in moves if move.gain > (0 if move.is_new else least)), key=lambda m: -round(m.gain, 6)
    )
    new = [move for move in moves if move.is_new][:_MOST_NEW]
    chosen = {move[:2] for move in new if move.gain > _LEAST_SHARE * new[0].gain}
    return [move for move in moves if not move.is_new or move[:2] in chosen]


def _pruned(candidate: Candidate, curves: CurveChoices | None, proven: set[tuple[int, ...]]) -> Candidate:
    """Drop what the fit does better without, one part at a time, as two parts may stand in for each other."""
    worths = [(_worth(candidate, removal, curves), removal) for removal in _removals(candidate, curves)]
    for worth, (move, columns) in sorted(worths, key=lambda item: round(item[0], 6)):
        mark = tuple(hash(candidate.layout.keys[at]) for at in columns)
        if worth > _DOUBTFUL or (mark in proven and worth > -_DOUBTFUL) or not candidate.mode.free[columns].any():
            continue
        left = {key: value for key, value in move.values.items() if key in candidate.columns}
        structure = applied(candidate.structure, move._replace(values=left))
        needed = _log_prior(candidate, structure, curves) - _log_prior(candidate, candidate.structure, curves)
        trial = candidate.without(columns, structure, needed)
        if (loss := log_posterior(candidate, curves) - log_posterior(trial, curves)) < 0:
            if curves and move.name in curves.causes and move.name not in structure.causes:
                curves.reject(move.name, loss)
            candidate = trial
        elif loss > _DOUBTFUL:
            proven.add(mark)
    return candidate


def _removals(candidate: Candidate, curves: CurveChoices | None) -> Iterator[_Removal]:
    columns = candidate.columns
    for (kind, cause), terms in candidate.structure.curves.items() if curves else ():
        yield _Removal(Move(kind, cause, 0.0, False, {}), [columns[term] for term in terms])
        for term in terms if kind == "trigger" and len(terms) > 1 else ():
            yield _Removal(
                Move(kind, cause, 0.0, False, {other: 0.0 for other in terms if other != term}), [columns[term]]
            )
    for profile in candidate.structure.profiles:
        yield _Removal(Move(*profile[:2], 0.0, False, {}), [columns[profile[:3], at] for at in range(profile.size)])


def _worth(candidate: Candidate, removal: _Removal, curves: CurveChoices | None) -> float:
    """Roughly what the log posterior would lose: Wald's statistic, less the price of the parameters."""
    move, at = removal
    values, covariance = candidate.point.values[at], candidate.mode.covariance[at][:, at]
    shape, scaled = candidate.mode.shape[at], candidate.mode.rate[at] * values
    distance = np.ones(len(at)) if at[0] < candidate.layout.n_additive else np.log(values)
    wald = distance @ (np.linalg.solve(covariance, distance) - scaled * distance) / 2
    density = (shape * np.log(scaled) - scaled - gammaln(shape) + candidate.log_share[at]).sum()
    worth = float(max(wald, 0) + density + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2)
    if curves and move[:2] in candidate.structure.curves:
        return worth + curves.log_prior_of_part(candidate.structure, move)
    return worth + next(
        baselines.log_prior(candidate.data, profile)
        for profile in candidate.structure.profiles
        if profile[:2] == move[:2]
    )
