"""A row's answers and distractors as tokens."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.errors import InputError, quote
from gpt2np.prompts.fields import IDS_OF, as_ids, as_text, list_in_cell, plain_value
from gpt2np.prompts.layouts import start_year
from gpt2np.prompts.prompt import Answer, tokens_of
from gpt2np.prompts.tokens import checked, spell, tokenise

# What the next word follows directly: white space, an opening bracket or quote, a hyphen and the like.
_OPEN_END = re.compile(
    r"""(?:[\s(\[{/\\_@#\u2010\u2011\u2018\u201c\u201e\xab\xbf\xa1-]|(?<![\w.,!?)])["'`])\Z"""
)
# Not --exact-answers, which would also take the leading space from every other row's answers.
MEND_LAST_SPACE = (
    "remove it, or set this row's exact_answers to true and write any leading space of its answers yourself"
)


def as_answer(tokens: Sequence[int]) -> Answer:
    return tokens[0] if len(tokens) == 1 else tuple(tokens)


def spaced(answer: str, prompt: str) -> str:
    """An answer as it would be written after the prompt."""
    if not prompt or not answer[:1].isalnum() or _OPEN_END.search(prompt[-2:]):
        return answer
    continues_number = prompt[-1].isdigit() and answer[0].isdigit()
    follows_currency = unicodedata.category(prompt[-1]) == "Sc" and not prompt[-2:-1].isdigit()
    return answer if continues_number or follows_currency else " " + answer


def read_answers(
    fields: Mapping[str, Any], what: str, prompt: str, exact: bool, tokenizer: Tokenizer
) -> tuple[tuple[Answer, ...], bool]:
    """The `answer` or `distractor` alternatives, and whether ids and text, given together, agree."""
    given = fields.get(what, [])
    if isinstance(given, str) and given.startswith(("['", '["')) and not exact:  # JSON made from a table
        given = list_in_cell(given)
    texts = [
        as_text(plain_value(each), what) for each in (given if isinstance(given, list | tuple) else [given])
    ]
    ids = as_ids(fields.get(IDS_OF[what], []), IDS_OF[what], nested=True)
    found = [each if isinstance(each, list) else [each] for each in ids]
    agree = _spell_them(found, texts, exact, tokenizer)
    if texts and not agree:
        for text in () if exact else texts:
            if text.strip() and text.endswith((" ", "\xa0")):
                raise InputError(
                    f"its {what} {quote(text)} ends in a space, which would be scored as a token; "
                    + MEND_LAST_SPACE
                )
        found = [list(tokenise(text if exact else spaced(text, prompt), tokenizer, what)) for text in texts]
    return tuple(dict.fromkeys(as_answer(checked(tokens, tokenizer, what)) for tokens in found)), agree


def _spell_them(ids: list[list[int]], texts: list[str], exact: bool, tokenizer: Tokenizer) -> bool:
    if len(ids) != len(texts):
        return False
    spelt = [spell(tokens, tokenizer) for tokens in ids]
    return all(
        each == text or (not exact and each == " " + text) for each, text in zip(spelt, texts, strict=True)
    )


def further_tokens(alternatives: Sequence[Answer]) -> int:
    """At most how many rows these add to a pass."""
    return sum(len(each) - 1 for each in alternatives if isinstance(each, tuple))


def overlaps(answers: Sequence[Answer], distractors: Sequence[Answer], tokenizer: Tokenizer) -> list[str]:
    """Alternatives' probabilities are summed, which is right only if none begins another."""
    if both := sorted(map(tokens_of, set(answers) & set(distractors))):
        return [f"{quote(tokenizer.decode(both[0]))} is both its answer and its distractor"]
    for what, side in (("answer", answers), ("distractor", distractors)):
        for first, second in pairwise(sorted(map(tokens_of, side))):
            if second[: len(first)] == first:
                short, long = quote(tokenizer.decode(first)), quote(tokenizer.decode(second))
                return [f"its {what} {short} begins its {what} {long}, so that would count twice; keep one"]
    return []


def years_around(start: int) -> tuple[list[str], list[str]]:
    """Greater-than's answers and distractors: a century's later years, and the rest."""
    years = [f"{year:02}" for year in range(100)]
    return years[start + 1 :], years[: start + 1]


def from_start_year(fields: Mapping[str, Any]) -> dict[str, Any]:
    given = fields.get("start_year", "")
    if (start := start_year(fields.get("prompt"), given)) is None:
        raise InputError(f"its year {quote(str(given))} is not where its prompt's span of years starts")
    others = {name: value for name, value in fields.items() if name != "start_year"}
    later, not_later = years_around(start)
    return others | {"answer": later, "distractor": not_later, "exact_answers": True}
