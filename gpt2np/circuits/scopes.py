"""A scope of either kind, from its text."""

from gpt2np.checkpoint.config import Config
from gpt2np.circuits import nodes
from gpt2np.circuits.edge_text import EdgeScope, is_edge_scope, parse_edge_scope


def parse_scope(text: str, config: Config) -> nodes.Scope | EdgeScope:
    """`heads@END` and the like give a scope with `nodes`, and `edges` one with `edges`. Both have `parts`."""
    return (parse_edge_scope if is_edge_scope(text) else nodes.parse_scope)(text, config)
