"""Sample lag-0 orders and parent sets, given each variable's fitted families.

A set of parents is a bit mask over a variable's candidates. Its evidence is the best that any fitted family within it
gives, with the other members added as linear terms. A line gives way to any larger family within the set, or the
errors of long extrapolations would decide. Nothing here depends on the number of rows.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesgem.compiled import loop

MOST_CANDIDATES = 62
UNAVAILABLE = 1e100  # an information so large that its Occam factor keeps a candidate out
_SLOTS_PER_VARIABLE = 1024
_NEVER = -37.0  # log odds below the resolution of a uniform draw


class Scores(NamedTuple):
    """All that the sampler knows.

    Attributes
    ----------
    first : int, shape (variables + 1,)
        Where each variable's families start. One of them has no parents.
    parents, log_evidence, n_rows, is_line : shape (families,)
    gram : shape (families, candidates + 1, candidates + 1)
        Cross-products of the candidates, scaled so that their coefficients have standard normal priors, and of the
        family's residual, last.
    instant : int, shape (variables, candidates)
        The cause if the candidate is at lag 0, and else -1.
    log_odds : shape (variables, candidates)
        Minus infinity for padding.
    siblings, pair_log_odds : shape (variables, candidates)
        The same cause at other lags, and what is added once for a cause that has any edge.
    """

    first: np.ndarray
    parents: np.ndarray
    log_evidence: np.ndarray
    n_rows: np.ndarray
    is_line: np.ndarray
    gram: np.ndarray
    instant: np.ndarray
    log_odds: np.ndarray
    siblings: np.ndarray
    pair_log_odds: np.ndarray


class Memory(NamedTuple):
    """Results by variable and set of parents, in hash tables in which a newcomer replaces what it collides with.

    Attributes
    ----------
    keys : int, shape (2, slots, 2)
        For the ``changes`` that `evaluate` gave, and for the ``masses`` of sets that an order allows.
    work, flips, members, near
        Room for `evaluate`.
    """

    keys: np.ndarray
    changes: np.ndarray
    masses: np.ndarray
    work: np.ndarray
    flips: np.ndarray
    members: np.ndarray
    near: np.ndarray

    @classmethod
    def empty(cls, scores: Scores, n_variables: int) -> Memory:
        size, n_slots = scores.log_odds.shape[1], _SLOTS_PER_VARIABLE * n_variables + 1
        tables = np.full((2, n_slots, 2), -1), np.empty((n_slots, size + 1)), np.empty(n_slots)
        room = np.empty((size + 2, size + 1)), np.empty(size), np.empty(size, int), np.empty(len(scores.parents), int)
        return cls(*tables, *room)


@loop
def spread(gram: np.ndarray, slots: np.ndarray, whole: np.ndarray) -> None:
    """Put a family's Gram matrix into a larger one. Each candidate has a slot or -1; the residual stays last."""
    whole[-1, -1] = gram[-1, -1]
    for row in range(len(slots)):
        if slots[row] >= 0:
            whole[slots[row], -1], whole[-1, slots[row]] = gram[row, -1], gram[-1, row]
            for column in range(len(slots)):
                if slots[column] >= 0:
                    whole[slots[row], slots[column]] = gram[row, column]


@loop
def _slot(keys: np.ndarray, effect: int, parents: int) -> tuple[int, bool]:
    """Claim a place in a table, and say whether it holds the result already."""
    slot = (parents % 1_000_000_007 * 1_000_003 + effect) % 998_244_353 * 48_271 % len(keys)
    is_known = keys[slot, 0] == effect and keys[slot, 1] == parents
    keys[slot, 0], keys[slot, 1] = effect, parents
    return slot, is_known


