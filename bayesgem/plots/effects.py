"""Pictures of what one cause does to one effect."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from bayesgem.display import short
from bayesgem.errors import InputError
from bayesgem.plots.style import (
    BLUE,
    GREY,
    INK,
    choose,
    delay_axis,
    describe,
    legend_below,
    new_axes,
    plain,
    rate_unit,
)
from bayesgem.plots.variables import axis_name, single_fit

# A curve whose longest step ends so many times later than its first gets logarithmic axes.
_WIDE = 50


def response(fit: Any, cause: str, effect: str, lag: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw how an effect responds to a cause: by the delay since an event, or by a variable's value.

    For a DBN the marks along the bottom are the cause's percentiles: where they are sparse, the curve rests on few
    data. An ensemble adds a band.

    Parameters
    ----------
    fit : GEMFit, DBNFit or DBNEnsemble
    cause, effect : str
    lag : int, optional
        For a DBN; by default the lag at which the edge is strongest.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
    >>> bg.plots.response(fit, "A", "D").get_xlabel()
    'delay since A'
    """
    if not hasattr(fit, "labels"):
        return _by_value(fit, cause, effect, lag, ax)
    if lag is not None:
        raise InputError("An event model has no lags. Leave lag= out.")
    table, ax = fit.response(cause, effect), new_axes(ax, 6.4, 3.8)
    delay, mean = table["delay"], table["mean"].to_numpy()
    steps = delay.iloc[:-1][np.diff(mean) != 0]
    is_wide = len(steps) > 0 and steps.iloc[0] * _WIDE < delay.iloc[-1]
    at = delay_axis(ax, delay, **({"log_from": steps.iloc[0] / 3, "log_to": delay.iloc[-1]} if is_wide else {}))
    if (sizes := np.abs(mean[mean != 0])).size and is_wide and sizes.max() > _WIDE * sizes.min():
        ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(max(sizes.min(), sizes.max() / 1e5))))
        ax.yaxis.set_major_formatter(lambda value, _: short(float(value)))
    _curve_with_band(ax, at, table)
    ax.set_xlim(None if is_wide else 0, at[-1])
    title = f"{cause} \u2192 {effect} (edge probability {fit.edge_probabilities.loc[str(cause), str(effect)]:.2f})"
    return describe(
        ax,
        title=title,
        x=f"delay since {cause}" + "; the last step goes on" * bool(mean[-1]),
        y=f"extra {rate_unit(fit)}",
    )


def total_effect(fit: Any, cause: str, effect: str, steps: int = 10, ax: Axes | None = None) -> Axes:
    """Draw the impulse response: how a variable answers one unit of another, through all paths of the graph.

    Parameters
    ----------
    fit : DBNFit or DBNEnsemble
    cause, effect, steps
        As for ``fit.total_effect``.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
    >>> fit = bg.fit_dbn(series, max_lag=2)
    >>> bg.plots.total_effect(fit, "x0", "x1", 3).lines[0].get_xdata().tolist()
    [0, 1, 2, 3]
    """
    single = single_fit(fit, "total_effect")
    table, ax = fit.total_effect(cause, effect, steps), new_axes(ax, 6.4, 3.8)
    _curve_with_band(ax, table["step"].to_numpy(), table, "o" if steps <= _WIDE else "")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    step = single.series.step
    unit = f" of {short(step)}" if isinstance(step, pd.Timedelta) else ""
    title, change = f"{cause} \u2192 {effect}, through all paths", f"change in {axis_name(single, str(effect))}"
    return describe(ax, title=title, x=f"steps{unit} since an impulse", y=f"{change} per unit")


def _curve_with_band(ax: Axes, at: Any, table: pd.DataFrame, marker: str = "") -> None:
    keys = [
        *ax.plot(at, table["mean"], color=BLUE, linewidth=1.8, marker=marker, markersize=4, label="mean"),
        ax.fill_between(at, table["lower"], table["upper"], color=BLUE, alpha=0.2, linewidth=0, label="90% interval"),
    ]
    ax.axhline(0, color=INK, linewidth=0.6)
    legend_below(ax, keys)


def _by_value(fit: Any, cause: str, effect: str, lag: int | None, ax: Axes | None) -> Axes:
    single = single_fit(fit, "response")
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
    return describe(ax, x=f"{cause} at {when}", y=f"{axis_name(single, effect)} at t")
