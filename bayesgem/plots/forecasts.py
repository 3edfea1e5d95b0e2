"""Pictures of forecasts, as things are and under an intervention."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesgem.dbn.series.reading import read_series
from bayesgem.display import short
from bayesgem.plots.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    choose,
    describe,
    dot_key,
    interval_rows,
    legend_below,
    name_rows,
    needs,
    new_axes,
    share_column,
    time_axis,
)
from bayesgem.plots.variables import axis_name, observed, single_fit


def event_forecast(
    fit: Any,
    history: Any,
    horizon: Any,
    stream: str | None = None,
    ax: Axes | None = None,
    *,
    do: Mapping[str, Any] | None = None,
    **options: Any,
) -> Axes:
    """Draw the expected number of events of each label within the horizon, its interval, and the chance of any.

    Parameters
    ----------
    fit : GEMFit
    history, horizon, do, **options
        As for ``fit.forecast``. An intervention is drawn beside the forecast without it.
    stream : str, optional
        Needed if the history has several streams.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
    >>> len(bg.plots.event_forecast(fit, log, 30, "s0", do={"A": []}).lines)
    2
    """
    needs(fit, "labels", "event_forecast", "an event model")
    from bayesgem.gem.prediction.histories import aligned

    history = aligned(fit.log, history)
    stream = choose(stream, history.streams, "stream")
    scenarios = _scenarios(do)
    tables = [fit.forecast(history.select(stream), horizon, do=held, **options) for _, _, held in scenarios]
    ax = new_axes(ax, 7.4, 1.8 + (0.2 + 0.1 * len(tables)) * len(fit.labels))
    for table, (_, colour, _), shift in zip(tables, scenarios, (-0.15, 0.15) if do else (0,), strict=True):
        interval_rows(ax, table, colour, shift)
    name_rows(ax, fit.labels)
    share_column(ax, [table["probability"] for table in tables], "chance of at least one")
    keys = [dot_key(colour, "o", name) for name, colour, _ in scenarios]
    legend_below(ax, [*keys, Line2D([], [], color=GREY, alpha=0.5, linewidth=5, label="90% interval")])
    ax.set_xlim(left=0)
    return describe(ax, title=f"Forecast for stream {stream}", x=f"events within a horizon of {short(horizon)}")


def series_forecast(
    fit: Any,
    history: Any,
    steps: int,
    variable: str,
    ax: Axes | None = None,
    *,
    do: Mapping[str, Any] | None = None,
    **options: Any,
) -> Axes:
    """Draw the end of a variable's history and its forecast, with the interval.

    Parameters
    ----------
    fit : DBNFit or DBNEnsemble
    history, steps, do, **options
        As for ``fit.forecast``. An intervention is drawn beside the forecast without it.
    variable : str
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
    >>> fit = bg.fit_dbn(series, max_lag=2)
    >>> len(bg.plots.series_forecast(fit, series, 5, "x0").lines[1].get_ydata())
    6
    """
    single = single_fit(fit, "series_forecast")
    variable = choose(variable, single.variables, "variable")
    history = read_series(single.series if history is None else history, variables=single.variables)
    tables = [fit.forecast(history, steps, do=held, **options) for _, _, held in _scenarios(do)]
    is_recent = (history.recording_index == history.recording_index[-1]) & (
        history.position > history.position[-1] - max(3 * steps, 40)
    )
    past = observed(single, history, variable)[is_recent]
    has_clock = history.times is not None and history.step is not None
    ax = new_axes(ax, 7, 3.8)
    before = time_axis(ax, past.index.get_level_values(-1) if has_clock else history.position[is_recent])
    after = time_axis(ax, history.future_times(steps))
    # The forecast starts from the last observation, so that a single step has a line and a band too.
    times = np.r_[before[-1:], after]
    keys: list[Any] = ax.plot(before, past.to_numpy(), ".-", color=INK, linewidth=1, markersize=3, label="observed")
    for table, (name, colour, _) in zip(tables, _scenarios(do), strict=True):
        rows = table[table["variable"] == variable]
        mean, lower, upper = (np.r_[past.iloc[-1], rows[column]] for column in ("mean", "lower", "upper"))
        keys += ax.plot(
            times, mean, color=colour, linestyle="dashed" if colour == BLUE else "dotted", linewidth=1.8, label=name
        )
        ax.fill_between(times, lower, upper, color=colour, alpha=0.2, linewidth=0)
    band = Patch(color=GREY if do else BLUE, alpha=0.2, label=f"{options.get('level', 0.9):.0%} interval")
    legend_below(ax, [*keys, band], columns=4)
    ax.margins(x=0.01)
    return describe(ax, x="time" if has_clock else "step", y=axis_name(single, variable))


def _scenarios(do: Mapping[str, Any] | None) -> list[tuple[str, str, Mapping[str, Any] | None]]:
    return [("forecast", BLUE, None), *([("with the intervention", ORANGE, do)] if do else [])]
