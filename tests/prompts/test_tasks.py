import hashlib
import json

import pytest

import gpt2np
from gpt2np import InputError
from gpt2np.prompts import tasks
from gpt2np.prompts.prompt import tokens_of
from tests.checkpoint.made_tokenizers import KINDS, tokenizer_of


def test_the_pair_of_ioi_flip_changes_only_the_second_subject_to_the_indirect_object(tiny):
    records = gpt2np.task("ioi-flip", tiny.tokenizer, samples=20)
    assert [each["prompt"] for each in records] == [
        each["prompt"] for each in gpt2np.task("ioi", tiny.tokenizer, samples=20)
    ]
    for prompt in gpt2np.read_prompts(records, tiny.tokenizer):
        flipped = list(prompt.tokens)
        flipped[prompt.positions["S2"]] = prompt.tokens[prompt.positions["IO"]]
        assert list(prompt.corrupt_tokens) == flipped != list(prompt.tokens)


@pytest.mark.parametrize(
    ("name", "digest"),
    [("ioi", "97ca5f3ee384"), ("ioi-s2", "96539765e6c5"), ("greater-than", "68943d9d0e6c")],
)
def test_gpt2s_prompts_are_those_on_which_the_documented_figures_were_measured(tiny, name, digest):
    records = gpt2np.task(name, tiny.tokenizer, samples=200, seed=3)
    assert hashlib.sha256(json.dumps(records).encode()).hexdigest().startswith(digest)


@pytest.mark.parametrize("kind", KINDS)
def test_ioi_has_names_of_one_token_and_pairs_of_equal_length_for_every_tokenizer(kind):
    tokenizer = tokenizer_of(kind)
    for prompt in gpt2np.read_prompts(gpt2np.task("ioi", tokenizer), tokenizer):
        named = [prompt.tokens[prompt.bos + prompt.positions[name]] for name in ("IO", "S1", "S2")]
        assert named == [*prompt.answers, *prompt.distractors * 2]
        assert len(prompt.tokens) == len(prompt.corrupt_tokens)


@pytest.mark.parametrize(("kind", "length"), [("pythia", 1), ("smollm2", 2), ("qwen", 2), ("llama2", 2)])
def test_a_years_answer_continues_the_prompt_as_the_tokenizer_would_split_the_whole_year(kind, length):
    tokenizer = tokenizer_of(kind)
    for prompt in gpt2np.read_prompts(gpt2np.task("greater-than", tokenizer, 20), tokenizer, bos=False):
        start = tokens_of(prompt.distractors[-1])  # a span that ends in the year in which it starts
        assert tokenizer.encode_prompt(prompt.text + tokenizer.decode(start)) == prompt.tokens + start
        assert prompt.tokens[prompt.positions["YY"]] == start[-1]
        assert {len(tokens_of(each)) for each in prompt.answers + prompt.distractors} == {length}
        assert len(prompt.tokens) == len(prompt.corrupt_tokens)


def test_a_task_that_does_not_suit_the_tokenizer_says_why(monkeypatch):
    with pytest.raises(InputError, match=r"splits 1732 as ' \|173\|2'"):
        gpt2np.task("greater-than", tokenizer_of("llama3"))
    monkeypatch.setitem(tasks.IOI_NAMES, "dev", ("Mary", "Zebedee", "Ysolde", "Quintus", "Xanthe"))
    with pytest.raises(InputError, match=r"5 names that are one token each.* has 1 among Mary"):
        gpt2np.task("ioi", tokenizer_of("llama2"))
