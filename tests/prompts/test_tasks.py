import gpt2np


def test_the_pair_of_ioi_flip_changes_only_the_second_subject_to_the_indirect_object(tiny):
    records = gpt2np.task("ioi-flip", tiny.tokenizer, samples=20)
    assert [each["prompt"] for each in records] == [
        each["prompt"] for each in gpt2np.task("ioi", tiny.tokenizer, samples=20)
    ]
    for prompt in gpt2np.read_prompts(records, tiny.tokenizer):
        flipped = list(prompt.tokens)
        flipped[prompt.positions["S2"]] = prompt.tokens[prompt.positions["IO"]]
        assert list(prompt.corrupt_tokens) == flipped != list(prompt.tokens)
