"""Turn a series into the lagged windows that the learners see."""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn import missing
from bayesgem.dbn.encoding import MIN_OBSERVATIONS, Encoding
from bayesgem.dbn.identities import Identity, find_identities
from bayesgem.dbn.regression import Regression
from bayesgem.dbn.series.series import Series
from bayesgem.errors import InputError
from bayesgem.messages import counted, listed, quoted

MAX_INPUTS = 4000
MAX_VALUES = 250_000_000
MIN_WINDOWS = 15
SLOPE_SD = 0.5  # of the normal prior on a linear effect between standardised variables without memory
DECISIVE = 3.0  # a log Bayes factor: odds of twenty to one
_LEAST_NOISE = 1e-3  # on the standardised scale; it keeps an exact relation within single precision
_SPIKE = 0.95  # of the variance


class Design(NamedTuple):
    """Standardised windows, one per row of the series whose history is unbroken.

    Arrays over the edges have the shape (variables, edges), with the edge ``lag * variables + cause``.

    Attributes
    ----------
    windows : shape (inputs, rows)
        With missing values imputed.
    targets : shape (columns, rows)
        What the likelihoods describe: the present, but with counts and indicators as they are.
    observed : bool, shape (columns, rows)
        Whether each target is a fresh reading.
    rows, recording : int, shape (rows,)
        Each window's last row in the series, and its recording.
    possible, exact : bool, over the edges
        Those that the data allow, and those of the variables that are exact functions of others.
    notes, cautions : tuple of str
        What was done to the data; the cautions deserve a warning.
    imputed : float
        The share of the windows' values that were drawn.
    room : int
        The search pads the rows to at least this many, so that parts of a series reuse the code compiled for all of it.
    free_sd : shape (columns,)
        How much each varies about its baseline, once that is known.
    """

    encoding: Encoding
    max_lag: int
    windows: np.ndarray
    targets: np.ndarray
    observed: np.ndarray
    rows: np.ndarray
    recording: np.ndarray
    possible: np.ndarray
    exact: np.ndarray
    notes: tuple[str, ...]
    cautions: tuple[str, ...]
    imputed: float = 0.0
    room: int = 0
    free_sd: np.ndarray | float = 1.0

    @property
    def n_variables(self) -> int:
        return len(self.encoding.names)

    @property
    def n_columns(self) -> int:
        return len(self.targets)

    @property
    def edge_of_input(self) -> np.ndarray:
        return self.encoding.edge_of_input(self.max_lag)

    def by_input(self, by_edge: np.ndarray) -> np.ndarray:
        """Spread an array over the edges to the shape (columns, inputs)."""
        return by_edge[self.encoding.variable][:, self.edge_of_input]

    def by_edge(self, by_input: np.ndarray) -> np.ndarray:
        """Sum an array of the shape (columns, inputs) over each edge."""
        for axis, groups in enumerate((self.encoding.variable, self.edge_of_input)):
            by_input = np.add.reduceat(by_input, np.flatnonzero(np.diff(groups, prepend=-1)), axis=axis)
        return by_input

    def slope_sd(self) -> np.ndarray:
        """The width of the normal prior on each linear effect, shape (columns, inputs).

        Effects are sized by what is new in the effect at each step. A cause may act through its level about its
        baseline or through what is new in it, so its unit is the geometric mean of the two. Log odds vary about twice
        as widely.
        """
        changes = np.square(np.diff(self.windows[: self.n_columns], axis=1)).mean(axis=1) / 2
        novelty = np.sqrt(changes * (2 - np.minimum(changes, 1))).clip(_LEAST_NOISE, 1)
        of_effect = np.select(
            [self.encoding.likelihoods == "t", self.encoding.likelihoods == "bernoulli"], [novelty, 2], 1
        )
        widths = SLOPE_SD * np.outer(of_effect, (novelty * np.maximum(self.free_sd, novelty)) ** -0.5)
        # A variable's own past can carry all of it.
        is_own = self.encoding.variable[:, None] == self.encoding.variable
        return np.tile(np.where(is_own, np.maximum(widths, SLOPE_SD * (2 - novelty)), widths), self.max_lag + 1)

    def rounding(self) -> np.ndarray:
        """The error with which each column is recorded: up to half a typical change, as far as its values repeat."""
        errors = np.full(self.n_columns, _LEAST_NOISE)
        for column, (values, seen) in enumerate(zip(self.targets, self.observed, strict=True)):
            if (changes := np.abs(np.diff(values[seen]))).any():
                errors[column] += np.mean(changes == 0) * np.median(changes[changes > 0]) / 2
        return errors


