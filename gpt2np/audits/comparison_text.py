"""Other circuits beside the claim."""

from collections.abc import Iterator

from gpt2np.errors import abridge
from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import Comparison, Faithfulness, OtherCircuit
from gpt2np.runs.verdict import in_trial
from gpt2np.show.common import (
    clipped,
    edge_count,
    estimate,
    number,
    overall,
    percent,
    plural,
    trial_name,
    under,
)
from gpt2np.show.faithfulness import BRIEF_PROMPTS, PROMPT_WIDTH
from gpt2np.show.layout import Section, Table

BRIEF_FIGURES = 6  # rows


def _records(result: ResultData, other: OtherCircuit) -> list[Comparison]:
    return [record for record in result.summary["comparison"] if record["circuit"] == other["name"]]


def _overlap(result: ResultData, other: OtherCircuit) -> str:
    name, shared = other["name"], other["shared"]
    size = edge_count(other["edges"]) if "edges" in other else plural(other["size"], "member")
    text = f"{name} has {size}, and shares {shared:,} with A."
    first, second = (result.members(each) for each in (result.summary["whole_circuit"], name))
    for label, mine, theirs in (("A", first, set(second)), (name, second, set(first))):
        text += f" Only in {label}: {abridge([node for node in mine if node not in theirs], 6) or 'none'}."
    return text


def _side_by_side(result: ResultData, name: str, records: list[Comparison]) -> Table:
    errors, shares, scores = [], [], []
    for record in records:
        (claim,) = overall(in_trial(result.summary["faithfulness"], record))
        trial, differences, paired = (
            trial_name(result, record),
            record["differences"],
            record["difference_intervals"],
        )
        pair: tuple[Faithfulness | Comparison, ...] = claim, record
        both = [estimate(each["R"], each["intervals"]["R"]) for each in pair]
        errors.append(["error (R)", trial, *both, estimate(differences["R"], paired["R"])])
        both = [estimate(each["recovered"], each["intervals"]["recovered"], percent) for each in pair]
        shares.append(
            [
                "recovered share",
                trial,
                *both,
                estimate(differences["recovered"], paired["recovered"], percent),
            ]
        )
        both = [number(claim["systems"]["circuit"]["F"]), number(record["F"])]
        scores.append(["mean score (F)", trial, *both, estimate(differences["F"], paired["F"])])
    header = ["figure", "under", "A", name, f"{name} - A, paired"]
    return Table(header, errors + shares + scores, BRIEF_FIGURES)


def _most_different(result: ResultData, name: str, records: list[Comparison], each: int, width: int) -> Table:
    rows = [
        [
            trial_name(result, record),
            str(prompt["sample"]),
            *map(number, (prompt["full"], prompt["circuit"], prompt["other"])),
            clipped(result.prompts[prompt["sample"]]["prompt"], width),
        ]
        for record in records
        for prompt in record["most_different"][:each]
    ]
    return Table(["under", "sample", "model", "A", name, "where they differ most"], rows, BRIEF_PROMPTS)


def comparison_sections(result: ResultData) -> Iterator[Section]:
    for other in result.summary.get("others", ()):
        name, records = other["name"], _records(result, other)
        tables = _side_by_side(result, name, records), _most_different(result, name, records, 1, PROMPT_WIDTH)
        yield Section(
            f"Circuit {name} beside the claim, A", [_overlap(result, other), *tables], topic="comparison"
        )
        table = _most_different(result, name, records, len(records[0]["most_different"]), 2000)
        yield Section(
            f"The prompts on which A and {name} differ most", [table], detail=True, topic="comparison"
        )


def comparison_lines(result: ResultData) -> Iterator[str]:
    """Which circuit is nearer the model, by the paired difference in their errors."""
    for other in result.summary.get("others", ()):
        name = other["name"]
        findings: dict[str, list[Comparison]] = {}
        faithful: dict[str, list[Comparison]] = {}
        for record in _records(result, other):
            low, high = record["difference_intervals"]["R"] or (0, 0)
            if high < 0:
                finding = f"{name} is nearer the model than A"
            elif low > 0:
                finding = f"A is nearer the model than {name}"
            else:
                finding = "neither is shown to be nearer the model"
            findings.setdefault(finding, []).append(record)
            faithful.setdefault(record["faithful"], []).append(record)
        nearer, tested = (
            "; ".join(f"{words} {under(result, trials)}" for words, trials in found.items())
            for found in (findings, faithful)
        )
        yield f"Beside circuit {name}: {nearer}. {name} took only the test of faithfulness: {tested}."
