"""Damaged folders are rejected by arithmetic and structure: every hash is made right again first."""

import csv
import hashlib
import json
import shutil

import pytest

import gpt2np
from tests.tiny import cli, python


def rehash(folder):
    info = json.loads((folder / "run.json").read_text())
    info["files"] = {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in info["files"]}
    (folder / "run.json").write_text(json.dumps(info))


def rows(change, name="scores.csv"):
    def damage(folder):
        found = list(csv.DictReader((folder / name).read_text().splitlines()))
        change(found)
        with (folder / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(found[0]))
            writer.writeheader()
            writer.writerows(found)

    return damage


def cell(row, column, value, name="scores.csv"):
    return rows(
        lambda found: found[row].update({column: value(found[row]) if callable(value) else value}), name
    )


def entry(name, *path, to):
    def damage(folder):
        place = content = json.loads((folder / name).read_text())
        for key in path[:-1]:
            place = place[key]
        place[path[-1]] = to(place[path[-1]]) if callable(to) else to
        (folder / name).write_text(json.dumps(content))

    return damage


def text(name, change):
    return lambda folder: (folder / name).write_text(change((folder / name).read_text()))


def swap_labels(found):
    swap = {"L8H6@END": "L8H10@END", "L8H10@END": "L8H6@END"}
    for row in found:
        row["knockout"] = swap.get(row["knockout"], row["knockout"])


def drop_last_condition(found):
    last = found[-1].copy()
    found[:] = [
        row for row in found if any(row[key] != last[key] for key in ("replace", "system", "knockout"))
    ]


def forge_top1(found):
    """A consistent row, in which a token that was top-1 elsewhere beats the answer."""
    row = next(
        row
        for row in found[:256]
        if float(row["p_answer"]) < 0.3 and row["logit_top1"] == row["logit_answer"]
    )
    row |= {"top1": "262", "logit_top1": str(float(row["logit_top1"]) + 0.01)}


