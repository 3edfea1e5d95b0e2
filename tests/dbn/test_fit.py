import networkx as nx
import numpy as np
import pandas as pd
import pytest
import tqdm

import bayesgem as bg
from bayesgem.simulate.series import lorenz96, random_dbn
from tests.dbn.examples import CATCHMENT_EDGES, PUBLISHED, catchment, edge_set, noise, rate


def test_every_output_points_from_cause_to_effect(fit, ensemble):
    assert list(fit.edges.columns) == [
        "cause",
        "effect",
        "lag",
        "strength",
        "probability",
        "slope",
        "direction_undecided",
    ]
    assert edge_set(ensemble) >= edge_set(fit) >= CATCHMENT_EDGES
    assert fit.strengths.dims == ("lag", "cause", "effect")
    assert list(fit.strengths.cause) == ["rain", "river", "wind", "level"]
    for cube in (fit.strengths, ensemble.stability):
        assert cube.sel(lag=2, cause="rain", effect="river") > 0.9
        assert cube.sel(lag=2, cause="river", effect="rain") < 0.3
    assert set(fit.to_networkx().edges(keys=True)) == edge_set(fit)
    assert fit.ranking.set_index(["cause", "effect"]).head(3).index.isin([("rain", "river")]).any()
    assert '"rain" -> "river"' in fit.to_dot()
    assert '"river" -> "rain"' not in fit.to_dot()
    assert np.ptp(fit.response("rain", "river", 2)["response"]) > 30
    assert np.ptp(fit.response("river", "rain", 2)["response"]) < 1
    assert ["rain", "river", "2"] in [line.split()[:3] for line in repr(fit).splitlines()]


def test_the_defaults_give_exactly_the_true_graph():
    assert rate(lambda seed: edge_set(bg.fit_dbn(catchment(seed=seed), max_lag=2)) == CATCHMENT_EDGES, 20) >= 0.9


def test_the_published_method_finds_every_true_edge():
    assert rate(lambda seed: edge_set(bg.fit_dbn(catchment(seed=seed), max_lag=2, **PUBLISHED)) >= CATCHMENT_EDGES) == 1


def test_edges_are_the_strengths_above_the_threshold(fit):
    table = fit.strengths.to_dataframe().reset_index().query("strength > @fit.threshold")
    assert set(zip(table.cause, table.effect, table.lag, strict=True)) == edge_set(fit)
    assert fit.converged
    assert len(fit.rejected)
    assert fit.rejected["strength"].max() <= fit.threshold


def test_rejected_edges_fall_short_of_the_evidence_they_need():
    fit = bg.fit_dbn(catchment(), max_lag=2)
    assert (fit.rejected["evidence"] < fit.rejected["needed"]).all()
    assert fit.rejected["evidence"].is_monotonic_decreasing
    assert fit.evidence.sel(lag=2, cause="rain", effect="river") > 100
    assert (fit.rejected["strength"] == 0).all()
    assert (fit.l1, fit.l2, fit.threshold) == (0, 0.0005, 0)
    published = bg.fit_dbn(catchment(), max_lag=2, threshold=0.3)
    assert (published.l1, published.l2) == (0.0071, 0.014)


@pytest.mark.parametrize("case", ["index_10_1", "additive_10_2", "poisson_10_1"])
def test_the_published_settings_reach_the_authors_objective(shared_data, case):
    folder = shared_data / "series" / "simulated"
    reference = pd.read_csv(folder / "reference.csv", index_col="case").loc[case]
    fit = bg.fit_dbn(folder / case / "series.csv", max_lag=3, **PUBLISHED)
    assert 0.98 < fit.objective / reference["objective"] < 1.002
    assert bg.compare(fit.edges, folder / case / "truth.csv")["f1"] > reference["f1"] - 0.05


