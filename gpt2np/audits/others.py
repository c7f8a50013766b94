"""The circuits that an audit sets beside its claim."""

import os
from collections.abc import Sequence
from string import ascii_uppercase

from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.ranking import Ranking
from gpt2np.circuits.reading import CircuitSource
from gpt2np.errors import InputError

NAMES = ascii_uppercase[1:8]  # the claim is A. A chart has eight colours

WHOLE = Circuit, EdgeCircuit, Edges, Ranking, os.PathLike  # each is a circuit, and never a member of one

Compared = CircuitSource | Sequence[CircuitSource] | None


def name_others(circuit: CircuitSource, compare: Compared) -> dict[str, CircuitSource]:
    """A list of words is one circuit's nodes, so other circuits come in `compare`: one, or a list."""
    if isinstance(circuit, list | tuple) and any(isinstance(each, WHOLE) for each in circuit):
        raise InputError("give one circuit, and any others as compare=[...]")
    others: list = []
    if isinstance(compare, list | tuple):
        others += compare
    elif compare is not None:
        others.append(compare)
    if len(others) > len(NAMES):
        raise InputError(f"an audit compares at most {len(NAMES) + 1} circuits")
    return dict(zip(NAMES, others, strict=False))


def shared_scope(circuits: Sequence[Circuit | EdgeCircuit]) -> str:
    """Circuits can be compared only where the same things are replaced around each."""
    stated = list(dict.fromkeys(circuit.made.scope for circuit in circuits if circuit.made.scope))
    if len(stated) > 1:
        raise InputError(f"the circuits bring different scopes, {' and '.join(stated)}; choose with --scope")
    return stated[0] if stated else max((circuit.scope for circuit in circuits), key=len)  # the widest
