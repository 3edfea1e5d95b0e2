"""The statements that an expert can make, each checked by itself when it is created."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar

from bayesgem.errors import InputError

WILDCARD = "*"
DEFAULT_CONFIDENCE = 0.9


class _Statement:
    """Checks and wording shared by all statements. Each check acts on the fields that the statement has."""

    relation: ClassVar[str]
    _sentence: ClassVar[str]

    def __post_init__(self) -> None:
        for name, value in _values(self).items():
            if value is not None or name in ("cause", "effect", "coefficients", "constant"):
                object.__setattr__(self, name, _CHECKS[name](value, f"{type(self).__name__}: {name}"))
        values = _values(self)
        if "confidence" in values and values["weight"] is None and values["confidence"] is None:
            object.__setattr__(self, "confidence", DEFAULT_CONFIDENCE)
        if values.get("confidence") is not None and values["weight"] is not None:
            raise InputError(f"{self!r} has both a confidence and a weight. Give one of them.")
        if (values.get("min_strength") or 0) > (values.get("max_strength") or math.inf):
            raise InputError(f"{self!r} has min_strength above max_strength. Swap or change them.")
        if values.get("cause") in (values.get("given") or ()):
            raise InputError(f"{self!r} has its cause among the given labels. Take it out of given=.")

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in _values(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    def __str__(self) -> str:
        values = _values(self)
        text = self._claim()
        if values.get("lag") is not None:
            text += f" at lag {values['lag']}"
        if values.get("given") is not None:
            text += f" given {{{', '.join(values['given'])}}}"
        amounts = ("min_strength", "max_strength", "confidence", "weight")
        details = [f"{name.replace('_', ' ')} {values[name]:g}" for name in amounts if values.get(name) is not None]
        return f"{text} ({', '.join(details)})" if details else text

    def _claim(self) -> str:
        return self._sentence.format(**_values(self))


@dataclass(frozen=True, kw_only=True, repr=False)
class Require(_Statement):
    """A hard statement: the edge from `cause` to `effect` is in the graph.

    Parameters
    ----------
    cause, effect : str
        Names of labels or variables; ``"*"`` matches every name.
    lag : int, optional
        For a DBN, the lag of the edge. By default the edge is required at some lag.
    min_strength, max_strength : float, optional
        For a DBN, bounds on the edge's strength.

    Examples
    --------
    >>> print(Require(cause="rain", effect="river", lag=2))
    require rain -> river at lag 2
    """

    cause: str
    effect: str
    lag: int | None = None
    min_strength: float | None = None
    max_strength: float | None = None

    relation: ClassVar[str] = "require"
    _sentence: ClassVar[str] = "require {cause} -> {effect}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Forbid(_Statement):
    """A hard statement: the edge from `cause` to `effect` is not in the graph.

    Parameters
    ----------
    cause, effect : str
        Names of labels or variables; ``"*"`` matches every name, that at the other end too. See `Exogenous`.
    lag : int, optional
        For a DBN, the lag of the edge. By default the edge is forbidden at every lag.
    max_strength : float, optional
        For a DBN, forbid only strengths above this one, so that the edge may exist but stays weak.

    Examples
    --------
    >>> print(Forbid(cause="river", effect="rain"))
    forbid river -> rain
    """

    cause: str
    effect: str
    lag: int | None = None
    max_strength: float | None = None

    relation: ClassVar[str] = "forbid"
    _sentence: ClassVar[str] = "forbid {cause} -> {effect}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Exogenous(Forbid):
    """A hard statement: nothing else drives this label or variable, though its own past may.

    It stands for one `Forbid` from each of the other names.

    Parameters
    ----------
    effect : str
        The input, such as the weather or a valve that is set from outside.
    cause, lag, max_strength : optional
        As for `Forbid`. By default the statement covers every other name, at every lag.

    Examples
    --------
    >>> print(Exogenous("valve"))
    nothing else drives valve
    """

    effect: str = field(kw_only=False)
    cause: str = WILDCARD

    relation: ClassVar[str] = "exogenous"
    _sentence: ClassVar[str] = "nothing else drives {effect}"


@dataclass(frozen=True, kw_only=True, repr=False)
class _Dependence(_Statement):
    cause: str
    effect: str
    given: tuple[str, ...] | None = None
    lag: int | None = None
    confidence: float | None = None
    weight: float | None = None


class Depends(_Dependence):
    """A soft statement: `effect` depends on the past of `cause`.

    Parameters
    ----------
    cause, effect : str
        Names of labels or variables; ``"*"`` matches every name.
    given : sequence of str, optional
        For an event model, the labels whose past is known. By default the statement is about the direct edge;
        with any set, the empty one included, it is about separation in the graph.
    lag : int, optional
        For a DBN, the lag that the statement is about. By default all lags.
    confidence : float, optional
        How sure the expert is, from 0.5 up to but not including 1. The default is 0.9.
    weight : float, optional
        The raw weight of the penalty, instead of a confidence.

    Examples
    --------
    >>> print(Depends(cause="infection", effect="fever"))
    fever depends on infection (confidence 0.9)
    """

    relation: ClassVar[str] = "depends"
    _sentence: ClassVar[str] = "{effect} depends on {cause}"


class Independent(_Dependence):
    """A soft statement: `effect` does not depend on the past of `cause`.

    Parameters
    ----------
    cause, effect, given, lag, confidence, weight
        As for `Depends`.

    Examples
    --------
    >>> print(Independent(cause="rash", effect="fever", confidence=0.8))
    fever is independent of rash (confidence 0.8)
    """

    relation: ClassVar[str] = "independent"
    _sentence: ClassVar[str] = "{effect} is independent of {cause}"


@dataclass(frozen=True, kw_only=True, repr=False)
class _Direction(_Statement):
    cause: str
    effect: str
    confidence: float | None = None
    weight: float | None = None


class MoreLikely(_Direction):
    """A soft statement for event models: a recent `cause` raises the rate of `effect`.

    Parameters
    ----------
    cause, effect : str
        Labels; ``"*"`` matches every label.
    confidence : float, optional
        How sure the expert is, from 0.5 up to but not including 1. The default is 0.9.
    weight : float, optional
        The raw weight of the penalty, a duration in the log's time unit, instead of a confidence.

    Examples
    --------
    >>> print(MoreLikely(cause="infection", effect="fever"))
    infection makes fever more likely (confidence 0.9)
    """

    relation: ClassVar[str] = "more likely"
    _sentence: ClassVar[str] = "{cause} makes {effect} more likely"


class LessLikely(_Direction):
    """A soft statement for event models: a recent `cause` lowers the rate of `effect`.

    Parameters
    ----------
    cause, effect, confidence, weight
        As for `MoreLikely`.

    Examples
    --------
    >>> print(LessLikely(cause="antibiotic", effect="fever", weight=5))
    antibiotic makes fever less likely (weight 5)
    """

    relation: ClassVar[str] = "less likely"
    _sentence: ClassVar[str] = "{cause} makes {effect} less likely"


@dataclass(frozen=True, kw_only=True, repr=False)
class Inequality(_Statement):
    """A soft statement for event models: ``sum(a * rate[state]) + constant >= 0`` for the rates of one label.

    Parameters
    ----------
    effect : str
        The label whose rates are compared.
    coefficients : mapping from state to float
        States as in ``fit.rates["state"]``, such as ``()`` or ``("A", "B")``.
    constant : float
        In events per time unit.
    confidence, weight : float, optional
        As for `MoreLikely`.

    Examples
    --------
    >>> print(Inequality(effect="D", coefficients={("A",): 1, (): -2}))
    D: +1 rate[('A',)] -2 rate[()] >= 0 (confidence 0.9)
    """

    effect: str
    coefficients: Mapping[Hashable, float]
    constant: float = 0.0
    confidence: float | None = None
    weight: float | None = None

    relation: ClassVar[str] = "inequality"

    def __hash__(self) -> int:
        return hash((self.effect, frozenset(self.coefficients.items()), self.constant, self.confidence, self.weight))

    def _claim(self) -> str:
        terms = [f"{a:+g} rate[{state!r}]" for state, a in self.coefficients.items()]
        terms += [f"{self.constant:+g}"] if self.constant else []
        return f"{self.effect}: {' '.join(terms)} >= 0"


SoftStatement = Depends | Independent | MoreLikely | LessLikely | Inequality
Statement = Require | Forbid | SoftStatement

TYPES_BY_RELATION: dict[str, type[Statement]] = {
    kind.relation: kind
    for kind in (Require, Forbid, Exogenous, Depends, Independent, MoreLikely, LessLikely, Inequality)
}


def _values(statement: Any) -> dict[str, Any]:
    return {field.name: getattr(statement, field.name) for field in fields(statement)}


def _name(value: object, what: str) -> str:
    if not isinstance(value, str | Real) or value != value or not str(value).strip():
        raise InputError(f"{what} must be one name, not {value!r}. Make one statement per edge, or use '*'.")
    return str(value)


def _names(value: object, what: str) -> tuple[str, ...]:
    names = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(sorted({_name(name, what) for name in names}))


def _number(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{what} must be a finite number, not {value!r}.")
    return float(value)


def _not_negative(value: object, what: str) -> float:
    if (number := _number(value, what)) < 0:
        raise InputError(f"{what} must be at least 0, not {number:g}.")
    return number


def _upper_strength(value: object, what: str) -> float | None:
    number = _not_negative(value, what)
    if number == 0 and what.startswith(Require.__name__):
        raise InputError(f"{what} must be above 0. Use Forbid to rule an edge out.")
    return number or None  # A cap of 0 is a plain Forbid.


def _lag(value: object, what: str) -> int:
    if not isinstance(value, Integral) and not _number(value, what).is_integer():
        raise InputError(f"{what} must be a whole number of steps, not {value!r}.")
    return int(_not_negative(value, what))


def _confidence(value: object, what: str) -> float:
    if not 0.5 <= (number := _number(value, what)) < 1:
        raise InputError(
            f"{what} must be at least 0.5 and below 1, not {number:g}. "
            "For certainty use Require or Forbid; below 0.5, state the opposite."
        )
    return number


def _coefficients(value: object, what: str) -> dict[Hashable, float]:
    if not isinstance(value, Mapping) or not any(_number(a, what) for a in value.values()):
        raise InputError(f"{what} must map states to numbers, not all 0, such as {{('A',): 1, (): -2}}; got {value!r}.")
    return {state: _number(value[state], what) for state in sorted(value, key=repr)}


_CHECKS = {
    "cause": _name,
    "effect": _name,
    "given": _names,
    "lag": _lag,
    "min_strength": _not_negative,
    "max_strength": _upper_strength,
    "confidence": _confidence,
    "weight": _not_negative,
    "coefficients": _coefficients,
    "constant": _number,
}
