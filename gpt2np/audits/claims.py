"""What an audit is asked about: a circuit, any others beside it, and their scopes. All are of one kind."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from gpt2np.audits.idle import idle_edges, idle_nodes
from gpt2np.audits.others import Compared, name_others, shared_scope
from gpt2np.checkpoint.config import Config
from gpt2np.circuits.circuit import Circuit, EdgeCircuit, require_edges_in_scope, require_in_scope
from gpt2np.circuits.edge_text import (
    EDGES_FILE,
    LONGEST_SCOPE_NAME,
    EdgeScope,
    listed_scope,
    parse_edge_scope,
)
from gpt2np.circuits.edges import Edge, Edges
from gpt2np.circuits.made import Made
from gpt2np.circuits.nodes import Node, Scope, parse_scope, require_in_model
from gpt2np.circuits.packing import pack
from gpt2np.circuits.random_edges import nodes_of
from gpt2np.circuits.reading import CircuitSource, read_circuit, read_circuits
from gpt2np.engine.scorer import Scorer
from gpt2np.engine.slots import Slots
from gpt2np.errors import InputError
from gpt2np.prompts.prompt import Prompt
from gpt2np.run_files import run_info, verified_run
from gpt2np.running.members import EdgeMembers, Members, NodeMembers, Subset
from gpt2np.running.passes import Parts, Passes, Trial
from gpt2np.running.random_circuits import EdgeRivals, Rivals
from gpt2np.runs.summary import EdgeClass, EdgeSummary, Figures, edge_scope_record, scope_record

MOST_WEIGHTS = 1000


class Claim(ABC):
    circuit: Circuit | EdgeCircuit
    others: Mapping[str, Circuit | EdgeCircuit]
    scopes: Sequence[Scope | EdgeScope]
    members: Members
    members_patched: int  # by minimality, unless --members says otherwise
    scope: str  # the first, spelt out

    @property
    def made(self) -> list[Made]:
        return [each.made for each in (self.circuit, *self.others.values())]

    def record(self, made: Made) -> None:
        """The saved circuits carry the facts of this audit."""
        self.circuit = replace(self.circuit, made=made)
        self.others = {name: replace(each, made=made) for name, each in self.others.items()}

    @property
    def files(self) -> dict[str, str]:
        """Those that the recorded command names."""
        others = {f"circuit-{name}.txt": str(other) for name, other in self.others.items()}
        return {"circuit.txt": str(self.circuit)} | others

    @abstractmethod
    def named(self) -> Iterable[Node | Edge]:
        """Everything in the circuits and scopes. Each prompt must have their positions."""

    @abstractmethod
    def require_in_scopes(self, prompts: Sequence[Prompt]) -> None: ...

    @abstractmethod
    def idle(self, trial: Trial, scorer: Scorer) -> Subset:
        """The members that can have no effect."""

    @abstractmethod
    def rivals(self, prompts: Sequence[Prompt]) -> Rivals | EdgeRivals: ...

    @abstractmethod
    def figures(self, passes: Passes, rivals: Mapping[str, Parts]) -> Figures:
        """The scopes, and what the names in the rows stand for."""


class NodeClaim(Claim):
    circuit: Circuit
    others: dict[str, Circuit]
    scopes: list[Scope]
    members_patched = 100

    def __init__(
        self, circuit: Circuit, others: dict[str, Circuit], scopes: list[str], config: Config
    ) -> None:
        self.config = config
        self.nodes = tuple(node for each in (circuit, *others.values()) for node in each.nodes)
        require_in_model(self.nodes, config)
        self.scopes = list(dict.fromkeys(parse_scope(text, config) for text in scopes))
        self.circuit, self.others, self.scope = circuit, others, self.scopes[0].name
        self.members = NodeMembers(circuit)

    def named(self) -> Iterable[Node]:
        return chain(self.nodes, *(scope.nodes for scope in self.scopes))

    def require_in_scopes(self, prompts: Sequence[Prompt]) -> None:
        for scope in self.scopes:
            require_in_scope(self.nodes, scope, prompts)

    def idle(self, trial: Trial, scorer: Scorer) -> Subset:
        assert isinstance(trial.scope, Scope)
        slots = Slots(scorer.prompts)
        scored = np.arange(len(slots)) >= slots.ends[slots.prompt_of]
        if scorer.metric.column == "loss":
            scored = ~scored
        heads = parse_scope("heads", self.config).nodes
        found = idle_nodes(self.circuit.nodes, trial.scope.nodes, trial.replace, slots, scored, heads)
        return frozenset(np.flatnonzero(found).tolist())

    def rivals(self, prompts: Sequence[Prompt]) -> Rivals:
        return Rivals(self.circuit.nodes, self.scopes, prompts)

    def figures(self, passes: Passes, rivals: Mapping[str, Parts]) -> Figures:
        figures: Figures = {"scopes": [scope_record(scope, self.config) for scope in self.scopes]}
        if circuits := {**rivals, **{name: other.nodes for name, other in self.others.items()}}:
            figures["circuits"] = {name: " ".join(map(str, nodes)) for name, nodes in circuits.items()}
        return figures


class EdgeClaim(Claim):
    circuit: EdgeCircuit
    others: dict[str, EdgeCircuit]
    scopes: list[EdgeScope]
    members: EdgeMembers
    members_patched = 6

    def __init__(
        self, circuit: EdgeCircuit, others: dict[str, EdgeCircuit], scopes: list[str], config: Config
    ) -> None:
        distinct = list(dict.fromkeys(_edge_scope(text, config) for text in scopes))
        self.circuit, self.others, self.scope = circuit, others, distinct[0].name
        self.members = EdgeMembers(circuit)
        # A scope's name is in every row, so a long one goes by the name of a file that holds it.
        self.scopes = []
        self._scope_files: dict[str, str] = {}
        for scope in distinct:
            if len(scope.name) > LONGEST_SCOPE_NAME:
                name = f"edges-{len(self._scope_files) + 1}.txt" if self._scope_files else EDGES_FILE
                self._scope_files[name] = str(EdgeCircuit(scope.edges))
                scope = scope._replace(name=name)
            self.scopes.append(scope)

    @property
    def files(self) -> dict[str, str]:
        return super().files | self._scope_files

    def named(self) -> Iterable[Edge]:
        return chain(
            *(each.edges for each in (self.circuit, *self.others.values())),
            *(each.edges for each in self.scopes),
        )

    def require_in_scopes(self, prompts: Sequence[Prompt]) -> None:
        for scope in self.scopes:
            for circuit in (self.circuit, *self.others.values()):
                require_edges_in_scope(circuit.edges, scope, prompts)

    def idle(self, trial: Trial, scorer: Scorer) -> Subset:
        assert isinstance(trial.scope, EdgeScope)
        found = idle_edges(self.circuit.edges, trial.scope.edges, trial.replace, Slots(scorer.prompts))
        return frozenset(np.flatnonzero(found).tolist())

    def rivals(self, prompts: Sequence[Prompt]) -> EdgeRivals:
        return EdgeRivals(self.circuit.edges, self.scopes)

    def figures(self, passes: Passes, rivals: Mapping[str, Parts]) -> Figures:
        classes: list[EdgeClass] = [
            {"name": name, "knockout": self.members.name(subset), "size": len(subset)}
            for name, subset in self.members.classes.items()
        ]
        sets = self.members.sets(label.knockout for label in passes.conditions)
        sets |= self.members.sets(each["knockout"] for each in classes)
        sets |= {name: edges for name, edges in rivals.items() if isinstance(edges, Edges)}
        sets |= {name: other.edges for name, other in self.others.items()}
        return {
            "scopes": [edge_scope_record(scope) for scope in self.scopes],
            "classes": classes,
            "edge_sets": {name: pack(edges) for name, edges in sets.items()},
        }


def _edge_scope(text: str, config: Config) -> EdgeScope:
    """A scope, or a file that lists edges."""
    if os.path.isfile(os.path.expanduser(text)) and text.partition("@")[0].lower() != "edges":
        listed = read_circuit(text, config)
        if isinstance(listed, EdgeCircuit):
            return listed_scope(listed.edges)
    return parse_edge_scope(text, config)


def edge_summary(edges: Edges, effects: np.ndarray) -> EdgeSummary:
    """`effects` are estimates, in the order of `edges`. They set only the widths of the picture."""
    sizes, names = np.abs(effects), edges.names()
    strongest = [int(i) for i in np.argsort(-sizes, kind="stable")[:MOST_WEIGHTS] if sizes[i]]
    return {
        "count": len(edges),
        "connected": len(edges.connected()),
        "nodes": len(nodes_of(edges)),
        "estimated_weights": {names[i]: float(f"{sizes[i] / sizes.max():.2g}") for i in strongest},
    }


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


def read_claim(
    circuit: CircuitSource,
    compare: Compared,
    scope: str | Iterable[str] | None,
    top: int | None,
    config: Config,
) -> Claim:
    sources = name_others(circuit, compare)
    circuits = read_circuits([circuit, *sources.values()], config, top)
    if not all(each.parts for each in circuits):
        raise InputError("the circuit has no nodes or edges")
    of_nodes = [each for each in circuits if isinstance(each, Circuit)]
    of_edges = [each for each in circuits if isinstance(each, EdgeCircuit)]
    if of_nodes and of_edges:
        raise InputError("a circuit of nodes and one of edges have no scope in common; audit them apart")
    scopes = [scope] if isinstance(scope, str) else list(() if scope is None else scope)
    scopes = scopes or [shared_scope(circuits)]
    if of_edges:
        return EdgeClaim(of_edges[0], dict(zip(sources, of_edges[1:], strict=True)), scopes, config)
    return NodeClaim(of_nodes[0], dict(zip(sources, of_nodes[1:], strict=True)), scopes, config)
