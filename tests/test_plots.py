"""Each picture shows the fit's own numbers, and draws with names that matplotlib would take for mathematics."""

from functools import cache
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import bayesgem as bg
from bayesgem import plots
from tests.small_fits import BYSTANDER, CAUSE, EFFECT, event_frame, series_frame, small_fit


@cache
def fit_of(kind):
    return bg.fit_gem(event_frame(), form="curves", time_unit="1h") if kind == "curves" else small_fit(kind)


def row_names(ax):
    return [name.get_text() for name in ax.get_yticklabels()]


PICTURES = [
    ("event_graph", "gem", lambda fit: (fit,)),
    ("event_graph", "curves", lambda fit: (fit,)),
    ("edge_map", "gem", lambda fit: (fit,)),
    ("timeline", "curves", lambda fit: (fit, EFFECT)),
    ("prior_posterior", "gem", lambda fit: (fit, EFFECT)),
    ("prior_posterior", "curves", lambda fit: (fit, EFFECT)),
    ("window_posterior", "gem", lambda fit: (fit, CAUSE, EFFECT)),
    ("window_posterior", "curves", lambda fit: (fit, CAUSE, EFFECT)),
    ("response", "curves", lambda fit: (fit, CAUSE, EFFECT)),
    ("event_forecast", "gem", lambda fit: (fit, fit.log, "5h", fit.log.streams[0])),
    ("count_check", "gem", lambda fit: (fit.check(draws=20),)),
    ("residual_check", "gem", lambda fit: (fit,)),
    ("explanation", "curves", lambda fit: (fit.explain(),)),
    ("explanation", "curves", lambda fit: (fit.explain(trees=True),)),
    ("explanation", "dbn", lambda fit: (fit.explain(None, None, EFFECT),)),
    ("backtest", "gem", lambda fit: (fit.backtest("20h", folds=1),)),
    ("backtest", "dbn", lambda fit: (fit.backtest(1, folds=1),)),
    ("summary_graph", "dbn", lambda fit: (fit,)),
    ("summary_graph", "dbn_ensemble", lambda fit: (fit,)),
    ("unrolled_graph", "dbn_ensemble", lambda fit: (fit,)),
    ("response", "dbn_ensemble", lambda fit: (fit, CAUSE, EFFECT)),
    ("total_effect", "dbn", lambda fit: (fit, CAUSE, EFFECT, 2)),
    ("series_forecast", "dbn", lambda fit: (fit, fit.series, 3, CAUSE)),
    ("prediction_check", "dbn", lambda fit: (fit, CAUSE)),
]


def test_every_picture_is_tried():
    assert {name for name, _, _ in PICTURES} == set(plots.__all__)


@pytest.mark.parametrize(("name", "kind", "arguments"), PICTURES)
def test_a_picture_draws_on_the_given_axes_with_names_as_text(name, kind, arguments):
    figure, ax = plt.subplots()
    assert getattr(plots, name)(*arguments(fit_of(kind)), ax=ax) is ax
    figure.draw_without_rendering()
    named = [text for text in figure.findobj(Text) if CAUSE in text.get_text()]
    assert named
    assert not any(text.get_parse_math() for text in named)
    assert plt.get_fignums() == [figure.number]


def test_the_response_by_delay_is_drawn_in_seconds_and_ends_where_the_effect_does():
    seconds, extra = plots.response(small_fit("gem"), CAUSE, EFFECT).lines[0].get_xydata().T
    assert extra[seconds < 6000] == pytest.approx(0.95, abs=0.15)
    assert not extra[seconds > 8400].any()


def test_prior_posterior_draws_its_own_label_alone_and_agrees_with_the_samples(monkeypatch):
    fit = small_fit("gem")
    samples = fit.sample(500, chains=2)
    monkeypatch.delattr(bg.GEMFit, "sample")
    for ax in (plots.prior_posterior(fit, EFFECT), plots.prior_posterior(fit, EFFECT, samples=samples)):
        outlines = [band.get_paths()[0].vertices for band in ax.collections[1::2]]
        peaks = [outline[outline[:, 1].argmin(), 0] for outline in outlines]
        assert peaks == pytest.approx(fit.rates.query("effect == @EFFECT")["mean"].tolist(), rel=0.15)


