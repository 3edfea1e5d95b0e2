"""A structure that a search has fitted: its mode, its evidence, and its rate along the timeline."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logit

from bayesgem.gem.model.laplace import Likelihood, Mode, Point, find_mode
from bayesgem.gem.model.layout import EventHistory, RatePath, StreamBlocks
from bayesgem.gem.model.measure import Measure
from bayesgem.gem.model.priors import RatePrior
from bayesgem.gem.model.stand_ins import stand_in_priors, typical_events
from bayesgem.gem.model.structure import Frailty, Structure
from bayesgem.gem.states.cycle import Ruler
from bayesgem.gem.states.summaries import Summary

# Multipliers are Gamma(a, a) for an a of this grid, from wildly uneven to within a tenth of each other.
CONCENTRATIONS = np.geomspace(0.03, 100, 15)
RENEWALS = (0.02, 0.1, 0.3)
# Neighbours on that grid fit about alike, so choosing one costs less than the log of their number.
_LOG_CHOICES = np.log(len(CONCENTRATIONS) / 4)
# One step overstates a loss of evidence, but hardly by more than half the loss of likelihood and these nats.
_CLEAR = 0.5

Values = Mapping[Hashable, float]


@dataclass(frozen=True, eq=False)
class LabelData:
    """What the fits of one label share.

    Attributes
    ----------
    baselines : mapping
        The prior probability of each kind of baseline that is allowed: stream, period, age, drift and covariate.
    profiles : tuple of str
        Those of age and drift that the timeline tells apart.
    activity : array or None
        How busy the other labels find each block.
    may_renew : bool
        Whether each stream may drift by itself.
    """

    effect: str
    blocks: StreamBlocks
    history: EventHistory
    prior: RatePrior
    summary: Summary | None
    baselines: Mapping[str, float]
    profiles: tuple[str, ...]
    activity: np.ndarray | None = None
    may_renew: bool = True

    @cached_property
    def typical_events(self) -> np.ndarray:
        return typical_events(self.blocks.timeline, self.effect)

    def log_odds(self, kind: str) -> float:
        return float(logit(self.baselines[kind]))


class State(NamedTuple):
    """Where a search stands, as plain data. `follows` says whether the label's multipliers follow the others'."""

    structure: Structure
    values: Values
    parts: np.ndarray | None = None
    follows: bool = False


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted structure. The period's multipliers, `parts`, are held fixed in its design.

    The layout may have further parameters, which are not free in the mode and do nothing.

    Attributes
    ----------
    log_share : shape (parameters,)
        The log of each mixture prior's evidence over that of the Gamma that stands in for it.
    """

    data: LabelData
    structure: Structure
    layout: RatePath
    parts: np.ndarray | None
    ruler: Ruler
    mode: Mode
    log_share: np.ndarray

    @property
    def point(self) -> Point:
        return self.mode.point

    @cached_property
    def log_evidence(self) -> float:
        """With the priors of the frailty and the period, and without those of the rest of the structure."""
        total = (
            self.mode.log_evidence
            + self.log_share @ self.mode.free
            + _frailty_log_odds(self.data, self.structure.frailty)
        )
        if self.parts is not None:
            counts = np.bincount(self.layout.event_part, minlength=len(self.parts))
            total += period_score(counts, self.parts, np.array(self.structure.period)) + self.data.log_odds("period")
        return float(total)

    @cached_property
    def columns(self) -> dict[Hashable, int]:
        return {key: at for at, key in enumerate(self.layout.keys) if self.mode.free[at]}

    @cached_property
    def values(self) -> dict[Hashable, float]:
        return {key: float(self.point.values[at]) for key, at in self.columns.items()}

    @property
    def state(self) -> State:
        return State(self.structure, self.values, self.parts, self.point.likelihood.activity is not None)

    @cached_property
    def extra_events(self) -> np.ndarray:
        """How many more events are expected with each parameter than without it."""
        load, is_factor = self.point.derivatives[1], np.arange(len(self.log_share)) >= self.layout.n_additive
        return load - np.divide(load, self.point.values, out=np.zeros(len(load)), where=is_factor)

    @cached_property
    def measures(self) -> tuple[Measure, Measure]:
        return self.layout.measures(self.ruler, self.point.values, self.point.smoothed.mean)

    @property
    def rate_measure(self) -> Measure:
        return self.measures[0]

    @property
    def factor_measure(self) -> Measure:
        """Everything that multiplies the additive rate."""
        return self.measures[1]

    @cached_property
    def event_weights(self) -> np.ndarray:
        """One over the additive rate at each event."""
        at = self.layout.event_segment
        return self.factor_measure.height[at] / self.rate_measure.height[at]

    def nulled(self, columns: list[int]) -> np.ndarray:
        """The values, with some triggers at 0 and some factors at 1."""
        values = self.point.values.copy()
        values[columns] = np.array(columns, int) >= self.layout.n_additive
        return values

    def held_without(self, columns: list[int]) -> Candidate:
        """The same rate but for some parameters. Nothing else is fitted again."""
        return replace(self, mode=replace(self.mode, point=replace(self.point, values=self.nulled(columns))))

    def columns_of(self, cause: str) -> list[int]:
        return [self.columns[term] for term in self.structure.terms if term.cause == cause]

    def _roughly_without(self, columns: list[int], structure: Structure) -> Candidate:
        """Let the other parameters make up for some in one step, as far as the curvature says."""
        mode, values, is_sum = self.mode, self.point.values, np.arange(len(self.log_share)) < self.layout.n_additive
        change = np.where(is_sum[columns], -1.0, -np.log(values[columns]))
        step = mode.covariance[:, columns] @ np.linalg.solve(mode.covariance[columns][:, columns], change)
        values = values * np.where(is_sum, np.maximum(1 + step, 0.1), np.exp(step.clip(-2, 2)))
        free, values[columns] = mode.free.copy(), ~is_sum[columns]
        free[columns] = False
        return replace(self, structure=structure, mode=mode.moved_to(self.point.likelihood.at(values), free))

    def without(self, columns: list[int], structure: Structure, needed: float = np.inf) -> Candidate:
        """Fit again without some parameters, which leaves the given structure.

        If that loses clearly more log evidence than is `needed` to keep them, a rough fit is returned.
        """
        rough = self._roughly_without([at for at in columns if self.mode.free[at]], structure)
        loss, mode = self.log_evidence - rough.log_evidence, rough.mode
        if (loss - needed) > _CLEAR + 0.5 * abs(self.point.log_likelihood - rough.point.log_likelihood):
            return rough
        return replace(
            rough, mode=find_mode(mode.point, mode.shape, mode.rate, free=mode.free, tolerance=0.05 + 0.002 * abs(loss))
        )


