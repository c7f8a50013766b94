import html
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpt2np.circuits.edge_text import parse_edges
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.random_edges import nodes_of, random_connected
from gpt2np.prompts.positions import parse_position
from gpt2np.show.report.edge_graph import COLOURS, edge_graph

TINY, GPT2 = Graph(3, 4), Graph(12, 12)


def some_edges(graph, count, rng, position=None):
    every = Edges.every(graph, position)
    return every.take(rng.sample(range(len(every)), count))


def on_a_path(edges):
    """By names alone: the edges that a walk from EMB and a walk back from LOGITS both reach."""
    links = [name.partition("@")[0].split("->") for name in edges.names()]
    links = [(sender, receiver.partition(".")[0]) for sender, receiver in links]
    fed, heard = {"EMB"}, {"LOGITS"}
    for _ in range(2 * edges.graph.n_layer + 1):
        fed |= {receiver for sender, receiver in links if sender in fed}
        heard |= {sender for sender, receiver in links if receiver in heard}
    return sum(sender in fed and receiver in heard for sender, receiver in links)


@given(st.integers(1, 262), st.integers(0, 30), st.integers())
def test_a_random_circuit_is_connected_and_has_the_claims_size_at_each_position(everywhere, at_end, seed):
    rng = random.Random(seed)
    like = some_edges(TINY, everywhere, rng) | some_edges(TINY, at_end, rng, parse_position("END"))
    drawn = random_connected(like, rng)
    assert {at: len(flat) for at, flat in drawn.indices.items()} == {
        at: len(flat) for at, flat in like.indices.items()
    }
    assert on_a_path(drawn) == len(like)


def test_random_circuits_have_as_many_nodes_as_the_claim_and_follow_the_seed():
    like = random_connected(some_edges(GPT2, 20, random.Random(0)), random.Random(0))
    first, again, other = (random_connected(like, random.Random(seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert len(nodes_of(first)) == len(nodes_of(like)) == 10


def test_the_graph_tells_q_k_and_v_apart_and_draws_a_larger_effect_wider():
    weights = {"EMB->L1H2.q": -1.0, "EMB->L1H2.k": 0.2, "L0H0->L1H2.v": 0.01, "L1H2->LOGITS": 0.5}
    chart, table = edge_graph("t", Edges.of(TINY, parse_edges(weights, TINY)), weights, {})
    lines = {
        html.unescape(hover.text[0]): line
        for line, hover in zip(chart.data[:8:2], chart.data[1:8:2], strict=True)
    }
    q, k, v = (lines[name] for name in list(weights)[:3])
    assert [each.line.color for each in (q, k, v)] == [COLOURS[letter] for letter in "qkv"]
    assert q.line.width > k.line.width > v.line.width
    assert q.x[-2] < k.x[-2] < v.x[-2]
    assert (q.line.dash, v.line.dash) == ("solid", "dot")
    assert [row[0] for row in table.rows] == ["EMB->L1H2.q", "L1H2->LOGITS", "EMB->L1H2.k", "L0H0->L1H2.v"]


@pytest.mark.parametrize(("count", "drawn"), [(1000, 1000), (5000, 1000)])
def test_a_large_graph_is_a_few_traces_and_has_buttons_for_its_strongest(count, drawn):
    edges = some_edges(GPT2, count, random.Random(0))
    chart, _ = edge_graph("t", edges, {name: 1 / rank for rank, name in enumerate(edges.names(), 1)}, {})
    shown = []
    for button in chart.layout.updatemenus[0].buttons:
        visible = [trace for trace, on in zip(chart.data, button.args[0]["visible"], strict=True) if on]
        shown.append(sum(len(trace.text) for trace in visible if getattr(trace, "mode", "") == "markers"))
    assert shown == [drawn, 200, 50]
    assert len(chart.data) < 120
    assert ("of 5,000" in chart.layout.title.text) == (count > drawn)
