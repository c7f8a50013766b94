"""The steps by which the scores of candidate edges are learned.

An edge's weight rises from 0 to 1 along a ramp of its score, placed so that the weights add up to a given
size. First that size falls, and each prompt takes another near it. Then the edges on the ramp are rounded,
a few at a time, while the rest adapt.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpt2np.circuits.edges import Edges
from gpt2np.engine.gradients.objective import Objective
from gpt2np.engine.task import FLOPS
from gpt2np.engine.workers import Arrays, Task
from gpt2np.model.gpt2 import GPT2

FALLING = 0.6  # the share of the steps over which the size falls
SPREAD = 2.0  # the factor by which prompts' sizes then differ from it; one size for all overfits dev
RAMP_END = 2.0  # a weight is 1 at this score above the ramp's middle, and 0 as far below
SUREST = 8.0  # scores stay within this of the middle, so that an edge can still change sides
RATE, NESTED_RATE = 0.25, 0.12
MOMENTUM, SQUARES_MOMENTUM, ERRORS_MOMENTUM = 0.5, 0.99, 0.9


class Schedule(NamedTuple):
    steps: int
    first_size: int
    last_size: int
    nested: bool  # whether the sizes between are trained too, so that one ranking serves them all

    def size(self, step: int) -> float:
        fallen = min(1, step / (FALLING * self.steps))
        return self.first_size * (self.last_size / self.first_size) ** fallen

    def sizes(self, step: int, prompts: int) -> np.ndarray:
        """A size for each prompt, and at each step others."""
        low = high = self.size(step)
        if self.nested:
            high = self.first_size
        elif not self.share_to_round(step):
            low, high = low / SPREAD, high * SPREAD
        shares = (np.arange(prompts) + np.random.default_rng(step).random()) / prompts
        return np.minimum(low * (high / low) ** shares, self.first_size)

    def share_to_round(self, step: int) -> float:
        """Of the edges that are still on the ramp."""
        return 1 / (self.steps - step) if step > FALLING * self.steps else 0


class State(NamedTuple):
    scores: np.ndarray
    rounded: np.ndarray  # 1 for an edge that is in for good, -1 for one that is out, or else 0
    mean: np.ndarray  # Adam's two averages
    squares: np.ndarray
    errors: np.ndarray  # the objective's, averaged over the last steps

    @classmethod
    def first(cls, scores: np.ndarray) -> "State":
        zeros = np.zeros(len(scores))
        return cls(scores, zeros, zeros, zeros, np.ones(2))


def ramp(above: np.ndarray) -> np.ndarray:
    return np.clip(0.5 + above / (2 * RAMP_END), 0, 1)


def above_middle(scores: np.ndarray, size: float) -> np.ndarray:
    """The scores less the middle of the ramp whose weights add up to `size`."""
    low, high = scores.min() - RAMP_END, scores.max() + RAMP_END
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if ramp(scores - middle).sum() > size else (low, middle)
    return scores - middle


def round_some(state: State, size: float, share: float) -> State:
    """Those with the steepest slopes go first, since they leave the most for the others to make up."""
    scores = np.clip(above_middle(state.scores, size), -SUREST, SUREST)
    undecided = np.flatnonzero((np.abs(scores) < RAMP_END) & (state.rounded == 0))
    steepest = undecided[np.argsort(-state.squares[undecided], kind="stable")]
    chosen = steepest[: math.ceil(share * len(undecided))]
    rounded = state.rounded.copy()
    rounded[chosen] = np.where(scores[chosen] > 0, 1, -1)
    return state._replace(scores=np.where(rounded != 0, SUREST * rounded, scores), rounded=rounded)


def _adam(state: State, gradient: np.ndarray, step: int, rate: float) -> State:
    mean = MOMENTUM * state.mean + (1 - MOMENTUM) * gradient
    squares = SQUARES_MOMENTUM * state.squares + (1 - SQUARES_MOMENTUM) * gradient**2
    spread = np.sqrt(squares / (1 - SQUARES_MOMENTUM ** (step + 1))) + 1e-8
    scores = state.scores - rate * mean / (1 - MOMENTUM ** (step + 1)) / spread
    return state._replace(scores=scores, mean=mean, squares=squares)


@dataclass(frozen=True)
class Lessons(Task):
    """Some steps of learning. The outcome has the fields of the next `state`."""

    objective: Objective
    candidates: Edges
    schedule: Schedule
    batches: dict[int, list[int]]  # by step, its prompts
    state: State

    def content(self) -> object:
        state = hashlib.sha256(b"".join(array.tobytes() for array in self.state)).hexdigest()
        return self.objective.job.content(), self.candidates.digest, self.schedule, self.batches, state

    def run(self, model: GPT2) -> Arrays:
        state, flops_before = self.state, self.objective.flops
        for step, samples in self.batches.items():
            state = self._step(model, state, step, samples)
        return state._asdict() | {FLOPS: np.array([self.objective.flops - flops_before], np.float64)}

    def _step(self, model: GPT2, state: State, step: int, samples: list[int]) -> State:
        schedule = self.schedule
        if not schedule.nested:
            state = round_some(state, schedule.size(step), schedule.share_to_round(step))
        above = np.array([above_middle(state.scores, size) for size in schedule.sizes(step, len(samples))])
        weights, on_ramp = ramp(above), np.abs(above) < RAMP_END  # [prompt, edge]

        usual = state.errors
        if step == 0:  # there is no average yet
            usual, _ = self.objective.at(model, samples, self.candidates, weights, usual)
        errors, slopes = self.objective.at(model, samples, self.candidates, weights, usual)
        state = state._replace(errors=ERRORS_MOMENTUM * usual + (1 - ERRORS_MOMENTUM) * errors)

        # The size is fixed, so an edge comes in only at the cost of those on the ramp.
        slopes = slopes - np.average(slopes, axis=1, weights=on_ramp + 1e-12, keepdims=True)
        if schedule.nested:  # an edge is moved by the sizes at which it is in doubt
            slopes = slopes * (on_ramp + 1e-3)
        return _adam(state, slopes.mean(axis=0), step, NESTED_RATE if schedule.nested else RATE)
