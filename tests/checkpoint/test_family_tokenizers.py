"""The tokenizers of Pythia and SmolLM2 as published, and small ones with the rules of Llama and Qwen."""

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import gpt2np
from gpt2np import InputError
from gpt2np.checkpoint.locate import locate
from tests.checkpoint import made_tokenizers as made
from tests.checkpoint.made_tokenizers import ADDING_BOS, KINDS, place_of, tokenizer_of

TEXT = st.lists(
    st.sampled_from([*"ab  \n\t17.'ë日😀", " Mary", "When", "e\u0301", "\x04", "\u2581"]), min_size=1
)


@pytest.mark.parametrize("kind", KINDS)
def test_a_prompt_has_the_ids_of_the_library_itself_or_is_refused_because_they_spell_another_text(kind):
    ours = tokenizer_of(kind)
    theirs = tokenizers.Tokenizer.from_file(str(locate(place_of(kind), False).paths["tokenizer.json"]))
    theirs = theirs.compile() if hasattr(theirs, "compile") else theirs
    altered = {"pythia": "e\u0301", "qwen": "e\u0301", "smollm2": "\x04", "llama2": "\u2581"}.get(
        kind.split()[0]
    )

    @given(TEXT.map("".join))
    def check(text):
        record = {"prompt": "When " + text, "answer": text, "exact_answers": True}
        if altered and altered in text:
            with pytest.raises(InputError, match="alters its prompt"):
                gpt2np.read_prompts([record], ours)
            return
        (prompt,) = gpt2np.read_prompts([record], ours)
        assert list(prompt.tokens) == list(theirs.encode("When " + text, add_special_tokens=True).ids)
        assert (prompt.text, prompt.bos) == ("When " + text, kind in ADDING_BOS)
        assert ours.decode(ours.encode(text)) == text

    check()


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("pythia", "Jose\u0301 left", "normalises text to NFC"),
        ("smollm2", "Ann\x04 left", r"drops or changes U\+0004"),
        ("llama2 legacy", "Ann</s>left", "adds a space after 7 characters"),
    ],
)
def test_a_refusal_names_what_the_tokenizer_would_change(kind, text, cause):
    with pytest.raises(InputError, match=cause):
        gpt2np.read_prompts([text], tokenizer_of(kind))


@pytest.mark.parametrize("kind", ["llama2", "llama2 legacy"])
def test_sentencepiece_puts_a_space_before_a_prompt_and_none_before_an_answer(kind):
    tokenizer = tokenizer_of(kind)
    names = {"prompt": "Mary and John left, John waved to", "answer": "Mary", "distractor": "John"}
    first, second = gpt2np.read_prompts(
        [names, {"prompt": "the year 17", "answer": "32", "distractor": "0"}], tokenizer
    )
    assert tokenizer.pieces(first.tokens[:3]) == ["<s>", " Mary", " and"]
    assert (first.answers, first.positions) == (first.tokens[1:2], {"IO": 0, "S1": 2, "S2": 5})
    assert tokenizer.pieces(second.answers[0]) == ["3", "2"]


@pytest.mark.parametrize(
    ("kind", "bos"),
    [
        ("pythia", "<|endoftext|>"),
        ("smollm2", "<|endoftext|>"),
        ("qwen", "<|endoftext|>"),
        ("llama2", "<s>"),
        ("llama3", "<|begin_of_text|>"),
    ],
)
def test_bos_is_the_checkpoints_own_or_else_its_end_of_text_and_is_never_doubled(kind, bos):
    tokenizer = tokenizer_of(kind)
    (without,) = gpt2np.read_prompts(["When"], tokenizer, bos=False)
    asked, typed = gpt2np.read_prompts(["When", bos + "When"], tokenizer, bos=True)
    assert asked.tokens == typed.tokens == (tokenizer.bos_id, *without.tokens)
    assert tokenizer.pieces(asked.tokens)[0] == bos


def test_the_default_bos_leaves_bare_ids_and_rows_that_decline_it_alone():
    rows = [[40, 41], {"prompt": "When", "bos": False}, {"prompt": "When"}]
    assert [prompt.bos for prompt in gpt2np.read_prompts(rows, tokenizer_of("llama3"))] == [
        False,
        False,
        True,
    ]


def test_gpt2s_end_of_text_is_plain_text_to_a_tokenizer_that_lacks_it():
    (prompt,) = gpt2np.read_prompts(["<|endoftext|>"], tokenizer_of("llama3"), bos=False)
    assert len(prompt.tokens) > 3


def test_every_end_token_that_the_config_lists_ends_a_text(tmp_path):
    config = made.CONFIG | {"eos_token_id": [7, 9]}
    tokenizer = gpt2np.load_tokenizer(made.write(tmp_path, made.llama3() | {"config.json": config}))
    assert tokenizer.end_ids == {7, 9, 50257}


def test_ids_that_only_pad_the_vocabulary_are_shown_as_unused():
    tokenizer = tokenizer_of("pythia")
    assert tokenizer.config.n_vocab == 50304
    assert tokenizer.pieces([50276, 50277]) == ["  ", "<unused 50277>"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (made.sentencepiece(added_first=2), "puts 2 tokens before every text"),
        (
            {"tokenizer_config.json": {"bos_token": "<s>", "add_prefix_space": False}},
            "sets add_prefix_space to false, unlike",
        ),
        ({"config.json": made.CONFIG | {"eos_token_id": "</s>"}}, "eos_token_id must be"),
    ],
)
def test_a_tokenizer_whose_ids_are_in_doubt_is_refused(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        gpt2np.load_tokenizer(
            made.write(tmp_path, {"config.json": made.CONFIG} | made.sentencepiece() | change)
        )


def test_a_vocabulary_without_its_rules_is_read_only_for_gpt2(tmp_path):
    made.write(tmp_path, {"config.json": made.CONFIG, "vocab.json": {}, "merges.txt": ""})
    with pytest.raises(InputError, match=r"no tokenizer\.json"):
        gpt2np.load_tokenizer(tmp_path)
