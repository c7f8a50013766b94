"""Pythia, SmolLM2 and a random checkpoint of Qwen2.5-0.5B's shape: whole sweeps, and edges beside GPT-2's."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from safetensors.numpy import save_file

import gpt2np
from benchmarks.measure import Bench, Row, timed, worker
from benchmarks.processes import whole_process
from benchmarks.prompts import ioi_prompts
from benchmarks.workloads import GPT2, PYTHIA_160M, SMOLLM2
from gpt2np.checkpoint.locate import locate

QWEN = {
    "model_type": "qwen2",
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "vocab_size": 151936,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
}


def write_random_qwen(folder: Path) -> Path:
    """With GPT-2's tokenizer. Time and memory depend on the sizes alone."""
    width, inner = QWEN["hidden_size"], QWEN["intermediate_size"]
    keys = width // QWEN["num_attention_heads"] * QWEN["num_key_value_heads"]
    shapes = {"embed_tokens.weight": (QWEN["vocab_size"], width), "norm.weight": (width,)}
    for layer in range(QWEN["num_hidden_layers"]):
        own = {"self_attn.o_proj.weight": (width, width), "mlp.down_proj.weight": (width, inner)}
        own |= {f"mlp.{name}_proj.weight": (inner, width) for name in ("gate", "up")}
        own |= {f"{name}_layernorm.weight": (width,) for name in ("input", "post_attention")}
        for name, rows in {"q": width, "k": keys, "v": keys}.items():
            own |= {f"self_attn.{name}_proj.weight": (rows, width), f"self_attn.{name}_proj.bias": (rows,)}
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in own.items()}
    rng = np.random.default_rng(0)
    tensors = {
        f"model.{name}": (("norm" in name) + 0.02 * rng.standard_normal(shape, np.float32)).astype(np.float16)
        for name, shape in shapes.items()
    }
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(QWEN))
    shutil.copyfile(locate(GPT2, weights=False).paths["tokenizer.json"], folder / "tokenizer.json")
    return folder


def _sweep(
    bench: Bench, title: str, model: str | Path, nodes: str, prompts: int = 50, repeats: int = 1
) -> Row:
    gpt2np.fetch_weights(model)  # so that no download is timed
    file = bench.scratch / "family.jsonl"
    records = ioi_prompts(gpt2np.load_tokenizer(model), prompts)
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    words = ["sweep", "--model", model, "--prompts", file, "--nodes", nodes]
    whole_process(bench, "", [*words, "--samples", 1], 1)  # compiles this family's kernels
    return whole_process(bench, title, words, repeats)[0]


def heads(bench: Bench) -> Iterator[Row]:
    yield _sweep(
        bench, "`gpt2np sweep` of SmolLM2-135M's heads at END", SMOLLM2, "heads@END", 50, bench.repeats
    )


def smollm2_edges(bench: Bench) -> Iterator[Row]:
    for prompts in (15, 50, 150):
        title = f"`gpt2np sweep` of SmolLM2-135M's 123,211 edges, {prompts} prompts"
        yield _sweep(bench, title, SMOLLM2, "edges", prompts)


def qwen(bench: Bench) -> Iterator[Row]:
    folder = write_random_qwen(bench.scratch / "qwen")
    yield _sweep(bench, "`gpt2np sweep` of a random Qwen2.5-0.5B's 336 heads at END", folder, "heads@END")
    yield _sweep(bench, "`gpt2np sweep` of its 179,749 edges", folder, "edges")


def pythia_edges(bench: Bench) -> Iterator[Row]:
    found = worker(sys.executable, "-m", "benchmarks.families", bench.repeats)
    share = median(found[PYTHIA_160M]) / median(found[GPT2])
    yield Row(
        "Every edge of pythia-160m by `ig`, after loading",
        found[PYTHIA_160M],
        None,
        [f"{share:.2f} of GPT-2's time"],
    )


def _time_edges(repeats: int) -> dict[str, list[float]]:
    """The two models take turns, so that a drift in the machine's speed falls on both."""
    scorers = {}
    for name in (GPT2, PYTHIA_160M):
        model = gpt2np.load(name)
        prompts = gpt2np.read_prompts(ioi_prompts(model.tokenizer), model.tokenizer)
        gpt2np.Scorer(model, prompts[:1]).mean_estimate("edges", "resample", 1)  # loads the kernels
        scorers[name] = gpt2np.Scorer(model, prompts)
    seconds: dict[str, list[float]] = {name: [] for name in scorers}
    for _ in range(repeats):
        for name, scorer in scorers.items():
            seconds[name] += timed(lambda scorer=scorer: scorer.mean_estimate("edges", "resample", 5), 1)[0]
    return seconds


if __name__ == "__main__":
    print(json.dumps(_time_edges(int(sys.argv[1]))))
