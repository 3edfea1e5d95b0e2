"""One label's model once its structure is chosen: all that tables, samplers and predictions need to know.

Lengths and rates are float64 in the log's time unit.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri

from bayesgem.gem.arrays import running
from bayesgem.gem.model.design import Design, plain_durations
from bayesgem.gem.model.gibbs import sampler
from bayesgem.gem.model.laplace import Likelihood, Mode, Point, find_mode
from bayesgem.gem.model.layout import EventHistory, RatePath, StreamBlocks, cut_blocks
from bayesgem.gem.model.posterior import Posterior
from bayesgem.gem.model.stand_ins import stand_in_priors
from bayesgem.gem.model.structure import Structure
from bayesgem.gem.specification import Specification
from bayesgem.gem.states.cycle import Cycle
from bayesgem.gem.states.timeline import Timeline
from bayesgem.parallel import single_threaded

INTERVAL = (0.05, 0.95)
Z = float(ndtri(INTERVAL[1]))

# What one label's chain may spend, in updates of a parameter or a hinge and in visits to entries of its design.
_UPDATES, _VISITS = 500_000, 30_000_000


class Estimate(NamedTuple):
    """A structure with values near its mode: of its terms and profiles, the period's parts, and its background."""

    structure: Structure
    values: np.ndarray
    parts: np.ndarray | None = None
    background: float | None = None

    def moved_to(self, structure: Structure) -> Estimate:
        """A start for another structure with the same baselines. A new term starts as NaN."""
        known = dict(zip(self.structure.terms, self.values.tolist(), strict=False))
        values = np.append([known.get(term, np.nan) for term in structure.terms], self.values[len(known) :])
        return self._replace(
            structure=replace(self.structure, parents=structure.parents, terms=structure.terms), values=values
        )


@dataclass(frozen=True, eq=False)
class Setting:
    """A timeline with what it takes to lay any label's structure on it."""

    timeline: Timeline
    asked: Specification
    cycle: Cycle | None
    block_length: float | None

    @cached_property
    def _blocks(self) -> StreamBlocks:
        return cut_blocks(self.timeline, self.block_length, self.cycle)

    @cached_property
    def _streams(self) -> StreamBlocks:
        return cut_blocks(self.timeline, None, self.cycle)

    def blocks(self, structure: Structure) -> StreamBlocks:
        return self._blocks if structure.frailty and structure.frailty.renewal else self._streams

    def layout(self, structure: Structure) -> RatePath:
        blocks = self.blocks(structure)
        return RatePath(
            blocks, EventHistory(blocks.timeline, structure.effect, structure.ignored), structure, self.asked.summary
        )


class Anchor(NamedTuple):
    """A label at its estimate, with the period's multipliers held fixed.

    Attributes
    ----------
    states : tuple
        Their names; `n_possible` of them exist.
    mode : Mode or None
        For curves.
    """

    states: tuple[Hashable, ...]
    n_possible: int
    point: Point
    mode: Mode | None
    part_counts: np.ndarray
    posterior: Posterior


