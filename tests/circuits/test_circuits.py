from pathlib import Path

import pytest

import gpt2np
from gpt2np import InputError, parse_nodes, parse_scope, read_circuit
from gpt2np.circuits.nodes import spell
from tests.tiny import RECORDS


def test_nodes_have_one_canonical_spelling():
    text = "9.9@end, l9h9@END mlp0@s2,L5H5 4.11@s1+1 0.0@3 1.2@S2..end 9.9.Q@End resid5@S2 2.2@S1+0"
    assert (
        spell(parse_nodes(text))
        == "L9H9@END MLP0@S2 L5H5 L4H11@S1+1 L0H0@3 L1H2@S2..END L9H9.q@END RESID5@S2 L2H2@S1"
    )


@pytest.mark.parametrize(
    "text", ["L9", "9", "L9H9@", "L9H9@-1", "L9H9@A..B..C", "MLP0.q", "L1H1@END@END", "=cmd()"]
)
def test_other_text_is_not_a_node(text):
    with pytest.raises(InputError, match=r"is not a (node|position)"):
        parse_nodes(text)


def test_a_scope_is_every_such_node(tiny):
    scope = parse_scope("Heads@end, MLPS", tiny.config)
    assert (scope.name, len(scope.nodes)) == ("heads@END,mlps", 3 * 4 + 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_circuit_file_has_comments_and_classes_and_reads_back(tmp_path, encoding):
    (path := tmp_path / "c.txt").write_text(
        "# my claim: café\r\nname mover: 9.9@END, L10H0@END  # two\n\nMLP0\n", encoding
    )
    circuit = read_circuit(str(path))
    assert {name: spell(nodes) for name, nodes in circuit.classes.items()} == {
        "name mover": "L9H9@END L10H0@END",
        "MLP0": "MLP0",
    }
    assert circuit.scope == "heads,mlps"
    assert read_circuit(str(circuit)) == circuit


def test_built_in_circuits_carry_their_scope():
    found = {name: read_circuit(name) for name in ("ioi", "ioi-naive", "study")}
    assert [(len(c.nodes), c.scope) for c in found.values()] == [
        (26, "heads"),
        (13, "heads"),
        (3, "heads@END"),
    ]
    assert set(found["ioi-naive"].nodes) < set(found["ioi"].nodes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("missing.txt", "Nor is it a file"),
        ("RESID1@END", "heads, MLPs and neurons"),
        ("a: 1.1\nb: 1.1", "two classes"),
    ],
)
def test_bad_circuits_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_circuit(text)


def test_neurons_and_the_spellings_of_eap_ig_are_nodes():
    assert spell(parse_nodes("mlp10.N2326@end a9.h9 m0 a9.h6<q>")) == "MLP10.n2326@END L9H9 MLP0 L9H6.q"


def test_a_scope_can_be_a_layer_its_neurons_or_one_input_of_every_head(tiny):
    scope = parse_scope("l1h*@end HEADS.K mlp2.neurons", tiny.config)
    assert scope.name == "L1H*@END,heads.k,MLP2.neurons"
    assert spell(scope.nodes[3:5]) == "L1H3@END L0H0.k"
    assert len(scope.nodes) == 4 + 12 + tiny.config.d_mlp
    with pytest.raises(InputError, match=f"its neurons 0 to {tiny.config.d_mlp - 1}"):
        parse_scope(f"MLP0.n{tiny.config.d_mlp}", tiny.config)


def test_a_name_that_is_both_built_in_and_a_path_is_refused(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ioi").mkdir()
    (tmp_path / "ioi" / "circuit.txt").write_text("L0H0")
    for read in (read_circuit, lambda name: gpt2np.sweep(tiny, RECORDS, name)):
        with pytest.raises(InputError, match="both a built-in circuit and a path"):
            read("ioi")
    assert spell(read_circuit("./ioi").nodes) == spell(read_circuit(Path("ioi")).nodes) == "L0H0"


def test_the_study_runs_beside_a_folder_of_its_name(gpt2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study").mkdir()
    assert len(gpt2np.run_study(gpt2, smoke=True, out="study").summary["circuit"]) == 3


@pytest.mark.parametrize(
    "run",
    [
        lambda model, texts: gpt2np.audit(model, texts, "L2H1@END"),
        lambda model, texts: gpt2np.sweep(model, texts, "heads@END,mlps"),
        lambda model, texts: gpt2np.sweep(model, texts, "MLP0@3 MLP1"),
        lambda model, texts: gpt2np.sweep(model, texts, "MLP0", to="L2H0.q@END"),
        lambda model, texts: gpt2np.sweep(model, texts, "EMB->MLP0 MLP0->LOGITS@END..END"),
    ],
)
def test_a_part_at_the_last_token_is_refused_under_the_loss(tiny, tmp_path, run):
    (texts := tmp_path / "texts.txt").write_text("The cat sat down\nIt is raining now\n")
    with pytest.raises(InputError, match="last token predicts nothing"):
        run(tiny, texts)
    assert gpt2np.sweep(tiny, texts, "MLP0@2..END").summary["sweep"][0]["effect"] != 0


def test_a_scope_of_edges_is_parsed_like_one_of_nodes(tiny):
    scope = parse_scope("Edges@end", tiny.config)
    assert (scope.name, len(scope.edges), scope.parts) == ("edges@END", 262, scope.edges)
    assert parse_scope("mlps", tiny.config).parts == parse_nodes("MLP0 MLP1 MLP2")
