"""Each figure of a sweep means what its label says."""

import dataclasses

import numpy as np
import pytest

import gpt2np
from gpt2np import InputError, parse_nodes, parse_scope
from gpt2np.runs.maps import by_strength
from tests.check.test_check import cell, damaged, entry
from tests.plain import TENSORS, cells, logit_diff, mean_donor, plain, replaced
from tests.tiny import RECORDS


def effect(prompt, node):
    edits = replaced(cells(parse_nodes(node), prompt), plain(prompt.corrupt_tokens)[1])
    return logit_diff(plain(prompt.tokens, edits)[0], prompt) - logit_diff(plain(prompt.tokens)[0], prompt)


@pytest.mark.parametrize("sender", ["L1H2.v", "L1H2.k@S2", "L1H2.q@END"])
def test_a_path_from_a_heads_input_goes_through_that_head(tiny, prompts, sender):
    effects = []
    for prompt in prompts:
        logits, clean = plain(prompt.tokens)
        others = [node for node in parse_scope("heads", tiny.config).nodes if node.unit != "L1H2"]
        edits = replaced(cells(others, prompt), clean)
        edits += replaced(cells(parse_nodes(sender), prompt), plain(prompt.corrupt_tokens)[1])
        effects.append(logit_diff(plain(prompt.tokens, edits)[0], prompt) - logit_diff(logits, prompt))
    (record,) = gpt2np.sweep(tiny, prompts, sender, to="logits").summary["sweep"]
    assert abs(record["effect"]) > 1e-4
    assert record["effect"] == pytest.approx(np.mean(effects), abs=2e-5)


@pytest.mark.parametrize("how", ["zero", "mean", "resample", "restore"])
def test_the_direct_effect_is_the_new_values_contribution_less_the_old(tiny, prompts, how):
    expected = []
    for prompt in prompts:
        base, donor = plain(prompt.tokens)[1], plain(prompt.corrupt_tokens)[1]
        if how == "restore":
            base, donor = donor, base
        new = {"zero": 0 * base["z", 1], "mean": mean_donor(prompt, prompts)["z", 1]}.get(how, donor["z", 1])
        written = (new - base["z", 1])[-1, 2] @ TENSORS["h.1.attn.c_proj.weight"][8:12]
        stream = (base["resid", 2] + base["attn_out", 2] + base["mlp", 2])[-1, 0]
        normed = (written - written.mean()) / np.sqrt(stream.var() + 1e-5) * TENSORS["ln_f.weight"]
        expected.append(logit_diff(TENSORS["wte.weight"] @ normed, prompt))
    options = {"restore": True} if how == "restore" else {"replace": how}
    result = gpt2np.sweep(tiny, prompts, "L1H2@END L1H2@S2", direct=True, **options)
    at_end, earlier = result.summary["sweep"]
    assert at_end["direct_effect"] == pytest.approx(np.mean(expected), abs=1e-5)
    assert earlier["direct_effect"] is None
    points, line = result.chart("direct against effect").data
    assert points.x == (at_end["direct_effect"],)
    assert line.x == line.y


def test_a_metric_that_is_not_in_logits_gets_no_direct_effect(tiny):
    result = gpt2np.sweep(tiny, RECORDS, "L1H2@END", direct=True, metric="prob-diff")
    assert "direct_effect" not in result.summary["sweep"][0]
    assert "nothing responded" not in str(result)
    assert "direct against effect" not in result.charts()


def test_paths_to_receivers_are_not_held_against_the_direct_path(tiny):
    result = gpt2np.sweep(tiny, RECORDS, "L1H2@END", direct=True, to="L2H0.q")
    assert [trace.name for trace in result.chart("direct against effect").data] == ["node"]


def test_direct_attribution_needs_two_logits(tiny, prompts):
    for changes in ({"distractors": ()}, {"answers": ((5, 6),)}):
        with pytest.raises(InputError, match="answers and distractors of one token"):
            gpt2np.direct_attribution(tiny, [dataclasses.replace(prompts[0], **changes)])


@pytest.fixture(scope="module")
def by_token(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return gpt2np.sweep(tiny, RECORDS, "L1H2@END MLP0@S2..END", each_position=True, direct=True, out=out)


def test_a_node_is_patched_and_averaged_only_where_it_has_the_cell(by_token, prompts):
    short, long = prompts[::2], prompts[1::2]
    records = [record for record in by_token.summary["sweep"] if record["node"].startswith("L1H2")]
    assert [(record["node"], record.get("group"), record["prompts"]) for record in records] == [
        ("L1H2@8", 0, 3),
        ("L1H2@16", 1, 3),
        ("L1H2@END", None, 6),
    ]
    for record, own in zip(records, (short, long, prompts), strict=True):
        assert record["effect"] == pytest.approx(np.mean([effect(p, "L1H2@END") for p in own]), abs=2e-5)
    rows = by_token.values(knockout="L1H2@8") - by_token.values(replace="none")
    assert rows[::2].all() and not rows[1::2].any()


def test_named_positions_pool_the_groups(by_token, prompts):
    record = by_token.figures("sweep", node="MLP0@S2")
    assert record["effect"] == pytest.approx(np.mean([effect(p, "MLP0@S2") for p in prompts]), abs=2e-5)
    assert by_token.maps["named mlps"].axes["position"] == ["S2", "END"]
    assert by_token.maps["mlps"].axes["position"][2:4] == ["8 (short)", "12 (long)"]
    assert gpt2np.check_run(by_token.folder)


def test_each_column_shows_its_tokens_and_its_count_of_prompts(by_token):
    assert by_token.summary["columns"][0] == {
        "group": 0,
        "position": "6",
        "names": ["S2"],
        "tokens": [" John", " Henry", " Mary"],
        "distinct": 3,
        "prompts": 3,
    }
    (heat,) = by_token.chart("mlps").data
    assert heat.x == ("6 = S2: John, ...", "7: waved", "8 = END: to")
    assert "in 3 prompts: ' waved'" in heat.text[0][1]
    assert by_token.chart("mlps, long").data[0].x[1] == "13: gave"
    assert "7: ' waved'" in " ".join(by_token.details().split())
    assert "Tokens in 3 prompts" in str(by_token)


def test_a_cell_of_one_prompt_does_not_lead_a_like_cell_of_many():
    columns = [{"group": group, "position": "3", "names": []} for group in (0, 1)]
    sweep = [
        {"node": "MLP0@3", "effect": -3.0, "prompts": 1, "group": 0},
        {"node": "MLP0@3", "effect": -2.0, "prompts": 9, "group": 1},
    ]
    assert by_strength({"sweep": sweep, "columns": columns}) == sweep[::-1]


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (entry("summary.json", "columns", 0, "tokens", to=[" to"]), "columns"),
        (entry("summary.json", "groups", 0, "samples", to=[0, 1, 2]), "mixes templates"),
        (cell(7, "logit_answer", "3"), "has no such cell"),
        (entry("summary.json", "sweep", 0, "direct_effect", to=0.5), "direct_effect"),
    ],
)
def test_a_damaged_sweep_by_token_is_rejected(by_token, tmp_path, damage, named):
    assert named in damaged(by_token, damage, tmp_path)
