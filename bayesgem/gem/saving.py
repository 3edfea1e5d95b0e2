"""What a saved event model holds: its log, its settings, its tables and the selected graph's model."""

from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.gem.fit import GEMFit
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.rates.label_model import Inequalities, LabelModel, Tally
from bayesgem.gem.rates.priors import GammaPrior, PoissonPrior, Prior
from bayesgem.gem.search.model_builder import ModelBuilder
from bayesgem.gem.search.problem import Problem
from bayesgem.gem.states.cycle import Cycle
from bayesgem.gem.states.summaries import Summary, number_of_states
from bayesgem.gem.states.timeline import Conventions, lay_out
from bayesgem.knowledge import statements_from_json, statements_to_json
from bayesgem.storage import Record, frame_from_record, frame_to_record, from_json, to_json

_TABLES = ("edges", "window_probabilities", "statements")
_MATRICES = ("edge_probabilities", "chain_spread")
_OPTIONS = ("kappa", "parents", "causes", "windows", "max_window", "pooled")
_TALLY = ("state", "stream", "part", "count", "duration")
_INEQUALITIES = ("columns", "coefficients", "constant", "weight", "group", "source")
_PRIORS = {"gamma": GammaPrior, "poisson": PoissonPrior}


def to_record(fit: GEMFit) -> Record:
    problem, cycle = fit.builder.problem, fit.builder.cycle
    settings = {
        "fit": dict(fit.settings),
        "options": {name: to_json(getattr(problem, name)) for name in _OPTIONS},
        "statements": statements_to_json(problem.statements),
        "prior": _prior_to_json(problem.prior),
        "has_own_summary": problem.summary is not None,
        "resolution": problem.timeline.resolution,
        "closers": list(problem.timeline.closers),
        "dispersion": fit.dispersion,
        "period": cycle and cycle.period,
        "concentrations": to_json(fit.builder.concentrations),
        "graph": to_json(fit.graph),
        "graph_draws": to_json(list(fit.graph_draws)),
    }
    arrays = {name: getattr(fit, name).to_numpy() for name in _MATRICES}
    if cycle is not None:
        arrays |= {"period_anchor": np.array([cycle.anchor]), "slot_part": cycle.slot_part}
    children = {name: frame_to_record(getattr(fit, name)) for name in (*_TABLES, "rates")}
    children |= {"log": fit.log.to_record(), "models": _models_to_record(fit.builder.models(fit.graph))}
    return Record("gem", arrays, settings, children)


def from_record(record: Record, *, summary: Summary | None = None, prior: Prior | None = None) -> GEMFit:
    """Rebuild a fit. Its tables and samples need none of the user's functions; predictions need them passed in."""
    saved, arrays = record.settings, record.arrays
    log = EventLog.from_record(record.children["log"])
    problem = Problem(
        timeline=lay_out(log, like=Conventions(saved["resolution"], tuple(saved["closers"]))),
        statements=statements_from_json(saved["statements"]),
        summary=(summary or partial(_missing, "summary")) if saved["has_own_summary"] else None,
        prior=(prior or partial(_missing, "prior"))
        if saved["prior"] == "function"
        else _prior_from_json(saved["prior"]),
        **{name: from_json(value) for name, value in saved["options"].items()},
    )
    cycle = saved["period"] and Cycle(saved["period"], arrays["period_anchor"][0], arrays["slot_part"])
    builder, graph = ModelBuilder(problem, cycle, from_json(saved["concentrations"])), from_json(saved["graph"])
    for (effect, parents), own in zip(graph.items(), _split(record.children["models"]), strict=True):
        tally = Tally(own["states"], *(own[name] for name in _TALLY))
        n_possible = len(tally.states) if saved["has_own_summary"] else number_of_states(parents)
        inequalities = Inequalities(*(own[name] for name in _INEQUALITIES))
        builder.built[effect, parents] = builder.assemble(
            effect, parents, tally, (own["prior_count"], own["prior_duration"]), inequalities, n_possible
        )
    axes = {"index": pd.Index(log.labels, name="cause"), "columns": pd.Index(log.labels, name="effect")}
    fit = GEMFit(
        **{name: frame_from_record(record.children[name]) for name in _TABLES},
        **{name: pd.DataFrame(arrays[name], **axes) for name in _MATRICES},
        dispersion=saved["dispersion"],
        settings=saved["fit"],
        graph=graph,
        graph_draws=from_json(saved["graph_draws"]),
        builder=builder,
    )
    vars(fit)["rates"] = frame_from_record(record.children["rates"])
    return fit


def _models_to_record(models: tuple[LabelModel, ...]) -> Record:
    """Join the labels' arrays end to end: a netCDF variable for each would make saving slow."""
    arrays = [
        {name: getattr(model.tally, name) for name in _TALLY}
        | {name: getattr(model.inequalities, name) for name in _INEQUALITIES}
        | {"prior_count": model.prior_count, "prior_duration": model.prior_duration}
        for model in models
    ]
    settings = {
        "shapes": {name: [own[name].shape for own in arrays] for name in arrays[0]},
        "states": [to_json(model.tally.states) for model in models],
    }
    return Record(
        "label_models", {name: np.concatenate([own[name].ravel() for own in arrays]) for name in arrays[0]}, settings
    )


def _split(record: Record) -> list[dict[str, Any]]:
    models: list[dict[str, Any]] = [{"states": from_json(states)} for states in record.settings["states"]]
    for name, shapes in record.settings["shapes"].items():
        pieces = np.split(record.arrays[name], np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        for model, piece, shape in zip(models, pieces, shapes, strict=True):
            model[name] = piece.reshape(shape).copy()
    return models


def _prior_to_json(prior: Prior | None) -> Any:
    if not isinstance(prior, GammaPrior):
        return prior and "function"
    kind = "poisson" if isinstance(prior, PoissonPrior) else "gamma"
    return {"kind": kind, "count": prior.count, "duration": to_json(prior.duration)}


def _prior_from_json(saved: dict[str, Any] | None) -> GammaPrior | None:
    return (
        None if saved is None else _PRIORS[saved["kind"]](count=saved["count"], duration=from_json(saved["duration"]))
    )


def _missing(option: str, *_: object) -> NoReturn:
    raise InputError(
        f"This fit used a {option} function of your own, and a file holds no code. Use load(path, {option}=...)."
    )
