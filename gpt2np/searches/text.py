"""A search's findings."""

from collections.abc import Iterator
from types import ModuleType

import numpy as np

from gpt2np.runs.data import ResultData
from gpt2np.runs.intervals import run_units
from gpt2np.searches import edge_text as edge_search
from gpt2np.searches import node_text as node_search
from gpt2np.show.common import circuit_size, circuit_subject, estimate, interval_note, percent, plural
from gpt2np.show.faithfulness import faithfulness_legend, faithfulness_tables
from gpt2np.show.layout import Section

SPLITS = {
    "column": "the split column",
    "template": "a seeded split by template",
    "prompt": "a seeded split by prompt",
}


def own_words(result: ResultData) -> ModuleType:
    """The module that has what differs between searches of nodes and of edges."""
    return edge_search if "edges" in result.summary else node_search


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
    how = (
        "The split column does not keep"
        if result.settings["split_by"] == "column"
        else "The split could not keep"
    )
    return (
        f"{how} every prompt on the same side as its corrupt pair: the pairs of "
        f"{plural(paired, 'test prompt')} cross over, so they are not wholly new to the search."
    )


def subject(result: ResultData) -> list[str]:
    return circuit_subject(result)


def sections(result: ResultData) -> Iterator[Section]:
    yield own_words(result).curve(result)
    by_split = {record["group"]: record for record in result.summary["faithfulness"]}
    records = [by_split["dev"], by_split["test"]]
    members = " ".join(entry["node"] for entry in result.summary["circuit"]) or "It is empty."
    if "edges" in result.summary:
        members = "Its edges are in circuit.txt, and the ranking of them all is in graph.json."
    names = [f"{record['group']} ({record['prompts']})" for record in records]
    legend = f"{faithfulness_legend(result, records)} The dev figures chose the circuit, so they flatter it."
    yield Section(
        "The circuit found", [members, *faithfulness_tables(records, names), legend], topic="by split"
    )


def headline(result: ResultData) -> list[str]:
    dev, test = (result.figures(group=split) for split in ("dev", "test"))
    seen, own = seen_in_dev(result), own_words(result)
    sentences = [
        f"{own.method_name(result)} on {plural(dev['prompts'], 'dev prompt')} "
        f"gave a circuit of {circuit_size(result)}. {own.why_it_stopped(result)} On "
        f"{plural(test['prompts'], 'test prompt')}{'' if seen else ' that it never saw'} "
        f"({SPLITS[result.settings['split_by']]}), its mean error per prompt (R) is "
        f"{estimate(test['R'], test['intervals']['R'])} and its recovered share "
        f"{estimate(test['recovered'], test['intervals']['recovered'], percent)}."
    ]
    if (top1 := test["systems"]["circuit"]["top1"]) is not None:
        sentences[0] += (
            f" The answer is top-1 on {top1}, against {test['systems']['full']['top1']} for the model."
        )
    if "edges" in result.summary:
        sentences.append(edge_search.against_baselines(result))
    samples = np.flatnonzero([prompt["split"] == "test" for prompt in result.prompts])
    sentences.append(interval_note(result, run_units(result).among(samples).count, whose="the test prompts"))
    return [*sentences, seen] if seen else sentences


def limits(result: ResultData) -> list[str]:
    return own_words(result).limits(result)
