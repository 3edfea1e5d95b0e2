"""The decorators of the compiled loops.

Every new user waits while they compile. Numba compiles each NumPy function that a loop calls anew for each type, and
takes seconds over an array expression or an assignment to a slice. So callers allocate, and loops work on elements.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from numba import njit
from numba.extending import register_jitable

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile a loop with Numba, without Python's lock, and keep it on disk wherever that is allowed."""
    compiled = njit(nogil=True, **_OPTIONS, **options)(function)
    # Where neither the install nor the home is writable, each process compiles anew.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def loop[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `kernel` that cannot allocate, and so spends no time on counting references to its arrays."""
    return kernel(function, _nrt=False)


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small step into the kernels that call it. Python runs it as it is written."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
