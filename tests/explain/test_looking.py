"""The cache, the lens, attention tables, weights and copy scores, against the float64 formula."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import Condition, Edit, InputError, read_prompts
from gpt2np.engine import caching
from gpt2np.sites import SITES
from tests.model.test_planner import POSITIONS, conditions, dense, prompt_sets
from tests.plain import TENSORS, edits_of, gelu, logit_diff, plain, softmax
from tests.tiny import RECORDS

E = TENSORS["wte.weight"].astype(np.float64)


def norm(x, name):
    scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return scaled * TENSORS[f"{name}.weight"] + TENSORS[f"{name}.bias"]


@settings(max_examples=30)
@given(prompt_sets(), conditions, st.sampled_from(POSITIONS))
def test_a_cache_under_any_condition_holds_the_dense_runs_final_stream(tiny, prompts, condition, at):
    cached = gpt2np.cache(tiny, prompts, "final", at, condition=condition)
    for number, prompt in enumerate(prompts):
        expected = dense(tiny, prompts, prompt)(condition)[1]["final", 3][prompt.span(at), 0]
        assert_allclose(cached["final", 3][cached.prompt == number], expected, atol=2e-4)


@pytest.mark.parametrize("rows", [9, caching.ROWS])
def test_every_site_is_cached_with_each_rows_prompt_position_and_token(tiny, monkeypatch, rows):
    monkeypatch.setattr(caching, "ROWS", rows)
    prompts = read_prompts(RECORDS, tiny.tokenizer, bos=True)
    cached = gpt2np.cache(tiny, prompts, SITES, "S2..END")
    assert len(cached.token) == 3 * 3 + 3 * 5
    for row, (number, position) in enumerate(zip(cached.prompt, cached.position, strict=True)):
        assert cached.token[row] == prompts[number].tokens[position]
        for (site, layer), values in plain(prompts[number].tokens)[1].items():
            found = cached[site, layer][row]
            found = found[:, : len(values)] if site == "pattern" else found
            assert_allclose(found.ravel(), values[position].ravel(), atol=1e-4)
    assert cached["neurons"].shape == (3, 24, 64)


def test_a_cache_shows_a_site_after_its_edit_and_a_corrupt_runs_own_tokens(tiny, prompts):
    condition = Condition(Edit("MLP1.n3@END", 7), corrupt=True)
    cached = gpt2np.cache(tiny, prompts, ("neurons", 1), condition=condition)
    assert (cached["neurons", 1][:, 3] == 7).sum() == len(prompts)
    assert cached.token.tolist() == [token for prompt in prompts for token in prompt.corrupt_tokens]
    with pytest.raises(InputError, match="was not cached"):
        cached["neurons"]


def test_the_lens_unembeds_each_layers_stream_and_ends_at_the_output(tiny, prompts):
    edit = Edit("L0H1", "zero")
    lens = gpt2np.logit_lens(tiny, prompts, top=3, condition=Condition(edit))
    for row, prompt in enumerate(prompts):
        output, seen = plain(prompt.tokens, edits_of(edit, prompt))
        for layer in range(4):
            logits = output if layer == 3 else norm(seen["resid", layer][-1, 0], "ln_f") @ E.T
            assert lens.top[layer, row].tolist() == np.argsort(-logits)[:3].tolist()
            assert_allclose(lens.probability[layer, row], np.sort(softmax(logits))[:-4:-1], rtol=1e-3)
            assert_allclose(lens.scores["logit_diff"][layer, row], logit_diff(logits, prompt), atol=1e-4)
            assert_allclose(lens.scores["p_answer"][layer, row], softmax(logits)[prompt.answers], rtol=1e-3)
    assert_allclose(lens.logits(3)[-1], output, atol=1e-4)
    assert_allclose(lens.table["logit_diff"], lens.scores["logit_diff"].mean(axis=1))


def test_the_lens_of_a_text_has_a_row_for_each_token_and_no_scores(tiny, prompts):
    assert gpt2np.logit_lens(tiny, prompts[0]).top.shape == (4, 1, 5)
    lens = gpt2np.logit_lens(tiny, "a b c", at=None)
    assert (lens.top.shape, lens.scores, list(lens.table)) == ((4, 3, 5), {}, ["layer", "likeliest"])


@pytest.mark.parametrize("bos", [False, True])
def test_the_attention_table_is_the_mean_weight_on_each_named_position(tiny, bos):
    prompts = read_prompts(RECORDS, tiny.tokenizer, bos=bos)
    table = gpt2np.attention_table(tiny, prompts, at="S2")
    rows = [plain(p.tokens)[1]["pattern", 1][p.positions["S2"] + bos, 2] for p in prompts]
    head = table["head"].index("L1H2")
    on_io = [row[p.positions["IO"] + bos] for row, p in zip(rows, prompts, strict=True)]
    assert table["IO"][head] == pytest.approx(np.mean(on_io), abs=1e-5)
    assert table["BOS" if bos else "0"][head] == pytest.approx(np.mean([row[0] for row in rows]), abs=1e-5)
    assert_allclose(sum(table[name] for name in list(table)[1:]), 1, atol=1e-5)
    assert table.top("IO", 2)["IO"].tolist() == sorted(table["IO"])[:-3:-1]


def test_a_heads_weights_rebuild_its_pattern_and_its_output(tiny):
    tokens, head = (5, 9, 2, 7), gpt2np.head_weights(tiny, "L1H2")
    seen = plain(tokens)[1]
    stream = seen["resid", 1][:, 0]
    x = norm(stream, "h.1.ln_1")
    pattern = softmax((x[-1] @ head.W_Q + head.b_Q) @ (x @ head.W_K + head.b_K).T / 2)
    assert_allclose(pattern, seen["pattern", 1][-1, 2], atol=1e-6)
    output = seen["z", 1][-1, 2] @ TENSORS["h.1.attn.c_proj.weight"][8:12]
    assert_allclose(pattern @ head.write(stream), output, atol=1e-5)

    q, k, v = (TENSORS["h.1.attn.c_attn.weight"][:, 16 * n + 8 : 16 * n + 12] for n in range(3))
    o, a = TENSORS["h.1.attn.c_proj.weight"][8:12], tiny.tokenizer.encode(" a")[0]
    assert_allclose(head.ov([" a", 3]), E[[a, 3]] @ v @ o @ E.T, atol=1e-5)
    assert_allclose(head.qk(" a", [3, 4]), E[[a]] @ q @ k.T @ E[[3, 4]].T, atol=1e-5)
    assert_allclose([head.W_OV, head.W_QK], [v @ o, q @ k.T], atol=1e-6)


def test_a_neurons_logits_are_what_it_adds_at_the_final_norms_scale(tiny):
    neuron = gpt2np.neuron_weights(tiny, "MLP2.n5")
    (before, seen), (after, raised) = (
        plain((5, 9), edits) for edits in ([], [("neurons", 2, 1, 5, lambda old: old + 1)])
    )
    bias = E @ TENSORS["ln_f.bias"]
    scales = [np.sqrt(each["final", 3][1].var() + 1e-5) for each in (seen, raised)]
    assert_allclose(neuron.logits(), (after - bias) * scales[1] - (before - bias) * scales[0], atol=1e-5)
    x = norm(seen["mlp_in", 2][1, 0], "h.2.ln_2")
    assert gelu(x @ neuron.W_in + neuron.b_in) == pytest.approx(seen["neurons", 2][1, 5, 0])


def test_a_copy_score_counts_the_tokens_that_a_head_writes_among_the_top(tiny, prompts):
    found = gpt2np.copy_scores(tiny, prompts, None, "L2H1@END", top=20_000)
    ranks = []
    for prompt in prompts:
        x = norm(plain(prompt.tokens)[1]["resid", 1][:, 0], "h.2.ln_1")
        v = (x @ TENSORS["h.2.attn.c_attn.weight"] + TENSORS["h.2.attn.c_attn.bias"])[:, 36:40]
        for token, written in zip(prompt.tokens, v @ TENSORS["h.2.attn.c_proj.weight"][4:8], strict=True):
            ranks.append(
                [np.argsort(-E @ norm(x, "ln_f")).tolist().index(token) for x in (written, -written)]
            )
    assert [found["copy"][0], found["negative"][0]] == (np.array(ranks) < 20_000).mean(axis=0).tolist()


def test_a_chart_has_a_panel_for_each_head_and_keeps_tokens_as_text(tiny):
    chart = gpt2np.attention_chart(tiny, "a <b> c", heads="L1H2 L0H*")
    assert [trace.name for trace in chart.data] == ["L1H2", "L0H0", "L0H1", "L0H2", "L0H3"]
    expected = plain(tiny.tokenizer.encode("a <b> c"))[1]["pattern", 0][:, 3]
    assert_allclose(chart.data[-1].z, expected, atol=1e-5)
    assert "<" not in "".join(chart.data[0].x)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m, p: gpt2np.cache(m, p, "heads"), "not a site"),
        (lambda m, p: gpt2np.cache(m, p, ("z", 3)), "from 0 to 2, not 3"),
        (lambda m, p: gpt2np.cache(m, p, []), "no sites"),
        (lambda m, p: gpt2np.cache(m, p, "z", at="VERB"), "no position VERB"),
        (lambda m, p: gpt2np.cache(m, p, "z", references=p), "for the mean"),
        (lambda m, p: gpt2np.attention_table(m, p, to="VERB"), "no position VERB"),
        (lambda m, p: gpt2np.attention_chart(m, "a b"), "name a layer"),
        (lambda m, p: gpt2np.attention_chart(m, "a b", 1, 4), "no L1H4"),
        (lambda m, p: gpt2np.head_weights(m, "MLP1"), "not a head"),
        (lambda m, p: gpt2np.head_weights(m, "L1H*"), "one node at a time"),
        (lambda m, p: gpt2np.head_weights(m, "L1H1").ov("Mary and"), "not one token"),
        (lambda m, p: gpt2np.head_weights(m, "L1H1").ov(range(50257)), "too large a slice"),
    ],
)
def test_what_cannot_be_looked_at_is_refused(tiny, prompts, call, cause):
    with pytest.raises(InputError, match=cause):
        call(tiny, prompts)


def test_a_cache_over_the_limit_is_refused_before_any_work(gpt2):
    with pytest.raises(InputError, match="over the limit of 32 GB"):
        gpt2np.cache(gpt2, [[1] * 1000] * 300, "neurons")
