"""Pictures of an event model's rates, windows, forecasts and fit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import ndimage, stats

from bayesgem.display import short
from bayesgem.errors import InputError
from bayesgem.messages import counted, quoted
from bayesgem.plots.style import (
    BLUE,
    FONT_SIZE,
    GREY,
    INK,
    ORANGE,
    choose,
    describe,
    legend_below,
    log_axis,
    name_rows,
    needs,
    new_axes,
    plain,
    time_axis,
    wrapped,
)

_MAX_STATES = 16
_NAMED_CURVES = [(ORANGE, "solid"), (BLUE, "dashed"), (INK, "dotted")]
_ROUND_DURATIONS = ("1ms", "10ms", "100ms", "1s", "10s", "1min", "10min", "1h", "6h", "1D", "7D", "30D", "365D")


def timeline(
    fit: Any, effect: str, stream: str | None = None, ax: Axes | None = None, *, start: Any = None, end: Any = None
) -> Axes:
    """Draw a label's fitted rate in one stream, above the events of that label and of its parents.

    Parameters
    ----------
    fit : GEMFit
    stream : str, optional
        By default the stream with most events of `effect`.
    start, end : optional
        The part of the stream to show.
    """
    needs(fit, "labels", "timeline", "an event model")
    log, effect = fit.log, choose(effect, fit.labels, "label")
    own = np.bincount(log.stream_index[log.label_index == log.labels.index(effect)], minlength=1)
    stream = log.streams[own.argmax()] if stream is None else choose(stream, log.streams, "stream")
    part = log.select(stream).between(start, end)
    events, pieces = part.to_frame(), fit.intensity(effect, stream)
    first, last = part.spans["start"].min(), part.spans["end"].max()
    pieces = pieces[(pieces["end"] >= first) & (pieces["start"] <= last)]
    causes = fit.edges.loc[fit.edges["effect"] == effect, "cause"]
    labels = list(dict.fromkeys([effect, *causes]))
    ax = new_axes(ax, 8, 3.2 + 0.22 * len(labels))

    # Each piece is drawn from its start to its end, and a third point breaks the line where nothing was observed.
    starts, ends = time_axis(ax, pieces["start"]), time_axis(ax, pieces["end"])
    rate = pieces["rate"].to_numpy()
    joined = np.where(np.r_[starts[1:] == ends[:-1], False][: len(rate)], rate, np.nan)
    times, heights = np.column_stack([starts, ends, ends]).ravel(), np.column_stack([rate, rate, joined]).ravel()
    ax.plot(times, heights, color=ORANGE, linewidth=1.1)
    ax.fill_between(times, heights, color=ORANGE, alpha=0.15, linewidth=0)
    top = 1.05 * rate.max(initial=0) or 1.0
    rows = -0.1 * top * (1 + np.arange(len(labels)))
    for label, row in zip(labels, rows, strict=True):
        when = time_axis(ax, events.loc[events["label"] == label, "time"])
        ax.vlines(when, row - 0.035 * top, row + 0.035 * top, color=ORANGE if label == effect else INK, linewidth=0.8)
    levels = [level for level in ticker.MaxNLocator(4).tick_values(0, top) if level <= top]
    ax.set_yticks(
        [*levels, *rows], [*(short(float(x)) for x in levels), *(wrapped(x, 28, 1) for x in labels)], **plain()
    )
    ax.set_ylim(rows[-1] - 0.07 * top, top)
    ax.spines["left"].set_bounds(0, top)
    ax.tick_params(axis="y", length=0)
    if first < last:
        margin = (last - first) / 100
        ax.set_xlim(*time_axis(ax, [first - margin, last + margin]))
    return describe(ax, title=f"Fitted rate of {effect} in stream {stream}", x="time", y=_rate_unit(fit))


def prior_posterior(fit: Any, effect: str, ax: Axes | None = None, *, samples: Any = None) -> Axes:
    """Draw the prior and the posterior of a label's rate in each state, the statements included in both.

    Parameters
    ----------
    fit : GEMFit
    samples : optional
        The result of ``fit.sample()``, which is called if this is not given.
    """
    needs(fit, "labels", "prior_posterior", "an event model")
    effect = choose(effect, fit.labels, "label")
    samples = fit.sample() if samples is None else samples
    states = fit.rates.reset_index(drop=True).loc[lambda rates: rates["effect"] == effect]
    shown = states.nlargest(_MAX_STATES, "duration").sort_index()
    prior, posterior = (
        np.log10(np.maximum(group["rate"].to_numpy().reshape(-1, len(fit.rates))[:, shown.index], 1e-300))
        for group in (samples.prior, samples.posterior)
    )
    low, high = np.quantile(posterior, 0.01, axis=0).min(), np.quantile(posterior, 0.999, axis=0).max()
    bounds = np.linspace(max(low, high - 8) - 0.7, high + 0.7, 401)
    rates = 10 ** ((bounds[1:] + bounds[:-1]) / 2)
    ax = new_axes(ax, 7, 1.9 + 0.55 * len(shown))
    for row in range(len(shown)):
        for draws, colour, alpha in ((prior, GREY, 0.3), (posterior, BLUE, 0.75)):
            spread = stats.iqr(draws[:, row]) * len(draws) ** -0.2 / (bounds[1] - bounds[0])
            density = ndimage.gaussian_filter1d(np.histogram(draws[:, row], bounds)[0] * 1.0, np.clip(spread, 0.5, 40))
            heights = 0.8 * density / (density.max() or 1)
            ax.fill_between(rates, row + 0.4, row + 0.4 - heights, color=colour, alpha=alpha, linewidth=0)
    name_rows(
        ax,
        [f"{_state_name(s)} ({counted(int(n), 'event')})" for s, n in zip(shown["state"], shown["count"], strict=True)],
    )
    log_axis(ax, rates[0], rates[-1])
    keys = [Patch(color=GREY, alpha=0.3, label="prior"), Patch(color=BLUE, alpha=0.75, label="posterior")]
    legend_below(ax, keys)
    part = f", in its {len(shown)} longest of {len(states)} states" if len(shown) < len(states) else ""
    return describe(ax, title=f"Rate of {effect}{part}", x=f"{_rate_unit(fit)}; each curve is scaled to its peak")


def window_posterior(fit: Any, cause: str, effect: str, ax: Axes | None = None) -> Axes:
    """Draw the posterior probability of each candidate window of an edge, given that the edge exists.

    Parameters
    ----------
    fit : GEMFit
    """
    needs(fit, "labels", "window_posterior", "an event model")
    cause, effect = choose(cause, fit.labels, "label"), choose(effect, fit.labels, "label")
    table, probability = fit.window_probabilities, fit.edge_probabilities.loc[cause, effect]
    table = table[(table["cause"] == cause) & (table["effect"] == effect)]
    if table.empty:
        raise InputError(
            f"The edge {quoted(cause)} -> {quoted(effect)} has probability {probability:.2g}, too little for a "
            "posterior of its window. Choose an edge of fit.edges."
        )
    is_dated = fit.log.time_unit is not None
    windows = (table["window"].dt.total_seconds() if is_dated else table["window"]).to_numpy(float)
    ax = new_axes(ax, 6.4, 3.8)
    chances = table["probability"].to_numpy()
    first, lower, upper, last = np.quantile(windows, [0.001, 0.05, 0.95, 0.999], weights=chances, method="inverted_cdf")
    margin = (last / first) ** 0.1 if last > first else 2
    low, high = first / margin, last * margin
    keys = [
        *ax.plot(windows, chances, "o", color=BLUE, markersize=3.5, label="candidate window"),
        ax.axvspan(lower, upper, color=BLUE, alpha=0.12, linewidth=0, label="90% interval"),
    ]
    ax.vlines(windows, 0, chances, color=BLUE, linewidth=1.5)
    ax.set_ylim(bottom=0)
    log_axis(ax, low, high)
    legend_below(ax, keys)
    if is_dated:
        marks = pd.to_timedelta(list(_ROUND_DURATIONS))
        marks = marks[(marks.total_seconds() >= low) & (marks.total_seconds() <= high)]
        marks = marks if len(marks) > 1 else pd.to_timedelta(np.unique([first, last]), unit="s")
        ax.set_xticks(marks.total_seconds(), [short(mark) for mark in marks])
        ax.set_xticks([], minor=True)
    title = f"{cause} \u2192 {effect} (edge probability {probability:.2f})"
    return describe(ax, title=title, x="window", y="probability, given the edge")


def event_forecast(fit: Any, history: Any, horizon: Any, stream: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the expected number of events of each label within the horizon, with its interval.

    Parameters
    ----------
    fit : GEMFit
    history, horizon
        As for ``fit.forecast``.
    stream : str, optional
        Needed if the history has several streams.
    """
    needs(fit, "labels", "event_forecast", "an event model")
    table = fit.forecast(history, horizon)
    stream = choose(stream, list(table["stream"].unique()), "stream")
    table = table[table["stream"] == stream]
    ax = _intervals(table, ax)
    legend_below(ax, [_dot(BLUE, "o", "expected"), Line2D([], [], color=BLUE, alpha=0.4, lw=5, label="90% interval")])
    ax.set_xlim(left=0)
    return describe(ax, title=f"Forecast for stream {stream}", x=f"events within a horizon of {short(horizon)}")


