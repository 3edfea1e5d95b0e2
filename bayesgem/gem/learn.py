"""Learn a graphical event model from a log."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayesgem.arguments import check_jobs, one_of, whole_number
from bayesgem.errors import ConvergenceWarning, InputError
from bayesgem.gem.fit import GEMFit
from bayesgem.gem.log.reading import read_events
from bayesgem.gem.model.priors import Prior
from bayesgem.gem.options import SCORES, plain_baseline, specify
from bayesgem.gem.reports import baseline_table, graph_tables
from bayesgem.gem.search.run import run_search
from bayesgem.gem.search.table.posterior import MAX_SPREAD
from bayesgem.gem.search.verdicts import Judge
from bayesgem.gem.states.summaries import Summary
from bayesgem.gem.states.timeline import lay_out, require_exposure
from bayesgem.knowledge import Knowledge
from bayesgem.messages import counted


def fit_gem(
    log: Any,
    *,
    score: str = "marginal",
    form: str = "auto",
    knowledge: Knowledge = (),
    parents: Mapping[str, Any] | None = None,
    windows: Any = None,
    max_window: Any = None,
    window_search: str = "auto",
    prior: Prior | None = None,
    kappa: float | None = None,
    baseline: Any = "auto",
    summary: Summary | None = None,
    incompatibility: str = "separate",
    sweeps: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **reading: Any,
) -> GEMFit:
    """Learn which labels drive which in an event log, over what windows, and how sure one can be.

    With date-times, a window or a duration is a Timedelta, text such as ``"4h"``, or a number of the log's time units.

    Parameters
    ----------
    log : EventLog, or whatever `read_events` takes
    score : {"marginal", "bic", "aic", "bg", "bgpi"}
        "marginal" gives a posterior over graphs and windows. The others are the paper's, and give one graph.
    form : {"auto", "table", "curves"}
        A rate for each state of the parents, or a background with triggers and factors. "auto" lets the evidence
        choose per label. Given windows, a `prior`, a `summary`, an `Inequality` and the paper's scores imply the table.
    knowledge : statements, or a knowledge table
    parents : mapping, optional
        Fixes the graph: ``{"D": {"A": 15, "B": [5, 30]}}``, or ``{"D": ["A", "B"]}`` to learn only the windows.
    windows : window or list of windows, optional
        The candidates for every edge. By default each cause has a grid built from its own events.
    max_window : window, optional
        The top of those grids.
    window_search : {"auto", "conditional", "pair"}
        Whether the paper's scores choose a window given the other parents, or once per pair. "auto" is the first for
        BIC, and the second for the scores whose weaker penalties would let each new choice fit noise.
    prior : GammaPrior, PoissonPrior, or a function from effect and state to a GammaPrior, optional
        The prior of each intensity. The default has heavy tails around the label's overall rate.
    kappa : float, optional
        The prior odds of each edge. By default they are learned under "marginal", 0.01 under "bg" and "bgpi", and 1
        under "bic" and "aic".
    baseline : "auto", "shared", or any of "stream", "age", "drift" and periods such as "1D"
        Multipliers of each label's rates. "auto" uses those that the data call for.
    summary : callable, optional
        Maps the labels of the parents' events inside their windows, oldest first, to a hashable state. By default the
        state is the set of active parents.
    incompatibility : {"separate", "pooled"}
        Whether each violation is penalised by itself, or a label's statements are summed first, as the paper prints.
    sweeps : int, optional
        The length of each chain of a table's graph sampler. By default it follows the size of the problem.
    seed : int
    n_jobs : int, optional
        Labels learned at once, as in joblib; the result does not depend on it. By default large logs use all cores.
    progress : bool, optional
        By default a bar shows on a terminal and in a notebook.
    **reading
        Keywords for `read_events`.

    Returns
    -------
    GEMFit

    Raises
    ------
    InputError
        If the log, a statement or an option cannot be used.

    Examples
    --------
    >>> import bayesgem as bg
    >>> model = bg.simulate.EventModel(parents={"B": {"A": 2}}, rates={"A": 0.2, "B": {(): 0.1, ("A",): 1.0}})
    >>> fit = bg.fit_gem(bg.simulate.events(model, duration=2000))
    >>> fit.edges[["cause", "effect"]].values.tolist()
    [['A', 'B']]
    """
    one_of("score", score, SCORES)
    one_of("window_search", window_search, ("auto", "conditional", "pair"))
    whole_number("seed", seed, 0)
    if sweeps is not None:
        whole_number("sweeps", sweeps, 1)
    check_jobs(n_jobs)
    if score == "marginal" and window_search == "pair":
        raise InputError("window_search='pair' is for the paper's scores; score='marginal' averages over windows.")
    timeline = require_exposure(lay_out(read_events(log, **reading)))
    asked, statements = specify(
        timeline,
        score=score,
        knowledge=knowledge,
        parents=parents,
        windows=windows,
        max_window=max_window,
        prior=prior,
        kappa=kappa,
        summary=summary,
        incompatibility=incompatibility,
        form=form,
    )
    settings = {
        "score": score,
        "window_search": window_search,
        "baseline": plain_baseline(baseline),
        "sweeps": sweeps,
        "seed": seed,
    }
    average, findings = run_search(timeline, asked, settings, n_jobs, progress)
    judge = Judge(asked, findings, has_posterior=score == "marginal")
    fit = GEMFit(
        **graph_tables(timeline.log, findings, judge),
        statements=judge.table(statements),
        forms=pd.Series(
            [finding.form for finding in findings.values()], pd.Index(timeline.labels, name="effect"), str, "form"
        ),
        baselines=baseline_table(list(average.selected.values())),
        settings=settings,
        _average=average,
    )
    if not fit.converged:
        unsettled = int((fit.chain_spread > MAX_SPREAD).sum().sum())
        warnings.warn(
            f"The graph sampler's chains disagree on {counted(unsettled, 'edge')}, so those probabilities are rough; "
            "the fit's chain_spread shows which. Try sweeps=100, or limit the windows with max_window=.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return fit
