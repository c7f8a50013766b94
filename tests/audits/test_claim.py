"""One claim, under one replacement, and the words in which its verdict is given."""

import copy
import itertools
import json
import shlex

import pytest

import gpt2np
from gpt2np import Condition, Edit, InputError
from gpt2np.runs.conclusions import add_claim
from gpt2np.runs.verdict import in_trial, weakest_first, worst_gap
from gpt2np.show.verdict import beside_limit, verdict_blocks
from tests.check.test_check import cell, damaged, entry
from tests.tiny import MANY, RECORDS, cli, write_prompts

UNPAIRED = [{key: value for key, value in record.items() if key != "corrupt"} for record in RECORDS]
SEVEN = "pair: L1H0@END L1H1@END\nL1H0@S2 L1H1@S2 L0H0 L0H3 L2H2@END"


def verdict_of(result):
    return " ".join(str(result).partition("\nVerdict\n")[2].split())


@pytest.fixture(scope="module")
def default(tiny, tmp_path_factory):
    return gpt2np.audit(tiny, MANY, SEVEN, out=tmp_path_factory.mktemp("claim"))


@pytest.mark.parametrize(
    ("prompts", "circuit", "options", "claimed"),
    [
        (RECORDS, "replace: mean\nL1H0", {"replace": "zero,mean"}, "zero"),
        (RECORDS, "replace: zero\nL1H0", {"reference": RECORDS}, "zero"),
        (UNPAIRED, "replace: resample\nL1H0", {"reference": RECORDS}, "mean"),
        (RECORDS, "L1H0", {"reference": RECORDS}, "mean"),
        (RECORDS, "L1H0", {}, "resample"),
        (UNPAIRED, "L1H0", {}, "zero"),
    ],
)
def test_the_claims_replacement_follows_from_the_input_alone(tiny, prompts, circuit, options, claimed):
    result = gpt2np.audit(tiny, prompts, circuit, tests="completeness", **options)
    assert result.summary["claim"]["replace"] == gpt2np.read_circuit(result.circuit).made.replace == claimed
    tested = options.get("replace", claimed).split(",")
    assert [record["replace"] for record in result.summary["completeness"]] == tested


def test_by_default_the_other_replacements_get_faithfulness_alone(default):
    found = {(each["test"], each["replace"]) for each in default.summary["verdict"]}
    claimed = {(test, "resample") for test in ("faithful", "complete", "minimal", "better than chance")}
    assert found == claimed | {("faithful", "zero"), ("faithful", "mean")}
    assert "--replace" not in default.info["command"]
    assert gpt2np.check_run(default.folder).faults == []


FAITHFUL = {"holds": "faithful", "fails": "not faithful", "undecided": "faithfulness undecided"}
COMPLETE = {
    "holds": "complete",
    "not refuted": "completeness not refuted",
    "fails": "not complete",
    "undecided": "completeness undecided",
    None: "completeness not tested",
}


def test_faithfulness_and_completeness_alone_decide_and_the_sentence_says_no_more(default):
    result = copy.deepcopy(default)
    result.summary.pop("missing", None)  # a run that has not tested completeness names no missing parts
    for faithful, complete, minimal, chance, under_zero in itertools.product(
        FAITHFUL, COMPLETE, ("holds", "fails", "undecided", "not shown"), FAITHFUL, FAITHFUL
    ):
        wanted = {
            "faithful": faithful,
            "complete": complete,
            "minimal": minimal,
            "better than chance": chance,
        }
        result.summary["verdict"] = [
            each | {"outcome": wanted[each["test"]] if each["replace"] == "resample" else under_zero}
            for each in default.summary["verdict"]
            if wanted[each["test"]] and each["replace"] != "mean"
        ]
        add_claim(result)
        blocks, deciding = verdict_blocks(result), {faithful, complete}
        outcome = "fails" if "fails" in deciding else "is undecided" if "undecided" in deciding else "holds"
        assert blocks[0].lead == f"The claim {outcome} ({FAITHFUL[faithful]}; {COMPLETE[complete]})"
        otherwise = [block for block in blocks if str(block).startswith("Another claim")]
        if under_zero in ("undecided", faithful):
            assert otherwise == []
        else:
            assert otherwise == [
                f"Another claim would conclude otherwise: {FAITHFUL[under_zero]} under zero."
            ]


