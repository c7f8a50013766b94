"""The arguments that every analysis takes."""

import json
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict, overload

import numpy as np

from gpt2np.errors import InputError, quote
from gpt2np.executors.submitting import Elsewhere
from gpt2np.metrics import MetricChoice
from gpt2np.prompts.layouts import Chosen
from gpt2np.prompts.reading import PromptSource


class Options(TypedDict, total=False):
    """Keyword arguments that `audit`, `sweep` and `search` share."""

    reference: PromptSource | None  # for the mean; by default the corrupt prompts
    metric: MetricChoice | None  # a name, or a function of (END logits, prompt)
    column: Chosen | None  # {"answer": "attribute"} or "answer=attribute"
    encoding: str | None
    samples: int | None  # the first rows
    bos: bool | None  # by default as the circuit was made, or else as the tokenizer does
    exact_answers: bool
    skip_bad_rows: bool
    unit: str | None  # the column within which prompts are not independent, for intervals
    seed: int
    threads: int | None
    executor: "Elsewhere | None"  # where the passes are done, in place of this process's threads
    out: str | os.PathLike[str] | None  # a run folder to write
    progress: bool  # on stderr


def choose(given: str | Iterable[str], allowed: Sequence[str], what: str) -> list[str]:
    """A list such as "zero,mean", checked and without repeats."""
    words = [
        word.lower()
        for item in ([given] if isinstance(given, str) else given)
        for word in item.replace(",", " ").split()
    ]
    for word in words or [""]:
        if word not in allowed:
            raise InputError(f"{quote(word)} is not a {what}; use {', '.join(allowed)}")
    return list(dict.fromkeys(words))


@overload
def whole_number(value: int, name: str) -> int: ...
@overload
def whole_number(value: int | None, name: str) -> int | None: ...


def whole_number(value: int | None, name: str) -> int | None:
    """Python's own integer, from that or NumPy's."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    return None if value is None else int(value)


def as_text(nodes: str | Iterable[object]) -> str:
    """Nodes or scopes as one text, from that or a list of them."""
    return nodes if isinstance(nodes, str) else " ".join(map(str, nodes))


def plain(settings: dict[str, Any]) -> dict[str, Any]:
    """As JSON would give them back, with NumPy's numbers and booleans as Python's."""
    return json.loads(json.dumps(settings, default=np.generic.item))
