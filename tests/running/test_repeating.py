"""A recorded command repeats its run or says why not, and no argument or failure is lost on the way."""

import json
import os
import shlex
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import InputError
from gpt2np.runs.table import ScoreTable
from tests.tiny import RECORDS, cli, random_tensors, write_checkpoint, write_prompts

KINDS = {
    "audit": lambda model, **options: gpt2np.audit(model, RECORDS, "1.0", tests="faithfulness", **options),
    "sweep": lambda model, **options: gpt2np.sweep(model, RECORDS, "mlps", **options),
    "search": lambda model, **options: gpt2np.search(model, RECORDS, scope="mlps", size=1, **options),
}


@pytest.fixture(scope="module")
def namesake(tmp_path_factory):
    """Other weights, in a folder with the tiny model's name."""
    tensors = random_tensors()
    tensors["ln_f.bias"] += 1
    return write_checkpoint(tmp_path_factory.mktemp("other") / "my model", tensors)


def repeat(result, out, monkeypatch, model=None):
    monkeypatch.chdir(result.folder)
    words = shlex.split(result.info["command"])[1:]
    if model:
        words[words.index("--model") + 1] = model
    return cli(*words, "--out", out)


def assert_same_rows(result, folder):
    again = gpt2np.open_run(folder)
    assert again.tables.keys() == result.tables.keys()
    for name, table in result.tables.items():
        assert again.tables[name].labels == table.labels
        for column, values in table.columns.items():
            assert_allclose(again.tables[name][column], values, atol=1e-5)


def test_the_recorded_command_gives_the_same_rows(runs, tiny_folder, namesake, tmp_path, monkeypatch):
    monkeypatch.setenv("GPT2NP_MODEL", str(namesake))
    for name, result in runs.items():
        assert repeat(result, tmp_path / name, monkeypatch, tiny_folder).exit_code == 0, name
        assert_same_rows(result, tmp_path / name)


@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_the_same_rows_with_a_seed_references_and_bos(
    tiny, tiny_folder, tmp_path, monkeypatch, kind
):
    references = [
        {"prompt": r["corrupt"].replace("Late", "Early"), "template": r["template"]} for r in RECORDS
    ]
    result = KINDS[kind](tiny, seed=3, reference=references, metric="kl", bos=True, out=tmp_path / "first")
    assert "mean" in result.settings["replacements"]
    assert repeat(result, tmp_path / "again", monkeypatch, tiny_folder).exit_code == 0
    assert_same_rows(result, tmp_path / "again")


@pytest.mark.parametrize("kind", KINDS)
def test_another_model_of_the_same_name_is_refused(runs, namesake, tmp_path, monkeypatch, kind):
    done = repeat(runs[kind], tmp_path, monkeypatch, namesake)
    assert (done.exit_code, "needs the model with the hash" in done.stderr) == (2, True)
    monkeypatch.setattr(gpt2np, "load", lambda *_: pytest.fail("it looked for a model"), raising=False)
    done = repeat(runs[kind], tmp_path, monkeypatch)
    assert (done.exit_code, "the model folder that was named 'my model'" in done.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["audit", "search", "study", "sweep"])
def test_a_run_on_gpt2_is_not_repeated_on_the_model_in_the_environment(
    tiny_folder, tmp_path, monkeypatch, name
):
    monkeypatch.setenv("GPT2NP_MODEL", str(tiny_folder))
    done = repeat(
        gpt2np.open_run(Path(__file__).parents[1] / "stored_runs/format-1" / name), tmp_path, monkeypatch
    )
    assert (done.exit_code, "$GPT2NP_MODEL gives 'my model'" in done.stderr) == (2, True)


def test_the_studys_command_repeats_it_on_gpt2_alone(gpt2, tiny_folder, tmp_path, monkeypatch):
    result = gpt2np.run_study(gpt2, smoke=True, out=tmp_path / "first")
    monkeypatch.setenv("GPT2NP_MODEL", str(tiny_folder))
    assert "needs the model with the hash" in repeat(result, tmp_path / "again", monkeypatch).stderr
    monkeypatch.setattr(gpt2np, "load", lambda *_: gpt2, raising=False)
    assert repeat(result, tmp_path / "again", monkeypatch).exit_code == 0
    assert_same_rows(result, tmp_path / "again")


