"""Verdicts, their intervals and two circuits side by side, on the tiny model."""

import copy
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpt2np
from gpt2np import InputError
from gpt2np.runs import thresholds, verdict
from gpt2np.runs.conclusions import conclude
from tests.check.test_check import damaged, entry, rehash, text
from tests.tiny import MANY, RECORDS, VERBS, cli

CLAIM, OTHER = "pair: L1H0 L1H1\nL2H2", "L1H0 L2H3"
TEMPLATES = np.array([VERBS.index(record["template"]) for record in MANY])


def words(result):
    return " ".join(str(result).split())


@pytest.fixture(scope="module")
def judged(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("judged")
    return gpt2np.audit(
        tiny, MANY, CLAIM, compare=OTHER, replace="zero,resample", threshold="minimal=2%", out=out
    )


def by_leaving_out(figure):
    """Half an interval. Templates of 2 to 7 prompts count as five, and the tabled t for five is 2.5706."""
    whole = figure(np.ones(len(MANY), bool))
    return 2.5706 * np.sqrt(sum((figure(left != TEMPLATES) - whole) ** 2 for left in range(6)))


def test_intervals_are_those_of_really_leaving_out_each_template(judged):
    model = judged.values(replace="none", system="full")
    circuit = judged.values(replace="zero", system="kept")
    R = np.abs(model - circuit).mean()
    factor = np.exp(by_leaving_out(lambda kept: np.abs(model - circuit)[kept].mean()) / R)
    assert judged.summary["units"] == {"unit": "template", "count": 6}
    assert judged.figures(replace="zero")["intervals"]["R"] == pytest.approx([R / factor, R * factor], 1e-4)

    change = judged.values(replace="zero", system="kept", knockout="L2H2") - circuit
    half = by_leaving_out(lambda kept: change[kept].mean())
    found = judged.figures("minimality", replace="zero", node="L2H2")["intervals"]["alone"]
    assert found == pytest.approx([change.mean() - half, change.mean() + half], abs=1e-4)
    assert "take the 6 templates as independent" in words(judged)


def test_the_unit_is_a_named_column_or_else_the_distinct_prompt(tiny, tmp_path):
    def audit(records, **options):
        return gpt2np.audit(tiny, records, "L1H0", replace="zero", tests="faithfulness", **options)

    named = audit(MANY, unit="Lead", out=tmp_path)
    assert "take the 7 values of 'lead' as independent" in words(named)
    assert "--unit lead" in named.info["command"]
    assert gpt2np.check_run(tmp_path).faults == []
    assert audit(MANY[-7:] * 3).summary["units"] == {"unit": "prompt", "count": 7}
    assert audit(RECORDS, unit="prompt").figures()["intervals"]["R"] is not None
    with pytest.raises(InputError, match="row 28: it has no 'lead'"):
        audit([*MANY, RECORDS[0]], unit="lead")


def test_two_to_four_templates_are_judged_by_prompt_and_the_verdict_covers_only_those(tiny):
    result = gpt2np.audit(tiny, MANY[:9], "L1H0", tests="faithfulness")
    assert result.summary["units"] == {"unit": "prompt", "count": 9}
    assert "cover only these 3 templates" in words(result).partition("Verdict")[2]


@pytest.mark.parametrize(("prompts", "outcome"), [(4, "undecided"), (5, "holds")])
def test_with_under_five_units_nothing_holds(tiny, tmp_path, prompts, outcome):
    result = gpt2np.audit(tiny, MANY[:prompts], "L0H0 L1H1", scope="L0H0 L1H1", out=tmp_path)
    found = outcomes(result)
    assert (result.summary["claim"]["outcome"], found["faithful"], found["complete"]) == (outcome,) * 3
    assert ("holds" in {*found.values()}) == ("they need 5 units" not in words(result))
    assert gpt2np.check_run(tmp_path).faults == []


@pytest.mark.parametrize(
    ("figure", "interval", "at_most", "at_least"),
    [
        (0.5, [0.2, 0.9], "holds", "fails"),
        (0.5, [0.2, 1.1], "undecided", "undecided"),
        (1.5, [0.9, 2.0], "undecided", "undecided"),
        (1.5, [1.1, 2.0], "fails", "holds"),
        (0.9, None, "undecided", "fails"),
        (1.1, None, "fails", "undecided"),
    ],
)
def test_an_interval_that_spans_the_threshold_decides_nothing(figure, interval, at_most, at_least):
    assert (thresholds.at_most(figure, interval, 1), thresholds.at_least(figure, interval, 1)) == (
        at_most,
        at_least,
    )


def test_thresholds_are_shares_of_the_empty_circuits_error_and_are_recorded(judged):
    empty = judged.values(replace="zero", system="kept", knockout="L1H0 L1H1 L2H2")
    scale = np.abs(judged.values(replace="none", system="full") - empty).mean()
    found = {each["test"]: each for each in judged.summary["verdict"] if each["replace"] == "zero"}
    assert [found[test]["threshold"] for test in ("faithful", "complete", "minimal")] == pytest.approx(
        [0.2 * scale, 0.2 * scale, 0.02 * scale]
    )
    assert found["better than chance"]["threshold"] == 19
    assert judged.settings["thresholds"] == {
        "faithful": 0.2,
        "complete": 0.2,
        "minimal": 0.02,
        "chance": 0.95,
    }
    assert "--threshold minimal=0.02" in judged.info["command"]


@pytest.mark.parametrize(
    "given", ["faithful", "fair=0.1", "faithful=20", "minimal=nan", "chance=0", "faithful=.1,faithful=.3"]
)
def test_a_threshold_that_is_no_share_of_a_test_is_refused(tiny, given):
    with pytest.raises(InputError, match="threshold"):
        gpt2np.audit(tiny, RECORDS, "L1H0", threshold=given)


def outcomes(result):
    claimed = verdict.in_trial(result.summary["verdict"], result.summary["claim"])
    return {each["test"]: each["outcome"] for each in claimed}


def test_a_circuit_that_is_its_whole_scope_holds_but_is_proved_complete_only_by_every_subset(tiny, tmp_path):
    small, large = "L0H0 L1H1", "L0H0 L0H1 L0H2 L0H3 L1H0 L1H1 L1H2"
    few = gpt2np.audit(tiny, MANY[:9], small, scope=small, replace="zero", metric="kl", out=tmp_path / "few")
    assert outcomes(few) == {
        "faithful": "holds",
        "complete": "holds",
        "minimal": "holds",
        "better than chance": "undecided",
    }
    many = gpt2np.audit(
        tiny,
        RECORDS,
        large,
        scope=large,
        replace="zero",
        tests="completeness",
        budget=6,
        out=tmp_path / "many",
    )
    assert outcomes(many) == {"faithful": "holds", "complete": "not refuted"}
    assert "The claim holds (faithful; complete)" in words(few)
    assert "The claim holds (faithful; completeness not refuted)" in words(many)
    assert [gpt2np.check_run(result.folder).faults for result in (few, many)] == [[], []]


def test_a_node_that_cannot_reach_the_answer_fails_minimality_by_name(tiny):
    result = gpt2np.audit(tiny, MANY, "L1H0 L2H1@0", replace="zero", tests="minimality")
    found = result.summary["verdict"][1]
    assert (found["outcome"], found["at"], found["interval"]) == (
        "fails",
        "L2H1@0",
        pytest.approx([0, 0], abs=1e-5),
    )


def test_where_the_replacement_changes_nothing_no_test_is_passed(tiny, tmp_path):
    result = gpt2np.audit(tiny, MANY, "L0H0@0", scope="heads@0", replace="resample", out=tmp_path)
    assert set(outcomes(result).values()) == {"undecided"}
    assert "there is nothing to explain" in words(result)
    assert gpt2np.check_run(tmp_path).faults == []


def with_rivals(judged, shifts):
    """Each rival's score lies further from the model's than the claim's does, by its shift in each prompt."""
    result = copy.deepcopy(judged)
    table, model = result.tables["random"], result.values(replace="none", system="full")
    for ranking in result.summary["random"]:
        errors = np.abs(model - result.values(replace=ranking["replace"], system="kept"))
        for rival, shift in zip(ranking["circuits"], shifts, strict=True):
            row, theirs = table.index(replace=ranking["replace"], circuit=rival["name"]), errors * shift
            table["logit_answer"][row], table["logit_distractor"][row] = model + theirs, 0
            rival["R"] = float(theirs.mean())
    conclude(result)
    return next(each for each in result.summary["verdict"] if each["test"] == "better than chance")


@pytest.mark.parametrize(("beaten", "outcome"), [(19, "holds"), (18, "fails"), (4, "fails")])
def test_chance_is_judged_prompt_by_prompt_however_wide_the_claims_own_interval(judged, beaten, outcome):
    low, high = judged.figures(replace="zero")["intervals"]["R"]
    assert high / low > 1.1  # so it spans every rival's error
    found = with_rivals(judged, [1.01] * beaten + [0.99] * (20 - beaten))
    assert (found["outcome"], found["figure"], found["interval"]) == (outcome, beaten, [beaten, beaten])


def test_a_rival_that_wins_on_some_templates_and_loses_on_others_decides_nothing(judged):
    found = with_rivals(judged, [2] * 18 + [np.where(TEMPLATES % 2, 1.5, 0.5)] * 2)
    assert (found["outcome"], found["interval"]) == ("undecided", [18, 20])


def test_fewer_than_twenty_rivals_decide_nothing(runs):
    assert outcomes(runs["audit"])["better than chance"] == "undecided"
    assert "needs 20 rivals" in words(runs["audit"])


def test_random_heads_that_format_1_drew_from_outside_the_scope_are_no_rivals(tmp_path):
    stored = Path(__file__).parents[1] / "stored_runs/format-1/audit"
    assert (
        len(verdict.distinct_rivals(gpt2np.open_run(stored), {"scope": "heads", "replace": "resample"})) == 2
    )
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    narrow = "L9H8@END L10H0@END"
    for name in ("run.json", "summary.json", "scores.csv", "random.csv"):
        text(name, lambda t: t.replace(",heads,", f",{narrow},").replace('"heads"\n', f'"{narrow}"\n'))(
            tmp_path
        )
    text("summary.json", lambda t: t.replace('"scope": "heads"', f'"scope": "{narrow}"'))(tmp_path)
    rehash(tmp_path)
    assert verdict.distinct_rivals(gpt2np.open_run(tmp_path), {"scope": narrow, "replace": "resample"}) == []


def test_the_terminal_gets_two_screens_and_the_report_command_the_rest(runs, judged):
    assert max(len(str(result).splitlines()) for result in (*runs.values(), judged)) <= 95
    assert "Minimality under zero" not in str(judged)
    assert "Minimality under zero" in cli("report", judged.folder, "--text").stdout


def test_the_second_circuit_has_its_own_audits_figures_and_differences_are_paired(tiny, judged):
    alone = gpt2np.audit(tiny, MANY, OTHER, replace="zero", tests="faithfulness")
    found, claim = judged.figures("comparison", replace="zero"), judged.figures(replace="zero")
    assert [found["R"], *found["intervals"]["R"]] == pytest.approx(
        [alone.figures()["R"], *alone.figures()["intervals"]["R"]], abs=1e-4
    )
    model = judged.values(replace="none", system="full")
    first, other = judged.values(replace="zero", system="kept"), alone.values(system="kept")
    extra = np.abs(model - other) - np.abs(model - first)
    half = by_leaving_out(lambda kept: extra[kept].mean())
    assert found["differences"]["R"] == pytest.approx(found["R"] - claim["R"])
    assert found["difference_intervals"]["R"] == pytest.approx(
        [extra.mean() - half, extra.mean() + half], abs=1e-4
    )
    assert found["most_different"][0]["sample"] == np.abs(other - first).argmax()
    assert judged.summary["others"] == [{"name": "B", "size": 2, "shared": 1}]
    assert "Only in A: L1H1, L2H2. Only in B: L2H3." in words(judged)


def test_the_command_takes_several_circuits_and_repeats_their_comparison(
    judged, tiny_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(judged.folder)
    command = [tiny_folder if word == "my model" else word for word in shlex.split(judged.info["command"])]
    assert cli(*command[1:], "--circuit", "circuit.txt", "--out", tmp_path).exit_code == 0
    again = json.loads((tmp_path / "summary.json").read_text())
    assert again["comparison"][0]["R"] == pytest.approx(judged.summary["comparison"][0]["R"], abs=1e-5)
    assert (again["comparison"][-1]["circuit"], again["comparison"][-1]["difference_intervals"]["R"]) == (
        "C",
        [0, 0],
    )
    assert gpt2np.check_run(tmp_path).faults == []


def test_circuits_are_compared_in_one_scope_that_holds_them_all(tiny):
    def audit(first, **options):
        return gpt2np.audit(tiny, RECORDS[:1], first, replace="zero", tests="faithfulness", **options)

    assert audit("L1H0", compare="MLP0").settings["scopes"] == ["heads,mlps"]
    for first, other, cause in (
        ("scope: heads@END\nL1H0@END", "scope: heads\nL1H1", "different scopes"),
        ("scope: heads@END\nL1H0@END", "L1H1", "does not hold L1H1"),
        ([gpt2np.read_circuit("L1H0"), gpt2np.read_circuit("L1H1")], None, "any others as compare"),
    ):
        with pytest.raises(InputError, match=cause):
            audit(first, compare=other)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (
            entry("summary.json", "verdict", 0, "outcome", to="holds"),
            "verdict[faithful, zero].outcome is 'holds'",
        ),
        (entry("summary.json", "verdict", to=lambda records: records[1:]), "verdict has entries missing"),
        (
            entry("run.json", "settings", "thresholds", "complete", to=0.9),
            "verdict[complete, zero].threshold",
        ),
        (entry("summary.json", "claim", "outcome", to="holds"), "claim.outcome is 'holds'"),
        (entry("summary.json", "minimality", 0, "idle", to=True), "said to have no path"),
        (entry("summary.json", "random", 0, "circuits", 0, "interval", 0, to=9.0), "random-0].interval[0]"),
        (entry("summary.json", "missing", "parts", 0, "effect", to=9.0), "missing.parts"),
        (entry("run.json", "settings", "unit", to="prompt"), "faithfulness[zero].intervals"),
        (
            entry("summary.json", "faithfulness", 0, "intervals", "R", 1, to=lambda x: x - 1e-6),
            "intervals.R[1]",
        ),
        (entry("summary.json", "completeness", 0, "intervals", "G", to=None), "intervals.G"),
        (entry("summary.json", "minimality", 0, "intervals", "effect", 1, to=9.0), "intervals.effect[1]"),
        (
            entry("summary.json", "comparison", 0, "difference_intervals", "F", 0, to=9.0),
            "difference_intervals.F",
        ),
        (entry("summary.json", "others", 0, "shared", to=2), "shared is 2"),
        (text("circuit-B.txt", lambda t: t.replace("L2H3", "L2H1")), "circuit-B.txt"),
    ],
)
def test_check_derives_verdicts_intervals_and_comparisons_again(judged, tmp_path, damage, fault):
    assert gpt2np.check_run(judged.folder).faults == []
    assert fault in damaged(judged, damage, tmp_path)


def test_the_studys_claim_is_under_the_mean_and_fails_with_no_interval(study):
    claim, _, published = words(study).partition("Verdict")[2].partition("Separately")
    assert "(L8H10@END, L8H6@END, L9H9@END)" in claim
    assert "indirect object" in claim
    assert "The claim fails (not faithful; not complete)" in claim
    assert study.summary["claim"] == {"scope": "heads@END", "replace": "mean", "outcome": "fails"}
    assert (study.summary["passes"], list(study.tables)) == (7936, ["scores"])
    assert "matches 38 of the 38" in published
    assert {record["interval"] for record in study.summary["verdict"]} == {None}
    assert len(str(study).splitlines()) <= 80
