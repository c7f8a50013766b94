"""A circuit's nodes or edges, numbered in order, so that the tests need not know which they are."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.nodes import Nodes, spell

MOST_EDGES_SPELT = 6  # in a row of scores.csv

Subset = frozenset[int]
NOTHING: Subset = frozenset()


class Members(ABC):
    def __init__(self, parts: Nodes | Edges, classes: dict[str, Subset]) -> None:
        self.parts, self.classes = parts, classes
        self.everything = frozenset(range(len(parts)))

    def __len__(self) -> int:
        return len(self.parts)

    @abstractmethod
    def take(self, subset: Subset) -> Nodes | Edges: ...

    @abstractmethod
    def name(self, subset: Subset) -> str:
        """As a knockout in scores.csv."""

    @abstractmethod
    def outside(self, scope: Nodes | Edges) -> "Members":
        """The parts of a scope that the circuit does not hold, not even at one of their positions."""

    def shared(self, other: Nodes | Edges) -> int:
        """How many members another circuit has too."""
        if isinstance(self.parts, Edges) and isinstance(other, Edges):
            return len(self.parts & other)
        return len(set(self.parts) & set(other))

    def class_of(self, member: int) -> str | None:
        return next((name for name, subset in self.classes.items() if member in subset), None)

    def classmates(self, member: int) -> Subset:
        return self.classes.get(self.class_of(member) or "", NOTHING) - {member}


class NodeMembers(Members):
    def __init__(self, circuit: Circuit) -> None:
        self.listed = circuit.nodes
        number = {node: number for number, node in enumerate(self.listed)}
        named = {name: nodes for name, nodes in circuit.classes.items() if name != spell(nodes)}
        super().__init__(
            self.listed, {name: frozenset(map(number.__getitem__, nodes)) for name, nodes in named.items()}
        )

    def take(self, subset: Subset) -> Nodes:
        return tuple(self.listed[number] for number in sorted(subset))

    def name(self, subset: Subset) -> str:
        return spell(self.take(subset))

    def outside(self, scope: Nodes | Edges) -> Members:
        assert isinstance(scope, tuple)
        held = {*self.listed, *(node._replace(position=None) for node in self.listed)}
        everywhere = {node.unit for node in self.listed if node.position is None}
        return NodeMembers(
            Circuit({node: str(node) for node in scope if node not in held and node.unit not in everywhere})
        )


class EdgeMembers(Members):
    def __init__(self, circuit: EdgeCircuit) -> None:
        self.edges = circuit.edges
        number = {edge: number for number, edge in enumerate(self.edges)}
        classes = {name: frozenset(map(number.__getitem__, its)) for name, its in circuit.classes.items()}
        super().__init__(self.edges, classes)
        # A class goes by its number, since no cell of a table holds users' text.
        self._names = {subset: f"class-{number}" for number, subset in enumerate(classes.values(), 1)}
        self._names[self.everything] = "circuit"
        self._unnamed: dict[Subset, str] = {}

    def take(self, subset: Subset) -> Edges:
        return self.edges.take(list(subset))

    def name(self, subset: Subset) -> str:
        if len(subset) > 1 and subset in self._names:
            return self._names[subset]
        if len(subset) <= MOST_EDGES_SPELT:
            return str(self.take(subset))
        return self._unnamed.setdefault(subset, f"set-{len(self._unnamed) + 1}")

    def outside(self, scope: Nodes | Edges) -> Members:
        assert isinstance(scope, Edges)
        held = self.edges | Edges.from_mask(scope.graph, self.edges.anywhere())
        everywhere = self.edges.masks().get(None, np.zeros(1, bool))
        return EdgeMembers(EdgeCircuit((scope - held).where(~everywhere)))

    def sets(self, names: Iterable[str]) -> dict[str, Edges]:
        """The edges of each of these names that does not spell them."""
        known = {name: subset for subset, name in (self._names | self._unnamed).items()}
        return {name: self.take(known[name]) for name in dict.fromkeys(names) if name in known}
