"""`fit_dbn`: from a series and an expert's statements to a dynamic Bayesian network."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from pandas.api.types import is_list_like

from bayesgem.arguments import check_jobs
from bayesgem.dbn.fit import DBNFit
from bayesgem.dbn.pipeline import learn, n_stages
from bayesgem.dbn.series.reading import read_series
from bayesgem.dbn.settings import MAX_LAG, checked_settings
from bayesgem.errors import ConvergenceWarning, DataWarning
from bayesgem.knowledge import Knowledge, resolve
from bayesgem.parallel import single_threaded
from bayesgem.progress import progress_bar

_NOT_CONVERGED = (
    "The solver stopped before it met its tolerance, so the weights, and weak edges under a threshold, may be wrong. "
    "A larger l2 makes the problem easier."
)


def fit_dbn(
    series: Any,
    *,
    max_lag: int | str = "auto",
    knowledge: Knowledge = (),
    kinds: Mapping[str, str] | None = None,
    baseline: Any = "auto",
    l1: float | Sequence[float] | str = "auto",
    l2: float | str = "auto",
    threshold: float | Sequence[float] | str = "auto",
    hidden: int | Sequence[int] = 10,
    solver: str = "auto",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **reading: Any,
) -> DBNFit:
    """Learn which variables drive which, at which lags, by NTS-NOTEARS.

    Parameters
    ----------
    series
        A `Series`, or anything that `read_series` takes, with its keywords in ``reading``.
    max_lag
        The most steps that an effect can take. ``"auto"`` looks up to 50 steps back, as far as the rows allow.
    knowledge
        `Require`, `Forbid`, `Exogenous`, `Depends` and `Independent` statements, or a table of them.
    kinds
        For any variable, ``"continuous"``, ``"positive"``, ``"count"``, ``"binary"`` or ``"categorical"``. The
        others' are found from their values.
    baseline
        What may move a variable without being an edge: ``"recording"`` (an offset for each), a period such as
        ``"1D"`` or 24, ``"drift"`` (trends and steps too), ``"hidden"`` (unrecorded common drivers), a list of
        these, or ``"shared"`` for none. ``"auto"`` lets the evidence choose among all.
    threshold
        The strength that an edge must exceed, or one per lag. With it the fit is the published method: squared
        errors, no baseline and no probabilities. ``"auto"`` gives the posterior over graphs instead.
    l1, l2
        Penalties on the weights; ``l1`` may have one value per lag, from lag 0. With a threshold, ``"auto"`` scales
        the published values to the number of rows. Without one, a given ``l1`` rules out the edges that it removes
        from the published fit, and a given ``l2`` replaces the prior on the final kernel.
    hidden
        The most units that a variable gets, or one number for each of several layers.
    solver
        ``"lbfgsb"`` is SciPy's L-BFGS-B, and ``"device"`` a projected L-BFGS that stays on JAX's device. ``"auto"``
        uses the first on a CPU, and the second on a GPU and for the published method's bootstrap.
    seed
        For the final draws from the posterior; with a threshold, for the start and the imputation of missing values.
    n_jobs
        Workers for joblib, among which the networks are shared. The result does not depend on it.
    progress
        Whether to show a progress bar; by default on a terminal and in a notebook.

    Returns
    -------
    DBNFit

    Examples
    --------
    >>> import numpy as np
    >>> rain, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> river = np.tanh(np.roll(rain, 2)) + 0.3 * noise
    >>> fit = fit_dbn(np.column_stack([rain, river]), max_lag=2)
    >>> fit.edges[["cause", "effect", "lag"]].values.tolist()
    [['x0', 'x1', 2]]
    """
    settings = checked_settings(max_lag, l1, l2, threshold, hidden, solver, seed, kinds, baseline)
    check_jobs(n_jobs)
    series = read_series(series, **reading)
    statements = resolve(knowledge, series.variables, max_lag=MAX_LAG if settings.max_lag is None else settings.max_lag)
    with progress_bar(n_stages(settings), "Fitting", progress) as bar:
        learned = single_threaded(learn, series, statements, settings, n_jobs, bar.update, _carried(reading))
    for caution in learned.cautions:
        warnings.warn(caution, DataWarning, stacklevel=2)
    if has_failed := not learned.fitted.outcome.converged:
        warnings.warn(_NOT_CONVERGED, ConvergenceWarning, stacklevel=2)
    notes = learned.notes + (_NOT_CONVERGED,) * has_failed
    return DBNFit(learned.statements, settings, *learned.penalties, notes, learned.fitted)


def _carried(reading: dict[str, Any]) -> dict[str, Any]:
    """What the columns, the codes and the times mean holds for new data too. How a file is written need not."""
    keys = ("time", "recording", "long", "missing", "unit", "dayfirst", "timezone")
    kept = {key: reading[key] for key in keys if reading.get(key) is not None}
    return {
        key: list(value) if is_list_like(value) and not isinstance(value, Mapping) else value
        for key, value in kept.items()
    }
