import jax
import numpy as np
import numpyro
import optax
import pytest
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import log_density
from scipy import stats

from bayesgem import Inequality, LessLikely, MoreLikely
from bayesgem.gem.inference.model import numpyro_model
from tests.gem.label_models import label_model, uneven_counts

OVERLAPPING = (
    MoreLikely(cause="A", effect="X", weight=20),
    LessLikely(cause="B", effect="X", weight=3),
    Inequality(effect="X", coefficients={(): -1, ("A", "B"): -1}, constant=1.0, weight=4),
)


def test_the_density_is_priors_plus_likelihood_minus_a_penalty_per_statement():
    count, duration, rate = np.array([9, 2, 0, 7]), np.array([10.0, 8, 3, 5]), np.array([0.9, 0.3, 0.2, 1.1])
    model = numpyro_model([label_model([4], [5], effect="W"), label_model(count, duration, *OVERLAPPING, prior=(2, 3))])
    wanted = (
        stats.gamma.logpdf(rate, 2, scale=1 / 3).sum() + count @ np.log(rate) - duration @ rate + 4 * np.log(2) - 12
    )
    for wide in (False, True, False):
        with jax.enable_x64(wide):
            density, trace = log_density(model, (), {}, {"rate": np.append(2.0, rate)})
        assert float(density) == pytest.approx(wanted - 12 - 2.4 - 4, rel=1e-12 if wide else 1e-5)
    penalties = {name: float(site["fn"].log_factor) for name, site in trace.items() if name.startswith("penalty")}
    assert penalties == pytest.approx({"penalty[X][0]": -12, "penalty[X][1]": -2.4, "penalty[X][2]": -4}, rel=1e-5)


def test_pooled_statements_are_one_factor():
    model = numpyro_model([label_model([9, 2, 0, 7], [10, 8, 3, 5], *OVERLAPPING, pooled=True)])
    trace = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace()
    assert [name for name in trace if name.startswith("penalty")] == ["penalty[X]"]


def test_auto_delta_finds_the_map_with_overlapping_inequalities_and_multipliers():
    count, duration = uneven_counts(np.random.default_rng(0), [0.9, 0.3, 0.2, 1.1], 4, 3, scale=4)
    models = [
        label_model([9, 2, 0, 7], [10, 8, 3, 5], *OVERLAPPING, prior=(1.5, 1)),
        label_model(count, duration, *OVERLAPPING, streams=2.0, parts=3.0, effect="Y"),
        label_model(count, duration, parts=0.8, effect="Z"),
    ]
    model = numpyro_model(models)
    with jax.enable_x64(True):
        guide = AutoDelta(model)
        svi = SVI(model, guide, optax.adam(optax.exponential_decay(0.1, 2000, 0.1)), Trace_ELBO())
        found = guide.median(svi.run(jax.random.key(0), 8000, progress_bar=False).params)
    modes = [own.posterior.map for own in models]
    np.testing.assert_allclose(found["rate"], np.concatenate([mode[:4] for mode in modes]), rtol=2e-3)
    parts = np.concatenate([mode[4:] for mode in modes[1:]])
    np.testing.assert_allclose(np.exp(np.array(found["log_part_multiplier"])), parts, rtol=2e-3)


def test_plain_nuts_in_float32_handles_millions_of_events():
    count, duration = np.array([5e6, 2e6]), np.array([1e7, 1e12])
    mcmc = MCMC(
        NUTS(numpyro_model([label_model(count, duration)])), num_warmup=300, num_samples=2000, progress_bar=False
    )
    mcmc.run(jax.random.key(0))
    rate = np.array(mcmc.get_samples()["rate"], float)
    posterior = stats.gamma(count + 1, scale=1 / (duration + 1))
    assert np.all(np.abs(rate.mean(axis=0) - posterior.mean()) < 0.15 * posterior.std())
    np.testing.assert_allclose(rate.std(axis=0), posterior.std(), rtol=0.15)
