"""Tiny random checkpoints, a few prompts, and ways to run the command line."""

import itertools
import json
import os
import shutil
import subprocess
import sys

import numpy as np
from click.testing import CliRunner
from safetensors.numpy import save_file

from gpt2np.checkpoint.locate import locate
from gpt2np.cli import main

CONFIG = {
    "model_type": "gpt2",
    "n_layer": 3,
    "n_head": 4,
    "n_embd": 16,
    "n_positions": 96,
    "vocab_size": 50257,
}

_ROTARY = {
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "hidden_size": 16,
    "intermediate_size": 24,
    "max_position_embeddings": 96,
    "vocab_size": 50304,  # padded beyond the tokenizer, which is GPT-2's in every tiny checkpoint
}
_LLAMA_3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
# The other families' configs, in both spellings. Write one with write_checkpoint(folder, **FAMILIES[name]).
FAMILIES = {
    "pythia": _ROTARY
    | {"model_type": "gpt_neox", "hidden_size": 32, "rotary_pct": 0.5, "rotary_emb_base": 50},
    "sequential neox": _ROTARY
    | {
        "model_type": "gpt_neox",
        "use_parallel_residual": False,
        "attention_bias": False,
        "rope_parameters": {"rope_type": "default", "rope_theta": 30.0, "partial_rotary_factor": 1.0},
    },
    "llama": _ROTARY
    | {
        "model_type": "llama",
        "num_key_value_heads": 2,
        "head_dim": 8,
        "attention_bias": True,
        "mlp_bias": True,
        "rope_theta": 100.0,
        "rope_scaling": {"rope_type": "llama3"} | _LLAMA_3,
    },
    "qwen2": _ROTARY | {"model_type": "qwen2", "num_key_value_heads": 1, "tie_word_embeddings": True},
    "qwen3": _ROTARY
    | {
        "model_type": "qwen3",
        "num_key_value_heads": 2,
        "head_dim": 6,
        "rope_parameters": {"rope_type": "default", "rope_theta": 20.0},
    },
}


def _record(template, label, names, order):
    io, s, a, b, c = names.split()
    first, second = (io, s) if order == "ABB" else (s, io)
    texts = {"prompt": template.format(first, second, s), "corrupt": template.format(a, b, c)}
    return texts | {"answer": io, "distractor": s, "template": label, "order": order}


_SHORT, _LONG = (
    "When {} and {} left, {} waved to",
    "Late one night, {} and {} drove to the coast. {} gave a map to",
)
RECORDS = [
    _record(_SHORT, "short", "Mary John Anna Peter Sam", "ABB"),
    _record(_LONG, "long", "Tom Laura Emma Paul Kate", "ABB"),
    _record(_SHORT, "short", "Alice Henry Mark Julia Lisa", "BAB"),
    _record(_LONG, "long", "Susan Eric Jack Helen Adam", "BAB"),
    _record(_SHORT, "short", "John Mary Luke Amy Simon", "BAB"),
    _record(_LONG, "long", "Kate Paul Mary Tom Eric", "ABB"),
]
NAMES = ["Mary", "John", "Anna", "Peter", "Sam", "Tom", "Laura", "Emma", "Paul", "Kate"]
VERBS = ["left", "sat", "ran", "ate", "met", "sang"]


def _records():
    names = itertools.cycle(NAMES[:7])
    for size, verb in enumerate(VERBS, 2):
        for _ in range(size):
            io, s, a = next(names), next(names), next(names)
            text = "When {} and {} " + verb + ", {} waved to"
            pair = {"prompt": text.format(io, s, s), "corrupt": text.format(a, *NAMES[8:])}
            yield pair | {"answer": io, "distractor": s, "template": verb, "lead": io}


MANY = list(_records())  # in six templates, which is enough for intervals


def _gpt2_shapes(config):
    d = config["n_embd"]
    inner = config.get("n_inner") or 4 * d
    shapes = {"wte.weight": (config["vocab_size"], d), "wpe.weight": (config["n_positions"], d)}
    linear = {
        "attn.c_attn": (d, 3 * d),
        "attn.c_proj": (d, d),
        "mlp.c_fc": (d, inner),
        "mlp.c_proj": (inner, d),
    }
    parts = {
        f"h.{n}.{name}": shape
        for n in range(config["n_layer"])
        for name, shape in (linear | {"ln_1": (d,), "ln_2": (d,)}).items()
    }
    for name, shape in (parts | {"ln_f": (d,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    if not config.get("tie_word_embeddings", True):
        shapes["lm_head.weight"] = shapes["wte.weight"]
    return shapes


def _rotary_shapes(config):
    kind, d, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    is_neox, heads = kind == "gpt_neox", config["num_attention_heads"]
    width, has_bias = config.get("head_dim", d // heads), config.get("attention_bias", is_neox)
    layer = {f"{name}_layernorm": ((d,), is_neox) for name in ("input", "post_attention")}  # shape, bias
    if is_neox:
        prefix, embedding, final, head = "gpt_neox", "embed_in", "final_layer_norm", "embed_out"
        layer |= {"attention.query_key_value": ((3 * d, d), has_bias), "attention.dense": ((d, d), has_bias)}
        layer |= {"mlp.dense_h_to_4h": ((inner, d), True), "mlp.dense_4h_to_h": ((d, inner), True)}
    else:
        prefix, embedding, final, head = "model", "embed_tokens", "norm", "lm_head"
        for letter in "qkv":
            count = heads if letter == "q" else config.get("num_key_value_heads", heads)
            layer[f"self_attn.{letter}_proj"] = (count * width, d), has_bias or kind == "qwen2"
        layer["self_attn.o_proj"] = (d, heads * width), has_bias
        for name, shape in {"gate": (inner, d), "up": (inner, d), "down": (d, inner)}.items():
            layer[f"mlp.{name}_proj"] = shape, config.get("mlp_bias")
        if kind == "qwen3":
            layer |= {f"self_attn.{letter}_norm": ((width,), False) for letter in "qk"}
    parts = {f"layers.{n}.{name}": layer[name] for n in range(config["num_hidden_layers"]) for name in layer}
    parts |= {final: ((d,), is_neox), embedding: ((config["vocab_size"], d), False)}
    shapes = {f"{prefix}.{name}.weight": shape for name, (shape, _) in parts.items()}
    shapes |= {f"{prefix}.{name}.bias": shape[:1] for name, (shape, bias) in parts.items() if bias}
    return shapes | (
        {} if config.get("tie_word_embeddings") else {f"{head}.weight": (config["vocab_size"], d)}
    )


def random_tensors(config=CONFIG):
    rng = np.random.default_rng(0)
    shapes = (_gpt2_shapes if config["model_type"] == "gpt2" else _rotary_shapes)(config)
    gain = {name: len(shapes[name]) == 1 and name.endswith("weight") for name in shapes}
    return {
        name: (gain[name] + 0.3 * rng.standard_normal(shape)).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_checkpoint(folder, tensors=None, **options):
    folder.mkdir(parents=True)
    config = options if "num_hidden_layers" in options else CONFIG | options
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copyfile(
        locate("openai-community/gpt2", weights=False).paths["tokenizer.json"], folder / "tokenizer.json"
    )
    save_file(random_tensors(config) if tensors is None else tensors, folder / "model.safetensors")
    return folder


def write_prompts(path, records=RECORDS):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def cli(*arguments):
    """In this process. An exception that would be a traceback fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def python(*arguments, env=None, before=(), **options):
    command = [*before, sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=300, **options
    )
