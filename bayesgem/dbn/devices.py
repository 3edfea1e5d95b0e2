"""Which device the work runs on, and workers that keep to it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import joblib

from bayesgem.parallel import in_threads, run_tasks


def chosen_device() -> Any:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.devices(chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def on_cpu() -> bool:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) == "cpu"


def run_on_device[Result](
    function: Callable[..., Result], tasks: Iterable[tuple], n_jobs: int | None
) -> Iterator[Result]:
    """As `run_tasks` for large work, on the caller's `jax.default_device`, which holds for one thread alone.

    Each local process would claim most of a GPU's memory, so there the workers are threads. A cluster's are its own.
    """
    device = _address()
    backend, configured = joblib.parallel.get_active_backend()
    has_processes = isinstance(backend, joblib.parallel.LokyBackend | joblib.parallel.MultiprocessingBackend)
    shares_card = has_processes and jax.default_backend() != "cpu"
    with joblib.parallel_config("threading", n_jobs=configured) if shares_card else contextlib.nullcontext():
        yield from run_tasks(_call_on, ((*device, function, *task) for task in tasks), n_jobs, is_large=True)


def run_briefly[Result](function: Callable[..., Result], tasks: list[tuple], n_jobs: int | None) -> Iterable[Result]:
    """As `run_on_device`, for tasks of a few milliseconds."""
    if isinstance(joblib.parallel.get_active_backend(prefer="threads")[0], joblib.parallel.ThreadingBackend):
        return in_threads(_call_on, [(*_address(), function, *task) for task in tasks], n_jobs)
    return run_on_device(function, tasks, n_jobs)


def _address() -> tuple[str | None, int]:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (chosen, 0) if chosen is None or isinstance(chosen, str) else (chosen.platform, chosen.id)


def _call_on[Result](platform: str | None, number: int, function: Callable[..., Result], *arguments: Any) -> Result:
    # A device cannot be sent to another process, which may also have fewer of them.
    devices = jax.devices(platform)
    with jax.default_device(platform and next((device for device in devices if device.id == number), devices[0])):
        return function(*arguments)
