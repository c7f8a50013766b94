"""A circuit's members, numbered in order, so that audits and searches need not know what kind they are.

A kind of part is one subclass of `Members`, and one line of `kinds.py`.
"""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edge_text import EdgeScope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.nodes import Nodes, Scope
from gpt2np.engine.slots import Slots
from gpt2np.prompts.prompt import Prompt
from gpt2np.runs.summary import Figures

Parts = Nodes | Edges
AnyCircuit = Circuit | EdgeCircuit
AnyScope = Scope | EdgeScope
Subset = frozenset[int]  # of a circuit's members, by their numbers
NOTHING: Subset = frozenset()


class Rivals(Protocol):
    """Random circuits of the same shape as one circuit."""

    possible: int  # how many there are, at most

    def draw(self, count: int, rng: random.Random) -> Sequence[Parts]:
        """All different, and fewer than `count` only where no more can be found."""


class Members(ABC):
    """`Any` below stands for the subclass's own kind of parts, or of scope."""

    noun: str  # for one member
    most_tested: int  # by minimality, unless --members says otherwise
    # Every row of scores.csv names its knockout and its scope, so long lists of either get short names.
    most_spelt = math.inf  # members
    longest_scope_name = math.inf  # characters

    def __init__(self, circuit: AnyCircuit) -> None:
        self.circuit, self.parts, classes = circuit, circuit.parts, circuit.named_classes
        number: dict[Any, int] = {part: number for number, part in enumerate(self.parts)} if classes else {}
        self.classes = {name: frozenset(map(number.__getitem__, its)) for name, its in classes.items()}
        self.everything = frozenset(range(len(self.parts)))
        # A class goes by its number, since no cell of a table holds users' text.
        self._names = {subset: f"class-{number}" for number, subset in enumerate(self.classes.values(), 1)}
        self._names[self.everything] = "circuit"
        self._sets: dict[Subset, str] = {}

    def __len__(self) -> int:
        return len(self.everything)

    @classmethod
    @abstractmethod
    def of(cls, parts: Any) -> Self:
        """Some parts, as a circuit with no classes."""

    @abstractmethod
    def take(self, subset: Subset) -> Parts: ...

    @abstractmethod
    def spell(self, subset: Subset) -> str:
        """As text that a circuit's file could hold."""

    @abstractmethod
    def outside(self, scope: Any) -> Members:
        """The parts of a scope that the circuit does not hold, not even at one of their positions."""

    @abstractmethod
    def parse_scope(self, text: str, config: Config) -> AnyScope: ...

    @abstractmethod
    def require_in_model(self, config: Config) -> None: ...

    @abstractmethod
    def require_in_scope(self, scope: Any, prompts: Sequence[Prompt]) -> None: ...

    @abstractmethod
    def idle(self, scope: Any, replacement: str, slots: Slots, scored: np.ndarray, config: Config) -> Subset:
        """The members through which no path leads to the `scored` slots, whatever is knocked out.

        This errs on one side: a member that it leaves out may still have no effect.
        """

    @abstractmethod
    def rivals(self, scopes: Any, prompts: Sequence[Prompt]) -> Rivals: ...

    @abstractmethod
    def saved(self, scopes: Any, sets: Mapping[str, Any], config: Config) -> Figures:
        """For summary.json: the scopes, and the members of each of these named sets."""

    def described(self, estimate_effects: Callable[[], np.ndarray]) -> Figures:
        """For summary.json: anything more that this kind of circuit needs, to be drawn."""
        return {}

    @property
    def in_every_rival(self) -> int:
        """How many of the members are never drawn at random."""
        return 0

    def shared(self, other: Parts) -> int:
        """How many members another circuit has too."""
        return len(set(self.parts).intersection(other))

    def class_of(self, member: int) -> str | None:
        return next((name for name, subset in self.classes.items() if member in subset), None)

    def classmates(self, member: int) -> Subset:
        return self.classes.get(self.class_of(member) or "", NOTHING) - {member}

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each member's, by its name."""
        return {name: number for number, name in enumerate(self.spell(self.everything).split())}

    def needed_after(self, member: int) -> Subset:
        """The knockout that a search saved with this member, as far as the circuit still holds it."""
        names = self.circuit.needed_after.get(self.spell(frozenset([member])), ())
        return frozenset(self.numbers[name] for name in names if name in self.numbers) - {member}

    def name(self, subset: Subset) -> str:
        """As a knockout in scores.csv."""
        if math.isfinite(self.most_spelt) and len(subset) > 1 and subset in self._names:
            return self._names[subset]
        if len(subset) <= self.most_spelt:
            return self.spell(subset)
        return self._sets.setdefault(subset, f"set-{len(self._sets) + 1}")

    def figures(
        self,
        scopes: Sequence[AnyScope],
        knockouts: Iterable[str],
        circuits: Mapping[str, Parts],
        config: Config,
    ) -> Figures:
        """What the names in a run's rows stand for: these `knockouts`, and some other `circuits`."""
        names = {name: self.name(subset) for name, subset in self.classes.items()}
        known = {name: subset for subset, name in (self._names | self._sets).items()}
        sets = {name: self.take(known[name]) for name in (*knockouts, *names.values()) if name in known}
        return self.saved(scopes, sets | dict(circuits), config) | {
            "classes": [
                {"name": name, "knockout": names[name], "size": len(subset)}
                for name, subset in self.classes.items()
            ]
        }


def can_differ(slots: Slots, replacement: str) -> np.ndarray:
    """bool [slot]. Before the first token at which a pair differs, resampling changes nothing."""
    return slots.differing() if replacement == "resample" else np.ones(len(slots), bool)
