"""One record to one prompt: tokens, answers and named positions."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from numbers import Integral
from typing import Any

from gpt2np.checkpoint.tokenizer import BOS, Tokenizer
from gpt2np.errors import InputError, abridge, quote
from gpt2np.prompts.fields import MEANINGFUL, SAVED, field_names
from gpt2np.prompts.positions import NAME
from gpt2np.prompts.prompt import BadRow, Prompt, refuse_rows

Texts = str | Iterable[str | Sequence[int] | Mapping[str, Any] | Prompt]

LONGEST_TOKEN = 128  # bytes; lets an overlong text be refused without tokenising it


def _text(value: Any, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise InputError(f"its {what} is {quote(str(value))}, not text")
    if re.search("[\ud800-\udfff]", str(value)):
        raise InputError(f"its {what} is not valid Unicode")
    return str(value)


def _encode(text: str, tokenizer: Tokenizer, what: str, bos: bool = False) -> tuple[int, ...]:
    limit = tokenizer.config.n_position
    if len(text) > LONGEST_TOKEN * limit:
        raise InputError(f"its {what} is far over the model's limit of {limit} tokens")
    if bos and tokenizer.bos_id is None:
        raise InputError(f"this model's tokenizer has no {BOS}")
    return _checked(tokenizer.encode(BOS * bos + text), tokenizer, what)


def _checked(tokens: tuple[int, ...], tokenizer: Tokenizer, what: str) -> tuple[int, ...]:
    config = tokenizer.config
    if not tokens:
        raise InputError(f"it has no {what}")
    if len(tokens) > config.n_position:
        raise InputError(
            f"its {what} has {len(tokens)} tokens, over the model's limit of {config.n_position}"
        )
    if not 0 <= min(tokens) <= max(tokens) < config.n_vocab:
        raise InputError(f"its {what} has a token id outside 0 to {config.n_vocab - 1}")
    return tokens


def _answer_tokens(value: Any, what: str, prompt: str, exact: bool, tokenizer: Tokenizer) -> tuple[int, ...]:
    found = []
    for entry in value if isinstance(value, list | tuple) else [value]:
        answer = _text(entry, what)
        continues_number = prompt[-1:].isdigit() and answer[:1].isdigit()
        if not exact and answer[:1].isalnum() and not continues_number:
            answer = " " + answer
        tokens = _encode(answer, tokenizer, what)
        if len(tokens) > 1:
            pieces = abridge([quote(piece) for piece in tokenizer.pieces(tokens)])
            raise InputError(f"its {what} {quote(answer)} is {len(tokens)} tokens ({pieces}), not one")
        found.append(tokens[0])
    return tuple(dict.fromkeys(found))


class _Words:
    """Finds the tokens of a prompt's words. Indices do not count BOS."""

    def __init__(self, text: str, tokens: Sequence[int], tokenizer: Tokenizer) -> None:
        self.text = text
        self.ends = list(accumulate(len(tokenizer.bytes_of(token)) for token in tokens))

    def places(self, word: str) -> list[int]:
        """The last token of each occurrence."""
        text, found = self.text, []
        start = text.find(word) if word else -1
        while start >= 0:
            stop = start + len(word)
            edges = text[max(start - 1, 0) : start] + word[0], word[-1] + text[stop : stop + 1]
            if not any(len(edge) == 2 and edge.isalnum() for edge in edges):
                found.append(bisect_left(self.ends, len(text[:stop].encode())))
            start = text.find(word, stop)
        return found

    def resolve(self, name: str, value: Any) -> int:
        """A token index (`3` or `@3`), a word, or a word's nth occurrence (`Tom#2`)."""
        spec = _text(str(value) if isinstance(value, float) else value, f"at_{name}").strip()
        if number := re.fullmatch(r"(@?)(-?[0-9]{1,9})(?:[.,]0+)?", spec):
            index = int(number[2])
            as_word = self.places(spec)[:1] if isinstance(value, str) and not number[1] else []
            if 0 <= index < len(self.ends):
                if as_word not in ([], [index]):
                    raise InputError(f"at_{name} {spec} may be a word or an index; write {spec}#1 or @{spec}")
                return index
            if not as_word:
                raise InputError(
                    f"at_{name} is {index}, but its tokens are numbered 0 to {len(self.ends) - 1}"
                )
        counted = re.fullmatch(r"(.+?)\s*#([1-9][0-9]{0,5})", spec, re.DOTALL)
        word, nth = (counted[1], int(counted[2])) if counted else (spec, 1)
        places = self.places(word)
        if len(places) < nth:
            times = f"only {len(places)} time{'s' * (len(places) > 1)}" if places else "nowhere"
            raise InputError(f"at_{name} is {quote(spec)}, but that word is {times} in the prompt")
        return places[nth - 1]

    def default_positions(self, answers: list[str], distractors: list[str]) -> dict[str, int]:
        positions: dict[str, int] = {}
        for words, names in ((answers, ["IO"]), (distractors, ["S1", "S2"])):
            if len(words) == 1 and len(places := self.places(words[0].strip())) == len(names):
                positions |= zip(names, places, strict=True)
        return positions


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | tuple) and not value) or value != value


