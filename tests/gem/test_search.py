import numpy as np
import pytest
from scipy.special import xlogy

import bayesgem as bg
from bayesgem import simulate
from tests.gem import brute_force
from tests.gem.label_models import graph

CHAIN = simulate.EventModel(
    parents={"B": {"A": 2}, "C": {"B": 4}},
    rates={"A": 0.2, "B": {(): 0.05, ("A",): 0.5}, "C": {(): 0.6, ("B",): 0.1}},
)


def edge_set(fit):
    return set(zip(fit.edges["cause"], fit.edges["effect"], strict=True))


def printed_score(name, counts, durations, n_states, total):
    """The paper's equations 4, 6 and 8, with the corrected mode."""
    n, d = (np.array([own[state] for state in durations]) for own in (counts, durations))
    prior_count, prior_duration = {"bg": (2, 3), "bgpi": (1 / n_states, 5 / n_states)}.get(name, (1, 0))
    rate = np.maximum(n + prior_count - 1, 0) / (d + prior_duration)
    cost = {"bic": n_states * np.log(total), "aic": n_states}.get(name, -np.log(0.05) * np.log2(n_states))
    return (xlogy(n, rate) - rate * d).sum() - cost


@pytest.mark.parametrize(
    ("score", "options"),
    [
        ("bic", {}),
        ("aic", {}),
        ("bg", {"prior": lambda effect, state: bg.GammaPrior(count=2, duration=3), "kappa": 0.05}),
        ("bgpi", {"prior": bg.PoissonPrior(count=1, duration=5), "kappa": 0.05}),
    ],
)
def test_no_single_change_improves_the_printed_score(score, options):
    log = simulate.events(CHAIN, duration=250, seed=3)
    fit = bg.fit_gem(log, score=score, windows=[2, 4], **options)
    rows, spans = list(log.to_frame().itertuples(index=False)), [(log.streams[0], 0, 250)]
    for effect in "ABC":
        found = dict(graph(fit)[effect])
        scores = {
            tuple(own.items()): printed_score(score, *brute_force.cells(rows, spans, effect, own), 2 ** len(own), 250)
            for own in brute_force.parent_sets("ABC", [2, 4])
            if sum(own.get(label) != found.get(label) for label in "ABC") <= 1
        }
        assert dict(max(scores, key=scores.get)) == found
    assert {("A", "B"), ("B", "C")} <= edge_set(fit)
    assert set(np.unique(fit.edge_probabilities)) == {0, 1}


@pytest.mark.parametrize(
    "options", [{}, {"score": "bic"}, {"score": "bic", "window_search": "pair"}, {"score": "bgpi"}]
)
def test_the_graph_its_windows_and_its_ratios_are_recovered(options):
    right = 0
    for seed in range(10):
        fit = bg.fit_gem(simulate.events(CHAIN, n_streams=3, duration=1000, seed=seed), **options)
        edges = fit.edges.set_index(["cause", "effect"]).loc[[("A", "B"), ("B", "C")]]
        right += (
            (len(fit.edges) == 2 or options.get("score") == "bgpi")
            and np.allclose(edges["window"], [2, 4], rtol=0.25)
            and np.allclose(edges["rate_ratio"], [10, 1 / 6], rtol=0.35)
        )
    assert right >= 9


@pytest.mark.parametrize("score", ["marginal", "bic"])
def test_windows_are_learned_for_a_graph_given_without_them(score):
    fit = bg.fit_gem(simulate.events(CHAIN, duration=3000), parents={"B": ["A"], "A": ["C"]}, score=score)
    assert edge_set(fit) == {("A", "B"), ("C", "A")}
    assert fit.edges["window"][0] == pytest.approx(2, rel=0.25)


def test_max_window_caps_every_window():
    fit = bg.fit_gem(simulate.events(CHAIN, duration=2000), max_window=3)
    assert 2.5 < fit.window_probabilities["window"].max() <= 3


@pytest.mark.parametrize("score", ["marginal", "bic"])
def test_a_summary_from_outside_finds_what_the_proximal_one_cannot(score):
    def at_least_two(recent):
        return tuple(sorted({label for label in recent if recent.count(label) >= 2}))

    model = simulate.EventModel(
        parents={"B": {"A": 3}}, rates={"A": 0.4, "B": {(): 0.05, ("A",): 0.8}}, summary=at_least_two
    )
    train, test = (simulate.events(model, duration=600, seed=seed) for seed in (0, 1))
    fit = bg.fit_gem(train, score=score, summary=at_least_two, windows=[1, 3])
    assert graph(fit) == {"A": (), "B": (("A", 3.0),)}
    assert fit.log_likelihood(test) > bg.fit_gem(train, score=score, windows=[1, 3]).log_likelihood(test) + 20


def test_the_ratio_is_not_confounded_by_another_parent():
    model = simulate.EventModel(
        parents={"B": {"A": 10}, "C": {"A": 10, "B": 3}},
        rates={"A": 0.05, "B": {(): 0.02, ("A",): 0.5}, "C": {(): 0.1, ("B",): 0.05, ("A",): 2.0, ("A", "B"): 1.0}},
    )
    edges = bg.fit_gem(simulate.events(model, duration=5000), parents=model.parents).edges.set_index(
        ["cause", "effect"]
    )
    assert edges.loc[("B", "C"), "rate_ratio"] == pytest.approx(0.5, rel=0.12)


def test_an_intervention_reaches_a_labels_descendants_alone():
    rates = {"A": 0.2, "B": {(): 0.1, ("A",): 1.0}, "C": {(): 0.1, ("B",): 1.0}, "D": 0.2}
    parents = {"B": {"A": 2}, "C": {"B": 2}}
    log = simulate.events(simulate.EventModel(parents=parents, rates=rates), duration=200)
    average = bg.fit_gem(log, parents=parents)._average
    assert [average.reached_by([label]) for label in "ABD"] == [set("ABC"), set("BC"), {"D"}]