def test_the_sentence_names_the_scope_and_what_the_empty_circuit_keeps(gpt2):
    prompts, scope = gpt2np.task("ioi", gpt2.tokenizer, 6), "L11H0@END,L11H1@END,L11H3@END"
    result = gpt2np.audit(gpt2, prompts, scope, scope=scope, replace="resample", tests="faithfulness")
    model, empty = (result.figures()["systems"][name] for name in ("full", "empty"))
    sentence = str(verdict_blocks(result)[0])
    assert sentence.startswith("The claim holds (faithful; completeness not tested)")
    assert f"under resample ablation in the scope {scope!r}, where the empty circuit " in sentence
    assert f"{empty['F'] / model['F']:.0%}" in sentence or f"{empty['F']:.3f}" in sentence
    assert sentence.endswith(f"gets {empty['wins']} of 6 prompts right.")


def test_heads_at_several_positions_are_counted_once(default):
    assert "a circuit of 5 heads, at 7 positions in all," in verdict_of(default)


def test_the_grid_is_the_same_in_the_terminal_and_on_the_page(default):
    page = " ".join((default.folder / "report.html").read_text().partition('class="grid"')[2].split()[:150])
    (grid,) = (block for block in verdict_blocks(default) if hasattr(block, "as_table"))
    assert grid.header == ["test", "resample (the claim)", "zero", "mean"]
    for ruling in (ruling for row in grid.rows for ruling in row.rulings):
        assert all(text in page and text.lower() in verdict_of(default).lower() for text in ruling)


@pytest.mark.parametrize(
    ("gaps", "outcome", "at"),
    [
        ([("a", 0.9, [0.85, 0.95]), ("b", 0.8, [0.3, 1.3])], "undecided", "b"),
        ([("a", 1.5, [0.5, 2.5]), ("b", 1.2, [1.1, 1.3])], "fails", "b"),
        ([("a", 0.2, [0.1, 0.3]), ("b", 0.5, [0.4, 0.6])], "holds", "b"),
    ],
)
def test_the_worst_outcome_of_any_knockout_decides_completeness(gaps, outcome, at):
    found = worst_gap(gaps, 1.0)
    assert (found.outcome, found.at) == (outcome, at)


def test_check_derives_the_worst_outcome_where_it_is_not_at_the_largest_gap(tiny, tmp_path):
    options = {"tests": "completeness", "replace": "zero"}
    first = gpt2np.audit(tiny, MANY, "L0H1 L0H2 L1H0 L1H1 L2H2", **options)
    record, scale = first.figures("completeness"), first.summary["verdict"][0]["threshold"] / 0.2
    widest = max(record["knockouts"], key=lambda each: each["interval"][1])
    assert widest["knockout"] != record["largest"]
    share = (widest["interval"][1] + record["intervals"]["G"][1]) / 2 / scale
    result = gpt2np.audit(tiny, MANY, first.circuit, threshold={"complete": share}, **options, out=tmp_path)
    assert result.summary["verdict"][1]["outcome"] == "undecided"
    assert gpt2np.check_run(tmp_path).faults == []


def test_a_member_that_no_knockout_has_shown_does_not_fail_unless_every_subset_was_tried(tiny):
    def weakest(circuit):
        result = gpt2np.audit(tiny, MANY, circuit, tests="minimality", replace="zero", threshold="minimal=1")
        return result.summary["verdict"][1]["outcome"]

    assert (weakest(SEVEN), weakest("L2H0@END L2H1@END")) == ("not shown", "fails")


