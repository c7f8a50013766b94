"""Edges as members of a circuit."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.circuit import EdgeCircuit, require_edges_in_scope
from gpt2np.circuits.edge_text import EdgeScope, parse_edge_scope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.packing import pack
from gpt2np.circuits.random_edges import nodes_of, random_connected
from gpt2np.engine.edges.passes import kept_anywhere
from gpt2np.engine.edits import kept
from gpt2np.engine.slots import Slots
from gpt2np.parts.members import Members, Subset, can_differ
from gpt2np.prompts.prompt import Prompt
from gpt2np.runs.summary import Figures, edge_scope_record

MOST_REPEATS = 200  # of random circuits already drawn, in a row, after which no other is looked for
MOST_WEIGHTS = 1000  # that are saved for the picture


class EdgeRivals:
    """Other circuits with as many edges at each position, all connected.

    Where a scope lists its edges, they are drawn from that list, and connect through the edges outside it.
    """

    def __init__(self, circuit: Edges, scopes: Sequence[EdgeScope]) -> None:
        self.circuit, self.listed = circuit, not all(scope.whole for scope in scopes)
        self.choices = {}
        for position, own in circuit.masks().items():
            allowed = circuit.graph.valid.copy()
            for held in (scope.edges.masks() for scope in scopes if not scope.whole):
                allowed &= own | held.get(None, False) | held.get(position, False)
            self.choices[position] = np.flatnonzero(allowed).tolist()
        # At most: not every one of them is connected.
        ways = (math.comb(len(flat), len(circuit.indices[at])) for at, flat in self.choices.items())
        self.possible = math.prod(ways) - 1

    def _one(self, rng: random.Random) -> Edges:
        if not self.listed:
            return random_connected(self.circuit, rng)
        drawn = {at: rng.sample(flat, len(self.circuit.indices[at])) for at, flat in self.choices.items()}
        return Edges(self.circuit.graph, drawn)

    def draw(self, count: int, rng: random.Random) -> list[Edges]:
        seen, repeats = {self.circuit: None}, 0
        while len(seen) <= min(count, self.possible) and repeats < MOST_REPEATS:
            rival = self._one(rng)
            repeats = repeats + 1 if rival in seen else 0
            seen[rival] = None
        return list(seen)[1:]


class EdgeMembers(Members):
    parts: Edges
    noun = "edge"
    most_tested = 6
    most_spelt = 6
    longest_scope_name = 120

    @classmethod
    def of(cls, parts: Edges) -> Self:
        return cls(EdgeCircuit(parts))

    def take(self, subset: Subset) -> Edges:
        return self.parts.take(list(subset))

    def spell(self, subset: Subset) -> str:
        return str(self.take(subset))

    def outside(self, scope: Edges) -> Members:
        held = self.parts | Edges.from_mask(scope.graph, self.parts.anywhere())
        everywhere = self.parts.masks().get(None, np.zeros(1, bool))
        return self.of((scope - held).where(~everywhere))

    def parse_scope(self, text: str, config: Config) -> EdgeScope:
        return parse_edge_scope(text, config)

    def require_in_model(self, config: Config) -> None:
        """Edges were checked as they were read, since that takes the model's graph."""

    def require_in_scope(self, scope: EdgeScope, prompts: Sequence[Prompt]) -> None:
        require_edges_in_scope(self.parts, scope, prompts)

    def idle(
        self, scope: Edges, replacement: str, slots: Slots, scored: np.ndarray, config: Config
    ) -> Subset:
        graph = self.parts.graph
        live = kept_anywhere(kept(self.parts, scope, replacement), graph)
        heard = np.append(graph.heard(live), True)[graph.owner]  # by receiver
        # A sender whose inputs are all resampled is itself resampled. The same is not so of zero or the mean.
        fed = np.ones(graph.n_senders, bool)
        if replacement == "resample" and (slots.positions[0] == slots.positions[1]).all():
            fed = graph.fed(live)
        differing = can_differ(slots, replacement)
        changed = {position: (slots.at(position) & differing).any() for position in self.parts.positions}
        return frozenset(
            number
            for number, (sender, receiver, position) in enumerate(self.parts)
            if not (fed[sender] and heard[receiver] and changed[position])
        )

    def rivals(self, scopes: Sequence[EdgeScope], prompts: Sequence[Prompt]) -> EdgeRivals:
        return EdgeRivals(self.parts, scopes)

    def saved(self, scopes: Sequence[EdgeScope], sets: Mapping[str, Edges], config: Config) -> Figures:
        return {
            "scopes": [edge_scope_record(scope) for scope in scopes],
            "edge_sets": {name: pack(edges) for name, edges in sets.items()},
        }

    def described(self, estimate_effects: Callable[[], np.ndarray]) -> Figures:
        """The estimates set only the widths of the picture's lines."""
        edges, sizes, names = self.parts, np.abs(estimate_effects()), self.parts.names()
        strongest = [int(i) for i in np.argsort(-sizes, kind="stable")[:MOST_WEIGHTS] if sizes[i]]
        return {
            "edges": {
                "count": len(edges),
                "connected": len(edges.connected()),
                "nodes": len(nodes_of(edges)),
                "estimated_weights": {names[i]: float(f"{sizes[i] / sizes.max():.2g}") for i in strongest},
            }
        }
