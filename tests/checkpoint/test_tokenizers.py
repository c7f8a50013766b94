"""Tokenizers as checkpoints ship them. Where Transformers is installed, the ids are compared with its own."""

import json
import shutil

import pytest

import gpt2np
from gpt2np import InputError
from gpt2np.checkpoint.locate import locate

END = "<|endoftext|>"
TEXT = f"{END}<|go|>Ann [NAME] met<pad> Zoë's  #1 cat\n"
PLAIN = [50256, 27, 91, 2188, 91, 29, 18858, 685, 20608, 60, 1138, 27, 15636, 29]


def entry(content, **flags):
    return {
        "content": content,
        "lstrip": False,
        "rstrip": False,
        "normalized": False,
        "special": True,
    } | flags


# The settings files, then the first ids of TEXT, then BOS.
SETTINGS = {
    "none": ({}, PLAIN, 50256),
    "added tokens": (
        {"added_tokens.json": {"<pad>": 50258, "[NAME]": 50257}},
        [*PLAIN[:7], 220, 50257, 1138, 50258],
        50256,
    ),
    "a BOS of its own": (
        {
            "added_tokens.json": {"<|go|>": 50257, "<pad>": 50258},
            "special_tokens_map.json": {"bos_token": "<|go|>", "pad_token": "<pad>"},
        },
        [50256, 50257, *PLAIN[6:11], 50258],
        50257,
    ),
    "special tokens without ids": (
        {"special_tokens_map.json": {"additional_special_tokens": ["[NAME]"], "pad_token": "<pad>"}},
        [*PLAIN[:7], 220, 50258, 1138, 50257],
        50256,
    ),
    "a word of the vocabulary made special": (
        {"tokenizer_config.json": {"sep_token": "et"}},
        [*PLAIN[:10], 285, 316],
        50256,
    ),
    "the config overrules the older files": (
        {
            "tokenizer_config.json": {
                "added_tokens_decoder": {"50256": entry(END), "50257": entry("[NAME]", lstrip=True)}
            },
            "added_tokens.json": {"<pad>": 50257},
        },
        [*PLAIN[:7], 50257, *PLAIN[10:]],
        50256,
    ),
}


def write(folder, settings, vocabulary="tokenizer.json"):
    whole = locate("gpt2", weights=False).paths["tokenizer.json"]
    if vocabulary == "tokenizer.json":
        shutil.copyfile(whole, folder / vocabulary)
    else:
        model = json.loads(whole.read_bytes())["model"]
        (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
        lines = ["#version: 0.2", *model["merges"], ""]
        (folder / "merges.txt").write_bytes("\r\n".join(lines).encode())
    for name, content in (settings | {"config.json": {"model_type": "gpt2", "vocab_size": 50260}}).items():
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize("vocabulary", ["tokenizer.json", "vocab.json"])
@pytest.mark.parametrize("case", SETTINGS)
def test_settings_give_the_ids_that_transformers_gives(tmp_path, case, vocabulary):
    settings, first_ids, bos = SETTINGS[case]
    ours = gpt2np.load_tokenizer(write(tmp_path, settings, vocabulary))
    assert list(ours.encode(TEXT)[: len(first_ids)]) == first_ids
    assert ours.bos_id == bos
    assert settings.keys() <= ours.sha256.keys()
    try:
        from transformers import AutoTokenizer
    except ImportError:
        return
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    assert list(ours.encode(TEXT)) == theirs.encode(TEXT, add_special_tokens=False)
    assert ours.bos_id == theirs.bos_token_id


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tokenizer_config.json": {"add_prefix_space": True}}, "sets add_prefix_space"),
        ({"tokenizer_config.json": {"split_special_tokens": True}}, "sets split_special_tokens"),
        ({"tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["my.Own", None]}}}, "custom code"),
        ({"tokenizer_config.json": {"tokenizer_class": "XLMTokenizer"}}, "not GPT-2's"),
        ({"tokenizer_config.json": {"added_tokens_decoder": ["<pad>"]}}, "cannot read the added tokens"),
        ({"special_tokens_map.json": {"pad_token": 7}}, "is not a token"),
        ({"added_tokens.json": {"<pad>": 50259}}, "the id 50259, but .* it is 50257"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        gpt2np.load_tokenizer(write(tmp_path, settings, "vocab.json"))


def test_settings_that_change_no_id_leave_the_identity_alone(tiny, tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "my model")
    saved = {"add_prefix_space": False, "pad_token": END, "added_tokens_decoder": {"50256": entry(END)}}
    (folder / "tokenizer_config.json").write_text(json.dumps(saved))
    assert gpt2np.load(folder).identity == tiny.identity


def test_an_old_checkpoint_runs_and_its_export_keeps_its_added_tokens(tiny, tiny_folder, tmp_path):
    (folder := tmp_path / "old").mkdir()
    write(folder, SETTINGS["added tokens"][0], "vocab.json")
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(tiny_folder / name, folder / name)
    identity = gpt2np.fetch_weights(folder, tmp_path / "export")
    model = gpt2np.load(tmp_path / "export")
    assert (model.identity, model.tokenizer.encode("<pad>")) == (identity, (50258,))
    assert (model.logits(["Zoë's cat"]) == tiny.logits(["Zoë's cat"])).all()
    (tmp_path / "export" / "added_tokens.json").unlink()
    with pytest.raises(InputError, match="which its manifest lists"):
        gpt2np.load_tokenizer(tmp_path / "export")
