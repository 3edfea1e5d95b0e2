"""Options, errors and summaries of `fit_gem`, and the public logs."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bayesgem as bg
from bayesgem import simulate


@pytest.fixture(scope="module")
def log():
    return simulate.events(simulate.paper_model(1), n_streams=2, duration=300)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "BIC"}, "Did you mean 'bic'"),
        ({"incompatibility": "sum"}, "'separate', 'pooled'"),
        ({"kappa": 0}, "kappa"),
        ({"seed": -1}, "seed"),
        ({"sweeps": 0.5}, "sweeps"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"windows": [5, -1]}, "positive"),
        ({"windows": "4h"}, "4h"),
        ({"windows": [5], "max_window": 3}, "one of them"),
        ({"window_search": "pair"}, "paper's scores"),
        ({"summary": "latest"}, "function"),
        ({"prior": 3}, "GammaPrior"),
        ({"prior": lambda effect, state: 3}, "must return a GammaPrior"),
        ({"score": "bgpi", "prior": bg.GammaPrior(count=1, duration=1)}, "PoissonPrior"),
        ({"baseline": "streams"}, "'stream'"),
        ({"baseline": ["auto", "stream"]}, "unclear"),
        ({"baseline": [24, 100]}, "divide"),
        ({"baseline": "stream", "score": "bic"}, "shared baseline"),
        ({"parents": {"d": {"A": 1}}}, "Did you mean 'D'"),
        ({"parents": {"D": {"A": 1}, "C": ["B"]}}, "for all, or for none"),
        ({"parents": {"D": {cause: range(1, 21) for cause in "ABCDE"}}}, "limit is 1,048,576 states"),
        ({"parents": {}, "knowledge": bg.Require(cause="A", effect="B")}, "conflicts with the graph"),
        ({"knowledge": bg.Inequality(effect="D", coefficients={("a",): 1})}, "Did you mean 'A'"),
    ],
)
def test_a_bad_option_is_named(log, options, message):
    with pytest.raises(bg.InputError, match=message):
        bg.fit_gem(log, **options)


def test_rates_are_the_conjugate_update_of_the_given_prior(log):
    fit = bg.fit_gem(log, parents={"D": {"A": 5}}, prior=bg.GammaPrior(count=0.5, duration=3), baseline="shared")
    count, duration = fit.rates["count"], fit.rates["duration"]
    np.testing.assert_allclose(fit.rates["mean"], (count + 0.5) / (duration + 3))
    np.testing.assert_allclose(fit.rates["map"], np.maximum(count - 0.5, 0) / (duration + 3))


def test_the_poisson_prior_is_split_over_a_labels_states(log):
    rates = bg.fit_gem(
        log, parents={"D": {"A": 5, "B": 5}}, score="bgpi", prior=bg.PoissonPrior(count=1, duration=5)
    ).rates
    assert rates.query("effect == 'D'")[["prior_count", "prior_duration"]].to_numpy().tolist() == [[0.25, 1.25]] * 4


@pytest.mark.parametrize("score", ["marginal", "bic", "bgpi"])
def test_silent_streams_and_labels_seen_once_give_finite_rates(score):
    events = pd.DataFrame(
        {"stream": ["a"] * 4 + ["b"], "time": [1, 2.5, 4, 8, 3], "label": ["A", "A", "once", "A", "A"]}
    )
    spans = pd.DataFrame({"stream": ["a", "b", "silent"], "start": 0, "end": 10})
    fit = bg.fit_gem(events, spans=spans, score=score)
    assert fit.rates.groupby("effect")["duration"].sum().tolist() == pytest.approx([30, 30])
    assert (fit.rates[["map", "mean", "lower", "upper"]] >= 0).all(axis=None)
    assert np.isfinite(fit.edge_probabilities).all(axis=None)


def test_a_state_that_never_occurs_is_marked_as_prior_only(log):
    rates = bg.fit_gem(log, parents={"D": {"A": 1e-4, "B": 1e-4}}).rates.set_index(["effect", "state"])
    assert list(rates.index[rates["prior_only"]]) == [("D", ("A", "B"))]


def test_date_times_give_windows_as_durations(log):
    frame = log.to_frame().assign(time=lambda f: pd.Timestamp("2026-03-01") + pd.to_timedelta(f["time"], unit="h"))
    dated, plain = bg.fit_gem(frame, parents={"D": {"A": "4h"}}), bg.fit_gem(log.to_frame(), parents={"D": {"A": 4}})
    assert dated.edges["window"][0] == pd.Timedelta(hours=4)
    np.testing.assert_allclose(dated.rates["mean"], 24 * plain.rates["mean"], rtol=1e-6)


def test_another_process_gives_the_same_probabilities_without_importing_jax(log):
    script = (
        "import sys, bayesgem as bg\n"
        "log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=2, duration=300)\n"
        "print(bg.fit_gem(log).edge_probabilities.to_json(), 'jax' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.split() == [bg.fit_gem(log).edge_probabilities.to_json(), "False"]


@pytest.mark.filterwarnings("ignore::bayesgem.ConvergenceWarning")
def test_the_default_predicts_new_sepsis_cases_better_than_bic_and_poisson(shared_data):
    log = bg.read_events(shared_data / "events/sepsis/events.csv", time="Complete Timestamp")
    train, test = log.select(log.streams[::2]), log.select(log.streams[1::2])
    fits = bg.fit_gem(train), bg.fit_gem(train, score="bic"), bg.fit_gem(train, parents={}, baseline="shared")
    default, bic, poisson = (fit.log_likelihood(test) for fit in fits)
    assert default > bic > poisson
    assert fits[0].edge_probabilities.loc["ER Registration", "ER Triage"] > 0.9
