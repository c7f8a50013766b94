"""Gradients for a prompt with so many long answers that one backward pass over them all would fill memory.

The answers are run a portion at a time, and twice. The first round collects every final stream, from which
the metric gives its gradient at each. The second runs each portion backward from its share of that gradient.
A backward pass is linear in the gradient that it starts from, so the portions' results add up to the whole.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from gpt2np.engine.donors import Donor
from gpt2np.engine.edits import Source
from gpt2np.engine.gradients.differentiate import Differentiation, score_finals
from gpt2np.engine.slots import Slots, Stem
from gpt2np.engine.task import PassesTask
from gpt2np.model.gpt2 import GPT2

MOST_STEMS = 300  # of one prompt in one portion, unless a single answer has more


@dataclass(frozen=True)
class Portion:
    """Every prompt, with some of its stems."""

    slots: Slots
    index: np.ndarray  # [slot] its number among all the slots
    donors: dict[Source, Donor]  # the donors that are tables, such as zeros and means
    seed: np.ndarray | None = None  # [lane, slot read, d_model]; None if the portion is the whole
    scores: np.ndarray | None = None  # [prompt]: with a seed, the metric in the first lane
    flops: int = 0  # of the first round

    def seed_of(self, run: Differentiation, first_lane: int = 0) -> np.ndarray:
        """The gradient at the final stream that `run`, a pass of this portion, starts backward from."""
        if self.seed is None:
            return run.seed()
        return run.seed_from(self.seed[first_lane : first_lane + run.count])


def _narrowed(donor: Donor, index: np.ndarray) -> Donor:
    return lambda place: donor(place).of(index)


def _split(stems: Iterable[Stem]) -> list[list[Stem]]:
    """Divide one prompt's stems into portions. A stem attends to its prefixes, so those go with it."""
    portions: list[dict[Stem, None]] = [{}]
    every = list(stems)
    continued = {stem[:-1] for stem in every}
    for longest in (stem for stem in every if stem not in continued):
        chain = dict.fromkeys(longest[:length] for length in range(1, len(longest) + 1))
        if portions[-1] and len(portions[-1] | chain) > MOST_STEMS:
            portions.append({})
        portions[-1] |= chain
    return [list(portion) for portion in portions]


def portions_of(
    task: PassesTask, model: GPT2, whole: Slots, forward: Callable[[Portion], Iterable[Differentiation]]
) -> Iterator[Portion]:
    """A task's portions, each with its share of the gradient. Most tasks have one portion, the whole.

    Where there are several, `forward` is called in the first round, to run a portion's lanes in order.
    """
    tables = task.tables(model, whole)
    if max(map(len, whole.stems)) <= MOST_STEMS:
        yield Portion(whole, np.arange(len(whole)), tables)
        return
    portions = []
    for stems in zip_longest(*map(_split, whole.stems), fillvalue=[]):
        index = np.concatenate(
            [
                [*range(start, after[()] + 1), *(after[stem] for stem in some)]
                for start, after, some in zip(whole.starts, whole.after, stems, strict=True)
            ]
        )
        donors = {source: _narrowed(donor, index) for source, donor in tables.items()}
        portions.append(Portion(Slots(whole.prompts, stems), index, donors))

    seeds, scores, flops = _first_round(task, model, whole, portions, forward)
    for portion in portions:
        read = portion.index[task.readout.slots_read(portion.slots)]
        yield replace(portion, seed=seeds[:, read], scores=scores, flops=flops)
        seeds[:, read], flops = 0, 0  # a slot that is in several portions counts in the first alone


def _first_round(
    task: PassesTask,
    model: GPT2,
    whole: Slots,
    portions: list[Portion],
    forward: Callable[[Portion], Iterable[Differentiation]],
) -> tuple[np.ndarray, np.ndarray, int]:
    """The metric's gradient [lane, slot, d_model], its value in the first lane, and the arithmetic done."""
    shape, flops = (len(whole), model.config.d_model), 0
    streams: dict[int, np.ndarray] = {}  # by lane
    unedited = np.zeros(shape, np.float32)
    for portion in portions:
        lane = 0
        for run in forward(portion):
            read, flops = portion.index[run.read], flops + run.flops
            for rows in run.rows:
                streams.setdefault(lane, np.zeros(shape, np.float32))[read] = run.final[rows]
                lane += 1
            if run.unedited is not None:
                unedited[read] = run.unedited
            del run  # with its tape, before the next is made

    read, sides = task.readout.slots_read(whole), np.array([task.conditions[0].corrupt], np.int64)
    seeds, values = np.zeros((len(streams), *shape), np.float32), []
    for seed, final in zip(seeds, streams.values(), strict=True):
        scores = score_finals(model, task.readout, whole, final, read[None], sides, unedited[read])
        seed[:] = scores.gradient(scores.metric_slopes())[: len(whole)]
        values.append(task.readout.metric.value(scores.columns)[-1])
        flops += 2 * scores.flops
    return seeds, values[0], flops
