"""Which device the work runs on, and workers that keep to it."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import joblib

from bayesgem.parallel import run_tasks

Result = TypeVar("Result")

# JAX 0.10 compiles for a CPU twice as fast with its older emitters, and the code is as fast. Later versions lack them.
_COMPILER_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def jit(*static: str) -> Callable[[Callable[..., Any]], Any]:
    """`jax.jit` with the names of the static arguments. Within another ``jit``, call the result's ``__wrapped__``."""
    return functools.partial(jax.jit, static_argnames=static, compiler_options=_COMPILER_OPTIONS)


def on_cpu() -> bool:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) == "cpu"


def run_on_device(function: Callable[..., Result], tasks: Iterable[tuple], n_jobs: int | None) -> Iterator[Result]:
    """As `run_tasks` for large work, on the caller's `jax.default_device`, which holds for one thread alone.

    Each local process would claim most of a GPU's memory, so there the workers are threads. A cluster's are its own.
    """
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    device = (chosen, 0) if chosen is None or isinstance(chosen, str) else (chosen.platform, chosen.id)
    backend, configured = joblib.parallel.get_active_backend()
    has_processes = isinstance(backend, joblib.parallel.LokyBackend | joblib.parallel.MultiprocessingBackend)
    shares_card = has_processes and jax.default_backend() != "cpu"
    with joblib.parallel_config("threading", n_jobs=configured) if shares_card else contextlib.nullcontext():
        yield from run_tasks(_call_on, ((*device, function, *task) for task in tasks), n_jobs, is_large=True)


def _call_on(platform: str | None, number: int, function: Callable[..., Result], *arguments: Any) -> Result:
    # A device cannot be sent to another process, which may also have fewer of them.
    devices = jax.devices(platform)
    with jax.default_device(platform and next((device for device in devices if device.id == number), devices[0])):
        return function(*arguments)
