"""Tables, graphs and HTML: the edge points the right way in each, and names stay text."""

import csv
import html
import io
import pickle
import re

import pandas as pd
import pytest

import bayesgem as bg
from bayesgem.cli.output import csv_text
from bayesgem.display import Summary, short
from bayesgem.progress import progress_bar
from tests.small_fits import BYSTANDER, CAUSE, EFFECT, KINDS, small_fit


@pytest.mark.parametrize("kind", KINDS)
def test_the_edge_points_from_cause_to_effect_in_every_output(kind):
    fit = small_fit(kind)
    assert fit.edges[["cause", "effect"]].to_numpy().tolist() == [[CAUSE, EFFECT]]
    graph = fit.to_networkx()
    assert (list(graph.edges()), set(graph)) == ([(CAUSE, EFFECT)], {CAUSE, EFFECT, BYSTANDER})
    assert graph[CAUSE][EFFECT][0 if kind == "gem" else 1] == fit.edges.iloc[0, 2:].to_dict()
    assert re.findall(r"  (.* -> .*) \[", fit.to_dot()) == [r'"_a\"b$x$" -> "=1+1"']
    assert re.search(f"{re.escape(CAUSE)} +{re.escape(EFFECT)} ", repr(fit))
    assert re.search(rf"<td>{re.escape(CAUSE)}</td>\s*<td>{re.escape(EFFECT)}</td>", html.unescape(fit._repr_html_()))
    assert [patch.get_gid() for patch in fit.plot(ax=new_axes()).patches] == [f"{CAUSE} -> {EFFECT}"]
    assert bg.compare(fit, [(CAUSE, EFFECT)]).tolist() == [1, 1, 1, 0]
    assert bg.compare(fit, [(EFFECT, CAUSE)])["f1"] == 0


def new_axes():
    from matplotlib.figure import Figure

    return Figure().subplots()


def test_a_backslash_in_a_name_is_no_escape_in_dot():
    assert r'"<b>\\n" [label="<b>\\n"]' in small_fit("gem").to_dot()


def test_html_shows_names_as_text():
    page = Summary(BYSTANDER, {BYSTANDER: BYSTANDER}, [BYSTANDER], {BYSTANDER: pd.DataFrame({BYSTANDER: [BYSTANDER]})})
    assert page._repr_html_().count("&lt;b&gt;") == 7
    for data in (small_fit("gem").log, small_fit("dbn").series):
        assert "<b>" not in data._repr_html_()
        assert "&lt;b&gt;" in data._repr_html_()
        assert "mathjax_ignore" in data._repr_html_()


def test_a_summary_is_text_without_control_codes_or_cut_names():
    summary = Summary("Title", {"a": "1"}, [], {"Table": pd.DataFrame({"name": ["\x1b[2Jx" * 30] * 70})})
    assert r"\x1b[2Jx" * 30 in summary
    assert "\x1b" not in summary
    assert summary.endswith("and 10 more rows")
    assert repr(summary) == pickle.loads(pickle.dumps(summary))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.012345, "0.0123"),
        (12345.6, "12346"),
        (float("nan"), "-"),
        (pd.Timedelta("90min"), "1h 30min"),
        (pd.Timedelta("23h 59min 50s"), "1d"),
        (pd.Timedelta("250ms"), "250ms"),
    ],
)
def test_short_values(value, text):
    assert short(value) == text


def test_csv_cells_cannot_run_as_formulas():
    names = ["=1+1", "+a", "-a", "@a", " =a", "\ta", "-1", "a=b", 'a"b', "a\r=1"]
    text = csv_text(pd.DataFrame({"name": names, "value": -0.5}))
    cells = list(csv.reader(io.StringIO(text, newline="")))[1:]
    assert [name for name, _ in cells] == [f"'{name}" for name in names[:6]] + names[6:]
    assert {value for _, value in cells} == {"-0.5"}


def test_compare_counts_a_reversed_edge_once():
    scores = bg.compare([("a", "b"), ("c", "b"), ("a", "d"), ("a", "a")], [("a", "b"), ("b", "c")])
    assert scores.to_dict() == {"precision": 1 / 4, "recall": 1 / 2, "f1": 1 / 3, "shd": 3}
    assert bg.compare([("a", "a"), ("a", "b")], [("a", "b")], self_loops=False)["f1"] == 1
    assert bg.compare([], []).tolist() == [1, 1, 1, 0]
    assert bg.compare([], [("a", "b")]).tolist() == [1, 0, 0, 1]


def test_compare_uses_lags_where_both_graphs_have_them(tmp_path):
    found = pd.DataFrame({"cause": ["1", "1", "3"], "effect": ["2", "2", "2"], "lag": [1, 2, 1]})
    (tmp_path / "truth.csv").write_text("cause,effect,lag\n1,2,1\n2,3,1\n")
    assert bg.compare(found, tmp_path / "truth.csv").tolist() == [1 / 3, 1 / 2, 2 / 5, 3]
    assert bg.compare(found, tmp_path / "truth.csv", by_lag=False).tolist() == [1 / 2, 1 / 2, 1 / 2, 1]
    assert bg.compare(found, pd.DataFrame({"cause": [1], "effect": [2]}))["recall"] == 1
    with pytest.raises(bg.InputError, match="needs a lag"):
        bg.compare(found, [(1, 2)], by_lag=True)


@pytest.mark.parametrize(("enabled", "is_shown"), [(None, False), (False, False), (True, True)])
def test_progress_is_silent_unless_asked_for_or_on_a_terminal(enabled, is_shown, capsys):
    with progress_bar(2, "Working", enabled) as bar:
        bar.update()
    printed = capsys.readouterr()
    assert (printed.out, "Working" in printed.err) == ("", is_shown)
