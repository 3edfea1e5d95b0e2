"""A graph's picture shows the right pairs, with their sign and size, and stays readable."""

import itertools
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import same_color

import bayesgem as bg
from bayesgem import plots
from bayesgem.graphs import to_dot
from bayesgem.plots.style import BLUE, GREY, ORANGE
from tests.small_fits import CAUSE, EFFECT, series_frame, small_fit


def graph_of(labels, rows):
    """Stand in for an event model. A row is cause, effect, size, its margin, and the probability."""
    table = pd.DataFrame(rows, columns=["cause", "effect", "size", "margin", "probability"])
    table = table.astype({"cause": str, "effect": str, "size": float, "margin": float, "probability": float})
    table = table.assign(size_lower=table["size"] - table["margin"], size_upper=table["size"] + table["margin"])
    ratios = {f"rate_ratio{end}": 2 ** table[f"size{end}"] for end in ("", "_lower", "_upper")}
    edges = table.assign(window=3.0, opinion_only=False, **ratios).query("probability > 0.5")
    matrix = (
        table.pivot(index="cause", columns="effect", values="probability").reindex([*labels]).reindex(columns=[*labels])
    )
    return SimpleNamespace(labels=tuple(labels), edges=edges, ranking=table, edge_probabilities=matrix.fillna(0))


def drawn(ax):
    return {tuple(patch.get_gid().split(" -> ")): patch for patch in ax.patches}


def places(ax):
    return {text.get_text(): np.array(text.get_position()) for text in ax.texts}


SIGNED = graph_of(
    "abcd", [("a", "b", 2, 0.5, 1), ("b", "a", -1, 0.5, 0.9), ("b", "c", 0.3, 0.5, 0.8), ("c", "d", 1, 0.1, 0.2)]
)


def test_sign_shows_in_shape_and_colour_and_size_in_width():
    ax = plots.event_graph(SIGNED)
    raises, lowers, unclear = (drawn(ax)[tuple(pair)] for pair in ("ab", "ba", "bc"))
    assert same_color([own.get_edgecolor() for own in (raises, lowers, unclear)], [ORANGE, BLUE, GREY])
    assert [type(patch.get_arrowstyle()).__name__ for patch in (raises, lowers)] == ["CurveFilledB", "BarAB"]
    assert raises.get_linewidth() > lowers.get_linewidth() > unclear.get_linewidth()
    assert {"\u00d74 for 3", "\u00d70.5 for 3\np = 0.90"} < set(places(ax))
    for (cause, effect), patch in drawn(ax).items():
        tail = patch.get_path().vertices[0]
        assert np.hypot(*(tail - places(ax)[cause])) < np.hypot(*(tail - places(ax)[effect]))


def test_an_edge_has_no_sign_if_its_ratio_and_its_size_disagree():
    fit = graph_of("ab", [("a", "b", 2, 0.5, 1)])
    fit.ranking[["size", "size_lower", "size_upper"]] = -2.0, -3.0, -1.0
    assert same_color(plots.event_graph(fit).patches[0].get_edgecolor(), GREY)


def test_dot_has_a_bar_only_for_a_clear_fall():
    fit = graph_of("abc", [("a", "b", -1, 0.5, 1), ("a", "c", -0.3, 0.5, 1)])
    assert ["arrowhead=tee" in line for line in to_dot(fit.labels, fit.edges).splitlines() if "->" in line] == [
        True,
        False,
    ]


def test_the_heat_map_shows_only_clear_signs():
    ax = plots.edge_map(SIGNED)
    assert [text.get_text() for text in ax.texts] == ["+1.00", "\u22120.90", "0.80", "0.20"]
    assert [np.argwhere(~image.get_array().mask).tolist() for image in ax.images[1:]] == [[[0, 1]], [[1, 0]]]


@pytest.mark.parametrize("kind", ["gem", "dbn", "dbn_ensemble"])
def test_the_heat_map_has_causes_in_rows(kind):
    ax = plots.edge_map(small_fit(kind))
    ((row, column),) = np.argwhere(~ax.images[1].get_array().mask)
    assert (ax.get_yticklabels()[row].get_text(), ax.get_xticklabels()[column].get_text()) == (CAUSE, EFFECT)
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("cause", "effect")


def test_a_dbns_sign_is_its_slopes_and_its_width_does_not_depend_on_units():
    fit = bg.fit_dbn(series_frame().assign(**{EFFECT: -1000 * series_frame()[EFFECT]}), max_lag=1)
    keys = [[key.get_text() for key in own.plot().get_legend().get_texts()] for own in (small_fit("dbn"), fit)]
    assert (keys[0][0], keys[1][0]) == ("raises", "lowers")
    assert keys[0][1:] == keys[1][1:]