def test_a_search_finds_a_knockout_under_which_a_weak_member_matters_more(tiny):
    circuit = "0.0 0.1 0.2 1.0 1.1 1.2 2.0 2.1"
    result = gpt2np.audit(tiny, MANY, circuit, tests="minimality", metric="kl", threshold="minimal=0.3")
    searched = [member for member in result.summary["minimality"] if member["others"]]
    assert len(searched) == 3
    assert all(member["knockout"] and member["effect"] > 1.5 * abs(member["alone"]) for member in searched)


@pytest.mark.parametrize(
    ("circuit", "replace", "idle"),
    [
        ("L1H0 L2H1@S2 MLP1@S2 MLP2@S2", "zero", ["L2H1@S2", "MLP1@S2", "MLP2@S2"]),
        ("L2H0@END L1H1@S2 MLP1@S2 L0H0@0", "zero", []),
        ("L2H0@END L0H0@0", "resample", ["L0H0@0"]),
        ("EMB->L0H0.v L0H0->LOGITS L1H0->LOGITS EMB->MLP1", "resample", ["EMB->MLP1", "L1H0->LOGITS"]),
        ("EMB->L0H0.v L0H0->LOGITS L1H0->LOGITS EMB->MLP1", "mean", ["EMB->MLP1"]),
    ],
)
def test_the_members_with_no_path_are_just_those_with_no_effect_under_any_knockout(
    tiny, circuit, replace, idle
):
    members = gpt2np.audit(tiny, MANY[:6], circuit, tests="minimality", replace=replace).summary["minimality"]
    assert [member["node"] for member in members if member["idle"]] == idle
    assert [member["node"] for member in members if member["effect"] < 1e-5] == idle
    assert {member["outcome"] for member in members if member["idle"]} <= {"fails"}


def test_less_is_asked_of_each_member_of_a_large_circuit(tiny):
    edges = gpt2np.parse_scope("edges", tiny.config).edges

    def share(size, **options):
        result = gpt2np.audit(
            tiny, RECORDS[:1], edges.take(range(size)), tests="minimality", members=1, **options
        )
        return result.settings["thresholds"]["minimal"]

    assert [share(50), share(80), share(80, threshold="minimal=0.01")] == [0.01, 1 / 160, 0.01]


def test_the_verdict_the_table_and_the_chart_agree_on_the_weakest_member(default):
    order = [member["node"] for member in weakest_first(default, default.summary["claim"])]
    (minimal,) = (each for each in default.summary["verdict"] if each["test"] == "minimal")
    assert list(default.chart("minimality, resample").layout.yaxis.ticktext) == order
    assert minimal["at"] == order[0]
    table = default.details().partition("Minimality under")[2]
    assert [line.split()[0] for line in table.splitlines() if line.startswith("  L")][:7] == order


def test_an_interval_never_rounds_to_touch_its_limit():
    assert beside_limit(0.7, [0.62221, 0.8], 0.62218) == ("0.70000 [0.62221, 0.80000]", "0.62218")
    assert beside_limit(0.7, [0.65, 0.8], 0.62218) == ("0.700 [0.650, 0.800]", "0.622")


def test_a_failure_names_the_backups_that_the_model_relies_on(gpt2):
    records = gpt2np.task("ioi", gpt2.tokenizer, 20)
    options = {"scope": "L9H*@END,L10H*@END", "tests": "completeness", "threshold": "complete=0.05"}
    result = gpt2np.audit(gpt2, records, "9.9@END 9.6@END 10.7@END", **options)
    missing, (_, complete) = (
        result.summary["missing"],
        in_trial(result.summary["verdict"], result.summary["claim"]),
    )
    assert (complete["outcome"], missing["knockout"]) == ("fails", complete["at"])
    assert {"L10H0@END", "L10H10@END", "L10H7@END"} & {part["part"] for part in missing["parts"]}
    scorer = gpt2np.Scorer(gpt2, gpt2np.read_prompts(records, gpt2.tokenizer))
    for part in missing["parts"]:
        knockouts = missing["knockout"], f"{missing['knockout']} {part['part']}"
        before, after = scorer.score([Condition(Edit(each, "resample")) for each in knockouts]).values.mean(
            axis=1
        )
        assert part["effect"] == pytest.approx(after - before, abs=1e-4)
        assert f"{part['part']} by {part['effect']:.3f}" in verdict_of(result)


