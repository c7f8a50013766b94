"""Faithfulness: does the circuit alone behave like the model?"""

import numpy as np

from gpt2np.running.groups import Group
from gpt2np.running.passes import Named, Passes, Trial
from gpt2np.runs.figures import ratio
from gpt2np.runs.summary import Faithfulness

WORST_PROMPTS = 5


def systems(trial: Trial, paired: bool) -> dict[str, Named]:
    found = {
        "full": trial.full(),
        "circuit": trial.kept(),
        "empty": trial.empty(),
        "without_circuit": trial.full(trial.members.everything),
    }
    return found | ({"corrupt": trial.corrupt()} if paired else {})


def faithfulness(passes: Passes, trial: Trial, group: Group, paired: bool) -> Faithfulness:
    """Its error and the share that it recovers are added from the rows, with their intervals."""
    named, samples = systems(trial, paired), group.samples
    D = {name: passes.values(system)[samples] for name, system in named.items()}
    gap = np.abs(D["full"] - D["circuit"])
    return {
        **trial.heading,
        **group.heading,
        "systems": {
            name: {
                "F": float(D[name].mean()),
                "sd": float(D[name].std()),
                "wins": passes.wins(system, samples),
                "top1": passes.top1(system, samples),
            }
            for name, system in named.items()
        },
        "E": float(abs(D["full"].mean() - D["circuit"].mean())),
        "ratio": ratio(D["circuit"], D["full"]) if passes.metric.plain_ratio else None,
        "worst": [
            {"sample": int(samples[i]), "full": float(D["full"][i]), "circuit": float(D["circuit"][i])}
            for i in np.argsort(-gap, kind="stable")[:WORST_PROMPTS]
        ],
    }
