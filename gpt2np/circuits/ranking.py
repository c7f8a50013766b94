"""Edges with scores, as a graph file or a sweep gives them."""

from dataclasses import dataclass, field, replace

import numpy as np

from gpt2np.circuits.edges import Edge, Edges
from gpt2np.circuits.made import Made
from gpt2np.errors import InputError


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
            raise InputError(
                f"every edge's score in {self.name} is zero, so they cannot be ranked. "
                "Scores of nodes are not read"
            )

    def top(self, count: int) -> Edges:
        """For `--top`."""
        self.require_scores()
        if not 1 <= count <= len(self.edges):
            raise InputError(
                f"--top must be from 1 to {len(self.edges):,}, the edges that {self.name} scores"
            )
        return self.strongest(count)

    def strongest(self, count: int, signed: bool = False) -> Edges:
        """The largest by absolute score, or else by signed score. Of equals, the earlier edge wins."""
        order = np.argsort(-self.scores if signed else -np.abs(self.scores), kind="stable")
        return self.edges.take(order[:count])

    def by_edge(self) -> dict[Edge, float]:
        return dict(zip(self.edges, self.scores.tolist(), strict=True))

    def filled(self, scope: Edges) -> "Ranking":
        """With a score of zero for each edge of the scope that has none, as EAP-IG reads such a file."""
        if self.edges == scope:
            return self
        if outside := self.edges - scope:
            raise InputError(f"{self.name} scores {outside.take([0])}, which is not an edge of its scope")
        given = self.by_edge()
        return replace(self, edges=scope, scores=np.array([given.get(edge, 0.0) for edge in scope]))