def fit_candidate(data: LabelData, start: State, tolerance: float = 0.05) -> Candidate:
    """Fit a structure from some starting values, and choose its frailty anew."""
    structure, known, parts, follows = start
    layout = RatePath(data.blocks, data.history, structure, data.summary)
    ruler = layout.ruler(parts)
    design, n_states = layout.design(ruler), len(layout.state_names)
    likelihood = Likelihood.of(design, structure.frailty, data.activity if follows else None)
    overall = data.prior.overall_rate
    point = likelihood.at(
        np.array([known.get(key, overall if at < n_states else 1.0) for at, key in enumerate(layout.keys)])
    )
    if not all(key in known for key in layout.keys[:n_states]):
        (count, load, _), (shape, rate, _) = point.derivatives, stand_in_priors(data.prior, layout, point)
        means = (shape + count) / (rate + load / point.values)
        point = likelihood.at(np.append(means[:n_states], point.values[n_states:]))
    # The priors and the frailty depend on the fit, so it takes a rough one to choose them.
    rough = find_mode(point, *stand_in_priors(data.prior, layout, point)[:2], tolerance=1.0).point
    likelihood = _choose_frailty(data, rough)
    point = rough if likelihood is rough.likelihood else likelihood.at(rough.values)
    shape, rate, log_share = stand_in_priors(data.prior, layout, rough)
    mode = find_mode(point, shape, rate, tolerance=tolerance)
    return Candidate(data, replace(structure, frailty=likelihood.frailty), layout, parts, ruler, mode, log_share)


def period_score(count: np.ndarray, parts: np.ndarray, a: np.ndarray) -> np.ndarray:
    """The terms of the evidence that the period's multipliers, (..., parts), add to a design that holds them."""
    shape = a + count
    each = (
        shape * np.log(parts) - a * parts + a * np.log(a) - gammaln(a) + gammaln(shape) - shape * np.log(shape) + shape
    )
    # Their common level is that of the rates too, and costs only once.
    return (each + 0.5 * np.log1p(count.mean() / a) / len(count)).sum(axis=-1) - _LOG_CHOICES


def _frailty_log_odds(data: LabelData, frailty: Frailty | None) -> float:
    if frailty is None:
        return 0.0
    # To ask for a drift is to ask for the one that the streams share.
    renewal = min(data.log_odds("drift"), 0.0) - np.log(len(RENEWALS)) if frailty.renewal else 0.0
    return float((data.log_odds("stream") if "stream" in data.baselines else 0.0) + renewal - _LOG_CHOICES)


def _choose_frailty(data: LabelData, point: Point) -> Likelihood:
    """Climb the grids of the concentration and the renewal, with and without the other labels' activity."""
    current, activity = point.likelihood, data.activity
    renewals = [0.0] * ("stream" in data.baselines)
    if "drift" in data.baselines and data.may_renew and len(point.expected) > data.blocks.timeline.n_streams:
        renewals += RENEWALS
    scores: dict[tuple[Frailty | None, bool], float] = {}

    def option(frailty: Frailty | None, follows: bool) -> Likelihood:
        return replace(current, frailty=frailty, activity=activity if follows else None)

    def score(frailty: Frailty | None, follows: bool) -> float:
        level = 1.0
        if activity is not None and follows != held[1]:
            # The rates would make up for a change in the multipliers' level.
            level = float(point.expected.sum() / (point.expected @ activity)) ** (1 if follows else -1)
        fit = option(frailty, follows).smoothed(point.expected * level)[0] + current.block_counts.sum() * np.log(level)
        return round(fit + _frailty_log_odds(data, frailty) + 0.1 * ((frailty, follows) == held), 6)

    best = held = current.frailty, current.activity is not None
    while True:
        frailty, follows = here = best
        if frailty is None:
            near = list(product(CONCENTRATIONS[4::4].tolist(), renewals[:3:2]))
        else:
            at, row = (
                int(np.searchsorted(CONCENTRATIONS, frailty.concentration * 0.99)),
                renewals.index(frailty.renewal),
            )
            near = list(product(CONCENTRATIONS[max(at - 1, 0) : at + 2].tolist(), renewals[max(row - 1, 0) : row + 2]))
        options = [here, (None, follows), *((Frailty(*option), follows) for option in near)]
        if activity is not None:
            options += [
                (values, not follows) for values in (frailty, None, *(Frailty(*option) for option in near[::4]))
            ]
        scores.update({key: score(*key) for key in options if key not in scores})
        if (best := max(scores, key=scores.__getitem__)) == here:
            return current if best == held else option(*best)