@pytest.mark.parametrize("kind", KINDS)
def test_a_custom_metric_is_not_repeated_as_another(tiny, tiny_folder, tmp_path, monkeypatch, kind):
    result = KINDS[kind](tiny, metric=lambda logits, prompt: logits.max(), out=tmp_path / "first")
    done = repeat(result, tmp_path / "again", monkeypatch, tiny_folder)
    assert (done.exit_code, "a custom metric is a Python function" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("error", "why", "code"), [(OSError("no room"), "no room", 0), (KeyboardInterrupt(), "interrupted", 130)]
)
def test_a_report_that_fails_costs_no_results(tiny, tiny_folder, tmp_path, monkeypatch, error, why, code):
    def fail(*_):
        raise error

    monkeypatch.setattr("gpt2np.result.render", fail)
    with pytest.warns(UserWarning, match=why):
        result = KINDS["sweep"](tiny, out=tmp_path / "first")
    with pytest.warns(UserWarning, match=why):
        assert gpt2np.check_run(result.save(tmp_path / "copy"))
    done = repeat(result, tmp_path / "again", monkeypatch, tiny_folder)
    assert (done.exit_code, why in done.stderr) == (code, True)
    assert str(gpt2np.open_run(tmp_path / "again")) in done.stdout
    assert gpt2np.check_run(tmp_path / "again")


@pytest.mark.parametrize("during", ["the passes", "the writing"])
def test_sigterm_in_a_python_program_is_recorded_as_ctrl_c(tiny, tmp_path, monkeypatch, during):
    def terminate(*_, **__):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL  # or the test run itself would end
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(
        *((gpt2np.Scorer, "score") if during == "the passes" else (ScoreTable, "lines")), terminate
    )
    with pytest.raises(KeyboardInterrupt):
        KINDS["sweep"](tiny, out=tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "interrupted"
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_lists_and_numpy_numbers_are_arguments_like_any_other(tiny, tmp_path):
    def made(number, listed, yes):
        common = {"seed": number(2), "threads": number(1), "skip_bad_rows": yes}
        seven = listed("0.0 0.1 0.2 1.0 1.1 1.2 2.0")
        yield gpt2np.audit(
            tiny,
            RECORDS[:2],
            seven,
            by=listed("order"),
            replace=listed("zero resample"),
            budget=number(8),
            random_circuits=number(2),
            scope=listed("heads"),
            **common,
        )
        yield gpt2np.sweep(
            tiny, RECORDS, listed("L0H0 MLP0"), to=listed("L2H0.q L2H1.k"), restore=yes, **common
        )
        yield gpt2np.search(
            tiny,
            RECORDS,
            scope=listed("L0H0 mlps"),
            start=listed("L0H0 MLP1"),
            size=number(1),
            prune=yes,
            **common,
        )

    others = made(np.int64, lambda text: np.array(text.split()), np.True_)
    for index, (plain, other) in enumerate(zip(made(int, str, True), others, strict=True)):
        assert (other.summary, other.info["command"]) == (plain.summary, plain.info["command"])
        assert gpt2np.check_run(other.save(tmp_path / str(index)))


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("audit", {"seed": 1.5}, "seed must be a whole number"),
        ("audit", {"reference": RECORDS, "replace": "zero,resample"}, "--reference is for the mean"),
        ("sweep", {"reference": RECORDS, "replace": "resample"}, "--reference is for the mean"),
        ("sweep", {"reference": RECORDS, "restore": True}, "--reference is for the mean"),
        ("search", {"reference": RECORDS, "replace": "zero"}, "--reference is for the mean"),
        ("audit", {"threshold": "minimal=0.1"}, "--threshold minimal is for"),
        ("audit", {"budget": 10}, "--budget is for completeness"),
        ("audit", {"random_circuits": 5}, "--random-circuits is for"),
    ],
)
def test_an_argument_that_would_be_ignored_is_refused(tiny, tmp_path, kind, options, cause):
    with pytest.raises(InputError, match=cause):
        KINDS[kind](tiny, out=tmp_path, **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_keeps_the_threads_that_the_model_was_loaded_with(tiny_folder, kind):
    model, seen = gpt2np.load(tiny_folder, threads=1), set()

    def note_thread(logits, prompt):
        seen.add(threading.get_ident())
        return logits.max()

    assert KINDS[kind](model, metric=note_thread).info["environment"]["threads"] == 1
    assert seen == {threading.get_ident()}
    assert KINDS[kind](model, threads=3).info["environment"]["threads"] == 3


def test_a_seed_that_would_change_nothing_is_refused(tmp_path):
    source = write_prompts(tmp_path / "p.jsonl")
    for command in (["study"], ["sweep", "--nodes", "mlps", "--prompts", source]):
        done = cli(*command, "--seed", 1)
        assert (done.exit_code, "--seed would change nothing" in done.stderr) == (2, True)


def test_every_run_shows_what_it_replaced_and_with_what(runs):
    for result in runs.values():
        text = " ".join(str(result).split())
        assert all(scope in text for scope in result.settings["scopes"])
        assert result.settings.get("restore") or ", ".join(result.settings["replacements"]) in text
    assert "Circuit: 2 heads and 1 MLP." in str(runs["audit"])