STUDY_DAMAGE = {
    "a lost row": (rows(lambda found: found.pop(300)), "has no row for sample 44 of kept"),
    "a doubled row": (rows(lambda found: found.append(found[300])), "has 2 rows for sample 44"),
    "a lost condition": (rows(drop_last_condition), "grid is not whole"),
    "an altered score": (
        cell(7000, "logit_answer", lambda row: float(row["logit_answer"]) - 0.01),
        "sample 88 of",
    ),
    "a score altered within rounding": (
        cell(5, "logit_distractor", lambda row: float(row["logit_distractor"]) - 2e-5),
        "systems.full.F",
    ),
    "a NaN": (cell(9, "logit_distractor", "nan"), "logit_distractor is nan for sample 9"),
    "an impossible probability": (cell(9, "p_answer", "1.2"), "p_answer is not a probability"),
    "a wrong probability": (cell(9, "p_answer", "0.01"), "p_answer does not follow"),
    "swapped labels": (rows(swap_labels), "knockouts[L8H10@END]"),
    "a top-1 against its row": (
        cell(0, "top1", "12803"),
        "sample 0 of full (scope heads@END, replace none): its top1",
    ),
    "a top-1 against the summary": (rows(forge_top1), "systems.full.top1"),
    "an altered figure": (
        entry("summary.json", "faithfulness", 1, "R", to=lambda R: R + 1e-6),
        "faithfulness[zero, old/old].R",
    ),
    "an altered count": (
        entry("summary.json", "completeness", 1, "knockouts", 3, "top1_kept", to=9),
        "top1_kept is 9",
    ),
    "a lost figure": (entry("summary.json", "completeness", to=lambda records: records[:-1]), "missing"),
    "a wrong counterexample": (
        entry("summary.json", "faithfulness", 1, "worst", 0, "sample", to=45),
        "worst[0].sample is 45",
    ),
    "a false match": (entry("summary.json", "published", 0, "published", to=4.5), "agrees is True"),
    "a failed control": (
        entry("summary.json", "controls", 0, "max_error", to=1e-7),
        "'empty intervention' failed",
    ),
    "a changed prompt": (
        text("prompts.jsonl", lambda t: t.replace("store", "shop", 1)),
        "prompts.jsonl, sample 0",
    ),
    "a changed answer": (
        text("prompts.jsonl", lambda t: t.replace('[" Michael"]', '[" Mary"]', 1)),
        "answers are not",
    ),
    "a changed circuit": (text("circuit.txt", lambda t: t.replace("L9H9", "L9H6")), "circuit.txt"),
    "truncated scores": (text("scores.csv", lambda t: t[: len(t) - 40]), "line 7937 is cut"),
    "a truncated summary": (text("summary.json", lambda t: t[:999]), "summary.json is cut short"),
    "truncated prompts": (text("prompts.jsonl", lambda t: t[: t.index("\n") + 1]), "has 1 prompts"),
    "a summary of another shape": (entry("summary.json", "faithfulness", to=3), "malformed"),
    "an unfinished run": (entry("run.json", "status", to="running"), "did not finish"),
    "an unfinished stage": (entry("run.json", "stages", 0, "status", to="failed"), "is failed"),
}
OTHER_DAMAGE = [
    (
        "audit",
        cell(2, "logit_distractor", lambda row: float(row["logit_distractor"]) - 1e-5, "random.csv"),
        "circuits[random-0]",
    ),
    ("audit", entry("summary.json", "random", 0, "rank", to=99), "rank is 99"),
    ("audit", entry("summary.json", "minimality", 0, "alone", to=0.5), "alone is 0.5"),
    ("greedy", cell(0, "kl", "0.1"), "its KL"),
    (
        "greedy",
        entry("summary.json", "completeness", 0, "knockouts", to=lambda found: found[:-3]),
        "no figure accounts for",
    ),
    ("sweep", cell(20, "logit_answer", "3"), "sweep[L0H2@END].effect"),
    ("sweep", cell(0, "effect", "1", "sweep.csv"), "sweep.csv differs"),
    ("sweep", cell(7, "logit_diff", "2", "direct.csv"), "sample 1: the parts do not add up"),
    ("search", entry("summary.json", "curve", 3, "test", "R", to=0.0), "curve[search-1].test.R"),
    ("search", rows(lambda found: found.pop(), "curve.csv"), "curve.csv has no row"),
]


def damaged(result, damage, folder):
    shutil.copytree(result.folder, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.html"))
    damage(folder)
    rehash(folder)
    done = cli("check", folder)
    assert done.exit_code == 1
    assert "hash" not in done.stdout.replace(str(folder), "")
    return done.stdout


@pytest.mark.parametrize("name", STUDY_DAMAGE)
def test_a_damaged_study_is_rejected_and_the_fault_named(study, tmp_path, name):
    damage, fault = STUDY_DAMAGE[name]
    assert fault in damaged(study, damage, tmp_path)


@pytest.mark.parametrize(("kind", "damage", "fault"), OTHER_DAMAGE)
def test_other_damaged_runs_are_rejected(runs, tmp_path, kind, damage, fault):
    assert fault in damaged(runs[kind], damage, tmp_path)


def test_every_kind_of_run_passes(runs):
    assert [fault for result in runs.values() for fault in gpt2np.check_run(result.folder).faults] == []


def test_a_change_that_no_figure_shows_is_caught_by_its_hash(runs, tmp_path):
    shutil.copytree(runs["audit"].folder, tmp_path, dirs_exist_ok=True)
    text("tokens.json", lambda t: t + "\n")(tmp_path)
    assert gpt2np.check_run(tmp_path).faults == [
        "tokens.json has changed since the run wrote it: its hash differs"
    ]


def test_check_imports_no_numba_and_says_what_it_cannot_prove(study):
    done = python("-X", "importtime", "-m", "gpt2np", "check", study.folder)
    assert done.returncode == 0
    assert "numba" not in done.stderr
    assert "do not establish an argmax" in " ".join(done.stdout.split())
