"""A circuit: the heads and MLPs that are claimed to explain a behaviour, in classes."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from gpt2np.circuits.nodes import Node, Nodes, Scope, parse_nodes, spell
from gpt2np.errors import InputError, abridge, quote
from gpt2np.prompts.files import read_text
from gpt2np.prompts.positions import Position
from gpt2np.prompts.prompt import Prompt

MAX_NODES = 2000

# Text and scope. The first two are from Wang et al. (2022).
BUILT_IN = {
    "ioi": (
        """
        name mover: 9.9@END 10.0@END 9.6@END
        backup name mover: 10.10@END 10.6@END 10.2@END 10.1@END 11.2@END 9.7@END 9.0@END 11.9@END
        negative name mover: 10.7@END 11.10@END
        S-inhibition: 7.3@END 7.9@END 8.6@END 8.10@END
        induction: 5.5@S2 5.8@S2 5.9@S2 6.9@S2
        duplicate token: 0.1@S2 0.10@S2 3.0@S2
        previous token: 2.2@S1+1 4.11@S1+1
        """,
        "heads",
    ),
    "ioi-naive": (
        """
        name mover: 9.9@END 10.0@END 9.6@END
        S-inhibition: 7.3@END 7.9@END 8.6@END 8.10@END
        induction: 5.5@S2 5.9@S2
        duplicate token: 0.10@S2 3.0@S2
        previous token: 2.2@S1+1 4.11@S1+1
        """,
        "heads",
    ),
    "study": ("L8H10@END L8H6@END L9H9@END", "heads@END"),
}


@dataclass(frozen=True)
class Circuit:
    class_of: dict[Node, str]  # a node with no class is its own
    own_scope: str | None = None

    @property
    def nodes(self) -> Nodes:
        return tuple(self.class_of)

    @property
    def classes(self) -> dict[str, Nodes]:
        classes: dict[str, Nodes] = {}
        for node, name in self.class_of.items():
            classes[name] = (*classes.get(name, ()), node)
        return classes

    @property
    def scope(self) -> str:
        return self.own_scope or ("heads,mlps" if any(node.site == "mlp" for node in self.nodes) else "heads")

    def __str__(self) -> str:
        """As a circuit file."""
        classes = self.classes.items()
        return "".join(
            f"{name}\n" if name == spell(nodes) else f"{name}: {spell(nodes)}\n" for name, nodes in classes
        )


def parse_circuit(text: str, own_scope: str | None = None) -> Circuit:
    class_of: dict[Node, str] = {}
    for line in text.splitlines():
        name, _, nodes = line.partition("#")[0].rpartition(":")
        for node in parse_nodes(nodes):
            if node.site not in ("z", "mlp"):
                raise InputError(f"{node} cannot be in a circuit, which holds heads and MLPs")
            wanted = " ".join(name.split()) or str(node)
            if class_of.setdefault(node, wanted) != wanted:
                raise InputError(f"{node} is in two classes, {quote(class_of[node])} and {quote(wanted)}")
        if len(class_of) > MAX_NODES:
            raise InputError(f"the circuit is over the limit of {MAX_NODES:,} nodes")
    return Circuit(class_of, own_scope)


def read_circuit(source: "str | os.PathLike[str] | Circuit") -> Circuit:
    """From a built-in name (`ioi`, `ioi-naive`, `study`), a file, or the nodes themselves."""
    if isinstance(source, Circuit):
        return source
    if isinstance(source, str) and source.lower() in BUILT_IN:
        return parse_circuit(*BUILT_IN[source.lower()])
    if isinstance(source, os.PathLike) or (os.path.exists(source) and not os.path.isdir(source)):
        return parse_circuit(read_text(Path(source)))
    try:
        return parse_circuit(source)
    except InputError as error:
        if len(source.split()) > 1 or "@" in source:
            raise
        raise InputError(
            f"{error}. Nor is it a file, or a built-in circuit ({', '.join(BUILT_IN)})"
        ) from None


def require_in_scope(circuit: Nodes, scope: Scope, prompts: Sequence[Prompt]) -> None:
    """Every cell of the circuit must be one that the scope would otherwise replace."""
    places: dict[str, list[Position | None]] = {}
    for node in scope.nodes:
        if node.site not in ("z", "mlp"):
            raise InputError(
                f"the scope {scope.name} holds {node}; a circuit's scope holds only heads and MLPs"
            )
        places.setdefault(node.unit, []).append(node.position)

    @functools.cache
    def covers(positions: tuple[Position | None, ...], position: Position | None) -> bool:
        if None in positions or position in positions:
            return True
        return all(
            set(chain(*map(prompt.span, positions))).issuperset(prompt.span(position)) for prompt in prompts
        )

    if outside := [node for node in circuit if not covers(tuple(places.get(node.unit, ())), node.position)]:
        raise InputError(
            f"the scope {scope.name} does not hold {abridge(outside)}. Widen the scope, or give the node "
            "a position inside it; a node with no @ is at every position"
        )
