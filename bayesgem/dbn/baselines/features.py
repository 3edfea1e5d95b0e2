"""A column's baseline as a few features of its network, and the fitted baseline that their coefficients give."""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn import likelihoods
from bayesgem.dbn.baselines.calendar import Calendar
from bayesgem.dbn.baselines.terms import KINDS, Basis, Choice, sums_by_recording
from bayesgem.dbn.design import Design
from bayesgem.parallel import in_threads

N_FEATURES = 12
_NEWTON_STEPS = 8


class Baseline(NamedTuple):
    """What is added to the network's output.

    Attributes
    ----------
    by_time : shape (columns, the calendar's columns)
    by_recording : shape (columns, recordings), or (columns, 1) if they share it
    by_input : shape (columns, inputs), or (columns, 0)
        The part of a persistent hidden driver that the past of all variables shows.
    """

    by_time: np.ndarray
    by_recording: np.ndarray
    by_input: np.ndarray

    @classmethod
    def none(cls, n_columns: int) -> Baseline:
        return cls(np.zeros((n_columns, 0)), np.zeros((n_columns, 1)), np.zeros((n_columns, 0)))

    def at(self, calendar: Calendar, clock: np.ndarray, recording: np.ndarray) -> np.ndarray:
        """The parts by time and by recording, shape (..., columns, rows). An unknown recording, -1, gets the mean."""
        known = (recording >= 0) & (self.by_recording.shape[-1] > 1)
        offsets = np.where(
            known, self.by_recording[..., recording * known], self.by_recording.mean(axis=-1, keepdims=True)
        )
        return self.by_time @ calendar.columns(clock) + offsets


