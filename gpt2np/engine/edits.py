"""A condition is one way to run the model: a list of edits."""

import functools
import hashlib
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpt2np.arguments import describe, flag, list_of
from gpt2np.checkpoint.config import Config
from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edge_text import EdgeScope, is_edge_scope, parse_edge_scope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.made import REPLACEMENTS
from gpt2np.circuits.nodes import Node, Nodes, Scope, parse_nodes, spell
from gpt2np.engine.steering import Steering, Subspace
from gpt2np.errors import InputError
from gpt2np.model.assign import How
from gpt2np.prompts.positions import Position

Parts = str | Node | Iterable[Node | str] | Edges | Scope | EdgeScope | Circuit | EdgeCircuit
_PARTS = 'nodes, such as "L9H9@END MLP0", or edges, a scope or a circuit'


class _EdgeText(str):
    """Edges that are still text. Parsing them needs the model's graph, so `Edit.in_model` does it later."""


class Region(NamedTuple):
    site: str
    position: Position | None
    keys: Position | None


# Some nodes, grouped by region. Each array is [2, node]: the nodes' layers, and then their units.
Footprint = dict[Region, np.ndarray]


@functools.lru_cache(maxsize=64)
def footprint(nodes: Nodes) -> Footprint:
    found: dict[tuple, list[tuple[int, int]]] = {}
    for node in nodes:
        found.setdefault((node.site, node.position, node.keys), []).append((node.layer, node.head))
    return {Region(*key): np.array(units).T for key, units in found.items()}


@functools.lru_cache(maxsize=64)
def _digest(parts: Nodes | Edges) -> str:
    return parts.digest if isinstance(parts, Edges) else hashlib.sha256(spell(parts).encode()).hexdigest()


def _parts(given: Parts) -> Any:
    if isinstance(given, Scope | EdgeScope | Circuit | EdgeCircuit):
        given = given.parts
    if isinstance(given, Edges):
        return given or ()
    nodes: Any = given
    if type(given) is tuple and set(map(type, given)) <= {Node}:
        return nodes  # not copied, since many edits share one large scope
    nodes = list_of(given, str | Node, _PARTS)
    if all(isinstance(node, Node) for node in nodes):
        return tuple(nodes)
    text = " ".join(map(str, nodes))
    return _EdgeText(text) if is_edge_scope(text) else parse_nodes(text)


def edge_indices(parts: Nodes | Edges) -> Mapping[Position | None, np.ndarray]:
    """An edit's edges at each position. No edges at all are held as an empty tuple."""
    return parts.indices if isinstance(parts, Edges) else {}


def _source(given: Any, add: ArrayLike | None, project_out: ArrayLike | None) -> Source:
    if sum(each is not None for each in (given, add, project_out)) != 1:
        raise InputError("an edit takes one of a source, add= and project_out=; for more, use several edits")
    if add is not None:
        return Steering.of("add", add)
    if project_out is not None:
        return "zero"
    if isinstance(given, Condition | Steering):
        return given
    if not isinstance(given, str):
        return Steering.of("replace", given)
    if given not in REPLACEMENTS:
        raise InputError(
            f"{given!r} is not a replacement; use {', '.join(REPLACEMENTS)}, a Condition or an array"
        )
    return source_named(given)


class Edit:
    """Replace the activations of `nodes`, except where `spare` covers them. Both are nodes, or both edges.

    The source is "zero", "mean", "resample" (the same activation in the corrupt prompt's run), an array, or
    another condition. A condition supplies the value that it computed at that site, before its edits there.

    With `within`, a direction [width] or several [rank, width], only the part of each activation that lies
    in their span is replaced: the activation gains the projection of (replacement - activation).

    In place of a source, `add` adds a vector to each activation, and `project_out=u` is `"zero", within=u`.
    An array is as wide as a node, or has a row for each node. It is the same in every prompt.
    """

    def __init__(
        self,
        nodes: Parts,
        source: Source | ArrayLike | None = None,
        spare: Parts = (),
        *,
        add: ArrayLike | None = None,
        project_out: ArrayLike | None = None,
        within: ArrayLike | None = None,
    ) -> None:
        self.nodes: Nodes | Edges = _parts(nodes)
        self.spare: Nodes | Edges = _parts(spare)
        self.source = _source(source, add, project_out)
        self.within = None if within is None else Subspace.within(within)
        if self.within and source is None:
            raise InputError("within= goes with a source, and not with add= or project_out=")
        if project_out is not None:
            self.within = Subspace.projected_out(project_out)
        self.of_edges = isinstance(self.nodes, Edges | _EdgeText)
        if self.of_edges and self.within:
            raise InputError("an edge is replaced whole; within= and project_out= are for nodes")
        if self.nodes and self.spare and isinstance(self.spare, Edges | _EdgeText) != self.of_edges:
            raise InputError("an edit replaces nodes or edges; it cannot spare the other kind")

    def in_model(self, config: Config) -> Edit:
        """This edit, with any edges that were given as text parsed for the model."""
        if not isinstance(self.nodes, str) and not isinstance(self.spare, str):
            return self
        nodes, spare = (
            parse_edge_scope(each, config) if isinstance(each, str) else each
            for each in (self.nodes, self.spare)
        )
        return Edit(nodes, self.source, spare)

    @property
    def how(self) -> How:
        return self.source.how if isinstance(self.source, Steering) else "replace"

    @functools.cached_property
    def footprints(self) -> tuple[Footprint, Footprint]:
        """The footprints of `nodes` and of `spare`. Both are empty in an edit of edges."""
        if isinstance(self.nodes, Edges) or isinstance(self.spare, Edges):
            return {}, {}
        return footprint(self.nodes), footprint(self.spare)

    @property
    def positions(self) -> list[Position | None]:
        """Every position that `nodes` or `spare` names, including the keys of patterns."""
        if self.of_edges:
            return [*edge_indices(self.nodes), *edge_indices(self.spare)]
        regions = [region for found in self.footprints for region in found]
        return [region.position for region in regions] + [region.keys for region in regions if region.keys]

    @property
    def digest(self) -> str:
        source = self.source if isinstance(self.source, str) else self.source.digest
        within = f" {self.within.digest}" if self.within else ""
        return f"{_digest(self.nodes)} {source} {_digest(self.spare)}{within}"

    @property
    def _fields(self) -> tuple[object, ...]:
        return self.nodes, self.source, self.spare, self.within

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Edit):
            return NotImplemented
        return self._fields == other._fields

    def __hash__(self) -> int:
        return hash(self._fields)

    def __repr__(self) -> str:
        within = f", within={self.within!r}" if self.within else ""
        return f"Edit({self.nodes!r}, {self.source!r}, spare={self.spare!r}{within})"


