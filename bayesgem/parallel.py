"""Share independent tasks among joblib's workers, with results that do not depend on how many there are."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import joblib
import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the controller looks for it)
import threadpoolctl

Result = TypeVar("Result")


def run_tasks(
    function: Callable[..., Result], tasks: Iterable[tuple[Any, ...]], n_jobs: int | None, *, is_large: bool = False
) -> Iterator[Result]:
    """Yield ``function(*task)`` for each task, in order.

    Workers are threads, unless `joblib.parallel_config` names a backend: the heavy loops release Python's lock, and a
    new process would import and compile for seconds. Without a number of jobs, work that `is_large` gets all cores.
    """
    backend, configured = joblib.parallel.get_active_backend()
    if n_jobs is None and configured is None and is_large:
        n_jobs = -1
    return_as = "generator" if backend.supports_return_generator else "list"
    # The outer limit keeps one thread from restoring BLAS while another still works.
    with _controller().limit(limits=1, user_api="blas"):
        calls = (joblib.delayed(single_threaded)(function, *task) for task in tasks)
        yield from joblib.Parallel(n_jobs, prefer="threads", return_as=return_as)(calls)


def single_threaded(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function with BLAS on one thread: the matrices here are small, and sums then keep their order."""
    with _controller().limit(limits=1, user_api="blas"):
        return function(*arguments)


@functools.cache
def _controller() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
