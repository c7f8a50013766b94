"""Runs that were stopped finish with the rows of a run that was not, and repeat none of their saved work."""

import errno
import json
import os
import pickle
import shlex
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_equal

import gpt2np
from gpt2np import InputError, folders
from gpt2np.executors.store import TaskStore, pack, unpack
from gpt2np.kinds import KINDS
from gpt2np.running import unfinished
from gpt2np.running.lock import Lock
from gpt2np.searches import learning as edge_learning
from gpt2np.show import report
from tests.engine.test_scoring_inputs import SOURCES
from tests.kills import SHORT_LEARNING
from tests.tiny import RECORDS, cli, python, write_checkpoint, write_prompts

CIRCUIT = "L0H0 L0H1@S2 L0H2 L1H1@S1+1 L2H0@END L2H3@END MLP1@END"  # large enough for a greedy search
COMMANDS = {
    "audit": ["audit", "--circuit", CIRCUIT, "--circuit", "MLP0", "--replace=mean", "--tests=completeness"],
    "sweep": ["sweep", "--nodes", "heads@END", "--replace", "mean", "--direct"],
    "edges": ["sweep", "--nodes", "edges@END", "--steps", "2"],
    "listed edges": ["sweep", "--nodes", " ".join(f"L0H{a}->L2H{b}.v" for a in range(4) for b in range(4))],
    "curve": ["curve", "--ranking", "RANKING"],
    "edge audit": ["audit", "--circuit", "RANKING", "--top=20", "--replace=mean", "--random-circuits=1"],
    "search": ["search", "--scope", "heads@END", "--size", "2", "--seed", "3"],
    "complete search": ["search", "--scope", "L2H*@END", "--start", "a: L2H0@END", "--until", "complete"],
    # At half the edges the size has no schedule, which a cluster's workers would take from the usual steps.
    "edge search": ["search", "--scope", "edges", "--size", "131"],
    "study": ["study", "--smoke"],
}


def command_for(name, tiny_folder, scratch):
    (inputs := scratch / "inputs").mkdir()
    if name == "study":  # its heads are in layers 9 and 10
        return [
            *COMMANDS[name],
            "--model",
            write_checkpoint(scratch / "deep", n_layer=11, n_head=12, n_embd=24),
        ]
    source = ["--model", tiny_folder, "--prompts", write_prompts(inputs / "mine.jsonl")]
    if "RANKING" in COMMANDS[name]:
        assert cli("sweep", "--nodes", "edges", *source, "--out", inputs / "ranking").exit_code == 0
    return [inputs / "ranking" if word == "RANKING" else word for word in COMMANDS[name]] + source


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(report, "available", lambda: False)
    for name, value in SHORT_LEARNING.items():
        monkeypatch.setattr(edge_learning, name, value)


@pytest.fixture
def saves(monkeypatch):
    """The names of the tasks that are done from now on. The third raises `saves.fault`, if that is set."""

    class Saves(list):
        fault = None

    names, save = Saves(), TaskStore.save

    def watched(store, name, packed):
        if names.fault and len(names) >= 2:
            save(store, name, packed[:50])
            raise names.fault
        names.append(name)
        save(store, name, packed)

    def recalled(store, name):
        if (outcome := load(store, name)) is not None:
            names.recalled.add(name)
        return outcome

    names.recalled, load = set(), TaskStore.load
    monkeypatch.setattr(TaskStore, "save", watched)
    monkeypatch.setattr(TaskStore, "load", recalled)
    return names


def small_audit(model, out, prompts=RECORDS, **options):
    return gpt2np.audit(model, prompts, "L1H0@END MLP0", random_circuits=2, threads=1, out=out, **options)


def stop(saves, *arguments, **options):
    saves.fault = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt) as caught:
        small_audit(*arguments, **options)
    saves.fault = None
    saves.clear()
    return caught.value


@pytest.fixture
def stopped(tiny, tmp_path, saves):
    stop(saves, tiny, tmp_path / "run")
    return tmp_path / "run"


