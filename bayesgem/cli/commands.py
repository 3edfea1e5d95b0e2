"""The commands that learn a model, and the table of all commands."""

import json
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

import bayesgem as bg
from bayesgem.cli.options import FILE, READING, Options, take
from bayesgem.cli.output import (
    check_destination,
    csv_file,
    draws_file,
    fit_file,
    picture_file,
    print_result,
    write_files,
)
from bayesgem.cli.questions import explain, forecast, show
from bayesgem.display import table_text
from bayesgem.errors import DataWarning, InputError
from bayesgem.knowledge import resolve
from bayesgem.messages import counted

_EVENTS = ("stream", "label", "start", "end", "spans", "covariates", "closing", "time_unit", "merge_repeats")


def gem(options: Options) -> None:
    """Learn an event model."""
    run = take(options, "source", "out", "format", "dry_run")
    sampling = take(options, "draws", "chains", "method")
    for name in ("draws", "chains"):
        if sampling.get(name, 1) < 1:
            raise InputError(f"--{name} must be at least 1, not {sampling[name]}.")
    _check_out(run, [run["source"], options.get("spans"), *options.get("knowledge", ())])
    log = bg.read_events(run["source"], **take(options, *READING, *FILE, *_EVENTS))
    _warn_of_assumptions(log)
    if run.get("dry_run"):
        return _describe(log, resolve(options.get("knowledge"), log.labels))
    if "parents" in options:
        options["parents"] = _parents(options["parents"])
    if "prior" in options:
        prior = bg.PoissonPrior if options.get("score") == "bgpi" else bg.GammaPrior
        options["prior"] = prior(count=options["prior"][0], duration=options["prior"][1])
    fit = bg.fit_gem(log, **options)
    files = {"rates.csv": csv_file(_rates(fit))} if "out" in run else {}
    files |= {"covariates.csv": csv_file(fit.covariates)} if len(fit.covariates) else {}
    afterword = ""
    if sampling:
        samples = fit.sample(**sampling, **take(options, "seed"))
        table = _posterior_table(fit, samples)
        files |= {"posterior.csv": csv_file(table), "posterior.nc": draws_file(samples)} if "out" in run else {}
        afterword = f"Posterior of the rates\n{table_text(table)}"
    return _deliver(fit, fit.statements, run, files, afterword)


def dbn(options: Options) -> None:
    """Learn a dynamic Bayesian network."""
    run = take(options, "source", "out", "format", "dry_run", "bootstrap")
    resampling = take(options, "resample", "block_length")
    if resampling and "bootstrap" not in run:
        raise InputError("--resample and --block-length need --bootstrap.")
    if run.get("bootstrap", 1) < 1:
        raise InputError(f"--bootstrap must be at least 1, not {run['bootstrap']}.")
    _check_out(run, [*run["source"], *options.get("knowledge", ())])
    series = bg.read_series(run["source"], **take(options, *READING, *FILE, "recording", "variables", "long"))
    _warn_of_assumptions(series)
    if run.get("dry_run"):
        max_lag = options["max_lag"] if isinstance(options.get("max_lag"), int) else len(series.values)
        return _describe(series, resolve(options.get("knowledge"), series.variables, max_lag=max_lag))
    if "kinds" in options:
        if unclear := [text for text in options["kinds"] if "=" not in text]:
            raise InputError(f"--kinds takes NAME=KIND, such as goal=binary, not {unclear[0]!r}.")
        options["kinds"] = dict(text.rsplit("=", 1) for text in options["kinds"])
    result: Any = bg.fit_dbn(series, **options)
    statements = result.statements
    if "bootstrap" in run:
        result = result.bootstrap(run["bootstrap"], **resampling, **take(options, "seed", "n_jobs", "progress"))
    return _deliver(result, statements, run, {}, "")


