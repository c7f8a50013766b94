"""The figures of a summary that have intervals, from the rows. They need no model."""

import numpy as np

from gpt2np.runs.data import ResultData
from gpt2np.runs.figures import circuit_figures
from gpt2np.runs.summary import Completeness, Faithfulness, GroupHeading, Missing, RandomRanking
from gpt2np.runs.table import Label
from gpt2np.runs.units import Units, unit_of

FILE = "file"  # in place of a column's name, in the `by` of a record


def run_units(result: ResultData) -> Units:
    return Units.of(result.prompts, unit_of(result.prompts, result.settings["unit"]))


def by_column(result: ResultData) -> list[Faithfulness]:
    """The records of faithfulness on the run's own prompts: all of them, or those with a column's value."""
    records = result.summary.get("faithfulness", [])
    return [record for record in records if record["by"] != FILE] if "files" in result.summary else records


def by_file(result: ResultData) -> list[tuple[Faithfulness, ResultData]]:
    """With several files of prompts, each one's record, and the run as it was on that file."""
    if "files" not in result.summary:
        return []
    records = [record for record in result.summary["faithfulness"] if record["by"] == FILE]
    return list(zip(records, [result, *result.on_other_prompts()], strict=True))


def _faithfulness(result: ResultData, record: Faithfulness, samples: np.ndarray, units: Units) -> None:
    model = result.system(record, "full")[samples]
    circuit = result.system(record, "kept")[samples]
    empty = result.system(record, "kept", result.summary["whole_circuit"])[samples]
    record.update(circuit_figures(model, circuit, empty, units))


def _completeness(result: ResultData, record: Completeness, samples: np.ndarray, units: Units) -> None:
    for tried in record["knockouts"]:
        model, circuit = (result.system(record, system, tried["knockout"]) for system in ("full", "kept"))
        tried["interval"] = units.size_of_mean((model - circuit)[samples])
        if tried["knockout"] == record["largest"]:
            record["intervals"] = {"G": tried["interval"]}


def _rivals(result: ResultData, ranking: RandomRanking, units: Units) -> None:
    model = result.system(ranking, "full")
    errors = np.abs(model - result.system(ranking, "kept"))
    for rival in ranking["circuits"]:
        theirs = result.row_values(Label(ranking["scope"], ranking["replace"], "kept", circuit=rival["name"]))
        rival["interval"] = units.mean(np.abs(model - theirs) - errors)


def _missing(result: ResultData, missing: Missing, units: Units) -> None:
    before = result.system(missing, "full", missing["knockout"])
    for part in missing["parts"]:
        change = result.system(missing, "full", part["knockout"]) - before
        part["effect"], part["interval"] = float(change.mean()), units.mean(change)


def _sweep(result: ResultData, units: Units) -> None:
    summary, scores = result.summary, result.scores
    D = result.metric.value(scores.columns)
    unpatched = D[len(summary["baseline"]) - 1]
    row_of = {label.knockout: index for index, label in enumerate(scores.labels)}
    members = {None: np.arange(len(result.prompts))} | {
        number: np.array(group["samples"]) for number, group in enumerate(summary.get("groups", ()))
    }
    among = {group: units.among(samples) for group, samples in members.items()}
    for record in summary["sweep"]:
        if "agreement" in summary and "exact" not in record:
            continue
        samples, record["interval"] = members[record.get("group")], None
        if record.get("prompts", len(samples)) == len(samples):  # in format 1, an index may be of fewer
            effects = (D[row_of[record["node"]]] - unpatched)[samples]
            record["interval"] = among[record.get("group")].mean(effects)


def _groups(result: ResultData, records: list[GroupHeading]) -> dict[tuple, np.ndarray]:
    """The samples of each (by, group)."""
    members: dict[tuple, list[int]] = {(None, None): list(range(len(result.prompts)))}
    for by in {record["by"] for record in records if record["by"] is not None}:
        for sample, prompt in enumerate(result.prompts):
            members.setdefault((by, prompt.get(by, "")), []).append(sample)
    return {group: np.array(samples) for group, samples in members.items()}


def add_intervals(result: ResultData) -> None:
    summary, units = result.summary, run_units(result)
    summary["units"] = {"unit": unit_of(result.prompts, result.settings["unit"]), "count": units.count}
    faithfulness, completeness = by_column(result), summary.get("completeness", [])
    groups = {
        group: (samples, units.among(samples))
        for group, samples in _groups(result, [*faithfulness, *completeness]).items()
    }
    for record in faithfulness:
        _faithfulness(result, record, *groups[record["by"], record["group"]])
    for record, own in by_file(result):
        _faithfulness(own, record, np.arange(len(own.prompts)), run_units(own))
    for gaps in completeness:
        _completeness(result, gaps, *groups[gaps["by"], gaps["group"]])
    for ranking in summary.get("random", ()):
        _rivals(result, ranking, units)
    if "missing" in summary:
        _missing(result, summary["missing"], units)
    if "sweep" in summary:
        _sweep(result, units)