@pytest.mark.study
@pytest.mark.parametrize(("kind", "floor"), [("additive", 0.88), ("index", 0.9), ("poisson", 0.7)])
def test_defaults_recover_a_random_network(kind, floor):
    cases = [random_dbn(kind, seed=seed) for seed in range(11, 15)]
    assert np.mean([bg.compare(bg.fit_dbn(series, max_lag=3), truth)["f1"] for series, truth in cases]) > floor


@pytest.mark.study
def test_second_hand_effects_in_a_flow_are_left_out():
    cases = [lorenz96(seed=seed) for seed in range(3)]
    fits = [bg.fit_dbn(series, max_lag=1) for series, _ in cases]
    assert np.mean([bg.compare(fit, truth)["f1"] for fit, (_, truth) in zip(fits, cases, strict=True)]) > 0.97
    assert any(np.isinf(fit.rejected["needed"]).any() for fit in fits)


def test_a_weak_straight_effect_beside_a_strong_curved_one_is_kept():
    def holds(seed):
        series = noise(seed=seed)
        series["d"] = 0.5 * series["d"] + (2 * series["a"] ** 2 + 0.2 * series["b"]).shift(1, fill_value=0)
        return edge_set(bg.fit_dbn(series, max_lag=2)) == {("a", "d", 1), ("b", "d", 1)}

    assert rate(holds) >= 0.8


@pytest.mark.study
def test_more_rows_do_not_turn_misfit_into_edges():
    cases = [random_dbn("additive", n_variables=4, n_rows=12_000, max_lag=1, seed=seed) for seed in range(2)]
    assert np.mean([bg.compare(bg.fit_dbn(series, max_lag=1), truth)["f1"] for series, truth in cases]) >= 0.9


def test_a_long_series_shows_a_weak_linear_effect_also_beside_a_curved_one():
    series = noise(12_000).assign(b=lambda frame: frame.b + 0.06 * frame.a.shift(1, fill_value=0))
    linear, curved = (
        bg.fit_dbn(data, max_lag=1) for data in (series, series.assign(d=series.d + np.tanh(2 * series.c)))
    )
    assert edge_set(linear) == {("a", "b", 1)}
    assert "as if on" not in " ".join(linear.notes)
    assert edge_set(curved) == {("a", "b", 1), ("c", "d", 0)}
    assert "into 2 variables were weighed as if on 2,000 rows" in " ".join(curved.notes)


@pytest.mark.parametrize("shape", [lambda x: np.tanh(2 * x), lambda x: 0.3 * x**3], ids=["level", "steep"])
def test_a_rising_curve_orients_its_edge(shape):
    """A line fits either way round, so the search has to try a curve for both."""

    def holds(seed):
        series = noise(seed=seed).assign(d=lambda frame: frame.d + shape(frame.c))
        return edge_set(bg.fit_dbn(series, max_lag=2)) == {("c", "d", 0)}

    assert rate(holds) >= 0.8


def test_a_weak_shortcut_beside_a_strong_linear_path_is_kept():
    series = noise()
    for row in range(1, len(series)):
        a, b, c, _ = series.iloc[row - 1]
        series.iloc[row, :3] += [0.5 * a, 0.5 * b + 2 * a, 0.5 * c + 2 * b + 0.4 * a]
    assert ("a", "c", 1) in edge_set(bg.fit_dbn(series, max_lag=2))


@pytest.mark.study
@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        (lambda s: s.a.shift(1) ** 2, {("a", "d", 1)}),
        (lambda s: s.a**2, {("a", "d", 0)}),
        (lambda s: s.a * s.b, {("a", "d", 0), ("b", "d", 0)}),
        (lambda s: s.a.shift(1) * s.b.shift(2), {("a", "d", 1), ("b", "d", 2)}),
        (lambda s: np.sin(2 * s.a.shift(2)), {("a", "d", 2)}),
    ],
    ids=["square", "instant square", "instant product", "product", "wave"],
)
def test_effects_without_any_correlation_are_found(effect, expected):
    def holds(seed):
        series = noise(seed=seed)
        series["d"] += effect(series).fillna(0)
        return edge_set(bg.fit_dbn(series, max_lag=2)) == expected

    assert rate(holds) >= 0.8


