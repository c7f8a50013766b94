"""A search's findings."""

from collections.abc import Iterator
from statistics import median
from typing import Literal

import numpy as np

from gpt2np.errors import abridge
from gpt2np.runs.data import ResultData
from gpt2np.runs.intervals import run_units
from gpt2np.runs.summary import CurvePoint, Use
from gpt2np.runs.verdict import circuit_members
from gpt2np.searches.tested import as_audit
from gpt2np.show.common import circuit_size, circuit_subject, estimate, interval_note, number, percent, plural
from gpt2np.show.faithfulness import faithfulness_legend, faithfulness_tables
from gpt2np.show.layout import Block, Section, Table
from gpt2np.show.verdict import knockout_name, verdict_blocks

Split = Literal["dev", "test"]
Figure = Literal["R", "G", "kl", "top1"]
Error = Literal["R", "kl"]

ERROR_NAMES: dict[Error, str] = {"R": "R", "kl": "KL"}
SPLITS = {
    "column": "the split column",
    "template": "a seeded split by template",
    "prompt": "a seeded split by prompt",
}
TRY_PRUNING = "Nodes may matter only together: try --prune, which starts from the whole scope."
MOST_NAMED, MOST_USES_TOLD = 60, 3
TAKES_OVER = 1.5  # a member does, if a knockout makes its effect this many times as large


def median_figure(result: ResultData, method: str, size: int, split: Split, figure: Figure) -> float | None:
    """Over the circuits of that method and size, if there are any with that figure."""
    points = [
        point for point in result.summary["curve"] if (point["method"], point["size"]) == (method, size)
    ]
    found = [value for point in points if (value := point[split].get(figure)) is not None]
    return median(found) if found else None


def errors_shown(result: ResultData) -> list[Error]:
    """Where KL is the metric, it is R."""
    return ["R", "kl"] if "kl" in result.summary["curve"][0]["test"] and result.metric.name != "kl" else ["R"]


def _method(result: ResultData) -> str:
    """Formats 1 and 2 had one method for edges, and one for nodes."""
    return result.settings.get("method", "learning" if "steps" in result.settings else "patching")


def baseline_names(result: ResultData) -> dict[str, str]:
    """What the circuits beside the search's are, by their method."""
    settings = result.settings
    if "steps" in settings:
        return {"top": "EAP-IG" if settings["steps"] else "EAP", "random": "random"}
    if _method(result) != "patching" or not settings["start"]:
        return {"top": "top effects", "random": "random"}
    if settings["prune"]:
        return {"top": "top effects in start", "random": "random"}
    return {"top": "start + top effects", "random": "start + random"}


def baseline_note(result: ResultData) -> str:
    settings = result.settings
    if "steps" in settings:
        how = "by one gradient, since integrating needs resampled pairs of one length"
        return (
            f"{baseline_names(result)['top']}'s edges have the largest absolute estimates of the "
            f"{result.metric.words} on dev, {f'in {steps} steps' if (steps := settings['steps']) else how}. "
            "A random circuit is connected, and has as many nodes as the search's or, at larger sizes, the "
            "other baseline's."
        )
    patched = _method(result) == "patching"
    note = (
        f"The baselines have as many nodes: those with the largest {'single' if patched else 'estimated'} "
        f"effects on dev, and {'the median of up to three other circuits' if patched else 'another circuit'} "
        "from the scope, with the same MLPs and with its other nodes in the same layers and positions."
    )
    if not patched or not settings["start"]:
        return note
    if settings["prune"]:
        return f"{note} The single effects are ranked among the nodes of --start alone."
    return f"{note} Both keep the {plural(len(settings['start'].split()), 'node')} of --start."


def _change(before: list[str], after: list[str], most: int) -> str:
    """Members by name if they are few, and otherwise by number."""
    changes = {"add": (after, set(before)), "drop": (before, set(after))}
    words = []
    for verb, (these, others) in changes.items():
        if members := [member for member in these if member not in others]:
            words.append(f"{verb} {' '.join(members) if len(members) <= most else f'{len(members):,}'}")
    return "; ".join(words)


