"""A fault in the engine fails every kind of run whose rows it changes, and the check of the machine."""

import numpy as np
import pytest

import gpt2np
from gpt2np import verify
from gpt2np.circuits.made import Made
from gpt2np.circuits.ranking import Ranking
from gpt2np.searches import learning
from tests.controls import faults
from tests.tiny import MANY, RECORDS, cli, write_prompts

NODES = "L0H1@S2 L1H0@END L2H3@END"
EDGES = "EMB->L0H1.v@S2 L0H1->L1H0.v@S2 L1H0->MLP1@END MLP1->LOGITS@END"
SMALL = {"tests": "faithfulness,completeness,random", "random_circuits": 1}
SEARCHED = [record | {"split": "dev" if n % 3 else "test"} for n, record in enumerate(MANY[-7:])]


def ranking(model, tied=False):
    edges = gpt2np.parse_scope("edges@S2,edges@END", model.config)
    scores = np.random.default_rng(0).random(len(edges.edges)).round(1 if tied else 9)
    return Ranking(edges.edges, scores, edges.edges.take([]), Made(edges.name))


RUNS = {
    "audit of nodes": lambda m: gpt2np.audit(m, RECORDS, NODES, replace="mean,resample", **SMALL),
    "audit of edges": lambda m: gpt2np.audit(m, RECORDS, EDGES, replace="mean,resample", **SMALL),
    "sweep by the mean": lambda m: gpt2np.sweep(m, RECORDS, "heads@S2,heads@END", replace="mean"),
    "sweep by resampling": lambda m: gpt2np.sweep(m, RECORDS, "heads@S2,heads@END"),
    "estimates of nodes": lambda m: gpt2np.sweep(m, RECORDS, "heads@S2,heads@END", method="gradient"),
    "estimates of edges": lambda m: gpt2np.sweep(m, RECORDS, "edges@S2,edges@END", method="ig"),
    "search of nodes": lambda m: gpt2np.search(m, SEARCHED, scope="L1H*@S2,L2H*@END", replace="mean", size=2),
    "search of edges": lambda m: gpt2np.search(m, SEARCHED, scope="edges@S2,edges@END", size=4),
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
    assert changed
    assert changed <= failed


@pytest.mark.parametrize("fault", [None, *faults.FAULTS])
def test_a_planted_fault_fails_the_audits_of_verify(tiny, monkeypatch, fault):
    """On a tiny model, for speed. `test_study.py` shows that `verify` runs them on GPT-2."""
    monkeypatch.setattr(verify, "NODES", NODES)
    monkeypatch.setattr(verify, "EDGES", EDGES)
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