class Features(NamedTuple):
    """Features whose coefficients have standard normal priors, with what each is made of.

    Attributes
    ----------
    values : shape (columns, features, rows)
    of_basis : shape (columns, features, regressors)
    of_recordings : shape (columns, features, recordings), or with a last axis of 1
    spent : shape (columns,)
        The baseline's degrees of freedom, as a share of the rows.
    """

    basis: Basis
    values: np.ndarray
    of_basis: np.ndarray
    of_recordings: np.ndarray
    spent: np.ndarray

    def baseline(self, coefficients: np.ndarray, design: Design) -> Baseline:
        basis, (weights, offsets) = self.basis, self._expand(coefficients)
        if offsets.shape[1] > 1:
            # Recordings without a window keep the mean.
            present, starts = np.unique(design.recording, return_index=True)
            of_present = offsets[:, present] + (weights * (basis.kinds == "recording")) @ basis.values[:, starts]
            offsets = np.tile(of_present.mean(axis=1, keepdims=True), offsets.shape[1])
            offsets[:, present] = of_present
        n_times, n_traces = sum(term.size for term in basis.calendar.terms), len(basis.traces)
        by_input = weights[:, -n_traces:] @ basis.traces if n_traces else np.zeros((len(weights), 0))
        return Baseline(weights[:, :n_times].copy(), offsets, by_input)

    def spreads(self, coefficients: np.ndarray, design: Design) -> np.ndarray:
        """The standard deviation of each of the `KINDS` of baseline over the rows, shape (columns, kinds)."""
        weights, offsets = self._expand(coefficients)
        parts = {kind: (weights * (self.basis.kinds == kind)) @ self.basis.values for kind in KINDS}
        parts["recording"] += offsets[:, design.recording] if offsets.shape[1] > 1 else 0
        return np.stack([parts[kind].std(axis=1) for kind in KINDS], axis=1)

    def free_sd(self, design: Design) -> np.ndarray:
        """The standard deviation that each column's baseline leaves of it."""
        present, gram = design.windows[: design.n_columns, :, None], self.values @ self.values.swapaxes(1, 2)
        slopes = np.linalg.pinv(gram, hermitian=True) @ (self.values @ present)
        return (present - self.values.swapaxes(1, 2) @ slopes).std(axis=(1, 2))

    def _expand(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return tuple(np.einsum("cf,cfm->cm", coefficients, part) for part in (self.of_basis, self.of_recordings))  # type: ignore[return-value]


def make_features(
    design: Design,
    basis: Basis,
    choices: list[Choice],
    parents: list[tuple[int, ...]],
    candidates: np.ndarray,
    n_jobs: int | None,
) -> Features:
    """Reduce each baseline to the directions that the column and its likely inputs can move it in.

    A baseline may have thousands of coefficients. With linear effects of those inputs, its best fit lies among these.
    """
    is_used = [choice.variances.any() or choice.offset_variance for choice in choices]
    n_features = 0 if not any(is_used) else N_FEATURES
    n_recordings = len(design.encoding.centres) if any(choice.offset_variance for choice in choices) else 1
    sizes = (len(design.rows), len(basis.values), n_recordings)
    values, of_basis, of_recordings = (np.zeros((design.n_columns, n_features, size)) for size in sizes)
    spent = np.zeros(design.n_columns)
    recording = design.recording * (n_recordings > 1)

    def fill(column: int, choice: Choice) -> None:
        used = np.flatnonzero(choice.variances)
        regressors = basis.values[used] * np.sqrt(choice.variances[used])[:, None]
        inputs = np.array(
            list(dict.fromkeys([*parents[column], *candidates[column][candidates[column] >= 0][:N_FEATURES]])),
            dtype=int,
        )
        directions, noise_sd, spent[column] = _directions(
            design, column, regressors, recording, choice.offset_variance, inputs, len(parents[column])
        )
        kept = slice(len(directions))
        of_basis[column, kept][:, used] = noise_sd * directions[:, : len(used)] * np.sqrt(choice.variances[used])
        of_recordings[column, kept, : recording.max() + 1] = (
            noise_sd * directions[:, len(used) :] * np.sqrt(choice.offset_variance)
        )
        values[column] = of_basis[column][:, used] @ basis.values[used] + of_recordings[column][:, recording]
        # The level is left to the network's intercept.
        level = values[column].mean(axis=1, keepdims=True)
        values[column] -= level
        of_recordings[column] -= level

    in_threads(fill, [task for task, used in zip(enumerate(choices), is_used, strict=True) if used], n_jobs)
    return Features(basis, values, of_basis, of_recordings, spent)


def _directions(
    design: Design,
    column: int,
    regressors: np.ndarray,
    recording: np.ndarray,
    offset_variance: float,
    inputs: np.ndarray,
    n_parents: int,
) -> tuple[np.ndarray, float, float]:
    """Orthonormal directions among the coefficients of ``regressors`` and offsets, and the noise that is their unit."""
    likelihood, target, seen = design.encoding.likelihoods[column], design.targets[column], design.observed[column]
    series = np.vstack([target, design.windows[inputs]])
    stacked = np.vstack([regressors, series[1 : 1 + n_parents], np.ones(len(target)), series])
    n_random, n_all = len(regressors), len(stacked) - len(series)
    series, weighted = stacked[n_all:], np.empty_like(stacked)
    predictor = np.full(len(target), likelihoods.link(likelihood, (target[seen].sum() + 0.5) / (seen.sum() + 1)))
    # Penalised iteratively reweighted least squares, with the offsets integrated out.
    for _ in range(1 if likelihood == "t" else _NEWTON_STEPS):
        mean, derivative = likelihoods.mean_and_derivative(likelihood, predictor)
        series[0], weights = predictor + (target - mean) / derivative, seen * derivative / derivative[seen].mean()
        shrinkage = offset_variance / (1 + offset_variance * np.bincount(recording, weights))
        sums = sums_by_recording(np.multiply(stacked, weights, out=weighted), recording)
        np.multiply(stacked, np.sqrt(weights), out=weighted)
        gram = weighted @ weighted.T - sums.T @ (shrinkage[:, None] * sums)
        ridge = np.diag(np.where(np.arange(n_all) < n_random, 1, 1e-3))
        slopes = np.linalg.solve(gram[:n_all, :n_all] + ridge, gram[:n_all, n_all])
        offsets = shrinkage * (sums[:, n_all] - sums[:, :n_all] @ slopes)
        fitted = slopes @ stacked[:n_all] + offsets[recording]
        noise_variance = np.average((series[0] - fitted) ** 2, weights=weights)
        predictor = fitted if likelihood == "t" else predictor + np.clip(fitted - predictor, -2, 2)

    # The baseline's best fit to each series by itself, after that to the column given its parents.
    centred = (
        np.eye(len(stacked))[n_all:]
        - np.average(series, axis=1, weights=weights)[:, None] * np.eye(len(stacked))[n_all - 1]
    )
    fits = np.linalg.solve(gram[:n_random, :n_random] + np.eye(n_random), gram[:n_random] @ centred.T)
    coefficients = np.vstack([fits, shrinkage[:, None] * (sums @ centred.T - sums[:, :n_random] @ fits)])
    coefficients = np.column_stack([np.append(slopes[:n_random], offsets), coefficients])
    coefficients[n_random:] /= np.sqrt(offset_variance) or 1
    priority = np.where(np.arange(coefficients.shape[1]) < 2 + n_parents, 10, 1) * np.where(
        np.arange(coefficients.shape[1]), 1, 100
    )
    directions, sizes, _ = np.linalg.svd(
        coefficients / (np.linalg.norm(coefficients, axis=0) + 1e-12) * priority, full_matrices=False
    )
    freedom = (
        n_random
        - np.trace(np.linalg.inv(gram[:n_random, :n_random] + np.eye(n_random)))
        + shrinkage @ np.bincount(recording, weights)
    )
    return directions.T[sizes > 1e-6][:N_FEATURES], float(np.sqrt(noise_variance)), min(freedom / seen.sum(), 0.9)