class Condition:
    """Edits to the run of the prompt, or of its `corrupt` pair. Where edits overlap, they apply in order."""

    def __init__(self, *edits: Edit | Iterable[Edit], corrupt: bool = False) -> None:
        wanted = 'a Condition its edits, such as Edit("L9H9@END", "zero")'
        given = [edit for some in edits for edit in list_of(some, Edit, wanted)]
        self.edits: tuple[Edit, ...] = tuple(edit for edit in given if edit.nodes)
        self.corrupt = flag(corrupt, "corrupt")
        self.of_edges = any(edit.of_edges for edit in self.edits)
        # Conditions are looked up in every chunk, and hashing hundreds of nodes each time would show.
        self._hash = hash((self.edits, self.corrupt))
        if any(isinstance(edit.source, Condition) and edit.source.of_edges for edit in self.edits):
            raise InputError("a condition of edges cannot be the source of another")
        if self.of_edges:
            self._require_one_kind_of_edge_edit()

    def in_model(self, config: Config) -> Condition:
        return Condition(edit.in_model(config) for edit in self.edits) if self.of_edges else self

    def _require_one_kind_of_edge_edit(self) -> None:
        if not all(edit.of_edges for edit in self.edits):
            raise InputError("a condition replaces nodes or edges, not both")
        source, *others = dict.fromkeys(edit.source for edit in self.edits)
        if others or self.corrupt or source not in ("zero", "mean", CORRUPT):
            raise InputError(
                "a condition replaces its edges in the prompt's own run, by one of zero, mean and resample"
            )

    @functools.cached_property
    def digest(self) -> str:
        """The same for equal conditions, in every process."""
        return hashlib.sha256(repr(([edit.digest for edit in self.edits], self.corrupt)).encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Condition):
            return NotImplemented
        return (self.edits, self.corrupt) == (other.edits, other.corrupt)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        """Built anew, since the hash of a string differs between processes."""
        return functools.partial(Condition, corrupt=self.corrupt), self.edits

    def __repr__(self) -> str:
        return f"Condition({', '.join([*map(repr, self.edits), f'corrupt={self.corrupt}'])})"


CLEAN = Condition()
CORRUPT = Condition(corrupt=True)

Source = str | Condition | Steering  # "zero", "mean", the run that values are taken from, or an array


def as_condition(given: object) -> Condition:
    """A caller's `condition`, where None is the unedited model."""
    if not isinstance(given, Condition | None):
        raise InputError(f"condition takes a Condition, such as Condition(Edit(...)), not {describe(given)}")
    return given or CLEAN


def source_named(replacement: str) -> Source:
    return CORRUPT if replacement == "resample" else replacement


def with_sources(conditions: Iterable[Condition], apart_from: Container[Source] = ()) -> list[Condition]:
    """The conditions, each once, then every other condition that they take values from."""
    found = list(dict.fromkeys(conditions))
    seen = set(found)
    for condition in found:  # grows as it goes
        for edit in condition.edits:
            source = edit.source
            if isinstance(source, Condition) and source not in seen and source not in apart_from:
                seen.add(source)
                found.append(source)
    return found


def full(knockout: Parts, source: str) -> Condition:
    r"""M\K: the whole model, with K replaced."""
    return Condition(Edit(knockout, source))


def kept(circuit: Parts, scope: Parts, source: str, knockout: Parts = ()) -> Condition:
    r"""C\K: the scope replaced outside the circuit, and K as well."""
    return Condition(Edit(scope, source, spare=circuit), Edit(knockout, source))