def test_the_verdict_says_how_many_of_its_prompts_chose_the_circuit(tiny, runs):
    search = runs["search"]
    dev = [each["sample"] for each in search.prompts if each["split"] == "dev"]
    for circuit in (search.folder, search.folder / "circuit.txt"):
        result = gpt2np.audit(tiny, RECORDS + MANY[-2:], circuit, tests="faithfulness")
        assert f"chosen on {len(dev)} of these 8 prompts" in verdict_of(result)
    assert "chosen on" not in verdict_of(gpt2np.audit(tiny, MANY[-2:], search.folder, tests="faithfulness"))


@pytest.fixture(scope="module")
def on_files(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "again").mkdir()
    answers_alone = [{key: record[key] for key in ("prompt", "corrupt", "answer")} for record in MANY[-6:]]
    files = [
        write_prompts(folder / name, records)
        for name, records in (
            ("first.jsonl", MANY),
            ("=other.jsonl", RECORDS),
            ("again/first.jsonl", answers_alone),
        )
    ]
    return files, gpt2np.audit(
        tiny, files, "replace: mean\nL1H0 L2H2@END", random_circuits=2, out=folder / "run"
    )


def test_each_file_has_the_figures_of_its_own_audit_and_the_first_decides(tiny, on_files):
    files, result = on_files
    for file, name in zip(files, ["first.jsonl", "=other.jsonl", "first.jsonl (2)"], strict=True):
        alone = gpt2np.audit(tiny, file, "L1H0 L2H2@END", replace="mean", tests="faithfulness")
        found, expected = result.figures(by="file", group=name), alone.figures()
        systems = expected["systems"]
        assert [found["R"], *found["intervals"]["R"], found["effect"]] == pytest.approx(
            [
                expected["R"],
                *expected["intervals"]["R"],
                systems["without_circuit"]["F"] - systems["full"]["F"],
            ],
            abs=1e-4,
        )
        assert found["faithful"] == alone.summary["verdict"][0]["outcome"]
        assert f"{name} {alone.metric.name}" in " ".join(str(result).split())
    assert result.summary["prompts"] == len(MANY)
    assert gpt2np.check_run(result.folder).faults == []
    assert str(gpt2np.open_run(result.folder)) == str(result)


def test_an_audit_of_several_files_repeats_from_its_folder(on_files, tiny_folder, tmp_path, monkeypatch):
    _, result = on_files
    monkeypatch.chdir(result.folder)
    command = [tiny_folder if word == "my model" else word for word in shlex.split(result.info["command"])]
    assert cli(*command[1:], "--out", tmp_path).exit_code == 0
    again = json.loads((tmp_path / "run.json").read_text())["files"]
    assert all(
        again[name] == result.info["files"][name] for name in ("scores.csv", "scores-2.csv", "scores-3.csv")
    )


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (cell(3, "logit_answer", "-7", "scores-2.csv"), "=other.jsonl"),
        (entry("summary.json", "faithfulness", -1, "effect", to=3.0), "first.jsonl (2)].effect"),
    ],
)
def test_check_covers_every_file(on_files, tmp_path, damage, fault):
    assert fault in damaged(on_files[1], damage, tmp_path)


def test_a_file_that_cannot_take_the_claims_replacement_is_refused_before_any_work(tiny, tmp_path):
    files = [write_prompts(tmp_path / "a.jsonl"), write_prompts(tmp_path / "b.jsonl", UNPAIRED)]
    with pytest.raises(InputError, match=r"b\.jsonl cannot take the claim's replacement, resample"):
        gpt2np.audit(tiny, files, "L1H0", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    done = cli("sweep", "--prompts", files[0], "--prompts", files[1], "--nodes", "heads")
    assert (done.exit_code, "only an audit takes several" in done.stderr) == (2, True)
