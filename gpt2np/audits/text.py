"""An audit's findings."""

from collections.abc import Iterator
from statistics import mean, median

from gpt2np.audits.comparison_text import comparison_lines, comparison_sections
from gpt2np.errors import abridge
from gpt2np.runs.data import ResultData
from gpt2np.runs.intervals import by_file
from gpt2np.runs.summary import Completeness, TrialHeading
from gpt2np.runs.verdict import FEWEST_RIVALS, empty_residual, unpatched_members, weakest_first
from gpt2np.show.common import (
    circuit_subject,
    estimate,
    label,
    listed,
    number,
    overall,
    plural,
    trial_name,
    under,
)
from gpt2np.show.faithfulness import (
    agreement,
    faithfulness_sections,
    group_name,
    published_sections,
    worst_sections,
)
from gpt2np.show.layout import Block, Section, Table
from gpt2np.show.verdict import PICKED, class_knockouts, knockout_name, verdict_blocks

MOST_SUBSETS_TABLED = 8
MOST_MEMBERS_LISTED = 100


def left_out_of_completeness(result: ResultData) -> str:
    """What was and was not knocked out."""
    records = overall(result.summary["completeness"])
    if all(record["exhaustive"] for record in records):
        return "Every subset of the circuit was knocked out."
    sentences = ["Only some subsets were knocked out, so the largest gap is a lower bound."]
    classes = class_knockouts(result)
    tried = set.intersection(*({each["knockout"] for each in record["knockouts"]} for record in records))
    if missing := [repr(name) for knockout, name in classes.items() if knockout not in tried]:
        sentences.append(f"The budget left out these classes: {abridge(missing, 40)}.")
    elif classes:
        sentences.append("No class was left out.")
    return " ".join(sentences)


def _thresholds(result: ResultData) -> Section:
    shares = {test: f"{100 * share:.3g}%" for test, share in result.settings["thresholds"].items()}
    scales = [
        f"{number(empty_residual(result, record))} {under(result, [record])}"
        for record in overall(result.summary["faithfulness"])
    ]
    note = (
        f"The limits are {shares['faithful']} (faithful), {shares['complete']} (complete) and "
        f"{shares['minimal']} (minimal) of the empty circuit's mean error, which is {listed(scales)}. To be "
        f"better than chance is to beat {shares['chance']} of the random circuits, prompt by prompt. A test "
        "is undecided where its interval spans its limit. Faithfulness and completeness decide the claim; "
        "the other two tests only qualify it."
    )
    return Section("The verdict's limits", [note], detail=True, topic="limits")


def _files(result: ResultData) -> Iterator[Section]:
    rows = [
        [
            label(str(record["group"])),
            own.metric.name,
            f"{record['prompts']:,}",
            number(record["systems"]["full"]["F"]),
            estimate(record["R"], record["intervals"]["R"]),
            number(record["threshold"]),
            record["faithful"],
            estimate(record["effect"], record["intervals"]["effect"]),
        ]
        for record, own in by_file(result)
    ]
    if rows:
        header = [
            "file",
            "metric",
            "prompts",
            "model",
            "circuit's error",
            "limit",
            "faithful",
            "losing the circuit",
        ]
        note = (
            "The first file decides the claim. The last column is the change in the model's mean score when "
            "the circuit is ablated. Each file has a limit and intervals of its own."
        )
        yield Section(
            f"Each file of prompts, {under(result, [result.summary['claim']])}", [Table(header, rows), note]
        )


def _largest_gaps(result: ResultData, records: list[Completeness]) -> Table:
    kinds = list(dict.fromkeys(each["how"] for record in records for each in record["knockouts"]))
    kinds = [how for how in kinds if how not in ("none", "subset")]
    rows = []
    for record in records:
        by_kind = [[each["G"] for each in record["knockouts"] if each["how"] == how] for how in kinds]
        rows.append(
            [
                group_name(result, record),
                estimate(record["G"], record["intervals"]["G"]),
                knockout_name(result, record["largest"]),
                *(f"{number(max(gaps))} ({len(gaps)})" if gaps else "-" for gaps in by_kind),
            ]
        )
    return Table(
        ["under", "largest gap (G)", "on knocking out", *(f"{how} (of how many)" for how in kinds)], rows
    )


def _named_gaps(result: ResultData) -> Table:
    """Every subset where they are few; else no knockout, and each class."""
    records = result.summary["completeness"]
    if records[0]["exhaustive"] and len(records[0]["knockouts"]) <= MOST_SUBSETS_TABLED:
        names = [knockout_name(result, each["knockout"]) for each in records[0]["knockouts"]]
        rows = [[group_name(result, r), *(number(each["G"]) for each in r["knockouts"])] for r in records]
        return Table(["gap on knocking out", *names], rows)
    records, classes = overall(records), class_knockouts(result)
    gaps = [{each["knockout"]: each for each in record["knockouts"]} for record in records]
    rows = []
    for knockout, first in gaps[0].items():
        if not knockout or first["how"] == "class" or knockout in classes:
            cells = (
                estimate(g[knockout]["G"], g[knockout]["interval"]) if knockout in g else "-" for g in gaps
            )
            rows.append([knockout_name(result, knockout), *cells])
    return Table(["gap on knocking out", *(trial_name(result, record) for record in records)], rows)


