"""A learned DBN as plain data, and the tables and labelled arrays that the fit and its ensembles make of it."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgem.arguments import known_name, whole_number
from bayesgem.dbn.encoding import Encoding
from bayesgem.dbn.network import stack
from bayesgem.dbn.outcome import Model, Outcome
from bayesgem.dbn.prediction import effects
from bayesgem.dbn.prediction.history import History, read_history
from bayesgem.dbn.prediction.predictive import Predictive, Training
from bayesgem.dbn.series.series import Series

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Fitted:
    """Arrays are in the core's order, and tables in the user's names.

    Attributes
    ----------
    reading
        The keywords of `read_series` that carry over to new data.
    """

    series: Series
    encoding: Encoding
    max_lag: int
    outcome: Outcome
    training: Training
    reading: dict[str, Any]

    @property
    def predictive(self) -> Predictive:
        baselines = self.outcome.baselines
        return Predictive(
            self.series,
            self.encoding,
            self.max_lag,
            self.outcome.model,
            baselines.calendar,
            baselines.loadings,
            self.training,
        )

    @functools.cached_property
    def slopes(self) -> np.ndarray:
        return effects.slopes(self.predictive, self.outcome.graph)

    @functools.cached_property
    def models(self) -> Model:
        """Stacked draws from the posterior, or else the one fitted model."""
        draws = self.outcome.draws
        return stack([self.outcome.model]) if draws is None else self.predictive.with_error_scales(draws)

    def history(self, source: Any, reading: dict[str, Any]) -> History:
        return read_history(self.predictive, source, ({} if isinstance(source, Series) else self.reading) | reading)

    def edge(self, cause: str, effect: str, lag: int | None) -> tuple[int, int, int]:
        """The places of a cause and an effect, and the lag; by default that at which the edge is strongest."""
        names = self.encoding.names
        source, target = (names.index(known_name(name, self.series.variables, "variable")) for name in (cause, effect))
        strongest = int(self.outcome.strengths[target, source :: len(names)].argmax())
        return source, target, strongest if lag is None else whole_number("lag", lag, 0, self.max_lag)

    def table(self, chosen: np.ndarray, by: list[str], **columns: np.ndarray) -> pd.DataFrame:
        """A row for each ``chosen`` edge or pair, in descending order of some of the ``columns``."""
        names = np.array(self.encoding.names, dtype=object)
        effects, edges = np.nonzero(chosen)
        lags, causes = np.divmod(edges, len(names))
        table = pd.DataFrame({"cause": names[causes], "effect": names[effects]}, dtype=str).assign(lag=lags)
        table = table.assign(**{name: values[chosen] for name, values in columns.items()})
        return table.sort_values(
            [*by, "lag", "cause", "effect"], ascending=[False] * len(by) + [True] * 3, ignore_index=True
        )

    def at_lag_zero(self, pairs: np.ndarray) -> np.ndarray:
        return np.pad(pairs, [(0, 0), (0, self.max_lag * len(pairs))])

    def cube(self, values: np.ndarray, name: str) -> "xr.DataArray":
        import xarray as xr

        variables, places = list(self.series.variables), self.predictive.places
        cube = values.T.reshape(self.max_lag + 1, len(places), len(places))[:, places][:, :, places]
        coords = {"lag": np.arange(self.max_lag + 1), "cause": variables, "effect": variables}
        return xr.DataArray(cube, coords=coords, dims=("lag", "cause", "effect"), name=name)
