import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from gpt2np.circuits.edges import Edge, Edges, Graph
from gpt2np.prompts.positions import END

GRAPH = Graph(3, 2)


def some(rng, share=0.3, position=None):
    return Edges.from_mask(GRAPH, rng.random(GRAPH.valid.shape) < share, position)


def test_gpt2_small_has_the_published_count_of_edges():
    graph = Graph(12, 12)
    assert (graph.n_senders, graph.n_receivers, len(Edges.every(graph))) == (157, 445, 32491)


def test_a_sender_reaches_later_receivers_and_a_head_its_own_mlp():
    assert str(Edges.every(Graph(1, 1))) == (
        "EMB->L0H0.q EMB->L0H0.k EMB->L0H0.v EMB->MLP0 EMB->LOGITS L0H0->MLP0 L0H0->LOGITS MLP0->LOGITS"
    )
    with pytest.raises(ValueError, match="later receiver"):
        Edges.of(GRAPH, [Edge(GRAPH.mlp_sender(1), GRAPH.mlp_receiver(1))])


def test_numbers_and_names_agree():
    assert GRAPH.senders[GRAPH.head_sender(2, 1)] == "L2H1"
    assert GRAPH.sender_index["MLP1"] == GRAPH.mlp_sender(1) == GRAPH.owner[GRAPH.mlp_receiver(1)]
    assert GRAPH.receiver_index["L1H1.k"] == GRAPH.head_receiver(1, "k", 1)
    assert GRAPH.receivers[GRAPH.mlp_receiver(2) :] == ("MLP2", "LOGITS")


@pytest.mark.parametrize("seed", range(5))
def test_edges_combine_as_sets_do(seed):
    rng = np.random.default_rng(seed)
    a, b = some(rng) | some(rng, position=END), some(rng, position=END)
    assert (set(a | b), set(a - b), set(a & b)) == ({*a} | {*b}, {*a} - {*b}, {*a} & {*b})
    assert Edges.of(GRAPH, reversed(list(a))) == a != b
    assert Edges.from_mask(GRAPH, b.masks()[END], END) == b
    assert a and not a - a


@pytest.mark.parametrize("seed", range(10))
def test_connected_edges_are_those_left_when_loose_ends_are_cut_again_and_again(seed):
    edges = some(np.random.default_rng(seed), 0.2)
    left = {tuple(name.split("->")) for name in edges.names()}
    for _ in GRAPH.senders:
        fed = {"EMB"} | {receiver.split(".")[0] for _, receiver in left}
        heard = {"LOGITS"} | {sender for sender, _ in left}
        left = {(s, r) for s, r in left if s in fed and r.split(".")[0] in heard}
    assert set(edges.connected().names()) == {"->".join(edge) for edge in left}


def test_edges_keep_their_hash_in_another_process():
    edges = some(np.random.default_rng(0), position=END)
    code = "import pickle, sys; print(hash(pickle.load(sys.stdin.buffer)))"
    env = os.environ | {"PYTHONHASHSEED": "7"}
    shown = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(edges), env=env)
    assert int(shown) == hash(edges)
