"""A condition is one way to run the model: a list of replacements."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from gpt2np.circuits.nodes import Node, Nodes, parse_nodes
from gpt2np.errors import InputError
from gpt2np.prompts.positions import Position

REPLACEMENTS = ("zero", "mean", "resample")

Footprint = dict[tuple[str, Position | None], dict[int, int]]  # (site, position) -> layer -> a bit per head


@functools.lru_cache(maxsize=64)
def footprint(nodes: Nodes) -> Footprint:
    found: Footprint = {}
    for node in nodes:
        heads = found.setdefault((node.site, node.position), {})
        heads[node.layer] = heads.get(node.layer, 0) | 1 << node.head
    return found


@dataclass(frozen=True, init=False)
class Edit:
    """Replace the cells of `nodes`, apart from those of `spare`.

    The source is "zero", "mean", "resample" (the same cell in the corrupt prompt's run), or another
    condition, whose value is taken as it computed it, before any edit of its own at that site.
    """

    nodes: Nodes
    source: "str | Condition"
    spare: Nodes

    def __init__(
        self, nodes: str | Iterable[Node], source: "str | Condition", spare: str | Iterable[Node] = ()
    ) -> None:
        if not isinstance(source, Condition) and source not in REPLACEMENTS:
            raise InputError(f"{source!r} is not a replacement; use {', '.join(REPLACEMENTS)} or a Condition")
        vars(self).update(
            nodes=parse_nodes(nodes) if isinstance(nodes, str) else tuple(nodes),
            source=CORRUPT if source == "resample" else source,
            spare=parse_nodes(spare) if isinstance(spare, str) else tuple(spare),
        )

    @functools.cached_property
    def footprints(self) -> tuple[Footprint, Footprint]:
        return footprint(self.nodes), footprint(self.spare)


@dataclass(frozen=True, init=False)
class Condition:
    """Edits to the run of the prompt, or of its `corrupt` pair. Where edits overlap, the later one wins."""

    edits: tuple[Edit, ...]
    corrupt: bool

    def __init__(self, *edits: Edit, corrupt: bool = False) -> None:
        kept = tuple(edit for edit in edits if edit.nodes)
        # Conditions are looked up in every chunk, and hashing hundreds of nodes each time would show.
        vars(self).update(edits=kept, corrupt=corrupt, _hash=hash((kept, corrupt)))

    def __hash__(self) -> int:
        return vars(self)["_hash"]


CLEAN = Condition()
CORRUPT = Condition(corrupt=True)


def with_sources(conditions: Iterable[Condition]) -> list[Condition]:
    """The conditions, each once, then every other condition that they take values from."""
    found = list(seen := dict.fromkeys(conditions))
    for condition in found:  # grows as it goes
        for edit in condition.edits:
            if isinstance(edit.source, Condition) and edit.source not in seen:
                seen[edit.source] = None
                found.append(edit.source)
    return found


def full(knockout: Iterable[Node], source: str) -> Condition:
    r"""M\K: the whole model, with K replaced."""
    return Condition(Edit(knockout, source))


def kept(
    circuit: Iterable[Node], scope: Iterable[Node], source: str, knockout: Iterable[Node] = ()
) -> Condition:
    r"""C\K: the scope replaced outside the circuit, and K as well."""
    return Condition(Edit(scope, source, spare=circuit), Edit(knockout, source))
