import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import InputError
from gpt2np.model import kernels
from gpt2np.model.forward import forward, unembed
from gpt2np.sites import SITES
from tests.plain import TENSORS, gelu, plain, softmax
from tests.tiny import RECORDS, write_checkpoint

USUAL = ("resid", "q", "k", "v", "z", "attn_out", "mlp")


def test_gelu_is_the_tanh_form_to_float32_precision():
    x = np.concatenate([np.linspace(-30, 30, 200_001), [-1e20, -1e4, 1e4, 1e12]]).astype(np.float32)[None]
    out = x.copy()
    kernels.tanh_gelu(out, np.zeros(x.size, np.float32))
    assert_allclose(out, gelu(x.astype(np.float64)), rtol=3e-7, atol=1e-7)


def test_exp_is_within_two_float32_steps():
    x = np.linspace(-60, 0, 100_001, dtype=np.float32)[:, None]
    total = np.zeros(len(x))
    kernels.add_exponentials(x, np.zeros(len(x), np.float32), total)
    assert_allclose(total, np.exp(x[:, 0].astype(np.float64)), rtol=2.4e-7)


def test_a_nan_is_not_swallowed(tiny):
    run = tiny.start(["one two three"], at="END")
    run.z(0)[0, 1, 2] = np.nan
    with pytest.raises(InputError, match="not a finite number"):
        run.logits()


def test_every_site_and_pattern_matches_the_formula(tiny, prompts):
    run, seen = tiny.start(prompts), [plain(prompt.tokens)[1] for prompt in prompts]
    for layer in range(3):
        for site in USUAL:
            expected = np.concatenate([each[site, layer] for each in seen])
            assert_allclose(getattr(run, site)(layer).reshape(expected.shape), expected, atol=1e-4)
            if site == "z":
                first = len(prompts[0].tokens)
                assert_allclose(run.pattern(layer)[:first, :, :first], seen[0]["pattern", layer], atol=1e-5)
                assert not run.pattern(layer)[:first, :, first:].any()
    assert_allclose(run.logits(), [plain(prompt.tokens)[0] for prompt in prompts], atol=1e-4)


def test_patterns_at_end_cover_the_hidden_rows(tiny, prompts):
    pattern = tiny.start(prompts, at="END").pattern(1)
    for row, prompt in zip(pattern, prompts, strict=True):
        assert_allclose(row[:, : len(prompt.tokens)], plain(prompt.tokens)[1]["pattern", 1][-1], atol=1e-5)


@pytest.mark.parametrize("at", [None, "S2", "S1..END"])
@pytest.mark.parametrize("site", SITES)
def test_an_assignment_is_the_intervention(tiny, prompts, site, at):
    run = tiny.start(prompts, at=at, open=site)
    layer, unit = {"embedding": 0, "final": 3}.get(site, 1), 2 if SITES[site].units else 0
    position = "END" if site == "final" and at != "S2" else "S2"
    run.site(site, layer)[(run.rows(position), unit) if unit else run.rows(position)] = value = (
        0.3
        if site in ("pattern", "neurons")
        else np.linspace(-1, 1, 4 if site in ("q", "k", "v", "z") else 16)
    )
    expected = [
        plain(p.tokens, [(site, layer, p.positions.get(position, -1), unit, value)])[0] for p in prompts
    ]
    assert_allclose(run.logits(), expected, atol=1e-4)
    assert (np.abs(run.logits() - tiny.logits(prompts)).max() > 1e-3) == ((site, at) != ("final", "S2"))


def test_the_block_runs_as_plain_numpy_on_arrays(tiny, prompts):
    tokens = np.array(prompts[0].tokens)
    final = forward(tiny.weights, tokens, np.arange(len(tokens)), lambda layer, name, x: x)
    assert_allclose(unembed(tiny.weights, final)[-1], plain(prompts[0].tokens)[0], atol=1e-4)


def test_opening_every_site_changes_nothing_and_each_holds_its_formula(tiny, prompts):
    run, (logits, seen) = tiny.start(prompts[:1], open=SITES), plain(prompts[0].tokens)
    assert {site for _, site in run.places} == set(SITES)
    for layer, site in run.places:
        assert_allclose(run.site(site, layer).reshape(seen[site, layer].shape), seen[site, layer], atol=1e-4)
    assert_allclose(run.logits()[0], logits, atol=1e-4)


def test_a_closed_site_leaves_no_step_and_says_how_to_open_it(tiny):
    run = tiny.start(["a b"])
    assert {site for _, site in run.places} == set(USUAL)
    with pytest.raises(InputError, match=r"open=\['neurons'\]"):
        run.neurons(0)
    with pytest.raises(InputError, match="not a site"):
        tiny.start(["a b"], open="heads")