def _largest_sets(result: ResultData) -> Iterator[str]:
    """The members of each largest gap that the table gives only by their number."""
    for record in overall(result.summary["completeness"]):
        members = result.members(record["largest"])
        if len(members) > 3 and record["largest"] not in class_knockouts(result):
            yield (
                f"The largest gap {under(result, [record])} knocks out "
                f"{abridge(members, MOST_MEMBERS_LISTED)}."
            )


def _completeness(result: ResultData) -> Section:
    note = (
        "The gap is the distance between the model's and the circuit's mean scores once both have lost the "
        f"same members. The first figure was {PICKED}, and so is its interval. "
        f"{left_out_of_completeness(result)}"
    )
    tables = _largest_gaps(result, result.summary["completeness"]), _named_gaps(result)
    blocks: list[Block] = [note, *tables, *_largest_sets(result)]
    return Section(
        "Completeness: do they still agree after the same knockout?",
        blocks,
        detail=True,
        topic="completeness",
    )


def member_table(result: ResultData, trial: TrialHeading) -> Table:
    members = weakest_first(result, trial)
    rows = [
        [
            member["node"],
            "no path" if member["idle"] else {"holds": "needed"}.get(member["outcome"], member["outcome"]),
            estimate(member["alone"], member["intervals"]["alone"]),
            estimate(member["effect"], member["intervals"]["effect"]),
            knockout_name(result, member["knockout"], 8),
            label(member["class"]),
        ]
        for member in members
    ]
    header = [
        "member",
        "outcome",
        "effect alone",
        "size of its largest effect",
        "after knocking out",
        "class",
    ]
    columns = len(header) - all(member["class"] == member["node"] for member in members)
    return Table(header[:columns], [row[:columns] for row in rows])


def _minimality(result: ResultData) -> Iterator[Section]:
    for verdict in (each for each in result.summary["verdict"] if each["test"] == "minimal"):
        note = (
            "An effect is the change in the circuit's mean score when it loses the member. The weakest come "
            "first. A member is needed if some knockout gives it an effect of "
            f"{number(verdict['threshold'])} either way. Each member's knockout was picked for its effect, "
            "so that effect is biased upward."
        )
        if unpatched := unpatched_members(result, verdict):
            note += (
                f" These members were estimated to matter least, and say nothing of the other {unpatched:,}; "
                "--members tests more."
            )
        title = f"Minimality {under(result, [verdict])}: is each member needed?"
        yield Section(
            title, [note, member_table(result, verdict)], True, f"minimality, {trial_name(result, verdict)}"
        )


def _random(result: ResultData) -> Iterator[Section]:
    rows = []
    for record in result.summary["random"]:
        residuals = [circuit["R"] for circuit in record["circuits"]]
        overlaps = [circuit["overlap"] for circuit in record["circuits"]]
        rank = f"{record['rank']} of {len(residuals) + 1}"
        if record["ties"]:
            rank += f" ({record['ties']} tied)"
        spread = [number(float(figure(residuals))) for figure in (min, median, max)]
        size = record["drawn"]
        overlap = f"{mean(overlaps):.1f} of {size:,}, at most {max(overlaps)}"
        rows.append([trial_name(result, record), number(record["R"]), rank, *spread, overlap])
    header = [
        "under",
        "claim's error (R)",
        "its rank",
        "best random",
        "median",
        "worst",
        "shared with the claim",
    ]
    yield Section("The claim among random circuits", [Table(header, rows)], detail=True, topic="random")
    if result.settings.get("every_rival"):
        count = result.settings["random_circuits"]
        note = f"Only {plural(count, 'other circuit')} of this shape could be drawn from the scope."
        if count < FEWEST_RIVALS:
            note += " That is too few rivals to rank against. A wider scope may hold more."
        yield Section("Random circuits", [note], topic="random")


def _no_rivals(result: ResultData) -> Section:
    why = (
        "no other circuit of this shape was found in the scope, so there are too few rivals to rank against. "
        "A wider scope may hold some."
    )
    if {entry["site"] for entry in result.summary["circuit"]} == {"mlp"}:
        why = "they keep the claim's MLPs, and it has no heads."
    return Section("Random circuits", [f"None were drawn: {why}"])


def subject(result: ResultData) -> list[str]:
    return circuit_subject(result)


def sections(result: ResultData) -> Iterator[Section]:
    yield _thresholds(result)
    yield from faithfulness_sections(result)
    yield from _files(result)
    yield from worst_sections(result)
    yield from comparison_sections(result)
    if "completeness" in result.summary:
        yield _completeness(result)
    yield from _minimality(result)
    if "random" in result.summary:
        yield from _random(result)
    elif "random" in result.settings["tests"]:
        yield _no_rivals(result)
    yield from published_sections(result.summary.get("published", []))


def headline(result: ResultData) -> list[Block]:
    blocks = [*verdict_blocks(result), *comparison_lines(result)]
    if result.summary.get("published"):
        blocks.append(agreement(result))
    return blocks


def limits(result: ResultData) -> list[str]:
    own = result.summary["about"]["limits"] if "about" in result.summary else []
    return [
        *own,
        "These figures hold for these prompts, replacements and scopes. What kept running may do part of "
        "the work, zero takes the model far from its usual inputs, and beating random circuits is a low bar.",
        "The thresholds are conventions. An interval shows how a figure would vary over other units like "
        "these, with the references and the threshold held fixed. The sd is a spread over prompts, and no "
        "interval.",
    ]
