"""A circuit of edges as a graph by layer, from the embedding at the top to the logits at the bottom.

Boxes stand in rows. An edge that passes a row has a lane of its own there, between the boxes, and it moves
sideways only in the gaps between rows. So no line can cross a box. Graphviz orders and places each row's
boxes and lanes, with few crossings of line over line.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from gpt2np.circuits.edge_text import parse_edges
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.show.report import PALETTE
from gpt2np.show.report.drawing import (
    ARROW,
    BORDER,
    LINE_HEIGHT,
    WHITE,
    Box,
    Drawing,
    Line,
    Place,
    text_width,
)

# These two limits bound the layout's time, to a few seconds.
MOST_EDGES, MOST_LANES = 200, 2500
KINDS = {  # of receiver: the colour of its edges, and its words in the legend
    "q": (PALETTE[0], "into a query (left)"),
    "k": (PALETTE[1], "into a key (middle)"),
    "v": (PALETTE[2], "into a value (right)"),
    "mlp": ("#70757d", "into an MLP"),
    "logits": (PALETTE[3], "into the logits"),
}
WIDTHS = (0.7, 1.0, 1.4, 1.9, 2.6)  # each stands for three times the effect of the one before
NARROWEST, WIDEST = 330, 740
PITCH, BOX_HEIGHT = 4, 16  # PITCH is the distance between lines side by side
BARS = ("EMB", "LOGITS")
PALE = "#eceef2"


class _Route(NamedTuple):
    """An edge, by the names of its two boxes."""

    tail: str
    head: str
    kind: str


def _routes(names: Sequence[str], graph: Graph) -> list[_Route]:
    boxes, kinds = [*graph.senders, "LOGITS"], graph.receiver_kinds
    return [
        _Route(boxes[edge.sender], boxes[graph.owner[edge.receiver]], kinds[edge.receiver])
        for edge in parse_edges(names, graph)
    ]


def _rows(routes: Sequence[_Route], graph: Graph) -> dict[str, int]:
    """Nodes that read the same senders share a row: a layer's heads, and in a parallel block its MLP too."""
    boxes = [*graph.senders, "LOGITS"]
    depth = {"EMB": 0} | dict(zip((boxes[i] for i in graph.owner), graph.valid.sum(axis=0), strict=True))
    used = {"EMB", "LOGITS"} | {end for route in routes for end in route[:2]}
    depths = sorted({depth[box] for box in used})
    return {box: depths.index(depth[box]) for box in boxes if box in used}


def how_many_fit(names: Sequence[str], graph: Graph) -> int:
    """How many of these edges are drawn, from the first on."""
    routes = _routes(names[:MOST_EDGES], graph)
    rows = _rows(routes, graph)
    lanes = accumulate(rows[route.head] - rows[route.tail] - 1 for route in routes)
    return sum(total <= MOST_LANES for total in lanes)


def _text(box: str) -> str:
    return box[1:].replace("H", ".") if "H" in box else box


def _widths(routes: Sequence[_Route], boxes: Sequence[str]) -> dict[str, float]:
    """Room for the label, and for each line to have a place of its own. A head's top has three parts."""
    lines = Counter(route.tail for route in routes)
    for (box, kind), count in Counter((route.head, route.kind) for route in routes).items():
        lines[box] = max(lines[box], 3 * count if kind in ("q", "k", "v") else count)
    return {box: max(text_width(_text(box)) + 10, PITCH * lines[box]) for box in boxes}


def _centres(
    paths: Sequence[Sequence[str]], rows: dict[str, int], widths: dict[str, float]
) -> dict[str, float]:
    """Graphviz's x for each box and lane. `paths` has those that each edge goes through, in turn."""
    from pygraphviz import AGraph

    graph = AGraph(
        directed=True, strict=False, splines="none", nodesep=(PITCH - 1) / 72, nslimit=1, mclimit=0.5
    )
    graph.node_attr.update(shape="box", label="", fixedsize=True, height=0.1, width=1 / 72)
    in_row = defaultdict(list)
    for name, row in rows.items():
        graph.add_node(name, **({"width": (widths[name] + 4) / 72} if name in widths else {}))
        in_row[row].append(name)
    # A chain of one more node in each row keeps the rows in order, where no edge does.
    graph.add_edges_from(pairwise(f"row {row}" for row in sorted(in_row)), weight=0)
    for row, names in in_row.items():
        graph.add_subgraph([f"row {row}", *names], f"row {row}", rank="same")
    for path in paths:
        for tail, head in pairwise(path):  # a greater weight keeps a line straight from lane to lane
            graph.add_edge(tail, head, weight=1 if tail in widths or head in widths else 6)
    graph.layout("dot")
    centres = {name: float(graph.get_node(name).attr["pos"].partition(",")[0]) for name in rows}
    graph.close()
    return centres


