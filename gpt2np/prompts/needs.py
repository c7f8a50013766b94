"""What a metric needs of the prompts, and which metric suits them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

from gpt2np.errors import InputError
from gpt2np.metrics import Metric
from gpt2np.prompts.fields import SYNONYMS
from gpt2np.prompts.layouts import how_to_name, list_columns, missing
from gpt2np.prompts.prompt import Prompt, Prompts
from gpt2np.prompts.understood import Reading

SIDES = ("answer", "distractor")
# Words that others put in the name of a side's column.
_HINTS = {
    "answer": "target label correct completion continuation expected gold good right true truth output "
    "response attribute next idx io",
    "distractor": "wrong incorrect foil bad false negative alternative contrast counter decoy new other",
}


def _count(prompts: Sequence[Prompt], side: str) -> int:
    return sum(bool(prompt.answers if side == "answer" else prompt.distractors) for prompt in prompts)


def require_sides(prompts: Sequence[Prompt], metric: Metric | None, reading: Reading) -> None:
    """Refuse prompts of which none has what the metric needs."""
    needed = set(metric.needs if metric else ())
    if _count(prompts, "distractor"):
        needed.add("answer")
    for side in SIDES:
        if side in needed and not _count(prompts, side):
            if header := reading.columns.get(side) or reading.columns.get(f"{side}_ids"):
                raise InputError(f"no row has {'an' if side == 'answer' else 'a'} {side}: {header} is blank")
            taken = dict.fromkeys(filter(None, reading.columns.values()))
            raise InputError(missing(side, (taken | _spare_columns(prompts, reading)) or {"prompt": None}))


def _spare_columns(prompts: Sequence[Prompt], reading: Reading) -> dict[str, str]:
    """The columns that supply no field, each with its first value where that was kept."""
    first = {label: value for prompt in reversed(prompts) for label, value in prompt.columns.items()}
    names = (*reading.labels, *first, *reading.unused)
    return {name: first.get(name, "") for name in names if name not in ("template", "split")}


def _named_like(side: str, header: str) -> bool:
    spellings = [side, *(name for name, meant in SYNONYMS.items() if meant == side)]
    words = re.findall(r"[^\W\d_]+", header.casefold())
    return any(
        word in _HINTS[side].split() or get_close_matches(word, spellings, cutoff=0.65) for word in words
    )


def drop_incomplete_sides(prompts: list[Prompt], metric: Metric | None) -> tuple[list[Prompt], list[str]]:
    """Answers or distractors that only some rows have are left out, if the metric can do without them."""
    for side in SIDES:
        if metric and side not in metric.needs and 0 < _count(prompts, side) < len(prompts):
            prompts = [
                replace(prompt, answers=() if side == "answer" else prompt.answers, distractors=())
                for prompt in prompts
            ]
            return prompts, [f"Some rows have no {side}, and {metric.name} needs none, so none is scored."]
    return prompts, []


def lacking(prompts: Sequence[Prompt], metric: Metric | None) -> Iterator[list[str]]:
    """For each prompt, what it lacks of the things that the others have, or that a loss needs."""
    has_answers, has_distractors = (_count(prompts, side) for side in SIDES)
    for prompt in prompts:
        name = metric.name if metric else prompt.default_metric
        causes = []
        if has_answers and not prompt.answers:
            causes.append("it has no answer")
        if has_distractors and not prompt.distractors:
            causes.append("it has no distractor")
        if name == "loss" and len(prompt.tokens) < 2:
            causes.append("it is one token, so a loss has nothing to predict; --bos would give it a context")
        yield causes


def default_metric(prompts: Sequence[Prompt]) -> str:
    """The prompts' own, else the one that uses most of what they have."""
    stated = {prompt.default_metric for prompt in prompts}
    if len(stated) == 1 and (metric := stated.pop()):
        return metric
    if all(prompt.distractors for prompt in prompts):
        return "logit-diff"
    if all(prompt.answers for prompt in prompts):
        side, metric = "distractor", "logprob"
    else:
        side, metric = "answer", "kl"
    reading = prompts.reading if isinstance(prompts, Prompts) else Reading()
    if reading.layout is None and side not in reading.columns:
        spare = _spare_columns(prompts, reading)
        if any(_named_like(side, header) for header in spare):
            raise InputError(
                f"no column gives the {side}, but one of these may be meant to: {list_columns(spare)}. "
                f"If one holds the {side} itself, give {how_to_name(side)}. "
                f"If none does, give --metric {metric}, which scores no {side}"
            )
    return metric
