"""Which columns of scores.csv a job fills, and which slots it reads for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpt2np.engine.readout.targets import answers_on, has_several_tokens
from gpt2np.engine.slots import Slots
from gpt2np.metrics.record import Metric
from gpt2np.prompts.prompt import Prompt


@dataclass(frozen=True)
class Readout:
    """Which columns to fill. It is settled for all the prompts at once, so that every task gives the same."""

    metric: Metric
    sides: tuple[str, ...]  # "answer" and "distractor", where the prompts have them
    several: bool  # some answer has several tokens
    vocabulary: bool
    extras: tuple[str, ...]  # of "logprob", "kl", "loss" and the column of a function

    @classmethod
    def of(
        cls, prompts: Sequence[Prompt], metric: Metric, vocabulary: bool, also: Sequence[str] = ()
    ) -> "Readout":
        sides = [
            side for side in ("answer", "distractor") if all(answers_on(side, prompt) for prompt in prompts)
        ]
        several = any(map(has_several_tokens, prompts))
        extras = tuple(dict.fromkeys([metric.column, *also] if metric.column else also))
        vocabulary = vocabulary or several or bool(extras) or not metric.in_logits
        return cls(metric, tuple(sides), several, vocabulary, extras)

    @property
    def against_the_model(self) -> bool:
        """Whether the first pass that is read must be the unedited model's."""
        return "kl" in self.extras

    def slots_read(self, slots: Slots) -> np.ndarray:
        if "loss" in self.extras:
            return np.arange(len(slots))
        return np.flatnonzero(np.arange(len(slots)) >= slots.ends[slots.prompt_of])

    def content(self) -> object:
        return self.metric.name, self.sides, self.several, self.vocabulary, self.extras
