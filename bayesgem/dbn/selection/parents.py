"""Choose one variable's parents and the shape of its network by their evidence."""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn.selection import child
from bayesgem.dbn.selection.child import Fitted, Shape
from bayesgem.dbn.selection.evidence import InputTraits, Tests, interacting_pair, weigh_inputs

_WANDERING = 100.0  # rows times novelty is about 10 for a random walk, and grows with the rows for any other series
_NEAR_MISS = 4.0
_CLEAR_CASE = 15.0
_FEW_UNITS = 3
_MOST_RETESTED = 12  # parents; among more, each retest is dear and one parent says little of how steep the curves are
_NO_SLOPE = 0.4  # as a correlation between a parent and what it adds
_MAX_RESHAPES = 4
_ROWS_PER_PARENT = 5
_WORTH_THREADS = 2500
MAX_PARENTS = 60


class Sample(NamedTuple):
    """The data and settings that every choice of parents shares.

    Attributes
    ----------
    windows : shape (inputs, rows)
    observed : bool, shape (variables, rows)
        Whether each target was observed rather than imputed.
    rows, position : int, shape (rows,)
        Which rows of the design these are, and their steps within their recordings.
    width : int
        The most curved units that a variable may have beside a linear term.
    """

    windows: np.ndarray
    observed: np.ndarray
    rows: np.ndarray
    position: np.ndarray
    traits: InputTraits
    width: int
    seed: int

    @property
    def is_large(self) -> bool:
        """With fewer rows, threads would spend their time waiting for Python's lock."""
        return len(self.rows) >= _WORTH_THREADS

    def traits_for(self, effect: int) -> InputTraits:
        """Between two series that wander like random walks, a chi-square is about twice its usual size by chance."""
        wandering = np.exp(-len(self.rows) * self.traits.novelty / _WANDERING)
        others = np.arange(len(wandering)) % len(self.observed) != effect
        return self.traits._replace(trust=self.traits.trust / (1 + others * wandering * wandering[effect]))

    def rows_of(self, effect: int) -> np.ndarray:
        return self.windows if self.observed[effect].all() else self.windows[:, self.observed[effect]]


class Family(NamedTuple):
    """A variable with its parents: the network, its log-likelihood with the weights integrated out, and the tests.

    Attributes
    ----------
    searched : bool, shape (inputs,)
        The inputs that were free to enter.
    paired
        The inputs that entered through a product or a square, with no effect by themselves.
    """

    shape: Shape
    log_evidence: float
    variance: float
    tests: Tests
    searched: np.ndarray
    paired: frozenset[int] = frozenset()

    def score(self, costs: np.ndarray) -> float:
        own = costs[self.shape.parents]
        return self.log_evidence - own[np.isfinite(own)].sum()


def graph_of(families: list[Family]) -> np.ndarray:
    graph = np.zeros((len(families), len(families[0].tests.evidence)), dtype=bool)
    for effect, family in enumerate(families):
        graph[effect, family.shape.parents] = True
    return graph


def choose_parents(sample: Sample, effect: int, costs: np.ndarray, start: np.ndarray | Family) -> Family:
    """Add and remove parents until each one's evidence exceeds its cost, and no other input's does.

    Parameters
    ----------
    costs : shape (inputs,)
        Minus the log prior odds of each edge: infinity if it is ruled out, minus infinity if it is required.
    start
        Parents to begin with, or an earlier family, whose network is then kept unless much changes.
    """
    windows = sample.rows_of(effect)
    search = _Search(windows, windows[effect], sample.traits_for(effect), costs)
    if isinstance(start, Family):
        shaped = start.shape.parents
        fitted = search.refit(start.shape, search.admissible(shaped), start.tests.weights)
    else:
        shaped = search.admissible(start)
        fitted = child.best_shape(windows, search.target, shaped, sample.width, sample.seed)
    tried: set[int] = set()
    paired = set(start.paired if isinstance(start, Family) else ())
    for _ in range(_MAX_RESHAPES):
        fitted, tests = search.step_through(fitted)
        pair = interacting_pair(windows, fitted.residuals, np.flatnonzero(costs < np.inf))
        parents = fitted.shape.parents
        if not tried.issuperset(pair.tolist()):
            tried.update(pair.tolist())
            paired.update(np.setdiff1d(pair, parents).tolist())
            parents = search.admissible(np.union1d(parents, pair))
        elif np.array_equal(parents, shaped) or (fitted.shape.n_curved >= sample.width and len(parents)):
            break
        shaped = parents
        fresh = child.best_shape(windows, search.target, parents, sample.width, sample.seed + 1)
        if fresh.log_evidence <= fitted.log_evidence:
            break
        fitted = fresh
    else:
        fitted, tests = search.step_through(fitted)
    return search.family(fitted, tests)._replace(paired=frozenset(paired))


def unexplained_pair(sample: Sample, effect: int, family: Family, costs: np.ndarray) -> np.ndarray:
    """The inputs that the family's search could not use, and whose product or square explains its residuals."""
    windows = sample.rows_of(effect)
    residuals = child.fit(windows, windows[effect], family.shape, max_steps=0).residuals
    pair = interacting_pair(windows, residuals, np.flatnonzero(costs < np.inf))
    return pair[~family.searched[pair]]


def assess_parents(sample: Sample, effect: int, parents: np.ndarray) -> Family:
    """The family with exactly these parents."""
    windows = sample.rows_of(effect)
    fitted = child.best_shape(windows, windows[effect], parents, sample.width, sample.seed)
    search = _Search(windows, windows[effect], sample.traits_for(effect), np.zeros(len(windows)))
    return search.family(fitted, search.weigh(fitted, np.arange(len(windows))))


