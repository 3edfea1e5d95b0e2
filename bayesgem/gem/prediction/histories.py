"""A fitted model on another log: the log in the model's terms, and each label's rate and multipliers along it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.gem.arrays import owners, running, total_by
from bayesgem.gem.log.covariates import IfPresent
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.log.reading import read_events
from bayesgem.gem.model.label_model import LabelModel, Setting
from bayesgem.gem.model.laplace import Likelihood, Point
from bayesgem.gem.model.layout import RatePath
from bayesgem.gem.model.measure import Measure
from bayesgem.gem.states.timeline import lay_out
from bayesgem.messages import counted, listed, quoted, suggestion


def aligned(fitted: EventLog, source: Any) -> EventLog:
    """Read another log, and give it the labels, the time unit and the covariates of the fitted one.

    A stream with the name of a fitted one takes from it the covariates that it lacks.
    """
    if source is fitted:
        return fitted
    log = read_events(source, covariates=IfPresent(fitted.covariates))
    kinds = [
        "numbers" if values.time_unit is None else f"date-times {'with' if values.timezone else 'without'} a time zone"
        for values in (fitted, log)
    ]
    if kinds[0] != kinds[1]:
        raise InputError(f"The model was fitted on {kinds[0]}, but this log's times are {kinds[1]}. Read both alike.")
    position = pd.Index(fitted.labels).get_indexer(log.labels)
    unknown = position[log.label_index] < 0
    if unknown.any():
        names = [log.labels[index] for index in np.unique(log.label_index[unknown])]
        raise InputError(
            f"The model does not know the label {listed(names)} ({counted(int(unknown.sum()), 'event')})."
            f"{suggestion(names[0], fitted.labels)} Drop those events, or fit on a log that has them. "
            f"The model's labels are {listed(fitted.labels)}."
        )
    covariates = fitted.covariates.reindex(log.streams)
    for name in covariates.columns.intersection(log.covariates.columns):
        given, known = log.covariates[name], covariates[name]
        if given.dtype != known.dtype and known.dtype == float and given.notna().any():
            raise InputError(
                f"The model was fitted with numbers in the covariate {quoted(name)}, but this log has text."
            )
        # Codes such as 1 and 2 are read as numbers where a log happens to have no others.
        given = given.map("{:g}".format, na_action="ignore") if given.dtype == float != known.dtype else given
        merged = given.astype(object).where(given.notna(), known.astype(object))
        covariates[name] = merged.astype(float if known.dtype == float else "category")
    label_index = position[log.label_index].astype(np.int32)
    return replace(
        log,
        labels=fitted.labels,
        label_index=label_index,
        time_unit=fitted.time_unit,
        timezone=fitted.timezone,
        covariates=covariates,
    )


def with_fitted_past(fitted: EventLog, log: EventLog) -> EventLog:
    """Put before each stream what the fitted log holds of it from before its start."""
    index = pd.Index(log.streams).get_indexer(fitted.streams)
    first = np.searchsorted(log.span_stream, np.arange(log.n_streams))
    start = log.span_start[first]
    events = (index[fitted.stream_index] >= 0) & (fitted.times < start[index[fitted.stream_index]])
    spans = (index[fitted.span_stream] >= 0) & (fitted.span_start < start[index[fitted.span_stream]])
    if not spans.any():
        return log
    stream = np.append(index[fitted.stream_index][events], log.stream_index).astype(np.int32)
    owner = np.append(index[fitted.span_stream][spans], log.span_stream).astype(np.int32)
    by_event, by_span = np.argsort(stream, kind="stable"), np.argsort(owner, kind="stable")
    older = {
        name: getattr(fitted, name)[spans] for name in ("span_start", "span_end", "start_declared", "end_declared")
    }
    older["span_end"] = np.minimum(older["span_end"], start[owner[: spans.sum()]])
    older["end_declared"] = np.ones(spans.sum(), bool)
    joined: dict[str, Any] = {name: np.append(values, getattr(log, name))[by_span] for name, values in older.items()}
    joined |= {
        name: np.append(getattr(fitted, name)[events], getattr(log, name))[by_event]
        for name in ("times", "label_index")
    }
    return replace(log, stream_index=stream[by_event], span_stream=owner[by_span], **joined)


def setting_of(fitted: Setting, log: EventLog) -> Setting:
    """Another log under the conventions of the fitted one."""
    timeline = fitted.timeline
    return fitted if log is timeline.log else replace(fitted, timeline=lay_out(log, like=timeline.conventions))


@dataclass(frozen=True, eq=False)
class Placed:
    """A label's model at its mean, on the timeline of a setting that need not be its own."""

    model: LabelModel
    setting: Setting

    @cached_property
    def layout(self) -> RatePath:
        return self.setting.layout(self.model.structure)

    @cached_property
    def parts(self) -> np.ndarray | None:
        held = self.model.estimate.parts
        return None if held is None else self.model.mean[-len(held) :]

    @cached_property
    def columns(self) -> np.ndarray:
        """The model's column of each of the layout's parameters; -1 for a state that the fitted log lacks."""
        if self._is_at_home:
            return np.arange(len(self.model.anchor.point.values))
        fitted: dict[Hashable, int] = {state: at for at, state in enumerate(self.model.states)}
        states = [fitted.get(state, -1) for state in self.layout.state_names]
        return np.append(states, np.arange(self.layout.n_parameters - len(states)) + len(fitted)).astype(np.int64)

    @cached_property
    def values(self) -> np.ndarray:
        values = self.model.mean[self.columns]
        for at in np.flatnonzero(self.columns < 0):
            values[at] = np.divide(*self.model.state_prior(self.layout.state_names[at]))
        return values

    @cached_property
    def point(self) -> Point:
        if self._is_at_home:
            return self.model.anchor.point
        design = self.layout.design(self.layout.ruler(self.parts))
        return Likelihood.of(design, self.model.structure.frailty).at(self.values)

    def measure(self, level: np.ndarray) -> Measure:
        """The rate, given a multiplier per block."""
        return self.layout.measures(self.layout.ruler(self.parts), self.values, level)[0]

    def latest_levels(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the shape of each stream's multiplier at its end."""
        frailty, offset = self.model.structure.frailty, self.setting.blocks(self.model.structure).stream_offset
        if frailty is None or not offset[-1]:
            return np.ones(len(offset) - 1), np.full(len(offset) - 1, frailty.concentration if frailty else 1e12)
        stream, unseen = owners(offset), np.diff(offset) == 0
        shape, rate = (frailty.concentration + values[offset[stream + 1]] - values[:-1] for values in self._sums)
        moments = shape / rate, shape * (shape + 1) / rate**2
        mean, square = (total_by(stream, self.point.smoothed.opens_last * moment, len(unseen)) for moment in moments)
        return np.where(unseen, 1.0, mean), np.where(
            unseen, frailty.concentration, mean**2 / np.maximum(square - mean**2, 1e-300)
        )

    def prepare_levels(self) -> None:
        """Build what `draw_levels` needs before workers share it, and let go of the path, which is far larger."""
        if self.setting.blocks(self.model.structure).stream_offset[-1]:
            _ = self._sums, self._shares, self.columns
        vars(self).pop("layout", None)

    def draw_levels(self, draws: np.ndarray, streams: slice, rng: np.random.Generator, renewing: bool) -> np.ndarray:
        """Draw the multipliers of some streams, (draws, streams), under draws of the model's parameters.

        If they are `renewing`, these are the latest ones. Otherwise each stream has one throughout.
        """
        frailty, offset = self.model.structure.frailty, self.setting.blocks(self.model.structure).stream_offset
        assert frailty is not None
        a, first, last = (
            frailty.concentration,
            offset[streams.start : streams.stop],
            offset[streams.start + 1 : streams.stop + 1],
        )
        if not offset[-1]:
            return rng.standard_gamma(a, (len(draws), len(first))) / a
        if renewing and frailty.renewal:
            sums = running(self.point.smoothed.opens_last)
            drawn = sums[first] + rng.random((len(draws), len(first))) * (sums[last] - sums[first])
            begins = np.clip(np.searchsorted(sums, drawn) - 1, first, np.maximum(last - 1, first))
        else:
            begins = np.broadcast_to(first, (len(draws), len(first)))
        count, expected = (values[last] - values[begins] for values in self._sums)
        # A draw's expected events, to first order in its log-parameters.
        shifts = np.where(self.columns < 0, 0.0, np.log(draws[:, self.columns] / self.values))
        expected = np.maximum(expected, 0) * np.exp(shifts @ self._shares[streams].T)
        if self.parts is not None:
            weights = self.model.anchor.part_counts + 0.5
            expected *= np.average(draws[:, -len(weights) :] / self.parts, axis=1, weights=weights)[:, None]
        return rng.standard_gamma(a + count) / (a + expected)

    @property
    def _is_at_home(self) -> bool:
        return self.setting is self.model.setting and self.model.is_laplace

    @cached_property
    def _sums(self) -> tuple[np.ndarray, np.ndarray]:
        return running(self.point.likelihood.block_counts), running(self.point.expected)

    @cached_property
    def _shares(self) -> np.ndarray:
        """The share of each stream's expected events that each parameter takes part in."""
        design, n_streams = self.point.likelihood.design, self.setting.timeline.n_streams
        stream, shares = owners(design.stream_offset), np.zeros((n_streams, design.n_parameters))
        by_stream = self.point.given(np.ones(len(stream)), stream)[3]
        shares[: len(by_stream)] = by_stream
        return shares / np.maximum(total_by(stream, self.point.expected, n_streams), 1e-300)[:, None]
