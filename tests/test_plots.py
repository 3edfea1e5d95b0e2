"""Each picture shows the fit's own numbers, and draws with names that matplotlib would take for mathematics."""

import itertools
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import same_color
from matplotlib.text import Text

import bayesgem as bg
from bayesgem import plots
from bayesgem.plots.style import BLUE, ORANGE
from tests.small_fits import BYSTANDER, CAUSE, EFFECT, series_frame, small_fit


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def graph_of(labels, rows):
    edges = pd.DataFrame(rows, columns=["cause", "effect", "window", "rate_ratio", "probability", "opinion_only"])
    return SimpleNamespace(labels=labels, edges=edges)


PICTURES = {
    "event_graph": ("gem", lambda fit: ()),
    "edge_map": ("gem", lambda fit: ()),
    "timeline": ("gem", lambda fit: (EFFECT,)),
    "prior_posterior": ("gem", lambda fit: (EFFECT,)),
    "window_posterior": ("gem", lambda fit: (CAUSE, EFFECT)),
    "event_forecast": ("gem", lambda fit: (fit.log, "5h", fit.log.streams[0])),
    "count_check": ("gem", lambda fit: ()),
    "residual_check": ("gem", lambda fit: ()),
    "summary_graph": ("dbn", lambda fit: ()),
    "unrolled_graph": ("dbn_ensemble", lambda fit: ()),
    "response": ("dbn_ensemble", lambda fit: (CAUSE, EFFECT)),
    "series_forecast": ("dbn", lambda fit: (fit.series, 3, CAUSE)),
    "prediction_check": ("dbn", lambda fit: (CAUSE,)),
}


@pytest.mark.parametrize("name", plots.__all__)
def test_a_picture_draws_on_the_given_axes_with_names_as_text(name):
    kind, arguments = PICTURES[name]
    figure, ax = plt.subplots()
    assert getattr(plots, name)(small_fit(kind), *arguments(small_fit(kind)), ax=ax) is ax
    figure.draw_without_rendering()
    named = [text for text in figure.findobj(Text) if CAUSE in text.get_text()]
    assert named
    assert not any(text.get_parse_math() for text in named)
    assert plt.get_fignums() == [figure.number]


def test_raising_and_lowering_differ_in_shape_as_well_as_in_colour():
    ax = plots.event_graph(graph_of(("a", "b"), [("a", "b", 3.0, 4.0, 0.99, False), ("b", "a", 7.0, 0.25, 0.6, True)]))
    lowers, raises = ax.patches
    assert same_color([raises.get_edgecolor(), lowers.get_edgecolor()], [ORANGE, BLUE])
    assert [type(patch.get_arrowstyle()).__name__ for patch in (raises, lowers)] == ["CurveFilledB", "BarAB"]
    assert raises.get_linewidth() > lowers.get_linewidth()
    assert {"\u00d74 for 3\np = 0.99", "\u00d70.25 for 7\np = 0.60"} < {text.get_text() for text in ax.texts}
    names = {text.get_text(): np.array(text.get_position()) for text in ax.texts}
    head = raises.get_path().vertices[-2]
    assert np.hypot(*(head - names["b"])) < np.hypot(*(head - names["a"]))


@pytest.mark.parametrize("n", [1, 2, 12, 30])
def test_long_names_stay_apart_and_inside_the_figure(n):
    labels = tuple(f"Microwave link number {i} has lost its signal" for i in range(n))
    ax = plots.event_graph(
        graph_of(labels, [(labels[i], labels[i * 7 % n], 1.0, 2.0, 1.0, False) for i in range(n)]), edge_labels=False
    )
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len({text.get_text() for text in ax.texts}) == n
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    # Slanted names have large upright boxes, so there only their centres can be told apart.
    scale = 1 if n <= 12 else 0.3
    assert not any(
        a.expanded(scale, scale).overlaps(b.expanded(scale, scale)) for a, b in itertools.combinations(boxes, 2)
    )


def test_an_empty_graph_says_so():
    assert plots.event_graph(graph_of(("a", "b"), [])).get_legend().get_texts()[0].get_text() == "no edges were found"


@pytest.mark.parametrize("kind", ["gem", "dbn", "dbn_ensemble"])
def test_the_heat_map_has_causes_in_rows(kind):
    ax = plots.edge_map(small_fit(kind))
    values = ax.images[0].get_array()
    row, column = np.unravel_index(values.argmax(), values.shape)
    assert (ax.get_yticklabels()[row].get_text(), ax.get_xticklabels()[column].get_text()) == (CAUSE, EFFECT)
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("cause", "effect")


def test_the_unrolled_edge_runs_from_the_past_to_the_present():
    (arrow,) = plots.unrolled_graph(small_fit("dbn")).patches
    vertices = arrow.get_path().vertices
    np.testing.assert_allclose([vertices[0], vertices[-2]], [(-1, 0), (0, 1)], atol=0.25)


def test_curves_are_the_fits_own_numbers():
    gem, dbn = small_fit("gem"), small_fit("dbn")
    stream = gem.log.streams[0]
    np.testing.assert_array_equal(
        plots.timeline(gem, EFFECT, stream).lines[0].get_ydata()[::3], gem.intensity(EFFECT, stream)["rate"]
    )
    np.testing.assert_array_equal(
        plots.response(dbn, CAUSE, EFFECT).lines[0].get_xydata(), dbn.response(CAUSE, EFFECT, 1)
    )
    past, future = plots.series_forecast(dbn, series_frame(), 2, EFFECT).lines
    assert future.get_xdata()[1] == np.datetime64("2024-07-31")
    assert past.get_ydata()[-1] == series_frame()[EFFECT].iloc[-1]
    np.testing.assert_array_equal(
        future.get_ydata()[1:], dbn.forecast(series_frame(), 2).query("variable == @EFFECT")["mean"]
    )
    pairs = plots.prediction_check(dbn, EFFECT).lines[0].get_xydata()
    assert np.corrcoef(pairs.T)[0, 1] > 0.9
    seconds, chances = plots.window_posterior(gem, CAUSE, EFFECT).lines[0].get_xydata().T
    assert seconds @ chances == pytest.approx(7200, rel=0.2)


def test_residuals_leave_the_band_only_if_they_are_not_exponential():
    right = -np.log(np.linspace(0.001, 0.999, 500))
    check = SimpleNamespace(
        residuals=pd.DataFrame({"label": ["right"] * 500 + ["wrong"] * 500, "residual": [*right, *2 * right]})
    )
    is_outside = {
        line.get_label().strip(): np.abs(line.get_ydata()).max() > 1.36 for line in plots.residual_check(check).lines
    }
    assert is_outside == {"right": False, "wrong": True}


def test_a_wrong_fit_or_name_is_refused():
    with pytest.raises(bg.InputError, match="draws a DBN, not a GEMFit"):
        plots.unrolled_graph(small_fit("gem"))
    with pytest.raises(bg.InputError, match="Did you mean '=1"):
        plots.timeline(small_fit("gem"), "=1+2")
    with pytest.raises(bg.InputError, match="lag must be from 0 to 1"):
        plots.edge_map(small_fit("dbn"), lag=4)
    with pytest.raises(bg.InputError, match="Name the stream"):
        plots.event_forecast(small_fit("gem"), small_fit("gem").log, "1h")
    with pytest.raises(bg.InputError, match="There is no variable"):
        plots.response(small_fit("dbn"), BYSTANDER.upper(), EFFECT)
