"""Whole gpt2np processes: their cost, start-up, and how they grow with the work."""

import json
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gpt2np
from benchmarks.measure import Bench, Row, peak_mb, process, timed, worker
from benchmarks.prompts import ioi_prompts

GPT2NP = (sys.executable, "-m", "gpt2np")
FIRST_LOGITS = (sys.executable, "-c", "import gpt2np; gpt2np.load().logits(['Hello, world'])")
RATE = (sys.executable, "-c", "from benchmarks.measure import *; print(sgemm_rate())")
SCALING = (sys.executable, "-m", "benchmarks.processes")
MADE_BY = {  # folders that a later command reads
    "RANKING": "sweep --prompts ioi.jsonl --nodes edges",
    "FOUND": "search --task ioi-s2 --samples 200 --scope edges --size 200",
}


def whole_process(bench: Bench, title: str, words: list, repeats: int) -> tuple[Row, Path]:
    """A command's time, peak memory and cost, and the folder of its last run."""
    seconds, costs, peaks = [], [], []
    for _ in range(repeats):
        rate, folder = float(process(*RATE)), Path(tempfile.mkdtemp(dir=bench.scratch))
        seconds += timed(partial(process, *GPT2NP, *words, "--out", folder), 1)[0]
        costs.append(seconds[-1] * rate / 1000)
        peaks.append(json.loads((folder / "run.json").read_bytes())["peak_memory_mb"])
    return Row(title, seconds, max(peaks), [f"cost {statistics.median(costs):.3g} TFLOP"]), folder


def commands(bench: Bench) -> Iterator[Row]:
    scratch, repeats = bench.scratch, bench.repeats
    process(*FIRST_LOGITS)  # compiles the kernels
    records = ioi_prompts(gpt2np.load_tokenizer())
    (scratch / "ioi.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    runs = {
        "study": repeats + 2,
        "audit --task ioi --circuit ioi": 1,
        "audit --task greater-than --circuit L9H1,MLP10 --tests faithfulness": repeats,
        "sweep --task ioi --samples 50 --nodes heads@END --direct": repeats,
        "search --task ioi --scope heads@END": 1,
        "search --task ioi --start study --replace resample --until complete": 1,
        "sweep --prompts ioi.jsonl --nodes edges": repeats,
        "search --task ioi-s2 --samples 200 --scope edges --size 200": repeats,
        "audit --task ioi-s2 --seed 1 --circuit FOUND": repeats,
        "search --task ioi-s2 --samples 200 --scope edges": 1,
        "audit --task ioi --circuit RANKING --top 300": 1,
    }
    folders = {}
    for command, count in runs.items():
        words = [scratch / word if word.endswith(".jsonl") else word for word in command.split()]
        words = [folders[MADE_BY[word]] if word in MADE_BY else word for word in words]
        row, folders[command] = whole_process(bench, f"`gpt2np {command}`", words, count)
        yield row

    study = folders["study"]
    quick = {
        "`gpt2np --help`": (*GPT2NP, "--help"),
        "`gpt2np check`, on the study": (*GPT2NP, "check", study),
        "`gpt2np prompts`, on the study's": (*GPT2NP, "prompts", "--prompts", study / "prompts.jsonl"),
        "First logits from a new process": FIRST_LOGITS,
    }
    for title, command in quick.items():
        yield Row(title, timed(partial(process, *command), 5)[0])
    compiling, _ = timed(
        lambda: process(*FIRST_LOGITS, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=scratch)), repeats
    )
    yield Row("The same, compiling the kernels", compiling)


def growth(bench: Bench) -> Iterator[Row]:
    for prompts, conditions in ((200, 10), (2000, 10), (200, 200)):
        found = worker(*SCALING, prompts, conditions)
        yield Row(f"{conditions} conditions on {prompts:,} prompts", found["seconds"], found["peak"])


def _score(n_prompts: int, n_conditions: int) -> None:
    model, rng = gpt2np.load(), random.Random(0)
    prompts = gpt2np.read_prompts(gpt2np.task("ioi", model.tokenizer, n_prompts), model.tokenizer)
    heads = gpt2np.parse_scope("heads@END", model.config).nodes[72:]
    conditions = [
        gpt2np.Condition(gpt2np.Edit(rng.sample(heads, 5), "resample")) for _ in range(n_conditions)
    ]
    seconds = timed(lambda: gpt2np.Scorer(model, prompts).score(conditions), 1)[0]
    print(json.dumps({"seconds": seconds, "peak": peak_mb()}))


if __name__ == "__main__":
    _score(*map(int, sys.argv[1:]))
