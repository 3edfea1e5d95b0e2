"""Sample lag-0 orders and parent sets, given each variable's fitted families.

A set of parents is a bit mask over a variable's candidates. Its evidence is the best that any fitted family within it
gives, with the other members added as linear terms. A line gives way to any larger family within the set, or the
errors of long extrapolations would decide. Nothing here depends on the number of rows.
"""

from typing import NamedTuple

import numpy as np

from bayesgem.compiled import kernel

MOST_CANDIDATES = 62
UNAVAILABLE = 1e100  # an information so large that its Occam factor keeps a candidate out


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


@kernel
def spread(gram: np.ndarray, slots: np.ndarray, whole: np.ndarray) -> None:
    """Put a family's Gram matrix into that of all candidates, in which each of its own has a slot or -1."""
    for k in range(len(whole)):
        whole[k, k] = UNAVAILABLE
    for row in range(len(gram)):
        for column in range(len(gram)):
            if (row == len(slots) or slots[row] >= 0) and (column == len(slots) or slots[column] >= 0):
                whole[slots[row] if row < len(slots) else -1, slots[column] if column < len(slots) else -1] = gram[
                    row, column
                ]


@kernel
def _regress(gram: np.ndarray, n_rows: float, added: int, work: np.ndarray, flips: np.ndarray) -> float:
    """The log Bayes factor of the ``added`` candidates, by the sweep operator; and in ``flips`` that of each change."""
    last = len(gram) - 1
    chosen = [k for k in range(last) if added >> k & 1]
    squares, cross = work[last], work[last + 1]
    for c in range(last + 1):
        squares[c], cross[c] = gram[c, c] + (c < last), gram[last, c]
        for row, k in enumerate(chosen):
            work[row, c] = gram[k, c] + (c == k)
    log_determinant = 0.0
    for row, k in enumerate(chosen):
        pivot = max(work[row, k], 1.0)
        log_determinant, slope = log_determinant + np.log(pivot), work[row, last] / pivot
        for c in range(last + 1):
            squares[c] -= work[row, c] ** 2 / pivot
            cross[c] -= slope * work[row, c]
            work[row, c] /= pivot
        for other in range(0 if len(flips) else row + 1, len(chosen)):
            if other != row:
                share = work[other, k]
                for c in range(last + 1):
                    work[other, c] -= share * work[row, c]
                work[other, k] = -share / pivot
        work[row, k] = 1 / pivot
    left = max(squares[last], 1e-12 * gram[last, last])
    for k in range(len(flips)):
        information = max(squares[k], 1.0)
        flips[k] = -(np.log(information) + n_rows * np.log(max(1 - cross[k] ** 2 / information / left, 1e-12))) / 2
    for row, k in enumerate(chosen[: len(flips)]):
        flips[k] = -(np.log(work[row, k]) + n_rows * np.log1p(work[row, last] ** 2 / work[row, k] / left)) / 2
    return -(log_determinant + n_rows * np.log(left / gram[last, last])) / 2


@kernel
def _log_prior(scores: Scores, effect: int, parents: int) -> float:
    total = 0.0
    for k in range(scores.log_odds.shape[1]):
        if parents >> k & 1:
            is_first = parents & scores.siblings[effect, k] & ((1 << k) - 1) == 0
            total += scores.log_odds[effect, k] + scores.pair_log_odds[effect, k] * is_first
    return total


