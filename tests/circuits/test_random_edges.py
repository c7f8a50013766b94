import random

from hypothesis import given
from hypothesis import strategies as st

from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.random_edges import nodes_of, random_connected
from gpt2np.prompts.positions import parse_position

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
