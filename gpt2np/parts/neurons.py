"""Neurons as members of a circuit, alone or beside heads and whole MLPs.

A neuron is a node, and is replaced and drawn at random as a head is. But a circuit may hold thousands.
"""

from gpt2np.parts.nodes import NodeMembers


class NeuronMembers(NodeMembers):
    most_tested = 6
    most_spelt = 6
    longest_scope_name = 1000  # enough to name every layer's neurons
