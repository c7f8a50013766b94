"""The engine's rows are the reference's, in every sort of pass, and a replay finds one that is not."""

import json
import shutil
from pathlib import Path

import pytest

import gpt2np
from gpt2np.controls.replay import replay_rows
from tests.controls import faults
from tests.controls.test_planted_faults import EDGES, NODES, ranking
from tests.tiny import RECORDS, cli, python

STORED = Path(__file__).parent.parent / "stored_runs"
TWO = RECORDS[:4:2]  # of one template
LONG_ANSWERS = [TWO[0] | {"answer": ["Mary Ann Lee", "her"], "distractor": "John Smith"}, TWO[1]]
UNEQUAL = [
    TWO[0] | {"corrupt": "Long ago, when Anna and Peter left, Sam waved to"},
    TWO[1] | {"corrupt": "Then Lisa waved to"},
]
TEXTS = [{"prompt": record["prompt"], "corrupt": record["corrupt"]} for record in TWO]
SPLIT = [record | {"split": "dev" if number < 4 else "test"} for number, record in enumerate(RECORDS)]
REFERENCES = [{"prompt": record["corrupt"], "template": record["template"]} for record in RECORDS]
FAITHFUL = {"tests": "faithfulness"}
INPUTS = "L1H0.q L1H1.k@S2 L1H2.v@S1..S2 L0H1.pattern@END L1H3.pattern.IO@END ATTN0@3 RESID1@S2 MLP0.n5"


def audit(prompts, circuit, **options):
    return lambda model: gpt2np.audit(model, prompts, circuit, **options)


def sweep(prompts, nodes, **options):
    return lambda model: gpt2np.sweep(model, prompts, nodes, **options)


RUNS = {
    "nodes": audit(TWO, "L0H1@S2 L1H0", replace="zero,mean,resample", random_circuits=1, compare="MLP0@END"),
    "edges": audit(TWO, "EMB->MLP0 L0H1->L1H0.v@S2", replace="zero,mean,resample", random_circuits=1),
    "sites": sweep(TWO, INPUTS),
    "paths": sweep(TWO, "L0H0 L0H1.v@S2 MLP0", to="L1H0.q@END L1H1.v MLP1"),
    "gradient": sweep(TWO, INPUTS, method="gradient", replace="mean"),
}
FOR_GPT2_ALONE = {
    "sites by the mean": sweep(TWO, INPUTS, replace="mean", bos=True, metric="logprob"),
    "paths to the logits": sweep(TWO, "L0H0 L1H1.q@END L1H1.pattern MLP0", to="logits", metric="kl"),
    "restored paths": sweep(TWO, "L0H0@S2 L1H1.k", to="L2H0.v", restore=True),
    "each position": sweep(RECORDS[:2], "L0H0@S2..END MLP1@S1", each_position=True, bos=True),
    "integrated": sweep(RECORDS[:2], "L0H*@S2..END", each_position=True, method="ig", steps=2, metric="kl"),
    "long answers": audit(LONG_ANSWERS, "L0H1@END.. L1H0@END", metric="prob-diff", **FAITHFUL),
    "long answers, edges": audit(LONG_ANSWERS, "L0H1->LOGITS@END..", scope="edges@END-2..", **FAITHFUL),
    "unequal pairs": audit(UNEQUAL, "L1H0@END", scope="heads@END-1..END", metric="kl", **FAITHFUL),
    "unequal pairs, edges": audit(UNEQUAL, "L1H0->LOGITS@END", scope="edges@END", **FAITHFUL),
    "unequal pairs, restored": sweep(UNEQUAL, "L1H*@END-1", restore=True),
    "loss": audit(TEXTS, "L0H1 MLP1@2", metric="loss", **FAITHFUL),
    "a function": audit(TWO, "L1H0", metric=lambda logits, prompt: logits.std(), **FAITHFUL),
    "two files": audit([TWO, TEXTS], "L1H0", replace="mean", **FAITHFUL),
    "listed edges": audit(
        TWO, "EMB->MLP0", scope=f"{EDGES} EMB->MLP0 {EDGES.replace('S2', 'S1')}", **FAITHFUL
    ),
    "curve": lambda model: gpt2np.curve(model, TWO[:1], ranking(model, tied=True)),
    "search": lambda model: gpt2np.search(model, SPLIT, scope="L1H*@END", replace="mean", size=1),
    "search, references": lambda model: gpt2np.search(
        model, SPLIT, scope="L1H*@END", reference=REFERENCES, size=1
    ),
}


