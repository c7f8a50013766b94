"""Tables as spreadsheets, pandas and people write them. Cells keep their spaces, for `spaces` to judge."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from gpt2np.errors import InputError, quote
from gpt2np.prompts.fields import field_name, is_field, plain_name
from gpt2np.prompts.layouts import known_names, missing

SEPARATORS = ",\t;|"
LINES_ABOVE_HEADER = 100

Row = tuple[int, Any]  # its number, and its record or the InputError that says why it has none


class Header(NamedTuple):
    above: int  # how many lines
    separator: str
    line: str
    cells: list[str]


def _candidates(text: str) -> Iterator[Header]:
    for above, line in enumerate(islice(io.StringIO(text, newline=None), LINES_ABOVE_HEADER)):
        for separator in SEPARATORS if line.strip() else ():
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            yield Header(above, separator, line, [cell.strip() for cell in cells])


def find_header(text: str, chosen: Mapping[str, str], sure: bool) -> Header | None:
    """The line and separator that show the most known names, a prompt's among them.

    In prose, "clean" may stand between commas. To be `sure`, one name must begin the file, or be "prompt".
    """
    of_prompts, known = known_names(chosen)
    candidates = list(_candidates(text))
    best, most = None, 0
    for header in candidates:
        names = [plain_name(cell) for cell in header.cells]
        count = len(known.intersection(names))
        if sure and count == 1:
            is_first = header.above == candidates[0].above
            if not (is_first and (names[0] in known or "prompt" in names)):
                continue
        if of_prompts.intersection(names) and count > most:
            best, most = header, count
    return best


def _fields_named(header: Header) -> int:
    """Zero, unless the line could be a header: several cells, of a word or two each."""
    if len(header.cells) < 2 or any(len(cell.split()) > 2 for cell in header.cells):
        return 0
    return sum(is_field(field_name(cell)) for cell in header.cells)


def _is_a_table(lines: list[Header]) -> bool:
    """Whether lines have equal numbers of cells, between tabs or under a header such as `text,gold`."""
    first = lines[0]
    has_header = all(re.fullmatch(r"([^\W\d][\w.-]*( \w+)?)?", cell) for cell in first.cells)
    is_prose = first.separator != "\t" and (not has_header or f"{first.separator} " in first.line)
    widths = {len(line.cells) for line in lines}
    return not is_prose and len(widths) == 1 and sum(map(bool, first.cells)) > 1


def refuse_unknown_table(text: str, path: Path, unless_prose: bool) -> None:
    candidates = list(_candidates(text))
    if not candidates:
        raise InputError(f"{path} has no prompts: the file is empty")
    first_lines = candidates[: 5 * len(SEPARATORS)]
    by_separator = [[line for line in candidates if line.separator == each] for each in SEPARATORS]
    is_table = any(map(_fields_named, first_lines)) or any(map(_is_a_table, filter(None, by_separator)))
    if unless_prose and not is_table:
        return
    widest = max(first_lines, key=lambda header: (_fields_named(header), sum(map(bool, header.cells))))
    advice = "add a first line that says prompt" if is_table else "name the file .txt"
    raise InputError(
        f"{path}: {missing('prompt', dict.fromkeys(filter(None, widest.cells)))}. "
        f"If it has no header and each whole line is one text, {advice}"
    )


def _cells(lines: Iterator[str], separator: str, spaced: bool) -> Iterator[list[str]]:
    """Each row's cells. In a `spaced` sheet, the spaces after a separator belong to it."""
    seen: list[str] = []

    def watched() -> Iterator[str]:
        for line in lines:
            seen.append(line)
            yield line

    # The reader must skip spaces to see that `, "a, b"` is one cell. A second reading puts them back.
    for cells in csv.reader(watched(), delimiter=separator, skipinitialspace=True, strict=True):
        if not spaced:
            kept = next(csv.reader(seen, delimiter=separator), [])
            if len(kept) == len(cells):
                cells = [
                    whole if whole.lstrip(" ") == cell else cell
                    for whole, cell in zip(kept, cells, strict=True)
                ]
        seen.clear()
        yield cells


def table_rows(text: str, header: Header, path: Path) -> Iterator[Row]:
    headers, separator = list(header.cells), header.separator
    while not headers[-1]:
        headers.pop()
    names = [field_name(each) for each in headers]
    for index, name in enumerate(names):
        if name and headers[index] in headers[:index]:
            raise InputError(f"{path}: two columns are named {quote(headers[index])}; remove one")
    gaps = header.line.strip().rstrip(separator + " ").split(separator)[1:]
    spaced = bool(gaps) and all(gap.startswith(" ") for gap in gaps)
    if len(headers) == 1 and separator not in header.line:
        separator = "\x1f"  # a lone column has no separator, so its commas are text
    lines = islice(io.StringIO(text, newline=None), header.above + 1, None)
    number = header.above + 1
    try:
        for number, cells in enumerate(_cells(lines, separator, spaced), header.above + 2):
            if any(cell.strip() for cell in cells[len(headers) :]):
                cause = f"it has more cells than the header's {len(headers)}; quote text that holds "
                yield number, InputError(cause + repr(separator))
            elif any(cell.strip() for cell in cells) and not _repeats(cells, names):
                cells += [""] * (len(headers) - len(cells))
                yield number, {name: cell for name, cell in zip(headers, cells, strict=False) if name}
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number + 1}: {error}. A cell that begins with a quotation mark must end with one, "
            "and any inside it must be doubled"
        ) from None


def _repeats(cells: list[str], names: list[str]) -> bool:
    """Whether a row is the header again, as where two files were joined."""
    return len(cells) >= len(names) and all(
        field_name(cell) == name for cell, name in zip(cells, names, strict=False)
    )
