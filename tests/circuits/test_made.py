"""A circuit carries its scope, replacement, model and BOS, and a command follows them."""

import json
import shutil
from pathlib import Path

import pytest

import gpt2np
from gpt2np import InputError, read_circuit, read_ranking
from gpt2np.checkpoint.files import fingerprint
from gpt2np.circuits.made import GPT2_SMALL, Made, ModelName
from tests.tiny import RECORDS, cli, random_tensors, write_checkpoint, write_prompts

STORED = Path(__file__).parents[1] / "stored_runs"
READERS = {
    "audit": lambda model, found, **options: gpt2np.audit(
        model, RECORDS, found["nodes"], tests="faithfulness", **options
    ),
    "sweep": lambda model, found, **options: gpt2np.sweep(model, RECORDS, found["nodes"], **options),
    "search": lambda model, found, **options: gpt2np.search(
        model, RECORDS, start=found["nodes"], size=2, **options
    ),
    "top": lambda model, found, **options: gpt2np.sweep(model, RECORDS, found["edges"], top=2, **options),
    "curve": lambda model, found, **options: gpt2np.curve(model, RECORDS, found["edges"], **options),
}


@pytest.fixture(scope="module")
def found(tiny, tmp_path_factory):
    """A circuit and a ranking, both made under the mean with BOS."""
    nodes, edges = tmp_path_factory.mktemp("nodes"), tmp_path_factory.mktemp("edges")
    gpt2np.search(tiny, RECORDS, scope="heads@END", replace="mean", size=1, bos=True, out=nodes)
    gpt2np.sweep(tiny, RECORDS, "edges", replace="mean", bos=True, out=edges)
    return {"nodes": nodes, "edges": edges}


@pytest.fixture(scope="module")
def other_folder(tmp_path_factory):
    tensors = random_tensors()
    tensors["ln_f.bias"] += 1
    return write_checkpoint(tmp_path_factory.mktemp("other") / "my model", tensors)


def text_of(result):
    return " ".join(str(result).split())


def test_saved_circuits_and_graphs_carry_the_four_facts(tiny, found):
    digest = fingerprint(tiny.identity.sha256)
    lines = (found["nodes"] / "circuit.txt").read_text().splitlines()
    assert lines[:4] == ["scope: heads@END", "replace: mean", f"model: my model {digest}", "bos: true"]
    assert json.loads((found["edges"] / "graph.json").read_text())["gpt2np"] == {
        "scope": "edges",
        "replace": "mean",
        "model": {"name": "my model", "hash": digest},
        "bos": True,
    }
    model = ModelName("my model", digest)
    assert read_circuit(found["nodes"]).made == Made("heads@END", "mean", model, True)
    assert read_circuit(found["edges"], tiny.config, top=3).made == Made("edges", "mean", model, True)


@pytest.mark.parametrize("command", READERS)
def test_a_command_uses_the_circuits_bos_unless_a_flag_says_otherwise(tiny, found, command):
    for flag, has_bos in ((None, True), (True, True), (False, False)):
        result = READERS[command](tiny, found, bos=flag)
        assert {prompt["token_ids"][0] == 50256 for prompt in result.prompts} == {has_bos}
        assert ("made with a BOS token" in text_of(result)) != has_bos


@pytest.mark.parametrize("command", ["sweep", "search", "top"])
def test_a_command_uses_the_circuits_replacement_unless_a_flag_says_otherwise(tiny, found, command):
    assert READERS[command](tiny, found).settings["replacements"] == ["mean"]
    result = READERS[command](tiny, found, replace="zero")
    assert (result.settings["replacements"], "made under mean" in text_of(result)) == (["zero"], True)


def test_a_replacement_that_the_prompts_cannot_supply_gives_way_and_is_named(tiny, tmp_path):
    (texts := tmp_path / "texts.txt").write_text("The cat sat on the mat.\nIt rained all day.\n")
    result = gpt2np.sweep(tiny, texts, read_circuit("replace: resample\nMLP0"))
    assert (result.settings["replacements"], "made under resample" in text_of(result)) == (["zero"], True)


@pytest.mark.parametrize("command", READERS)
def test_another_model_is_refused_unless_it_is_named(found, other_folder, monkeypatch, command):
    monkeypatch.setenv("GPT2NP_MODEL", str(other_folder))
    with pytest.raises(InputError, match=r"made for the model 'my model .*--model"):
        READERS[command](gpt2np.load(), found)
    assert "carried over" in text_of(READERS[command](gpt2np.load(other_folder), found))


def test_an_exported_copy_is_the_same_model(tiny_folder, found, tmp_path, monkeypatch):
    gpt2np.fetch_weights(tiny_folder, to=tmp_path / "exported")
    shutil.copytree(tiny_folder, tmp_path / "renamed")
    for name in ("exported", "renamed"):
        monkeypatch.setenv("GPT2NP_MODEL", str(tmp_path / name))
        assert "carried over" not in text_of(READERS["audit"](gpt2np.load(), found))


