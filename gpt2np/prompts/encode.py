"""One row's fields to one prompt: tokens, answers and named positions."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.errors import InputError, quote
from gpt2np.prompts.answers import further_tokens, overlaps, read_answers
from gpt2np.prompts.fields import FIELDS, IDS_OF, as_flag, as_ids, as_label, as_text, is_integer
from gpt2np.prompts.layouts import assign_columns
from gpt2np.prompts.positions import NAME
from gpt2np.prompts.prompt import Answer, BadRow, Prompt, refuse_rows, tokens_of
from gpt2np.prompts.tokens import FOREIGN, checked, is_foreign, spell_prompt, tokenise, with_bos
from gpt2np.prompts.words import Words

Texts = str | Prompt | Iterable[str | Sequence[int] | Mapping[str, Any] | Prompt]

MAX_FURTHER_TOKENS = 4_000
STALE_INDEX = "its index counts the row's token_ids, which are not this model's for this text"


@contextmanager
def _noting(causes: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        causes.append(str(error))


def _body(fields: Mapping[str, Any], field: str, tokenizer: Tokenizer) -> tuple[tuple[int, ...], bool]:
    """The tokens of `prompt` or `corrupt` after any BOS, and whether there was one."""
    what = "prompt" if field == "prompt" else "corrupt prompt"
    text = as_text(fields[field], what) if field in fields else None
    bos_text = "" if tokenizer.bos_id is None else tokenizer.decode([tokenizer.bos_id])
    if IDS_OF[field] in fields:
        ids = tuple(as_ids(fields[IDS_OF[field]], IDS_OF[field]))
        bos = ids[:1] == (tokenizer.bos_id,)
        body = ids[1:] if bos else ids
        if text is None:
            checked(ids, tokenizer, what)
            return body, bos
        if spell_prompt(body, text, tokenizer):
            return body, bos
        if spell_prompt(body, text.removeprefix(bos_text), tokenizer):
            return body, True
    if text is None:
        raise InputError(f"it has no {what}")
    after_bos = text.removeprefix(bos_text)
    return tokenise(after_bos, tokenizer, what, is_prompt=True), after_bos != text


def encode_fields(
    fields: Mapping[str, Any],
    row: int,
    tokenizer: Tokenizer,
    bos: bool | None,
    exact_answers: bool,
    scored: bool,
) -> Prompt:
    """Raises one InputError with every cause. Only a `scored` prompt's answers and pair are read."""
    body, has_bos = _body(fields, "prompt", tokenizer)
    if bos is None:  # the tokenizer's habit, which leaves bare ids and rows with a `bos` field as they are
        bos = tokenizer.adds_bos and "prompt" in fields and "bos" not in fields
    bos = as_flag(fields, "bos") or bos or has_bos
    start = with_bos((), tokenizer) if bos else ()
    tokens, text = checked(start + body, tokenizer, "prompt"), tokenizer.decode_prompt(body)
    exact = as_flag(fields, "exact_answers") or exact_answers
    causes: list[str] = []

    corrupt = corrupt_tokens = None
    if scored and fields.keys() & {"corrupt", "corrupt_ids"}:
        with _noting(causes):
            corrupt_body, _ = _body(fields, "corrupt", tokenizer)
            corrupt_tokens = checked(start + corrupt_body, tokenizer, "corrupt prompt")
            corrupt = tokenizer.decode_prompt(corrupt_body)

    sides: dict[str, tuple[Answer, ...]] = {"answer": (), "distractor": ()}
    confirmed = True  # ids that spell the text beside them leave nothing to check against the model
    for what in sides if scored else ():
        with _noting(causes):
            sides[what], agree = read_answers(fields, what, text, exact, tokenizer)
            confirmed = confirmed and agree
    answers, distractors = sides.values()
    causes += overlaps(answers, distractors, tokenizer)
    longest = max((len(tokens_of(each)) for each in answers + distractors), default=1)
    if max(len(tokens), len(corrupt_tokens or ())) + longest - 1 > tokenizer.config.n_position:
        causes.append(f"with its answer it is over the model's limit of {tokenizer.config.n_position} tokens")
    if further_tokens(answers + distractors) > MAX_FURTHER_TOKENS:
        causes.append(f"its answers are over the limit of {MAX_FURTHER_TOKENS:,} tokens after their first")

    words = Words(body, tokenizer)
    spelt = ([tokenizer.decode(tokens_of(each)) for each in side[:2]] for side in sides.values())
    stale = _stale_indices(fields, body)
    named = {key: value for key, value in fields.items() if key.startswith("at_") and key not in stale}
    positions = words.default_positions(*spelt) | _named_positions(named, words, causes)
    if positions.pop("END", len(body) - 1) != len(body) - 1:
        causes.append(
            f"END is always the last token, {len(body) - 1}; cut the prompt there instead of giving at_END"
        )
    columns = _labels(fields)
    if causes:
        raise InputError("; ".join(causes))
    return Prompt(
        text,
        tokens,
        bos,
        answers,
        distractors,
        corrupt,
        corrupt_tokens,
        positions,
        columns,
        row,
        default_metric=as_label(fields["default_metric"]) if "default_metric" in fields else None,
        exact_answers=exact or confirmed,
        unplaced={key[3:].upper(): STALE_INDEX for key in stale},
    )


