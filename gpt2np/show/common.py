"""The parts that every kind of run shows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from gpt2np.errors import abridge
from gpt2np.prompts.understood import Reading
from gpt2np.runs.data import Record, ResultData
from gpt2np.runs.summary import EdgeSummary, GroupHeading, Interval, ScopeRecord, TrialHeading
from gpt2np.runs.units import FEWEST_UNITS, PROMPT, templates_of
from gpt2np.show.controls import controls
from gpt2np.show.glossary import glossary
from gpt2np.show.layout import Block, Section

UNIT_NAMES = {"z": "head", "mlp": "MLP", "neurons": "neuron"}
SYSTEM_NAMES = {
    "full": "model",
    "circuit": "circuit",
    "empty": "empty circuit",
    "without_circuit": "model, circuit ablated",
    "corrupt": "corrupt prompts",
}
LEFT_OUT = {"resample": "Nothing is resampled", "mean": "No mean is taken"}


class Findings(Protocol):
    """What each kind of run says for itself. A module with these functions is one."""

    def subject(self, result: ResultData) -> list[str]:
        """What was replaced, and by what."""

    def sections(self, result: ResultData) -> Iterable[Section]: ...

    def headline(self, result: ResultData) -> Sequence[Block]:
        """What was found. The report opens with it, and the terminal ends with it."""

    def limits(self, result: ResultData) -> list[str]: ...


def number(value: float | int | str | None, digits: int = 3) -> str:
    if value is None:
        return "-"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.{digits - 2}e}" if 0 < abs(value) < 5e-4 else f"{value + 0.0:.{digits}f}"


def percent(share: float | None) -> str:
    return "withheld" if share is None else f"{round(100 * share)}%"


def bounds(interval: Interval | None, spell: Callable[[float], str] = number) -> str:
    return "-" if interval is None else f"[{spell(interval[0])}, {spell(interval[1])}]"


def estimate(figure: float | None, interval: Interval | None, spell: Callable[[Any], str] = number) -> str:
    """A figure, with its interval if it has one."""
    return spell(figure) if interval is None else f"{spell(figure)} {bounds(interval, spell)}"


def listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def clipped(text: str, most: int = 70) -> str:
    return text if len(text) <= most else "..." + text[3 - most :]


def label(text: str, most: int = 24) -> str:
    """A user's name for something. It loses its middle, since names differ at either end."""
    head = most // 2
    return text if len(text) <= most else f"{text[:head]}...{text[head + 3 - most :]}"


def overall[Grouped: GroupHeading](records: Iterable[Grouped]) -> list[Grouped]:
    return [record for record in records if record["by"] is None]


def trial_name(result: ResultData, record: TrialHeading) -> str:
    if len(result.settings["scopes"]) > 1:
        return f"{record['replace']}, {record['scope']}"
    return record["replace"]


def under(result: ResultData, records: Sequence[TrialHeading]) -> str:
    """Some trials in a sentence, such as "under zero and mean"."""
    scopes: dict[str, list[str]] = {}
    for record in records:
        scopes.setdefault(record["scope"], []).append(record["replace"])
    if len(result.settings["scopes"]) == 1:
        return f"under {listed(scopes.popitem()[1])}"
    return " and ".join(f"under {listed(kinds)} in {label(scope, 40)}" for scope, kinds in scopes.items())


def trial_words(result: ResultData, record: TrialHeading) -> str:
    """For a title that must stand alone."""
    words = f"under {record['replace']} ablation"
    return f"{words} of {label(record['scope'], 28)}" if len(result.settings["scopes"]) > 1 else words


def pieces(result: ResultData, tokens: Sequence[int]) -> str:
    return "|".join(result.tokens[token] for token in tokens)


def token_names(result: ResultData, tokens: Sequence[int | list[int]]) -> str:
    """Alternatives, each of one token or several."""
    return abridge([repr(pieces(result, each if isinstance(each, list) else [each])) for each in tokens], 3)


def answer_names(result: ResultData, prompt: Record) -> str:
    return token_names(result, prompt.get("answer_ids", [])) or "-"


def pool_note(pools: Sequence[Record]) -> str:
    sizes = sorted(len(pool["references"]) for pool in pools)
    if sizes[0] == sizes[-1]:
        spread = str(sizes[0])
    elif len(sizes) <= 12:
        spread = abridge(sizes, 12)
    else:
        spread = f"{sizes[0]}-{sizes[-1]}"
    note = f"Means are over {plural(len(sizes), 'pool')} of references, by template and length, "
    note += f"of size {spread}."
    if wide := sum("any_length" in pool for pool in pools):
        note += f" As the lengths do not match, {wide} of them hold all their template's references."
        note += " They are aligned at END."
    if 1 in sizes:
        note += f" A pool of one is just resampling; there are {sizes.count(1)}."
    return note


def edge_count(edges: EdgeSummary) -> str:
    return f"{plural(edges['count'], 'edge')} ({edges['connected']:,} connected)"


def circuit_size(result: ResultData) -> str:
    if "edges" in result.summary:
        return edge_count(result.summary["edges"])
    entries = result.summary["circuit"]
    site_of_unit = {entry["node"].partition("@")[0]: entry["site"] for entry in entries}
    counts = Counter(UNIT_NAMES[site] for site in site_of_unit.values())
    size = " and ".join(plural(count, unit) for unit, count in counts.items()) or "no nodes"
    return size if len(site_of_unit) == len(entries) else f"{size}, at {len(entries):,} positions in all"


