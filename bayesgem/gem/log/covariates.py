"""Columns that describe a stream, from the rows of its events or of its spans."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bayesgem.errors import InputError
from bayesgem.messages import counted, listed, quoted
from bayesgem.tables import Column, Table
from bayesgem.tables.values import Values, read_values

MAX_LEVELS = 1000
_FEW_LEVELS = 5


class IfPresent(tuple[str, ...]):
    """Covariates that a source need not have, as when a fitted model reads another log."""


def covariate_columns(table: Table, names: Sequence[str]) -> dict[str, int]:
    """Return the columns of those covariates that the table has. XES marks a case's attributes with "case:"."""
    return {name: number for name in names if (number := table.find(name, f"case:{name}")) is not None}


def per_stream(columns: Mapping[str, Column], stream_index: np.ndarray, streams: Sequence[str]) -> pd.DataFrame:
    """Return one row per stream. It is enough that one of a stream's rows holds the value."""
    covariates = {}
    for (name, column), values in zip(columns.items(), read_values(list(columns.values())), strict=True):
        values = values.as_truth() or values
        first = pd.Series(values.numbers).groupby(stream_index).first().reindex(range(len(streams))).to_numpy()
        differs = ~np.isnan(values.numbers) & (values.numbers != first[stream_index])
        if differs.any():
            stream = stream_index[differs][0]
            earlier = column.where((stream_index == stream) & ~np.isnan(values.numbers)).text.iloc[0]
            advice = f"Stream {quoted(streams[stream])} also has {quoted(earlier)}. A covariate describes a whole "
            column.refuse(differs, "a second value for its stream", f"{advice}stream: keep one, or use labels.")
        n_filled = int(np.isfinite(first).sum())
        if len(values.levels) > min(MAX_LEVELS, max(_FEW_LEVELS, 0.8 * n_filled)):
            raise InputError(
                f"{column.table.name}, column {quoted(column.name)}: {len(values.levels):,} different texts for "
                f"{counted(n_filled, 'stream')}, such as {listed(values.levels[:3])}. A covariate needs levels that "
                f"streams share, and at most {MAX_LEVELS}. Group them, or leave it out of covariates=."
            )
        covariates[name] = Values(first, values.levels).to_column()
    return pd.DataFrame(covariates, index=pd.Index(streams, dtype=str))


def combined(from_events: pd.DataFrame, from_spans: pd.DataFrame) -> pd.DataFrame:
    """Join the covariates of both tables. Where both have a value, it must be the same."""
    both = from_events.reindex(from_spans.index)
    for name, column in from_spans.items():
        other = both[name].dropna().astype(object) if name in both else column[:0]
        filled = column.astype(object).combine_first(other).reindex(column.index) if len(other) else column
        if len(clashes := other.index[filled[other.index] != other]):
            raise InputError(
                f"The covariate {quoted(name)} differs between the events and the spans in "
                f"{counted(len(clashes), 'stream')}: {listed(clashes, 5)}. Correct it, or keep it in one table."
            )
        if len(other):
            is_text = column.dtype == "category" or both[name].dtype == "category"
            known = set(filled.dropna()) <= set(column.dropna())
            filled = filled.astype(column.dtype if known else "category" if is_text else float)
        both[name] = filled
    return both
