"""Which of a run's rows its controls compare with the reference, the likeliest to show a fault first."""

import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, zip_longest

from gpt2np.controls.budget import bill_for
from gpt2np.controls.comparing import Comparer
from gpt2np.reference import Pass
from gpt2np.runs.data import ResultData
from gpt2np.runs.table import Label

PROMPTS_CONSIDERED = 8

Row = tuple[Label, int]  # a condition and a sample


def control_of(label: Label) -> str:
    """The name of the control that covers a row."""
    if label.replace == "none":
        return "unedited runs"
    if not label.knockout:
        return "circuits"
    return f"knockouts of the {'circuit' if label.system == 'kept' else 'model'}, {label.replace}"


def two_prompts(comparer: Comparer, rng: random.Random, affordable: float) -> list[int]:
    """Draw the prompts to check, from two templates if possible. More would each need costly donors."""
    prompts = comparer.result.prompts
    donors = Pass(replacement="mean" if comparer.result.references else "none")

    def too_costly(sample: int) -> bool:
        return sum(bill_for(comparer, donors, sample).values()) > affordable

    drawn = rng.sample(range(len(prompts)), min(PROMPTS_CONSIDERED, len(prompts)))
    first, *others = sorted(drawn, key=too_costly)
    others.sort(key=lambda sample: prompts[sample].get("template") == prompts[first].get("template"))
    return [first, *others[:1]]


def rows_by_control(result: ResultData, samples: list[int], rng: random.Random) -> dict[str, Iterator[Row]]:
    labels = defaultdict(list)
    for table in result.tables.values():
        for label in table.labels if table.of_passes else ():
            labels[control_of(label)].append(label)
    return {
        name: zip(_in_order(result, theirs, samples[0], rng), cycle(samples))
        for name, theirs in labels.items()
    }


def _most_telling(result: ResultData, labels: list[Label], sample: int) -> Label:
    """The label that is likeliest to show a fault.

    Among knockouts, that is the knockout that moves the score most, since many barely move it. Among
    circuits, it is the run's own circuit. A curve has no such circuit, and those at its ends keep almost
    no edges or almost all, so the circuit with the median score is taken.
    """
    score: dict[Label, float] = {}
    for table in result.tables.values():
        if table.of_passes:
            values = result.metric.value({name: each[:, sample] for name, each in table.columns.items()})
            score |= dict(zip(table.labels, values.tolist(), strict=True))

    def change(label: Label) -> float:
        before = label._replace(knockout="", replace=label.replace if label.system == "kept" else "none")
        return abs(score[label] - score[before])

    if labels[0].knockout:
        return max(labels, key=change)
    settings = result.settings
    claim = settings.get("claim") or {"scope": labels[0].scope, "replace": labels[0].replace}
    own = Label(claim["scope"], claim["replace"], "kept")
    return own if own in labels else sorted(labels, key=score.__getitem__)[len(labels) // 2]


def _in_order(result: ResultData, labels: list[Label], sample: int, rng: random.Random) -> list[Label]:
    """The most telling label, and then the other labels at random, taking each sort in turn."""
    first = _most_telling(result, labels, sample)
    rng.shuffle(labels)
    by_sort: dict[tuple, list[Label]] = defaultdict(list)
    for label in labels:
        if label != first:
            by_sort[_sort_of(label)].append(label)
    sorts = sorted(by_sort, key=lambda sort: sort == _sort_of(first))
    return [
        first,
        *(label for turn in zip_longest(*map(by_sort.__getitem__, sorts)) for label in turn if label),
    ]


def _sort_of(label: Label) -> tuple:
    """Labels of one sort use the same code. In a sweep, each position is a sort, so positions get checked."""
    position = "" if " " in label.knockout else label.knockout.partition("@")[2]
    return label.scope, label.replace, label.system, bool(label.circuit), position
