"""A prompt file as numbered records. Its content decides the format, apart from plain text."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from gpt2np.errors import InputError, quote
from gpt2np.prompts.tables import Row, find_header, refuse_unknown_table, table_rows
from gpt2np.run_files import verified_run

MAX_FILE_BYTES = 64 * 2**20
TABLE, JSON, PLAIN_TEXT = "a table", "JSON", "plain text"
# After any comments: an object, a list of objects, texts or lists, or lines of token ids.
_STARTS_AS_JSON = re.compile(
    r'\s*+((#|//).*\n\s*+)*+(\{\s*["}]|\[\s*([{"\]]|\[\s*[0-9])|\[[0-9, ]+\]\s*(\n\[|$))'
)


@dataclass(frozen=True)
class Sheet:
    rows: list[Row]
    form: str | None = None  # None for records from Python
    encoding: str | None = None
    shared: dict[str, Any] = field(default_factory=dict)  # what stands beside `prompts` in JSON


def _read_bytes(path: Path) -> bytes:
    verified_run(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MB")
    return content


def decode_file(path: Path, encoding: str | None) -> tuple[str, str]:
    """A file's text, and its encoding: UTF-8, -16 or -32, unless another is named.

    Older encodings are not guessed. The same bytes are valid in many, and a wrong guess changes the tokens.
    """
    content = _read_bytes(path)
    encoding = encoding or json.detect_encoding(content)
    try:
        return content.decode(encoding).removeprefix("\ufeff"), encoding
    except LookupError:
        raise InputError(f"{quote(encoding)} is not an encoding; write, for example, cp1251") from None
    except UnicodeError as error:
        first = getattr(error, "start", 0)
        line = len(content[: first + 1].splitlines())
        nearby = content[max(first - 20, 0) : first + 20].decode("cp1252", "replace")
        raise InputError(
            f"{path} is not text in {encoding}, from line {line} on. Save it as CSV UTF-8, or name its "
            f"encoding. With --encoding cp1252, which Excel uses in Western Europe and the Americas, "
            f"that place would read {quote(nearby)}"
        ) from None


def read_text(path: Path) -> str:
    """For circuits, whose nodes are ASCII: a comment in an older encoding does no harm."""
    content = _read_bytes(path)
    return content.decode(json.detect_encoding(content), "backslashreplace")


def read_sheet(path: Path, encoding: str | None, chosen: Mapping[str, str], most: int) -> Sheet:
    """The first `most` rows. `chosen` is `--column`, which helps to find a table's header."""
    text, encoding = decode_file(path, encoding)
    if fenced := re.fullmatch(r"\s*```\w*(\r?\n.*)```\s*", text, re.DOTALL):  # as pasted from a chat
        text = fenced[1]
    shared: dict[str, Any] = {}
    is_txt = path.suffix.casefold() == ".txt"
    if _STARTS_AS_JSON.match(text):
        rows, shared = _json_rows(text, path)
        form = JSON
    elif header := find_header(text, chosen, sure=is_txt):
        form, rows = TABLE, table_rows(text, header, path)
    else:
        refuse_unknown_table(text, path, unless_prose=is_txt)
        form, rows = PLAIN_TEXT, ((number, {"prompt": line}) for number, line in _lines(text))
    return Sheet(list(islice(rows, most)), form, encoding, shared)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield number, line.removesuffix("\n")


def _json_rows(text: str, path: Path) -> tuple[Iterator[Row], dict[str, Any]]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        first = next((line for _, line in _lines(text) if line.lstrip().startswith(("[", "{"))), "")
        if not first.rstrip().endswith(("[", "{", ",")) and not first.lstrip().startswith("[{"):
            return _json_lines(text), {}
        try:  # objects of several lines each, one after another, as in Edge Pruning's README
            document = json.loads("[" + re.sub(r"(?m)^\}(?=\s*\{)", "},", text) + "]")
        except ValueError, RecursionError:
            raise InputError(f"{path} is not valid JSON: {error}") from None
    if isinstance(document, dict) and isinstance(document.get("prompts"), list):
        return enumerate(document["prompts"], 1), document
    if isinstance(document, list) and not (document and isinstance(document[0], int)):
        return enumerate(document, 1), {}
    return enumerate([document], 1), {}


def _json_lines(text: str) -> Iterator[Row]:
    for number, line in _lines(text):
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            yield number, InputError(f"it is not valid JSON ({getattr(error, 'msg', error)})")
