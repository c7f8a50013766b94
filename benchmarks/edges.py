"""Gradients and edges: their time beside a stand-in peer, and their memory as the work grows."""

import json
import sys
from collections.abc import Iterator
from statistics import median

import numpy as np

from benchmarks.measure import Bench, Row, peak_mb, timed, worker

WORKER = (sys.executable, "-m", "benchmarks.edges")
TASKS = {"ioi": "IOI", "greater-than": "greater-than"}
WORK = {
    "gradient": "Every edge by `gradient`",
    "ig": "Every edge by `ig`, five steps",
    "one": "One circuit of 1% of the edges",
    "curve": "MIB's ten sizes and the empty circuit",
}
SHARES = {"one": [0.01], "curve": [0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]}
PROMPTS, PEERS_PROMPTS = 50, 10

GROWTH = {  # the model, how many prompts, and how many tokens to put before each
    "500 prompts": ("gpt2", 500, 0),
    "2 prompts of 400 tokens": ("gpt2", 2, 385),
    "10 prompts, gpt2-medium": ("gpt2-medium", 10, 0),
}
LONG = {  # one prompt, whose pair differs from the first token: its tokens, its answers and their tokens
    "one prompt of 1,000 tokens": (1000, 2, 1),
    "one prompt with 50 answers of 80 tokens": (15, 50, 80),
}


def rows(bench: Bench) -> Iterator[Row]:
    for task, task_title in TASKS.items():
        file = bench.scratch / f"edges of {task}.npz"
        ours = worker(*WORKER, "task", task, file, bench.repeats)
        peer = worker(bench.peer_python, "-m", "benchmarks.edge_peer", file) if bench.peer_python else None
        for name, title in WORK.items():
            seconds, compared = median(ours[name]), []
            if peer:
                bench.require_agreement(f"{task}, {name}", peer[name]["error"])
                compared.append(
                    f"{peer[name]['seconds'] * PROMPTS / PEERS_PROMPTS / seconds:.0f}x the stand-in"
                )
            yield Row(f"{title}, {task_title}", ours[name], None, compared)


def backward_rows(bench: Bench) -> Iterator[Row]:
    found = worker(*WORKER, "backward", bench.repeats)
    compared = [f"{median(found['backward']) / median(found['plain']):.2f} plain passes"]
    yield Row(
        "The gradient at every head and MLP, 100 x 15 unrelated tokens", found["backward"], None, compared
    )


def growth(bench: Bench) -> Iterator[Row]:
    for title, arguments in GROWTH.items():
        found = worker(*WORKER, "growth", *arguments)
        yield Row(f"A sweep of every edge, {title}", found["seconds"], found["peak"])
    for title, sizes in LONG.items():
        found = worker(*WORKER, "long", *sizes)
        yield Row(f"Every edge by `gradient`, {title}", found["seconds"], found["peak"])


def _task(task: str, file: str, repeats: str) -> dict:
    import gpt2np
    from benchmarks.prompts import ioi_prompts
    from gpt2np.circuits.edges import Edges, Graph
    from gpt2np.engine.edits import kept

    model = gpt2np.load()
    records = ioi_prompts(model.tokenizer) if task == "ioi" else gpt2np.task(task, model.tokenizer, PROMPTS)
    prompts, every = (
        gpt2np.read_prompts(records, model.tokenizer, bos=task != "ioi"),
        Edges.every(Graph.of(model.config)),
    )
    some = gpt2np.Scorer(model, prompts[:PEERS_PROMPTS])
    order = np.argsort(-np.abs(some.mean_estimate(every, "resample", 5)))
    circuits = {
        name: [every.take(order[: int(s * len(every))]) for s in shares] for name, shares in SHARES.items()
    }

    def work(name: str, scorer: gpt2np.Scorer) -> np.ndarray:
        if name in circuits:
            return scorer.score([kept(each, every, "resample") for each in circuits[name]], False).values
        return scorer.mean_estimate(every, "resample", 5 if name == "ig" else None)

    signs = np.zeros((PEERS_PROMPTS, model.config.n_vocab), np.float32)
    for row, prompt in zip(signs, some.prompts, strict=True):
        row[list(prompt.answers)], row[list(prompt.distractors)] = 1, -1
    np.savez(
        file,
        ids=[prompt.tokens for prompt in some.prompts],
        corrupt=[prompt.corrupt_tokens for prompt in some.prompts],
        signs=signs,
        by_probability=some.metric.name == "prob-diff",
        valid=every.graph.valid,
        **{name: work(name, some) for name in WORK},
        **{f"{name} circuits": [each.anywhere() for each in found] for name, found in circuits.items()},
    )
    scorer = gpt2np.Scorer(model, prompts)
    return {name: timed(lambda name=name: work(name, scorer), int(repeats))[0] for name in WORK}


def _backward(repeats: str) -> dict:
    import gpt2np

    model = gpt2np.load()
    ids = np.random.default_rng(0).integers(0, 50_000, (100, 15)).tolist()
    scorer = gpt2np.Scorer(
        model, [gpt2np.Prompt("", tuple(row), answers=(1,), distractors=(2,)) for row in ids]
    )
    work = {
        "plain": lambda: scorer.score([gpt2np.Condition()], vocabulary=False),
        "backward": lambda: scorer.gradients(["z", "mlp"]),
    }
    return {name: timed(each, 2 * int(repeats) + 1)[0][1:] for name, each in work.items()}


def _growth(name: str, count: str, more_tokens: str) -> dict:
    import gpt2np
    from benchmarks.prompts import ioi_prompts
    from verify.cases import LONG_TEXT

    model = gpt2np.load(name)
    records, text = ioi_prompts(model.tokenizer, int(count)), model.tokenizer.encode(LONG_TEXT)
    filler = model.tokenizer.decode(text[: int(more_tokens)])
    for record in records:  # after the first names, so that the pair differs all the way
        for key in ("prompt", "corrupt"):
            record[key] = record[key].replace(". ", f". {filler} " if filler else ". ")
    seconds = timed(lambda: gpt2np.sweep(model, records, "edges"), 1)[0]
    return {"seconds": seconds, "peak": peak_mb()}


def _long(*sizes: str) -> dict:
    import gpt2np
    from gpt2np.circuits.edges import Edges, Graph

    model, rng, (length, count, answer_length) = gpt2np.load(), np.random.default_rng(0), map(int, sizes)
    first, *tokens = rng.integers(0, 50_000, length + 1).tolist()
    rows = rng.integers(0, 50_000, (count, answer_length)).tolist()
    answers = tuple(tuple(row) if answer_length > 1 else row[0] for row in rows)
    prompt = gpt2np.Prompt(
        "",
        tuple(tokens),
        answers=answers[::2],
        distractors=answers[1::2],
        corrupt_tokens=(first, *tokens[1:]),
    )
    every = Edges.every(Graph.of(model.config))
    seconds = timed(lambda: gpt2np.Scorer(model, [prompt]).mean_estimate(every, "resample"), 1)[0]
    return {"seconds": seconds, "peak": peak_mb()}


if __name__ == "__main__":
    part, *arguments = sys.argv[1:]
    parts = {"task": _task, "backward": _backward, "growth": _growth, "long": _long}
    print(json.dumps(parts[part](*arguments)))
