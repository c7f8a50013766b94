"""Attribution under a condition, sweeps of patterns, and a result's tables."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import Condition, Edit, InputError, Scorer
from tests.model.test_planner import conditions, prompt_sets
from tests.plain import TENSORS, edits_of, logit_diff, plain
from tests.tiny import RECORDS, cli, write_prompts


@settings(max_examples=30)
@given(prompt_sets(), conditions)
def test_the_parts_add_up_to_the_logit_difference_under_any_condition(tiny, prompts, condition):
    parts = gpt2np.direct_attribution(tiny, prompts, condition=condition, neurons=1)
    expected = Scorer(tiny, prompts).score([condition], vocabulary=False).values[0]
    assert_allclose(parts["logit_diff"].sum(axis=0), expected, atol=2e-4)


def test_each_part_under_a_condition_is_its_output_at_that_runs_scale(tiny, prompts):
    vector = np.linspace(-1, 1, 16)
    zeroed, added = Edit("L1H2@END", "zero"), Edit("RESID2@END", add=vector)
    parts = gpt2np.direct_attribution(tiny, prompts, condition=Condition(zeroed, added), neurons=[2])
    for sample, prompt in enumerate(prompts):
        edits = edits_of(zeroed, prompt) + edits_of(added, prompt, None, "add", lambda _: vector)
        seen = plain(prompt.tokens, edits)[1]
        outputs = {
            "L1H2": np.zeros(16),
            "L2H1": seen["z", 2][-1, 1] @ TENSORS["h.2.attn.c_proj.weight"][4:8],
            "MLP1": seen["mlp", 1][-1, 0],
            "MLP2.n7": seen["neurons", 2][-1, 7] * TENSORS["h.2.mlp.c_proj.weight"][7],
            "edits": vector,
        }
        for name, x in outputs.items():
            normed = (x - x.mean()) / np.sqrt(seen["final", 3][-1].var() + 1e-5) * TENSORS["ln_f.weight"]
            found = parts["logit_diff"][parts.index(part=name), sample]
            assert found == pytest.approx(logit_diff(TENSORS["wte.weight"] @ normed, prompt), abs=1e-4), name


def test_ablating_heads_keeps_the_parts_so_that_self_repair_is_a_subtraction(tiny, prompts):
    after = gpt2np.direct_attribution(tiny, prompts, condition=Condition(Edit("L1H2 MLP0@END", "mean")))
    assert after.labels == gpt2np.direct_attribution(tiny, prompts).labels
    with pytest.raises(InputError, match="from 0 to 2, not True"):
        gpt2np.direct_attribution(tiny, prompts, neurons=True)


def test_a_sweep_of_patterns_has_a_map_for_each_key_and_checks(tiny, tiny_folder, prompts, tmp_path):
    file, nodes = write_prompts(tmp_path / "p.jsonl"), "heads.pattern.IO@END,L1H*.pattern.S1@END"
    out = tmp_path / "run"
    done = cli(
        "sweep",
        "--model",
        tiny_folder,
        "--prompts",
        file,
        "--nodes",
        nodes,
        "--replace",
        "zero",
        "--out",
        out,
    )
    assert "Effect of attention to IO" in done.output
    assert "IO is the mention of the answer" in " ".join(done.output.split())
    maps = gpt2np.open_run(out).maps
    for keys in ("IO", "S1"):
        edit = Edit(f"L1H2.pattern.{keys}@END", "zero")
        effects = [logit_diff(plain(p.tokens, edits_of(edit, p))[0] - plain(p.tokens)[0], p) for p in prompts]
        assert maps[f"pattern.{keys}"].values[1, 2] == pytest.approx(np.mean(effects), abs=1e-5)
    assert gpt2np.check_run(out)


def test_a_pattern_reaches_the_logits_through_its_own_head(tiny):
    result = gpt2np.sweep(tiny, RECORDS, "L1H2.pattern@END L1H2@END", replace="zero", to="logits")
    pattern, head = result.table("sweep")["effect"]
    assert pattern == pytest.approx(head, abs=1e-5)
    assert abs(head) > 1e-3


def test_every_table_of_every_kind_of_run_goes_into_pandas(runs):
    pandas = pytest.importorskip("pandas")
    for result in runs.values():
        with pytest.raises(InputError, match="it has scores") as refusal:
            result.table("nothing")
        for name in str(refusal.value).partition("it has ")[2].split(", "):
            table = result.table(name)
            assert list(pandas.DataFrame(table)) == list(table)
            assert repr(table).startswith(name)
        saved = pandas.read_csv(result.folder / "scores.csv", keep_default_na=False)
        ours = pandas.DataFrame(result.table("scores"))
        pandas.testing.assert_frame_equal(ours.drop(columns="D"), saved, check_dtype=False)
        assert_allclose(ours["D"][: len(RECORDS)], result.row_values(result.scores.labels[0]))
