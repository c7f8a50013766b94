"""A new metric is a record, a line in the table, and a formula in the reference. Nothing else is touched."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np.metrics import METRICS, Metric
from tests.plain import cells, plain, replaced, softmax
from tests.tiny import cli, write_prompts


def log_odds(columns):
    return np.log(columns["p_answer"] / (1 - columns["p_answer"]))


def d_log_odds(columns):
    return {"p_answer": 1 / columns["p_answer"] / (1 - columns["p_answer"])}


@pytest.fixture(autouse=True)
def in_the_table(monkeypatch):
    metric = Metric("log-odds", "log-odds of the answer", log_odds, d_log_odds, needs=("answer",))
    monkeypatch.setitem(METRICS, metric.name, metric)
    monkeypatch.setattr("gpt2np.controls.slopes.score", lambda row, _: log_odds(row))


def formula(prompt, edits):
    p = softmax(plain(prompt.tokens, edits)[0])[list(prompt.answers)].sum()
    return np.log(p / (1 - p))


def test_a_new_metric_is_scored_and_differentiated(tiny, prompts):
    scorer, prompt = gpt2np.Scorer(tiny, prompts[:1], metric="log-odds"), prompts[0]
    edit = gpt2np.Edit("L1H2@END", "zero")
    zeroed = replaced(cells(edit.nodes, prompt))
    assert_allclose(scorer.score([gpt2np.Condition(edit)]).values, [[formula(prompt, zeroed)]], atol=1e-5)

    z = plain(prompt.tokens)[1]["z", 1][-1, 2]
    less, more = (formula(prompt, [("z", 1, -1, 2, z * share)]) for share in (1 - 1e-5, 1 + 1e-5))
    assert_allclose(scorer.estimate(edit.nodes, "zero"), [[(less - more) / 2e-5]], rtol=1e-3)


@pytest.mark.parametrize(
    "command",
    ["audit --circuit L1H2@END", "sweep --nodes mlps --method gradient", "search --scope mlps --size 1"],
)
def test_a_new_metric_runs_prints_and_draws_in_every_command(tiny_folder, tmp_path, command):
    common = [
        "--model",
        tiny_folder,
        "--prompts",
        write_prompts(tmp_path / "p.jsonl"),
        "--out",
        tmp_path / "run",
    ]
    done = cli(*command.split(), "--metric", "log-odds", *common)
    assert done.exit_code == 0
    assert "log-odds of the answer" in " ".join(done.stdout.split())
    assert "log-odds of the answer" in (tmp_path / "run" / "report.html").read_text("utf-8")