def _squeezed(x: dict[str, float], rows: dict[str, int], widths: dict[str, float]) -> dict[str, float]:
    """Graphviz spends width on straight lines. This takes it back, if the labels would print too small."""
    factor = WIDEST / (max(x.values()) - min(x.values()) + 1)
    if factor >= 1:
        return x
    in_row = defaultdict(list)
    for name in sorted(x, key=x.__getitem__):
        in_row[rows[name]].append(name)
    found: dict[str, float] = {}
    for names in in_row.values():
        room = np.array([widths[name] + 4 + PITCH if name in widths else PITCH for name in names])
        packed = np.cumsum(room) - room / 2  # their centres, if they stood side by side
        # They keep their room as long as no shift from those centres is less than the one before it.
        shifts = factor * (np.array([x[name] for name in names]) - min(x.values())) - packed
        shifts = (np.maximum.accumulate(shifts) + np.minimum.accumulate(shifts[::-1])[::-1]) / 2
        spare = WIDEST - room.sum()
        shifts = np.clip(shifts, min(0, spare / 2), max(spare, spare / 2))
        found |= dict(zip(names, (packed + shifts).tolist(), strict=True))
    return found


def _ports(box: Box, side: str, lines: dict[int, float]) -> dict[int, float]:
    """An x on the box for each line, in the order of the x that the lines come from or go to."""
    left, width = box.left, box.width
    if side in ("q", "k", "v"):
        left, width = left + "qkv".index(side) * width / 3, width / 3
    order = sorted(lines, key=lambda line: lines[line])
    return {line: left + width * (rank + 0.5) / len(order) for rank, line in enumerate(order)}


def _legend(kinds: set[str], notes: Sequence[str], top: float, width: float) -> list[Box]:
    boxes, left = [], 2.0
    for colour, words in (KINDS[kind] for kind in KINDS if kind in kinds):
        if left + 16 + text_width(words) > width:
            left, top = 2, top + LINE_HEIGHT
        boxes.append(Box(left, top + 4.5, 12, 3, fill=colour))
        boxes.append(Box(left + 15, top, text_width(words), LINE_HEIGHT, words, flush_left=True))
        left += 22 + text_width(words)
    for line, note in enumerate(notes, 1):
        boxes.append(Box(2, top + line * LINE_HEIGHT, text_width(note), LINE_HEIGHT, note, flush_left=True))
    return boxes


def _width(weight: float, strongest: float) -> float:
    if not strongest:
        return WIDTHS[1]
    steps_down = int(math.log(strongest / weight, 3)) if weight else len(WIDTHS)
    return WIDTHS[max(0, len(WIDTHS) - 1 - steps_down)]


class _Layout(NamedTuple):
    width: float
    boxes: dict[str, Box]
    lanes: list[list[Place]]  # for each edge, the top and the bottom of each lane that it takes


def _lay_out(routes: Sequence[_Route], rows: dict[str, int]) -> _Layout:
    # EMB and LOGITS are bars across the whole drawing, so Graphviz is not given them.
    inner = {box: row for box, row in rows.items() if box not in BARS}
    lanes = [
        {f"{index} in row {row}": row for row in range(rows[tail] + 1, rows[head])}
        for index, (tail, head, _) in enumerate(routes)
    ]
    paths = [
        [name for name in (tail, *taken, head) if name not in BARS]
        for (tail, head, _), taken in zip(routes, lanes, strict=True)
    ]
    row_of = inner | {name: row for taken in lanes for name, row in taken.items()}
    widths = _widths(routes, list(inner))
    x = _squeezed(_centres(paths, row_of, widths), row_of, widths) if inner else {}
    left = min((at - widths.get(name, PITCH) / 2 for name, at in x.items()), default=0)
    right = max((at + widths.get(name, PITCH) / 2 for name, at in x.items()), default=0)
    width = max(right - left + 8, NARROWEST)
    x = {name: at + 2 + (width - left - right) / 2 for name, at in x.items()}

    # A gap grows with the distance that lines travel across it, so that none lies nearly flat.
    travel = [0.0] * rows["LOGITS"]
    for above, below in (pair for path in paths for pair in pairwise(path)):
        travel[row_of[above]] = max(travel[row_of[above]], abs(x[above] - x[below]))
    tops = list(accumulate((BOX_HEIGHT + 16 + min(across / 12, 30) for across in travel), initial=2))

    boxes = {}
    for name, row in rows.items():
        span = (2, width) if name in BARS else (x[name] - widths[name] / 2, widths[name])
        incoming, outgoing = (
            [index for index, route in enumerate(routes) if route[end] == name] for end in (1, 0)
        )
        box = Box(
            span[0], tops[row], span[1], BOX_HEIGHT, _text(name), WHITE if "H" in name else PALE, BORDER
        )
        note = f"{name}: of the edges drawn, {len(incoming)} in and {len(outgoing)} out"
        boxes[name] = box._replace(name=name, note=note, members=incoming + outgoing)
    ends = (0, BOX_HEIGHT)
    return _Layout(
        width,
        boxes,
        [[(x[name], tops[row] + down) for name, row in taken.items() for down in ends] for taken in lanes],
    )