def demo(options: Options) -> None:
    """Run both learners on simulated examples."""
    from bayesgem.cli.demo import run_demo

    if options.get("seed", 0) < 0:
        raise InputError(f"--seed must be at least 0, not {options['seed']}.")
    run_demo(**options)


COMMANDS = {"gem": gem, "dbn": dbn, "show": show, "forecast": forecast, "explain": explain, "demo": demo}
_OUTPUTS = (
    *("edges.csv", "ranking.csv", "graph.png", "fit.nc", "verdicts.csv"),
    *("rates.csv", "covariates.csv", "posterior.csv", "posterior.nc"),
)


def _check_out(run: Options, inputs: list[str | None]) -> None:
    if "out" in run:
        check_destination(Path(run["out"]).expanduser(), _OUTPUTS, [Path(path) for path in inputs if path])


def _warn_of_assumptions(data: Any) -> None:
    """Pass on the notes that change the result; nobody sees the summary here unless they ask for it."""
    for note in data.notes:
        if note.startswith(("Dropped", "Left out", "Skipped", "All rows are one stream", "Labels are kept")):
            warnings.warn(note, DataWarning, stacklevel=1)


def _describe(data: Any, statements: tuple[Any, ...]) -> None:
    print(f"{data.summary()}\n\nFirst rows\n{table_text(data.to_frame().head())}")
    if statements:
        print(f"\n{counted(len(statements), 'statement')}")
        print(table_text(pd.DataFrame({"statement": list(map(str, statements))}), 60))


def _parents(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"""--parents must be JSON, such as '{{"D": {{"A": 15}}}}' ({error}).""") from None


def _rates(fit: Any) -> pd.DataFrame:
    """The rates, with the terms of curves in words."""
    from bayesgem.gem.inference.inference_data import term_name

    rates = fit.rates
    is_term = rates["effect"].map(fit.forms == "curves") & (rates["state"].map(lambda state: state != ()))
    return rates.assign(state=rates["state"].mask(is_term, rates["state"][is_term].map(term_name)))


def _posterior_table(fit: Any, samples: Any) -> pd.DataFrame:
    import arviz

    draws = samples.posterior["rate"].to_numpy().reshape(-1, len(fit.rates))
    lower, upper = pd.DataFrame(draws).quantile([0.05, 0.95]).to_numpy()
    table = _rates(fit)[["effect", "state"]].assign(mean=draws.mean(0), sd=draws.std(0), lower=lower, upper=upper)
    table["ess"] = arviz.ess(samples, var_names=["rate"])["rate"].to_numpy()
    if samples.posterior.sizes["chain"] > 1:
        table["r_hat"] = arviz.rhat(samples, var_names=["rate"])["rate"].to_numpy()
    return table


def _deliver(fit: Any, statements: pd.DataFrame, run: Options, files: dict[str, bytes], afterword: str) -> None:
    """Write the files first: a reader of standard output that leaves early must not cost the results."""
    if "out" in run:
        files |= {"edges.csv": csv_file(fit.edges), "ranking.csv": csv_file(getattr(fit, "fit", fit).ranking)}
        files |= {"graph.png": picture_file(fit.plot, ".png"), "fit.nc": fit_file(fit)}
        files |= {"verdicts.csv": csv_file(statements)} if len(statements) else {}
        folder = Path(run["out"]).expanduser()
        write_files(folder, files)
        if stale := [name for name in _OUTPUTS if name not in files and (folder / name).exists()]:
            warnings.warn(f"{folder} still holds {', '.join(stale)} from an earlier run.", DataWarning, stacklevel=1)
    layout = run.get("format", "table")
    print_result(fit, layout)
    if afterword and layout in ("table", "summary"):
        print(f"\n{afterword}")
    contradicted = statements.loc[statements["verdict"] == "contradicted", "statement"]
    if len(contradicted) and layout != "summary":
        count = counted(len(contradicted), "statement")
        warnings.warn(f"The data contradict {count}, such as: {contradicted.iloc[0]}.", DataWarning, stacklevel=1)
