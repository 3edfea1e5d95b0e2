"""Pictures of fits, in matplotlib. Each function draws on `ax`, or on a new figure, and returns the axes."""

from bayesgem.plots.checks import backtest, count_check, prediction_check, residual_check
from bayesgem.plots.effects import response, total_effect
from bayesgem.plots.events import prior_posterior, timeline, window_posterior
from bayesgem.plots.explanations import explanation
from bayesgem.plots.forecasts import event_forecast, series_forecast
from bayesgem.plots.graphs import edge_map, event_graph, summary_graph, unrolled_graph

__all__ = [
    "backtest",
    "count_check",
    "edge_map",
    "event_forecast",
    "event_graph",
    "explanation",
    "prediction_check",
    "prior_posterior",
    "residual_check",
    "response",
    "series_forecast",
    "summary_graph",
    "timeline",
    "total_effect",
    "unrolled_graph",
    "window_posterior",
]
