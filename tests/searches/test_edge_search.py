"""A search of edges: its figures, its baselines, its choice of size, and the folder that it writes."""

import json
import re
import shlex

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import InputError
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.packing import pack
from gpt2np.circuits.reading import read_circuit
from gpt2np.runs.units import Units
from gpt2np.searches import learning as edge_learning
from gpt2np.searches import methods
from gpt2np.searches.run import worth
from tests.check.test_check import cell, damaged, entry, text
from tests.engine.test_edge_passes import difference, donors_of, sum_of_terms
from tests.engine.test_scoring_inputs import FACTS, INDUCTION, SOURCES, without
from tests.plain import plain, softmax
from tests.tiny import CONFIG, RECORDS, cli, write_prompts

GRAPH = Graph(CONFIG["n_layer"], CONFIG["n_head"])
EVERY = Edges.every(GRAPH)
SPLIT = [record | {"split": "dev" if number < 4 else "test"} for number, record in enumerate(RECORDS)]


@pytest.fixture(scope="module", autouse=True)
def few_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(edge_learning, "STEPS", 6)
        patch.setattr("gpt2np.result.write_report", lambda result: None)
        yield


@pytest.fixture(scope="module")
def sized(tiny, tmp_path_factory, few_steps):
    return gpt2np.search(tiny, SPLIT, scope="edges", size=20, out=tmp_path_factory.mktemp("sized"))


@pytest.fixture(scope="module")
def nested(tiny, tmp_path_factory, few_steps):
    return gpt2np.search(tiny, SPLIT, scope="edges", out=tmp_path_factory.mktemp("nested"))


def said(result):
    return " ".join(str(result).split())


def points(result, method):
    return {point["size"]: point for point in result.summary["curve"] if point["method"] == method}


def ranked_by(monkeypatch, scores):
    """In place of the learner: a function of the estimates."""
    monkeypatch.setattr(methods, "learn_ranking", lambda _, __, ___, found, *rest: scores(found))


def test_r_and_kl_are_those_of_the_binary_circuits_on_the_test_prompts(sized, prompts):
    for point in sized.summary["curve"]:
        errors, divergences = [], []
        for prompt in prompts[4:]:
            kept = np.tile(sized.edges(point["name"]).anywhere(), (len(prompt.tokens), 1, 1)).astype(float)
            circuit = sum_of_terms(prompt.tokens, kept, donors_of(prompt, "resample"), vocabulary=None)
            model = plain(prompt.tokens)[0]
            errors.append(abs(difference(model, prompt) - difference(circuit, prompt)))
            divergences.append(softmax(model) @ np.log(softmax(model) / softmax(circuit)))
        assert_allclose(
            [point["test"]["R"], point["test"]["kl"]], np.mean([errors, divergences], axis=1), atol=1e-4
        )
    assert sized.figures(group="test")["R"] == points(sized, "search")[20]["test"]["R"]


def test_the_baseline_is_the_top_of_a_sweep_by_ig_of_the_dev_prompts(tiny, sized, tmp_path):
    gpt2np.sweep(tiny, SPLIT[:4], "edges", method="ig", out=tmp_path)
    assert list(points(sized, "top")) == [20, 40, 80, 160, len(EVERY)]
    for size in points(sized, "top"):
        assert sized.edges(f"top-{size}") == read_circuit(tmp_path, tiny.config, top=size).edges
    assert list(points(sized, "random")) == [20, 40, 80]


@pytest.mark.parametrize("replace", ["resample", "mean"])
def test_the_test_prompts_have_no_say_in_the_ranking_or_the_size(tiny, replace):
    other = [
        *SPLIT[:4],
        *(record | {"prompt": record["corrupt"], "corrupt": record["prompt"]} for record in SPLIT[4:]),
    ]
    first, second = (gpt2np.search(tiny, each, scope="edges", replace=replace) for each in (SPLIT, other))
    assert (first.circuit, first.extras) == (second.circuit, second.extras)
    assert first.figures(group="test")["R"] != second.figures(group="test")["R"]


def test_a_seed_gives_the_same_ranking_and_another_seed_another(tiny, sized):
    again, other = (gpt2np.search(tiny, SPLIT, scope="edges", size=20, seed=seed) for seed in (0, -1))
    assert [run.extras == sized.extras for run in (again, other)] == [True, False]


def test_an_audit_of_its_folder_says_when_the_prompts_differ_in_bos(tiny, sized):
    audits = [gpt2np.audit(tiny, SPLIT, sized.folder, tests="faithfulness", bos=bos) for bos in (True, False)]
    assert ["made without a BOS" in said(audit) for audit in audits] == [True, False]


