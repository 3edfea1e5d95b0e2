"""The likelihoods, the evidence and the sampler against independent results, and the probabilities that they give."""

import itertools

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from scipy.special import expit, gammaln, logsumexp

import bayesgem as bg
from bayesgem.dbn import likelihoods
from bayesgem.dbn.bayesian import Bayesian
from bayesgem.dbn.design import build_design
from bayesgem.dbn.network import INTERCEPT_SD
from bayesgem.dbn.regression import Regression
from bayesgem.dbn.search.families import curves, line
from bayesgem.dbn.search.graphs import Graphs, Orders, Scored, as_graph
from tests.dbn.examples import catchment, edge, noise, rate


def density(name, values, predictor, noise):
    with jax.enable_x64(True):
        return np.asarray(
            likelihoods.LIKELIHOODS[name].log_density(np.asarray(values, float), predictor, np.array(noise, float), 0.0)
        )


def test_the_rising_factorial_keeps_its_digits_in_single_precision():
    start, count = np.meshgrid(np.geomspace(0.01, 1e6, 9, dtype=np.float32), np.float32([0, 0.5, 1, 7, 300]))
    exact = gammaln(start.astype(float) + count) - gammaln(start.astype(float))
    np.testing.assert_allclose(likelihoods.log_rising(start, count), exact, rtol=1e-5, atol=3e-5)


def test_the_densities_are_scipys():
    values, counts = np.linspace(-8, 9, 7), np.arange(12)
    np.testing.assert_allclose(
        density("t", values, 0.4, [0.1, -1, 0, -30]),
        scipy.stats.t(3.5, 0.4, np.exp(0.3)).logpdf(values),
        atol=1e-4,
    )
    shape = np.exp(1.0)
    np.testing.assert_allclose(
        density("negative binomial", counts, 1.2, [-1, 0, 0, 0]),
        scipy.stats.nbinom(shape, shape / (shape + np.exp(1.2))).logpmf(counts),
        atol=1e-4,
    )
    np.testing.assert_allclose(
        density("bernoulli", [0, 1], 0.7, [0] * 4), scipy.stats.bernoulli(expit(0.7)).logpmf([0, 1])
    )


@pytest.mark.parametrize("noise", [[0, 0, 0, 0], [-0.2, -2, 2, 0], [0.1, 1, -1, 3]])
def test_the_skewed_density_has_a_total_of_one(noise):
    values = np.sinh(np.linspace(-8, 8, 4000))
    assert scipy.integrate.simpson(np.exp(density("t", values, 0.0, noise)), x=values) == pytest.approx(1, abs=1e-3)


def search_of(fit):
    design = build_design(fit.series, fit.fitted.encoding, fit.max_lag, 0)
    return design, Bayesian(fit.series, design, fit.settings, ()).search


def test_laplaces_approximation_matches_quadrature():
    series = noise()[["a", "b"]]
    series["b"] = 1 * (np.random.default_rng(1).random(500) < expit(series["a"].shift(1, fill_value=0) - 1))
    design, search = search_of(bg.fit_dbn(series, max_lag=1))
    effect, parent = design.encoding.names.index("b"), 2 + design.encoding.names.index("a")
    slope, intercept = np.meshgrid(np.linspace(0, 2, 81), np.linspace(-2, 0, 81))
    chances = expit(slope[..., None] * design.windows[parent] + intercept[..., None])
    joint = scipy.stats.bernoulli(chances).logpmf(design.targets[effect]).sum(axis=-1)
    joint += scipy.stats.norm(0, design.slope_sd()[effect, parent]).logpdf(slope) + scipy.stats.norm(
        0, INTERCEPT_SD
    ).logpdf(intercept)
    (family,) = search.pool.fit([line(search.pool.sample, effect, [parent])])
    assert family.is_line
    assert family.log_evidence == pytest.approx(logsumexp(joint) + 2 * np.log(0.025), abs=0.15)


def test_the_objective_is_minus_the_log_posterior_of_the_returned_weights():
    series = noise()[["a"]].assign(a=lambda frame: 1 * (frame.a.rolling(2, min_periods=1).sum() > 0))
    fit = bg.fit_dbn(series, max_lag=1)
    design, _ = search_of(fit)
    chances = fit.predict()["a"][1:]
    slope, intercept = np.polyfit(design.windows[1], np.log(chances / (1 - chances)), 1)
    prior = (slope / design.slope_sd()[0, 1]) ** 2 + (intercept / INTERCEPT_SD) ** 2
    assert fit.objective == pytest.approx(
        (prior / 2 - scipy.stats.bernoulli(chances).logpmf(series["a"][1:]).sum()) / 499, rel=1e-4
    )
    assert fit.edges["strength"].item() == pytest.approx(2 * abs(slope), rel=1e-4)


