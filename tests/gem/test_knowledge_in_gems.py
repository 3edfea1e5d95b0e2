import numpy as np
import pandas as pd
import pytest

import bayesgem as bg
from bayesgem import simulate

MODEL = simulate.EventModel(
    parents={"B": {"A": 2}, "C": {"B": 4}},
    rates={"A": 0.2, "B": {(): 0.05, ("A",): 0.5}, "C": {(): 0.6, ("B",): 0.1}, "D": 0.3},
)
SCORES = ["marginal", "bic", "aic", "bg", "bgpi"]


@pytest.fixture(scope="module")
def plenty():
    return simulate.events(MODEL, n_streams=10, duration=1000)


@pytest.fixture(scope="module")
def scarce():
    return simulate.events(MODEL, duration=40, seed=1)


def has(fit, cause, effect):
    return [cause, effect] in fit.edges[["cause", "effect"]].to_numpy().tolist()


@pytest.mark.parametrize("score", SCORES)
def test_hard_statements_hold_against_any_data(plenty, score):
    fit = bg.fit_gem(
        plenty.select(plenty.streams[:3]),
        score=score,
        knowledge=[bg.Forbid(cause="*", effect="B"), bg.Require(cause="C", effect="D")],
    )
    assert (fit.edge_probabilities["B"] == 0).all()
    assert fit.edge_probabilities.loc["C", "D"] == 1
    assert fit.statements["holds"].all()
    assert fit.statements.set_index(["cause", "effect"]).loc[("A", "B"), "verdict"] == "contradicted"


@pytest.mark.parametrize("score", SCORES)
def test_a_confident_statement_decides_when_data_are_scarce(scarce, score):
    fit = bg.fit_gem(scarce, score=score, knowledge=[bg.Depends(cause="D", effect="A", weight=30)])
    assert has(fit, "D", "A")
    assert not has(
        bg.fit_gem(scarce, score=score, knowledge=[bg.Independent(cause="*", effect="*", weight=30)]), "A", "B"
    )


@pytest.mark.parametrize("score", ["marginal", "bic"])
def test_edges_that_rest_on_opinion_are_marked(plenty, score):
    knowledge = [bg.Depends(cause="D", effect="A", weight=30), bg.Depends(cause="A", effect="B", weight=30)]
    edges = bg.fit_gem(plenty, score=score, knowledge=knowledge).edges.set_index(["cause", "effect"])
    assert edges["opinion_only"].to_dict() == {("A", "B"): False, ("B", "C"): False, ("D", "A"): True}


def test_a_wrong_dependence_loses_its_hold_as_data_grow():
    model = simulate.EventModel(rates={"A": 0.2, "D": 0.3})

    def probability(duration, seed):
        fit = bg.fit_gem(
            simulate.events(model, duration=duration, seed=seed), knowledge=bg.Depends(cause="D", effect="A")
        )
        return fit.edge_probabilities.loc["D", "A"]

    assert np.median([probability(30, seed) for seed in range(3)]) > 0.75
    assert np.median([probability(100_000, seed) for seed in range(3)]) < 0.4


@pytest.mark.parametrize("score", ["marginal", "bic"])
def test_wrong_statements_give_way_and_right_ones_are_supported(plenty, score):
    wrong = [
        bg.Depends(cause="D", effect="A", confidence=0.7),
        bg.Independent(cause="A", effect="B"),
        bg.MoreLikely(cause="B", effect="C"),
        bg.Inequality(effect="D", coefficients={(): 1}, constant=-0.5),
        bg.Independent(cause="A", effect="C", given=()),
    ]
    right = [
        bg.Depends(cause="B", effect="C"),
        bg.Independent(cause="D", effect="C"),
        bg.MoreLikely(cause="A", effect="B"),
        bg.Inequality(effect="B", coefficients={("A",): 1, (): -2}),
        bg.Depends(cause="A", effect="C", given=["D"]),
    ]
    fit = bg.fit_gem(plenty, score=score, knowledge=wrong + right)
    assert fit.edges[["cause", "effect"]].to_numpy().tolist() == [["A", "B"], ["B", "C"]]
    verdicts = fit.statements.set_index("statement")["verdict"]
    assert list(verdicts[[str(s) for s in wrong]]) == ["contradicted"] * 5
    assert list(verdicts[[str(s) for s in right]]) == ["supported"] * 5
    assert not fit.edges["opinion_only"].any()