def assert_same_run(found, expected):
    assert found.tables.keys() == expected.tables.keys()
    for name, table in expected.tables.items():
        assert (found.tables[name].labels, found.tables[name].columns.keys()) == (
            table.labels,
            table.columns.keys(),
        )
        for column, values in table.columns.items():
            assert_allclose(found.tables[name][column], values, rtol=1e-4, atol=1e-5)
    assert (found.circuit, found.prompts, found.references) == (
        expected.circuit,
        expected.prompts,
        expected.references,
    )
    assert (found.summary.keys(), found.extras.keys()) == (expected.summary.keys(), expected.extras.keys())
    effects = [[record["effect"] for record in run.summary.get("sweep", [])] for run in (found, expected)]
    assert_allclose(*effects, rtol=1e-4, atol=1e-5)  # estimates have no rows
    for key in ("command", "settings", "input", "passes_run"):
        assert found.info[key] == expected.info[key]
    if found.folder:
        assert cli("check", found.folder).exit_code == 0
        assert {path.name for path in found.folder.iterdir()} - {"report.html"} == {
            "run.json",
            *found.info["files"],
        }


def test_every_kind_of_run_is_killed_below():
    assert KINDS.keys() <= {command[0] for command in COMMANDS.values()}


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and sends SIGKILL")
@pytest.mark.parametrize("name", COMMANDS)
def test_a_run_that_is_killed_in_any_stage_resumes_to_the_same_rows(name, tiny_folder, tmp_path, saves):
    command = command_for(name, tiny_folder, tmp_path)
    killer = python("-m", "tests.kills", tmp_path, *command)
    assert killer.returncode == 0, killer.stderr
    shutil.rmtree(tmp_path / "inputs")
    whole, model = gpt2np.open_run(tmp_path / "whole"), gpt2np.load(command[command.index("--model") + 1])

    stages, reused = set(), 0
    for number, folder in enumerate(sorted(tmp_path.glob("*@*"))):
        stages.add(folder.name.partition("@")[0])
        saved = {path.name for path in folder.glob("unfinished/tasks/*")}
        saves.clear()
        saves.recalled.clear()
        if folder.name.startswith("starting"):
            with pytest.raises(
                InputError, match=r"before it had saved|not a run folder|did not finish|cut short"
            ):
                gpt2np.resume(folder, model)
            continue
        assert_same_run(gpt2np.resume(folder, model, threads=1 + number % 3), whole)
        assert not saved & set(saves)
        if not folder.name.startswith("tidying"):
            assert saves.recalled == saved
            reused += len(saved)
    assert stages == {"starting", "writing", "tidying", *(stage["name"] for stage in whole.info["stages"])}
    assert reused


