"""Check the options of `fit_gem` against the log, and put them in its time unit."""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from bayesgem.arguments import known_name, one_of
from bayesgem.errors import InputError
from bayesgem.gem.model.priors import GammaPrior, PoissonPrior, Prior
from bayesgem.gem.specification import Specification, by_effect
from bayesgem.gem.states.cycle import Cycle
from bayesgem.gem.states.rhythm import find_cycle
from bayesgem.gem.states.summaries import (
    MAX_PARENTS,
    Parents,
    Summary,
    level_names,
    number_of_states,
    windows_by_parent,
)
from bayesgem.gem.states.timeline import Timeline
from bayesgem.knowledge import Forbid, Inequality, Knowledge, Require, Statement, resolve
from bayesgem.messages import listed

SCORES = ("marginal", "bic", "aic", "bg", "bgpi")
FORMS = ("auto", "table", "curves")
_BASELINES = ("stream", "age", "drift")
# The prior probability of a kind of baseline that "auto" tries, and of one that the user asks for.
_TRIED, _ASKED = 0.1, 1 - 1e-6
# BG and BGPi have no other brake on the number of parents. This is the strictest of the paper's grid.
_DEFAULT_KAPPA = 0.01


def specify(
    timeline: Timeline,
    *,
    score: str,
    knowledge: Knowledge,
    parents: Mapping[str, Any] | None,
    windows: Any,
    max_window: Any,
    prior: Prior | None,
    kappa: float | None,
    summary: Summary | None,
    incompatibility: str,
    form: str,
) -> tuple[Specification, tuple[Statement, ...]]:
    """Return what was asked, and the statements in their order."""
    one_of("form", form, FORMS)
    one_of("incompatibility", incompatibility, ("separate", "pooled"))
    if summary is not None and not callable(summary):
        raise InputError(f"summary must be a function from recent labels to a state, or None, not {summary!r}.")
    if kappa is not None and not (isinstance(kappa, Real) and 0 < float(kappa) <= 1):
        raise InputError(f"kappa must be above 0 and at most 1, not {kappa!r}.")
    if windows is not None and max_window is not None:
        raise InputError("windows= lists the candidates itself, so max_window= has no use. Give one of them.")
    candidates = None if windows is None else _windows(timeline, windows, "windows")
    with_windows, without_windows = _given_graph(timeline, parents, summary) if parents is not None else (None, None)
    statements = resolve(knowledge, timeline.labels)
    if summary is None:
        statements = tuple(_with_proximal_states(statement, timeline, with_windows) for statement in statements)
    tabular = {
        f"score={score!r}": score != "marginal",
        "parents= with windows": with_windows is not None,
        "windows=": windows is not None,
        "prior=": prior is not None,
        "summary=": summary is not None,
    }
    reasons = [name for name, is_given in tabular.items() if is_given]
    if form == "curves" and (reasons or any(isinstance(s, Inequality) for s in statements)):
        raise InputError(f"{[*reasons, 'An Inequality'][0]} is about a table, so it cannot go with form='curves'.")
    asked = Specification(
        statements=by_effect(statements, timeline.labels),
        summary=summary,
        prior=_prior(timeline, score, prior),
        kappa=_DEFAULT_KAPPA if kappa is None and score in ("bg", "bgpi") else kappa,
        parents=with_windows,
        causes=without_windows,
        windows=candidates,
        max_window=None if max_window is None else _windows(timeline, [max_window], "max_window")[0],
        pooled=incompatibility == "pooled",
        form="table" if reasons else form,
    )
    for effect in timeline.labels:
        _check_table_size(effect, 2 ** len(asked.required(effect)) if asked.form_of(effect) == "table" else 1)
    if asked.graph_is_given:
        _check_agreement(
            statements, without_windows or {x: dict(by_cause) for x, by_cause in (with_windows or {}).items()}
        )
    return asked, statements


def plain_baseline(baseline: Any) -> Any:
    """The same choice, in a form that can be saved."""
    items = [item if isinstance(item, str | Real) else str(item) for item in _as_list(baseline)]
    return items[0] if len(items) == 1 else items


def choose_baselines(timeline: Timeline, baseline: Any, score: str) -> tuple[dict[str, float], Cycle | None]:
    """Return the prior probability of each kind of baseline that the search may use, and the period's parts."""
    asked = _as_list(baseline)
    words = {item for item in asked if isinstance(item, str) and item in ("auto", "shared", *_BASELINES)}
    if not asked or (len(asked) > 1 and words & {"auto", "shared"}):
        raise InputError(
            f"baseline={baseline!r} is unclear. Give 'auto', 'shared', or any of {listed(_BASELINES)} and periods."
        )
    if score != "marginal":
        if not words & {"auto", "shared"}:
            raise InputError(
                f"score={score!r} has one shared baseline. Use score='marginal' with baseline={baseline!r}."
            )
        return {}, None
    n_covariates = timeline.log.covariates.shape[1]
    kinds = {"covariate": max(1 / (1 + n_covariates), _TRIED)} if n_covariates else {}
    if "shared" in words:
        return kinds, None
    if "auto" in words:
        cycle = find_cycle(timeline, None)
        tried = ["stream"] * (timeline.n_streams > 1) + ["age", "drift"] + ["period"] * (cycle is not None)
        return kinds | dict.fromkeys(tried, _TRIED), cycle

    try:
        periods = [timeline.log.to_length(item) for item in asked if not (isinstance(item, str) and item in words)]
    except InputError as error:
        raise InputError(
            f"baseline must be 'auto', 'shared', {listed(_BASELINES)} or a period such as '1D'. {error}"
        ) from None
    if any(abs(max(periods) / period - round(max(periods) / period)) > 1e-6 for period in periods):
        raise InputError(f"Each period in baseline={baseline!r} must divide the longest, as a day divides a week.")
    if periods and max(periods) < 1.99 * timeline.tick:
        raise InputError(f"baseline={baseline!r} cannot be seen in times that are rounded to {_step(timeline)}.")
    cycle = find_cycle(timeline, periods) if periods else None
    return kinds | dict.fromkeys([*sorted(words), *["period"] * (cycle is not None)], _ASKED), cycle


