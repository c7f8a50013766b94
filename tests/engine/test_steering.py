"""Edits of patterns and by arrays. tests/model/test_planner.py scores them at random against the formula."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpt2np import Condition, Edit, InputError, Prompt, Scorer, parse_nodes, parse_scope, read_circuit
from gpt2np.circuits.nodes import spell
from tests.engine.test_gradients import PROMPTS, SEVERAL, formula
from tests.plain import edits_of, logit_diff, mean_donor, plain
from tests.tiny import python

U, V = np.random.default_rng(0).standard_normal((2, 16))


def test_a_pattern_is_spelt_by_its_head_its_keys_and_its_query(tiny):
    nodes = parse_nodes("l1h2.Pattern.io@end 1.2.pattern.s1..s2 a1.h2.pattern@3 L1H2.pattern.S1+1@S2")
    assert spell(nodes) == "L1H2.pattern.IO@END L1H2.pattern.S1..S2 L1H2.pattern@3 L1H2.pattern.S1+1@S2"
    scope = parse_scope("Heads.pattern.io@END l1h*.pattern", tiny.config)
    assert (scope.name, len(scope.nodes)) == ("heads.pattern.IO@END,L1H*.pattern", 16)
    for text in ("MLP1.pattern", "L1H2.q.pattern.IO", "L1H2.pattern.", "mlps.pattern", "L1H2.patterns"):
        with pytest.raises(InputError):
            parse_scope(text, tiny.config)


def test_a_knockout_leaves_the_other_weights_as_they_were(tiny, prompts):
    found = Scorer(tiny, prompts).score([Condition(Edit("L1H2.pattern.IO@END", "zero"))]).values[0]
    run = tiny.start(prompts, at="END", open="pattern")
    run.pattern(1)[np.arange(len(prompts)), 2, run.keys("IO")] = 0
    assert_allclose(found, list(map(logit_diff, run.logits(), prompts, strict=True)), atol=1e-5)


@pytest.mark.parametrize("replacement", ["mean", "resample"])
def test_a_patterns_donor_must_be_as_long_as_its_prompt(tiny, replacement):
    unequal = [Prompt("", (5, 9, 2), answers=(3,), distractors=(4,), corrupt_tokens=(5, 6, 7, 2))]
    Scorer(tiny, unequal).score([Condition(Edit("L1H2@END", replacement))])
    with pytest.raises(InputError, match="@END"):
        Scorer(tiny, unequal).score([Condition(Edit("L1H2.pattern.END@END", replacement))])


def test_a_knockout_finds_its_key_in_a_prompt_whose_pair_is_longer(tiny):
    prompt = Prompt("", (5, 9, 2), answers=(3,), distractors=(4,), corrupt_tokens=(5, 6, 7, 9, 2))
    edit = Edit("L1H2.pattern.END-1@END", "zero")
    expected = plain(prompt.tokens, edits_of(edit, prompt))[0]
    found = Scorer(tiny, [prompt]).score([Condition(edit)]).values
    assert_allclose(found, logit_diff(expected, prompt), atol=1e-5)


def test_a_knockout_with_no_position_covers_the_tokens_of_an_answer(tiny):
    edits = [("pattern", 1, slice(None), 2, lambda old: old * (np.arange(old.shape[1]) != 1))]
    found = Scorer(tiny, SEVERAL).score([Condition(Edit("L1H2.pattern.1", "zero"))]).values
    assert_allclose(found, formula("logit-diff", SEVERAL[0], edits), atol=1e-5)


@pytest.mark.parametrize("replacement", ["zero", "mean", "resample"])
def test_a_position_that_is_left_open_covers_the_tokens_of_an_answer(tiny, replacement):
    def score(*parts):
        return (
            Scorer(tiny, SEVERAL).score([Condition(Edit(each, replacement)) for each in parts]).values[:, 0]
        )

    edges = [read_circuit(f"MLP0->MLP1{at}", tiny.config).edges for at in ("@0..", "", "@0..END")]
    for parts in (["MLP1@0..", "MLP1", "MLP1@0..END"], edges):
        onward, everywhere, within_prompt = (score(each)[0] for each in parts)
        assert onward == pytest.approx(everywhere, abs=1e-5)
        assert abs(onward - within_prompt) > 1e-3
    if replacement == "zero":
        expected = formula("logit-diff", SEVERAL[0], [("mlp", 1, slice(2, None), 0, 0)])
        assert_allclose(score("MLP1@END.."), expected, atol=1e-5)


def test_a_position_that_is_left_open_is_spelt_back():
    assert spell(parse_nodes("mlp0@end.. L1H2.pattern.s2-1..@3..")) == "MLP0@END.. L1H2.pattern.S2-1..@3.."
    for text in ("MLP0@..", "MLP0@..END", "MLP0@END...", "MLP0@S2..END.."):
        with pytest.raises(InputError, match="not a position"):
            parse_nodes(text)


def test_an_edit_takes_a_list_of_names():
    assert Edit(["L1H2@END", *parse_nodes("MLP0")], 0) == Edit("L1H2@END MLP0", 0)


def test_a_missing_key_is_refused(tiny, prompts):
    with pytest.raises(InputError, match="no position VERB"):
        Scorer(tiny, prompts).score([Condition(Edit("L1H2.pattern.VERB@END", "zero"))])


@pytest.mark.parametrize("replacement", ["zero", "mean", "resample"])
def test_a_patterns_estimate_is_the_slope_toward_its_replacement(tiny, replacement):
    nodes = parse_nodes("L1H2.pattern.1@END L1H2.pattern L0H1.pattern.0..1 L2H3.pattern.END@END")
    found = Scorer(tiny, PROMPTS).estimate(nodes, replacement)
    for sample, prompt in enumerate(PROMPTS):
        donors = {"mean": mean_donor(prompt, PROMPTS), "resample": plain(prompt.corrupt_tokens)[1]}
        for node, estimate in zip(nodes, found[:, sample], strict=True):
            whole = edits_of(Edit([node], replacement), prompt, donors.get(replacement))
            little = [(*at, lambda old, new=new: old + 1e-6 * (new(old) - old)) for *at, new in whole]
            slope = (formula("logit-diff", prompt, little) - formula("logit-diff", prompt, [])) / 1e-6
            assert estimate == pytest.approx(slope, abs=2e-5), node


def test_gradients_pass_back_through_steering_in_reverse_order(tiny):
    steps = [("add", U), ("project_out", V), ("project_out", U), ("add", V)]
    edits = [Edit("RESID2@1..END", **{how: array}) for how, array in steps]
    assigned, knocked = Edit("MLP1@END", U), Edit("L1H2.pattern.1", "zero")
    found = Scorer(tiny, PROMPTS[:1]).gradients("resid", Condition(*edits, assigned, knocked))["resid"][1]
    by_hand = edits_of(assigned, PROMPTS[0], array=lambda _: U) + edits_of(knocked, PROMPTS[0])
    for edit, (how, array) in zip(edits, steps, strict=True):
        by_hand += edits_of(edit, PROMPTS[0], None, how, lambda _, array=array: array)
    direction = np.random.default_rng(1).standard_normal(found.shape)
    up, down = (
        formula("logit-diff", PROMPTS[0], [("resid", 1, slice(None), 0, nudge), *by_hand])
        for nudge in (lambda old: old + 1e-5 * direction, lambda old: old - 1e-5 * direction)
    )
    assert (found * direction).sum() == pytest.approx((up - down) / 2e-5, rel=1e-4)


def test_a_steered_condition_is_known_by_its_values_in_any_process():
    array = U.copy()
    condition = Condition(Edit("RESID1", add=array))
    array[0] += 1
    others = [Edit("RESID1", add=array), Edit("RESID1", U), Edit("RESID1", project_out=U)]
    assert len({condition.digest, *(Condition(edit).digest for edit in others)}) == 4
    assert condition == Condition(Edit("RESID1", add=U.tolist()))
    code = (
        f"import pickle, gpt2np; sent = pickle.loads({pickle.dumps(condition)!r});"
        f"print(sent.digest, sent in {{gpt2np.Condition(gpt2np.Edit('RESID1', add={U.tolist()}))}})"
    )
    assert python("-c", code).stdout.split() == [condition.digest, "True"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Edit("RESID1"), "takes one of"),
        (lambda: Edit("RESID1", "zero", add=U), "takes one of"),
        (lambda: Edit("RESID1", add="U"), "real numbers"),
        (lambda: Edit("RESID1", add=[[1], [1, 2]]), "real numbers"),
        (lambda: Edit("RESID1", add=U * np.nan), "not finite"),
        (lambda: Edit("RESID1", project_out=U * 0), "no direction"),
        (lambda: Edit("RESID1", project_out=1), "needs a vector"),
        (lambda: Edit("MLP1.n3", project_out=[1]), "no vector"),
        (lambda: Edit("RESID1", project_out=[U, V]), "within=directions"),
        (lambda: Edit("L1H1", add=U), r"give shape \(4,\)"),
        (lambda: Edit("RESID1@END", np.stack([U] * 6)), "every node and prompt"),
        (lambda: Edit("RESID1 RESID1@END", add=[U, V]), "one position"),
    ],
)
def test_an_array_that_does_not_fit_is_refused(tiny, prompts, make, cause):
    with pytest.raises(InputError, match=cause):
        Scorer(tiny, prompts).score([Condition(make())])
