"""The result of `fit_dbn`."""

import functools
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgem.arguments import check_jobs, whole_number
from bayesgem.dbn import backtesting, bayesian, bootstrap, published, reports
from bayesgem.dbn.constraints import EdgeStatement
from bayesgem.dbn.design import Design, build_design
from bayesgem.dbn.ensemble import DBNEnsemble
from bayesgem.dbn.fitted import Fitted
from bayesgem.dbn.forecaster import Forecaster
from bayesgem.dbn.outcome import Model
from bayesgem.dbn.prediction import effects, explanation, forecasts, residuals
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import PerLag, Settings
from bayesgem.dbn.verdicts import judge
from bayesgem.display import Summary
from bayesgem.errors import ConvergenceWarning, InputError
from bayesgem.messages import listed
from bayesgem.parallel import single_threaded

if TYPE_CHECKING:
    import xarray as xr

MAX_WEIGHTS = 500_000_000  # in all the resamples' kernels
_FEW_FAILURES = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class DBNFit(Forecaster):
    """A dynamic Bayesian network learned by `fit_dbn`.

    Attributes
    ----------
    knowledge : tuple of statements
        With wildcards expanded.
    settings : Settings
        The options as given; None stands for ``"auto"``.
    l1, l2, threshold
        The values used. By default there is no L1 penalty and no threshold, so both are 0, and ``l2`` is the prior's
        precision on a curved unit's weights, over the number of rows.
    notes : tuple of str
        What was done to the data, and what limits the result.
    """

    knowledge: tuple[EdgeStatement, ...]
    settings: Settings
    l1: PerLag
    l2: float
    threshold: PerLag
    notes: tuple[str, ...]
    fitted: Fitted

    _kind = "dbn"
    _picture = "summary_graph"

    @property
    def _models(self) -> Model:
        return self.fitted.models

    @property
    def series(self) -> Series:
        """The data that were fitted."""
        return self.fitted.series

    @property
    def max_lag(self) -> int:
        """The largest lag, whether given or chosen."""
        return self.fitted.max_lag

    @property
    def kinds(self) -> pd.Series:
        """Each variable's kind: continuous, positive, count, binary or categorical."""
        kinds = [self.fitted.encoding.kind_of(name) for name in self.variables]
        return pd.Series(kinds, index=pd.Index(self.variables, name="variable"), name="kind")

    @property
    def baselines(self) -> pd.DataFrame:
        """Per variable, how much each kind of baseline varies: recording_sd, period_sd, drift_sd and hidden_sd.

        It is 0 where the variable has none. The unit is the variable's standard deviation, on a log scale if it is
        positive; for a count it is the log of the mean, and for a binary variable or a category the log odds.
        """
        return reports.baselines(self.fitted)

    @property
    def objective(self) -> float:
        """The loss plus the penalties at the fitted weights: by default minus their log posterior, per row."""
        return self.fitted.outcome.objective

    @property
    def converged(self) -> bool:
        """Whether the solver met its tolerance on those weights."""
        return self.fitted.outcome.converged

    @property
    def edges(self) -> pd.DataFrame:
        """The most probable graph, strongest edge first. Lag 0 has no cycle.

        The columns are cause, effect, lag, strength, probability, slope and direction_undecided. The slope is the
        average change of the effect per unit of the cause. A lag-0 edge is undecided unless it is twenty times as
        probable as its reverse, and fits decisively better. With a given threshold there are no probabilities, and so
        no direction is decided.
        """
        fitted, outcome = self.fitted, self.fitted.outcome
        columns = {"strength": outcome.strengths, "probability": outcome.beliefs.probability, "slope": fitted.slopes}
        return fitted.table(
            outcome.graph, ["strength"], **columns, direction_undecided=fitted.at_lag_zero(outcome.beliefs.undecided)
        )

    @property
    def edge_probabilities(self) -> "xr.DataArray":
        """Each edge's probability, averaged over parent sets and lag-0 orders; dimensions lag, cause, effect."""
        return self.fitted.cube(self.fitted.outcome.beliefs.probability, "probability")

    @property
    def ranking(self) -> pd.DataFrame:
        """Every ordered pair, most credible first: cause, effect, probability, evidence, size, size_lower, size_upper.

        The probability and the log Bayes factor are for an edge at any lag. The size is the average slope summed over
        the lags, with a 90% interval; for a pair outside the graph, that which its likeliest lag would have. With a
        given threshold only the sizes of the graph's pairs are known, and the order is that of the strengths.
        """
        return reports.ranking(self.fitted)

    @property
    def strengths(self) -> "xr.DataArray":
        """The norm of each edge's kernel weights, before any threshold, with the dimensions lag, cause, effect."""
        return self.fitted.cube(self.fitted.outcome.strengths, "strength")

    @property
    def evidence(self) -> "xr.DataArray":
        """Each edge's log Bayes factor given the other edges, with the dimensions lag, cause, effect.

        NaN for a lag-0 edge that would close a cycle, and throughout if a threshold was given.
        """
        return self.fitted.cube(self.fitted.outcome.beliefs.evidence, "evidence")

    @property
    def rejected(self) -> pd.DataFrame:
        """The edges that came closest to being kept, those with the most evidence or strength first.

        The columns are cause, effect, lag and strength; by default also ``evidence``, the evidence ``needed``, which
        is infinite for an effect too small to tell from the network's misfit, and ``probability``.
        """
        return reports.rejected(self.fitted, self.settings.threshold is not None)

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
        table = pd.DataFrame({"variable": self.variables, "missing": np.isnan(self.series.values).sum(axis=0)})
        table["rows"] = self.fitted.training.rows_used[self.fitted.predictive.places]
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
            A binary variable has the probability of its higher value, and a category its most probable level.

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
        >>> int(bg.fit_dbn(series, max_lag=2).predict()["x0"].count())
        298
        """
        return forecasts.predict(self.fitted.predictive, self.fitted.history(series, reading))

    def explain(
        self, series: Any = None, time: Any = None, variable: str | None = None, *, level: float = 0.9, **reading: Any
    ) -> pd.DataFrame:
        """Split one observed value among its direct causes, its baseline and its own surprise.

        Parameters
        ----------
        series, **reading
            As for `predict`; None is the fitted series.
        time
            A label of the series' index: a time, or else a row number; of several recordings, ``(recording, time)``.
            By default, when the variable was farthest from its median.
        variable
            Whose value to explain.
        level
            The intervals' coverage.

        Returns
        -------
        DataFrame
            cause, lag, contribution, lower, upper. A cause's contribution is its Shapley value against its values in
            the fitted series, and the largest comes first. The last two rows, which have no lag, are ``"baseline"``,
            what is expected at that time with such usual causes, and ``"surprise"``, what the model did not expect.
            The contributions sum to the observed value; for a category, to 1, the probability of its level. The
            intervals carry the doubt about graph and weights. ``attrs`` has the time, the variable and the value.

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
        >>> parts = bg.fit_dbn(series, max_lag=2).explain(series, 100, "x0")
        >>> bool(np.isclose(parts["contribution"].sum(), series["x0"][100]))
        True
        """
        if variable is None:
            raise InputError(f"Name the variable to explain, as in variable={self.variables[0]!r}.")
        fitted, (effect, _, _) = self.fitted, self.fitted.edge(variable, variable, None)
        history, edges = fitted.history(series, reading), np.flatnonzero(fitted.outcome.graph[effect])
        return explanation.explain(fitted.predictive, fitted.models, history, time, effect, edges, level)

    def check(self, series: Any = None, *, level: float = 0.9, **reading: Any) -> pd.DataFrame:
        """Look at the residuals: what is left of each value given all its parents and its baseline.

        Parameters
        ----------
        series, **reading
            As for `predict`. Rows that were not fitted are the harder test.
        level
            The share of the values that the intervals should cover.

        Returns
        -------
        DataFrame
            Per variable: autocorrelation, from one step to the next; its p_value by Ljung and Box's test of ten
            steps, which is small if a lag or a baseline is lacking; spread, the residuals' root mean square in the
            variable's units; spread_autocorrelation, that of their size, which is high if calm and restless spells
            alternate; and coverage.

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
        >>> bool((bg.fit_dbn(series, max_lag=2).check()["autocorrelation"].abs() < 0.2).all())
        True
        """
        return residuals.check(self.fitted.predictive, self.fitted.history(series, reading), level)

    def backtest(
        self,
        steps: int = 1,
        *,
        folds: int = 3,
        level: float = 0.9,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Fit again on earlier rows, forecast what followed, and compare with repeating the last value.

        Parameters
        ----------
        steps
            How far each forecast looks. All its steps are scored.
        folds
            The later half of each recording, or of the recordings if they are short, is cut into this many parts.
            Each is forecast from up to 50 points, by a fit to what came before it, with this fit's kinds and max_lag.
        level, seed
            As for `forecast`.
        n_jobs, progress
            As for `bootstrap`.

        Returns
        -------
        DataFrame
            Per variable: error, the mean absolute error of the forecasts' medians, or for a category the share of
            wrong levels; naive_error, the same for the last observed value; and the intervals' coverage.

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=600)
        >>> list(bg.fit_dbn(series, max_lag=2).backtest(2, folds=1).columns)
        ['variable', 'error', 'naive_error', 'coverage']
        """
        check_jobs(n_jobs)
        return backtesting.backtest(
            self.fitted, self.knowledge, self.settings, steps, folds, level, seed, n_jobs, progress
        )

    def response(self, cause: str, effect: str, lag: int | None = None) -> pd.DataFrame:
        """The effect's mean prediction over the cause's usual range, with all else as in the data.

        Parameters
        ----------
        cause, effect
            Variables.
        lag
            By default that at which the edge is strongest.

        Returns
        -------
        DataFrame
            value and response, in the units of cause and effect. A categorical effect has a row for each ``level``
            too, with its probability.

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
        >>> bg.fit_dbn(series, max_lag=2).response("x0", "x0", 1)["response"].is_monotonic_increasing
        True
        """
        return effects.response(self.fitted.predictive, *self.fitted.edge(cause, effect, lag))

    def bootstrap(
        self,
        n: int = 100,
        *,
        seed: int = 0,
        resample: str = "auto",
        block_length: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> DBNEnsemble:
        """Learn the graph again on resamples, each of which chooses its own order and edges.

        Parameters
        ----------
        n, seed
            The number of resamples, and the seed that draws them.
        resample
            ``"blocks"`` of consecutive rows, whole ``"recordings"``, or ``"auto"``: the latter if there are ten.
        block_length
            In rows; by default twice the cube root of their number.
        n_jobs
            Workers for joblib; by default all cores. The result does not depend on it.
        progress
            Whether to show a progress bar; by default on a terminal and in a notebook.

        Returns
        -------
        DBNEnsemble

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
        >>> float(bg.fit_dbn(series, max_lag=2).bootstrap(3).stability.sel(cause="x0", effect="x0", lag=1))
        1.0
        """
        outcome = self.fitted.outcome
        n, seed = (
            whole_number("n", n, 1, MAX_WEIGHTS // outcome.model.network.kernel.size),
            whole_number("seed", seed, 0),
        )
        check_jobs(n_jobs)
        design = single_threaded(self._design)
        scheme = bootstrap.Scheme.checked(design.recording, resample, block_length)
        search = single_threaded(self._search, design, self.knowledge, n_jobs)
        if self.settings.threshold is None:
            resampler: bootstrap.Resampler = single_threaded(bayesian.BayesianResampler.of, search)
        else:
            resampler = single_threaded(
                published.PenalisedResampler.of, published.Penalised(design, self.settings), self.knowledge, outcome, n
            )
        members = bootstrap.resample(resampler, scheme, n, seed, n_jobs, progress)
        if (failures := n - np.sum(members.converged)) > _FEW_FAILURES * n:
            message = (
                f"The solver stopped before its tolerance on {failures} of {n} resamples, so the bands of responses "
                "and forecasts may be too narrow."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        converged, undecided = bool(failures <= _FEW_FAILURES * n), search.beliefs().undecided
        models = self.fitted.predictive.with_error_scales(members.model)
        return DBNEnsemble(self, seed, scheme.block_length, converged, self.fitted, models, members.graph, undecided)

    def summary(self) -> Summary:
        """Describe the model that was chosen, and list the edges and the notes.

        Returns
        -------
        Summary
            Text that a notebook shows as HTML.

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
        >>> "positive" in bg.fit_dbn(series, max_lag=2).summary()
        True
        """
        tables = {"Edges": self.edges}
        if self.knowledge:
            tables["Statements"] = self.statements.drop(columns=["relation", "cause", "effect"])
        if np.isnan(self.series.values).any():
            tables["Rows used"] = self.rows_used.query("missing > 0")
        return Summary("Dynamic Bayesian network", self.facts, self.notes, tables)

    @property
    def facts(self) -> dict[str, str]:
        """The head of the summary."""
        facts, outcome = (
            {"variables": f"{len(self.variables):,}", "rows": f"{len(self.series.values):,}"},
            self.fitted.outcome,
        )
        facts |= {
            str(kind): listed(names.index, 5) for kind, names in self.kinds.groupby(self.kinds) if kind != "continuous"
        }
        chosen = dict.fromkeys(
            [*outcome.baselines.chosen, *["an offset per recording"] * bool(self.fitted.encoding.has_levels.any())]
        )
        facts["baseline"] = (", ".join(chosen) or "shared") + " (auto)" * (self.settings.baseline is None)
        for name in ("max_lag", "l1", "l2", "threshold"):
            is_auto = getattr(self.settings, name) is None
            if name == "max_lag" or not is_auto or self.settings.threshold is not None:
                facts[name] = (
                    ", ".join(f"{number:g}" for number in np.atleast_1d(getattr(self, name))) + " (auto)" * is_auto
                )
        facts["edges"] = f"{outcome.graph.sum():,}" + ", selected by evidence" * (self.settings.threshold is None)
        return facts | {"objective": f"{self.objective:.5g}", "converged": "yes" if self.converged else "no"}

    def _design(self) -> Design:
        return build_design(self.series, self.fitted.encoding, self.max_lag, self.settings.imputation_seed)

    def _search(
        self, design: Design, statements: tuple[EdgeStatement, ...], n_jobs: int | None = None
    ) -> bayesian.Bayesian:
        """The default model's posterior. A fit that has no probabilities has no baseline either."""
        has_beliefs = not np.isnan(self.fitted.outcome.beliefs.probability).all()
        settings = self.settings if has_beliefs else replace(self.settings, baseline=("shared",))
        return bayesian.Bayesian(self.series, design, settings, statements, n_jobs)

    @functools.cached_property
    def _statements(self) -> pd.DataFrame:
        design = single_threaded(self._design)
        unadvised = functools.cache(lambda: self._search(design, ()).beliefs())
        return single_threaded(judge, self.knowledge, design, self.fitted.outcome, self.fitted.predictive, unadvised)
