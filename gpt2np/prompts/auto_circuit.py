"""auto-circuit's files: exact answers, and token indices that all the prompts share."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpt2np.errors import InputError, quote
from gpt2np.prompts.fields import IDS_OF, is_integer, plain_name
from gpt2np.prompts.positions import NAME
from gpt2np.prompts.prompt import Prompt


def has_its_columns(taken: Mapping[str, str]) -> bool:
    return (plain_name(taken.get("prompt", "")), plain_name(taken.get("answer", ""))) == ("clean", "answers")


def _sides_of_integers(fields: Mapping[str, Any]) -> list[str]:
    lists = [side for side in ("answer", "distractor") if isinstance(fields.get(side), list)]
    return [side for side in lists if any(map(is_integer, fields[side]))]


def as_its_makers_meant(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Answers are exact, and integers are token ids."""
    renamed = {side: IDS_OF[side] for side in _sides_of_integers(fields)}
    has_text = any(side in fields and side not in renamed for side in ("answer", "distractor"))
    exact = {"exact_answers": True} if has_text else {}  # ids alone are still checked against the model
    return exact | {renamed.get(name, name): value for name, value in fields.items()}


def without_integers(fields: dict[str, Any]) -> dict[str, Any]:
    """For rows that were taken out of such a file, or that only look like it."""
    if sides := _sides_of_integers(fields):
        side = sides[0]
        raise InputError(
            f"its {side} {quote(str(fields[side]))} may be token ids, as in auto-circuit's files, or text; "
            f"name the column {IDS_OF[side]}, or put the numbers in quotes"
        )
    return fields


def _offset(prompt: Prompt, indices: Mapping[str, int], labels: int | None) -> int | None:
    """0 if the indices leave BOS out, 1 if they count it, and None if they are not for these tokens."""
    length = len(prompt.tokens) - prompt.bos
    if labels is not None and labels - length not in (0, 1):
        return None
    for landmarks in ({"STARTS": 0, "END": length - 1}, prompt.positions):
        offsets = {indices[name] - index for name, index in landmarks.items() if name in indices}
        if offsets:
            return offsets.pop() if offsets in ({0}, {1}) else None
    return 0 if labels is None else labels - length


def place_indices(
    prompts: Sequence[Prompt], shared: Mapping[str, Any], taken: Collection[str]
) -> tuple[list[Prompt], list[str]]:
    """The prompts with the positions of `word_idxs`, and notes on how those were read."""
    given = shared.get("word_idxs") or {}
    if not isinstance(given, dict) or not all(map(is_integer, given.values())):
        raise InputError("word_idxs must map names to token indices")
    # Its entries such as "S1+1" are offsets, which nodes spell for themselves.
    indices = {plain_name(name).upper(): index for name, index in given.items() if re.fullmatch(NAME, name)}
    if not indices:
        return list(prompts), []
    labels = len(shared["seq_labels"]) if isinstance(shared.get("seq_labels"), list) else None
    offsets = [_offset(prompt, indices, labels) for prompt in prompts]
    usual = next((offset for offset, _ in Counter(offsets).most_common() if offset is not None), 0)
    names = [name for name in indices if name not in ("END", "BOS") and f"at_{name.lower()}" not in taken]

    placed = []
    for prompt, offset in zip(prompts, offsets, strict=True):
        length = len(prompt.tokens) - prompt.bos
        found = {name: indices[name] - usual for name in names}
        if offset == usual and all(0 <= index < length for index in found.values()):
            placed.append(replace(prompt, positions=prompt.positions | found))
        else:
            counted = "" if labels is None else f"{labels} seq_labels and "
            why = (
                f"the file's {counted}word_idxs do not fit this prompt's {length} tokens, "
                "so they were counted for another tokenizer or another prompt"
            )
            placed.append(replace(prompt, unplaced=dict.fromkeys(names, why)))
    notes = ["word_idxs count BOS, so each is taken as one less."] if usual else []
    if misfits := [prompt for prompt in placed if prompt.unplaced]:
        why = next(iter(misfits[0].unplaced.values()))
        notes.append(f"word_idxs are not used in {len(misfits)} of the rows. In row {misfits[0].row}, {why}.")
    return placed, notes
