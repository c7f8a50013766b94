"""Edges: one sender's output as a term of one receiver's input, such as `L8H6->L9H9.q@END`."""

import functools
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpt2np.checkpoint.config import Config
from gpt2np.prompts.positions import Position

EMB = 0  # the first sender


@dataclass(frozen=True)
class Graph:
    """Every edge that a model has. Both kinds of end are numbered in the order in which they run.

    Senders are EMB, then each layer's heads and its MLP. Receivers are each layer's q inputs by head, its
    k inputs, its v inputs and its MLP, and last LOGITS.
    """

    n_layer: int
    n_head: int
    parallel: bool = False  # a layer's heads have no edge to its own MLP

    @classmethod
    def of(cls, config: Config) -> Graph:
        return cls(config.n_layer, config.n_head, config.parallel)

    def __str__(self) -> str:
        return f"{self.n_layer} {'parallel ' * self.parallel}layers of {self.n_head} heads"

    @property
    def n_senders(self) -> int:
        return 1 + self.n_layer * (self.n_head + 1)

    @property
    def n_receivers(self) -> int:
        return self.n_layer * (3 * self.n_head + 1) + 1

    @property
    def logits(self) -> int:
        return self.n_receivers - 1

    def head_sender(self, layer: int, head: int = 0) -> int:
        return 1 + layer * (self.n_head + 1) + head

    def mlp_sender(self, layer: int) -> int:
        return self.head_sender(layer, self.n_head)

    def head_receiver(self, layer: int, letter: str, head: int = 0) -> int:
        return layer * (3 * self.n_head + 1) + ("q", "k", "v").index(letter) * self.n_head + head

    def mlp_receiver(self, layer: int) -> int:
        return self.head_receiver(layer, "v", self.n_head)

    @property
    def senders(self) -> tuple[str, ...]:
        return _tables(self).senders

    @property
    def receivers(self) -> tuple[str, ...]:
        return _tables(self).receivers

    @property
    def receiver_kinds(self) -> list[str]:
        """For each receiver: q, k, v, mlp or logits."""
        layer = [letter for letter in "qkv" for _ in range(self.n_head)] + ["mlp"]
        return [*layer * self.n_layer, "logits"]

    @property
    def sender_index(self) -> Mapping[str, int]:
        return _tables(self).sender_index

    @property
    def receiver_index(self) -> Mapping[str, int]:
        return _tables(self).receiver_index

    @property
    def owner(self) -> np.ndarray:
        """[receiver]: the sender whose input it is. For LOGITS, which sends nothing, that is n_senders."""
        return _tables(self).owner

    @property
    def valid(self) -> np.ndarray:
        """bool [sender, receiver]: the sender has written to the stream before the receiver reads it."""
        return _tables(self).valid

    def fed(self, mask: np.ndarray) -> np.ndarray:
        """bool [sender]: those that the edges of a bool [sender, receiver] lead to from EMB."""
        fed = np.arange(self.n_senders + 1) == EMB
        while not fed[found := self.owner[mask[fed[:-1]].any(axis=0)]].all():
            fed[found] = True
        return fed[:-1]

    def heard(self, mask: np.ndarray) -> np.ndarray:
        """bool [sender]: those from which the edges of a bool [sender, receiver] lead to LOGITS."""
        heard = np.arange(self.n_senders + 1) == self.n_senders
        while not heard[found := np.flatnonzero((mask & heard[self.owner]).any(axis=1))].all():
            heard[found] = True
        return heard[:-1]


class _Tables(NamedTuple):
    senders: tuple[str, ...]
    receivers: tuple[str, ...]
    sender_index: dict[str, int]
    receiver_index: dict[str, int]
    owner: np.ndarray
    valid: np.ndarray


@functools.lru_cache(maxsize=8)
def _tables(graph: Graph) -> _Tables:
    senders = ["EMB"]
    receivers: list[str] = []
    owner: list[int] = []
    reach: list[int] = []  # how many senders come before each receiver
    for layer in range(graph.n_layer):
        heads = [f"L{layer}H{head}" for head in range(graph.n_head)]
        for letter in "qkv":
            receivers += [f"{head}.{letter}" for head in heads]
            owner += range(graph.head_sender(layer), graph.mlp_sender(layer))
            reach += [len(senders)] * graph.n_head
        senders += heads
        receivers.append(f"MLP{layer}")
        owner.append(len(senders))
        reach.append(graph.head_sender(layer) if graph.parallel else len(senders))
        senders.append(f"MLP{layer}")
    receivers.append("LOGITS")
    owner.append(len(senders))
    reach.append(len(senders))
    return _Tables(
        tuple(senders),
        tuple(receivers),
        {name: index for index, name in enumerate(senders)},
        {name: index for index, name in enumerate(receivers)},
        _frozen(np.array(owner)),
        _frozen(np.arange(len(senders))[:, None] < np.array(reach)),
    )


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


class Edge(NamedTuple):
    sender: int
    receiver: int
    position: Position | None = None  # None for every position


