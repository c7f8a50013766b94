"""A node is one unit of the model at a position: `L9H9@END`, `MLP0`, `L9H9.q@END`, `RESID5@S2`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gpt2np.checkpoint.config import Config
from gpt2np.errors import InputError, quote
from gpt2np.prompts.positions import Position, parse_position

_HEAD = re.compile(r"(?:L([0-9]{1,4})\.?H|([0-9]{1,4})\.)([0-9]{1,4})(?:\.([QKV]))?")
_WHOLE = re.compile(r"(MLP|RESID|ATTN)([0-9]{1,4})")
_SITE_OF_PREFIX = {"MLP": "mlp", "RESID": "resid", "ATTN": "attn_out"}
_PREFIX_OF_SITE = {site: prefix for prefix, site in _SITE_OF_PREFIX.items()}
_SITE_OF_SCOPE = {"HEADS": "z", "MLPS": "mlp", "RESID": "resid"}


class Node(NamedTuple):
    site: str  # z (a head's output), mlp, q, k, v, resid or attn_out
    layer: int
    head: int  # 0 at a site without heads
    position: Position | None  # None for every position

    @property
    def unit(self) -> str:
        if self.site in _PREFIX_OF_SITE:
            return f"{_PREFIX_OF_SITE[self.site]}{self.layer}"
        return f"L{self.layer}H{self.head}" + ("" if self.site == "z" else f".{self.site}")

    def __str__(self) -> str:
        return self.unit if self.position is None else f"{self.unit}@{self.position}"


Nodes = tuple[Node, ...]


def spell(nodes: Iterable[Node]) -> str:
    return " ".join(map(str, nodes))


def _words(text: str) -> list[tuple[str, Position | None]]:
    words = (word.partition("@") for word in re.split(r"[\s,]+", text) if word)
    return [(unit, parse_position(position) if at else None) for unit, at, position in words]


def _node(unit: str, position: Position | None) -> Node:
    if head := _HEAD.fullmatch(unit.upper()):
        return Node((head[4] or "z").lower(), int(head[1] or head[2]), int(head[3]), position)
    if whole := _WHOLE.fullmatch(unit.upper()):
        return Node(_SITE_OF_PREFIX[whole[1]], int(whole[2]), 0, position)
    raise InputError(f"{quote(unit)} is not a node; write, for example, L9H9@END, 9.9@end, MLP0@S2 or L5H5")


def parse_nodes(text: str) -> Nodes:
    """Nodes separated by spaces or commas, each once."""
    return tuple(dict.fromkeys(_node(*word) for word in _words(text)))


def require_in_model(nodes: Iterable[Node], config: Config) -> None:
    for node in nodes:
        if node.layer >= config.n_layer or node.head >= config.n_head:
            raise InputError(
                f"this model has no {node.unit}: its layers are 0 to {config.n_layer - 1}, "
                f"and its heads 0 to {config.n_head - 1}"
            )


class Scope(NamedTuple):
    name: str  # canonical
    nodes: Nodes


def parse_scope(text: str, config: Config) -> Scope:
    """`heads`, `mlps@END`, `heads,mlps`, `resid@S2` or single nodes, as every node that they stand for."""
    names, nodes = [], []
    for unit, position in _words(text):
        if site := _SITE_OF_SCOPE.get(unit.upper()):
            names.append(unit.lower() + ("" if position is None else f"@{position}"))
            heads = range(config.n_head if site == "z" else 1)
            nodes += [Node(site, layer, head, position) for layer in range(config.n_layer) for head in heads]
            continue
        try:
            nodes.append(_node(unit, position))
        except InputError:
            raise InputError(f"{quote(unit)} is not a scope; write heads, mlps, heads@END or nodes") from None
        names.append(str(nodes[-1]))
    if not nodes:
        raise InputError("the scope is empty; write, for example, heads, heads@END or heads,mlps")
    require_in_model(nodes, config)
    return Scope(",".join(dict.fromkeys(names)), tuple(dict.fromkeys(nodes)))