def row_weights(observed: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """The loss's weights, shape (batch, columns, rows), for resamples that hold each row ``counts`` times."""
    counts = np.ones((1, observed.shape[1])) if counts is None else counts
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)[:, None, :] * observed


def window_ends(recording: np.ndarray, position: np.ndarray, max_lag: int) -> np.ndarray:
    """The rows that have ``max_lag`` steps before them in their recording, without a gap."""
    rows = np.arange(max_lag, len(position))
    return rows[(recording[rows] == recording[rows - max_lag]) & (position[rows] - position[rows - max_lag] == max_lag)]


def lagged(values: np.ndarray, ends: np.ndarray, max_lag: int) -> np.ndarray:
    """Windows, shape (inputs, ends), of ``values`` (rows, columns)."""
    windows = np.empty((max_lag + 1, values.shape[1], len(ends)), values.dtype)
    for lag in range(max_lag + 1):
        windows[lag] = values[ends - lag].T
    return windows.reshape((max_lag + 1) * values.shape[1], len(ends))


def build_design(series: Series, encoding: Encoding, max_lag: int, seed: int) -> Design:
    ends, n_columns = window_ends(series.recording_index, series.position, max_lag), len(encoding.variable)
    _check_size(series, n_columns, max_lag, len(ends))
    raw = encoding.values_of(series)
    values = encoding.standardise(encoding.transform(raw), encoding.centres[series.recording_index])
    holes = lagged(np.isnan(values), ends, max_lag)
    usable = 2 * holes.sum(axis=0) <= (max_lag + 1) * np.count_nonzero(encoding.scales)
    _check_size(series, n_columns, max_lag, int(usable.sum()))
    ends, holes = ends[usable], holes[:, usable]

    # A variable whose few values all fall outside the windows is as good as never observed.
    unseen = (~holes[:n_columns]).sum(axis=1) < MIN_OBSERVATIONS
    encoding = encoding._replace(scales=np.where(unseen, 0, encoding.scales))
    values[:, unseen], holes[np.tile(unseen, max_lag + 1)] = 0, False
    guesses = missing.first_guesses(values) if holes.any() else values
    windows = missing.impute(lagged(guesses, ends, max_lag), holes, n_columns, np.random.default_rng(seed))

    targets, observed = encoding.targets(raw[ends], windows[:n_columns])
    notes = _notes(series, encoding, max_lag, holes[:n_columns])

    varying = np.bincount(encoding.variable, encoding.scales) > 0
    possible = np.tile(varying[:, None] & varying, max_lag + 1)
    np.fill_diagonal(possible, False)
    design = Design(
        encoding,
        max_lag,
        windows,
        targets,
        observed,
        ends,
        series.recording_index[ends],
        possible,
        possible & False,
        notes,
        (),
        float(holes.mean()),
    )
    design = _with_slow_sensors(design, np.diff(raw, axis=0, prepend=np.nan) != 0)
    eligible = varying & np.not_equal(encoding.kinds, "categorical")
    design = _with_identities(design, find_identities(lagged(raw, ends, min(max_lag, 1)), encoding.names, eligible))
    return design._replace(cautions=(*_cautions(series, encoding, values, varying), *design.cautions))


def _check_size(series: Series, n_columns: int, max_lag: int, n_windows: int) -> None:
    n_rows, n_variables = series.values.shape
    n_inputs, needed = n_columns * (max_lag + 1), max(MIN_WINDOWS, 2 * (max_lag + 1))
    if n_windows < needed:
        raise InputError(
            f"Too few rows for max_lag={max_lag}: {n_windows:,} of {counted(n_rows, 'row')} have "
            f"{counted(max_lag, 'step')} before them in the same recording, without a gap and with at least half the "
            f"values present, and {needed} are needed. Give longer recordings or a smaller max_lag."
        )
    if n_inputs > MAX_INPUTS or n_inputs * n_windows > MAX_VALUES:
        raise InputError(
            f"{counted(n_variables, 'variable')} at max_lag={max_lag} make {n_inputs:,} inputs over "
            f"{counted(n_windows, 'row')}. The limits are {MAX_INPUTS:,} inputs, and {MAX_VALUES:,} for inputs times "
            "rows. Choose fewer variables with variables=, lower max_lag, or average the rows over longer steps."
        )