def test_q_k_and_v_and_their_inputs_are_live_together_in_any_order(tiny):
    run = tiny.start([[1, 2, 3]], open=["q_in", "v_in", "pattern"])
    run.v_in(1)[:, 0] = 1
    v, k = run.v(1), run.k(1)
    run.q_in(1)[:, 1] = 2
    run.q(1)[:, 2], k[:, 3], v[:, 3] = 3, 4, 5
    values = [("v_in", 0, 1), ("q_in", 1, 2), ("q", 2, 3), ("k", 3, 4), ("v", 3, 5)]
    logits, seen = plain([1, 2, 3], [(site, 1, slice(None), head, value) for site, head, value in values])
    run.z(1)
    assert_allclose(run.pattern(1), seen["pattern", 1], atol=1e-5)
    assert not run.pattern(1).flags.writeable
    assert_allclose(run.logits()[0], logits, atol=1e-4)


def test_identical_prompts_keep_rows_of_their_own(tiny):
    run = tiny.start(["a b c"] * 2, at="END")
    run.z(0)[1] = 0
    assert_allclose(run.logits()[0], tiny.logits("a b c")[0], atol=1e-5)
    assert np.abs(run.logits()[0] - run.logits()[1]).max() > 1e-2


def test_a_short_and_a_long_prompt_score_the_same_together_and_alone(gpt2):
    ids = [list(range(1000, 1005)), list(range(2000, 2040))]
    assert_allclose(gpt2.logits(ids), np.concatenate([gpt2.logits([each]) for each in ids]), atol=1e-3)


def test_zeroing_a_head_equals_zeroing_its_rows_of_c_proj(tiny, tmp_path):
    weight = TENSORS["h.1.attn.c_proj.weight"].copy()
    weight[2 * 4 : 3 * 4] = 0
    cut = gpt2np.load(write_checkpoint(tmp_path / "cut", TENSORS | {"h.1.attn.c_proj.weight": weight}))
    run = tiny.start(["the cat sat on the"])
    run.z(1)[:, 2] = 0
    assert_allclose(run.row_logits(), cut.start(["the cat sat on the"]).row_logits(), atol=1e-5)


def test_the_cursor_only_moves_forward(tiny):
    run = tiny.start(["a b"])
    z = run.z(0)
    before = z.copy()
    run.mlp(1)
    assert (z == before).all()
    with pytest.raises(ValueError, match="read-only"):
        z[0] = 0
    with pytest.raises(InputError, match="forward only"):
        run.z(1)
    with pytest.raises(InputError, match="layers 0 to 2"):
        run.z(3)


def test_hidden_rows_cannot_be_asked_for(tiny, prompts):
    with pytest.raises(InputError, match="hides its rows at S2"):
        tiny.start(prompts, at="END").rows("S2")


def test_weights_cannot_be_changed(tiny):
    with pytest.raises(ValueError, match="read-only"):
        tiny.weights.layers[0].q.weight[0] = 0


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([], "no prompts"),
        ([""], "no prompt"),
        ([[50257]], "outside"),
        ([[-1]], "outside"),
        ([[1] * 97], "limit of 96"),
        ([[1.5]], "token ids"),
        (["\ud800"], "Unicode"),
    ],
)
def test_bad_prompts_are_refused(tiny, bad, cause):
    with pytest.raises(InputError, match=cause):
        tiny.start(bad)


def test_predict_gives_the_likeliest_tokens(tiny):
    p = softmax(plain(tiny.tokenizer.encode("Hello there"))[0])
    best = np.argsort(-p)[:3]
    tokens, probabilities = zip(*tiny.predict("Hello there", top=3), strict=True)
    assert list(tokens) == tiny.tokenizer.pieces(best)
    assert_allclose(probabilities, p[best], rtol=1e-4)


def test_prompts_start_their_own_corrupt_run_and_name_their_keys_with_bos(tiny):
    prompts = gpt2np.read_prompts(RECORDS, tiny.tokenizer, bos=True)
    run = tiny.start(prompts, corrupt=True)
    z = run.z(0)[run.rows("S2")]
    attention = run.pattern(1)[run.rows("END"), 3, run.keys("IO")]
    for number, prompt in enumerate(prompts):
        seen = plain(tiny.tokenizer.encode("<|endoftext|>" + prompt.corrupt))[1]
        assert_allclose(z[number], seen["z", 0][1 + prompt.positions["S2"]], atol=1e-5)
        assert_allclose(attention[number], seen["pattern", 1][-1, 3, 1 + prompt.positions["IO"]], atol=1e-5)
    with pytest.raises(InputError, match="no corrupt prompt"):
        tiny.start(["a b"], corrupt=True)


def test_a_pair_of_another_length_keeps_only_the_positions_in_their_common_ending(tiny):
    prompt = gpt2np.Prompt("", (1, 2, 3), corrupt_tokens=(4, 5, 2, 3), positions={"A": 0, "B": 1})
    run = tiny.start([prompt], corrupt=True)
    assert run.keys("B").tolist() == [2]
    with pytest.raises(InputError, match="no position A"):
        run.keys("A")
