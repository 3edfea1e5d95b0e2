"""The options of a DBN fit, checked before any work is done."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.arguments import one_of, whole_number
from bayesgem.errors import InputError
from bayesgem.messages import listed, quoted, suggestion
from bayesgem.tables.instants import read_duration

PerLag = float | tuple[float, ...]

SOLVERS = ("auto", "lbfgsb", "device")
KINDS = ("continuous", "positive", "count", "binary", "categorical")
BASELINES = ("shared", "recording", "drift", "hidden")
MAX_LAG = 500
MAX_UNITS = 512


@dataclass(frozen=True)
class Settings:
    """What the user asked for; None stands for ``"auto"``."""

    max_lag: int | None
    l1: PerLag | None
    l2: float | None
    threshold: PerLag | None
    hidden: tuple[int, ...]
    solver: str
    seed: int
    kinds: dict[str, str] = field(default_factory=dict)
    baseline: tuple[Any, ...] | None = None

    @property
    def imputation_seed(self) -> int:
        """By default the graph does not follow the seed, so neither may the values on which it is learned."""
        return 0 if self.threshold is None else self.seed

    def allows(self, kind: str) -> bool:
        return self.baseline is None or kind in self.baseline

    @property
    def periods(self) -> tuple[Any, ...] | None:
        return None if self.baseline is None else tuple(kind for kind in self.baseline if kind not in BASELINES)


def checked_settings(
    max_lag: Any, l1: Any, l2: Any, threshold: Any, hidden: Any, solver: Any, seed: Any, kinds: Any, baseline: Any
) -> Settings:
    lag = None if _is_auto(max_lag) else whole_number("max_lag", max_lag, 0, MAX_LAG, ', or "auto"')
    layers = hidden if _is_sequence(hidden) and len(hidden) else [hidden]
    widths = tuple(whole_number("hidden", width, 1, MAX_UNITS, ", or one for each layer") for width in layers)
    settings = Settings(
        max_lag=lag,
        l1=_per_lag("l1", l1, lag),
        l2=None if _is_auto(l2) else _amount("l2", l2),
        threshold=_per_lag("threshold", threshold, lag),
        hidden=widths,
        solver=one_of("solver", solver, SOLVERS),
        seed=whole_number("seed", seed, 0),
        kinds=_kinds(kinds),
        baseline=_baseline(baseline),
    )
    has_terms = not set(settings.baseline or ()) <= {"shared", "recording"}
    if settings.threshold is not None and (has_terms or set(settings.kinds.values()) - {"continuous"}):
        raise InputError(
            "With a threshold the fit is the published method, which has squared errors and no baseline beyond the "
            "recordings' means. Leave out threshold=, or else kinds= and baseline=."
        )
    return settings


def by_edge(value: PerLag, max_lag: int, n_variables: int) -> np.ndarray:
    """Spread one number, or one per lag, over the edges."""
    return np.repeat(np.broadcast_to(value, max_lag + 1), n_variables).astype(float)


def _kinds(kinds: Any) -> dict[str, str]:
    if kinds is None or _is_auto(kinds):
        return {}
    if not isinstance(kinds, Mapping | pd.Series):
        raise InputError(f"kinds must map variables to their kinds, such as {{'goal': 'binary'}}, not {kinds!r}.")
    return {str(name): one_of(f"The kind of {quoted(name)}", kind, KINDS) for name, kind in kinds.items()}


def _baseline(baseline: Any) -> tuple[Any, ...] | None:
    """The words as they are, and each period as a number or a Timedelta."""
    if _is_auto(baseline):
        return None
    terms: list[Any] = []
    for term in baseline if isinstance(baseline, list | tuple) else [baseline]:
        if isinstance(term, str) and term in BASELINES:
            terms.append(term)
        elif isinstance(term, Real) and not isinstance(term, bool | np.timedelta64) and 0 < float(term) < np.inf:
            terms.append(float(term))
        else:
            try:
                terms.append(read_duration(term))
            except InputError:
                raise InputError(
                    f"baseline={baseline!r} cannot be used.{suggestion(str(term), BASELINES)} Give 'auto', or any of "
                    f"{listed(BASELINES)} and periods such as '1D' or 24."
                ) from None
    if "shared" in terms and len(terms) > 1:
        raise InputError(f"baseline={baseline!r} is unclear: 'shared' means that there is no other. Leave it out.")
    return tuple(terms)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | dict | set) and np.ndim(value) == 1  # type: ignore[arg-type]


def _amount(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < 1e30:
        raise InputError(f'{name}={value!r} cannot be used. Give a finite number of at least 0, or "auto".')
    return float(value)


def _per_lag(name: str, value: Any, max_lag: int | None) -> PerLag | None:
    if _is_auto(value):
        return None
    if not _is_sequence(value):
        return _amount(name, value)
    if max_lag is None:
        raise InputError(f'{name} has one value per lag, but max_lag is "auto". Give max_lag={len(value) - 1}.')
    if len(value) != max_lag + 1:
        raise InputError(
            f"{name} has {len(value)} values, but max_lag={max_lag} needs {max_lag + 1}, one for each lag from 0. "
            "Give that many, or one number for all lags."
        )
    return tuple(_amount(name, item) for item in value)
