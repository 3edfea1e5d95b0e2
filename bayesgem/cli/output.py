"""Print results, and write them so that a failed run leaves the earlier ones whole."""

import os
import re
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from bayesgem.cli.interrupts import on_interrupt
from bayesgem.display import table_text
from bayesgem.errors import InputError
from bayesgem.storage import replacing

Writer = Callable[[Path], object]

# What a spreadsheet would evaluate. A plain signed number is no formula.
_FORMULA = re.compile(r"(?![+-][\d.]+\Z)(\s*[=+@-]|[\t\r])")


def print_result(fit: Any, layout: str) -> None:
    """Print the edges as a "table", as "csv" or as "dot", or the whole "summary"."""
    if layout == "table":
        print(table_text(fit.edges) if len(fit.edges) else f"{' '.join(fit.edges.columns)}\n(no edges were found)")
    elif layout == "summary":
        print(fit.summary())
    else:
        print(fit.to_dot() if layout == "dot" else csv_text(fit.edges), end="")


def csv_text(table: pd.DataFrame) -> str:
    """Return a table as CSV in which an apostrophe keeps a label such as =1+1 from running as a formula."""
    safe = table.map(lambda cell: f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell)
    # The writer quotes only the line breaks that are in its terminator, and a bare one would start a new row.
    return safe.to_csv(index=False, lineterminator="\r\n").replace("\r\n", "\n")


def csv_writer(table: pd.DataFrame) -> Writer:
    """Return a function that writes the table."""
    return lambda path: path.write_text(csv_text(table), encoding="utf-8")


def graph_writer(fit: Any) -> Writer:
    """Return a function that draws the fit's graph into a file, without a display."""

    def write(path: Path) -> None:
        import matplotlib.pyplot as plt

        plt.switch_backend("agg")
        figure = fit.plot().figure
        figure.savefig(path, dpi=min(200, 4000 / figure.get_figwidth()), bbox_inches="tight")
        plt.close(figure)

    return write


def check_destination(folder: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    """Refuse, before a long fit, a folder that cannot be written or in which a result would replace an input."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        problem = "cannot be written to" if nearest.is_dir() else "is not a folder"
        raise InputError(f"--out {folder}: {nearest} {problem}. Choose another folder.")
    for target in filter(Path.exists, (folder / name for name in names)):
        if any(os.path.exists(path) and target.samefile(path) for path in inputs):
            raise InputError(f"--out {folder} would replace the input file {target}. Choose another folder.")


def write_files(folder: Path, writers: Mapping[str, Writer]) -> None:
    """Write all files as drafts, and only then put them in place."""
    # Here Ctrl-C has to be an exception again, so that the drafts are removed.
    with on_interrupt(signal.default_int_handler), ExitStack() as drafts:
        folder.mkdir(parents=True, exist_ok=True)
        for name, write in writers.items():
            write(drafts.enter_context(replacing(folder / name)))
        with on_interrupt(signal.SIG_IGN):
            drafts.close()