@loop
def _regress(gram: np.ndarray, n_rows: float, added: int, memory: Memory, wanted: int) -> float:
    """The log Bayes factor of the ``added`` candidates, by the sweep operator; in ``flips``, the ``wanted`` ones'."""
    work, flips, chosen, last, n_chosen = memory.work, memory.flips, memory.members, len(gram) - 1, 0
    for k in range(last):
        if added >> k & 1:
            source, target = gram[k], work[n_chosen]
            for c in range(last + 1):
                target[c] = source[c]
            target[k], chosen[n_chosen] = target[k] + 1, k
            n_chosen += 1
    squares, cross = work[last], work[last + 1]
    for c in range(last + 1):
        squares[c], cross[c] = gram[c, c] + (c < last), gram[last, c]
    log_determinant = 0.0
    for row in range(n_chosen):
        k, source = chosen[row], work[row]
        inverse = 1 / max(source[k], 1.0)
        log_determinant, slope = log_determinant - math.log(inverse), source[last] * inverse
        for c in range(last + 1):
            squares[c] -= source[c] * source[c] * inverse
        for c in range(last + 1):
            cross[c] -= slope * source[c]
        for c in range(last + 1):
            source[c] *= inverse
        for other in range(0 if wanted else row + 1, n_chosen):
            if other != row:
                target, share = work[other], work[other, k]
                for c in range(last + 1):
                    target[c] -= share * source[c]
                target[k] = -share * inverse
        source[k] = inverse
    left = max(squares[last], 1e-12 * gram[last, last])
    for k in range(last if wanted else 0):
        if squares[k] == UNAVAILABLE:
            flips[k] = -math.log(UNAVAILABLE) / 2
        elif (wanted & ~added) >> k & 1:
            information = max(squares[k], 1.0)
            unexplained = max(1 - cross[k] * cross[k] / (information * left), 1e-12)
            flips[k] = -(math.log(information) + n_rows * math.log(unexplained)) / 2
    for row in range(n_chosen if wanted else 0):
        variance, slope = work[row, chosen[row]], work[row, last]
        flips[chosen[row]] = -(math.log(variance) + n_rows * math.log1p(slope * slope / variance / left)) / 2
    return -(log_determinant + n_rows * math.log(left / gram[last, last])) / 2


@loop
def _log_prior(scores: Scores, effect: int, parents: int) -> float:
    total, rest = 0.0, parents
    while rest:
        # The lowest bit is a power of two, whose float has its place as the exponent.
        lowest = rest & -rest
        k, rest = (np.float64(lowest).view(np.int64) >> 52) - 1023, rest ^ lowest
        is_first = parents & scores.siblings[effect, k] & (lowest - 1) == 0
        total += scores.log_odds[effect, k] + scores.pair_log_odds[effect, k] * is_first
    return total


@loop
def evaluate(scores: Scores, memory: Memory, effect: int, parents: int) -> int:
    """The change in the log posterior if each candidate enters or leaves, and last the log posterior itself.

    Returns its slot among the memory's ``changes``, where it stays until the next call.
    """
    slot, is_known = _slot(memory.keys[0], effect, parents)
    size, result, near, n_near = scores.log_odds.shape[1], memory.changes[slot], memory.near, 0
    if is_known:
        return slot
    for k in range(size + 1):
        result[k] = -math.inf
    for family in range(scores.first[effect], scores.first[effect + 1]):
        lacking = scores.parents[family] & ~parents
        if not lacking & (lacking - 1):
            near[n_near] = family
            n_near += 1
    for i in range(n_near):
        family = near[i]
        fitted = scores.parents[family]
        lacking = fitted & ~parents
        # The changes that this family can speak for, and in the last bit the parents themselves.
        speaks = lacking if lacking else ~fitted
        for at in range(n_near if scores.is_line[family] else 0):
            larger = scores.parents[near[at]]
            if larger != fitted and fitted & ~larger == 0:
                speaks &= ~(larger & ~parents) if larger & ~parents else larger
        if not speaks:
            continue
        wanted, value = 0 if lacking else speaks, scores.log_evidence[family]
        value += _regress(scores.gram[family], scores.n_rows[family], parents & ~fitted, memory, wanted)
        for k in range(size + 1):
            if speaks >> k & 1:
                result[k] = max(result[k], value + (memory.flips[k] if wanted and k < size else 0.0))
    for k in range(size):
        is_alone = parents & scores.siblings[effect, k] == 0
        log_odds = scores.log_odds[effect, k] + scores.pair_log_odds[effect, k] * is_alone
        result[k] += (-log_odds if parents >> k & 1 else log_odds) - result[size]
    result[size] += _log_prior(scores, effect, parents)
    return slot


@loop
def mode(scores: Scores, memory: Memory, effect: int, allowed: int) -> tuple[int, float]:
    """The best ``allowed`` parents by steepest ascent, and the log posterior mass at them and their neighbours."""
    size, trial, best = scores.log_odds.shape[1], allowed & 0, -math.inf
    for family in range(scores.first[effect], scores.first[effect + 1]):
        if not scores.parents[family] & ~allowed:
            value = scores.log_evidence[family] + _log_prior(scores, effect, scores.parents[family])
            if value > best:
                trial, best = scores.parents[family], value
    parents, best, nearby = trial, -math.inf, 1.0
    while True:
        changes = memory.changes[evaluate(scores, memory, effect, trial)]
        # Among nearly collinear candidates, rounding can make both a change and its reverse look like gains.
        if not changes[size] > best:
            return parents, best + math.log(nearby)
        parents, best, nearby, gain = trial, changes[size], 1.0, 1e-6
        for k in range(size):
            if allowed >> k & 1 and changes[k] > -6:
                nearby *= 1 + (math.exp(changes[k]) if changes[k] < 0 else 1.0)
                if changes[k] > gain:
                    trial, gain = parents ^ 1 << k, changes[k]