def test_too_few_units_for_intervals_are_said_to_be_those_of_the_test_prompts(sized):
    assert "they need 5 units, but these prompts have 2 distinct" in said(sized)


def test_a_baseline_that_wins_is_reported_as_winning(tiny, monkeypatch):
    ranked_by(monkeypatch, lambda estimates: 1 / (np.abs(estimates) + 1e-9))
    result = gpt2np.search(tiny, SPLIT, scope="edges", size=180)
    assert result.summary["worth"]["kl"] == {"beats": None, "matched_by": 180, "beaten_by": 180}
    assert re.search(r"By KL .*; EAP-IG WINS with 180. A random circuit of 180 has less", said(result))


def test_the_baselines_own_circuit_is_not_said_to_beat_it(tiny, monkeypatch):
    real = gpt2np.Scorer.estimate_moments
    monkeypatch.setattr(gpt2np.Scorer, "estimate_moments", lambda *given: [real(*given)[0]] * 2)
    ranked_by(monkeypatch, np.abs)
    assert "not shown to beat EAP-IG with 20" in said(gpt2np.search(tiny, SPLIT, scope="edges", size=20))


def worth_of(leads, noise):
    """Each size of the baseline errs more than the circuit by its lead, give or take the noise."""
    units = Units.of([{"prompt": str(number), "template": str(number)} for number in range(20)], "template")
    return worth({2**n: lead + noise * np.tile([1.0, -1.0], 10) for n, lead in enumerate(leads)}, units)


def test_a_circuit_is_not_worth_a_larger_baseline_that_is_worse_than_a_smaller_one():
    assert worth_of([2, 1, -0.1, 0.5], 0) == {"beats": 2, "matched_by": 4, "beaten_by": 4}
    assert worth_of([2, 1], 0) == {"beats": 2, "matched_by": None, "beaten_by": None}


def test_a_lead_within_its_paired_interval_is_no_win_for_either():
    assert worth_of([2, 0.1, -0.1, -2], 1) == {"beats": 1, "matched_by": 2, "beaten_by": 8}


def test_without_a_size_the_curve_is_nested_and_the_circuit_meets_the_target_on_dev(nested):
    found, size = points(nested, "search"), nested.summary["edges"]["count"]
    assert set(found) == {25, 50, 100, 200, len(EVERY), size} == set(points(nested, "top"))
    assert not nested.edges("search-25") - nested.edges("search-50")
    empty = nested.system({"scope": "edges", "replace": "resample"}, "kept", "circuit")
    target = 0.2 * np.abs(nested.values(system="full") - empty)[:4].mean()
    assert found[size]["dev"]["R"] < target
    assert gpt2np.check_run(nested.folder).faults == []


def test_without_a_size_every_edge_of_the_circuit_is_connected(nested):
    edges = nested.edges("circuit")
    assert 0 < len(edges.connected()) == len(edges) < len(EVERY)


