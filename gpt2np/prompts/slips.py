"""Slips that a file does not show: stray spaces, invisible characters, and ids that mean something else."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.errors import InputError, quote
from gpt2np.prompts.answers import MEND_LAST_SPACE
from gpt2np.prompts.fields import IDS_OF, as_flag, as_ids
from gpt2np.prompts.needs import SIDES
from gpt2np.prompts.prompt import Prompt, tokens_of
from gpt2np.prompts.records import Records

_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\xa0\xad\u0300-\u036f\u2000-\u200c\u200e\u200f\u202f\ufeff]")


def refuse_stray_space(prompt: Prompt, fields: Mapping[str, Any], tokenizer: Tokenizer) -> None:
    """The space would be END, and the model expects it at the start of the next token.

    After a cue such as "Answer: ", or as an indent, it was typed on purpose.
    """
    if as_flag(fields, "exact_answers"):
        return
    doubled = any(tokenizer.bytes_of(tokens_of(answer)[0]).startswith(b" ") for answer in prompt.answers)
    for what, text in (("prompt", prompt.text), ("corrupt prompt", prompt.corrupt or "")):
        if not text.endswith((" ", "\xa0")):
            continue
        is_indent = text.rstrip(" \t").endswith("\n")
        is_cue = text.endswith((": ", "= ")) and prompt.text[-2:] == text[-2:] and not doubled
        if not is_indent and not is_cue:
            raise InputError(f"its {what} ends in a space, which would be END; {MEND_LAST_SPACE}")


def refuse_foreign_id(prompt: Prompt, text: str, tokenizer: Tokenizer) -> None:
    """Such files come in one version for each tokenizer, and only their names differ."""
    piece = tokenizer.decode(tokens_of(prompt.answers[0]))
    if not re.search(rf"(?<!\w){re.escape(piece.strip())}", text):
        raise InputError(
            f"its answer's id {prompt.answers[0]} is {quote(piece)}, which is not in {quote(text)}; "
            "the file's ids seem to be another tokenizer's"
        )


def unseen_characters(prompts: Sequence[Prompt], tokenizer: Tokenizer) -> list[str]:
    """Text is never normalised, so say where it only looks like plain text."""
    for prompt in prompts:
        answers = tokenizer.decode(
            token for each in prompt.answers + prompt.distractors for token in tokens_of(each)
        )
        if found := _UNSEEN.search(f"{prompt.text} {prompt.corrupt or ''} {answers}"):
            name = unicodedata.name(found[0], "control code").lower()
            return [f"Row {prompt.row} holds a {name} (U+{ord(found[0]):04X}), which changes its tokens."]
    return []


def stale_ids(records: Records, prompts: Sequence[Prompt]) -> list[str]:
    """Says where ids stood beside a text that they do not spell."""
    fields_of = {number: fields for number, fields in records.rows if isinstance(fields, dict)}
    stale = []
    for prompt in prompts:
        fields = fields_of.get(prompt.row, {})
        used = (prompt.tokens, prompt.corrupt_tokens or (), prompt.answers, prompt.distractors)
        for (text, ids), tokens in zip(IDS_OF.items(), used, strict=True):
            if text not in fields or ids not in fields:
                continue
            if not _ends_with(tokens, as_ids(fields[ids], ids, nested=text in SIDES)):
                stale.append(prompt.row)
    if not stale:
        return []
    return [f"Where ids do not spell the text beside them, as in row {stale[0]}, the text is used."]


def _ends_with(used: Sequence[Any], given: list[Any]) -> bool:
    flat = [token for each in given for token in (each if isinstance(each, list) else [each])]
    return [token for each in used for token in tokens_of(each)][-len(flat) :] == flat
