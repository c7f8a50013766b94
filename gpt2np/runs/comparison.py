"""Other circuits beside the claim, on the same prompts. Each difference is the other's less the claim's."""

import numpy as np

from gpt2np.runs.data import ResultData
from gpt2np.runs.figures import circuit_figures, ratio
from gpt2np.runs.summary import Comparison, Faithfulness
from gpt2np.runs.table import Label
from gpt2np.runs.thresholds import at_most
from gpt2np.runs.units import Units
from gpt2np.runs.verdict import empty_residual

MOST_DIFFERENT = 5


def _compare(result: ResultData, claim: Faithfulness, name: str, units: Units) -> Comparison:
    model, first = result.system(claim, "full"), result.system(claim, "kept")
    empty = result.system(claim, "kept", result.summary["whole_circuit"])
    other = result.row_values(Label(claim["scope"], claim["replace"], "kept", circuit=name))
    extra_error = np.abs(model - other) - np.abs(model - first)
    figures = circuit_figures(model, other, empty, units)
    gain = ratio(other - first, model - empty)
    scale = empty_residual(result, claim)
    threshold = result.settings["thresholds"]["faithful"] * scale
    return {
        "scope": claim["scope"],
        "replace": claim["replace"],
        "circuit": name,
        "F": float(other.mean()),
        **figures,
        "faithful": at_most(figures["R"], figures["intervals"]["R"], threshold) if scale else "undecided",
        "differences": {
            "F": float((other - first).mean()),
            "R": float(extra_error.mean()),
            "recovered": gain,
        },
        "difference_intervals": {
            "F": units.mean(other - first),
            "R": units.mean(extra_error),
            "recovered": None if gain is None else units.ratio(other - first, model - empty),
        },
        "most_different": [
            {"sample": int(i), "full": float(model[i]), "circuit": float(first[i]), "other": float(other[i])}
            for i in np.argsort(-np.abs(other - first), kind="stable")[:MOST_DIFFERENT]
        ],
    }


def comparisons(result: ResultData, units: Units) -> list[Comparison]:
    return [
        _compare(result, claim, other["name"], units)
        for other in result.summary["others"]
        for claim in result.summary["faithfulness"]
        if claim["by"] is None
    ]
