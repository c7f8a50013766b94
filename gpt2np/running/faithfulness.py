"""Faithfulness: does the circuit alone behave like the model?"""

import numpy as np

from gpt2np.running.groups import Group
from gpt2np.running.passes import Named, Passes, Trial
from gpt2np.runs.summary import Faithfulness

WORST_PROMPTS = 5
# A ratio is withheld when its denominator is below the first, or below this share of its own terms' size.
SMALLEST_DENOMINATOR, SMALLEST_SHARE = 1e-3, 0.1


def residual(model: np.ndarray, circuit: np.ndarray) -> float:
    """R = mean |D_M - D_C|. Errors of opposite sign do not cancel, as they do in E."""
    return float(np.abs(model - circuit).mean())


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> float | None:
    floor = max(SMALLEST_DENOMINATOR, SMALLEST_SHARE * np.abs(denominator).mean())
    return float(numerator.mean() / denominator.mean()) if abs(denominator.mean()) >= floor else None


def systems(trial: Trial, paired: bool) -> dict[str, Named]:
    found = {
        "full": trial.full(),
        "circuit": trial.kept(),
        "empty": trial.empty(),
        "without_circuit": trial.full(trial.members.everything),
    }
    return found | ({"corrupt": trial.corrupt()} if paired else {})


def faithfulness(passes: Passes, trial: Trial, group: Group, paired: bool) -> Faithfulness:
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
        "R": residual(D["full"], D["circuit"]),
        "ratio": ratio(D["circuit"], D["full"]) if passes.metric.plain_ratio else None,
        "recovered": ratio(D["circuit"] - D["empty"], D["full"] - D["empty"]),
        "worst": [
            {"sample": int(samples[i]), "full": float(D["full"][i]), "circuit": float(D["circuit"][i])}
            for i in np.argsort(-gap, kind="stable")[:WORST_PROMPTS]
        ],
    }
