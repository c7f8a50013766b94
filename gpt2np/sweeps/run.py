"""Sweeps: the effect of replacing each node or edge alone, by patching it or as an estimate."""

import os

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edge_text import EdgeScope, is_edge_scope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.made import Made
from gpt2np.circuits.nodes import Scope
from gpt2np.circuits.reading import BUILT_IN, TOP_NEEDS_SCORES, parse_scope, read_circuit
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2
from gpt2np.parts.kinds import scope_of
from gpt2np.result import Result
from gpt2np.running.spec import as_text, takes
from gpt2np.sweeps.edges import sweep_edges
from gpt2np.sweeps.nodes import sweep_nodes
from gpt2np.sweeps.shared import SweepSpec, Swept


def _scope(nodes: Swept, top: int | None, config: Config) -> tuple[Scope | EdgeScope, Made]:
    """A scope, or else the members of a circuit and how that was made."""
    if top is None and not isinstance(nodes, os.PathLike | Circuit | EdgeCircuit | Edges):
        nodes = as_text(nodes)
        try:
            return parse_scope(nodes, config), Made()
        except InputError:
            if nodes.lower() not in BUILT_IN and not os.path.exists(os.path.expanduser(nodes)):
                raise
    if isinstance(nodes, str) and is_edge_scope(nodes) and not os.path.exists(os.path.expanduser(nodes)):
        raise InputError(TOP_NEEDS_SCORES)
    circuit = read_circuit(nodes, config, top)
    return scope_of(circuit, config), circuit.made


@takes(SweepSpec)
def sweep(model: GPT2, spec: SweepSpec) -> Result:
    """Replace each node or edge of a scope or a circuit in turn. `result.maps` has the effects as arrays.

    The arguments are the flags of `gpt2np sweep`.
    """
    scope, made = _scope(spec.nodes, spec.top, model.config)
    if isinstance(scope, EdgeScope):
        return sweep_edges(model, spec, scope, made)
    return sweep_nodes(model, spec, scope, made)