def test_an_intervention_is_drawn_beside_the_plain_forecast():
    gem, dbn = small_fit("gem"), small_fit("dbn")
    plain, blocked = (
        line.get_xdata() for line in plots.event_forecast(gem, gem.log, "50h", "s0", do={CAUSE: []}).lines
    )
    cause, effect = map(gem.labels.index, (CAUSE, EFFECT))
    assert (plain[cause], blocked[cause]) == (pytest.approx(5, rel=0.3), 0)
    assert blocked[effect] < plain[effect] / 2
    _, plain, held = (line.get_ydata()[-1] for line in plots.series_forecast(dbn, None, 3, EFFECT, do={CAUSE: 1}).lines)
    assert (plain, held) == pytest.approx((0, 2 * np.tanh(1)), abs=0.3)


def explained(*rows):
    return pd.DataFrame(rows, columns=["stream", "time", "label", "cause", "cause_time", "probability"])


def test_an_explanation_of_events_shows_each_causes_share():
    first = [("s", 5.0, "b", "a", 3.0, 0.5), ("s", 5.0, "b", "a", None, 0.3), ("s", 5.0, "b", None, None, 0.2)]
    ax = plots.explanation(explained(*first))
    assert row_names(ax) == ["a, 2 before", "a, other events", "(background)"]
    assert [bar.get_width() for bar in ax.patches] == [0.5, 0.3, 0.2]
    ax = plots.explanation(explained(*first, ("s", 9.0, "b", None, None, 1.0)))
    assert dict(zip(row_names(ax), ax.containers[0].datavalues, strict=True)) == {"(background)": 0.6, "a": 0.4}
    ax = plots.explanation(explained(*first, ("s", 3.0, "a", None, None, 1.0)))
    np.testing.assert_allclose(ax.images[0].get_array(), [[0, 0.8], [1, 0.2]])
    assert row_names(plots.explanation(explained(("s", 3.0, "a", None, None, 1.0)))) == ["(background)"]


def test_of_several_streams_the_largest_tree_is_drawn_from_its_root():
    rows = [("r", 0.0, "a", None, None, 1), ("s", 1.0, "a", None, None, 1), ("s", 4.0, "b", "a", 1.0, 0.9)]
    ax = plots.explanation(explained(*rows).assign(root="a", root_time=[0.0, 1, 1], tree_size=[1, 2, 2]))
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 0]], [[4, 1]]]
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][[0, -1]], [(1, 0), (4, 1)])


def test_the_steps_of_a_dbns_explanation_add_up_even_if_some_are_joined():
    causes = pd.DataFrame({"cause": [f"x{i}" for i in range(20)], "lag": 1, "contribution": np.arange(20.0) - 8})
    table = pd.concat([causes, pd.DataFrame({"cause": ["baseline", "surprise"], "contribution": [100.0, -3]})])
    ax = plots.explanation(table)
    assert [row_names(ax)[at] for at in (0, 1, -3, -2)] == [
        "(baseline)",
        "x19, lag 1",
        "(6 other causes)",
        "(surprise)",
    ]
    *steps, total = ax.patches
    assert steps[-1].get_x() + steps[-1].get_width() == total.get_width() == 127


def test_a_backtest_shows_ratios_and_keeps_a_label_whose_naive_error_is_zero():
    errors = {"error": [3, 1, 0.2], "naive_error": [2, 4, 0], "coverage": [0.8, 0.9, 1]}
    ax = plots.backtest(pd.DataFrame({"label": ["worse", "better", "never"], **errors}))
    assert row_names(ax) == ["better", "worse", "never"]
    assert [1 + bar.get_width() for bar in ax.patches[:2]] == [0.25, 1.5]
    assert [text.get_text() for text in ax.child_axes[0].get_yticklabels()] == ["90%", "80%", "100%"]
    assert ax.texts[0].get_text() == "0.2 against 0 "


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
    with pytest.raises(bg.InputError, match=r"the table that a fit's explain"):
        plots.explanation(small_fit("gem"))
    with pytest.raises(bg.InputError, match=r"the table that a fit's backtest"):
        plots.backtest(small_fit("gem").edges)
