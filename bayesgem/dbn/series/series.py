"""Regularly sampled series: one or more recordings of the same variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.display import Summary, short
from bayesgem.errors import InputError
from bayesgem.messages import counted, listed, quoted
from bayesgem.storage import Record, from_json, to_json
from bayesgem.tables.instants import shown
from bayesgem.tables.values import Values

type Step = float | pd.Timedelta | pd.offsets.BaseOffset | None


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    """Recordings on a regular grid of times, which may have gaps and missing values. `read_series` makes one.

    Attributes
    ----------
    variables : tuple of str
        In the order of the source.
    values : ndarray of float64, shape (rows, variables)
        NaN where a value is missing. Rows are sorted by recording and position.
    recordings : tuple of str
    recording_index : ndarray of int32, shape (rows,)
    position : ndarray of int64, shape (rows,)
        The row's place on its recording's grid, from 0. A jump above 1 is a gap.
    times : ndarray, shape (rows,), or None
        Numbers or datetime64; date-times are in UTC if `timezone` is set.
    step : number, Timedelta, DateOffset or None
        The time from one position to the next.
    timezone : str or None
        The zone in which times are shown.
    notes : tuple of str
        What the reader assumed.
    categories : mapping of str to tuple of str
        The levels of each categorical variable, whose `values` are indices into them.
    """

    variables: tuple[str, ...]
    values: np.ndarray
    recordings: tuple[str, ...]
    recording_index: np.ndarray
    position: np.ndarray
    times: np.ndarray | None = None
    step: Step = None
    timezone: str | None = None
    notes: tuple[str, ...] = ()
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, array in self._arrays().items():
            view = array.view()
            view.flags.writeable = False
            object.__setattr__(self, name, view)

    @property
    def index(self) -> pd.Index:
        """The rows' times, or else their positions, below the recording if there are several."""
        if self.times is None:
            when = pd.Index(self.position, name="step" if len(self.recordings) > 1 else None)
        else:
            when = shown(self.times, self.timezone).rename("time")
        if len(self.recordings) == 1:
            return when
        return pd.MultiIndex.from_arrays([pd.Index(self.recordings, name="recording").take(self.recording_index), when])

    def to_frame(self) -> pd.DataFrame:
        """Return the series as a table, which `read_series` reads back.

        Returns
        -------
        DataFrame
            One column per variable, with `index` as the index. A categorical variable has its levels' names.

        Examples
        --------
        >>> import bayesgem as bg
        >>> bg.read_series({"valve": ["shut", "open", "open", "shut"]}).to_frame()["valve"].tolist()
        ['shut', 'open', 'open', 'shut']
        """
        return pd.DataFrame({name: self._column(name).to_column() for name in self.variables}, self.index, copy=True)

    def with_categories(self, categories: Mapping[str, tuple[str, ...]]) -> Series:
        """Code the categorical variables as another series does, such as the one that a model was fitted on.

        Parameters
        ----------
        categories
            The other series' `categories`.

        Returns
        -------
        Series

        Examples
        --------
        >>> import bayesgem as bg
        >>> recent = bg.read_series({"valve": ["shut"]}, variables=["valve"])
        >>> recent.with_categories({"valve": ("open", "shut")}).values
        array([[1.]])
        """
        values = self.values.copy()
        for i, name in enumerate(self.variables):
            column, levels = self._column(name), categories.get(name, ())
            if levels and not column.levels:
                column = column.as_levels(levels)
            if unknown := [level for level in column.levels if level not in levels]:
                expected = f"the levels {listed(levels)}" if levels else "numbers"
                raise InputError(f"The variable {quoted(name)} has {listed(unknown)} here, but elsewhere {expected}.")
            values[:, i] = column.recoded(levels) if levels else column.numbers
        return replace(self, values=values, categories={n: categories[n] for n in self.variables if n in categories})

    def take(self, rows: slice | np.ndarray) -> Series:
        """Keep some rows, on the same grid.

        Parameters
        ----------
        rows
            A slice, a mask or ascending row numbers.

        Returns
        -------
        Series
            Without the recordings that have no row left.

        Examples
        --------
        >>> import bayesgem as bg
        >>> bg.read_series({"flow": [1.5, 0, 0, 2]}).take(slice(3))
        <Series: 3 rows, 1 variable, 1 recording>
        """
        arrays: dict[str, Any] = {name: array[rows] for name, array in self._arrays().items()}
        present, first, index = np.unique(arrays["recording_index"], return_index=True, return_inverse=True)
        arrays |= {
            "recording_index": index.astype(np.int32),
            "position": arrays["position"] - arrays["position"][first][index],
        }
        return replace(self, recordings=tuple(self.recordings[i] for i in present), **arrays)

    def future_times(self, steps: int) -> pd.Index:
        """Continue the grid after the last row.

        Parameters
        ----------
        steps
            How far.

        Returns
        -------
        Index
            Times, or positions if the series has none.

        Examples
        --------
        >>> import bayesgem as bg
        >>> bg.read_series({"time": [10, 20, 30], "flow": [1.5, 0, 2]}).future_times(2).tolist()
        [40, 50]
        """
        ahead = np.arange(1, steps + 1)
        if self.times is None or self.step is None:
            return pd.Index(self.position[-1] + ahead)
        last = shown(self.times[-1:], self.timezone)[0]
        if self.timezone is not None and (not isinstance(self.step, pd.Timedelta) or self.step.days):
            # Days and months follow the local clock, which a change to summer time shifts against UTC.
            local = pd.Index([last.tz_localize(None) + self.step * int(n) for n in ahead])
            return local.tz_localize(self.timezone, ambiguous=np.ones(steps, dtype=bool), nonexistent="shift_forward")
        return pd.Index([last + self.step * int(n) for n in ahead])

    def summary(self) -> Summary:
        """Say what was read and what was assumed.

        Returns
        -------
        Summary
            Text that a notebook shows as HTML.

        Examples
        --------
        >>> import bayesgem as bg
        >>> "1 (25.0%)" in bg.read_series({"flow": [1.5, None, 0, 2]}).summary()
        True
        """
        jumps = np.diff(self.position)[np.diff(self.recording_index) == 0]
        n_missing = np.isnan(self.values).sum(axis=0)
        facts = {
            "rows": f"{len(self.values):,}",
            "variables": f"{len(self.variables):,}",
            "recordings": f"{len(self.recordings):,}",
            "step": describe_step(self.step),
            "gaps": f"{np.count_nonzero(jumps > 1):,}, with {counted(int((jumps - 1).sum()), 'step')} left out",
            "missing values": f"{n_missing.sum():,} ({n_missing.sum() / self.values.size:.1%})",
        }
        if self.times is not None:
            first, last = shown(np.array([self.times.min(), self.times.max()]), self.timezone)
            facts["period"] = f"{first} to {last}"
        statistics = pd.DataFrame(self.values).agg(["mean", "std", "min", "max"]).T
        table = pd.concat([pd.DataFrame({"variable": self.variables, "missing": n_missing}), statistics], axis=1)
        if self.categories:
            table.loc[table["variable"].isin(self.categories), statistics.columns] = np.nan
            table["levels"] = [listed(self.categories.get(name, ()), 5) for name in self.variables]
        return Summary("Series", facts, self.notes, {"Variables": table})

    def to_record(self) -> Record:
        """Describe the series for `storage`."""
        names = ("variables", "recordings", "timezone", "notes", "categories")
        settings = {name: to_json(getattr(self, name)) for name in names}
        if isinstance(self.step, pd.offsets.BaseOffset):
            months = self.step.kwds.get("months")
            settings["offset"] = months or self.step.kwds.get("weekmask") or self.step.freqstr
        else:
            settings["step"] = to_json(self.step)
        return Record("series", self._arrays(), settings)

    @classmethod
    def from_record(cls, record: Record) -> Series:
        """Invert `to_record`."""
        values: dict[str, Any] = record.arrays | {name: from_json(value) for name, value in record.settings.items()}
        if isinstance(offset := values.pop("offset", None), int):
            values["step"] = pd.DateOffset(months=offset)
        elif offset is not None:
            values["step"] = (
                pd.offsets.CDay(weekmask=offset) if " " in offset else pd.tseries.frequencies.to_offset(offset)
            )
        return cls(**values)

    def __repr__(self) -> str:
        sizes = {"row": len(self.values), "variable": len(self.variables), "recording": len(self.recordings)}
        return f"<Series: {', '.join(counted(size, noun) for noun, size in sizes.items())}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _column(self, name: str) -> Values:
        return Values(self.values[:, self.variables.index(name)], self.categories.get(name, ()))

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def describe_step(step: Step) -> str:
    if isinstance(step, pd.offsets.BusinessDay):
        return "1 business day"
    if isinstance(step, pd.offsets.BaseOffset):
        return counted(step.kwds.get("months", step.n), "month")
    return "one row" if step is None else short(step)
