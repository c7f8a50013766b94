"""Circuits as EAP-IG, Edge Pruning, ACDC and auto-circuit write them."""

import json
import math

import numpy as np
import pytest

import gpt2np
from gpt2np import InputError, parse_nodes, read_circuit
from gpt2np.circuits.edges import EMB
from gpt2np.circuits.made import Made
from gpt2np.circuits.nodes import spell
from tests.curves.test_estimates_and_curves import TWO, circuit_value
from tests.engine.test_edge_passes import GRAPH

OURS = "EMB->MLP0 MLP0->L1H2.k L0H3->L1H2.q L1H2->LOGITS"
PAIRS = [["m0", "a1.h2.k"], ["a0.h3", "a1.h2.q"], ["a1.h2", "resid_post"]]
SHORT_NAMES = """// a picture
strict digraph "" {
    graph [bgcolor=transparent, label="a -> b"];
    "<m0>" [fillcolor="#fff2ae", style="filled, rounded"];
    embed -> "<m0>" [color="#cbd5e8",
        penwidth=0.6];
    "<m0>" -> "<a1.2_k>" -> "<a1.2>" -> "<resid_post>";
    /* "<m1>" -> "<m2>"; */
    <a0.3> -> <a1.2_q>; "<a1.2_q>" -> "<a1.2>"
}
"""
FULL_NAMES = """digraph {
    "<blocks.0.hook_resid_pre[:]>" -> "<blocks.0.hook_mlp_in[:]>"
    "<blocks.0.hook_mlp_in[:]>" -> "<blocks.0.hook_mlp_out[:]>"
    "<blocks.0.hook_mlp_out[:]>" -> "<blocks.1.hook_k_input[:, :, 2]>"
    "<blocks.0.attn.hook_result[:, :, 3]>" -> "<blocks.1.hook_q_input[:, :, 2]>"
    "<blocks.1.hook_q_input[:, :, 2]>" -> "<blocks.1.attn.hook_q[:, :, 2]>"
    "<blocks.1.attn.hook_q[:, :, 2]>" -> "<blocks.1.attn.hook_result[:, :, 2]>"
    "<blocks.1.attn.hook_result[:, :, 2]>" -> "<blocks.2.hook_resid_post[:]>"
}"""
AUTO_CIRCUIT = ["Resid Start->MLP 0", "MLP 0->A1.2.K", "A0.3->A1.2.Q", "A1.2->Resid End"]


