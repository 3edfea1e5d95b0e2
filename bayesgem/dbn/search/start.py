"""The linear model with normal noise. It chooses the baselines, and gives the networks their first parents.

It treats each column as a variable, so its edges are inputs.
"""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn.baselines.calendar import clock_of, make_calendar
from bayesgem.dbn.baselines.hidden import Drivers, factor_analysis
from bayesgem.dbn.baselines.terms import Basis, Choice, Comparison, make_basis
from bayesgem.dbn.constraints import Constraints, constraints_of
from bayesgem.dbn.design import Design
from bayesgem.dbn.regression import Regression
from bayesgem.dbn.search.graphs import Graphs, Orders, Scored
from bayesgem.dbn.search.prior import EdgePrior
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import Settings

_N_CANDIDATES, _N_INSTANT = 32, 10
_ROUNDS = 4
_DRIVEN_STEPS = 100  # rounds times columns; the fewer columns pin the drivers down, the slower the rounds converge
_MOST_DRIVERS, _COLUMNS_PER_DRIVER = 8, 4  # among three variables, one hidden driver is the same as three edges
_CLOCK = 0.005  # the share of its variance that a clock's baseline leaves


class Start(NamedTuple):
    """Each column's baseline, its parents under the best of the orders, and the residuals (columns, rows)."""

    basis: Basis
    choices: list[Choice]
    graphs: Graphs
    orders: Orders
    parents: list[tuple[int, ...]]
    residuals: np.ndarray

    def n_edges(self, below: float = np.inf) -> int:
        """Between different columns, from the inputs below some place."""
        n_columns = len(self.parents)
        return sum(k < below and k % n_columns != column for column, inputs in enumerate(self.parents) for k in inputs)


