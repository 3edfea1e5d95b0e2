"""The parts of a label's model in the forms that a saved fit keeps."""

from collections.abc import Hashable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from bayesgem.gem.model.design import Design
from bayesgem.gem.model.hinges import Inequalities
from bayesgem.gem.model.label_model import Estimate
from bayesgem.gem.model.posterior import Posterior
from bayesgem.gem.model.structure import Frailty, Profile, Structure, Term
from bayesgem.storage import Record, from_json, to_json

Stored = tuple[tuple[Hashable, ...], Posterior]
INEQUALITIES = tuple(field.name for field in fields(Inequalities))


def structure_to_json(structure: Structure) -> dict[str, Any]:
    return {field.name: to_json(getattr(structure, field.name)) for field in fields(structure)}


def structure_from_json(saved: dict[str, Any]) -> Structure:
    fields = {name: from_json(value) for name, value in saved.items()}
    fields["terms"], fields["profiles"] = (
        tuple(Term(*t) for t in fields["terms"]),
        tuple(Profile(*p) for p in fields["profiles"]),
    )
    fields["frailty"] = fields["frailty"] and Frailty(*fields["frailty"])
    return Structure(**fields)


def estimate_to_json(estimate: Estimate) -> list[Any]:
    structure, values, parts, background = estimate
    return [structure_to_json(structure), values.tolist(), None if parts is None else parts.tolist(), background]


def estimate_from_json(saved: list[Any]) -> Estimate:
    structure, values, parts, background = saved
    return Estimate(structure_from_json(structure), np.array(values, float), parts and np.array(parts), background)


def posteriors_to_record(stored: Sequence[Stored]) -> Record:
    """Join the labels' arrays end to end: a netCDF variable for each would make saving slow."""
    arrays = [
        dict(zip(Design._fields[2:], saved.design[2:], strict=True))
        | {name: getattr(saved.inequalities, name) for name in INEQUALITIES}
        | {
            "prior_count": saved.shape,
            "prior_duration": saved.rate,
            "start": np.zeros(0) if saved.start is None else saved.start,
        }
        for _, saved in stored
    ]
    settings = {
        "shapes": {name: [stored[name].shape for stored in arrays] for name in arrays[0]},
        "states": [to_json(states) for states, _ in stored],
        "sizes": [[*saved.design[:2], saved.n_rates, saved.concentration] for _, saved in stored],
    }
    return Record(
        "posteriors",
        {name: np.concatenate([stored[name].ravel() for stored in arrays]) for name in arrays[0]},
        settings,
    )


def posteriors_from_record(record: Record) -> list[Stored]:
    stored = []
    for label_arrays, (n_additive, n_parameters, n_rates, concentration) in zip(
        split_by_label(record), record.settings["sizes"], strict=True
    ):
        design = Design(n_additive, n_parameters, *(label_arrays[name] for name in Design._fields[2:]))
        beliefs = (
            label_arrays["prior_count"],
            label_arrays["prior_duration"],
            Inequalities(*(label_arrays[name] for name in INEQUALITIES)),
        )
        stored.append(
            (
                label_arrays["states"],
                Posterior(
                    design,
                    *beliefs,
                    n_rates,
                    concentration,
                    label_arrays["start"] if len(label_arrays["start"]) else None,
                ),
            )
        )
    return stored


def split_by_label(record: Record) -> list[dict[str, Any]]:
    labels: list[dict[str, Any]] = [{"states": from_json(states)} for states in record.settings["states"]]
    for name, shapes in record.settings["shapes"].items():
        pieces = np.split(record.arrays[name], np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        for label, piece, shape in zip(labels, pieces, shapes, strict=True):
            label[name] = piece.reshape(shape).copy()
    return labels
