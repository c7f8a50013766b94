"""Circuits of neurons, held to assignments on the cursor."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import InputError
from gpt2np.engine.edits import kept
from gpt2np.engine.nodes.grid import Grid
from gpt2np.engine.slots import Slots
from gpt2np.model.planner import make_plan
from gpt2np.model.tracing import trace
from tests.tiny import RECORDS, cli

CIRCUIT = "early: " + " ".join(f"MLP0.n{n}" for n in range(8)) + "\nMLP2.n5@END MLP2.n9@END MLP2.n11 L1H2"


@pytest.fixture(scope="module")
def audited(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("neurons")
    return gpt2np.audit(tiny, RECORDS, CIRCUIT, replace="zero", random_circuits=4, budget=60, out=out)


def by_hand(tiny, prompt, live):
    """The logit difference with the heads, and the neurons of layers 0 and 2, zeroed unless `live`."""
    run = tiny.start([prompt], open=["neurons"])
    for layer in range(3):
        z = run.z(layer)
        for head in range(tiny.config.n_head):
            if f"L{layer}H{head}" not in live:
                z[:, head] = 0
        neurons = run.neurons(layer)
        for neuron in range(tiny.config.d_mlp if layer != 1 else 0):
            if f"MLP{layer}.n{neuron}@END" in live:
                neurons[:-1, neuron] = 0
            elif f"MLP{layer}.n{neuron}" not in live:
                neurons[:, neuron] = 0
    logits = run.logits()[0]
    return logits[prompt.answers[0]] - logits[prompt.distractors[0]]


def test_every_row_of_a_circuit_of_neurons_is_what_assignment_gives(tiny, prompts, audited):
    own = set(audited.members("circuit"))
    labels = [label for table in audited.tables.values() for label in table.labels if label.system == "kept"]
    assert {"", "class-1", "circuit", "set-1"} <= {label.knockout for label in labels}
    for label in labels:
        live = set(audited.members(label.circuit) or own) - set(audited.members(label.knockout))
        assert_allclose(audited.row_values(label)[0], by_hand(tiny, prompts[0], live), atol=1e-4)


def test_the_reference_gives_the_rows_of_neurons(tiny, audited):
    assert audited.controls_hold
    assert gpt2np.check_run(audited.folder, replay=40, model=tiny).faults == []


def test_neurons_get_all_four_tests_and_their_folder_checks(audited):
    tests = {verdict["test"] for verdict in audited.summary["verdict"]}
    assert tests == {"faithful", "complete", "minimal", "better than chance"}
    assert "11 neurons" in str(audited)
    assert gpt2np.check_run(audited.folder).faults == []
    assert gpt2np.read_circuit(audited.folder).classes == gpt2np.read_circuit(CIRCUIT).classes


def test_a_random_circuit_has_as_many_neurons_in_each_layer_and_at_each_position(audited):
    def shape(name):
        nodes = gpt2np.parse_nodes(" ".join(audited.members(name)))
        return sorted((node.site, node.layer, str(node.position)) for node in nodes)

    assert all(shape(f"random-{draw}") == shape("circuit") for draw in range(4))
    assert audited.members("random-0") != audited.members("circuit")


@pytest.mark.parametrize(
    ("circuit", "scope"),
    [
        ("MLP2.n1@END MLP0.n3", "MLP0.neurons,MLP2.neurons"),
        ("MLP2.n1 L1H0", "heads,MLP2.neurons"),
        ("MLP2.n1 MLP0@S2", "MLP0,MLP2.neurons"),
    ],
)
def test_the_default_scope_is_the_neurons_of_the_layers_that_are_named(circuit, scope):
    assert gpt2np.read_circuit(circuit).scope == scope


@pytest.mark.parametrize(
    ("circuit", "scope", "cause"),
    [
        ("MLP1.n3", "neurons,mlps", "both MLP0 and its neurons"),
        ("MLP1.n3 MLP1", None, "both MLP1 and its neurons"),
        ("MLP1.n3", "MLP1.neurons@END", "does not hold MLP1.n3"),
        ("MLP1.n99999", None, "no MLP1.n99999"),
    ],
)
def test_a_neuron_that_its_scope_cannot_test_is_refused(tiny, circuit, scope, cause):
    with pytest.raises(InputError, match=cause):
        gpt2np.audit(tiny, RECORDS, circuit, scope=scope)


def test_a_long_list_of_neurons_as_a_scope_goes_by_a_file_and_repeats(tiny, tmp_path, monkeypatch):
    scope = ",".join(f"MLP{layer}.n{n}" for layer in range(3) for n in range(2, 50))
    first = gpt2np.audit(
        tiny, RECORDS, "MLP1.n1", scope=f"MLP1.n1,{scope}", tests="faithfulness", out=tmp_path / "first"
    )
    assert {label.scope for label in first.scores.labels} == {"nodes.txt"}
    monkeypatch.chdir(first.folder)
    again = gpt2np.audit(tiny, **first.info["call"]["arguments"])
    assert_allclose(again.scores["logit_answer"], first.scores["logit_answer"], atol=1e-5)
    assert cli("check", ".").exit_code == 0


def test_a_plan_holds_no_index_for_each_neuron_in_each_row(tiny, prompts):
    slots, scope = Slots(prompts), gpt2np.parse_scope("neurons", tiny.config)
    grid = Grid(slots, [kept("MLP1.n3", scope, "resample")], {}, tiny.config)
    cells = grid.lanes.cells(slots.ends)
    plan = make_plan(trace(tiny.weights, cells, grid.places), cells, grid.swaps)
    edits = [(step, edit) for step in plan.steps.values() for edit in step.edits]
    assert len(edits) == tiny.config.n_layer
    for step, edit in edits:
        held = sum(each.size for each in vars(edit).values() if isinstance(each, np.ndarray))
        assert held <= 3 * step.rows + 3 * tiny.config.d_mlp


def test_a_sweep_of_a_circuit_of_many_neurons_does_not_list_them_in_each_row(tiny, tmp_path):
    circuit = gpt2np.read_circuit([f"MLP{layer}.n{n}" for layer in range(3) for n in range(50)])
    swept = gpt2np.sweep(tiny, RECORDS[:2], circuit, out=tmp_path)
    assert {label.scope for label in swept.scores.labels} == {"nodes.txt"}
    assert [record["node"] for record in swept.summary["sweep"]] == list(map(str, circuit.nodes))
    assert gpt2np.check_run(tmp_path).faults == []