def count_check(fit: Any, ax: Axes | None = None) -> Axes:
    """Draw each label's observed count against the counts in logs simulated from the fit.

    Parameters
    ----------
    fit : GEMFit, or the result of its ``check()``
    """
    counts = _checked(fit, "count_check").counts
    scale = counts["observed"].clip(lower=1)
    ax = _intervals(counts.assign(**{name: counts[name] / scale for name in ("mean", "lower", "upper")}), ax)
    name_rows(
        ax,
        [f"{wrapped(label, 26, 1)} ({n:,.0f})" for label, n in zip(counts["label"], counts["observed"], strict=True)],
    )
    is_outside = ~counts["observed"].between(counts["lower"], counts["upper"]).to_numpy()
    ax.axvline(1, color=INK, linewidth=0.8)
    ax.plot(np.ones(is_outside.sum()), np.flatnonzero(is_outside), "X", color=ORANGE, markersize=7)
    keys = [_dot(BLUE, "o", "simulated, with 90% interval"), _dot(ORANGE, "X", "observed count outside it")]
    legend_below(ax, keys)
    return describe(ax, title="Predictive check of the counts", x="simulated count over observed count (in brackets)")


def residual_check(fit: Any, ax: Axes | None = None) -> Axes:
    """Draw how far each label's time-rescaled residuals are from the unit exponential that a right model gives.

    The difference between the two distribution functions is scaled by the root of the number of events, so that one
    95% Kolmogorov-Smirnov band serves all labels. The three labels that stray furthest are named.

    Parameters
    ----------
    fit : GEMFit, or the result of its ``check()``
    """
    grid = np.linspace(0, 1, 401)
    curves = {}
    for label, residuals in _checked(fit, "residual_check").residuals.groupby("label")["residual"]:
        uniform = np.sort(stats.expon.cdf(residuals))
        curves[label] = np.sqrt(len(uniform)) * (np.searchsorted(uniform, grid, side="right") / len(uniform) - grid)
    ax = new_axes(ax, 6.4, 4.4)
    limit = stats.kstwobign.ppf(0.95)
    ax.axhspan(-limit, limit, color=GREY, alpha=0.18, linewidth=0)
    keys: list[Any] = [Patch(color=GREY, alpha=0.18, label="95% band")]
    for rank, label in enumerate(sorted(curves, key=lambda label: -np.abs(curves[label]).max())):
        colour, dashes = _NAMED_CURVES[rank] if rank < len(_NAMED_CURVES) else (GREY, "solid")
        look: dict[str, Any] = {"color": colour, "linestyle": dashes, "linewidth": 0.6 if colour == GREY else 1.4}
        # The space keeps a name that starts with an underscore, which a legend would otherwise hide.
        name = "other labels" if colour == GREY else f" {wrapped(label, 30, 1)}"
        keys += ax.plot(grid, curves[label], label=name, zorder=2 + (colour != GREY), **look)
    legend_below(ax, keys[: len(_NAMED_CURVES) + 2], columns=2)
    for text in ax.get_legend().get_texts():  # type: ignore[union-attr]
        text.set(fontsize=FONT_SIZE, **plain())
    ax.set_xlim(0, 1)
    return describe(
        ax, title="Time-rescaled residuals", x="expected share of residuals below", y="excess share \u00d7 \u221aevents"
    )


