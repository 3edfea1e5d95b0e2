"""`fit_dbn`: from a series and an expert's statements to a dynamic Bayesian network."""

import warnings
from collections.abc import Sequence
from typing import Any, cast

from bayesgem.arguments import check_jobs
from bayesgem.dbn.constraints import EdgeStatement
from bayesgem.dbn.design import build_design
from bayesgem.dbn.fit import DBNFit
from bayesgem.dbn.outcome import MAX_SELECTION_ROWS
from bayesgem.dbn.prediction import surroundings_of
from bayesgem.dbn.selection.lags import choose_max_lag, longest_lag
from bayesgem.dbn.series.reading import read_series
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import MAX_LAG, Settings, checked_settings
from bayesgem.dbn.structure import Task, learn_structure
from bayesgem.errors import ConvergenceWarning, DataWarning
from bayesgem.knowledge import Knowledge, resolve
from bayesgem.parallel import single_threaded
from bayesgem.progress import progress_bar

_NOT_CONVERGED = (
    "The solver stopped before it met its tolerance, so weak edges may be wrong. "
    "A larger l1 or l2 makes the problem easier."
)


def fit_dbn(
    series: Any,
    *,
    max_lag: int | str = "auto",
    knowledge: Knowledge = (),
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
        The most steps that an effect can take. ``"auto"`` looks up to 12 steps back.
    knowledge
        `Require`, `Forbid`, `Depends` and `Independent` statements, or a table of them.
    l1, l2
        Penalties on the weights; ``l1`` may have one value per lag, from lag 0. ``"auto"`` scales the published
        values to the number of rows.
    threshold
        The strength that an edge must exceed, or one per lag. ``"auto"`` selects edges by their evidence instead.
        With numbers for ``l1``, ``l2`` and ``threshold`` the fit is the published method, with no further selection.
    hidden
        The number of units, or one number for each of several layers.
    solver
        ``"lbfgsb"`` is SciPy's L-BFGS-B, and ``"device"`` a projected L-BFGS that stays on JAX's device. ``"auto"``
        uses the first for a single fit on a CPU, and the second on a GPU and for the bootstrap.
    seed
        For the starting weights and the imputation of missing values.
    n_jobs
        Workers for joblib, among which the variables' selections are shared. The result does not depend on it.
    progress
        Whether to show a progress bar; by default on a terminal and in a notebook.

    Examples
    --------
    >>> import numpy as np
    >>> rain, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> river = np.tanh(np.roll(rain, 2)) + 0.3 * noise
    >>> fit = fit_dbn(np.column_stack([rain, river]), max_lag=2)
    >>> fit.edges[["cause", "effect", "lag"]].values.tolist()
    [['x0', 'x1', 2]]
    """
    settings = checked_settings(max_lag, l1, l2, threshold, hidden, solver, seed)
    check_jobs(n_jobs)
    series = read_series(series, **reading)
    statements = resolve(knowledge, series.variables, max_lag=MAX_LAG if settings.max_lag is None else settings.max_lag)
    with progress_bar(None, "Fitting", progress) as bar:
        # Only the choice of columns carries over to new data.
        columns = {key: reading[key] for key in ("time", "recording") if isinstance(reading.get(key), str)}
        fit, cautions = single_threaded(_fit, series, statements, settings, n_jobs, bar.update, columns)
    for caution in cautions:
        warnings.warn(caution, DataWarning, stacklevel=2)
    if not fit.converged:
        warnings.warn(_NOT_CONVERGED, ConvergenceWarning, stacklevel=2)
    return fit


def _fit(
    series: Series,
    statements: tuple[EdgeStatement, ...],
    settings: Settings,
    n_jobs: int | None,
    on_stage: Any,
    reading: dict[str, Any],
) -> tuple[DBNFit, tuple[str, ...]]:
    max_lag, notes = settings.max_lag, []
    if max_lag is None:
        found = choose_max_lag(series, settings.seed)
        if found == longest_lag(series):
            notes.append(f"Lags above {found} were not tried. Give max_lag if effects may take longer.")
        max_lag = max([found, *(statement.lag or 0 for statement in statements)])
        statements = cast(tuple[EdgeStatement, ...], resolve(statements, series.variables, max_lag=max_lag))
    design = build_design(series, max_lag, settings.seed)
    task = Task(design, settings, n_jobs, on_stage)
    outcome, threshold = learn_structure(task, statements)
    if settings.threshold is None and design.windows.shape[1] > MAX_SELECTION_ROWS:
        notes.append(f"Edges were selected on a random {MAX_SELECTION_ROWS:,} rows.")
    if not outcome.converged:
        notes.append(_NOT_CONVERGED)
    return DBNFit(
        series=series,
        knowledge=statements,
        settings=settings,
        max_lag=max_lag,
        l1=task.l1,
        l2=task.l2,
        threshold=threshold,
        notes=(*design.cautions, *series.notes, *design.notes, *notes),
        _reading=reading,
        _scaling=design.scaling,
        _outcome=outcome,
        _surroundings=surroundings_of(outcome.network, design),
    ), design.cautions
