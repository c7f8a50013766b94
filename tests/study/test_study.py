"""The real GPT-2 against published figures and stored PyTorch values."""

import json
import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gpt2np
from gpt2np.families.weights import Linear
from gpt2np.model import assign, kernels, ops
from tests.tiny import cli

PUBLISHED = {  # F(M), F(C*) under zero and the mean, and their top-1 counts
    "old/old": (4.446, 0.125, 2.608, 64, 0, 24),
    "new/old": (2.947, 0.061, 1.688, 64, 0, 0),
    "old/new": (3.877, 0.115, 1.976, 56, 0, 15),
    "new/new": (2.479, 0.046, 1.287, 53, 0, 0),
}


@pytest.mark.parametrize("group", PUBLISHED)
def test_the_published_table_comes_out(study, group):
    zero, mean = (study.figures(replace=kind, group=group)["systems"] for kind in ("zero", "mean"))
    systems = zero["full"], zero["circuit"], mean["circuit"]
    assert (*(round(s["F"], 3) for s in systems), *(s["top1"] for s in systems)) == PUBLISHED[group]
    assert study.figures("completeness", replace="mean", group=group)["largest"] == "L9H9@END"


def test_the_published_details_come_out_sample_46_included(study):
    found = study.figures(replace="mean", group="old/old")
    worst = found["worst"][0]
    assert [round(x, 3) for x in (found["E"], found["R"], worst["full"], worst["circuit"])] == [
        1.838,
        2.053,
        5.656,
        -0.455,
    ]
    assert (worst["sample"], study.prompts[46]["answers"]) == (46, [" Amanda"])
    knockouts = study.figures("completeness", replace="mean", group="old/old")["knockouts"]
    (without_c,) = (k for k in knockouts if k["knockout"] == "L9H9@END")
    assert [round(without_c[key], 3) for key in ("full", "kept", "G", "top1_full", "top1_kept")] == [
        3.975,
        0.415,
        3.559,
        63,
        5,
    ]
    assert [record["agrees"] for record in study.summary["published"]] == [True] * 38


def test_the_study_has_its_passes_and_controls_within_its_arithmetic(study):
    assert study.scores["top1"].shape == (31, 256)
    assert len(study.references) == 24
    assert study.means["z"].shape == (4, 12, 768)
    of_the_protocol, of_the_reference = study.summary["controls"][:5], study.summary["controls"][5:]
    assert (len(of_the_reference), study.summary["unchecked"]) == (6, [])
    assert [control["passes"] for control in of_the_protocol] == [256, 256, 256, 256, 0]
    empty, own, *routes, unchanged = (control["max_error"] for control in of_the_protocol)
    assert empty == own == unchanged == 0
    assert all(0 < error < 1e-3 for error in routes)  # a second route rounds differently, so it really ran
    assert 1 < study.info["tflop"] <= 1.4
    assert gpt2np.check_run(study.folder)


def test_a_fault_in_the_patching_fails_a_control_and_exits_1(gpt2, monkeypatch, tmp_path):
    monkeypatch.setattr(gpt2np, "load", lambda *_: gpt2, raising=False)
    monkeypatch.setattr(assign, "assign", lambda live, edits: None)
    done = cli("study", "--smoke", "--out", tmp_path)
    assert done.exit_code == 1
    assert "A CONTROL FAILED" in done.stdout
    assert "second route, zero" in [
        c["name"] for c in json.loads((tmp_path / "summary.json").read_text())["controls"] if not c["holds"]
    ]
    assert not gpt2np.check_run(tmp_path)


def test_only_the_whole_study_on_the_pinned_model_is_compared(gpt2):
    other = replace(gpt2, identity=replace(gpt2.identity, sha256={}))
    assert gpt2np.run_study(gpt2, smoke=True).summary["published"] == []
    assert "this is not the pinned GPT-2" in str(gpt2np.run_study(other))


def test_this_machine_gives_pytorchs_numbers():
    done = cli("verify", "--model", "openai-community/gpt2")
    assert done.exit_code == 0
    assert done.stdout.count(" yes") == 22


def failing(model):
    return [comparison.name for comparison in gpt2np.verify_machine(model) if not comparison.holds]


def test_the_stored_values_catch_a_swapped_head(gpt2):
    layers = list(gpt2.weights.layers)
    rows = layers[9].attn_out.weight.reshape(12, 64, -1)[[*range(8), 9, 8, 10, 11]].reshape(768, -1)
    layers[9] = replace(layers[9], attn_out=Linear(rows, layers[9].attn_out.bias))
    assert "logits, 1 to 1,024 tokens" in failing(
        replace(gpt2, weights=replace(gpt2.weights, layers=tuple(layers)))
    )


def test_the_stored_values_catch_a_wrong_derivative(gpt2, monkeypatch):
    monkeypatch.setattr(kernels, "d_softmax", lambda pattern, scale, expected, gradient: gradient.fill(0))
    assert failing(gpt2) == [
        "the gradient at every head",
        "the gradient at every token",
        "edges, by the reference: a gradient, by finite difference",
    ]


def test_the_stored_values_catch_the_exact_gelu(gpt2, monkeypatch):
    grid = np.linspace(-8, 8, 20_001)
    normal_cdf = [(1 + math.erf(x / math.sqrt(2))) / 2 for x in grid]

    def exact_gelu(hidden, bias):
        hidden += bias
        hidden *= np.interp(hidden, grid, normal_cdf)

    monkeypatch.setattr(kernels, "tanh_gelu", exact_gelu)
    monkeypatch.setitem(ops._KERNEL_OF, ops.tanh_gelu, exact_gelu)  # for the fused MLP
    assert "logits, 1 to 1,024 tokens" in failing(gpt2)


@pytest.mark.skipif(
    "AUTO_CIRCUIT_DATA" not in os.environ,
    reason="set AUTO_CIRCUIT_DATA to the folder with auto-circuit's IOI files",
)
@pytest.mark.parametrize(
    ("file", "bos", "recorded"),
    [
        ("ABBA_template_0", False, 86.4917),
        ("ABBA_template_0", True, 89.9348),
        ("BABA_template_4", False, 142.0835),
        ("BABA_template_4", True, 154.6707),
    ],
)
def test_the_ioi_circuit_gives_the_figures_recorded_from_the_papers_code(gpt2, file, bos, recorded):
    path = Path(os.environ["AUTO_CIRCUIT_DATA"], f"ioi_{file}.json")
    result = gpt2np.audit(gpt2, path, "ioi", replace="mean", tests="faithfulness", bos=bos)
    assert 100 * result.figures()["ratio"] == pytest.approx(recorded, abs=0.01)


def test_greater_than_scores_about_what_its_paper_reports(gpt2):
    prompts = gpt2np.read_prompts(gpt2np.task("greater-than", gpt2.tokenizer), gpt2.tokenizer, bos=True)
    assert gpt2np.Scorer(gpt2, prompts, metric="prob-diff").score(
        [gpt2np.Condition()]
    ).values.mean() == pytest.approx(0.81, abs=0.06)