@kernel
def evaluate(scores: Scores, effect: int, parents: int) -> np.ndarray:
    """The change in the log posterior if each candidate enters or leaves, and last the log posterior itself."""
    size = scores.log_odds.shape[1]
    work, flips, result = np.empty((size + 2, size + 1)), np.empty(size), np.full(size + 1, -np.inf)
    near = np.empty(scores.first[effect + 1] - scores.first[effect], np.int64)
    n_near = 0
    for family in range(scores.first[effect], scores.first[effect + 1]):
        lacking = scores.parents[family] & ~parents
        if not lacking & (lacking - 1):
            near[n_near] = family
            n_near += 1
    for family in near[:n_near]:
        own = scores.parents[family]
        lacking = own & ~parents
        # The changes that this family can speak for, and in the last bit the parents themselves.
        speaks = lacking if lacking else ~own
        for at in range(n_near if scores.is_line[family] else 0):
            larger = scores.parents[near[at]]
            if larger != own and own & ~larger == 0:
                speaks &= ~(larger & ~parents) if larger & ~parents else larger
        if not speaks:
            continue
        wanted = flips[: 0 if lacking else size]
        value = scores.log_evidence[family] + _regress(
            scores.gram[family], scores.n_rows[family], parents & ~own, work, wanted
        )
        for k in range(size + 1):
            if speaks >> k & 1:
                result[k] = max(result[k], value + (flips[k] if k < len(wanted) else 0))
    for k in range(size):
        log_odds = scores.log_odds[effect, k] + scores.pair_log_odds[effect, k] * (
            parents & scores.siblings[effect, k] == 0
        )
        result[k] += (-log_odds if parents >> k & 1 else log_odds) - result[size]
    result[size] += _log_prior(scores, effect, parents)
    return result


@kernel
def _remembered(scores: Scores, known: dict, effect: int, parents: int) -> np.ndarray:
    if (effect, parents) not in known:
        known[effect, parents] = evaluate(scores, effect, parents)
    return known[effect, parents]


@kernel
def _mode(scores: Scores, known: dict, effect: int, allowed: int) -> tuple[int, float]:
    """The best ``allowed`` parents by steepest ascent, and the log posterior mass at them and their neighbours."""
    parents, best = 0, -np.inf
    for family in range(scores.first[effect], scores.first[effect + 1]):
        own = scores.parents[family]
        value = -np.inf if own & ~allowed else scores.log_evidence[family] + _log_prior(scores, effect, own)
        if value > best:
            parents, best = own, value
    while True:
        changes, step, gain = _remembered(scores, known, effect, parents), -1, 1e-6
        for k in range(len(changes) - 1):
            if allowed >> k & 1 and changes[k] > gain:
                step, gain = k, changes[k]
        # Among nearly collinear candidates, rounding can make both a change and its reverse look like gains.
        if step < 0 or not _remembered(scores, known, effect, parents ^ 1 << step)[-1] > changes[-1]:
            break
        parents ^= 1 << step
    nearby = 1.0
    for k in range(len(changes) - 1):
        if allowed >> k & 1 and changes[k] > -6:
            nearby *= 1 + np.exp(min(changes[k], 0))
    return parents, changes[-1] + np.log(nearby)


@kernel
def _allowed(scores: Scores, effect: int, may_precede: np.ndarray) -> int:
    mask = 0
    for k, cause in enumerate(scores.instant[effect]):
        if scores.log_odds[effect, k] > -np.inf and (cause < 0 or may_precede[cause]):
            mask |= 1 << k
    return mask


@kernel
def _mass(scores: Scores, known: dict, masses: dict, effect: int, allowed: int) -> float:
    mass = masses.get((effect, allowed), np.inf)
    if mass == np.inf:
        mass = masses[effect, allowed] = _mode(scores, known, effect, allowed)[1]
    return mass


@kernel
def _pick(log_weights: np.ndarray, uniform: float) -> int:
    totals = np.cumsum(np.exp(log_weights - log_weights.max()))
    return int((totals <= uniform * totals[-1]).sum())