def _waypoints(routes: Sequence[_Route], layout: _Layout) -> list[list[Place]]:
    """Each line from its tail to its arrow. It leaves a box, and meets a box, at a place of its own."""
    sides: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for index, ((tail, head, kind), lanes) in enumerate(zip(routes, layout.lanes, strict=True)):
        above, below = (layout.boxes[name].left + layout.boxes[name].width / 2 for name in (tail, head))
        sides[tail, "out"][index] = lanes[0][0] if lanes else below
        sides[head, kind][index] = lanes[-1][0] if lanes else above
    ports = {(name, side): _ports(layout.boxes[name], side, lines) for (name, side), lines in sides.items()}

    found = []
    for index, ((tail, head, kind), lanes) in enumerate(zip(routes, layout.lanes, strict=True)):
        start, end = ports[tail, "out"][index], ports[head, kind][index]
        if tail == "EMB":  # at a bar, a line goes straight on
            start = lanes[0][0] if lanes else end
        if head == "LOGITS":
            end = lanes[-1][0] if lanes else start
        top, bottom = layout.boxes[tail].top + BOX_HEIGHT, layout.boxes[head].top - ARROW
        found.append([(start, top), *lanes, (end, bottom)])
    return found


def _curves(lines: Sequence[Sequence[Place]]) -> list[list[Place]]:
    """Bézier curves that are upright at each waypoint.

    Lines that swerve the same way in one gap do so at different heights, or they would merge into one.
    """
    swerves = defaultdict(list)
    for start, end in (step for line in lines for step in pairwise(line)):
        if abs(end[0] - start[0]) > 3 * PITCH:
            swerves[start[1], end[0] > start[0]].append((start, end))
    heights = {}  # as shares of the gap
    for (_, rightward), steps in swerves.items():
        for rank, step in enumerate(
            sorted(steps, key=lambda step: step[0][0] + step[1][0], reverse=rightward)
        ):
            heights[step] = 0.5 + (rank - (len(steps) - 1) / 2) * min(0.15, 0.9 / len(steps))
    curves = []
    for line in lines:
        curves.append([line[0]])
        for start, end in pairwise(line):
            y = start[1] + heights.get((start, end), 0.5) * (end[1] - start[1])
            curves[-1] += [(start[0], y), (end[0], y), end]
    return curves


def edge_diagram(
    title: str, names: Sequence[str], weights: Sequence[float], notes: Sequence[str], circuit: Edges
) -> Drawing:
    """`names` are the edges of `circuit` to draw, the strongest first. Each has a weight and a note."""
    routes = _routes(names, circuit.graph)
    layout = _lay_out(routes, _rows(routes, circuit.graph))
    connected, lines = set(circuit.connected().names()), []
    for index, curve in enumerate(_curves(_waypoints(routes, layout))):
        tail, head, kind = routes[index]
        look = KINDS[kind][0], _width(weights[index], weights[0]), names[index] not in connected
        lines.append(Line(tail, head, curve, *look, notes[index], [index]))

    remarks = ["9.6 is layer 9, head 6." + " Wider edges are estimated to matter more." * bool(weights[0])]
    if any(line.dashed for line in lines):
        remarks.append("Dashed edges lie on no path from EMB to LOGITS.")
    if any("@" in name for name in names):
        remarks.append("An edge that is kept at several positions has a line for each.")
    if len(names) < len(circuit):
        which = "strongest" if weights[0] else "first"
        remarks.append(f"Only the {which} {len(names):,} of {len(circuit):,} edges are drawn.")
    top = layout.boxes["LOGITS"].top + BOX_HEIGHT + 8
    legend = _legend({route.kind for route in routes}, remarks, top, layout.width)
    return Drawing(title, [*layout.boxes.values(), *legend], lines[::-1])  # so that the strongest lie on top