def _prior(timeline: Timeline, score: str, prior: Prior | None) -> Prior | None:
    if prior is not None and not isinstance(prior, GammaPrior) and not callable(prior):
        raise InputError(f"prior must be a GammaPrior, a PoissonPrior, or a function that gives one, not {prior!r}.")
    if isinstance(prior, GammaPrior) and prior.duration != 0:
        prior = replace(prior, duration=timeline.log.to_length(prior.duration))
    if score != "bgpi" or isinstance(prior, PoissonPrior):
        return prior
    if prior is not None:
        raise InputError("score='bgpi' takes prior=PoissonPrior(count=..., duration=...). For others use score='bg'.")
    n_events = max(sum(map(len, timeline.outcomes)), 1)
    return PoissonPrior(count=1, duration=timeline.exposure * len(timeline.labels) / n_events)


def _windows(timeline: Timeline, values: Any, what: str) -> list[float]:
    """Return sorted lengths. In rounded times a window holds whole steps only, so it is cut down to them."""
    if isinstance(values, Mapping) or not _as_list(values):
        raise InputError(f"{what} must be a window or a list of windows, not {values!r}.")
    lengths = set()
    for value in _as_list(values):
        length = timeline.log.to_length(value)
        whole = math.floor(length / timeline.tick * (1 + 1e-9)) * timeline.tick if timeline.rounded else length
        if whole == 0:
            raise InputError(
                f"{what}: {value!r} is shorter than {_step(timeline)}, to which the log's times are rounded. "
                "Events at the same time cannot influence each other, so use a window of at least that."
            )
        lengths.add(length if math.isclose(whole, length, rel_tol=1e-6) else whole)
    return sorted(lengths)


def _given_graph(
    timeline: Timeline, parents: Mapping[str, Any], summary: Summary | None
) -> tuple[dict[str, Parents] | None, dict[str, list[str]] | None]:
    """Return the graph with its windows, or else the graph whose windows are still to be learned."""
    if not isinstance(parents, Mapping):
        raise InputError(f"parents must look like {{'D': {{'A': 15, 'B': 30}}}}, not {parents!r}.")
    given = {known_name(effect, timeline.labels, "label", "parents"): causes for effect, causes in parents.items()}
    with_windows = {isinstance(causes, Mapping) for causes in given.values() if _as_list(causes)}
    if len(with_windows) > 1:
        raise InputError("parents= gives windows for some labels and not for others. Give them for all, or for none.")
    if with_windows == {False}:
        return None, {
            x: sorted({known_name(y, timeline.labels, "label", "parents") for y in _as_list(given.get(x, ()))})
            for x in timeline.labels
        }

    graph = {}
    for effect in timeline.labels:
        windows = {
            known_name(cause, timeline.labels, "label", "parents"): _windows(
                timeline, asked, f"parents[{effect!r}][{cause!r}]"
            )
            for cause, asked in dict(given.get(effect, ())).items()
        }
        if summary is not None and any(len(lengths) > 1 for lengths in windows.values()):
            raise InputError(f"A summary of your own takes one window per parent, but {effect!r} has several for one.")
        graph[effect] = tuple(sorted((cause, window) for cause, lengths in windows.items() for window in lengths))
        _check_table_size(effect, number_of_states(graph[effect]))
    return graph, None


def _check_table_size(effect: str, n_states: int) -> None:
    if n_states > 2**MAX_PARENTS:
        raise InputError(
            f"The parents of {effect!r} give {n_states:,} states. The limit is {2**MAX_PARENTS:,} states, "
            f"which is {MAX_PARENTS} parents with one window each. Give it fewer parents."
        )


def _check_agreement(statements: Iterable[Statement], graph: Mapping[str, Collection[str]]) -> None:
    for s in statements:
        if isinstance(s, Require | Forbid) and (s.cause in graph[s.effect]) != isinstance(s, Require):
            raise InputError(f"{s!r} conflicts with the graph in parents=. Drop the statement, or change the graph.")


def _with_proximal_states(statement: Statement, timeline: Timeline, graph: Mapping[str, Parents] | None) -> Statement:
    """Sort the parents within an inequality's states, so that it cannot be inactive for their order alone."""
    if not isinstance(statement, Inequality):
        return statement
    windows = windows_by_parent(graph[statement.effect]) if graph else {}
    levels = [level for name, lengths in windows.items() for level in level_names(name, lengths)]
    coefficients: dict[Hashable, float] = {}
    for state, factor in statement.coefficients.items():
        names = (
            name if name in levels else known_name(name, timeline.labels, "label", repr(statement))
            for name in _as_list(state)
        )
        key = tuple(sorted(names))
        coefficients[key] = coefficients.get(key, 0.0) + factor
    return replace(statement, coefficients=coefficients)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _step(timeline: Timeline) -> str:
    return f"steps of {timeline.log.from_length(timeline.tick)}"
