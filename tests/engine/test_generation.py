"""Generation against the float64 formula, which runs the whole text again for each token."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpt2np import Condition, Edit, InputError, Prompt, parse_scope
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.model import ops
from gpt2np.model.sampling import Sampling
from tests.model.test_planner import conditions_from, prompt_sets
from tests.plain import edits_of, mean_donor, plain, softmax

unmeaned = st.recursive(conditions_from(st.sampled_from(["zero", "resample"])), conditions_from, max_leaves=2)


class Continued(Prompt):
    """A prompt and new tokens, which a node covers if it has no position, or one that is left open."""

    def span(self, position):
        within = super().span(position)
        if position is None or str(position).endswith(".."):
            return range(within.start, len(self.tokens) + self.row)
        return within


def by_formula(condition, prompt, new, prompts=()):
    edits, continued = [], Continued("", prompt.tokens, positions=prompt.positions, row=len(new))
    for edit in condition.edits:
        if hasattr(edit, "as_given"):
            edits += edits_of(edit, continued, None, *edit.as_given)
        elif isinstance(edit.source, Condition):
            edits += edits_of(edit, continued, by_formula(edit.source, prompt, new)[1])
        else:
            edits += edits_of(edit, continued, mean_donor(prompt, prompts) if edit.source == "mean" else None)
    return plain((prompt.corrupt_tokens if condition.corrupt else prompt.tokens) + new, edits)


@settings(max_examples=40)
@given(prompt_sets(), unmeaned, st.integers(1, 4))
def test_each_greedy_token_is_the_formulas_likeliest_under_any_condition(tiny, prompts, condition, count):
    for prompt, text in zip(prompts, tiny.generate(prompts, count, condition=condition), strict=True):
        assert len(text.tokens) == count
        for step, token in enumerate(text.tokens):
            logits = by_formula(condition, prompt, text.tokens[:step])[0]
            assert logits[token] > logits.max() - 2e-4


def test_a_mean_within_the_prompt_is_taken_as_when_scoring(tiny, prompts):
    condition = Condition(Edit(parse_scope("heads@END mlps@S2", tiny.config).nodes, "mean"))
    text = tiny.generate(prompts, 3, condition=condition)[1]
    expected = [by_formula(condition, prompts[1], text.tokens[:n], prompts)[0].argmax() for n in range(3)]
    assert list(text.tokens) == expected
    assert text != tiny.generate(prompts[1], 3)


def test_a_donor_gives_new_tokens_what_it_computed_before_its_own_edit(tiny, prompts):
    donor = Condition(Edit("RESID2", "resample"))
    assert tiny.generate(prompts, 4, condition=Condition(Edit("RESID2", donor))) == tiny.generate(prompts, 4)
    outer = Condition(Edit("RESID2", Condition(Edit("RESID2", "zero"))))
    assert tiny.generate(prompts, 4, condition=outer) == tiny.generate(prompts, 4)


def test_steering_from_end_onward_covers_the_last_token_and_every_new_one(tiny, prompts):
    vector, prompt = 2 * np.random.default_rng(0).standard_normal(16), prompts[0]
    found = {
        at: tiny.generate(prompt, 6, condition=Condition(Edit(f"RESID1{at}", add=vector))).tokens
        for at in ("@END..", "@END", "")
    }
    edits = [("resid", 1, slice(len(prompt.tokens) - 1, None), 0, lambda old: old + vector)]
    expected = ()
    for _ in range(6):
        expected += (plain(prompt.tokens + expected, edits)[0].argmax(),)
    assert found["@END.."] == expected
    assert len(set(found.values())) == 3


def test_no_token_is_computed_twice(tiny, monkeypatch):
    rows, norm = [], ops.kernels.norm
    monkeypatch.setattr(ops.kernels, "norm", lambda x, *rest: rows.append(len(x)) or norm(x, *rest))
    tiny.generate([[1, 2, 3, 4, 5, 6, 7]] * 2, 10, seed=0)
    prefix, new = 7 * 5 + 1, 2 * 9 * 6  # two norms a layer; the last MLP runs only at the prompt's END
    assert sum(rows) == prefix + new + 2 * 10


def test_a_seed_repeats_a_sample_and_each_prompt_draws_its_own(tiny):
    first, second = tiny.generate(["a b", "a b"], 6, seed=1)
    assert first == tiny.generate("a b", 6, seed=1)
    assert len({first, second, tiny.generate("a b", 6, seed=2)}) == 3
    assert tiny.generate("a b", 6, seed=1, top_k=1) == tiny.generate("a b", 6)
    assert first == tiny.tokenizer.decode(first.tokens)


def test_samples_follow_the_tempered_softmax_of_the_top_tokens():
    logits, sampling = np.array([1, -1, 2, 0], np.float32), Sampling(0, temperature=2, top_k=3)
    counts = np.bincount([sampling.choose(logits, 1, step) for step in range(3000)], minlength=4)
    assert counts / 3000 == pytest.approx(softmax(np.array([1, -np.inf, 2, 0]) / 2), abs=0.025)
    assert counts[1] == 0


def test_a_text_stops_at_the_end_token_while_the_others_go_on(tiny, monkeypatch):
    first, second = tiny.generate(["a b", "c d e"], 5, seed=0)
    monkeypatch.setattr(tiny.tokenizer, "end_ids", {0, first.tokens[1]})
    found = tiny.generate(["a b", "c d e"], 5, seed=0)
    assert [text.tokens for text in found] == [first.tokens[:2], second.tokens]


def test_a_text_may_fill_the_context_and_no_more(tiny):
    assert len(tiny.generate([[1] * 94], 3)[0].tokens) == 3
    with pytest.raises(InputError, match="room for 3 more, not 4"):
        tiny.generate([[1] * 94], 4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tokens": 0}, "from 1 to 96"),
        ({"tokens": 10**12}, "from 1 to 96"),
        ({"temperature": 0.7}, "needs a seed"),
        ({"seed": 0, "temperature": 0}, "above 0"),
        ({"seed": -1}, "seed must"),
        ({"condition": Edit("L0H0", "zero")}, "takes a Condition"),
        ({"condition": Condition(Edit("L0H0", "mean"))}, "no mean"),
        ({"condition": Condition(Edit("L0H0@END..", "mean"))}, "no mean"),
        ({"condition": Condition(Edit(Edges.every(Graph(3, 4), None), "zero"))}, "only be scored"),
        ({"condition": Condition(Edit("RESID1", add=np.full(16, 3e38)))}, "not a finite"),
    ],
)
def test_what_cannot_be_generated_is_refused(tiny, prompts, options, cause):
    with pytest.raises(InputError, match=cause):
        tiny.generate(prompts, **options)
