"""Gamma priors on the intensities: the user's, and the default one with heavy tails."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import gammaln

from bayesgem.compiled import loop
from bayesgem.errors import InputError
from bayesgem.gem.log.event_log import EventLog


@dataclass(frozen=True, kw_only=True)
class GammaPrior:
    """The prior of each intensity, as if `count` events had been seen in `duration`.

    Parameters
    ----------
    count : float
        The Gamma's shape, the paper's N'.
    duration : float, str or Timedelta
        The Gamma's rate, the paper's D'. With a count of 1, a duration of 0 gives the flat prior.

    Examples
    --------
    >>> GammaPrior(count=2, duration="10D")
    GammaPrior(count=2, duration='10D')
    """

    count: float = 1.0
    duration: Any

    def __post_init__(self) -> None:
        if isinstance(self.count, bool) or not isinstance(self.count, Real) or not 0 < float(self.count) < math.inf:
            raise InputError(f"{type(self).__name__}: count must be a positive number, not {self.count!r}.")
        if isinstance(self.duration, Real) and not 0 <= float(self.duration) < math.inf:
            raise InputError(f"{type(self).__name__}: duration must be finite and at least 0, not {self.duration!r}.")


class PoissonPrior(GammaPrior):
    """The paper's BGPi prior: `count` events of a label in `duration`, both split evenly over the label's states.

    Parameters
    ----------
    count, duration
        As for `GammaPrior`.

    Examples
    --------
    >>> PoissonPrior(count=1, duration=5)
    PoissonPrior(count=1, duration=5)
    """


Prior = GammaPrior | Callable[[str, Any], GammaPrior]

# The default prior is a mixture of exponentials whose means are these multiples of the label's overall rate. The first
# is the central one; the last ones let a rare, sharp trigger have its own rate.
MEANS = np.array([1.0, 0.12, 12.0, 300.0, 1e4])
WEIGHTS = np.array([0.75, 0.13, 0.07, 0.03, 0.02])


@dataclass(frozen=True, eq=False)
class Mixture:
    """Mixtures of Gammas: `weight` has shape (components,), `count` and `duration` (states or 1, components).

    The components of a state share their count.
    """

    weight: np.ndarray
    count: np.ndarray
    duration: np.ndarray

    @cached_property
    def _constant(self) -> np.ndarray:
        return np.log(self.weight) + self.count * np.log(self.duration) - gammaln(self.count)

    @cached_property
    def _scale(self) -> np.ndarray:
        return np.exp(np.minimum(self._constant, 700.0))

    def log_marginal(self, count: np.ndarray, duration: np.ndarray) -> np.ndarray:
        """The log-likelihood of cells (alternatives, states) with their rates integrated out, per alternative."""
        total, room = np.zeros(len(count)), np.empty(len(self.weight))
        _add_log_marginal(count, duration, self._constant, self._scale, self.count, self.duration, room, total)
        return total

    def responsibilities(self, count: np.ndarray, duration: np.ndarray) -> np.ndarray:
        """The posterior probability of each component, (..., states, components), given cells (..., states)."""
        shape = self.count + count[..., None]
        log_weight = self._constant + gammaln(shape) - shape * np.log(self.duration + duration[..., None])
        weight = np.exp(log_weight - log_weight.max(axis=-1, keepdims=True))
        return weight / weight.sum(axis=-1, keepdims=True)

    def likeliest(self, count: np.ndarray, duration: np.ndarray) -> np.ndarray:
        """The component that stands in for the mixture where one Gamma per state is needed, (..., states)."""
        return self.responsibilities(count, duration).argmax(axis=-1)

    def component(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the count and duration of one component per state; `index` has shape (..., states)."""
        row = np.arange(index.shape[-1]) % len(self.count)
        return self.count[row, index], self.duration[row, index]

    def stand_in(self, count: np.ndarray, duration: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each state's likeliest component, and the log of the mixture's evidence over that of the component."""
        responsibilities = self.responsibilities(count, duration)
        index = responsibilities.argmax(axis=-1)
        return *self.component(index), np.log(self.weight[index] / responsibilities.max(axis=-1))


def around(typical: np.ndarray) -> Mixture:
    """The default prior of parameters with these typical sizes."""
    return Mixture(WEIGHTS, np.ones((len(typical), len(MEANS))), 1 / (MEANS * typical[:, None]))


@dataclass(frozen=True, eq=False)
class RatePrior:
    """One label's prior, in the log's time unit.

    Attributes
    ----------
    given
        The user's prior; None for the default mixture around `overall_rate`.
    """

    given: Prior | None
    effect: str
    overall_rate: float
    log: EventLog

    def mixture(self, states: Callable[[], Sequence[Hashable]], n_possible: int) -> Mixture:
        """Return the prior of a table. `states` is only called if the prior differs between them."""
        if self.given is None:
            return self._default
        priors = [self.given] if isinstance(self.given, GammaPrior) else [self.given(self.effect, s) for s in states()]
        count, duration = np.array([self._in_time_units(prior, n_possible) for prior in priors]).T
        return Mixture(np.ones(1), count[:, None], duration[:, None])

    def of_state(self, state: Hashable, n_possible: int) -> tuple[float, float]:
        """The count and duration of the Gamma prior of a state without data."""
        mixture = self.mixture(lambda: [state], n_possible)
        return float(mixture.count[0, 0]), float(mixture.duration[0, 0])

    @cached_property
    def _default(self) -> Mixture:
        return around(np.array([self.overall_rate]))

    def _in_time_units(self, prior: object, n_possible: int) -> tuple[float, float]:
        if not isinstance(prior, GammaPrior):
            raise InputError(f"The prior function must return a GammaPrior, but gave {prior!r} for {self.effect!r}.")
        # A proper prior that no data can tell from the flat one keeps every score and every sampler finite.
        flat = isinstance(prior.duration, Real) and prior.duration == 0
        duration = 1e-12 / self.overall_rate if flat else self.log.to_length(prior.duration)
        share = 1 / n_possible if isinstance(prior, PoissonPrior) else 1.0
        return prior.count * share, duration * share


@loop
def _add_log_marginal(
    count: np.ndarray,
    duration: np.ndarray,
    constant: np.ndarray,
    scale: np.ndarray,
    shape: np.ndarray,
    rate: np.ndarray,
    terms: np.ndarray,
    total: np.ndarray,
) -> None:
    for state in range(count.shape[1]):
        own = state if len(shape) > 1 else 0
        events, time, value, log_gamma = -1.0, -1.0, 0.0, 0.0
        for row in range(len(count)):
            # Most cells of a large table stay the same from one window to the next.
            if count[row, state] != events:
                events, time = count[row, state], -1.0
                log_gamma = math.lgamma(shape[own, 0] + events) if shape[own, 0] + events != 1 else 0.0
            if duration[row, state] != time:
                time, largest, value = duration[row, state], -1e300, 0.0
                if shape[own, 0] + events == 1:
                    for part in range(len(terms)):
                        value += scale[own, part] / (rate[own, part] + time)
                    value = math.log(value)
                else:
                    for part in range(len(terms)):
                        terms[part] = constant[own, part] - (shape[own, 0] + events) * math.log(rate[own, part] + time)
                        largest = max(largest, terms[part])
                    for part in range(len(terms)):
                        if terms[part] > largest - 20:
                            value += math.exp(terms[part] - largest)
                    value = log_gamma + largest + math.log(value)
            total[row] += value
