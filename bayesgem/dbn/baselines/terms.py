"""Each column's baseline as a sum of random effects, whose terms and variances the evidence chooses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize

from bayesgem.dbn.baselines.calendar import Calendar, TimeTerm
from bayesgem.dbn.baselines.hidden import Drivers
from bayesgem.dbn.design import DECISIVE, Design
from bayesgem.dbn.regression import Regression

KINDS = ("recording", "period", "drift", "hidden")
_VARIANCES = np.geomspace(1e-2, 1e5, 15)  # of a term, as multiples of the noise
_WIDE = 10.0  # such a variance, or a factor on one, that leaves a term's coefficients to the data
_WIDESPREAD = 0.25  # of the columns
_RECORDINGS_PER_REGRESSOR = 2


class Term(NamedTuple):
    """Regressors that share a variance: their places in the basis, and the log prior odds against them."""

    kind: str
    members: np.ndarray
    cost: float
    period: float = 0.0


class Basis(NamedTuple):
    """The regressors on offer.

    Attributes
    ----------
    values, kinds : shape (regressors, rows) and (regressors,)
        The calendar's come first. With offsets, each column's mean opening and mean residual follow, and then the
        first rows of each recording. The drivers and then their ``traces`` are last.
    is_rigid : bool, shape (regressors,)
        Whether it belongs to a function of time with a fixed form, unlike a drift.
    traces : shape (a few, inputs)
    """

    calendar: Calendar
    drivers: Drivers | None
    values: np.ndarray
    kinds: np.ndarray
    is_rigid: np.ndarray
    terms: list[Term]
    traces: np.ndarray


class Choice(NamedTuple):
    """One column's baseline: the variances of the basis's regressors, and of the recordings' offsets."""

    variances: np.ndarray
    offset_variance: float = 0.0


