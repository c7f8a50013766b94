"""Searching until a circuit is faithful or complete, and the audit that such a search ends on."""

import itertools
import random
import shlex

import numpy as np
import pytest

import gpt2np
from gpt2np import InputError, parse_nodes, parse_scope
from gpt2np.searches import learning, text
from tests.check.test_check import damaged, entry
from tests.plain import cells, logit_diff, plain, replaced
from tests.tiny import NAMES, cli, random_tensors, write_checkpoint, write_prompts


def many_prompts(count, seed=0):
    """Of one template, so that each prompt is a unit and the intervals are narrow."""
    template, rng = "When {} and {} left, {} waved to", random.Random(seed)
    for number, (io, s) in enumerate(rng.sample(list(itertools.permutations(NAMES, 2)), count)):
        pair = {"prompt": template.format(io, s, s), "corrupt": template.format(*rng.sample(NAMES, 3))}
        yield pair | {"answer": io, "distractor": s, "split": ("dev", "test")[number % 2]}


RECORDS = list(many_prompts(40))
TEST = RECORDS[1::2]
START = "movers: L2H0@END L2H1@END"


def said(result):
    return " ".join(str(result).split())


@pytest.fixture(scope="module", autouse=True)
def quickly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learning, "STEPS", 6)
        patch.setattr("gpt2np.audits.completeness.SEARCH_BUDGET", 60)
        patch.setattr("gpt2np.result.write_report", lambda result: None)
        yield


@pytest.fixture(scope="module")
def complete(tiny, tmp_path_factory, quickly):
    out = tmp_path_factory.mktemp("complete")
    return gpt2np.search(tiny, RECORDS, scope="heads@END", start=START, until="complete", out=out)


def test_the_search_finds_the_heads_that_were_planted_and_no_subset_of_them_has_a_gap(tmp_path):
    planted, tensors = {(0, 3), (1, 0), (1, 2), (2, 0), (2, 3)}, random_tensors()
    for layer, head in set(itertools.product(range(3), range(4))) - planted:
        tensors[f"h.{layer}.attn.c_proj.weight"][4 * head : 4 * head + 4] *= 0.01
    model = gpt2np.load(write_checkpoint(tmp_path / "model", tensors))

    def audit(circuit):
        return gpt2np.audit(model, TEST, circuit, scope="heads@END", tests="faithfulness,completeness")

    found = gpt2np.search(model, RECORDS, scope="heads@END", start=START, until="complete")
    assert {entry["node"] for entry in found.summary["circuit"]} == {f"L{n}H{h}@END" for n, h in planted}
    every = audit(found.circuit)
    assert every.figures("completeness")["exhaustive"]
    assert [each.summary["claim"]["outcome"] for each in (audit(START), found, every)] == [
        "fails",
        "holds",
        "holds",
    ]


def test_the_verdict_has_the_figures_and_limits_of_an_audit_of_the_test_prompts(tiny, complete):
    audit = gpt2np.audit(tiny, TEST, complete.folder, replace="resample", tests="faithfulness")
    (theirs,), ours = audit.summary["verdict"], complete.summary["verdict"][0]
    for key in ("figure", "threshold", "interval"):
        assert ours[key] == pytest.approx(theirs[key], abs=1e-5)
    assert [each["test"] for each in complete.summary["verdict"]] == ["faithful", "complete"]


def test_a_members_use_is_the_effect_that_plain_patching_gives(tiny, complete):
    scope = parse_scope("heads@END", tiny.config).nodes
    members = gpt2np.read_circuit(complete.folder, tiny.config).nodes

    def score(prompt, lost):
        gone = [node for node in scope if node not in members or node in parse_nodes(lost)]
        edits = replaced(cells(gone, prompt), plain(prompt.corrupt_tokens)[1])
        return logit_diff(plain(prompt.tokens, edits)[0], prompt)

    use = next(use for use in complete.summary["uses"] if use["knockout"])
    prompts = gpt2np.read_prompts(TEST, tiny.tokenizer)
    changes = [score(prompt, use["both"]) - score(prompt, use["knockout"]) for prompt in prompts]
    assert use["effect"] == pytest.approx(np.mean(changes), abs=1e-4)


def test_a_later_audit_tries_the_knockout_that_was_saved_with_each_member(tiny, complete):
    saved = gpt2np.read_circuit(complete.folder, tiny.config).needed_after
    audit = gpt2np.audit(tiny, TEST[:6], complete.circuit, tests="minimality")
    assert saved
    for record in audit.summary["minimality"]:
        tried = [*record["knockouts"].values(), *record["others"]]
        assert set(saved.get(record["node"], ())) in [set(audit.members(before)) for before, _ in tried]


def test_the_members_that_came_from_the_start_keep_their_class(tiny, complete):
    classes = gpt2np.read_circuit(complete.folder, tiny.config).classes
    assert set(classes["movers"]) <= set(parse_nodes("L2H0@END L2H1@END"))


def test_the_test_prompts_have_no_say_in_the_circuit_or_its_knockouts(tiny, complete):
    flipped = [each | {"answer": each["distractor"], "distractor": each["answer"]} for each in TEST[:9]]
    other = gpt2np.search(tiny, RECORDS[::2] + flipped, scope="heads@END", start=START, until="complete")
    assert other.circuit == complete.circuit


