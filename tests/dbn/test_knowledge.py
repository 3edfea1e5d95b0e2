import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import bayesgem as bg
from tests.dbn.examples import CATCHMENT_EDGES, PUBLISHED, catchment, edge_set, noise, rate, smooth


def fit_with(*statements, series=None, **options):
    return bg.fit_dbn(catchment() if series is None else series, max_lag=2, knowledge=statements, **options)


def strength(fit, cause, effect, lag):
    return float(fit.strengths.sel(cause=cause, effect=effect, lag=lag))


def test_a_forbidden_edge_has_no_weight_at_any_lag_and_is_reported(mode):
    fit = fit_with(bg.Forbid(cause="rain", effect="river"), **mode)
    assert (fit.strengths.sel(cause="rain", effect="river") == 0).all()
    assert fit.statements[["verdict", "lag"]].to_numpy().tolist() == [["contradicted", 2]]
    assert not len(fit.rejected.query("cause == 'rain' and effect == 'river'"))


def test_a_wildcard_and_a_lag_narrow_a_forbid(mode):
    assert edge_set(fit_with(bg.Forbid(cause="*", effect="level", lag=1), **mode)) & CATCHMENT_EDGES == {
        ("rain", "river", 2),
        ("river", "level", 0),
    }


@pytest.mark.parametrize("options", [{}, PUBLISHED, PUBLISHED | {"threshold": 100}])
def test_a_required_edge_is_kept_and_shows_that_it_does_nothing(options):
    fit = fit_with(bg.Require(cause="wind", effect="river", lag=1), bg.Require(cause="rain", effect="river"), **options)
    assert {("wind", "river", 1), ("rain", "river", 2)} <= edge_set(fit)
    report = fit.statements.set_index("cause")
    assert report["verdict"].to_dict() == {"rain": "supported", "wind": "contradicted"}
    assert report.loc["wind", "effect_size"] < 0.03
    assert report.loc["rain", "effect_size"] == pytest.approx(0.9, abs=0.15)


def test_bounds_on_strengths_hold(mode):
    fit = fit_with(
        bg.Require(cause="wind", effect="level", lag=1, min_strength=0.8),
        bg.Require(cause="river", effect="level", lag=0, min_strength=0.4, max_strength=0.45),
        bg.Forbid(cause="rain", effect="river", max_strength=0.35),
        **mode,
    )
    assert strength(fit, "wind", "level", 1) >= 0.8
    assert 0.4 <= strength(fit, "river", "level", 0) <= 0.45
    assert 0.3 < strength(fit, "rain", "river", 2) <= 0.35
    # A lower bound fixes the sign of the kernel weights, and must not fix that of the effect.
    assert fit.response("river", "level", 0)["response"].is_monotonic_decreasing


def test_a_required_direction_wins_against_the_data(mode):
    fit = fit_with(bg.Require(cause="level", effect="river", lag=0), **mode)
    assert ("level", "river", 0) in edge_set(fit)
    assert ("river", "level", 0) not in edge_set(fit)
    assert fit.statements["verdict"].tolist() == ["contradicted"]


def test_requiring_everything_leaves_lag_zero_acyclic(mode):
    fit = fit_with(bg.Require(cause="*", effect="*"), **mode)
    assert len(fit.edges.groupby(["cause", "effect"])) == 16
    instant = fit.edges.query("lag == 0")
    assert nx.is_directed_acyclic_graph(nx.DiGraph(zip(instant.cause, instant.effect, strict=True)))


@pytest.mark.study
@pytest.mark.parametrize(("cause", "effect"), ["ab", "ba"])
@pytest.mark.parametrize("kind", [bg.Depends, bg.Require])
def test_a_statement_settles_a_direction_that_the_data_leave_open(kind, cause, effect):
    def holds(seed):
        series = noise(seed=seed).assign(b=lambda frame: frame.b + 0.7 * frame.a)
        return edge_set(fit_with(kind(cause=cause, effect=effect), series=series)) == {(cause, effect, 0)}

    assert rate(holds) >= 0.8


def weak_effect(n_rows, size, seed=0):
    series = noise(n_rows, seed)
    cause = series["a"].shift(1, fill_value=0)
    series["b"] -= cause * np.polyfit(cause, series["b"], 1)[0]
    return series.assign(b=series["b"] + size * cause)


@pytest.mark.study
def test_soft_statements_tip_a_marginal_edge():
    def is_found(size, *statements):
        return rate(lambda seed: ("a", "b", 1) in edge_set(fit_with(*statements, series=weak_effect(500, size, seed))))

    assert is_found(0.12) <= 0.1
    assert is_found(0.12, bg.Depends(cause="a", effect="b")) >= 0.9
    assert is_found(0.19) >= 0.9
    assert is_found(0.19, bg.Independent(cause="a", effect="b", confidence=0.99)) <= 0.1


