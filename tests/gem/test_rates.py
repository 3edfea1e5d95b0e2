from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from bayesgem import Inequality, LessLikely, MoreLikely
from bayesgem.gem.model.gibbs import draw_prior
from bayesgem.gem.reports import rate_table
from tests.gem.label_models import PAIRS, label_model, pair_quadrature, uneven_counts


def test_a_conjugate_label_gets_its_gamma_posterior():
    table = rate_table([label_model([7, 0], [20, 0], prior=(0.5, 2.0)), label_model([3], [4], effect="Y")])
    posterior = stats.gamma([7.5, 0.5, 4], scale=1 / np.array([22, 2, 5]))
    assert table["effect"].tolist() == ["X", "X", "Y"]
    assert table["state"].tolist() == [(), ("A",), ()]
    assert table["prior_only"].tolist() == [False, True, False]
    np.testing.assert_allclose(table["map"], [6.5 / 22, 0, 3 / 5])
    np.testing.assert_allclose(table[["mean", "lower", "upper"]].T, [posterior.mean(), *posterior.interval(0.9)])


@pytest.mark.parametrize("case", PAIRS)
def test_a_penalised_pair_matches_quadrature(case):
    count, duration, weight = PAIRS[case]
    table = rate_table([label_model(count, duration, MoreLikely(cause="A", effect="X", weight=weight))])
    mean, sd, lower, upper = pair_quadrature(count, duration, weight)
    assert np.all(np.abs(table["mean"] - mean) < 0.04 * sd)
    assert np.all(np.abs(table[["lower", "upper"]].to_numpy().T - [lower, upper]) < 0.1 * sd)


def test_overlapping_and_general_rows_match_importance_sampling():
    statements = [
        MoreLikely(cause="A", effect="X", weight=30),
        LessLikely(cause="B", effect="X", weight=5),
        Inequality(effect="X", coefficients={(): -1, ("A",): -1}, constant=1.0, weight=20),
    ]
    count, duration = np.array([6, 2, 0, 4]), np.array([10, 6, 3, 5])
    model = label_model(count, duration, *statements)
    rate = np.random.default_rng(0).gamma(count + 1, 1 / (duration + 1), (1_000_000, 4))
    wanted = np.average(rate, axis=0, weights=np.exp(-model.posterior.inequalities.penalty(rate)))
    np.testing.assert_allclose(rate_table([model])["mean"], wanted, rtol=0.025)


def test_a_stream_multiplier_is_integrated_out_exactly():
    model = label_model([[3, 0], [5, 0]], [[4, 2], [2, 1]], streams=1.5)
    rate = np.array([0.7, 1.9])
    wanted = [
        integrate.quad(lambda m, n, e: m**n * np.exp(-m * e) * stats.gamma.pdf(m, 1.5, scale=1 / 1.5), 0, 50, own)[0]
        for own in ((8, rate @ [4, 2]), (0, rate @ [2, 1]))
    ]
    found = model.posterior.stream_log_likelihood(rate[None])[0]
    np.testing.assert_allclose(found, np.log(wanted) + np.array([np.log(rate) @ [3, 5], 0]))


@pytest.mark.parametrize("kind", ["streams", "parts"])
def test_intervals_carry_the_multipliers_uncertainty_however_many_events_there_are(kind):
    count = np.array([50_000, 200_000, 80_000])
    shape = (1, 3, 1) if kind == "streams" else (1, 1, 3)
    table = rate_table([label_model(count.reshape(shape), np.full(shape, 1e5), **{kind: 2.0})])
    grid = np.geomspace(0.05, 30, 4000)
    density = np.exp(stats.nbinom.logpmf(count[:, None], 2, 2 / (2 + 1e5 * grid)).sum(axis=0) - grid) * grid
    assert table["mean"][0] == pytest.approx(np.average(grid, weights=density), rel=0.01)
    interval = np.interp([0.05, 0.95], density.cumsum() / density.sum(), grid)
    assert [table["lower"][0], table["upper"][0]] == pytest.approx(interval, rel=0.02)


def test_intervals_cover_rates_drawn_from_the_prior_with_both_multipliers():
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        rate = rng.gamma(1, 1, 2)
        row = rate_table([label_model(*uneven_counts(rng, rate, 5, 3), streams=2.0, parts=3.0)])
        covered.append((row["lower"] < rate) & (rate < row["upper"]))
    assert 0.82 < np.mean(covered) < 0.97


@settings(derandomize=True, max_examples=6, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([1 / 86400, 365.25]))
def test_the_table_scales_with_the_unit_and_ignores_the_order_of_streams(seed, unit):
    rng = np.random.default_rng(seed)
    count, duration = uneven_counts(rng, rng.gamma(1, 1, 4), 6, 3)
    statements = MoreLikely(cause="A", effect="X"), LessLikely(cause="B", effect="X", confidence=0.99)
    order = rng.permutation(6)
    first = label_model(count, duration, *statements, prior=(2.0, 1.0), streams=2.0, parts=3.0)
    second = label_model(
        count[:, order], duration[:, order] * unit, *statements, prior=(2.0, unit), streams=2.0, parts=3.0
    )
    columns = ["map", "mean", "lower", "upper"]
    np.testing.assert_allclose(rate_table([second])[columns] * unit, rate_table([first])[columns], rtol=1e-5)


def test_the_prior_obeys_a_statement_with_its_confidence_whatever_the_data():
    model = label_model([90, 1], [10, 10], MoreLikely(cause="A", effect="X", confidence=0.8), prior=(2.0, 7.0))
    rate = draw_prior(replace(model.posterior, concentration=2.0), 40_000, np.random.default_rng(0))
    assert np.mean(rate[:, 1] >= rate[:, 0]) == pytest.approx(0.8, abs=0.01)
