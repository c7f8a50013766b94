"""Other tools' files that list a circuit's edges: Edge Pruning's JSON, and ACDC's Graphviz."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpt2np.circuits.circuit import EdgeCircuit
from gpt2np.circuits.edge_text import listed_scope, parse_edge
from gpt2np.circuits.edges import EMB, Edges, Graph
from gpt2np.circuits.made import Made
from gpt2np.circuits.spellings import POSITIONS, in_our_spelling
from gpt2np.errors import InputError

Pairs = Sequence[Sequence[str]]  # a sender and a receiver, in the tool's own spelling

_GRAPHVIZ_START = re.compile(r"\s*+((//|#).*+\s*+|/\*(?s:.*?)\*/\s*+)*+(strict\s++)?digraph\b[^{:\n]*+\s*+\{")
# A quoted name, a comment, a name in angle brackets, an arrow, a word, or any other character.
_GRAPHVIZ_TOKEN = re.compile(
    r'"(?:\\.|[^"\\])*+"?|(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)|<[^<>]*+>|->|[\w.]+|\S', re.S
)


def _listed_edges(pairs: Pairs, graph: Graph) -> Edges:
    words = [f"{first}->{second}" for first, second in pairs if in_our_spelling(first) != POSITIONS]
    if not words:
        raise InputError("it lists no edges")
    return Edges.of(graph, (parse_edge(word, graph) for word in words))


def circuit_of_pairs(pairs: Pairs, graph: Graph) -> EdgeCircuit:
    """Edge Pruning's edges.json."""
    circuit = EdgeCircuit(_listed_edges(pairs, graph))
    names = {name for pair in pairs for name in pair}
    if "resid_post" not in names or {"EMB", POSITIONS} & set(map(in_our_spelling, names)):
        return circuit
    # Without its --with_embedding_nodes, that tool lists no edge from the embedding, and keeps them all.
    from_later_senders = (np.arange(graph.n_senders) != EMB)[:, None]
    return replace(circuit, made=Made(scope=listed_scope(Edges.from_mask(graph, from_later_senders)).name))


def is_graphviz(text: str) -> bool:
    return bool(_GRAPHVIZ_START.match(text))


def _within_one_node(first: str, second: str) -> bool:
    """ACDC also draws the steps from a head's or an MLP's input to its output. They always run here."""
    start, end = in_our_spelling(first), in_our_spelling(second)
    return start == end or start in (f"{end}.q", f"{end}.k", f"{end}.v")


def circuit_of_graphviz(text: str, graph: Graph) -> EdgeCircuit:
    """The .gv file that ACDC writes beside each picture."""
    tokens = [each.strip('"') for each in _GRAPHVIZ_TOKEN.findall(text) if not each.startswith(("/", "#"))]
    if tokens[-1] != "}":
        raise InputError("it is cut short: a Graphviz file ends with }")
    if "invis" in tokens:
        raise InputError("it has invisible edges, so it is the layout of a picture and not a circuit")
    pairs = [(tokens[at - 1], tokens[at + 1]) for at, token in enumerate(tokens) if token == "->"]
    return EdgeCircuit(_listed_edges([pair for pair in pairs if not _within_one_node(*pair)], graph))
