"""Members that can have no effect, whatever else is knocked out, since no path leads through them.

Each rule errs on one side: a member that it leaves in may still be idle.
"""

from collections.abc import Sequence

import numpy as np

from gpt2np.circuits.edges import Edges
from gpt2np.circuits.nodes import Node, Nodes
from gpt2np.engine.edges.passes import kept_anywhere
from gpt2np.engine.edits import kept
from gpt2np.engine.slots import Slots


def _can_differ(slots: Slots, replacement: str) -> np.ndarray:
    """bool [slot]. Before the first token at which a pair differs, resampling changes nothing."""
    return slots.differing() if replacement == "resample" else np.ones(len(slots), bool)


def idle_nodes(
    circuit: Nodes, scope: Nodes, replacement: str, slots: Slots, scored: np.ndarray, heads: Sequence[Node]
) -> list[bool]:
    """A node away from the `scored` slots reaches them only through a later head that is live there."""
    at = {position: slots.at(position) for position in {node.position for node in (*circuit, *scope)}}
    live = {head: scored.copy() for head in heads}
    for nodes, is_live in ((scope, False), (circuit, True)):
        for node in nodes:
            if (head := node._replace(position=None)) in live:
                live[head][at[node.position] & scored] = is_live
    last_live_layer = max((head.layer for head, where in live.items() if where.any()), default=-1)
    can_differ = _can_differ(slots, replacement)

    def is_idle(node: Node) -> bool:
        changed = at[node.position] & can_differ
        return not (changed.any() if node.layer < last_live_layer else (changed & scored).any())

    return [is_idle(node) for node in circuit]


def idle_edges(circuit: Edges, scope: Edges, replacement: str, slots: Slots) -> list[bool]:
    graph = circuit.graph
    live = kept_anywhere(kept(circuit, scope, replacement), graph)
    heard = np.append(graph.heard(live), True)[graph.owner]  # by receiver
    # A sender whose inputs are all resampled is itself resampled. The same is not so of zero or the mean.
    fed = np.ones(graph.n_senders, bool)
    if replacement == "resample" and (slots.positions[0] == slots.positions[1]).all():
        fed = graph.fed(live)
    can_differ = _can_differ(slots, replacement)
    changed = {position: (slots.at(position) & can_differ).any() for position in circuit.positions}
    return [
        not (fed[sender] and heard[receiver] and changed[position]) for sender, receiver, position in circuit
    ]