def test_a_confidence_is_the_prior_probability_and_a_weight_shifts_the_odds():
    series, edge = weak_effect(500, 0.1), {"cause": "a", "effect": "b", "lag": 1}
    fit = fit_with(bg.Depends(**edge, confidence=0.8), series=series)
    assert logit(fit.edge_probabilities.sel(**edge).item()) == pytest.approx(
        logit(0.8) + fit.evidence.sel(**edge).item(), abs=0.3
    )
    plain, doubted = (
        fit_with(*own, series=series).edge_probabilities.sel(**edge) for own in ([], [bg.Independent(**edge, weight=2)])
    )
    assert logit(plain.item()) - logit(doubted.item()) == pytest.approx(2, abs=0.3)


def test_an_exogenous_input_keeps_its_own_past_and_a_wildcard_says_that_it_does_not():
    series = noise().assign(a=lambda frame: smooth(frame.a, 0.8), b=lambda frame: frame.b + frame.a)
    declared = fit_with(bg.Exogenous("a"), series=series)
    assert set(declared.knowledge) == {bg.Forbid(cause=other, effect="a") for other in "bcd"}
    assert {("a", "a", 1), ("a", "b", 0)} <= edge_set(declared)
    assert "own past" not in declared.summary()
    table = pd.DataFrame([{"cause": "*", "effect": "a", "relation": "exogenous"}])
    assert fit_with(table, series=series).knowledge == declared.knowledge
    for statement in (bg.Forbid(cause="a", effect="*"), bg.Forbid(cause="*", effect="a")):
        fit = fit_with(statement, series=series)
        assert ("a", "a", 1) not in edge_set(fit)
        assert "'a': a Forbid with '*' also rules out the variable's own past" in fit.notes[-1]


def test_an_exogenous_label_has_no_parent_but_itself():
    log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    assert set(bg.fit_gem(log, knowledge=bg.Exogenous("D")).edges.query("effect == 'D'")["cause"]) <= {"D"}


def test_soft_statements_change_the_l1_penalty():
    series = weak_effect(500, 0.17)
    statements = [[bg.Independent(cause="a", effect="b")], [], [bg.Depends(cause="a", effect="b", weight=2)]]
    lowered, plain, raised = (strength(fit_with(*s, series=series, **PUBLISHED), "a", "b", 1) for s in statements)
    assert lowered < plain - 0.05 < plain + 0.02 < raised


@pytest.mark.study
def test_wrong_soft_statements_give_way_as_the_data_grow():
    statements = bg.Independent(cause="a", effect="b", confidence=0.99), bg.Depends(cause="c", effect="d", lag=1)
    few, many = (
        [fit_with(*statements, series=weak_effect(n_rows, 0.17, seed)) for seed in range(5)] for n_rows in (100, 12_000)
    )
    probability = [
        np.mean([fit.edge_probabilities.sel(cause="c", effect="d", lag=1) for fit in own]) for own in (few, many)
    ]
    assert probability[0] > 0.6 > 0.3 > probability[1]
    assert not any(("a", "b", 1) in edge_set(fit) for fit in few)
    assert np.mean([edge_set(fit) == {("a", "b", 1)} for fit in many]) >= 0.8
    assert np.mean([fit.statements["verdict"].tolist() == ["contradicted"] * 2 for fit in many]) >= 0.8


def test_the_order_and_form_of_statements_change_nothing(mode):
    statements = [
        bg.Forbid(cause="*", effect="rain"),
        bg.Require(cause="wind", effect="level"),
        bg.Depends(cause="wind", effect="river"),
    ]
    table = pd.DataFrame([{"cause": s.cause, "effect": s.effect, "relation": s.relation} for s in statements[::-1]])
    first, second = fit_with(*statements, **mode), fit_with(table, **mode)
    pd.testing.assert_frame_equal(first.edges, second.edges)
    pd.testing.assert_frame_equal(first.statements, second.statements)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ([bg.Require(cause="rian", effect="river")], "Did you mean 'rain'"),
        ([bg.Forbid(cause="rain", effect="river", lag=3)], "above max_lag=2"),
        ([bg.Require(cause="rain", effect="river"), bg.Forbid(cause="*", effect="river")], "conflicts"),
        ([bg.Require(cause="rain", effect="wind", lag=0), bg.Require(cause="wind", effect="rain", lag=0)], "cycle"),
        ([bg.MoreLikely(cause="rain", effect="river")], "MoreLikely"),
    ],
)
def test_impossible_statements_are_refused(statements, message):
    with pytest.raises(bg.InputError, match=message):
        fit_with(*statements)


def test_an_edge_at_a_constant_cannot_be_required():
    with pytest.raises(bg.InputError, match="'wind' is constant"):
        fit_with(bg.Require(cause="wind", effect="river"), series=catchment().assign(wind=1))
