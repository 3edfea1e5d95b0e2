"""A fitted graphical event model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bayesgem import display
from bayesgem.arguments import known_name
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.model.average import ModelAverage
from bayesgem.gem.model.label_model import LabelModel
from bayesgem.gem.notes import baselines_in_words, notes_on_times
from bayesgem.gem.prediction import backtesting, checks, explanation, forecasting, next_events, responses, scoring
from bayesgem.gem.reports import rate_table
from bayesgem.gem.search.separation import is_separated
from bayesgem.gem.search.table.posterior import MAX_SPREAD
from bayesgem.messages import counted
from bayesgem.parallel import single_threaded
from bayesgem.results import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GEMFit(Result):
    """What `fit_gem` learned.

    `edges`, `ranking`, forecasts and explanations average over the posterior of graphs. `rates`, `model`, `sample`,
    `response`, `log_likelihood`, `intensity` and `check` are conditional on the selected graph.

    Attributes
    ----------
    edges : DataFrame
        The selected graph, which is the edges with a probability above 0.5: cause, effect, window, rate_ratio and
        probability, 90% intervals of window and ratio, and whether the edge rests on opinion only. Most of the effect
        falls within the window, and the ratio is the effect's rate there with the cause over that without.
    ranking : DataFrame
        Every ordered pair, most credible first: cause, effect, probability, evidence (the log Bayes factor), and the
        size with its 90% interval, in extra events of the effect per event of the cause.
    edge_probabilities : DataFrame
        Index cause, columns effect; 0 or 1 under the paper's scores.
    window_probabilities : DataFrame
        The posterior of the window, given the edge.
    forms : Series
        Each label's form, "table" or "curves".
    baselines : DataFrame
        Per label, the standard deviation of its multipliers by stream, period, drift and age; 0 where it has none.
    covariates : DataFrame
        covariate, level, effect, the rate_ratio against the first level with its interval, and the probability that
        the covariate acts on the effect.
    chain_spread : DataFrame
        How far the chains that sample a table's parents differ on each edge's probability.
    statements : DataFrame
        What the data say about each statement: supported, contradicted, uninformed or inactive, with the evidence.
    """

    edges: pd.DataFrame
    ranking: pd.DataFrame
    edge_probabilities: pd.DataFrame
    window_probabilities: pd.DataFrame
    forms: pd.Series
    baselines: pd.DataFrame
    covariates: pd.DataFrame
    chain_spread: pd.DataFrame
    statements: pd.DataFrame
    settings: Mapping[str, Any]
    _average: ModelAverage

    _kind = "gem"
    _picture = "event_graph"

    @property
    def log(self) -> EventLog:
        """The log that was fitted."""
        return self._average.setting.timeline.log

    @property
    def labels(self) -> tuple[str, ...]:
        """The log's labels, sorted."""
        return self.log.labels

    @property
    def converged(self) -> bool:
        """Whether the chains that sample the tables' parents agree on every edge."""
        return bool((self.chain_spread.to_numpy() <= MAX_SPREAD).all())

    @property
    def dispersion(self) -> float:
        """What the evidence for edges was divided by. It is 1, except in fits that version 0.1.0 saved."""
        return self.settings.get("dispersion", 1.0)

    @cached_property
    def rates(self) -> pd.DataFrame:
        """One row per state of a table and per term of the curves.

        The columns are effect, state, count, duration (plain time), map, mean, the 90% interval from lower to upper,
        prior_only for a state that never occurred, and the Gamma prior's prior_count and prior_duration. A term's state
        is (kind, cause, lower, upper), and the background's is (). All but the factors are events per time unit.
        """
        return single_threaded(rate_table, self._models)

    @property
    def period(self) -> Any:
        """The period whose parts have their own baselines, or None."""
        cycle = self._average.setting.cycle
        return cycle and self.log.from_length(cycle.period)

    @cached_property
    def model(self) -> Callable[[], None]:
        """The selected graph as a NumPyro model without arguments. Its site "rate" is in the order of `rates`."""
        from bayesgem.gem.inference.model import numpyro_model

        return numpyro_model(self._models)

    def sample(
        self, draws: int = 1000, *, chains: int = 4, method: str = "auto", seed: int = 0, progress: bool | None = None
    ) -> Any:
        """Draw the parameters from their posterior, given the selected graph.

        Parameters
        ----------
        draws, chains : int
            So many draws in each of so many chains.
        method : {"auto", "nuts", "svi"}
            "auto" draws from Gammas, directly or in turn. The others run `model` through NumPyro.
        seed : int
        progress : bool, optional

        Returns
        -------
        xarray.DataTree
            ``posterior["rate"]`` has the dimensions chain, draw and cell, with cells as in `rates`.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> fit.sample(100, chains=2)["posterior"]["rate"].dims
        ('chain', 'draw', 'cell')
        """
        from bayesgem.gem.inference.sampling import sample

        return sample(self._models, draws, chains=chains, method=method, seed=seed, progress=progress)

    def response(self, cause: str, effect: str) -> pd.DataFrame:
        """How much an event of the cause changes the effect's rate, by the delay since it.

        Parameters
        ----------
        cause, effect : str

        Returns
        -------
        DataFrame
            delay, and the mean and 90% interval (lower, upper) in events per time unit, averaged over the fitted log.
            A table or a factor acts only while the event is its cause's latest. Without the edge, all are 0.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> float(fit.response("A", "D").query("delay > 15")["mean"].max())
        0.0
        """
        cause, effect = (known_name(name, self.labels, "label", "response()") for name in (cause, effect))
        return single_threaded(responses.response, self._average.selected[effect], cause)

    def log_likelihood(self, log: Any, *, start: Any = None) -> float:
        """The log-likelihood of another log at the posterior mean, in the time unit of the fit.

        Parameters
        ----------
        log : EventLog, or whatever `read_events` takes
            A fitted stream keeps its multipliers, and those of a new one are integrated out.
        start : optional
            Events before it serve as history only.

        Returns
        -------
        float

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> fit.log_likelihood(log, start=200) > fit.log_likelihood(log)
        True
        """
        return single_threaded(scoring.log_likelihood, self._average, log, start)

    def intensity(self, effect: str, stream: str | None = None) -> pd.DataFrame:
        """A label's fitted rate over time in one stream, with all its multipliers.

        Parameters
        ----------
        effect : str
        stream : str, optional
            Needed if the log has several.

        Returns
        -------
        DataFrame
            start, end and rate.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> fit.intensity("D", "s0")["rate"].nunique()
        2
        """
        return scoring.intensity(self._average, effect, stream)

    def forecast(
        self,
        history: Any,
        horizon: Any,
        *,
        do: Mapping[str, Any] | None = None,
        draws: int | None = None,
        seed: int = 0,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Count each label's events within a horizon, in futures simulated from the posterior.

        Parameters
        ----------
        history : EventLog, or whatever `read_events` takes
            Each stream goes on from its end. One that is named as a fitted stream also has its earlier events.
        horizon : number, str or Timedelta
        do : mapping, optional
            Labels that occur at the given delays after the end, and not otherwise: ``{"A": [1, 2.5], "B": []}``.
        draws : int, optional
            By default from 100 to 2,000, as a second or two allow.
        seed : int
        progress : bool, optional

        Returns
        -------
        DataFrame
            stream, label, the count's mean and 90% interval (lower, upper), and the probability of at least one event.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> fit.forecast(log, 30, do={"A": [1, 2.5]}).query("label == 'A'")["mean"].tolist()
        [2.0, 2.0, 2.0]
        """
        return forecasting.forecast(forecasting.after(self._average, history, horizon, do), draws, seed, progress)

    def paths(
        self,
        history: Any,
        horizon: Any,
        *,
        draws: int = 100,
        do: Mapping[str, Any] | None = None,
        seed: int = 0,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """The simulated futures behind a forecast.

        Parameters
        ----------
        history, horizon, draws, do, seed, progress
            As for `forecast`, which with the same draws and seed counts these very events.

        Returns
        -------
        DataFrame
            A row per event: draw, stream, time and label.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> bool(fit.paths(log, 30, draws=10)["time"].between(300, 330).all())
        True
        """
        return forecasting.paths(forecasting.after(self._average, history, horizon, do), draws, seed, progress)

    def next_event(self, history: Any) -> pd.DataFrame:
        """Which label comes next in each stream, and when.

        Parameters
        ----------
        history : EventLog, or whatever `read_events` takes
            Each stream goes on from its end. One that is named as a fitted stream also has its earlier events.

        Returns
        -------
        DataFrame
            stream, label, the probability that it is the next, and the median wait if it is. A stream's probabilities
            sum to less than 1 if it may have closed.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> fit.next_event(log).groupby("stream")["probability"].sum().round(3).tolist()
        [1.0, 1.0, 1.0]
        """
        return single_threaded(next_events.next_event, self._average, history)

    def explain(self, log: Any = None, *, trees: bool = False) -> pd.DataFrame:
        """Which earlier event led to each event, as shares of its rate at that moment.

        Parameters
        ----------
        log : EventLog, or whatever `read_events` takes, optional
            By default the fitted one. Repeated rows are explained once.
        trees : bool
            Keep each event's likeliest cause alone, and follow those back to the root of its cascade.

        Returns
        -------
        DataFrame
            stream, time, label, cause, cause_time and probability. The cause is missing for the background, and the
            time alone for the sum over a cause's remaining events. Trees add root, root_time and their tree_size.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> sorted(fit.explain()["cause"].dropna().unique())
        ['A']
        """
        return single_threaded(explanation.explain, self._average, log, trees)

    def backtest(self, horizon: Any, *, folds: int = 3, seed: int = 0, progress: bool | None = None) -> pd.DataFrame:
        """Fit again on earlier data, forecast what followed, and compare with each stream's own past rate.

        Parameters
        ----------
        horizon : number, str or Timedelta
        folds : int
            Each stream's last so many horizons are forecast in turn. Cases that close are cut at common dates instead.
        seed : int
        progress : bool, optional

        Returns
        -------
        DataFrame
            Per label: the mean absolute error of the counts, naive_error, and the coverage of the 90% intervals.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> list(fit.backtest(30, folds=2).columns)
        ['label', 'error', 'naive_error', 'coverage']
        """
        return backtesting.backtest(self._average, self.settings, horizon, folds, seed, progress)

    def simulate(
        self, *, n_streams: int | None = None, duration: Any = None, max_events: int | None = None, seed: int = 0
    ) -> EventLog:
        """Draw one graph and its parameters from the posterior, and a log from those.

        Parameters
        ----------
        n_streams, duration : optional
            With neither, the fitted streams are drawn again, with their own spans, opening events and multipliers.
            With either, the streams are new and have no history; the other defaults to that of the fitted log.
        max_events : int, optional
            A stream that reaches so many events ends there, with a warning.
        seed : int

        Returns
        -------
        EventLog

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> fit.simulate(n_streams=5, duration=100).n_streams
        5
        """
        return forecasting.simulate_log(self._average, n_streams, duration, max_events, seed)

    def check(self, *, draws: int | None = None, seed: int = 0, progress: bool | None = None) -> checks.Check:
        """Test the goodness of fit, by time-rescaled residuals and by observed against simulated counts.

        Parameters
        ----------
        draws : int, optional
            Of the simulated logs.
        seed : int
        progress : bool, optional

        Returns
        -------
        Check
            With the tables residuals, counts, stream_counts and table.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> fit.check(draws=50).table["label"].tolist()
        ['A', 'B', 'C', 'D', 'E']
        """
        return checks.check(self._average, draws, seed, progress)

    def separated(self, cause: str, effect: str, given: Iterable[str] = ()) -> bool:
        """Whether, in the selected graph, the past of one label tells nothing more about the rate of another.

        Parameters
        ----------
        cause, effect : str
        given : labels
            Whose past is known already.

        Returns
        -------
        bool

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> fit.separated("A", "D"), fit.separated("B", "D")
        (False, True)
        """
        names = [cause, effect, *([given] if isinstance(given, str) else given)]
        cause, effect, *known = (known_name(name, self.labels, "label", "separated()") for name in names)
        return is_separated({model.effect: model.structure.causes for model in self._models}, cause, effect, known)

    def summary(self) -> display.Summary:
        """The edges, the verdicts on the statements, and what was assumed.

        Returns
        -------
        Summary
            Text, which a notebook shows as HTML.

        Examples
        --------
        >>> import bayesgem as bg
        >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
        >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
        >>> fit.summary().facts["form"]
        'a table for 5 labels'
        """
        log, setting, n_curves = self.log, self._average.setting, int((self.forms == "curves").sum())
        chosen = self.settings["baseline"] == "auto" and self.settings["score"] == "marginal"
        forms = {"a table": len(self.labels) - n_curves, "curves": n_curves}
        facts = {
            "data": ", ".join(
                map(counted, (log.n_events, log.n_streams, len(self.labels)), ("event", "stream", "label"), strict=True)
            ),
            "score": self.settings["score"] + (", on the given graph" if setting.asked.graph_is_given else ""),
            "form": ", ".join(f"{form} for {counted(count, 'label')}" for form, count in forms.items() if count),
            "time unit": "that of the log" if log.time_unit is None else display.short(log.time_unit),
            "baseline": baselines_in_words(setting, [model.structure for model in self._models])
            + "; chosen from the data" * chosen,
        }
        tables = {"Edges": self.edges}
        if len(likely := self.covariates[self.covariates["probability"] > 0.5]):
            tables["Covariates"] = likely
        if len(self.statements):
            tables["Statements"] = self.statements.drop(columns=["relation", "cause", "effect"])
        return display.Summary("Graphical event model", facts, self._notes(), tables)

    @property
    def _nodes(self) -> tuple[str, ...]:
        return self.labels

    @property
    def _models(self) -> list[LabelModel]:
        return list(self._average.selected.values())

    def _notes(self) -> list[str]:
        notes = notes_on_times(self._average.setting.timeline)
        if self.log.covariates.shape[1] and self.settings["score"] != "marginal":
            notes.append("The paper's scores take no covariates, so those of the log are not used.")
        if self.dispersion > 1:
            notes.append(f"This fit divided its evidence for edges by {self.dispersion:g}, for lack of fit.")
        if not self.converged:
            notes.append("The graph sampler's chains disagree on some edges; see chain_spread.")
        return notes
