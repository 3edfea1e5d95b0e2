"""What a saved event model holds: its log, its settings, its tables, and each label's structure and estimate."""

from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.gem.fit import GEMFit
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.migration import from_version_1
from bayesgem.gem.model.average import ModelAverage
from bayesgem.gem.model.label_model import LabelModel, Setting
from bayesgem.gem.model.priors import GammaPrior, PoissonPrior, Prior
from bayesgem.gem.records import (
    estimate_from_json,
    estimate_to_json,
    posteriors_from_record,
    posteriors_to_record,
    structure_from_json,
    structure_to_json,
)
from bayesgem.gem.reports import by_pair
from bayesgem.gem.specification import Specification, by_effect
from bayesgem.gem.states.cycle import Cycle
from bayesgem.gem.states.endings import Endings
from bayesgem.gem.states.lattices import Lattice
from bayesgem.gem.states.summaries import Summary
from bayesgem.gem.states.timeline import Conventions, lay_out
from bayesgem.knowledge import statements_from_json, statements_to_json
from bayesgem.storage import Record, frame_from_record, frame_to_record, from_json, to_json

_TABLES = ("edges", "ranking", "window_probabilities", "covariates", "statements")
_MATRICES = ("edge_probabilities", "chain_spread")
_OPTIONS = ("kappa", "parents", "causes", "windows", "max_window", "pooled", "form")
_PRIORS = {"gamma": GammaPrior, "poisson": PoissonPrior}


def to_record(fit: GEMFit) -> Record:
    average = fit._average
    setting, asked, models = average.setting, average.setting.asked, list(average.selected.values())
    settings = {
        "fit": {name: to_json(value) for name, value in fit.settings.items()},
        "options": {name: to_json(getattr(asked, name)) for name in _OPTIONS},
        "statements": statements_to_json(asked.all_statements),
        "prior": _prior_to_json(asked.prior),
        "has_own_summary": asked.summary is not None,
        "conventions": to_json(setting.timeline.conventions[:4]),
        "period": setting.cycle and setting.cycle.period,
        "block_length": setting.block_length,
        "forms": fit.forms.tolist(),
        "estimates": [estimate_to_json(model.estimate) for model in models],
        "alternatives": [
            [[share, structure_to_json(structure)] for share, structure in each]
            for each in average.alternatives.values()
        ],
    }
    arrays = {name: getattr(fit, name).to_numpy() for name in _MATRICES}
    if setting.cycle is not None:
        arrays |= {"period_anchor": np.array([setting.cycle.anchor]), "slot_part": setting.cycle.slot_part}
    children = {name: frame_to_record(getattr(fit, name)) for name in (*_TABLES, "baselines", "rates")}
    children["log"] = fit.log.to_record()
    if asked.summary is not None or callable(asked.prior) or any(model.stored for model in models):
        children["posteriors"] = posteriors_to_record([(model.states, model.posterior) for model in models])
    return Record("gem", arrays, settings, children)


def from_record(record: Record, *, summary: Summary | None = None, prior: Prior | None = None) -> GEMFit:
    """Rebuild a fit. Its tables and samples need none of the user's functions; predictions need them passed in."""
    record = from_version_1(record) if record.version == 1 else record
    saved, arrays = record.settings, record.arrays
    log = EventLog.from_record(record.children["log"])
    asked = Specification(
        statements=by_effect(statements_from_json(saved["statements"]), log.labels),
        summary=(summary or partial(_missing, "summary")) if saved["has_own_summary"] else None,
        prior=(prior or partial(_missing, "prior"))
        if saved["prior"] == "function"
        else _prior_from_json(saved["prior"]),
        **{name: from_json(value) for name, value in saved["options"].items()},
    )
    resolution, endings, lattices, heaps = from_json(saved["conventions"])
    lattices = {label: Lattice(*lattice) for label, lattice in lattices.items()}
    timeline = lay_out(log, like=Conventions(resolution, Endings(*endings), lattices, heaps, log.span_start.min()))
    cycle = saved["period"] and Cycle(saved["period"], arrays["period_anchor"][0], arrays["slot_part"])
    setting, index = Setting(timeline, asked, cycle, saved["block_length"]), pd.Index(log.labels, name="effect")
    models = [LabelModel(setting, estimate_from_json(estimate)) for estimate in saved["estimates"]]
    if "posteriors" in record.children:
        stored = posteriors_from_record(record.children["posteriors"])
        models = [replace(model, stored=saved) for model, saved in zip(models, stored, strict=True)]
    alternatives = [
        [(share, structure_from_json(structure)) for share, structure in each] for each in saved["alternatives"]
    ]
    fit = GEMFit(
        **{name: frame_from_record(record.children[name]) for name in _TABLES},
        **{name: by_pair(log.labels, arrays[name]) for name in _MATRICES},
        forms=pd.Series(saved["forms"], index, str, "form"),
        baselines=frame_from_record(record.children["baselines"]).set_axis(index),
        settings={name: from_json(value) for name, value in saved["fit"].items()},
        _average=ModelAverage(
            setting, dict(zip(log.labels, models, strict=True)), dict(zip(log.labels, alternatives, strict=True))
        ),
    )
    vars(fit)["rates"] = frame_from_record(record.children["rates"])
    return fit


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
