"""A fitted graphical event model."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bayesgem import display
from bayesgem.arguments import known_name
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.notes import notes_on_times
from bayesgem.gem.prediction import checks, forecasting, intensity
from bayesgem.gem.rates.estimates import rate_table
from bayesgem.gem.rates.label_model import LabelModel
from bayesgem.gem.search.model_builder import ModelBuilder
from bayesgem.gem.search.posterior import MAX_SPREAD
from bayesgem.gem.search.separation import is_separated
from bayesgem.gem.states.summaries import Parents
from bayesgem.messages import counted
from bayesgem.results import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GEMFit(Result):
    """What `fit_gem` learned.

    `edges`, `forecast` and `simulate` average over the posterior of graphs and windows. `rates`, `model`, `sample`,
    `log_likelihood`, `intensity` and `check` are conditional on the selected graph.

    Attributes
    ----------
    edges : DataFrame
        The selected graph, which is the edges with a probability above 0.5: cause, effect, window, rate_ratio and
        probability, 90% intervals of window and ratio, and whether the edge rests on opinion only. The ratio is the
        effect's rate with the cause active over that without, pooled over the other parents' states.
    edge_probabilities : DataFrame
        Index cause, columns effect; 0 or 1 under the paper's scores.
    window_probabilities : DataFrame
        The posterior of the window, given the edge, for each edge with a probability above 0.05.
    chain_spread : DataFrame
        How far the graph sampler's chains differ on each edge's probability.
    statements : DataFrame
        What the data say about each statement: supported, contradicted, uninformed or inactive, with the evidence.
    dispersion : float
        By how much the evidence for edges was discounted for lack of fit; 1 when the model fits.
    """

    edges: pd.DataFrame
    edge_probabilities: pd.DataFrame
    window_probabilities: pd.DataFrame
    chain_spread: pd.DataFrame
    statements: pd.DataFrame
    dispersion: float
    settings: Mapping[str, Any]
    graph: Mapping[str, Parents]
    graph_draws: Sequence[Mapping[str, Parents]]
    builder: ModelBuilder

    _kind = "gem"
    _picture = "event_graph"

    @property
    def _nodes(self) -> tuple[str, ...]:
        return self.labels

    @property
    def log(self) -> EventLog:
        return self.builder.problem.timeline.log

    @property
    def labels(self) -> tuple[str, ...]:
        return self.log.labels

    @property
    def converged(self) -> bool:
        """Whether the graph sampler's chains agree on every edge."""
        return bool((self.chain_spread.to_numpy() <= MAX_SPREAD).all())

    @cached_property
    def rates(self) -> pd.DataFrame:
        """One row per intensity of the selected graph, in events per time unit.

        The columns are effect, state, count, duration (plain time), map, mean, the 90% interval from lower to upper,
        prior_only for a state that never occurred, and the Gamma prior's prior_count and prior_duration.
        """
        return rate_table(self._models)

    @property
    def baselines(self) -> pd.DataFrame:
        """Per label, the standard deviation of its multipliers per stream, per part of the period and per stretch.

        It is 0 where the label has none. Those per stretch, for slow drift, act on the edges only.
        """
        kinds = {"stream": "stream_sd", "part": "period_sd", "drift": "drift_sd"}
        rows = [[own.get(kind, math.inf) ** -0.5 for kind in kinds] for own in self.builder.concentrations.values()]
        return pd.DataFrame(rows, index=pd.Index(self.labels, name="effect"), columns=list(kinds.values()))

    @property
    def period(self) -> Any:
        """The period whose parts have their own baselines, or None."""
        return self.builder.cycle and self.log.from_length(self.builder.cycle.period)

    @cached_property
    def model(self) -> Callable[[], None]:
        """The selected graph as a NumPyro model without arguments. Its site "rate" is in the order of `rates`."""
        from bayesgem.gem.inference.model import numpyro_model

        return numpyro_model(self._models)

    def sample(self, draws: int = 1000, *, chains: int = 4, method: str = "auto", seed: int = 0) -> Any:
        """Draw the rates from their posterior, given the selected graph, as ArviZ data.

        Parameters
        ----------
        draws : int
            Per chain. ``posterior["rate"]`` has the dimensions chain, draw and cell, with cells as in `rates`.
        method : {"auto", "nuts", "svi"}
            "auto" draws exactly where a label's posterior is conjugate, and uses NUTS elsewhere.
        """
        from bayesgem.gem.inference.sampling import sample

        return sample(self._models, self.log.streams, draws, chains=chains, method=method, seed=seed)

    def log_likelihood(self, log: Any, *, start: Any = None) -> float:
        """The log-likelihood of another log at the posterior mean. Events before `start` serve as history only.

        The multipliers of streams that the fit has not seen are integrated out.
        """
        return intensity.log_likelihood(self.builder, self.graph, log, start)

    def intensity(self, effect: str, stream: str | None = None) -> pd.DataFrame:
        """A label's fitted rate over time in one stream: start, end and rate."""
        return intensity.intensity(self.builder, self.graph, effect, stream)

    def forecast(self, history: Any, horizon: Any, *, draws: int | None = None, seed: int = 0) -> pd.DataFrame:
        """Each label's count within `horizon` of the end of each stream of `history`: mean and 90% interval."""
        return forecasting.forecast(self.builder, self.graph_draws, history, horizon, draws=draws, seed=seed)

    def simulate(
        self, *, n_streams: int | None = None, duration: Any = None, max_events: int | None = None, seed: int = 0
    ) -> EventLog:
        """Draw new streams from the posterior, by default as many and as long as the fitted ones.

        `max_events` caps each stream, against a model that explodes.
        """
        sizes = {"n_streams": n_streams, "duration": duration, "max_events": max_events}
        return forecasting.simulate_log(self.builder, self.graph_draws, **sizes, seed=seed)

    def check(self, *, draws: int | None = None, seed: int = 0) -> checks.Check:
        """Goodness of fit: time-rescaled residuals, and observed against simulated counts."""
        return checks.check(self.builder, self.graph, draws=draws, seed=seed)

    def separated(self, cause: str, effect: str, given: Iterable[str] = ()) -> bool:
        """Whether, in the selected graph, the past of `cause` tells nothing about `effect` beyond that of `given`."""
        names = [cause, effect, *([given] if isinstance(given, str) else given)]
        cause, effect, *known = (known_name(name, self.labels, "label", "separated()") for name in names)
        return is_separated({label: dict(own) for label, own in self.graph.items()}, cause, effect, known)

    def summary(self) -> display.Summary:
        """The edges, the verdicts on the statements, and what was assumed."""
        log = self.log
        facts = {
            "data": ", ".join(
                map(counted, (log.n_events, log.n_streams, len(self.labels)), ("event", "stream", "label"))
            ),
            "score": self.settings["score"] + (", on the given graph" if self.builder.problem.graph_is_given else ""),
            "time unit": "that of the log" if log.time_unit is None else display.short(log.time_unit),
            "baseline": self._baseline_in_words(),
        }
        tables = {"Edges": self.edges} | ({"Statements": self._verdicts()} if len(self.statements) else {})
        return display.Summary("Graphical event model", facts, self._notes(), tables)

    @property
    def _models(self) -> tuple[LabelModel, ...]:
        return self.builder.models(self.graph)

    def _verdicts(self) -> pd.DataFrame:
        return self.statements.drop(columns=["relation", "cause", "effect"])

    def _baseline_in_words(self) -> str:
        n_streams, n_parts, n_drifts = (self.baselines > 0).sum()
        used = [f"per stream for {counted(n_streams, 'label')}"] if n_streams else []
        if (cycle := self.builder.cycle) is not None:
            period = display.short(self.period)
            used.append(f"per part of a period of {period} ({cycle.n_parts} parts) for {counted(n_parts, 'label')}")
        used += [f"with slow drift for {counted(n_drifts, 'label')}"] if n_drifts else []
        chosen = self.settings["baseline"] == "auto" and self.settings["score"] == "marginal"
        return (", ".join(used) or "shared") + ("; chosen from the data" if chosen else "")

    def _notes(self) -> list[str]:
        notes = notes_on_times(self.builder.problem.timeline)
        if self.dispersion > 1:
            notes.append(f"The model fits roughly, so the evidence for edges is divided by {self.dispersion:g}.")
        if limit := self.settings["window_limit"]:
            longest = display.short(self.log.from_length(limit))
            notes.append(f"Windows above {longest} could not be told from drift. Give max_window= to allow them.")
        if len(self.graph_draws) > 1:
            notes.append("Edges average over graphs and windows; rates and sample() are conditional on these edges.")
        if not self.converged:
            notes.append("The graph sampler's chains disagree on some edges; see chain_spread.")
        return notes
