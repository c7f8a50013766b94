"""A node is one unit of the model at a position: `L9H9@END`, `MLP0`, `L9H9.q@END`, `MLP10.n2326`.

`L9H9.pattern@END` is a head's attention from END, and `L9H9.pattern.IO@END` its weight on IO alone.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gpt2np.arguments import one_text
from gpt2np.checkpoint.config import Config
from gpt2np.circuits.spellings import close_up_names, in_our_spelling
from gpt2np.errors import InputError, quote
from gpt2np.prompts.positions import Position, parse_position
from gpt2np.sites import units_at

_LAYER = r"(?:L([0-9]{1,4})\.?H|([0-9]{1,4})\.(?!0[0-9]))"  # 0.05 is no head
_HEAD = re.compile(_LAYER + r"(?P<head>[0-9]{1,4})(?:\.(?P<letter>[QKV]))?")
_LETTERED_HEAD = re.compile(r"<?[LA][0-9]+(\.?H|\.)[0-9]", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,4}\.[0-9]{1,4}")
_WHOLE = re.compile(r"(MLP|RESID|ATTN)([0-9]{1,4})")
_NEURON = re.compile(r"MLP([0-9]{1,4})\.N([0-9]{1,6})")
_PATTERN = re.compile(r"(?P<heads>.+?)\.PATTERN(?:\.(?P<keys>.*))?")
_SITE_OF_PREFIX = {"MLP": "mlp", "RESID": "resid", "ATTN": "attn_out"}
_PREFIX_OF_SITE = {"mlp": "MLP", "resid": "RESID", "attn_out": "ATTN"}

_SITE_OF_SCOPE = {
    "heads": "z",
    "heads.q": "q",
    "heads.k": "k",
    "heads.v": "v",
    "mlps": "mlp",
    "neurons": "neurons",
    "resid": "resid",
}
_HEADS_OF_LAYER = re.compile(r"L([0-9]{1,4})\.?H\*(?:\.([QKV]))?")
_NEURONS_OF_LAYER = re.compile(r"MLP([0-9]{1,4})\.NEURONS")


class Node(NamedTuple):
    site: str  # z (a head's output), mlp, q, k, v, pattern, neurons, resid or attn_out
    layer: int
    head: int  # the neuron, at `neurons`; 0 at a site that is one unit
    position: Position | None  # None for every position
    keys: Position | None = None  # at `pattern`, the tokens attended to; None for all

    @property
    def unit(self) -> str:
        if self.site in _PREFIX_OF_SITE:
            return f"{_PREFIX_OF_SITE[self.site]}{self.layer}"
        if self.site == "neurons":
            return f"MLP{self.layer}.n{self.head}"
        return f"L{self.layer}H{self.head}" + _suffix(self.site, self.keys)

    def __str__(self) -> str:
        return self.unit if self.position is None else f"{self.unit}@{self.position}"


Nodes = tuple[Node, ...]


def _suffix(site: str, keys: Position | None) -> str:
    if site == "z":
        return ""
    return f".{site}" if keys is None else f".{site}.{keys}"


def positions_to_match(site: str, position: Position | None, keys: Position | None) -> list[Position | None]:
    """Where a node's donor must line up with its prompt. A pattern spans the whole prompt."""
    return [position, keys, None] if site == "pattern" else [position]


def spell(nodes: Iterable[Node]) -> str:
    return " ".join(map(str, nodes))


def words_of(text: str) -> list[str]:
    """The words between spaces, commas and semicolons. An edge is one word, however its arrow is spaced."""
    text = "->".join(part.strip() for part in text.replace("\N{RIGHTWARDS ARROW}", "->").split("->"))
    return [word for word in re.split(r"[\s,;]+", close_up_names(text)) if word]


def split_position(word: str) -> tuple[str, Position | None]:
    unit, at, position = word.partition("@")
    return unit, parse_position(position) if at else None


def require_no_scores(lines: list[list[str]]) -> None:
    """`2.5` is the papers' way to write a head, and also a number. It is a head only among its like."""
    lettered = any(_LETTERED_HEAD.match(word) for line in lines for word in line)
    for line in lines:
        numbers = [word for word in line if is_number(word)]
        # A score stands next to its node, so a line that opens with two such words holds heads.
        if numbers and (lettered or line[:2] != numbers[:2]):
            raise could_be_a_score(numbers[0])


def could_be_a_score(number: str) -> InputError:
    layer, head = number.split(".")
    return InputError(
        f"{quote(number)} could be a score or a head. Leave scores out, or write the head as L{layer}H{head}"
    )