def _label(value: Any) -> str:
    return _text(value, "label") if isinstance(value, str) else json.dumps(value, default=str)


def encode_record(
    record: Any, row: int, tokenizer: Tokenizer, bos: bool, exact_answers: bool, scored: bool
) -> Prompt:
    """Raises one InputError with every cause. Only a `scored` prompt's answers are read."""
    record = {"prompt": record} if isinstance(record, str) else record
    if not isinstance(record, Mapping):
        raise InputError("it is not an object with a prompt")
    names = field_names(map(str, record))
    fields = {name: value for name, value in zip(names, record.values(), strict=True) if not _is_blank(value)}
    if "prompt" not in fields:
        raise InputError("it has no prompt")
    typed = _text(fields["prompt"], "prompt")
    text, bos = typed.removeprefix(BOS), bos or typed.startswith(BOS) or fields.get("bos") is True
    tokens = _encode(text, tokenizer, "prompt", bos)
    causes = []

    def attempt(step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return step(*arguments)
        except InputError as error:
            causes.append(str(error))

    corrupt = corrupt_tokens = None
    if "corrupt" in fields and scored:
        corrupt = _text(fields["corrupt"], "corrupt prompt").removeprefix(BOS)
        corrupt_tokens = attempt(_encode, corrupt, tokenizer, "corrupt prompt", bos)
        if corrupt_tokens and len(corrupt_tokens) != len(tokens):
            lengths = len(tokens) - bos, len(corrupt_tokens) - bos
            causes.append(
                "its prompt has {} tokens and its corrupt prompt {}; they must match".format(*lengths)
            )

    exact = exact_answers or fields.get("exact_answers") is True
    answers, distractors = (
        attempt(_answer_tokens, fields.get(what, ""), what, text, exact, tokenizer) or () if scored else ()
        for what in ("answer", "distractor")
    )
    if both := set(answers) & set(distractors):
        causes.append(f"{quote(tokenizer.decode([min(both)]))} is both its answer and its distractor")

    words = _Words(text, tokens[bos:], tokenizer)
    positions = words.default_positions(tokenizer.pieces(answers), tokenizer.pieces(distractors))
    columns = {}
    for key, value in fields.items():
        if key.startswith("at_"):
            name = key[3:].upper()
            if not re.fullmatch(NAME, name) or name == "BOS":
                causes.append(f"{quote(name)} cannot name a position; use letters, digits and _")
            elif (index := attempt(words.resolve, name, value)) is not None:
                positions[name] = index
        elif key in ("template", "split") or key not in MEANINGFUL + SAVED:
            columns[key] = _label(value)
    last = len(words.ends) - 1
    if positions.pop("END", last) != last:
        causes.append(f"END is always the last token, {last}; cut the prompt there instead of giving at_END")
    if "split" in columns:
        columns["split"] = columns["split"].strip().casefold()
        if columns["split"] not in ("dev", "test"):
            causes.append(f"its split is {quote(columns['split'])}, not dev or test")
    if causes:
        raise InputError("; ".join(causes))
    return Prompt(text, tokens, bos, answers, distractors, corrupt, corrupt_tokens, positions, columns, row)


def _from_ids(ids: Iterable[Any], row: int, tokenizer: Tokenizer, bos: bool) -> Prompt:
    given = tuple(ids)
    if not all(isinstance(token, Integral) for token in given):
        raise InputError("it is neither text nor a list of token ids")
    tokens = _checked(tuple(map(int, given)), tokenizer, "prompt")
    if bos and tokens[0] != tokenizer.bos_id:
        tokens = _checked(_encode("", tokenizer, "prompt", bos) + tokens, tokenizer, "prompt")
    bos = tokens[0] == tokenizer.bos_id
    return Prompt(tokenizer.decode(tokens[bos:]), tokens, bos, row=row)


def as_prompts(texts: Texts, tokenizer: Tokenizer, bos: bool = False) -> list[Prompt]:
    """Whatever `Model.start` accepts, checked against the model's limits."""
    prompts, bad = [], []
    for row, item in enumerate([texts] if isinstance(texts, str) else texts, 1):
        try:
            if isinstance(item, Prompt):
                prompts.append(rechecked(item, tokenizer, bos))
            elif isinstance(item, str | Mapping) or not isinstance(item, Iterable):
                scored = isinstance(item, Mapping) and "answer" in field_names(map(str, item))
                prompts.append(encode_record(item, row, tokenizer, bos, False, scored))
            else:
                prompts.append(_from_ids(item, row, tokenizer, bos))
        except InputError as error:
            bad.append(BadRow(row, str(error)))
    refuse_rows(bad, len(prompts) + len(bad), "the prompts")
    if not prompts:
        raise InputError("there are no prompts")
    return prompts


def rechecked(prompt: Prompt, tokenizer: Tokenizer, bos: bool) -> Prompt:
    """A prompt that was tokenised earlier, perhaps for another model."""
    if bos and not prompt.bos:
        raise InputError("it was read without BOS; pass bos=True to read_prompts")
    _checked(prompt.tokens, tokenizer, "prompt")
    return prompt
