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
    scores = [_scores(result, sample) for sample in samples]
    return {
        name: zip(_in_order(result, theirs, scores, rng), cycle(samples)) for name, theirs in labels.items()
    }


def _scores(result: ResultData, sample: int) -> dict[Label, float]:
    score: dict[Label, float] = {}
    for table in result.tables.values():
        if table.of_passes:
            values = result.metric.value({name: each[:, sample] for name, each in table.columns.items()})
            score |= dict(zip(table.labels, values.tolist(), strict=True))
    return score


def _effect(score: dict[Label, float], label: Label) -> float:
    """How far the label's knockout moves the score."""
    before = label._replace(knockout="", replace=label.replace if label.system == "kept" else "none")
    return score[label] - score[before]


def _most_telling(result: ResultData, labels: list[Label], score: dict[Label, float]) -> Label:
    """The label that is likeliest to show a fault.

    Among knockouts, that is the knockout that moves the score most, since many barely move it. Among
    circuits, it is the run's own circuit. A curve has no such circuit, and those at its ends keep almost
    no edges or almost all, so the circuit with the median score is taken.
    """
    if labels[0].knockout:
        return max(labels, key=lambda label: abs(_effect(score, label)))
    settings = result.settings
    claim = settings.get("claim") or {"scope": labels[0].scope, "replace": labels[0].replace}
    own = Label(claim["scope"], claim["replace"], "kept")
    return own if own in labels else sorted(labels, key=score.__getitem__)[len(labels) // 2]


def _least_additive_pair(labels: list[Label], score: dict[Label, float]) -> list[Label]:
    """The knockout of two members whose effect is furthest from the sum of theirs, if the rows have one.

    A knockout that lost a member would look like this, and a larger knockout can hide such a loss.
    """
    surprise = {}
    for label in labels:
        alone = [label._replace(knockout=member) for member in label.knockout.split()]
        if len(alone) == 2 and all(each in score for each in alone):
            surprise[label] = abs(_effect(score, label) - sum(_effect(score, each) for each in alone))
    return [max(surprise, key=surprise.__getitem__)] if surprise else []


def _in_order(
    result: ResultData, labels: list[Label], scores: list[dict[Label, float]], rng: random.Random
) -> list[Label]:
    """The likeliest labels, and then the others at random, taking each sort in turn.

    `scores` are those of the prompts that are checked, which take turns too.
    """
    first = _most_telling(result, labels, scores[0])
    likeliest = dict.fromkeys([first, *_least_additive_pair(labels, scores[-1])])
    rng.shuffle(labels)
    by_sort: dict[tuple, list[Label]] = defaultdict(list)
    for label in labels:
        if label not in likeliest:
            by_sort[_sort_of(label)].append(label)
    sorts = sorted(by_sort, key=lambda sort: sort == _sort_of(first))
    in_turn = zip_longest(*map(by_sort.__getitem__, sorts))
    return [*likeliest, *(label for turn in in_turn for label in turn if label)]


def _sort_of(label: Label) -> tuple:
    """Labels of one sort use the same code. In a sweep, each position is a sort, so positions get checked."""
    position = "" if " " in label.knockout else label.knockout.partition("@")[2]
    return label.scope, label.replace, label.system, bool(label.circuit), position
