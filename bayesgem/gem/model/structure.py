"""What a label's rate is made of, apart from the values of its parameters.

    rate = (the rate of the parents' state + sum of triggers) x product of factors x baseline multipliers

A table has parents and no terms. Curves have terms and no parents, so their one state is the background.
Lengths are in the log's time unit.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgem.gem.states.summaries import Parents

# A trigger adds to the rate for every event of its cause. A factor multiplies it by the age of the cause's latest
# event. A sequel is a factor that ends with the next event of any label, as when one step of a process follows another.
KINDS = ("trigger", "factor", "sequel")


class Term(NamedTuple):
    """One parameter of a curve, which applies at delays in ``(lower, upper]``."""

    kind: str
    cause: str
    lower: float
    upper: float


class Profile(NamedTuple):
    """Multipliers along the stream's age, calendar time ("drift") or a covariate, each Gamma(a, a / centre) a priori.

    Attributes
    ----------
    name : str
        The covariate's, or the kind again.
    cuts : tuple
        Where one multiplier ends and the next begins. A covariate of text has its levels here, one per multiplier.
    trend : tuple of float
        The coefficients of the Legendre polynomials from degree 1 on, whose sum is the log of the `centre`.
    """

    kind: str
    name: str
    cuts: tuple[Any, ...]
    concentration: float
    trend: tuple[float, ...] = ()

    @property
    def centre(self) -> np.ndarray:
        """The multipliers' prior means, which average 1."""
        curve = (
            np.exp(trend_basis(self.size, len(self.trend)) @ (0.0, *self.trend)) if self.trend else np.ones(self.size)
        )
        return curve / curve.mean()

    @property
    def size(self) -> int:
        return len(self.cuts) + (not self.is_text)

    @property
    def is_text(self) -> bool:
        return bool(self.cuts) and isinstance(self.cuts[0], str)

    def levels_in(self, covariates: pd.DataFrame) -> np.ndarray:
        """A covariate's multiplier for each stream; -1 where its value is missing or unknown."""
        values = covariates[self.name]
        if self.is_text:
            return pd.Index(self.cuts).get_indexer(values.astype(object))
        return np.where(values.isna(), -1, np.searchsorted(self.cuts, values.to_numpy(float), side="right"))


class Frailty(NamedTuple):
    """Each stream has a Gamma(a, a) multiplier, which after each block of time is drawn anew with some probability."""

    concentration: float
    renewal: float = 0.0


@dataclass(frozen=True)
class Structure:
    """One label's parents or curves, and its baselines.

    Its parameters are, in order: the states' rates, the terms, the profiles' multipliers and the period's.

    Attributes
    ----------
    terms : tuple of Term
        Triggers first.
    period : float or None
        The concentration of the multipliers per part of the period.
    ignored : tuple of str
        The labels that may not act on this one, not even by ending a sequel.
    """

    effect: str
    parents: Parents = ()
    terms: tuple[Term, ...] = ()
    profiles: tuple[Profile, ...] = ()
    period: float | None = None
    frailty: Frailty | None = None
    ignored: tuple[str, ...] = ()

    @cached_property
    def causes(self) -> tuple[str, ...]:
        return tuple(sorted({cause for cause, _ in self.parents} | {term.cause for term in self.terms}))

    @cached_property
    def curves(self) -> dict[tuple[str, str], tuple[Term, ...]]:
        """The terms by kind and cause."""
        return {key: tuple(curve) for key, curve in groupby(self.terms, key=lambda term: term[:2])}

    def without(self, cause: str) -> Structure:
        parents = tuple(parent for parent in self.parents if parent[0] != cause)
        return replace(self, parents=parents, terms=tuple(term for term in self.terms if term.cause != cause))

    @cached_property
    def n_triggers(self) -> int:
        return sum(term.kind == "trigger" for term in self.terms)


@lru_cache(64)
def trend_basis(size: int, degree: int) -> np.ndarray:
    return np.polynomial.legendre.legvander((2 * np.arange(size) + 1) / size - 1, degree)


def in_order(terms: Iterable[Term]) -> tuple[Term, ...]:
    return tuple(sorted(set(terms), key=lambda term: (term.kind != "trigger", term)))
