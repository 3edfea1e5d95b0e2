"""Variables that are exact functions of others: copies in other units, sums, products and running totals."""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn.regression import Regression

_EXACT = 1e-6  # the share of a variable's variance, beyond its own past, that an exact relation may leave
_FLAT_PRIOR = 1e12
_MOST_TERMS = 30
_SPARE_ROWS = 10


class Identity(NamedTuple):
    """A variable and what it follows from, as ``lag * variables + cause``."""

    variable: int
    terms: list[int]


def find_identities(windows: np.ndarray, names: tuple[str, ...], eligible: np.ndarray) -> list[Identity]:
    """Find the linear relations among the present and the last values, shape (inputs, rows), and among their logs."""
    n_variables = len(names)
    usable = np.tile(eligible, len(windows) // n_variables)
    windows = windows[:, ~np.isnan(windows[usable]).any(axis=0)]
    if windows.shape[1] < usable.sum() + _SPARE_ROWS:
        return []
    windows = np.nan_to_num(windows / np.abs(windows).max(axis=1, keepdims=True, initial=np.finfo(float).tiny))
    identities = _linear_identities(windows, names, usable)
    usable &= (windows > 0).all(axis=1)
    for identity in identities:
        usable[identity.variable] = False
    return identities + _linear_identities(np.log(np.where(usable[:, None], windows, 1)), names, usable)


def _linear_identities(windows: np.ndarray, names: tuple[str, ...], usable: np.ndarray) -> list[Identity]:
    n_variables, n_rows = len(names), windows.shape[1]
    usable = usable & (np.ptp(windows, axis=1) > 0)
    if usable.sum() < 2:
        return []
    windows = (windows - windows.mean(axis=1, keepdims=True)) / np.where(usable, windows.std(axis=1), np.inf)[:, None]
    regression, variance, identities = Regression.of(windows), np.full(len(windows), _FLAT_PRIOR), []
    inflation = np.diagonal(np.linalg.inv(regression.gram / n_rows + np.eye(len(windows)) / _FLAT_PRIOR))
    suspects = np.flatnonzero((usable & (inflation > 1 / _EXACT))[:n_variables])

    def left(variable: int, terms: list[int]) -> float:
        return np.var(windows[variable] - np.linalg.lstsq(windows[terms].T, windows[variable])[0] @ windows[terms])

    # Any member of a relation follows from the rest. A total has the largest share in it; among equals, the last name.
    for variable in sorted(map(int, suspects), key=lambda i: (np.log(inflation[i]).round(1), names[i]), reverse=True):
        own_past = list(range(variable + n_variables, len(windows), n_variables))
        others = usable & (np.arange(len(windows)) != variable)
        terms, _ = regression.select(variable, variance, np.where(others, np.log(n_rows), np.inf), _MOST_TERMS)
        if terms != own_past and left(variable, terms) < _EXACT * left(variable, own_past):
            identities.append(Identity(variable, sorted(terms)))
            usable[variable] = False
            usable[own_past] = max(terms) >= n_variables
    return identities
