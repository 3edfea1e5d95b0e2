"""Binary, count, positive and categorical variables, in the graph and in predictions."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from scipy.special import expit, softmax

import bayesgem as bg
from bayesgem.dbn.kinds import find_kinds
from tests.dbn.examples import cross_pairs, edge, edge_set, noise, rate, smooth

COLUMNS = {
    "continuous": [
        lambda r: r.normal(size=1000),
        lambda r: 50 + smooth(r.normal(size=1000), 0.9),
        lambda r: r.normal(80, 3, 1000).round(),
    ],
    "positive": [
        lambda r: np.exp(smooth(r.normal(size=1000), 0.6)),
        lambda r: r.gamma(0.7, size=1000),
        lambda r: (500 * r.lognormal(size=1000)).round(),
    ],
    "count": [
        lambda r: r.poisson(0.4, 1000),
        lambda r: r.poisson(25, 1000),
        lambda r: r.negative_binomial(2, 0.2, 1000),
    ],
    "binary": [
        lambda r: r.random(1000) < 0.03,
        lambda r: r.choice([-1, 1], 1000),
        lambda r: r.choice(["home", "away"], 1000),
    ],
    "categorical": [
        lambda r: r.integers(5, size=1000),
        lambda r: r.choice([10, 20, 30], 100).repeat(10),
        lambda r: r.choice(list("abc"), 1000),
    ],
}


@pytest.mark.study
@pytest.mark.parametrize("kind", COLUMNS)
def test_kinds_are_found_from_the_values(kind):
    for make in COLUMNS[kind]:
        assert (
            rate(
                lambda seed, make=make: (
                    find_kinds(bg.read_series({"x": make(np.random.default_rng(seed))}), {})["x"] == kind
                ),
                20,
            )
            >= 0.95
        )


def test_a_given_kind_is_used_and_reported():
    series = noise().assign(a=np.random.default_rng(1).poisson(3, 500))
    found, given = bg.fit_dbn(series, max_lag=2), bg.fit_dbn(series, max_lag=2, kinds={"a": "continuous"})
    assert found.kinds.to_dict() == {"a": "count"} | dict.fromkeys("bcd", "continuous")
    assert set(given.kinds) == {"continuous"}
    assert (found.facts["count"], "count" in given.facts) == ("'a'", False)


@pytest.mark.study
def test_an_effect_on_a_binary_variable_is_not_confidently_reversed():
    def holds(seed):
        series = noise(1000, seed)
        series["b"] = 1 * (np.random.default_rng([seed, 1]).random(1000) < expit(series["a"] - 1.5))
        fit = bg.fit_dbn(series, max_lag=1)
        return ("a", "b", 0) in edge_set(fit) or edge(fit, "b", "a", 0)["direction_undecided"]

    assert rate(holds) >= 0.9


def test_a_binary_variable_is_predicted_by_its_probability():
    series = noise(1000)
    chance = expit(1.5 * series["a"].shift(1) - 1)
    fit = bg.fit_dbn(
        series.assign(b=np.where(np.random.default_rng(1).random(1000) < chance, "scored", "missed")), max_lag=1
    )
    assert (fit.predict()["b"] - chance).abs().mean() < 0.04
    assert edge(fit, "a", "b", 1)["slope"] == pytest.approx((1.5 * chance * (1 - chance)).mean(), rel=0.15)
    forecast = fit.forecast(fit.series.to_frame()[-1:].assign(a=1.0), 1).set_index("variable").loc["b"]
    assert forecast[["mean", "lower", "upper"]].tolist() == pytest.approx([expit(0.5), 0, 1], abs=0.07)


@pytest.mark.study
def test_a_rare_coin_in_many_games_has_no_edges():
    def holds(seed):
        goal = 1 * (np.random.default_rng(seed).random(4000) < 0.03)
        fit = bg.fit_dbn(pd.DataFrame({"recording": np.arange(4000) // 40, "goal": goal}))
        return not edge_set(fit) and fit.predict()["goal"].dropna().between(0.015, 0.05).all()

    assert rate(holds) >= 0.9


@pytest.mark.study
def test_games_that_differ_in_their_rates_make_no_self_loops():
    def holds(seed):
        rng = np.random.default_rng(seed)
        level = rng.normal(size=25).repeat(40)
        series = pd.DataFrame(
            {
                "shots": rng.poisson(2 * np.exp(level)),
                "ahead": 1 * (rng.random(1000) < expit(rng.normal(size=25).repeat(40))),
            }
        )
        return not edge_set(bg.fit_dbn(series.assign(recording=np.arange(1000) // 40), max_lag=2))

    assert rate(holds) >= 0.8


def test_a_count_follows_its_level_in_means_and_intervals():
    series = noise(1000).assign(a=lambda frame: 1.0 * (frame.a > 0))
    series["b"] = np.random.default_rng(1).poisson(np.where(series["a"].shift(1) > 0, 20, 0.5))
    fit = bg.fit_dbn(series, max_lag=1)
    assert edge(fit, "a", "b", 1)["slope"] == pytest.approx(19.5, abs=0.7)
    for value, mean in ((0.0, 0.5), (1.0, 20)):
        forecast = fit.forecast(series[-1:].assign(a=value), 1).iloc[1]
        assert forecast["mean"] == pytest.approx(mean, rel=0.2)
        np.testing.assert_allclose(
            [forecast["lower"], forecast["upper"]], scipy.stats.poisson(mean).interval(0.9), atol=1.5
        )


def log_normal(seed):
    shocks = noise(1000, seed)
    cause = smooth(shocks["a"], 0.6)
    return pd.DataFrame({"a": np.exp(cause), "b": np.exp(0.7 * smooth(shocks["b"] + 0.5 * np.roll(cause, 2), 0.6))})


def test_an_effect_on_a_log_scale_is_found_with_its_lag():
    assert (
        rate(lambda seed: edge_set(bg.fit_dbn(log_normal(seed))) == {("a", "a", 1), ("b", "b", 1), ("a", "b", 2)})
        >= 0.9
    )


def test_a_positive_variable_is_predicted_by_its_mean_and_not_its_median():
    series = log_normal(0)
    ratio = bg.fit_dbn(series, max_lag=2).predict()["a"] / (series["a"].shift(1) ** 0.6 * np.exp(0.5))
    assert ratio.median() == pytest.approx(1, abs=0.12)


@pytest.mark.study
@pytest.mark.parametrize("levels", [np.arange(4), np.array(["idle", "low", "high", "fault"])], ids=["codes", "text"])
def test_a_category_is_one_node_as_cause_and_as_effect(levels):
    def simulate(seed):
        series, rng = noise(1000, seed), np.random.default_rng([seed, 1])
        chances = softmax(np.outer(series["a"].shift(1, fill_value=0), [1, -1, 0, 0]), axis=1)
        mode = (chances.cumsum(axis=1) < rng.random((1000, 1))).sum(axis=1)
        return series.assign(b=levels[mode], c=series["c"] / 2 + np.array([0, 2, -1, 2])[np.roll(mode, 1)])

    assert (
        rate(lambda seed: edge_set(bg.fit_dbn(simulate(seed), max_lag=2)) == {("a", "b", 1), ("b", "c", 1)}, 5) >= 0.8
    )
    series = simulate(0)
    fit = bg.fit_dbn(series, max_lag=2)
    assert fit.edges["slope"].isna().all()
    np.testing.assert_allclose(
        fit.response("b", "c").set_index("value").loc[levels, "response"], [0, 2, -1, 2], atol=0.12
    )
    table = fit.response("a", "b").pivot(index="value", columns="level", values="response")[levels]
    np.testing.assert_allclose(table.sum(axis=1), 1)
    assert np.abs(table - softmax(np.outer(table.index, [1, -1, 0, 0]), axis=1)).to_numpy().mean() < 0.04
    assert (fit.predict()["b"][2:][series["a"].shift(1) > 1] == levels[0]).all()
    means = fit.forecast(series[-2:].assign(a=0.0), 2).query("variable == 'c' and step == 2")["mean"]
    assert means.item() == pytest.approx(0.75, abs=0.25)
    with pytest.raises(bg.InputError, match="'b'"):
        fit.predict(
            series.assign(b=series["b"].replace(levels[0], (levels * 2)[-1] if levels.dtype.kind == "i" else "new"))
        )


def test_outliers_do_not_move_a_slope():
    def holds(seed):
        series = noise(seed=seed)
        series["b"] = np.random.default_rng([seed, 1]).standard_cauchy(500).clip(-60, 60) + series["a"].shift(
            1, fill_value=0
        )
        fit = bg.fit_dbn(series, max_lag=2)
        return cross_pairs(fit) == {("a", "b")} and abs(edge(fit, "a", "b", 1)["slope"] - 1) < 0.25

    assert rate(holds) >= 0.8


def test_the_published_method_refuses_categories():
    with pytest.raises(bg.InputError, match="categories of 'a'"):
        bg.fit_dbn(noise().assign(a=np.resize(list("xyz"), 500)), max_lag=1, threshold=0.3)


def test_a_few_fractional_doses_are_numbers_and_no_codes():
    series = noise().assign(a=np.random.default_rng(1).choice([0.5, 1, 1.5], 500))
    series["b"] += 2 * series["a"].shift(1, fill_value=1)
    assert edge(bg.fit_dbn(series, max_lag=2), "a", "b", 1)["slope"] == pytest.approx(2, abs=0.35)
