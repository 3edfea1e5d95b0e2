"""Fits and ensembles as records for `bayesgem.storage`."""

import dataclasses
from typing import Any, cast

import numpy as np

from bayesgem.dbn.baselines.calendar import Calendar, TimeTerm
from bayesgem.dbn.baselines.features import Baseline
from bayesgem.dbn.constraints import EdgeStatement
from bayesgem.dbn.encoding import Encoding
from bayesgem.dbn.ensemble import DBNEnsemble
from bayesgem.dbn.fit import DBNFit
from bayesgem.dbn.fitted import Fitted
from bayesgem.dbn.network import Network, stack, take
from bayesgem.dbn.outcome import Baselines, Beliefs, Model, Outcome
from bayesgem.dbn.prediction.predictive import Training
from bayesgem.dbn.prediction.simulation import Errors
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import Settings
from bayesgem.errors import InputError
from bayesgem.knowledge import statements_from_json, statements_to_json
from bayesgem.storage import Record, from_json, to_json

# The parts of a fit by their names in a file. Their fields' names are part of the format too.
_PARTS: dict[str, Any] = {
    "settings": Settings,
    "fitted": Fitted,
    "encoding": Encoding,
    "outcome": Outcome,
    "model": Model,
    "network": Network,
    "baseline": Baseline,
    "baselines": Baselines,
    "calendar": Calendar,
    "beliefs": Beliefs,
    "training": Training,
    "errors": Errors,
}
_NAMES = {part: name for name, part in _PARTS.items()}


def to_record(result: DBNFit | DBNEnsemble) -> Record:
    fields = _fields_of(result)
    if isinstance(result, DBNEnsemble):
        del fields["fit"], fields["fitted"]
        record = _record("dbn_ensemble", fields)
        record.children["fit"] = to_record(result.fit)
        return record
    del fields["knowledge"]
    record = _record("dbn", fields)
    record.settings["knowledge"] = statements_to_json(result.knowledge)
    return record


def from_record(record: Record, **options: Any) -> DBNFit | DBNEnsemble:
    if options:
        raise InputError(f"A saved DBN needs no options, but load() got {', '.join(options)}. Leave them out.")
    if record.kind == "dbn_ensemble":
        fit = cast(DBNFit, from_record(record.children["fit"]))
        return DBNEnsemble(
            fit=fit, fitted=fit.fitted, **(_ensemble_of_version_1 if record.version == 1 else _fields)(record)
        )
    knowledge = cast(tuple[EdgeStatement, ...], statements_from_json(record.settings["knowledge"]))
    return DBNFit(knowledge=knowledge, **(_fit_of_version_1 if record.version == 1 else _fields)(record))


def _fields_of(part: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(part):
        return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    return part._asdict()


def _record(kind: str, fields: dict[str, Any]) -> Record:
    """Sort fields into parts, arrays and plain values."""
    record = Record(kind, settings={"values": {}})
    for name, value in fields.items():
        if isinstance(value, Series):
            record.children[name] = value.to_record()
        elif type(value) in _NAMES:
            record.children[name] = _record(_NAMES[type(value)], _fields_of(value))
        elif isinstance(value, np.ndarray):
            record.arrays[name] = value
        elif kind == "network":
            record.children[name] = Record("layers", {f"part_{i}": part for i, part in enumerate(value)})
        else:
            record.settings["values"][name] = to_json(value)
    return record


def _values(record: Record) -> dict[str, Any]:
    return record.arrays | {name: from_json(value) for name, value in record.settings["values"].items()}


def _parts(record: Record) -> tuple[np.ndarray, ...]:
    return tuple(record.arrays[f"part_{i}"] for i in range(len(record.arrays)))


def _fields(record: Record) -> dict[str, Any]:
    fields = _values(record)
    for name, child in record.children.items():
        if child.kind in _PARTS:
            fields[name] = _PARTS[child.kind](**_fields(child))
        elif child.kind != "dbn":
            fields[name] = Series.from_record(child) if child.kind == "series" else _parts(child)
    if record.kind == "calendar":
        fields["terms"] = tuple(map(TimeTerm._make, fields["terms"]))
    return fields


def _network_of_version_1(record: Record) -> Network:
    kernel, *layers, straight = _parts(record)
    n_biases = (len(layers) + 1) // 2
    return Network(
        kernel, tuple(layers[:n_biases]), tuple(layers[n_biases:]), kernel[..., 0, :0], straight.astype(np.float32)
    )


def _fit_of_version_1(record: Record) -> dict[str, Any]:
    """Version 1 had continuous variables, no baseline beyond the recordings' centres, and no probabilities."""
    values, (settings, scaling, old, rest) = (
        _values(record),
        (_values(record.children[name]) for name in ("settings", "scaling", "outcome", "surroundings")),
    )
    n_variables = len(old["order"])
    outcome = Outcome(
        model=Model.plain(_network_of_version_1(record.children["outcome"].children["network"]), old["order"]),
        baselines=Baselines.none(n_variables),
        beliefs=Beliefs.unknown(*old["graph"].shape)._replace(evidence=old["evidence"], needed=old["costs"]),
        **{name: old[name] for name in ("graph", "allowed", "strengths", "lags", "objective", "converged")},
    )
    errors, anywhere = (
        Errors(np.zeros(n_variables), rest["noise"], rest["band_edges"]),
        np.zeros(rest["background"].shape[1], dtype=int),
    )
    training = Training(errors, rest["covariance"], rest["background"], anywhere, rest["rows_used"])
    series = Series.from_record(record.children["series"])
    fitted = Fitted(series, Encoding.plain(**scaling), values.pop("max_lag"), outcome, training, values.pop("_reading"))
    return values | {"settings": Settings(**settings), "fitted": fitted}


def _ensemble_of_version_1(record: Record) -> dict[str, Any]:
    values, networks = _values(record), _network_of_version_1(record.children["_networks"])
    models = stack([Model.plain(take(networks, i), order) for i, order in enumerate(values.pop("_orders"))])
    return {name.removeprefix("_"): value for name, value in values.items()} | {"models": models}
