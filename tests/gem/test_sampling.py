import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from bayesgem import ConvergenceWarning, DataWarning, InputError, LessLikely, MoreLikely
from bayesgem.gem.inference import inference_data, samplers
from bayesgem.gem.inference.sampling import sample
from bayesgem.gem.model import posterior
from bayesgem.gem.reports import rate_table
from tests.gem.label_models import PAIRS, label_model, pair_quadrature, uneven_counts


def draw(*models, draws=1000, chains=4, method="auto", seed=0):
    return sample(models, draws, chains=chains, method=method, seed=seed)


def rates(data):
    return data["posterior"]["rate"].values.reshape(-1, data["posterior"].sizes["cell"])


@pytest.mark.parametrize(("method", "distance"), [("auto", 0.03), ("nuts", 0.04), ("svi", 0.1)])
def test_every_method_matches_the_closed_form_gamma(method, distance):
    count, duration = np.array([0, 3, 1e6, 0]), np.array([5, 2e-3, 1e9, 0])
    data = draw(label_model(count, duration, prior=(0.5, 2.0)), method=method)
    assert data["posterior"]["rate"].dims == ("chain", "draw", "cell")
    assert data["posterior"]["rate"].shape == (4, 1000, 4)
    assert data.attrs["converged"]
    for own, n, d in zip(rates(data).T, count, duration, strict=True):
        assert stats.kstest(own, stats.gamma(n + 0.5, scale=1 / (d + 2)).cdf).statistic < distance


@pytest.mark.parametrize("case", PAIRS)
@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_the_samplers_match_quadrature_for_a_penalised_pair(case, method):
    count, duration, weight = PAIRS[case]
    data = draw(label_model(count, duration, MoreLikely(cause="A", effect="X", weight=weight)), method=method)
    mean, sd, lower, upper = pair_quadrature(count, duration, weight)
    assert ("n_steps" in data["sample_stats"]) == (method == "nuts")
    assert data.attrs["divergences"] == 0
    assert np.all(np.abs(rates(data).mean(axis=0) - mean) < 0.08 * sd)
    assert np.all(np.abs(np.quantile(rates(data), [0.05, 0.95], axis=0) - [lower, upper]) < 0.2 * sd)


def assert_agrees_with_the_table(data, *models):
    table = rate_table(models)
    below = (rates(data) < table[["lower", "upper"]].to_numpy().T[:, None]).mean(axis=1)
    assert np.abs(below - [[0.05], [0.95]]).max() < 0.025


@pytest.mark.parametrize(
    ("count", "duration"),
    [((400, 0, 30, 100), (500, 0, 200, 500)), ((5, 0, 0, 0), (9, 3, 40, 0))],
    ids=["an unvisited state between two that disagree", "hardly any events"],
)
def test_nuts_and_gibbs_agree_under_strong_overlapping_statements(count, duration):
    statements = [MoreLikely(cause=cause, effect="X", weight=1e6) for cause in "AB"]
    model = label_model(count, duration, *statements, prior=(0.5, 0.1))
    assert_agrees_with_the_table(draw(model, method="nuts"), model)


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_the_samplers_mix_between_rates_and_multipliers(method):
    count, duration = uneven_counts(np.random.default_rng(0), [1.0, 0.4], 3, 2, scale=1e4)
    models = label_model(count, duration, streams=2.0, parts=3.0), label_model(count, duration, parts=2.0, effect="Y")
    data = draw(*models, method=method)
    assert data.attrs["min_ess"] > 800
    assert data["posterior"]["baseline"].values.tolist() == ["X | part 0", "X | part 1", "Y | part 0", "Y | part 1"]
    assert_agrees_with_the_table(data, *models)


def test_other_data_and_another_graph_do_not_recompile():
    draw(label_model([3, 9], [4, 5], MoreLikely(cause="A", effect="X")), method="nuts")
    before = samplers._nuts._cache_size()
    other = label_model([30, 9, 1, 0], [40, 5, 2, 9], LessLikely(cause="B", effect="X", weight=500))
    draw(other, label_model([3], [4], effect="Y"), method="nuts", seed=1)
    assert samplers._nuts._cache_size() == before


def test_the_seed_decides_the_draws():
    model = label_model([3, 9], [4, 5], MoreLikely(cause="A", effect="X"))
    first, again, other = (rates(draw(model, seed=seed)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_short_chain_warns_and_is_flagged():
    with pytest.warns(ConvergenceWarning, match="effective draws"):
        data = draw(label_model([[3, 9]], [[4, 5]], streams=2.0), draws=8)
    assert not data.attrs["converged"]


@pytest.fixture(scope="module")
def two_fits():
    rng = np.random.default_rng(0)
    duration = rng.uniform(5, 15, (2, 40))
    count = rng.poisson(duration * [[0.5], [1.5]])
    full = draw(label_model(count, duration, LessLikely(cause="A", effect="X", weight=3)))
    return count, duration, full, draw(label_model([count.sum(axis=0)], [duration.sum(axis=0)]))


def test_the_groups_hold_the_data_terms_alone_and_the_prior_with_its_statement(two_fits):
    count, duration, data, _ = two_fits
    wanted = np.log(rates(data)) @ count - rates(data) @ duration
    np.testing.assert_allclose(data["log_likelihood"]["events"].values.reshape(-1, 40), wanted)
    np.testing.assert_array_equal(data["observed_data"]["events"], count.sum(axis=0))
    prior = data["prior"]["rate"]
    assert float((prior.sel(cell="X | A") <= prior.sel(cell="X")).mean()) == pytest.approx(0.8, abs=0.03)


def test_arviz_summarises_plots_and_compares(two_fits, tmp_path):
    _, _, full, pooled = two_fits
    assert list(az.summary(full).index) == ["rate[X]", "rate[X | A]"]
    assert 1 < float(az.loo(full).p) < 4
    assert az.compare({"pooled": pooled, "full": full}).index[0] == "full"
    az.plot_trace(full)
    assert plt.get_fignums()
    plt.close("all")
    full.to_netcdf(str(tmp_path / "draws.nc"))
    np.testing.assert_array_equal(rates(az.from_netcdf(tmp_path / "draws.nc")), rates(full))


def test_an_oversized_log_likelihood_is_left_out(monkeypatch):
    monkeypatch.setattr(inference_data, "MAX_LOG_LIKELIHOODS", 100)
    with pytest.warns(DataWarning, match="log_likelihood"):
        assert "log_likelihood" not in draw(label_model([3], [4]))


@pytest.mark.parametrize("options", [{"method": "hmc"}, {"draws": 0}, {"chains": 2.5}, {"draws": 10**9}])
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        draw(label_model([3], [4]), **options)


def test_thousands_of_streams_are_drawn_without_a_chain_and_agree_with_one(monkeypatch):
    count, duration = uneven_counts(np.random.default_rng(0), [1.0, 0.001, 0.4, 0.0], 3200, 1, scale=1)
    quick = draw(label_model(count, duration, streams=2.0))
    monkeypatch.setattr(posterior, "_COSTLY", 10**9)
    assert quick.attrs["min_ess"] == 4000
    assert_agrees_with_the_table(quick, label_model(count, duration, streams=2.0))