def _scope_note(result: ResultData, scope: ScopeRecord) -> str:
    sites = {"mlp" if site == "neurons" else site for site in scope["sites"]}
    if sites == {"edges"}:  # which start at the token embedding, at every head and at every MLP
        part, running = "edge", ["norms", "attention biases"]
        if result.config.family == "gpt2":  # the other families rotate queries and keys instead
            running.insert(0, "position embeddings")
    else:
        part, running = "node", ["embeddings", "norms", "attention biases"]
        running += [f"all {UNIT_NAMES[site]}s" for site in ("z", "mlp") if site not in sites]
    if not scope["every_position"]:
        running.append("all other positions")
    if not scope["every_unit"]:
        running.append(f"every {part} that the scope does not name")
    return (
        f"Scope: {scope['name']} ({plural(scope['size'], part)}), replaced outside the circuit. "
        f"Kept running: {', '.join(running)}."
    )


def circuit_subject(result: ResultData) -> list[str]:
    """The circuit's size, its scopes and their replacements."""
    replacements = ", ".join(result.settings["replacements"])
    return [
        f"Circuit: {circuit_size(result)}. Replacement: {replacements}.",
        *(_scope_note(result, scope) for scope in result.summary["scopes"]),
        *(() if "claim" in result.summary else result.settings.get("notices", ())),  # or the verdict has them
    ]


def _reading(result: ResultData) -> Iterator[str]:
    """How the input was understood."""
    first, given = result.prompts[0], result.info["input"]
    for field, what in (("reading", "Prompts"), ("reference_reading", "References")):
        if given.get(field):
            yield from Reading(**given[field]).lines(what)
    yield f"First prompt: {clipped(pieces(result, first['token_ids']), 200)}"
    if "corrupt_ids" in first:
        yield f"Its corrupt prompt: {clipped(pieces(result, first['corrupt_ids']), 200)}"
    sides = [side for side in ("answer", "distractor") if f"{side}_ids" in first]
    if sides:
        yield " ".join(f"Its {side}: {token_names(result, first[f'{side}_ids'])}." for side in sides)


def _scoring(result: ResultData) -> Iterator[str]:
    prompts, metric = result.prompts, result.metric
    yield f"A pass's score (D) is the {metric.words} {metric.where}. F is the mean score."
    sides = [prompt.get("answer_ids", []) + prompt.get("distractor_ids", []) for prompt in prompts]
    if several := sum(any(isinstance(each, list) for each in side) for side in sides):
        yield (
            f"In {plural(several, 'prompt')} an answer or distractor has several tokens. Its probability is "
            "their product, and log-probabilities stand in for logits. A node with no @ covers those tokens; "
            "one with a position, as in heads@END, leaves them running."
        )
    lengths = [
        (len(each["token_ids"]), len(each["corrupt_ids"])) for each in prompts if "corrupt_ids" in each
    ]
    unequal = sum(clean != corrupt for clean, corrupt in lengths)
    if unequal and "resample" in result.settings["replacements"]:
        yield f"In {plural(unequal, 'pair')} the lengths differ, so the two prompts are aligned at END."


def setting(result: ResultData, kind: Findings) -> Section:
    summary, given = result.summary, result.info["input"]
    name = summary["about"]["title"] if "about" in summary else result.kind.capitalize()
    if result.circuit is None and result.settings["scopes"]:
        name += f" of {label(result.settings['scopes'][0], 40)}"
    title = (
        f"{name} on {result.info['model']['name']}: "
        f"{plural(summary['prompts'], 'prompt')}, {summary['passes']:,} scored passes"
    )
    lines = [*_reading(result), *_scoring(result), *kind.subject(result)]
    if summary["pools"]:
        lines.append(pool_note(summary["pools"]))
    for replacement, cause in given.get("left_out", {}).items():
        lines.append(f"{LEFT_OUT[replacement]}, because {cause}.")
    if alike := sum(prompt["token_ids"] == prompt.get("corrupt_ids") for prompt in result.prompts):
        lines.append(
            f"In {plural(alike, 'row')} the corrupt prompt equals the prompt, so resampling changes "
            "nothing there."
        )
    for field, what in (("skipped", "rows"), ("skipped_references", "reference rows")):
        if given[field]:
            lines.append(
                f"Skipped bad {what}: {abridge([row['row'] for row in given[field]], 20)}. run.json has "
                "the causes."
            )
    return Section(title, lines)


def interval_note(
    result: ResultData,
    count: int | None = None,
    shown_as: str = "Brackets hold",
    whose: str = "these prompts",
) -> str:
    """The unit, or why there are no intervals. `count` and `whose` are for some of the prompts."""
    unit = result.summary["units"]["unit"]
    count = result.summary["units"]["count"] if count is None else count
    nouns = {PROMPT: "distinct prompt", "template": "template"}
    units = plural(count, nouns[unit]) if unit in nouns else f"{plural(count, 'value')} of {unit!r}"
    if count >= FEWEST_UNITS:
        note = f"{shown_as} 95% intervals, which take the {units} as independent units"
        templates = len(templates_of(result.prompts))
        if unit == PROMPT and 0 < templates < FEWEST_UNITS:
            covered = "this template" if templates == 1 else f"these {templates} templates"
            return f"{note}, so they cover only {covered}."
        return f"{note}."
    why = "" if unit == PROMPT else ", and prompts that share one are not independent"
    return f"There are no intervals: they need {FEWEST_UNITS} units, but {whose} have {units}{why}."


def all_sections(result: ResultData, kind: Findings) -> list[Section]:
    opening = setting(result, kind)
    return [
        Section(opening.title, [*opening.blocks, *glossary(result)]),
        *kind.sections(result),
        *controls(result),
        Section("Limits of the method", kind.limits(result), detail="verdict" in result.summary),
        Section("Verdict" if "verdict" in result.summary else "What this shows", kind.headline(result)),
    ]
