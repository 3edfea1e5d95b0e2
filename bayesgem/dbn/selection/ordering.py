"""Search for the order of the variables, with each one's parents chosen by stepwise regression."""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn.selection import stepwise
from bayesgem.dbn.selection.child import non_gaussianity

_MAX_PASSES = 8
_MARGIN = 1e-3
# A strong edge's weight has a wider prior than the costs allow for. Without this, the third edge of a collider that
# is turned the wrong way would come too cheap.
_STRONG_EDGE_COST, _STRONG_GAIN = 2.0, 20.0


class Candidates(NamedTuple):
    """What the search knows of one variable.

    Attributes
    ----------
    inputs : int, shape (candidates,)
    columns : shape (candidates + 1, rows)
        One feature per candidate, then the target.
    costs : shape (candidates,)
        The gain in log-likelihood that each must bring; minus infinity for a required edge.
    chosen : bool, shape (candidates,)
        Where the stepwise regression starts.
    """

    inputs: np.ndarray
    columns: np.ndarray
    costs: np.ndarray
    chosen: np.ndarray


class _Choice(NamedTuple):
    offered: int  # bit masks over the variables at lag 0
    taken: int
    score: float
    regression: stepwise.Regression


class _Scorer:
    """One variable's best parents among those before it in an order, remembered."""

    def __init__(self, candidates: Candidates, n_variables: int) -> None:
        self.inputs, self.costs = candidates.inputs, candidates.costs
        self.columns = candidates.columns - candidates.columns.mean(axis=1, keepdims=True, dtype=float)
        self.n_rows = self.columns.shape[1]
        self.bits = [(place, 1 << i) for place, i in enumerate(self.inputs.tolist()) if i < n_variables]
        self.relevant = sum(bit for _, bit in self.bits)
        self.required = sum(bit for place, bit in self.bits if self.costs[place] == -np.inf)
        self.finite_costs = np.where(np.isfinite(self.costs), self.costs, 0)
        self.known: dict[int, _Choice] = {}
        start = stepwise.on_features(self.columns @ self.columns.T / self.n_rows, candidates.chosen)
        self.solved = [self._solve(self.relevant, start)]

    def choose(self, before: int) -> _Choice:
        offered = before & self.relevant
        if offered not in self.known:
            wider = [choice for choice in self.solved if not offered & ~choice.offered]
            nearest = min(wider, key=lambda choice: (choice.taken & ~offered).bit_count())
            # Withdrawing candidates that were not taken changes nothing.
            if nearest.taken & ~offered:
                nearest = self._solve(offered, nearest.regression)
                self.solved.append(nearest)
            self.known[offered] = nearest
        return self.known[offered]

    def _solve(self, offered: int, start: stepwise.Regression) -> _Choice:
        costs = self.costs.copy()
        costs[[place for place, bit in self.bits if not offered & bit]] = np.inf
        regression = stepwise.improve(start, self.n_rows, costs)
        residuals = self.columns[-1] - regression.coefficients @ self.columns[:-1]
        score = -self.n_rows / 2 * np.log(regression.variance) - self.finite_costs @ regression.chosen
        score += non_gaussianity(residuals) - 1e9 * (self.required & ~offered).bit_count()
        # Near misses on either side stand for the parent sets that are almost as good.
        gains = np.abs(regression.gains(self.n_rows))
        score += np.log1p(np.exp(-np.abs(gains - costs))).sum()
        score -= _STRONG_EDGE_COST * regression.chosen @ (gains / (gains + _STRONG_GAIN))
        taken = sum(bit for place, bit in self.bits if regression.chosen[place])
        return _Choice(offered, taken, score, regression)


def search_order(candidates: list[Candidates], order: np.ndarray) -> tuple[np.ndarray, list[stepwise.Regression]]:
    """Move single variables to their best places in the order, and turn edges round, until nothing gains.

    Returns the order and each variable's regression under it. The start must respect the required edges.
    """
    scorers = [_Scorer(own, len(candidates)) for own in candidates]
    sequence = order.tolist()
    for _ in range(_MAX_PASSES):
        previous = sequence
        for variable in previous:
            sequence = _best_insertion(scorers, sequence, variable)
        for variable in previous:
            sequence = _best_tuck(scorers, sequence, variable)
        if sequence == previous:
            break
    choices = _choices(scorers, sequence)
    return np.array(sequence), [choices[variable].regression for variable in range(len(sequence))]


def _choices(scorers: list[_Scorer], sequence: list[int], before: int = 0) -> dict[int, _Choice]:
    choices = {}
    for variable in sequence:
        choices[variable] = scorers[variable].choose(before)
        before |= 1 << variable
    return choices


def _best_tuck(scorers: list[_Scorer], sequence: list[int], variable: int) -> list[int]:
    """Put one of a variable's effects before it, with that effect's ancestors.

    A collider that starts the wrong way round needs several variables to move at once.
    """
    place = sequence.index(variable)
    before = sum(1 << other for other in sequence[:place])
    choices = _choices(scorers, sequence[place:], before)
    best, best_gain = sequence, _MARGIN
    for end, effect in enumerate(sequence[place:], place):
        if not choices[effect].taken & 1 << variable:
            continue
        stretch, moved = sequence[place : end + 1], 1 << effect
        for other in reversed(stretch):
            moved |= choices[other].taken & ~(1 << variable) if moved & 1 << other else 0
        tucked = sorted(stretch, key=lambda other: not moved & 1 << other)
        gain = sum(own.score - choices[other].score for other, own in _choices(scorers, tucked, before).items())
        if gain > best_gain:
            best, best_gain = [*sequence[:place], *tucked, *sequence[end + 1 :]], gain
    return best


def _best_insertion(scorers: list[_Scorer], sequence: list[int], variable: int) -> list[int]:
    """Walk the variable from the last place to the first, and leave it where the total score is highest."""
    others = [other for other in sequence if other != variable]
    own, bit = scorers[variable], 1 << variable
    before = (1 << len(sequence)) - 1 - bit
    totals, passed = [own.choose(before).score], 0.0
    for other in reversed(others):
        before ^= 1 << other
        if scorers[other].relevant & bit:
            passed += scorers[other].choose(before | bit).score - scorers[other].choose(before).score
        totals.append(passed + own.choose(before).score)
    totals.reverse()
    best = max(range(len(totals)), key=totals.__getitem__)
    if totals[best] <= totals[sequence.index(variable)] + _MARGIN:
        return sequence
    return [*others[:best], variable, *others[best:]]
