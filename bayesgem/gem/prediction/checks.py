"""Does the fitted model describe the log? Time-rescaled residuals, and predictive checks of the counts."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.display import Summary
from bayesgem.gem.arrays import total_by
from bayesgem.gem.model.average import ModelAverage
from bayesgem.gem.model.measure import integral
from bayesgem.gem.prediction.forecasting import replica, summarise_counts
from bayesgem.gem.prediction.histories import Placed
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


def check(average: ModelAverage, draws: int | None, seed: int, progress: bool | None) -> Check:
    """Compare the fitted log with what the posterior of the selected graph predicts for the same streams."""
    from scipy.stats import kstest

    timeline, rng = average.setting.timeline, np.random.default_rng(whole_number("seed", seed, 0))
    labels, scenario = timeline.labels, replica(replace(average, alternatives=dict.fromkeys(average.selected, ())))
    runs = scenario.run(scenario.number_of_draws(draws, 40, 1000), seed, keep_events=False, progress=progress)
    simulated = np.concatenate([found.counts for found in runs], axis=1)
    residuals = [_residuals(Placed(model, average.setting), rng) for model in average.selected.values()]
    observed = np.stack(
        [np.bincount(timeline.stream_of(ticks), minlength=timeline.n_streams) for ticks in timeline.outcomes], axis=1
    )

    counts = pd.DataFrame({"label": labels, "observed": observed.sum(0), **summarise_counts(simulated.sum(axis=1))})
    names = {"stream": np.repeat(timeline.log.streams, len(labels)), "label": np.tile(labels, timeline.n_streams)}
    stream_counts = pd.DataFrame({**names, "observed": observed.ravel(), **summarise_counts(simulated)})
    tests = np.array([kstest(gaps, "expon") if len(gaps) else (np.nan, np.nan) for gaps in residuals])
    table = pd.DataFrame(
        {
            "label": labels,
            "events": counts["observed"],
            "simulated": counts["mean"],
            "ks": tests[:, 0],
            "p_value": tests[:, 1],
            "count_inside": _is_inside(counts),
            "streams_inside": _is_inside(stream_counts)
            .reshape(observed.shape)[np.unique(timeline.span_stream)]
            .mean(axis=0),
        }
    )
    owner = pd.Index(labels).repeat([len(gaps) for gaps in residuals])
    return Check(pd.DataFrame({"label": owner, "residual": np.concatenate(residuals)}), counts, stream_counts, table)


def _is_inside(counts: pd.DataFrame) -> np.ndarray:
    return counts["observed"].between(counts["lower"], counts["upper"]).to_numpy()


def _residuals(placed: Placed, rng: np.random.Generator) -> np.ndarray:
    """Rescale time by the fitted intensity, and return the gaps between the label's events.

    Three things keep the gaps exponential under a right model. Streams are joined end to end, since dropping the gap
    that each stream's end cuts off would favour short ones. A rounded time is placed at random within its step. And
    the streams' multipliers are drawn from their posterior, since their means would follow each stream too closely.
    """
    point, frailty, timeline = placed.point, placed.model.structure.frailty, placed.setting.timeline
    level, ticks = point.smoothed.mean, placed.layout.outcomes
    if frailty is not None:
        spell, a = np.cumsum(point.smoothed.opens > 0.5) - 1, frailty.concentration
        count, expected = (total_by(spell, values, 0) for values in (point.likelihood.block_counts, point.expected))
        level = (rng.standard_gamma(a + count) / (a + expected))[spell]
    along, step = placed.measure(level), int(timeline.ticks_in(timeline.step(placed.model.effect) or 0))
    first = ticks - min(step, 1)
    lower, upper = integral(along, first), integral(along, first + step)
    return np.diff(np.sort(lower + rng.random(len(ticks)) * (upper - lower)), prepend=0.0)
