"""Checks of the arguments that both learners take."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from bayesgem.errors import InputError
from bayesgem.messages import listed, quoted, suggestion

_MOST_SUGGESTED = 1000


def whole_number(name: str, value: Any, least: int, most: float = math.inf, alternative: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}{alternative}, not {value!r}.")
    return int(value)


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {listed(choices)}, not {value!r}.{suggestion(str(value), choices)}")
    return value


def known_name(name: object, names: Sequence[str], noun: str, where: str = "") -> str:
    """Return the name of a label, variable or stream as a string, or refuse it and suggest the nearest."""
    if str(name) not in names:
        fault = f"There is no {noun} {quoted(name)}" + (f", which {where} names" if where else "")
        raise InputError(f"{fault}.{suggestion(str(name), names[:_MOST_SUGGESTED])} The {noun}s are {listed(names)}.")
    return str(name)


def check_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of workers, or -1 for all cores, not {n_jobs!r}.")
