"""Which kind of part a circuit is made of."""

from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.made import Made
from gpt2np.parts.edges import EdgeMembers
from gpt2np.parts.members import AnyCircuit, Members, Parts
from gpt2np.parts.neurons import NeuronMembers
from gpt2np.parts.nodes import NodeMembers


def members_of(circuit: AnyCircuit) -> Members:
    if isinstance(circuit, EdgeCircuit):
        return EdgeMembers(circuit)
    has_neurons = any(node.site == "neurons" for node in circuit.nodes)
    return (NeuronMembers if has_neurons else NodeMembers)(circuit)


def as_members(parts: Parts) -> Members:
    """Some parts, such as a scope's, as a circuit with no classes."""
    return members_of(EdgeCircuit(parts) if isinstance(parts, Edges) else Circuit.of(parts, Made()))
