import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from bayesgem import ConvergenceWarning, Inequality, LessLikely, MoreLikely
from bayesgem.gem.model import penalised_map as solver
from bayesgem.gem.model.expected_factor import log_expected_factor
from bayesgem.gem.model.inequalities import probability_obeyed
from bayesgem.gem.model.penalised_map import penalised_map
from tests.gem.label_models import inequalities_on, lattice


def more(cause, **strength):
    return MoreLikely(cause=cause, effect="X", **strength)


def less(cause, **strength):
    return LessLikely(cause=cause, effect="X", **strength)


def test_rows_compare_states_that_differ_by_the_cause_alone():
    absent = Inequality(effect="X", coefficients={("Z",): 1})
    cap = Inequality(effect="X", coefficients={("A", "B"): -2}, constant=1, weight=5)
    rows = inequalities_on("AB", more("A", weight=2), more("Z"), absent, less("B", weight=3), cap)
    rate = np.array([1.0, 10.0, 100.0, 1000.0])  # (), A, B, AB
    assert rows.source.tolist() == [0, 0, 3, 3, 4]
    assert rows.slack(rate).tolist() == [9, 900, -99, -990, -1999]
    assert rows.penalty(rate) == 3 * (99 + 990) + 5 * 1999


def test_pooling_lets_a_row_that_holds_cancel_one_that_does_not():
    rate = np.array([2.0, 1.0, 2.0, 2.25])
    assert inequalities_on("AB", more("A", weight=4)).penalty(rate) == 4
    assert inequalities_on("AB", more("A", weight=4), pooled=True).penalty(rate) == 3


@pytest.mark.parametrize("prior", [(1.0, 5.0), (4.0, 0.01), (0.5, 300.0)])
@pytest.mark.parametrize("confidence", [0.5, 0.75, 0.99])
def test_confidence_is_the_prior_probability_of_obeying(prior, confidence):
    rows = inequalities_on("A", more("A", confidence=confidence), prior=prior)
    rate = np.random.default_rng(0).gamma(prior[0], 1 / prior[1], (400_000, 2))
    obeyed = np.average(rate[:, 1] >= rate[:, 0], weights=np.exp(-rows.penalty(rate)))
    assert (1 - obeyed) == pytest.approx(1 - confidence, rel=0.04)


def test_confidence_in_a_bound_multiplies_its_odds():
    bound = Inequality(effect="X", coefficients={(): -1}, constant=0.3, confidence=0.8)
    # The excess of an exponential over the bound is that exponential again.
    assert inequalities_on("A", bound, prior=(1.0, 5.0)).weight == pytest.approx(15, rel=1e-3)


@pytest.mark.parametrize("weight", [0.5, 8.0, 40.0, 1e4])
@pytest.mark.parametrize(("count", "duration"), [((3, 9), (4, 8)), ((30, 1), (20, 8)), ((0.3, 0.5), (2, 1))])
def test_a_pairs_factor_matches_quadrature(count, duration, weight):
    lower, upper = (stats.gamma(a, scale=1 / b) for a, b in zip(count, duration, strict=True))
    tilted = stats.gamma(count[0], scale=1 / (duration[0] + weight))
    x, w = np.polynomial.laguerre.laggauss(100)

    def given_upper(u):
        rate = upper.ppf(u)
        if weight * rate > 20:
            return lower.cdf(rate) + w @ lower.pdf(rate + x / weight) / weight
        return lower.cdf(rate) + np.exp(weight * rate) * (1 + weight / duration[0]) ** -count[0] * tilted.sf(rate)

    wanted = integrate.quad(given_upper, 0, 1, points=[0.9, 0.999], epsrel=1e-4, epsabs=0, full_output=True)[0]
    found = log_expected_factor(np.array(count), np.array(duration), inequalities_on("A", more("A", weight=weight)))
    assert found == pytest.approx(np.log(wanted), abs=1e-3)


def test_the_factor_stays_exact_where_it_would_underflow():
    count, duration = np.array([4e5, 1e5]), np.array([1e5, 1e5])
    tilt = -4e5 * np.log1p(2e3 / 1e5) - 1e5 * np.log1p(-2e3 / 1e5)
    assert log_expected_factor(count, duration, inequalities_on("A", more("A", weight=2e3))) == pytest.approx(tilt)
    assert log_expected_factor(count, duration, inequalities_on("A", less("A", weight=2e3))) == 0


@pytest.mark.parametrize(("parents", "orders"), [("AB", 2 / 24), ("ABC", 48 / 40320)])
def test_overlapping_rows_come_close_to_counting_the_orders_that_obey_them(parents, orders):
    rows = inequalities_on(parents, *(more(name, weight=1e6) for name in parents))
    ones = np.ones(2 ** len(parents))
    assert log_expected_factor(ones, ones, rows) == pytest.approx(np.log(orders), abs=0.1)


