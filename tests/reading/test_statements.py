import dataclasses
import json
import pickle

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgem as bg
from bayesgem.knowledge import resolve, statements_from_json, statements_to_json

NAMES = ["insulin", "glucose", "meal"]
EDGE = {"cause": "insulin", "effect": "glucose"}
BACK = {"cause": "glucose", "effect": "insulin"}
STATEMENTS = [
    bg.Require(**EDGE),
    bg.Forbid(cause="*", effect="meal"),
    bg.Depends(**BACK, given=["meal"], weight=2),
    bg.Depends(**BACK, given=()),
    bg.Independent(**BACK, confidence=0.6),
    bg.LessLikely(**EDGE),
    bg.MoreLikely(cause="meal", effect="glucose"),
    bg.Inequality(effect="glucose", coefficients={("insulin",): -2, (): 1}, constant=0.5),
]


def test_a_soft_statement_has_a_confidence_or_a_weight():
    assert (bg.Depends(**EDGE).confidence, bg.Depends(**EDGE).weight) == (0.9, None)
    assert (bg.Depends(**EDGE, weight=3).confidence, bg.Depends(**EDGE, weight=3).weight) == (None, 3)


def test_statements_are_frozen_values():
    assert bg.Depends(cause=7, effect=8) == bg.Depends(cause="7", effect="8") != bg.Independent(cause="7", effect="8")
    assert set(pickle.loads(pickle.dumps(STATEMENTS))) == set(STATEMENTS)
    assert list(statements_from_json(json.loads(json.dumps(statements_to_json(STATEMENTS))))) == STATEMENTS
    assert str(STATEMENTS[5]) == "insulin makes glucose less likely (confidence 0.9)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        STATEMENTS[3].cause = "meal"
    with pytest.raises(TypeError):
        bg.Require("insulin", "glucose")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (bg.Depends, {"confidence": 1}, "use Require or Forbid"),
        (bg.Depends, {"confidence": 0.4}, "at least 0.5"),
        (bg.Depends, {"confidence": 0.8, "weight": 1}, "both"),
        (bg.Depends, {"given": "insulin"}, "cause among the given"),
        (bg.MoreLikely, {"weight": -1}, "at least 0"),
        (bg.MoreLikely, {"weight": float("nan")}, "finite"),
        (bg.Require, {"lag": 1.5}, "whole number"),
        (bg.Require, {"lag": -1}, "at least 0"),
        (bg.Require, {"min_strength": 2, "max_strength": 1}, "above max_strength"),
        (bg.Require, {"max_strength": 0}, "Use Forbid"),
        (bg.Forbid, {"cause": ["a", "b"]}, "one name"),
    ],
)
def test_impossible_statements(kind, options, message):
    with pytest.raises(bg.InputError, match=message):
        kind(**EDGE | options)


def test_wildcards_expand_but_never_to_a_self_loop_at_lag_0():
    assert {s.cause for s in resolve(bg.Forbid(cause="*", effect="meal"), NAMES)} == set(NAMES)
    assert {s.cause for s in resolve(bg.Require(cause="*", effect="meal", lag=0), NAMES, max_lag=1)} == set(NAMES[:2])


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.permutations(STATEMENTS + STATEMENTS[:3]))
def test_order_and_repeats_change_nothing(shuffled):
    assert resolve(shuffled, NAMES[::-1]) == resolve(STATEMENTS, NAMES)


