"""NTS-NOTEARS as published: squared errors, L1 and L2 penalties, and a threshold on the strengths."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgem.dbn import missing
from bayesgem.dbn.acyclic import permitted_by
from bayesgem.dbn.constraints import Constraints, EdgeStatement, constraints_of, lags_of, with_lags
from bayesgem.dbn.design import Design, row_weights
from bayesgem.dbn.devices import on_cpu
from bayesgem.dbn.encoding import SHORT_RECORDING
from bayesgem.dbn.network import Network, input_strengths, padded_length, resize, units_in_use
from bayesgem.dbn.outcome import Baselines, Beliefs, Member, Model, Outcome
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import PerLag, Settings, by_edge
from bayesgem.dbn.solvers import lagrangian
from bayesgem.dbn.solvers.lagrangian import Limits, PenalisedFit
from bayesgem.dbn.solvers.objective import Layout, Objective, block_shape

N_STAGES = 3
# The published settings, which suit a thousand rows. The noise in a gradient falls with the root of their number.
_L1, _L2, _ROWS = 0.005, 0.01, 1000
_REQUIRED_STRENGTH = 0.05
_FEW_UNITS = 4
_SMALL_DESIGN = 60_000  # inputs times rows
# Without offsets, recordings' means vary about as much as their halves differ, or more if values persist.
_LEVELS_DIFFER = 3.0
_WIDTHS = (1, 2, 4, 6)  # of resamples' networks; few, so that compiled code is reused
_BATCH_VALUES = {"cpu": 2**21, "accelerator": 2**27}


def needs_centring(series: Series) -> bool:
    """Whether each recording gets its own mean. A short one's holds its future, so it must be seen to differ."""
    recording = series.recording_index
    if not 10 <= len(series.recordings) > len(recording) / SHORT_RECORDING:
        return True
    frame = pd.DataFrame(series.values / np.fmax.reduce(np.abs(series.values), axis=0, initial=np.finfo(float).tiny))
    is_late = 2 * series.position >= np.bincount(recording)[recording]
    early, late = (frame[half].groupby(recording[half]).mean() for half in (~is_late, is_late))
    return bool(((early + late).var() > _LEVELS_DIFFER * (early - late).var()).any())


class Penalised:
    """The penalised problem on one design."""

    def __init__(self, design: Design, settings: Settings) -> None:
        self.design, self.settings, self.windows = design, settings, _with_level_noise(design, settings.seed)
        scaled = [float(f"{penalty * np.sqrt(_ROWS / max(len(design.rows), 100)):.2g}") for penalty in (_L1, _L2)]
        self.l1: PerLag = scaled[0] if settings.l1 is None else settings.l1
        self.l2 = scaled[1] if settings.l2 is None else settings.l2

    def learn(self, statements: Sequence[EdgeStatement], on_stage: Callable[[], object]) -> Outcome:
        design = self.design
        constraints = constraints_of(statements, design)
        fit = self.fit(constraints, on_stage)
        on_stage()
        placed = with_lags(statements, design, fit.unordered_strengths + 1e6 * self.graph(fit.network, constraints))
        if placed != list(statements):
            constraints = constraints_of(placed, design)
            fit = self.fit(constraints)
        return Outcome(
            model=Model.plain(fit.network, fit.order),
            baselines=Baselines.none(design.n_variables),
            beliefs=Beliefs.unknown(*design.possible.shape),
            graph=self.graph(fit.network, constraints),
            allowed=constraints.allowed,
            strengths=input_strengths(fit.network),
            lags=lags_of(placed),
            objective=fit.objective,
            converged=fit.converged,
        )

    def graph(self, network: Network, constraints: Constraints) -> np.ndarray:
        assert self.settings.threshold is not None
        return (input_strengths(network) > self._by_edge(self.settings.threshold)) | constraints.required

    def fit(self, constraints: Constraints, on_start: Callable[[], object] = lambda: None) -> PenalisedFit:
        """Fit with a few units, and try all of them for the variables that use nearly all of the few.

        The L1 penalty leaves most variables one or two units, and a unit without weights is a local minimum. So a
        narrow solution is a solution of the full problem, at a fraction of the cost.
        """
        hidden, solver, limits = self.settings.hidden, self.settings.solver, self.limits(constraints)
        # Bounds on a strength are shared out over all units.
        bounded = constraints.required.any() or np.any((limits.most > 0) & (limits.most < np.inf))
        # A small problem is cheap, and one variable's poor minimum is a large share of its objective.
        is_small = self.windows.size < _SMALL_DESIGN
        schedule = lagrangian.EXACTING if is_small else lagrangian.THOROUGH
        width = hidden[0] if bounded or is_small or len(hidden) > 1 else min(hidden[0], _FEW_UNITS)
        start = self.start(limits, width)
        objective = self.objective(constraints, start)
        on_start()
        (fit,) = lagrangian.fit_penalised(objective, start, limits, solver, schedule)
        n_units = units_in_use(fit.network)
        n_crowded = int((n_units >= _FEW_UNITS - 1).sum())
        if not n_crowded or not (is_small or width < hidden[0]):
            return fit
        # Networks with several units in use have local minima that differ by a few per cent.
        columns = np.argsort(-n_units, kind="stable")[: None if is_small else padded_length(n_crowded, 4)]
        ordered = limits.within(permitted_by(fit.order, limits.most.shape[1]))
        second = self.start(ordered, hidden[0], attempt=1)
        return lagrangian.restarted(objective, fit, np.sort(columns), second, ordered, solver, schedule.last)

    def limits(self, constraints: Constraints) -> Limits:
        """Bounds on strengths as bounds on single weights, drawn in a little against rounding."""
        least = np.where(constraints.least > 0, constraints.least, np.minimum(_REQUIRED_STRENGTH, constraints.most))
        least = np.where(constraints.required, least, 0) * (1 + 1e-6) / np.sqrt(self.settings.hidden[0])
        most = np.maximum(least, constraints.most * (1 - 1e-6) / np.sqrt(self.settings.hidden[0]))
        return Limits(self.design.by_input(least), self.design.by_input(most))

    def start(self, limits: Limits, width: int, attempt: int = 0) -> Network:
        hidden = (width, *self.settings.hidden[1:])
        return lagrangian.starting_network(self.windows, limits.most > 0, hidden, self.settings.seed + attempt)

    def objective(self, constraints: Constraints, start: Network, counts: np.ndarray | None = None) -> Objective:
        l1 = self.design.by_input(self._by_edge(self.l1) * constraints.l1_factor)
        return lagrangian.least_squares(self.windows, row_weights(self.design.observed, counts), l1, self.l2, start)

    def _by_edge(self, value: PerLag) -> np.ndarray:
        return by_edge(value, self.design.max_lag, self.design.n_variables)


