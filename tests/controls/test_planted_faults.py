"""A fault in the engine fails every kind of run whose rows it changes, and the check of the machine."""

import numpy as np
import pytest

import gpt2np
from gpt2np import verify
from gpt2np.circuits.made import Made
from gpt2np.circuits.ranking import Ranking
from gpt2np.runs.summary import GRADIENT_CONTROL
from gpt2np.searches import learning
from tests.controls import faults
from tests.tiny import FAMILIES, MANY, RECORDS, cli, random_tensors, write_checkpoint, write_prompts

NODES = "L0H1@S2 L1H0@END L2H3@END"
EDGES = "EMB->L0H1.v@S2 L0H1->L1H0.v@S2 L1H0->MLP1@END MLP1->LOGITS@END"
THROUGH_MLP2 = EDGES.replace("MLP1", "MLP2")  # for Pythia, whose MLPs do not read their own layer's heads
NEURONS = "MLP0.n3@S2 MLP1.n5@END MLP1.n9@END"
HEADS = "L1H0@S2,L1H1@S2,L2H0@END,L2H1@END"
SMALL = {"tests": "faithfulness,completeness,random", "random_circuits": 1}
SEARCHED = [record | {"split": "dev" if n % 3 else "test"} for n, record in enumerate(MANY[-7:])]


def ranking(model, tied=False):
    edges = gpt2np.parse_scope("edges@S2,edges@END", model.config)
    scores = np.random.default_rng(0).random(len(edges.edges)).round(1 if tied else 9)
    return Ranking(edges.edges, scores, edges.edges.take([]), Made(edges.name))


def audit(circuit):
    return lambda model: gpt2np.audit(model, RECORDS, circuit, replace="mean,resample", **SMALL)


def search(scope, **options):
    return lambda model: gpt2np.search(model, SEARCHED, scope=scope, **options)


RUNS = {
    "audit of nodes": audit(NODES),
    "audit of edges": audit(EDGES),
    "audit of neurons": audit(NEURONS),
    "sweep by the mean": lambda m: gpt2np.sweep(m, RECORDS, "heads@S2,heads@END", replace="mean"),
    "sweep by resampling": lambda m: gpt2np.sweep(m, RECORDS, "heads@S2,heads@END"),
    "sweep of paths": lambda m: gpt2np.sweep(m, RECORDS, "L0H*@S2", to="L1H0.v"),
    "sweep of edges": lambda m: gpt2np.sweep(m, RECORDS, EDGES, method="exact", replace="mean"),
    "estimates of nodes": lambda m: gpt2np.sweep(m, RECORDS, "heads@S2,heads@END", method="gradient"),
    "estimates of edges": lambda m: gpt2np.sweep(m, RECORDS, "edges@S2,edges@END", method="ig"),
    "search to a size": search("L1H*@S2,L2H*@END", replace="mean", size=2),
    "search until faithful": search("L1H*@S2,L2H*@END"),
    "search until complete": search(HEADS, replace="mean", until="complete"),
    "search of edges to a size": search("edges@S2,edges@END", size=4),
    "search of edges until faithful": search("edges@END", until="faithful", size=8),
    "search of edges until complete": search("edges@END", until="complete", size=4),
    "curve": lambda m: gpt2np.curve(m, RECORDS, ranking(m)),
}


@pytest.fixture(scope="module", autouse=True)
def short_learning():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learning, "STEPS", 5)
        yield


def rows_of(result):
    rows = {
        (label, name): column[place]
        for table in result.tables.values()
        for place, label in enumerate(table.labels)
        for name, column in table.columns.items()
    }
    return rows | {"effects": np.array([record["effect"] for record in result.summary.get("sweep", ())])}


def same_rows(first, second):
    return first.keys() == second.keys() and all(np.allclose(first[k], second[k], atol=1e-4) for k in first)


@pytest.fixture(scope="module")
def right_rows(tiny, short_learning):
    results = {kind: run(tiny) for kind, run in RUNS.items()}
    assert all(result.controls_hold and not result.summary["unchecked"] for result in results.values())
    return {kind: rows_of(result) for kind, result in results.items()}


