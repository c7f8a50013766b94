"""Heads and MLPs as members of a circuit."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.circuit import Circuit, outside_scope, require_in_scope
from gpt2np.circuits.made import Made
from gpt2np.circuits.nodes import Node, Nodes, Scope, parse_scope, require_in_model, spell
from gpt2np.engine.slots import Slots
from gpt2np.parts.members import Members, Subset, can_differ
from gpt2np.prompts.prompt import Prompt
from gpt2np.runs.summary import Figures, scope_record


class NodeRivals:
    """The other circuits that every scope holds, with as many heads and neurons by layer and position.

    A layer has only one MLP, so they keep the circuit's. They also keep any `fixed` nodes.
    """

    def __init__(
        self, circuit: Nodes, scopes: Sequence[Scope], prompts: Sequence[Prompt], fixed: Nodes = ()
    ) -> None:
        self.circuit, barred = circuit, set(fixed)
        self.kept = [node for node in circuit if node.site == "mlp" or node in barred]
        drawn = (node for node in circuit if node.site != "mlp" and node not in barred)
        counts = Counter((node.site, node.layer, node.position) for node in drawn)
        units = sorted({(node.site, node.head) for scope in scopes for node in scope.nodes})
        candidates = {
            (site, layer, position): [Node(site, layer, unit, position) for its, unit in units if its == site]
            for site, layer, position in counts
        }
        for scope in scopes:
            barred.update(
                outside_scope((node for some in candidates.values() for node in some), scope, prompts)
            )
        self.choices = [
            ([node for node in candidates[place] if node not in barred], count)
            for place, count in counts.items()
        ]
        self.possible = math.prod(math.comb(len(nodes), count) for nodes, count in self.choices) - 1

    def draw(self, count: int, rng: random.Random) -> list[Nodes]:
        seen = {frozenset(self.circuit)}
        drawn: list[Nodes] = []
        while len(drawn) < min(count, self.possible):
            rival = list(self.kept)
            for nodes, wanted in self.choices:
                rival += rng.sample(nodes, wanted)
            if frozenset(rival) not in seen:
                seen.add(frozenset(rival))
                drawn.append(tuple(rival))
        return drawn


class NodeMembers(Members):
    parts: Nodes
    noun = "node"
    most_tested = 100

    @classmethod
    def of(cls, parts: Nodes) -> Self:
        return cls(Circuit.of(parts, Made()))

    def take(self, subset: Subset) -> Nodes:
        return tuple(self.parts[number] for number in sorted(subset))

    def spell(self, subset: Subset) -> str:
        return spell(self.take(subset))

    def outside(self, scope: Nodes) -> Members:
        held = {*self.parts, *(node._replace(position=None) for node in self.parts)}
        everywhere = {node.unit for node in self.parts if node.position is None}
        return self.of(tuple(node for node in scope if node not in held and node.unit not in everywhere))

    def parse_scope(self, text: str, config: Config) -> Scope:
        return parse_scope(text, config)

    def require_in_model(self, config: Config) -> None:
        require_in_model(self.parts, config)

    def require_in_scope(self, scope: Scope, prompts: Sequence[Prompt]) -> None:
        require_in_scope(self.parts, scope, prompts)

    def idle(
        self, scope: Nodes, replacement: str, slots: Slots, scored: np.ndarray, config: Config
    ) -> Subset:
        """A node away from the scored slots reaches them only through a later head that is live there."""
        at = {position: slots.at(position) for position in {node.position for node in (*self.parts, *scope)}}
        live = np.tile(scored, (config.n_layer, config.n_head, 1))  # [layer, head, slot]
        for nodes, is_live in ((scope, False), (self.parts, True)):
            for node in nodes:
                if node.site == "z":
                    live[node.layer, node.head, at[node.position] & scored] = is_live
        last_live_layer = np.flatnonzero(live.any(axis=(1, 2))).max(initial=-1)
        differing = can_differ(slots, replacement)

        def is_idle(node: Node) -> bool:
            changed = at[node.position] & differing
            return not (changed.any() if node.layer < last_live_layer else (changed & scored).any())

        return frozenset(number for number, node in enumerate(self.parts) if is_idle(node))

    def rivals(self, scopes: Sequence[Scope], prompts: Sequence[Prompt]) -> NodeRivals:
        return NodeRivals(self.parts, scopes, prompts)

    @property
    def in_every_rival(self) -> int:
        return sum(node.site == "mlp" for node in self.parts)

    def saved(self, scopes: Sequence[Scope], sets: Mapping[str, Nodes], config: Config) -> Figures:
        figures: Figures = {"scopes": [scope_record(scope, config) for scope in scopes]}
        if sets:
            figures["circuits"] = {name: spell(nodes) for name, nodes in sets.items()}
        return figures
