"""Splitting prompts by a column."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpt2np.errors import InputError, abridge, quote
from gpt2np.prompts.fields import field_name
from gpt2np.prompts.prompt import BadRow, Prompt, refuse_rows
from gpt2np.runs.summary import GroupHeading
from gpt2np.runs.units import PROMPT

MAX_GROUPS = 200


class Group(NamedTuple):
    by: str | None  # None for all the prompts together
    group: str | None
    samples: np.ndarray

    @property
    def heading(self) -> GroupHeading:
        return {"by": self.by, "group": self.group, "prompts": len(self.samples)}


def column_names(by: str | Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(field_name, [by] if isinstance(by, str) else by)))


def unit_column(given: str | None, prompts: Sequence[Prompt]) -> str | None:
    """The column that is named as the unit of intervals. Every prompt must have a value in it."""
    if given is None:
        return None
    column = field_name(given)
    if column != PROMPT:
        bad = [
            BadRow(prompt.row, f"it has no {quote(column)}")
            for prompt in prompts
            if not prompt.columns.get(column)
        ]
        refuse_rows(
            bad, len(prompts), "the prompts", "--unit takes a column that every row has, or `prompt`."
        )
    return column


def make_groups(prompts: Sequence[Prompt], by: Iterable[str]) -> list[Group]:
    groups = [Group(None, None, np.arange(len(prompts)))]
    known = list(dict.fromkeys(column for prompt in prompts for column in prompt.columns))
    for column in by:
        if column not in known:
            raise InputError(
                f"there is no column {quote(column)} to group by; the prompts have {abridge(known) or 'none'}"
            )
        members: dict[str, list[int]] = {}
        for sample, prompt in enumerate(prompts):
            members.setdefault(prompt.columns.get(column, ""), []).append(sample)
        if len(members) > MAX_GROUPS:
            raise InputError(
                f"{quote(column)} has {len(members):,} values, over the limit of {MAX_GROUPS} groups"
            )
        groups += [Group(column, value, np.array(samples)) for value, samples in members.items()]
    return groups
