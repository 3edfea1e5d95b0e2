"""Each column's baseline as a sum of random effects, whose terms and variances the evidence chooses."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from bayesgem.dbn.baselines.calendar import Calendar
from bayesgem.dbn.baselines.hidden import Drivers
from bayesgem.dbn.design import DECISIVE, Design
from bayesgem.dbn.regression import Regression

KINDS = ("recording", "period", "drift", "hidden")
_VARIANCES = np.geomspace(1e-2, 1e5, 15)  # of a term, as multiples of the noise
_LOOSENING = 10.0
_WIDESPREAD = 0.25  # of the columns
_RECORDINGS_PER_COLUMN = 5
_FREE = 100.0  # such a variance, for a term that is known to matter


class Term(NamedTuple):
    """Regressors that share a variance.

    Attributes
    ----------
    kind : str
    members : int, shape (columns, size)
        Their places in the basis, for each column's baseline.
    cost : float
        The log prior odds against the term.
    """

    kind: str
    members: np.ndarray
    cost: float = DECISIVE


class Basis(NamedTuple):
    """The regressors on offer.

    Attributes
    ----------
    values : shape (regressors, rows)
        The calendar's columns come first, and those of ``common`` last.
    kinds : str, shape (regressors,)
    common : shape (a few, inputs)
        The combinations of past inputs that show a persistent hidden driver.
    first_rows, pushes : int, shape (columns, some)
        The places of each column's own first values in its recording, and of the hidden drivers' push on it.
    required : tuple of str
        The kinds that every column gets.
    """

    calendar: Calendar
    drivers: Drivers | None
    values: np.ndarray
    kinds: np.ndarray
    terms: list[Term]
    common: np.ndarray
    first_rows: np.ndarray
    pushes: np.ndarray
    required: tuple[str, ...]


class Choice(NamedTuple):
    """One column's baseline: the variances of the basis's regressors and of the recordings' offsets."""

    variances: np.ndarray
    offset_variance: float = 0.0

    @property
    def is_empty(self) -> bool:
        return not (self.variances.any() or self.offset_variance)


def make_basis(
    design: Design,
    calendar: Calendar,
    clock: np.ndarray,
    has_offsets: bool,
    required: tuple[str, ...],
    residuals: np.ndarray,
    drivers: Drivers | None,
) -> Basis:
    """Gather the regressors. Some are made of the ``residuals`` (columns, rows) that the edges and the calendar leave."""
    n_columns, n_inputs = design.n_columns, len(design.windows)
    blocks, kinds, terms = [calendar.columns(clock)], [], []
    own, nothing = np.arange(n_columns)[:, None], np.zeros((n_columns, 0), dtype=int)

    def place(kind: str, size: int) -> np.ndarray:
        kinds.extend([kind] * size)
        return np.broadcast_to(np.arange(len(kinds) - size, len(kinds)), (n_columns, size))

    steps = []
    for term in calendar.terms:
        # A step's time was picked among all rows.
        terms.append(
            Term(term.kind, place(term.kind, term.size), DECISIVE + np.log(len(clock)) * (term.form == "step"))
        )
        steps += terms[-1:] * (term.form == "step")
    if len(steps) > 1:
        terms.append(Term("drift", np.hstack([step.members for step in steps]), len(steps) * np.log(len(clock))))

    first_rows, pushes, common = nothing, nothing, np.zeros((0, n_inputs))
    if has_offsets:
        # An offset shows in the first rows of its recording, and in the offsets of the other variables.
        _, starts, recording = np.unique(design.recording, return_index=True, return_inverse=True)
        means = np.array([np.bincount(recording, column) for column in residuals]) / np.bincount(recording)
        opening = design.windows[n_columns:, starts].reshape(design.max_lag, n_columns, len(starts)).sum(axis=0) / max(
            design.max_lag, 1
        )
        blocks += [opening[:, recording], means[:, recording] / (means.std(axis=1)[:, None] + 1e-9)]
        openings, of_others = place("recording", n_columns), place("recording", n_columns)
        first_rows = openings[own, own]
        others = of_others[~np.eye(n_columns, dtype=bool)].reshape(n_columns, -1)
        terms += [Term("recording", members, 0.0) for members in (openings, others) if members.size]
    if drivers is not None:
        common = drivers.traces(residuals, design.windows, design.rows)
        blocks += [drivers.values(residuals, design.windows), common @ design.windows]
        pushes = place("hidden", drivers.loadings.shape[1])
        place("hidden", len(common))
    return Basis(
        calendar, drivers, np.vstack(blocks), np.array(kinds, dtype=str), terms, common, first_rows, pushes, required
    )


