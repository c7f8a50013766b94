"""Searching for a circuit on dev prompts, and reporting it on test prompts beside simple baselines."""

from gpt2np.circuits.circuit import EdgeCircuit
from gpt2np.circuits.edge_text import is_edge_scope, parse_edge_scope
from gpt2np.circuits.nodes import parse_scope
from gpt2np.circuits.reading import read_circuit
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2
from gpt2np.result import Result
from gpt2np.running.spec import as_text, takes
from gpt2np.searches.edges import search_edges
from gpt2np.searches.nodes import search_nodes
from gpt2np.searches.shared import SearchSpec

NOT_FOR_EDGES = "is for nodes: a search of edges learns its circuit afresh, from --scope edges"


@takes(SearchSpec)
def search(model: GPT2, spec: SearchSpec) -> Result:
    """Grow a circuit of nodes from `start`, prune one from `start` or the whole scope, or learn one of edges.

    `result.circuit` is its text. The arguments are the flags of `gpt2np search`.
    """
    scope, start, prune = spec.scope, spec.start, spec.prune
    text = None if scope is None else as_text(scope)
    if text is not None and is_edge_scope(text):
        if prune or start is not None:
            raise InputError(f"--{'prune' if prune else 'start'} {NOT_FOR_EDGES}")
        return search_edges(model, spec, parse_edge_scope(text, model.config))
    first = read_circuit("" if start is None else start, model.config)
    if isinstance(first, EdgeCircuit):
        raise InputError(f"--start {NOT_FOR_EDGES}")
    within = parse_scope(first.scope if text is None else text, model.config)
    return search_nodes(model, spec, within, None if start is None else first)
