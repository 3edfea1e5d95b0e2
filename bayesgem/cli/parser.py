"""The commands' options. Each is named like the keyword that it sets, and is passed on only if it is given."""

import argparse
import re
import shlex
from typing import Any, NoReturn

from bayesgem import __version__

_EXAMPLES = {
    None: """
  bayesgem demo
  bayesgem gem visits.csv --stream patient --time when --label event --out results
  bayesgem dbn plant.csv --max-lag 3 --bootstrap 100 --out results
  bayesgem show results/fit.nc
  bayesgem forecast results --horizon 7D --do insulin=
  bayesgem explain results --stream 17 --label fever""",
    "gem": """
  bayesgem gem events.csv
  bayesgem gem visits.xlsx --stream patient --time when --label event --dayfirst --dry-run
  bayesgem gem alarms.csv --unit s --spans uptime.csv --max-window 10min
  bayesgem gem stays.csv --covariates age ward --closing discharge --baseline age 1D
  bayesgem gem events.csv --knowledge expert.csv --sample 1000 --out results""",
    "dbn": """
  bayesgem dbn plant.csv --max-lag 3
  bayesgem dbn run1.csv run2.csv --variables flow level valve --max-lag 2 --knowledge expert.csv
  bayesgem dbn plant.csv --max-lag 3 --l1 0.005 --l2 0.01 --threshold 0.3
  bayesgem dbn plant.csv --max-lag 3 --bootstrap 100 --out results""",
    "show": """
  bayesgem show results/fit.nc
  bayesgem show results/fit.nc --plot graph.pdf
  bayesgem show results --plot fever.png --focus fever --top 10
  bayesgem show results/fit.nc --format dot > graph.dot""",
    "forecast": """
  bayesgem forecast results --horizon 7D --stream 17 --do insulin= --plot week.png
  bayesgem forecast results today.csv --horizon 1h --do antibiotic=10min,40min --format csv
  bayesgem forecast network --steps 12 --do valve=3 --variable level --plot level.png""",
    "explain": """
  bayesgem explain results --stream 17 --label fever --time 2026-03-01T08:00
  bayesgem explain results --trees --plot storm.png
  bayesgem explain network --variable level --time 2026-03-01T08:00 --plot spike.png""",
    "demo": """
  bayesgem demo
  bayesgem demo --seed 1""",
}
_FORMATS = ("table", "csv", "dot", "summary")
_FIT = "a file written by --out or save(), or the folder given to --out"
_SWITCHES = {
    "dayfirst=True": "--dayfirst",
    "dayfirst=False": "--monthfirst",
    "drop_invalid=True": "--drop-invalid",
    "merge_repeats=True": "--merge-repeats",
    "stream=False": "--no-stream",
    "time=False": "--no-time",
    "recording=False": "--no-recording",
    "missing=[]": "--no-missing",
    "long=False": "--no-long",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bayesgem: error: {message}. See '{self.prog} --help'.\n")


class _Values(argparse.Action):
    """Take values apart at spaces or commas. A single one stays a scalar, as the keyword expects."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        items = [number_or_text(item.strip()) for value in values for item in value.split(",") if item.strip()]
        setattr(namespace, self.dest, items[0] if len(items) == 1 else items)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands."""
    parser = _Parser(prog="bayesgem", **_help(None, "Learn what drives what over time, and how sure one can be."))
    parser.add_argument("--version", action="version", version=f"bayesgem {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, (purpose, add_options) in _COMMANDS.items():
        sentence = f"{purpose[0].upper()}{purpose[1:]}."
        add_options(
            commands.add_parser(name, help=purpose, argument_default=argparse.SUPPRESS, **_help(name, sentence))
        )
    return parser


def in_shell_terms(message: str) -> str:
    """Turn the keywords in a library's message into the options that set them: stream='id' becomes --stream id."""
    for keyword, switch in _SWITCHES.items():
        message = message.replace(keyword, switch)
    options = set()
    for _, add_options in _COMMANDS.values():
        add_options(parser := argparse.ArgumentParser())
        options.update(re.findall(r"--[\w-]+", parser.format_usage()))

    def rewrite(match: re.Match[str]) -> str:
        option = f"--{match['name'].replace('_', '-')}"
        value = shlex.quote(match["text"]) if match["text"] else match["number"] or ""
        return f"{option} {value}".strip() if option in options else match[0]

    def rewrite_list(match: re.Match[str]) -> str:
        values = [shlex.quote(text or number) for text, number in re.findall(r"'([^']*)'|([^\s,']+)", match[2])]
        if match[1] == "long":
            return " ".join(["--long", *values])
        return " ".join(f"--{match[1]}{'=' if value[0] == '-' else ' '}{value}" for value in values)

    message = re.sub(r"\b(time|missing|long)=\[([^]]+)]", rewrite_list, message)
    return re.sub(r"(?<![\w'(-])(?P<name>[a-z_\d]+)=(?:'(?P<text>[^']+)'|(?P<number>-?[\d.]*\d))?", rewrite, message)


def _help(command: str | None, description: str) -> dict[str, Any]:
    layout = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    return {"description": description, "epilog": f"examples:{_EXAMPLES[command]}", **layout}


def _add_gem_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FILE", help="one row per event: CSV, TSV, Parquet, xlsx or XES")
    add = parser.add_argument_group("columns and observation").add_argument
    add("--stream", metavar="COLUMN", help="whose event it is (found unasked: stream, Case ID, case:concept:name)")
    add("--no-stream", dest="stream", action="store_false", help="all rows are one stream")
    add(
        "--time", metavar="COLUMN", action="append", help="when it happened; give it twice for a date and a time of day"
    )
    add("--label", metavar="COLUMN", action="append", help="what happened (found unasked: label, Activity); repeatable")
    add("--start", metavar="TIME", help="when the observation of every stream began (default: at its first event)")
    add("--end", metavar="TIME", help="when it ended (default: at its last event)")
    add("--spans", metavar="FILE", help="a table of stream, start, end: declares outages and streams without events")
    add("--covariates", metavar="COLUMN", nargs="+", action="extend", help="columns that describe a stream")
    add("--closing", metavar="LABEL", nargs="*", action="extend", help="labels that end a stream (default: found)")
    add("--time-unit", metavar="DURATION", help="the unit of rates for date-times, such as 1h (default: 1D)")
    add("--merge-repeats", action="store_true", help="keep one of the rows with the same stream, time and label")
    _add_file_options(parser)

    add = parser.add_argument_group("model").add_argument
    add(
        "--score", choices=("marginal", "bic", "aic", "bg", "bgpi"), help="default: marginal, which gives probabilities"
    )
    add(
        "--form",
        choices=("auto", "table", "curves"),
        help="a rate per state of the parents, or triggers and factors by delay (default: auto, chosen per label)",
    )
    add("--parents", metavar="JSON", help="""fix the graph and its windows, as in '{"D": {"A": 15, "B": "4h"}}'""")
    add("--windows", metavar="WINDOW", nargs="+", action=_Values, help="the candidate windows, such as 30min 4h 1D")
    add("--max-window", metavar="WINDOW", type=number_or_text, help="the longest window to try")
    add(
        "--window-search",
        choices=("auto", "conditional", "pair"),
        help="how the scores other than marginal choose a window",
    )
    add(
        "--baseline",
        metavar="KIND",
        nargs="+",
        action=_Values,
        help="auto (default), shared, or any of stream, age, drift and periods such as 1D",
    )
    add(
        "--prior",
        metavar=("COUNT", "DURATION"),
        nargs=2,
        type=number_or_text,
        help="a Gamma prior for each rate; under bgpi, split evenly over a label's states",
    )
    add("--kappa", metavar="ODDS", type=float, help="the prior odds of each edge")
    add("--incompatibility", choices=("separate", "pooled"), help="penalise violations one by one (default) or summed")
    add("--sweeps", metavar="N", type=int, help="the length of the graph sampler's chains")

    add = parser.add_argument_group("posterior of the rates").add_argument
    add(
        "--sample",
        "--draws",
        dest="draws",
        metavar="DRAWS",
        type=int,
        nargs="?",
        const=1000,
        help="draw the rates (default: 1000 draws per chain); --out then adds posterior.nc and posterior.csv",
    )
    add("--chains", metavar="N", type=int, help="default: 4")
    add("--method", choices=("auto", "nuts", "svi"), help="default: auto, which draws exactly where it can")
    _add_run_options(parser, "edges.csv, ranking.csv, rates.csv, graph.png and fit.nc")


def _add_dbn_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FILE", nargs="+", help="one row per time; several files are recordings")
    columns = parser.add_argument_group("columns")
    add = columns.add_mutually_exclusive_group().add_argument
    add("--time", metavar="COLUMN", action="append", help="the time column; give it twice for a date and a time of day")
    add("--no-time", dest="time", action="store_false", help="take the rows as equally spaced, in their order")
    add = columns.add_argument
    add("--recording", metavar="COLUMN", action="append", help="the column that tells recordings apart; repeatable")
    add("--no-recording", dest="recording", action="store_false", help="all rows of a file are one recording")
    add("--variables", metavar="COLUMN", nargs="+", action="extend", help="the columns to use (default: all others)")
    add("--long", metavar=("NAMES", "VALUES"), nargs=2, help="the two columns of a table with one row per value")
    add("--no-long", dest="long", action="store_false", help="each column is a variable")
    _add_file_options(parser)

    add = parser.add_argument_group("model").add_argument
    add("--max-lag", metavar="K", type=number_or_text, help="the most steps that an effect can take (default: auto)")
    add(
        "--kinds",
        metavar="NAME=KIND",
        nargs="+",
        action="extend",
        help="continuous, positive, count, binary or categorical, such as goal=binary (default: from the values)",
    )
    add(
        "--baseline",
        metavar="KIND",
        nargs="+",
        action=_Values,
        help="auto (default), shared, or any of recording, drift, hidden and periods such as 1D or 24",
    )
    add("--l1", metavar="X", nargs="+", action=_Values, help="auto (default), a number, or one per lag from lag 0")
    add("--l2", metavar="X", type=number_or_text, help="auto (default) or a number")
    add(
        "--threshold",
        metavar="X",
        nargs="+",
        action=_Values,
        help="for the published method: a strength, or one per lag",
    )
    add("--hidden", metavar="UNITS", nargs="+", action=_Values, help="the units of each hidden layer (default: 10)")
    add("--solver", choices=("auto", "lbfgsb", "device"), help="default: auto")

    add = parser.add_argument_group("stability").add_argument
    add(
        "--bootstrap",
        metavar="N",
        type=int,
        nargs="?",
        const=100,
        help="refit N resamples (default: 100), and add each edge's stability",
    )
    add("--resample", choices=("auto", "blocks", "recordings"), help="what to draw anew (default: auto)")
    add("--block-length", metavar="ROWS", type=int, help="default: chosen from the data")
    _add_run_options(parser, "edges.csv, ranking.csv, graph.png and fit.nc")


def _add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the file, where it is ambiguous").add_argument
    add("--unit", metavar="UNIT", help="numeric times count from 1970 in this unit: D, h, min, s, ms, us or ns")
    add("--dayfirst", action="store_true", help="01/02/2024 is 1 February")
    add("--monthfirst", dest="dayfirst", action="store_false", help="01/02/2024 is 2 January")
    add("--time-format", metavar="FORMAT", help="a strptime format, such as '%%d %%m %%Y'")
    add("--timezone", metavar="ZONE", help="the zone of times without a UTC offset, such as Europe/Berlin")
    add("--missing", metavar="VALUE", nargs="+", action="extend", help="stands for a missing value, such as -9999")
    add(
        "--no-missing", dest="missing", action="store_const", const=[], help="values that look like such codes are real"
    )
    add("--drop-invalid", action="store_true", help="drop and count rows with an empty or impossible time or name")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--header", metavar="ROW", type=int, help="the header's row, from 1; 0 if there is none")
    add("--delimiter", metavar="CHARACTER", type=lambda text: text.replace("\\t", "\t"), help=r"such as ';' or '\t'")
    add("--decimal", metavar="MARK", help="'.' or ','")
    add("--encoding", metavar="NAME", help="for text that is not UTF-8, UTF-16 or Windows-1252")


def _add_run_options(parser: argparse.ArgumentParser, files: str) -> None:
    add = parser.add_argument_group("knowledge and output").add_argument
    add("--knowledge", metavar="FILE", action="append", help="an expert's table of cause, effect, relation; repeatable")
    add("--out", metavar="DIR", help=f"write {files} there, and verdicts.csv if there are statements")
    add("--format", choices=_FORMATS, help="what to print: the edges as a table (default), csv or dot, or a summary")
    add("--dry-run", action="store_true", help="show what was read and assumed, check the statements, and do not fit")
    add("--seed", metavar="N", type=int, help="default: 0")
    add("--n-jobs", metavar="N", type=int, help="workers; the result does not depend on it")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: only if standard error is a terminal")


def _add_show_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FIT", help=_FIT)
    parser.add_argument("--format", choices=_FORMATS, help="a summary (default), or the edges as a table, csv or dot")
    parser.add_argument("--plot", metavar="FILE", help="also draw the graph, as PNG, PDF or SVG by the extension")
    add = parser.add_argument_group("what --plot draws").add_argument
    add("--focus", metavar="NAME", help="only the edges into and out of this label or variable")
    add("--top", metavar="N", type=number_or_text, help="the first N pairs of the ranking, or all of the graph")
    add("--self-loops", action=argparse.BooleanOptionalAction, help="default: only if no pair is left out")


def _add_forecast_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--do", metavar="NAME=VALUES", action="append", help="an intervention, as below; repeatable")
    add("--seed", metavar="N", type=int, help="default: 0")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: only if standard error is a terminal")
    about = "--do A=1h,3h makes A occur exactly then, and --do A= blocks it."
    add = parser.add_argument_group("event models", about).add_argument
    add("--horizon", metavar="DURATION", type=number_or_text, help="how far to look ahead; required")
    add("--stream", metavar="NAME", action="append", help="only this stream; repeatable")
    add("--until", metavar="TIME", type=number_or_text, help="end the history here (default: at each stream's end)")
    add("--draws", metavar="N", type=int, help="simulated futures (default: 100 to 2000)")
    add = parser.add_argument_group(
        "DBNs", "--do x=3 holds x at 3, and --do x=3,4,5 sets it step by step."
    ).add_argument
    add("--steps", metavar="N", type=int, help="default: 1")
    add("--variable", metavar="NAME", help="only this variable")
    add("--level", metavar="SHARE", type=float, help="the intervals' coverage (default: 0.9)")
    _add_question_options(parser, "the history to go on from")


def _add_explain_options(parser: argparse.ArgumentParser) -> None:
    about = "the events nearest to it, or a series' row (default: all events, or the most extreme value)"
    parser.add_argument("--time", metavar="TIME", type=number_or_text, help=about)
    add = parser.add_argument_group("event models").add_argument
    add("--stream", metavar="NAME", action="append", help="only this stream; repeatable")
    add("--label", metavar="NAME", help="only the events of this label")
    add("--trees", action="store_true", help="the whole cascades that hold those events, with their roots")
    add = parser.add_argument_group("DBNs").add_argument
    add("--variable", metavar="NAME", help="whose value to explain; required")
    add("--recording", metavar="NAME", help="the recording that --time is in, if there are several")
    add("--level", metavar="SHARE", type=float, help="the intervals' coverage (default: 0.9)")
    _add_question_options(parser, "the data to explain")


def _add_question_options(parser: argparse.ArgumentParser, data: str) -> None:
    add = parser.add_argument
    add("source", metavar="FIT", help=_FIT)
    add("data", metavar="FILE", nargs="?", help=f"{data} (default: the fitted data)")
    add("--format", choices=_FORMATS[:2], help="default: table")
    add("--plot", metavar="PICTURE", help="also draw the answer, as PNG, PDF or SVG by the extension")
    add = parser.add_argument_group("the columns of FILE, if they are not found unasked").add_argument
    add("--stream-column", metavar="COLUMN")
    for role in ("time", "label", "recording"):
        add(f"--{role}-column", metavar="COLUMN", action="append", help="repeatable")
    add("--covariates", metavar="COLUMN", nargs="*", help="those that the file has (default: all of the fit's)")
    add("--long", metavar=("NAMES", "VALUES"), nargs=2, help="the two columns of a table with one row per value")
    _add_file_options(parser)


def _add_demo_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", metavar="N", type=int, help="draw other example data (default: 0)")


def number_or_text(text: str) -> int | float | str:
    if re.fullmatch(r"[+-]?\d+", text):
        return int(text)
    return float(text) if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text) else text


_COMMANDS = {
    "demo": ("learn both kinds of model from simulated examples, and compare with the truth", _add_demo_options),
    "gem": ("learn a graphical event model from an event log", _add_gem_options),
    "dbn": ("learn a dynamic Bayesian network from regularly sampled series", _add_dbn_options),
    "show": ("print or draw a saved fit", _add_show_options),
    "forecast": ("forecast from a saved fit, as things are or under an intervention", _add_forecast_options),
    "explain": ("say what led to events, or to a value of a series, under a saved fit", _add_explain_options),
}