@pytest.mark.parametrize(
    ("knowledge", "max_lag", "message"),
    [
        ([bg.Depends(cause="insullin", effect="meal")], None, "Did you mean 'insulin'"),
        ([bg.Depends(**EDGE, given=["Meal"])], None, "Did you mean 'meal'"),
        ([bg.Forbid(**EDGE, lag=3)], 2, "above max_lag=2"),
        ([bg.Forbid(**EDGE, lag=1)], None, "only a DBN"),
        ([bg.Require(**EDGE, min_strength=1)], None, "only a DBN"),
        ([bg.MoreLikely(**EDGE)], 1, "cannot use MoreLikely"),
        ([bg.Depends(**EDGE, given=())], 1, "only an event model"),
        ([bg.Require(**EDGE), bg.Forbid(cause="*", effect="glucose")], None, r"conflicts with Forbid\(cause='\*'"),
        ([bg.Require(**EDGE), bg.Forbid(**EDGE, lag=0), bg.Forbid(**EDGE, lag=1)], 1, "conflicts"),
        ([bg.Require(**EDGE, lag=1, min_strength=1), bg.Forbid(**EDGE, max_strength=0.5)], 1, "conflicts"),
        ([bg.Require(**EDGE, lag=0), bg.Require(**BACK, lag=0)], 1, "cycle at lag 0"),
        ([bg.Require(**EDGE, lag=0), bg.Require(**BACK), bg.Forbid(**BACK, lag=1)], 1, "cycle at lag 0"),
        ([bg.Require(cause="meal", effect="meal", lag=0)], 1, "self-loop at lag 0"),
        ([("insulin", "glucose")], None, "not a statement"),
    ],
)
def test_statements_that_cannot_be_used(knowledge, max_lag, message):
    with pytest.raises(bg.InputError, match=message):
        resolve(knowledge, NAMES, max_lag=max_lag)


def test_hard_statements_that_can_all_hold():
    assert (
        len(resolve([bg.Require(**EDGE), bg.Forbid(**EDGE, lag=0), bg.Require(**BACK, lag=0)], NAMES, max_lag=1)) == 3
    )
    assert len(resolve([bg.Require(**EDGE), bg.Require(**BACK)], NAMES)) == 2


def test_an_accent_matches_however_it_is_stored():
    assert resolve(bg.Require(cause="caf\u00e9", effect="x"), ["cafe\u0301", "x"])[0].cause == "cafe\u0301"


def test_a_table_from_a_spreadsheet(write):
    content = (
        "What we know\r\n\r\nCause;Effect;Relation;Lag;Confidence;Min strength;Given;Comment\r\n"
        "NA;007;Less Likely;;0,95;;;sure\r\n*;é;forbid;0\r\n;;;\r\na;b;more_likely;;80%\r\n"
        "a;b;REQUIRE;2;;0,3\r\na;b;independent;;;;d | c\r\na;b;depends;;;;{}\r\n"
    )
    assert bg.read_knowledge(write(content.encode("cp1252"))) == [
        bg.LessLikely(cause="NA", effect="007", confidence=0.95),
        bg.Forbid(cause="*", effect="é", lag=0),
        bg.MoreLikely(cause="a", effect="b", confidence=0.8),
        bg.Require(cause="a", effect="b", lag=2, min_strength=0.3),
        bg.Independent(cause="a", effect="b", given=("c", "d")),
        bg.Depends(cause="a", effect="b", given=()),
    ]


def test_a_frame_with_numbers_as_names():
    frame = pd.DataFrame({"cause": [25, 4], "effect": [43, 5], "relation": "depends", "lag": [1, None]})
    assert bg.read_knowledge(frame) == [bg.Depends(cause="25", effect="43", lag=1), bg.Depends(cause="4", effect="5")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cause,effect\na,b\n", "no relation column.*'cause', 'effect'"),
        ("cause,effect,relation\n", "no statements"),
        ("cause,effect,relation\na,b,requires\n", r"'requires' \(row 2\).*Did you mean 'require'"),
        ("cause,effect,relation\na,,forbid\n", r"'effect': 1 row with an empty cell \(row 2\)"),
        ("cause,effect,relation,confidance\na,b,depends,0.6\n", "Rename it to 'confidence'"),
        ("cause,effect,relation,confidence\na,b,depends,0.6\na,c,depends,90\n", "row 3: Depends: confidence must"),
        ("cause,effect,relation,confidence\na,b,depends,high\n", "text in place of a number, such as 'high'"),
        ("cause,effect,relation,confidence\na,b,forbid,0.6\n", "'forbid' takes no confidence"),
    ],
)
def test_bad_tables_get_a_message_with_the_cause(content, message, write):
    with pytest.raises(bg.InputError, match=message):
        bg.read_knowledge(write(content))