def _with_level_noise(design: Design, seed: int) -> np.ndarray:
    """The windows, with a draw of the error in its estimated level added to each centred recording.

    Values less their own mean are negatively correlated, by one over their number. Across many short recordings that
    would make self-loops out of pure noise.
    """
    windows, n_columns = design.windows, design.n_columns
    if not (has_levels := design.encoding.has_levels & windows[:n_columns].any(axis=1)).any():
        return windows
    noise = has_levels / np.linalg.inv(missing.window_covariance(windows, n_columns)).diagonal()[:n_columns]
    lengths = np.maximum(np.bincount(design.recording) + design.max_lag - 1, 1)
    errors = np.random.default_rng(seed).standard_normal((n_columns, len(lengths))) * np.sqrt(noise[:, None] / lengths)
    return windows + np.tile(errors[:, design.recording], (design.max_lag + 1, 1))


def batch_size(layout: Layout, n_rows: int, n: int) -> int:
    """How many of ``n`` resamples fit the memory budget together. It does not depend on the workers."""
    # Each holds its rows' weights, a block's activations with their gradients, and its solver's history.
    per_unit = 3 * block_shape(n_rows, layout)[1] + 60 * layout.n_inputs
    per_member = layout.n_columns * (n_rows + max(layout.hidden) * per_unit)
    budget, most = (_BATCH_VALUES["cpu"], 5) if on_cpu() else (_BATCH_VALUES["accelerator"], 100)
    n_batches = -(-n // int(np.clip(budget // per_member, 1, most)))
    return -(-n // n_batches)


class PenalisedResampler(NamedTuple):
    """Runs the penalised fit on batches of resamples, from a start that has no order."""

    problem: Penalised
    constraints: Constraints
    start: Network
    batch_size: int

    @classmethod
    def of(
        cls, problem: Penalised, statements: Sequence[EdgeStatement], outcome: Outcome, n: int
    ) -> PenalisedResampler:
        placed = [
            statement if lag < 0 else replace(statement, lag=int(lag))
            for statement, lag in zip(statements, outcome.lags, strict=True)
        ]
        constraints, fitted = constraints_of(placed, problem.design), outcome.model.network
        limits, effort = problem.limits(constraints), lagrangian.THOROUGH.rounds
        start = problem.start(limits, fitted.kernel.shape[1])
        start, _ = lagrangian.refit(
            problem.objective(constraints, start), start, limits, problem.settings.solver, effort
        )
        # The L1 penalty leaves few units in use, and resamples gain by dropping the rest.
        needed = max(units_in_use(fitted).max(), units_in_use(start).max())
        start = resize(start, min([start.kernel.shape[1], *(width for width in _WIDTHS if width >= needed)]))
        if len(start.weights) == 1:
            # A unit without weights has no gradient. Each variable gets one back, for any edge of a resample.
            idle = ~start.kernel.any(axis=(1, 2))
            start.weights[0][idle, 0, 0], start.biases[0][idle, 0] = 1.0, 0.0
        return cls(problem, constraints, start, batch_size(Layout.of(start), problem.windows.shape[1], n))

    def learn(self, counts: list[np.ndarray], rngs: list[np.random.Generator]) -> list[Member]:
        """One member for each set of row counts. A short batch is filled up, so that it needs no new compilation."""
        problem, filled = self.problem, np.array(counts + counts[-1:] * (self.batch_size - len(counts)))
        solver = "lbfgsb" if problem.settings.solver == "lbfgsb" else "device"
        objective, limits = problem.objective(self.constraints, self.start, filled), problem.limits(self.constraints)
        fits = lagrangian.fit_penalised(objective, self.start, limits, solver, lagrangian.RESAMPLING)
        return [
            Member(Model.plain(fit.network, fit.order), problem.graph(fit.network, self.constraints), fit.converged)
            for fit in fits[: len(counts)]
        ]