SIGNALLED = """
import os, sys
from gpt2np.cli import start
from gpt2np.executors.store import TaskStore
number = int(sys.argv.pop(1))
TaskStore.save = lambda *_: os.kill(os.getpid(), number)
start()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_prints_the_command_that_resumes_it(number, tiny_folder, tmp_path):
    command = ["sweep", "--task", "ioi", "--samples", "4", "--nodes", "mlps", "--model", tiny_folder]
    stopped = python("-c", SIGNALLED, int(number), *command, "--out", tmp_path / "my run")
    advice = shlex.split(stopped.stderr.rpartition("To continue: ")[2])
    assert (stopped.returncode, advice) == (130, ["gpt2np", "resume", str(tmp_path / "my run")])
    assert "gpt2np resume" in cli("check", tmp_path / "my run").output
    assert "gpt2np resume" in cli(*command, "--out", tmp_path / "my run").output
    assert cli(*advice[1:]).exit_code == 0
    assert gpt2np.open_run(tmp_path / "my run").info["resumed"] == 1


def test_a_full_disk_stops_a_run_that_then_resumes(tiny, tiny_folder, tmp_path, saves):
    saves.fault = OSError(errno.ENOSPC, "No space left on device")
    command = command_for("search", tiny_folder, tmp_path)
    failed = cli(*command, "--out", tmp_path / "run")
    assert (failed.exit_code, "No space left" in failed.output, "gpt2np resume" in failed.output) == (
        2,
        True,
        True,
    )
    saves.fault = None
    assert cli(*command, "--out", tmp_path / "whole").exit_code == 0
    assert_same_run(gpt2np.resume(tmp_path / "run"), gpt2np.open_run(tmp_path / "whole"))


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a task file was unpickled",)


@pytest.mark.parametrize("damage", ["empty", "cut short", "one bit", "another task's", "a pickle"])
def test_a_damaged_task_file_is_computed_again(damage, stopped, tiny, saves):
    hurt, intact = sorted((stopped / "unfinished/tasks").iterdir(), key=lambda path: path.stat().st_size)[1:]
    content = hurt.read_bytes()
    hurt.write_bytes(
        {
            "empty": b"",
            "cut short": content[:-1],
            "one bit": content[:-1] + bytes([content[-1] ^ 1]),
            "another task's": intact.read_bytes(),
            "a pickle": pickle.dumps(Bomb()),
        }[damage]
    )
    assert_same_run(gpt2np.resume(stopped, tiny), small_audit(tiny, None))
    assert (hurt.name in saves, intact.name in saves) == (True, False)


def test_another_model_input_or_version_is_refused_and_nothing_is_lost(stopped, tiny, tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in stopped.rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(InputError, match=r"not the run's model: they differ in config\.json"):
        gpt2np.resume(stopped, write_checkpoint(tmp_path / "other", layer_norm_epsilon=0.1))
    for name, old, new in [
        ("unfinished/prompts.jsonl", b"short", b"brief"),
        ("unfinished/circuit.txt", b"L1H0", b"L1H1"),
        ("run.json", b"--random-circuits 2", b"--random-circuits 3"),
    ]:
        (stopped / name).write_bytes(before[stopped / name].replace(old, new))
        with pytest.raises(InputError, match="has changed since the run started"):
            gpt2np.resume(stopped, tiny)
        (stopped / name).write_bytes(before[stopped / name])
    with monkeypatch.context() as patch:
        patch.setattr(unfinished, "exact_version", lambda: "9.0+abc")
        with pytest.raises(InputError, match=r"and this is 9\.0\+abc"):
            gpt2np.resume(stopped, tiny)
    assert contents() == before
    assert gpt2np.resume(stopped, tiny).info["status"] == "complete"


def test_a_folder_cannot_name_a_scheduler_or_a_place_to_write(stopped, tiny, tmp_path):
    info = json.loads((stopped / "run.json").read_bytes())
    info["call"]["arguments"] |= {"executor": " ", "out": str(tmp_path / "elsewhere")}
    manifest = json.loads((stopped / "unfinished/manifest.json").read_bytes())
    (stopped / "run.json").write_text(json.dumps(info))
    (stopped / "unfinished/manifest.json").write_text(
        json.dumps(manifest | {"question": unfinished._hash_of_question(info)})
    )
    assert gpt2np.resume(stopped, tiny).folder == stopped
    assert not (tmp_path / "elsewhere").exists()


def test_a_run_and_its_model_may_both_move(tiny, tiny_folder, tmp_path, saves, monkeypatch):
    monkeypatch.delenv("GPT2NP_MODEL", raising=False)
    stop(saves, gpt2np.load(shutil.copytree(tiny_folder, tmp_path / "my model")), tmp_path / "run")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    (tmp_path / "my model").rename(tmp_path / "renamed")
    with pytest.raises(InputError, match="cannot find the model 'my model'"):
        gpt2np.resume(moved)
    assert cli("resume", moved, "--model", tmp_path / "renamed").exit_code == 0
    assert_same_run(gpt2np.open_run(moved), small_audit(tiny, None))
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in moved.iterdir())


def test_a_folder_has_one_writer_at_a_time(stopped, tiny, monkeypatch):
    refusals, save = [], TaskStore.save

    def meanwhile(store, name, packed):
        if not refusals:
            refusals.append(python("-m", "gpt2np", "resume", stopped).stderr)
            refusals.append(cli("resume", stopped).output)
        save(store, name, packed)

    monkeypatch.setattr(TaskStore, "save", meanwhile)
    assert gpt2np.resume(stopped, tiny, threads=1).info["resumed"] == 1
    assert ["still going" in refusal for refusal in refusals] == [True, True]


@pytest.mark.skipif(sys.platform == "win32", reason="takes a POSIX lock")
def test_the_lock_is_a_record_lock_and_outlasts_a_refusal_in_its_own_process(tmp_path):
    def taken():
        attempt = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
        return "BlockingIOError" in python("-c", attempt, tmp_path / "lock").stderr

    (tmp_path / "alias").symlink_to(tmp_path)
    lock = Lock(tmp_path / "lock")
    with pytest.raises(BlockingIOError):
        Lock(tmp_path / "alias" / "lock")
    assert taken()
    lock.release()
    assert not taken()


@pytest.mark.skipif(sys.platform == "win32", reason="imitates lockf")
def test_a_run_resumes_on_a_file_system_without_locks(tiny, tmp_path, saves, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.lockf", no_locks)
    stop(saves, tiny, tmp_path)
    assert_same_run(gpt2np.resume(tmp_path, tiny), small_audit(tiny, None))


@pytest.mark.parametrize("later_run_ends", [True, False])
def test_where_locks_hold_on_one_machine_only_the_later_run_takes_over(
    later_run_ends, tiny, tmp_path, saves, monkeypatch
):
    left_by_later_run, save = [], TaskStore.save

    def meanwhile(store, name, packed):
        monkeypatch.setattr(TaskStore, "save", save)
        saves.fault = None if later_run_ends else KeyboardInterrupt()
        with suppress(KeyboardInterrupt):
            gpt2np.resume(tmp_path, tiny, threads=1)
        saves.fault = None
        left_by_later_run.append((tmp_path / "run.json").read_bytes())
        save(store, name, packed)

    monkeypatch.setattr(unfinished, "Lock", lambda _: SimpleNamespace(release=lambda: None))
    monkeypatch.setattr(TaskStore, "save", meanwhile)
    with pytest.raises(InputError, match="another process has resumed the run"):
        small_audit(tiny, tmp_path)
    assert left_by_later_run == [(tmp_path / "run.json").read_bytes()]
    assert (tmp_path / "summary.json").exists() == later_run_ends
    assert_same_run(gpt2np.resume(tmp_path, tiny), small_audit(tiny, None))


@pytest.fixture
def open_elsewhere(monkeypatch):
    """As on Windows: nothing can be renamed to a path for which `open_elsewhere.holds` is true."""
    reader, replace = SimpleNamespace(holds=lambda path: False), os.replace

    def refusing(source, target):
        if reader.holds(Path(target)):
            raise PermissionError(errno.EACCES, "Access is denied", str(target))
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    monkeypatch.setattr(folders, "SECONDS_BETWEEN_TRIES", 0)
    return reader


def test_a_rename_waits_for_a_reader_but_not_for_ever(open_elsewhere, tmp_path):
    new, old = tmp_path / "new", tmp_path / "old"
    new.write_text("new")
    old.write_text("old")
    open_elsewhere.holds = lambda _: True
    with pytest.raises(PermissionError):
        folders.replace_when_free(new, old)
    assert old.read_text() == "old"
    held = iter([True, True, False])
    open_elsewhere.holds = lambda _: next(held)
    folders.replace_when_free(new, old)
    assert old.read_text() == "new"


def test_a_program_that_holds_run_json_open_during_the_work_stops_nothing(open_elsewhere, tiny, tmp_path):
    def during_the_work(path):
        working = (tmp_path / "unfinished").exists() and not (tmp_path / "summary.json").exists()
        return path.name == "run.json" and working

    open_elsewhere.holds = during_the_work
    small_audit(tiny, tmp_path)
    assert_same_run(gpt2np.open_run(tmp_path), small_audit(tiny, None))


def test_a_complete_run_is_only_opened(runs, saves):
    assert gpt2np.resume(runs["audit"].folder).summary == gpt2np.open_run(runs["audit"].folder).summary
    assert saves == []


def test_a_custom_metric_must_be_given_again_and_be_the_same(tiny, tmp_path, saves):
    def scaled(factor):
        return lambda logits, prompt: factor * logits[prompt.answers[0]]

    error = stop(saves, tiny, tmp_path, metric=scaled(1))
    assert "gpt2np.resume(" in error.__notes__[0]
    assert "metric=FUNCTION" in cli("resume", tmp_path).output
    with pytest.raises(InputError, match="other values"):
        gpt2np.resume(tmp_path, tiny, metric=scaled(2), threads=1)
    expected = small_audit(tiny, None, metric=scaled(1))
    assert_same_run(gpt2np.resume(tmp_path, tiny, metric=scaled(1)), expected)


def test_skipped_rows_and_references_are_as_they_were_at_the_start(tiny, tmp_path, saves):
    references = [{"prompt": record["corrupt"], "template": record["template"]} for record in RECORDS[1:]]
    prompts = write_prompts(tmp_path / "mine.jsonl", [RECORDS[0] | {"answer": ""}, *RECORDS])
    options = {"reference": references, "skip_bad_rows": True, "bos": True}
    stop(saves, tiny, tmp_path / "run", prompts, **options)
    expected = small_audit(tiny, None, prompts, **options)
    assert expected.info["input"]["skipped"]
    assert_same_run(gpt2np.resume(tmp_path / "run", tiny), expected)


@pytest.mark.parametrize("source", [*SOURCES, "ioi", "greater-than", "a spreadsheet"])
def test_any_kind_of_prompts_reads_back_as_the_same_tasks(source, tiny, tmp_path, saves, monkeypatch):
    if source in SOURCES:
        prompts = SOURCES[source][0]
    elif source == "a spreadsheet":
        prompts = Path(__file__).parents[2] / "docs/examples/capitals.csv"
    else:
        prompts = gpt2np.task(source, tiny.tokenizer, 3)
    if isinstance(prompts, str):
        (tmp_path / "text.txt").write_text(prompts)
        prompts = tmp_path / "text.txt"
    nodes = "mlps" if source == "plain text" else "mlps@END"
    expected = gpt2np.sweep(tiny, prompts, nodes, bos=True)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("gpt2np.running.stages.finish_folder", None)
        gpt2np.sweep(tiny, prompts, nodes, bos=True, out=tmp_path / "run")
    done = set(saves)
    assert_same_run(gpt2np.resume(tmp_path / "run", tiny), expected)
    assert saves.recalled == done == set(saves) != set()


def test_prompts_that_differ_only_in_a_label_are_other_tasks_to_a_custom_metric(tiny, tmp_path, saves):
    for label in "12":
        prompts = [RECORDS[0] | {"weight": label}]
        gpt2np.sweep(
            tiny, prompts, "MLP0", metric=lambda _, p: int(p.columns["weight"]), out=tmp_path / label
        )
    assert len(set(saves)) == len(saves) > 1


ARRAYS = arrays(
    st.sampled_from([np.float32, np.float64, np.int64, np.bool_]), array_shapes(min_dims=0, min_side=0)
)


@given(st.dictionaries(st.text(), ARRAYS.map(np.transpose), max_size=4))
def test_any_outcome_reads_back_exactly(outcome):
    found = unpack("name", pack("name", outcome))
    assert list(found) == list(outcome)
    for name, array in outcome.items():
        assert_equal(found[name], array, strict=True)
        assert found[name].flags.writeable
