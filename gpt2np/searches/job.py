"""A search's arguments, and what follows from them: its scope, its start, and its dev and test prompts."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from gpt2np.circuits.circuit import EdgeCircuit
from gpt2np.circuits.edge_text import EdgeScope
from gpt2np.circuits.nodes import Node
from gpt2np.circuits.reading import CircuitSource, parse_scope, read_circuit
from gpt2np.engine.scorer import Scorer
from gpt2np.errors import InputError, quote
from gpt2np.model.gpt2 import GPT2
from gpt2np.parts.kinds import as_members, members_of
from gpt2np.parts.members import NOTHING, AnyScope, Members
from gpt2np.prompts.pools import corrupt_references, make_pools
from gpt2np.prompts.prompt import Prompts
from gpt2np.prompts.reading import PromptSource
from gpt2np.running.inputs import Inputs, read_inputs
from gpt2np.running.progress import Progress
from gpt2np.running.spec import Spec, as_text
from gpt2np.searches.split import hidden_from_dev, split_prompts
from gpt2np.searches.split_labels import Labels, as_dev_and_test
from gpt2np.show.common import plural

GOALS = ("faithful", "complete")


@dataclass(frozen=True)
class SearchSpec(Spec):
    prompts: PromptSource
    _: dataclasses.KW_ONLY
    scope: str | Iterable[str | Node] | None = None
    replace: str | None = None
    start: CircuitSource | None = None
    until: str | None = None  # faithful or complete. With it, `size` is only the most that is allowed
    prune: bool = False
    size: int | None = None
    choose_on: Labels = None
    report_on: Labels = None


def can_search(scope: AnyScope) -> bool:
    return not isinstance(scope, EdgeScope) or scope.whole


def _scope_and_start(model: GPT2, spec: SearchSpec) -> tuple[AnyScope, Members]:
    """With no start, the second is the empty circuit."""
    start = read_circuit("" if spec.start is None else spec.start, model.config)
    scope = parse_scope(start.scope if spec.scope is None else as_text(spec.scope), model.config)
    if not can_search(scope):
        raise InputError("a search chooses among all edges, as in --scope edges or edges@END, and not a list")
    if not start.parts:
        return scope, as_members(as_members(scope.parts).take(NOTHING))
    if isinstance(scope, EdgeScope) != isinstance(start, EdgeCircuit):
        raise InputError(f"--start and the scope {scope.name} must both be of nodes, or both of edges")
    members = members_of(start)
    members.require_in_model(model.config)
    return scope, members


def _scorers(inputs: Inputs, progress: Progress, replace: str) -> tuple[Scorer, Scorer]:
    """One for all the prompts, and one for the dev prompts. No dev mean draws on a test row."""
    pools, dev_references = None, None
    if replace == "mean":
        references = inputs.references or corrupt_references(inputs.prompts)
        hidden = hidden_from_dev(inputs.prompts, references, inputs.references is not None)
        pools = make_pools(inputs.prompts, references, hidden, inputs.positions)
        dev_references = Prompts(each for index, each in enumerate(references) if index not in hidden)
    everyone = inputs.scorer(progress, pools)
    everyone.prepare([replace])
    dev_prompts = Prompts(prompt for prompt in inputs.prompts if prompt.columns["split"] == "dev")
    dev = dataclasses.replace(inputs, prompts=dev_prompts, references=dev_references)
    return everyone, dev.scorer(progress)


class Job:
    """Making one checks the arguments and splits the prompts."""

    def __init__(self, model: GPT2, spec: SearchSpec) -> None:
        if spec.until not in (None, *GOALS):
            raise InputError(f"--until takes faithful or complete, not {quote(str(spec.until))}")
        self.spec, self.progress = spec, Progress(spec.progress)
        self.goal = spec.until or ("faithful" if spec.size is None else None)  # None where the size is fixed
        self.scope, self.start = _scope_and_start(model, spec)
        self.origin = self.scope.parts if spec.prune and spec.start is None else self.start.parts
        self._require_reachable(spec.size)

        made = [] if spec.start is None else [self.start.circuit.made]
        inputs = read_inputs(model, spec.prompts, chain(self.start.parts, self.scope.parts), spec, made=made)
        inputs = as_dev_and_test(inputs, spec.choose_on, spec.report_on)
        self.replace = inputs.one_replacement(spec.replace)
        split, self.split_by = split_prompts(inputs.prompts, inputs.seed, inputs.skip_bad_rows)
        self.inputs = dataclasses.replace(inputs, prompts=split)
        self.start.require_in_scope(self.scope, split)
        self.made = self.inputs.made(self.scope.name, self.replace)
        self.scorer, self.dev_scorer = _scorers(self.inputs, self.progress, self.replace)
        self.samples = {
            side: np.flatnonzero([prompt.columns["split"] == side for prompt in split])
            for side in ("dev", "test")
        }

    def _require_reachable(self, size: int | None) -> None:
        spec, noun = self.spec, self.start.noun
        if size is None:
            return
        if spec.prune and spec.until:
            raise InputError("--prune goes as far as --size, or as far as --until allows; give only one")
        smallest, largest = (1, len(self.origin)) if spec.prune else (max(len(self.origin), 1), math.inf)
        if isinstance(self.scope, EdgeScope) and not 1 <= size <= len(self.scope.parts):
            raise InputError(f"--size must be from 1 to {len(self.scope.parts):,}, the edges in the scope")
        if not smallest <= size <= largest:
            verb = "prune" if spec.prune else "grow"
            raise InputError(f"cannot {verb} a circuit of {plural(len(self.origin), noun)} to --size {size}")
