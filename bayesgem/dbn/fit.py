"""The result of `fit_dbn`."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgem.dbn import outlook
from bayesgem.dbn.constraints import EdgeStatement
from bayesgem.dbn.design import Design, build_design
from bayesgem.dbn.outcome import Outcome
from bayesgem.dbn.prediction import Surroundings
from bayesgem.dbn.scaling import Scaling
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import PerLag, Settings
from bayesgem.dbn.verdicts import judge
from bayesgem.display import Summary
from bayesgem.parallel import single_threaded
from bayesgem.results import Result

if TYPE_CHECKING:
    import xarray as xr

    from bayesgem.dbn.bootstrap.ensemble import DBNEnsemble

_N_REJECTED = 20


@dataclass(frozen=True, eq=False, repr=False)
class DBNFit(Result):
    """A dynamic Bayesian network learned by `fit_dbn`.

    Attributes
    ----------
    series : Series
    knowledge : tuple of statements
        With wildcards expanded.
    settings : Settings
        The options as given; None stands for ``"auto"``.
    max_lag, l1, l2, threshold
        The values used, whether given or chosen. A chosen threshold is the highest round number that all selected
        edges pass; the selection itself went by evidence.
    notes : tuple of str
        What was done to the data, and what limits the result.
    """

    series: Series
    knowledge: tuple[EdgeStatement, ...]
    settings: Settings
    max_lag: int
    l1: PerLag
    l2: float
    threshold: PerLag
    notes: tuple[str, ...]
    _reading: dict[str, Any]
    _scaling: Scaling
    _outcome: Outcome
    _surroundings: Surroundings

    _kind = "dbn"
    _picture = "summary_graph"

    @property
    def _nodes(self) -> tuple[str, ...]:
        return self.variables

    @property
    def variables(self) -> tuple[str, ...]:
        return self.series.variables

    @property
    def objective(self) -> float:
        """Loss plus L1 and L2 terms at the solution of the penalised fit, before any threshold or selection."""
        return self._outcome.objective

    @property
    def converged(self) -> bool:
        """Whether the solver met its tolerance."""
        return self._outcome.converged

    @property
    def edges(self) -> pd.DataFrame:
        """One row per edge, strongest first: cause, effect, lag, strength. Lag 0 has no cycle."""
        return self._table(self._outcome.graph, "strength", strength=self._outcome.strengths)

    @property
    def strengths(self) -> "xr.DataArray":
        """The norm of each edge's kernel weights before the threshold, with the dimensions lag, cause, effect.

        Where edges were selected by evidence, a rejected one has the strength that it would have had, times its
        chance of being real, and at most just under the threshold.
        """
        return self._cube(self._outcome.strengths, "strength")

    @property
    def evidence(self) -> "xr.DataArray":
        """Each edge's log Bayes factor given the other edges, with the dimensions lag, cause, effect.

        NaN for a lag-0 edge that would close a cycle, and throughout if a threshold was given.
        """
        return self._cube(self._outcome.evidence, "evidence")

    @property
    def rejected(self) -> pd.DataFrame:
        """The edges that came closest to being kept, closest first.

        The columns are cause, effect, lag and strength; where edges were selected by evidence, also ``evidence`` and
        the evidence ``needed``, which is infinite for an edge that only stands in for a trend, a cycle or a path.
        """
        outcome = self._outcome
        if self.settings.threshold is not None:
            near = ~outcome.graph & (outcome.strengths > 0)
            return self._table(near, "strength", strength=outcome.strengths).head(_N_REJECTED)
        near = ~outcome.graph & ~np.isnan(outcome.evidence) & outcome.allowed
        columns = {"strength": outcome.strengths, "evidence": outcome.evidence, "needed": outcome.costs}
        return self._table(near, "evidence", **columns).head(_N_REJECTED)

    @property
    def statements(self) -> pd.DataFrame:
        """Each statement's verdict from the data alone: supported, contradicted, uninformed or inactive.

        ``evidence`` is the log Bayes factor for the statement's edge. ``effect_size`` is how far the cause moves the
        prediction, in standard deviations of the effect: near zero for a required edge that does nothing.
        """
        return self._statements.copy()

    @property
    def rows_used(self) -> pd.DataFrame:
        """For each variable, how many values are missing and from how many rows its parents were learned."""
        used = dict(zip(self._scaling.names, self._surroundings.rows_used, strict=True))
        table = pd.DataFrame({"variable": self.variables, "missing": np.isnan(self.series.values).sum(axis=0)})
        table["rows"] = [used[name] for name in self.variables]
        return table.assign(share=table["rows"] / len(self.series.values))

    def predict(self, series: Any = None, **reading: Any) -> pd.DataFrame:
        """Predict each row from the rows before it, passing lag-0 effects on in causal order.

        Parameters
        ----------
        series
            Anything that `read_series` takes, with its keywords in ``reading``; by default the fitted series.

        Returns
        -------
        DataFrame
            A row for each of the series and a column per variable; NaN where ``max_lag`` steps of history are lacking.
        """
        return outlook.predict(self, series, reading)

    def forecast(
        self, history: Any = None, steps: int = 1, *, level: float = 0.9, seed: int = 0, **reading: Any
    ) -> pd.DataFrame:
        """Forecast the steps after a history, by simulating paths with each variable's own errors.

        Parameters
        ----------
        history
            As for `predict`. Of several recordings, the last is continued.
        level
            The intervals' coverage. They allow for noise; `DBNEnsemble.forecast` adds the doubt about the model.

        Returns
        -------
        DataFrame
            step, time (if the history has times), variable, mean, lower, upper.
        """
        members = [(self._outcome.network, self._outcome.order)]
        return outlook.forecast(self, members, history, steps, level, seed, reading)

    def response(self, cause: str, effect: str, lag: int | None = None) -> pd.DataFrame:
        """The effect's mean prediction over the cause's usual range, with the other inputs as in the data.

        By default at the strongest lag. The columns ``value`` and ``response`` are in the units of cause and effect.
        """
        return outlook.response(self, cause, effect, lag)

    def bootstrap(
        self,
        n: int = 100,
        *,
        seed: int = 0,
        resample: str = "auto",
        block_length: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "DBNEnsemble":
        """Learn the graph again on ``n`` resamples, each of which chooses its own order and edges.

        Parameters
        ----------
        resample
            ``"blocks"`` of consecutive rows, whole ``"recordings"``, or ``"auto"``: the latter if there are ten.
        block_length
            In rows; by default twice the cube root of their number.
        n_jobs
            Workers for joblib; by default all cores. The result does not depend on it.
        """
        from bayesgem.dbn.bootstrap.ensemble import bootstrap

        return bootstrap(self, n, seed, resample, block_length, n_jobs, progress)

    def summary(self) -> Summary:
        """The settings, the edges and the notes, as text that a notebook shows as HTML."""
        tables = {"Edges": self.edges}
        if self.knowledge:
            tables["Statements"] = self.statements.drop(columns=["relation", "cause", "effect"])
        if np.isnan(self.series.values).any():
            tables["Rows used"] = self.rows_used.query("missing > 0")
        return Summary("Dynamic Bayesian network", self._facts(), self.notes, tables)

    def _facts(self) -> dict[str, str]:
        facts = {"variables": f"{len(self.variables):,}", "rows": f"{len(self.series.values):,}"}
        for name in ("max_lag", "l1", "l2", "threshold"):
            value = ", ".join(f"{number:g}" for number in np.atleast_1d(getattr(self, name)))
            facts[name] = value + " (auto)" * (getattr(self.settings, name) is None)
        facts["edges"] = f"{self._outcome.graph.sum():,}" + ", selected by evidence" * (self.settings.threshold is None)
        return facts | {"objective": f"{self.objective:.5g}", "converged": "yes" if self.converged else "no"}

    def _design(self) -> Design:
        return build_design(self.series, self.max_lag, self.settings.seed, self._scaling)

    @functools.cached_property
    def _statements(self) -> pd.DataFrame:
        background = self._surroundings.background
        return single_threaded(lambda: judge(self.knowledge, self._design(), self.settings, self._outcome, background))

    def _table(self, chosen: np.ndarray, by: str, **columns: np.ndarray) -> pd.DataFrame:
        names = np.array(self._scaling.names, dtype=object)
        effects, inputs = np.nonzero(chosen)
        lags, causes = np.divmod(inputs, len(names))
        table = pd.DataFrame({"cause": names[causes], "effect": names[effects]}, dtype=str).assign(lag=lags)
        table = table.assign(**{name: values[chosen] for name, values in columns.items()})
        return table.sort_values([by, "lag", "cause", "effect"], ascending=[False, True, True, True], ignore_index=True)

    def _cube(self, values: np.ndarray, name: str) -> "xr.DataArray":
        import xarray as xr

        places = [self._scaling.names.index(variable) for variable in self.variables]
        cube = values.T.reshape(self.max_lag + 1, len(places), len(places))[:, places][:, :, places]
        coords = {"lag": np.arange(self.max_lag + 1), "cause": list(self.variables), "effect": list(self.variables)}
        return xr.DataArray(cube, coords=coords, dims=("lag", "cause", "effect"), name=name)
