"""Gradients and estimates against finite differences of the float64 formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpt2np import Condition, Edit, InputError, Prompt, Scorer, parse_nodes
from gpt2np.engine.gradients import estimates
from gpt2np.model import ops
from gpt2np.model.steps import Op
from gpt2np.sites import SITES
from tests.plain import TENSORS, cells, mean_donor, plain, replaced, softmax

PROMPTS = [
    Prompt("", (5, 9, 2, 7), answers=(3, 8), distractors=(4,), corrupt_tokens=(5, 6, 2, 7)),
    Prompt("", (5, 9, 1), answers=(4,), distractors=(6,), corrupt_tokens=(5, 9, 8)),
    Prompt("", (5, 3, 2, 1), answers=(2,), distractors=(9,), corrupt_tokens=(4, 3, 7, 1)),
]
SEVERAL = [Prompt("", (5, 9, 2), answers=((3, 1, 4), 8), distractors=((3, 2),), corrupt_tokens=(5, 6, 2))]


def formula(metric, prompt, edits):
    def log_p(answer):
        tokens = answer if isinstance(answer, tuple) else (answer,)
        logits = plain(prompt.tokens + tokens[:-1], edits, rows=slice(-len(tokens), None))[0]
        return np.log(softmax(logits))[np.arange(len(tokens)), tokens].sum()

    if metric == "kl":
        p, q = softmax(plain(prompt.tokens)[0]), softmax(plain(prompt.tokens, edits)[0])
        return (p * np.log(p / q)).sum()
    if metric == "loss":
        p = softmax(plain(prompt.tokens, edits, rows=slice(0, -1))[0])
        return -np.log(p[np.arange(len(p)), prompt.tokens[1:]]).mean()
    answers, distractors = (np.array([*map(log_p, side)]) for side in (prompt.answers, prompt.distractors))
    return {
        "logit-diff": answers.mean() - distractors.mean(),
        "prob-diff": np.exp(answers).sum() - np.exp(distractors).sum(),
        "logprob": np.log(np.exp(answers).sum()),
    }[metric]


def slope(metric, prompt, site, layer, direction, edits=()):
    """Along a direction [token, unit, width], from the site's value after the edits."""
    value = plain(prompt.tokens, edits)[1][site, layer].copy()
    for *place, token, unit, new in edits:
        if place == [site, layer]:
            value[token, unit] = new
    tokens = slice(len(value))
    up, down = (
        formula(metric, prompt, [*edits, (site, layer, tokens, slice(None), value + step * direction)])
        for step in (1e-5, -1e-5)
    )
    return (up - down) / 2e-5


def worst_error(model, site, metric="logit-diff", prompts=PROMPTS, condition=None):
    condition = condition or Condition()
    found = Scorer(model, prompts, metric=metric).gradients(site, condition)[site]
    rng, ours, expected = np.random.default_rng(0), [], []
    for number, gradient in enumerate(found):
        layer = 3 if site == "final" else number
        for prompt in prompts:
            mine, gradient = np.split(gradient, [len(prompt.tokens)])
            mine = mine[..., : len(mine)] if site == "pattern" else mine
            donor = plain(prompt.corrupt_tokens)[1]
            edits = [e for edit in condition.edits for e in replaced(cells(edit.nodes, prompt), donor)]
            direction = rng.standard_normal(donor[site, layer].shape)
            ours.append((mine.reshape(direction.shape) * direction).sum())
            expected.append(slope(metric, prompt, site, layer, direction, edits))
    return np.abs(np.subtract(ours, expected)).max() / np.abs(expected).max()


@pytest.mark.parametrize("site", SITES)
def test_the_gradient_at_every_site_matches_finite_differences(tiny, site):
    assert worst_error(tiny, site) < 1e-4


@pytest.mark.parametrize("prompts", [PROMPTS[:2], SEVERAL], ids=["one token", "several"])
@pytest.mark.parametrize("metric", ["logit-diff", "prob-diff", "logprob", "kl", "loss"])
def test_every_metric_has_its_gradient_under_a_condition(tiny, metric, prompts):
    condition = Condition(Edit("L1H2@END MLP0@1 L2H0.k@1 MLP1.n3@END", "resample"))
    assert worst_error(tiny, "z", metric, prompts, condition) < 1e-4


def test_a_wrong_derivative_is_caught(tiny, monkeypatch):
    wrong = Op(ops.tanh_gelu.compute, lambda gradient, x: (gradient * (x > 0),))
    monkeypatch.setattr("gpt2np.model.ops.tanh_gelu", wrong)
    assert worst_error(tiny, "z") > 1e-2


def test_gradients_at_a_position_are_those_rows_of_all(tiny, prompts):
    scorer = Scorer(tiny, prompts * 5)
    rows = tiny.start(prompts * 5).rows("S2")
    everywhere, there = scorer.gradients(["z", "neurons"]), scorer.gradients(["z", "neurons"], at="S2")
    assert there["neurons"].shape == (3, 30, 64)
    assert_allclose(there["z"], everywhere["z"][:, rows], atol=1e-6)