@loop
def _mass(scores: Scores, memory: Memory, effect: int, allowed: int) -> float:
    slot, is_known = _slot(memory.keys[1], effect, allowed)
    if not is_known:
        memory.masses[slot] = mode(scores, memory, effect, allowed)[1]
    return memory.masses[slot]


@loop
def _pick(log_weights: np.ndarray, power: float, uniform: float) -> int:
    """Draw an index, with the weights raised to a power. They are overwritten."""
    most, total = -math.inf, 0.0
    for k in range(len(log_weights)):
        most = max(most, log_weights[k])
    for k in range(len(log_weights)):
        exponent = power * (log_weights[k] - most)
        log_weights[k] = math.exp(exponent) if exponent > _NEVER else 0.0
        total += log_weights[k]
    left = uniform * total
    for k in range(len(log_weights)):
        left -= log_weights[k]
        if left < 0:
            return k
    return len(log_weights) - 1


@loop
def sweep_order(
    scores: Scores,
    memory: Memory,
    bit: np.ndarray,
    place: np.ndarray,
    allowed: np.ndarray,
    power: float,
    uniforms: np.ndarray,
    sequence: np.ndarray,
    weights: np.ndarray,
) -> float:
    """Let each variable draw a new ``place`` among the others, under the posterior raised to a ``power``.

    ``bit`` (effect, cause) has the mask of each lag-0 candidate, and ``allowed`` follows the order. ``sequence`` and
    ``weights`` are room to work in. Returns the order's log posterior.
    """
    n_variables, total = len(place), 0.0
    for moved in range(n_variables):
        causes = allowed[moved]
        for other in range(n_variables):
            causes &= ~bit[moved, other]
            sequence[place[other] - (place[other] > place[moved]) if other != moved else -1] = other
        mass, passed = _mass(scores, memory, moved, causes), 0.0
        weights[0] = mass
        for at in range(n_variables - 1):
            other = sequence[at]
            if bit[moved, other]:
                causes |= bit[moved, other]
                mass = _mass(scores, memory, moved, causes)
            if bit[other, moved]:
                passed += _mass(scores, memory, other, allowed[other] & ~bit[other, moved])
                passed -= _mass(scores, memory, other, allowed[other] | bit[other, moved])
            weights[at + 1] = mass + passed
        place[moved] = _pick(weights, power, uniforms[moved])
        for at in range(n_variables - 1):
            other = sequence[at]
            later, earlier = (other, moved) if at >= place[moved] else (moved, other)
            place[other] = at + (later == other)
            allowed[later] |= bit[later, earlier]
            allowed[earlier] &= ~bit[earlier, later]
    for variable in range(n_variables):
        total += _mass(scores, memory, variable, allowed[variable])
    return total


@loop
def sample_parents(
    scores: Scores,
    memory: Memory,
    effect: int,
    allowed: np.ndarray,
    earlier: np.ndarray,
    uniforms: np.ndarray,
    draws: np.ndarray,
    log_odds: np.ndarray,
) -> None:
    """One Gibbs sweep over a variable's parents for each set that an order has ``allowed``.

    A draw goes on from the ``earlier`` one with the same set, or at -1 from the mode. ``uniforms`` has two more columns
    than there are candidates. Fills in the ``draws``, and each candidate's ``log_odds`` given the others.
    """
    size, weights = scores.log_odds.shape[1], memory.flips
    for draw in range(len(allowed)):
        parents = draws[earlier[draw]] if earlier[draw] >= 0 else mode(scores, memory, effect, allowed[draw])[0]
        # Drawing one parent anew lets causes that stand in for each other trade places.
        if parents:
            for k in range(size):
                weights[k] = 0.0 if parents >> k & 1 else -math.inf
            parents ^= 1 << _pick(weights, 1.0, uniforms[draw, size])
            changes = memory.changes[evaluate(scores, memory, effect, parents)]
            for k in range(size):
                weights[k] = changes[k] if (allowed[draw] & ~parents) >> k & 1 else -math.inf
            parents |= 1 << _pick(weights, 1.0, uniforms[draw, size + 1])
        changes = memory.changes[evaluate(scores, memory, effect, parents)]
        for k in range(size):
            if allowed[draw] >> k & 1:
                log_odds[draw, k] = -changes[k] if parents >> k & 1 else changes[k]
                if changes[k] > _NEVER and uniforms[draw, k] * (1 + math.exp(-changes[k])) < 1:
                    parents ^= 1 << k
                    changes = memory.changes[evaluate(scores, memory, effect, parents)]
        draws[draw] = parents
