"""The linear model with normal noise. It chooses the baselines, and gives the networks their first parents.

It treats each column as a variable, so its edges are inputs.
"""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn.baselines.calendar import clock_of, make_calendar
from bayesgem.dbn.baselines.hidden import Drivers, factor_analysis
from bayesgem.dbn.baselines.terms import Baselines, Basis, Choice, make_basis
from bayesgem.dbn.constraints import Constraints
from bayesgem.dbn.design import Design
from bayesgem.dbn.regression import Regression
from bayesgem.dbn.search.graphs import Graphs, Orders
from bayesgem.dbn.search.prior import EdgePrior
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import Settings

N_CANDIDATES, N_INSTANT = 32, 10
_SCREENING_COST, _SCREENING_STEPS = 1.0, 10
_ROUNDS = 4
_MOST_DRIVERS = 8
_CLOCK = 0.005  # the share of its variance that a clock's baseline leaves
_FEWEST_DRIVEN = 4  # among three variables, one hidden driver is the same as three edges


class LinearFamily(NamedTuple):
    """A column under one baseline, with no parents yet; see `Scored`."""

    log_evidence: float
    candidates: np.ndarray
    gram: np.ndarray
    n_rows: float
    parents: tuple[int, ...] = ()


class Start(NamedTuple):
    """The linear model's result.

    Attributes
    ----------
    parents : for each column, its inputs under the best order
    residuals : shape (columns, rows)
        As `Baselines.residuals` gives them.
    """

    basis: Basis
    choices: list[Choice]
    graphs: Graphs
    orders: Orders
    parents: list[tuple[int, ...]]
    residuals: np.ndarray


