"""Keep BLAS on one thread: the matrices here are small, and results must not depend on the number of threads."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the controller looks for it)
import threadpoolctl

Result = TypeVar("Result")


@functools.cache
def _controller() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()


def single_threaded(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function with BLAS held to one thread."""
    with _controller().limit(limits=1, user_api="blas"):
        return function(*arguments)
