import json
import pickle
import zipfile

import numpy as np
import pytest

from gpt2np import InputError, read_circuit
from gpt2np.circuits.circuit import require_edges_in_scope
from gpt2np.circuits.edge_text import parse_edge_scope
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.graph_file import graph_json
from gpt2np.circuits.made import Made
from gpt2np.circuits.ranking import Ranking
from gpt2np.circuits.reading import read_ranking
from gpt2np.families.config import Config
from gpt2np.prompts.positions import END

CONFIG = Config.from_record(
    {
        "n_layer": 3,
        "n_head": 4,
        "d_model": 16,
        "d_mlp": 64,
        "n_position": 9,
        "n_vocab": 9,
        "epsilon": 0,
        "tied": True,
    }
)
GRAPH = Graph(3, 4)


def document(**changes):
    return {
        "cfg": {"n_layers": 3, "n_heads": 4, "parallel_attn_mlp": False, "d_model": 16},
        "nodes": {"input": {"in_graph": True}},
        "edges": {
            "m2->logits": {"score": 0.25, "in_graph": True},
            "a0.h1->a2.h3<k>": {"score": -0.5, "in_graph": False},
            "input->m0": {"score": 0.125, "in_graph": True},
        },
    } | changes


def saved(tmp_path, content):
    (path := tmp_path / "graph.json").write_text(json.dumps(content))
    return path


def test_edges_have_classes_positions_and_one_spelling():
    text = "scope: edges\nin: input->m0, 0.1 -> 2.3.K@s2, out: a2.h3→logits@END\nm0->a1.h0<v>"
    circuit = read_circuit(text, CONFIG)
    assert (
        str(circuit) == "scope: edges\nin: EMB->MLP0 L0H1->L2H3.k@S2\nout: L2H3->LOGITS@END\nMLP0->L1H0.v\n"
    )
    assert len(circuit.edges) == 4
    assert read_circuit(str(circuit), CONFIG) == circuit


@pytest.mark.parametrize("seed", range(3))
def test_any_set_of_edges_reads_back(seed):
    masks = np.random.default_rng(seed).random((2, *GRAPH.valid.shape)) < 0.5
    edges = Edges.from_mask(GRAPH, masks[0]) | Edges.from_mask(GRAPH, masks[1], END)
    assert read_circuit(str(edges), CONFIG).edges == edges


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("L2H0->L1H0.q", "runs backward"),
        ("L1H0->L1H1.q", "runs backward"),
        ("MLP1->MLP1", "runs backward"),
        ("EMB->MLP0 L1H0", "cannot be mixed"),
        ("EMB->MLP0,0.25", "score"),
        ("EMB->MLP0: 3", "never a node or an edge"),
        ("L0H0->L1H0", r"not a receiver, which is a head's \.q"),
        ("LOGITS->MLP0", "not a sender"),
        ("MLP0.n3->MLP1", "not a sender"),
        ("L0H4->LOGITS", "this model has no L0H4"),
        ("EMB->MLP0->LOGITS", "not one edge"),
        ("EMB@END->MLP0", "one position"),
        ("a: EMB->MLP0\nb: input->m0", "two classes"),
    ],
)
def test_a_bad_edge_is_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_circuit(text, CONFIG)


