"""Fits and ensembles as records for `bayesgem.storage`."""

import dataclasses
from typing import Any, cast

import numpy as np

from bayesgem.dbn.bootstrap.ensemble import DBNEnsemble
from bayesgem.dbn.constraints import EdgeStatement
from bayesgem.dbn.fit import DBNFit
from bayesgem.dbn.network import Network
from bayesgem.dbn.outcome import Outcome
from bayesgem.dbn.prediction import Surroundings
from bayesgem.dbn.scaling import Scaling
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import Settings
from bayesgem.errors import InputError
from bayesgem.knowledge import statements_from_json, statements_to_json
from bayesgem.storage import Record, from_json, to_json

_FIT_VALUES = ("max_lag", "l1", "l2", "threshold", "notes", "_reading")
_ENSEMBLE_VALUES = ("seed", "block_length", "converged")
_ENSEMBLE_ARRAYS = ("_orders", "_graphs", "_undecided")


def to_record(result: DBNFit | DBNEnsemble) -> Record:
    if isinstance(result, DBNEnsemble):
        fields = {name: getattr(result, name) for name in (*_ENSEMBLE_VALUES, *_ENSEMBLE_ARRAYS, "_networks")}
        record = _record("dbn_ensemble", fields)
        record.children["fit"] = to_record(result.fit)
        return record
    fit = result
    record = _record("dbn", {name: getattr(fit, name) for name in _FIT_VALUES})
    record.settings["knowledge"] = statements_to_json(fit.knowledge)
    record.children.update(
        series=fit.series.to_record(),
        settings=_record("settings", dataclasses.asdict(fit.settings)),
        scaling=_record("scaling", fit._scaling._asdict()),
        outcome=_record("outcome", fit._outcome._asdict()),
        surroundings=_record("surroundings", fit._surroundings._asdict()),
    )
    return record


def from_record(record: Record, **options: Any) -> DBNFit | DBNEnsemble:
    if options:
        raise InputError(f"A saved DBN needs no options, but load() got {', '.join(options)}. Leave them out.")
    if record.kind == "dbn_ensemble":
        return DBNEnsemble(fit=cast(DBNFit, from_record(record.children["fit"])), **_fields(record))
    return DBNFit(
        series=Series.from_record(record.children["series"]),
        knowledge=cast(tuple[EdgeStatement, ...], statements_from_json(record.settings["knowledge"])),
        settings=Settings(**_fields(record.children["settings"])),
        _scaling=Scaling(**_fields(record.children["scaling"])),
        _outcome=Outcome(**_fields(record.children["outcome"])),
        _surroundings=Surroundings(**_fields(record.children["surroundings"])),
        **_fields(record),
    )


def _record(kind: str, fields: dict[str, Any]) -> Record:
    """Sort fields into arrays, networks and plain values."""
    record = Record(kind, settings={"values": {}})
    for name, value in fields.items():
        if isinstance(value, Network):
            record.children[name] = Record("network", {f"part_{i}": part for i, part in enumerate(value.arrays)})
        elif isinstance(value, np.ndarray):
            record.arrays[name] = value
        else:
            record.settings["values"][name] = to_json(value)
    return record


def _fields(record: Record) -> dict[str, Any]:
    networks = {
        name: Network.of_arrays([child.arrays[f"part_{i}"] for i in range(len(child.arrays))])
        for name, child in record.children.items()
        if child.kind == "network"
    }
    return record.arrays | networks | {name: from_json(value) for name, value in record.settings["values"].items()}
