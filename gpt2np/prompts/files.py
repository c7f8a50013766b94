"""Prompt files to records. The content decides the format, never the extension."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer

from gpt2np.errors import InputError, quote
from gpt2np.prompts.fields import MEANINGFUL, field_name, field_names
from gpt2np.prompts.positions import NAME

MAX_FILE_BYTES = 64 * 2**20
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
SEPARATORS = ",\t;|"
LINES_ABOVE_HEADER = 100

Row = tuple[int, Any]  # its number, and its record or the InputError that says why it has none


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MB")
    # Prompts may be odd text on purpose, so the library is not to judge an encoding by how the text looks.
    readings = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf)
    text = min(
        readings, key=lambda found: min(map(ENCODINGS.index, found.could_be_from_charset)), default=None
    )
    if text is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV UTF-8")
    return str(text)


def read_rows(path: Path) -> Iterator[Row]:
    text = read_text(path)
    if re.match(r'\s*(\{\s*["}]|\[\s*[{"\]])', text):
        return _json_rows(text, path)
    return _table_rows(text, path)


def _json_rows(text: str, path: Path) -> Iterator[Row]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if not text.lstrip().partition("\n")[0].rstrip().endswith(("[", "{", ",")):
            return _json_lines(text)
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if isinstance(document, list):
        return enumerate(document, 1)
    if not isinstance(document.get("prompts"), list):
        return enumerate([document], 1)
    # auto-circuit's format. Its entries such as "S1+1" are offsets, which nodes spell for themselves.
    places = document.get("word_idxs") or {}
    if not isinstance(places, dict):
        raise InputError(f"{path}: word_idxs must map names to token indices")
    shared = {f"at_{name}": index for name, index in places.items() if re.fullmatch(NAME, name)}
    return enumerate((shared | row if isinstance(row, dict) else row for row in document["prompts"]), 1)


def _json_lines(text: str) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                yield number, InputError(f"it is not valid JSON ({getattr(error, 'msg', error)})")


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    """The line and separator that show the most known fields, `prompt` among them."""
    best, most = None, 0
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                names = {field_name(cell) for cell in cells}
                if "prompt" in names and (known := len(names.intersection(MEANINGFUL))) > most:
                    best, most = (number, separator), known
    if best is None:
        first = next((line.strip() for line in lines if line.strip()), None)
        found = "the file is empty" if first is None else f"it begins {quote(first)}"
        raise InputError(f"{path} has no header with a column named prompt (or clean); {found}")
    return best


def _table_rows(text: str, path: Path) -> Iterator[Row]:
    lines = list(islice(io.StringIO(text, newline=None), LINES_ABOVE_HEADER))
    above, separator = _find_header(lines, path)
    header = field_names(next(csv.reader([lines[above]], delimiter=separator, skipinitialspace=True)))
    while not header[-1]:
        header.pop()
    # A lone column has no separator, so its commas are text.
    separator = separator if len(header) > 1 or separator in lines[above] else "\x1f"
    body = islice(io.StringIO(text, newline=None), above + 1, None)
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    number = above + 1
    try:
        for number, row in enumerate(reader, above + 2):
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                cause = (
                    f"it has more cells than the header's {len(header)}; quote text that holds {separator!r}"
                )
                yield number, InputError(cause)
            elif any(cells) and [field_name(cell) for cell in cells[: len(header)]] != header:
                yield number, {name: cell for name, cell in zip(header, cells, strict=False) if name}
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number + 1}: {error}. A cell that begins with a quotation mark must end with one, "
            "and any inside it must be doubled"
        ) from None