class Baselines:
    """The linear model of the windows and a basis, in which baselines are compared."""

    def __init__(self, design: Design, basis: Basis) -> None:
        data = np.vstack([design.windows, basis.values])
        data -= data.mean(axis=1, keepdims=True)
        self.basis, self.data, self.n_inputs = basis, data, len(design.windows)
        self.plain = Regression.of(data)
        self.membership = membership(design.recording)
        self.sums, self.lengths = self.membership @ data.T, self.membership.sum(axis=1)

    def loosened(self, choices: list[Choice]) -> list[Choice]:
        """The baselines under which edges are weighed: with wide priors, and with the terms that many columns have.

        Variables share their cycles and drifts. Under a tight prior, one would stand in for another's baseline.
        """
        variances = np.array([choice.variances for choice in choices]) * np.where(
            self.basis.kinds == "hidden", 1, _LOOSENING
        )
        for term in self.basis.terms:
            members = term.members[0]
            if term.kind in ("period", "drift") and (variances[:, members] > 0).all(axis=1).sum() >= max(
                2, _WIDESPREAD * len(choices)
            ):
                least = _LOOSENING * self.plain.n_rows / self.plain.squares(self.n_inputs + members).sum()
                variances[:, members] = np.maximum(variances[:, members], least)
        return [choice._replace(variances=own) for choice, own in zip(choices, variances, strict=True)]

    def regression(self, choice: Choice) -> Regression:
        """With a baseline integrated out."""
        used = np.flatnonzero(choice.variances)
        return self._with_offsets(choice.offset_variance).given(self.n_inputs + used, choice.variances[used])

    def choose(self, column: int, parents: np.ndarray, slope_variance: np.ndarray) -> Choice:
        """Add terms for as long as the evidence rises, given the column's parents."""
        basis, variances = self.basis, np.zeros(len(self.basis.values))
        variances[basis.kinds == "hidden"] = _FREE
        offset_variance = self._offset_variance(column, parents, slope_variance) if "recording" in basis.kinds else 0.0
        variances[basis.first_rows[column]] = slope_variance[column] * bool(offset_variance)
        if offset_variance and len(self.lengths) >= _RECORDINGS_PER_COLUMN * len(basis.first_rows):
            # Offsets are related as the variables are, and with this many recordings there is no need to test that.
            for term in (term for term in basis.terms if term.kind == "recording"):
                variances[term.members[column]] += _FREE
        regression = self.regression(Choice(variances, offset_variance)).given(parents, slope_variance[parents])
        offered = [term for term in basis.terms if term.kind != "recording" or offset_variance]
        lacking = {term.kind for term in offered} & {"period", "drift"} & set(basis.required)
        while offered:
            gains, best_variances = zip(*(self._weigh(regression, column, term) for term in offered), strict=True)
            best = max(range(len(offered)), key=lambda i: (gains[i] > 0 or offered[i].kind in lacking, gains[i]))
            term = offered.pop(best)
            if gains[best] <= 0 and term.kind not in lacking:
                break
            lacking.discard(term.kind)
            variances[term.members[column]] += best_variances[best]
            regression = regression.given(self.n_inputs + term.members[column], best_variances[best])
        return Choice(variances, offset_variance)

    def residuals(self, column: int, parents: np.ndarray, slope_variance: np.ndarray, choice: Choice) -> np.ndarray:
        """What the parents and the calendar leave; the offsets and the hidden drivers' push stay in."""
        used = np.flatnonzero(choice.variances)
        regressors = np.append(parents, self.n_inputs + used).astype(int)
        variances = np.append(slope_variance[parents], choice.variances[used])
        slopes = self._with_offsets(choice.offset_variance).coefficients(column, regressors, variances)
        slopes[len(parents) :][(self.basis.kinds[used] == "recording") | np.isin(used, self.basis.pushes)] = 0
        return self.data[column] - slopes @ self.data[regressors]

    def _with_offsets(self, variance: float) -> Regression:
        if not variance:
            return self.plain
        factor = self.sums * np.sqrt(variance / (1 + variance * self.lengths))[:, None]
        return self.plain._replace(factor=factor, occam=-np.log1p(variance * self.lengths).sum() / 2)

    def _offset_variance(self, column: int, parents: np.ndarray, slope_variance: np.ndarray) -> float:
        series = np.concatenate([parents, self.n_inputs + self.basis.first_rows[column], [column]]).astype(int)
        prior = np.append(slope_variance[parents], np.full(self.basis.first_rows.shape[1], slope_variance[column]))

        def log_evidence(variance: float) -> float:
            whole = self._with_offsets(variance)
            small = whole._replace(gram=whole.gram[np.ix_(series, series)], factor=whole.factor[:, series])
            n_used = len(prior) if variance else len(parents)
            return small.given(np.arange(n_used), prior[:n_used]).log_evidence(-1) - DECISIVE * bool(variance)

        return max([0.0] * ("recording" not in self.basis.required) + _VARIANCES.tolist(), key=log_evidence)

    def _weigh(self, regression: Regression, column: int, term: Term) -> tuple[float, float]:
        """A term's log posterior odds at its best variance, and that variance for each of its regressors."""
        members = self.n_inputs + term.members[column]
        sizes, directions = np.linalg.eigh(regression.block(members, members))
        variances = _VARIANCES[:, None] * regression.n_rows / self.plain.squares(members).sum()
        information = np.maximum(sizes, 0) * variances
        explained = ((regression.block(column, members) @ directions) ** 2 * variances / (1 + information)).sum(axis=1)
        left = np.maximum(1 - explained / regression.squares(column), 1e-12)
        evidence = -(regression.n_rows * np.log(left) + np.log1p(information).sum(axis=1)) / 2
        return evidence.max() - term.cost, variances[evidence.argmax(), 0]


def membership(recording: np.ndarray) -> scipy.sparse.csr_array:
    """Which rows each recording has, shape (recordings, rows)."""
    return scipy.sparse.csr_array((np.ones(len(recording)), (recording, np.arange(len(recording)))))