def _with_slow_sensors(design: Design, is_fresh: np.ndarray) -> Design:
    """Count only the fresh readings of the sensors that hold their values; ``is_fresh`` is (rows, variables).

    Between two readings a sensor's effects learn what it does not show, and so they seem to drive it. Readings that
    follow each other are free of that. If those are few, the variables that the sensor predicts cannot be its causes.
    """
    encoding, observed, possible, cautions = design.encoding, design.observed.copy(), design.possible.copy(), []
    n_columns, slow = design.n_columns, np.flatnonzero(encoding.held[encoding.variable] > 0)
    regression = Regression.of(design.windows) if len(slow) else None
    for column in slow:
        variable = encoding.variable[column]
        observed[column] &= is_fresh[design.rows, variable]
        consecutive = observed[column] & is_fresh[design.rows - 1, variable]
        if 2 * consecutive.sum() > observed[column].sum():
            observed[column] = consecutive
            continue
        assert regression is not None
        variance = np.ones(len(design.windows))
        for other in np.flatnonzero(encoding.variable != variable).tolist():
            past = regression.given(np.arange(other + n_columns, len(variance), n_columns), 1.0)
            if past.log_bayes_factors(other, variance)[column + n_columns :: n_columns].max(initial=0) > DECISIVE:
                possible[variable, encoding.variable[other] :: design.n_variables] = False
        cautions.append(encoding.names[variable])
    notes = []
    if len(slow):
        notes.append(
            f"{listed(encoding.names[i] for i in encoding.variable[slow])}: held between readings, so only the "
            "readings were fitted."
        )
    if cautions:
        notes.append(
            f"{listed(cautions)}: seldom read in two rows in a row, so the lags of the edges are blurred, and feedback "
            "from the variables that it drives is not looked for."
        )
    return design._replace(observed=observed, possible=possible, notes=(*design.notes, *notes))


def _with_identities(design: Design, identities: list[Identity]) -> Design:
    """Give a derived variable the edges of its formula and no others. A copy drives nothing either."""
    names, n_variables = design.encoding.names, design.n_variables
    possible, exact, cautions = design.possible.copy(), design.exact.copy(), []
    for variable, terms in identities:
        exact[variable, terms] = True
        if len(terms) == 1 and terms[0] < n_variables:
            possible[:, variable::n_variables] = False
            original = quoted(names[terms[0]])
            cautions.append(
                f"{original} and {quoted(names[variable])} are multiples of each other, or of a power, so their "
                f"effects cannot be told apart. {original} stands for both; leave one out with variables=."
            )
            continue
        parts = " and ".join(quoted(names[i % n_variables]) + " one step back" * (i >= n_variables) for i in terms)
        total = ", as a running total is" * (variable + n_variables in terms)
        cautions.append(
            f"{quoted(names[variable])} is an exact function of {parts}{total}. Its edges show that formula and not a "
            "mechanism; leave it out with variables=."
        )
    derived = exact.any(axis=1)
    possible[derived] = exact[derived]
    return design._replace(possible=possible, exact=exact, cautions=tuple(cautions))


def _cautions(series: Series, encoding: Encoding, values: np.ndarray, varying: np.ndarray) -> list[str]:
    cautions = []
    if not varying.all():
        idle = [name for name in series.variables if not varying[encoding.names.index(name)]]
        within = " within each recording" * bool(encoding.has_levels.any())
        cautions.append(
            f"{listed(idle)}: constant{within}, or observed fewer than {MIN_OBSERVATIONS} times, and so kept in the "
            "graph without edges."
        )
    squares = np.square(np.nan_to_num(values))
    for column in np.flatnonzero(encoding.are("continuous") & (squares.max(axis=0) > _SPIKE * squares.sum(axis=0))):
        cautions.append(
            f"One value of {quoted(encoding.names[encoding.variable[column]])}, in row "
            f"{squares[:, column].argmax() + 1:,} of the series, holds nearly all its variance, which hides its edges. "
            "If it is a code for a missing value, such as -9999, empty it."
        )
    return cautions


def _notes(series: Series, encoding: Encoding, max_lag: int, missing_targets: np.ndarray) -> tuple[str, ...]:
    n_rows, n_windows = len(series.values), missing_targets.shape[1]
    notes = []
    if encoding.has_levels.any():
        notes.append(f"Each of the {len(series.recordings):,} recordings was centred on its own mean.")
    if n_windows < n_rows - max_lag * len(series.recordings):
        notes.append(
            f"{n_windows:,} of {n_rows:,} rows are predicted; the others follow a start or a gap, or their window "
            "is mostly missing."
        )
    if missing_targets.any():
        losses = np.zeros(len(encoding.names))
        losses[encoding.variable] = missing_targets.mean(axis=1)
        worst = ", ".join(f"{quoted(encoding.names[i])} {losses[i]:.1%}" for i in np.argsort(-losses)[:5] if losses[i])
        notes.append(
            "Missing inputs were drawn from the rest of their window, and a row is left out only for the variables "
            f"that it lacks (most: {worst})."
        )
    return tuple(notes)
