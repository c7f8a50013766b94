"""Faithfulness in tables, for audits and searches: overall, by group, and beside published figures."""

from collections.abc import Iterator, Sequence

from gpt2np.runs.data import ResultData
from gpt2np.runs.intervals import by_column
from gpt2np.runs.summary import Faithfulness, Heading, Published, System
from gpt2np.show.common import (
    SYSTEM_NAMES,
    clipped,
    estimate,
    interval_note,
    label,
    number,
    overall,
    percent,
    plural,
    trial_name,
)
from gpt2np.show.layout import Block, Section, Table

BRIEF_GROUPS, BRIEF_PROMPTS = 8, 3  # rows
PROMPT_WIDTH = 60  # of a terminal's line


def group_name(result: ResultData, record: Heading) -> str:
    if record["by"] is None:
        return trial_name(result, record)
    return f"{trial_name(result, record)}, {record['by']}={label(str(record['group']))}"


def _counts(system: System) -> dict[str, int]:
    """Those that the prompts allow: wins need a distractor, and top-1 an answer."""
    counts = {"wins": system["wins"], "top-1": system["top1"]}
    return {name: count for name, count in counts.items() if count is not None}


def _system_cells(system: System) -> list[str]:
    spread = f"{system['sd']:.2f}" if system["sd"] >= 0.05 else number(system["sd"])
    return [f"{number(system['F'])} ({spread})", *map(str, _counts(system).values())]


def faithfulness_tables(records: Sequence[Faithfulness], names: Sequence[str]) -> list[Table]:
    """The scores of the model and the circuit, and then how far apart they are. Each record has a name."""
    counts = _counts(records[0]["systems"]["full"])
    header = ["mean score (sd)", *(heading for name in names for heading in (name, *counts))]
    scores = [
        [SYSTEM_NAMES[system], *(cell for each in records for cell in _system_cells(each["systems"][system]))]
        for system in records[0]["systems"]
    ]
    distances = [
        ["gap between the means (E)", *(number(record["E"]) for record in records)],
        ["mean error per prompt (R)", *(estimate(r["R"], r["intervals"]["R"]) for r in records)],
        ["plain ratio, circuit / model", *(percent(record["ratio"]) for record in records)],
        [
            "recovered share, empty to model",
            *(estimate(r["recovered"], r["intervals"]["recovered"], percent) for r in records),
        ],
    ]
    return [Table(header, scores), Table(["circuit against model", *names], distances)]


def faithfulness_legend(result: ResultData, records: Sequence[Faithfulness]) -> str:
    meanings = {
        "wins": "Wins count the prompts where the answer beats the distractor.",
        "top-1": "Top-1 counts those where it beats every token.",
    }
    sentences = [meanings[name] for name in _counts(records[0]["systems"]["full"])]
    if not result.metric.plain_ratio:
        sentences.append(f"The plain ratio is withheld, since it says nothing of the {result.metric.words}.")
    elif any(record["ratio"] is None for record in records):
        sentences.append("A plain ratio is withheld where the model's score is near zero.")
    if any(record["recovered"] is None for record in records):
        sentences.append(
            "A recovered share is withheld where the empty circuit scores about as the model does."
        )
    elif any(record["intervals"]["R"] and not record["intervals"]["recovered"] for record in records):
        sentences.append("A share has no interval where the gap that it divides by may be zero.")
    return " ".join(sentences)


def _by_column(result: ResultData, column: str) -> Section:
    records = [record for record in by_column(result) if record["by"] == column]
    rows = [
        [
            label(str(record["group"])),
            trial_name(result, record),
            str(record["prompts"]),
            *(number(record["systems"][system]["F"]) for system in ("full", "circuit")),
            estimate(record["R"], record["intervals"]["R"]),
            estimate(record["recovered"], record["intervals"]["recovered"], percent),
            *(number(record["systems"][system]["top1"]) for system in ("full", "circuit")),
        ]
        for record in records
    ]
    header = [label(column), "under", "prompts", "model", "circuit", "error (R)", "recovered"]
    header += ["top-1: model", "circuit"]
    # Published figures, where there are any, take this table's place on the two screens.
    detail = column not in result.settings["by"] or bool(result.summary.get("published"))
    title = f"By {column}: the model's and the circuit's mean scores, and their top-1 counts"
    return Section(title, [Table(header, rows, BRIEF_GROUPS)], detail, f"by {column}")


