"""What follows from a run's rows and figures, whatever analysis made them."""

import numpy as np

from gpt2np.runs.data import ResultData
from gpt2np.runs.figures import circuit_figures, ratio
from gpt2np.runs.intervals import add_intervals, by_file, run_units
from gpt2np.runs.summary import Comparison, Faithfulness
from gpt2np.runs.table import Label
from gpt2np.runs.thresholds import at_most
from gpt2np.runs.units import Units
from gpt2np.runs.verdict import claim_outcome, empty_residual, in_trial, judge_member, verdicts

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
    """Other circuits beside the claim, on the same prompts. A difference is the other's less the claim's."""
    return [
        _compare(result, claim, other["name"], units)
        for other in result.summary["others"]
        for claim in result.summary["faithfulness"]
        if claim["by"] is None
    ]


def add_claim(result: ResultData) -> None:
    trial = result.settings["claim"]
    outcome = claim_outcome(in_trial(result.summary["verdict"], trial))
    result.summary["claim"] = {"scope": trial["scope"], "replace": trial["replace"], "outcome": outcome}


def _judge_file(record: Faithfulness, own: ResultData) -> None:
    """`own` is the run on that file's prompts."""
    loss = own.system(record, "full", own.summary["whole_circuit"]) - own.system(record, "full")
    record["effect"], record["intervals"]["effect"] = float(loss.mean()), run_units(own).mean(loss)
    threshold = own.settings["thresholds"]["faithful"] * empty_residual(own, record)
    record["threshold"] = threshold or None
    record["faithful"] = (
        at_most(record["R"], record["intervals"]["R"], threshold) if threshold else "undecided"
    )


def conclude(result: ResultData) -> None:
    """Add the intervals and, where the settings have a claim, the verdict and any comparison."""
    summary, units = result.summary, run_units(result)
    add_intervals(result)
    for member in summary.get("minimality", ()):
        judge_member(result, member, units)
    if "claim" in result.settings:
        summary["verdict"] = verdicts(result)
        add_claim(result)
    if "others" in summary:
        summary["comparison"] = comparisons(result, units)
    for record, own in by_file(result):
        _judge_file(record, own)