def _checked(fit: Any, picture: str) -> Any:
    if hasattr(fit, "residuals"):
        return fit
    needs(fit, "labels", picture, "an event model")
    return fit.check()


def _intervals(table: pd.DataFrame, ax: Axes | None) -> Axes:
    ax = new_axes(ax, 6.8, 1.8 + 0.3 * len(table))
    ax.hlines(range(len(table)), table["lower"], table["upper"], color=BLUE, alpha=0.4, linewidth=5)
    ax.plot(table["mean"], range(len(table)), "o", color=BLUE, markersize=5, clip_on=False)
    ax.grid(axis="y", color=GREY, linewidth=0.3, alpha=0.6)
    name_rows(ax, list(table["label"]))
    return ax


def _dot(colour: str, marker: str, label: str) -> Line2D:
    return Line2D([], [], color=colour, marker=marker, linestyle="none", label=label)


def _rate_unit(fit: Any) -> str:
    unit = fit.log.time_unit
    words = {"1d": "day", "1h": "hour", "1min": "minute", "1s": "second"}
    return f"events per {'time unit' if unit is None else words.get(short(unit), short(unit))}"


def _state_name(state: object) -> str:
    if isinstance(state, tuple):
        return " + ".join(map(str, state)) or "no parent active"
    return str(state)