@kernel
def sample_orders(
    scores: Scores, starts: np.ndarray, powers: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Population annealing over orders, each given as the variables' places, shape (chains, variables).

    In a sweep each variable draws a new place among the others, under the posterior raised to that sweep's power.
    Where the power rises, the chains are resampled. Returns the places and their log posteriors after each sweep.
    """
    n_chains, n_variables = starts.shape
    known, masses = {(-1, 0): np.zeros(0)}, {(-1, 0): 0.0}
    bit = np.zeros((n_variables, n_variables), np.int64)
    for effect in range(n_variables):
        for k, cause in enumerate(scores.instant[effect]):
            if cause >= 0 and scores.log_odds[effect, k] > -np.inf:
                bit[effect, cause] = 1 << k
    places, totals = np.zeros((len(powers), n_chains, n_variables), np.int64), np.zeros((len(powers), n_chains))
    allowed, sequence, weights = np.zeros(n_variables, np.int64), np.zeros(n_variables, np.int64), np.zeros(n_variables)
    for sweep, power in enumerate(powers):
        offset = rng.random()
        for chain in range(n_chains):
            place = places[sweep, chain]
            parent = _pick((power - powers[sweep - 1]) * totals[sweep - 1], (chain + offset) / n_chains) if sweep else 0
            for variable in range(n_variables):
                place[variable] = places[sweep - 1, parent, variable] if sweep else starts[chain, variable]
            for variable in range(n_variables):
                allowed[variable] = _allowed(scores, variable, place < place[variable])
            for moved in range(n_variables):
                own = allowed[moved]
                for other in range(n_variables):
                    own &= ~bit[moved, other]
                    sequence[place[other] - (place[other] > place[moved]) if other != moved else -1] = other
                own_mass, passed = _mass(scores, known, masses, moved, own), 0.0
                weights[0] = own_mass
                for at, other in enumerate(sequence[:-1]):
                    if bit[moved, other]:
                        own |= bit[moved, other]
                        own_mass = _mass(scores, known, masses, moved, own)
                    if bit[other, moved]:
                        passed += _mass(scores, known, masses, other, allowed[other] & ~bit[other, moved])
                        passed -= _mass(scores, known, masses, other, allowed[other] | bit[other, moved])
                    weights[at + 1] = own_mass + passed
                place[moved] = _pick(power * weights, rng.random())
                for at, other in enumerate(sequence[:-1]):
                    later, earlier = (other, moved) if at >= place[moved] else (moved, other)
                    place[other] = at + (later == other)
                    allowed[later] |= bit[later, earlier]
                    allowed[earlier] &= ~bit[earlier, later]
            for variable in range(n_variables):
                totals[sweep, chain] += _mass(scores, known, masses, variable, allowed[variable])
    return places, totals


@kernel
def best_parents(scores: Scores, effects: np.ndarray, may_precede: np.ndarray) -> np.ndarray:
    """The most probable parents of each effect, when the causes in its row of ``may_precede`` can act at lag 0."""
    known, parents = {(-1, 0): np.zeros(0)}, np.zeros(len(effects), np.int64)
    for i, effect in enumerate(effects):
        parents[i] = _mode(scores, known, effect, _allowed(scores, effect, may_precede[i]))[0]
    return parents


@kernel
def sample_parents(
    scores: Scores, effect: int, places: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One Gibbs sweep over a variable's parents for each order.

    Returns the parents drawn, and each candidate's log odds given the others, shape (orders, candidates).
    """
    known, chains, size = {(-1, 0): np.zeros(0)}, {-1: 0}, scores.log_odds.shape[1]
    draws, log_odds = np.zeros(len(places), np.int64), np.full((len(places), size), -np.inf)
    for draw, place in enumerate(places):
        allowed = _allowed(scores, effect, place < place[effect])
        parents = chains[allowed] if allowed in chains else _mode(scores, known, effect, allowed)[0]
        # Drawing one parent anew lets causes that stand in for each other trade places.
        members = [k for k in range(size) if parents >> k & 1]
        if len(members):
            parents ^= 1 << members[int(rng.random() * len(members))]
            changes = _remembered(scores, known, effect, parents)[:size].copy()
            for k in range(size):
                changes[k] = changes[k] if (allowed & ~parents) >> k & 1 else -np.inf
            parents |= 1 << _pick(changes, rng.random())
        changes = _remembered(scores, known, effect, parents)
        for k in range(size):
            if allowed >> k & 1:
                log_odds[draw, k] = -changes[k] if parents >> k & 1 else changes[k]
                if rng.random() * (1 + np.exp(-changes[k])) < 1:
                    parents ^= 1 << k
                    changes = _remembered(scores, known, effect, parents)
        draws[draw] = chains[allowed] = parents
    return draws, log_odds