def make_basis(
    design: Design,
    calendar: Calendar,
    of_time: np.ndarray,
    has_offsets: bool,
    residuals: np.ndarray,
    drivers: Drivers | None,
) -> Basis:
    """Add to the calendar's columns, ``of_time``. Some regressors are made of the ``residuals`` (columns, rows)."""
    n_columns, blocks, forms, terms = design.n_columns, [of_time], list[TimeTerm](), []
    for term in calendar.terms:
        # A step's time was picked among all rows, and a random walk of the variable itself looks like a drift.
        cost = np.log(len(design.rows)) if term.kind == "drift" else DECISIVE
        terms.append(Term(term.kind, len(forms) + np.arange(term.size), cost, term.time * (term.kind == "period")))
        forms += [term] * term.size
    kinds, steps = [form.kind for form in forms], np.flatnonzero([form.form == "step" for form in forms])
    if (n_steps := sum(time_term.form == "step" for time_term in calendar.terms)) > 1:
        terms.append(Term("drift", steps, n_steps * np.log(len(design.rows))))
    if has_offsets:
        # An offset shows in the first rows of its recording, and in the offsets of the other variables.
        _, starts, recording = np.unique(design.recording, return_index=True, return_inverse=True)
        means = np.array([np.bincount(recording, residual) for residual in residuals]) / np.bincount(recording)
        opening = design.windows[n_columns : 4 * n_columns, starts]
        mean_opening = opening.reshape(-1, n_columns, len(starts)).sum(axis=0) / max(len(opening) // n_columns, 1)
        blocks.append(np.vstack([mean_opening, means / (means.std(axis=1)[:, None] + 1e-9), opening])[:, recording])
        terms.append(Term("recording", len(kinds) + np.arange(len(blocks[-1])), 0.0))
        kinds += ["recording"] * len(blocks[-1])
    traces = np.zeros((0, len(design.windows)))
    if drivers is not None:
        traces = drivers.traces(residuals, design.windows, design.rows)
        blocks.append(np.vstack([drivers.values(residuals, design.windows), traces @ design.windows]))
        kinds += ["hidden"] * len(blocks[-1])
    is_rigid = np.isin(np.arange(len(kinds)), np.flatnonzero([form.form != "drift" for form in forms]))
    return Basis(calendar, drivers, np.vstack(blocks), np.array(kinds, dtype=str), is_rigid, terms, traces)


class Comparison:
    """The linear model of the windows and a basis, in which baselines are compared.

    Every column gets the ``required`` kinds, whatever the evidence. ``known`` has the cross-products of the first rows
    of the data, which stay the same from round to round.
    """

    def __init__(self, design: Design, basis: Basis, required: tuple[str, ...], known: np.ndarray) -> None:
        self.basis, self.required = basis, required
        self.n_columns, self.n_inputs = design.n_columns, len(design.windows)
        self.data = np.vstack([design.windows, basis.values])
        self.data -= self.data.mean(axis=1, keepdims=True)
        others = self.data[len(known) :] @ self.data.T
        gram = np.block([[known, others[:, : len(known)].T], [others]])
        self.plain = Regression(gram, len(design.rows), np.zeros((0, len(self.data))))
        self.sums, self.lengths = sums_by_recording(self.data, design.recording), np.bincount(design.recording)
        self.spreads = self.plain.squares()[self.n_inputs :]
        self.chosen: dict[tuple, Choice] = {}  # by column and parents, most of which stay from round to round

    def choose(self, parents: list, slope_variance: np.ndarray) -> list[Choice]:
        """Each column's baseline given its parents.

        Variables share their cycles and steps, and under a tight prior one would stand in for another's baseline. So
        such a term's prior is widened, and if many columns have the term, all get it.
        """
        tasks = [(column, np.array(inputs, dtype=int), slope_variance[column]) for column, inputs in enumerate(parents)]
        widespread, has_offsets = (
            max(2, _WIDESPREAD * len(tasks)),
            np.array([self._has_offsets(*task) for task in tasks]),
        )
        has_offsets |= has_offsets.sum() >= widespread
        keys = [(column, *parents[column], has_offsets[column]) for column in range(len(tasks))]
        for key, task in zip(keys, tasks, strict=True):
            if key not in self.chosen:
                self.chosen[key] = self._choose(*task, bool(key[-1]))
        choices = [self.chosen[key] for key in keys]
        variances, offset_variances = map(np.array, zip(*choices, strict=True))
        variances *= np.where(self.basis.is_rigid, _WIDE, 1)
        for members in (term.members for term in self.basis.terms if self.basis.is_rigid[term.members[0]]):
            if variances[:, members].all(axis=1).sum() >= widespread:
                variances[:, members] = np.maximum(variances[:, members], _WIDE * self._unit(members))
        return list(map(Choice, variances, offset_variances, strict=True))

    def regression(self, choice: Choice, *, with_basis: bool = False) -> Regression:
        """Of the inputs, with a baseline integrated out."""
        used, n_kept = np.flatnonzero(choice.variances), None if with_basis else self.n_inputs
        return self._with_offsets(choice.offset_variance).given(self.n_inputs + used, choice.variances[used], n_kept)

    def residuals(self, parents: Sequence, slope_variance: np.ndarray, choices: Sequence[Choice]) -> np.ndarray:
        """What parents and baselines leave of each column. Offsets and hidden drivers remain."""
        kinds, slopes = self.basis.kinds, np.zeros((self.n_columns, len(self.data)))
        for column, (inputs, choice) in enumerate(zip(map(list, parents), choices, strict=True)):
            used = np.flatnonzero(choice.variances)
            regressors = np.append(inputs, self.n_inputs + used).astype(int)
            variances = np.append(slope_variance[column, inputs], choice.variances[used])
            slopes[column, regressors] = self._with_offsets(choice.offset_variance).coefficients(
                column, regressors, variances
            )
        is_driver = (kinds == "hidden") & (np.arange(len(kinds)) < len(kinds) - len(self.basis.traces))
        slopes[:, self.n_inputs :] *= ~is_driver & (kinds != "recording")
        return self.data[: self.n_columns] - slopes @ self.data

    def _choose(self, column: int, parents: np.ndarray, slope_variance: np.ndarray, has_offsets: bool) -> Choice:
        """Add terms for as long as the evidence rises."""
        variances, offset_variance = _WIDE**2 * (self.basis.kinds == "hidden"), 0.0
        offered = [term for term in self.basis.terms if term.kind != "recording"]
        if has_offsets:
            term = self.basis.terms[-1]
            others, certain = np.delete(term.members, column + self.n_columns), term.members[[column]]
            # Offsets are related as the variables are. With enough recordings there is no need to test that.
            if len(self.lengths) >= _RECORDINGS_PER_REGRESSOR * len(others):
                certain = others
            else:
                offered.append(term._replace(members=others))
            variances[certain] = slope_variance[column + self.n_columns * (self.n_inputs > self.n_columns)]
            prior = np.append(slope_variance[parents], variances[certain])
            offset_variance = self._best_offsets(column, np.append(parents, self.n_inputs + certain), prior)[0]
        regression = self.regression(Choice(variances, offset_variance), with_basis=True)
        regression = regression.given(parents, slope_variance[parents])
        lacking = {(term.kind, term.period) for term in offered if term.kind in set(self.required) - {"recording"}}
        promising = offered
        while offered:
            weighed = [(*self._weigh(regression, column, term), term) for term in promising]
            wanted = [entry for entry in weighed if entry[0] > 0 or (entry[2].kind, entry[2].period) in lacking]
            if wanted:
                _, variance, best = max(wanted, key=lambda entry: entry[0])
                lacking.discard((best.kind, best.period))
                variances[best.members] += variance
                regression = regression.given(self.n_inputs + best.members, variance)
                offered = [term for term in offered if term is not best]
            elif promising is offered:
                break
            # The others get another hearing only once the promising ones are used up.
            promising = [term for *_, term in wanted if term is not best] or offered
        return Choice(variances, offset_variance)

    def _with_offsets(self, variance: float, series: np.ndarray | slice = slice(None)) -> Regression:
        factor = (self.sums[:, series] * np.sqrt(variance / (1 + variance * self.lengths))[:, None])[
            : None if variance else 0
        ]
        occam = -np.log1p(variance * self.lengths).sum() / 2
        return Regression(self.plain.gram[series][:, series], self.plain.n_rows, factor, occam)

    def _has_offsets(self, column: int, parents: np.ndarray, slope_variance: np.ndarray) -> bool:
        if "recording" not in self.basis.kinds or "recording" in self.required:
            return "recording" in self.basis.kinds
        regressors, prior = (
            np.append(parents, self.n_inputs + self.basis.terms[-1].members[column]),
            slope_variance[parents],
        )
        without = self.plain.given(parents, prior).log_evidence(column)
        return self._best_offsets(column, regressors, np.append(prior, slope_variance.max()))[1] > without + DECISIVE

    def _best_offsets(self, column: int, regressors: np.ndarray, prior: np.ndarray) -> tuple[float, float]:
        """The offsets' variance, and the log evidence there. Any error in it would pass for an effect of the past."""

        def loss(log_variance: float) -> float:
            regression = self._with_offsets(np.exp(log_variance), np.append(regressors, column))
            return -regression.given(np.arange(len(regressors)), prior).log_evidence(-1)

        best = scipy.optimize.minimize_scalar(loss, bounds=(-7, 14), options={"xatol": 0.03})
        return float(np.exp(best.x)), -best.fun

    def _unit(self, members: np.ndarray) -> float:
        """The variance of each coefficient under which a term varies as much as the noise."""
        return self.plain.n_rows / self.spreads[members].sum()

    def _weigh(self, regression: Regression, column: int, term: Term) -> tuple[float, float]:
        """A term's log posterior odds at its best variance, and that variance for each of its regressors."""
        variances = _VARIANCES * self._unit(term.members)
        evidence = regression.log_bayes_factors_together(column, self.n_inputs + term.members, variances)
        return evidence.max() - term.cost, variances[evidence.argmax()]


def sums_by_recording(values: np.ndarray, recording: np.ndarray) -> np.ndarray:
    """Shape (recordings, series), from ``values`` (series, rows). The rows of a recording follow each other."""
    starts, sums = np.flatnonzero(np.diff(recording, prepend=-1)), np.zeros((recording[-1] + 1, len(values)))
    sums[recording[starts]] = np.add.reduceat(values, starts, axis=1).T
    return sums
