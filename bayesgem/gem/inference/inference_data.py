"""Package posterior draws as labelled ArviZ data."""

import warnings
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from bayesgem import __version__
from bayesgem.display import short
from bayesgem.errors import DataWarning
from bayesgem.gem.arrays import owners, total_by
from bayesgem.gem.model.label_model import LabelModel
from bayesgem.gem.model.posterior import Posterior

MAX_LOG_LIKELIHOODS = 200_000_000
# Draws times entries of a design in one block of work, which keeps temporary arrays small.
_BLOCK = 4_000_000


def cell_names(models: Sequence[LabelModel]) -> list[str]:
    """Name each rate, such as ``"D"`` with no parent active, ``"D | A, B"``, or ``"D | trigger A 0 to 2"``."""
    cells = [
        (model.effect, name, at >= len(model.states)) for model in models for at, name in enumerate(model.rate_names)
    ]
    names = [
        effect if name == () else f"{effect} | {term_name(name) if is_term else _plain(name)}"
        for effect, name, is_term in cells
    ]
    # Labels with commas or bars, and delays that differ in a late digit, can make two plain names equal.
    times = Counter(names)
    return [
        name if times[name] == 1 else f"{effect!r} | {state!r}"
        for name, (effect, state, _) in zip(names, cells, strict=True)
    ]


def term_name(term: Any) -> str:
    kind, cause, lower, upper = term
    return f"{kind} {cause} {short(lower)} to {short(upper)}"


def _plain(state: Hashable) -> str:
    return ", ".join(map(str, state)) if isinstance(state, tuple) else str(state)


def to_inference_data(
    models: Sequence[LabelModel],
    posterior: Sequence[np.ndarray],
    prior: Sequence[np.ndarray],
    stats: Mapping[str, np.ndarray],
    attrs: Mapping[str, Any],
) -> xr.DataTree:
    """Build the groups from each label's draws, (chains, draws, parameters)."""
    attrs = {**attrs, "inference_library": "bayesgem", "inference_library_version": __version__}
    timeline, posteriors = models[0].setting.timeline, [model.posterior for model in models]
    observed = np.unique(timeline.span_stream)
    streams = {"stream": [timeline.log.streams[index] for index in observed.tolist()]}
    events = sum(
        total_by(owners(posterior.design.stream_offset), posterior.likelihood.block_counts, timeline.n_streams)
        for posterior in posteriors
    )
    count, duration = map(np.concatenate, zip(*(model.counts_and_durations for model in models), strict=True))
    data = {"count": ("cell", np.rint(count).astype(np.int64)), "duration": ("cell", duration)}
    groups = {
        "posterior": _parameter_group(models, posterior),
        "prior": _parameter_group(models, prior),
        "sample_stats": _with_draw_numbers({name: (("chain", "draw"), values) for name, values in stats.items()}, {}),
        "observed_data": xr.Dataset(
            {"events": ("stream", np.asarray(events, np.int64)[observed]), **data},
            {**streams, "cell": cell_names(models)},
        ),
    }
    if (size := stats["diverging"].size * len(observed)) <= MAX_LOG_LIKELIHOODS:
        lazy = indexing.LazilyIndexedArray(_LogLikelihood(posteriors, posterior, observed))
        group = _with_draw_numbers({"events": (("chain", "draw", "stream"), lazy)}, streams)
        groups["log_likelihood"] = xr.open_dataset([group], engine=_Unread)  # type: ignore[arg-type]
    else:
        warnings.warn(
            f"The log_likelihood group is left out: it would hold {size:,} numbers, and the limit is "
            f"{MAX_LOG_LIKELIHOODS:,}. Ask for fewer draws if you need az.loo or az.compare.",
            DataWarning,
            stacklevel=4,
        )
    groups["posterior"].attrs = groups["sample_stats"].attrs = attrs
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})


def _parameter_group(models: Sequence[LabelModel], draws: Sequence[np.ndarray]) -> xr.Dataset:
    profiles = [(model.effect, profile) for model in models for profile in model.structure.profiles]
    coords = {
        "cell": cell_names(models),
        "profile": [f"{effect} | {profile.name} {at}" for effect, profile in profiles for at in range(profile.size)],
        "baseline": [f"{model.effect} | part {at}" for model in models for at in range(model.sizes[2])],
    }
    split = [np.split(drawn, np.cumsum(model.sizes)[:-1], axis=-1) for model, drawn in zip(models, draws, strict=True)]
    variables = {
        site: (("chain", "draw", plate), np.concatenate([values[at] for values in split], axis=-1))
        for at, (site, plate) in enumerate(zip(("rate", "multiplier", "part_multiplier"), coords, strict=True))
        if coords[plate]
    }
    return _with_draw_numbers(variables, {plate: names for plate, names in coords.items() if names})


def _with_draw_numbers(variables: Mapping[str, tuple[Any, Any]], coords: Mapping[str, list[str]]) -> xr.Dataset:
    chains, draws = next(iter(variables.values()))[1].shape[:2]
    return xr.Dataset(variables, {"chain": np.arange(chains), "draw": np.arange(draws), **coords})


class _LogLikelihood(BackendArray):
    """The data terms alone, per stream, with its multipliers integrated out, as leaving that stream out requires.

    They cost more than the draws and are seldom used, so they are worked out when they are first read.
    """

    def __init__(self, posteriors: Sequence[Posterior], draws: Sequence[np.ndarray], observed: np.ndarray) -> None:
        self.posteriors, self.draws, self.observed = posteriors, draws, observed
        self.shape, self.dtype = (*draws[0].shape[:2], len(observed)), np.dtype(float)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        chosen, streams = [drawn[key[:2]] for drawn in self.draws], self.observed[key[2]]
        total = np.zeros((chosen[0][..., 0].size, *np.shape(streams)))
        for posterior, cells_chosen in zip(self.posteriors, chosen, strict=True):
            values, step = (
                cells_chosen.reshape(len(total), -1),
                max(_BLOCK // max(len(posterior.design.duration), 1), 8),
            )
            for block in (slice(first, first + step) for first in range(0, len(total), step)):
                total[block] += posterior.stream_log_likelihood(values[block])[:, streams]
        return total.reshape((*chosen[0].shape[:-1], *np.shape(streams)))


class _Unread(BackendEntrypoint):
    """Lets xarray keep the values of a lazy dataset once they have been read."""

    def open_dataset(self, filename_or_obj: Any, *, drop_variables: Any = None) -> xr.Dataset:
        return filename_or_obj[0]