class Edges:
    """An immutable set of edges, each at a position.

    `indices` has, for each position, the sorted values of sender * n_receivers + receiver. As a set it
    knows no prompts, so an edge at END and the same edge at every position are two members.
    """

    __slots__ = ("_digest", "graph", "indices")

    def __init__(self, graph: Graph, indices: Mapping[Position | None, ArrayLike] | None = None) -> None:
        self.graph = graph
        self.indices: dict[Position | None, np.ndarray] = {}
        self._digest = ""
        given = indices or {}
        for position in sorted(given, key=lambda position: str(position or "")):
            flat = np.unique(np.asarray(given[position], dtype="<i4"))
            if len(flat) == 0:
                continue
            if flat[0] < 0 or flat[-1] >= graph.valid.size or not graph.valid.ravel()[flat].all():
                raise ValueError("an edge must run from a sender to a later receiver")
            self.indices[position] = _frozen(flat)

    @classmethod
    def from_mask(cls, graph: Graph, mask: np.ndarray, position: Position | None = None) -> Edges:
        """From bool [sender, receiver]. Pairs that are no edge are left out."""
        return cls(graph, {position: np.flatnonzero(mask & graph.valid)})

    @classmethod
    def every(cls, graph: Graph, position: Position | None = None) -> Edges:
        return cls.from_mask(graph, graph.valid, position)

    @classmethod
    def of(cls, graph: Graph, edges: Iterable[Edge]) -> Edges:
        indices: dict[Position | None, list[int]] = {}
        for sender, receiver, position in edges:
            indices.setdefault(position, []).append(sender * graph.n_receivers + receiver)
        return cls(graph, indices)

    @property
    def positions(self) -> tuple[Position | None, ...]:
        return tuple(self.indices)

    def masks(self) -> dict[Position | None, np.ndarray]:
        """For each position, a new bool [sender, receiver]."""
        masks = {}
        for position, flat in self.indices.items():
            masks[position] = np.zeros(self.graph.valid.shape, bool)
            masks[position].ravel()[flat] = True
        return masks

    def anywhere(self) -> np.ndarray:
        """bool [sender, receiver]: the edges that are held at some position."""
        mask = np.zeros(self.graph.valid.shape, bool)
        for flat in self.indices.values():
            mask.ravel()[flat] = True
        return mask

    def where(self, mask: np.ndarray) -> Edges:
        """Those that a bool [sender, receiver] holds, at their own positions."""
        wanted = np.broadcast_to(mask, self.graph.valid.shape).ravel()
        return Edges(self.graph, {position: flat[wanted[flat]] for position, flat in self.indices.items()})

    def take(self, places: ArrayLike) -> Edges:
        """Those at these places in the order of iteration."""
        wanted = np.zeros(len(self), bool)
        wanted[np.asarray(places, dtype=int)] = True
        taken, start = {}, 0
        for position, flat in self.indices.items():
            taken[position] = flat[wanted[start : start + len(flat)]]
            start += len(flat)
        return Edges(self.graph, taken)

    def connected(self) -> Edges:
        """Those on some path from EMB to LOGITS, whatever their positions."""
        graph, mask = self.graph, self.anywhere()
        return self.where(graph.fed(mask)[:, None] & np.append(graph.heard(mask), True)[graph.owner])

    def names(self) -> list[str]:
        """Each edge as text, in the order of iteration."""
        senders, receivers = self.graph.senders, self.graph.receivers
        return [
            f"{senders[sender]}->{receivers[receiver]}" + ("" if position is None else f"@{position}")
            for sender, receiver, position in self
        ]

    @property
    def digest(self) -> str:
        """The same for equal sets, in every process."""
        if not self._digest:
            shape = f"{self.graph.n_layer} {self.graph.n_head}" + " parallel" * self.graph.parallel
            sha = hashlib.sha256(shape.encode())
            for position, flat in self.indices.items():
                sha.update(f" @{position or ''} {len(flat)} ".encode() + flat.tobytes())
            self._digest = sha.hexdigest()[:32]
        return self._digest

    def __iter__(self) -> Iterator[Edge]:
        for position, flat in self.indices.items():
            for index in flat.tolist():
                sender, receiver = divmod(index, self.graph.n_receivers)
                yield Edge(sender, receiver, position)

    def __len__(self) -> int:
        return sum(len(flat) for flat in self.indices.values())

    def __or__(self, other: Edges) -> Edges:
        self._require_same_graph(other)
        both = dict(self.indices)
        for position, flat in other.indices.items():
            both[position] = np.concatenate([both[position], flat]) if position in both else flat
        return Edges(self.graph, both)

    def __sub__(self, other: Edges) -> Edges:
        self._require_same_graph(other)
        left = dict(self.indices)
        for position in left.keys() & other.indices.keys():
            left[position] = np.setdiff1d(left[position], other.indices[position], assume_unique=True)
        return Edges(self.graph, left)

    def __and__(self, other: Edges) -> Edges:
        return self - (self - other)

    def _require_same_graph(self, other: Edges) -> None:
        if other.graph != self.graph:
            raise ValueError(f"edges of {self.graph} cannot be combined with those of {other.graph}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Edges) and self.digest == other.digest

    def __hash__(self) -> int:
        return int(self.digest[:15], 16)

    def __reduce__(self) -> tuple[Any, ...]:
        return Edges, (self.graph, self.indices)

    def __str__(self) -> str:
        return " ".join(self.names())

    def __repr__(self) -> str:
        return f"<Edges {self}>" if len(self) <= 8 else f"<{len(self):,} edges, {self.digest[:8]}>"
