"""The steps by which the scores of candidate edges are learned.

An edge's weight rises from 0 to 1 along a ramp of its score, and the ramp is placed so that the weights add
up to a circuit's size. Each prompt of a step is run at a size of its own. An edge's score rises if more of
that edge would lower the error by more than the other edges on the ramp would. A score starts as minus the
log of the edge's rank, so a difference of 0.7 is about a doubling of the rank.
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

MOMENTUM, SQUARES_MOMENTUM = 0.5, 0.99  # Adam's
RECENT_PROMPTS = 120  # whose errors say what error is usual at a size
SIMILAR_SIZE = 0.3  # in logs: the spread of the sizes whose errors are averaged for that

# For a ranking. Its ramp is narrow, since a circuit with many edges at part weight is little like the
# circuit that has each edge whole or not at all. The ramp and the rate fall from a first value to a last.
RANKING_RAMPS, RANKING_RATES = (0.9, 0.35), (0.2, 0.06)

# For a circuit of one size. Its ramp is wide, and is emptied by rounding.
CIRCUIT_RAMP, CIRCUIT_RATE = 4.0, 0.9
FALLING = 0.6  # the share of the steps over which the size falls; the others round
SPREAD = 2.0  # the factor by which prompts' sizes differ while it falls; one size for all overfits dev
SUREST = 4 * CIRCUIT_RAMP  # scores stay within this of the ramp's middle, so that an edge can change sides


class Stage(NamedTuple):
    """What one step does."""

    sizes: tuple[float, float]  # the smallest circuit and the largest
    ramp: float  # a weight is 1 at this score above the ramp's middle, and 0 as far below
    rate: float
    share_to_round: float = 0  # of the edges that are still on the ramp

    def size_of_each(self, prompts: int, step: int) -> np.ndarray:
        """Evenly spread in logs, and shifted at each step, so that every size has its turn."""
        low, high = self.sizes
        shares = (np.arange(prompts) + np.random.default_rng(step).random()) / prompts
        return low * (high / low) ** shares


class Schedule(NamedTuple):
    steps: int
    largest: int
    smallest: int
    is_ranking: bool  # whether every size from smallest to largest is wanted, or only the smallest

    def stage(self, step: int) -> Stage:
        done = step / self.steps
        if self.is_ranking:
            ramp, rate = (first + done * (last - first) for first, last in (RANKING_RAMPS, RANKING_RATES))
            return Stage((self.smallest, self.largest), ramp, rate)
        if done > FALLING:
            return Stage((self.smallest, self.smallest), CIRCUIT_RAMP, CIRCUIT_RATE, 1 / (self.steps - step))
        size = self.largest * (self.smallest / self.largest) ** (done / FALLING)
        return Stage((size / SPREAD, min(size * SPREAD, self.largest)), CIRCUIT_RAMP, CIRCUIT_RATE)


class State(NamedTuple):
    scores: np.ndarray
    rounded: np.ndarray  # 1 for an edge that is in for good, -1 for one that is out, or else 0
    mean: np.ndarray  # Adam's two averages
    squares: np.ndarray
    recent: np.ndarray  # [prompt, 3]: the size, R and KL of the last prompts that were run

    @classmethod
    def first(cls, scores: np.ndarray) -> State:
        zeros = np.zeros(len(scores))
        return cls(scores, zeros, zeros, zeros, np.empty((0, 3)))

    def remembering(self, sizes: np.ndarray, errors: np.ndarray) -> State:
        return self._replace(recent=np.vstack([self.recent, np.c_[sizes, errors]])[-RECENT_PROMPTS:])

    def usual_errors(self, sizes: np.ndarray) -> np.ndarray:
        """[size, 2]: the recent R and KL near each size. Against these, all sizes count alike."""
        distances = (np.log(sizes[:, None] / self.recent[:, 0]) / SIMILAR_SIZE) ** 2 / 2
        weights = np.exp(distances.min(axis=1, keepdims=True) - distances)
        return weights @ self.recent[:, 1:] / weights.sum(axis=1, keepdims=True)


def weights_at(scores: np.ndarray, sizes: np.ndarray, ramp: float) -> np.ndarray:
    """[size, edge]: each edge's weight, on the ramp that makes the weights add up to each size."""
    return np.clip(0.5 + (scores - middles(scores, sizes, ramp)[:, None]) / (2 * ramp), 0, 1)


def middles(scores: np.ndarray, sizes: np.ndarray, ramp: float) -> np.ndarray:
    """[size]: the score at the middle of that ramp.

    As the middle moves down, the sum of the weights grows in a straight line, which bends only where an edge
    comes onto the ramp or leaves it.
    """
    bends = np.concatenate([scores + ramp, scores - ramp])
    order = np.argsort(-bends, kind="stable")
    on_ramp = np.cumsum(np.where(order < len(scores), 1, -1))
    gained = on_ramp[:-1] * -np.diff(bends[order]) / (2 * ramp)
    return np.interp(sizes, np.cumsum(np.r_[0, gained]), bends[order])


def round_some(state: State, stage: Stage) -> State:
    """Some strong edges fit best at half weight, so rounding all edges at once can double the error.

    Edges with the steepest slopes go first, since they leave the most for the others to make up.
    """
    (middle,) = middles(state.scores, np.array(stage.sizes[:1]), stage.ramp)
    scores = np.clip(state.scores - middle, -SUREST, SUREST)
    undecided = np.flatnonzero((np.abs(scores) < stage.ramp) & (state.rounded == 0))
    steepest = undecided[np.argsort(-state.squares[undecided], kind="stable")]
    chosen = steepest[: math.ceil(stage.share_to_round * len(undecided))]
    rounded = state.rounded.copy()
    rounded[chosen] = np.where(scores[chosen] > 0, 1, -1)
    return state._replace(scores=np.where(rounded != 0, SUREST * rounded, scores), rounded=rounded)


def _adam(state: State, gradient: np.ndarray, step: int, rate: float) -> State:
    mean = MOMENTUM * state.mean + (1 - MOMENTUM) * gradient
    squares = SQUARES_MOMENTUM * state.squares + (1 - SQUARES_MOMENTUM) * gradient**2
    spread = np.sqrt(squares / (1 - SQUARES_MOMENTUM ** (step + 1))) + 1e-12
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
        stage = self.schedule.stage(step)
        if stage.share_to_round:
            state = round_some(state, stage)
        sizes = stage.size_of_each(len(samples), step)
        weights = weights_at(state.scores, sizes, stage.ramp)  # [prompt, edge]
        if step == 0:  # no errors are known yet
            errors, _ = self.objective.at(model, samples, self.candidates, weights, np.ones((len(sizes), 2)))
            state = state.remembering(sizes, errors)
        errors, slopes = self.objective.at(
            model, samples, self.candidates, weights, state.usual_errors(sizes)
        )

        # The size is fixed, so an edge comes in only at the cost of those on the ramp.
        on_ramp = (weights > 0) & (weights < 1)
        slopes = slopes - np.average(slopes, axis=1, weights=on_ramp + 1e-12, keepdims=True)
        if self.schedule.is_ranking:  # an edge's rank matters only to the sizes that are near that rank
            slopes = slopes * on_ramp
        return _adam(state.remembering(sizes, errors), slopes.mean(axis=0), step, stage.rate)