@pytest.mark.study
@pytest.mark.parametrize("lag", [0, 1])
def test_one_random_walk_driving_the_changes_of_another_is_found(lag):
    def holds(seed):
        steps = noise(seed=seed)
        steps["b"] += 0.5 * steps["a"].shift(lag, fill_value=0)
        edges = bg.fit_dbn(steps.cumsum(), max_lag=2).edges.query("cause != effect")
        return set(edges["cause"]) | set(edges["effect"]) == {"a", "b"} and sorted(edges["lag"]) == [lag, lag + 1]

    assert rate(holds) >= 0.8


@pytest.mark.study
def test_a_switch_that_is_rarely_on_is_found():
    def holds(seed):
        series = noise(seed=seed)
        series["a"] = series.index.isin(np.random.default_rng(seed).choice(490, 6) + 5).astype(float)
        series["b"] += 8 * series["a"].shift(1, fill_value=0)
        return edge_set(bg.fit_dbn(series, max_lag=2)) == {("a", "b", 1)}

    assert rate(holds) >= 0.9


@pytest.mark.study
@pytest.mark.parametrize("shape", ["uniform", "laplace", "gumbel"])
def test_noise_that_is_not_normal_orients_a_linear_edge(shape):
    def holds(seed):
        series = pd.DataFrame(getattr(np.random.default_rng(seed), shape)(size=(500, 4)), columns=list("abcd"))
        series["b"] += 0.8 * series["a"]
        return bg.fit_dbn(series, max_lag=2).edge_probabilities.sel(cause="a", effect="b", lag=0) > 0.95

    assert rate(holds) >= 0.8


@pytest.mark.parametrize("solver", ["lbfgsb", "device"])
def test_lag_zero_is_acyclic_at_any_threshold(solver):
    series = noise().add(noise(seed=1)["a"], axis=0)
    edges = bg.fit_dbn(series, max_lag=2, l1=1e-4, l2=0.01, threshold=0, solver=solver).edges.query("lag == 0")
    assert len(edges) == 6
    assert nx.is_directed_acyclic_graph(nx.DiGraph(zip(edges.cause, edges.effect, strict=True)))


@pytest.mark.parametrize(
    "options",
    [PUBLISHED | {"l1": [0.005, 0.005, 5]}, PUBLISHED | {"threshold": (0.3, 0.3, 50)}, {"l1": [0.005, 0.005, 5]}],
)
def test_penalties_and_thresholds_act_per_lag(options):
    assert set(bg.fit_dbn(catchment(), max_lag=2, **options).edges["lag"]) == {0, 1}


@pytest.mark.study
@pytest.mark.parametrize("options", [{}, {"l1": 0.002, "l2": 0.002, "threshold": 0.3}])
def test_two_hidden_layers(options):
    fits = [bg.fit_dbn(catchment(seed=seed), max_lag=2, hidden=(6, 3), **options) for seed in range(5)]
    for fit in fits:
        assert [bias.shape[1] for bias in fit.fitted.outcome.model.network.biases] == [6, 3, 1]
    # Light penalties let faint edges pass a threshold of 0.3, but never ahead of the true ones.
    assert (
        np.mean([set(fit.edges.head(3).set_index(["cause", "effect", "lag"]).index) == CATCHMENT_EDGES for fit in fits])
        >= 0.8
    )
    assert np.mean([(fit.predict() - fit.series.to_frame())["river"].std() for fit in fits]) < 5.5


@pytest.mark.study
def test_max_lag_is_chosen_from_the_data_and_covers_the_statements():
    assert rate(lambda seed: bg.fit_dbn(catchment(seed=seed)).max_lag == 2) >= 0.9
    assert rate(lambda seed: bg.fit_dbn(noise(seed=seed)).max_lag == 1) >= 0.9
    assert bg.fit_dbn(noise(), knowledge=bg.Forbid(cause="a", effect="b", lag=2)).max_lag == 2


