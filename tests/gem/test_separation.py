import itertools

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgem as bg
from bayesgem import simulate
from bayesgem.gem.search.separation import is_separated

NODES = "ABCD"


def separated_when_unrolled(parents, cause, effect, known):
    """d-separation of the cause's past from the effect's present, with the graph unrolled over enough steps."""
    steps = range(12)
    graph = nx.DiGraph()
    graph.add_nodes_from(itertools.product(NODES, [*steps, len(steps)]))
    for child, own in parents.items():
        graph.add_edges_from(
            ((y, t), (child, later)) for y in own for t in steps for later in range(t + 1, len(steps) + 1)
        )
    past = {(cause, t) for t in steps}
    return nx.is_d_separator(graph, past, {(effect, len(steps))}, set(itertools.product(known, steps)))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.fixed_dictionaries({node: st.sets(st.sampled_from(NODES), max_size=2) for node in NODES}),
    st.sampled_from(NODES),
    st.sets(st.sampled_from("BCD")),
)
def test_separation_equals_d_separation_over_time(parents, effect, known):
    assert is_separated(parents, "A", effect, known) == separated_when_unrolled(parents, "A", effect, known)


def test_a_fit_answers_separation_queries():
    model = simulate.paper_model(1)
    fit = bg.fit_gem(simulate.events(model, duration=100), parents=model.parents, score="bic")
    assert not fit.separated("B", "E")
    assert fit.separated("B", "E", given=["C"])
    assert fit.separated("E", "B")
    with pytest.raises(bg.InputError, match="'F'"):
        fit.separated("F", "B")
