"""Choose the largest lag from the data, on the scales and under the baselines of the fit."""

import numpy as np
from scipy.special import logsumexp

from bayesgem.dbn.design import DECISIVE, Design, lagged, window_ends
from bayesgem.dbn.search.start import LinearModel
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import Settings

LONGEST = 50
_MOST_INPUTS = 1200
_ROWS_PER_LAG = 20
_MOST_ROWS = 5000  # an effect that this many rows do not show is not worth a longer window
_MOST_PARENTS = 20


def longest_lag(series: Series, design: Design) -> int:
    """The largest lag worth trying: it leaves enough rows, and at least half of those in a ``design`` of lag 1."""
    places, longest = (design.recording, series.position[design.rows]), 1
    for lag in range(2, min(LONGEST, _MOST_INPUTS // design.n_columns - 1) + 1):
        longest = lag if len(window_ends(*places, lag)) >= max(len(design.rows) / 2, _ROWS_PER_LAG * lag) else longest
    return longest


def choose_max_lag(series: Series, design: Design, settings: Settings, longest: int) -> int:
    """The last lag whose edges, taken together, have decisive evidence in the linear model; at least 1.

    Each column is predicted from the past alone. That needs no order, and reaches no further back than the DBN.
    """
    if longest == 1:
        return 1
    n_columns, ends = (
        design.n_columns,
        window_ends(design.recording, series.position[design.rows], longest)[-_MOST_ROWS:],
    )
    windows = lagged(design.windows[:n_columns].T, ends, longest)
    long = design._replace(max_lag=longest, windows=windows, rows=design.rows[ends], recording=design.recording[ends])
    linear, lag = LinearModel(series, long, settings), np.arange(len(windows)) // n_columns
    allowed = np.tile(design.by_input(design.possible)[:, n_columns:], longest + 1) & (lag > 0)
    evidence, choices, parents = np.zeros(allowed.shape), linear.first_choice(allowed)[1], []
    for column, choice in enumerate(choices):
        variance, costs = (
            linear.slope_variance[column],
            np.where(allowed[column], np.log(n_columns * np.maximum(lag, 1) ** 2), np.inf),
        )
        chosen, evidence[column] = linear.plain.regression(choice).select(column, variance, costs, _MOST_PARENTS)
        parents.append(chosen)
    residuals = linear.plain.residuals(parents, linear.slope_variance, choices)
    evidence /= np.where(evidence > 0, _inflation(residuals, windows), 1)
    # The effect of a square, or of a change, has no slope. It echoes at other lags, so only the clearest one counts.
    for forms in (np.abs(windows), np.roll(windows, n_columns, axis=0) - windows):
        forms -= forms.mean(axis=1, keepdims=True)
        squares = np.outer(np.mean(residuals**2, axis=1), np.sum(forms**2, axis=1)) * _inflation(residuals, forms)
        of_form = (allowed & (lag > 1)) * (residuals @ forms.T) ** 2 / (squares + 1e-12) / 2 - np.log(len(ends))
        evidence = np.where(of_form == of_form.max(axis=1, keepdims=True), np.maximum(evidence, of_form), evidence)

    # A lag's Bayes factor is the mean of its edges', and longer lags are less likely.
    by_lag = logsumexp(np.where(allowed, evidence, -np.inf).reshape(n_columns, longest + 1, n_columns), axis=(0, 2))
    needed = DECISIVE + np.log(n_columns**2 * (1 + np.arange(longest + 1)))
    return int(np.max(np.flatnonzero(by_lag > needed), initial=1))


def _inflation(residuals: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The sandwich variance over the usual one: large errors that fall on large inputs, as in bursts, prove less."""
    usual = np.outer(np.mean(residuals**2, axis=1), np.sum(inputs**2, axis=1))
    return np.maximum(residuals**2 @ (inputs**2).T / (usual + 1e-12), 1)
