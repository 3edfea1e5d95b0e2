"""Simulated futures of a history, shared out among stacked models."""

from collections.abc import Callable

import jax
import numpy as np

from bayesgem.dbn.network import take
from bayesgem.dbn.outcome import Model
from bayesgem.dbn.prediction.history import History
from bayesgem.dbn.prediction.predictive import Predictive
from bayesgem.dbn.prediction.simulation import N_PATHS, Columns, Row, Shocks, draw_row
from bayesgem.errors import InputError
from bayesgem.messages import counted


class Stepper:
    """Stacked models on the device, with all that does not change from step to step."""

    def __init__(self, fit: Predictive, models: Model) -> None:
        self.fit, self.models, self.has_counts = (
            fit,
            take(models, slice(N_PATHS)),
            bool(fit.encoding.are("count").any()),
        )
        with jax.enable_x64(True):
            self.constants = jax.device_put((self.models, Columns.of(fit.encoding), fit.training.errors))
        # A variable that has never been negative, such as a flow, is not forecast to be.
        values = fit.encoding.values_of(fit.series)[:, fit.encoding.variable]
        self.is_amount = ~(values < 0).any(axis=0) & fit.encoding.are("continuous") & (fit.encoding.scales > 0)

    def __len__(self) -> int:
        return len(self.models.order)

    def limits(self, step: int, known: np.ndarray) -> np.ndarray:
        """The range of the fitted and ``known`` values (rows, columns). It widens as fast as the series crossed it."""
        extent = self.fit.training.extent
        if extent is None:
            return np.broadcast_to([[-np.inf], [np.inf]], (len(self), 2, known.shape[1]))
        values, margin = np.vstack([extent, known]), np.ptp(extent, axis=0) * (step + 1) / len(self.fit.series.values)
        return np.tile([np.nanmin(values, axis=0) - margin, np.nanmax(values, axis=0) + margin], (len(self), 1, 1))

    def step(self, past: np.ndarray, undisturbed: np.ndarray, offsets: np.ndarray, shocks: Shocks) -> Row:
        """All arrays have the models on their first axis and the paths on their last."""
        with jax.enable_x64(True):
            return Row(*map(np.asarray, draw_row(*self.constants, past, undisturbed, offsets, shocks, self.has_counts)))

    def paths(
        self, history: History, held: np.ndarray, rng: np.random.Generator, on_step: Callable[[], object] = lambda: None
    ) -> np.ndarray:
        """Futures of the last recording, shape (steps, N_PATHS, columns), under the values ``held`` (steps, variables).

        Every step deals out all the quantiles of the errors, which makes means and intervals far steadier than free
        draws. Consecutive paths come from the same model.
        """
        fit, encoding, centre = self.fit, self.fit.encoding, history.centres[-1]
        steps, n_columns, recent = len(held), len(centre), _recent(fit, history)
        ranks = rng.permuted(np.broadcast_to(np.arange(N_PATHS, dtype=np.int16), (steps, n_columns, N_PATHS)), axis=2)
        level = history.centre_errors[-1][:, None] * rng.standard_normal((n_columns, N_PATHS))
        shift = history.shifts[-1][:, None] + history.shift_errors[-1][:, None] * rng.standard_normal(level.shape)
        past = fit.completed(encoding.standardise(recent, centre).reshape(-1, 1)) - np.tile(level, (fit.max_lag, 1))
        floor = np.where(self.is_amount & ~(recent < 0).any(axis=0), encoding.standardise(0 * centre, centre), -np.inf)
        is_held = ~np.isnan(held[:, encoding.variable])
        targets = encoding.targets(held, encoding.standardise(encoding.transform(held), centre).T)[0]
        forced = np.where(is_held, targets.T, np.nan)

        known = encoding.standardise(np.vstack([recent, encoding.transform(held)]), centre)
        known = np.array([np.fmin.reduce(known), np.fmax.reduce(known)])

        shares = np.array_split(np.arange(N_PATHS), len(self))
        dealt = np.array([np.pad(share, (0, len(shares[0]) - len(share)), mode="edge") for share in shares])
        is_path = np.diff(dealt, axis=1, prepend=-1) > 0

        def by_model(values: np.ndarray) -> np.ndarray:
            return values[:, dealt].swapaxes(0, 1)

        clock, has_twin = history.future_clock(fit, steps), is_held.any() and self.models.baseline.by_input.size
        paths, state = np.empty((steps, N_PATHS, n_columns)), by_model(past)
        undisturbed = state
        for step in range(steps):
            rank = correlated_ranks(fit.loadings, rng) if fit.loadings.size else ranks[step]
            parts = rank, rng.random(level.shape), floor[:, None] - level, forced[step][:, None] - level, 0 * level
            shocks = Shocks._make([*map(by_model, parts), self.limits(step, known)])
            offsets = self.models.baseline.at(fit.calendar, clock[[step]], history.recording[-1:]) + by_model(shift)
            drawn, _, state = self.step(state, undisturbed, offsets, shocks)
            if has_twin:
                undisturbed = self.step(
                    undisturbed, undisturbed, offsets, shocks._replace(forced=shocks.forced * np.nan)
                ).past
            else:
                undisturbed = state
            paths[step] = drawn.swapaxes(1, 2)[is_path] + level.T
            on_step()
        as_given = np.where(encoding.are("binary", "categorical"), forced, held[:, encoding.variable])
        return np.where(is_held[:, None], as_given[:, None], fit.in_units(paths, centre, are_means=False))


def _recent(fit: Predictive, history: History) -> np.ndarray:
    """The last ``max_lag`` steps, latest first, with NaN in a gap."""
    series = history.series
    last = series.recording_index == series.recording_index[-1]
    ago = series.position[-1] - series.position[last]
    if ago[0] + 1 < fit.max_lag:
        raise InputError(
            f"The history spans {counted(int(ago[0]) + 1, 'step')}, and this fit looks {fit.max_lag} back. "
            "Give a longer history."
        )
    recent = np.full((fit.max_lag, history.columns.shape[1]), np.nan)
    recent[ago[ago < fit.max_lag]] = history.columns[last][ago < fit.max_lag]
    return recent


def correlated_ranks(loadings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Ranks of errors that share hidden drivers, by a normal copula."""
    unique = np.sqrt(np.maximum(1 - np.square(loadings).sum(axis=1, keepdims=True), 0)) * rng.standard_normal(
        (len(loadings), N_PATHS)
    )
    return (loadings @ rng.standard_normal((loadings.shape[1], N_PATHS)) + unique).argsort(axis=1).argsort(axis=1)
