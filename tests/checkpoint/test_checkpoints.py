import json
import shutil
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

import gpt2np
from gpt2np import InputError
from tests.plain import TENSORS, plain
from tests.tiny import CONFIG, cli, random_tensors, write_checkpoint

IDS = [5, 900, 31, 7, 4000]


def logits(folder):
    return gpt2np.load(folder).logits([IDS])[0]


def test_a_key_prefix_masks_and_a_tied_head_change_nothing(tiny, tmp_path):
    extras = {
        "h.0.attn.bias": np.ones((1, 1, 4, 4), bool),
        "h.0.attn.masked_bias": np.array(-1e4, np.float32),
    }
    tensors = {f"transformer.{name}": tensor for name, tensor in (TENSORS | extras).items()}
    folder = write_checkpoint(tmp_path / "m", tensors | {"lm_head.weight": TENSORS["wte.weight"]})
    assert (logits(folder) == tiny.logits([IDS])[0]).all()


def test_fp16_is_read_exactly(tmp_path):
    halves = {name: tensor.astype(np.float16) for name, tensor in TENSORS.items()}
    assert_allclose(
        logits(write_checkpoint(tmp_path / "m", halves)), plain(IDS, tensors=halves)[0], atol=1e-4
    )


def test_bf16_is_read_exactly(tmp_path):
    bits = {name: (tensor.view(np.uint32) >> 16).astype(np.uint16) for name, tensor in TENSORS.items()}
    path = write_checkpoint(tmp_path / "m", bits) / "model.safetensors"
    content = path.read_bytes()
    end = 8 + struct.unpack("<Q", content[:8])[0]
    header = content[8:end].replace(b'"U16"', b'"BF16"')
    path.write_bytes(struct.pack("<Q", len(header)) + header + content[end:])
    rounded = {
        name: (tensor.view(np.uint32) & 0xFFFF0000).view(np.float32) for name, tensor in TENSORS.items()
    }
    assert_allclose(logits(path.parent), plain(IDS, tensors=rounded)[0], atol=1e-4)


def test_shards_are_read_and_a_stray_file_is_not(tiny, tmp_path):
    folder = write_checkpoint(tmp_path / "m", {"wte.weight": TENSORS["wte.weight"] * 0})
    (folder / "model.safetensors").rename(folder / "old.safetensors")
    shard_of = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(TENSORS)}
    for shard in set(shard_of.values()):
        save_file({name: TENSORS[name] for name in TENSORS if shard_of[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert (logits(folder) == tiny.logits([IDS])[0]).all()
    assert len(gpt2np.fetch_weights(folder, tmp_path / "export").sha256) == 5
    assert gpt2np.load(tmp_path / "export").identity == gpt2np.load(folder).identity


@pytest.mark.parametrize(
    "option",
    [
        {"scale_attn_by_inverse_layer_idx": True},
        {"scale_attn_weights": False},
        {"layer_norm_epsilon": 0.1},
        {"n_inner": 24},
        {"tie_word_embeddings": False},
        {"n_head": 2},
    ],
)
def test_options_that_change_the_maths_are_honoured(tiny, tmp_path, option):
    found = logits(write_checkpoint(tmp_path / "m", **option))
    assert_allclose(
        found, plain(IDS, tensors=random_tensors(CONFIG | option), config=CONFIG | option)[0], atol=1e-4
    )
    assert np.abs(found - tiny.logits([IDS])[0]).max() > 1e-2


@pytest.mark.parametrize(
    ("tensors", "option", "cause"),
    [
        (TENSORS, {"activation_function": "gelu"}, "activation_function"),
        (TENSORS, {"model_type": "gemma"}, "'gemma' model"),
        (TENSORS, {"architectures": ["GPT2ForSequenceClassification"]}, "not a language model"),
        (TENSORS, {"add_cross_attention": True}, "add_cross_attention"),
        (TENSORS, {"n_head": 5}, "must divide"),
        (TENSORS, {"n_layer": "3"}, "whole number"),
        (TENSORS, {"n_layer": 2}, "no use for: .*h.2"),
        (TENSORS, {"n_layer": 4}, "no tensor h.3"),
        (TENSORS, {"n_inner": 8}, "has shape"),
        (TENSORS | {"lm_head.weight": TENSORS["wte.weight"] + 1}, {}, "tie_word_embeddings"),
        (TENSORS | {"ln_f.bias": np.zeros(16, np.int8)}, {}, "quantised"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, tensors, option, cause):
    with pytest.raises(InputError, match=cause):
        gpt2np.load(write_checkpoint(tmp_path / "m", tensors, **option))


def test_pickled_and_truncated_weights_and_missing_folders_are_refused(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "m")
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"cannot read .*model\.safetensors"):
        gpt2np.load(folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickle can run code"):
        gpt2np.load(folder)
    with pytest.raises(InputError, match="no model folder"):
        gpt2np.load(str(tmp_path / "typo"))


def test_padding_and_truncation_saved_with_a_tokenizer_are_turned_off(tiny, tiny_folder, tmp_path):
    path = shutil.copytree(tiny_folder, tmp_path / "m") / "tokenizer.json"
    padding = {
        "strategy": {"Fixed": 9},
        "direction": "Right",
        "pad_id": 50256,
        "pad_type_id": 0,
        "pad_token": "<|endoftext|>",
    }
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    path.write_text(
        json.dumps(json.loads(path.read_bytes()) | {"padding": padding, "truncation": truncation})
    )
    assert gpt2np.load_tokenizer(path.parent).encode("a b c d") == tiny.tokenizer.encode("a b c d")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_an_export_with_one_flipped_bit_is_refused(tiny_folder, tmp_path, name):
    assert cli("weights", "--model", tiny_folder, "--to", tmp_path).exit_code == 0
    assert gpt2np.load(tmp_path).identity.name == "my model"
    content = bytearray((tmp_path / name).read_bytes())
    content[-3] ^= 1
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        gpt2np.load(tmp_path)
    assert cli("weights", "--model", tiny_folder, "--to", tmp_path).exit_code == 2


def test_an_export_that_was_cut_short_says_so(tiny_folder, tmp_path):
    gpt2np.fetch_weights(tiny_folder, tmp_path)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(InputError, match="which its manifest lists"):
        gpt2np.load(tmp_path)


def test_a_manifest_cannot_pass_another_model_off_as_the_pinned_one(gpt2, tiny_folder, tmp_path):
    gpt2np.fetch_weights(tiny_folder, tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    (tmp_path / "manifest.json").write_text(
        json.dumps(manifest | {"name": gpt2.identity.name, "revision": gpt2.identity.revision})
    )
    with pytest.raises(InputError, match="gives other hashes"):
        gpt2np.load(tmp_path)
