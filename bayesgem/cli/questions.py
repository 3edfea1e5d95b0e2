"""The commands that put a question to a saved fit."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesgem as bg
from bayesgem.arguments import known_name
from bayesgem.cli.options import FILE, READING, Options, take
from bayesgem.cli.output import check_picture, print_result, print_table, write_picture
from bayesgem.cli.parser import in_shell_terms, number_or_text
from bayesgem.errors import InputError

_EVENTS_ONLY = ("horizon", "until", "draws", "stream", "label", "trees", "stream_column", "label_column", "covariates")
_SERIES_ONLY = ("steps", "level", "variable", "recording", "recording_column", "long")


def show(options: Options) -> None:
    """Print or draw a saved fit."""
    fit, look = _open(options), take(options, "focus", "top", "self_loops")
    if look and "plot" not in options:
        raise InputError("--focus, --top and --self-loops need --plot.")
    if "plot" in options:
        write_picture(Path(options["plot"]), lambda: fit.plot(**look))
    print_result(fit, options.get("format", "summary"))


def forecast(options: Options) -> None:
    """Forecast what follows the fitted data, or other data."""
    fit = _open(options)
    history, asked = _data(fit, options), take(options, "draws", "level", "seed", "progress")
    if "do" in options:
        asked["do"] = dict(_intervention(text, isinstance(fit, bg.GEMFit)) for text in options["do"])
    if isinstance(fit, bg.GEMFit):
        if "horizon" not in options:
            raise InputError("Say how far to look ahead with --horizon, such as 7D, or a number of the log's units.")
        history, horizon = history.between(end=options.get("until")), options["horizon"]
        if "plot" in options and history.n_streams > 1:
            raise InputError("--plot draws one stream. Name it with --stream.")
        table = fit.forecast(history, horizon, **asked)
        return _answer(table, options, lambda: bg.plots.event_forecast(fit, history, horizon, **asked))
    steps, variable = options.get("steps", 1), options.get("variable")
    if "plot" in options and variable is None:
        raise InputError("--plot draws one variable. Name it with --variable.")
    wanted = fit.variables if variable is None else [known_name(variable, fit.variables, "variable")]
    table = fit.forecast(history, steps, **asked).loc[lambda rows: rows["variable"].isin(wanted)]
    return _answer(table, options, lambda: bg.plots.series_forecast(fit, history, steps, wanted[0], **asked))


def explain(options: Options) -> None:
    """Say what led to events, or to one value of a series."""
    fit = _open(options)
    data = _data(fit, options)
    if isinstance(fit, bg.GEMFit):
        table = _chosen_events(fit.explain(data, **take(options, "trees")), fit, options)
    elif "variable" not in options:
        raise InputError("Name the variable whose value to explain with --variable.")
    else:
        time = options.get("time")
        time = (options["recording"], time) if "recording" in options else time
        table = getattr(fit, "fit", fit).explain(data, time, options["variable"], **take(options, "level"))
        if options.get("format") != "csv":
            from bayesgem.plots.explanations import subject

            print(subject(table))
    _answer(table, options, lambda: bg.plots.explanation(table))


def _open(options: Options) -> Any:
    if "plot" in options:
        check_picture(Path(options["plot"]))
    path = Path(options["source"]).expanduser()
    fit = bg.load(path / "fit.nc" if path.is_dir() else path)
    kinds = ["an event model", "a DBN"][:: 1 if isinstance(fit, bg.GEMFit) else -1]
    for name in _SERIES_ONLY if isinstance(fit, bg.GEMFit) else _EVENTS_ONLY:
        if name in options:
            advice = {"steps": " Give --horizon.", "horizon": " Give --steps."}.get(name, "")
            raise InputError(f"--{name.replace('_', '-')} is for {kinds[1]}, and {path} holds {kinds[0]}.{advice}")
    return fit


def _data(fit: Any, options: Options) -> Any:
    """The fitted data, or those of the given file; of a log, the streams that were asked for."""
    roles = ("stream", "time", "label", "recording")
    reading = take(options, *(name for name in (*READING, *FILE, "covariates", "long") if name != "time"))
    reading |= {role: options[f"{role}_column"] for role in roles if f"{role}_column" in options}
    is_events, source = isinstance(fit, bg.GEMFit), options.get("data")
    if source is None and reading:
        raise InputError("The options for reading need a FILE after the fit.")
    try:
        if source is None:
            data = fit.log if is_events else getattr(fit, "fit", fit).series
        elif is_events:
            data = bg.read_events(source, covariates=reading.pop("covariates", list(fit.log.covariates)), **reading)
        else:
            data = bg.read_series(source, variables=fit.variables, **reading)
    except InputError as error:
        # In these commands --stream, --time and --label pick rows, so the columns have options of their own.
        message = re.sub(rf"--({'|'.join(roles)})(?![\w-])", r"--\1-column", in_shell_terms(str(error)))
        raise InputError(message) from None
    return data.select(options["stream"]) if "stream" in options else data


def _intervention(text: str, is_events: bool) -> tuple[str, Any]:
    name, equals, given = text.rpartition("=")
    values = [number_or_text(item.strip()) if item.strip() else None for item in given.split(",")]
    if not equals or not (is_events or given.strip()):
        form = "LABEL=DELAY,DELAY, or LABEL= to block it" if is_events else "VARIABLE=VALUE, or a value for each step"
        raise InputError(f"--do takes {form}, not {text!r}.")
    if is_events:
        return name, [value for value in values if value is not None]
    return name, values[0] if len(values) == 1 else values


def _chosen_events(table: pd.DataFrame, fit: Any, options: Options) -> pd.DataFrame:
    """The rows of the label and of the events nearest to the time; of trees, all that hold such an event."""
    chosen = table
    if "label" in options:
        chosen = chosen[chosen["label"] == known_name(options["label"], fit.labels, "label")]
    if "time" in options and len(chosen):
        times = chosen["time"].dt.tz_convert(None) if fit.log.timezone else chosen["time"]
        distance = np.abs(times.to_numpy() - fit.log.to_time(options["time"]))
        chosen = chosen[distance == distance.min()]
    if "root" in table:
        tree = table.groupby(["stream", "root", "root_time"]).ngroup()
        return table[tree.isin(tree[chosen.index])]
    return chosen


def _answer(table: pd.DataFrame, options: Options, draw: Callable[[], Any]) -> None:
    if "plot" in options:
        write_picture(Path(options["plot"]), draw)
    print_table(table, options.get("format", "table"))
