"""Does the fitted model describe the log? Time-rescaled residuals, and predictive checks of the counts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import kstest

from bayesgem.arguments import whole_number
from bayesgem.display import Summary
from bayesgem.gem.prediction.draws import draw_counts, number_of_draws, summarise_counts
from bayesgem.gem.prediction.intensity import Graph
from bayesgem.gem.prediction.schedules import schedule_of
from bayesgem.gem.rates.estimates import estimate
from bayesgem.gem.rates.label_model import LabelModel
from bayesgem.gem.rates.multipliers import expected_counts
from bayesgem.gem.search.model_builder import ModelBuilder
from bayesgem.gem.states.summaries import trace
from bayesgem.messages import listed

_LEVEL = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """How well the selected graph describes the log that it was fitted on.

    Attributes
    ----------
    residuals : DataFrame
        label, residual: the fitted intensity's integral between a label's events. If the model is right these are
        independent and exponential with mean 1.
    counts : DataFrame
        label, observed, and the mean and 90% interval (lower, upper) of its count in logs simulated from the posterior.
    stream_counts : DataFrame
        The same for each stream and label.
    table : DataFrame
        Per label: events, and their simulated mean; ks and p_value, the Kolmogorov-Smirnov test of the residuals, which
        is lenient because the rates were fitted to the same events; count_inside, whether the count is in its interval;
        and streams_inside, the share of streams whose count is, which should be about 0.9 or more.
    """

    residuals: pd.DataFrame
    counts: pd.DataFrame
    stream_counts: pd.DataFrame
    table: pd.DataFrame

    def summary(self) -> Summary:
        misfits = self.table["label"][self.table["p_value"] < _LEVEL / len(self.table)]
        note = f"The model does not describe the timing of {listed(misfits)}." if len(misfits) else None
        return Summary("Fit check", {}, [note or "No label's residuals differ beyond chance."], {"Labels": self.table})

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def check(builder: ModelBuilder, graph: Graph, *, draws: int | None = None, seed: int = 0) -> Check:
    """Compare the fitted log with what the posterior of one graph predicts for the same streams and spans."""
    whole_number("seed", seed, 0)
    timeline, rng = builder.problem.timeline, np.random.default_rng(seed)
    models, labels, schedule = builder.models(graph), timeline.labels, schedule_of(builder, timeline)
    n_draws = number_of_draws(builder, schedule, timeline.n_streams, draws, 40, 1000)
    residuals = [_residuals(builder, model, rng) for model in models]
    simulated = draw_counts(builder, [graph], schedule, timeline, timeline.n_streams, n_draws, rng)
    observed = np.stack([model.stream_counts for model in models], axis=1).astype(np.int64)

    counts = pd.DataFrame({"label": labels, "observed": observed.sum(0), **summarise_counts(simulated.sum(axis=1))})
    names = {"stream": np.repeat(timeline.log.streams, len(labels)), "label": np.tile(labels, timeline.n_streams)}
    stream_counts = pd.DataFrame({**names, "observed": observed.ravel(), **summarise_counts(simulated)})
    tests = np.array([kstest(own, "expon") if len(own) else (np.nan, np.nan) for own in residuals])
    table = pd.DataFrame(
        {
            "label": labels,
            "events": counts["observed"],
            "simulated": counts["mean"],
            "ks": tests[:, 0],
            "p_value": tests[:, 1],
            "count_inside": _is_inside(counts),
            "streams_inside": _is_inside(stream_counts)
            .reshape(observed.shape)[np.unique(schedule.stream)]
            .mean(axis=0),
        }
    )
    owner = pd.Index(labels).repeat([len(own) for own in residuals])
    return Check(pd.DataFrame({"label": owner, "residual": np.concatenate(residuals)}), counts, stream_counts, table)


def _is_inside(counts: pd.DataFrame) -> np.ndarray:
    return counts["observed"].between(counts["lower"], counts["upper"]).to_numpy()


def _residuals(builder: ModelBuilder, model: LabelModel, rng: np.random.Generator) -> np.ndarray:
    """Rescale time by the fitted intensity, and return the gaps between the label's events.

    Three things keep the gaps exponential under a right model. Streams are joined end to end, since dropping the gap
    that each stream's end cuts off would favour short ones. A rounded time is placed at random within its step. And
    the streams' multipliers are drawn from their posterior, since their means would follow each stream too closely.
    """
    timeline, mean = builder.problem.timeline, estimate(model).mean
    clock = builder.clock if model.part_concentration is not None else None
    path = trace(timeline, model.parents, builder.problem.summary).path
    rate = mean.rate[path.state] * timeline.tick
    if (concentration := model.stream_concentration) is not None:
        streams = rng.standard_gamma(concentration + model.stream_counts) / (
            concentration + expected_counts(model, mean)
        )
        rate = rate * streams[timeline.span_stream[path.span]]

    def weighted_ticks(start: np.ndarray, end: np.ndarray, span: np.ndarray) -> np.ndarray:
        if clock is None:
            return (end - start).astype(np.float64)
        area = np.append(0.0, mean.part_multiplier[clock.cycle.slot_part].cumsum())
        cycles, slots = np.divmod([clock.slots(start, span), clock.slots(end, span)], clock.cycle.n_slots)
        lower, upper = np.interp(slots, np.arange(len(area)), area)
        return ((cycles[1] - cycles[0]) * area[-1] + upper - lower) / clock.speed

    before = np.append(0.0, np.cumsum(rate * weighted_ticks(path.start, path.end, path.span)))
    ticks = timeline.outcomes[timeline.labels.index(model.effect)]
    segment = np.searchsorted(path.end, ticks)
    within = weighted_ticks(path.start[segment], ticks, path.span[segment])
    if timeline.rounded:
        within -= rng.random(len(ticks)) * weighted_ticks(ticks - 1, ticks, path.span[segment])
    return np.diff(np.sort(before[segment] + rate[segment] * within), prepend=0.0)
