import io
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import bayesgem as bg
from bayesgem.cli import main
from bayesgem.cli.output import csv_text
from bayesgem.cli.parser import build_parser, in_shell_terms
from tests.small_fits import CAUSE, EFFECT, KINDS, event_frame, series_frame, small_fit


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fits")
    for kind in KINDS:
        small_fit(kind).save(folder / kind)
    return {kind: shlex.quote(str(folder / kind)) for kind in KINDS}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder with one file of each kind; return its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    event_frame().to_csv("events.csv", index=False)
    event_frame().set_axis(["patient", "when", "event"], axis=1).to_csv("visits.csv", sep=";")
    series_frame().to_csv("series.csv")
    pd.DataFrame({"cause": [CAUSE], "effect": [EFFECT], "relation": ["depends"]}).to_csv("expert.csv", index=False)

    def run(command):
        try:
            status = main(shlex.split(command))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_gem_prints_and_writes_what_the_library_finds(run, tmp_path):
    columns = "--stream patient --time when --label event --time-unit 1h"
    status, out, err = run(f"gem visits.csv {columns} --knowledge expert.csv --out a/b --sample 200 --chains 2")
    assert (status, err) == (0, "")
    assert [line.split()[:2] for line in out.splitlines()[:2]] == [["cause", "effect"], [CAUSE, EFFECT]]
    files = contents(tmp_path / "a/b")
    assert set(files) == {
        "edges.csv",
        "ranking.csv",
        "rates.csv",
        "graph.png",
        "fit.nc",
        "verdicts.csv",
        "posterior.csv",
        "posterior.nc",
    }
    assert files["graph.png"].startswith(b"\x89PNG")
    fit, edges = small_fit("gem"), pd.read_csv("a/b/edges.csv")
    pd.testing.assert_frame_equal(bg.load("a/b/fit.nc").edges, fit.edges)
    assert edges.iloc[0, :2].tolist() == [CAUSE, f"'{EFFECT}"]
    assert pd.Timedelta(edges["window"][0]) == fit.edges["window"][0]
    assert pd.read_csv("a/b/ranking.csv")["size"].tolist() == pytest.approx(fit.ranking["size"].tolist())
    assert pd.read_csv("a/b/posterior.csv")["mean"].tolist() == pytest.approx(fit.rates["mean"].tolist(), rel=0.1)
    with xr.open_dataset("a/b/posterior.nc", group="posterior") as posterior:
        assert posterior["rate"].shape == (2, 200, len(fit.rates))
    assert run("show a/b") == (0, f"{bg.load('a/b/fit.nc').summary()}\n", "")
    assert run("show a/b/fit.nc --format csv --plot graph.svg")[1].encode() == files["edges.csv"].replace(b"\r", b"")
    assert "<svg" in (tmp_path / "graph.svg").read_text()


def test_options_reach_the_event_model(run):
    parents = shlex.quote('{"=1+1": {"=1+1": "3h"}}')
    assert run(f"gem events.csv --score bgpi --prior 1 5 --parents {parents} --start 2023-12-31 --out a")[0] == 0
    expected = bg.fit_gem(
        "events.csv",
        score="bgpi",
        prior=bg.PoissonPrior(count=1, duration=5),
        parents={EFFECT: {EFFECT: "3h"}},
        start="2023-12-31",
    )
    pd.testing.assert_frame_equal(bg.load("a/fit.nc").rates, expected.rates)
    assert run("gem events.csv --windows 1h,119min 3h --baseline stream 1D --out b")[0] == 0
    assert bg.load("b/fit.nc").period == pd.Timedelta("1D")
    assert bg.load("b/fit.nc").edges.set_index("effect")["window"][EFFECT] == pd.Timedelta("119min")


