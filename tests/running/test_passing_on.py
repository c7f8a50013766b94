"""A circuit gives the same rows in every form in which it is saved or passed on."""

import random
import shutil

import pytest

import gpt2np
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.running.stages import Stages
from gpt2np.searches import learning as edge_learning
from gpt2np.show import report
from tests.kills import SHORT_LEARNING
from tests.running.test_repeating import assert_same_rows, repeat
from tests.tiny import RECORDS

FOUR = RECORDS[:4]
NAMES = ["", "a: ", "b: ", "bos: ", "name mover: "]


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(report, "available", lambda: False)
    for name, value in SHORT_LEARNING.items():
        monkeypatch.setattr(edge_learning, name, value)


def draw(seed, kind):
    """A circuit whose classes are interleaved, and flags that differ from the defaults."""
    rng = random.Random(f"{kind} {seed}")
    at = rng.choice(["", "@END", "@S2..END"])
    if kind == "edges":
        scope, members = f"edges{at}", Edges.every(Graph(3, 4)).names()
    else:
        scope = f"heads{at},mlps{at}"
        members = [f"L{layer}H{head}" for layer in range(3) for head in range(4)] + ["MLP0", "MLP1"]
    names = rng.sample(NAMES, 2)
    lines = [names[place % 2] + member + at for place, member in enumerate(rng.sample(members, 4))]
    replace = ("mean", "zero", "resample")[seed % 3]
    return "\n".join(lines), {"scope": scope, "replace": replace, "bos": seed % 2 == 0}


def resumed(start, folder, monkeypatch):
    """The run, stopped as its first stage begins, and then finished from its folder."""

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stages, "_write", stop)
        start(out=folder)
    return gpt2np.resume(folder)


def assert_repeats_and_resumes(start, first, tiny_folder, tmp_path, monkeypatch):
    assert repeat(first, tmp_path / "repeated", monkeypatch, tiny_folder).exit_code == 0
    assert resumed(start, tmp_path / "resumed", monkeypatch).info["resumed"] == 1
    for name in ("repeated", "resumed"):
        assert_same_rows(first, tmp_path / name)
        assert gpt2np.open_run(tmp_path / name).circuit == first.circuit


def saved_forms(result, config, tmp_path):
    file = result.folder / "circuit.txt"
    copy = shutil.copy(file, tmp_path / "elsewhere.txt")
    return [result.folder, file, copy, result.circuit, gpt2np.read_circuit(result.folder, config)]


@pytest.mark.parametrize("kind", ["nodes", "edges"])
@pytest.mark.parametrize("seed", range(3))
def test_an_audits_circuit_gives_the_same_rows_in_every_form(
    tiny, tiny_folder, tmp_path, monkeypatch, seed, kind
):
    text, flags = draw(seed, kind)
    shared = {"tests": "faithfulness,minimality,random", "random_circuits": 2, "seed": seed}

    def start(out):
        return gpt2np.audit(tiny, FOUR, text, out=out, **flags, **shared)

    first = start(tmp_path / "first")
    assert_repeats_and_resumes(start, first, tiny_folder, tmp_path, monkeypatch)
    for form in saved_forms(first, tiny.config, tmp_path):
        again = gpt2np.audit(tiny, FOUR, form, **shared)
        assert_has_rows_of(again, first)
        assert again.circuit == first.circuit


def assert_has_rows_of(found, expected, labels=None):
    """With no --replace, an audit also runs replacements other than the circuit's."""
    labels = labels or [label for table in expected.tables.values() for label in table.labels]
    assert [each["token_ids"] for each in found.prompts] == [each["token_ids"] for each in expected.prompts]
    for label in labels:
        assert found.row_values(label) == pytest.approx(expected.row_values(label), abs=1e-5), label


@pytest.mark.parametrize("kind", ["nodes", "edges"])
@pytest.mark.parametrize("seed", range(3))
def test_a_searchs_circuit_gives_the_same_rows_in_every_form(
    tiny, tiny_folder, tmp_path, monkeypatch, seed, kind
):
    text, flags = draw(seed, kind)
    flags |= {"size": 5, "start": text if kind == "nodes" else None}

    def start(out):
        return gpt2np.search(tiny, FOUR, out=out, reference=reference, **flags)

    # A search's means would otherwise leave out the test rows, which an audit's do not.
    reference = None
    if flags["replace"] == "mean":
        reference = [{"prompt": each["corrupt"], "template": each["template"]} for each in RECORDS[4:]]
    first = start(tmp_path / "first")
    assert_repeats_and_resumes(start, first, tiny_folder, tmp_path, monkeypatch)
    forms = saved_forms(first, tiny.config, tmp_path)
    if kind == "edges":
        graph = shutil.copy(first.folder / "graph.json", tmp_path / "elsewhere.json")
        forms += [graph, gpt2np.read_circuit(graph, tiny.config, top=5)]
    else:
        classes = gpt2np.read_circuit(text).class_of.items()
        assert classes <= gpt2np.read_circuit(first.circuit).class_of.items()
    for form in forms:
        again = gpt2np.audit(tiny, FOUR, form, tests="faithfulness", reference=reference)
        assert_has_rows_of(again, first, [each for each in first.scores.labels if each.system != "corrupt"])
        assert again.circuit == first.circuit