def _stale_indices(fields: Mapping[str, Any], body: Sequence[int]) -> list[str]:
    """The at_NAME fields that count other tokens than the prompt has, as another model's run folder does.

    Indices outlive a small edit of the text, which leaves most of the row's ids in their places.
    """
    if "token_ids" not in fields:
        return []
    ids = as_ids(fields["token_ids"], "token_ids")
    in_place = sum(old == new for old, new in zip(reversed(ids), reversed(body), strict=False))
    if len(ids) - len(body) in (0, 1) and 2 * in_place >= len(body):  # the ids may begin with BOS
        return []
    return [key for key, value in fields.items() if key.startswith("at_") and is_integer(value)]


def _named_positions(named: Mapping[str, Any], words: Words, causes: list[str]) -> dict[str, int]:
    positions = {}
    for key, value in named.items():
        name = key[3:].upper()
        with _noting(causes):
            if not re.fullmatch(NAME, name) or name == "BOS":
                raise InputError(f"{quote(name)} cannot name a position; use letters, digits and _")
            positions[name] = words.resolve(name, value)
    return positions


def _labels(fields: Mapping[str, Any]) -> dict[str, str]:
    labels = {
        key: as_label(value)
        for key, value in fields.items()
        if key in ("template", "split") or not (key in FIELDS or key.startswith("at_"))
    }
    if "split" in labels:
        labels["split"] = labels["split"].strip().casefold()
    return labels


def as_mapping(item: Any) -> Mapping[Any, Any]:
    """A record, or a bare text or list of token ids as one."""
    if isinstance(item, Mapping):
        return item
    if isinstance(item, str):
        return {"prompt": item}
    if isinstance(item, Iterable) and all(map(is_integer, ids := list(item))):
        return {"token_ids": ids}
    raise InputError("it is neither text nor a list of token ids, nor an object with a prompt")


def as_prompts(texts: Texts, tokenizer: Tokenizer, bos: bool | None = None) -> list[Prompt]:
    """Whatever `Model.start` accepts, checked against the model's limits."""
    prompts, bad = [], []
    for row, item in enumerate([texts] if isinstance(texts, str | Prompt) else texts, 1):
        try:
            if isinstance(item, Prompt):
                prompts.append(rechecked(item, tokenizer, bos))
            else:
                record = as_mapping(item)
                fields = assign_columns([record], {}).fields(record)
                prompts.append(encode_fields(fields, row, tokenizer, bos, False, scored=True))
        except InputError as error:
            bad.append(BadRow(row, str(error)))
    refuse_rows(bad, len(prompts) + len(bad), "the prompts")
    if not prompts:
        raise InputError("there are no prompts")
    return prompts


def rechecked(prompt: Prompt, tokenizer: Tokenizer, bos: bool | None) -> Prompt:
    """A prompt that was tokenised earlier, perhaps for another model."""
    if bos and not prompt.bos:
        raise InputError("it was read without BOS; pass bos=True to read_prompts")
    if is_foreign(prompt, tokenizer):
        raise InputError(FOREIGN)
    checked(prompt.tokens, tokenizer, "prompt")
    return prompt
