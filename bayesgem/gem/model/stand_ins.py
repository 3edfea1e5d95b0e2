"""One Gamma prior for each parameter of a structure, as a NumPyro model and the conjugate samplers need."""

import numpy as np

from bayesgem.gem.model.design import plain_durations
from bayesgem.gem.model.laplace import Point
from bayesgem.gem.model.layout import RatePath
from bayesgem.gem.model.priors import RatePrior, around
from bayesgem.gem.states.timeline import Timeline

# A trigger typically makes this share of the events of its cause or of its effect, whichever has fewer.
_TYPICAL_SHARE = 0.3


def typical_events(timeline: Timeline, cause: str, effect: str) -> float:
    sizes = len(timeline.history[timeline.index[cause]]), len(timeline.outcomes_of(effect))
    return _TYPICAL_SHARE * max(min(sizes), 1)


def stand_in_priors(prior: RatePrior, layout: RatePath, point: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `Mixture.stand_in` of every parameter but the period's, given its events and exposure at a point."""
    structure, n_states = layout.structure, len(layout.state_names)
    count, load = point.counts_and_loads
    exposure, terms = load / point.values, slice(n_states, n_states + len(structure.terms))
    states = prior.mixture(lambda: layout.state_names, layout.states.n_possible)
    found = [states.stand_in(count[:n_states], exposure[:n_states])]
    if structure.terms:
        typical, durations = np.ones(len(structure.terms)), plain_durations(point.likelihood.design, n_states)
        for at, term in enumerate(structure.terms[: structure.n_triggers]):
            duration = durations[n_states + at] or layout.blocks.timeline.exposure
            typical[at] = typical_events(layout.blocks.timeline, term.cause, structure.effect) / duration
        found.append(around(typical).stand_in(count[terms], exposure[terms]))
    for profile in structure.profiles:
        concentration = np.full(profile.size, profile.concentration)
        found.append((concentration, concentration / profile.centre, np.zeros(profile.size)))
    shape, rate, log_share = map(np.concatenate, zip(*found, strict=True))
    return shape, rate, log_share
