"""`fit_dbn`: from a series and an expert's statements to a dynamic Bayesian network."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from bayesgem.arguments import check_jobs
from bayesgem.dbn import bayesian, published
from bayesgem.dbn.constraints import EdgeStatement
from bayesgem.dbn.design import build_design
from bayesgem.dbn.encoding import SHORT_RECORDING, Encoding, encode
from bayesgem.dbn.fit import DBNFit
from bayesgem.dbn.fitted import Fitted
from bayesgem.dbn.kinds import find_kinds
from bayesgem.dbn.network import WEIGHT_SD
from bayesgem.dbn.prediction.predictive import Training
from bayesgem.dbn.search.families import MAX_ROWS
from bayesgem.dbn.search.lags import choose_max_lag, longest_lag
from bayesgem.dbn.series.reading import read_series
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import MAX_LAG, PerLag, Settings, checked_settings
from bayesgem.errors import ConvergenceWarning, DataWarning, InputError
from bayesgem.knowledge import Forbid, Knowledge, resolve
from bayesgem.messages import listed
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
        For the sampler, the starting weights and the imputation of missing values.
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
    with progress_bar(bayesian.N_STAGES, "Fitting", progress) as bar:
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
    on_stage: Callable[[], object],
    reading: dict[str, Any],
) -> tuple[DBNFit, tuple[str, ...]]:
    encoding, max_lag, notes = _encoding(series, settings), settings.max_lag, _notes_on(statements, series.variables)
    if max_lag is None:
        short = build_design(series, encoding, 1, settings.seed)
        longest = longest_lag(series, short)
        max_lag = max([choose_max_lag(series, short, settings, longest), *(own.lag or 0 for own in statements)])
        statements = cast(tuple[EdgeStatement, ...], resolve(statements, series.variables, max_lag=max_lag))
        notes.append(f"Lags above {max(longest, max_lag)} were not tried. Give max_lag if effects may take longer.")
    design = build_design(series, encoding, max_lag, settings.seed)
    if settings.threshold is None:
        outcome = bayesian.Bayesian(series, design, settings, statements, n_jobs, on_stage).outcome()
        l2 = float(f"{WEIGHT_SD**-2 / len(design.rows):.2g}") if settings.l2 is None else settings.l2
        used: tuple[PerLag, float, PerLag] = settings.l1 or 0.0, l2, 0.0
        notes += [f"Edges were weighed on a random {MAX_ROWS:,} rows."] * (len(design.rows) > MAX_ROWS)
    else:
        problem = published.Penalised(design, settings)
        outcome, used = problem.learn(statements), (problem.l1, problem.l2, settings.threshold)
    notes += [_NOT_CONVERGED] * (not outcome.converged)
    training = Training.of(series, design, outcome)
    fitted = Fitted(series, design.encoding, max_lag, outcome, training, reading)
    return DBNFit(
        statements, settings, *used, (*design.cautions, *series.notes, *design.notes, *notes), fitted
    ), design.cautions


def _encoding(series: Series, settings: Settings) -> Encoding:
    kinds, n_recordings = find_kinds(series, settings.kinds), len(series.recordings)
    if settings.threshold is None:
        # A recording's own mean holds its future, which biases slopes by about one over its length. Where that is
        # well below their standard error, centring lets the units see each recording in the same range.
        is_long = len(series.values) / n_recordings >= max(SHORT_RECORDING, 3 * n_recordings)
        return encode(series, kinds, by_recording=is_long and settings.allows("recording"), find_held=True)
    if named := [name for name, levels in series.categories.items() if len(levels) > 2]:
        raise InputError(
            f"With a threshold the fit is the published method, which cannot use the categories of {listed(named)}. "
            "Leave out threshold=, or leave those out with variables=."
        )
    by_recording = published.needs_centring(series) if settings.baseline is None else settings.allows("recording")
    return encode(series, dict.fromkeys(kinds, "continuous"), by_recording=by_recording, find_held=False)


def _notes_on(statements: Sequence[EdgeStatement], names: Sequence[str]) -> list[str]:
    """A wildcard also matches the variable at the statement's other end, which is easy to overlook."""
    forbidden = {
        (own.cause, own.effect)
        for own in statements
        if isinstance(own, Forbid) and own.lag is None and not own.max_strength
    }
    cut_off = [x for x in names if all((x, y) in forbidden for y in names) or all((y, x) in forbidden for y in names)]
    note = (
        f"{listed(cut_off)}: a Forbid with '*' also rules out the variable's own past, so other variables may stand in "
        "for that. For an input that nothing else drives, use Exogenous; for one that drives nothing else, name the "
        "effects."
    )
    return [note] * bool(cut_off)