@pytest.mark.parametrize("pooled", [False, True])
def test_general_rows_come_close_to_monte_carlo_in_a_batch(pooled):
    general = Inequality(effect="X", coefficients={("A",): 1, ("B",): 1, ("A", "B"): -2}, constant=-0.1, weight=6)
    rows = inequalities_on("AB", more("A", weight=10), general, pooled=pooled)
    rng = np.random.default_rng(1)
    count, duration = 1.0 + rng.poisson(12, (5, 4)), rng.uniform(10, 16, (5, 4))
    wanted = np.log(np.exp(-rows.penalty(rng.gamma(count, 1 / duration, (100_000, 5, 4)))).mean(axis=0))
    np.testing.assert_allclose(log_expected_factor(count, duration, rows), wanted, atol=0.1, rtol=0.05)


def test_the_probability_of_a_row_is_an_incomplete_beta_function():
    found = probability_obeyed(np.array([5.0, 7.0]), np.array([3.0, 6.0]), inequalities_on("A", less("A", weight=0)))
    assert found == pytest.approx([stats.beta(7, 5).cdf(6 / 9)])


@pytest.mark.parametrize(
    ("count", "duration", "weight", "wanted"),
    [
        ((2, 8), (16, 4), 10, (2 / 16, 8 / 4)),
        ((12, 2), (16, 8), 2, (12 / 18, 2 / 6)),
        ((12, 2), (16, 8), 50, (14 / 24, 14 / 24)),
        ((8, 0), (16, 4), 10, (0.4, 0.4)),
        ((8, 0), (16, 4), 3, (8 / 19, 0)),
        ((8, 0), (16, 0), 3, (0.5, 0.5)),
        ((-0.5, -0.5), (16, 4), 3, (0, 0)),
    ],
    ids=["obeyed", "light weight", "heavy weight", "no events, heavy", "no events, light", "unvisited", "clipped"],
)
def test_theorem_4_from_the_closed_form_and_from_the_general_solver(count, duration, weight, wanted):
    halves = [more("A", weight=weight / 2)] * 2
    for rows in (inequalities_on("A", more("A", weight=weight)), inequalities_on("A", *halves)):
        optimum = penalised_map(np.array(count, float), np.array(duration, float), rows)
        assert optimum.verified
        np.testing.assert_allclose(optimum.rate, wanted, rtol=1e-5, atol=0)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from(["AB", "ABC"]), st.sampled_from([1e-6, 1.0, 1e6]), st.booleans())
def test_the_optimum_meets_a_linear_programmes_bound_in_any_unit(seed, parents, unit, pooled):
    rng = np.random.default_rng(seed)
    states, size = lattice(parents)[0], 2 ** len(parents)
    weights, signs = 10 ** rng.uniform(-1, 4, size), rng.random(size) < 0.5
    terms, constant = dict(zip(states[:3], rng.normal(size=3), strict=True)), rng.normal()

    def rows_in(unit):
        statements = [(more if signs[i] else less)(name, weight=weights[i] * unit) for i, name in enumerate(parents)]
        general = Inequality(effect="X", coefficients=terms, constant=constant / unit, weight=weights[-1] * unit)
        return inequalities_on(parents, *statements, general, pooled=pooled)

    duration = 10 ** rng.uniform(0, 2, size)
    count = rng.poisson(duration * rng.uniform(0, 1, size)) * (rng.random(size) < 0.7)
    optimum = penalised_map(count, duration * unit, rows_in(unit))
    rate, rows = optimum.rate * unit, rows_in(1.0)
    assert optimum.verified

    # The logarithm lies below its tangent, so no rates beat the best of the problem that is linearised here.
    named, matrix = rows.hinges.dense()
    slope = np.divide(count, rate, out=np.zeros(size), where=count > 0) - duration
    bound = optimize.linprog(
        np.append(-slope[named], np.ones(len(matrix))),
        A_ub=np.hstack([-matrix, -np.eye(len(matrix))]),
        b_ub=rows.hinges.constant,
        bounds=[(0, 10 * rate.max() + 10)] * len(named) + [(0, None)] * len(matrix),
    )
    assert -bound.fun == pytest.approx(slope[named] @ rate[named] - rows.penalty(rate), abs=1e-4)


def test_a_batch_equals_its_items():
    rng = np.random.default_rng(0)
    count, duration = rng.poisson(3, (2, 5, 4)).astype(float), rng.uniform(1, 9, (2, 5, 4))
    rows = inequalities_on("AB", more("A", weight=3), less("B", weight=30))
    singly = [
        penalised_map(n, d, rows).rate for n, d in zip(count.reshape(-1, 4), duration.reshape(-1, 4), strict=True)
    ]
    np.testing.assert_allclose(penalised_map(count, duration, rows).rate.reshape(-1, 4), singly, atol=1e-7)


def test_an_unverified_optimum_is_flagged(monkeypatch):
    monkeypatch.setattr(solver, "_MAX_ITERATIONS", 3)
    with pytest.warns(ConvergenceWarning, match="optimality"):
        optimum = penalised_map(np.array([9.0, 1, 1, 1]), np.ones(4), inequalities_on("AB", more("A"), more("B")))
    assert not optimum.verified
