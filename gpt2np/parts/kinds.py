"""From a circuit or a scope to its kind of part."""

import os
from typing import cast

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.circuit import MEMBER_SITES
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.reading import read_circuit
from gpt2np.errors import InputError
from gpt2np.parts.edges import EdgeMembers
from gpt2np.parts.members import AnyCircuit, AnyScope, Members, Parts
from gpt2np.parts.neurons import NeuronMembers
from gpt2np.parts.nodes import NodeMembers


def _kind_of(parts: Parts) -> type[Members]:
    if isinstance(parts, Edges):
        return EdgeMembers
    sites = {node.site for node in parts}
    return NeuronMembers if "neurons" in sites and sites.issubset(MEMBER_SITES) else NodeMembers


def members_of(circuit: AnyCircuit) -> Members:
    return _kind_of(circuit.parts)(circuit)


def as_members(parts: Parts) -> Members:
    """Some parts, such as a scope's, as a circuit with no classes."""
    return _kind_of(parts).of(parts)


def scope_of(circuit: AnyCircuit, config: Config) -> AnyScope:
    """The scope that lists a circuit's members."""
    members = members_of(circuit)
    return members.parse_scope(members.spell(members.everything), config)


def read_scope(text: str, members: Members, config: Config) -> AnyScope:
    """A scope of these members' kind, or a file that lists one."""
    try:
        return members.parse_scope(text, config)
    except InputError:
        if not os.path.isfile(os.path.expanduser(text)):
            raise
    return members.parse_scope(scope_of(read_circuit(text, config), config).name, config)


def with_short_name[SomeScope: AnyScope](scope: SomeScope, files: dict[str, str]) -> SomeScope:
    """A scope's name is in every row, so a long one goes by the name of a file, which joins `files`."""
    kind = _kind_of(scope.parts)
    if len(scope.name) <= kind.longest_scope_name:
        return scope
    members = kind.of(scope.parts)
    name = f"{members.noun}s-{len(files) + 1}.txt" if files else f"{members.noun}s.txt"
    files[name] = str(members.circuit)
    return cast(SomeScope, scope._replace(name=name))
