"""Pictures of how well a model fits and forecasts."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy import stats

from bayesgem.dbn.series.reading import read_series
from bayesgem.display import short
from bayesgem.errors import InputError
from bayesgem.plots.style import (
    BLUE,
    FONT_SIZE,
    GREY,
    INK,
    ORANGE,
    choose,
    describe,
    dot_key,
    has_columns,
    interval_rows,
    legend_below,
    name_rows,
    needs,
    new_axes,
    share_column,
    wrapped,
)
from bayesgem.plots.variables import observed, single_fit

_MAX_POINTS = 3000
_NAMED_CURVES = [(ORANGE, "solid"), (BLUE, "dashed"), (INK, "dotted")]


def backtest(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each label's or variable's forecast error over that of the naive forecast, beside the coverage.

    Parameters
    ----------
    table : DataFrame
        The result of ``backtest()`` of either kind of fit.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
    >>> len(bg.plots.backtest(fit.backtest(30, folds=1)).get_yticks())
    5
    """
    if not has_columns(table, "error", "naive_error", "coverage") or table.empty:
        raise InputError("backtest() draws the table that a fit's backtest() returns.")
    table = table if {"label", "variable"} & set(table.columns) else table.reset_index()
    names = table["label" if "label" in table else "variable"]
    table = table.assign(name=names, ratio=table["error"] / table["naive_error"]).sort_values("ratio")
    ax, rows, ratio = new_axes(ax, 7, 1.9 + 0.27 * len(table)), np.arange(len(table)), table["ratio"].to_numpy()
    right = float(np.clip(1.08 * ratio[np.isfinite(ratio)].max(initial=0), 1.25, 3))
    ax.barh(rows, np.minimum(ratio, right) - 1, 0.6, left=1, color=np.where(ratio <= 1, BLUE, ORANGE))
    for row in np.flatnonzero(~(ratio <= right)).tolist():
        text = f"{short(table['error'].iloc[row])} against {short(table['naive_error'].iloc[row])} "
        ax.text(1, row, text, ha="right", va="center", fontsize=FONT_SIZE - 1, color=INK)
    ax.axvline(1, color=INK, linewidth=0.8)
    ax.set_xlim(0, right)
    name_rows(ax, list(table["name"]), max_lines=1)
    share_column(ax, [table["coverage"]], "coverage of the intervals")
    legend_below(ax, [Patch(color=BLUE, label="better than naive"), Patch(color=ORANGE, label="worse")])
    return describe(ax, title="Backtest", x="error over that of the naive forecast")


def count_check(fit: Any, ax: Axes | None = None) -> Axes:
    """Draw each label's observed count against the counts in logs simulated from the fit.

    Parameters
    ----------
    fit : GEMFit, or the result of its ``check()``
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
    >>> len(bg.plots.count_check(fit.check(draws=50)).get_yticks())
    5
    """
    counts = _checked(fit, "count_check").counts
    scale = counts["observed"].clip(lower=1)
    ax = new_axes(ax, 6.8, 1.8 + 0.3 * len(counts))
    interval_rows(ax, counts[["mean", "lower", "upper"]].div(scale, axis=0))
    name_rows(
        ax,
        [f"{wrapped(label, 26, 1)} ({n:,.0f})" for label, n in zip(counts["label"], counts["observed"], strict=True)],
    )
    is_outside = ~counts["observed"].between(counts["lower"], counts["upper"]).to_numpy()
    ax.axvline(1, color=INK, linewidth=0.8)
    ax.plot(np.ones(is_outside.sum()), np.flatnonzero(is_outside), "X", color=ORANGE, markersize=7)
    keys = [dot_key(BLUE, "o", "simulated, with 90% interval"), dot_key(ORANGE, "X", "observed count outside it")]
    legend_below(ax, keys)
    return describe(ax, title="Predictive check of the counts", x="simulated count over observed count (in brackets)")


def residual_check(fit: Any, ax: Axes | None = None) -> Axes:
    """Draw how far each label's time-rescaled residuals are from the unit exponential that a right model gives.

    The difference between the two distribution functions is scaled by the root of the number of events, so that one
    95% Kolmogorov-Smirnov band serves all labels. The three labels that stray furthest are named.

    Parameters
    ----------
    fit : GEMFit, or the result of its ``check()``
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
    >>> len(bg.plots.residual_check(fit.check(draws=50)).lines)
    5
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
    ax.set_xlim(0, 1)
    return describe(
        ax, title="Time-rescaled residuals", x="expected share of residuals below", y="excess share \u00d7 \u221aevents"
    )


def prediction_check(fit: Any, variable: str, ax: Axes | None = None, *, series: Any = None) -> Axes:
    """Draw a variable's observed values against their predictions from the past alone.

    Parameters
    ----------
    fit : DBNFit or DBNEnsemble
    variable : str
    series : optional
        The data to predict; by default those of the fit. Other data give the more honest picture.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
    >>> fit = bg.fit_dbn(series, max_lag=2)
    >>> bg.plots.prediction_check(fit, "x0").get_ylabel()
    'observed'
    """
    single = single_fit(fit, "prediction_check")
    variable = choose(variable, single.variables, "variable")
    series = read_series(single.series if series is None else series, variables=single.variables)
    seen, predicted = observed(single, series, variable).align(single.predict(series)[variable], join="inner")
    pairs = np.column_stack([predicted, seen])
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    spread = pairs[:, 1].var() if len(pairs) else 0
    explained = f" (R\u00b2 = {1 - np.mean(np.diff(pairs) ** 2) / spread:.2f})" if spread else ""
    ax = new_axes(ax, 4.8, 4.6)
    ax.plot(*pairs[:: len(pairs) // _MAX_POINTS + 1].T, ".", color=BLUE, alpha=0.4, markeredgewidth=0)
    middle = sum(ax.get_xlim()) / 2
    ax.axline((middle, middle), slope=1, color=INK, linewidth=0.8)
    return describe(ax, title=f"{variable}{explained}", x="predicted from the past", y="observed")


def _checked(fit: Any, picture: str) -> Any:
    if hasattr(fit, "residuals"):
        return fit
    needs(fit, "labels", picture, "an event model")
    return fit.check()
