"""What every task that scores conditions on prompts has in common."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from gpt2np.engine import donors
from gpt2np.engine.controls import Controls
from gpt2np.engine.donors import Donor
from gpt2np.engine.edits import CLEAN, CORRUPT, Condition, Edit, Source, with_sources
from gpt2np.engine.means import Means
from gpt2np.engine.readout.columns import Readout
from gpt2np.engine.readout.scores import PassScores
from gpt2np.engine.slots import Slots
from gpt2np.engine.workers import Arrays, Task
from gpt2np.model.chunks import ROW_BUDGET
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.prompt import Prompt

# The keys of an outcome that are not columns of scores.
FLOPS, CONTROL_ERRORS = "flops", "control errors"


class Piece(NamedTuple):
    """Some of a job's prompts under some of its conditions, by their numbers."""

    samples: list[int]
    conditions: list[int]


@dataclass(frozen=True)
class PassesTask(Task):
    """Some conditions on some prompts. A whole job has this type too, and `cut` divides it."""

    prompts: Sequence[Prompt]
    conditions: Sequence[Condition]
    means: Means | None
    readout: Readout
    controls: Controls | None = None
    row_budget: int = ROW_BUDGET
    # See recorded.py. A task that lacks these computes what they hold.
    pairs: Means | None = field(default=None, kw_only=True)
    prefixes: Means | None = field(default=None, kw_only=True)

    def content(self) -> object:
        prompts: list[tuple] = [
            (p.tokens, p.bos, p.corrupt_tokens, p.answers, p.distractors, sorted(p.positions.items()))
            for p in self.prompts
        ]
        if "custom" in self.readout.extras:  # a user's function may read the labels too
            prompts += [tuple(sorted(p.columns.items())) for p in self.prompts]
        return (
            prompts,
            [condition.digest for condition in self.conditions],
            self.means and self.means.origins,
            self.readout.content(),
            self.controls and self.controls.content(),
        )

    @abstractmethod
    def cut(self, model: GPT2) -> list[Piece]:
        """Pieces that fit in memory. They ignore the number of workers, so that rounding does too."""

    @property
    def reads_pairs(self) -> bool:
        """Whether `pairs` would spare it a pass over the corrupt prompts."""
        return False

    @property
    def reads_prefixes(self) -> bool:
        """Whether `prefixes` would spare it the tokens before its first edit."""
        return False

    @property
    def edits(self) -> list[Edit]:
        return [edit for lane in with_sources(self.conditions) for edit in lane.edits]

    @property
    def edited_sites(self) -> set[str]:
        return {region.site for edit in self.edits for region in edit.footprints[0]}

    def _on(self, samples: Sequence[int]) -> Self:
        pairs, prefixes = (each and each.of(samples) for each in (self.pairs, self.prefixes))
        return replace(self, prompts=[self.prompts[i] for i in samples], pairs=pairs, prefixes=prefixes)

    def for_samples(self, samples: Sequence[int], means: Means | None) -> Self:
        """The same job for some of the prompts, given the means of those prompts."""
        return replace(self._on(samples), means=means, controls=self.controls and self.controls.of(samples))

    def part(self, part: Piece) -> Self:
        # A prompt may be in several pieces. Its controls run once, in the piece that has condition 0.
        controls = self.controls.of(part.samples) if self.controls and part.conditions[0] == 0 else None
        return replace(
            self._on(part.samples),
            conditions=[self.conditions[index] for index in part.conditions],
            means=self.means and self.means.of(part.samples),
            controls=controls,
        )

    def whole(self) -> Piece:
        """The whole job as one piece, sorted to bring together prompts that begin alike or share a mean."""

        def likeness(sample: int) -> tuple:
            return self.prompts[sample].columns.get("template", ""), self.prompts[sample].tokens

        return Piece(sorted(range(len(self.prompts)), key=likeness), list(range(len(self.conditions))))

    @property
    def scored(self) -> list[Condition]:
        """The conditions to run. For KL, the unedited model comes before the task's own."""
        if self.readout.against_the_model:
            return [CLEAN, *self.conditions]
        return list(self.conditions)

    def outcome(self, scores: PassScores, flops: int) -> Arrays:
        """What the task returns: the columns of its own conditions, and the arithmetic that it did."""
        outcome = {name: column[-len(self.conditions) :] for name, column in scores.columns.items()}
        outcome[FLOPS] = np.array([flops + scores.flops], np.float64)
        return outcome

    def tables(self, model: GPT2, slots: Slots) -> dict[Source, Donor]:
        """The donors whose values are already known: zeros, and any means or recorded pairs."""
        found: dict[Source, Donor] = {"zero": donors.zeros(slots, model.config)}
        if self.means:
            found["mean"] = self.means.donor(slots)
        if self.pairs:
            found[CORRUPT] = self.pairs.donor(slots)
        return found


class Gathered:
    """The outcomes of a job's pieces, put together as the outcome of the whole."""

    def __init__(self, conditions: int, prompts: int) -> None:
        self.shape = conditions, prompts
        self.arrays: Arrays = {FLOPS: np.zeros(1)}

    def add(self, part: Piece, outcome: Arrays) -> None:
        for name, array in outcome.items():
            if name == FLOPS:
                self.arrays[name] += array
            elif name == CONTROL_ERRORS:
                self.arrays[name] = np.maximum(self.arrays.get(name, array), array)
            else:
                if name not in self.arrays:
                    self.arrays[name] = np.empty(self.shape, array.dtype)
                self.arrays[name][np.ix_(part.conditions, part.samples)] = array
