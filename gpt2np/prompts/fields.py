"""The names of a prompt file's fields, and the values that they may hold."""

import ast
import json
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpt2np.errors import InputError, quote

# Each field of text, and the field that gives the same as token ids.
IDS_OF = {
    "prompt": "token_ids",
    "corrupt": "corrupt_ids",
    "answer": "answer_ids",
    "distractor": "distractor_ids",
}
FIELDS = (*IDS_OF, *IDS_OF.values(), "template", "split", "bos", "exact_answers", "default_metric")
SYNONYMS = {
    "clean": "prompt",
    "clean_prompt": "prompt",
    "corrupted": "corrupt",
    "corrupt_prompt": "corrupt",
    "corrupted_prompt": "corrupt",
    "answers": "answer",
    "distractors": "distractor",
    "wrong_answer": "distractor",
    "wrong_answers": "distractor",
    "answer_id": "answer_ids",
    "distractor_id": "distractor_ids",
}

_STRING = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ITEM = rf"{_STRING}|[0-9]+\b"
_LIST = re.compile(rf"\[\s*(?:(?:{_ITEM})\s*(?:,\s*)?)*+\]")


def plain_name(header: str) -> str:
    """`Wrong Answer` and `wrong_answer` are one name, as are `At subj` and `at_SUBJ`."""
    return re.sub(r"[\s_-]+", "_", header.replace("\ufeff", "").strip().casefold())


def field_name(header: str) -> str:
    name = plain_name(header)
    return SYNONYMS.get(name, name)


def is_field(name: str) -> bool:
    return name in FIELDS or name.startswith("at_")


def plain_value(value: Any) -> Any:
    """NumPy's arrays and scalars as Python's."""
    return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value


def is_blank(value: Any) -> bool:
    if isinstance(value, str | list | tuple):
        return not value
    return value is None or (isinstance(value, float) and value != value)


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def as_text(value: Any, what: str) -> str:
    if isinstance(value, str) and value.isascii():
        return str(value)
    if not isinstance(value, str) and not is_integer(value):
        raise InputError(f"its {what} is {quote(str(value))}, not text")
    if re.search("[\ud800-\udfff]", str(value)):
        raise InputError(f"its {what} is not valid Unicode")
    return str(value)


def as_label(value: Any) -> str:
    """An accent can be encoded in two ways that look alike, which must not make two groups of one label."""
    text = as_text(value, "label") if isinstance(value, str) else json.dumps(value, default=str)
    return unicodedata.normalize("NFC", text)


def as_flag(fields: Mapping[str, Any], name: str) -> bool:
    word = str(fields.get(name, False)).strip().casefold()
    if word in ("true", "yes", "1", "1.0"):
        return True
    if word in ("false", "no", "0", "0.0"):
        return False
    raise InputError(f"its {name} is {quote(word)}, not true or false")


def list_in_cell(cell: str) -> list[str] | str:
    """A list as pandas, NumPy or JSON writes it, or else the cell itself."""
    if not _LIST.fullmatch(cell.strip()):
        if re.match(r"""\s*[\[({]\s*['"\u2018\u201c].+['"\u2019\u201d]\s*[,\])}]""", cell):
            raise InputError(f"{quote(cell)} is not a valid list; write it as ['a', 'b']")
        return cell
    # Item by item, because Python would join NumPy's ['a' 'b'] into one string.
    try:
        return [_unquoted(item) for item in re.findall(_ITEM, cell)]
    except ValueError, SyntaxError:
        raise InputError(f"{quote(cell)} is not a valid list") from None


def _unquoted(item: str) -> str:
    if item.isdigit():
        return item
    return json.loads(item) if item.startswith('"') and "\\u" in item else ast.literal_eval(item)


def as_ids(value: Any, what: str, nested: bool = False) -> list[Any]:
    """Token ids, from a number, a list, or a cell that holds either. If `nested`, an item may be a list."""
    given = value
    if isinstance(value, str):
        inside = re.sub(r"(?<=[0-9\]])\s+(?=[0-9\[])", ",", value.strip())
        if nested and "," in inside and not inside.startswith("["):
            raise InputError(
                f"its {what} {quote(given)} may be one id or several; "
                "write one as 12345, and a list as [12, 345]"
            )
        try:
            value = json.loads(inside if inside.startswith("[") else f"[{inside}]")
        except ValueError, RecursionError:
            raise InputError(f"its {what} is {quote(given)}, not token ids") from None
    ids: list[Any] = []
    for item in map(plain_value, value if isinstance(value, list | tuple) else [value]):
        if nested and isinstance(item, list | tuple):
            ids.append(as_ids(item, what))
        elif is_integer(item) or (isinstance(item, float) and item.is_integer()):
            ids.append(int(item))
        else:
            raise InputError(f"its {what} is {quote(str(given))}, not token ids")
    return ids