class LinearModel:
    """What all linear fits to one design share."""

    def __init__(self, series: Series, design: Design, settings: Settings) -> None:
        self.design, self.settings, n_columns = design, settings, design.n_columns
        self.edge_cost = np.log(n_columns * np.sqrt(len(design.rows)))  # its prior odds and its Occam factor
        self.clock, present = clock_of(series.index.get_level_values(-1))[design.rows], design.windows[:n_columns]
        self.calendar = make_calendar(series, design.rows, present, settings.periods, settings.allows("drift"))
        self.of_time = self.calendar.columns(self.clock)
        # The priors on the slopes, relative to the noise that the last value leaves.
        recent = Regression.of(design.windows[: 2 * n_columns])
        noise = [recent.given([j + n_columns] * bool(design.max_lag), 1e6).squares(j) for j in range(n_columns)]
        self.slope_variance = design.slope_sd() ** 2 / np.maximum(np.divide(noise, recent.n_rows), 1e-6)[:, None]
        self.known, n_fixed = np.zeros((0, 0)), len(design.windows) + len(self.of_time)
        self.plain = self.comparison(0 * present, None)
        self.known = self.plain.plain.gram[:n_fixed, :n_fixed]

    def comparison(self, residuals: np.ndarray, drivers: Drivers | None) -> Comparison:
        has_offsets = self.settings.allows("recording") and len(np.unique(self.design.recording)) > 1
        basis = make_basis(self.design, self.calendar, self.of_time, has_offsets, residuals, drivers)
        required = tuple(kind if isinstance(kind, str) else "period" for kind in self.settings.baseline or ())
        return Comparison(self.design, basis, required, self.known)

    def first_choice(self, allowed: np.ndarray) -> tuple[list[list[int]], list[Choice]]:
        """Parents and baselines, given each column's last value and any clock that explains it.

        A clock is a column that its baseline leaves nothing of, such as a switch or a timetable. Its effects look
        like a baseline of their own, so the edge has to be tried first. ``allowed`` has the shape (columns, inputs).
        """
        plain, n_columns, variances = self.plain, self.design.n_columns, self.slope_variance
        parents = [[j + n_columns] * bool(allowed[j, j + n_columns :][:1].any()) for j in range(n_columns)]
        choices = plain.choose(parents, variances)
        left = [plain.regression(choice).squares(column) for column, choice in enumerate(choices)]
        is_clock = left < _CLOCK * plain.plain.squares(np.arange(n_columns))
        if not is_clock.any():
            return parents, choices
        costs = np.where(allowed & np.tile(is_clock, self.design.max_lag + 1), self.edge_cost, np.inf)
        for j in np.flatnonzero(~is_clock).tolist():
            parents[j] += plain.plain.given(parents[j], variances[j, parents[j]]).select(j, variances[j], costs[j])[0]
        return parents, plain.choose(parents, variances)

    def fit(self, constraints: Constraints, rng: np.random.Generator) -> Start:
        """The data alone decide on hidden drivers. Or one that copies a variable would get round a statement on it."""
        prior, unadvised = self._prior(constraints), self._prior(constraints_of((), self.design))
        if self.settings.allows("hidden"):
            start = self._with_best_drivers(unadvised, rng)
            if all(map(np.array_equal, prior, unadvised, strict=True)):
                return start
            if start.basis.drivers is not None:
                return self._alternate(prior, self.comparison(start.residuals, start.basis.drivers), start.choices, rng)
        return self._alternate(prior, self.plain, self.first_choice(np.isfinite(prior[0]))[1], rng)

    def _prior(self, constraints: Constraints) -> tuple[np.ndarray, np.ndarray]:
        """The log odds of each input, and what is added for the first of each pair of columns."""
        design, variable = self.design, self.design.encoding.variable
        log_odds, pair_log_odds = EdgePrior.initial(*design.possible.shape).with_statements(constraints)
        return design.by_input(log_odds), pair_log_odds[variable][:, variable]

    def _with_best_drivers(self, prior: tuple, rng: np.random.Generator) -> Start:
        """Without hidden drivers, and then with ever more of them for as long as the evidence prefers them."""
        n_columns, is_required = self.design.n_columns, "hidden" in (self.settings.baseline or ())
        parents, choices = self.first_choice(np.isfinite(prior[0]))
        best = plain = self._alternate(prior, self.plain, choices, rng)
        if not is_required and plain.n_edges(n_columns) < n_columns:
            return plain
        # What the past leaves of each column, so that no lagged edge passes for a driver.
        past = [edges[edges >= n_columns] for edges in plain.graphs.candidates]
        innovations = self.plain.residuals(past, self.slope_variance, choices)
        for n_drivers in range(1, 1 + int(np.clip(n_columns // _COLUMNS_PER_DRIVER, is_required, _MOST_DRIVERS))):
            drivers, is_forced = self._drivers(innovations, n_drivers), is_required and best is plain
            # Drivers that explain less than half of the correlations are not worth a search.
            if not is_forced and drivers.gain < drivers.most_gain / 2:
                break
            comparison = self.comparison(innovations, drivers)
            driven = self._alternate(prior, comparison, comparison.choose(parents, self.slope_variance), rng)
            if not is_forced and self._log_evidence(driven) < self._log_evidence(best):
                break
            best = driven
        # Any misfit of the lines favours the richer model, so drivers must also do the work of most edges.
        return best if is_required or 2 * best.n_edges() <= plain.n_edges() else plain

    def _log_evidence(self, start: Start) -> float:
        """By the Schwarz criterion. A hidden driver pays like any other cause: for its present, and for its past."""
        n_drivers = 0 if start.basis.drivers is None else start.basis.drivers.loadings.shape[1]
        fit = -len(self.clock) * np.log(start.residuals.std(axis=1) + 1e-6).sum()
        fit += self._drivers(start.residuals, n_drivers).gain if n_drivers else 0
        per_driver = len(start.parents) * (1 + bool(self.design.max_lag))
        return fit - self.edge_cost * (sum(map(len, start.parents)) + n_drivers * per_driver)

    def _drivers(self, residuals: np.ndarray, n_drivers: int) -> Drivers:
        # The columns of one category exclude each other, which no driver explains.
        return factor_analysis(residuals * ~self.design.encoding.are("categorical")[:, None], n_drivers)

    def _alternate(
        self, prior: tuple, comparison: Comparison, choices: list[Choice], rng: np.random.Generator
    ) -> Start:
        """Choose the parents given the baselines, and the baselines given the parents, until both settle."""
        orders, drivers = Orders.random(self.design.n_columns, rng), comparison.basis.drivers
        n_rounds = _ROUNDS if drivers is None else max(_ROUNDS, _DRIVEN_STEPS // len(choices))
        for round_ in range(n_rounds):
            lines = [self._line(comparison.regression(choice), column, *prior) for column, choice in enumerate(choices)]
            candidates = [line.candidates.tolist() for line in lines]
            graphs = Graphs.of([[line] for line in lines], candidates, prior[0].shape[1]).under(*prior)
            orders = graphs.orders(orders, 3 if round_ else 6, 5, rng)
            before, parents = [choice.variances > 0 for choice in choices], graphs.mode(orders.best)
            # The drivers settle far more slowly than the choice of the other terms, which takes most of the time.
            chooses = drivers is None or round_ in (0, n_rounds - 1)
            choices = comparison.choose(parents, self.slope_variance) if chooses else choices
            residuals = comparison.residuals(parents, self.slope_variance, choices)
            if drivers is not None or any(choice.offset_variance for choice in choices):
                comparison = self.comparison(residuals, drivers and self._drivers(residuals, drivers.loadings.shape[1]))
                choices = comparison.choose(parents, self.slope_variance) if chooses else choices
                residuals = comparison.residuals(parents, self.slope_variance, choices)
            elif np.array_equal(before, [choice.variances > 0 for choice in choices]):
                break
        return Start(comparison.basis, choices, graphs, orders, parents, residuals)

    def _line(self, regression: Regression, column: int, log_odds: np.ndarray, pair_log_odds: np.ndarray) -> Scored:
        """A column without parents. Its candidates are the inputs that matter at the start or the end of the order."""
        variance, is_instant = self.slope_variance[column], np.arange(log_odds.shape[1]) < len(log_odds)
        costs = np.where(np.isfinite(log_odds[column]), 1, np.inf)
        evidence = [
            regression.select(column, variance, cost)[1] for cost in (costs, np.where(is_instant, np.inf, costs))
        ]
        priority = np.maximum(*evidence) + log_odds[column] + np.resize(pair_log_odds[column].clip(0), len(costs))
        ranked = np.argsort(-priority, kind="stable")[: np.isfinite(priority).sum()]
        candidates = ranked[~is_instant[ranked] | (np.cumsum(is_instant[ranked]) <= _N_INSTANT)][:_N_CANDIDATES]
        series, sd = np.append(candidates, column), np.append(np.sqrt(variance[candidates]), 1)
        gram = regression.block(series, series) * sd * sd[:, None] + 1e-9 * np.eye(len(sd))
        return Scored((), regression.log_evidence(column), candidates, gram, regression.n_rows)
