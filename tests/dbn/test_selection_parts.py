"""The pieces of the selection by evidence, each against a closed form or brute force."""

import itertools

import networkx as nx
import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bayesgem.dbn import missing
from bayesgem.dbn.acyclic import ancestors, greedy_order, permitted_by
from bayesgem.dbn.network import forward
from bayesgem.dbn.selection import child, evidence, stepwise
from bayesgem.dbn.selection.edge_prior import learned_costs
from bayesgem.dbn.selection.ordering import Candidates, search_order


def regression_data(n_rows=400):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(4, n_rows))
    return inputs, 0.6 * inputs[0] + 0.15 * inputs[1] + 0.7 * rng.normal(size=n_rows)


def marginal_likelihood(inputs, target, prior_variances, variance):
    covariance = (inputs.T * prior_variances) @ inputs + 2 + variance * np.eye(len(target))
    return scipy.stats.multivariate_normal(cov=covariance).logpdf(target)


def test_a_linear_family_has_the_exact_marginal_likelihood():
    inputs, target = regression_data()
    fitted = child.fit(inputs, target, child.linear(np.array([0, 1])))
    constant = len(target) / 2 * (np.log(2 * np.pi) + 1)
    exact = marginal_likelihood(inputs[:2], target, np.ones(2), fitted.variance)
    assert fitted.log_evidence - constant == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("parents", [[0], [0, 1]], ids=["addition", "removal"])
def test_bayes_factors_match_the_ratio_of_marginal_likelihoods(parents):
    inputs, target = regression_data()
    fitted = child.fit(inputs, target, child.linear(np.array(parents)))
    tests = evidence.weigh_inputs(inputs, fitted, np.array([1]), evidence.InputTraits(np.ones(4), np.ones(4)))
    variance = np.var(target - 0.6 * inputs[0] - 0.1 * inputs[1])
    without = marginal_likelihood(inputs[:1], target, np.ones(1), variance)
    exact = [
        marginal_likelihood(inputs[:2], target, np.array([1, scale**2 * variance]), variance) - without
        for scale in evidence._PRIOR_SCALES
    ]
    assert max(exact) > 3
    np.testing.assert_allclose(tests.by_scale[0], exact, atol=0.35)


def test_a_family_predicts_the_same_as_a_network():
    inputs, target = regression_data()
    target += inputs[0] * inputs[2]
    fits = [child.best_shape(inputs, target, np.array(parents, int), 9, 0) for parents in ([0, 2], [1], [])]
    assert fits[0].shape.n_curved >= 2
    assert fits[0].variance < 0.6
    predicted = forward(child.to_network([fitted.shape for fitted in fits], 4), inputs)
    np.testing.assert_allclose(predicted, [target - fitted.residuals for fitted in fits], atol=1e-10)


def test_sweeps_match_least_squares():
    inputs, target = regression_data()
    regression = stepwise.on_features(np.cov(np.vstack([inputs, target]), bias=True), np.array([1, 1, 1, 0], bool))
    regression = regression.toggled(1)
    design = np.column_stack([inputs[0], inputs[2], np.ones(len(target))])
    coefficients, squares = np.linalg.lstsq(design, target)[:2]
    np.testing.assert_allclose(regression.coefficients[[0, 2]], coefficients[:2])
    assert regression.variance == pytest.approx(squares[0] / len(target), rel=1e-5)
    chosen = stepwise.improve(regression, len(target), np.array([3, 3, 3, -np.inf])).chosen
    assert chosen.tolist() == [True, True, False, True]


@pytest.mark.parametrize("start", list(itertools.permutations(range(4)))[::5])
def test_the_order_search_finds_a_collider_from_any_start(start):
    values = np.random.default_rng(1).normal(size=(4, 2000))
    values[2] += values[0] - values[1]
    values[3] += values[2]
    others = [np.delete(np.arange(4), j) for j in range(4)]
    candidates = [
        Candidates(own, values[np.append(own, j)], np.full(3, 6.0), np.zeros(3, bool)) for j, own in enumerate(others)
    ]
    _, regressions = search_order(candidates, np.array(start))
    assert [own[r.chosen].tolist() for own, r in zip(others, regressions, strict=True)] == [[], [], [0, 1], [2]]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(arrays(float, (6, 6), elements=st.sampled_from([0, 0, 0, 0.1, 0.5, 1, 2])))
def test_the_greedy_order_keeps_every_edge_that_lies_on_no_cycle(strengths):
    graph = nx.DiGraph(strengths.T > 0)
    reach = nx.to_numpy_array(nx.transitive_closure(graph), weight=None).T > 0
    np.testing.assert_array_equal(ancestors(strengths > 0), reach)
    permitted = permitted_by(greedy_order(strengths, np.zeros((6, 6), bool)), 6)
    assert nx.is_directed_acyclic_graph(nx.DiGraph(permitted))
    assert permitted[(strengths > 0) & ~reach.T].all()


def test_holes_are_filled_from_the_conditional_normal():
    covariance = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
    windows = np.tile([[np.nan], [2.0], [np.nan]], 20_000)
    np.testing.assert_allclose(missing.fill(windows, np.isnan(windows), covariance)[:, 0], [1.6, 2, 1])
    drawn = missing.fill(windows, np.isnan(windows), covariance, np.random.default_rng(0))[[0, 2]]
    np.testing.assert_allclose(np.cov(drawn), [[0.36, -0.1], [-0.1, 0.75]], atol=0.02)


def test_edges_cost_less_at_a_lag_where_they_are_common():
    by_scale = np.full((10, 30, 4), -2.0)
    by_scale[:, 10:13] = 20
    costs = learned_costs(by_scale, np.ones((10, 30), bool))
    assert np.log(7 / 3) < costs[0, 15] < 2
    assert costs[0, 25] > 3
