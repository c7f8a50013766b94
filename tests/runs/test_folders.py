import errno
import getpass
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import gpt2np
from gpt2np import InputError
from gpt2np.runs.table import ScoreTable
from tests.tiny import RECORDS, cli, write_prompts


def test_a_folder_opens_as_the_result_that_wrote_it_bit_for_bit(runs, study):
    for result in (*runs.values(), study):
        again = gpt2np.open_run(result.folder)
        for part in ("info", "summary", "prompts", "references", "tokens", "circuit"):
            assert getattr(again, part) == getattr(result, part)
        for name, table in result.tables.items():
            assert again.tables[name].labels == table.labels
            assert all(
                np.array_equal(again.tables[name][key], column) for key, column in table.columns.items()
            )
        assert str(again) == str(result)


def test_a_folder_has_the_documented_files_and_columns(study):
    names = {
        "scores.csv",
        "circuit.txt",
        "prompts.jsonl",
        "references.jsonl",
        "tokens.json",
        "summary.json",
        "run.json",
        "means.npz",
    }
    assert {path.name for path in study.folder.iterdir()} == names | {"report.html"}
    assert (
        (study.folder / "scores.csv")
        .read_text()
        .startswith("sample,scope,replace,system,knockout,logit_answer,logit_distractor,top1,p_answer")
    )


def test_a_folder_holds_no_path_user_or_token(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_not_a_real_token")
    (circuit := tmp_path / "claim.txt").write_text("0.0")
    source = write_prompts(tmp_path / "mine.jsonl")
    cli(
        "audit",
        "--model",
        tiny_folder,
        "--prompts",
        source,
        "--reference",
        source,
        "--circuit",
        circuit,
        "--out",
        tmp_path / "run",
    )
    for path in (tmp_path / "run").iterdir():
        for secret in (tmp_path.parent, f"{Path.home()}/", f'"{getpass.getuser()}": ', "hf_not_a_real_token"):
            assert str(secret).encode() not in path.read_bytes()


def test_a_folder_that_holds_anything_is_left_alone(tiny, runs, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        gpt2np.audit(tiny, RECORDS, "0.0", out=tmp_path)
    with pytest.raises(InputError, match="already holds"):
        runs["audit"].save(tmp_path)
    assert cli("study", "--out", tmp_path / "notes.txt" / "run").exit_code == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_result_can_be_saved_later(tiny, tmp_path):
    assert gpt2np.check_run(gpt2np.sweep(tiny, RECORDS, "mlps").save(tmp_path / "new" / "run"))


def test_a_full_disk_leaves_a_plainly_incomplete_folder(tiny_folder, tmp_path, monkeypatch):
    def fill_up(table):
        yield "sample,"
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ScoreTable, "lines", fill_up)
    done = cli("sweep", "--model", tiny_folder, "--task", "ioi", "--nodes", "mlps", "--out", tmp_path)
    assert (done.exit_code, "No space left" in done.stderr) == (2, True)
    assert {path.name for path in tmp_path.iterdir()} == {"run.json", "unfinished"}
    assert "did not finish" in gpt2np.check_run(tmp_path).faults[0]


@pytest.mark.parametrize(
    ("sent", "code", "status"),
    [
        (signal.SIGINT, 130, "interrupted"),
        (signal.SIGTERM, 130, "interrupted"),
        (signal.SIGKILL, -9, "running"),
    ],
)
def test_a_stopped_run_is_plainly_incomplete(tmp_path, sent, code, status):
    command = [
        sys.executable,
        "-m",
        "gpt2np",
        "sweep",
        "--task",
        "ioi",
        "--samples",
        "5000",
        "--nodes",
        "heads",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "725,000 passes" in process.stderr.readline()
        time.sleep(1)
        process.send_signal(sent)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    info = json.loads((tmp_path / "run.json").read_text())
    assert (process.returncode, info["status"], info["stages"][0]["status"]) == (code, status, status)
    assert cli("check", tmp_path).exit_code == 1


def test_a_later_format_is_refused_by_name(runs, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(runs["audit"].info | {"format": 4}))
    with pytest.raises(InputError, match="format 4"):
        gpt2np.open_run(tmp_path)


@pytest.mark.parametrize(
    "folder",
    sorted((Path(__file__).parents[1] / "stored_runs").glob("*/*")),
    ids=lambda path: f"{path.parent.name} {path.name}",
)
def test_stored_runs_of_every_format_open_check_and_draw(folder, tmp_path):
    assert gpt2np.check_run(folder).faults == []
    result = gpt2np.open_run(folder)
    assert folder.name.split("-")[0].capitalize() in str(result)
    assert gpt2np.write_report(result, tmp_path).stat().st_size > 0


def cut_short(path):
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:-1]))


@pytest.mark.parametrize("name", ["circuit.txt", "scores.csv", "prompts.jsonl", "run.json"])
def test_every_reader_of_a_folder_refuses_one_with_a_file_cut_short(tiny, runs, tmp_path, name):
    folder = shutil.copytree(runs["search"].folder, tmp_path / "run")
    cut_short(folder / name)
    for read in (gpt2np.open_run, gpt2np.write_report, gpt2np.resume, gpt2np.read_circuit):
        with pytest.raises(InputError, match=f"{name} (has changed|is cut short)"):
            read(folder)
    assert cli("report", folder, "--text").exit_code == 2
    assert any(name in fault for fault in gpt2np.check_run(folder).faults)


def test_a_file_of_a_run_is_held_to_its_hash_until_it_leaves_the_folder(tiny, runs, tmp_path):
    folder = shutil.copytree(runs["search"].folder, tmp_path / "run")
    cut_short(folder / "circuit.txt")
    cut_short(folder / "prompts.jsonl")
    with pytest.raises(InputError, match=r"circuit\.txt has changed"):
        gpt2np.read_circuit(folder / "circuit.txt")
    with pytest.raises(InputError, match=r"prompts\.jsonl has changed"):
        gpt2np.sweep(tiny, folder / "prompts.jsonl", "MLP0")
    assert "has changed" in cli("prompts", "--prompts", folder / "prompts.jsonl").stderr
    whole = gpt2np.read_circuit(runs["search"].folder).nodes
    for copy in (tmp_path / "circuit.txt", folder / "mine.txt"):
        assert gpt2np.read_circuit(shutil.copy(folder / "circuit.txt", copy)).nodes == whole[:-1]


def test_a_ranking_is_held_to_its_hash(tiny, tmp_path):
    gpt2np.sweep(tiny, RECORDS[:1], "EMB->MLP0 MLP2->LOGITS", out=tmp_path)
    graph = tmp_path / "graph.json"
    graph.write_text(graph.read_text().replace("m2->logits", "m1->logits"))
    for source in (tmp_path, graph):
        with pytest.raises(InputError, match=r"graph\.json has changed"):
            gpt2np.read_ranking(source, tiny.config)


@pytest.mark.parametrize("content", ['{"status": "COMPLETED"}', "not JSON"])
def test_another_tools_run_json_is_no_concern_of_a_circuit_beside_it(tmp_path, content):
    (tmp_path / "run.json").write_text(content)
    (tmp_path / "circuit.txt").write_text("L0H0")
    assert str(gpt2np.read_circuit(tmp_path)) == "L0H0\n"
