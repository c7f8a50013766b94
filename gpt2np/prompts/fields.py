"""The names of a prompt file's fields."""

import re
from collections.abc import Iterable

from gpt2np.errors import InputError, quote

SYNONYMS = {
    "clean": "prompt",
    "corrupted": "corrupt",
    "answers": "answer",
    "distractors": "distractor",
    "wrong_answer": "distractor",
    "wrong_answers": "distractor",
}
MEANINGFUL = ("prompt", "corrupt", "answer", "distractor", "template", "split")
# A run folder's prompts.jsonl carries these. The first two are obeyed, and the rest derived again.
SAVED = ("bos", "exact_answers", "sample", "token_ids", "corrupt_ids", "answer_ids", "distractor_ids")


def field_name(header: str) -> str:
    """`Wrong Answer` and `wrong_answer` are one field, as are `At subj` and `at_SUBJ`."""
    name = re.sub(r"[\s_-]+", "_", header.replace("\ufeff", "").strip().casefold())
    return SYNONYMS.get(name, name)


def field_names(headers: Iterable[str]) -> list[str]:
    spelled: dict[str, str] = {}
    names = []
    for header in headers:
        names.append(name := field_name(header))
        if name and name in spelled:
            raise InputError(f"{quote(spelled[name])} and {quote(header)} name the same field; remove one")
        spelled[name] = header
    return names
