"""The options of a DBN fit, checked before any work is done."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from bayesgem.arguments import one_of, whole_number
from bayesgem.errors import InputError

PerLag = float | tuple[float, ...]

SOLVERS = ("auto", "lbfgsb", "device")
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


def checked_settings(max_lag: Any, l1: Any, l2: Any, threshold: Any, hidden: Any, solver: Any, seed: Any) -> Settings:
    lag = None if _is_auto(max_lag) else whole_number("max_lag", max_lag, 0, MAX_LAG, ', or "auto"')
    layers = hidden if _is_sequence(hidden) and len(hidden) else [hidden]
    widths = tuple(whole_number("hidden", width, 1, MAX_UNITS, ", or one for each layer") for width in layers)
    return Settings(
        max_lag=lag,
        l1=_per_lag("l1", l1, lag),
        l2=None if _is_auto(l2) else _amount("l2", l2),
        threshold=_per_lag("threshold", threshold, lag),
        hidden=widths,
        solver=one_of("solver", solver, SOLVERS),
        seed=whole_number("seed", seed, 0),
    )


def by_input(value: PerLag, max_lag: int, n_variables: int) -> np.ndarray:
    """Spread one number, or one per lag, over the inputs."""
    return np.repeat(np.broadcast_to(value, max_lag + 1), n_variables).astype(float)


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
