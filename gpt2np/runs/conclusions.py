"""What follows from a run's rows and figures, whatever analysis made them."""

from gpt2np.runs.comparison import comparisons
from gpt2np.runs.data import ResultData
from gpt2np.runs.intervals import add_intervals, by_file, run_units
from gpt2np.runs.summary import Faithfulness
from gpt2np.runs.thresholds import at_most
from gpt2np.runs.verdict import claim_outcome, empty_residual, in_trial, judge_member, verdicts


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
