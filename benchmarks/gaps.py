"""How near the default search for a gap comes to a far costlier one.

The search was not tuned on these circuits.
Run `python -m benchmarks.gaps tiny` or `python -m benchmarks.gaps gpt2`. The second takes up to an hour.
"""

import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import gpt2np
from experiments.agreement import task_records
from gpt2np.audits.completeness import default_budget
from gpt2np.parts.kinds import as_members
from tests.tiny import MANY, write_checkpoint

TINY_CIRCUITS = 10
# The task, the scope, how many of its strongest parts make the circuit, and the replacement.
GPT2_CIRCUITS = [
    ("ioi-s2", "heads@END", 20, "resample"),
    ("agreement", "heads,mlps", 20, "resample"),
    ("greater-than", "heads", 25, "mean"),
    ("ioi", "edges", 30, "resample"),
    ("ioi", "heads@END,heads@S2", 35, "mean"),
    ("agreement", "edges", 40, "resample"),
    ("ioi-s2", "heads,mlps", 45, "zero"),
    ("ioi", "edges", 200, "resample"),
    ("greater-than", "edges", 600, "resample"),
    ("greater-than", "edges", 2000, "resample"),
]


def names_in(scope: str, model: gpt2np.Model) -> list[str]:
    members = as_members(gpt2np.parse_scope(scope, model.config).parts)
    return members.spell(members.everything).split()


def gaps(
    model: gpt2np.Model, prompts: list, circuit: list[str], budget: int, **options: object
) -> tuple[float, float]:
    """With the default budget, and with this one."""
    first, second = (
        gpt2np.audit(model, prompts, circuit, tests="completeness", budget=each, **options).figures(
            "completeness"
        )["G"]
        for each in (None, budget)
    )
    return first, second


def on_tiny_models() -> Iterator[tuple[str, float, float]]:
    """Random circuits of 12 to 14 members in a random model, beside trying every subset."""
    with tempfile.TemporaryDirectory() as folder:
        model = gpt2np.load(write_checkpoint(Path(folder, "model")))
        for number in range(TINY_CIRCUITS):
            rng, size = random.Random(f"held out {number}"), 12 + number % 3
            scope = "edges" if number % 4 == 3 else "heads@S2,heads@END,mlps"
            replace, metric = rng.choice(["zero", "mean", "resample"]), rng.choice(["logit-diff", "kl"])
            names = names_in(scope, model)
            if scope == "edges":  # of edges drawn from all, few would be connected
                names = strongest(model, MANY, scope, 30)
            options = {"scope": scope, "replace": replace, "metric": metric}
            found = gaps(model, MANY[1::3], rng.sample(names, size), 2 ** (size + 1), **options)
            yield f"{size} of {scope}, {replace}, {metric}", *found


def strongest(model: gpt2np.Model, records: list, scope: str, count: int) -> list[str]:
    scorer = gpt2np.Scorer(model, gpt2np.read_prompts(records, model.tokenizer))
    effects = scorer.mean_estimate(gpt2np.parse_scope(scope, model.config).parts, "resample", steps=3)
    names = names_in(scope, model)
    return [names[number] for number in np.argsort(-np.abs(effects))[:count]]


def on_gpt2() -> Iterator[tuple[str, float, float]]:
    """Each circuit is ranked on 20 prompts and audited on 40 others, with one and ten times the budget."""
    model = gpt2np.load()

    for task, scope, size, replace in GPT2_CIRCUITS:
        circuit = strongest(model, task_records(task, model, 20, 11), scope, size)
        prompts = task_records(task, model, 40, 12)
        found = gaps(model, prompts, circuit, 10 * default_budget(size), scope=scope, replace=replace)
        yield f"{task}: {size} of {scope}, {replace}", *found


def main() -> None:
    shares = []
    for name, default, costlier in {"tiny": on_tiny_models, "gpt2": on_gpt2}[sys.argv[1]]():
        shares.append(default / max(default, costlier))
        print(f"{name:60} {default:8.3f} {costlier:8.3f} {shares[-1]:6.0%}", flush=True)
    reached = sum(share >= 0.9 for share in shares)
    print(
        f"Nine tenths of the larger gap in {reached} of {len(shares)}; median {np.median(shares):.0%}, least "
        f"{min(shares):.0%}"
    )


if __name__ == "__main__":
    main()
