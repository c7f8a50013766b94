"""Tiny random checkpoints that Transformers saves, for the settings that no real checkpoint here has."""

import json
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import gpt2np
from verify.cases import TEXTS
from verify.hooked import Hooked
from verify.outcomes import within

GPT2_OPTIONS = [
    ({"scale_attn_by_inverse_layer_idx": True, "n_inner": 48, "layer_norm_epsilon": 0.01}, torch.float32),
    ({"scale_attn_weights": False, "tie_word_embeddings": False}, torch.float16),
    ({"reorder_and_upcast_attn": True, "activation_function": "gelu_pytorch_tanh"}, torch.bfloat16),
]
SHAPE = {"num_hidden_layers": 6, "num_attention_heads": 6, "hidden_size": 48, "intermediate_size": 40}
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
ROTARY = {
    "sequential NeoX": (
        "gpt_neox",
        {
            "use_parallel_residual": False,
            "attention_bias": False,
            "rope_parameters": {"rope_theta": 50.0, "partial_rotary_factor": 0.5},
        },
        torch.float16,
    ),
    "Llama 3": (
        "llama",
        {
            "num_key_value_heads": 2,
            "head_dim": 16,
            "attention_bias": True,
            "mlp_bias": True,
            "rope_parameters": LLAMA_3,
        },
        torch.bfloat16,
    ),
    "Qwen2": (
        "qwen2",
        {"num_key_value_heads": 3, "tie_word_embeddings": True, "rope_parameters": {"rope_theta": 1e6}},
        torch.bfloat16,
    ),
    "Qwen3": (
        "qwen3",
        {"num_key_value_heads": 2, "head_dim": 12, "rope_parameters": {"rope_theta": 30.0}},
        torch.float32,
    ),
}


def save(folder: Path, family: str, options: dict, dtype: torch.dtype, tokenizer: object) -> Path:
    """In shards. Transformers starts biases at 0 and gains at 1, which would hide a fault in either."""
    torch.manual_seed(0)
    ends = {"bos_token_id": tokenizer.eos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = AutoConfig.for_model(family, initializer_range=0.2, vocab_size=len(tokenizer), **ends | options)
    model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, max_shard_size="2MB")
    tokenizer.save_pretrained(folder)
    return folder


def respell(folder: Path) -> None:
    """Rewrite a config as Transformers 4 spelt it."""
    config = json.loads((folder / "config.json").read_bytes())
    rotation = config.pop("rope_parameters")
    config.pop("layer_types", None)
    config["torch_dtype"] = config.pop("dtype")
    if config["model_type"] == "gpt_neox":
        config["rotary_pct"] = rotation.pop("partial_rotary_factor")
        config["rotary_emb_base"] = rotation.pop("rope_theta")
    else:
        config["rope_theta"] = rotation.pop("rope_theta")
        rotation["type"] = rotation.pop("rope_type")
        config["rope_scaling"] = None if rotation["type"] == "default" else rotation
    (folder / "config.json").write_text(json.dumps(config))


def same_logits(name: str, folder: Path) -> tuple[str, bool]:
    hooked = Hooked(str(folder), None)
    return within(
        name, gpt2np.load(folder).logits([TEXTS[-1]]), hooked.run([hooked.encode(TEXTS[-1])])[0]
    ).judged()


def gpt2_options(tokenizer: object, scratch: Path) -> Iterator[tuple[str, bool]]:
    for number, (options, dtype) in enumerate(GPT2_OPTIONS):
        shape = {"n_layer": 3, "n_head": 4, "n_embd": 32}
        folder = save(scratch / f"fine-tune {number}", "gpt2", shape | options, dtype, tokenizer)
        yield same_logits(f"shards in {dtype} with {', '.join(options)}", folder)
