"""Edges and scopes of edges as text: `L8H6->L9H9.q@END`, `a8.h6->a9.h9<q>`, `edges@END`."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.edges import EMB, Edge, Edges, Graph
from gpt2np.circuits.nodes import Node, parse_unit, split_position, words_of
from gpt2np.circuits.spellings import POSITIONS, in_our_spelling
from gpt2np.errors import InputError, quote
from gpt2np.prompts.positions import Position

EXAMPLES = "L8H6->L9H9.q, EMB->MLP0 or MLP10->LOGITS@END"


def is_edge(word: str) -> bool:
    return "->" in word


def _in_graph(unit: str, graph: Graph) -> Node | None:
    try:
        node = parse_unit(unit)
    except InputError:
        return None
    if node.site != "neurons" and (node.layer >= graph.n_layer or node.head >= graph.n_head):
        raise InputError(
            f"this model has no {node.unit}: its layers are 0 to {graph.n_layer - 1}, "
            f"and its heads 0 to {graph.n_head - 1}"
        )
    return node


@functools.lru_cache(maxsize=8192)
def _sender(unit: str, graph: Graph) -> int:
    if in_our_spelling(unit).upper() == "EMB":
        return EMB
    if in_our_spelling(unit) == POSITIONS:
        raise InputError("the sender is the position embedding, which is always kept; leave the edge out")
    node = _in_graph(unit, graph)
    if node is None or node.unit not in graph.sender_index:
        raise InputError(f"{quote(unit)} is not a sender, which is EMB, a head or an MLP")
    return graph.sender_index[node.unit]


@functools.lru_cache(maxsize=8192)
def _receiver(unit: str, graph: Graph) -> int:
    if in_our_spelling(unit).upper() in ("LOGITS", f"LOGITS_AFTER_LAYER_{graph.n_layer - 1}"):
        return graph.logits
    node = _in_graph(unit, graph)
    if node is None or node.unit not in graph.receiver_index:
        raise InputError(f"{quote(unit)} is not a receiver, which is a head's .q, .k or .v, an MLP or LOGITS")
    return graph.receiver_index[node.unit]


def parse_edge(word: str, graph: Graph) -> Edge:
    if word.count("->") != 1:
        raise InputError(f"{quote(word)} is not one edge; write, for example, {EXAMPLES}")
    first, second = word.split("->")
    if "@" in first:
        raise InputError(f"{quote(word)}: an edge has one position, written at its end")
    second, position = split_position(second)
    try:
        sender, receiver = _sender(first, graph), _receiver(second, graph)
    except InputError as error:
        raise InputError(f"in the edge {quote(word)}, {error}") from None
    if not graph.valid[sender, receiver]:
        if graph.parallel and replace(graph, parallel=False).valid[sender, receiver]:
            raise InputError(
                f"this model has no edge {quote(word)}: a layer's heads and its MLP run in parallel, so "
                f"{graph.receivers[receiver]} does not read {graph.senders[sender]}"
            )
        raise InputError(
            f"the edge {quote(word)} runs backward: {graph.receivers[receiver]} reads the stream "
            f"before {graph.senders[sender]} has written to it"
        )
    return Edge(sender, receiver, position)


def parse_edges(words: Iterable[str], graph: Graph) -> list[Edge]:
    """One for each word, in order."""
    edges = []
    for word in words:
        if not is_edge(word):
            raise InputError(
                f"{quote(word)} is not an edge. Nodes and scores cannot be mixed with edges, which are "
                f"written as {EXAMPLES}"
            )
        edges.append(parse_edge(word, graph))
    return edges


class EdgeScope(NamedTuple):
    name: str  # canonical
    edges: Edges
    whole: bool  # it is all edges, at some positions, and lists none

    @property
    def parts(self) -> Edges:
        return self.edges


def listed_scope(edges: Edges) -> EdgeScope:
    return EdgeScope(",".join(edges.names()), edges, whole=False)


def _means_all(word: str) -> bool:
    return word.partition("@")[0].lower() == "edges"


def is_edge_scope(text: str) -> bool:
    return any(is_edge(word) or _means_all(word) for word in words_of(text))


def parse_edge_scope(text: str, config: Config) -> EdgeScope:
    """`edges`, `edges@END` or single edges."""
    graph, words = Graph.of(config), words_of(text)
    if not is_edge_scope(text):
        raise InputError(f"edges need a scope of edges, such as edges or edges@END, and not {quote(text)}")
    edges = listed = Edges.of(graph, parse_edges([word for word in words if not _means_all(word)], graph))
    positions: dict[Position | None, None] = {
        split_position(word)[1]: None for word in words if _means_all(word)
    }
    names = []
    for position in positions:
        names.append("edges" if position is None else f"edges@{position}")
        edges |= Edges.every(graph, position)
    return EdgeScope(",".join(names + listed.names()), edges, whole=not listed)
