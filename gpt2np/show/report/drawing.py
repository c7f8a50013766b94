"""A drawing of boxes and lines, written as SVG, DOT and PDF. Lengths are in points, and y runs downward."""

import html
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gpt2np.runs.folder import write_whole
from gpt2np.show.layout import printable

INK, BORDER, WHITE = "#22262c", "#555c66", "#ffffff"
FONT, FONT_SIZE, LINE_HEIGHT = "Helvetica", 10, 12
ARROW = 4  # the length of an arrow's head

Place = tuple[float, float]


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float
    text: str = ""  # one line
    fill: str = "none"
    border: str = "none"
    flush_left: bool = False
    name: str = ""  # in DOT, and for the lines that end at the box
    note: str = ""  # shown on pointing at the box
    members: Sequence[int] = ()  # those of the circuit that the box stands for, to highlight it by


class Line(NamedTuple):
    tail: str
    head: str
    curve: Sequence[Place]  # the control points of cubic Bézier curves. An arrow points down from the last
    colour: str
    width: float
    dashed: bool
    note: str
    members: Sequence[int]


class Drawing(NamedTuple):
    title: str
    boxes: Sequence[Box]
    lines: Sequence[Line] = ()

    @property
    def width(self) -> float:
        return max(box.left + box.width for box in self.boxes) + 2

    @property
    def height(self) -> float:
        return max(box.top + box.height for box in self.boxes) + 2

    def slices(self, tallest: float) -> list[tuple[float, float]]:
        """The top and bottom of each piece of a drawing too tall for one sheet. No cut goes through text."""
        texts = [(box.top - 1, box.top + box.height + 1) for box in self.boxes if box.text]
        cuts = [0.0]
        while self.height - cuts[-1] > tallest:
            cut = cuts[-1] + tallest
            while cut > cuts[-1] + tallest / 2 and any(top < cut < bottom for top, bottom in texts):
                cut -= 1
            cuts.append(cut)
        return list(pairwise([*cuts, self.height]))


def text_width(text: str) -> float:
    """A generous estimate, since the reader's machine chooses the font."""
    ems = 0.0
    for character in printable(text):
        if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@%":
            ems += 1
        else:
            ems += 0.34 if character in " .,:;'()fijlrt-" else 0.74 if character.isupper() else 0.58
    return FONT_SIZE * ems


def _xml(text: str) -> str:
    return html.escape(printable(text))


def _group(kind: str, shape: Box | Line, content: str) -> str:
    if not shape.note:
        return content
    members = " ".join(map(str, shape.members))
    return f'<g class="{kind}" data-members="{members}"><title>{_xml(shape.note)}</title>{content}</g>'


def _box_svg(box: Box) -> str:
    content = ""
    if (box.fill, box.border) != ("none", "none"):
        content = (
            f'<rect x="{box.left:.1f}" y="{box.top:.1f}" width="{box.width:.1f}" height="{box.height:.1f}" '
            f'fill="{box.fill}" stroke="{box.border}" stroke-width="0.7"/>'
        )
    if box.text:
        x, anchor = (box.left, "start") if box.flush_left else (box.left + box.width / 2, "middle")
        y = box.top + box.height / 2 + 0.35 * FONT_SIZE
        content += f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{_xml(box.text)}</text>'
    return _group("node", box, content)


def _line_svg(line: Line) -> str:
    start, *rest = (f"{x:.1f},{y:.1f}" for x, y in line.curve)
    path = (
        f'<path d="M{start}C{" ".join(rest)}" fill="none" stroke="{line.colour}" stroke-width="{line.width}"'
    )
    # Beneath a dashed line lies an invisible whole one, so that pointing at a gap names the edge too.
    content = f'{path} stroke-opacity="0"/>{path} stroke-dasharray="3 2"/>' if line.dashed else f"{path}/>"
    (x, y), half = line.curve[-1], 1.2 + line.width / 3
    corners = f"{x:.1f},{y + ARROW:.1f} {x - half:.1f},{y:.1f} {x + half:.1f},{y:.1f}"
    return _group("edge", line, f'{content}<polygon points="{corners}" fill="{line.colour}"/>')


def as_svg(drawing: Drawing, identifier: str = "drawing") -> str:
    width, height = f"{drawing.width:.0f}", f"{drawing.height:.0f}"
    shapes = "\n".join([*map(_line_svg, drawing.lines), *map(_box_svg, drawing.boxes)])
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}pt" height="{height}pt" '
        f'viewBox="0 0 {width} {height}" style="background: {WHITE}" role="img" '
        f'aria-label="{_xml(drawing.title)}">\n'
        f'<g id="{identifier}" font-family="{FONT}, Arial, sans-serif" font-size="{FONT_SIZE}" '
        f'fill="{INK}">\n{shapes}\n</g></svg>\n'
    )


def _quoted(text: str, ending: str = "") -> str:
    r"""Plain text as a DOT string. Graphviz would expand escapes such as \N, and HTML entities."""
    escaped = printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return f'"{escaped}{ending}"'


def as_dot(drawing: Drawing) -> str:
    """Every place is given, and `layout=nop2` tells Graphviz to keep them. Its y runs upward."""
    height = drawing.height

    def place(x: float, y: float) -> str:
        return f"{x:.1f},{height - y:.1f}"

    lines = [
        "digraph circuit {",
        f'graph [layout=nop2, margin=0, outputorder=nodesfirst, bb="0,0,{drawing.width:.1f},{height:.1f}"];',
        f'node [shape=box, style=filled, fixedsize=shape, margin=0, penwidth=0.7, fontname="{FONT}", '
        f'fontsize={FONT_SIZE}, fontcolor="{INK}"];',
        f"edge [arrowsize={ARROW / 10}];",
    ]
    for index, box in enumerate(drawing.boxes):
        text = _quoted(box.text, "\\l" if box.flush_left else "")
        lines.append(
            f"{_quoted(box.name or f'part {index}')} [label={text}, "
            f'pos="{place(box.left + box.width / 2, box.top + box.height / 2)}", width={box.width / 72:.3f}, '
            f'height={box.height / 72:.3f}, fillcolor="{box.fill}", color="{box.border}"];'
        )
    for line in drawing.lines:
        curve, (x, y) = " ".join(place(*point) for point in line.curve), line.curve[-1]
        lines.append(
            f"{_quoted(line.tail)} -> {_quoted(line.head)} [tooltip={_quoted(line.note.partition(':')[0])}, "
            f'color="{line.colour}", penwidth={line.width}, style={"dashed" if line.dashed else "solid"}, '
            f'pos="e,{place(x, y + ARROW)} {curve}"];'
        )
    return "\n".join([*lines, "}\n"])


def write_drawing(drawing: Drawing, stem: Path) -> list[Path]:
    """As SVG, as DOT, and as the PDF that Graphviz makes of that DOT."""
    from pygraphviz import AGraph

    svg, pdf, dot = (stem.with_suffix(suffix) for suffix in (".svg", ".pdf", ".dot"))
    write_whole(svg, [as_svg(drawing)])
    write_whole(dot, [as_dot(drawing)])
    write_whole(pdf, [AGraph(filename=str(dot)).draw(format="pdf", prog="nop2")])
    return [svg, pdf, dot]
