"""Pictures of a DBN's responses, forecasts and fit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesgem.dbn.series.reading import read_series
from bayesgem.dbn.series.series import Series
from bayesgem.display import short
from bayesgem.errors import InputError
from bayesgem.messages import quoted
from bayesgem.plots.style import BLUE, GREY, INK, choose, describe, legend_below, needs, new_axes, plain, time_axis

_MAX_POINTS = 3000


def response(fit: Any, cause: str, effect: str, lag: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw how an effect responds to the value of a cause, in their own units. An ensemble adds a band.

    The marks along the bottom are the cause's percentiles: where they are sparse, the curve rests on few data.

    Parameters
    ----------
    fit : DBNFit or DBNEnsemble
    lag : int, optional
        By default the lag at which the edge is strongest.
    """
    single = _single(fit, "response")
    cause, effect = choose(cause, single.variables, "variable"), choose(effect, single.variables, "variable")
    if lag is None:
        lag = int(single.strengths.sel(cause=cause, effect=effect).idxmax())
    table = fit.response(cause, effect, lag)
    ax = new_axes(ax, 5.4, 3.8)
    is_discrete, keys = single.kinds[cause] in ("binary", "categorical"), []
    curves = table.groupby("level", sort=False) if "level" in table else [("response", table)]
    for number, (name, curve) in enumerate(curves):
        colour, at = (
            f"C{number}" if "level" in table else BLUE,
            np.arange(len(curve)) if is_discrete else curve["value"],
        )
        keys += ax.plot(
            at, curve["response"], "o" if is_discrete else "-", color=colour, linewidth=1.8, label=str(name)
        )
        if "lower" in table:
            draw: Any = ax.vlines if is_discrete else ax.fill_between
            style = {"color": colour, "alpha": 0.2, "linewidth": 8 * is_discrete, "label": "90% of the resamples"}
            band = draw(at, curve["lower"], curve["upper"], **style)
    keys += [band] if "lower" in table else []
    ax.margins(x=0.15 * is_discrete, y=0.1)
    if is_discrete:
        ax.set_xticks(at, [short(value) for value in curve["value"]], **plain())
    else:
        marks = np.nanpercentile(single.series.values[:, single.series.variables.index(cause)], range(1, 100))
        ax.set_xlim(ax.get_xlim())
        keys += ax.plot(marks, [0.02] * 99, "|", color=GREY, transform=ax.get_xaxis_transform(), label="percentiles")
    legend_below(ax, keys, points=42)
    when = f"t \u2212 {lag}" if lag else "t"
    return describe(ax, x=f"{cause} at {when}", y=f"{_label(single, effect)} at t")


def series_forecast(fit: Any, history: Any, steps: int, variable: str, ax: Axes | None = None) -> Axes:
    """Draw the end of a variable's history and its forecast, with the interval.

    Parameters
    ----------
    fit : DBNFit or DBNEnsemble
    history, steps
        As for ``fit.forecast``.
    """
    single = _single(fit, "series_forecast")
    variable = choose(variable, single.variables, "variable")
    history = read_series(history, variables=single.variables)
    table = fit.forecast(history, steps).loc[lambda rows: rows["variable"] == variable].iloc[-steps:]
    is_recent = (history.recording_index == history.recording_index[-1]) & (
        history.position > history.position[-1] - max(3 * steps, 40)
    )
    past = _observed(single, history, variable)[is_recent]
    has_clock = history.times is not None and history.step is not None
    ax = new_axes(ax, 7, 3.8)
    before = time_axis(ax, past.index.get_level_values(-1) if has_clock else history.position[is_recent])
    after = time_axis(ax, history.future_times(steps))
    # The forecast starts from the last observation, so that a single step has a line and a band too.
    times = np.r_[before[-1:], after]
    mean, lower, upper = (np.r_[past.iloc[-1], table[name]] for name in ("mean", "lower", "upper"))
    keys = [
        *ax.plot(before, past.to_numpy(), ".-", color=INK, linewidth=1, markersize=3, label="observed"),
        *ax.plot(times, mean, color=BLUE, linestyle="dashed", linewidth=1.6, label="forecast"),
        ax.fill_between(times, lower, upper, color=BLUE, alpha=0.2, linewidth=0, label="90% interval"),
    ]
    legend_below(ax, keys)
    ax.margins(x=0.01)
    return describe(ax, x="time" if has_clock else "step", y=_label(single, variable))


def prediction_check(fit: Any, variable: str, ax: Axes | None = None, *, series: Any = None) -> Axes:
    """Draw a variable's observed values against their predictions from the past alone.

    Parameters
    ----------
    fit : DBNFit or DBNEnsemble
    series : optional
        The data to predict; by default those of the fit. Other data give the more honest picture.
    """
    single = _single(fit, "prediction_check")
    variable = choose(variable, single.variables, "variable")
    series = read_series(single.series if series is None else series, variables=single.variables)
    observed, predicted = _observed(single, series, variable).align(single.predict(series)[variable], join="inner")
    pairs = np.column_stack([predicted, observed])
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    spread = pairs[:, 1].var() if len(pairs) else 0
    explained = f" (R\u00b2 = {1 - np.mean(np.diff(pairs) ** 2) / spread:.2f})" if spread else ""
    ax = new_axes(ax, 4.8, 4.6)
    ax.plot(*pairs[:: len(pairs) // _MAX_POINTS + 1].T, ".", color=BLUE, alpha=0.4, markeredgewidth=0)
    middle = sum(ax.get_xlim()) / 2
    ax.axline((middle, middle), slope=1, color=INK, linewidth=0.8)
    return describe(ax, title=f"{variable}{explained}", x="predicted from the past", y="observed")


def _observed(fit: Any, series: Series, variable: str) -> pd.Series:
    """A variable's values on the scale of its predictions."""
    if fit.kinds[variable] == "categorical":
        raise InputError(f"{quoted(variable)} is categorical, and this picture needs numbers. Use plots.response.")
    values, fitted = (
        own.values[:, own.variables.index(variable)]
        for own in (series.with_categories(fit.series.categories), fit.series)
    )
    if fit.kinds[variable] == "binary":
        values = (values - np.nanmin(fitted)) / (np.nanmax(fitted) - np.nanmin(fitted))
    return pd.Series(values, series.index)


def _label(fit: Any, variable: str) -> str:
    return f"probability of {variable}" if fit.kinds[variable] in ("binary", "categorical") else variable


def _single(fit: Any, picture: str) -> Any:
    single = getattr(fit, "fit", fit)
    needs(single, "variables", picture, "a DBN")
    return single