class _Search(NamedTuple):
    windows: np.ndarray
    target: np.ndarray
    traits: InputTraits
    costs: np.ndarray

    @property
    def most_parents(self) -> int:
        return min(MAX_PARENTS, len(self.target) // _ROWS_PER_PARENT)

    def admissible(self, parents: np.ndarray) -> np.ndarray:
        allowed = parents[self.costs[parents] < np.inf][: self.most_parents]
        return np.union1d(allowed, np.flatnonzero(self.costs == -np.inf))

    def refit(self, shape: Shape, parents: np.ndarray, weights: np.ndarray) -> Fitted:
        """Go on from ``shape`` with other parents; ``weights`` (inputs, units) holds the newcomers' first values."""
        kernel = np.column_stack([weights[parents].T, shape.kernel[:, -1]])
        start = Shape(parents, kernel, shape.outer) if len(parents) else child.linear(parents)
        return child.fit(self.windows, self.target, start, max_steps=10)

    def weigh(self, fitted: Fitted, inputs: np.ndarray) -> Tests:
        return weigh_inputs(self.windows, fitted, inputs, self.traits)

    def retest(self, fitted: Fitted, tests: Tests, place: int, parent: int) -> None:
        """Test a parent of a curved network from outside, and keep the higher evidence in ``tests`` at ``place``.

        The test for removal divides a weight by its standard error, which is mostly doubt about how steep the curve
        is, and so it understates the evidence. Fitting without the parent and testing its addition does not.
        """
        if not fitted.shape.n_curved or len(fitted.shape.parents) > _MOST_RETESTED:
            return
        outside = self.weigh(self.without(fitted, parent, max_steps=3), np.array([parent]))
        if outside.evidence[0] > tests.evidence[place]:
            tests.by_scale[place], tests.occam[place] = outside.by_scale[0], outside.occam[0]
        if tests.evidence[place] < _CLEAR_CASE:
            self.retest_bend(fitted, tests, place, parent)

    def retest_bend(self, fitted: Fitted, tests: Tests, place: int, parent: int) -> None:
        """Compare the fits with and without a parent whose effect has no slope, to which the other tests are blind."""
        if len(fitted.shape.parents) > _MOST_RETESTED:
            return
        added = child.contribution(self.windows, fitted.shape, parent)
        if abs(np.cov(added, self.windows[parent])[0, 1]) >= _NO_SLOPE * added.std() * self.windows[parent].std():
            return
        reduced = self.without(fitted, parent, max_steps=15)
        # The rows' own spread bounds the gain, so that a few outliers cannot make it.
        saved = reduced.residuals**2 - fitted.residuals**2
        robust = 2 * len(saved) * saved.mean() ** 2 / (saved.var() + 1e-300)
        gain = min(fitted.log_evidence - reduced.log_evidence, robust) * self.traits.trust[parent]
        if gain > _CLEAR_CASE:
            tests.by_scale[place] += gain - tests.evidence[place]

    def without(self, fitted: Fitted, parent: int, max_steps: int) -> Fitted:
        shape = fitted.shape
        others = shape.parents != parent
        reduced = Shape(shape.parents[others], shape.kernel[:, np.append(others, True)], shape.outer)
        return child.fit(
            self.windows, self.target, reduced if others.any() else child.linear(reduced.parents), max_steps
        )

    def family(self, fitted: Fitted, tests: Tests) -> Family:
        """Sum up. Steepness matters most with few units, and there every parent short of a clear case is retested."""
        retest = self.retest if fitted.shape.n_curved <= _FEW_UNITS else self.retest_bend
        for parent in fitted.shape.parents:
            if tests.evidence[parent] < _CLEAR_CASE:
                retest(fitted, tests, parent, parent)
        log_evidence = fitted.log_evidence + child.non_gaussianity(fitted.residuals)
        return Family(fitted.shape, log_evidence, fitted.variance, tests, self.costs < np.inf)

    def step_through(self, fitted: Fitted) -> tuple[Fitted, Tests]:
        """Make the best single change until none is left. Only the first and last tests cover all inputs."""
        everything = np.arange(len(self.costs))
        inputs, visited, upheld = everything, set(), set()
        while True:
            tests, parents = self.weigh(fitted, inputs), fitted.shape.parents
            visited.add(tuple(parents))
            is_parent, margins = np.isin(inputs, parents), tests.evidence - self.costs[inputs]
            gains = np.where(is_parent, -margins, margins if len(parents) < self.most_parents else 0)
            changed = None
            for place in np.argsort(-gains)[: np.count_nonzero(gains > 0)]:
                if is_parent[place]:
                    # A parent that stood a retest is left alone until the next test of all inputs.
                    if inputs[place] in upheld and len(inputs) < len(everything):
                        continue
                    self.retest(fitted, tests, place, inputs[place])
                    if tests.evidence[place] > self.costs[inputs[place]]:
                        upheld.add(inputs[place])
                        continue
                # The tests rest on a linearisation, so adding and removing an edge can each look like a gain.
                if tuple(change := np.setxor1d(parents, inputs[[place]])) not in visited:
                    changed = change
                    break
            if changed is not None and len(visited) < 3 * MAX_PARENTS:
                weights = np.zeros((len(everything), len(fitted.shape.kernel)))
                weights[inputs] = tests.weights
                fitted = self.refit(fitted.shape, changed, weights)
                inputs = inputs[is_parent | (margins > -_NEAR_MISS)]
            elif len(inputs) < len(everything):
                inputs = everything
            else:
                return fitted, tests