def test_focus_top_and_self_loops_choose_the_pairs_and_the_rest_are_counted():
    pairs = sorted(itertools.product("abcdefg", repeat=2), key=lambda pair: "g" in pair)
    fit = graph_of("abcdefg", [(*pair, 1, 0.1, 1) for pair in pairs])
    between = [pair for pair in pairs if pair[0] != pair[1]]
    ax = plots.event_graph(fit)
    assert set(drawn(ax)) == {*between[:21], ("a", "g")}
    assert ax.get_title("left") == "Left out: 20 pairs, 7 self-loops"
    assert set(drawn(plots.event_graph(fit, top=4))) == set(between[:4])
    assert set(drawn(plots.event_graph(fit, top=4, self_loops=True))) == set(pairs[:4])
    assert set(drawn(plots.event_graph(fit, focus="c"))) == {pair for pair in pairs if "c" in pair}
    ax = plots.event_graph(fit, focus="c", top=2)
    assert (set(drawn(ax)), ax.get_title("left")) == ({("a", "c"), ("b", "c")}, "Left out: 10 pairs, 1 self-loop")
    ax = plots.event_graph(fit, top="all")
    assert (set(drawn(ax)), ax.get_title("left")) == (set(pairs), "")
    assert [pair for pair, own in drawn(plots.event_graph(SIGNED, top=9)).items() if own.get_alpha() < 1] == [
        ("c", "d")
    ]


def test_a_chain_runs_one_way_although_weak_edges_lead_back():
    forward = [(*pair, 1, 0.1, 1) for pair in itertools.pairwise("dbeac")]
    at = places(plots.event_graph(graph_of("abcde", [("c", "d", 0.2, 0.1, 1), ("a", "b", -3, 0.1, 1), *forward])))
    steps = np.diff([at[name] for name in "dbeac"], axis=0)
    assert (steps[:, 0] > 0).all() or (steps[:, 1] < 0).all()


@pytest.mark.parametrize(("n", "seed"), [(1, 0), (2, 0), *itertools.product((6, 15, 45), range(2))])
def test_names_stay_apart_inside_the_figure_and_clear_of_other_edges(n, seed):
    labels = [f"Microwave link {i} has lost its signal" if i % 2 else str(i) for i in range(n)]
    pairs = sorted(set(map(tuple, np.random.default_rng(seed).choice(labels, (int(1.3 * n), 2)).tolist())))
    ax = plots.event_graph(graph_of(labels, [(*pair, 1, 0.1, 1) for pair in pairs]), top="all", edge_labels=False)
    ax.figure.draw_without_rendering()
    boxes = {text.get_text().replace("\n", " "): text.get_window_extent() for text in ax.texts}
    assert set(boxes) == {name for pair in pairs for name in pair}
    assert all(ax.figure.bbox.contains(*corner) for box in boxes.values() for corner in box.corners())
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes.values(), 2))
    for patch in ax.patches:
        points = ax.transData.transform(patch.get_path().vertices[:-4])
        assert not any(box.count_contains(points) for box in boxes.values())


def test_positions_are_in_the_axes_coordinates_and_a_map_keeps_its_limits():
    pos = {"a": (11.5, 48.1), "b": (13.4, 52.5), "c": (10.0, 53.6), "d": (10.0, 53.6)}
    _, ax = plt.subplots()
    ax.plot([5, 16], [47, 55])
    limits = ax.axis()
    for own in (plots.event_graph(SIGNED, pos=pos, top=4), plots.event_graph(SIGNED, ax, pos=pos)):
        own.figure.draw_without_rendering()
        np.testing.assert_allclose([places(own)[name] for name in pos], list(pos.values()))
    assert ax.axis() == limits


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"focus": "e"}, "no label 'e'"),
        ({"top": 0}, "top must be a whole number from 1 to 300, or 'all'"),
        ({"self_loops": "no"}, "True, False or None"),
        ({"pos": {"a": (0, 0)}}, "no position for 'b', 'c'"),
        ({"pos": dict.fromkeys("abcd", (0, np.nan))}, "two finite numbers"),
        ({"pos": 3}, "two finite numbers"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(bg.InputError, match=message):
        plots.event_graph(SIGNED, **options)


def test_an_empty_graph_says_so():
    assert plots.event_graph(graph_of("ab", [("a", "b", 0, 0, 0.1)])).get_title("left") == "No edges were found"


def test_the_unrolled_edge_runs_from_the_past_to_the_present():
    (arrow,) = plots.unrolled_graph(small_fit("dbn")).patches
    vertices = arrow.get_path().vertices
    np.testing.assert_allclose([vertices[0], vertices[-2]], [(-1, 0), (0, 1)], atol=0.25)
