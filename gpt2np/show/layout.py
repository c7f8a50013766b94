"""Sections of text and tables, laid out for a terminal or a page. Users' text stays text in both."""

import html
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

WIDTH = 110
LONG_CELL = 28  # characters, above which a page lets a cell wrap
_NUMERIC = re.compile(r"[-+\[]*[0-9][-+0-9.,e/%*()\[\] ]*|[-.]|withheld|")


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    brief_rows: int | None = None  # how many of them a brief account shows

    @property
    def numeric(self) -> list[bool]:
        return [all(_NUMERIC.fullmatch(row[i]) for row in self.rows) for i in range(len(self.header))]


class Ruling(NamedTuple):
    """One test under one replacement. A test that was not run has neither figure nor limit."""

    outcome: str  # a few words of ours, never the user's
    figure: str = ""
    limit: str = ""


class GridRow(NamedTuple):
    test: str
    figure_name: str
    rulings: Sequence[Ruling]


class Grid(NamedTuple):
    """A verdict's tests by replacement."""

    header: Sequence[str]
    rows: Sequence[GridRow]

    def as_table(self) -> Table:
        lines = []
        for test, figure_name, rulings in self.rows:
            outcomes = (
                f"{each.outcome.upper()} ({each.limit})" if each.limit else each.outcome for each in rulings
            )
            lines.append([test, *outcomes])
            if any(each.figure for each in rulings):
                lines.append([f"  {figure_name}", *(each.figure for each in rulings)])
        return Table(self.header, lines)


class Conclusion(NamedTuple):
    """A sentence whose first words a page sets large."""

    lead: str
    rest: str

    def __str__(self) -> str:
        return f"{self.lead} {self.rest}"


Block = str | Table | Grid | Conclusion


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]
    detail: bool = False  # for the report, and not for the terminal's two screens
    topic: str = ""  # the report puts it beside the charts that have the same topic


def _shortened(block: Block) -> list[Block]:
    if not isinstance(block, Table) or block.brief_rows is None or len(block.rows) <= block.brief_rows + 1:
        return [block]
    more = len(block.rows) - block.brief_rows
    return [
        Table(block.header, block.rows[: block.brief_rows]),
        f"... and {more:,} more rows, in the report.",
    ]


def brief(sections: Iterable[Section]) -> list[Section]:
    return [
        Section(section.title, [part for block in section.blocks for part in _shortened(block)])
        for section in sections
        if not section.detail
    ]


def printable(text: str) -> str:
    """Control codes and invisible characters as escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _table_lines(table: Table) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if numeric else str.ljust for numeric in table.numeric]
    return [
        "  "
        + "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()
        for row in rows
    ]


def as_text(sections: Iterable[Section]) -> str:
    lines = []
    for title, blocks, *_ in sections:
        lines.append(printable(title))
        for index, block in enumerate(blocks):
            if isinstance(block, Grid):
                lines += ["", *_table_lines(block.as_table()), ""]
            elif isinstance(block, Table):
                if index > 0 and isinstance(blocks[index - 1], Table):
                    lines.append("")
                lines += _table_lines(block)
            else:
                text = printable(str(block))
                lines += textwrap.wrap(
                    text, WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
                )
        lines.append("")
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).rstrip()


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _grid_html(grid: Grid) -> str:
    def cell(ruling: Ruling) -> str:
        outcome, figure, limit = map(_escaped, ruling)
        return (
            "<td><strong "
            f'data-outcome="{outcome}">{outcome}</strong><br>{figure}<br><small>{limit}</small></td>'
        )

    head = "".join(f"<th>{_escaped(name)}</th>" for name in grid.header)
    body = "".join(
        f'<tr><th scope="row">{_escaped(test)}<br><small>{_escaped(name)}</small></th>'
        f"{''.join(map(cell, rulings))}</tr>"
        for test, name, rulings in grid.rows
    )
    return (
        '<div class="table scrolls" tabindex="0"><table '
        f'class="grid"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    )


def block_html(block: Block) -> str:
    if isinstance(block, Grid):
        return _grid_html(block)
    if isinstance(block, Conclusion):
        return f'<p class="conclusion"><strong>{_escaped(block.lead)}</strong> {_escaped(block.rest)}</p>'
    if isinstance(block, str):
        return f"<p>{_escaped(block)}</p>"
    looks = []
    for index, numeric in enumerate(block.numeric):
        long = any(len(row[index]) > LONG_CELL for row in block.rows)
        text = ' class="long"' if long else ""
        looks.append(' class="number"' if numeric else f'{text} style="text-align:left"')  # notebooks need it

    def line(row: Sequence[str], tag: str) -> str:
        cells = (f"<{tag}{look}>{_escaped(cell)}</{tag}>" for cell, look in zip(row, looks, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    head, body = line(block.header, "th"), "".join(line(row, "td") for row in block.rows)
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    return f'<div class="table scrolls" tabindex="0">{table}</div>'


def as_html(sections: Iterable[Section]) -> str:
    body = "".join(
        f"<h4>{_escaped(title)}</h4>{''.join(map(block_html, blocks))}" for title, blocks, *_ in sections
    )
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'  # a notebook would typeset $ in a prompt
    )
