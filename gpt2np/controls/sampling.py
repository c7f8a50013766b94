"""Which of a run's rows its controls compare with the reference, in the order of their worth."""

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
    """Few prompts, since each needs donors of its own. They are of two templates where that is possible."""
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
    """Most knockouts change the score too little to show a fault, so this takes the one that changes it most.

    Among circuits it takes the claim. A curve has none, and its ends are too simple, so it gives its middle.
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
    """The most telling, and then the others at random, taking each sort of label in turn."""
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
    """Labels of one sort are computed alike. A single part's position counts, as in a sweep."""
    position = "" if " " in label.knockout else label.knockout.partition("@")[2]
    return label.scope, label.replace, label.system, bool(label.circuit), position