def test_curves_covariates_and_closing_labels_reach_the_event_model(run):
    frame = event_frame()
    frame = pd.concat([frame, frame.groupby("stream").tail(1).assign(label="end", time=frame["time"].max())])
    frame.assign(ward=frame["stream"].map({"s0": "a", "s1": "b", "s2": "b"})).to_csv("stays.csv", index=False)
    assert run("gem stays.csv --form curves --baseline age drift --covariates ward --closing end --out a")[0] == 0
    fit = bg.load("a/fit.nc")
    assert (fit.forms[EFFECT], fit.log.closing, fit.settings["baseline"]) == ("curves", ("end",), ["age", "drift"])
    assert set(pd.read_csv("a/covariates.csv")["covariate"]) == {"ward"}
    assert pd.read_csv("a/rates.csv")["state"].str.contains(f"{CAUSE} 0s to ", regex=False).any()
    assert "no column 'ward'" in run("forecast a events.csv --horizon 1h")[2]


def test_forecast_gives_the_librarys_table_for_both_kinds_of_fit(run, saved, tmp_path):
    gem, dbn, cause = small_fit("gem"), small_fit("dbn"), shlex.quote(CAUSE)
    columns = "visits.csv --stream-column patient --time-column when --label-column event"
    asked = f"--horizon 9h --stream s1 --until 2024-01-09 --do {cause}=1h,2h --do '{EFFECT}=' --draws 50 --seed 3"
    history = gem.log.select("s1").between(end="2024-01-09")
    expected = gem.forecast(history, "9h", do={CAUSE: ["1h", "2h"], EFFECT: []}, draws=50, seed=3)
    for data in ("", columns):
        assert run(f"forecast {saved['gem']} {data} {asked} --format csv --plot a.png") == (0, csv_text(expected), "")
    expected = dbn.forecast(None, 2, do={CAUSE: [1, -1]})
    assert run(f"forecast {saved['dbn']} series.csv --steps 2 --do {cause}=1,-1 --format csv")[1] == csv_text(expected)
    status, out, _ = run(
        f"forecast {saved['dbn_ensemble']} --steps 3 --do {cause}=1 --variable '{EFFECT}' --plot b.svg"
    )
    assert (status, len(out.splitlines())) == (0, 4)
    assert {"a.png", "b.svg"} < set(contents(tmp_path))


def test_explain_picks_an_event_a_tree_or_a_value(run, saved, tmp_path):
    gem, dbn = small_fit("gem"), small_fit("dbn")
    trees = gem.explain(trees=True).query("stream == 's1'")
    event = trees.query("label == @EFFECT").nlargest(1, "tree_size").iloc[0]
    command = f"explain {saved['gem']} --stream s1 --label '{EFFECT}' --time '{event.time + pd.Timedelta('1s')}'"
    expected = gem.explain().query("stream == 's1' and time == @event.time")
    assert run(f"{command} --format csv --plot a.png") == (0, csv_text(expected), "")
    assert run(f"{command} --trees --format csv")[1] == csv_text(trees.query("root_time == @event.root_time"))
    assert run(f"explain {saved['gem']}")[1].endswith("more rows; --format csv prints all\n")
    command = f"explain {saved['dbn_ensemble']} --variable '{EFFECT}' --time 2015-03-31"
    assert run(f"{command} --format csv --plot b.png")[1] == csv_text(dbn.explain(None, "2015-03-31", EFFECT))
    assert run(command)[1].startswith(f"Why {EFFECT} was {series_frame()[EFFECT]['2015-03-31']:.3g} at 2015-03-31")
    assert {"a.png", "b.png"} < set(contents(tmp_path))


def test_dbn_with_a_bootstrap(run, tmp_path):
    status, out, err = run("dbn series.csv --max-lag 1 --bootstrap 4 --knowledge expert.csv --out a")
    assert (status, err) == (0, "")
    assert out.splitlines()[1].split()[:3] == [CAUSE, EFFECT, "1"]
    assert set(contents(tmp_path / "a")) == {"edges.csv", "ranking.csv", "graph.png", "fit.nc", "verdicts.csv"}
    assert pd.read_csv("a/edges.csv")["stability"].tolist() == bg.load("a/fit.nc").edges["stability"].tolist() == [1]
    status, out, err = run("dbn series.csv --max-lag 1 --l1 0.01,0.02 --l2 0.01 --threshold 1000 --out a")
    assert (status, out.splitlines()[1]) == (0, "(no edges were found)")
    assert err == "bayesgem: warning: a still holds verdicts.csv from an earlier run.\n"
    assert list(bg.load("a/fit.nc").l1) == [0.01, 0.02]