@pytest.mark.study
@pytest.mark.parametrize(
    ("lag", "effect"), [(7, lambda a: 0.5 * a), (30, lambda a: a), (4, np.square)], ids=["week", "over a day", "square"]
)
def test_a_long_delay_is_found_unasked(lag, effect):
    def holds(seed):
        series = noise(1000, seed)[["a", "b"]]
        series["b"] += effect(series["a"].shift(lag, fill_value=0))
        fit = bg.fit_dbn(series)
        return fit.max_lag == lag and edge_set(fit) == {("a", "b", lag)} and "Lags above" in fit.summary()

    assert rate(holds, 5) >= 0.8


def test_no_lags_and_a_single_variable():
    series = noise()
    series["c"] += series["a"] + series["b"]
    fit = bg.fit_dbn(series, max_lag=0)
    assert edge_set(fit) == {("a", "c", 0), ("b", "c", 0)}
    assert fit.forecast(series, 2)["mean"].abs().max() < 0.3
    assert fit.predict().abs().max().max() < 0.3
    assert edge_set(bg.fit_dbn(catchment()[["level"]], max_lag=1)) == {("level", "level", 1)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_lag": -1}, "max_lag must be .* not -1"),
        ({"max_lag": 1.5}, "whole number"),
        ({"max_lag": True}, "whole number"),
        ({"l1": -0.1}, "l1=-0.1"),
        ({"l1": [0.1, 0.1]}, "needs 3"),
        ({"l1": [0.1, 0.1], "max_lag": "auto"}, "max_lag=1"),
        ({"l2": [0.1, 0.1, 0.1]}, "l2="),
        ({"threshold": np.nan}, "threshold=nan"),
        ({"threshold": "high"}, "threshold='high'"),
        ({"hidden": 0}, "hidden must be .* not 0"),
        ({"hidden": []}, "hidden must be"),
        ({"solver": "adam"}, "'lbfgsb', 'device'"),
        ({"kinds": {"rian": "count"}}, "Did you mean 'rain'"),
        ({"kinds": {"rain": "counts"}}, "Did you mean 'count'"),
        ({"kinds": ["count"]}, "must map"),
        ({"kinds": {"rain": "count"}}, "'rain' cannot be count: it has negative or fractional"),
        ({"kinds": {"wind": "positive"}}, "negative values"),
        ({"kinds": {"rain": "binary"}}, "500 different values"),
        ({"baseline": "drfit"}, "Did you mean 'drift'"),
        ({"baseline": ["shared", "drift"]}, "unclear"),
        ({"baseline": "1D"}, "needs date-times"),
        ({"baseline": 1}, "shorter than two steps"),
        ({"baseline": "drift", "threshold": 0.3}, "published method"),
        ({"seed": -1}, "seed must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(bg.InputError, match=message):
        bg.fit_dbn(catchment(), **({"max_lag": 2} | options))


def test_names_stay_text_in_html():
    html = bg.fit_dbn(catchment().rename(columns={"rain": "<b>"}), max_lag=2)._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


def test_progress_goes_to_standard_error_on_request(capsys):
    bg.fit_dbn(catchment(), max_lag=2)
    assert capsys.readouterr() == ("", "")
    bg.fit_dbn(catchment(), max_lag=2, progress=True)
    output = capsys.readouterr()
    assert (output.out, "Fitting" in output.err) == ("", True)


def test_every_progress_bar_reaches_its_total(fit, mode, monkeypatch):
    ends, close = [], tqdm.tqdm.__exit__
    monkeypatch.setattr(
        tqdm.tqdm, "__exit__", lambda bar, *error: (ends.append((bar.n, bar.total)), close(bar, *error))[1]
    )
    bg.fit_dbn(catchment(), max_lag=2, progress=True, **mode)
    fit.forecast(steps=3, progress=True)
    fit.total_effect("rain", "level", 2, progress=True)
    fit.bootstrap(5, progress=True)
    fit.backtest(folds=1, progress=True)
    assert len(ends) == 5
    assert all(n == total > 0 for n, total in ends)
