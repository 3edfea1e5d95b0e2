"""The decorator of the compiled loops."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a loop with Numba, without Python's lock, and keep it on disk wherever that is allowed."""
    compiled = njit(nogil=True, error_model="numpy")(function)
    # Where neither the install nor the home is writable, each process compiles anew.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)
