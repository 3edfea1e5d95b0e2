"""Write files so that a full disk, an interrupt or a kill leaves the earlier ones whole, and nothing else behind."""

import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesgem.errors import InputError

_STALE_SECONDS = 600


@contextmanager
def replacing(path: str | os.PathLike[str], content: bytes) -> Iterator[None]:
    """Write the content to a draft, and move that to `path` in one step if the block succeeds."""
    target = Path(path).expanduser().resolve()
    if target.is_dir() or not target.parent.is_dir():
        problem = "is a folder" if target.is_dir() else "is in a folder that does not exist"
        raise InputError(f"Cannot write {str(path)!r}: it {problem}. Give the path of a file in an existing folder.")
    for earlier in target.parent.glob(".bayesgem-*.draft"):
        with suppress(OSError):
            if time.time() - earlier.stat().st_mtime > _STALE_SECONDS:
                earlier.unlink()
    # The draft lies beside its target, so that it inherits the same access rights. A private file stays private.
    draft = target.with_name(f".bayesgem-{secrets.token_hex(8)}.draft")
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    try:
        with open(draft, "xb", opener=lambda name, flags: _open(name, flags, mode or 0o666)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            yield
            if not draft.exists():
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
        if mode is not None:
            draft.chmod(mode)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


def _open(name: str, flags: int, mode: int) -> int:
    """Where Linux allows, leave the file without a name for now: it then vanishes with its process."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(os.path.dirname(name), os.O_TMPFILE | os.O_WRONLY, mode)
    return os.open(name, flags, mode)
