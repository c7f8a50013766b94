"""Searching for a circuit on dev prompts, and reporting it on test prompts beside simple baselines."""

import os
from collections.abc import Iterable
from typing import Unpack

from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edge_text import is_edge_scope, parse_edge_scope
from gpt2np.circuits.nodes import Node, parse_scope
from gpt2np.circuits.reading import read_circuit
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.reading import PromptSource
from gpt2np.result import Result
from gpt2np.running.options import Options, as_text, whole_number
from gpt2np.searches.edges import search_edges
from gpt2np.searches.nodes import search_nodes
from gpt2np.searches.shared import Request
from gpt2np.searches.split_labels import Labels

NOT_FOR_EDGES = "is for nodes: a search of edges learns its circuit afresh, from --scope edges"


def search(
    model: GPT2,
    prompts: PromptSource,
    *,
    scope: str | Iterable[str | Node] | None = None,
    replace: str | None = None,
    start: str | os.PathLike[str] | Circuit | None = None,
    prune: bool = False,
    size: int | None = None,
    choose_on: Labels = None,
    report_on: Labels = None,
    **options: Unpack[Options],
) -> Result:
    """Grow a circuit of nodes from `start`, prune one from `start` or the whole scope, or learn one of edges.

    `result.circuit` is its text. The arguments are the flags of `gpt2np search`; see `Options` for the rest.
    """
    request = Request(replace, whole_number(size, "size"), choose_on, report_on)
    text = None if scope is None else as_text(scope)
    if text is not None and is_edge_scope(text):
        if prune or start is not None:
            raise InputError(f"--{'prune' if prune else 'start'} {NOT_FOR_EDGES}")
        return search_edges(model, prompts, parse_edge_scope(text, model.config), request, options)
    first = read_circuit("" if start is None else start, model.config)
    if isinstance(first, EdgeCircuit):
        raise InputError(f"--start {NOT_FOR_EDGES}")
    within = parse_scope(first.scope if text is None else text, model.config)
    return search_nodes(model, prompts, within, None if start is None else first, prune, request, options)
