"""A run's arguments. Each kind of run lists them once, in a spec.

The spec is the signature of the run's Python function, and the command line passes its flags to that
function under the same names. So both refuse the same slips, here. A run then records its spec as a `Call`,
which is spelt out as the command that repeats the run, and is made again to resume it.
"""

import functools
import inspect
import json
import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any, Concatenate, NamedTuple

import numpy as np

from gpt2np.arguments import describe, flag, list_of, whole_number
from gpt2np.checkpoint.files import Identity, fingerprint
from gpt2np.errors import InputError, quote
from gpt2np.executors.submitting import Elsewhere
from gpt2np.metrics import Metric, MetricChoice
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.layouts import Chosen
from gpt2np.prompts.reading import PromptSource
from gpt2np.result import Result

Words = str | Iterable[str]  # such as "zero,mean" or ["zero", "mean"]

# A recorded call leaves these out. Its prompts are saved as they were read, and where a run is done is
# always the caller's choice: a folder from elsewhere must never name a scheduler or a place to write.
READING = ("column", "encoding", "samples", "bos", "exact_answers", "skip_bad_rows")
WHERE = ("threads", "executor", "out", "progress")


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The arguments that every kind of run takes."""

    reference: PromptSource | None = None  # for the mean; by default the corrupt prompts
    metric: MetricChoice | None = None  # a name, or a function of (END logits, prompt)
    seed: int = 0
    unit: str | None = None  # the column within which prompts are not independent, for intervals
    column: Chosen | None = None  # {"answer": "attribute"} or "answer=attribute"
    encoding: str | None = None
    samples: int | None = None  # the first rows
    bos: bool | None = None  # by default as the circuit was made, or else as the model's tokenizer has it
    exact_answers: bool = False
    skip_bad_rows: bool = False
    threads: int | None = None
    executor: Elsewhere | None = None  # where the passes are done, in place of this process's threads
    out: str | os.PathLike[str] | None = None  # a run folder to write
    progress: bool = False  # on stderr

    def __post_init__(self) -> None:
        for field in fields(self):
            given = getattr(self, field.name)
            if given is None and field.default is MISSING:
                raise InputError(f"{field.name} cannot be None")
            if given is not field.default:
                object.__setattr__(self, field.name, _checked(given, field.name, field.type))

    def call(self, kind: str, **settled: Any) -> Call:
        """`settled` has the arguments that the run has worked out, or has saved in a file of its folder."""
        defaults = {field.name: field.default for field in fields(self) if field.name not in READING + WHERE}
        given = {name: getattr(self, name) for name in ("prompts", *defaults)} | settled
        return Call(kind, plain({name: each for name, each in given.items() if each != defaults[name]}))


def _checked(given: Any, name: str, annotation: object) -> Any:
    """Arguments of the plainest types are checked here, and the others by whatever reads them."""
    if annotation in (int, int | None):
        return whole_number(given, name)
    if annotation in (bool, bool | None):
        return flag(given, name)
    if annotation in (Words, Words | None):
        return list_of(given, str, f"{name} as text, or as a list of texts")
    is_function = annotation == MetricChoice | None and (callable(given) or isinstance(given, Metric))
    if annotation in (str | None, MetricChoice | None) and not (isinstance(given, str) or is_function):
        raise InputError(f"{name} must be text, not {describe(given)}")
    return given


class Call(NamedTuple):
    """A run as its folder records it. The files that it names are in that folder."""

    kind: str
    arguments: dict[str, Any]

    def command(self, model: Identity) -> str:
        revision = f"@{model.revision}" if model.revision else ""
        identity = {"model": None if model.pinned else model.name + revision}
        words = ["gpt2np", self.kind]
        for name, value in (self.arguments | identity | {"model_hash": fingerprint(model.sha256)}).items():
            option = "--circuit" if name == "compare" else f"--{name.replace('_', '-')}"
            for item in value if isinstance(value, list) else [value]:
                if item is not None and item is not False:
                    words += [option] if item is True else [option, str(item)]
        return shlex.join(words)


def takes[**Arguments, KindOfSpec: Spec](
    spec: Callable[Arguments, KindOfSpec],
) -> Callable[[Callable[[GPT2, KindOfSpec], Result]], Callable[Concatenate[GPT2, Arguments], Result]]:
    """Turn `run(model, spec)` into a function of the model and the spec's own arguments."""

    def decorate(run: Callable[[GPT2, KindOfSpec], Result]) -> Any:
        @functools.wraps(run)
        def public(model: GPT2, *given: Arguments.args, **named: Arguments.kwargs) -> Result:
            if not isinstance(model, GPT2):
                raise InputError(f"give first the model, from gpt2np.load(), not {describe(model)}")
            return run(model, spec(*given, **named))

        signature = inspect.signature(run)  # for help(), which would otherwise show `spec`
        parameters = [signature.parameters["model"], *inspect.signature(spec).parameters.values()]
        vars(public)["__signature__"] = signature.replace(parameters=parameters)
        return public

    return decorate


def choose(given: Words, allowed: Sequence[str], what: str) -> list[str]:
    """A list such as "zero,mean", checked and without repeats."""
    words = as_text(given).lower().replace(",", " ").split()
    for word in words or [""]:
        if word not in allowed:
            raise InputError(f"{quote(word)} is not a {what}; use {', '.join(allowed)}")
    return list(dict.fromkeys(words))


def as_text(nodes: str | Iterable[object]) -> str:
    """Nodes or scopes as one text, from that or a list of them."""
    return nodes if isinstance(nodes, str) else " ".join(map(str, nodes))


def plain(settings: dict[str, Any]) -> dict[str, Any]:
    """As JSON would give them back, with NumPy's numbers and booleans as Python's."""
    return json.loads(json.dumps(settings, default=np.generic.item))
