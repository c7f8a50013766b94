"""Audits of edges, against a float64 sum of terms."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpt2np
from gpt2np import InputError
from gpt2np.circuits.circuit import EdgeCircuit
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.graph_file import graph_json
from gpt2np.circuits.made import Made
from gpt2np.circuits.packing import pack, unpack
from gpt2np.circuits.ranking import Ranking
from gpt2np.circuits.reading import read_circuit
from gpt2np.controls import comparing
from gpt2np.runs.summary import GRADIENT_CONTROL
from gpt2np.show.report.circuit import shown_circuits
from tests.check.test_check import cell, entry, rehash, text
from tests.circuits.test_random_edges import on_a_path
from tests.engine.test_controls import shift_every_edge
from tests.engine.test_edge_passes import (
    EVERY,
    GRAPH,
    POSITIONS,
    cells_of,
    difference,
    donors_of,
    random_edges,
    sum_of_terms,
)
from tests.tiny import MANY, RECORDS, cli, write_prompts

EXAMPLE = Path(__file__).parents[2] / "docs/examples/greater-than-graph.json"
PAIR = RECORDS[0], RECORDS[2]
CLASSED = """
    =early: EMB->MLP0 EMB->L0H1.v@S2..END L0H1->MLP0 MLP0->L1H2.k MLP0->L1H2.v@S2
    =early: MLP0->L1H2.q@END MLP0->MLP2 EMB->L1H2.v
    late: L1H2->MLP2@END MLP2->LOGITS L1H2->LOGITS@END
    MLP0->LOGITS L2H0->LOGITS L0H3->L1H0.q
    """
CHAIN = "EMB->MLP0 MLP0->MLP1 MLP1->MLP2 MLP2->LOGITS"


def words(result):
    return " ".join(result.details().split())


@pytest.fixture(scope="module")
def classed(tiny, tmp_path_factory):
    out, options = tmp_path_factory.mktemp("edges"), {"replace": "resample,zero,mean", "random_circuits": 2}
    return gpt2np.audit(tiny, PAIR, CLASSED, compare=CHAIN, **options, out=out)


@pytest.fixture(scope="module")
def graph_file(tiny, tmp_path_factory):
    path, scores = tmp_path_factory.mktemp("graph") / "graph.json", np.random.default_rng(0).normal(size=262)
    path.write_text(graph_json(Ranking(EVERY, scores, EVERY.take(range(20)), Made(bos=True)), tiny.config))
    return path


def test_every_row_is_what_its_labels_say(tiny, classed):
    prompts, claim = gpt2np.read_prompts(PAIR, tiny.tokenizer), read_circuit(CLASSED, tiny.config).edges
    prompt, seen = prompts[0], set()
    donors = {name: donors_of(prompt, name, prompts) for name in ("zero", "mean", "resample")}
    for label in (label for table in classed.tables.values() for label in table.labels):
        dropped = cells_of(classed.edges(label.knockout), prompt)
        if label.system == "kept":
            dropped |= ~cells_of(classed.edges(label.circuit) if label.circuit else claim, prompt)
        tokens = prompt.corrupt_tokens if label.system == "corrupt" else prompt.tokens
        logits = sum_of_terms(
            tokens, 1.0 - dropped, donors.get(label.replace, donors["zero"]), vocabulary=6000
        )
        assert classed.row_values(label)[0] == pytest.approx(difference(logits, prompt), abs=1e-4), label
        seen.add(label.knockout.partition("-")[0] or label.circuit)
    assert seen >= {"class", "set", "circuit", "MLP0", "random-1", "B"}
    assert classed.controls_hold
    assert gpt2np.check_run(classed.folder).faults == []


def test_knockouts_are_by_class_and_by_search(classed):
    tried = classed.figures("completeness", replace="resample")["knockouts"]
    assert {each["how"] for each in tried} == {"none", "all", "class", "search"}
    assert [len(classed.edges(each["knockout"])) for each in tried if each["how"] == "class"] == [8, 3]
    assert "=early" not in (classed.folder / "scores.csv").read_text()
    assert "14 edges (12 connected)" in str(classed)
    assert "B has 4 edges (4 connected), and shares 2 with A" in words(classed)


def test_gradients_pick_the_weakest_edges(tiny):
    circuit = random_edges(1, 0.3).connected()
    options = {"tests": "minimality", "replace": "resample"}
    everything = gpt2np.audit(tiny, PAIR, circuit, members=1000, **options).summary["minimality"]
    effects = {each["node"]: each["alone"] for each in everything}
    assert len(effects) == len(circuit)
    for picked in gpt2np.audit(tiny, PAIR, circuit, members=3, **options).summary["minimality"]:
        assert picked["alone"] == pytest.approx(effects[picked["node"]], abs=1e-5)
        assert abs(picked["alone"]) <= np.quantile(np.abs([*effects.values()]), 0.15)


@pytest.mark.parametrize(("members", "outcome"), [(2, "not shown"), (None, "holds")])
def test_minimality_holds_only_once_every_edge_is_patched(tiny, tmp_path, members, outcome):
    options = {"tests": "minimality", "replace": "zero", "metric": "kl", "threshold": "minimal=1e-5"}
    result = gpt2np.audit(tiny, MANY[-7:], CHAIN, members=members, **options, out=tmp_path)
    assert result.summary["verdict"][-1]["outcome"] == outcome
    assert ("2 not tested" in words(result)) == (outcome == "not shown")
    assert gpt2np.check_run(tmp_path).faults == []


def test_a_circuit_of_every_edge_is_the_model_and_its_rows_are_short(tiny, tmp_path):
    result = gpt2np.audit(tiny, PAIR, EVERY, out=tmp_path)
    assert max(record["R"] for record in result.summary["faithfulness"]) < 1e-5
    assert max(record["G"] for record in result.summary["completeness"]) < 1e-5
    resampled = result.figures(replace="resample")["systems"]
    assert resampled["empty"]["F"] == pytest.approx(resampled["corrupt"]["F"], abs=1e-5)
    assert max(map(len, (tmp_path / "scores.csv").read_text().splitlines())) < 250
    assert "no other circuit of this shape" in words(result)
    assert gpt2np.check_run(tmp_path).faults == []


def test_a_few_edges_get_every_subset(tiny, tmp_path):
    result = gpt2np.audit(tiny, PAIR, CHAIN, tests="completeness", replace="zero", out=tmp_path)
    record = result.figures("completeness")
    assert (record["exhaustive"], len(record["knockouts"])) == (True, 16)
    assert gpt2np.check_run(tmp_path).faults == []


def test_random_circuits_are_distinct_connected_and_of_the_claims_size(tiny):
    result = gpt2np.audit(tiny, PAIR[:1], CLASSED, tests="random", replace="zero")
    rivals = {result.edges(each["name"]) for each in result.summary["random"][0]["circuits"]}
    assert len(rivals) == 20
    assert {(len(rival), on_a_path(rival)) for rival in rivals} == {(14, 14)}


def test_a_scope_that_lists_edges_holds_the_rivals_and_goes_by_a_file(tiny, tmp_path):
    scope = read_circuit(CHAIN, tiny.config).edges | random_edges(0, 0.1)
    result = gpt2np.audit(tiny, PAIR, CHAIN, scope=str(scope), tests="random", replace="zero", out=tmp_path)
    assert {label.scope for label in result.scores.labels} == {"edges.txt"}
    assert not any(result.edges(f"random-{draw}") - scope for draw in range(20))
    assert gpt2np.check_run(tmp_path).faults == []


@pytest.mark.parametrize(
    "metric",
    ["kl", "logprob", "loss", lambda logits, prompt: logits.max()],
    ids=["kl", "logprob", "loss", "own"],
)
def test_any_metric_gets_all_four_tests(tiny, tmp_path, metric):
    circuit = CLASSED.replace("@END", "@S2") if metric == "loss" else CLASSED  # END predicts nothing
    result = gpt2np.audit(
        tiny, PAIR, circuit, metric=metric, replace="resample", random_circuits=1, out=tmp_path
    )
    assert len(result.summary["verdict"]) == 4
    assert ("has no gradient" in words(result)) == callable(metric)
    assert gpt2np.check_run(tmp_path).faults == []


def test_a_graph_file_gives_its_marked_edges_or_its_top_and_says_that_it_had_bos(tiny, graph_file):
    options = {"tests": "faithfulness", "replace": "zero"}
    marked, top = (gpt2np.audit(tiny, PAIR, graph_file, top=n, bos=bool(n), **options) for n in (None, 7))
    assert marked.edges("circuit") == EVERY.take(range(20))
    assert top.edges("circuit") == EVERY.take(
        np.argsort(-np.abs(np.random.default_rng(0).normal(size=262)))[:7]
    )
    assert ("made with a BOS" in words(marked), "made with a BOS" in words(top)) == (True, False)


def test_the_recorded_command_repeats_the_run(tiny_folder, graph_file, tmp_path, monkeypatch):
    scope, prompts = tmp_path / "scope.txt", write_prompts(tmp_path / "prompts.jsonl", PAIR)
    scope.write_text(str(EdgeCircuit(EVERY)))
    flags = f"--circuit {graph_file} --top 30 --scope edges --scope {scope} --members 4 --random-circuits 2"
    flags += f" --replace mean --prompts {prompts} --out {tmp_path / 'first'}"
    assert cli("audit", *flags.split(), "--circuit", CHAIN, "--model", tiny_folder).exit_code == 0
    first = gpt2np.open_run(tmp_path / "first")
    command = shlex.split(first.info["command"])[1:]
    command[command.index("--model") + 1] = tiny_folder
    monkeypatch.chdir(first.folder)
    assert cli(*command, "--out", tmp_path / "again").exit_code == 0
    assert gpt2np.open_run(tmp_path / "again").info["files"] == first.info["files"]


def test_the_report_draws_each_circuit_with_the_effects_that_were_patched(classed):
    assert {"circuit", "circuit B"} <= classed.charts().keys()
    claim, other = (circuit.diagram for circuit in shown_circuits(classed))
    assert (len(claim.lines), sum(not line.dashed for line in claim.lines), len(other.lines)) == (14, 12, 4)
    notes = [line.note for line in claim.lines if "changes by" in line.note]
    patched = [each for each in classed.summary["minimality"] if each["replace"] == "resample"]
    assert len(notes) == len(patched)


@pytest.mark.parametrize("seed", range(3))
def test_packed_edges_come_back_the_same(seed):
    edges = random_edges(seed, 0.4 * seed, POSITIONS)
    assert unpack(json.loads(json.dumps(pack(edges))), GRAPH) == edges


def edge_set(name, edges):
    return entry("summary.json", "edge_sets", name, to=lambda packed: pack(edges(unpack(packed, GRAPH))))


def without_one(edges):
    return edges - edges.take([0])


def all_into_the_logits(edges):
    into = np.arange(GRAPH.n_senders)[1:] * GRAPH.n_receivers + GRAPH.logits
    return Edges(GRAPH, {at: into[: len(flat)] for at, flat in edges.indices.items()})


DAMAGE = {
    "circuit.txt is not the circuit": text("circuit.txt", lambda old: old.replace("L2H0->", "L2H1->")),
    "circuit-B.txt is not the circuit": text("circuit-B.txt", lambda old: old.replace("EMB->MLP0\n", "")),
    "does not have the run's scope": text("circuit.txt", lambda old: old.replace("edges", "edges@END")),
    "edges.connected is 14": entry("summary.json", "edges", "connected", to=14),
    "late].size is 4": entry("summary.json", "classes", 1, "size", to=4),
    "=early].knockout": edge_set("class-1", without_one),
    "members that circuit.txt lacks": edge_set("class-2", lambda edges: EVERY),
    "other than the rest of its class": edge_set("set-1", without_one),
    "not of the claim's size": edge_set("random-0", without_one),
    "random-1 is not connected": edge_set("random-1", all_into_the_logits),
    "cannot be unpacked": entry("summary.json", "edge_sets", "circuit", "", to="AAAA"),
    "which no figure accounts for": entry("summary.json", "minimality", to=lambda old: old[:2] + old[3:]),
    "minimality": entry("summary.json", "minimality", 0, "alone", to=5.0),
    "lacks some of the controls": entry("summary.json", "controls", to=lambda old: old[1:]),
    "random[": cell(0, "logit_distractor", "-30", "random.csv"),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_check_rejects_a_damaged_run(classed, tmp_path, fault):
    folder = shutil.copytree(classed.folder, tmp_path / "run", ignore=shutil.ignore_patterns("*.html"))
    DAMAGE[fault](folder)
    rehash(folder)
    assert fault in "\n".join(gpt2np.check_run(folder).faults)


@pytest.mark.parametrize(
    ("circuit", "options", "cause"),
    [
        ("MLP1->MLP0", {}, "runs backward"),
        ("EMB->MLP0 L1H1", {}, "cannot be mixed"),
        ("EMB->MLP7", {}, "has no MLP7"),
        (Edges(GRAPH), {}, "no nodes or edges"),
        (CHAIN, {"scope": "heads"}, "need a scope of edges"),
        (CHAIN, {"scope": "edges@END"}, "does not hold EMB->MLP0"),
        ("L1H1", {"scope": "edges"}, "cannot be mixed"),
        (CHAIN, {"compare": "L1H1"}, "no scope in common"),
        ("EMB->MLP0@VERB", {}, "no position VERB"),
        (CHAIN, {"top": 2}, "--top needs scores"),
        (CHAIN, {"members": 0}, "at least 1"),
        (CHAIN, {"members": 2, "tests": "random"}, "--members is for minimality"),
        (CLASSED, {"random_circuits": 10**9}, "over the limit"),
        (EVERY, {"budget": 10**9}, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_input_is_refused_before_any_folder_is_made(tiny, tmp_path, circuit, options, cause):
    with pytest.raises(InputError, match=cause):
        gpt2np.audit(tiny, PAIR, circuit, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_the_controls_hold_where_zero_leaves_next_to_nothing_of_gpt2s_stream(gpt2):
    circuit = "EMB->MLP0@S2 MLP0->L5H5.q@S2 L5H5->L8H6.v@S2 L8H6->L9H9.q@END L9H9->LOGITS@END"
    result = gpt2np.audit(gpt2, RECORDS[:2], circuit, replace="zero", tests="faithfulness")
    rows = [control for control in result.summary["controls"] if control["name"] != GRADIENT_CONTROL]
    assert max(control["max_error"] for control in rows) < 2e-4
    assert result.controls_hold


def test_a_pass_that_magnifies_its_rounding_is_told_from_a_fault(gpt2, monkeypatch):
    def circuits():
        options = {"replace": "zero", "tests": "faithfulness", "bos": True}
        result = gpt2np.audit(gpt2, gpt2np.task("greater-than", gpt2.tokenizer, 3), EXAMPLE, **options)
        return next(record for record in result.summary["controls"] if record["name"] == "circuits")

    monkeypatch.setattr(comparing, "TOLERANCE", 1e-6)  # below any machine's rounding
    monkeypatch.setattr("gpt2np.controls.budget.LEAST_BUDGET", 1e12)  # for float64 in every row
    monkeypatch.setattr("gpt2np.running.controls.FURTHER_ROWS", 0)
    record = circuits()
    assert (record["holds"], record["tolerance"]) == (True, 10 * record["rounding"])
    shift_every_edge(monkeypatch)
    assert not circuits()["holds"]
