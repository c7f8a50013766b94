"""A circuit: the nodes, or the edges, that are claimed to explain a behaviour, in classes."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from gpt2np.circuits.edge_text import EdgeScope, parse_edges
from gpt2np.circuits.edges import Edge, Edges, Graph
from gpt2np.circuits.grammar import Listing, NeededAfter, write_listing
from gpt2np.circuits.made import Made
from gpt2np.circuits.nodes import Node, Nodes, Scope, parse_unit, spell, split_position
from gpt2np.errors import InputError, abridge, quote
from gpt2np.prompts.positions import Position
from gpt2np.prompts.prompt import Prompt

MAX_NODES = 100_000
MEMBER_SITES = ("z", "mlp", "neurons")


@dataclass(frozen=True)
class Circuit:
    class_of: dict[Node, str]  # a node with no class is its own
    made: Made = field(default_factory=Made)
    needed_after: NeededAfter = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Nodes go class by class, as in circuit.txt, because seeded draws follow their order."""
        in_order = {node: name for name, nodes in self.classes.items() for node in nodes}
        object.__setattr__(self, "class_of", in_order)

    @classmethod
    def of(cls, nodes: Iterable[Node], made: Made) -> Circuit:
        """With no classes."""
        return cls({node: str(node) for node in nodes}, made)

    @property
    def nodes(self) -> Nodes:
        return tuple(self.class_of)

    @property
    def parts(self) -> Nodes:
        return self.nodes

    @property
    def classes(self) -> dict[str, Nodes]:
        classes: dict[str, list[Node]] = {}
        for node, name in self.class_of.items():
            classes.setdefault(name, []).append(node)
        return {name: tuple(nodes) for name, nodes in classes.items()}

    @property
    def named_classes(self) -> dict[str, Nodes]:
        return {name: nodes for name, nodes in self.classes.items() if name != spell(nodes)}

    @property
    def scope(self) -> str:
        """As it was made; or else every head, and every MLP or the neurons of each layer if it has any."""
        sites = {node.site for node in self.nodes}
        if self.made.scope or "neurons" not in sites:
            return self.made.scope or ("heads,mlps" if "mlp" in sites else "heads")
        layers = sorted({node.layer for node in self.nodes if node.site == "neurons"})
        # `mlps` would replace the output of the layers with neurons, so whole MLPs go by their names.
        mlps = dict.fromkeys(node.unit for node in self.nodes if node.site == "mlp")
        return ",".join([*["heads"] * ("z" in sites), *mlps, *(f"MLP{layer}.neurons" for layer in layers)])

    def __str__(self) -> str:
        """As a circuit file."""
        lines = [("" if name == spell(nodes) else name, spell(nodes)) for name, nodes in self.classes.items()]
        return write_listing(self.made, lines, self.needed_after)


@dataclass(frozen=True)
class EdgeCircuit:
    edges: Edges
    classes: dict[str, Edges] = field(default_factory=dict)  # an edge need be in none
    made: Made = field(default_factory=Made)
    needed_after: NeededAfter = field(default_factory=dict)

    @property
    def parts(self) -> Edges:
        return self.edges

    @property
    def named_classes(self) -> dict[str, Edges]:
        return self.classes

    @property
    def scope(self) -> str:
        return self.made.scope or "edges"

    def __str__(self) -> str:
        """As a circuit file."""
        lines, loose = [], self.edges
        for name, edges in self.classes.items():
            lines.append((name, str(edges)))
            loose -= edges
        return write_listing(self.made, lines + [("", edge) for edge in loose.names()], self.needed_after)


def node_circuit(listing: Listing) -> Circuit:
    class_of: dict[Node, str] = {}
    for name, word in listing.members:
        node = parse_unit(*split_position(word))
        if node.site not in MEMBER_SITES:
            raise InputError(f"{node} cannot be in a circuit, which holds heads, MLPs and neurons, or edges")
        wanted = name or str(node)
        if class_of.setdefault(node, wanted) != wanted:
            raise InputError(f"{node} is in two classes, {quote(class_of[node])} and {quote(wanted)}")
        if len(class_of) > MAX_NODES:
            raise InputError(f"the circuit is over the limit of {MAX_NODES:,} nodes")
    return Circuit(class_of, listing.made, listing.needed_after)


def edge_circuit(listing: Listing, graph: Graph) -> EdgeCircuit:
    class_of: dict[Edge, str] = {}
    members: dict[str, list[Edge]] = {}
    edges = parse_edges([word for _, word in listing.members], graph)
    for (name, word), edge in zip(listing.members, edges, strict=True):
        if not name:
            continue
        if class_of.setdefault(edge, name) != name:
            raise InputError(f"{word} is in two classes, {quote(class_of[edge])} and {quote(name)}")
        members.setdefault(name, []).append(edge)
    classes = {name: Edges.of(graph, found) for name, found in members.items()}
    return EdgeCircuit(Edges.of(graph, edges), classes, listing.made, listing.needed_after)


def _covers(
    positions: Sequence[Position | None], position: Position | None, prompts: Sequence[Prompt]
) -> bool:
    if None in positions or position in positions:
        return True
    return all(
        set(chain(*(prompt.span(each, 1) for each in positions))).issuperset(prompt.span(position, 1))
        for prompt in prompts
    )


def _not_held(scope: str, outside: Sequence[object], what: str) -> InputError:
    return InputError(
        f"the scope {scope} does not hold {abridge(outside)}. Widen the scope, or give the {what} "
        "a position inside it; one with no @ is at every position"
    )


def outside_scope(nodes: Iterable[Node], scope: Scope, prompts: Sequence[Prompt]) -> list[Node]:
    """The nodes with a cell that the scope would not replace."""
    places: dict[tuple, tuple[Position | None, ...]] = {}  # by site, layer and unit
    for node in scope.nodes:
        places[node[:3]] = (*places.get(node[:3], ()), node.position)
    covers = functools.cache(functools.partial(_covers, prompts=prompts))
    return [node for node in nodes if not covers(places.get(node[:3], ()), node.position)]


def require_in_scope(circuit: Nodes, scope: Scope, prompts: Sequence[Prompt]) -> None:
    for node in scope.nodes:
        if node.site not in MEMBER_SITES:
            raise InputError(
                f"the scope {scope.name} holds {node}; a circuit's scope holds only heads, MLPs and neurons"
            )
    whole, split = ({node.layer for node in scope.nodes if node.site == site} for site in ("mlp", "neurons"))
    if both := whole & split:
        raise InputError(
            f"the scope {scope.name} holds both MLP{min(both)} and its neurons, which could have no effect "
            "once its output is replaced. Give each layer as a whole MLP or as neurons"
        )
    if outside := outside_scope(circuit, scope, prompts):
        raise _not_held(scope.name, outside, "node")


def require_edges_in_scope(circuit: Edges, scope: EdgeScope, prompts: Sequence[Prompt]) -> None:
    masks = scope.edges.masks()
    covers = functools.cache(functools.partial(_covers, prompts=prompts))
    outside = []
    for edge in circuit - scope.edges:
        places = tuple(position for position, mask in masks.items() if mask[edge.sender, edge.receiver])
        if not covers(places, edge.position):
            outside.append(edge)
    if outside:
        raise _not_held(scope.name, Edges.of(circuit.graph, outside).names(), "edge")
