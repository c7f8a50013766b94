"""Compare this machine's numbers with stored PyTorch values, and its engine with the reference.

`verify/golden.py` wrote golden.npz.
"""

import json
from collections.abc import Iterator
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from gpt2np.audits.run import audit
from gpt2np.circuits.nodes import parse_nodes, parse_scope
from gpt2np.cores import blas, thread_count
from gpt2np.engine.edits import REPLACEMENTS, kept
from gpt2np.engine.scorer import Scorer
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.reading import read_prompts

TOLERANCE = 1e-3
NODES = "L5H5@S2 L9H9@END MLP8@END"
EDGES = "EMB->MLP0 MLP0->L9H9.v L5H5->L8H6.v@S2 L8H6->L9H9.q@END L9H9->LOGITS@END"


class Comparison(NamedTuple):
    name: str
    error: float
    tolerance: float

    @property
    def holds(self) -> bool:
        return self.error <= self.tolerance


def _comparisons(model: GPT2, golden: Any, threads: int) -> Iterator[Comparison]:
    def compare(name: str, ours: Any, stored: np.ndarray, tolerance: float = TOLERANCE) -> Comparison:
        return Comparison(name, float(np.abs(ours - stored).max()), tolerance)

    cases = json.loads(str(golden["cases"]))
    texts = cases["texts"]
    differing = sum(
        list(model.tokenizer.encode(text)) != ids for text, ids in zip(texts, cases["ids"], strict=True)
    )
    yield Comparison(f"texts of {len(texts)} with other token ids", differing, 0)
    lengths = [len(ids) for ids in cases["ids"]]
    logits = model.logits(texts, threads=threads)
    yield compare(
        f"logits, {min(lengths)} to {max(lengths):,} tokens",
        logits[:, golden["vocabulary"]],
        golden["logits"],
    )
    yield compare("top tokens", logits.argmax(axis=1), golden["top1"], 0)

    prompts = read_prompts(cases["prompts"], model.tokenizer)
    run = model.start(prompts[:1], at="END")
    yield compare(
        "every head's output",
        np.stack([run.z(layer)[0] for layer in range(model.config.n_layer)]),
        golden["z"],
    )

    scorer = Scorer(model, prompts[:1], threads=threads)
    by_head, by_token = scorer.gradients("z", at="END")["z"], scorer.gradients("embedding")["embedding"]
    yield compare("the gradient at every head", by_head.reshape(len(by_head), -1), golden["gradient of z"])
    yield compare("the gradient at every token", by_token, golden["gradient of embedding"])

    circuit, scope = parse_nodes(cases["circuit"]), parse_scope(cases["scope"], model.config).nodes
    scores = Scorer(model, prompts, threads=threads).score(
        [kept(circuit, scope, source) for source in REPLACEMENTS]
    )
    ours = np.stack([scores.columns[column] for column in cases["columns"]], axis=1)
    for source, found in zip(REPLACEMENTS, ours, strict=True):
        yield compare(f"a circuit's scores under {source}", found, golden[source])
    yield from _audits(model, cases["prompts"][::2], threads)


def _audits(model: GPT2, prompts: list[dict], threads: int) -> Iterator[Comparison]:
    """Two small audits, for their controls: knockouts, edges and estimates against the reference."""
    for kind, circuit, replace in (("nodes", NODES, REPLACEMENTS), ("edges", EDGES, "resample")):
        result = audit(model, prompts, circuit, replace=replace, tests="faithfulness", threads=threads)
        for control in result.summary["controls"]:
            error = np.inf if control["max_error"] is None else control["max_error"]
            yield Comparison(f"{kind}, by the reference: {control['name']}", error, control["tolerance"])


def verify_machine(model: GPT2, threads: int | None = None) -> list[Comparison]:
    """Each comparison's largest difference. Needs the pinned GPT-2, and no PyTorch."""
    if not model.identity.pinned:
        raise InputError(f"the stored values are for the pinned GPT-2, not {model.identity.name}")
    threads = thread_count(model.threads if threads is None else threads)
    with (
        resources.files(__name__).joinpath("golden.npz").open("rb") as file,
        np.load(file) as golden,
        blas().limit(limits=threads),
    ):
        return list(_comparisons(model, golden, threads))
