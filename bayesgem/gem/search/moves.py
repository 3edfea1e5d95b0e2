"""A change to a structure that a scan proposes, and a fit then confirms or rejects."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesgem.gem.model.structure import KINDS, Profile, Structure, Term, in_order
from bayesgem.gem.search.candidate import Candidate, State, fit_candidate


class Move(NamedTuple):
    """Replace one curve, one profile or the period's multipliers.

    Attributes
    ----------
    kind, name : str
        Of the curve and its cause, or of the profile.
    gain : float
        In log posterior, as the scan sees it.
    values : mapping
        Where the new parameters start.
    """

    kind: str
    name: str
    gain: float
    is_new: bool
    values: Mapping[Hashable, float]
    profile: Profile | None = None
    period: tuple[float, np.ndarray] | None = None


def moved(candidate: Candidate, moves: Iterable[Move]) -> Candidate:
    structure, values, parts = candidate.structure, dict(candidate.values), candidate.parts
    for move in moves:
        values.update(move.values)
        structure = applied(structure, move)
        if move.kind == "period":
            parts = move.period and move.period[1]
    return fit_candidate(candidate.data, State(structure, values, parts, candidate.state.follows))


def applied(structure: Structure, move: Move) -> Structure:
    if move.kind == "period":
        return replace(structure, period=move.period and move.period[0])
    if move.kind in KINDS:
        kept = [term for term in structure.terms if term[:2] != move[:2]]
        return replace(structure, terms=in_order([*kept, *(key for key in move.values if isinstance(key, Term))]))
    profiles = [profile for profile in structure.profiles if profile[:2] != move[:2]] + (
        [move.profile] if move.profile else []
    )
    return replace(structure, profiles=tuple(sorted(profiles, key=lambda term: term[:2])))
