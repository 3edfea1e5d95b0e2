"""Pictures of an event model's rates and windows."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy import ndimage, stats

from bayesgem.display import short
from bayesgem.errors import InputError
from bayesgem.messages import counted, quoted
from bayesgem.plots.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    choose,
    delay_axis,
    describe,
    legend_below,
    log_axis,
    name_rows,
    needs,
    new_axes,
    plain,
    rate_unit,
    time_axis,
    wrapped,
)

_MAX_ROWS, _DRAWS = 24, 2000


def timeline(
    fit: Any, effect: str, stream: str | None = None, ax: Axes | None = None, *, start: Any = None, end: Any = None
) -> Axes:
    """Draw a label's fitted rate in one stream, above the events of that label and of its parents.

    Parameters
    ----------
    fit : GEMFit
    effect : str
    stream : str, optional
        By default the stream with most events of `effect`.
    start, end : optional
        The part of the stream to show.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
    >>> bg.plots.timeline(fit, "D", "s0", end=100).get_title("left")
    'Fitted rate of D in stream s0'
    """
    needs(fit, "labels", "timeline", "an event model")
    log, effect = fit.log, choose(effect, fit.labels, "label")
    counts = np.bincount(log.stream_index[log.label_index == log.labels.index(effect)], minlength=1)
    stream = log.streams[counts.argmax()] if stream is None else choose(stream, log.streams, "stream")
    part = log.select(stream).between(start, end)
    events, pieces = part.to_frame(), fit.intensity(effect, stream)
    first, last = part.spans["start"].min(), part.spans["end"].max()
    pieces = pieces[(pieces["end"] >= first) & (pieces["start"] <= last)]
    causes = fit.edges.loc[fit.edges["effect"] == effect, "cause"]
    labels = list(dict.fromkeys([effect, *causes[causes.isin(events["label"])]]))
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
    return describe(ax, title=f"Fitted rate of {effect} in stream {stream}", x="time", y=rate_unit(fit))


def prior_posterior(fit: Any, effect: str, ax: Axes | None = None, *, samples: Any = None) -> Axes:
    """Draw the prior and the posterior of a label's rate in each state, or of each term of its curves.

    Both include the statements.

    Parameters
    ----------
    fit : GEMFit
    effect : str
    samples : optional
        The result of ``fit.sample()``. Without it, this label's parameters alone are drawn.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> fit = bg.fit_gem(log, parents={"D": {"A": 15}})
    >>> [name.get_text() for name in bg.plots.prior_posterior(fit, "D").get_yticklabels()][1][:3]
    'A ('
    """
    needs(fit, "labels", "prior_posterior", "an event model")
    effect = choose(effect, fit.labels, "label")
    model, is_curves = fit._models[fit.labels.index(effect)], fit.forms[effect] == "curves"
    counts, durations = model.counts_and_durations
    shown = np.sort(np.argsort(-(counts if is_curves else durations), kind="stable")[:_MAX_ROWS])
    prior, posterior = (np.log10(np.maximum(rates[:, shown], 1e-300)) for rates in _draws(fit, model, samples))
    low, high = np.quantile(posterior, 0.01, axis=0).min(), np.quantile(posterior, 0.999, axis=0).max()
    bounds = np.linspace(max(low, high - 8) - 0.7, high + 0.7, 401)
    rates = 10 ** ((bounds[1:] + bounds[:-1]) / 2)
    ax = new_axes(ax, 7 + 1.5 * is_curves, 1.9 + min(0.55, 0.3 + 2 / len(shown)) * len(shown))
    for row in range(len(shown)):
        for draws, colour, alpha in ((prior, GREY, 0.3), (posterior, BLUE, 0.75)):
            spread = stats.iqr(draws[:, row]) * len(draws) ** -0.2 / (bounds[1] - bounds[0])
            density = ndimage.gaussian_filter1d(np.histogram(draws[:, row], bounds)[0] * 1.0, np.clip(spread, 0.5, 40))
            heights = 0.8 * density / (density.max() or 1)
            ax.fill_between(rates, row + 0.4, row + 0.4 - heights, color=colour, alpha=alpha, linewidth=0)
    names = [_state_name(name, is_curves) for name in model.rate_names]
    name_rows(ax, [f"{names[at]} ({counted(round(counts[at]), 'event')})" for at in shown], max_lines=1)
    log_axis(ax, rates[0], rates[-1])
    keys = [Patch(color=GREY, alpha=0.3, label="prior"), Patch(color=BLUE, alpha=0.75, label="posterior")]
    legend_below(ax, keys, points=44)
    part = f", in {len(shown)} of its {len(names)} {'terms' if is_curves else 'states'}" * (len(shown) < len(names))
    unit = rate_unit(fit) + ", or a factor" * is_curves
    return describe(ax, title=f"Rate of {effect}{part}", x=f"{unit}; each curve is scaled to its peak")


def window_posterior(fit: Any, cause: str, effect: str, ax: Axes | None = None) -> Axes:
    """Draw the posterior probability of each candidate window of an edge, given that the edge exists.

    Parameters
    ----------
    fit : GEMFit
    cause, effect : str
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> fit = bg.fit_gem(log, parents={"D": ["A"]})
    >>> bg.plots.window_posterior(fit, "A", "D").get_xscale()
    'log'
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
    ax, chances = new_axes(ax, 6.4, 3.8), table["probability"].to_numpy()
    levels = [0.001, 0.05, 0.95, 0.999]
    first, lower, upper, last = np.minimum(np.searchsorted(chances.cumsum() / chances.sum(), levels), len(table) - 1)
    shortest, longest = table["window"].iloc[[first, last]]
    margin = (longest / shortest) ** 0.1 if last > first else 2
    windows = delay_axis(ax, table["window"], log_from=shortest / margin, log_to=longest * margin)
    keys = [
        *ax.plot(windows, chances, "o", color=BLUE, markersize=3.5, label="candidate window"),
        ax.axvspan(windows[lower], windows[upper], color=BLUE, alpha=0.12, linewidth=0, label="90% interval"),
    ]
    ax.vlines(windows, 0, chances, color=BLUE, linewidth=1.5)
    ax.set_ylim(bottom=0)
    legend_below(ax, keys)
    title = f"{cause} \u2192 {effect} (edge probability {probability:.2f})"
    return describe(ax, title=title, x="window", y="probability, given the edge")


def _draws(fit: Any, model: Any, samples: Any) -> list[np.ndarray]:
    """Draws of one label's rates from the prior and from the posterior."""
    if samples is None:
        from bayesgem.gem.model.gibbs import draw_prior

        rng = np.random.default_rng(0)
        return [draw_prior(model.posterior, _DRAWS, rng), model.draws(_DRAWS, rng)]
    is_own = np.concatenate([np.full(other.n_rates, other is model) for other in fit._models])
    if samples.posterior["rate"].shape[-1] != len(is_own):
        raise InputError("These samples are not of this fit. Give the result of its sample().")
    return [
        group["rate"].to_numpy().reshape(-1, len(is_own))[:, is_own] for group in (samples.prior, samples.posterior)
    ]


def _state_name(state: Any, is_term: bool) -> str:
    if not is_term:
        return (" + ".join(map(str, state)) or "no parent active") if isinstance(state, tuple) else str(state)
    if not state:
        return "background"
    kind, cause, lower, upper = state
    return f"{cause}: {kind}, " + (f"from {short(lower)}" if upper == np.inf else f"{short(lower)} to {short(upper)}")
