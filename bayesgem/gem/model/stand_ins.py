"""One Gamma prior for each parameter of a structure, as a NumPyro model and the conjugate samplers need."""

import numpy as np

from bayesgem.gem.model.laplace import Point
from bayesgem.gem.model.layout import RatePath
from bayesgem.gem.model.priors import RatePrior, around
from bayesgem.gem.states.timeline import Timeline

# A trigger typically makes this share of the events of its cause or of its effect, whichever has fewer.
_TYPICAL_SHARE = 0.3


def typical_events(timeline: Timeline, effect: str) -> np.ndarray:
    """By cause."""
    return _TYPICAL_SHARE * np.maximum(np.minimum(timeline.sizes, len(timeline.outcomes_of(effect))), 1)


def stand_in_priors(prior: RatePrior, layout: RatePath, point: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `Mixture.stand_in` of every parameter but the period's, given its events and exposure at a point."""
    structure, n_states = layout.structure, len(layout.state_names)
    count, load = point.counts_and_loads
    exposure, terms = load / point.values, slice(n_states, n_states + len(structure.terms))
    states = prior.mixture(lambda: layout.state_names, layout.states.n_possible)
    found = [states.stand_in(count[:n_states], exposure[:n_states])]
    if structure.terms:
        typical, timeline, n_triggers = np.ones(len(structure.terms)), layout.blocks.timeline, structure.n_triggers
        if n_triggers:
            durations = point.likelihood.durations[n_states : n_states + n_triggers]
            causes = [timeline.index[term.cause] for term in structure.terms[:n_triggers]]
            events = typical_events(timeline, structure.effect)[causes]
            typical[:n_triggers] = events / np.where(durations > 0, durations, timeline.exposure)
        found.append(around(typical).stand_in(count[terms], exposure[terms]))
    for profile in structure.profiles:
        concentration = np.full(profile.size, profile.concentration)
        found.append((concentration, concentration / profile.centre, np.zeros(profile.size)))
    shape, rate, log_share = map(np.concatenate, zip(*found, strict=True))
    return shape, rate, log_share
