"""Choosing each next token of a text."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from gpt2np.arguments import whole_number
from gpt2np.errors import InputError
from gpt2np.model.finite import without_overflow_warnings


class Continuation(str):
    """The new text. `tokens` has its ids, and ends with the end-of-text token if that is what stopped it."""

    tokens: tuple[int, ...] = ()


@dataclass(frozen=True)
class Sampling:
    seed: int | None = None  # None for the likeliest token
    temperature: float | None = None
    top_k: int | None = None

    def __post_init__(self) -> None:
        if self.seed is None and (self.temperature is not None or self.top_k is not None):
            raise InputError(
                "temperature and top_k are for sampling, which needs a seed; greedy takes neither"
            )
        if self.seed is not None:
            whole_number(self.seed, "seed", 0)
        if self.top_k is not None:
            whole_number(self.top_k, "top_k", 1)
        temperature = 1 if self.temperature is None else self.temperature
        if not (isinstance(temperature, Real) and 0 < float(temperature) < np.inf):
            raise InputError(f"temperature must be a finite number above 0, not {temperature!r}")

    @without_overflow_warnings  # at a temperature near zero, a weight of e**-inf is rightly 0
    def choose(self, logits: np.ndarray, row: int, step: int) -> int:
        """The next token. Its draw is seeded by the prompt's number and the step, never by the batch."""
        if self.seed is None:
            return int(logits.argmax())
        weights = np.exp((logits.astype(np.float64) - logits.max()) / (self.temperature or 1))
        if self.top_k is not None and self.top_k < len(logits):
            weights[logits < np.partition(logits, -self.top_k)[-self.top_k]] = 0
        total = np.cumsum(weights)
        draw = np.random.default_rng([self.seed, row, step]).random()
        return int(np.searchsorted(total, draw * total[-1], side="right"))