def test_a_dry_run_shows_what_was_read_and_warnings_are_one_line(run, tmp_path):
    with (tmp_path / "events.csv").open("a") as file:
        file.write("s0,,x\n")
    status, out, err = run("gem events.csv --drop-invalid --dry-run --knowledge expert.csv")
    assert re.search(f"events +{len(event_frame())}\n", out)
    assert "1 statement" in out
    row = len(event_frame()) + 2
    assert (status, err) == (0, f"bayesgem: warning: Dropped 1 row with an empty or impossible time (row {row}).\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("gem absent.csv", "no file 'absent.csv'"),
        ("gem visits.csv", "'patient', 'when', 'event'. Name the right one with --label."),
        ("gem visits.csv --time when --label event", "Give --stream patient, or --no-stream"),
        ("gem events.csv --max-window soon", "not a duration"),
        ("gem events.csv --parents {", "must be JSON"),
        ("gem events.csv --score best", "invalid choice"),
        ("gem events.csv --sample 0", "at least 1"),
        ("gem events.csv --out series.csv/a", "not a folder"),
        ("gem events.csv --knowledge series.csv", "no cause column"),
        ("dbn events.csv --recording stream", "no regular step"),
        ("gem events.csv --closing x", "no label 'x', which --closing names"),
        ("gem events.csv --covariates age", "no column 'age', which --covariates names"),
        ("dbn series.csv --max-lag -1", "max"),
        ("dbn series.csv --block-length 5", "need --bootstrap"),
        ("show events.csv", "not a fit"),
        ("show GEM --top 3", "need --plot"),
        ("show GEM --plot a.png --focus x", "no label 'x'"),
        ("forecast GEM", "--horizon"),
        ("forecast GEM --steps 3", "holds an event model. Give --horizon"),
        ("forecast GEM --horizon 1h --do x", "LABEL= to block it"),
        ("forecast GEM --horizon 1h --do x=", "no label 'x'"),
        ("forecast GEM --horizon 1h --plot a.png", "Name it with --stream"),
        ("forecast GEM visits.csv --horizon 1h", "Name the right one with --label-column."),
        ("forecast DBN --horizon 3", "holds a DBN. Give --steps"),
        ("forecast DBN --do x=", "VARIABLE=VALUE"),
        ("forecast DBN --dayfirst", "need a FILE"),
        ("explain DBN", "--variable"),
        ("explain GEM --plot a.txt", ".png, .pdf or .svg"),
        ("explain GEM --stream x", "no stream 'x'"),
    ],
)
def test_bad_input_exits_2_with_one_message(run, saved, command, message):
    status, out, err = run(command.replace("GEM", saved["gem"]).replace("DBN", saved["dbn"]))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("bayesgem: error: ")
    assert message in err


def test_messages_name_options_but_leave_statements_alone():
    message = "Forbid(cause='a', lag=3) is above max_lag=2. Give stream='Case No', unit='s' or dayfirst=False."
    expected = "Forbid(cause='a', lag=3) is above --max-lag 2. Give --stream 'Case No', --unit s or --monthfirst."
    assert in_shell_terms(message) == expected


