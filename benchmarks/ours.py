"""Times one workload in gpt2np, and writes a share of its passes for the peers to repeat."""

import json
import re
import sys
from dataclasses import dataclass

import numpy as np

import gpt2np
from benchmarks.measure import peak_mb, sgemm_rate, timed
from benchmarks.prompts import ioi_prompts
from benchmarks.workloads import WORKLOADS
from gpt2np import Condition
from gpt2np.engine.edits import full, kept
from gpt2np.engine.nodes.grid import replaced
from gpt2np.engine.slots import Slots
from gpt2np.prompts.pools import make_pools
from verify.cases import LONG_TEXT


@dataclass
class Passes:
    """Work that was done, as the peers need it."""

    prompts: list
    references: list | None
    conditions: list[tuple[Condition, str]]  # each with its replacement
    values: np.ndarray  # [condition, prompt]
    total: int  # passes, which for a search are more than those saved
    flops: float
    paths: bool = False


def of_result(model: gpt2np.Model, result: gpt2np.Result) -> Passes:
    table, circuit = result.scores, gpt2np.read_circuit(result.circuit or "").nodes
    scope = gpt2np.parse_scope(result.settings["scopes"][0], model.config).nodes
    chosen = [i for i, label in enumerate(table.labels) if label.system != "corrupt"]
    conditions = []
    for _, replace, system, knockout, _ in (table.labels[i] for i in chosen):
        nodes, replace = gpt2np.parse_nodes(knockout), replace.replace("none", "zero")
        conditions.append(
            (kept(circuit, scope, replace, nodes) if system == "kept" else full(nodes, replace), replace)
        )
    prompts = gpt2np.read_prompts(result.prompts, model.tokenizer)
    references = (
        gpt2np.read_prompts(result.references, model.tokenizer, scored=False) if result.references else None
    )
    values = (table["logit_answer"] - table["logit_distractor"])[chosen]
    return Passes(
        prompts,
        references,
        conditions,
        values,
        result.info["passes_run"],
        result.info["tflop"] * 1e12,
        bool(result.settings.get("to")),
    )


def scored(
    model: gpt2np.Model, prompts: list, references: list | None, conditions: list, vocabulary: bool
) -> Passes:
    scorer = gpt2np.Scorer(model, prompts, references)
    values = scorer.score([condition for condition, _ in conditions], vocabulary).values
    return Passes(prompts, references, conditions, values, values.size, scorer.flops)


def prepare(name: str, model: gpt2np.Model):
    """The work to time, as a function."""
    ioi, text = ioi_prompts(model.tokenizer), model.tokenizer.encode(LONG_TEXT)

    def natural(texts: list[str]) -> list[dict]:
        return [{"prompt": each, "answer": "the", "distractor": "a"} for each in texts]

    if name.startswith("forward"):
        prompts, tokens = map(int, name.removeprefix("forward-").split("x"))
        ids = (
            np.random.default_rng(0).choice(text, (prompts, tokens))
            if prompts > 1
            else np.array([text[:tokens]])
        )
        return lambda: (ids, model.logits(ids.tolist()))
    if name == "study":
        study = of_result(model, gpt2np.run_study(model, smoke=True))
        prompts = gpt2np.read_prompts(gpt2np.study_prompts(), model.tokenizer)
        return lambda: scored(model, prompts, study.references, study.conditions, vocabulary=True)
    if name == "leave-one-out":
        circuit, heads = gpt2np.read_circuit("ioi").nodes, gpt2np.parse_scope("heads", model.config).nodes
        conditions = [Condition(), *(kept(circuit, heads, "mean", K) for K in [(), *zip(circuit)])]
        prompts = gpt2np.read_prompts(ioi, model.tokenizer)
        return lambda: scored(
            model, prompts, None, [(condition, "mean") for condition in conditions], vocabulary=False
        )
    sentences = natural([s for s in re.split(r"(?<=[.?])\s+", LONG_TEXT) if 20 < len(s) < 200][:40])
    passages = natural([model.tokenizer.decode(text[start : start + 300]) for start in (0, 250, 500, 750)])
    return {
        "paths": lambda: gpt2np.sweep(model, ioi, "heads@END", to="logits"),
        "sweep-all": lambda: gpt2np.sweep(model, ioi, "heads"),
        "completeness": lambda: gpt2np.audit(model, ioi, "ioi", replace="mean", tests="completeness"),
        "search": lambda: gpt2np.search(model, ioi, scope="heads@END", size=10),
        "sentences": lambda: gpt2np.sweep(model, sentences, "heads@END", replace="zero"),
        "passages": lambda: gpt2np.sweep(model, passages, "heads@END", replace="zero"),
        "one-prompt": lambda: gpt2np.sweep(model, ioi[:1], "heads", each_position=True),
    }.get(name, lambda: gpt2np.sweep(model, ioi, "heads@END"))


def padded(sequences: list) -> np.ndarray:
    width = max(map(len, sequences))
    return np.array([[*tokens, *[0] * (width - len(tokens))] for tokens in sequences])


def export(passes: Passes, model: gpt2np.Model, share: int) -> dict:
    prompts = passes.prompts
    chosen = np.unique(np.linspace(0, len(passes.conditions) - 1, share).round().astype(int))
    slots, ids = Slots(prompts), padded([prompt.tokens for prompt in prompts])
    real = np.arange(ids.shape[1]) < np.array([[len(prompt.tokens)] for prompt in prompts])
    masks = np.zeros((len(chosen), model.config.n_layer, *ids.shape, model.config.n_head), bool)
    for mask, index in zip(masks, chosen, strict=True):
        for edit in passes.conditions[index][0].edits:
            classes = slots.classes(edit.positions)
            mask[:, real] |= replaced(edit, classes, model.config)["z"][:, classes.of_slot]
    arrays = {
        "ids": ids,
        "lengths": real.sum(axis=1),
        "corrupt_ids": padded([prompt.corrupt_tokens or prompt.tokens for prompt in prompts]),
        "answers": np.array([[prompt.answers[0], prompt.distractors[0]] for prompt in prompts]),
        "masks": masks,  # [condition, layer, prompt, token, head]
        "replace": np.array([passes.conditions[index][1] for index in chosen]),
        "paths": passes.paths,
        "expected": passes.values[chosen],
        "total": passes.total,
    }
    if "mean" in arrays["replace"]:
        pools = make_pools(prompts, passes.references)
        arrays["pool"] = np.zeros(len(prompts), int)
        for number, pool in enumerate(pools.pools):
            arrays["pool"][pool.samples] = number
            arrays[f"references{number}"] = np.array([pools.references[i].tokens for i in pool.references])
    return arrays


def main(name: str, file: str, repeats: str) -> None:
    workload = WORKLOADS[name]
    model = gpt2np.load(workload.model)
    work = prepare(name, model)
    model.logits(["Warm up"])
    seconds, outcome = timed(work, int(repeats) * workload.extra_repeats)
    found = {"seconds": seconds, "peak": peak_mb(), "rate": sgemm_rate()}
    if isinstance(outcome, tuple):
        ids, logits = outcome
        np.savez(file, ids=ids, expected=logits[:, ::50])
    else:
        passes = outcome if isinstance(outcome, Passes) else of_result(model, outcome)
        np.savez(file, **export(passes, model, workload.share))
        found |= {"flops": passes.flops, "passes": passes.total}
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
