"""Learn a graphical event model from a log."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayesgem.arguments import check_jobs, one_of, whole_number
from bayesgem.errors import ConvergenceWarning, DataWarning, InputError
from bayesgem.gem.fit import GEMFit
from bayesgem.gem.log.reading import read_events
from bayesgem.gem.notes import order_caution
from bayesgem.gem.options import SCORES, choose_baseline, make_problem
from bayesgem.gem.rates.priors import Prior
from bayesgem.gem.search.edges import edge_tables, select
from bayesgem.gem.search.greedy import PaperSearch, search
from bayesgem.gem.search.model_builder import ModelBuilder
from bayesgem.gem.search.posterior import MAX_SPREAD, LabelPosterior, sample_graphs
from bayesgem.gem.search.problem import Problem
from bayesgem.gem.search.verdicts import Judge
from bayesgem.gem.states.summaries import Summary
from bayesgem.gem.states.timeline import lay_out
from bayesgem.knowledge import Knowledge
from bayesgem.messages import counted
from bayesgem.parallel import run_tasks
from bayesgem.progress import progress_bar

# Below this many events times labels, threads would spend their time waiting for Python's lock.
_WORTH_THREADS = 1_000_000
_KEPT_GRAPHS = 40


def fit_gem(
    log: Any,
    *,
    score: str = "marginal",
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
    baseline : "auto", "shared", "stream", a period such as "1D", or a list of the last two
        Multipliers of each label's rates. "auto" uses those that the data call for.
    summary : callable, optional
        Maps the labels of the parents' events inside their windows, oldest first, to a hashable state. By default the
        state is the set of active parents.
    incompatibility : {"separate", "pooled"}
        Whether each violation is penalised by itself, or a label's statements are summed first, as the paper prints.
    sweeps : int, optional
        The length of each chain of the graph sampler. By default it follows the size of the problem.
    seed : int
    n_jobs : int, optional
        Labels learned at once, as in joblib; the result does not depend on it. By default large logs use all cores.
    progress : bool, optional
        By default a bar shows on a terminal and in a notebook.
    **reading
        Keywords for `read_events`.

    Raises
    ------
    InputError
        If the log, a statement or an option cannot be used.
    """
    one_of("score", score, SCORES)
    one_of("window_search", window_search, ("auto", "conditional", "pair"))
    whole_number("seed", seed, 0)
    if sweeps is not None:
        whole_number("sweeps", sweeps, 1)
    check_jobs(n_jobs)
    if score == "marginal" and window_search == "pair":
        raise InputError("window_search='pair' is for the paper's scores; score='marginal' averages over windows.")
    timeline = lay_out(read_events(log, **reading))
    problem = make_problem(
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
    )
    tried = choose_baseline(problem, baseline, score)
    map_labels = partial(_map_labels, problem, n_jobs, progress)
    if score == "marginal":
        found, setup = sample_graphs(problem, tried, seed, sweeps, map_labels)
        log_odds, dispersion, window_limit, point_score = setup.log_odds, setup.dispersion, setup.window_limit, None
    else:
        paper = PaperSearch(
            problem, score, window_search == "conditional" or (window_search == "auto" and score == "bic")
        )
        found = [LabelPosterior([own]) for own in map_labels(search, "searching graphs", paper)]
        log_odds, dispersion, window_limit, point_score = paper.graph_prior.log_odds, 1.0, None, paper.score_of

    posteriors = dict(zip(problem.labels, found, strict=True))
    graph = {effect: select(own) for effect, own in posteriors.items()}
    exposures = {effect: tried.exposure(own.multipliers) for effect, own in posteriors.items()}
    tables = edge_tables(problem, posteriors, graph, exposures, seed)
    grids = {effect: own.grids for effect, own in posteriors.items()}
    judge = Judge(problem, graph, exposures, grids, log_odds, dispersion, point_score)
    opinion_only = list(map(judge.rests_on_opinion, tables.edges["cause"], tables.edges["effect"]))
    concentrations = {effect: own.concentrations for effect, own in posteriors.items()}
    has_parts = any("part" in own for own in concentrations.values())
    fit = GEMFit(
        edges=_with_lengths(tables.edges.assign(opinion_only=np.array(opinion_only, dtype=bool)), problem),
        edge_probabilities=tables.edge_probabilities,
        window_probabilities=_with_lengths(tables.window_probabilities, problem),
        chain_spread=tables.chain_spread,
        statements=judge.table(),
        settings={
            "score": score,
            "window_search": window_search,
            "baseline": str(baseline),
            "sweeps": sweeps,
            "seed": seed,
            "window_limit": window_limit,
        },
        dispersion=dispersion,
        graph=graph,
        graph_draws=_graph_draws(posteriors, seed),
        builder=ModelBuilder(problem, tried.clock.cycle if tried.clock and has_parts else None, concentrations),
    )
    if caution := order_caution(timeline):
        warnings.warn(caution, DataWarning, stacklevel=2)
    if not fit.converged:
        unsettled = int((tables.chain_spread > MAX_SPREAD).sum().sum())
        warnings.warn(
            f"The graph sampler's chains disagree on {counted(unsettled, 'edge')}, so those probabilities are rough; "
            "the fit's chain_spread shows which. Try sweeps=100, or limit the windows with max_window=.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return fit


def _map_labels(
    problem: Problem,
    n_jobs: int | None,
    progress: bool | None,
    function: Callable[..., list[Any]],
    description: str,
    shared: Any,
    *per_label: Sequence[Any],
) -> list[Any]:
    """Call ``function(shared, labels, *per_label)`` for each label, or for all at once if statements couple them."""
    labels = problem.labels
    is_large = problem.timeline.log.n_events * len(labels) > _WORTH_THREADS
    if problem.parents is None:
        _ = problem.ladders, problem.timeline.steps  # Built once here, not once by each worker.
    groups = [slice(None)] if problem.has_separation_claims else [slice(at, at + 1) for at in range(len(labels))]
    tasks = ((shared, labels[group], *(own[group] for own in per_label)) for group in groups)
    results: list[Any] = []
    with progress_bar(len(labels), description, progress) as bar:
        for result in run_tasks(function, tasks, n_jobs, is_large=is_large):
            results += result
            bar.update(len(result))
    return results


def _graph_draws(posteriors: Mapping[str, LabelPosterior], seed: int) -> list[dict[str, Any]]:
    """Whole graphs from the posterior. Coupled labels have equally many draws, which stay together."""
    if all(len({parents for parents, _ in own.draws}) == 1 for own in posteriors.values()):
        return [{effect: own.draws[0][0] for effect, own in posteriors.items()}]
    places = np.random.default_rng(seed).random(_KEPT_GRAPHS)
    return [{effect: own.draws[int(at * len(own.draws))][0] for effect, own in posteriors.items()} for at in places]


def _with_lengths(table: Any, problem: Problem) -> Any:
    columns = [name for name in table if name.startswith("window")]
    return table.assign(**{name: problem.timeline.log.from_length(table[name].to_numpy()) for name in columns})
