"""Choose the largest lag from the data."""

import numpy as np

from bayesgem.dbn.design import build_design, window_ends
from bayesgem.dbn.outcome import sample_of
from bayesgem.dbn.selection import stepwise
from bayesgem.dbn.selection.edge_prior import initial_cost
from bayesgem.dbn.selection.parents import choose_parents
from bayesgem.dbn.series.series import Series

LONGEST = 12
_MOST_INPUTS = 600
_ROWS_PER_LAG = 20
_ROWS = 5000
_DECISIVE = 8.0


def longest_lag(series: Series) -> int:
    """The largest lag worth trying: it leaves enough rows, and at least half of those that lag 1 leaves."""
    at_lag_one = len(window_ends(series, 1))
    lags = [
        lag
        for lag in range(2, LONGEST + 1)
        if len(window_ends(series, lag)) >= max(at_lag_one / 2, _ROWS_PER_LAG * lag)
        and (lag + 1) * len(series.variables) <= _MOST_INPUTS
    ]
    return max(lags, default=1)


def choose_max_lag(series: Series, seed: int) -> int:
    """The last lag whose edges, taken together, have decisive evidence; at least 1.

    Each variable is predicted from the past alone. That needs no order, and reaches no further back than the DBN.
    """
    longest = longest_lag(series)
    if longest == 1:
        return 1
    design = build_design(series, longest, seed)
    sample, n_variables = sample_of(design, (4,), seed, _ROWS), design.n_variables
    costs = np.where(design.possible, initial_cost(n_variables) + np.log(longest), np.inf)
    costs[:, :n_variables] = np.inf
    moments = stepwise.Moments.of(sample.windows)
    starts = (np.flatnonzero(moments.parents(effect, costs[effect] + 2)) for effect in range(n_variables))
    evidence = np.array([choose_parents(sample, j, costs[j], start).tests.evidence for j, start in enumerate(starts)])

    # Either a single edge or about one per variable; each is a mixture over which edges those are.
    shares = np.array([1 / (n_variables**2 + 1), 1 / (n_variables + 1)])[:, None, None]
    mixtures = np.where(design.possible, np.logaddexp(np.log1p(-shares), np.log(shares) + evidence), 0)
    by_lag = mixtures.reshape(2, n_variables, longest + 1, n_variables).sum(axis=(1, 3)).max(axis=0)
    return int(np.max(np.flatnonzero(by_lag > _DECISIVE), initial=1))
