"""What an audit is asked about: a circuit, any others beside it, and their scopes. All are of one kind."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from string import ascii_uppercase

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edges import Edge, Edges
from gpt2np.circuits.made import Made
from gpt2np.circuits.nodes import Node, words_of
from gpt2np.circuits.ranking import Ranking
from gpt2np.circuits.reading import CircuitSource, read_circuits
from gpt2np.errors import InputError
from gpt2np.parts.kinds import members_of, read_scope, with_short_name
from gpt2np.parts.members import AnyCircuit
from gpt2np.prompts.prompt import Prompt
from gpt2np.run_files import run_info, verified_run

NAMES = ascii_uppercase[1:8]  # the claim is A. A chart has eight colours

WHOLE = Circuit, EdgeCircuit, Edges, Ranking, os.PathLike  # each is a circuit, and never a member of one

Compared = CircuitSource | Sequence[CircuitSource] | None


def _name_others(circuit: CircuitSource, compare: Compared) -> dict[str, CircuitSource]:
    """A list of words is one circuit's nodes, so other circuits come in `compare`: one, or a list."""
    if isinstance(circuit, list | tuple) and any(isinstance(each, WHOLE) for each in circuit):
        raise InputError("give one circuit, and any others as compare=[...]")
    others: list = []
    if isinstance(compare, list | tuple):
        others += compare
    elif compare is not None:
        others.append(compare)
    if len(others) > len(NAMES):
        raise InputError(f"an audit compares at most {len(NAMES) + 1} circuits")
    return dict(zip(NAMES, others, strict=False))


def _shared_scope(circuits: Sequence[AnyCircuit]) -> str:
    """Circuits can be compared only where the same things are replaced around each."""
    stated = list(dict.fromkeys(circuit.made.scope for circuit in circuits if circuit.made.scope))
    if len(stated) > 1:
        raise InputError(f"the circuits bring different scopes, {' and '.join(stated)}; choose with --scope")
    words = (word for circuit in circuits for word in words_of(circuit.scope))
    return stated[0] if stated else ",".join(dict.fromkeys(words))


class Claim:
    def __init__(
        self,
        circuit: CircuitSource,
        compare: Compared,
        scopes: Iterable[str],
        top: int | None,
        config: Config,
    ) -> None:
        sources = _name_others(circuit, compare)
        circuits = read_circuits([circuit, *sources.values()], config, top)
        if not all(each.parts for each in circuits):
            raise InputError("the circuit has no nodes or edges")
        if len(set(map(type, circuits))) > 1:
            raise InputError("a circuit of nodes and one of edges have no scope in common; audit them apart")
        self.each = self.members, *others = [members_of(each) for each in circuits]
        self.others = dict(zip(sources, others, strict=True))
        for members in self.each:
            members.require_in_model(config)
        texts = list(scopes) or [_shared_scope(circuits)]
        distinct = list(dict.fromkeys(read_scope(text, self.members, config) for text in texts))
        self.scope = distinct[0].name  # spelt out
        self._scope_files: dict[str, str] = {}
        self.scopes = [with_short_name(scope, self._scope_files) for scope in distinct]

    @property
    def made(self) -> list[Made]:
        return [members.circuit.made for members in self.each]

    def saved(self, made: Made) -> dict[str, str]:
        """The text of each file that the recorded command names. The circuits carry this audit's facts."""
        circuits = {"circuit.txt": self.members} | {
            f"circuit-{name}.txt": its for name, its in self.others.items()
        }
        return {
            name: str(replace(its.circuit, made=made)) for name, its in circuits.items()
        } | self._scope_files

    def named(self) -> Iterable[Node | Edge]:
        """Everything in the circuits and scopes. Each prompt must have their positions."""
        return chain(*(members.parts for members in self.each), *(scope.parts for scope in self.scopes))

    def require_in_scopes(self, prompts: Sequence[Prompt]) -> None:
        for scope in self.scopes:
            for members in self.each:
                members.require_in_scope(scope, prompts)


def prompts_that_chose(circuit: CircuitSource, prompts: Sequence[Prompt]) -> int:
    """How many of these prompts the run that found or ranked the circuit had chosen it on."""
    if not isinstance(circuit, str | os.PathLike) or not os.path.exists(path := os.path.expanduser(circuit)):
        return 0
    folder = Path(path) if os.path.isdir(path) else Path(path).parent
    info = run_info(folder)
    if info is None or info["kind"] not in ("search", "sweep"):
        return 0
    if not os.path.isdir(path) and Path(path).name not in info.get("files", ()):
        return 0
    verified_run(folder / "prompts.jsonl")
    records = map(json.loads, (folder / "prompts.jsonl").read_bytes().splitlines())
    chose = {each["prompt"] for each in records if info["kind"] == "sweep" or each["split"] == "dev"}
    return sum(prompt.text in chose for prompt in prompts)
