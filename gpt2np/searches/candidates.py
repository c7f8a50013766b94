"""The parts that a search chooses among, numbered, so that a circuit or a knockout is a set of numbers."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.made import Made
from gpt2np.parts.kinds import as_members
from gpt2np.parts.members import AnyCircuit, Members, Parts, Subset


def like(model: Parts, parts: Iterable[Any]) -> Parts:
    """Some nodes or edges, held as `model` holds its own."""
    return Edges.of(model.graph, parts) if isinstance(model, Edges) else tuple(parts)


def circuit_of(parts: Parts, start: Members, made: Made) -> AnyCircuit:
    """The members that came from the start keep their classes."""
    if isinstance(parts, Edges):
        assert isinstance(start.circuit, EdgeCircuit)
        classes = {name: held for name, edges in start.circuit.classes.items() if (held := edges & parts)}
        return EdgeCircuit(parts, classes, made)
    assert isinstance(start.circuit, Circuit)
    return Circuit({node: start.circuit.class_of.get(node, str(node)) for node in parts}, made)


class Candidates:
    """The parts of the scope, and the members of the starting circuit.

    A start such as `L9H9@END L5H5@S2` in the scope `heads` names positions that the scope does not. Every
    head is then a candidate at END and at S2, as well as whole, so that the circuit can grow as finely as it
    began.
    """

    def __init__(self, scope: Parts, start: Parts) -> None:
        positions = dict.fromkeys(part.position for part in start if part.position is not None)
        narrower = [
            part._replace(position=position)
            for part in scope
            if part.position is None
            for position in positions
        ]
        self.members = as_members(like(scope, dict.fromkeys([*scope, *narrower, *start])))
        self.parts = self.members.parts
        self._number: dict[Any, int] = {part: number for number, part in enumerate(self.parts)}
        self._whole = {self._number[part]: self._number[part._replace(position=None)] for part in narrower}

    def __len__(self) -> int:
        return len(self.parts)

    def numbers(self, parts: Iterable[Any]) -> Subset:
        return frozenset(map(self._number.__getitem__, parts))

    def take(self, subset: Iterable[int]) -> Parts:
        return self.members.take(frozenset(subset))

    def without_repeats(self, subset: Subset) -> Subset:
        """A part that is held whole need not be held at one position too."""
        return frozenset(number for number in subset if self._whole.get(number) not in subset)

    def apart(self, effects: np.ndarray) -> np.ndarray:
        """[candidate, ...]: the effects, with a whole part credited only for its remaining positions."""
        effects = effects.copy()
        np.subtract.at(effects, np.array([*self._whole.values()], int), effects[list(self._whole)])
        return effects