def test_a_result_never_replaces_an_input(run, tmp_path):
    (tmp_path / "expert.csv").rename(tmp_path / "edges.csv")
    status, _, err = run("gem events.csv --knowledge edges.csv --out .")
    assert (status, "would replace the input" in err) == (2, True)


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(28, "No space left on device"), 1), (KeyboardInterrupt(), 130)]
)
def test_a_run_that_fails_at_its_last_file_leaves_the_earlier_output(run, failure, status, tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    for name in ("edges.csv", "rates.csv", "graph.png", "fit.nc"):
        (tmp_path / "a" / name).write_text("earlier")
    earlier = contents(tmp_path / "a")

    written = []

    def fail_at_the_fourth(descriptor):
        written.append(descriptor)
        if len(written) == 4:
            raise failure

    monkeypatch.setattr(os, "fsync", fail_at_the_fourth)
    assert run("gem events.csv --score bic --out a")[:2] == (status, "")
    assert contents(tmp_path / "a") == earlier


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_a_disk_that_fills_at_the_draws_ends_the_run_with_a_message(run, tmp_path):
    assert run("gem events.csv --sample 10 --out a")[0] == 0
    earlier = contents(tmp_path / "a")
    limit = 2 * max(map(len, earlier.values()))
    code = f"""import resource, sys, bayesgem.cli
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
sys.exit(bayesgem.cli.main("gem events.csv --sample {limit // 20} --out a".split()))"""
    environment = os.environ | {"PYTHONPATH": str(Path(bg.__file__).parents[1])}
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "bayesgem: error: [Errno 27] File too large")
    assert contents(tmp_path / "a") == earlier


@pytest.mark.parametrize("layout", ["csv", "dot", "table"])
def test_redirected_output_is_utf8_under_any_code_page(run, layout, monkeypatch):
    event_frame().replace(CAUSE, "発熱").to_csv("events.csv")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(file := io.BytesIO(), "cp1252"))
    assert main(["gem", "events.csv", "--format", layout]) == 0
    assert "発熱" in file.getvalue().decode()


def test_the_options_that_a_message_advises_settle_it(run):
    long = series_frame().rename_axis("when").reset_index().melt("when", var_name="site", value_name="level")
    long.assign(level=long["level"].mask(long.index == 3, -9999).mask(long.index == 9, -3e38)).to_csv("long.csv")
    advice = re.search(
        "give (--missing.*); if they are real, give --no-missing", run("dbn long.csv --long site level")[2]
    )
    assert "missing values  2 " in run(f"dbn long.csv --long site level --dry-run {advice[1]}")[1]
    assert "missing values  0 " in run("dbn long.csv --long site level --dry-run --no-missing")[1]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_a_run_without_a_traceback():
    # The child first undoes an ignored Ctrl-C, which it inherits when the tests run in the background.
    code = (
        "import signal, bayesgem.cli as c; signal.signal(signal.SIGINT, signal.default_int_handler); c.main(['demo'])"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        _, err = child.communicate()
    assert (child.returncode, err) == (-signal.SIGINT, b"")


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bayesgem", "gem", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "examples:" in result.stdout
    assert not re.search(r"\b(numpy|pandas|jax)\b", result.stderr)


@pytest.mark.parametrize("command", ["", "gem", "dbn", "show", "forecast", "explain", "demo"])
def test_the_examples_in_the_help_are_valid_commands(run, command):
    examples = run(f"{command} --help")[1].split("examples:\n")[1].splitlines()
    parsed = [build_parser().parse_args(shlex.split(example.split(">")[0])[1:]) for example in examples]
    assert len(parsed) > 1
    assert all(options.command.startswith(command) for options in parsed)


def test_the_demo_scores_both_models_with_and_without_the_expert(run):
    status, out, _ = run("demo")
    assert status == 0
    for section in out.split("True and found edges")[1:]:
        rows = [line.split()[-3:] for line in section.split("\n\n")[0].replace("no edge", "none").splitlines()[2:]]
        for column, name in [(1, "data alone"), (2, "with the expert")]:
            n_true, n_found = sum(row[0] == "edge" for row in rows), sum(row[column] != "-" for row in rows)
            n_right = sum(row[0] == "edge" and row[column] != "-" for row in rows)
            printed = float(re.search(rf"\n +{name} +\S+ +\S+ +(\S+)", section)[1])
            assert printed == pytest.approx(2 * n_right / (n_true + n_found), abs=0.006)
            assert n_right > 0
    assert out.count("Against the truth") == 2