def linear_evidence(data, target, parents):
    """By the formula over the rows, with slopes that are standard normal in units of the noise."""
    covariance = np.eye(data.shape[1]) + data[parents].T @ data[parents]
    squares = data[target] @ np.linalg.solve(covariance, data[target])
    return -(np.linalg.slogdet(covariance)[1] + data.shape[1] * np.log(squares / data.shape[1])) / 2


def related_rows(seed):
    rng = np.random.default_rng(seed)
    data = (np.eye(6) + 0.25 * rng.normal(size=(6, 6))) @ rng.normal(size=(6, 40))
    return data - data.mean(axis=1, keepdims=True)


def test_regressions_on_the_gram_matrix_match_the_formula():
    data = related_rows(0)
    regression = Regression.of(data).given([1, 4], 1.0)
    assert regression.given([2], 1.0).log_evidence(0) == pytest.approx(linear_evidence(data, 0, [1, 2, 4]))
    assert regression.log_bayes_factors(0, np.ones(6))[2] == pytest.approx(
        linear_evidence(data, 0, [1, 2, 4]) - linear_evidence(data, 0, [1, 4])
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_sampler_matches_enumeration_over_orders_and_parent_sets(seed):
    data, log_odds, first = (
        related_rows(seed),
        np.random.default_rng(seed).normal(-0.5, 1, (3, 6)),
        np.full((3, 3), -1.0),
    )
    np.fill_diagonal(log_odds, -np.inf)
    weights, chances = [], []
    for places in itertools.permutations(range(3)):
        own = []
        for effect in range(3):
            allowed = [k for k in range(6) if k >= 3 or places[k] < places[effect]]
            sets = [list(chosen) for size in range(6) for chosen in itertools.combinations(allowed, size)]
            scores = [
                linear_evidence(data, effect, s) + log_odds[effect, s].sum() - len({k % 3 for k in s}) for s in sets
            ]
            own.append((logsumexp(scores), np.exp(scores - logsumexp(scores)) @ [np.isin(range(6), s) for s in sets]))
        weights.append(sum(mass for mass, _ in own))
        chances.append([chance for _, chance in own])
    exact = np.average(chances, axis=0, weights=np.exp(weights - logsumexp(weights)))

    candidates = [np.delete(np.arange(6), effect) for effect in range(3)]
    rows = [data[[*own, effect]] for effect, own in enumerate(candidates)]
    families = [[Scored((), linear_evidence(data, j, []), candidates[j], rows[j] @ rows[j].T, 40)] for j in range(3)]
    graphs, rng = Graphs.of(families, candidates, 6).under(log_odds, first), np.random.default_rng(0)
    places = graphs.orders(Orders.random(3, rng), 3, 500, rng).places
    sampled = [expit(graphs.draw(effect, places, log_odds[effect], rng)[1]).mean(axis=0) for effect in range(3)]
    # An order's mass is summed over the neighbours of its best parents only.
    np.testing.assert_allclose(sampled, exact, atol=0.08)


def test_a_direction_that_the_data_leave_open_shares_its_probability():
    def holds(seed):
        fit = bg.fit_dbn(noise(seed=seed).assign(b=lambda frame: frame.b + frame.a), max_lag=2)
        both = fit.edge_probabilities.sel(lag=0, cause=["a", "b"], effect=["a", "b"])
        assert both.sum() == pytest.approx(1)
        return fit.edges["direction_undecided"][0]

    assert rate(holds) >= 0.8


def test_a_cause_is_tried_behind_several_of_its_effects_at_once():
    _, search = search_of(bg.fit_dbn(noise(), max_lag=1))
    sample, parents = search.pool.sample, [(5,), (0,), (0, 1), ()]
    best = [curves(sample, line(sample, effect, edges))[0] for effect, edges in enumerate(parents)]
    turned = search.neighbours.reversals(best, as_graph(parents, 8)[:, :4], {0})
    # Turning 0 -> 2 round alone would close a cycle through 1.
    assert (0, (1, 2, 5)) in turned


def test_an_order_is_reversible_by_its_best_draw_and_not_by_the_number_of_draws():
    orders = Orders(np.array([[0, 1, 2]] * 50 + [[1, 0, 2], [0, 2, 1]]), np.array([0.0] * 50 + [-2, -4]))
    # The axes are effect and cause, and the usual order is 0, 1, 2.
    assert orders.reversible(3)[[1, 2, 2], [0, 1, 0]].tolist() == [True, False, False]


def test_causes_that_stand_in_for_each_other_share_their_probability():
    def holds(seed):
        series = noise(seed=seed)
        series["c"] = series["a"] + 0.02 * series["c"]
        series["b"] += 0.4 * series["a"].shift(1, fill_value=0)
        chances = bg.fit_dbn(series, max_lag=2).edge_probabilities.sel(lag=1, cause=["a", "c"], effect="b")
        return 0.95 < chances.sum() < 1.3 and chances.min() > 0.2

    assert rate(holds) >= 0.8


@pytest.mark.study
def test_probabilities_are_calibrated_and_hardly_depend_on_the_seed():
    chances, truths, moves = [], [], []
    for kind, seed in itertools.product(["additive", "index", "poisson"], range(3)):
        series, truth = bg.simulate.random_dbn(kind, n_variables=8, n_rows=300, max_lag=2, seed=seed)
        first, second = (bg.fit_dbn(series, max_lag=2, seed=own).edge_probabilities.to_series() for own in (0, 1))
        chances += first.tolist()
        truths += first.index.isin(truth.set_index(["lag", "cause", "effect"]).index).tolist()
        moves += (first - second).abs()[first + second > 0.2].tolist()
    chances, truths = np.array(chances), np.array(truths)
    assert truths[chances > 0.9].mean() >= 0.9
    assert truths[chances > 0.1].mean() == pytest.approx(chances[chances > 0.1].mean(), abs=0.08)
    assert np.mean(moves) < 0.05


def test_the_graph_does_not_depend_on_the_seed_even_with_missing_values():
    series = catchment().mask(np.random.default_rng(0).random((500, 4)) < 0.1)
    first, second = (bg.fit_dbn(series, max_lag=2, seed=seed).edges for seed in (0, 1))
    assert first.drop(columns="probability").equals(second.drop(columns="probability"))


def test_the_ranking_has_every_pair_and_keeps_apart_what_rounds_to_one():
    series = noise()
    series["b"] += 0.6 * series["a"].shift(1, fill_value=0)
    series["d"] += 3 * series["c"].shift(1, fill_value=0) - series["c"].shift(2, fill_value=0)
    ranking = bg.fit_dbn(series * [1, 10, 1, 1], max_lag=2).ranking
    assert list(ranking.columns) == ["cause", "effect", "probability", "evidence", "size", "size_lower", "size_upper"]
    assert (len(ranking), ranking.isna().any().any(), ranking["probability"].is_monotonic_decreasing) == (
        16,
        False,
        True,
    )
    assert ranking[["cause", "effect", "probability"]].head(2).to_numpy().tolist() == [["c", "d", 1], ["a", "b", 1]]
    np.testing.assert_allclose(ranking["size"].head(2), [2, 6], rtol=0.2)


@pytest.mark.study
def test_the_intervals_of_sizes_cover_what_they_say():
    covered, widths = [], []
    for seed in range(40):
        series = noise(seed=seed)
        series["b"] += 0.5 * (series["a"].shift(1, fill_value=0) + series["a"].shift(2, fill_value=0))
        top = bg.fit_dbn(series, max_lag=2).ranking.iloc[0]
        covered.append(top["size_lower"] < 1 < top["size_upper"])
        widths.append(top["size_upper"] - top["size_lower"])
    assert np.mean(covered) >= 0.8
    assert np.mean(widths) == pytest.approx(2 * 1.645 * np.sqrt(2 / 498), rel=0.1)


def test_a_given_threshold_gives_slopes_and_no_probabilities():
    fit = bg.fit_dbn(catchment(), max_lag=2, threshold=0.3)
    assert fit.edge_probabilities.isnull().all()
    assert edge(fit, "river", "level", 0)[["slope", "direction_undecided"]].tolist() == [
        pytest.approx(-0.06, abs=0.015),
        True,
    ]
    assert fit.ranking.loc[0, ["cause", "effect"]].tolist() == fit.edges.loc[0, ["cause", "effect"]].tolist()


def test_a_required_pair_has_the_evidence_of_its_lag_zero_edge():
    series = noise().assign(b=lambda frame: frame.b + frame.a)
    top = bg.fit_dbn(series, max_lag=2, knowledge=bg.Require(cause="a", effect="b", lag=0)).ranking.iloc[0]
    assert top["evidence"] == pytest.approx(-249 * np.log(1 - series.a.corr(series.b) ** 2), rel=0.1)


def test_without_lags_no_variable_explains_itself():
    itself = bg.fit_dbn(noise(), max_lag=0).ranking.query("cause == effect")
    assert not itself[["probability", "evidence", "size"]].any().any()
