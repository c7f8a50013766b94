"""Where each token of some prompts stands in a pass. Every condition's pass has the same slots.

A prompt's slots are its tokens, then its stems: the beginnings of its answers of several tokens, after which
the next token is scored. The corrupt prompt has the same stems, and is aligned at END; the shorter of the two
begins with slots that nothing reads.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gpt2np.model.plan import Cells
from gpt2np.prompts.positions import Position
from gpt2np.prompts.prompt import Prompt

Stem = tuple[int, ...]


def stems_of(prompt: Prompt) -> list[Stem]:
    """The distinct stems of a prompt's answers and distractors. A stem comes after its own prefixes."""
    stems: list[Stem] = []
    for answer in (*prompt.answers, *prompt.distractors):
        if isinstance(answer, tuple):
            stems += [answer[:length] for length in range(1, len(answer))]
    return list(dict.fromkeys(stems))


def slot_count(prompt: Prompt) -> int:
    return max(len(prompt.tokens), len(prompt.corrupt_tokens or ())) + len(stems_of(prompt))


def distinct_rows(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of a bool [row, column], the empty one first, and each row's number among them."""
    masks = np.concatenate([np.zeros((1, masks.shape[1]), bool), masks])
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    _, first, number = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    return masks[first], number[1:]


@dataclass(frozen=True)
class Classes:
    """Slots that lie at the same positions are edited alike, and form a class."""

    of_slot: np.ndarray
    at: dict[Position | None, np.ndarray]  # the classes at each position
    count: int


_Token = tuple[int, int, int]  # its id, its position, and the slot of the token before it or -1
_UNREAD: _Token = (0, 0, -1)


def _lay_out(
    tokens: Sequence[int], stems: Sequence[Stem], start: int, after: dict[Stem, int]
) -> list[_Token]:
    """The slots of one side of one prompt, from `start`. `after[stem]` is a stem's slot, and () is END."""
    first = after[()] + 1 - len(tokens)
    laid = [_UNREAD] * (first - start)
    previous = -1
    for position, token in enumerate(tokens):
        laid.append((token, position, previous))
        previous = first + position
    for stem in stems:
        laid.append((stem[-1], len(tokens) + len(stem) - 1, after[stem[:-1]]))
    return laid


class Slots:
    """`tokens`, `positions` and `previous` are [side, slot]: side 0 is the prompt, and side 1 its pair."""

    def __init__(self, prompts: Sequence[Prompt], stems: Sequence[Sequence[Stem]] | None = None) -> None:
        self.prompts = prompts
        self.stems = [stems_of(prompt) for prompt in prompts] if stems is None else stems
        clean: list[_Token] = []
        corrupt: list[_Token] = []
        starts, ends = [], []
        self.after: list[dict[Stem, int]] = []  # for each prompt, each stem's slot; the empty stem's is END
        for prompt, its_stems in zip(prompts, self.stems, strict=True):
            pair = prompt.corrupt_tokens or prompt.tokens
            start = len(clean)
            end = start + max(len(prompt.tokens), len(pair)) - 1
            after = {stem: end + number for number, stem in enumerate([(), *its_stems])}
            clean += _lay_out(prompt.tokens, its_stems, start, after)
            corrupt += _lay_out(pair, its_stems, start, after)
            starts.append(start)
            ends.append(end)
            self.after.append(after)
        self.tokens, self.positions, self.previous = np.array([clean, corrupt]).transpose(2, 0, 1)
        self.starts, self.ends = np.array(starts), np.array(ends)
        self.sizes = np.diff(starts, append=len(self))
        self.prompt_of = np.repeat(np.arange(len(prompts)), self.sizes)
        self.is_stem = np.arange(len(self)) > self.ends[self.prompt_of]

    def __len__(self) -> int:
        return self.tokens.shape[1]

    @property
    def in_prompt(self) -> np.ndarray:
        """bool [slot]: the prompts' tokens, without the stems or any padding for a longer pair."""
        before_end = self.ends[self.prompt_of] - np.arange(len(self))
        return (before_end >= 0) & (before_end <= self.positions[0, self.ends][self.prompt_of])

    def of(self, samples: Sequence[int]) -> np.ndarray:
        """The slots of some of the prompts."""
        return np.concatenate([self.starts[sample] + np.arange(self.sizes[sample]) for sample in samples])

    def at(self, position: Position | None) -> np.ndarray:
        """bool [slot]. No position means every slot, the stems too. `END..` also covers the stems."""
        if position is None:
            return np.ones(len(self), bool)
        mask = np.zeros(len(self), bool)
        for prompt, stems, end in zip(self.prompts, self.stems, self.ends.tolist(), strict=True):
            span, first = prompt.span(position, len(stems)), end + 1 - len(prompt.tokens)
            mask[first + span.start : first + span.stop] = True
        return mask

    def classes(self, positions: Iterable[Position | None]) -> Classes:
        distinct = list(dict.fromkeys([None, *positions]))
        members, of_slot = distinct_rows(np.array([self.at(position) for position in distinct]).T)
        members = members[1:]  # every slot is at None, so no class is the empty one
        at = {position: np.flatnonzero(members[:, column]) for column, position in enumerate(distinct)}
        return Classes(of_slot - 1, at, len(members))

    def from_first(self, marked: np.ndarray) -> np.ndarray:
        """bool [slot]: in each prompt, the first marked slot and all that follow it."""
        so_far = np.cumsum(marked)
        return so_far > (so_far - marked)[self.starts][self.prompt_of]

    def differing(self) -> np.ndarray:
        """bool [slot]: where the pair's run can differ from the prompt's."""
        return self.from_first((self.tokens[0] != self.tokens[1]) | (self.positions[0] != self.positions[1]))


class Lanes:
    """Several passes over the same slots. `cell[lane, slot]` numbers their cells.

    Cells go prompt by prompt, so that the queries in one tile of attention share most of their keys.
    """

    def __init__(self, slots: Slots, corrupt: Sequence[bool]) -> None:
        self.slots, self.sides = slots, np.array(corrupt, np.int64)
        start, size = slots.starts[slots.prompt_of], slots.sizes[slots.prompt_of]
        lane = np.arange(len(corrupt))[:, None]
        within_prompt = np.arange(len(slots)) - start
        self.cell = start * len(corrupt) + lane * size + within_prompt
        self._in_order = np.empty(self.cell.size, np.int64)
        self._in_order[self.cell.ravel()] = np.arange(self.cell.size)

    def by_cell(self, by_lane: np.ndarray) -> np.ndarray:
        """Flatten an array [lane, slot], or one that broadcasts to that, into the order of the cells."""
        return np.broadcast_to(by_lane, self.cell.shape).ravel()[self._in_order]

    def cells(self, read: np.ndarray, own: np.ndarray | None = None) -> Cells:
        """The planner's input. `read` lists the slots to score, and `own[lane, slot]` asks for own rows."""
        slots, earlier = self.slots, self.slots.previous[self.sides]
        return Cells(
            tokens=self.by_cell(slots.tokens[self.sides]),
            positions=self.by_cell(slots.positions[self.sides]),
            previous=self.by_cell(np.where(earlier < 0, -1, self.cell - np.arange(len(slots)) + earlier)),
            readout=self.cell[:, read].ravel(),
            own=np.empty(0, np.int64) if own is None else self.cell[own],
        )