def saved(tmp_path, content, name="circuit"):
    (path := tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.mark.parametrize(
    "content",
    [
        [["tok_embeds", "m0"], ["pos_embeds", "a0.h3.v"], *PAIRS],
        SHORT_NAMES,
        FULL_NAMES,
        AUTO_CIRCUIT,
        "\n".join(AUTO_CIRCUIT),
        ", ".join(AUTO_CIRCUIT),
        "embed -> <m0>; <m0> -> <a1.2_k>; <a0.3> -> <a1.2_q>; <a1.2> -> <resid_post>",
        "input->m0 m0->a1.h2<k> a0.h3->a1.h2<q> a1.h2->logits",
    ],
)
def test_each_tools_file_gives_the_same_circuit(tiny, tmp_path, content):
    assert read_circuit(saved(tmp_path, content), tiny.config) == read_circuit(OURS, tiny.config)


def test_each_tools_names_are_nodes_too():
    text = "<a9.9> A8.6@END MLP 10 <m3> a7.h3.v <a7.9_k> A5.5.Q"
    assert spell(parse_nodes(text)) == "L9H9 L8H6@END MLP10 MLP3 L7H3.v L7H9.k L5H5.q"


@pytest.mark.parametrize("text", ["A9.9\n0.3", "<a9.9>\n1.5", "MLP 0.5", "A9.9 0.3"])
def test_a_score_beside_another_tools_name_is_no_head(text):
    with pytest.raises(InputError, match="could be a score"):
        read_circuit(text)


def test_edge_pruning_without_embedding_nodes_keeps_every_edge_from_the_embedding(tiny, prompts, tmp_path):
    path = saved(tmp_path, PAIRS)
    result = gpt2np.audit(tiny, TWO, path, tests="faithfulness", replace="resample", out=tmp_path / "run")
    kept = read_circuit(OURS, tiny.config).edges.anywhere()
    kept[EMB] = GRAPH.valid[EMB]
    expected = [circuit_value(prompt, kept) for prompt in prompts[:4:2]]
    assert result.values(system="kept", replace="resample") == pytest.approx(expected, abs=1e-4)
    assert result.summary["edges"]["count"] == 3
    assert gpt2np.check_run(result.folder).faults == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SHORT_NAMES[:-3], "cut short"),
        ('digraph { "<m0>" -> "<m1>" [style=invis] }', "layout"),
        ('digraph { "<a0.3>" -> "<a1.2>" }', "not a receiver"),
        ('digraph { {"<m0>" "<m1>"} -> "<m2>" }', "not a sender"),
        ('digraph { "<m0>" }', "lists no edges"),
        (FULL_NAMES.replace("blocks.2.hook_resid_post", "blocks.1.hook_resid_post"), "not a receiver"),
        (FULL_NAMES.replace("[:, :, 3]", "[:, 5, 3]"), "not a sender"),
        ([["m0", "m1", 0.5]], "pairs of a sender and a receiver"),
        ([["m1", "m0"]], "runs backward"),
        ("\n", "the file is empty"),
        ("pos_embeds->m0", "position embedding"),
    ],
)
def test_a_file_that_means_something_else_is_refused(tiny, tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_circuit(saved(tmp_path, content), tiny.config)


def test_unconnected_edges_change_nothing_under_resampling_but_do_under_zero(tiny):
    edges = read_circuit(f"{OURS} MLP1->LOGITS", tiny.config).edges
    assert str(edges - edges.connected()) == "L0H3->L1H2.q MLP1->LOGITS"
    whole, pruned = (
        gpt2np.audit(tiny, TWO, each, tests="faithfulness") for each in (edges, edges.connected())
    )
    for replace, same in (("resample", True), ("zero", False)):
        values = [each.values(system="kept", replace=replace) for each in (whole, pruned)]
        assert np.allclose(*values, atol=1e-4) == same


def graph_of_nodes(scores, marked=()):
    """As EAP-IG saves it: every edge has a score of zero, and a node with no score has NaN."""
    names = ["input", *(f"a{n}.h{h}" for n in range(3) for h in range(4)), "m0", "m1", "m2", "logits"]
    nodes = {name: {"in_graph": name in marked, "score": scores.get(name, math.nan)} for name in names}
    edges = {"input->m0": {"score": 0.0, "in_graph": False}}
    return {"cfg": {"n_layers": 3, "n_heads": 4}, "nodes": nodes, "edges": edges}


EVERY_SCORE = dict.fromkeys(graph_of_nodes({})["nodes"], 0.01) | {
    "input": 9,
    "a1.h2": -3,
    "m0": 2,
    "a0.h3": 1,
}


def test_the_top_nodes_of_a_graph_send_all_their_edges_as_in_eap_ig(tiny, tmp_path):
    path = saved(tmp_path, graph_of_nodes(EVERY_SCORE))
    circuit = read_circuit(path, tiny.config, top=2)
    assert (spell(circuit.nodes), circuit.made) == ("L1H2 MLP0", Made("heads,mlps", bos=True))
    result = gpt2np.audit(tiny, TWO, path, top=2, tests="faithfulness", replace="resample")
    kept = np.isin(GRAPH.senders, ["EMB", "L1H2", "MLP0"])[:, None]
    expected = [circuit_value(each, kept) for each in gpt2np.read_prompts(TWO, tiny.tokenizer, bos=True)]
    assert result.values(system="kept", replace="resample") == pytest.approx(expected, abs=1e-4)


def test_a_node_with_no_score_is_outside_the_scope(tiny, tmp_path):
    scores = {name: score for name, score in EVERY_SCORE.items() if name not in ("m1", "m2")}
    assert read_circuit(saved(tmp_path, graph_of_nodes(scores)), tiny.config, top=1).scope == "heads,MLP0"


def test_a_graph_of_nodes_gives_those_that_it_marks(tiny, tmp_path):
    path = saved(tmp_path, graph_of_nodes({}, marked=["input", "a0.h1", "m2"]))
    assert str(read_circuit(path, tiny.config)) == "scope: heads,mlps\nbos: true\nL0H1\nMLP2\n"
    with pytest.raises(InputError, match="nothing to go by"):
        read_circuit(path, tiny.config, top=1)


def test_the_advice_for_a_graph_of_nodes_works(tiny, tmp_path):
    path = saved(tmp_path, graph_of_nodes(EVERY_SCORE))
    with pytest.raises(InputError, match="strongest nodes with --top"):
        read_circuit(path, tiny.config)
    with pytest.raises(InputError, match="--top 3 or 15"):
        read_circuit(path, tiny.config, top=5)
    with pytest.raises(InputError, match="a curve ranks edges"):
        gpt2np.curve(tiny, TWO, path)
    assert len(gpt2np.sweep(tiny, TWO, path, top=3).summary["sweep"]) == 3
