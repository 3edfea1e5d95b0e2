import networkx as nx
import numpy as np
import pandas as pd
import pytest

import bayesgem as bg
from bayesgem.simulate import recorded
from bayesgem.simulate.series import lorenz96, random_dbn


@pytest.mark.parametrize("kind", ["additive", "index", "poisson"])
def test_a_random_network_is_seeded_and_has_the_stated_graph(kind):
    series, truth = random_dbn(kind, n_variables=30, n_rows=20, max_lag=2, seed=1)
    pd.testing.assert_frame_equal(series, random_dbn(kind, n_variables=30, n_rows=20, max_lag=2, seed=1)[0])
    instant = truth.query("lag == 0")
    assert (series.shape, len(instant), truth["lag"].max()) == ((20, 30), 60, 2)
    assert nx.is_directed_acyclic_graph(nx.DiGraph(zip(instant.cause, instant.effect, strict=True)))
    assert 40 < len(truth) - 60 < 80


@pytest.mark.parametrize("kind", recorded.KINDS)
def test_a_recorded_system_is_seeded(kind):
    series, truth = random_dbn(kind, n_rows=100)
    pd.testing.assert_frame_equal(series, random_dbn(kind, n_rows=100)[0])
    assert (len(series), len(truth)) == (100, 20)


@pytest.mark.study
@pytest.mark.parametrize("kind", recorded.KINDS)
def test_the_graphs_of_recorded_systems_are_recovered(kind):
    cases = [random_dbn(kind, n_variables=8, max_lag=2, seed=seed) for seed in range(2)]
    # A reading that is held blurs the lags of its edges.
    scores = [bg.compare(bg.fit_dbn(series), truth, by_lag=kind != "held")["f1"] for series, truth in cases]
    assert np.mean(scores) >= 0.85


@pytest.mark.study
def test_the_lags_of_recorded_systems_are_recovered_on_average():
    cases = [random_dbn(kind, n_variables=8, max_lag=2, seed=seed) for seed, kind in enumerate(recorded.KINDS)]
    assert np.mean([bg.compare(bg.fit_dbn(series), truth)["f1"] for series, truth in cases]) >= 0.85


def test_counts_have_means_between_one_and_three():
    series, _ = random_dbn("poisson", n_rows=2000)
    assert (series % 1 == 0).all().all()
    assert series.mean().between(0.9, 3.1).all()


def test_lorenz96_follows_its_equations():
    series, truth = lorenz96(n_variables=6, n_rows=200, forcing=8, interval=0.002, noise=0)
    x = series.to_numpy()
    slopes = (np.roll(x, -1, axis=1) - np.roll(x, 2, axis=1)) * np.roll(x, 1, axis=1) - x + 8
    np.testing.assert_allclose((x[2:] - x[:-2]) / 0.004, slopes[1:-1], atol=0.1)
    assert set(truth.query("effect == 'x0'")["cause"]) == {"x4", "x5", "x0", "x1"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random_dbn("cubic"), "'additive', 'index', 'poisson'"),
        (lambda: random_dbn(n_rows=0), "n_rows=0"),
        (lambda: lorenz96(n_variables=3), "at least 4"),
        (lambda: lorenz96(interval=0), "positive"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises(bg.InputError, match=message):
        call()