def test_a_statement_that_the_data_cannot_test_keeps_its_confidence():
    events = pd.DataFrame({"time": np.random.default_rng(0).uniform(0, 100, 20), "label": "B"})
    log = bg.read_events(events, start=0, end=100, labels=["A", "B"])
    fit = bg.fit_gem(log, knowledge=[bg.Depends(cause="A", effect="B", confidence=0.8)])
    assert fit.edge_probabilities.loc["A", "B"] == pytest.approx(0.8)
    assert fit.statements["verdict"][0] == "uninformed"
    assert fit.statements["opinion_only"][0]


def test_statements_about_missing_edges_and_states_are_inactive(plenty):
    knowledge = [bg.MoreLikely(cause="D", effect="B"), bg.Inequality(effect="B", coefficients={("D",): 1, (): -1})]
    fit = bg.fit_gem(plenty, parents=MODEL.parents, knowledge=knowledge)
    assert list(fit.statements["verdict"]) == ["inactive", "inactive"]


def test_separation_statements_reach_the_other_labels_searches(plenty):
    knowledge = [bg.Independent(cause="A", effect="C", given=(), weight=1e4)]
    assert bg.fit_gem(plenty, score="bic", knowledge=knowledge).separated("A", "C")


def test_pooling_lets_a_kept_statement_cancel_a_broken_one(plenty):
    knowledge = [bg.Depends(cause="A", effect="B", weight=50), bg.Depends(cause="D", effect="B", weight=50)]
    assert has(bg.fit_gem(plenty, score="bic", knowledge=knowledge), "D", "B")
    assert not has(bg.fit_gem(plenty, score="bic", knowledge=knowledge, incompatibility="pooled"), "D", "B")


def test_the_map_is_the_penalised_optimum_even_for_a_state_without_events():
    events = pd.DataFrame({"time": [0.0, *np.linspace(5, 19, 8)], "label": ["A"] + ["B"] * 8})
    options = {"start": 0, "end": 20, "parents": {"B": {"A": 4}}, "prior": bg.GammaPrior(count=1, duration=0)}
    fit = bg.fit_gem(events, score="bic", knowledge=[bg.MoreLikely(cause="A", effect="B", weight=10)], **options)
    np.testing.assert_allclose(fit.rates.query("effect == 'B'")["map"], 0.4, rtol=1e-6)


def test_the_order_of_statements_changes_nothing(scarce):
    knowledge = [
        bg.LessLikely(cause="B", effect="C"),
        bg.Depends(cause="A", effect="B"),
        bg.Forbid(cause="D", effect="*"),
    ]
    first, second = (bg.fit_gem(scarce, knowledge=own, sweeps=20) for own in (knowledge, knowledge[::-1]))
    pd.testing.assert_frame_equal(first.edge_probabilities, second.edge_probabilities)
    pd.testing.assert_frame_equal(first.statements, second.statements)


def test_held_out_streams_trust_a_right_expert_and_not_a_wrong_one():
    log = simulate.events(MODEL, n_streams=6, duration=25, seed=4)
    right = [bg.Depends(cause="A", effect="B"), bg.Depends(cause="B", effect="C")]
    wrong = [bg.Independent(cause="A", effect="B"), bg.Independent(cause="B", effect="C")]
    options = {"weights": [0, 50], "folds": 2, "score": "bic", "windows": [2, 4]}
    choice = bg.choose_weight(log, right, **options)
    assert (choice.weight, [s.weight for s in choice.knowledge]) == (50, [50, 50])
    assert bg.choose_weight(simulate.events(MODEL, n_streams=6, duration=80), wrong, **options).weight == 0


def test_an_edge_whose_cause_is_never_active_has_the_ratio_of_its_prior():
    frame = pd.DataFrame(
        {"stream": 0, "time": [*np.random.default_rng(0).uniform(0, 99, 20), 100], "label": [*"A" * 20, "last"]}
    )
    opinion = bg.Depends(cause="last", effect="A", confidence=0.9)
    edge = bg.fit_gem(frame, start=0, end=100, form="table", knowledge=[opinion]).edges.set_index("cause").loc["last"]
    # An exponential prior around the overall rate, over a rate that 20 events have fixed.
    assert edge["opinion_only"]
    assert 0.02 < edge["rate_ratio_lower"] < 0.1 < edge["rate_ratio"] < 2.5 < edge["rate_ratio_upper"] < 4.5
