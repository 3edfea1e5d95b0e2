"""Share independent tasks among joblib's workers, with results that do not depend on how many there are."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import joblib
import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the controller looks for it)
import threadpoolctl

_MOST_BRIEF_THREADS = 4  # brief tasks hold Python's lock for part of their time, so more would only queue for it

# BLAS has one setting per process, so the first of overlapping fits limits it and the last restores it.
_lock = threading.RLock()
_limits: list[Any] = []


def run_tasks[Result](
    function: Callable[..., Result], tasks: Iterable[tuple[Any, ...]], n_jobs: int | None, *, is_large: bool = False
) -> Iterator[Result]:
    """Yield ``function(*task)`` for each task, in order.

    Workers are threads, unless `joblib.parallel_config` names a backend: the heavy loops release Python's lock, and a
    new process would import and compile for seconds. Without a number of jobs, work that `is_large` gets all cores.
    """
    with workers(n_jobs, is_large=is_large) as run:
        yield from run(function, tasks)


@contextmanager
def workers(n_jobs: int | None, *, is_large: bool = False) -> Iterator[Callable[..., Iterable[Any]]]:
    """Keep the workers of `run_tasks` for several calls. The C library holds on to the memory of each new thread."""
    backend, configured = joblib.parallel.get_active_backend()
    n_jobs = n_jobs or configured or (-1 if is_large else None)
    options = {"prefer": "threads", "return_as": "generator" if backend.supports_return_generator else "list"}
    if isinstance(backend, joblib.parallel.MultiprocessingBackend):
        options = {"backend": "loky"}  # A fork copies the locks that JAX's threads hold, and then waits for ever.
    with _one_blas_thread(), joblib.Parallel(n_jobs, **options) as parallel:
        yield lambda function, tasks: parallel(joblib.delayed(single_threaded)(function, *task) for task in tasks)


def in_threads[Result](
    function: Callable[..., Result], tasks: Sequence[tuple[Any, ...]], n_jobs: int | None
) -> list[Result]:
    """As `run_tasks`, for tasks of a few milliseconds. joblib looks for results only every ten."""
    n_jobs = n_jobs or joblib.parallel.get_active_backend()[1] or -1
    n_threads = joblib.parallel.ThreadingBackend().effective_n_jobs(n_jobs)
    if (n_threads := min(n_threads, len(tasks), _MOST_BRIEF_THREADS)) <= 1:
        return [function(*task) for task in tasks]
    with ThreadPoolExecutor(n_threads) as threads:
        return list(threads.map(lambda task: function(*task), tasks))


def single_threaded[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function with BLAS on one thread: the matrices here are small, and sums then keep their order."""
    with _one_blas_thread():
        return function(*arguments)


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    with _lock:
        _limits.append(_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()


@functools.cache
def _controller() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
