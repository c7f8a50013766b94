"""A tokenised prompt, and where its named positions fall."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpt2np.errors import InputError
from gpt2np.prompts.positions import Point, Position
from gpt2np.prompts.understood import Reading

MOST_ROWS_LISTED = 1000

Answer = int | tuple[int, ...]  # one token, or two or more in a row


def tokens_of(answer: Answer) -> tuple[int, ...]:
    return answer if isinstance(answer, tuple) else (answer,)


@dataclass(frozen=True)
class Prompt:
    text: str  # without BOS
    tokens: tuple[int, ...]  # with BOS, if any
    bos: bool = False
    answers: tuple[Answer, ...] = ()  # alternatives, of which none begins another
    distractors: tuple[Answer, ...] = ()
    corrupt: str | None = None
    corrupt_tokens: tuple[int, ...] | None = None  # of any length; it is aligned at END
    positions: dict[str, int] = field(default_factory=dict)  # token indices, BOS not counted
    columns: dict[str, str] = field(default_factory=dict)  # template, split and the user's own
    row: int = 0  # where it stood in its file, from 1
    default_metric: str | None = None  # where its task or layout has one of its own
    exact_answers: bool = field(default=True, compare=False)  # false if the model should check them
    unplaced: dict[str, str] = field(default_factory=dict, compare=False)  # positions that failed, and why

    def index(self, point: Point) -> int | None:
        """Where a point falls in `tokens`, if it does."""
        named = {"": 0, "END": len(self.tokens) - 1 - self.bos} | ({"BOS": -1} if self.bos else {})
        base = named.get(point.name, self.positions.get(point.name))
        if base is None:
            return None
        index = self.bos + base + point.offset
        return index if 0 <= index < len(self.tokens) else None

    def span(self, position: Position | None, following: int = 0) -> range:
        """The indices of `tokens` at a position: all for None, and none if the prompt lacks it.

        `following` is how many tokens come after the prompt's own, for the positions that cover those.
        """
        if position is None:
            return range(len(self.tokens) + following)
        first, last = self.index(position.first), self.index(position.last)
        if first is None or last is None:
            return range(0)
        return range(first, last + 1 + (following if position.onward else 0))

    def lacks(self, positions: Iterable[Position | None]) -> list[str]:
        """Why each position that has no tokens here has none."""
        causes = []
        for position in positions:
            if position is None or self.span(position):
                continue
            ends = position.first, position.last
            unknown = [point.name for point in ends if self.index(Point(point.name, 0)) is None]
            if unknown:
                causes.append(f"it has no position {unknown[0]} ({self._why_not(unknown[0])})")
            elif None in map(self.index, ends):
                causes.append(f"@{position} falls outside its {len(self.tokens) - self.bos} tokens")
            else:
                causes.append(f"@{position} ends before it starts")
        return list(dict.fromkeys(causes))

    def _why_not(self, name: str) -> str:
        if name == "BOS":
            return "add one with --bos"
        if name in self.unplaced:
            return f"{self.unplaced[name]}; give its word in a column at_{name}"
        return f"give it a column at_{name}"


class BadRow(NamedTuple):
    row: int
    cause: str


class Prompts(list[Prompt]):
    """Prompts, with how they were read and the bad rows that were skipped."""

    def __init__(
        self, prompts: Iterable[Prompt] = (), skipped: Iterable[BadRow] = (), reading: Reading | None = None
    ) -> None:
        super().__init__(prompts)
        self.skipped = list(skipped)
        self.reading = reading or Reading()

    def skip(self, bad: Sequence[BadRow]) -> bool:
        """Go on without some rows, unless they are all there is. Says whether any went."""
        rows = {row for row, _ in bad}
        kept = [prompt for prompt in self if prompt.row not in rows]
        if not rows or not kept:
            return False
        self[:] = kept
        self.skipped = sorted([*self.skipped, *bad])
        return True


def refuse_rows(bad: Sequence[BadRow], total: int, source: str, advice: str = "") -> None:
    if not bad:
        return
    lines = [f"{source}: {len(bad)} of {total} rows cannot be used. {advice}".strip()]
    if len(bad) == total > 1 and len({cause for _, cause in bad}) == 1:
        lines.append(f"  every row: {bad[0].cause}")
    else:
        lines += [f"  row {row}: {cause}" for row, cause in bad[:MOST_ROWS_LISTED]]
        if len(bad) > MOST_ROWS_LISTED:
            lines.append(f"  and {len(bad) - MOST_ROWS_LISTED} more")
    raise InputError("\n".join(lines))


def require_positions(
    prompts: Sequence[Prompt], positions: Iterable[Position | None], allow_missing: bool = False
) -> None:
    """Every prompt must have each position. With `allow_missing`, at least one prompt must."""
    wanted = list(dict.fromkeys(positions))
    if allow_missing:
        wanted = [position for position in wanted if not any(prompt.span(position) for prompt in prompts)]
    bad = [BadRow(prompt.row, "; ".join(causes)) for prompt in prompts if (causes := prompt.lacks(wanted))]
    refuse_rows(bad, len(prompts), "the prompts")


def flatten(prompts: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Prompts end to end: each cell's token, each cell's position, and each prompt's last cell."""
    lengths = np.array([len(tokens) for tokens in prompts])
    stops = np.cumsum(lengths)
    tokens = np.fromiter(chain.from_iterable(prompts), np.int64, stops[-1])
    return tokens, np.arange(stops[-1]) - np.repeat(stops - lengths, lengths), stops - 1


def cell_mask(prompts: Sequence[Prompt], position: Position | None) -> np.ndarray:
    """Which of the cells of `flatten` are at a position."""
    mask = np.zeros(sum(len(prompt.tokens) for prompt in prompts), bool)
    start = 0
    for prompt in prompts:
        span = prompt.span(position)
        mask[start + span.start : start + span.stop] = True
        start += len(prompt.tokens)
    return mask