def test_the_command_line_follows_the_same_rule(found, other_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("GPT2NP_MODEL", str(other_folder))
    words = ["sweep", "--prompts", write_prompts(tmp_path / "p.jsonl"), "--nodes", found["nodes"]]
    assert "made for the model" in cli(*words, "--out", tmp_path / "refused").stderr
    assert "not both" in cli(*words, "--bos", "--no-bos").stderr
    for name, flags, has_bos in (("silent", [], True), ("without", ["--no-bos"], False)):
        done = cli(*words, *flags, "--model", other_folder, "--out", tmp_path / name)
        assert "carried over" in " ".join(done.stdout.split())
        assert gpt2np.open_run(tmp_path / name).prompts[0]["bos"] is has_bos


def test_a_bos_that_is_written_in_the_prompts_is_never_ignored(tiny):
    records = [record | {"bos": True} for record in RECORDS]
    without = read_circuit("bos: false\nMLP0")
    with pytest.raises(InputError, match="made without a BOS token, but row 1"):
        gpt2np.sweep(tiny, records, without)
    with pytest.raises(InputError, match="--no-bos cannot remove"):
        gpt2np.sweep(tiny, records, "MLP0", bos=False)
    assert gpt2np.sweep(tiny, records, without, bos=True).prompts[0]["bos"]


def test_circuits_that_differ_in_bos_need_a_flag(tiny):
    with pytest.raises(InputError, match="give --bos or --no-bos"):
        gpt2np.audit(tiny, RECORDS, "bos: true\nL0H0", compare="bos: no\nL0H1")


@pytest.mark.parametrize("name", ["ioi", "ioi-naive", "study"])
def test_built_in_circuits_are_gpt2_smalls_under_the_mean(gpt2, name):
    made = read_circuit(name).made
    assert (made.replace, made.model.is_model(gpt2.identity), made.bos) == ("mean", True, None)


def test_a_model_may_be_typed_by_name_alone(gpt2, tiny):
    for name in ("gpt2", "OpenAI-Community/gpt2"):
        model = read_circuit(f"Model: {name}\nL0H0").made.model
        assert (model.is_model(gpt2.identity), model.is_model(tiny.identity)) == (True, False)


@pytest.mark.parametrize("name", ["a: b, #c", "L0H0", "x\x1b[2J\ny", "???"])
def test_any_name_of_a_models_folder_reads_back(tiny, name):
    made = Made(model=ModelName.of(type(tiny.identity)(name, None, tiny.identity.sha256)))
    circuit = gpt2np.Circuit(read_circuit("L1H1").class_of, made)
    assert read_circuit(str(circuit)) == circuit


def test_classes_may_have_the_names_of_the_facts(tiny, tmp_path):
    result = gpt2np.audit(tiny, RECORDS, "bos: L0H0@0\nmodel: MLP0 L1H0\nreplace: L2H1", out=tmp_path)
    assert list(read_circuit(tmp_path).classes) == ["bos", "model", "replace"]
    assert read_circuit(result.circuit).made.bos is False
    assert gpt2np.check_run(tmp_path).faults == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bos: maybe", "bos must be true or false"),
        ("replace: mean, zero", "replace must be zero, mean or resample"),
        ("bos: true\nbos: false", "one bos"),
        ("a\x1b[31m: L1H1", "control character"),
    ],
)
def test_a_bad_line_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_circuit(f"{text}\nL0H0")


@pytest.mark.parametrize(
    "entry", [{"bos": "false"}, {"bos": 0}, {"replace": "Mean"}, {"model": "gpt2"}, {"BOS": True}, []]
)
def test_a_bad_entry_of_a_graph_is_refused(tiny, found, tmp_path, entry):
    document = json.loads((found["edges"] / "graph.json").read_text()) | {"gpt2np": entry}
    (path := tmp_path / "graph.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="in its entry gpt2np"):
        read_ranking(path, tiny.config)


@pytest.mark.parametrize(
    ("path", "scope", "replace"),
    [
        ("format-1/search", "heads@END", "resample"),
        ("format-1/study/circuit.txt", "heads@END", None),
        ("format-2/search/circuit.txt", "L9H*@END", "resample"),
        ("format-2/audit/circuit-B.txt", "heads@END", "resample"),
        ("format-2/audit-of-edges", "edges", "resample"),
    ],
)
def test_a_stored_circuit_gets_its_facts_from_its_run(gpt2, path, scope, replace):
    assert read_circuit(STORED / path, gpt2.config).made == Made(scope, replace, GPT2_SMALL, False)


def test_a_stored_graph_gets_its_facts_from_its_run(gpt2):
    made = read_ranking(STORED / "format-2/sweep-of-edges", gpt2.config).made
    assert made == Made(None, "resample", GPT2_SMALL, False)


def test_a_graph_with_an_empty_scope_and_no_word_of_bos_is_eap_igs(tiny, found, tmp_path):
    document = json.loads((found["edges"] / "graph.json").read_text()) | {"gpt2np": {"scope": " "}}
    (path := tmp_path / "graph.json").write_text(json.dumps(document))
    assert read_ranking(path, tiny.config).made == Made(bos=True)


def test_an_old_circuit_that_left_its_folder_keeps_what_its_comment_says():
    text = (STORED / "format-1/search/circuit.txt").read_text()
    assert read_circuit(text).made == Made("heads@END", "resample")
