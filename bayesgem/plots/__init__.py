"""Pictures of fits, in matplotlib. Each function draws on `ax`, or on a new figure, and returns the axes."""

from bayesgem.plots.events import (
    count_check,
    event_forecast,
    prior_posterior,
    residual_check,
    timeline,
    window_posterior,
)
from bayesgem.plots.graphs import edge_map, event_graph, summary_graph, unrolled_graph
from bayesgem.plots.series import prediction_check, response, series_forecast

__all__ = [
    "count_check",
    "edge_map",
    "event_forecast",
    "event_graph",
    "prediction_check",
    "prior_posterior",
    "residual_check",
    "response",
    "series_forecast",
    "summary_graph",
    "timeline",
    "unrolled_graph",
    "window_posterior",
]