class LinearModel:
    """What all linear fits to one design share."""

    def __init__(self, series: Series, design: Design, settings: Settings) -> None:
        n_columns = design.n_columns
        self.design, self.settings = design, settings
        self.edge_cost = np.log(n_columns * np.sqrt(len(design.rows)))  # its prior odds and its Occam factor
        self.clock = clock_of(series.index.get_level_values(-1))[design.rows]
        self.calendar = make_calendar(
            series, design.rows, design.windows[:n_columns], settings.periods, settings.allows("drift")
        )
        self.has_offsets = settings.allows("recording") and len(np.unique(design.recording)) > 1
        self.required = tuple(own if isinstance(own, str) else "period" for own in settings.baseline or ())
        self.own_past = [np.arange(column + n_columns, len(design.windows), n_columns) for column in range(n_columns)]
        # The priors on the slopes, relative to the noise that the last value leaves.
        recent = Regression.of(design.windows[: 2 * n_columns])
        noise = [
            recent.given(past[:1], 1e6).squares(column) / recent.n_rows for column, past in enumerate(self.own_past)
        ]
        self.slope_variance = design.slope_sd() ** 2 / np.maximum(noise, 1e-6)[:, None]

    def baselines(self, residuals: np.ndarray, drivers: Drivers | None) -> Baselines:
        basis = make_basis(self.design, self.calendar, self.clock, self.has_offsets, self.required, residuals, drivers)
        return Baselines(self.design, basis)

    def choose(self, baselines: Baselines, parents: list) -> tuple[list[Choice], np.ndarray]:
        """Each column's baseline given its parents, and the residuals."""
        tasks = [(column, np.array(own, dtype=int), self.slope_variance[column]) for column, own in enumerate(parents)]
        choices = baselines.loosened([baselines.choose(*task) for task in tasks])
        return choices, np.array(
            [baselines.residuals(*task, choice) for task, choice in zip(tasks, choices, strict=True)]
        )

    def first_parents(self, baselines: Baselines, allowed: np.ndarray) -> list[list[int]]:
        """Each column's own last value, and any clock that explains it; ``allowed`` has the shape (columns, inputs).

        A clock is a column that its baseline leaves nothing of, such as a switch or a timetable. Its effects look
        like a baseline of their own, so the edge has to be tried first.
        """
        parents = [past[allowed[column, past]][:1].tolist() for column, past in enumerate(self.own_past)]
        choices, n_columns = self.choose(baselines, parents)[0], len(parents)
        left = [baselines.regression(own).squares(column) for column, own in enumerate(choices)]
        is_clock = np.tile(left < _CLOCK * baselines.plain.squares(np.arange(n_columns)), self.design.max_lag + 1)
        for column in np.flatnonzero(~is_clock[:n_columns] & is_clock.any()):
            variance, costs = self.slope_variance[column], np.where(allowed[column] & is_clock, self.edge_cost, np.inf)
            parents[column] += baselines.plain.given(parents[column], variance[parents[column]]).select(
                column, variance, costs, _SCREENING_STEPS
            )[0]
        return parents

    def fit(self, constraints: Constraints, rng: np.random.Generator) -> Start:
        """Without hidden drivers, and then with ever more of them for as long as they explain lag 0 better than edges."""
        design, n_columns = self.design, self.design.n_columns
        log_odds, pair_log_odds = EdgePrior.initial(*design.possible.shape).with_statements(constraints)
        prior = design.by_input(log_odds), pair_log_odds[design.encoding.variable][:, design.encoding.variable]
        baselines = self.baselines(np.zeros(design.targets.shape), None)
        first = self.first_parents(baselines, np.isfinite(prior[0]))
        best = plain = self._alternate(prior, baselines, first, rng)
        is_required = "hidden" in self.required
        if not is_required and not (
            self.settings.allows("hidden") and _n_instant(plain) >= n_columns >= _FEWEST_DRIVEN
        ):
            return plain
        residuals = self.choose(baselines, first)[1]
        for n_drivers in range(1, max(min(_MOST_DRIVERS, n_columns // _FEWEST_DRIVEN), 1) + 1):
            drivers, is_forced = self._drivers(residuals, n_drivers), is_required and best is plain
            # A driver that explains less than half of the correlations is not worth a search.
            if not is_forced and drivers.gain < drivers.most_gain / 2:
                break
            driven = self._alternate(prior, self.baselines(residuals, drivers), first, rng)
            if not is_forced and self._log_evidence(driven) < self._log_evidence(best):
                break
            best = driven
        return best if is_required or 2 * _n_instant(best) < _n_instant(plain) else plain

    def _log_evidence(self, start: Start) -> float:
        """By the Schwarz criterion. A hidden driver is a node like any other, and pays for its edges."""
        n_drivers = 0 if start.basis.drivers is None else start.basis.drivers.loadings.shape[1]
        gain = self._drivers(start.residuals, n_drivers).gain if n_drivers else 0
        return (
            _fit(start.residuals)
            + gain
            - self.edge_cost * (sum(map(len, start.parents)) + n_drivers * len(start.parents))
        )

    def _drivers(self, residuals: np.ndarray, n_drivers: int) -> Drivers:
        # The columns of one category exclude each other, which no driver explains.
        return factor_analysis(residuals * ~self.design.encoding.are("categorical")[:, None], n_drivers)

    def _alternate(self, prior: tuple, baselines: Baselines, parents: list, rng: np.random.Generator) -> Start:
        """Choose the baselines given the parents, and the parents given the baselines, until both settle."""
        orders, drivers = Orders.random(self.design.n_columns, rng), baselines.basis.drivers
        choices, residuals = self.choose(baselines, parents)
        for round_ in range(_ROUNDS):
            families = [self._family(baselines.regression(own), column, *prior) for column, own in enumerate(choices)]
            graphs = Graphs([[own] for own in families], [own.candidates.tolist() for own in families], *prior)
            orders = graphs.orders(orders, 3 if round_ else 6, 5, rng)
            before, parents = [own.variances > 0 for own in choices], graphs.mode(orders.best)
            choices, residuals = self.choose(baselines, parents)
            if drivers is not None or any(own.offset_variance for own in choices):
                baselines = self.baselines(residuals, drivers and self._drivers(residuals, drivers.loadings.shape[1]))
                choices, residuals = self.choose(baselines, parents)
            elif np.array_equal(before, [own.variances > 0 for own in choices]):
                break
        return Start(baselines.basis, choices, graphs, orders, parents, residuals)

    def _family(
        self, regression: Regression, column: int, log_odds: np.ndarray, pair_log_odds: np.ndarray
    ) -> LinearFamily:
        """The candidates are the inputs that matter at the start or the end of the order."""
        variance, n_columns = self.slope_variance[column], self.design.n_columns
        is_instant = np.arange(len(variance)) < n_columns
        costs = np.where(np.isfinite(log_odds[column]), _SCREENING_COST, np.inf)
        evidence = [
            regression.select(column, variance, own, _SCREENING_STEPS)[1]
            for own in (costs, np.where(is_instant, np.inf, costs))
        ]
        priority = (
            np.maximum(*evidence)
            + log_odds[column]
            + np.tile(np.maximum(pair_log_odds[column], 0), self.design.max_lag + 1)
        )
        ranked = np.argsort(-priority, kind="stable")[: np.isfinite(priority).sum()]
        candidates = ranked[~is_instant[ranked] | (np.cumsum(is_instant[ranked]) <= N_INSTANT)][:N_CANDIDATES]
        series, sd = np.append(candidates, column), np.append(np.sqrt(variance[candidates]), 1)
        gram = regression.block(series, series) * sd * sd[:, None] + 1e-9 * np.eye(len(sd))
        return LinearFamily(regression.log_evidence(column), candidates, gram, regression.n_rows)


def _fit(residuals: np.ndarray) -> float:
    """The log-likelihood of independent normal residuals, up to a constant."""
    return -residuals.shape[1] * np.log(residuals.std(axis=1) + 1e-6).sum()


def _n_instant(start: Start) -> int:
    return sum(parent < len(start.parents) for own in start.parents for parent in own)