def is_number(word: str) -> bool:
    return bool(_NUMBER.fullmatch(word))


def _words(text: str) -> list[tuple[str, Position | None]]:
    lines = [words_of(line) for line in text.splitlines()]
    require_no_scores(lines)
    return [split_position(word) for line in lines for word in line]


def _split_pattern(unit: str) -> tuple[str, Position | None] | None:
    """`L9H9.pattern.IO` as its heads and its keys."""
    if found := _PATTERN.fullmatch(unit.upper()):
        return found["heads"], None if found["keys"] is None else parse_position(found["keys"])
    return None


def parse_unit(unit: str, position: Position | None = None) -> Node:
    if (pattern := _split_pattern(unit)) and (node := parse_unit(pattern[0], position)).site == "z":
        return node._replace(site="pattern", keys=pattern[1])
    ours = in_our_spelling(unit).upper()
    if head := _HEAD.fullmatch(ours):
        return Node((head["letter"] or "z").lower(), int(head[1] or head[2]), int(head["head"]), position)
    if neuron := _NEURON.fullmatch(ours):
        return Node("neurons", int(neuron[1]), int(neuron[2]), position)
    if whole := _WHOLE.fullmatch(ours):
        return Node(_SITE_OF_PREFIX[whole[1]], int(whole[2]), 0, position)
    raise InputError(f"{quote(unit)} is not a node; write, for example, L9H9@END, 9.9@end, MLP0@S2 or L5H5")


def parse_nodes(text: str | Iterable[str | Node]) -> Nodes:
    """Nodes separated by spaces or commas, or in a list, each once."""
    words = _words(one_text(text, "nodes, such as L9H9@END"))
    return tuple(dict.fromkeys(parse_unit(*word) for word in words))


def require_in_model(nodes: Iterable[Node], config: Config) -> None:
    for node in nodes:
        if node.layer < config.n_layer and node.head < units_at(node.site, config):
            continue
        units = f"heads 0 to {config.n_head - 1}"
        if node.site == "neurons":
            units = f"neurons 0 to {config.d_mlp - 1}"
        raise InputError(
            f"this model has no {node.unit}: its layers are 0 to {config.n_layer - 1}, and its {units}"
        )


class Scope(NamedTuple):
    name: str  # canonical
    nodes: Nodes

    @property
    def parts(self) -> Nodes:
        return self.nodes


class _Family(NamedTuple):
    """A word that stands for many nodes."""

    name: str  # canonical
    site: str
    layers: Iterable[int]
    keys: Position | None = None


def _family(unit: str, config: Config) -> _Family | None:
    if (pattern := _split_pattern(unit)) and (of := _family(pattern[0], config)) and of.site == "z":
        return _Family(of.name + _suffix("pattern", pattern[1]), "pattern", of.layers, pattern[1])
    if site := _SITE_OF_SCOPE.get(unit.lower()):
        return _Family(unit.lower(), site, range(config.n_layer))
    if heads := _HEADS_OF_LAYER.fullmatch(unit.upper()):
        layer, site = int(heads[1]), (heads[2] or "z").lower()
        return _Family(f"L{layer}H*" + _suffix(site, None), site, [layer])
    if neurons := _NEURONS_OF_LAYER.fullmatch(unit.upper()):
        return _Family(f"MLP{int(neurons[1])}.neurons", "neurons", [int(neurons[1])])
    return None


def parse_scope(text: str, config: Config) -> Scope:
    """Words such as `heads`, `mlps@END`, `heads.q`, `L9H*`, `MLP10.neurons` and nodes, as all their nodes."""
    names, nodes = [], []
    for unit, position in dict.fromkeys(_words(text)):
        if family := _family(unit, config):
            name, site, layers, keys = family
            names.append(name if position is None else f"{name}@{position}")
            for layer in layers:
                nodes += [Node(site, layer, index, position, keys) for index in range(units_at(site, config))]
            continue
        if unit.lower() == "edges" or "->" in unit:
            raise InputError(f"{quote(unit)} is for edges, which cannot be mixed with nodes")
        try:
            nodes.append(parse_unit(unit, position))
        except InputError:
            raise InputError(
                f"{quote(unit)} is not a scope; write, for example, heads, mlps@END, heads.q, L9H*, "
                "MLP10.neurons, heads.pattern.IO@END or nodes"
            ) from None
        names.append(str(nodes[-1]))
    if not nodes:
        raise InputError("the scope is empty; write, for example, heads, heads@END or heads,mlps")
    require_in_model(nodes, config)
    return Scope(",".join(dict.fromkeys(names)), tuple(dict.fromkeys(nodes)))
