"""Bring an event model that was saved in format version 1 to the current one.

Such a fit is a table for every label, with multipliers per stream and per part of a period. It has no evidence or
sizes for its ranking, and knows no closing probabilities or coarser labels.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import logit

from bayesgem.gem.model.design import table_design
from bayesgem.gem.model.hinges import Inequalities
from bayesgem.gem.model.label_model import Estimate
from bayesgem.gem.model.posterior import Posterior
from bayesgem.gem.model.structure import Frailty, Structure
from bayesgem.gem.records import INEQUALITIES, estimate_to_json, posteriors_to_record, split_by_label, structure_to_json
from bayesgem.gem.reports import COVARIATE_COLUMNS, ranking, typed_frame
from bayesgem.storage import FORMAT_VERSION, Record, frame_to_record, from_json, to_json


def from_version_1(record: Record) -> Record:
    saved, arrays = record.settings, record.arrays
    graph, draws, concentrations = (from_json(saved[name]) for name in ("graph", "graph_draws", "concentrations"))
    n_streams = len(from_json(record.children["log"].settings["streams"]))
    estimates, stored, alternatives = [], [], []
    for (effect, parents), stored_model in zip(graph.items(), split_by_label(record.children["models"]), strict=True):
        per_stream, per_part = (concentrations[effect].get(kind) for kind in ("stream", "part"))
        n_parts, order = (
            int(arrays["slot_part"].max()) + 1 if per_part else 0,
            np.argsort(stored_model["stream"], kind="stable"),
        )
        where, n_states = (
            np.array([stored_model[name][order] for name in ("stream", "state", "part")]),
            len(stored_model["states"]),
        )
        design = table_design(
            stored_model["count"][order], stored_model["duration"][order], where, (n_streams, n_states, max(n_parts, 1))
        )
        shape, rate = (
            np.append(stored_model[name], [per_part] * n_parts) for name in ("prior_count", "prior_duration")
        )
        rows = Inequalities(*(stored_model[name] for name in INEQUALITIES))
        posterior = Posterior(design, shape, rate, rows, n_states, per_stream)
        structure = Structure(effect, parents, period=per_part, frailty=per_stream and Frailty(per_stream))
        estimates.append(
            estimate_to_json(Estimate(structure, np.zeros(0), posterior.centre[n_states:] if n_parts else None))
        )
        stored.append((stored_model["states"], posterior))
        others = Counter(draw[effect] for draw in draws if draw[effect] != parents).items()
        alternatives.append(
            [[times / len(draws), structure_to_json(replace(structure, parents=each))] for each, times in others]
        )

    baseline = saved["fit"]["baseline"]
    if baseline not in ("auto", "shared"):
        used = ["stream"] * any("stream" in by_kind for by_kind in concentrations.values()) + [saved["period"]] * bool(
            saved["period"]
        )
        baseline = used or "shared"
    settings = saved | {
        "fit": saved["fit"] | {"baseline": baseline, "dispersion": saved["dispersion"]},
        "options": saved["options"] | {"form": "table"},
        "conventions": to_json((saved["resolution"], (tuple(saved["closers"]), {}, ()), {}, ())),
        "block_length": None,
        "forms": ["table"] * len(graph),
        "estimates": estimates,
        "alternatives": alternatives,
    }
    kinds = {"stream": "stream_sd", "part": "period_sd", "drift": "drift_sd", "age": "age_sd"}
    baselines = pd.DataFrame(
        {
            name: [by_kind.get(kind, np.inf) ** -0.5 for by_kind in concentrations.values()]
            for kind, name in kinds.items()
        }
    )
    unknown = np.full(len(graph) ** 2, np.nan)
    order = ranking(list(graph), logit(arrays["edge_probabilities"].ravel()), unknown, unknown, unknown)
    tables = {"baselines": baselines, "ranking": order, "covariates": typed_frame([], COVARIATE_COLUMNS, 3)}
    children = record.children | {name: frame_to_record(table) for name, table in tables.items()}
    return Record("gem", arrays, settings, children | {"posteriors": posteriors_to_record(stored)}, FORMAT_VERSION)