def assert_every_row_is_the_references(model, run):
    result = run(model)
    replay, differing = replay_rows(result, None, model, 0, 1, False)
    assert differing == []
    assert replay.rows == result.summary["passes"] + sum(f["passes"] for f in result.summary.get("files", ()))
    assert replay.largest_error < 1e-4
    assert result.controls_hold


@pytest.mark.parametrize("name", RUNS | FOR_GPT2_ALONE)
def test_every_row_of_the_engine_is_the_references(tiny, name):
    assert_every_row_is_the_references(tiny, (RUNS | FOR_GPT2_ALONE)[name])


@pytest.mark.parametrize("name", RUNS)
def test_the_reference_serves_every_family(family, name):
    assert_every_row_is_the_references(family, RUNS[name])


def test_a_replay_finds_rows_that_the_plain_check_cannot(tiny, tiny_folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        faults.always_zero_the_circuits_knockout(patch)
        patch.setattr("gpt2np.controls.budget.Budget.pay_if_affordable", lambda *given, **named: False)
        gpt2np.audit(tiny, TWO, NODES, replace="mean", out=tmp_path, **FAITHFUL)
    assert cli("check", tmp_path).exit_code == 0
    done = cli("check", tmp_path, "--replay", "all", "--model", tiny_folder)
    assert done.exit_code == 1
    assert done.stdout.count("the reference differs") == len(TWO)
    assert "sample 1 of kept without L0H1@S2" in done.stdout


def test_a_replay_draws_as_many_rows_as_asked_from_every_file(tiny, tiny_folder, tmp_path):
    gpt2np.audit(tiny, [TWO, TEXTS], "L1H0", replace="zero", out=tmp_path, **FAITHFUL)
    assert gpt2np.check_run(tmp_path).replay is None
    for asked, rows in ((19, 19), (1000, 20), ("all", 20)):
        found = gpt2np.check_run(tmp_path, replay=asked, model=tiny, seed=3)
        assert (found.faults, found.replay.rows) == ([], rows)
    assert "computed 5 rows again" in cli("check", tmp_path, "--replay", 5, "--model", tiny_folder).stdout


def test_a_replay_finds_a_wrong_estimate(tiny):
    result = gpt2np.sweep(tiny, TWO, "heads@END", method="gradient")
    result.tables["estimates"]["estimate"][5, 1] += 0.01
    (fault,) = replay_rows(result, None, tiny, 0, 1, False)[1]
    assert fault.startswith("the estimates of sample 1")


@pytest.mark.parametrize("folder", sorted(STORED.glob("*/*")), ids=lambda f: f"{f.parent.name} {f.name}")
def test_a_folder_of_an_earlier_format_replays(gpt2, tiny, folder):
    is_gpt2 = json.loads((folder / "run.json").read_text())["model"]["revision"]
    found = gpt2np.check_run(folder, replay=2, model=gpt2 if is_gpt2 else tiny)
    assert (found.faults, found.replay.rows) == ([], 2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--replay", "some"], "a number of rows, or all"),
        (["--replay", "-1"], "a number of rows, or all"),
        (["--replay", "0"], "from 1"),
        (["--model", "gpt2"], "are for --replay"),
        (["--replay", "1"], "give it with --model"),
        (["--replay", "1", "--model", "openai-community/gpt2"], "is not the run's model"),
    ],
)
def test_a_replay_that_cannot_be_made_is_refused(runs, flags, cause, monkeypatch):
    monkeypatch.delenv("GPT2NP_MODEL", raising=False)
    done = cli("check", runs["sweep"].folder, *flags)
    assert done.exit_code == 2
    assert cause in " ".join(done.stderr.split())


def test_a_folder_that_cannot_be_read_fails_without_a_replay(runs, tiny, tmp_path):
    shutil.copytree(runs["sweep"].folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "scores.csv").write_text("sample\n")
    found = gpt2np.check_run(tmp_path, replay="all", model=tiny)
    assert "lost its header" in found.faults[0]
    assert found.replay is None


def test_the_plain_check_imports_no_model():
    script = (
        "import sys; from gpt2np.cli import main; main(['check', sys.argv[1]], standalone_mode=False); "
        "assert not {'numba', 'gpt2np.reference', 'gpt2np.model'} & sys.modules.keys()"
    )
    done = python("-c", script, STORED / "format-2" / "audit")
    assert done.returncode == 0, done.stderr