def _curve(result: ResultData) -> Section:
    curve, errors, baselines = result.summary["curve"], errors_shown(result), baseline_names(result)
    columns: dict[str, tuple[str, Split, Figure]] = {"dev R": ("search", "dev", "R")}
    columns |= {f"test {ERROR_NAMES[error]}": ("search", "test", error) for error in errors}
    columns |= {"dev G": ("search", "dev", "G"), "test G": ("search", "test", "G")}
    columns["top-1"] = "search", "test", "top1"
    for method, name in baselines.items():
        columns |= {f"{name}: {ERROR_NAMES[error]}": (method, "test", error) for error in errors}
    sizes = list(dict.fromkeys(point["size"] for point in curve))
    cells = {
        name: [median_figure(result, method, size, split, figure) for size in sizes]
        for name, (method, split, figure) in columns.items()
    }
    cells = {name: column for name, column in cells.items() if any(cell is not None for cell in column)}

    rows, before = [], None
    steps = {point["size"]: result.members(point["name"]) for point in curve if point["method"] == "search"}
    for place, size in enumerate(sizes):
        step = "" if before is None or size not in steps else _change(before, steps[size], 2)
        star = "*" * (size == circuit_members(result))
        rows.append([f"{size:,}{star}", *(number(column[place]) for column in cells.values()), step])
        before = steps.get(size)
    legend = "The star marks the circuit found. R is the mean error per prompt"
    if "kl" in errors:
        legend += ", and KL the divergence from the model's whole next-token distribution"
    if "dev G" in cells:
        legend += (
            ". G is the gap under the worst knockout that the search met on dev, which is a lower bound: "
            "only the circuit found was searched again on test"
        )
    if "ends" in result.summary:
        legend += f". The empty circuit's R on test is {number(result.summary['ends']['empty']['R'])}"
    legend += f". The top-1 count and the baselines' figures are on test. {baseline_note(result)}"
    return Section(
        "Size against faithfulness", [Table(["size", *cells, "step"], rows), legend], topic="curve"
    )


def _purpose(result: ResultData, use: Use) -> str:
    if not use["needed"]:
        return "is not shown to be needed"
    if not use["knockout"] or abs(use["effect"]) < TAKES_OVER * abs(use["alone"]):
        return "is needed as it is"
    count = len(result.members(use["knockout"]))
    verb = "takes over" if use["effect"] < 0 else "holds the score down"
    if not result.metric.plain_ratio:  # a lower score may be the better one
        verb = "matters more"
    return f"{verb} when {knockout_name(result, use['knockout'], 4)} {'is' if count == 1 else 'are'} lost"


def _uses(result: ResultData) -> Section:
    uses = result.summary["uses"]
    rows = [
        [use["member"], _purpose(result, use), number(use["alone"]), estimate(use["effect"], use["interval"])]
        for use in uses
    ]
    note = (
        "An effect is the change in the circuit's mean score on the test prompts when it loses the member. "
        "Each knockout was chosen on dev. circuit.txt saves it, and an audit of minimality tries it."
    )
    if others := circuit_members(result) - len(uses):
        note += f" These members gain most from a knockout; the other {others:,} were not patched one by one."
    table = Table(["member", "what it is for", "effect alone", "after its knockout"], rows)
    return Section("What each member is for", [table, note])


def _standing_in(result: ResultData) -> Iterator[str]:
    """The members that a small knockout brings out."""
    uses = [use for use in result.summary.get("uses", ()) if len(result.members(use["knockout"])) <= 4]
    told = [f"{use['member']} {words}" for use in uses if (words := _purpose(result, use)).endswith("lost")]
    if told:
        yield f"{'; '.join(told[:MOST_USES_TOLD])}."


def _why_it_stopped(result: ResultData) -> str:
    search, goal = result.summary["search"], result.settings.get("until")
    tests = "faithful and complete" if goal == "complete" else "faithful"
    aim, margin = f"should pass as {tests} on new prompts", f"was {tests} on dev by a safe margin"
    if goal is None and search["target"]:  # formats 1 and 2 left no margin
        aim = margin = f"has an R on dev of at most {percent(search['target'])} of the empty circuit's"
    return {
        "size": "That is the size asked for, or all that there was to try.",
        "target": f"It is the smallest found that {aim}.",
        "limit": f"NO CIRCUIT within the search's budget {margin}, and this one came closest.",
        "short": f"NOT EVEN THE START {margin}. Leave out --prune to add to it, or give --size.",
        "no gain": f"It stopped because no single node lowers R any further. {TRY_PRUNING}",
        "no signal": f"Growth has no signal: no single node lowers R by even 1%. {TRY_PRUNING}",
    }[search["stop"]]


def _point(result: ResultData, name: str) -> CurvePoint:
    return {point["name"]: point for point in result.summary["curve"]}[name]


def _against_baselines(result: ResultData, error: Error) -> str:
    size, name, by = circuit_members(result), baseline_names(result)["top"], f"By {ERROR_NAMES[error]}"
    worth, ours = result.summary["worth"][error], _point(result, f"search-{size}")["test"][error]
    beats, matched_by, beaten_by = worth["beats"], worth["matched_by"], worth.get("beaten_by")
    theirs = _point(result, f"top-{size}")["test"][error]
    said = f"{by} it has {number(ours)}, against {number(theirs)} for {name} at the same size"
    if beaten_by is not None and beaten_by <= size:
        said += f"; {name} WINS with {beaten_by:,}"
    elif beats is not None and beats >= size:
        said += f"; it beats {name} with up to {beats:,}"
        said += ", the most tried" if matched_by is None else f", but not with {matched_by:,}"
    elif matched_by is not None:
        said += f"; it is not shown to beat {name} with {matched_by:,}"
    for point in result.summary["curve"]:
        if point["method"] == "random" and point["size"] <= size and point["test"][error] < ours:
            return f"{said}. A random circuit of {point['size']:,} has less: {number(point['test'][error])}."
    return f"{said}."


