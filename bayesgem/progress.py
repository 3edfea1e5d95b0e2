"""Progress bars that stay out of logs and pipes."""

import sys
from typing import Any


def progress_bar(total: int | None, description: str, enabled: bool | None = None) -> Any:
    """Return a tqdm bar on standard error, to use as a context manager and advance with ``update()``.

    With ``enabled=None`` the bar shows on a terminal and in a notebook, and nowhere else.
    """
    from tqdm import tqdm

    if enabled is None:
        enabled = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        delay = 2.0 if "ipykernel" in sys.modules else 0.5  # A quick fit leaves no empty output cell behind.
    else:
        delay = 0.0
    return tqdm(total=total, desc=description, disable=not enabled, file=sys.stderr, leave=False, delay=delay)
