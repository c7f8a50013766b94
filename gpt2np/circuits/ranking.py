"""Edges or nodes with scores, as a graph file or a sweep gives them."""

from dataclasses import dataclass, field, replace

import numpy as np

from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edges import Edge, Edges
from gpt2np.circuits.made import Made
from gpt2np.circuits.nodes import Nodes
from gpt2np.errors import InputError


def around_the_cut(values: np.ndarray, count: int) -> tuple[int, int]:
    """The nearest counts of the largest values, at or below `count` and at or above it, that split no tie."""
    if not 0 < count < len(values):
        return count, count
    last_in, first_out = np.sort(values)[::-1][count - 1 : count + 1]
    if last_in != first_out:
        return count, count
    return int((values > last_in).sum()), int((values >= last_in).sum())


def _top(scores: np.ndarray, count: int, parts: str, name: str) -> np.ndarray:
    """For `--top`: the places of the largest absolute scores. A file's order never decides among equals."""
    if not 1 <= count <= len(scores):
        raise InputError(f"--top must be from 1 to {len(scores):,}, the {parts} that {name} scores")
    fewer, more = around_the_cut(np.abs(scores), count)
    if fewer != more:
        raise InputError(
            f"--top {count} would choose among {more - fewer:,} {parts} that have equal scores in {name}. "
            f"Take --top {f'{fewer} or ' if fewer else ''}{more}"
        )
    return np.argsort(-np.abs(scores), kind="stable")[:count]


@dataclass(frozen=True, eq=False)
class Ranking:
    edges: Edges
    scores: np.ndarray  # in the order of `edges`; positive where the edge helps, NaN where none is given
    chosen: Edges  # those that the file marks as its circuit
    made: Made = field(default_factory=Made)
    name: str = "the ranking"  # for messages

    @property
    def scope(self) -> str:
        return self.made.scope or "edges"

    def require_scores(self) -> None:
        if np.isnan(self.scores).any():
            first = self.edges.names()[np.isnan(self.scores).argmax()]
            raise InputError(f"{self.name} gives no score for {first}, so its edges cannot be ranked")
        if not self.scores.any():
            raise InputError(f"every edge's score in {self.name} is zero, so they cannot be ranked")

    def circuit(self, top: int | None) -> EdgeCircuit:
        """The marked edges, or else the `top` by absolute score."""
        if top is not None:
            self.require_scores()
            return EdgeCircuit(self.edges.take(_top(self.scores, top, "edges", self.name)), {}, self.made)
        if not self.chosen:
            advice = (
                "Take its strongest with --top N" if np.nan_to_num(self.scores).any() else "Nor is any scored"
            )
            raise InputError(f"{self.name} marks no edge as in_graph. {advice}")
        return EdgeCircuit(self.chosen, {}, self.made)

    def strongest(self, count: int, signed: bool = False) -> Edges:
        """The largest by absolute score, or else by signed score. Of equals, the earlier edge wins."""
        order = np.argsort(-self.scores if signed else -np.abs(self.scores), kind="stable")
        return self.edges.take(order[:count])

    def by_edge(self) -> dict[Edge, float]:
        return dict(zip(self.edges, self.scores.tolist(), strict=True))

    def filled(self, scope: Edges) -> Ranking:
        """With a score of zero for each edge of the scope that has none, as EAP-IG reads such a file."""
        if self.edges == scope:
            return self
        if outside := self.edges - scope:
            raise InputError(f"{self.name} scores {outside.take([0])}, which is not an edge of its scope")
        given = self.by_edge()
        return replace(self, edges=scope, scores=np.array([given.get(edge, 0.0) for edge in scope]))


@dataclass(frozen=True, eq=False)
class NodeRanking:
    """A graph file that scores heads and MLPs, and no edge."""

    nodes: Nodes
    scores: np.ndarray  # in the order of `nodes`
    chosen: Circuit | EdgeCircuit  # what the file marks
    made: Made
    name: str

    def circuit(self, top: int | None) -> Circuit | EdgeCircuit:
        """What is marked, or else the `top` nodes by absolute score."""
        if top is not None:
            if not self.scores.any():
                raise InputError(f"{self.name} scores no edge and no node, so --top has nothing to go by")
            places = sorted(_top(self.scores, top, "nodes", self.name))
            return Circuit.of([self.nodes[place] for place in places], self.made)
        if not self.chosen.parts:
            raise InputError(f"{self.name} marks nothing as in_graph. Take its strongest nodes with --top N")
        return self.chosen
