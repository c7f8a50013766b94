"""A sweep's findings."""

from collections.abc import Iterator
from statistics import median
from typing import cast

from gpt2np.errors import abridge
from gpt2np.runs.data import Record, ResultData
from gpt2np.runs.maps import by_strength, of_edges
from gpt2np.runs.summary import SweptNode
from gpt2np.show.common import clipped, estimate, interval_note, label, number, percent, plural
from gpt2np.show.layout import Section, Table
from gpt2np.sweeps.map_tables import effect_words, is_estimate, map_sections

STRONGEST = 12
PICKED = "These were picked as the largest, so their sizes, and any intervals, are biased upward."
PART_NAMES = {
    "z": "heads",
    "mlp": "MLPs",
    "embedding": "embedding",
    "attention bias": "attention biases",
    "final norm bias": "final norm bias",
}


def noun(result: ResultData) -> str:
    return "edge" if of_edges(result.summary) else "node"


def record_name(result: ResultData, record: SweptNode) -> str:
    if "group" not in record:
        return record["node"]
    return f"{record['node']} in {clipped(result.summary['groups'][record['group']]['name'], 30)}"


def _picked(result: ResultData) -> str:
    """Of a single node, nothing was picked."""
    return f" {PICKED}" if len(result.summary["sweep"]) > 1 else ""


def _strongest(result: ResultData) -> Section:
    summary = result.summary
    records = by_strength(summary)[:STRONGEST]
    metric = summary["metric"].replace("-", "_")
    known = (metric, "effect", "sd", "exact", "prompts", "direct", "direct_effect")
    columns = [name for name in known if name in records[0]]
    patched = "exact" if is_estimate(result) else "effect"

    def cell(record: SweptNode, name: str) -> str:
        return estimate(cast(Record, record).get(name), record.get("interval") if name == patched else None)

    rows = [[record_name(result, record), *(cell(record, name) for name in columns)] for record in records]
    baselines = f"The model's mean score is {number(summary['baseline']['full'])}."
    if "corrupt" in summary["baseline"]:
        baselines += (
            f" The corrupt run's, from which these start, is {number(summary['baseline']['corrupt'])}."
        )
    note = f"An effect is patched minus unpatched. {baselines} {interval_note(result)}{_picked(result)}"
    if len({record.get("prompts") for record in summary["sweep"]}) > 1:
        note += " The order is by effect times prompts, so that a cell of a few prompts does not lead."
    names = {"effect": effect_words(result), "exact": "exact effect", "direct_effect": "direct effect"}
    header = [noun(result), *(names.get(name, name) for name in columns)]
    return Section(f"Strongest {noun(result)}s", [Table(header, rows), note], topic="strongest")


def agreement_words(result: ResultData) -> str:
    found = result.summary["agreement"]
    words = (
        f"The strongest {found['compared']} were also patched exactly, and the sign agreed for "
        f"{found['same_sign']}."
    )
    if found["error"] is not None:
        words += f" The estimates' errors come to {percent(found['error'])} of the size of those effects."
    # A sum, like a correlation, is ruled by the one or two largest effects. The median is not.
    patched = [record for record in result.summary["sweep"] if record.get("exact")]
    if len(patched) > 1:
        typical = median(abs(record["effect"] / record["exact"] - 1) for record in patched)
        words += f" The median estimate is off by {percent(typical)} of its exact effect."
    return words


def _direct(result: ResultData) -> Section:
    direct, sums = result.summary["direct"], dict.fromkeys(PART_NAMES.values(), 0.0)
    for part, value in direct["parts"].items():
        sums[PART_NAMES[direct["sites"][part]]] += value
    blocks: list[str | Table] = [
        Table([*sums, "sum"], [[*map(number, sums.values()), number(direct["total"])]])
    ]
    if "direct_effect" in result.summary["sweep"][0]:
        blocks.append(
            "A node's direct effect is what patching it would do if nothing responded: the direct "
            "contribution of its new value, less that of its old one. Its effect differs from that where "
            "later layers or the final norm compensate for it, or depend on it."
        )
    return Section("Direct attribution of the model's logit difference", blocks, topic="direct")


