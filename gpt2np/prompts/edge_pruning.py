"""Edge Pruning's files, which tag the answer inside the text: `2 + 5 = <predict>7</predict>`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gpt2np.errors import InputError
from gpt2np.prompts.tables import Row

# The tokenizer joins a space to the word after it, so a space before the tag belongs to the answer.
_OPENING, _CLOSING = re.compile("( ?)<predict>", re.IGNORECASE), re.compile("</predict>", re.IGNORECASE)


def has_its_tags(rows: Sequence[Row], taken: Mapping[str, str]) -> bool:
    """Where columns give the answers or the prompts' ids, a tag is only text."""
    return not taken.keys() & {"answer", "answer_ids", "token_ids"} and any(
        isinstance(fields, dict) and _OPENING.search(str(fields.get("prompt"))) for _, fields in rows
    )


def _parts(text: Any, what: str) -> tuple[str, str, str]:
    """The text before the tag, the space between them if any, and the tagged text."""
    opening = _OPENING.search(text) if isinstance(text, str) else None
    closing = _CLOSING.search(text, opening.end()) if opening else None
    if not opening or not closing:
        raise InputError(f"its {what} has no <predict>...</predict> to show where it ends")
    return text[: opening.start()], opening[1], text[opening.end() : closing.start()]


def cut_at_tags(fields: Mapping[str, Any]) -> dict[str, Any]:
    """As in Edge Pruning, the corrupt prompt's tagged text is not scored."""
    prompt, space, tagged = _parts(fields.get("prompt"), "prompt")
    if not tagged:
        raise InputError("it has no answer between its <predict> tags")
    cut = {**fields, "prompt": prompt, "answer": [space + tagged]}
    if "corrupt" in fields:
        cut["corrupt"] = _parts(fields["corrupt"], "corrupt prompt")[0]
    if not space:  # the answer continues a word or a number
        cut["exact_answers"] = True
    return cut
