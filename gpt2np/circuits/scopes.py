"""A scope of either kind, from its text."""

from collections.abc import Iterable

from gpt2np.arguments import of_kind, one_text
from gpt2np.checkpoint.config import Config
from gpt2np.circuits import nodes
from gpt2np.circuits.edge_text import EdgeScope, is_edge_scope, parse_edge_scope


def parse_scope(text: str | Iterable[str], config: Config) -> nodes.Scope | EdgeScope:
    """`heads@END` and the like give a scope with `nodes`, and `edges` one with `edges`. Both have `parts`."""
    text, config = one_text(text, "a scope, such as heads@END"), of_kind(config, Config, "model.config")
    return (parse_edge_scope if is_edge_scope(text) else nodes.parse_scope)(text, config)
