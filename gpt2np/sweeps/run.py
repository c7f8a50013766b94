"""Sweeps: the effect of replacing each node or edge alone, by patching it or as an estimate."""

import os
from collections.abc import Iterable
from typing import Unpack

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edge_text import EdgeScope, is_edge_scope, listed_scope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.made import Made
from gpt2np.circuits.nodes import Node, Scope, spell
from gpt2np.circuits.reading import BUILT_IN, TOP_NEEDS_SCORES, read_circuit
from gpt2np.circuits.scopes import parse_scope
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.reading import PromptSource
from gpt2np.result import Result
from gpt2np.running.options import Options, as_text, whole_number
from gpt2np.sweeps.edges import sweep_edges
from gpt2np.sweeps.nodes import sweep_nodes
from gpt2np.sweeps.shared import Request

Swept = str | os.PathLike[str] | Iterable[str | Node] | Circuit | EdgeCircuit | Edges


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
    if isinstance(circuit, EdgeCircuit):
        return listed_scope(circuit.edges), circuit.made
    return parse_scope(spell(circuit.nodes), config), circuit.made


def sweep(
    model: GPT2,
    prompts: PromptSource,
    nodes: Swept,
    *,
    method: str | None = None,
    steps: int | None = None,
    top: int | None = None,
    replace: str | None = None,
    to: str | Iterable[str | Node] | None = None,
    restore: bool = False,
    each_position: bool = False,
    direct: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Replace each node or edge of a scope or a circuit in turn. `result.maps` has the effects as arrays.

    The arguments are the flags of `gpt2np sweep`; see `Options` for the rest.
    """
    scope, made = _scope(nodes, whole_number(top, "top"), model.config)
    request = Request(
        method=method,
        steps=whole_number(steps, "steps"),
        replace=replace,
        to=None if to is None else as_text(to),
        restore=restore,
        each_position=each_position,
        direct=direct,
    )
    if isinstance(scope, EdgeScope):
        return sweep_edges(model, prompts, scope, made, request, options)
    return sweep_nodes(model, prompts, scope, made, request, options)