def faithfulness_sections(result: ResultData) -> Iterator[Section]:
    records = by_column(result)
    whole = overall(records)
    names = [trial_name(result, record) for record in whole]
    blocks: list[Block] = []
    for start in range(0, len(whole), 3):  # as many columns as fit a line
        blocks += faithfulness_tables(whole[start : start + 3], names[start : start + 3])
    blocks.append(f"{faithfulness_legend(result, whole)} {interval_note(result)}".strip())
    yield Section("Faithfulness: the circuit alone, beside the model", blocks, topic="faithfulness")

    for column in dict.fromkeys(record["by"] for record in records if record["by"] is not None):
        yield _by_column(result, column)
    groups: dict[tuple[str, str], list[Faithfulness]] = {}
    for record in records:
        if record["by"] in result.settings["by"]:
            groups.setdefault((str(record["by"]), str(record["group"])), []).append(record)
    for (column, group), found in groups.items():
        title = f"Faithfulness where {column} is {clipped(group)!r}: {plural(found[0]['prompts'], 'prompt')}"
        yield Section(title, faithfulness_tables(found, names), detail=True, topic=f"by {column}")


def _worst_table(result: ResultData, records: Sequence[Faithfulness], width: int) -> Table:
    rows = []
    for record in records:
        worst = record["worst"][0]
        text = clipped(result.prompts[worst["sample"]]["prompt"], width)
        scores = number(worst["full"]), number(worst["circuit"])
        rows.append([group_name(result, record), str(worst["sample"]), *scores, text])
    return Table(["under", "sample", "model", "circuit", "prompt"], rows, BRIEF_PROMPTS)


def worst_sections(result: ResultData) -> Iterator[Section]:
    records = result.summary["faithfulness"]
    title = "The prompt on which the circuit is furthest from the model"
    yield Section(title, [_worst_table(result, overall(records), PROMPT_WIDTH)], topic="prompts")
    if grouped := [record for record in records if record["by"] in result.settings["by"]]:
        table = _worst_table(result, grouped, 2000)
        yield Section(
            "Counterexamples: the worst prompt of each group", [table], detail=True, topic="prompts"
        )


def agreement(result: ResultData) -> str:
    records = result.summary["published"]
    source = result.summary["about"].get("source", "the original study")
    return (
        f"Separately, as a reproduction: this run matches {sum(record['agrees'] for record in records)} of "
        f"the {len(records)} figures published in {source}."
    )


def _beside_published(record: Published) -> str:
    both = f"{number(record['ours'])} ({number(record['published'])})"
    return both if record["agrees"] else f"{both} DIFFERS"


def published_sections(records: list[Published]) -> Iterator[Section]:
    """Groups that have the same figures share a table. A lone group is a detail, if it agrees."""
    cells: dict[str, dict[str, str]] = {}
    for record in records:
        cells.setdefault(record["group"], {})[record["figure"]] = _beside_published(record)
    groups_with: dict[tuple[str, ...], list[str]] = {}
    for group, figures in cells.items():
        groups_with.setdefault(tuple(figures), []).append(group)
    differing = {record["group"] for record in records if not record["agrees"]}
    for names, groups in groups_with.items():
        table = Table(
            ["figure", *groups], [[name, *(cells[group][name] for group in groups)] for name in names]
        )
        detail = len(groups) == 1 and groups[0] not in differing
        yield Section("Ours, with the published figure in parentheses", [table], detail, "published")