def test_a_budget_that_is_too_small_is_said_plainly_with_the_best_circuit_and_the_curve(tiny, tmp_path):
    result = gpt2np.search(tiny, RECORDS, scope="heads", until="complete", size=3, out=tmp_path)
    assert "NO CIRCUIT within the search's budget" in said(result)
    assert (result.summary["search"]["stop"], result.summary["claim"]["outcome"]) == ("limit", "fails")
    assert 0 < len(result.summary["circuit"]) <= 3
    assert all("G" in point["test"] for point in result.summary["curve"] if point["method"] == "search")
    assert {"curve, gap", "curve, test"} <= result.charts().keys()
    assert gpt2np.check_run(tmp_path).faults == []


def test_a_circuit_that_passes_only_on_dev_is_said_to(tiny):
    result = gpt2np.search(tiny, RECORDS[::2] + TEST[:2], scope="heads@END")
    assert result.summary["claim"]["outcome"] != "holds"
    assert "passed on the dev prompts, but NOT on the test prompts" in said(result)


def test_the_default_search_stops_well_short_of_the_limit_and_passes_on_new_prompts(tiny):
    result = gpt2np.search(tiny, RECORDS, scope="MLP2.neurons@END")
    fresh = list(many_prompts(60, seed=1))
    on_dev, on_fresh = (
        gpt2np.audit(tiny, each, result.circuit, replace="resample", tests="faithfulness").summary["verdict"]
        for each in (RECORDS[::2], fresh)
    )
    assert on_dev[0]["figure"] < 0.75 * on_dev[0]["threshold"]
    assert on_fresh[0]["outcome"] == "holds"
    assert len(result.members(result.summary["whole_circuit"])) < 0.9 * tiny.config.d_mlp


def test_a_start_with_a_member_that_can_have_no_effect_loses_it(tiny):
    result = gpt2np.search(tiny, RECORDS, scope="heads", start="L2H0@END L2H1@S2")
    assert "L2H1@S2" not in result.members(result.summary["whole_circuit"])


def test_a_member_that_is_widened_to_every_position_is_not_said_to_be_dropped():
    said = text._against_start(["L2H0@END", "L2H1@S2", "L1H0@END"], ["L2H0", "L1H0@END", "L0H0", "L0H1@S2"])
    assert said == "To the start it added 2, it widened 1 to every position, and it dropped L2H1@S2."


KINDS = {
    "heads at positions": {"scope": "heads", "start": "L2H0@END L0H1@S2"},
    "neurons": {"scope": "MLP2.neurons@END"},
    "edges": {"scope": "edges@END", "start": "EMB->MLP0@END MLP0->LOGITS@END"},
    "pruned edges": {"scope": "edges@END", "prune": True},
    "the mean": {"scope": "heads@END", "replace": "mean", "metric": "kl"},
    "no gradient": {"scope": "heads@END", "metric": lambda logits, prompt: logits[:9].max()},
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_part_is_searched_checked_replayed_and_drawn(tiny, name, tmp_path):
    result = gpt2np.search(tiny, RECORDS[:16], until="complete", out=tmp_path, **KINDS[name])
    assert (result.summary["search"]["stop"], result.controls_hold) == ("target", True)
    assert "None" not in result.details()
    assert gpt2np.check_run(tmp_path).faults == []
    if name != "no gradient":
        assert gpt2np.check_run(tmp_path, replay=4, model=tiny).faults == []
    assert "curve, gap" in gpt2np.open_run(tmp_path).charts()


def test_every_family_is_searched(family):
    result = gpt2np.search(family, RECORDS[:12], scope="heads@END", until="complete")
    assert (result.summary["search"]["stop"], result.controls_hold) == ("target", True)


def test_a_failing_audit_prints_the_command_that_mends_it(tiny_folder, complete, tmp_path):
    path = write_prompts(tmp_path / "prompts.jsonl", RECORDS)
    flags = ["--prompts", path, "--model", tiny_folder, "--tests", "faithfulness,completeness"]
    failing = cli("audit", *flags, "--circuit", START, "--scope", "heads@END", "--out", tmp_path / "my run")
    words = shlex.split(failing.stdout.split("To mend the circuit: gpt2np ")[1])
    mended = cli(*words, "--out", tmp_path / "mended")
    assert "largest gap so far" in mended.stderr
    assert (tmp_path / "mended/circuit.txt").read_text() == complete.circuit
    passing = cli("audit", *flags, "--circuit", tmp_path / "mended", "--out", tmp_path / "again")
    assert (passing.exit_code, "To mend" in passing.stdout) == (0, False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"until": "minimal"}, "faithful or complete"),
        ({"until": "complete", "prune": True, "size": 3}, "give only one"),
        ({"until": "complete", "start": START, "size": 1}, "cannot grow a circuit of 2"),
        ({"start": "L0H0@S2", "scope": "heads@END"}, "scope"),
    ],
)
def test_a_goal_that_cannot_be_met_is_refused(tiny, arguments, cause):
    with pytest.raises(InputError, match=cause):
        gpt2np.search(tiny, RECORDS, **arguments)


DAMAGE = {
    "claim.outcome": entry("summary.json", "claim", "outcome", to="fails"),
    "gaps.G": entry("summary.json", "gaps", "G", to=9.0),
    "effect": entry("summary.json", "uses", 0, "effect", to=9.0),
    "needed": entry("summary.json", "uses", 0, "needed", to=lambda needed: not needed),
    "test.G": entry("summary.json", "curve", 0, "test", "G", to=9.0),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_check_derives_the_verdict_the_gaps_and_the_uses(complete, tmp_path, fault):
    assert fault in damaged(complete, DAMAGE[fault], tmp_path)