@dataclass(frozen=True, eq=False)
class LabelModel:
    """Everything is worked out when it is first asked for. `stored` stands in where that would take the user's code.

    Parameters are in the order of `Structure`. An alternative to the selected model is not worth a chain for its mean.
    """

    setting: Setting
    estimate: Estimate
    stored: tuple[tuple[Hashable, ...], Posterior] | None = None
    is_alternative: bool = False

    @property
    def structure(self) -> Structure:
        return self.estimate.structure

    @property
    def effect(self) -> str:
        return self.structure.effect

    @cached_property
    def anchor(self) -> Anchor:
        return single_threaded(self._find_anchor)

    def _find_anchor(self) -> Anchor:
        structure, parts = self.structure, self.estimate.parts
        layout, beliefs = self.setting.layout(structure), self.setting.asked.beliefs(self.setting.timeline, self.effect)
        design, n_states = layout.design(layout.ruler(parts)), len(layout.state_names)
        likelihood, overall = Likelihood.of(design, structure.frailty), beliefs.prior.overall_rate
        values = np.append(np.full(n_states, self.estimate.background or overall), self.estimate.values)
        values = np.where(
            np.isnan(values), np.where(np.arange(len(values)) < design.n_additive, values[0], 1.0), values
        )
        point, mode = likelihood.at(values), None
        for _ in range(3 if structure.frailty else 1):
            shape, rate, _ = stand_in_priors(beliefs.prior, layout, point)
            if structure.terms:
                point = (mode := find_mode(point, shape, rate, tolerance=1e-6)).point
                break
            count, load = point.counts_and_loads
            point = likelihood.at(
                np.append(((shape + count) / (rate + load / point.values))[:n_states], values[n_states:])
            )
        n_rates = n_states + len(structure.terms)
        prior = shape[:n_rates], rate[:n_rates]
        rows = (
            beliefs.on_curves(structure.terms, *prior) if structure.terms else beliefs.on_table(layout.states, *prior)
        )
        concentration = structure.frailty and structure.frailty.concentration
        posterior = Posterior(_in_spells(design, point), shape, rate, rows, n_rates, concentration, point.values)
        counts = np.zeros(0) if parts is None else np.bincount(layout.event_part, minlength=len(parts))
        return Anchor(layout.state_names, layout.states.n_possible, point, mode, counts, posterior)

    @property
    def states(self) -> tuple[Hashable, ...]:
        return self.stored[0] if self.stored else self.anchor.states

    @property
    def n_rates(self) -> int:
        return len(self.states) + len(self.structure.terms)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The number of rates, of the profiles' multipliers and of the period's."""
        parts = self.estimate.parts
        return (
            self.n_rates,
            sum(profile.size for profile in self.structure.profiles),
            0 if parts is None else len(parts),
        )

    @cached_property
    def rate_names(self) -> list[Hashable]:
        """The states, and then each term as (kind, cause, lower, upper), with delays as the log writes them."""
        lengths = self.setting.timeline.log.from_length
        bounds = [[bound if np.isinf(bound) else lengths(bound) for bound in term[2:]] for term in self.structure.terms]
        return [*self.states, *((*term[:2], *bound) for term, bound in zip(self.structure.terms, bounds, strict=True))]

    @cached_property
    def posterior(self) -> Posterior:
        if self.stored:
            return self.stored[1]
        held, parts = self.anchor.posterior, self.estimate.parts
        if parts is None:
            return held
        design = _in_spells(self.setting.layout(self.structure).design_with_parts(), self.anchor.point)
        shape, rate = (
            np.append(values, np.full(len(parts), self.structure.period)) for values in (held.shape, held.rate)
        )
        return replace(held, design=design, shape=shape, rate=rate, start=np.append(self.anchor.point.values, parts))

    @cached_property
    def counts_and_durations(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each rate. An event that several triggers share counts for each in proportion."""
        counts = self.anchor.point.derivatives[0] if self.structure.terms else self.posterior.likelihood.counts
        return counts[: self.n_rates], plain_durations(self.posterior.design, len(self.states))[: self.n_rates]

    @property
    def mean(self) -> np.ndarray:
        """The values that predictions use."""
        if self.is_laplace:
            return np.append(self.anchor.point.values, () if self.estimate.parts is None else self.estimate.parts)
        return self.posterior.centre if self.is_alternative or self.posterior.is_near_normal else self._summary[0]

    @property
    def interval(self) -> np.ndarray:
        """The central 90% interval of each parameter, (2, parameters)."""
        return self._summary[1:]

    def draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from the posterior, (draws, parameters), by the quickest means that is close to exact."""
        if not self.is_laplace:
            return sampler(self.posterior, max(size // max(_VISITS // self.posterior.cost, 100), 1))(size, rng)
        mode, parts = self.anchor.mode, self.estimate.parts
        assert mode is not None
        draws = mode.draws(size, rng)
        if parts is None:
            return draws
        shape = self.anchor.part_counts + self.structure.period
        return np.hstack([draws, parts * rng.standard_gamma(shape, (size, len(parts))) / shape])

    def state_prior(self, state: Hashable) -> tuple[float, float]:
        """The Gamma prior of a state that the fitted log lacks."""
        prior = self.setting.asked.beliefs(self.setting.timeline, self.effect).prior
        return prior.of_state(state, self.anchor.n_possible)

    @property
    def is_laplace(self) -> bool:
        return bool(self.structure.terms) and not len(self.anchor.posterior.inequalities.hinges)

    @cached_property
    def _summary(self) -> np.ndarray:
        """The mean and the interval: in closed form where a posterior is a Gamma, else from draws with a fixed seed."""
        if self.is_laplace or self.posterior.is_near_normal:
            return np.vstack([self.mean, np.quantile(self.draws(2000, np.random.default_rng(0)), INTERVAL, axis=0)])
        posterior, hinges = self.posterior, self.posterior.inequalities.hinges
        shape, duration = posterior.shape + posterior.likelihood.counts, posterior.rate + posterior.likelihood.durations
        summary = np.vstack([shape, gammaincinv(shape, np.array(INTERVAL)[:, None])]) / duration
        if posterior.is_conjugate:
            return summary
        work = (
            len(shape)
            + 3 * len(hinges)
            + 10
            + (len(posterior.design.monomial_cell) + len(posterior.design.mixed_rate)) / 20
        )
        draws = self.draws(
            int(np.clip(_UPDATES / work, 500 if self.structure.terms else 2000, 40_000)), np.random.default_rng(0)
        )
        columns = np.arange(len(shape))
        is_untouched = (columns < posterior.design.n_additive) & (
            posterior.is_plain_table | (posterior.likelihood.durations == 0)
        )
        sampled = np.isin(columns, hinges.columns) | ~is_untouched
        summary[:, sampled] = np.vstack([draws.mean(axis=0), np.quantile(draws, INTERVAL, axis=0)])[:, sampled]
        if len(shape) == len(self.states):
            return summary
        # Parameters trade against each other, so plain means of all would overstate their product. Curves take the
        # mode of the logarithms, as they do without statements. A table's last multipliers make up for the others'.
        summary[0, len(self.states) * (not self.structure.terms) :] = posterior.centre[
            len(self.states) * (not self.structure.terms) :
        ]
        if not self.structure.terms:
            n_last = len(self.estimate.parts) if self.estimate.parts is not None else self.structure.profiles[-1].size
            totals = [posterior.likelihood.at(values).expected.sum() for values in (posterior.centre, summary[0])]
            summary[0, -n_last:] *= totals[0] / totals[1]
        return summary


def _in_spells(design: Design, point: Point) -> Design:
    """Join the blocks between which a renewal is less likely than not."""
    opens = point.smoothed.opens > 0.5
    if opens.all():
        return design
    spell = running(opens)
    offset = design.block_offset[np.append(opens, True)]
    return design._replace(
        block_offset=offset, mixed_block=spell[design.mixed_block + 1] - 1, stream_offset=spell[design.stream_offset]
    )