def how_patched(result: ResultData) -> str:
    """For a title that must stand alone."""
    settings = result.settings
    how = f"under {settings['replacements'][0]} ablation"
    if settings["restore"]:
        how = "restored in the corrupt run"
    return f"{how}, along paths to {label(settings['to'], 40)}" if settings["to"] else how


def subject(result: ResultData) -> list[str]:
    notice = result.settings.get("notice")
    return [_what_was_done(result), notice] if notice else [_what_was_done(result)]


def _swept(result: ResultData) -> str:
    if result.settings["each_position"]:
        units = {record["node"].partition("@")[0] for record in result.summary["sweep"]}
        return f"{plural(len(units), noun(result))} at each token"
    return plural(len(result.summary["sweep"]), noun(result))


def _what_was_done(result: ResultData) -> str:
    settings = result.settings
    scope, how = f"{_swept(result)} (scope: {settings['scopes'][0]})", settings["replacements"][0]
    if is_estimate(result):
        gradient = "in the unedited run"
        if settings["steps"]:
            steps = plural(settings["steps"], "step")
            gradient = f"averaged over {steps} from the corrupt prompt's embeddings towards the prompt's"
        return (
            f"Estimated ({settings['method']}): the effect of replacing ({how}) each of {scope} alone, as "
            f"the change in its value times the gradient of the score, {gradient}."
        )
    what = f"Replaced ({how}): each of {scope} in turn."
    if settings["restore"]:
        what = f"Restored to its clean value in the corrupt run: each of {scope} in turn."
    if settings["to"]:
        return (
            f"{what} Only its paths to {settings['to']} carry the change: other heads are held, and MLPs, "
            "norms and the node's own head recompute."
        )
    return f"{what} Kept running: everything else."


def sections(result: ResultData) -> Iterator[Section]:
    yield from map_sections(result)
    yield _strongest(result)
    if "direct" in result.summary:
        yield _direct(result)


def headline(result: ResultData) -> list[str]:
    baseline = [*result.summary["baseline"].values()][-1]
    top = []
    for record in by_strength(result.summary)[:3]:
        effect = estimate(record["effect"], None if is_estimate(result) else record.get("interval"))
        if record.get("prompts", len(result.prompts)) < len(result.prompts):
            effect += f", on {plural(record['prompts'], 'prompt')}"
        if record["effect"]:
            top.append(f"{record_name(result, record)} ({effect})")
    found = f"The strongest {effect_words(result)}s are those of {abridge(top)}.{_picked(result)}"
    if not top:
        found = f"No {noun(result)} has any {effect_words(result)}."
    run = "corrupt" if result.settings["restore"] else "unpatched"
    swept = _swept(result)
    did = f"estimated the effects of {swept}" if is_estimate(result) else f"patched {swept}, one at a time"
    sentences = [
        f"The sweep {did}. The {run} run's mean {result.metric.words} is {number(baseline)}. {found}"
    ]
    if is_estimate(result):
        sentences.append(agreement_words(result))
    return sentences


def limits(result: ResultData) -> list[str]:
    how = "To test a set of nodes together, audit it."
    if of_edges(result.summary):
        how = (
            "To test the strongest together, give this run's folder to audit --circuit, with --top N, or to "
            "curve --ranking."
        )
    sentences = [
        f"Single effects do not add up, and one with a backup looks unimportant. They depend on the "
        f"replacement and the prompts. {how}"
    ]
    if is_estimate(result):
        sentences.append(
            "An estimate is linear, so it can miss an effect where attention or a probability is saturated. "
            "Agreement among the strongest does not show that none was missed."
        )
    return sentences