def test_audit_and_curve_take_the_files_and_find_the_same_error(tiny, sized):
    R = sized.figures(group="test")["R"]
    options = {"replace": "resample", "tests": "faithfulness"}
    for name, top in (("circuit.txt", None), ("graph.json", None), ("graph.json", 20)):
        audit = gpt2np.audit(tiny, SPLIT[4:], sized.folder / name, top=top, **options)
        assert audit.figures()["R"] == pytest.approx(R, abs=1e-5)
    half = gpt2np.curve(tiny, SPLIT[4:], sized.folder).summary["points"][-2]
    assert half["digest"] == read_circuit(sized.folder, tiny.config, top=len(EVERY) // 2).edges.digest


def test_the_report_draws_the_graph_and_each_curve(sized):
    charts = sized.charts()
    assert {"circuit", "curve, dev", "curve, test", "curve, KL", "curve, top-1"} <= charts.keys()
    drawn = {trace.name: dict(zip(trace.x, trace.y, strict=True)) for trace in charts["curve, KL"].data}
    assert drawn["EAP-IG"] == {size: point["test"]["kl"] for size, point in points(sized, "top").items()}


def test_the_curves_axis_names_sizes_that_were_run_and_none_that_would_overlap(nested):
    sizes, ticks = sorted(points(nested, "top")), nested.charts()["curve, test"].layout.xaxis.tickvals
    assert {25, 50, 100} <= set(ticks) < set(sizes)
    assert (np.diff(np.log2(ticks)) > 0.5).all()


CASES = {
    "positions": (RECORDS, ["--scope", "edges@END,edges@S2", "--size", 30, "--bos", "--seed", 2]),
    "the mean": (RECORDS, ["--scope", "edges", "--replace", "mean", "--metric", "prob-diff"]),
    "one edge": (RECORDS, ["--scope", "EDGES", "--size", 1, "--replace", "zero"]),
    "every edge": (RECORDS, ["--scope", "edges", "--size", len(EVERY), "--metric", "kl"]),
    "unequal pairs": (FACTS, ["--scope", "edges@END", "--size", 9]),
    "no distractor": (without("distractor"), ["--scope", "edges@END", "--size", 9]),
    "ids": (INDUCTION, ["--scope", "edges", "--size", 9]),
    "plain text": (SOURCES["plain text"][0], ["--scope", "edges", "--size", 9]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_search_checks_draws_and_repeats_from_its_folder(name, tiny_folder, tmp_path, monkeypatch):
    content, flags = CASES[name]
    path, folder = tmp_path / "prompts.txt", tmp_path / "run"
    if isinstance(content, str):
        path.write_text(content)
    else:
        write_prompts(path, content)
    done = cli("search", *flags, "--prompts", path, "--model", tiny_folder, "--out", folder)
    assert done.exit_code == 0, done.output
    assert "None" not in done.output
    assert gpt2np.check_run(folder).faults == []
    assert gpt2np.open_run(folder).charts()

    monkeypatch.chdir(folder)
    words = shlex.split(gpt2np.open_run(folder).info["command"])[1:]
    words[words.index("--model") + 1] = tiny_folder
    assert cli(*words, "--out", tmp_path / "again").exit_code == 0
    for file in ("circuit.txt", "graph.json", "curve.csv"):
        assert (tmp_path / "again" / file).read_bytes() == (folder / file).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"start": "L0H0"}, "both be of nodes, or both of edges"),
        ({"scope": "EMB->MLP0 MLP0->LOGITS"}, "not a list"),
        ({"scope": "edges,heads"}, "cannot be mixed"),
        ({"size": 0}, "from 1 to 262"),
        ({"size": 263}, "from 1 to 262"),
        ({"metric": lambda logits, prompt: 0.0}, "Python function"),
        ({"metric": "kl", "replace": "mean"}, "pairs of equal length"),
    ],
)
def test_what_does_not_apply_is_refused_before_a_folder_is_made(tiny, tmp_path, arguments, cause):
    with pytest.raises(InputError, match=cause):
        gpt2np.search(tiny, SPLIT, out=tmp_path / "run", **{"scope": "edges"} | arguments)
    assert not (tmp_path / "run").exists()


def in_graph_file(change):
    def changed(content):
        document = json.loads(content)
        change(next(edge for edge in document["edges"].values() if not edge["in_graph"]))
        return json.dumps(document)

    return text("graph.json", changed)


def edge_set(name, edges):
    return entry("summary.json", "edge_sets", name, to=pack(edges))


DAMAGE = {
    "worth": (entry("summary.json", "worth", "kl", "beats", to=5000), "worth.kl.beats"),
    "a KL": (entry("summary.json", "curve", 1, "test", "kl", to=0.001), "test.kl"),
    "a row's KL": (cell(-1, "kl", "7", "curve.csv"), "test.kl"),
    "the empty circuit": (entry("summary.json", "ends", "empty", "R", to=9.0), "ends.empty.R"),
    "a baseline left out": (entry("summary.json", "curve", to=lambda found: found[:-1]), "entries missing"),
    "a mark": (in_graph_file(lambda edge: edge.update(in_graph=True)), "does not mark the circuit"),
    "a score": (in_graph_file(lambda edge: edge.update(score=1e6)), "not the top edges of graph.json"),
    "a lost edge": (text("circuit.txt", lambda lines: lines.rsplit("\n", 2)[0]), "circuit.txt is not"),
    "another size": (entry("run.json", "settings", "size", to=21), "not of the size"),
    "a smaller baseline": (edge_set("top-40", EVERY.take(range(39))), "top-40 is not a circuit of that"),
    "another baseline": (edge_set("top-40", EVERY.take(range(40))), "top-20 is not a part of top-40"),
    "a loose random circuit": (edge_set("random-20-0", EVERY.take(range(20))), "is not connected"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_search_is_rejected_and_the_fault_named(sized, tmp_path, name):
    damage, fault = DAMAGE[name]
    assert fault in damaged(sized, damage, tmp_path)


def test_a_target_that_the_dev_rows_miss_is_rejected(sized, tmp_path):
    damage = entry("summary.json", "search", "stop", to="target")
    assert "the dev rows miss it" in damaged(sized, damage, tmp_path)