def seen_in_dev(result: ResultData) -> str | None:
    """How far the test prompts were not new to the search, if at all."""
    dev = [prompt for prompt in result.prompts if prompt["split"] == "dev"]
    test = [prompt for prompt in result.prompts if prompt["split"] == "test"]
    chosen_on = {tuple(prompt["token_ids"]) for prompt in dev}
    donors = {tuple(prompt.get("corrupt_ids", ())) for prompt in dev}
    if copies := sum(tuple(prompt["token_ids"]) in chosen_on for prompt in test):
        return f"Of the test prompts, {copies} are dev prompts too, so these figures are not held out."
    paired = sum(
        tuple(prompt["token_ids"]) in donors or tuple(prompt.get("corrupt_ids", ())) in chosen_on
        for prompt in test
    )
    if not paired:
        return None
    by_column = result.settings["split_by"] == "column"
    return (
        f"{'The split column does not keep' if by_column else 'The split could not keep'} every prompt on "
        f"the same side as its corrupt pair: the pairs of {plural(paired, 'test prompt')} cross over, so "
        "they are not wholly new to the search."
    )


def _against_start(start: list[str], members: list[str]) -> str:
    """A member that began at one position, and is now kept at every position, is neither new nor dropped."""
    before, after = set(start), set(members)
    missing = [member for member in start if member not in after]
    widened = {whole for member in missing if (whole := member.partition("@")[0]) in after}
    dropped = [member for member in missing if member.partition("@")[0] not in widened]
    said = f"To the start it added {len(after - before - widened):,}, "
    if widened:
        said += f"it widened {len(widened):,} to every position, "
    return f"{said}and it dropped {abridge(dropped, 12) or 'none'}."


def subject(result: ResultData) -> list[str]:
    return circuit_subject(result)


def sections(result: ResultData) -> Iterator[Section]:
    yield _curve(result)
    if "uses" in result.summary:
        yield _uses(result)
    by_split = {record["group"]: record for record in result.summary["faithfulness"]}
    records, members = [by_split["dev"], by_split["test"]], result.members(result.summary["whole_circuit"])
    said = " ".join(members) or "It is empty."
    if len(members) > MOST_NAMED:
        said = f"circuit.txt lists its {len(members):,} members."
    if start := (result.settings.get("start") or "").split():
        said += f"\n{_against_start(start, members)}"
    names = [f"{record['group']} ({record['prompts']})" for record in records]
    legend = f"{faithfulness_legend(result, records)} The dev figures chose the circuit, so they flatter it."
    blocks: list[Block] = [*said.split("\n"), *faithfulness_tables(records, names), legend]
    yield Section("The circuit found", blocks, topic="by split")


def headline(result: ResultData) -> list[Block]:
    dev, test = (result.figures(group=split) for split in ("dev", "test"))
    seen, verb = seen_in_dev(result), "Pruning" if result.settings.get("prune") else "A search"
    tested = as_audit(result) if "verdict" in result.summary else None
    intervals = tested.figures()["intervals"] if tested else test["intervals"]
    found = (
        f"{verb} on {plural(dev['prompts'], 'dev prompt')} gave a circuit of {circuit_size(result)}. "
        f"{_why_it_stopped(result)} On {plural(test['prompts'], 'test prompt')}"
        f"{'' if seen else ' that it never saw'} ({SPLITS[result.settings['split_by']]}), its mean error per "
        f"prompt (R) is {estimate(test['R'], intervals['R'])} and its recovered share "
        f"{estimate(test['recovered'], intervals['recovered'], percent)}."
    )
    if (top1 := test["systems"]["circuit"]["top1"]) is not None:
        found += f" The answer is top-1 on {top1}, against {test['systems']['full']['top1']} for the model."
    blocks: list[Block] = [found, *_standing_in(result)]
    if "worth" in result.summary and circuit_members(result):
        blocks.append(" ".join(_against_baselines(result, error) for error in errors_shown(result)))
    if tested is None:
        samples = np.flatnonzero([prompt["split"] == "test" for prompt in result.prompts])
        blocks.append(interval_note(result, run_units(result).among(samples).count, whose="the test prompts"))
    else:
        claim, *details = verdict_blocks(tested)
        blocks = [claim, *blocks, *details]
        if result.summary["search"]["stop"] == "target" and result.summary["claim"]["outcome"] != "holds":
            blocks.append(
                "The circuit passed on the dev prompts, but NOT on the test prompts. More prompts narrow the "
                "intervals. To go on from it, search again with --start circuit.txt and new prompts."
            )
    return [*blocks, seen] if seen else blocks


def limits(result: ResultData) -> list[str]:
    tests = "faithfulness and completeness" if "gaps" in result.summary else "faithfulness alone"
    return [
        "A search finds one circuit, which need not be the smallest or the only one: another --seed may give "
        f"others. It is fitted under {result.settings['replacements'][0]} ablation, to {tests}. To test the "
        "rest, audit circuit.txt on new prompts.",
        "Circuits are compared prompt by prompt on test, with an interval where there are enough units.",
    ]
