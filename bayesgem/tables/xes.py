"""XES, the XML format of process mining, as the table that its CSV export would be."""

from collections import defaultdict
from pathlib import Path
from xml.parsers import expat

import pandas as pd

from bayesgem.errors import InputError
from bayesgem.tables.delimited import read_bytes
from bayesgem.tables.table import TEXT, check_size


def xes_frame(path: Path) -> pd.DataFrame:
    """Return one row per event, numbered from 1. The attributes of its case have names that start with "case:"."""
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    inside: list[str] = []
    case_of_event: list[int] = []
    n_cases = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal n_cases
        inside.append(tag.rpartition(":")[2])
        if inside[1:] == ["trace"]:
            n_cases += 1
            columns["case:concept:name"][n_cases] = f"trace {n_cases}"
        elif inside[1:] == ["trace", "event"]:
            case_of_event.append(n_cases)
        elif inside[1:-1] == ["trace"] and "value" in attributes:
            columns[f"case:{attributes['key']}"][n_cases] = attributes["value"]
        elif inside[1:-1] == ["trace", "event"] and "value" in attributes:
            key = attributes["key"]
            columns[key][n_cases if key.startswith("case:") else len(case_of_event)] = attributes["value"]

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: inside.pop()
    parser.Parse(read_bytes(path), True)
    if not case_of_event:
        raise InputError(f"{path} is empty: it has no trace with an event.")
    check_size(str(path), n_columns=len(columns))
    rows = range(1, len(case_of_event) + 1)
    cells = {
        name: pd.Series(values, dtype=TEXT).reindex(case_of_event if name.startswith("case:") else rows).array
        for name, values in columns.items()
    }
    return pd.DataFrame(cells, rows)