@pytest.mark.parametrize("fault", faults.FAULTS)
def test_a_planted_fault_fails_every_kind_of_run_whose_rows_it_changes(tiny, right_rows, monkeypatch, fault):
    fault(monkeypatch)
    results = {kind: run(tiny) for kind, run in RUNS.items()}
    changed = {kind for kind, result in results.items() if not same_rows(rows_of(result), right_rows[kind])}
    failed = {kind for kind, result in results.items() if not result.controls_hold}
    assert faults.FAULTS[fault] <= changed <= failed


@pytest.mark.parametrize("seed", range(10))
def test_a_dropped_member_fails_an_audit_even_if_losing_the_whole_circuit_hides_it(tiny, monkeypatch, seed):
    """The member that is dropped leads only to another, so the whole circuit's knockout is still right."""
    faults.drop_a_member_of_the_models_knockout(monkeypatch)
    assert not gpt2np.audit(
        tiny, RECORDS, THROUGH_MLP2, replace="mean,resample", seed=seed, **SMALL
    ).controls_hold


@pytest.fixture(scope="module")
def coarse_pythia(tmp_path_factory):
    """As in the real Pythia, the logits share an offset so large that float32 rounds them by over 1e-3."""
    tensors = random_tensors(FAMILIES["pythia"])
    tensors["gpt_neox.final_layer_norm.bias"][0], tensors["embed_out.weight"][:, 0] = 12_000, 1
    folder = tmp_path_factory.mktemp("models") / "coarse pythia"
    return gpt2np.load(write_checkpoint(folder, tensors, **FAMILIES["pythia"]))


def controls_of_audits(model):
    audits = (audit(circuit)(model) for circuit in (NODES, THROUGH_MLP2))
    return [control for result in audits for control in result.summary["controls"]]


def test_a_right_run_of_pythia_passes_its_controls_by_the_allowance_for_rounding(coarse_pythia):
    controls = controls_of_audits(coarse_pythia)
    assert all(control["holds"] for control in controls)
    assert any(each["max_error"] > 1e-3 for each in controls if each["name"] != GRADIENT_CONTROL)


@pytest.mark.parametrize("fault", [each for each in faults.FAULTS if each is not faults.misderive_the_gelu])
def test_a_planted_fault_still_fails_the_controls_of_pythia(coarse_pythia, monkeypatch, fault):
    fault(monkeypatch)
    assert not all(control["holds"] for control in controls_of_audits(coarse_pythia))


@pytest.mark.parametrize("family", ["pythia"], indirect=True)
def test_a_wrong_derivative_of_the_exact_gelu_fails_the_controls_of_pythia(family, monkeypatch):
    """It moves these estimates by under 1%, which the allowance for `coarse_pythia` would excuse."""
    faults.misderive_the_gelu(monkeypatch)
    assert {each["name"] for each in controls_of_audits(family) if not each["holds"]} == {GRADIENT_CONTROL}


@pytest.mark.parametrize("fault", [None, *faults.FAULTS])
def test_a_planted_fault_fails_the_audits_of_verify(tiny, monkeypatch, fault):
    """On a tiny model, for speed. `test_study.py` shows that `verify` runs them on GPT-2."""
    monkeypatch.setattr(verify, "NODES", NODES)
    # As in the circuit for GPT-2, a short path sets this circuit clearly apart from the empty circuit.
    monkeypatch.setattr(verify, "EDGES", f"{EDGES} EMB->L1H0.v L1H0->LOGITS@END")
    if fault:
        fault(monkeypatch)
    assert all(comparison.holds for comparison in verify._audits(tiny, RECORDS[:4:2], 1)) == (fault is None)


def test_a_failed_control_exits_1_and_fails_the_check_and_the_page_says_so(
    tiny_folder, tmp_path, monkeypatch
):
    faults.double_the_means(monkeypatch)
    prompts, out = write_prompts(tmp_path / "prompts.jsonl"), tmp_path / "run"
    flags = ["--nodes", "heads@END", "--replace", "mean", "--model", tiny_folder, "--out", out]
    done = cli("sweep", "--prompts", prompts, *flags)
    assert done.exit_code == 1
    assert "A CONTROL FAILED" in done.stdout
    assert 'The control "knockouts of the model, mean" failed at sample' in " ".join(done.stdout.split())
    assert "A control failed" in (out / "report.html").read_text()
    assert "'knockouts of the model, mean' failed" in gpt2np.check_run(out).faults[0]
