"""`jax.jit`, with a CPU's compiled programs kept on disk: tracing and compiling take longer than most fits.

JAX's own cache needs a global setting, and still traces each function anew in every process.
"""

import functools
import hashlib
import inspect
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
import llvmlite.binding
import numpy as np
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from bayesgem.dbn.devices import chosen_device, on_cpu
from bayesgem.drafts import replacing

MOST_FILES = 1000  # of about 100 kB each


def jit(*static: str) -> Callable[[Callable[..., Any]], Programs]:
    """Takes the names of the static arguments, which come last. Within another ``jit``, call ``__wrapped__``."""
    return lambda function: Programs(function, static)


class Programs:
    """A function, with a program for each device and each set of shapes that it has been called with."""

    def __init__(self, function: Callable[..., Any], static: tuple[str, ...]) -> None:
        self.__wrapped__, self.name = function, f"{function.__module__}.{function.__qualname__}"
        self.jitted = jax.jit(function, static_argnames=static)
        self.n_arrays = len(inspect.signature(function).parameters) - len(static)
        self.loaded: dict[tuple, Callable[..., Any]] = {}
        self.locks: dict[tuple, threading.Lock] = {}

    def __call__(self, *arguments: Any) -> Any:
        if not on_cpu():
            return self.jitted(*arguments)
        arrays, static = arguments[: self.n_arrays], arguments[self.n_arrays :]
        leaves, structure = jax.tree.flatten(arrays)
        types = tuple((leaf.shape, leaf.dtype) if hasattr(leaf, "dtype") else type(leaf) for leaf in leaves)
        key = structure, types, static, chosen_device(), jax.config.jax_enable_x64  # type: ignore[attr-defined]
        if (program := self.loaded.get(key)) is None:
            with self.locks.setdefault(key, threading.Lock()):
                program = self.loaded[key] = self.loaded.get(key) or self._load(key, arguments)
        return program(*arrays)

    def _load(self, key: tuple, arguments: tuple) -> Callable[..., Any]:
        """A file that is missing or damaged, or a folder that cannot be written, costs only the time to compile."""
        with suppress(Exception):
            content = self._path(key).read_bytes()
            if hashlib.sha256(content[32:]).digest() == content[:32]:
                code, inputs, outputs = pickle.loads(content[32:])
                return deserialize_and_load(code, inputs, outputs, "cpu", [chosen_device()])
        program = self.jitted.lower(*arguments).compile()
        with suppress(OSError, RuntimeError):  # the second where there is no home
            path, content = self._path(key), pickle.dumps(serialize(program))
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(path, hashlib.sha256(content).digest() + content):
                for oldest in sorted(path.parent.glob("*.program"), key=os.path.getmtime)[: 1 - MOST_FILES]:
                    oldest.unlink()
        return program

    def _path(self, key: tuple) -> Path:
        folder = Path(os.environ.get("BAYESGEM_CACHE_DIR") or platformdirs.user_cache_dir("bayesgem")).expanduser()
        description = self.name, key, _build(), os.environ.get("XLA_FLAGS"), jax.config.values
        return folder / f"{hashlib.sha256(repr(description).encode()).hexdigest()}.program"


@functools.cache
def _build() -> tuple:
    """All else that a program depends on. Machines of several kinds may share a home."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__
    processor = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features().flatten()
    return hashlib.sha256(source).hexdigest(), versions, processor
