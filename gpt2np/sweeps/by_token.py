"""Where a sweep patches each node, and which prompts each of its figures is a mean over.

A token index means one thing only among prompts that are laid out alike. So `--each-position` puts the
prompts in groups, and gives a figure for each index in each group. Named positions pool the groups.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.circuits.nodes import Node, Nodes
from gpt2np.errors import InputError
from gpt2np.prompts.positions import Position, parse_position
from gpt2np.prompts.prompt import Prompt
from gpt2np.runs.summary import Column, Figures, PromptGroup

MOST_FIGURES = 1_000_000
TOKENS_KEPT = 4  # of a column's different tokens


class Cell(NamedTuple):
    """One figure of a sweep."""

    node: Node
    group: int | None  # None for all the prompts
    samples: np.ndarray
    at_end: bool  # the node covers END in each of them


class SweepCells:
    def __init__(self) -> None:
        self.cells: list[Cell] = []
        # A node's row of scores is pieced together from runs of these nodes, each on some of the prompts.
        # In the other prompts it has no cell, and is not patched.
        self.parts: dict[Node, list[tuple[Node, np.ndarray]]] = {}
        self.figures: Figures = {}

    def runs(self, nodes: Sequence[Node]) -> list[Node]:
        return list(dict.fromkeys(part for node in nodes for part, _ in self.parts[node]))

    def rows(self, nodes: Sequence[Node], values: np.ndarray, unpatched: np.ndarray) -> np.ndarray:
        """[node, prompt], from the `values` of their `runs`."""
        place = {part: index for index, part in enumerate(self.runs(nodes))}
        rows = np.tile(unpatched, (len(nodes), 1))
        for row, node in zip(rows, nodes, strict=True):
            for part, samples in self.parts[node]:
                row[samples] = values[place[part], samples]
        return rows


def as_given(nodes: Nodes, prompts: Sequence[Prompt]) -> SweepCells:
    layout, everyone = SweepCells(), np.arange(len(prompts))
    for node in nodes:
        at_end = node.position is None or str(node.position.last) == "END"
        layout.cells.append(Cell(node, None, everyone, at_end))
        layout.parts[node] = [(node, everyone)]
    return layout


def _index_position(prompt: Prompt, index: int) -> Position:
    return parse_position("BOS" if index < prompt.bos else index - prompt.bos)


def _from_end(prompt: Prompt, index: int) -> Position:
    return parse_position(f"END-{len(prompt.tokens) - 1 - index}")


def _named_indices(prompt: Prompt) -> dict[str, int]:
    named = {name: index + prompt.bos for name, index in prompt.positions.items()}
    return named | {"END": len(prompt.tokens) - 1}


def _covered(prompt: Prompt, positions: Sequence[Position | None]) -> set[int]:
    return {index for position in positions for index in prompt.span(position)}


def _groups(prompts: Sequence[Prompt], positions: Sequence[Position | None]) -> list[PromptGroup]:
    """Prompts of one template and length, whose named and swept positions fall on the same tokens."""
    members: dict[tuple, list[int]] = {}
    for sample, prompt in enumerate(prompts):
        places = frozenset(_named_indices(prompt).values()), tuple(map(prompt.span, positions))
        key = prompt.columns.get("template"), len(prompt.tokens) - prompt.bos, prompt.bos, places
        members.setdefault(key, []).append(sample)
    templates = Counter(template for template, *_ in members)
    used: Counter[str] = Counter()
    groups: list[PromptGroup] = []
    for (template, length, *_), samples in members.items():
        name = template or f"{length} tokens"
        if template and templates[template] > 1:
            name = f"{template}, {length} tokens"
        used[name] += 1
        groups.append({"name": name if used[name] == 1 else f"{name} ({used[name]})", "samples": samples})
    return groups


def _column(group: int | None, position: Position, prompts: Sequence[Prompt], tokenizer: Tokenizer) -> Column:
    indices = [prompt.span(position)[0] for prompt in prompts]
    tokens = Counter(prompt.tokens[index] for prompt, index in zip(prompts, indices, strict=True))
    names = list(_named_indices(prompts[0]))
    for prompt, index in zip(prompts, indices, strict=True):
        names = [name for name in names if _named_indices(prompt).get(name) == index]
    return {
        "group": group,
        "position": str(position),
        "names": sorted(names),
        "tokens": [tokenizer.decode([token]) for token, _ in tokens.most_common(TOKENS_KEPT)],
        "distinct": len(tokens),
        "prompts": len(prompts),
    }


def by_token(nodes: Nodes, prompts: Sequence[Prompt], tokenizer: Tokenizer) -> SweepCells:
    """Each node at each token that it covers."""
    swept_at: dict[Node, list[Position | None]] = {}
    for node in nodes:
        swept_at.setdefault(node._replace(position=None), []).append(node.position)
    units: dict[tuple[Position | None, ...], list[Node]] = {}
    for unit, positions in swept_at.items():
        units.setdefault(tuple(positions), []).append(unit)

    # A run patches every prompt. Counted from END, it stays where pairs of unequal length are matched.
    counts_from_end = all(node.position and node.position.first.name == "END" for node in nodes)
    layout = SweepCells()
    groups = _groups(prompts, list(dict.fromkeys(node.position for node in nodes)))
    firsts = [prompts[group["samples"][0]] for group in groups]
    figures = sum(
        len(members) * len(_covered(first, places)) for places, members in units.items() for first in firsts
    )
    if figures > MOST_FIGURES:
        raise InputError(
            f"--each-position would give {figures:,} figures, over the limit of {MOST_FIGURES:,}. Narrow the "
            "nodes or their positions, or use fewer templates"
        )
    columns: dict[tuple[int | None, Position], Column] = {}

    def add(members: list[Node], group: int | None, position: Position, samples: Sequence[int]) -> None:
        """A column of cells: these units at one token of each of these prompts."""
        column = columns[group, position] = _column(group, position, [prompts[i] for i in samples], tokenizer)
        by_index: dict[Position, list[int]] = {}
        for sample in samples:
            prompt = prompts[sample]
            index = prompt.span(position)[0]
            at = _from_end(prompt, index) if counts_from_end else _index_position(prompt, index)
            by_index.setdefault(at, []).append(sample)
        parts = [(index, np.array(some)) for index, some in by_index.items()]
        averaged = np.array(samples)
        for unit in members:
            node = unit._replace(position=position)
            layout.cells.append(Cell(node, group, averaged, "END" in column["names"]))
            layout.parts.setdefault(node, []).extend((unit._replace(position=at), some) for at, some in parts)

    for places, members in units.items():
        covered = [_covered(prompt, places) for prompt in prompts]
        for number, group in enumerate(groups):
            first = group["samples"][0]
            for index in sorted(covered[first]):
                position = _index_position(prompts[first], index)
                add(members, number if len(groups) > 1 else None, position, group["samples"])
        if len(groups) > 1:
            named = [_named_indices(prompt) for prompt in prompts]
            for name in sorted(named[0], key=named[0].__getitem__):
                if all(own.get(name) in indices for own, indices in zip(named, covered, strict=True)):
                    add(members, None, parse_position(name), range(len(prompts)))

    def order(column: Column) -> tuple[int, int]:
        """By group, and then by token."""
        first = 0 if column["group"] is None else groups[column["group"]]["samples"][0]
        index = prompts[first].span(parse_position(column["position"]))[0]
        return len(groups) if column["group"] is None else column["group"], index

    layout.figures = {"groups": groups, "columns": sorted(columns.values(), key=order)}
    return layout
