"""Package posterior draws as labelled ArviZ data."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import xarray as xr

from bayesgem import __version__
from bayesgem.errors import DataWarning
from bayesgem.gem.rates.label_model import LabelModel, total_by
from bayesgem.gem.rates.multipliers import Parameters, stream_log_likelihood

MAX_LOG_LIKELIHOODS = 200_000_000
# Draws times streams in one block, which keeps temporary arrays within the processor's cache.
_BLOCK = 1_000_000


def cell_names(models: Sequence[LabelModel]) -> list[str]:
    """Name each rate by its label and state, such as ``"D | A, B"``, or ``"D"`` with no parent active."""
    cells = [(model.effect, state) for model in models for state in model.tally.states]
    names = [effect if state == () else f"{effect} | {_plain(state)}" for effect, state in cells]
    # Labels with commas or bars can make two plain names equal.
    return names if len(set(names)) == len(names) else [f"{effect!r} | {state!r}" for effect, state in cells]


def _plain(state: Hashable) -> str:
    return ", ".join(map(str, state)) if isinstance(state, tuple) else str(state)


def to_inference_data(
    models: Sequence[LabelModel],
    streams: Sequence[str],
    posterior: Sequence[Parameters],
    prior: Sequence[Parameters],
    stats: Mapping[str, np.ndarray],
    attrs: Mapping[str, Any],
) -> Any:
    """Build the groups from each label's draws, whose leading axes are (chains, draws)."""
    attrs = {**attrs, "inference_library": "bayesgem", "inference_library_version": __version__}
    observed = np.flatnonzero(total_by(models[0].tally.stream, models[0].tally.duration, len(streams)))
    stream_names = {"stream": [streams[index] for index in observed.tolist()]}
    groups = {
        "posterior": _parameter_group(models, posterior),
        "prior": _parameter_group(models, prior),
        "sample_stats": _with_draw_numbers({name: (("chain", "draw"), values) for name, values in stats.items()}, {}),
        "observed_data": xr.Dataset(
            {
                "events": ("stream", np.sum([model.stream_counts[observed] for model in models], 0, np.int64)),
                "count": ("cell", np.concatenate([model.tally.counts for model in models]).astype(np.int64)),
                "duration": ("cell", np.concatenate([model.tally.durations for model in models])),
            },
            {**stream_names, "cell": cell_names(models)},
        ),
    }
    if (size := stats["diverging"].size * len(observed)) <= MAX_LOG_LIKELIHOODS:
        events = (("chain", "draw", "stream"), _log_likelihood(models, posterior, observed))
        groups["log_likelihood"] = _with_draw_numbers({"events": events}, stream_names)
    else:
        warnings.warn(
            f"The log_likelihood group is left out: it would hold {size:,} numbers, and the limit is "
            f"{MAX_LOG_LIKELIHOODS:,}. Ask for fewer draws if you need az.loo or az.compare.",
            DataWarning,
            stacklevel=4,
        )
    groups["posterior"].attrs = groups["sample_stats"].attrs = attrs
    return _for_installed_arviz(groups, attrs)


def _parameter_group(models: Sequence[LabelModel], draws: Sequence[Parameters]) -> xr.Dataset:
    variables = {"rate": (("chain", "draw", "cell"), np.concatenate([own.rate for own in draws], axis=-1))}
    coords = {"cell": cell_names(models)}
    if periodic := [(model, own) for model, own in zip(models, draws, strict=True) if model.part_concentration]:
        multipliers = np.concatenate([own.part_multiplier for _, own in periodic], axis=-1)
        variables["part_multiplier"] = (("chain", "draw", "baseline"), multipliers)
        coords["baseline"] = [f"{model.effect} | part {part}" for model, _ in periodic for part in range(model.n_parts)]
    return _with_draw_numbers(variables, coords)


def _with_draw_numbers(variables: Mapping[str, tuple[Any, np.ndarray]], coords: Mapping[str, list[str]]) -> xr.Dataset:
    chains, draws = next(iter(variables.values()))[1].shape[:2]
    return xr.Dataset(variables, {"chain": np.arange(chains), "draw": np.arange(draws), **coords})


def _log_likelihood(models: Sequence[LabelModel], posterior: Sequence[Parameters], observed: np.ndarray) -> np.ndarray:
    """The data terms alone, per stream. Its multipliers are integrated out, as leaving that stream out requires."""
    chains, draws, _ = posterior[0].rate.shape
    total = np.zeros((chains * draws, models[0].n_streams))
    step = max(_BLOCK // total.shape[1], 200)
    for model, own in zip(models, posterior, strict=True):
        rate, parts = (values.reshape(len(total), -1) for values in own)
        for block in (slice(first, first + step) for first in range(0, len(total), step)):
            total[block] += stream_log_likelihood(model, Parameters(rate[block], parts[block]))
    return total[:, observed].reshape(chains, draws, -1)


def _for_installed_arviz(groups: Mapping[str, Any], attrs: Mapping[str, Any]) -> Any:
    """ArviZ 1 works on xarray's own `DataTree`; earlier versions have a container of their own."""
    if find_spec("arviz") is not None:
        import arviz

        if arviz.__version__.startswith("0."):
            return arviz.InferenceData(attrs=dict(attrs), **groups)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})
