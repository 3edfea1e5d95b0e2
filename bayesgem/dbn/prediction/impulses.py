"""Generalised impulse responses, after Koop, Pesaran and Potter: paths with an impulse, less twins without it."""

import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.dbn.baselines.calendar import clock_of
from bayesgem.dbn.outcome import Model
from bayesgem.dbn.prediction.forecasts import MAX_FORECAST_VALUES, band, tails
from bayesgem.dbn.prediction.paths import Stepper, correlated_ranks
from bayesgem.dbn.prediction.predictive import Predictive
from bayesgem.dbn.prediction.simulation import N_PATHS, Shocks
from bayesgem.errors import InputError
from bayesgem.messages import quoted
from bayesgem.progress import progress_bar

_N_STARTS = 400
_MOST_VALUES = 10_000_000  # models times inputs times starts


def total_effect(
    fit: Predictive, models: Model, cause: int, effect: int, steps: int, level: float, seed: int, progress: bool | None
) -> pd.DataFrame:
    """All models share their starts and their noise, so that only the models' doubt is left between them."""
    encoding, training, n_columns = fit.encoding, fit.training, len(fit.encoding.variable)
    steps, quantiles = whole_number("steps", steps, 0, MAX_FORECAST_VALUES // n_columns), tails(level)
    rng, (source, target) = (
        np.random.default_rng(whole_number("seed", seed, 0)),
        encoding.first_columns[[cause, effect]],
    )
    for variable in (cause, effect):
        if encoding.kinds[variable] == "categorical":
            raise InputError(
                f"{quoted(encoding.names[variable])} is a category, which has no unit. Compare forecasts with do=."
            )
    if not encoding.scales[source]:
        raise InputError(
            f"{quoted(encoding.names[cause])} did not vary in the fitted series, so its effect is not known."
        )

    stepper = Stepper(fit, models)
    n_starts = int(np.clip(_MOST_VALUES // (len(stepper) * len(training.background)), _N_STARTS // 8, _N_STARTS))
    starts = np.linspace(0, len(training.background_rows), n_starts, endpoint=False).astype(int)
    rows, centre = training.background_rows[starts], encoding.centres.mean(axis=0)
    clock, recording = clock_of(fit.series.index.get_level_values(-1))[rows], fit.series.recording_index[rows]

    def for_all(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (len(stepper), len(values), n_starts))

    def in_units(targets: np.ndarray, column: int, are_means: bool) -> np.ndarray:
        return fit.in_units(targets[:, column, :, None], centre[column], are_means=are_means, columns=[column])[..., 0]

    free = np.full((n_columns, 1), np.nan), np.zeros((n_columns, 1))
    sides, pasts = _impulse(fit, source), [for_all(training.background[n_columns:, starts])] * 2
    effects = np.zeros((steps + 1, len(stepper)))
    with progress_bar(steps + 1, "Simulating", progress) as bar:
        for step in range(steps + 1):
            rank, holds = correlated_ranks(fit.loadings, rng)[:, :n_starts], rng.random((n_columns, n_starts))
            chance = rank, holds, np.full((n_columns, 1), -np.inf)
            offsets = stepper.models.baseline.at(fit.calendar, clock + step * fit.calendar.step, recording)
            limits = stepper.limits(step, training.background[:n_columns].T)
            low, high = (
                stepper.step(
                    past, pasts[0], offsets, Shocks._make([*map(for_all, (*chance, *(free if step else side))), limits])
                )
                for past, side in zip(pasts, sides, strict=True)
            )
            pasts = [low.past, high.past]
            if not step:
                impulse = (in_units(high.targets, source, False) - in_units(low.targets, source, False)).mean(axis=1)
            # The effect's own last draw only adds noise to its mean.
            change = (in_units(high.means, target, True) - in_units(low.means, target, True)).mean(axis=1)
            effects[step] = 1 if cause == effect and not step else change / impulse
            bar.update()
    lower, upper = band(effects.T, quantiles)
    return pd.DataFrame({"step": np.arange(steps + 1), "mean": effects.mean(axis=1), "lower": lower, "upper": upper})


def _impulse(fit: Predictive, column: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The `Shocks`' forced values and nudges, without the impulse and with it."""
    encoding, (forced, nudge) = fit.encoding, np.zeros((2, 2, len(fit.encoding.variable), 1))
    forced += np.nan
    if encoding.are("binary")[column]:
        forced[:, column, 0] = 0, 1
    elif encoding.are("count")[column]:
        nudge[1, column] = 1
    else:
        nudge[:, column, 0] = np.array([-0.5, 0.5]) * max(fit.training.errors.quantiles[column].std(), 1 / N_PATHS)
    return list(zip(forced, nudge, strict=True))
