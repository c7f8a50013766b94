import csv

import pytest

from gpt2np.show import report
from tests.tiny import RECORDS, cli, python, write_prompts

HOSTILE = '=HYPERLINK("x")\x1b[2J\x9b\u202e\x07'


def test_help_imports_neither_numpy_nor_numba():
    done = python("-X", "importtime", "-m", "gpt2np", "--help")
    assert "audit" in done.stdout
    assert "numpy" not in done.stderr


def test_prompts_needs_no_weights_or_numba_and_prints_under_the_c_locale(tiny_folder, tmp_path):
    for name in ("config.json", "tokenizer.json"):
        (tmp_path / name).write_bytes((tiny_folder / name).read_bytes())
    source = write_prompts(
        tmp_path / "p.jsonl",
        [{"prompt": "Zoë met José at the café", "answer": "and", "distractor": "or", "at_X": "José"}],
    )
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "GPT2NP_MODEL": str(tmp_path)}
    done = python("-X", "importtime", "-m", "gpt2np", "prompts", "--prompts", source, env=env)
    assert done.returncode == 0
    assert "| met|" in done.stdout
    assert "numba" not in done.stderr


def test_a_run_goes_under_runs_with_results_on_stdout_and_progress_on_stderr(
    tiny_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "available", lambda: False)
    done = cli(
        "audit",
        "--model",
        tiny_folder,
        "--task",
        "greater-than",
        "--samples",
        4,
        "--circuit",
        "1.1@YY",
        "--tests",
        "faithfulness",
    )
    (folder,) = (tmp_path / "runs").iterdir()
    assert done.exit_code == 0
    assert "probability difference" in done.stdout
    assert "44 passes (11 conditions x 4 prompts)" in done.stderr
    assert done.stdout.splitlines()[-3].startswith("For a report with charts, pip install")
    assert done.stdout.splitlines()[-1].startswith("To mend the circuit: gpt2np search")
    assert not (folder / "report.html").exists()
    assert cli("report", folder).exit_code == 2


def test_users_text_stays_text_in_the_terminal_and_in_spreadsheets(tiny_folder, tmp_path):
    records = [
        r
        | {
            "prompt": HOSTILE + r["prompt"],
            "corrupt": HOSTILE + r["corrupt"],
            "template": HOSTILE + r["template"],
        }
        for r in RECORDS
    ]
    source = write_prompts(tmp_path / "p.jsonl", [*records, RECORDS[0] | {"at_X": HOSTILE}])
    common = ["--model", tiny_folder, "--prompts", source]
    outputs = [
        cli("prompts", *common),
        cli("prompts", *common, "--skip-bad-rows"),
        cli(
            "audit",
            *common,
            "--skip-bad-rows",
            "--circuit",
            f"{''.join(c for c in HOSTILE if c.isprintable() or ord(c) > 255)}: 0.0 0.1",
            "--by",
            "template",
            "--out",
            tmp_path / "run",
        ),
    ]
    assert [done.exit_code for done in outputs] == [2, 0, 0]
    assert all(
        "HYPERLINK" in done.output and not set(done.output) & set("\x1b\x9b\u202e\x07") for done in outputs
    )
    assert cli("check", tmp_path / "run").exit_code == 0
    for path in (tmp_path / "run").glob("*.csv"):
        for cell in {cell for row in csv.reader(path.read_text().splitlines()) for cell in row if cell}:
            assert cell[0].isalnum() or float(cell) <= 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("audit --circuit ioi", "either --prompts FILE or --task NAME"),
        ("audit --circuit ioi --prompts missing.csv", "no file missing.csv"),
        ("audit --circuit 0.0 --task sorting", "no task 'sorting'"),
        ("audit --circuit 0.0 --task ioi --samples 0", "samples must be"),
        ("audit --circuit 0.0 --task ioi --reference missing.csv", "cannot read missing.csv"),
        ("sweep --nodes synapses --task ioi", "not a scope"),
        ("search --task ioi --start 0.0,0.1 --size 1", "cannot grow"),
        ("study", "has no L8H10"),
        ("study --threads 0", "--threads"),
        ("verify", "for the pinned GPT-2"),
        ("check nowhere", "not a run folder"),
        ("report nowhere", "not a run folder"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_writes_nothing(
    tiny_folder, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPT2NP_MODEL", str(tiny_folder))
    done = cli(*arguments.split())
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr
    assert list(tmp_path.iterdir()) == []
