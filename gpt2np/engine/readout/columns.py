"""Which columns of scores.csv a job fills, which tokens are scored for them, and at which slots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpt2np.engine.slots import Slots
from gpt2np.metrics import Metric
from gpt2np.prompts.prompt import Answer, Prompt, tokens_of


def answers_on(side: str, prompt: Prompt) -> tuple[Answer, ...]:
    return prompt.answers if side == "answer" else prompt.distractors


def has_several_tokens(prompt: Prompt) -> bool:
    return any(isinstance(answer, tuple) for answer in (*prompt.answers, *prompt.distractors))


class Alternatives:
    """The prompts' answers, or their distractors. A term is one token of one alternative."""

    def __init__(self, side: str, slots: Slots) -> None:
        slot: list[int] = []
        token: list[int] = []
        lengths: list[int] = []
        for prompt, after in zip(slots.prompts, slots.after, strict=True):
            for tokens in map(tokens_of, answers_on(side, prompt)):
                slot += [after[tokens[:n]] for n in range(len(tokens))]
                token += tokens
                lengths.append(len(tokens))
        self.slot, self.token, self.lengths = np.array(slot), np.array(token), np.array(lengths)
        self.counts = np.array([len(answers_on(side, prompt)) for prompt in slots.prompts])
        self.prompt = np.repeat(np.arange(len(self.counts)), self.counts)  # [alternative]
        # Where any answer has several tokens, log-probabilities stand in for logits.
        self.normalised = np.array([has_several_tokens(prompt) for prompt in slots.prompts])[self.prompt]

    def by_alternative(self, by_term: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        return combine.reduceat(by_term, np.cumsum(self.lengths) - self.lengths, axis=1)

    def by_prompt(self, by_alternative: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        return combine.reduceat(by_alternative, np.cumsum(self.counts) - self.counts, axis=1)


class NextTokens:
    """For the loss: every token of a text but its first. Arrays are [pass, slot]."""

    def __init__(self, slots: Slots, sides: np.ndarray) -> None:
        counted = (slots.previous[sides] >= 0) & ~slots.is_stem
        self.slot, self.token = np.maximum(slots.previous[sides], 0), slots.tokens[sides]
        self.weight = (
            counted / np.add.reduceat(counted, slots.starts, axis=1, dtype=np.int64)[:, slots.prompt_of]
        )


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
    ) -> Readout:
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
