"""What the benchmarks share: where the public data are, and how a table is printed."""

import os
from pathlib import Path

import pandas as pd

DATA = Path(os.environ.get("BAYESGEM_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def print_table(frame: pd.DataFrame, title: str) -> None:
    print(f"\n## {title}\n\n{frame.to_markdown(index=False, floatfmt='.3f')}", flush=True)
