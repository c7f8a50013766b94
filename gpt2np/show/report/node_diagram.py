"""A circuit of nodes by position and layer, with a panel for each class, as Wang et al. (2022) draw IOI."""

import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gpt2np.circuits.nodes import Node
from gpt2np.errors import abridge
from gpt2np.prompts.positions import Position
from gpt2np.show.common import label, plural
from gpt2np.show.report.drawing import BORDER, LINE_HEIGHT, WHITE, Box, Drawing, text_width

COLUMN, STEP, PAD = 48, 17, 3  # a layer's width; a member's height; the margin within a panel
MOST_COLUMNS = 12  # further layers are drawn beneath these
MOST_POSITIONS, MOST_CLASSES = 24, 40
# More members than this, of one class at one layer and position, are drawn as one box with their number.
MOST_STACKED = {"z": 8, "mlp": 1, "neurons": 4}


class _Panel(NamedTuple):
    """One class at one position."""

    name: str  # "" for members with no class
    members: dict[int, list[int]]  # their indices, by column


def _tint(colour: str) -> str:
    return "#" + "".join(f"{round(255 - 0.22 * (255 - part)):02x}" for part in bytes.fromhex(colour[1:]))


def _stack(members: Sequence[int], nodes: Sequence[Node], notes: Sequence[str], left: float) -> list[Box]:
    """The boxes of one cell, from y = 0 down."""
    boxes: list[Box] = []

    def add(text: str, name: str, note: str, indices: Sequence[int]) -> None:
        box = Box(left + PAD + 1, STEP * len(boxes), COLUMN - 2 * PAD - 2, STEP - 3, text, WHITE, BORDER)
        boxes.append(box._replace(name=name, note=note, members=indices))

    for site, most in MOST_STACKED.items():
        found = [index for index in members if nodes[index].site == site]
        if len(found) > most:
            noun = "neuron" if site == "neurons" else "head"
            note = f"{plural(len(found), noun)}: {abridge([nodes[index] for index in found[:200]], 8)}"
            add(f"{len(found):,}", "", note, found)
            boxes.append(Box(left, STEP * len(boxes) - 3, COLUMN, LINE_HEIGHT, f"{noun}s"))
            continue
        for index in found:
            node = nodes[index]
            text = {"z": f"{node.layer}.{node.head}", "neurons": f"n{node.head}"}.get(site, node.unit)
            add(text, str(node), notes[index], [index])
    return boxes


def _wrapped(name: str, width: float) -> list[str]:
    for characters in range(len(name), 1, -1):
        lines = textwrap.wrap(name, characters, break_long_words=False)
        if all(text_width(line) <= width for line in lines):
            return lines
    return textwrap.wrap(name, max(1, int(width / text_width("W")))) if name else []


def _band(
    panels: Sequence[_Panel],
    colours: Mapping[str, str],
    stack: Callable[[Sequence[int], float], list[Box]],
    left: float,
    top: float,
    columns: int,
) -> list[Box]:
    """One position's panels. Each lies as high as it can, beneath those already in its columns."""
    floors, boxes = [top] * columns, []
    for name, members in sorted(panels, key=lambda panel: (not panel.name, min(panel.members))):
        # A panel is as wide as its members' layers, or as the longest word of its name.
        longest = max(map(text_width, label(name, 48).replace("-", "- ").split()), default=0)
        count = min(columns, max(max(members) - min(members) + 1, math.ceil((longest + 3 * PAD) / COLUMN)))
        first = min(min(members), columns - count)
        x, y, width = left + first * COLUMN + 1, max(floors[first : first + count]), count * COLUMN - 2
        lines = _wrapped(label(name, 48), width - 2 * PAD)
        inside = [
            Box(x + PAD, y + 2 + row * LINE_HEIGHT, width - 2 * PAD, LINE_HEIGHT, line, flush_left=True)
            for row, line in enumerate(lines)
        ]
        below = y + PAD + 1 + len(lines) * LINE_HEIGHT
        for column, indices in members.items():
            inside += [box._replace(top=box.top + below) for box in stack(indices, left + column * COLUMN)]
        bottom = max(box.top + box.height for box in inside) + PAD + 1
        if name:
            indices = [index for found in members.values() for index in found]
            panel = Box(x, y, width, bottom - y, "", _tint(colours[name]), colours[name])
            boxes.append(panel._replace(note=f"The class {name}", members=indices))
        boxes += inside
        floors[first : first + count] = [bottom + PAD] * count
    return boxes


def node_diagram(
    title: str,
    nodes: Sequence[Node],
    classes: Sequence[str],
    colours: Mapping[str, str],
    notes: Sequence[str],
    positions: Mapping[Position | None, Sequence[str]],
) -> Drawing:
    """Each node has a class, or "", and a note. `positions` has the lines of each one's label, in order."""
    remarks = []
    if any(node.site == "z" for node in nodes):
        remarks.append("9.6 is layer 9, head 6.")
    if any(node.site == "neurons" for node in nodes):
        remarks.append("n7 is neuron 7 of its layer's MLP.")
    fullest = dict(Counter(node.position for node in nodes).most_common(MOST_POSITIONS))
    if len(fullest) < len(positions):
        remarks.append(f"Only the {len(fullest)} fullest of {len(positions):,} positions are drawn.")
    named = [name for name in dict.fromkeys(classes) if name]
    if len(named) > MOST_CLASSES:
        remarks.append(f"Only the first {MOST_CLASSES} of {len(named):,} classes are marked.")
    colours = {name: colours[name] for name in named[:MOST_CLASSES]}

    layers = sorted({node.layer for node in nodes if node.position in fullest})
    columns = math.ceil(len(layers) / math.ceil(len(layers) / MOST_COLUMNS))
    left = 8 + max(text_width(line) for position in fullest for line in (*positions[position], "layer"))
    width = left + max(columns, 2) * COLUMN
    boxes, top = [], 2.0
    for start in range(0, len(layers), columns):
        column_of = {layer: column for column, layer in enumerate(layers[start : start + columns])}
        cells: dict[Position | None, dict[str, dict[int, list[int]]]] = defaultdict(dict)
        for index, (node, name) in enumerate(zip(nodes, classes, strict=True)):
            if node.layer in column_of and node.position in fullest:
                panel = cells[node.position].setdefault(name if name in colours else "", {})
                panel.setdefault(column_of[node.layer], []).append(index)

        boxes.append(Box(2, top, left - 2, LINE_HEIGHT, "layer", flush_left=True))
        boxes += [Box(left + at * COLUMN, top, COLUMN, LINE_HEIGHT, str(n)) for n, at in column_of.items()]
        top += LINE_HEIGHT + 2
        for position in (each for each in positions if each in cells):
            boxes.append(Box(2, top, width - 2, 0.8, fill="#c3c7cf"))
            band = [
                Box(2, top + 2 * PAD + row * LINE_HEIGHT, left - 2, LINE_HEIGHT, line, flush_left=True)
                for row, line in enumerate(positions[position])
            ]
            band += _band(
                [_Panel(*panel) for panel in cells[position].items()],
                colours,
                lambda members, x: _stack(members, nodes, notes, x),
                left,
                top + PAD + 1,
                max(columns, 2),
            )
            boxes += band
            top = max(box.top + box.height for box in band) + PAD + 1
        boxes.append(Box(2, top, width - 2, 0.8, fill="#c3c7cf"))
        top += 8
    for row, remark in enumerate(remarks):
        boxes.append(
            Box(2, top + row * LINE_HEIGHT, text_width(remark), LINE_HEIGHT, remark, flush_left=True)
        )
    return Drawing(title, boxes)