NODES = parse_nodes("L0H1 L1H2@END L2H0@1 L1H3.k MLP0 MLP2@END MLP1.n5 RESID1@1..END ATTN1")


@pytest.mark.parametrize("replacement", ["zero", "mean", "resample"])
def test_an_estimate_is_the_change_times_the_gradient(tiny, replacement):
    found = Scorer(tiny, PROMPTS).estimate(NODES, replacement)
    for sample, prompt in enumerate(PROMPTS):
        live = plain(prompt.tokens)[1]
        donor = {"mean": mean_donor(prompt, PROMPTS), "resample": plain(prompt.corrupt_tokens)[1]}.get(
            replacement
        )
        for node, estimate in zip(NODES, found[:, sample], strict=True):
            direction = np.zeros_like(live[node.site, node.layer])
            for site, layer, token, unit, value in replaced(cells([node], prompt), donor):
                direction[token, unit] = value - live[site, layer][token, unit]
            expected = slope("logit-diff", prompt, node.site, node.layer, direction)
            assert estimate == pytest.approx(expected, abs=2e-5), node


@pytest.mark.parametrize("room", [estimates.TASK_BYTES, 1])
@pytest.mark.parametrize("metric", ["logit-diff", "kl"])
def test_integrated_gradients_average_over_blended_embeddings(tiny, monkeypatch, metric, room):
    monkeypatch.setattr(estimates, "TASK_BYTES", room)
    found = Scorer(tiny, PROMPTS[::2], metric=metric).estimate(NODES[:5], "resample", steps=3)
    for sample, prompt in enumerate(PROMPTS[::2]):
        live, donor = plain(prompt.tokens)[1], plain(prompt.corrupt_tokens)[1]
        clean, corrupt = (TENSORS["wte.weight"][list(t)] for t in (prompt.tokens, prompt.corrupt_tokens))
        blends = [[("embedding", 0, slice(None), 0, corrupt + k / 3 * (clean - corrupt))] for k in range(3)]
        for node, estimate in zip(NODES[:5], found[:, sample], strict=True):
            direction = np.zeros_like(live[node.site, node.layer])
            for site, layer, token, unit in cells([node], prompt):
                direction[token, unit] = (donor[site, layer] - live[site, layer])[token, unit]
            slopes = [slope(metric, prompt, node.site, node.layer, direction, blend) for blend in blends]
            assert estimate == pytest.approx(np.mean(slopes), abs=2e-5), node


@pytest.mark.parametrize(
    ("options", "call", "cause"),
    [
        ({"metric": "kl"}, lambda scorer: scorer.gradients("z"), "zero in the unedited run"),
        ({"metric": lambda logits, prompt: 0}, lambda scorer: scorer.gradients("z"), "has no gradient"),
        ({}, lambda scorer: scorer.estimate("L0H0", np.ones(4)), "score an array"),
        ({}, lambda scorer: scorer.gradients("heads"), "not a site"),
        ({}, lambda scorer: scorer.estimate("L0H0", "zero", steps=5), "needs resampling"),
        ({}, lambda scorer: scorer.estimate("L0H0", "resample", steps=0), "steps must be"),
    ],
)
def test_a_gradient_that_means_nothing_is_refused(tiny, options, call, cause):
    with pytest.raises(InputError, match=cause):
        call(Scorer(tiny, PROMPTS, **options))


@pytest.mark.parametrize("replacement", ["zero", "mean", "resample"])
def test_a_mean_estimate_among_some_prompts_keeps_the_pools_of_all(tiny, prompts, replacement):
    scorer = Scorer(tiny, prompts)
    each = scorer.estimate("L0H1 L1H2@END MLP1", replacement)
    among = scorer.mean_estimate("L0H1 L1H2@END MLP1", replacement, among={1, 4})
    assert among == pytest.approx(each[:, [1, 4]].mean(axis=1), abs=1e-5)


def test_an_estimate_under_a_condition_whose_donor_is_itself_resampled(tiny):
    inner, prompt = Edit("MLP0", "resample"), PROMPTS[0]
    outer, corrupt = Edit("L1H1", Condition(inner)), plain(prompt.corrupt_tokens)[1]
    donor = plain(prompt.tokens, replaced(cells(inner.nodes, prompt), corrupt))[1]
    edits = replaced(cells(outer.nodes, prompt), donor)
    change = corrupt["mlp", 2] - plain(prompt.tokens, edits)[1]["mlp", 2]
    found = Scorer(tiny, [prompt]).estimate("MLP2", "resample", condition=Condition(outer))
    assert found.item() == pytest.approx(slope("logit-diff", prompt, "mlp", 2, change, edits), abs=2e-5)
