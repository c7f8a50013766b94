"""Configs and tensors of the rotary families, and their kernels."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import InputError
from gpt2np.checkpoint.config import read_config
from gpt2np.circuits.edges import Graph
from gpt2np.model import ops
from tests.families.formula import formula
from tests.tiny import FAMILIES, random_tensors, write_checkpoint


def config_of(folder, name, **changes):
    (folder / "config.json").write_text(json.dumps(FAMILIES[name] | changes))
    return read_config(folder / "config.json")


def test_the_exact_gelu_and_its_slope_are_right_to_float32_precision():
    x = np.concatenate([np.linspace(-12, 12, 48_001), [-1e15, -1e4, 1e4, 1e15]]).astype(np.float32)[None]
    exact = x.astype(np.float64)
    below = np.vectorize(math.erfc)(-exact / math.sqrt(2)) / 2
    assert_allclose(ops.gelu(x), exact * below, rtol=5e-7, atol=1e-7)
    slope = below + exact * np.exp(-exact * exact / 2) / math.sqrt(2 * math.pi)
    assert_allclose(ops.d_gelu(np.ones_like(x), x)[0], slope, atol=4e-7)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_no_activation_turns_what_is_not_finite_into_a_number(bad):
    spoilt, fine = np.full((1, 16), bad, np.float32), np.full((1, 16), -90, np.float32)
    for out in (ops.gelu(spoilt), ops.swiglu(spoilt, fine), ops.swiglu(fine, spoilt)):
        assert not np.isfinite(out).any()


def test_a_groups_key_is_multiplied_once(family, monkeypatch):
    config, k = family.config, family.weights.layers[0].k
    assert k.weight.shape == (config.d_model, config.n_kv_head * config.d_head)
    monkeypatch.setattr(type(k), "by_head", None)
    plan = family.start([[1, 2, 3]])._plan
    assert plan.flops(own=True) == 3 * 2 * config.n_layer * config.n_layer_weights
    assert np.isfinite(family.logits([[1, 2, 3]])).all()


def test_the_config_counts_the_numbers_in_the_checkpoints_matrices(family):
    tensors = random_tensors(FAMILIES[family.identity.name]).values()
    assert family.config.n_weights == sum(tensor.size for tensor in tensors if tensor.ndim == 2)


def test_no_weight_can_be_changed(family):
    for part in vars(family.weights.layers[0]).values():
        for array in part if isinstance(part, tuple) else ():
            assert not (isinstance(array, np.ndarray) and array.flags.writeable)


@pytest.mark.parametrize(
    ("graph", "edges"),
    [
        (Graph(6, 8, True), 3580),
        (Graph(12, 12, True), 32347),
        (Graph(30, 9), 123211),
        (Graph(24, 14), 179749),
    ],
)
def test_graphs_have_as_many_edges_as_in_the_eap_ig_library(graph, edges):
    assert graph.valid.sum() == edges


def test_both_spellings_of_a_rotation_are_one_config(tmp_path):
    scaling = dict(FAMILIES["llama"]["rope_scaling"])
    new = {"rope_theta": None, "rope_scaling": None, "rope_parameters": scaling | {"rope_theta": 100}}
    oldest = {"rope_scaling": {"type": scaling.pop("rope_type")} | scaling}
    assert (
        config_of(tmp_path, "llama")
        == config_of(tmp_path, "llama", **new)
        == config_of(tmp_path, "llama", **oldest)
    )
    new = {"rope_theta": 50, "partial_rotary_factor": 0.5}
    assert config_of(tmp_path, "pythia") == config_of(
        tmp_path, "pythia", rotary_pct=None, rotary_emb_base=None, rope_parameters=new
    )


def test_a_window_that_no_layer_uses_is_accepted(tmp_path):
    for unused in (
        {"sliding_window": 8, "use_sliding_window": False, "max_window_layers": 0},
        {"sliding_window": 8, "use_sliding_window": True, "max_window_layers": 3},
        {"layer_types": ["full_attention"] * 3},
    ):
        assert config_of(tmp_path, "qwen2", **unused) == config_of(tmp_path, "qwen2")


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        (
            "llama",
            {"model_type": "mistral"},
            "'mistral' model; gpt2np runs only the types gpt2, gpt_neox, llama",
        ),
        ("llama", {"model_type": ["llama"]}, "runs only the types"),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantised"),
        ("llama", {"auto_map": {"AutoModel": "mine.Model"}}, "auto_map"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act to 'gelu'"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2}}, "rope_type to 'linear'"),
        ("llama", {"rope_scaling": {"rope_type": "llama3"}}, "factor must be a number"),
        ("llama", {"rope_scaling": "yarn"}, "one object of settings"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"num_key_value_heads": 3}, "num_key_value_heads must divide"),
        ("llama", {"head_dim": 7}, "turn in pairs"),
        ("llama", {"rms_norm_eps": "small"}, "rms_norm_eps must be a number"),
        ("llama", {"mlp_bias": "false"}, "mlp_bias must be true or false"),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 2}, "sliding window"),
        ("qwen3", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("qwen3", {"rope_parameters": {"rope_type": "yarn", "factor": 4}}, "rope_type to 'yarn'"),
        ("qwen3", {"rope_parameters": {"full_attention": {}}}, "for every layer"),
        ("pythia", {"hidden_act": "gelu_new"}, "hidden_act to 'gelu_new'"),
        ("pythia", {"rotary_pct": 2}, "at most 1"),
        ("pythia", {"rope_scaling": {"type": "dynamic"}}, "rope_type to 'dynamic'"),
    ],
)
def test_a_setting_that_is_not_computed_is_refused_by_name(tmp_path, name, changes, cause):
    with pytest.raises(InputError, match=cause):
        config_of(tmp_path, name, **changes)


def test_buffers_that_old_checkpoints_store_are_skipped_and_other_tensors_are_refused(tmp_path):
    config, prefix = FAMILIES["pythia"], "gpt_neox.layers.0.attention"
    tensors = random_tensors(config) | {
        f"{prefix}.bias": np.ones((1, 1, 4, 4), bool),
        f"{prefix}.masked_bias": np.array(-1e9, np.float32),
        f"{prefix}.rotary_emb.inv_freq": np.ones(2, np.float16),
    }
    model = gpt2np.load(write_checkpoint(tmp_path / "old", tensors, **config))
    assert_allclose(model.logits([[5, 9, 2]])[0], formula("pythia", [5, 9, 2])[0], atol=1e-4)
    with pytest.raises(InputError, match=r"no use for: .*bias"):
        gpt2np.load(write_checkpoint(tmp_path / "more", tensors, **config | {"attention_bias": False}))


def test_a_huge_bias_that_all_keys_share_costs_the_pattern_no_accuracy(tmp_path):
    """As in Pythia's later layers. Only the second half of a head's dimensions is left unrotated."""
    tensors, patterns = random_tensors(FAMILIES["pythia"]), []
    bias = tensors["gpt_neox.layers.0.attention.query_key_value.bias"].reshape(4, 3, 8)
    tensors["gpt_neox.layers.0.attention.query_key_value.weight"].reshape(4, 3, 8, 32)[:, 1, 4:] = 0
    for size in (0, 1e6):
        bias[:, 1, 4:] = size
        model = gpt2np.load(write_checkpoint(tmp_path / str(size), tensors, **FAMILIES["pythia"]))
        patterns.append(model.start([[5, 9, 2, 7]]).pattern(0))
    assert_allclose(*patterns, atol=1e-6)
