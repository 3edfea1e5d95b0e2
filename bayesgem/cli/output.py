"""Print results, and write them so that a failed run leaves the earlier ones whole."""

import io
import os
import re
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from bayesgem import storage
from bayesgem.cli.interrupts import on_interrupt
from bayesgem.display import table_text
from bayesgem.drafts import replacing
from bayesgem.errors import InputError

# What a spreadsheet would evaluate. A plain signed number is no formula.
_FORMULA = re.compile(r"(?![+-][\d.]+\Z)(\s*[=+@-]|[\t\r])")
_MAX_ROWS = 500


def print_result(fit: Any, layout: str) -> None:
    """Print the edges as a "table", as "csv" or as "dot", or the whole "summary"."""
    if layout == "table":
        print(table_text(fit.edges) if len(fit.edges) else f"{' '.join(fit.edges.columns)}\n(no edges were found)")
    elif layout == "summary":
        print(fit.summary())
    else:
        print(fit.to_dot() if layout == "dot" else csv_text(fit.edges), end="")


def print_table(table: pd.DataFrame, layout: str) -> None:
    """Print an answer whole as "csv", or its first rows as a "table"."""
    if layout == "csv":
        print(csv_text(table), end="")
        return
    # Three digits would not tell events apart.
    times = {
        name: table[name].map("{:.12g}".format, na_action="ignore")
        for name in table.filter(regex="time$").select_dtypes(float)
    }
    print(table_text(table.assign(**times), _MAX_ROWS) + "; --format csv prints all" * (len(table) > _MAX_ROWS))


def csv_text(table: pd.DataFrame) -> str:
    """Return a table as CSV in which an apostrophe keeps a label such as =1+1 from running as a formula."""
    safe = table.map(lambda cell: f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell)
    # The writer quotes only the line breaks that are in its terminator, and a bare one would start a new row.
    return safe.to_csv(index=False, lineterminator="\r\n").replace("\r\n", "\n")


def csv_file(table: pd.DataFrame) -> bytes:
    return csv_text(table).encode()


def picture_file(draw: Callable[[], Any], suffix: str) -> bytes:
    """Call a function that draws, without a display."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure, file = draw().figure, io.BytesIO()
    figure.savefig(file, format=suffix[1:].lower(), dpi=min(200, 4000 / figure.get_figwidth()), bbox_inches="tight")
    plt.close(figure)
    return file.getvalue()


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot needs a file name that ends in .png, .pdf or .svg, not {path.name!r}.")


def write_picture(path: Path, draw: Callable[[], Any]) -> None:
    write_files(path.expanduser().parent, {path.name: picture_file(draw, path.suffix)})


def fit_file(fit: Any) -> bytes:
    return storage.to_bytes(storage.codec(fit._kind).to_record(fit))


def draws_file(samples: Any) -> bytes:
    """Write to memory, as HDF5 crashes on a full disk."""
    return bytes(samples.to_netcdf(engine="h5netcdf"))


def check_destination(folder: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    """Refuse, before a long fit, a folder that cannot be written or in which a result would replace an input."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        problem = "cannot be written to" if nearest.is_dir() else "is not a folder"
        raise InputError(f"--out {folder}: {nearest} {problem}. Choose another folder.")
    for target in filter(Path.exists, (folder / name for name in names)):
        if any(os.path.exists(path) and target.samefile(path) for path in inputs):
            raise InputError(f"--out {folder} would replace the input file {target}. Choose another folder.")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all files as drafts, and only then put them in place."""
    # Here Ctrl-C has to be an exception again, so that the drafts are removed.
    with on_interrupt(signal.default_int_handler), ExitStack() as drafts:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            drafts.enter_context(replacing(folder / name, content))
        with on_interrupt(signal.SIG_IGN):
            drafts.close()
