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


def random_tensors(config=CONFIG):
    rng, d = np.random.default_rng(0), config["n_embd"]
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
    gain = {name: "ln_" in name and name.endswith("weight") for name in shapes}
    return {
        name: (gain[name] + 0.3 * rng.standard_normal(shape)).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_checkpoint(folder, tensors=None, **options):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | options))
    shutil.copyfile(
        locate("openai-community/gpt2", weights=False).paths["tokenizer.json"], folder / "tokenizer.json"
    )
    save_file(random_tensors(CONFIG | options) if tensors is None else tensors, folder / "model.safetensors")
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