def test_a_graph_file_gives_its_marked_edges_or_its_strongest(tmp_path):
    path = saved(tmp_path, document())
    assert str(read_circuit(path, CONFIG).edges) == "EMB->MLP0 MLP2->LOGITS"
    assert str(read_circuit(str(tmp_path), CONFIG, top=2).edges) == "L0H1->L2H3.k MLP2->LOGITS"
    ranking = read_ranking(path, CONFIG)
    assert str(ranking.strongest(1, signed=True)) == "MLP2->LOGITS"
    assert ranking.made == Made(bos=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_graph_file_may_be_indented_and_saved_by_windows(tmp_path, encoding):
    (path := tmp_path / "g.JSON").write_text(
        "\n" + json.dumps(document(), indent=2), encoding, newline="\r\n"
    )
    assert len(read_circuit(path, CONFIG).edges) == 2


def one_edge(**entry):
    return {"edges": {"input->m0": {"score": 1, "in_graph": True} | entry}}


@pytest.mark.parametrize(
    ("changes", "top", "cause"),
    [
        ({"cfg": {"n_layers": 12, "n_heads": 4}}, None, "another model: its n_layers is 12"),
        (
            {"cfg": {"n_layers": 3, "n_heads": 4, "d_model": 32}},
            None,
            "its d_model is 32, and this model's 16. No edge",
        ),
        ({"cfg": {"n_layers": 3, "n_heads": 4, "parallel_attn_mlp": True}}, None, "another model"),
        ({"cfg": {"n_layers": "3", "n_heads": 4}}, None, "n_layers in its cfg is not a number"),
        ({"cfg": {}}, None, "model is unknown"),
        ({"edges": []}, None, "has no edges"),
        ({"nodes": {"m0": {"in_graph": True, "neurons": [True, False]}}}, None, "neuron masks"),
        ({"edges": {"m1->m0": {"score": 1}}}, None, "runs backward"),
        ({"edges": {"m0->m1": {"score": 1}, "MLP0->MLP1": {"score": 2}}}, None, "twice"),
        (one_edge(score="0.5"), None, "not a number"),
        (one_edge(score=float("nan")), None, "not a number"),
        (one_edge(score=10**400), None, "not a number"),
        (one_edge(score=True), None, "not a number"),
        (one_edge(in_graph="false"), None, "true or false"),
        (one_edge(in_graph=False), None, "--top N"),
        (one_edge(score=None), 1, "no score for EMB->MLP0"),
        (one_edge(score=0), 1, "is zero"),
        ({"edges": {}}, None, "lists no edges"),
        ({}, 4, "from 1 to 3"),
        ({}, 0, "from 1 to 3"),
    ],
)
def test_a_bad_graph_file_is_refused_with_the_cause(tmp_path, changes, top, cause):
    with pytest.raises(InputError, match=cause):
        read_circuit(saved(tmp_path, document(**changes)), CONFIG, top)


@pytest.mark.parametrize(
    ("text", "cause"), [("// mine\n{}", "not valid JSON"), ('{"L1H1": 2}', "has no cfg")]
)
def test_other_json_is_not_read_as_text(tmp_path, text, cause):
    (path := tmp_path / "graph.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_circuit(path, CONFIG)


def test_top_is_refused_where_there_are_no_scores(tmp_path):
    with pytest.raises(InputError, match="--top needs scores"):
        read_circuit("ioi", CONFIG, 3)
    with pytest.raises(InputError, match=r"has no graph\.json"):
        read_circuit(tmp_path, CONFIG, 3)


def test_a_pickle_is_refused_under_any_name_with_the_way_to_convert_it(tmp_path):
    (tmp_path / "a.pt").write_text("")
    (tmp_path / "b.json").write_bytes(pickle.dumps(document()))
    with zipfile.ZipFile(tmp_path / "c", "w") as archive:
        archive.writestr("graph/data.pkl", "")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"is a pickle.*transformer-lens<4.*to_json"):
            read_circuit(path, CONFIG)


def test_a_written_graph_has_the_names_of_eap_ig_and_reads_back_with_its_positions(tmp_path):
    edges = read_circuit("EMB->L1H2.v EMB->L1H2.v@END MLP2->LOGITS@END", CONFIG).edges
    ranking = Ranking(edges, np.array([0.5, -2, 0.25]), edges.take([2]), Made("edges@END", bos=False))
    (path := tmp_path / "graph.json").write_text(graph_json(ranking, CONFIG))
    written = json.loads(path.read_text())
    assert written["cfg"] == document()["cfg"]
    assert {name: (edge["score"], edge["in_graph"]) for name, edge in written["edges"].items()} == {
        "input->a1.h2<v>": (-1.5, False),
        "m2->logits": (0.25, True),
    }
    assert [name for name, node in written["nodes"].items() if node["in_graph"]] == ["m2", "logits"]
    again = read_ranking(path, CONFIG)
    assert (again.by_edge(), again.chosen, again.made) == (ranking.by_edge(), ranking.chosen, ranking.made)
    assert read_circuit(path, CONFIG).scope == "edges@END"


def test_a_scope_of_edges_must_hold_the_circuit(prompts):
    scope = parse_edge_scope("Edges@s2..end, input->m0", CONFIG)
    assert (scope.name, len(scope.edges)) == ("edges@S2..END,EMB->MLP0", GRAPH.valid.sum() + 1)
    require_edges_in_scope(read_circuit("EMB->MLP0@0 MLP0->MLP1@END", CONFIG).edges, scope, prompts)
    with pytest.raises(InputError, match="does not hold MLP0->MLP1@0"):
        require_edges_in_scope(read_circuit("MLP0->MLP1@0", CONFIG).edges, scope, prompts)
    with pytest.raises(InputError, match="cannot be mixed"):
        parse_edge_scope("edges,heads", CONFIG)
