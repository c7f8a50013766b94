"""Random controls: circuits of the same shape as the claim."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from gpt2np.circuits.circuit import outside_scope
from gpt2np.circuits.edge_text import EdgeScope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.nodes import Node, Nodes, Scope
from gpt2np.circuits.random_edges import random_connected
from gpt2np.prompts.prompt import Prompt
from gpt2np.running.faithfulness import residual
from gpt2np.running.passes import Parts, Passes, Trial
from gpt2np.runs.summary import RandomRanking, Rival

MOST_REPEATS = 200  # in a row, after which no other circuit of edges is looked for


class Rivals:
    """The other circuits that every scope holds, with as many heads in each layer and at each position.

    They keep the circuit's MLPs, and any `fixed` nodes.
    """

    def __init__(
        self, circuit: Nodes, scopes: Sequence[Scope], prompts: Sequence[Prompt], fixed: Nodes = ()
    ) -> None:
        self.circuit = circuit
        self.kept = [node for node in circuit if node.site != "z" or node in fixed]
        counts = Counter((node.layer, node.position) for node in circuit if node not in self.kept)
        heads = sorted({node.head for scope in scopes for node in scope.nodes})
        nodes = [Node("z", layer, head, position) for layer, position in counts for head in heads]
        barred = set(fixed).union(*(outside_scope(nodes, scope, prompts) for scope in scopes))
        self.choices = [
            ([node for node in nodes if (node.layer, node.position) == place and node not in barred], count)
            for place, count in counts.items()
        ]
        self.possible = math.prod(math.comb(len(nodes), count) for nodes, count in self.choices) - 1

    def draw(self, count: int, rng: random.Random) -> list[Nodes]:
        """All different; fewer than `count` only where there are no more."""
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
        """All different; fewer than `count` only where no more turn up."""
        seen, repeats = {self.circuit: None}, 0
        while len(seen) <= min(count, self.possible) and repeats < MOST_REPEATS:
            rival = self._one(rng)
            repeats = repeats + 1 if rival in seen else 0
            seen[rival] = None
        return list(seen)[1:]


def rank_among(passes: Passes, trial: Trial, rivals: Mapping[str, Parts]) -> RandomRanking:
    model, own = passes.values(trial.full()), trial.members.parts
    claim = residual(model, passes.values(trial.kept()))
    # Rivals of nodes all have the claim's MLPs, so only their heads count as shared.
    mlps = 0 if isinstance(own, Edges) else sum(node.site != "z" for node in own)
    records: list[Rival] = []
    for name, parts in rivals.items():
        D, overlap = passes.values(trial.rival(name, parts)), trial.members.shared(parts) - mlps
        records.append({"name": name, "F": float(D.mean()), "R": residual(model, D), "overlap": overlap})
    ranking: RandomRanking = {
        **trial.heading,
        "R": claim,
        "rank": 1 + sum(record["R"] < claim for record in records),
        "ties": sum(record["R"] == claim for record in records),
        "circuits": records,
    }
    if not isinstance(own, Edges):
        ranking["heads"] = len(own) - mlps
    return ranking
